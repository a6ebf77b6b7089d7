//! What the actors of a server publish to each other and to the threads that serve requests.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::Addr;
use arc_swap::{ArcSwap, ArcSwapOption};
use bytes::Bytes;
use dashmap::{DashMap, DashSet};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::host::{Hooks, Host};
use super::region::{Locks, Region};
use super::{Security, off_thread};
use crate::cluster::Member;
use crate::config::Config;
use crate::memory::{Charge, Pool};
use crate::model::{Error, Result};
use crate::rpc::peer::ServerId;
use crate::rpc::session::Pools;
use crate::storage::Engine;
use crate::storage::catalog::{Access, Catalog, RegionId, TableId};
use crate::storage::clock::Clock;
use crate::storage::disk::Disk;
use crate::storage::heat::Heat;
use crate::storage::lease::Lease;
use crate::storage::read::{self, View};
use crate::storage::traffic::Traffic;
use crate::storage::usage::RegionUsage;
use crate::storage::workspace::Workspace;

/// Reads that wait for the disk or run long at one time.
const SLOW_READS: usize = 16;
/// Manifests that are written at one time, on a local disk and on shared storage.
const COMMITS: [usize; 2] = [4, 64];
/// Roughly the memory of an idle region, and of each of its families.
const REGION_OVERHEAD: usize = 6 << 10;
const STORE_OVERHEAD: usize = 2 << 10;

pub struct Node {
    pub config: Config,
    pub security: Security,
    pub engine: Engine,
    pub member: Member,
    /// Set before any region opens.
    pub host: OnceLock<Host>,
    /// The indexes that a lookup has had cleaned, while that lasts.
    pub cleaning: DashSet<TableId>,
    /// Oldest first. Empty until this node has joined.
    pub members: watch::Sender<Arc<[Member]>>,
    /// The uptime at which another node last called.
    pub called_at: Mutex<Duration>,
    /// Whether it has carried out its first orders.
    pub is_ready: watch::Sender<bool>,
    pub lacks_storage: AtomicBool,
    /// Whether its master has taken office.
    pub is_master: AtomicBool,
    is_leaving: AtomicBool,
    ending: watch::Sender<Option<Ending>>,
    /// For the requests and responses of every protocol.
    pub pools: Pools,
    /// For the reads that run on threads of their own.
    pub workspace: Arc<Workspace>,
    /// What compactions take while they wait for their turn. When it is full, stores start no more.
    pub compaction_queue: Arc<Pool>,
    pub ledgers: Arc<Pool>,
    pub lock_memory: Arc<Pool>,
    /// The part of the memstores' share that bulk loads may take.
    pub load_memory: Arc<Pool>,
    /// And the part that spent nonces may.
    pub nonce_memory: Arc<Pool>,
    /// The row locks of each region that has stopped, until it is open again.
    pub kept_locks: DashMap<RegionId, Locks>,
    /// As of the master's latest orders.
    pub catalog: ArcSwap<Catalog>,
    /// The regions that are open, and why the others that should be are not.
    pub regions: DashMap<RegionId, Result<Arc<Published>>>,
    /// Why the log takes no writes, while that lasts.
    pub log_failure: ArcSwapOption<Error>,
    /// The log that is not yet flushed, as of the last tick.
    pub log_bytes: AtomicU64,
    /// The flushes and compactions that are running, each with the uptime of its start.
    pub tasks: DashMap<String, Duration>,
    pub traffic: Traffic,
    slow_reads: Arc<Semaphore>,
    commits: Semaphore,
    region_charge: Mutex<Charge>,
}

pub struct Published {
    pub view: View,
    pub address: Addr<Region>,
    /// Whether writes must wait for compactions to catch up.
    pub is_stalled: bool,
    /// Whether the local disk has failed its latest flush, most likely because it is full.
    pub cannot_flush: bool,
    pub heat: Arc<Heat>,
    pub usage: Arc<RegionUsage>,
    pub hooks: Option<Hooks>,
    /// The logs of earlier owners that its manifest still names.
    pub inherited_logs: Vec<ServerId>,
}

impl Published {
    pub fn store_file_bytes(&self) -> u64 {
        self.view.files.iter().flatten().map(|file| file.info.share()).sum()
    }

    pub fn memstore_bytes(&self) -> u64 {
        self.view.memstores.iter().map(|memstore| memstore.memory() as u64).sum()
    }

    pub fn is_too_large(&self, config: &Config) -> bool {
        let limit = self.view.region.table.max_file_size.unwrap_or(config.max_file_size as u64);
        self.store_file_bytes() > limit
    }

    /// Where to split it, if it has long been busy and that would help.
    pub fn hot_key(&self) -> Option<Bytes> {
        self.heat.dividing_key().filter(|key| self.view.region.check_split_key(key).is_ok())
    }
}

/// Why a node stops unasked.
#[derive(Clone)]
pub enum Ending {
    /// It is no longer a member, or should not be. It can join again.
    Lost(Error),
    Failed(Error),
}

