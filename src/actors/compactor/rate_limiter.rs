//! Holds a server's compactions to the rate that the catalog allows, from one block to the next.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use super::switched_off;
use crate::actors::life::Life;
use crate::actors::node::CatalogCache;
use crate::model::Result;
use crate::runtime::clock::Clock;
use crate::runtime::threads;
use crate::storage::compaction::rewrite::closing;

/// A waiting compaction looks this often for a change of the settings, or the end of its region.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// The allowance of this much idle time can be saved up. It makes up for oversleeping.
const MOST_SAVED: Duration = Duration::from_millis(100);

/// All the compactions of a server share one limiter. Each waits until all that was read up to its
/// own latest block is allowed, so they take turns.
pub struct RateLimiter {
    account: Mutex<Account>,
    catalog: Arc<CatalogCache>,
    clock: Arc<dyn Clock>,
}

/// The bytes that compactions have read so far, and the bytes that they were allowed to.
#[derive(Default)]
struct Account {
    read: f64,
    allowed: f64,
    /// The uptime for which `allowed` holds.
    at: Duration,
}

impl Account {
    fn accrue(&mut self, uptime: Duration, rate: f64) {
        let earned = uptime.saturating_sub(self.at).as_secs_f64() * rate;
        self.allowed = (self.allowed + earned).min(self.read + MOST_SAVED.as_secs_f64() * rate);
        self.at = self.at.max(uptime);
    }
}

impl RateLimiter {
    pub fn new(catalog: Arc<CatalogCache>, clock: Arc<dyn Clock>) -> Self {
        Self { account: Mutex::default(), catalog, clock }
    }

    /// Blocks until a compaction that has just read these bytes may go on, or must give up.
    pub fn wait(&self, life: &Life, bytes: u64) -> Result<()> {
        let mut mark = None;
        loop {
            let settings = self.catalog.load().servers.compaction;
            if life.cancelled.load(Ordering::Relaxed) {
                return Err(closing());
            } else if settings.is_off {
                return Err(switched_off());
            } else if settings.bytes_per_second == 0 {
                return Ok(());
            }
            let (rate, mut account) = (settings.bytes_per_second as f64, self.account.lock());
            account.accrue(self.clock.uptime(), rate);
            let mark = *mark.get_or_insert_with(|| {
                account.read += bytes as f64;
                account.read
            });
            let owed = mark - account.allowed;
            drop(account);
            if owed <= 0.0 {
                return Ok(());
            }
            let sleep = Duration::from_secs_f64(owed / rate);
            threads::sleep(sleep.clamp(LONGEST_SLEEP / 10, LONGEST_SLEEP));
        }
    }
}
