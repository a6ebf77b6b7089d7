//! The log writer and the regions of a server, and one round of making them what they should be.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use actix::{Actor, Addr, Context};
use futures::future::join_all;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::{Assignment, RegionServer, ToServer};
use crate::actors::life::Life;
use crate::actors::log::{FileLogWriter, Inbox, LogAddress, ObjectLogWriter, ToLog};
use crate::actors::mailbox::Post;
use crate::actors::region::{Closed, Purpose, Region, RegionServices, ToRegion};
use crate::actors::{Node, ask, off_thread};
use crate::meters::actors::ActorKind;
use crate::model::ids::RegionId;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::rpc::peer::Obeyed;
use crate::runtime::actor_system::ActorThread;
use crate::storage::disk::LogKind;
use crate::storage::log::Log;
use crate::storage::recovery::{Recovered, recover};

/// The threads that children run on.
#[derive(Clone)]
pub struct Threads {
    pub log: ActorThread,
    pub coprocessors: ActorThread,
    pub regions: Vec<ActorThread>,
}

struct Child<T> {
    address: T,
    ended: oneshot::Receiver<()>,
}

impl<T> Child<T> {
    fn has_ended(&mut self) -> bool {
        self.ended.try_recv() != Err(TryRecvError::Empty)
    }
}

/// What is known of a region since this server first tried to open it.
struct Tenure {
    epoch: u64,
    /// That of its table when it was last opened.
    revision: u64,
    /// Whether it is closed, with everything in its files.
    is_released: bool,
}

pub struct Children {
    node: Arc<Node>,
    threads: Threads,
    services: Arc<RegionServices>,
    parent: Addr<RegionServer>,
    log: Option<Child<LogAddress>>,
    regions: HashMap<RegionId, Child<Addr<Region>>>,
    tenures: HashMap<RegionId, Tenure>,
    /// The regions that could not be closed or released in the last round, and why.
    refusals: Vec<(RegionId, Error)>,
    started: usize,
}

impl Children {
    pub fn new(node: Arc<Node>, threads: Threads, parent: Addr<RegionServer>) -> Self {
        let (services, (regions, tenures, refusals)) =
            (RegionServices::start(&node), Default::default());
        Self { node, threads, services, parent, log: None, regions, tenures, refusals, started: 0 }
    }

    /// Gives the errors of the regions that it could not open or release.
    pub async fn converge(&mut self, assignment: &Assignment) -> Result<Vec<Error>> {
        let log = self.running_log(assignment).await?;
        let Assignment { serving, resting, withheld, .. } = assignment;
        let owned: HashMap<_, _> = serving.iter().chain(resting).map(|it| (it.id, it)).collect();
        let resting_ids: HashSet<_> = resting.iter().map(|spec| spec.id).collect();
        let is_serving = |id: &RegionId| owned.contains_key(id) && !resting_ids.contains(id);
        self.tenures.retain(|id, it| owned.get(id).is_some_and(|spec| spec.epoch == it.epoch));

        let is_altered = |id: &RegionId| {
            self.tenures.get(id).is_some_and(|it| it.revision != owned[id].table.revision)
        };
        let closing = self.regions.keys().filter(|id| !is_serving(id) || is_altered(id));
        let closing: HashSet<_> = closing.copied().collect();
        // Writers are turned away while a region closes, so most of its flush is done before.
        let reopening = closing.iter().filter(|id| is_serving(id));
        join_all(reopening.map(|id| ask(&self.regions[id].address, ToRegion::Flush))).await;
        let purpose = |id| match id {
            _ if !closing.contains(&id) => None,
            _ if !owned.contains_key(&id) => Some(Purpose::Drop),
            _ if withheld.contains(&id) => Some(Purpose::HandOver),
            _ => Some(if is_serving(&id) { Purpose::Reopen } else { Purpose::Disable }),
        };
        if let Err(error) = self.close_regions(purpose).await {
            tracing::warn!(%error, "a region closed without flushing; its writes stay in the log");
        }
        let mut failures: Vec<_> = self.refusals.iter().map(|(_, error)| error.clone()).collect();
        self.node.regions.states.retain(|id, _| is_serving(id) || self.regions.contains_key(id));
        self.node
            .regions
            .kept_locks
            .retain(|id, _| owned.contains_key(id) && (is_serving(id) || withheld.contains(id)));

        let logged = ask(&log, ToLog::Regions).await?;
        for dropped in logged.iter().filter(|id| !owned.contains_key(id)) {
            log.post(ToLog::Release(*dropped, u64::MAX));
        }
        let untidy = resting.iter().filter(|it| self.is_untidy(it, &logged, withheld));
        let due = serving.iter().chain(untidy).filter(|it| !self.regions.contains_key(&it.id));
        let specs: Vec<_> = due.cloned().collect();
        if specs.is_empty() {
            return Ok(failures);
        }
        self.take_over_locks(assignment, is_serving);

        let mut started = Vec::new();
        for (id, recovered) in self.recover(specs, resting_ids.clone(), &log).await? {
            match recovered {
                Ok(recovered) => {
                    let RegionSpec { epoch, ref table, .. } = recovered.spec;
                    let (revision, is_released) = (table.revision, !is_serving(&id));
                    self.tenures.insert(id, Tenure { epoch, revision, is_released });
                    log.post(ToLog::Release(id, recovered.manifest.checkpoint.sequence));
                    started.extend((!is_released).then(|| self.start_region(recovered, &log)));
                }
                Err(error) => {
                    if failures.last() != Some(&error) {
                        let table = owned.get(&id).map(|spec| &spec.table.name);
                        tracing::error!(table, region = id, %error, "a region cannot open");
                    }
                    self.node.regions.states.insert(id, Err(error.clone()));
                    self.refusals.extend(withheld.contains(&id).then(|| (id, error.clone())));
                    failures.push(error);
                }
            }
        }
        join_all(started.iter().map(|region| ask(region, ToRegion::Ping))).await;
        Ok(failures)
    }

