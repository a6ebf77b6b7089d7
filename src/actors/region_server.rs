//! Owns the lifetimes of the log writer and the regions, and keeps memstores within their budget.
//!
//! It has one routine, which makes what runs equal to what the master assigned. A first start, a
//! new table, an altered one, a region that panicked and a log writer that did are all the same
//! to it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorFutureExt, Addr, ArbiterHandle, AsyncContext, Context, Handler, Message, WrapFuture,
};
use futures::future::join_all;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::life::Life;
use super::log_writer::{LogWriter, ToLog};
use super::region::{Region, Surroundings, ToRegion};
use super::workers::Workers;
use super::{Node, Reply, answer, answer_all, ask, off_thread};
use crate::model::Result;
use crate::storage::catalog::{RegionId, RegionSpec};
use crate::storage::log::Log;
use crate::storage::recovery::{Recovered, recover};

/// How long a region that failed to open waits for another try.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub enum ToServer {
    /// Replies once every region is open, closed or known to fail.
    Assign(Assignment, Reply<()>),
    /// Memstores are near their limit.
    Relieve,
    ChildEnded,
    /// Closes every region, then the log.
    Shutdown(Reply<()>),
}

impl Message for ToServer {
    type Result = ();
}

/// Every region that exists. What the log holds of any other is garbage.
#[derive(Default)]
pub struct Assignment {
    pub serving: Vec<RegionSpec>,
    pub disabled: Vec<RegionSpec>,
}

struct Child<A: Actor> {
    address: Addr<A>,
    ended: oneshot::Receiver<()>,
}

impl<A: Actor> Child<A> {
    fn start(
        arbiter: &ArbiterHandle,
        parent: Addr<RegionServer>,
        create: impl FnOnce(Arc<Life>, &mut Context<A>) -> A + Send + 'static,
    ) -> Self
    where
        A: Actor<Context = Context<A>>,
    {
        let (alive, ended) = oneshot::channel();
        let life = Life::new(move || {
            drop(alive);
            parent.do_send(ToServer::ChildEnded);
        });
        Self { address: A::start_in_arbiter(arbiter, |context| create(life, context)), ended }
    }

    fn has_ended(&mut self) -> bool {
        self.ended.try_recv() != Err(TryRecvError::Empty)
    }
}

/// The threads that children run on.
#[derive(Clone)]
pub struct Threads {
    pub log: ArbiterHandle,
    pub regions: Vec<ArbiterHandle>,
}

/// The children, and what it takes to start more.
struct Children {
    node: Arc<Node>,
    threads: Threads,
    workers: Arc<Workers>,
    parent: Addr<RegionServer>,
    log: Option<Child<LogWriter>>,
    regions: HashMap<RegionId, Child<Region>>,
    /// The revision of its table under which each region was last opened. Absent is 0.
    revisions: HashMap<RegionId, u64>,
    started: usize,
}

pub struct RegionServer {
    node: Arc<Node>,
    /// Away while a round of convergence runs.
    children: Option<Children>,
    assignment: Arc<Assignment>,
    /// Whether another round is needed, and who waits for it.
    next_round: Option<Vec<Reply<()>>>,
    retry_at: Option<Duration>,
    shutdown: Option<Reply<()>>,
    _life: Arc<Life>,
}

impl RegionServer {
    /// Calls `on_end` if the actor is ever gone.
    pub fn launch(
        node: Arc<Node>,
        threads: Threads,
        on_end: impl FnOnce() + Send + Sync + 'static,
    ) -> Addr<Self> {
        Self::create(|context| Self {
            children: Some(Children {
                node: node.clone(),
                threads,
                workers: Workers::start(&node),
                parent: context.address(),
                log: None,
                regions: HashMap::new(),
                revisions: HashMap::new(),
                started: 0,
            }),
            node,
            assignment: Arc::default(),
            next_round: None,
            retry_at: None,
            shutdown: None,
            _life: Life::new(on_end),
        })
    }

