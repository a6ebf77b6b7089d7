//! The server's first thread, which runs the master, the region server and the listeners.
//!
//! A node that loses its membership drops every actor and all that they knew, and joins again
//! under a new id, as a new process would. Only its sockets and its cache of files remain.

use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{oneshot, watch};

use super::Services;
use super::listen::{ConnectionLimit, OldestFirst, accept};
use crate::actors::master::Master;
use crate::actors::node::Ending;
use crate::actors::region_server::{RegionServer, Threads, ToServer};
use crate::actors::{Node, Peers, Security, ask, host, joining, watchdog};
use crate::catalog::Access;
use crate::cluster::{Member, Session};
use crate::config::{Config, Footprint};
use crate::hbase::{Gateway, discovery};
use crate::model::Result;
use crate::model::ids::STANDALONE;
use crate::rpc::Service;
use crate::rpc::drain::Drain;
use crate::rpc::intake::Intake;
use crate::rpc::native::{self, Endpoint};
use crate::rpc::peer::PeerRequest;
use crate::runtime::actor_system::{ActorSystem, ActorThread};
use crate::runtime::net::Listener;
use crate::runtime::threads::cores;
use crate::runtime::time::{sleep, timeout};
use crate::runtime::{self, descriptors, random};
use crate::service::OwnRegion;
use crate::service::Router;
use crate::storage::disk::Cached;
use crate::{meters, monitor};

/// The share of the memory budget that each allowed connection stands for.
const BUDGET_PER_CONNECTION: usize = 64 << 10;
const HTTP_CONNECTIONS: usize = 64;
/// Failed attempts in a row, a tick apart, after which a node leaves its regions to a failover.
const HANDOVER_ATTEMPTS: u32 = 15;
/// How long each step of a shutdown waits for calls to end and for their replies to be read.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Clean,
    Abrupt,
}

pub struct Lifecycle {
    pub config: Arc<Config>,
    pub services: Services,
    pub security: Arc<Security>,
    /// What this process knew of users when it last gave up its membership.
    pub former_access: Arc<Access>,
    pub address: String,
    pub clients: Arc<dyn Listener>,
    pub http: Option<Arc<dyn Listener>>,
    pub hbase: Vec<super::hbase::Listener>,
    pub hbase_address: Option<String>,
    /// Taken once the server has started.
    pub started: Option<oneshot::Sender<()>>,
    pub stop: watch::Receiver<Option<Stop>>,
}

impl Lifecycle {
    pub fn run(mut self) -> Result<()> {
        let result = self.cache_files().and_then(|()| self.run_until_stopped());
        self.services.root.release();
        meters::log_limit::report_suppressed();
        result
    }

    /// The cache is for one cluster's files, so it must be known first which that is.
    fn cache_files(&mut self) -> Result<()> {
        let capacity = self.config.cluster.as_ref().map_or(0, |cluster| cluster.file_cache);
        if capacity > 0 {
            let Services { root, log_root, coordinator, .. } = self.services.clone();
            let disks = [root.clone(), log_root];
            let identify = async { joining::identify(&*coordinator.connect().await?, disks).await };
            let id = ActorSystem::start().block_on(identify)?;
            self.services.root = Arc::new(Cached::open(root, &self.config.data, capacity, &id)?);
        }
        Ok(())
    }

    fn run_until_stopped(&mut self) -> Result<()> {
        loop {
            match self.run_once() {
                Err(Ending::Lost(error))
                    if self.started.is_none() && self.stop.borrow().is_none() =>
                {
                    tracing::warn!(%error, "this node gives up its regions, and joins again");
                    meters::actors::note_rejoin();
                }
                Err(Ending::Lost(error) | Ending::Failed(error)) => return Err(error),
                Ok(()) => return Ok(()),
            }
        }
    }