impl Node {
    pub fn new(
        config: Config,
        security: Security,
        member: Member,
        [disk, log_disk]: [Arc<dyn Disk>; 2],
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        let shares = config.shares();
        let engine = Engine::new(disk, clock.clone(), shares.cache, shares.memstores);
        let budget = engine.budget.clone();
        let pools = Pools {
            requests: budget.pool(shares.requests),
            nested_requests: budget.pool(shares.requests / 2),
            responses: budget.pool(shares.responses),
            largest_request: config.largest_request(),
        };
        Arc::new(Self {
            workspace: Workspace::new(budget.pool(shares.reads), Some(pools.responses.clone())),
            pools,
            commits: Semaphore::new(COMMITS[usize::from(engine.disk.is_shared())]),
            region_charge: engine.overhead.charge(0).into(),
            traffic: Traffic::new(clock.clone(), config.memory / 100),
            config,
            security,
            engine: Engine {
                log_disk,
                server: member.id,
                lease: Arc::new(Lease::new(clock.clone())),
                ..engine
            },
            member,
            host: OnceLock::new(),
            cleaning: DashSet::new(),
            members: watch::Sender::default(),
            called_at: Mutex::new(clock.uptime()),
            is_ready: watch::Sender::default(),
            lacks_storage: AtomicBool::new(false),
            is_master: AtomicBool::new(false),
            is_leaving: AtomicBool::new(false),
            ending: watch::Sender::default(),
            compaction_queue: budget.pool(shares.compaction_queue),
            ledgers: budget.pool(shares.ledgers),
            lock_memory: budget.pool(shares.ledgers / 4),
            load_memory: Pool::new(shares.memstores / 4),
            nonce_memory: Pool::new(shares.memstores / 4),
            kept_locks: DashMap::new(),
            catalog: ArcSwap::default(),
            regions: DashMap::new(),
            log_failure: ArcSwapOption::empty(),
            log_bytes: AtomicU64::new(0),
            tasks: DashMap::new(),
            slow_reads: Arc::new(Semaphore::new(SLOW_READS)),
        })
    }

    pub fn host(&self) -> &Host {
        self.host.get().expect("the host is launched before the node joins")
    }

    /// For a region of this table.
    pub fn new_heat(&self, table: TableId) -> Arc<Heat> {
        Heat::new(self.traffic.of(table)).into()
    }

    /// Stops serving at once, and leaves the regions to others.
    pub fn give_up(&self, cause: Error) {
        self.end(Ending::Lost(cause));
    }

    pub fn fail(&self, cause: Error) {
        self.end(Ending::Failed(cause));
    }

    fn end(&self, ending: Ending) {
        self.engine.lease.revoke();
        self.ending.send_modify(|first| *first = first.take().or(Some(ending)));
    }

    pub async fn ending(&self) -> Ending {
        let mut watched = self.ending.subscribe();
        let ending = watched.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        ending.expect("the sender is in this node")
    }

    pub fn start_leaving(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Relaxed)
    }

    /// The catalog, unless this node may have missed changes to it.
    pub fn current_catalog(&self) -> Result<Arc<Catalog>> {
        let catalog = self.catalog.load_full();
        self.engine.lease.check()?;
        match catalog.version {
            0 => Err(Error::Unavailable("the server has yet to hear from the master".into())),
            _ => Ok(catalog),
        }
    }

    /// Users and their rights, however out of date.
    pub fn last_known_access(&self) -> Arc<Access> {
        let catalog = self.catalog.load();
        if catalog.version == 0 { &self.security.former_access } else { &catalog.access }.clone()
    }

    pub fn region(&self, id: RegionId) -> Result<Arc<Published>> {
        self.regions.get(&id).map_or_else(|| Err(not_serving(id)), |region| region.clone())
    }

    pub fn open_regions(&self) -> Vec<Arc<Published>> {
        self.regions.iter().filter_map(|region| region.as_ref().ok().cloned()).collect()
    }

    /// Counts the open regions against the budget, and has the budget follow slow changes.
    pub fn keep_within_budget(&self, regions: &[Arc<Published>]) {
        let overhead = |it: &Arc<Published>| REGION_OVERHEAD + it.view.files.len() * STORE_OVERHEAD;
        self.region_charge.lock().set(regions.iter().map(overhead).sum());
        self.engine.budget.tick();
    }

    /// Whether store files are about to take more memory than the budget has, and compactions are
    /// waiting that will make them fewer.
    pub fn has_too_many_files(&self) -> bool {
        self.engine.overhead.used() > self.config.memory / 5 * 4 && self.compaction_queue.used() > 0
    }

    /// How a read is first tried, on its connection's thread.
    #[inline]
    pub fn inline_access(&self) -> read::Access {
        if self.workspace.is_backed_up() { read::Access::BRIEF } else { read::Access::INLINE }
    }

    /// Commits a manifest. Thousands of regions may flush at once, and each commit takes a thread
    /// and descriptors.
    pub async fn commit_in_turn<T: Send + 'static>(
        self: Arc<Self>,
        commit: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.commits.acquire().await;
        off_thread(commit).await
    }

    /// Runs a read that could not be done on a thread that serves requests.
    pub async fn read_slowly<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.slow_reads.acquire().await;
        let workspace = self.workspace.clone();
        let (result, reservation) = off_thread(move || Ok(workspace.run(read))).await?;
        if let Some(reservation) = reservation {
            // This runs once the caller has encoded the response, and been charged for that.
            tokio::spawn(async move { drop(reservation) });
        }
        result
    }
}

pub fn not_serving(region: RegionId) -> Error {
    Error::Unavailable(format!("region {region} is not being served"))
}
