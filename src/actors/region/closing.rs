//! How a region closes. It turns writes away, finishes those under way, flushes and stops.
//!
//! If that flush fails, stopping would drop the memstore. So the region goes back to serving unless
//! the log can stand in for the memstore, or nobody will read the region again.

use actix::{ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};

use super::{Region, ToRegion};
use crate::actors::{Reply, answer, ask};
use crate::coprocessor::chain::Lifecycle;
use crate::model::{Durability, Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The server is stopping. For any other purpose the last flush also releases the region.
    Shutdown,
    /// The region no longer exists.
    Drop,
    Disable,
    /// It is to open again at once, under a new schema.
    Reopen,
    /// Other regions, or another server, are to take its files.
    HandOver,
}

/// An error in its place says that the region has stopped, and left its writes to the log.
pub enum Closed {
    Flushed,
    /// It could not flush, and goes on serving.
    Refused(Error),
}

impl Region {
    pub(super) fn prepare_close(
        &mut self,
        purpose: Purpose,
        reply: Reply<()>,
        context: &mut Context<Self>,
    ) {
        match self.node.log_status.failure.load().as_deref() {
            _ if !self.must_flush_to_close(purpose) => answer(reply, Ok(())),
            Some(error) if purpose == Purpose::Reopen && self.groups.awaits_log() => {
                answer(reply, Err(error.clone()));
            }
            _ => self.request_flush(reply, context),
        }
    }

    fn must_flush_to_close(&self, purpose: Purpose) -> bool {
        let weakest = self.files.weakest_unflushed();
        match purpose {
            Purpose::Shutdown | Purpose::Drop => false,
            Purpose::HandOver => true,
            _ if weakest == Durability::SkipWal => true,
            Purpose::Disable => false,
            // It could not open again until the log had synced its records.
            Purpose::Reopen => {
                self.node.log_status.failure.load().is_some()
                    && (weakest < Durability::FsyncWal || self.groups.awaits_log())
            }
        }
    }

    pub(super) fn close(
        &mut self,
        purpose: Purpose,
        reply: Reply<Closed>,
        context: &mut Context<Self>,
    ) {
        let begin = move |region: &mut Self, context: &mut Context<Self>| {
            region.closing = Some((purpose, Some(reply)));
            region.advance(context);
            region.give_up_closing_without_log(context);
        };
        let Some(hooks) = self.hooks() else { return begin(self, context) };
        let announcing = hooks.announce_briefly(Lifecycle::BeforeClose).into_actor(self);
        context.spawn(announcing.map(|(), region, context| begin(region, context)));
    }

    /// Whether the next flush is the last, and says that the region needs no log.
    pub(super) fn is_releasing(&self) -> bool {
        matches!(self.closing, Some((purpose, None)) if purpose != Purpose::Shutdown)
    }

    /// Starts the last flush once no write is under way.
    pub(super) fn advance_closing(&mut self, context: &mut Context<Self>) {
        let closing = self.closing.as_mut().filter(|_| self.queue.is_empty());
        let Some(reply) = closing.and_then(|(_, reply)| reply.take()) else { return };
        if self.is_releasing() && self.node.engine.disk.settings().has_other_writers {
            self.mark_dirty();
        }
        let flushing = ask(&context.address(), ToRegion::Flush).into_actor(self);
        context.spawn(
            flushing.map(|flushed, region, context| region.end_closing(flushed, reply, context)),
        );
    }

    /// A region that is closing does not wait for a log that has stopped.
    pub(super) fn give_up_closing_without_log(&mut self, context: &mut Context<Self>) {
        if let Some(error) = self.node.log_status.failure.load_full()
            && let Some(reply) = self.closing.as_mut().and_then(|(_, reply)| reply.take())
        {
            self.end_closing(Err(Error::clone(&error)), reply, context);
        }
    }

    fn end_closing(
        &mut self,
        flushed: Result<()>,
        reply: Reply<Closed>,
        context: &mut Context<Self>,
    ) {
        if let Err(error) = &flushed
            && self.closing.as_ref().is_some_and(|(purpose, _)| self.must_flush_to_close(*purpose))
        {
            self.closing = None;
            self.files.withdraw_release(self.node.engine.own_logs());
            self.advance_files(context);
            return answer(reply, Ok(Closed::Refused(error.clone())));
        }
        let stop = move |context: &mut Context<Self>| {
            answer(reply, flushed.map(|()| Closed::Flushed));
            context.stop();
        };
        let Some(hooks) = self.hooks() else { return stop(context) };
        let announcing = hooks.announce_briefly(Lifecycle::AfterClose).into_actor(self);
        context.spawn(announcing.map(|(), _, context| stop(context)));
    }
}
