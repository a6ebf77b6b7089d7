//! Loads a region's coprocessors, and tries again for as long as they keep the region closed.
//!
//! The region serves only once they agree. No other region waits for that.

use std::time::Duration;

use actix::Context;
use futures::FutureExt;

use super::Region;
use super::messages::{Event, spawn};
use crate::actors::coprocessor_host::Attachment;
use crate::model::Error;
use crate::runtime::time;

/// How long a region waits after an error that is not transient.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct HookLoader {
    attachment: Attachment,
    tick: Duration,
    /// The uptime from which another attempt may be made.
    retry_at: Duration,
}

impl HookLoader {
    pub fn new(attachment: Attachment, tick: Duration) -> Self {
        Self { attachment, tick, retry_at: Duration::ZERO }
    }

    pub fn load(&self, context: &mut Context<Region>) {
        spawn(context, self.attachment.open().map(Event::HooksLoaded));
    }

    pub fn note_failure(&mut self, error: &Error, uptime: Duration, context: &mut Context<Region>) {
        self.retry_at = if error.is_transient() { uptime } else { uptime + RETRY_AFTER };
        self.wait_a_tick(context);
    }

    /// Makes another attempt once that is due, unless the region has begun to close.
    pub fn tick(&self, uptime: Duration, is_closing: bool, context: &mut Context<Region>) {
        if uptime < self.retry_at {
            self.wait_a_tick(context);
        } else if !is_closing {
            self.load(context);
        }
    }

    fn wait_a_tick(&self, context: &mut Context<Region>) {
        spawn(context, time::sleep(self.tick).map(|()| Event::TickWhileClosed));
    }
}
