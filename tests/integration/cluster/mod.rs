//! Clusters of real nodes in this process, on simulated storage and a coordinator in memory. No
//! session or lease ends until a test says so.

mod access;
mod bulk;
mod cold_reads;
mod compaction;
mod coprocessors;
mod crashes;
mod damage;
mod expulsion;
mod failover;
mod fencing;
mod formats;
mod garbage;
mod joining;
mod log;
mod modules;
mod operations;
mod page;
mod s3;
mod schema_changes;
mod segment_log;
mod segments;
mod snapshots;
mod upgrade;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use minke::client::RegionInfo;
use minke::cluster::Embedded;
use minke::rpc::message::{Request, Response};
use minke::runtime::activity;
use minke::runtime::clock::ManualClock;
use minke::storage::disk::{SimulatedDisk, layout};
use minke::{
    Admin, ClientOptions, ClusterConfig, Config, Connection, Server, Services, Table, TableSchema,
};

use crate::rig::{self, EPOCH, eventually};

const TIMEOUT: Duration = Duration::from_secs(4);

pub fn config() -> Config {
    let (mut config, mut cluster) = (rig::config(), ClusterConfig::new("unused", "unused"));
    cluster.file_cache = 0;
    config.cluster = Some(cluster);
    config
}

/// What one node has of the storage, the coordinator and the time.
pub struct Node {
    disk: SimulatedDisk,
    coordinator: Embedded,
    clock: Arc<ManualClock>,
    address: String,
    is_deposed: Cell<bool>,
    server: Option<Server>,
}

pub struct Cluster {
    storage: SimulatedDisk,
    coordinator: Embedded,
    config: Config,
    nodes: Vec<Node>,
}

impl Cluster {
    fn empty() -> Self {
        activity::watch();
        let (storage, coordinator) = (SimulatedDisk::default(), Embedded::new(TIMEOUT));
        Self { storage, coordinator, config: config(), nodes: Vec::new() }
    }

    /// Node 0 is the master, and regions stay where they are put.
    async fn of(count: usize) -> Self {
        Self::on(SimulatedDisk::default(), count).await
    }

    async fn on(storage: SimulatedDisk, count: usize) -> Self {
        let mut cluster = Self::empty();
        cluster.storage = storage;
        cluster.grow(count).await;
        cluster.admin().await.set_balancer(false).await.unwrap();
        cluster
    }

    /// Three nodes, and the table `t` with its one region on this one.
    async fn with_table_on(node: usize) -> (Self, Table) {
        Self::of(3).await.and_table_on(node).await
    }

    async fn and_table_on(self, node: usize) -> (Self, Table) {
        let table = self.create(TableSchema::new("t").family("f"), &[]).await;
        self.gather_on(node).await;
        (self, table)
    }

    async fn grow(&mut self, count: usize) {
        for _ in 0..count {
            self.try_add(|_| {}).unwrap();
        }
        self.until_enrolled().await;
    }

    fn try_add(&mut self, adjust: impl FnOnce(&mut Services)) -> minke::Result<()> {
        let (disk, coordinator) = (self.storage.share(), self.coordinator.branch());
        let clock = Arc::new(ManualClock::default());
        clock.set(EPOCH);
        let mut services = Services {
            root: Arc::new(disk.clone()),
            log_root: Arc::new(disk.clone()),
            clock: clock.clone(),
            coordinator: Arc::new(coordinator.clone()),
        };
        adjust(&mut services);
        let server = Server::start_with(self.config.clone(), services)?;
        let address = server.address().to_string();
        self.nodes.push(Node {
            disk,
            coordinator,
            clock,
            address,
            is_deposed: Cell::new(false),
            server: Some(server),
        });
        Ok(())
    }

    async fn until_enrolled(&self) {
        eventually("the catalog had the members", async || {
            let catalog = minke::catalog::Catalog::read(&self.storage.share());
            let members: BTreeSet<_> = self.coordinator.members().iter().map(|it| it.id).collect();
            catalog.is_ok_and(|catalog| catalog.servers.enrolled.keys().eq(&members))
        })
        .await;
    }

