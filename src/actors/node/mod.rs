//! The state that a server's actors share with each other and with the threads that serve requests.
//!
//! It comes in parts, each with one subject. [`Node`] only gathers them while a server is put
//! together: an actor or a service keeps the parts that it needs, and never the whole.

mod blocking_reads;
mod catalog_cache;
mod log_status;
mod membership;
mod memory_pools;
mod online_regions;
mod running_tasks;

use std::sync::Arc;

pub use blocking_reads::BlockingReads;
pub use catalog_cache::CatalogCache;
pub use log_status::LogStatus;
pub use membership::{Ending, Membership};
pub use memory_pools::MemoryPools;
pub use online_regions::{OnlineRegion, OnlineRegions, not_serving};
pub use running_tasks::RunningTasks;

use super::Security;
use super::coprocessor_host::Coprocessors;
use crate::catalog::Access;
use crate::cluster::Member;
use crate::config::Config;
use crate::meters::traffic::Traffic;
use crate::runtime::clock::Clock;
use crate::runtime::lease::Lease;
use crate::storage::Engine;
use crate::storage::disk::Disk;

/// The parts of one server, for as long as it is one member of its cluster.
pub struct Node {
    pub config: Arc<Config>,
    pub security: Arc<Security>,
    pub engine: Engine,
    pub membership: Arc<Membership>,
    pub catalog: Arc<CatalogCache>,
    pub regions: Arc<OnlineRegions>,
    pub memory: Arc<MemoryPools>,
    pub blocking_reads: Arc<BlockingReads>,
    pub log_status: Arc<LogStatus>,
    pub tasks: Arc<RunningTasks>,
    pub traffic: Arc<Traffic>,
    pub coprocessors: Arc<Coprocessors>,
}

impl Node {
    /// `former_access` is what this process knew of users when it last gave up its membership.
    pub fn new(
        config: Arc<Config>,
        security: Arc<Security>,
        former_access: Arc<Access>,
        member: Member,
        [disk, log_disk]: [Arc<dyn Disk>; 2],
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        let (shares, lease) = (config.shares(), Arc::new(Lease::new(clock.clone())));
        let engine = Engine {
            log_disk,
            server: member.id,
            lease: lease.clone(),
            ..Engine::new(disk, clock.clone(), shares.cache, shares.memstores)
        };
        let memory = MemoryPools::new(&config, &engine);
        let reads = engine.budget.pool(shares.reads);
        Arc::new(Self {
            blocking_reads: BlockingReads::new(reads, memory.sessions.responses.clone()).into(),
            memory: memory.into(),
            membership: Membership::new(member, lease.clone(), clock.uptime()).into(),
            catalog: CatalogCache::new(lease, former_access).into(),
            regions: OnlineRegions::new().into(),
            log_status: Arc::default(),
            tasks: RunningTasks::new(clock.clone()).into(),
            traffic: Traffic::new(clock, config.memory / 100).into(),
            coprocessors: Coprocessors::new(config.clone(), engine.disk.clone()).into(),
            config,
            security,
            engine,
        })
    }
}