    fn start_round(&mut self, context: &mut Context<Self>) {
        if let Some(reply) = self.shutdown.take_if(|_| self.children.is_some())
            && let Some(children) = self.children.take()
        {
            actix::spawn(async move { answer(reply, children.shut_down().await) });
        }
        let Some(mut children) = self.children.take_if(|_| self.next_round.is_some()) else {
            return;
        };
        let (replies, assignment) = (self.next_round.take(), self.assignment.clone());
        let round = async move { (children.converge(&assignment).await, children) };
        context.spawn(round.into_actor(self).map(|(result, children), server, context| {
            let is_complete =
                result.is_ok() && children.regions.len() == server.assignment.serving.len();
            let later = server.node.engine.clock.uptime() + RETRY_AFTER;
            server.retry_at = (!is_complete).then_some(later);
            server.children = Some(children);
            answer_all(replies.unwrap_or_default(), &result);
            server.start_round(context);
        }));
    }

    /// Flushes the largest memstores until those that are left take under half of the budget.
    fn relieve(&self) {
        let limit = self.node.engine.memstores.capacity() / 2;
        let mut regions: Vec<_> = self
            .node
            .open_regions()
            .into_iter()
            .map(|it| (it.view.memstores[0].memory(), it))
            .collect();
        let mut active: usize = regions.iter().map(|(bytes, _)| bytes).sum();
        regions.sort_unstable_by_key(|(bytes, _)| *bytes);
        while active > limit
            && let Some((bytes, region)) = regions.pop()
        {
            region.address.do_send(ToRegion::FlushIfIdle);
            active -= bytes;
        }
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        let regions = self.node.open_regions();
        regions.iter().for_each(|region| region.address.do_send(ToRegion::Tick));
        self.relieve();
        let engine = &self.node.engine;
        metrics::gauge!("minke_regions").set(regions.len() as f64);
        metrics::gauge!("minke_memstore_bytes").set(engine.memstores.used() as f64);
        metrics::gauge!("minke_block_cache_bytes").set(engine.cache.memory() as f64);
        if self.retry_at.take_if(|at| *at <= engine.clock.uptime()).is_some() {
            self.next_round.get_or_insert_default();
            self.start_round(context);
        }
    }
}

impl Actor for RegionServer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.node.config.tick, Self::tick);
    }
}

impl Handler<ToServer> for RegionServer {
    type Result = ();

    fn handle(&mut self, message: ToServer, context: &mut Context<Self>) {
        match message {
            ToServer::Assign(assignment, reply) => {
                self.assignment = Arc::new(assignment);
                self.next_round.get_or_insert_default().push(reply);
            }
            ToServer::ChildEnded => drop(self.next_round.get_or_insert_default()),
            ToServer::Shutdown(reply) => self.shutdown = Some(reply),
            ToServer::Relieve => return self.relieve(),
        }
        self.start_round(context);
    }
}

impl Children {
    async fn converge(&mut self, assignment: &Assignment) -> Result<()> {
        let log = self.running_log().await?;
        let serving: HashSet<_> = assignment.serving.iter().map(|spec| spec.id).collect();
        let altered = self.altered_regions(assignment);
        // Writers are turned away while a region closes, so most of its flush is done before.
        let open = altered.iter().filter_map(|id| self.regions.get(id));
        join_all(open.map(|region| ask(&region.address, ToRegion::Flush))).await;
        let should_close = |id| !serving.contains(&id) || altered.contains(&id);
        if let Err(error) = self.close_regions(should_close).await {
            tracing::warn!(
                "a region closed without flushing, and its writes stay in the log: {error}"
            );
        }
        self.node.regions.retain(|id, _| serving.contains(id));
        self.node.kept_locks.retain(|id, _| serving.contains(id));

        let mut logged = ask(&log, ToLog::Regions).await?;
        logged.retain(|id| !serving.contains(id));
        // A disabled region is opened just to free its log files, or those of a dropped family.
        let untidy = assignment
            .disabled
            .iter()
            .filter(|spec| logged.remove(&spec.id) || altered.contains(&spec.id));
        let missing = assignment.serving.iter().filter(|it| !self.regions.contains_key(&it.id));
        let specs: Vec<_> = missing.chain(untidy).cloned().collect();
        logged.into_iter().for_each(|dropped| log.do_send(ToLog::Release(dropped, u64::MAX)));
        if specs.is_empty() {
            return Ok(());
        }

        let mut started = Vec::new();
        for (id, recovered) in self.recover(specs, serving.clone(), &log).await? {
            match recovered {
                Ok(recovered) => {
                    self.revisions.insert(id, recovered.spec.table.revision);
                    log.do_send(ToLog::Release(id, recovered.manifest.checkpoint.sequence));
                    started
                        .extend(serving.contains(&id).then(|| self.start_region(recovered, &log)));
                }
                Err(error) => {
                    tracing::error!("region {id} cannot open: {error}");
                    self.node.regions.insert(id, Err(error));
                }
            }
        }
        join_all(started.iter().map(|region| ask(region, ToRegion::Ping))).await;
        Ok(())
    }

