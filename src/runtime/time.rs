//! Timers and stopwatches. They follow Tokio's clock, which a simulation drives.
//!
//! A server's timestamps and leases use its `Clock` instead, which tests can move separately.

use std::time::{Duration, SystemTime};

pub use tokio::time::Instant;
use tokio::time::{Sleep, Timeout};

use super::{random, simulator};

pub fn sleep(duration: Duration) -> Sleep {
    tokio::time::sleep(duration)
}

pub fn sleep_until(deadline: Instant) -> Sleep {
    tokio::time::sleep_until(deadline)
}

pub fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    tokio::time::timeout(duration, future)
}

pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    tokio::time::timeout_at(deadline, future)
}

/// A random time from half of `duration` to all of it, so that those who fail together do not retry
/// together.
pub fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(0.5 + random::rng().f64() / 2.0)
}

/// Measures an age that must never be too low. An `Instant` stands still while the machine sleeps
/// and the date can be set back, so it takes whichever has moved further.
#[derive(Clone, Copy)]
pub struct Age {
    instant: Instant,
    /// `None` in a simulation, where no machine sleeps.
    date: Option<SystemTime>,
}

impl Age {
    pub fn start() -> Self {
        Self { instant: Instant::now(), date: (!simulator::is_installed()).then(SystemTime::now) }
    }

    pub fn elapsed(&self) -> Duration {
        let by_date = self.date.and_then(|date| date.elapsed().ok());
        self.instant.elapsed().max(by_date.unwrap_or_default())
    }
}
