//! What the actors of a server publish to each other and to the threads that serve requests.

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use arc_swap::{ArcSwap, ArcSwapOption};
use dashmap::DashMap;
use tokio::sync::Semaphore;

use super::off_thread;
use super::region::{Locks, Region};
use crate::config::Config;
use crate::memory::Pool;
use crate::model::{Error, Result};
use crate::storage::Engine;
use crate::storage::catalog::{Catalog, RegionId};
use crate::storage::clock::Clock;
use crate::storage::disk::Disk;
use crate::storage::read::View;

/// Reads that wait for the disk or run long at one time.
const SLOW_READS: usize = 16;

pub struct Node {
    pub config: Config,
    pub engine: Engine,
    pub ledgers: Arc<Pool>,
    pub lock_memory: Arc<Pool>,
    /// The row locks of each region that has stopped, until it is open again.
    pub kept_locks: DashMap<RegionId, Locks>,
    /// The master's latest.
    pub catalog: ArcSwap<Catalog>,
    /// The regions that are open, and why the others that should be are not.
    pub regions: DashMap<RegionId, Result<Arc<Published>>>,
    /// Why the log takes no writes, while that lasts.
    pub log_failure: ArcSwapOption<Error>,
    /// The flushes and compactions that are running, each with the uptime of its start.
    pub tasks: DashMap<String, Duration>,
    slow_reads: Arc<Semaphore>,
}

pub struct Published {
    pub view: View,
    pub address: Addr<Region>,
    /// Whether writes must wait for compactions to catch up.
    pub is_stalled: bool,
}

impl Node {
    pub fn new(config: Config, disk: Arc<dyn Disk>, clock: Arc<dyn Clock>) -> Arc<Self> {
        let shares = config.shares();
        Arc::new(Self {
            config,
            engine: Engine::new(disk, clock, shares.cache, shares.memstores),
            ledgers: Pool::new(shares.ledgers),
            lock_memory: Pool::new(shares.ledgers / 4),
            kept_locks: DashMap::new(),
            catalog: ArcSwap::default(),
            regions: DashMap::new(),
            log_failure: ArcSwapOption::empty(),
            tasks: DashMap::new(),
            slow_reads: Arc::new(Semaphore::new(SLOW_READS)),
        })
    }

    pub fn region(&self, id: RegionId) -> Result<Arc<Published>> {
        self.regions.get(&id).map_or_else(|| Err(not_serving(id)), |region| region.clone())
    }

    pub fn open_regions(&self) -> Vec<Arc<Published>> {
        self.regions.iter().filter_map(|region| region.as_ref().ok().cloned()).collect()
    }

    /// Runs a read that could not be done on a thread that serves requests.
    pub async fn read_slowly<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.slow_reads.acquire().await;
        off_thread(read).await
    }
}

pub fn not_serving(region: RegionId) -> Error {
    Error::Unavailable(format!("region {region} is not being served"))
}
