//! The smaller shares of the memory budget. The block cache and the memstores have the large ones.

use std::sync::Arc;

use parking_lot::Mutex;

use super::OnlineRegion;
use crate::config::Config;
use crate::rpc::session::Pools;
use crate::runtime::memory::{Charge, Pool};
use crate::storage::Engine;

/// Roughly the memory of an idle region, and of each of its families.
const REGION_OVERHEAD: usize = 6 << 10;
const STORE_OVERHEAD: usize = 2 << 10;

pub struct MemoryPools {
    /// Memory for the requests and responses of every protocol.
    pub sessions: Pools,
    /// Memory for compactions that wait for their turn. When it is full, stores start no more.
    pub compaction_queue: Arc<Pool>,
    /// Memory for the outcomes that regions keep in order to answer retries.
    pub ledgers: Arc<Pool>,
    pub row_locks: Arc<Pool>,
    /// Memory for bulk loads. It is taken from the memstores' share.
    pub bulk_loads: Arc<Pool>,
    /// Memory for the nonces of finished increments. It is taken from the memstores' share.
    pub nonces: Arc<Pool>,
    /// Memory that open regions, files and connections take even while they are idle.
    overhead: Arc<Pool>,
    /// The overhead above which store files threaten the budget.
    most_overhead: usize,
    open_regions: Mutex<Charge>,
}

impl MemoryPools {
    pub(super) fn new(config: &Config, engine: &Engine) -> Self {
        let (shares, budget) = (config.shares(), &engine.budget);
        Self {
            sessions: Pools {
                requests: budget.pool(shares.requests),
                nested_requests: budget.pool(shares.requests / 2),
                responses: budget.pool(shares.responses),
                largest_request: config.largest_request(),
            },
            compaction_queue: budget.pool(shares.compaction_queue),
            ledgers: budget.pool(shares.ledgers),
            row_locks: budget.pool(shares.ledgers / 4),
            bulk_loads: Pool::new(shares.memstores / 4),
            nonces: Pool::new(shares.memstores / 4),
            overhead: engine.overhead.clone(),
            most_overhead: config.memory / 5 * 4,
            open_regions: engine.overhead.charge(0).into(),
        }
    }

    /// Counts these regions, and no others, against the budget.
    pub fn charge_open_regions(&self, regions: &[Arc<OnlineRegion>]) {
        let overhead =
            |it: &Arc<OnlineRegion>| REGION_OVERHEAD + it.view.files.len() * STORE_OVERHEAD;
        self.open_regions.lock().set(regions.iter().map(overhead).sum());
    }

    /// Whether store files are about to take more memory than the budget has, and compactions are
    /// waiting that will make them fewer.
    pub fn has_too_many_files(&self) -> bool {
        self.overhead.used() > self.most_overhead && self.compaction_queue.used() > 0
    }
}