    fn run_once(&mut self) -> Result<(), Ending> {
        let id = match self.config.cluster {
            Some(_) => (random::unique_id() as u64).max(1),
            None => STANDALONE,
        };
        let Services { root, log_root, clock, .. } = self.services.clone();
        let roots = [root.describe(""), log_root.describe("")];
        let member =
            Member { id, address: self.address.clone(), roots, hbase: self.hbase_address.clone() };
        let node = Node::new(
            self.config.clone(),
            self.security.clone(),
            self.former_access.clone(),
            member,
            [root, log_root],
            clock,
        );

        let mut system = ActorSystem::start();
        let threads = Threads {
            log: system.add_thread_without_sockets(),
            coprocessors: system.add_thread(),
            // The log writer has a core's worth to itself, and requests and coprocessors share the rest.
            regions: (1..cores().max(2)).map(|_| system.add_thread()).collect(),
        };
        let result = system.block_on(async {
            let (mut session, mut stop) = (None, self.stop.clone());
            let result = tokio::select! {
                biased;
                _ = stop.wait_for(|stop| *stop == Some(Stop::Abrupt)) => Ok(()),
                ending = node.membership.ending() => Err(ending),
                result = self.serve(&node, threads, &mut session) => result,
            };
            // The master may give its regions away as soon as it has left.
            node.engine.lease.revoke();
            if let Some(session) = session {
                session.leave().await;
            }
            result
        });
        self.former_access = node.catalog.last_known_access();
        result
    }

    async fn serve(
        &mut self,
        node: &Arc<Node>,
        threads: Threads,
        session: &mut Option<Rc<dyn Session>>,
    ) -> Result<(), Ending> {
        let server = RegionServer::launch(node.clone(), threads.clone());
        let peers = Master::launch(node.clone(), server.clone());
        let service = Router::start(node.clone(), peers.clone());
        host::Host::launch(
            node,
            &threads.coprocessors,
            Arc::downgrade(&service) as Weak<dyn Service>,
            OwnRegion::environment,
        )
        .await
        .map_err(Ending::Failed)?;
        let (drain, http_drain) = (Drain::default(), Drain::default());
        self.listen_for_http(node, &service, &http_drain).map_err(Ending::Failed)?;
        // A standalone server lets connections wait until it has recovered.
        let is_node = self.config.cluster.is_some();
        let gateway = match is_node {
            true => self.listen(node, &service, &threads, &drain).map_err(Ending::Failed)?,
            false => None,
        };
        let Some(opened) = self.approach(node).await.map_err(Ending::Failed)? else {
            return Ok(());
        };
        joining::join(node, session.insert(opened.clone()).clone()).await.map_err(Ending::Lost)?;
        if let Some(gateway) = gateway {
            runtime::spawn_local(discovery::keep_published(gateway, opened));
        }
        if let Some(cluster) = &self.config.cluster {
            watchdog::start(&peers, cluster.session_timeout);
        }
        if self.started.is_some() {
            // A master that has died keeps its place for one timeout.
            let patience =
                self.config.cluster.as_ref().map_or(Duration::MAX, |it| 3 * it.session_timeout);
            let _ =
                timeout(patience, node.membership.is_ready.subscribe().wait_for(|it| *it)).await;
            if !is_node {
                let open = Footprint::of(&node.catalog.load());
                self.config.check_room_for(open, 1).map_err(Ending::Failed)?;
                self.listen(node, &service, &threads, &drain).map_err(Ending::Failed)?;
            }
            let _ = self.started.take().map(|started| started.send(()));
        }

        let _ = self.stop.wait_for(Option::is_some).await;
        node.membership.start_leaving();
        if is_node {
            hand_over(node, &peers).await;
        }
        drain.start(DRAIN_PATIENCE).await;
        let closed = ask(&server, ToServer::Shutdown).await;
        // Health checks are answered for as long as the regions take to flush.
        tokio::join!(drain.finish(DRAIN_PATIENCE), http_drain.finish(DRAIN_PATIENCE));
        closed.and(node.coprocessors.stop().await).map_err(Ending::Failed)
    }

