//! The life of one node: it starts its actors and listeners, joins its cluster, serves, and shuts
//! down. Losing its membership ends it at any of these steps.

use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use super::listeners::Listeners;
use super::main_thread::Stop;
use super::sockets::Sockets;
use crate::actors::coprocessor_host::Connections;
use crate::actors::failure_detector::FailureDetector;
use crate::actors::joining::Joiner;
use crate::actors::master::Master;
use crate::actors::node::Ending;
use crate::actors::region_server::{RegionServer, Threads, ToServer};
use crate::actors::watchdog::Watchdog;
use crate::actors::{Node, Peers, ask};
use crate::cluster::{Coordinator, Session};
use crate::config::Footprint;
use crate::hbase::discovery;
use crate::model::Result;
use crate::rpc::Service;
use crate::rpc::peer::PeerRequest;
use crate::runtime;
use crate::runtime::actor_system::{ActorSystem, ActorThread};
use crate::runtime::threads::cores;
use crate::runtime::time::{sleep, timeout};
use crate::service::{NodeService, RegionReader};

/// Failed attempts in a row, a tick apart, after which a node leaves its regions to a failover.
const HANDOVER_ATTEMPTS: u32 = 15;

pub struct Lifecycle<'a> {
    pub node: &'a Arc<Node>,
    pub coordinator: &'a dyn Coordinator,
    pub sockets: &'a Sockets,
    /// Is taken when the server has started, so it is `None` for a node that rejoins.
    pub started: &'a mut Option<oneshot::Sender<()>>,
    pub stop: watch::Receiver<Option<Stop>>,
}

