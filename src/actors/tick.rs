//! A region skips a tick while the work of its previous one is under way. Mailboxes have no bound,
//! so a thread that needs more than a tick for that work would otherwise fall ever further behind.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Weak};

use crate::model::ids::RegionId;

/// Each message that a tick causes carries a clone of its guard. The tick's work has ended once
/// the last clone is dropped.
#[derive(Clone)]
pub struct TickGuard(Arc<()>);

#[derive(Default)]
pub struct TicksUnderWay(BTreeMap<RegionId, Weak<()>>);

impl TicksUnderWay {
    /// Lets each region whose tick has ended begin another.
    pub fn remove_ended(&mut self) {
        self.0.retain(|_, guard| guard.strong_count() > 0);
    }

    /// Gives the guard of a new tick, unless the region has a tick under way.
    pub fn begin(&mut self, region: RegionId) -> Option<TickGuard> {
        let Entry::Vacant(entry) = self.0.entry(region) else { return None };
        let guard = TickGuard(Arc::new(()));
        entry.insert(Arc::downgrade(&guard.0));
        Some(guard)
    }
}
