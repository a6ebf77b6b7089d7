//! The keys of regions that no longer exist.
//!
//! A client of a coprocessor calls each region in its cache once, and adds the answers up. If it is
//! told that one is gone, it calls the region that now has that one's first key instead. So it
//! would count a merged region several times, and miss half of a split one. It gets a right total
//! only if each call is answered for the keys that the named region had.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::Catalog;
use crate::model::KeyRange;
use crate::model::ids::RegionId;

/// The history may take the memory budget divided by this.
const BUDGET_DIVISOR: usize = 256;

pub struct RegionHistory(Mutex<State>);

struct State {
    /// The latest catalog that has been observed.
    catalog: Arc<Catalog>,
    /// Oldest first.
    retired: VecDeque<RetiredRegion>,
    bytes: usize,
    most_bytes: usize,
}

struct RetiredRegion {
    id: RegionId,
    table: String,
    keys: KeyRange,
}

impl RetiredRegion {
    fn size(&self) -> usize {
        let KeyRange { start, end } = &self.keys;
        size_of::<Self>() + self.table.len() + start.len() + end.as_ref().map_or(0, |it| it.len())
    }
}

impl RegionHistory {
    pub fn new(catalog: Arc<Catalog>, memory: usize) -> Self {
        let most_bytes = memory / BUDGET_DIVISOR;
        Self(Mutex::new(State { catalog, retired: VecDeque::new(), bytes: 0, most_bytes }))
    }

    /// Remembers the regions that have gone since the last catalog that it was shown.
    pub fn observe(&self, catalog: &Arc<Catalog>) {
        let mut state = self.0.lock();
        if catalog.version <= state.catalog.version {
            return;
        }
        let before = std::mem::replace(&mut state.catalog, catalog.clone());
        for (name, table) in &before.tables {
            let now = catalog.tables.get(name).map_or(&[][..], |table| table.entries());
            if std::ptr::eq(now, table.entries()) {
                continue;
            }
            let remaining: HashSet<_> = now.iter().map(|region| region.id).collect();
            for region in table.regions().filter(|region| !remaining.contains(&region.id)) {
                state.push(RetiredRegion {
                    id: region.id,
                    table: name.clone(),
                    keys: region.range,
                });
            }
        }
    }

    /// The keys that a region of this table has or had. `None` if it has been forgotten.
    pub fn keys_of(&self, table: &str, id: RegionId) -> Option<KeyRange> {
        let state = self.0.lock();
        let current = state.catalog.region(id).ok().filter(|region| region.table.name == table);
        current.map(|region| region.range).or_else(|| {
            let retired = state.retired.iter().rfind(|it| it.id == id && it.table == table)?;
            Some(retired.keys.clone())
        })
    }
}

impl State {
    fn push(&mut self, region: RetiredRegion) {
        self.bytes += region.size();
        self.retired.push_back(region);
        while self.bytes > self.most_bytes
            && let Some(oldest) = self.retired.pop_front()
        {
            self.bytes -= oldest.size();
        }
    }
}
