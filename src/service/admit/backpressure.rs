//! Stalls writes while memstores are full or compactions are behind, and in the end answers "busy".

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::Addr;

use crate::actors::Node;
use crate::actors::mailbox::Post;
use crate::actors::node::{CatalogCache, MemoryPools, OnlineRegion, OnlineRegions};
use crate::actors::region_server::{RegionServer, ToServer};
use crate::meters::Histogram;
use crate::meters::work::{COMPACTION_STALLS, MEMORY_STALLS};
use crate::model::ids::RegionId;
use crate::model::{Error, Result};
use crate::rpc::message::{Origin, Sender};
use crate::runtime::memory::Pool;
use crate::runtime::time::{Instant, sleep, timeout};

const LONGEST_WAIT: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_millis(20);

pub struct Backpressure {
    regions: Arc<OnlineRegions>,
    catalog: Arc<CatalogCache>,
    memory: Arc<MemoryPools>,
    memstores: Arc<Pool>,
    region_server: Addr<RegionServer>,
    /// The bytes in memstores when the region server was last asked to flush.
    used_at_flush_request: AtomicU64,
}

/// Records the length of a stall when dropped, in the histogram of the cause that began it.
struct Stall {
    began: Instant,
    histogram: &'static Histogram,
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.histogram.record_time(self.began.elapsed());
    }
}

impl Backpressure {
    pub fn new(node: &Node, region_server: Addr<RegionServer>) -> Self {
        Self {
            regions: node.regions.clone(),
            catalog: node.catalog.clone(),
            memory: node.memory.clone(),
            memstores: node.engine.memstores.clone(),
            region_server,
            used_at_flush_request: AtomicU64::new(0),
        }
    }

    /// Returns the region once it may take more writes. All regions of a batch share
    /// `stalled_since`, so that their waits do not add up.
    pub async fn wait_for_room(
        &self,
        region: RegionId,
        sender: &Sender,
        stalled_since: &OnceLock<Instant>,
    ) -> Result<Arc<OnlineRegion>> {
        let longest_wait = LONGEST_WAIT.min(Duration::from_millis(sender.patience_ms / 2));
        // Writes that were already admitted wait for their index entries, so those are exempt from
        // the limits of the whole server. The region still refuses them if memory is far short.
        let is_exempt = sender.origin == Origin::Index;
        let mut stall = None;
        loop {
            let online = self.regions.get(region)?;
            let is_full = !is_exempt && self.memstores.is_full();
            self.request_flushes_if_due();
            let has_too_many_files = !is_exempt && self.memory.has_too_many_files();
            if !is_full && !online.is_stalled && !has_too_many_files {
                return Ok(online);
            }
            // Holding the view while waiting would keep its memstores from being freed.
            drop(online);
            let histogram = if is_full { &MEMORY_STALLS } else { &COMPACTION_STALLS };
            stall.get_or_insert_with(|| Stall { began: Instant::now(), histogram });
            if stalled_since.get_or_init(Instant::now).elapsed() >= longest_wait {
                metrics::counter!("minke_busy_total").increment(1);
                let cause = match self.catalog.load().servers.compaction.bytes_per_second {
                    _ if is_full => "memstores are full",
                    0 => "compactions are behind",
                    _ => "compactions are behind, and held back by compaction_throttle",
                };
                return Err(Error::Busy(cause.into()));
            }
            if is_full {
                let _ = timeout(RECHECK, self.memstores.room(0)).await;
            } else {
                sleep(RECHECK).await;
            }
        }
    }

    /// Asks the region server to flush once memstores are half full. It asks again only when their
    /// size has changed noticeably, so that not every write sends a message.
    fn request_flushes_if_due(&self) {
        let (used, capacity) = (self.memstores.used() as u64, self.memstores.capacity() as u64);
        let last = self.used_at_flush_request.load(Ordering::Relaxed);
        if used > capacity / 2 && used.abs_diff(last) > capacity / 32 {
            self.used_at_flush_request.store(used, Ordering::Relaxed);
            self.region_server.post(ToServer::Relieve);
        }
    }
}
