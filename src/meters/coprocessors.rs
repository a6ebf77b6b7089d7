//! The time and the failures of each coprocessor's calls. They are kept by name, for as long as a
//! coprocessor of that name is loaded.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Count, Histogram, Scale};

static LOADED: Mutex<BTreeMap<String, Weak<Calls>>> = Mutex::new(BTreeMap::new());

pub struct Calls {
    pub time: Histogram,
    pub failures: Count,
}

pub fn load(name: &str) -> Arc<Calls> {
    let mut loaded = LOADED.lock();
    loaded.retain(|_, calls| calls.strong_count() > 0);
    loaded.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
        let time = Histogram::new(&Scale::LATENCY);
        let calls = Arc::new(Calls { time, failures: Count::new() });
        loaded.insert(name.into(), Arc::downgrade(&calls));
        calls
    })
}

pub fn note_failure(name: &str) {
    metrics::counter!("minke_coprocessor_failures_total").increment(1);
    if let Some(calls) = LOADED.lock().get(name).and_then(Weak::upgrade) {
        calls.failures.add(1);
    }
}

pub fn loaded() -> Vec<(String, Arc<Calls>)> {
    let loaded = LOADED.lock();
    loaded.iter().filter_map(|(name, calls)| Some((name.clone(), calls.upgrade()?))).collect()
}
