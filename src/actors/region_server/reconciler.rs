//! Makes the actors that run on a server equal to its [`Assignment`], one round at a time.
//!
//! A round compares what is with what should be, so it can be repeated after any failure:
//!
//! 1. It starts the log writer, if none is running.
//! 2. It closes the regions that should not be online, or whose table has been altered.
//! 3. It discards the log records of regions that the server no longer owns.
//! 4. It recovers the regions that should be online and are not, and starts their actors. An
//!    offline region that needs it is recovered too, but only to be flushed.
//!
//! A region is recovered only after its earlier actor has ended and the log has been drained, so
//! recovery sees every record that the actor sent.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use actix::Addr;
use futures::future::join_all;

use super::assignment::Assignment;
use super::region_actors::RegionActors;
use super::{RegionServer, ToServer};
use crate::actors::log::{LogAddress, LogSupervisor, ToLog};
use crate::actors::mailbox::Post;
use crate::actors::node::{MemoryPools, OnlineRegions};
use crate::actors::region::{Closed, Purpose, ToRegion};
use crate::actors::{ask, off_thread};
use crate::model::ids::RegionId;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::rpc::peer::Obeyed;
use crate::storage::Engine;
use crate::storage::recovery::{Recovered, recover};

/// What is known of a region that this server has opened, or tried to, under its current epoch.
struct KnownRegion {
    epoch: u64,
    /// The revision of its table at the latest attempt to open it.
    revision: u64,
    /// Whether it is closed, with everything in its files.
    is_released: bool,
}

impl KnownRegion {
    fn new(spec: &RegionSpec, is_released: bool) -> Self {
        Self { epoch: spec.epoch, revision: spec.table.revision, is_released }
    }
}

pub struct Reconciler {
    engine: Engine,
    online: Arc<OnlineRegions>,
    memory: Arc<MemoryPools>,
    parent: Addr<RegionServer>,
    log: LogSupervisor,
    actors: RegionActors,
    known: HashMap<RegionId, KnownRegion>,
    /// The regions that could not be closed or released in the last round, and why.
    refusals: Vec<(RegionId, Error)>,
}

impl Reconciler {
    pub fn new(
        engine: Engine,
        online: Arc<OnlineRegions>,
        memory: Arc<MemoryPools>,
        parent: Addr<RegionServer>,
        log: LogSupervisor,
        actors: RegionActors,
    ) -> Self {
        let (known, refusals) = Default::default();
        Self { engine, online, memory, parent, log, actors, known, refusals }
    }

    /// Runs one round. Gives the errors of the regions that it could not open or release, and
    /// fails if the log does.
    pub async fn reconcile(&mut self, assignment: &Assignment) -> Result<Vec<Error>> {
        let log = self.running_log(assignment).await?;
        self.known.retain(|id, it| assignment.spec(*id).is_some_and(|spec| spec.epoch == it.epoch));

        self.close_unwanted(assignment).await;
        self.unpublish_closed(assignment);
        let mut failures: Vec<_> = self.refusals.iter().map(|(_, error)| error.clone()).collect();

        let logged = ask(&log, ToLog::Regions).await?;
        for &dropped in logged.iter().filter(|id| !assignment.owns(**id)) {
            log.post(ToLog::DiscardUpTo(dropped, u64::MAX));
        }

        let specs = self.regions_to_recover(assignment, &logged);
        if !specs.is_empty() {
            self.take_over_locks(assignment);
            let recovered = self.recover(specs, assignment, &log).await?;
            self.start_recovered(recovered, assignment, &log, &mut failures).await;
        }
        Ok(failures)
    }

