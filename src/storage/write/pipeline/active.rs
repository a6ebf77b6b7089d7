//! The memstore that takes a region's writes, and what a flush needs to know about them.

use std::sync::Arc;
use std::time::Duration;

use crate::model::Durability;
use crate::model::spec::TableSpec;
use crate::runtime::clock::Clock;
use crate::storage::memstore::{Memstore, RowMap};

pub struct ActiveMemstore {
    pub memstore: Arc<Memstore>,
    /// The last log record whose writes are visible.
    pub read_point: u64,
    /// The uptime of the first change that no flush has taken. A change to the ledger counts too.
    pub dirty_since: Option<Duration>,
    /// The weakest durability among the groups that have added rows.
    pub weakest: Durability,
}

impl ActiveMemstore {
    pub fn new(memstore: Arc<Memstore>, read_point: u64) -> Self {
        Self { memstore, read_point, dirty_since: None, weakest: Durability::FsyncWal }
    }

    pub fn mark_dirty(&mut self, clock: &dyn Clock) {
        self.dirty_since.get_or_insert_with(|| clock.uptime());
    }

    /// Makes a group's rows visible.
    pub fn apply(&mut self, rows: RowMap, durability: Durability, table: &TableSpec) {
        if !rows.is_empty() {
            self.weakest = self.weakest.min(durability);
        }
        self.memstore.apply(rows, table);
    }
}
