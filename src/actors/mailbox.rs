//! Counts the messages that wait for each kind of actor, which actix does not tell.

use actix::dev::ToEnvelope;
use actix::{Actor, Addr, Handler, Message};

use crate::meters::actors::{ActorKind, Waiting};

/// A message that counts as waiting until it is handled, or dropped with the mailbox of an actor
/// that has stopped.
pub struct Posted<M> {
    pub message: M,
    pub waiting: Option<Waiting>,
}

impl<M> Message for Posted<M> {
    type Result = ();
}

/// An actor whose mailbox is counted, and the kind that it is counted under.
pub trait Counted: Actor {
    const KIND: ActorKind;
}

pub trait Post<M> {
    /// Sends a message without waiting, as `do_send` does, and counts it.
    fn post(&self, message: M);
}

impl<A, M> Post<M> for Addr<A>
where
    A: Counted + Handler<Posted<M>>,
    A::Context: ToEnvelope<A, Posted<M>>,
    M: Send,
{
    fn post(&self, message: M) {
        self.do_send(Posted { message, waiting: A::KIND.wait() });
    }
}

/// Implements [`Counted`] for an actor, and passes each [`Posted`] message to its handler.
macro_rules! counted {
    ($actor:ty, $message:ty, $kind:ident) => {
        impl crate::actors::mailbox::Counted for $actor {
            const KIND: crate::meters::actors::ActorKind = crate::meters::actors::ActorKind::$kind;
        }

        impl actix::Handler<crate::actors::mailbox::Posted<$message>> for $actor {
            type Result = ();

            fn handle(
                &mut self,
                posted: crate::actors::mailbox::Posted<$message>,
                context: &mut Self::Context,
            ) {
                drop(posted.waiting);
                <Self as actix::Handler<$message>>::handle(self, posted.message, context);
            }
        }
    };
}
pub(super) use counted;
