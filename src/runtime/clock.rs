//! Time, passed in so that tests can move it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use crate::model::Timestamp;

pub trait Clock: Send + Sync + 'static {
    /// Milliseconds since 1970. It can jump either way.
    fn now(&self) -> Timestamp;
    /// Time since some fixed moment. It never goes back, and it runs on while the machine is
    /// suspended, since other machines then go on counting a lease down.
    fn uptime(&self) -> Duration;
}

/// The clock that counts time spent suspended. The one behind `Instant` does not, on Linux or macOS.
#[cfg(target_os = "linux")]
const UPTIME: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const UPTIME: ClockId = ClockId::Monotonic;

#[derive(Default)]
pub struct SystemClock(());

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
    }

    fn uptime(&self) -> Duration {
        clock_gettime(UPTIME).try_into().unwrap_or_default()
    }
}

/// A clock that moves only when told to.
#[derive(Default)]
pub struct ManualClock {
    now: AtomicU64,
    uptime_ms: AtomicU64,
}

impl ManualClock {
    /// Lets time pass.
    pub fn advance(&self, by: Duration) {
        self.now.fetch_add(by.as_millis() as u64, Ordering::SeqCst);
        self.uptime_ms.fetch_add(by.as_millis() as u64, Ordering::SeqCst);
    }

    /// Makes the date jump, as an operator might.
    pub fn set(&self, now: Timestamp) {
        self.now.store(now, Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        self.now.load(Ordering::SeqCst)
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.uptime_ms.load(Ordering::SeqCst))
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::{Clock, SystemClock};

    /// No test can suspend the machine, but `/proc/uptime` is known to count that time.
    #[test]
    fn uptime_is_the_time_since_boot_including_suspension() {
        let since_boot = || -> f64 {
            let text = std::fs::read_to_string("/proc/uptime").unwrap();
            text.split(' ').next().unwrap().parse().unwrap()
        };
        let (before, uptime, after) = (since_boot(), SystemClock::default().uptime(), since_boot());
        assert!((before..after + 0.02).contains(&uptime.as_secs_f64()), "{uptime:?} at {before}");
    }
}
