//! Owns the lifetimes of the log writer and the regions, and keeps memstores within their budget.
//!
//! It has one routine, which makes what runs equal to the master's latest orders. A first start, a
//! new table, an altered one, a split, the regions of a dead server and a region that panicked are
//! all the same to it.

mod assignment;
mod children;
mod report;

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use assignment::Assignment;
use children::Children;
pub use children::Threads;

use super::life::Life;
use super::mailbox::{Post, counted};
use super::region::ToRegion;
use super::{Node, Reply, answer, off_thread};
use crate::catalog::Catalog;
use crate::model::{Error, Result};
use crate::rpc::peer::{Obeyed, Orders, Report};
use crate::runtime;

/// How long a region that failed to open waits for another try, unless the failure should pass.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub enum ToServer {
    /// With the catalog that they name. Replies once every region is open, closed or known to fail.
    Obey(Orders, Arc<Catalog>, Reply<Obeyed>),
    Report(Reply<Report>),
    /// Memstores are near their limit.
    Relieve,
    ChildEnded,
    /// Closes every region, then the log.
    Shutdown(Reply<()>),
}

impl Message for ToServer {
    type Result = ();
}

pub struct RegionServer {
    node: Arc<Node>,
    /// Away while a round of convergence runs.
    children: Option<Children>,
    assignment: Arc<Assignment>,
    /// Whether another round is needed, and who waits for it.
    next_round: Option<Vec<Reply<Obeyed>>>,
    /// Set if the last round left something undone.
    retry_at: Option<Duration>,
    is_sweeping: bool,
    shutdown: Option<Reply<()>>,
    _life: Arc<Life>,
}

impl RegionServer {
    pub fn launch(node: Arc<Node>, threads: Threads) -> Addr<Self> {
        let mourner = node.clone();
        Self::create(|context| Self {
            children: Some(Children::new(node.clone(), threads, context.address())),
            node,
            assignment: Arc::default(),
            next_round: None,
            retry_at: None,
            is_sweeping: false,
            shutdown: None,
            // Nothing restarts the actor that restarts all others.
            _life: Life::new(move || mourner.membership.fail(super::internal_failure())),
        })
    }

    fn obey(&mut self, orders: Orders, catalog: Arc<Catalog>) -> Result<()> {
        let (current, server) = (&self.assignment.orders, self.node.engine.server);
        if orders.number.0 < current.number.0 {
            return Err(Error::Superseded("another master has taken office".into()));
        } else if orders.number <= current.number {
            return Ok(());
        }
        // Going by this catalog, it would take its log for garbage.
        if self.node.catalog.load().is_enrolled(server) && !catalog.is_enrolled(server) {
            let error = Error::Superseded("the master has given its regions to others".into());
            self.node.membership.give_up(error.clone());
            return Err(error);
        }
        self.assignment = Arc::new(Assignment::of(server, orders, &catalog));
        self.node.engine.usage.retain(catalog.tables.values().map(|table| &*table.spec));
        self.node.catalog.store(catalog);
        Ok(())
    }

    fn start_round(&mut self, context: &mut Context<Self>) {
        if let Some(reply) = self.shutdown.take_if(|_| self.children.is_some())
            && let Some(children) = self.children.take()
        {
            runtime::spawn_local(async move { answer(reply, children.shut_down().await) });
        }
        let Some(mut children) = self.children.take_if(|_| self.next_round.is_some()) else {
            return;
        };
        let (replies, assignment) = (self.next_round.take(), self.assignment.clone());
        let round = async move {
            let failures = children.converge(&assignment).await;
            let obeyed = failures.clone().map(|_| children.obeyed(&assignment));
            (failures, obeyed, children)
        };
        context.spawn(round.into_actor(self).map(
            |(failures, obeyed, children), server, context| {
                let failures = failures.unwrap_or_else(|error| vec![error]);
                let wait =
                    |it: &Error| if it.is_transient() { Duration::ZERO } else { RETRY_AFTER };
                let uptime = server.node.engine.clock.uptime();
                server.retry_at = failures.iter().map(wait).min().map(|wait| uptime + wait);
                server.children = Some(children);
                // A standalone server is ready once its master is.
                if server.node.config.cluster.is_some() {
                    server.node.membership.is_ready.send_replace(true);
                }
                replies.into_iter().flatten().for_each(|reply| answer(reply, obeyed.clone()));

                server.start_round(context);
            },
        ));
    }

    /// Flushes the largest memstores until those that are left take under half of the budget.
    fn relieve(&self) {
        let limit = self.node.engine.memstores.capacity() / 2;
        let mut regions: Vec<_> = self
            .node
            .regions
            .all()
            .into_iter()
            .map(|it| (it.view.memstores[0].memory(), it))
            .collect();
        let mut active: usize = regions.iter().map(|(bytes, _)| bytes).sum();
        regions.sort_unstable_by_key(|(bytes, _)| *bytes);
        regions.drain(..regions.len().saturating_sub(self.node.config.regions_at_once()));
        while active > limit
            && let Some((bytes, region)) = regions.pop()
        {
            region.address.post(ToRegion::FlushIfIdle);
            active -= bytes;
        }
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        let regions = self.node.regions.all();
        regions.iter().for_each(|region| region.address.post(ToRegion::Tick));
        self.node.memory.charge_open_regions(&regions);
        self.node.engine.budget.tick();
        self.relieve();
        let catalog = self.node.catalog.load();
        self.node.traffic.tick(&catalog.tables.values().map(|table| table.spec.id).collect());
        let engine = self.node.engine.clone();
        // A coprocessor may record histograms, whose samples would pile up until a scrape.
        crate::meters::recorder().inspect(|recorder| recorder.run_upkeep());
        if self.children.is_some() && self.retry_at.is_some_and(|at| at <= engine.clock.uptime()) {
            self.next_round.get_or_insert_default();
            self.start_round(context);
        }
        if engine.open_files.has_doomed() && !std::mem::replace(&mut self.is_sweeping, true) {
            let sweeping = off_thread(move || {
                engine.open_files.sweep(&*engine.disk);
                Ok(())
            });
            context.spawn(sweeping.into_actor(self).map(|_, server, _| server.is_sweeping = false));
        }
    }
}

impl Actor for RegionServer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.node.config.tick, Self::tick);
    }
}

counted!(RegionServer, ToServer, RegionServer);

impl Handler<ToServer> for RegionServer {
    type Result = ();

    fn handle(&mut self, message: ToServer, context: &mut Context<Self>) {
        match message {
            ToServer::Obey(orders, catalog, reply) => match self.obey(orders, catalog) {
                Ok(()) => self.next_round.get_or_insert_default().push(reply),
                Err(error) => answer(reply, Err(error)),
            },
            ToServer::Report(reply) => {
                let is_settled = self.children.is_some() && self.retry_at.is_none();
                let serving = is_settled.then_some(self.assignment.serving.len());
                answer(reply, Ok(report::report(&self.node, serving)));
            }
            ToServer::ChildEnded => drop(self.next_round.get_or_insert_default()),
            ToServer::Shutdown(reply) => self.shutdown = Some(reply),
            ToServer::Relieve => return self.relieve(),
        }
        self.start_round(context);
    }
}
