//! The time until which nobody else serves this node's regions.
//!
//! A node asks the coordinator several times a second whether it is still a member. Each yes gives it
//! a lease that runs from when it asked. A membership can end at any moment, so the lease may outlast
//! it, but by no more than its length. Whoever takes over therefore waits that long:
//!
//! ```text
//! old owner   asks ── yes ───────── lease ─────────┤
//! membership  ─────────────┤
//! new owner                  hears of it ───────── wait ─────────────┤ serves
//!                                        seals, claims and replays
//! ```
//!
//! During the wait a successor may fence, since that stops only writes. It must not do what would make
//! the old node's reads stale, or let its commits pass the fence:
//!
//! | What waits | Where |
//! |---|---|
//! | Serving or flushing a region, unless its old owner has stopped serving it and released it | `storage/recovery.rs` |
//! | Deleting that region's earlier manifests | `storage/manifest/claim.rs` |
//! | Deleting the catalogs of an earlier master | `catalog/history.rs` |
//! | Reporting that every server goes by a change of the catalog | `actors/master/orders.rs` |

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::clock::Clock;
use super::threads;
use super::time::Instant;
use crate::model::ids::ServerId;
use crate::model::{Error, Result};

const ENDLESS: u64 = u64::MAX;
const WAIT_STEP: Duration = Duration::from_millis(10);

/// The times that all members of a cluster must agree on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LeaseTerms {
    pub length: Duration,
    /// How long a successor waits once it knows that a membership has ended.
    pub wait: Duration,
}

impl LeaseTerms {
    /// The wait is a quarter longer than the lease, which allows for clocks of unequal speed.
    pub fn of(length: Duration) -> Self {
        Self { length, wait: length + length / 4 }
    }
}

pub struct Lease {
    clock: Arc<dyn Clock>,
    /// Set when the node joins.
    terms: OnceLock<LeaseTerms>,
    /// An uptime in microseconds.
    ends_at: AtomicU64,
    is_revoked: AtomicBool,
    predecessors: Mutex<Predecessors>,
}

/// When the leases of former members will have ended.
#[derive(Default)]
struct Predecessors {
    by_server: HashMap<ServerId, Instant>,
    /// The latest of those whose regions this node has claimed.
    leases_end_at: Option<Instant>,
}

impl Lease {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        let (terms, ends_at, is_revoked, predecessors) = Default::default();
        Self { clock, terms, ends_at, is_revoked, predecessors }
    }

    pub fn endless(clock: Arc<dyn Clock>) -> Self {
        Self { ends_at: AtomicU64::new(ENDLESS), ..Self::new(clock) }
    }

    /// Takes note that the node was a member at some moment after this uptime.
    pub fn extend(&self, asked_at: Duration, terms: LeaseTerms) {
        let ends_at = asked_at.saturating_add(self.terms.get_or_init(|| terms).length).as_micros();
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

    /// The time since the node last asked for an extension that it got.
    pub fn age(&self) -> Duration {
        let ends_at = Duration::from_micros(self.ends_at.load(Ordering::SeqCst));
        self.clock.uptime().saturating_add(self.terms().length).saturating_sub(ends_at)
    }

    /// When the leases of all that have left the cluster by now will have ended.
    pub fn end_of_former_leases(&self) -> Instant {
        Instant::now() + self.terms().wait
    }

    /// Takes note that a server is no longer a member, and gives the latest end of its lease.
    pub fn note_departure(&self, server: ServerId) -> Instant {
        *self.predecessors.lock().by_server.entry(server).or_insert(self.end_of_former_leases())
    }

    /// Takes note that this node claims a region which a former member has not released.
    pub fn note_predecessor(&self, server: ServerId) {
        let end = Some(self.note_departure(server));
        let mut predecessors = self.predecessors.lock();
        predecessors.leases_end_at = predecessors.leases_end_at.max(end);
    }

    /// Whether one of the noted predecessors may still hold its lease.
    pub fn may_overlap(&self) -> bool {
        self.predecessors.lock().leases_end_at.is_some_and(|end| Instant::now() < end)
    }

    /// Blocks until none may, or until this lease is revoked, after which nothing is committed or served.
    pub fn outwait_predecessors(&self) {
        while self.may_overlap() && !self.is_revoked.load(Ordering::SeqCst) {
            threads::sleep(WAIT_STEP);
        }
    }

    fn terms(&self) -> LeaseTerms {
        self.terms.get().copied().unwrap_or_default()
    }
}
