//! Rids a region of its tombstones once reads have spent about as much on passing them as that costs.

use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};

use super::{Region, ToRegion};
use crate::actors::ask;

/// Passing a tombstone and what it hides counts as compacting this many bytes.
const TOMBSTONE_COST: u64 = 512;
/// The stores report a failure, and retry what they need to.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(3600);

impl Region {
    pub(super) fn purge_if_due(&mut self, uptime: Duration, context: &mut Context<Self>) {
        let (published, config) = (&self.published, &self.node.config);
        let wasted = published.heat.tombstones.load(Ordering::Relaxed) * TOMBSTONE_COST;
        let least = config.flush_size_of(&self.spec.table) as u64 / 4;
        let is_worthwhile =
            wasted >= least && wasted >= published.store_file_bytes() + published.memstore_bytes();
        // Where compactions are held back, further flushes would in the end stall writes.
        let is_crowded =
            || published.view.files.iter().any(|it| it.len() >= config.crowd_of_files());
        if !is_worthwhile || uptime < self.may_purge_at || self.closing.is_some() || is_crowded() {
            return;
        }
        self.may_purge_at = Duration::MAX;
        let region = context.address();
        let purging = async move {
            ask(&region, ToRegion::Flush).await?;
            ask(&region, |reply| ToRegion::Compact { family: None, major: true, reply }).await
        };
        context.spawn(purging.into_actor(self).map(move |purged, region, _| {
            region.published.heat.tombstones.store(0, Ordering::Relaxed);
            region.may_purge_at =
                if purged.is_ok() { uptime } else { uptime + PAUSE_AFTER_FAILURE };
        }));
    }
}
