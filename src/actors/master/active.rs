//! Puts the jobs of an active master together, and starts their chores at each tick.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use super::balancer::Balancer;
use super::catalog_writer::CatalogWriter;
use super::failover::Failover;
use super::garbage::{FileCollector, GarbageQueue, LogCollector};
use super::indexes::IndexBuilder;
use super::modules::Modules;
use super::observers::MasterObservers;
use super::orders::OrderSender;
use super::quotas::SpaceQuotas;
use super::repair::Repairs;
use super::requests::{AdminRequests, Jobs};
use super::restores::TableRestores;
use super::schema::SchemaChanges;
use super::servers::ServerManager;
use super::snapshots::Snapshots;
use super::transitions::{AutoSplitter, RegionMover, Renumberer, SplitMerge, Transitions};
use crate::actors::coprocessor_host::Coprocessors;
use crate::actors::node::Membership;
use crate::actors::peers::Peers;
use crate::config::Config;
use crate::model::Result;
use crate::model::ids::STANDALONE;
use crate::storage::Engine;

/// What the master needs of its node. A job keeps only those that it uses.
#[derive(Clone)]
pub struct Dependencies {
    pub config: Arc<Config>,
    pub engine: Engine,
    pub membership: Arc<Membership>,
    pub coprocessors: Arc<Coprocessors>,
    pub peers: Peers,
}

/// The parts that the jobs share. A job keeps only those that it uses.
pub struct Core {
    pub catalog: Rc<CatalogWriter>,
    pub orders: Rc<OrderSender>,
    pub servers: Rc<ServerManager>,
    pub garbage: Rc<GarbageQueue>,
}

pub struct ActiveMaster {
    pub requests: AdminRequests,
    pub balancer: Rc<Balancer>,
    core: Core,
    failover: Rc<Failover>,
    auto_splitter: Rc<AutoSplitter>,
    indexes: Rc<IndexBuilder>,
    quotas: Rc<SpaceQuotas>,
    snapshots: Rc<Snapshots>,
    files: Rc<FileCollector>,
    logs: Rc<LogCollector>,
    ticks: Cell<u64>,
}

impl ActiveMaster {
    /// Claims the catalog. A standalone server also opens its regions before this returns.
    pub async fn start(node: Dependencies) -> Result<Self> {
        let garbage = Rc::<GarbageQueue>::default();
        let catalog = CatalogWriter::claim(&node, garbage.clone()).await?;
        let orders = OrderSender::new(&node, catalog.clone());
        let servers = ServerManager::new(&node, garbage.clone());
        let master = Self::new(&node, Core { catalog, orders, servers, garbage });
        if node.membership.member.id == STANDALONE {
            master.core.orders.send(STANDALONE).await?;
            master.files.collect().await;
        } else {
            tracing::info!("this node is now the master");
        }
        Ok(master)
    }

    fn new(node: &Dependencies, core: Core) -> Self {
        let observers = MasterObservers::new(node, &core);
        let modules = Modules::new(node, &core);
        let files = FileCollector::new(node, &core, &modules);
        let failover = Failover::new(node, &core);

        let transitions = Transitions::new(node, &core);
        let split_merge = SplitMerge::new(node, &core, &transitions);
        let mover = RegionMover::new(&core, &transitions, &observers);
        let renumberer = Renumberer::new(node, &core, &transitions);
        let auto_splitter = AutoSplitter::new(node, &core, &transitions, &split_merge);
        let balancer = Balancer::new(&core, &mover, &observers);

        let schema =
            SchemaChanges::new(node, &core, &renumberer, &failover, &balancer, &files, &modules);
        let snapshots = Snapshots::new(node, &core, &renumberer, &schema);
        let indexes = IndexBuilder::new(node, &core);
        let jobs = Jobs {
            repairs: Repairs::new(node, &core, &renumberer, &files),
            restores: TableRestores::new(node, &core),
            balancer: balancer.clone(),
            snapshots: snapshots.clone(),
            indexes: indexes.clone(),
            split_merge,
            mover,
            schema,
            modules,
            observers,
        };
        Self {
            requests: AdminRequests::new(node, &core, jobs),
            quotas: SpaceQuotas::new(node, &core),
            logs: LogCollector::new(node, &core),
            ticks: Cell::new(0),
            balancer,
            core,
            failover,
            auto_splitter,
            indexes,
            snapshots,
            files,
        }
    }

    pub fn members_changed(&self) {
        self.core.servers.forget_former_members();
        self.core.orders.forget_former_members();
        self.balancer.request_run();
        self.failover.start();
    }

    /// Each job compares what is with what should be, and starts a chore if they differ.
    pub fn tick(&self) {
        let ticks = self.ticks.get() + 1;
        self.ticks.set(ticks);
        self.failover.start();
        self.core.catalog.tick();
        self.core.orders.send_to_lagging(&HashSet::new());
        self.core.servers.tick();
        self.auto_splitter.tick();
        self.indexes.tick();
        self.quotas.tick();
        self.snapshots.tick();
        self.balancer.tick(ticks);
        self.files.tick(ticks);
        self.logs.tick(ticks);
    }
}
