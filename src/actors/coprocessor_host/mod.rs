//! The coprocessor host loads, orders, limits and stops a server's coprocessors, and runs their
//! calls on a thread of its own. A table that has no coprocessor and no index sends it nothing.
//!
//! - [`Coprocessors`] is the handle through which the rest of the server uses the host.
//! - Each region holds an [`Attachment`], which keeps its table's coprocessors loaded.
//! - [`Hooks`] calls the loaded coprocessors of one region, or those of the master.
//!
//! Coprocessors reach data through the service, and the service runs coprocessors. So the host
//! refers to the service only weakly, or neither would be freed when the node rejoins its cluster.

mod actor;
mod attachment;
mod chains;
mod connections;
mod hooks;
mod loader;

use std::sync::{Arc, OnceLock};

use actix::Addr;
use actor::{CoprocessorHost, ToHost};
pub use attachment::Attachment;
use chains::ChainBuilder;
pub use connections::{Connections, connect};
pub use hooks::{BRIEF_HOOK_WAIT, Hooks};
use loader::Loader;

use super::{answer, ask, awaiting};
use crate::config::Config;
use crate::coprocessor::chain::Chain;
use crate::coprocessor::index::Indexer;
use crate::coprocessor::wasm::Sandbox;
use crate::coprocessor::{Environment, RegionAccess};
use crate::model::spec::{Index, RegionSpec, TableSpec};
use crate::model::{CoprocessorSpec, Result};
use crate::runtime::actor_system::ActorThread;
use crate::storage::disk::Disk;

/// Gives coprocessors a way to read their own region. The service implements it.
pub trait RegionAccessFactory: Send + Sync {
    fn access(self: Arc<Self>, region: &RegionSpec) -> Arc<dyn RegionAccess>;
}

/// The handle through which the rest of a server uses coprocessors.
///
/// The actors and the service are built with this handle, and the host in turn needs the service.
/// So the host is started after them, but before the node joins its cluster: until then there is
/// no region, master or request that could need a coprocessor.
pub struct Coprocessors {
    config: Arc<Config>,
    sandbox: Arc<Sandbox>,
    loader: Loader,
    running: OnceLock<Running>,
}

/// The parts that exist once the host has started.
struct Running {
    host: Addr<CoprocessorHost>,
    connections: Arc<Connections>,
    regions: Arc<dyn RegionAccessFactory>,
    /// `None` if the config file lists no master observer.
    master_chain: Option<Arc<Chain>>,
}

impl Coprocessors {
    /// `disk` holds the WebAssembly modules of tables.
    pub fn new(config: Arc<Config>, disk: Arc<dyn Disk>) -> Self {
        let sandbox = Sandbox::new(config.coprocessors.timeout, config.coprocessors.module_memory);
        let loader = Loader::new(config.clone(), disk, sandbox.clone());
        Self { config, sandbox, loader, running: OnceLock::new() }
    }

    /// Starts the host on `thread`. Fails if a coprocessor of the config file cannot be loaded.
    pub async fn start(
        &self,
        thread: &ActorThread,
        connections: Connections,
        regions: Arc<dyn RegionAccessFactory>,
    ) -> Result<()> {
        let (loader, environment) = (self.loader.clone(), connections.environment(None));
        let loading = awaiting(|reply| {
            thread.spawn(async move || answer(reply, loader.start_system(&environment).await))
        });
        let system = loading.await?;
        let master_chain = (!self.config.coprocessors.master.is_empty())
            .then(|| Chain::new(system.clone(), Vec::new()).into());
        let connections = Arc::new(connections);
        let chains = ChainBuilder::new(self.loader.clone(), connections.clone(), system);
        let tick = self.config.tick;
        let host = thread.start(move |_| CoprocessorHost::new(chains, tick));
        self.running.get_or_init(|| Running { host, connections, regions, master_chain });
        Ok(())
    }

    /// Stops the coprocessors of every table, and then those of the config file.
    pub async fn stop(&self) -> Result<()> {
        ask(&self.running().host, ToHost::Stop).await
    }

    fn running(&self) -> &Running {
        self.running.get().expect("the host is started before the node joins")
    }

    /// Whether the table has a coprocessor or an index. The config file's observers apply to every
    /// table except those that hold an index.
    pub fn are_needed(&self, table: &TableSpec) -> bool {
        let system = &self.config.coprocessors;
        let has_system =
            table.index_state.is_none() && !(system.region.is_empty() && system.log.is_empty());
        has_system || !table.coprocessors.is_empty() || !table.indexes.is_empty()
    }

    /// `None` if the region's table needs no coprocessor.
    pub fn attach(&self, region: &RegionSpec) -> Option<Attachment> {
        self.are_needed(&region.table).then(|| {
            let Running { host, regions, .. } = self.running();
            let environment = Environment {
                region: Some(regions.clone().access(region)),
                ..self.environment(Some(&region.table.name))
            };
            Attachment::new(host.clone(), self.sandbox.clone(), region.table.clone(), environment)
        })
    }

    /// `None` if the master has no observer.
    pub fn master_hooks(&self) -> Option<Hooks> {
        let Running { host, master_chain, .. } = self.running.get()?;
        let chain = master_chain.clone()?;
        Some(Hooks::new(chain, self.environment(None), host.clone(), self.sandbox.clone()))
    }

    pub fn indexer(&self, table: &TableSpec, index: &Index) -> Indexer {
        self.running().connections.indexer(table, index)
    }

    /// The environment of a call that has the server's rights and is not about a region.
    pub fn environment(&self, table: Option<&str>) -> Environment {
        self.running().connections.environment(table)
    }

    /// The environment of a call that has only the rights of `user`.
    pub fn environment_as(&self, user: &Arc<str>, table: &str) -> Result<Environment> {
        self.running().connections.environment_as(user, table)
    }

    /// Runs work on the host's thread. Dropping the future cancels the work.
    pub fn run<
        T: Send + 'static,
        F: Future<Output = Result<T>> + 'static,
        W: FnOnce() -> F + Send + 'static,
    >(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, F, W> {
        actor::run(&self.running().host, work)
    }

    /// Loads, starts and stops a coprocessor, to check that it can be attached to the table.
    pub async fn try_out(&self, table: &str, spec: CoprocessorSpec) -> Result<()> {
        let (loader, environment) = (self.loader.clone(), self.environment(Some(table)));
        self.run(async move || {
            let loaded = loader.start_for_table(&[spec], &environment).await?;
            loader::stop_all(loaded, &environment).await;
            Ok(())
        })
        .await
    }
}
