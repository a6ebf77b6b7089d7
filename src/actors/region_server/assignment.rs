//! What the master's orders mean for one server.

use std::collections::HashSet;

use crate::catalog::Catalog;
use crate::model::ids::{RegionId, ServerId};
use crate::model::spec::RegionSpec;
use crate::rpc::peer::Orders;

/// Every region that the server owns. What its log holds of any other is garbage.
#[derive(Default)]
pub struct Assignment {
    pub orders: Orders,
    pub serving: Vec<RegionSpec>,
    /// Disabled or withheld: to be closed and released.
    pub resting: Vec<RegionSpec>,
    pub withheld: HashSet<RegionId>,
}

impl Assignment {
    pub fn of(server: ServerId, orders: Orders, catalog: &Catalog) -> Self {
        let withheld = orders.withheld.iter().copied().collect();
        let mut assignment = Self { orders, withheld, ..Self::default() };
        for table in catalog.tables.values() {
            let entries = table.entries().iter().enumerate();
            for (index, entry) in entries.filter(|(_, entry)| entry.owner == server) {
                let serves = table.enabled && !assignment.withheld.contains(&entry.id);
                let list = if serves { &mut assignment.serving } else { &mut assignment.resting };
                list.push(table.spec_at(index));
            }
        }
        assignment
    }
}
