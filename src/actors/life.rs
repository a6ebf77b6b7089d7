//! How a parent learns that a child is gone. actix's own supervisor does not survive a panic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot::{self, error::TryRecvError};

/// The lifetime of an actor. The actor holds it, and so does all work done in its name on any
/// thread. It ends when the last holder drops it, by a panic too, so an actor that is restarted
/// never meets a write of the one before.
pub struct Life {
    /// Set to ask long work, such as a compaction, to give up.
    pub cancelled: AtomicBool,
    on_end: Option<Box<dyn FnOnce() + Send + Sync>>,
}

impl Life {
    pub fn new(on_end: impl FnOnce() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { cancelled: AtomicBool::new(false), on_end: Some(Box::new(on_end)) })
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        if let Some(on_end) = self.on_end.take() {
            on_end();
        }
    }
}

/// An actor as its parent holds it.
pub struct Child<A> {
    pub address: A,
    /// Its sender is dropped when the actor's [`Life`] ends.
    ended: oneshot::Receiver<()>,
}

impl<A> Child<A> {
    /// `start` must hand the life to the actor that it starts, and give that actor's address.
    pub fn start(
        on_end: impl FnOnce() + Send + Sync + 'static,
        start: impl FnOnce(Arc<Life>) -> A,
    ) -> Self {
        let (alive, ended) = oneshot::channel();
        let life = Life::new(move || {
            drop(alive);
            on_end();
        });
        Self { address: start(life), ended }
    }

    pub fn has_ended(&mut self) -> bool {
        self.ended.try_recv() != Err(TryRecvError::Empty)
    }

    /// Waits until the actor and all work done in its name are gone.
    pub async fn ended(&mut self) {
        let _ = (&mut self.ended).await;
    }
}
