//! Back-pressure: a write waits here while memory or files are short, and in the end is told
//! "busy".

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Router;
use crate::actors::mailbox::Post;
use crate::actors::node::OnlineRegion;
use crate::actors::region_server::ToServer;
use crate::meters::Histogram;
use crate::meters::work::{COMPACTION_STALLS, MEMORY_STALLS};
use crate::model::ids::RegionId;
use crate::model::{Error, Result};
use crate::rpc::message::{Origin, Sender};
use crate::runtime::time::{Instant, sleep, timeout};

const LONGEST_WAIT: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_millis(20);

/// Is recorded when it ends, under its first cause.
struct Stall {
    began: Instant,
    histogram: &'static Histogram,
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.histogram.record_time(self.began.elapsed());
    }
}

impl Router {
    /// Gives the region once it may take more writes. The regions of a batch share the time at
    /// which the first of them had to wait.
    pub(super) async fn admit(
        &self,
        region: RegionId,
        sender: &Sender,
        waits_since: &OnceLock<Instant>,
    ) -> Result<Arc<OnlineRegion>> {
        let memstores = &self.node.engine.memstores;
        let wait = LONGEST_WAIT.min(Duration::from_millis(sender.patience_ms / 2));
        let mut stall = None;
        loop {
            let published = self.node.regions.get(region)?;
            // The writes that wait for an index entry have been admitted already, and the region
            // still refuses it if memory is far short.
            let is_full = memstores.is_full() && sender.origin != Origin::Index;
            self.relieve_if_changed();
            let is_crowded =
                sender.origin != Origin::Index && self.node.memory.has_too_many_files();
            if !is_full && !published.is_stalled && !is_crowded {
                return Ok(published);
            }
            // A waiting view would keep its memstores from being freed.
            drop(published);
            let histogram = if is_full { &MEMORY_STALLS } else { &COMPACTION_STALLS };
            stall.get_or_insert_with(|| Stall { began: Instant::now(), histogram });
            if waits_since.get_or_init(Instant::now).elapsed() >= wait {
                metrics::counter!("minke_busy_total").increment(1);
                let cause = match self.node.catalog.load().servers.compaction.bytes_per_second {
                    _ if is_full => "memstores are full",
                    0 => "compactions are behind",
                    _ => "compactions are behind, and held back by compaction_throttle",
                };
                return Err(Error::Busy(cause.into()));
            }
            if is_full {
                let _ = timeout(RECHECK, memstores.room(0)).await;
            } else {
                sleep(RECHECK).await;
            }
        }
    }

    fn relieve_if_changed(&self) {
        let memstores = &self.node.engine.memstores;
        let (used, capacity) = (memstores.used() as u64, memstores.capacity() as u64);
        let last = self.relieved_at.load(Ordering::Relaxed);
        if used > capacity / 2 && used.abs_diff(last) > capacity / 32 {
            self.relieved_at.store(used, Ordering::Relaxed);
            self.peers.server.post(ToServer::Relieve);
        }
    }
}