    /// Whether a resting region must be opened just to free logs, or the files of a dropped family.
    fn is_untidy(
        &self,
        spec: &RegionSpec,
        logged: &BTreeSet<RegionId>,
        withheld: &HashSet<RegionId>,
    ) -> bool {
        let is_withheld = withheld.contains(&spec.id);
        match self.tenures.get(&spec.id) {
            // The master may be acting on its release already.
            Some(tenure) if tenure.is_released => {
                !is_withheld && tenure.revision != spec.table.revision
            }
            Some(_) => true,
            None => {
                let may_be_clean =
                    !self.node.engine.disk.settings().has_other_writers && !is_withheld;
                !may_be_clean || logged.contains(&spec.id) || spec.table.revision > 0
            }
        }
    }

    /// Only for a region that has yet to be opened, or a lock that has ended since could revive.
    fn take_over_locks(&self, assignment: &Assignment, is_serving: impl Fn(&RegionId) -> bool) {
        let Node { regions, engine, memory, .. } = &*self.node;
        for lock in &assignment.orders.locks {
            if is_serving(&lock.region) && !self.tenures.contains_key(&lock.region) {
                let mut locks = regions.kept_locks.entry(lock.region).or_default();
                locks.take_over(lock, engine.clock.uptime(), &memory.row_locks);
            }
        }
    }

    pub fn obeyed(&self, assignment: &Assignment) -> Obeyed {
        let is_released = |id: &&RegionId| self.tenures.get(id).is_some_and(|it| it.is_released);
        let released: Vec<_> = assignment.withheld.iter().filter(is_released).copied().collect();
        let uptime = self.node.engine.clock.uptime();
        let kept = released.iter().filter_map(|id| self.node.regions.kept_locks.get(id));
        let locks = kept.flat_map(|locks| locks.hand_over(*locks.key(), uptime)).collect();
        Obeyed { released, locks, refusals: self.refusals.clone() }
    }

    async fn recover(
        &mut self,
        specs: Vec<RegionSpec>,
        resting: HashSet<RegionId>,
        log: &LogAddress,
    ) -> Result<BTreeMap<RegionId, Result<Recovered>>> {
        let ids = specs.iter().map(|spec| spec.id).collect();
        let extent = ask(log, |reply| ToLog::Drain(ids, reply)).await?;
        let attempt = |spec: RegionSpec| {
            let tenure =
                Tenure { epoch: spec.epoch, revision: spec.table.revision, is_released: false };
            let is_first = self.tenures.insert(spec.id, tenure).is_none();
            (spec, is_first)
        };
        let (specs, engine) = (specs.into_iter().map(attempt).collect(), self.node.engine.clone());
        let regions = off_thread(move || Ok(recover(&engine, specs, &resting, &extent))).await?;
        let repaired = regions.values().flatten().filter(|region| region.has_accepted_loss);
        if repaired.inspect(|it| log.post(ToLog::Release(it.spec.id, u64::MAX))).count() > 0 {
            // Their new records must not reach the log writer first, or they would be released too.
            ask(log, ToLog::Regions).await?;
        }
        Ok(regions)
    }

