//! The files that were lately found damaged. An alert can rest on their number even if the damage
//! was met once, before the first scrape.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::runtime::time::Instant;

/// How long a file counts after it was last found damaged.
const REMEMBERED: Duration = Duration::from_secs(3600);
/// Between two log lines about one file.
const QUIET: Duration = Duration::from_secs(60);
/// Further files are neither counted nor logged.
const MOST_FILES: usize = 1000;

static FILES: Mutex<BTreeMap<String, Finding>> = Mutex::new(BTreeMap::new());

struct Finding {
    met: Instant,
    logged: Option<Instant>,
    hold: Weak<()>,
}

impl Finding {
    fn counts(&self) -> bool {
        self.met.elapsed() < REMEMBERED || self.hold.strong_count() > 0
    }
}

pub fn note(file: &str, detail: &str) {
    metrics::counter!("minke_damage_errors_total").increment(1);
    if is_news(file) {
        tracing::error!(file, detail, "a file is damaged");
    }
}

fn is_news(file: &str) -> bool {
    let (now, mut files) = (Instant::now(), FILES.lock());
    if !files.contains_key(file) {
        files.retain(|_, it| it.counts());
        if files.len() == MOST_FILES {
            return false;
        }
    }
    let new = Finding { met: now, logged: None, hold: Weak::new() };
    let finding = files.entry(file.into()).or_insert(new);
    finding.met = now;
    let is_due = finding.logged.is_none_or(|at| now.duration_since(at) >= QUIET);
    if is_due {
        finding.logged = Some(now);
    }
    is_due
}

/// Keeps a file that has been noted counting for as long as the result is kept, read or not.
pub fn hold(file: &str) -> Option<Arc<()>> {
    let mut files = FILES.lock();
    let finding = files.get_mut(file)?;
    let hold = finding.hold.upgrade().unwrap_or_default();
    finding.hold = Arc::downgrade(&hold);
    Some(hold)
}

pub fn withdraw(file: &str) {
    FILES.lock().remove(file);
    tracing::warn!(file, "the damage was only in the local copy, which is replaced");
}

pub fn files() -> usize {
    FILES.lock().values().filter(|it| it.counts()).count()
}
