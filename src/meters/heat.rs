//! How busy a region is, and where a split would share that out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::traffic::TableTraffic;

/// The key of one request in this many is sampled. A prime keeps out of step with clients'
/// patterns.
const SAMPLE_EVERY: u64 = 61;
const SAMPLES: usize = 128;
/// The start of a key is enough to split by.
const SAMPLED_BYTES: usize = 128;
const WINDOW: Duration = Duration::from_secs(1);
/// How long a region must be busy before that is worth a split.
const BUSY_BEFORE_SPLIT: Duration = Duration::from_secs(30);
/// A read that passes fewer tombstones is not slowed by them.
const FEW_TOMBSTONES: u64 = 64;
const MANY_TOMBSTONES: u64 = 64 << 10;

pub struct Heat {
    traffic: Arc<TableTraffic>,
    requests: AtomicU64,
    /// How many tombstones and expired cells have slowed reads.
    pub tombstones: AtomicU64,
    /// The keys of sampled requests, oldest first.
    samples: Mutex<VecDeque<Bytes>>,
    gauge: Mutex<Gauge>,
}

#[derive(Default)]
struct Gauge {
    /// The uptime of the last measurement, and the count of requests at that time.
    read_at: Option<(Duration, u64)>,
    per_second: u64,
    busy_for: Duration,
}

impl Heat {
    pub fn new(traffic: Arc<TableTraffic>) -> Self {
        let (requests, tombstones, samples, gauge) = Default::default();
        Self { traffic, requests, tombstones, samples, gauge }
    }

    #[inline]
    pub fn note_read(&self, key: &[u8]) {
        self.note(key, false);
    }

    #[inline]
    pub fn note_write(&self, key: &[u8]) {
        self.note(key, true);
    }

    /// Counts the tombstones and expired cells that one read has passed. Returns true each time
    /// that the count grows by `MANY_TOMBSTONES`, since a purge may then be due before the next
    /// tick.
    #[inline]
    pub fn note_tombstones(&self, passed: u64) -> bool {
        passed >= FEW_TOMBSTONES
            && self.tombstones.fetch_add(passed, Ordering::Relaxed) % MANY_TOMBSTONES + passed
                >= MANY_TOMBSTONES
    }

    #[inline]
    fn note(&self, key: &[u8], is_write: bool) {
        self.traffic.note(key, is_write);
        if self.requests.fetch_add(1, Ordering::Relaxed).is_multiple_of(SAMPLE_EVERY)
            && let Some(mut samples) = self.samples.try_lock()
        {
            let excess = (samples.len() + 1).saturating_sub(SAMPLES);
            samples.drain(..excess);
            samples.push_back(Bytes::copy_from_slice(&key[..key.len().min(SAMPLED_BYTES)]));
        }
    }

    /// Brings the rate up to date. At `busy` requests a second or more, a region counts as busy.
    pub fn measure(&self, uptime: Duration, busy: u64) {
        let (requests, gauge) = (self.requests.load(Ordering::Relaxed), &mut *self.gauge.lock());
        let (read_at, before) = *gauge.read_at.get_or_insert((uptime, 0));
        let elapsed = uptime.saturating_sub(read_at);
        if elapsed < WINDOW {
            return;
        }
        let latest = (requests - before) as f64 / elapsed.as_secs_f64();
        let kept = 0.75f64.powf(elapsed.as_secs_f64());
        gauge.per_second = (gauge.per_second as f64 * kept + latest * (1.0 - kept)) as u64;
        gauge.read_at = Some((uptime, requests));
        let is_busy = busy > 0 && gauge.per_second >= busy;
        gauge.busy_for = if is_busy { gauge.busy_for + elapsed } else { Duration::ZERO };
        if gauge.per_second == 0 && requests == before {
            *self.samples.lock() = VecDeque::new();
        }
    }

    pub fn per_second(&self) -> u64 {
        self.gauge.lock().per_second
    }

    /// A split key that would have halved the load, if the region has been busy for long enough.
    /// There is none for one hot row, nor for keys that only ever rise: the median of the earlier
    /// samples must divide the later samples too.
    pub fn dividing_key(&self) -> Option<Bytes> {
        if self.gauge.lock().busy_for < BUSY_BEFORE_SPLIT {
            return None;
        }
        let mut samples = Vec::from(self.samples.lock().clone());
        let (earlier, later) = samples.split_at_mut_checked(SAMPLES / 2)?;
        earlier.sort_unstable();
        let divides = |key: &&Bytes| {
            let below = later.iter().filter(|sample| sample < key).count();
            (SAMPLES / 8..=SAMPLES / 8 * 3).contains(&below)
        };
        let middle = &earlier[SAMPLES / 4];
        [middle].into_iter().chain(earlier.iter().find(|key| *key > middle)).find(divides).cloned()
    }
}
