//! The server's first thread, which runs one node after another until the server is stopped.
//!
//! A node that loses its membership drops every actor and all that they knew, and joins again
//! under a new id, as a new process would. Only the sockets, the cache of files and the last known
//! users remain.

use std::sync::Arc;

use tokio::sync::{oneshot, watch};

use super::Services;
use super::lifecycle::Lifecycle;
use super::sockets::{Advertised, Sockets};
use crate::actors::node::Ending;
use crate::actors::{Node, Security, joining};
use crate::catalog::Access;
use crate::cluster::Member;
use crate::config::Config;
use crate::meters;
use crate::model::Result;
use crate::model::ids::STANDALONE;
use crate::model::version::RELEASE;
use crate::runtime::actor_system::ActorSystem;
use crate::runtime::random;
use crate::storage::disk::CachedDisk;

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Clean,
    Abrupt,
}

pub struct MainThread {
    pub config: Arc<Config>,
    pub services: Services,
    pub security: Arc<Security>,
    pub sockets: Sockets,
    pub advertised: Advertised,
    /// Tells [`Server::start`](super::Server::start) to return. `None` once it has been told.
    pub started: Option<oneshot::Sender<()>>,
    pub stop: watch::Receiver<Option<Stop>>,
}

impl MainThread {
    pub fn run(mut self) -> Result<()> {
        let result = self.open_file_cache().and_then(|()| self.run_until_stopped());
        self.services.root.release();
        meters::log_limit::report_suppressed();
        result
    }

    /// The cache holds the files of one cluster, so this first finds out the cluster's id.
    fn open_file_cache(&mut self) -> Result<()> {
        let capacity = self.config.cluster.as_ref().map_or(0, |cluster| cluster.file_cache);
        if capacity > 0 {
            let Services { root, log_root, coordinator, .. } = self.services.clone();
            let disks = [root.clone(), log_root];
            let identify = async { joining::identify(&*coordinator.connect().await?, disks).await };
            let id = ActorSystem::start().block_on(identify)?;
            let (directory, memory) = (&self.config.data, self.config.shares().downloads);
            self.services.root =
                Arc::new(CachedDisk::open(root, directory, capacity, memory, &id)?);
        }
        Ok(())
    }

    fn run_until_stopped(&mut self) -> Result<()> {
        let mut former_access = Arc::default();
        loop {
            let node = self.new_node(former_access);
            let lifecycle = Lifecycle {
                node: &node,
                coordinator: &*self.services.coordinator,
                sockets: &self.sockets,
                started: &mut self.started,
                stop: self.stop.clone(),
            };
            match lifecycle.run() {
                Err(Ending::Lost(error))
                    if self.started.is_none() && self.stop.borrow().is_none() =>
                {
                    tracing::warn!(%error, "this node gives up its regions, and joins again");
                    meters::actors::note_rejoin();
                }
                Err(Ending::Lost(error) | Ending::Failed(error)) => return Err(error),
                Ok(()) => return Ok(()),
            }
            former_access = node.catalog.last_known_access();
        }
    }

    /// `former_access` is what the previous node knew of users and their rights.
    fn new_node(&self, former_access: Arc<Access>) -> Arc<Node> {
        let id = match self.config.cluster {
            Some(_) => (random::unique_id() as u64).max(1),
            None => STANDALONE,
        };
        let Services { root, log_root, clock, .. } = self.services.clone();
        let member = Member {
            id,
            address: self.advertised.native.clone(),
            roots: [root.describe(""), log_root.describe("")],
            hbase: self.advertised.hbase.clone(),
            release: RELEASE.into(),
            versions: self.config.versions,
        };
        let (config, security) = (self.config.clone(), self.security.clone());
        Node::new(config, security, former_access, member, [root, log_root], clock)
    }
}
