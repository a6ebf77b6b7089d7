//! Rids a region of its tombstones and expired cells once reads have spent about as much on passing
//! them as that costs.

use std::sync::atomic::Ordering;

use actix::{AsyncContext, Context};

use super::{Region, ToRegion};
use crate::actors::ask;
use crate::actors::mailbox::Post;
use crate::actors::store::ToStore;
use crate::runtime;

/// Passing a tombstone and what it hides counts as compacting this many bytes.
const TOMBSTONE_COST: u64 = 512;

impl Region {
    pub(super) fn purge_if_due(&self, context: &mut Context<Self>) {
        let (published, config) = (&self.published, &self.node.config);
        let wasted = published.heat.tombstones.load(Ordering::Relaxed) * TOMBSTONE_COST;
        let least = config.flush_size_of(&self.spec.table) as u64 / 4;
        let is_worthwhile =
            wasted >= least && wasted >= published.store_file_bytes() + published.memstore_bytes();
        // Where compactions are held back, further flushes would in the end stall writes.
        let is_crowded =
            || published.view.files.iter().any(|it| it.len() >= config.crowd_of_files());
        if !is_worthwhile || self.closing.is_some() || is_crowded() {
            return;
        }
        published.heat.tombstones.store(0, Ordering::Relaxed);
        let (flushing, stores) = (ask(&context.address(), ToRegion::Flush), self.stores.clone());
        runtime::spawn_local(async move {
            // The region has reported a failure, and reads will bring it here again.
            if flushing.await.is_ok() {
                stores.iter().for_each(|store| store.post(ToStore::Purge));
            }
        });
    }
}
