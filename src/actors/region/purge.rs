//! Rids a region of its tombstones and expired cells, by flushing and compacting everything, once
//! reads have spent about as much on passing them as that costs.

use std::sync::atomic::Ordering;

use super::ToRegion;
use super::stores::Stores;
use crate::actors::ask;
use crate::actors::mailbox::Post;
use crate::actors::node::OnlineRegion;
use crate::actors::store::ToStore;
use crate::config::Config;
use crate::model::spec::TableSpec;
use crate::runtime;

/// Passing a tombstone and what it hides counts as compacting this many bytes.
const TOMBSTONE_COST: u64 = 512;

pub struct Purger {
    /// The wasted work, in bytes, below which not even a small region is purged.
    least_waste: u64,
    /// The number of files in a family from which no purge starts. Where compactions are held back,
    /// further flushes would in the end stall writes.
    too_many_files: usize,
}

impl Purger {
    pub fn new(config: &Config, table: &TableSpec) -> Self {
        let least_waste = config.flush_size_of(table) as u64 / 4;
        Self { least_waste, too_many_files: config.forced_compaction_files() }
    }

    pub fn purge_if_due(&self, region: &OnlineRegion, stores: &Stores) {
        if !self.is_due(region) {
            return;
        }
        region.heat.tombstones.store(0, Ordering::Relaxed);
        let (flushing, stores) =
            (ask(&region.address, ToRegion::Flush), stores.addresses().to_vec());
        runtime::spawn_local(async move {
            // If the flush fails the region reports that, and reads will make a purge due again.
            if flushing.await.is_ok() {
                stores.iter().for_each(|store| store.post(ToStore::Purge));
            }
        });
    }

    fn is_due(&self, region: &OnlineRegion) -> bool {
        let wasted = region.heat.tombstones.load(Ordering::Relaxed) * TOMBSTONE_COST;
        wasted >= self.least_waste
            && wasted >= region.store_file_bytes() + region.memstore_bytes()
            && region.view.files.iter().all(|files| files.len() < self.too_many_files)
    }
}
