//! What the master's orders mean for one server.

use std::collections::{HashMap, HashSet};

use crate::catalog::Catalog;
use crate::model::ids::{RegionId, ServerId};
use crate::model::spec::RegionSpec;
use crate::rpc::peer::Orders;

/// Every region that the server owns. What its log holds of any other is garbage.
///
/// An owned region should be *online*, unless its table is disabled or the master *withholds* it
/// for a split, merge, move or snapshot. It should then be *offline*: closed, with all its data in
/// store files.
#[derive(Default)]
pub struct Assignment {
    pub orders: Orders,
    pub withheld: HashSet<RegionId>,
    /// The online regions, then the offline ones.
    specs: Vec<RegionSpec>,
    online_count: usize,
    /// The index of each region in `specs`.
    indexes: HashMap<RegionId, usize>,
}

impl Assignment {
    pub fn of(server: ServerId, orders: Orders, catalog: &Catalog) -> Self {
        let withheld: HashSet<_> = orders.withheld.iter().copied().collect();
        let (mut specs, mut offline) = (Vec::new(), Vec::new());
        for table in catalog.tables.values() {
            let entries = table.entries().iter().enumerate();
            for (index, entry) in entries.filter(|(_, entry)| entry.owner == server) {
                let is_online = table.enabled && !withheld.contains(&entry.id);
                let list = if is_online { &mut specs } else { &mut offline };
                list.push(table.spec_at(index));
            }
        }
        let online_count = specs.len();
        specs.append(&mut offline);
        let indexes = specs.iter().enumerate().map(|(index, spec)| (spec.id, index)).collect();
        Self { orders, withheld, specs, online_count, indexes }
    }

    pub fn owned(&self) -> &[RegionSpec] {
        &self.specs
    }

    pub fn online(&self) -> &[RegionSpec] {
        &self.specs[..self.online_count]
    }

    pub fn offline(&self) -> &[RegionSpec] {
        &self.specs[self.online_count..]
    }

    /// `None` if the server does not own the region.
    pub fn spec(&self, region: RegionId) -> Option<&RegionSpec> {
        self.indexes.get(&region).map(|index| &self.specs[*index])
    }

    pub fn owns(&self, region: RegionId) -> bool {
        self.indexes.contains_key(&region)
    }

    pub fn is_online(&self, region: RegionId) -> bool {
        self.indexes.get(&region).is_some_and(|index| *index < self.online_count)
    }

    pub fn is_withheld(&self, region: RegionId) -> bool {
        self.withheld.contains(&region)
    }
}
