//! A region's, or the master's, hold on its coprocessors.

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;

use super::{CoprocessorHost, ToHost};
use crate::actors::mailbox::Post;
use crate::actors::{Node, ask, interrupted};
use crate::coprocessor::Environment;
use crate::coprocessor::chain::{Chain, Lifecycle, report};
use crate::coprocessor::wasm::Sandbox;
use crate::model::Result;
use crate::model::spec::{RegionSpec, TableSpec};
use crate::rpc::message::Origin;
use crate::runtime::{self, time};

pub const MOMENT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Hooks {
    pub chain: Arc<Chain>,
    environment: Environment,
    host: Addr<CoprocessorHost>,
    sandbox: Arc<Sandbox>,
}

impl Hooks {
    pub(super) fn new(
        chain: Arc<Chain>,
        environment: Environment,
        host: Addr<CoprocessorHost>,
        sandbox: Arc<Sandbox>,
    ) -> Self {
        Self { chain, environment, host, sandbox }
    }

    pub fn environment(&self, origin: Origin) -> Environment {
        Environment { origin, ..self.environment.clone() }
    }

    /// Runs work on the host's thread, for as long as the future is kept.
    pub fn run<
        T: Send + 'static,
        F: Future<Output = Result<T>> + 'static,
        W: FnOnce(Arc<Chain>, Environment) -> F + Send + 'static,
    >(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, F, W> {
        let (chain, environment) = (self.chain.clone(), self.environment.clone());
        super::run(&self.host, move || work(chain, environment))
    }

    /// Lets the hook go on alone after a moment, since other tables wait for a region that flushes
    /// or closes.
    pub fn announce_briefly(&self, event: Lifecycle) -> impl Future<Output = ()> + use<> {
        let announcing = self.chain.observes_regions.then(|| self.announce(event));
        let announcing = announcing.map(|it| runtime::spawn_local(async { report(it.await) }));
        async {
            if let Some(announcing) = announcing {
                let _ = time::timeout(MOMENT, announcing).await;
            }
        }
    }

    /// Runs a read whose custom filters may take their time, at low priority and apart from others.
    pub async fn read_filtered<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.chain.filtered_reads.clone().acquire_owned().await;
        let read = move || (read(), turn).0;
        self.sandbox.run_blocking(read).await.unwrap_or_else(|| Err(interrupted()))
    }

    pub fn announce(&self, event: Lifecycle) -> impl Future<Output = Result<()>> + use<> {
        self.run(async move |chain, at| chain.announce(&at, event).await)
    }

    /// Whether gets and scans must go through the host.
    pub fn guard_reads(&self) -> bool {
        self.chain.observes_reads || self.chain.has_filters
    }
}

/// Keeps the coprocessors of a region's table loaded.
pub struct Attachment {
    node: Arc<Node>,
    region: RegionSpec,
}

impl Attachment {
    /// Whether the table has a coprocessor or an index. An index has no observers itself.
    pub fn is_needed(node: &Node, table: &TableSpec) -> bool {
        let system = &node.config.coprocessors;
        let has_system =
            table.index_state.is_none() && !(system.region.is_empty() && system.log.is_empty());
        has_system || !table.coprocessors.is_empty() || !table.indexes.is_empty()
    }

    pub fn of(node: &Arc<Node>, region: &RegionSpec) -> Option<Self> {
        let table = &region.table;
        Self::is_needed(node, table).then(|| {
            node.coprocessors.address.post(ToHost::Attach((table.id, table.revision)));
            Self { node: node.clone(), region: region.clone() }
        })
    }

    /// Loads the coprocessors if need be, and asks them whether the region may open.
    pub fn open(&self) -> impl Future<Output = Result<Hooks>> + use<> {
        let (host, table) = (self.node.coprocessors.address.clone(), self.region.table.clone());
        let environment = (self.node.coprocessors.region_environment)(&self.node, &self.region);
        let sandbox = self.node.coprocessors.sandbox.clone();
        async move {
            let chain = ask(&host, |reply| ToHost::Chain(table, reply)).await?;
            let hooks = Hooks::new(chain, environment, host, sandbox);
            hooks.announce(Lifecycle::BeforeOpen).await.map(|()| hooks)
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let table = &self.region.table;
        self.node.coprocessors.address.post(ToHost::Detach((table.id, table.revision)));
    }
}