    /// The answer to the master after a round.
    pub fn obeyed(&self, assignment: &Assignment) -> Obeyed {
        let is_released = |id: &&RegionId| self.known.get(id).is_some_and(|it| it.is_released);
        let released: Vec<_> = assignment.withheld.iter().filter(is_released).copied().collect();
        let uptime = self.engine.clock.uptime();
        let kept = released.iter().filter_map(|id| self.online.kept_locks.get(id));
        let locks = kept.flat_map(|locks| locks.hand_over(*locks.key(), uptime)).collect();
        Obeyed { released, locks, refusals: self.refusals.clone() }
    }

    pub async fn shut_down(mut self) -> Result<()> {
        let closed = self.close_regions(|_| Some(Purpose::Shutdown)).await;
        closed.and(self.log.close().await)
    }

    /// Gives the call that asks for another round when a child ends.
    fn on_child_end(&self) -> impl FnOnce() + Send + Sync + use<> {
        let parent = self.parent.clone();
        move || parent.post(ToServer::ChildEnded)
    }

    async fn running_log(&mut self, assignment: &Assignment) -> Result<LogAddress> {
        if let Some(log) = self.log.running()? {
            return Ok(log);
        }
        // Without its log writer, no region knows which of its writes are durable.
        self.actors.abandon_all().await;
        let regions = assignment.owned().iter().map(|spec| spec.id).collect();
        let on_end = self.on_child_end();
        self.log.start(regions, on_end).await
    }

    async fn close_unwanted(&mut self, assignment: &Assignment) {
        let is_altered = |id| {
            let known = self.known.get(&id).zip(assignment.spec(id));
            known.is_some_and(|(known, spec)| known.revision != spec.table.revision)
        };
        let closing: HashSet<_> =
            self.actors.ids().filter(|&id| !assignment.is_online(id) || is_altered(id)).collect();
        // Writers are turned away while a region closes, so most of its flush is done before.
        self.actors.flush(closing.iter().copied().filter(|&id| assignment.is_online(id))).await;
        let purpose = |id| closing.contains(&id).then(|| purpose_of_closing(id, assignment));
        if let Err(error) = self.close_regions(purpose).await {
            tracing::warn!(%error, "a region closed without flushing; its writes stay in the log");
        }
    }

    /// Closes the regions for which there is a purpose. Fails if one has stopped without flushing.
    async fn close_regions(&mut self, purpose: impl Fn(RegionId) -> Option<Purpose>) -> Result<()> {
        let (answers, mut result) = (self.actors.close(purpose).await, Ok(()));
        self.refusals.clear();
        for (id, closed) in answers {
            match closed {
                Ok(Closed::Flushed) => {
                    _ = self.known.entry(id).and_modify(|it| it.is_released = true)
                }
                Ok(Closed::Refused(error)) => self.refusals.push((id, error)),
                Err(error) => result = Err(error),
            }
        }
        result
    }

    /// Removes what closed regions have left in [`OnlineRegions`]. Row locks stay if their region
    /// is about to open again, here or on another server.
    fn unpublish_closed(&self, assignment: &Assignment) {
        self.online.states.retain(|&id, _| assignment.is_online(id) || self.actors.contains(id));
        self.online.kept_locks.retain(|&id, _| {
            assignment.is_online(id) || (assignment.owns(id) && assignment.is_withheld(id))
        });
    }

    /// `logged` are the regions that have records in this server's log.
    fn regions_to_recover(
        &self,
        assignment: &Assignment,
        logged: &BTreeSet<RegionId>,
    ) -> Vec<RegionSpec> {
        let offline = assignment.offline().iter().filter(|spec| {
            self.needs_cleanup(spec, assignment.is_withheld(spec.id), logged.contains(&spec.id))
        });
        let wanted = assignment.online().iter().chain(offline);
        wanted.filter(|spec| !self.actors.contains(spec.id)).cloned().collect()
    }