    /// Also forgets the regions that no longer exist.
    fn altered_regions(&mut self, assignment: &Assignment) -> HashSet<RegionId> {
        let specs = assignment.serving.iter().chain(&assignment.disabled);
        let wanted: HashMap<_, _> = specs.map(|spec| (spec.id, spec.table.revision)).collect();
        self.revisions.retain(|id, _| wanted.contains_key(id));
        let is_altered = |id: &RegionId| *self.revisions.get(id).unwrap_or(&0) != wanted[id];
        wanted.keys().copied().filter(is_altered).collect()
    }

    async fn recover(
        &self,
        specs: Vec<RegionSpec>,
        serving: HashSet<RegionId>,
        log: &Addr<LogWriter>,
    ) -> Result<BTreeMap<RegionId, Result<Recovered>>> {
        let ids = specs.iter().map(|spec| spec.id).collect();
        let extents = ask(log, |reply| ToLog::Drain(ids, reply)).await?;
        let engine = self.node.engine.clone();
        off_thread(move || {
            let regions = recover(&engine, specs, &extents).into_iter().map(|(id, recovered)| {
                let flush_if_disabled = |mut region: Recovered| match serving.contains(&id) {
                    true => Ok(region),
                    false => region.flush(&engine).map(|()| region),
                };
                (id, recovered.and_then(flush_if_disabled))
            });
            Ok(regions.collect())
        })
        .await
    }

    /// Without its log writer, no region knows which of its writes are durable: all start again.
    async fn running_log(&mut self) -> Result<Addr<LogWriter>> {
        if let Some(log) = &mut self.log
            && !log.has_ended()
        {
            return Ok(log.address.clone());
        }
        for (_, region) in self.regions.drain() {
            region.address.do_send(ToRegion::Abandon);
            let _ = region.ended.await;
        }
        let (node, disk) = (self.node.clone(), self.node.engine.disk.clone());
        let file_size = node.config.log_file_size();
        let log = off_thread(move || Log::open(disk, file_size)).await?;
        let create = |life, _: &mut _| LogWriter::new(log, node, life);
        let child = Child::start(&self.threads.log, self.parent.clone(), create);
        Ok(self.log.insert(child).address.clone())
    }

    fn start_region(&mut self, recovered: Recovered, log: &Addr<LogWriter>) -> Addr<Region> {
        let (id, node, log) = (recovered.spec.id, self.node.clone(), log.clone());
        let workers = self.workers.clone();
        let thread = &self.threads.regions[self.started % self.threads.regions.len()];
        self.started += 1;
        let child = Child::start(thread, self.parent.clone(), |life, context| {
            Region::new(recovered, Surroundings { node, log, workers, life }, context)
        });
        self.regions.entry(id).insert_entry(child).get().address.clone()
    }

    /// Also forgets the regions that have ended by themselves.
    async fn close_regions(&mut self, should_close: impl Fn(RegionId) -> bool) -> Result<()> {
        self.regions.retain(|id, region| {
            let has_ended = region.has_ended();
            if has_ended {
                tracing::error!("region {id} has stopped, and is opened again from storage");
                metrics::counter!("minke_region_restarts_total").increment(1);
            }
            !has_ended
        });
        let closing =
            self.regions.extract_if(|id, _| should_close(*id)).map(|(_, region)| async move {
                let closed = ask(&region.address, ToRegion::Close).await;
                let _ = region.ended.await;
                closed
            });
        join_all(closing).await.into_iter().collect()
    }

    async fn shut_down(mut self) -> Result<()> {
        let closed = self.close_regions(|_| true).await;
        match &self.log {
            Some(log) => closed.and(ask(&log.address, ToLog::Close).await),
            None => closed,
        }
    }
}