    /// Without its log writer, no region knows which of its writes are durable: all start again.
    async fn running_log(&mut self, assignment: &Assignment) -> Result<LogAddress> {
        let (node, disk) = (self.node.clone(), self.node.engine.log_disk.clone());
        match self.log.as_mut().map(|log| (log.has_ended(), log.address.clone())) {
            Some((false, log)) => return Ok(log),
            Some((true, _)) if disk.settings().log == LogKind::Objects => {
                return Err(crate::actors::interrupted());
            }
            Some((true, _)) => ActorKind::LogWriter.restarts().increment(1),
            None => {}
        }
        for (_, region) in self.regions.drain() {
            region.address.post(ToRegion::Abandon);
            let _ = region.ended.await;
        }
        let inbox = Inbox::default();
        let own_inbox = inbox.clone();
        let child = if disk.settings().log == LogKind::Objects {
            self.start(
                &self.threads.log,
                |life, _| ObjectLogWriter::new(own_inbox, node, life),
                |writer| LogAddress { writer: writer.recipient(), inbox },
            )
        } else {
            let file_size = node.config.log_file_size();
            let owned = assignment.serving.iter().chain(&assignment.resting);
            let regions: Vec<_> = owned.map(|region| region.id).collect();
            let log = off_thread(move || Log::open(disk, file_size, &regions)).await?;
            self.start(
                &self.threads.log,
                |life, _| FileLogWriter::new(log, own_inbox, node, life),
                |writer| LogAddress { writer: writer.recipient(), inbox },
            )
        };
        Ok(self.log.insert(child).address.clone())
    }

    fn start<A: Actor<Context = Context<A>>, T>(
        &self,
        thread: &ActorThread,
        create: impl FnOnce(Arc<Life>, &mut Context<A>) -> A + Send + 'static,
        address: impl FnOnce(Addr<A>) -> T,
    ) -> Child<T> {
        let ((alive, ended), parent) = (oneshot::channel(), self.parent.clone());
        let life = Life::new(move || {
            drop(alive);
            parent.post(ToServer::ChildEnded);
        });
        let address = address(thread.start(|context| create(life, context)));
        Child { address, ended }
    }

    fn start_region(&mut self, recovered: Recovered, log: &LogAddress) -> Addr<Region> {
        let (id, log) = (recovered.spec.id, log.clone());
        let services = self.services.clone();
        self.started += 1;
        let thread = &self.threads.regions[self.started % self.threads.regions.len()];
        let create = |life, context: &mut _| Region::new(recovered, services, log, life, context);
        let child = self.start(thread, create, |address| address);
        self.regions.entry(id).insert_entry(child).get().address.clone()
    }

    /// Closes the regions for which there is a purpose, and forgets those that have ended by
    /// themselves. It fails if one has stopped without flushing.
    async fn close_regions(&mut self, purpose: impl Fn(RegionId) -> Option<Purpose>) -> Result<()> {
        self.regions.retain(|id, region| {
            let has_ended = region.has_ended();
            if has_ended {
                tracing::error!(region = id, "a region has stopped, and is opened again");
                ActorKind::Region.restarts().increment(1);
                metrics::counter!("minke_region_restarts_total").increment(1);
            }
            !has_ended
        });
        let closing = self.regions.iter_mut().filter_map(|(&id, region)| {
            let purpose = purpose(id)?;
            Some(async move {
                let closed = ask(&region.address, |reply| ToRegion::Close(purpose, reply)).await;
                if !matches!(closed, Ok(Closed::Refused(_))) {
                    let _ = (&mut region.ended).await;
                }
                (id, closed)
            })
        });
        let (closed, mut result) = (join_all(closing).await, Ok(()));
        self.refusals.clear();
        for (id, closed) in closed {
            match closed {
                Ok(Closed::Refused(error)) => {
                    self.refusals.push((id, error));
                    continue;
                }
                Ok(Closed::Flushed) => {
                    _ = self.tenures.entry(id).and_modify(|it| it.is_released = true)
                }
                Err(error) => result = Err(error),
            }
            self.regions.remove(&id);
        }
        result
    }

    pub async fn shut_down(mut self) -> Result<()> {
        let closed = self.close_regions(|_| Some(Purpose::Shutdown)).await;
        match &self.log {
            Some(log) => closed.and(ask(&log.address, ToLog::Close).await),
            None => closed,
        }
    }
}