    async fn connect_with(&self, options: ClientOptions) -> Connection {
        let running =
            self.nodes.iter().filter(|node| node.server.is_some() && !node.is_deposed.get());
        let seeds: Vec<_> = running.map(|node| &node.address[..]).collect();
        Connection::connect_with(seeds.join(","), options).await.unwrap()
    }

    async fn table(&self) -> Table {
        self.connect_with(ClientOptions::default()).await.table("t")
    }

    async fn admin(&self) -> Admin {
        self.connect_with(ClientOptions::default()).await.admin()
    }

    async fn create(&self, schema: TableSchema, splits: &[&str]) -> Table {
        self.admin().await.create_split_table(schema, splits).await.unwrap();
        self.table().await
    }

    async fn regions(&self) -> Vec<RegionInfo> {
        self.admin().await.list_regions("t").await.unwrap()
    }

    /// The node of each region of `t`, once all are open.
    async fn owners(&self) -> Vec<usize> {
        let mut regions = Vec::new();
        eventually("every region was open", async || {
            regions = self.regions().await;
            regions.iter().all(|region| region.available)
        })
        .await;
        let is_on =
            |region: &RegionInfo, node: &Node| region.server.as_ref() == Some(&node.address);
        regions
            .iter()
            .map(|it| self.nodes.iter().rposition(|node| is_on(it, node)).unwrap())
            .collect()
    }

    async fn gather_on(&self, node: usize) {
        for region in self.regions().await {
            let address = Some(&self.nodes[node].address[..]);
            self.admin().await.move_region(region.id, address).await.unwrap();
        }
    }

    /// The id of a node's present start.
    fn id(&self, node: usize) -> u64 {
        let members = self.coordinator.members();
        members.iter().rfind(|member| member.address == self.nodes[node].address).unwrap().id
    }

    /// Ends a node's session, and does not tell it. With its clock standing still, it believes in
    /// its lease for ever: only storage can stop it.
    fn depose(&self, node: usize) {
        let id = self.id(node);
        self.nodes[node].coordinator.set_reachable(false);
        self.nodes[node].is_deposed.set(true);
        self.coordinator.expire(id);
    }

    /// Its session lasts until it is expired.
    fn halt(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        node.disk.switch(false);
        node.coordinator.set_reachable(false);
        node.server.take().unwrap().abort();
    }

    fn kill(&mut self, node: usize) {
        let id = self.id(node);
        self.halt(node);
        self.coordinator.expire(id);
    }

    /// As on SIGTERM.
    async fn stop(&mut self, node: usize) {
        let server = self.nodes[node].server.take().unwrap();
        tokio::task::spawn_blocking(|| server.shutdown()).await.unwrap().unwrap();
    }

    /// Sends one request to one node, as a client with an old cache would.
    async fn ask(&self, node: usize, request: Request) -> minke::Result<Response> {
        crate::protocol::call_once(&self.nodes[node].address, &request).await
    }

    fn files(&self, extension: &str) -> Vec<String> {
        self.storage.files().into_keys().filter(|name| name.ends_with(extension)).collect()
    }

    fn log_of(&self, id: u64) -> Vec<String> {
        self.files("wal").into_iter().filter(|name| layout::log_of(name) == Some(id)).collect()
    }

    /// Waits until storage has nothing but what the regions of `t` have, and no record in a log.
    async fn until_tidy(&self) {
        // What a deposed node uploads after the compaction would stay until the next one.
        self.nodes.iter().filter(|it| it.is_deposed.get()).for_each(|it| it.disk.switch(false));
        let admin = self.admin().await;
        admin.flush("t").await.unwrap();
        admin.major_compact("t").await.unwrap();
        let regions = self.regions().await;
        let folders: BTreeSet<_> = regions.iter().map(|region| region.id).collect();
        let count = regions.iter().map(|region| region.store_files).sum::<u64>() as usize;
        eventually("the garbage was gone", async || {
            let files = self.storage.files();
            let found: BTreeSet<_> =
                files.keys().filter_map(|name| layout::region_of(name)).collect();
            let has_records = files.iter().any(|(name, it)| name.ends_with("wal") && it.len() > 30);
            found == folders && self.files("store").len() == count && !has_records
        })
        .await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.iter_mut().filter_map(|node| node.server.take()).for_each(Server::abort);
    }
}