impl Lifecycle<'_> {
    /// Returns once every actor, task and thread of the node is gone.
    pub fn run(mut self) -> Result<(), Ending> {
        let mut system = ActorSystem::start();
        // The log writer has one core to itself, and requests and coprocessors share the rest.
        let requests: Vec<_> = (1..cores().max(2)).map(|_| system.add_thread()).collect();
        let log = match (self.node.engine.log_disk.appendable(), &requests[..]) {
            (None, _) => system.add_thread_without_sockets(),
            // Appends never block, and on the regions' own thread they save each write two wake-ups.
            (Some(_), [only]) => only.clone(),
            (Some(_), _) => system.add_thread(),
        };
        let threads = Threads { log, coprocessors: system.add_thread(), requests };
        let result = system.block_on(async {
            let (node, mut stop, mut session) = (self.node, self.stop.clone(), None);
            let result = tokio::select! {
                biased;
                _ = stop.wait_for(|stop| *stop == Some(Stop::Abrupt)) => Ok(()),
                ending = node.membership.ending() => Err(ending),
                result = self.serve(threads, &mut session) => result,
            };
            // The master may give this node's regions away as soon as it has left.
            node.engine.lease.revoke();
            if let Some(session) = session {
                session.leave().await;
            }
            result
        });
        // Ending the actors cancels their jobs.
        drop(system);
        self.node.tasks.wait_for_all();
        result
    }

    /// Puts the coordinator's session in `session`, so that it can be left however this ends.
    async fn serve(
        &mut self,
        threads: Threads,
        session: &mut Option<Rc<dyn Session>>,
    ) -> Result<(), Ending> {
        let node = self.node;
        let server = RegionServer::launch(node.clone(), threads.clone());
        let peers = Master::launch(node.clone(), server.clone());
        let service =
            self.start_service(&peers, &threads.coprocessors).await.map_err(Ending::Failed)?;
        let listeners = Listeners::new(self.sockets, node, service, threads.requests);
        // HTTP is served from the start, so that health checks tell a long recovery from a hang.
        listeners.serve_http().map_err(Ending::Failed)?;
        // A node of a cluster gets its orders over the network. A standalone server lets
        // connections wait until it has recovered.
        let is_clustered = node.config.cluster.is_some();
        let gateway = match is_clustered {
            true => listeners.serve_clients().map_err(Ending::Failed)?,
            false => None,
        };

        let Some(opened) = self.open_session().await.map_err(Ending::Failed)? else {
            return Ok(());
        };
        Joiner::new(node)
            .join(session.insert(opened.clone()).clone())
            .await
            .map_err(Ending::Lost)?;
        if let Some(gateway) = gateway {
            runtime::spawn_local(discovery::keep_published(gateway, opened.clone()));
        }
        if let Some(cluster) = &node.config.cluster {
            Watchdog::start(node, peers.clone(), cluster.session_timeout);
            FailureDetector::start(node, opened, cluster.session_timeout);
        }
        if self.is_first_start() {
            self.wait_until_ready().await;
            if !is_clustered {
                let open = Footprint::of(&node.catalog.load());
                node.config.check_room_for(open, 1).map_err(Ending::Failed)?;
                listeners.serve_clients().map_err(Ending::Failed)?;
            }
            let _ = self.started.take().map(|started| started.send(()));
        }

        // An abrupt stop is left to `run`, which drops this future.
        let _ = self.stop.wait_for(|stop| *stop == Some(Stop::Clean)).await;
        node.membership.start_leaving();
        if is_clustered {
            self.hand_over_regions(&peers).await;
        }
        listeners.stop_taking_calls().await;
        // Health checks are answered for as long as the regions take to flush.
        let closed = ask(&server, ToServer::Shutdown).await;
        listeners.close().await;
        closed.and(node.coprocessors.stop().await).map_err(Ending::Failed)
    }

    fn is_first_start(&self) -> bool {
        self.started.is_some()
    }

    /// Builds the service, and starts the coprocessor host, which reaches data through it.
    async fn start_service(
        &self,
        peers: &Peers,
        coprocessor_thread: &ActorThread,
    ) -> Result<Arc<dyn Service>> {
        let node = self.node;
        let reader = Arc::new(RegionReader::new(node));
        let service = Arc::new(NodeService::start(node, peers, &reader));
        let connections = Connections::new(
            node.membership.member.address.clone(),
            node.security.clone(),
            Arc::downgrade(&service) as Weak<dyn Service>,
        )?;
        node.coprocessors.start(coprocessor_thread, connections, reader).await?;
        Ok(service)
    }

    /// Opens a session with the coordinator. At the first start an outage is an error, and later
    /// the node waits for it to pass. `None` if the server is stopped meanwhile.
    async fn open_session(&mut self) -> Result<Option<Rc<dyn Session>>> {
        let (node, mut has_warned) = (self.node, false);
        loop {
            match Joiner::new(node).open_session(self.coordinator).await {
                Err(error) if error.is_transient() && !self.is_first_start() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("cannot join yet: {error}");
                    }
                }
                Ok(opened) if self.is_first_start() => {
                    return discovery::check_unclaimed(node, &*opened).await.map(|()| Some(opened));
                }
                opened => return opened.map(Some),
            }
            if timeout(node.config.tick / 4, self.stop.wait_for(Option::is_some)).await.is_ok() {
                return Ok(None);
            }
        }
    }

    /// Waits until the node has carried out the master's first orders, though in a cluster not for
    /// ever.
    async fn wait_until_ready(&self) {
        // A master that has died is not replaced until one session timeout has passed.
        let cluster = self.node.config.cluster.as_ref();
        let limit = cluster.map_or(Duration::MAX, |it| 3 * it.session_timeout);
        let _ = timeout(limit, self.node.membership.is_ready.subscribe().wait_for(|it| *it)).await;
    }

    /// Asks the master to move this node's regions to others, for as long as that makes progress.
    async fn hand_over_regions(&self, peers: &Peers) {
        let (node, mut failures) = (self.node, 0);
        let id = node.membership.member.id;
        let owned = || node.catalog.load().entries().filter(|it| it.owner == id).count();
        loop {
            let before = owned();
            let Err(error) = peers.call_master(PeerRequest::HandOver(id)).await else { return };
            failures = if owned() < before { 0 } else { failures + 1 };
            if failures == HANDOVER_ATTEMPTS {
                return tracing::warn!("{} region(s) could not be handed over: {error}", owned());
            }
            sleep(node.config.tick).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, OnceLock};

    use crate::config::Config;
    use crate::coprocessor::{Coprocessor, Environment, RegionObserver, async_trait};
    use crate::model::{CoprocessorSpec, Get, Put, Result, TableSchema};
    use crate::runtime::clock::SystemClock;
    use crate::server::Server;
    use crate::storage::disk::{Directory, Disk, layout};

    /// Keeps the environment of its region for longer than the server runs.
    struct Keeper(Arc<OnceLock<Environment>>);

    impl Coprocessor for Keeper {
        fn region_observer(&self) -> Option<&dyn RegionObserver> {
            Some(self)
        }
    }

    #[async_trait]
    impl RegionObserver for Keeper {
        async fn before_open(&self, environment: &Environment) -> Result<()> {
            self.0.get_or_init(|| environment.clone());
            Ok(())
        }
    }

    /// Most parts of a node hold its clock, so the clock's count shows whether any is left.
    #[tokio::test]
    async fn a_node_that_ends_is_freed_whatever_its_coprocessors_keep() -> Result<()> {
        let (data, kept) = (tempfile::tempdir().unwrap(), Arc::<OnceLock<_>>::default());
        let (mut config, slot) = (Config::embedded(data.path()), kept.clone());
        config.coprocessors.registry.register("keeper", move |_| Ok(Keeper(slot.clone())));
        let clock = Arc::new(SystemClock::default());
        let disk = Arc::new(Directory::open(data.path())?);
        let server = Server::start_on(config, disk.clone(), clock.clone())?;

        let connection = server.connect().await?;
        let schema =
            TableSchema::new("t").family("f").coprocessor(CoprocessorSpec::named("keeper"));
        connection.admin().create_table(schema).await?;
        connection.table("t").put(Put::new("r").cell("f", "q", "v")).await?;
        let environment = kept.get().unwrap();
        assert!(environment.get(Get::new("r")).await?.is_some());

        server.abort();
        assert_eq!(Arc::strong_count(&clock), 1);
        // An abort begins no clean shutdown, which would flush.
        let files = disk.list(layout::REGIONS_FOLDER).unwrap();
        assert!(!files.iter().any(|name| name.ends_with(layout::STORE_FILE)), "{files:?}");
        assert!(environment.get(Get::new("r")).await.is_err());
        Ok(())
    }
}