    /// Whether an offline region must be recovered all the same: to be released for the master, to
    /// free logs, or to delete the files of a dropped family.
    fn needs_cleanup(&self, spec: &RegionSpec, is_withheld: bool, is_logged: bool) -> bool {
        match self.known.get(&spec.id) {
            // The master may already be acting on the release of a withheld region.
            Some(known) if known.is_released => {
                !is_withheld && known.revision != spec.table.revision
            }
            Some(_) => true,
            None => {
                let may_need_other_logs = self.engine.disk.settings().has_other_writers;
                may_need_other_logs || is_withheld || is_logged || spec.table.revision > 0
            }
        }
    }

    /// Takes over the row locks that the master has passed on from earlier owners. A region gets
    /// them only before it first opens, or a lock that has ended since could come back.
    fn take_over_locks(&self, assignment: &Assignment) {
        for lock in &assignment.orders.locks {
            if assignment.is_online(lock.region) && !self.known.contains_key(&lock.region) {
                let mut locks = self.online.kept_locks.entry(lock.region).or_default();
                locks.take_over(lock, self.engine.clock.uptime(), &self.memory.row_locks);
            }
        }
    }

    async fn recover(
        &mut self,
        specs: Vec<RegionSpec>,
        assignment: &Assignment,
        log: &LogAddress,
    ) -> Result<BTreeMap<RegionId, Result<Recovered>>> {
        let ids = specs.iter().map(|spec| spec.id).collect();
        let extent = ask(log, |reply| ToLog::Drain(ids, reply)).await?;
        let note_attempt = |spec: RegionSpec| {
            let is_first = self.known.insert(spec.id, KnownRegion::new(&spec, false)).is_none();
            (spec, is_first)
        };
        let (specs, engine) = (specs.into_iter().map(note_attempt).collect(), self.engine.clone());
        let offline: HashSet<_> = assignment.offline().iter().map(|spec| spec.id).collect();
        let regions = off_thread(move || Ok(recover(&engine, specs, &offline, &extent))).await?;

        let mut repaired = regions.values().flatten().filter(|it| it.has_accepted_loss).peekable();
        if repaired.peek().is_some() {
            repaired.for_each(|region| log.post(ToLog::DiscardUpTo(region.spec.id, u64::MAX)));
            // This only waits until the log writer has handled the messages above. They would
            // otherwise discard the new records of the reopened regions too.
            ask(log, ToLog::Regions).await?;
        }
        Ok(regions)
    }

    /// Starts the actors of the online regions, and waits until they serve. Adds the errors of the
    /// regions that could not be recovered to `failures`.
    async fn start_recovered(
        &mut self,
        regions: BTreeMap<RegionId, Result<Recovered>>,
        assignment: &Assignment,
        log: &LogAddress,
        failures: &mut Vec<Error>,
    ) {
        let mut started = Vec::new();
        for (id, recovered) in regions {
            match recovered {
                Ok(recovered) => {
                    let is_online = assignment.is_online(id);
                    self.known.insert(id, KnownRegion::new(&recovered.spec, !is_online));
                    log.post(ToLog::DiscardUpTo(id, recovered.manifest.flush_point.sequence));
                    if is_online {
                        let on_end = self.on_child_end();
                        started.push(self.actors.start(recovered, log.clone(), on_end));
                    }
                }
                Err(error) => {
                    if failures.last() != Some(&error) {
                        let table = assignment.spec(id).map(|spec| &spec.table.name);
                        tracing::error!(table, region = id, %error, "a region cannot open");
                    }
                    self.online.states.insert(id, Err(error.clone()));
                    self.refusals.extend(assignment.is_withheld(id).then(|| (id, error.clone())));
                    failures.push(error);
                }
            }
        }
        join_all(started.iter().map(|region| ask(region, ToRegion::Ping))).await;
    }
}

fn purpose_of_closing(region: RegionId, assignment: &Assignment) -> Purpose {
    if !assignment.owns(region) {
        Purpose::Drop
    } else if assignment.is_withheld(region) {
        Purpose::HandOver
    } else if assignment.is_online(region) {
        Purpose::Reopen
    } else {
        Purpose::Disable
    }
}
