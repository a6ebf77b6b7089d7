//! Keeps ticks from piling up. Mailboxes have no bound, so a thread that needs longer for its
//! regions' upkeep than a tick lasts would otherwise fall ever further behind.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::model::ids::RegionId;

/// Travels with a region's tick, and with the messages that the tick sends to the region's stores.
#[derive(Clone, Default)]
pub struct Tick(Arc<()>);

/// The ticks that are under way. A region has at most one.
#[derive(Default)]
pub struct Ticks(BTreeMap<RegionId, Weak<()>>);

impl Ticks {
    /// Gives a tick for the region, unless a copy of its last one is left.
    pub fn begin(&mut self, region: RegionId) -> Option<Tick> {
        let last = self.0.entry(region).or_default();
        (last.strong_count() == 0).then(Tick::default).inspect(|it| *last = Arc::downgrade(&it.0))
    }

    /// Forgets the ticks that have ended, so that a closed region leaves nothing behind.
    pub fn prune(&mut self) {
        self.0.retain(|_, tick| tick.strong_count() > 0);
    }
}
