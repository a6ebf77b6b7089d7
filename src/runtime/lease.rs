//! The time until which nobody else can have been given this node's regions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use super::clock::Clock;
use crate::model::{Error, Result};

const ENDLESS: u64 = u64::MAX;

pub struct Lease {
    clock: Arc<dyn Clock>,
    /// An uptime in microseconds.
    ends_at: AtomicU64,
    is_revoked: AtomicBool,
}

impl Lease {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, ends_at: AtomicU64::new(0), is_revoked: AtomicBool::new(false) }
    }

    pub fn endless(clock: Arc<dyn Clock>) -> Self {
        Self { ends_at: AtomicU64::new(ENDLESS), ..Self::new(clock) }
    }

    /// Takes note that a renewal which was sent at this uptime has succeeded. The coordinator's
    /// timeout began later than that, and the last third allows for clocks of unequal speed.
    pub fn extend(&self, sent_at: Duration, timeout: Duration) {
        let ends_at = sent_at.saturating_add(timeout / 3 * 2).as_micros();
        self.ends_at.fetch_max(ends_at.try_into().unwrap_or(ENDLESS), Ordering::SeqCst);
    }

    /// Ends it for good.
    pub fn revoke(&self) {
        self.is_revoked.store(true, Ordering::SeqCst);
    }

    pub fn check(&self) -> Result<()> {
        let ends_at = self.ends_at.load(Ordering::SeqCst);
        let is_current = ends_at == ENDLESS || self.clock.uptime().as_micros() < ends_at.into();
        if is_current && !self.is_revoked.load(Ordering::SeqCst) {
            return Ok(());
        }
        Err(Error::Unavailable("the server is out of touch with its cluster".into()))
    }
}