    /// At its first start a node says what is wrong; later it waits for the outage to pass.
    /// `None` if it is stopped meanwhile.
    async fn approach(&mut self, node: &Arc<Node>) -> Result<Option<Rc<dyn Session>>> {
        let mut reported = None;
        loop {
            match joining::approach(node, &*self.services.coordinator).await {
                Err(error) if error.is_transient() && self.started.is_none() => {
                    if reported.replace(error.clone()).is_none() {
                        tracing::warn!("cannot join yet: {error}");
                    }
                }
                Ok(opened) if self.started.is_some() => {
                    return discovery::check_unclaimed(node, &*opened).await.map(|()| Some(opened));
                }
                opened => return opened.map(Some),
            }
            if timeout(self.config.tick / 4, self.stop.wait_for(Option::is_some)).await.is_ok() {
                return Ok(None);
            }
        }
    }

    /// Gives the gateway of HBase's protocols, if they are served.
    fn listen(
        &self,
        node: &Arc<Node>,
        service: &Arc<Router>,
        threads: &Threads,
        drain: &Drain,
    ) -> Result<Option<Arc<Gateway>>> {
        let intake =
            Intake::new(node.memory.sessions.clone(), |bytes| node.engine.budget.pool(bytes));
        let threads = &threads.regions;
        let most = descriptors::Shares::of_process().connections;
        let most = most.min(self.config.memory / BUDGET_PER_CONNECTION);
        let limit = ConnectionLimit::new(most, &node.engine.overhead);
        // Other nodes and administrators can connect however many of HBase's clients there are.
        let hbase_limit = limit.clone().at_most(most - most / 8);
        let gateway = (!self.hbase.is_empty())
            .then(|| Gateway::start(node.clone(), service.clone(), intake.clone(), drain.clone()));
        for (listener, gateway) in self.hbase.iter().zip(gateway.iter().cycle()) {
            let (gateway, protocol) = (gateway.clone(), listener.protocol);
            let serve = move |socket| gateway.clone().serve(protocol, socket).map(note_ending);
            accept(&*listener.socket, hbase_limit.clone(), threads.clone(), serve)?;
        }
        let requires_login = self.config.access.is_some();
        let endpoint =
            Endpoint { service: service.clone(), intake, drain: drain.clone(), requires_login };
        let security = self.security.clone();
        let serve = move |socket| {
            let (endpoint, security) = (endpoint.clone(), security.clone());
            let serving = async move {
                let (socket, caller) = security.accept(socket).await?;
                native::serve(socket, caller, endpoint).await
            };
            serving.map(note_ending)
        };
        accept(&*self.clients, limit, threads.clone(), serve)?;
        Ok(gateway)
    }

    /// From the start, so that a long recovery is seen to be one.
    fn listen_for_http(
        &self,
        node: &Arc<Node>,
        service: &Arc<Router>,
        drain: &Drain,
    ) -> Result<()> {
        if let Some(listener) = &self.http {
            let is_loopback = listener.address().is_ok_and(|it| it.ip().is_loopback());
            let (node, router, drain) = (node.clone(), service.clone(), drain.clone());
            let site = Arc::new(monitor::Site { node, router, drain, is_loopback });
            let most = descriptors::Shares::of_process().http_connections.min(HTTP_CONNECTIONS);
            // Those that are crowded out take a moment to close.
            let limit = ConnectionLimit::new(3 * most, &site.node.engine.overhead);
            let queue = OldestFirst::default();
            let serve = move |socket| {
                let serving = site.clone().serve(socket);
                queue.unless_crowded_out(most, serving)
            };
            let threads = vec![ActorThread::current()];
            accept(&**listener, limit, threads, serve)?;
        }
        Ok(())
    }
}

fn note_ending(served: std::io::Result<()>) {
    if let Err(error) = served {
        tracing::debug!("a connection ended: {error}");
    }
}

async fn hand_over(node: &Node, peers: &Peers) {
    let mut failures = 0;
    let owned =
        || node.catalog.load().entries().filter(|it| it.owner == node.membership.member.id).count();
    loop {
        let before = owned();
        let Err(error) = peers.call_master(PeerRequest::HandOver(node.membership.member.id)).await
        else {
            return;
        };
        failures = if owned() < before { 0 } else { failures + 1 };
        if failures == HANDOVER_ATTEMPTS {
            return tracing::warn!("{} region(s) could not be handed over: {error}", owned());
        }
        sleep(node.config.tick).await;
    }
}
