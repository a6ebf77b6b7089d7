//! The region server, which is the parent of a server's log writer and regions.
//!
//! It has one routine, a round of the [`Reconciler`], which makes what runs equal to the master's
//! latest orders. A first start, a new table, an altered one, a split, the regions of a dead server
//! and a region that panicked are all the same to it. Only one round runs at a time, and whatever
//! calls for another meanwhile shares the next.
//!
//! It also does the server's [`Housekeeping`], and answers for its [`Reporter`], during rounds too.

mod assignment;
mod housekeeping;
mod reconciler;
mod region_actors;
mod report;

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use assignment::Assignment;
use housekeeping::Housekeeping;
use reconciler::Reconciler;
use region_actors::RegionActors;
use report::Reporter;

use super::life::Life;
use super::log::{LogSupervisor, WriterServices};
use super::mailbox::counted;
use super::node::{CatalogCache, Membership};
use super::region::RegionServices;
use super::{Node, Reply, answer};
use crate::catalog::Catalog;
use crate::config::Config;
use crate::model::{Error, Result};
use crate::rpc::peer::{Obeyed, Orders, Report};
use crate::runtime;
use crate::runtime::actor_system::ActorThread;
use crate::storage::Engine;

/// How long a region that failed to open waits for another try, unless the failure is transient.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub enum ToServer {
    /// The master's orders, with the catalog that they name. Replies once every region is open,
    /// closed or known to fail.
    Obey(Orders, Arc<Catalog>, Reply<Obeyed>),
    Report(Reply<Report>),
    /// Memstores are near their limit.
    Relieve,
    /// The log writer or a region has ended, perhaps by a panic.
    ChildEnded,
    /// Closes every region, then the log.
    Shutdown(Reply<()>),
}

impl Message for ToServer {
    type Result = ();
}

/// The threads that a server's actors run on.
#[derive(Clone)]
pub struct Threads {
    pub log: ActorThread,
    pub coprocessors: ActorThread,
    /// The request threads, among which connections and regions are dealt out.
    pub requests: Vec<ActorThread>,
}

enum State {
    Idle {
        reconciler: Box<Reconciler>,
        /// The uptime at which to run another round, if the last one left something undone.
        retry_at: Option<Duration>,
    },
    /// A round is running, and has the reconciler.
    Reconciling(AfterRound),
    /// The regions and the log are closed, or being closed.
    ShutDown,
}

/// What to do when the running round ends.
enum AfterRound {
    Wait,
    Repeat,
    ShutDown(Reply<()>),
}

pub struct RegionServer {
    config: Arc<Config>,
    engine: Engine,
    catalog: Arc<CatalogCache>,
    membership: Arc<Membership>,
    housekeeping: Housekeeping,
    reporter: Reporter,
    assignment: Arc<Assignment>,
    state: State,
    /// The replies to the orders that no round has started on yet.
    waiting: Vec<Reply<Obeyed>>,
    _life: Arc<Life>,
}

impl RegionServer {
    pub fn launch(node: Arc<Node>, threads: Threads) -> Addr<Self> {
        let Node { config, engine, catalog, membership, regions, memory, .. } = &*node;
        let writer_services = WriterServices {
            config: config.clone(),
            catalog: catalog.clone(),
            membership: membership.clone(),
            regions: regions.clone(),
            status: node.log_status.clone(),
        };
        let log = LogSupervisor::new(writer_services, engine.clone(), threads.log);
        let actors = RegionActors::new(RegionServices::start(&node), threads.requests);
        let housekeeping = Housekeeping::new(
            config.clone(),
            engine.clone(),
            regions.clone(),
            memory.clone(),
            node.traffic.clone(),
        );
        let reporter = Reporter {
            config: config.clone(),
            engine: engine.clone(),
            catalog: catalog.clone(),
            membership: membership.clone(),
            regions: regions.clone(),
            tasks: node.tasks.clone(),
        };
        Self::create(|context| {
            let (regions, memory, parent) = (regions.clone(), memory.clone(), context.address());
            let reconciler = Reconciler::new(engine.clone(), regions, memory, parent, log, actors);
            let membership = membership.clone();
            Self {
                config: config.clone(),
                engine: engine.clone(),
                catalog: catalog.clone(),
                membership: membership.clone(),
                housekeeping,
                reporter,
                assignment: Arc::default(),
                state: State::Idle { reconciler: Box::new(reconciler), retry_at: None },
                waiting: Vec::new(),
                // Nothing restarts the actor that restarts all others.
                _life: Life::new(move || membership.fail(super::internal_failure())),
            }
        })
    }

