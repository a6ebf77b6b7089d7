//! The files that were recently found damaged. An alert on their number fires even if the damage
//! was met only once, before the first scrape, which an alert on a counter's increase would miss.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::runtime::time::Instant;

/// How long a file counts after it was last found damaged.
const COUNTED_FOR: Duration = Duration::from_secs(3600);
/// The least time between two log lines about one file.
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// Further files are neither counted nor logged.
const MOST_FILES: usize = 1000;

static FILES: Mutex<BTreeMap<String, DamagedFile>> = Mutex::new(BTreeMap::new());

struct DamagedFile {
    found_at: Instant,
    logged_at: Option<Instant>,
    hold: Weak<()>,
}

impl DamagedFile {
    fn counts(&self) -> bool {
        self.found_at.elapsed() < COUNTED_FOR || self.hold.strong_count() > 0
    }
}

pub fn note(file: &str, detail: &str) {
    metrics::counter!("minke_damage_errors_total").increment(1);
    if record_and_should_log(file) {
        tracing::error!(file, detail, "a file is damaged");
    }
}

fn record_and_should_log(file: &str) -> bool {
    let (now, mut files) = (Instant::now(), FILES.lock());
    if !files.contains_key(file) {
        files.retain(|_, it| it.counts());
        if files.len() == MOST_FILES {
            return false;
        }
    }
    let new = DamagedFile { found_at: now, logged_at: None, hold: Weak::new() };
    let damaged = files.entry(file.into()).or_insert(new);
    damaged.found_at = now;
    let is_due = damaged.logged_at.is_none_or(|at| now.duration_since(at) >= LOG_INTERVAL);
    if is_due {
        damaged.logged_at = Some(now);
    }
    is_due
}

/// Keeps a file that was noted counting as damaged for as long as the result is kept, even if
/// nothing reads the file again.
pub fn hold(file: &str) -> Option<Arc<()>> {
    let mut files = FILES.lock();
    let damaged = files.get_mut(file)?;
    let hold = damaged.hold.upgrade().unwrap_or_default();
    damaged.hold = Arc::downgrade(&hold);
    Some(hold)
}

/// Stops counting a file that was noted in error, unless something [holds](hold) it.
pub fn withdraw(file: &str, reason: &str) {
    let mut files = FILES.lock();
    if files.get(file).is_some_and(|it| it.hold.strong_count() == 0) {
        files.remove(file);
        tracing::warn!(file, reason, "a file no longer counts as damaged");
    }
}

pub fn files() -> usize {
    FILES.lock().values().filter(|it| it.counts()).count()
}
