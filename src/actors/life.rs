//! How a parent learns that a child is gone. actix's own supervisor does not survive a panic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Held by an actor and by all work done in its name, on any thread. It ends when the last holder
/// does, by a panic too, so a successor never meets a write of its predecessor.
pub struct Life {
    /// Asks long work to give up.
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