    /// Makes these orders the assignment, unless it has later ones.
    fn accept_orders(&mut self, orders: Orders, catalog: Arc<Catalog>) -> Result<()> {
        let (current, server) = (&self.assignment.orders, self.engine.server);
        let ((term, _), (current_term, _)) = (orders.number, current.number);
        if term < current_term {
            return Err(Error::Superseded("another master has taken office".into()));
        } else if orders.number <= current.number {
            return Ok(());
        }
        // The master has declared this node dead. Obeying would discard log records that the new
        // owners have yet to replay, so the node leaves instead.
        if self.catalog.load().is_enrolled(server) && !catalog.is_enrolled(server) {
            let error = Error::Superseded("the master has given its regions to others".into());
            self.membership.give_up(error.clone());
            return Err(error);
        }
        // The upgrade may have been finalized while this node was joining.
        let checked = self.membership.member.versions.check_cluster(catalog.servers.version);
        checked.inspect_err(|error| self.membership.fail(error.clone()))?;
        self.membership.cluster_version.raise_to(catalog.servers.version);
        self.assignment = Arc::new(Assignment::of(server, orders, &catalog));
        self.engine.usage.retain(catalog.tables.values().map(|table| &*table.spec));
        self.catalog.store(catalog);
        Ok(())
    }

    fn request_round(&mut self, context: &mut Context<Self>) {
        self.state = match std::mem::replace(&mut self.state, State::ShutDown) {
            State::Idle { reconciler, .. } => self.start_round(reconciler, context),
            State::Reconciling(AfterRound::Wait) => State::Reconciling(AfterRound::Repeat),
            unchanged => unchanged,
        };
    }

    fn request_shutdown(&mut self, reply: Reply<()>) {
        self.state = match std::mem::replace(&mut self.state, State::ShutDown) {
            State::Idle { reconciler, .. } => start_shutdown(*reconciler, reply),
            State::Reconciling(_) => State::Reconciling(AfterRound::ShutDown(reply)),
            State::ShutDown => State::ShutDown,
        };
    }

    fn start_round(
        &mut self,
        mut reconciler: Box<Reconciler>,
        context: &mut Context<Self>,
    ) -> State {
        let (replies, assignment) = (std::mem::take(&mut self.waiting), self.assignment.clone());
        let round = async move {
            let outcome = reconciler.reconcile(&assignment).await;
            let obeyed = outcome.clone().map(|_| reconciler.obeyed(&assignment));
            (reconciler, obeyed, outcome.unwrap_or_else(|error| vec![error]))
        };
        context.spawn(round.into_actor(self).map(
            |(reconciler, obeyed, failures), server, context| {
                // A standalone server is ready once its master is.
                if server.config.cluster.is_some() {
                    server.membership.is_ready.send_replace(true);
                }
                replies.into_iter().for_each(|reply| answer(reply, obeyed.clone()));
                server.end_round(reconciler, &failures, context);
            },
        ));
        State::Reconciling(AfterRound::Wait)
    }

    fn end_round(
        &mut self,
        reconciler: Box<Reconciler>,
        failures: &[Error],
        context: &mut Context<Self>,
    ) {
        let wait = |error: &Error| if error.is_transient() { Duration::ZERO } else { RETRY_AFTER };
        let retry_at = failures.iter().map(wait).min().map(|it| self.engine.clock.uptime() + it);
        self.state = match std::mem::replace(&mut self.state, State::ShutDown) {
            State::Reconciling(AfterRound::Repeat) => self.start_round(reconciler, context),
            State::Reconciling(AfterRound::ShutDown(reply)) => start_shutdown(*reconciler, reply),
            _ => State::Idle { reconciler, retry_at },
        };
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        self.housekeeping.tick(&self.catalog.load());
        if let State::Idle { retry_at: Some(retry_at), .. } = self.state
            && retry_at <= self.engine.clock.uptime()
        {
            self.request_round(context);
        }
    }
}

fn start_shutdown(reconciler: Reconciler, reply: Reply<()>) -> State {
    runtime::spawn_local(async move { answer(reply, reconciler.shut_down().await) });
    State::ShutDown
}

impl Actor for RegionServer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.config.tick, Self::tick);
    }
}

counted!(RegionServer, ToServer, RegionServer);

impl Handler<ToServer> for RegionServer {
    type Result = ();

    fn handle(&mut self, message: ToServer, context: &mut Context<Self>) {
        match message {
            ToServer::Obey(orders, catalog, reply) => match self.accept_orders(orders, catalog) {
                Ok(()) => {
                    self.waiting.push(reply);
                    self.request_round(context);
                }
                Err(error) => answer(reply, Err(error)),
            },
            ToServer::Report(reply) => {
                let is_settled = matches!(self.state, State::Idle { retry_at: None, .. });
                let expected = is_settled.then_some(self.assignment.online().len());
                answer(reply, Ok(self.reporter.report(expected)));
            }
            ToServer::Relieve => self.housekeeping.flush_largest_memstores(),
            ToServer::ChildEnded => self.request_round(context),
            ToServer::Shutdown(reply) => self.request_shutdown(reply),
        }
    }
}
