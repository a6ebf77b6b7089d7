//! Waiting messages and restarts, by kind of actor.

use std::sync::atomic::{AtomicU64, Ordering};

super::labels!(ActorKind {
    Master = "master",
    RegionServer = "region_server",
    LogWriter = "log_writer",
    Region = "region",
    Store = "store",
    CoprocessorHost = "coprocessor_host",
    Flusher = "flusher",
    Compactor = "compactor",
});

static WAITING: [AtomicU64; ActorKind::ALL.len()] =
    [const { AtomicU64::new(0) }; ActorKind::ALL.len()];

impl ActorKind {
    /// Counts one message as waiting, until the result is dropped.
    #[inline]
    pub fn wait(self) -> Option<Waiting> {
        super::is_on().then(|| {
            WAITING[self as usize].fetch_add(1, Ordering::Relaxed);
            Waiting(self)
        })
    }

    pub fn waiting(self) -> u64 {
        WAITING[self as usize].load(Ordering::Relaxed)
    }

    pub fn restarts(self) -> metrics::Counter {
        metrics::counter!("minke_actor_restarts_total", "actor" => self.label())
    }
}

/// Counts a rejoin, and a restart of each actor that a node has only one of. Those actors are only
/// ever replaced together, by a rejoin.
pub fn note_rejoin() {
    use ActorKind::*;
    metrics::counter!("minke_rejoins_total").increment(1);
    for kind in [Master, RegionServer, LogWriter, CoprocessorHost] {
        kind.restarts().increment(1);
    }
}

pub struct Waiting(ActorKind);

impl Drop for Waiting {
    #[inline]
    fn drop(&mut self) {
        WAITING[self.0 as usize].fetch_sub(1, Ordering::Relaxed);
    }
}
