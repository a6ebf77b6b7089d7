//! What the master does unasked: it compares what is with what should be, and acts on the gap.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use super::Office;
use super::commit::Effects;
use crate::catalog::Catalog;
use crate::cluster::Member;
use crate::coprocessor::Verdict;
use crate::coprocessor::chain::report;
use crate::model::ids::{RegionId, STANDALONE, ServerId, TableId};
use crate::model::{Error, Result};
use crate::runtime;

/// Ticks between two looks at the balance.
const BALANCE_TICKS: u64 = 30;
/// Regions that pause together. With more, each would pause longer.
const MOVES_AT_ONCE: usize = 16;
const SPLITS_AT_ONCE: usize = 4;
/// How long a region that could not be split is left alone.
const SPLIT_REST: Duration = Duration::from_secs(60);

/// Work of which only one instance runs at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Duty {
    Order(ServerId),
    Poll(ServerId),
    Enrol,
    EndDoubt,
    Balance,
    Split(RegionId),
    Index(TableId),
    CollectFiles,
    CollectLogs,
    MeasureSpace,
    Unpin,
}

#[derive(Default)]
pub struct Duties {
    running: HashSet<Duty>,
    ticks: u64,
    pub wants_balance: bool,
    /// The uptimes until which regions are not split unasked.
    resting: HashMap<RegionId, Duration>,
}

/// Lets a duty run again however it ends.
struct Running(Rc<Office>, Duty);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.state.borrow_mut().duties.running.remove(&self.1);
    }
}

impl Office {
    /// A duty that fails is due again at a later tick.
    pub fn perform<F: Future<Output = Result<()>> + 'static>(
        self: &Rc<Self>,
        duty: Duty,
        work: impl FnOnce(Rc<Self>) -> F,
    ) {
        if !self.state.borrow_mut().duties.running.insert(duty) {
            return;
        }
        let (running, work) = (Running(self.clone(), duty), work(self.clone()));
        runtime::spawn_local(async move {
            match work.await {
                Err(error) if error.is_transient() => {
                    tracing::debug!("the master will try again: {error}")
                }
                Err(error) => tracing::error!("the master will try again: {error}"),
                Ok(()) => {}
            }
            drop(running);
        });
    }

    pub fn members_changed(self: &Rc<Self>) {
        let members = self.members();
        {
            let state = &mut *self.state.borrow_mut();
            let is_member = |id: &ServerId| members.iter().any(|member| member.id == *id);
            state.reports.retain(|id, _| is_member(id));
            state.obeyed.retain(|id, _| is_member(id));
            state.leaving.retain(is_member);
            state.duties.wants_balance = true;
        }
        self.perform(Duty::Enrol, Self::enrol);
    }

    pub fn tick(self: &Rc<Self>) {
        self.perform(Duty::Enrol, Self::enrol);
        if self.state.borrow().doubt.is_some() {
            self.perform(Duty::EndDoubt, async |office| office.end_doubt().await);
        }
        self.order_lagging(&HashSet::new());
        for &Member { id, .. } in self.members().iter() {
            self.perform(Duty::Poll(id), move |office| office.poll(id));
        }
        self.split_where_wanted();
        self.tend_indexes();
        if self.catalog().may_have_quotas() || !self.catalog().overfull.is_empty() {
            self.perform(Duty::MeasureSpace, Self::measure_space);
        }
        self.end_silent_pins();
        let (ticks, wants_balance) = {
            let duties = &mut self.state.borrow_mut().duties;
            duties.ticks += 1;
            (duties.ticks, duties.wants_balance)
        };
        if wants_balance || ticks.is_multiple_of(BALANCE_TICKS) {
            self.perform(Duty::Balance, async |office| office.balance(false).await.map(drop));
        }
        self.collect_where_due(ticks);
    }

    /// Sends the latest orders to each member that lacks them, but for these.
    pub fn order_lagging(self: &Rc<Self>, except: &HashSet<ServerId>) {
        let lags = |office: &Self, id| {
            let state = office.state.borrow();
            state.obeyed.get(&id) != Some(&state.serial)
        };
        for &Member { id, .. } in self.members().iter().filter(|it| !except.contains(&it.id)) {
            self.perform(Duty::Order(id), async move |office| {
                while lags(&office, id) {
                    office.order(id).await?;
                }
                Ok(())
            });
        }
    }

    async fn poll(self: Rc<Self>, id: ServerId) -> Result<()> {
        let report = self.peers.report(id).await;
        let is_member = self.members().iter().any(|member| member.id == id);
        let state = &mut *self.state.borrow_mut();
        let earlier = state.reports.remove(&id);
        if let Some(report) = report.ok().filter(|_| is_member) {
            state.collection.wants_files |=
                earlier.is_none_or(|it| it.returned_files != report.returned_files);
            state.leaving.extend(report.is_leaving.then_some(id));
            state.reports.insert(id, report);
        }
        Ok(())
    }

    /// Makes the catalog's servers the members, and gives the regions of the others new owners.
    /// Those do the rest: each seals the logs that its regions name, and replays them.
    async fn enrol(self: Rc<Self>) -> Result<()> {
        let is_due = || {
            let (catalog, members) = (self.catalog(), self.members());
            let is_current = members.iter().all(|member| catalog.is_enrolled(member.id))
                && catalog.servers.enrolled.len() == members.len();
            self.node.membership.member.id != STANDALONE && !is_current
        };
        while is_due() {
            // So that no region goes to a server that cannot be told of it.
            let members = self.members();
            let unknown =
                members.iter().filter(|it| !self.state.borrow().reports.contains_key(&it.id));
            join_all(unknown.map(|member| self.clone().poll(member.id))).await;
            self.commit(None, |catalog| {
                self.adopt_orphans(catalog);
                Ok(Effects::default())
            })
            .await?;
        }
        self.order_lagging(&HashSet::new());
        Ok(())
    }

    /// Enrols exactly the members, and finds an owner for every region that then has none.
    pub fn adopt_orphans(&self, catalog: &mut Catalog) {
        if self.node.membership.member.id == STANDALONE {
            return;
        }
        let members = self.members();
        let is_member = |id: ServerId| members.iter().any(|member| member.id == id);
        self.state.borrow_mut().collection.enrolled.extend(catalog.servers.enrolled.keys());
        let enrolled = &mut catalog.servers_mut().enrolled;
        enrolled.extend(members.iter().map(|member| (member.id, member.address[..].into())));
        let hosts =
            Some(self.hosts(catalog)).filter(|it| !it.is_empty()).unwrap_or(members.to_vec());
        let moves = self.placement(catalog, &hosts).settle(|owner| !is_member(owner));
        catalog.assign(&moves.into_iter().collect());

        for (_, address) in catalog.servers_mut().enrolled.extract_if(.., |id, _| !is_member(*id)) {
            tracing::warn!(
                server = &*address,
                "a server has left, and any regions of its go to others"
            );
            metrics::counter!("minke_failovers_total").increment(1);
        }
    }

    fn split_where_wanted(self: &Rc<Self>) {
        let uptime = self.node.engine.clock.uptime();
        let wanted: Vec<_> = {
            let state = &mut *self.state.borrow_mut();
            state.duties.resting.retain(|_, until| uptime < *until);
            let running = state.duties.running.iter().filter(|it| matches!(it, Duty::Split(_)));
            let regions = state.reports.values().flat_map(|report| &report.regions);
            let wanted = regions.filter(|it| it.wants_split).map(|region| region.id);
            let free = wanted
                .filter(|id| !state.busy.contains(id) && !state.duties.resting.contains_key(id));
            free.take(SPLITS_AT_ONCE.saturating_sub(running.count())).collect()
        };
        for id in wanted {
            self.perform(Duty::Split(id), async move |office| {
                let split = office.split(None, id, None).await;
                if !split.as_ref().is_err_and(Error::is_transient) {
                    office.state.borrow_mut().duties.resting.insert(id, uptime + SPLIT_REST);
                }
                match split {
                    Err(
                        Error::Unsplittable(_) | Error::RegionNotFound(_) | Error::TableDisabled(_),
                    ) => Ok(()),
                    Err(error @ Error::QuotaExceeded(_)) => {
                        tracing::warn!("region {id} is not split: {error}");
                        Ok(())
                    }
                    split => split,
                }
            });
        }
    }

    /// Moves regions to their groups, then evens out the load if that is asked for or switched on.
    /// Gives the number of moves.
    pub async fn balance(self: &Rc<Self>, is_asked: bool) -> Result<u64> {
        self.state.borrow_mut().duties.wants_balance = false;
        let is_idle = self.members().len() < 2 || self.catalog().servers.is_balancer_off;
        let Some(hooks) = self.node.coprocessors.master_hooks().filter(|_| is_asked || !is_idle)
        else {
            return self.make_moves(is_asked).await;
        };
        if hooks.run(async |chain, at| chain.before_balance(&at).await).await? != Verdict::Proceed {
            return Ok(0);
        }
        let moves = self.make_moves(is_asked).await?;
        report(hooks.run(async move |chain, at| chain.after_balance(&at, moves).await).await);
        Ok(moves)
    }

    async fn make_moves(self: &Rc<Self>, is_asked: bool) -> Result<u64> {
        if self.members().len() < 2 {
            return Ok(0);
        }
        // The loads at the start: a region that has just moved would seem to have none.
        if is_asked {
            join_all(self.members().iter().map(|member| self.clone().poll(member.id))).await;
        }
        let (reports, mut moved) = (self.state.borrow().reports.clone(), 0);
        loop {
            let catalog = self.catalog();
            let hosts = self.hosts(&catalog);
            let mut placement = self.placement_by(&catalog, &hosts, &reports);
            // A server that is leaving hands over by itself, and no observer is asked.
            let is_staying = |owner| !self.state.borrow().leaving.contains(&owner);
            let mut moves = placement.settle(|owner| self.is_fit(owner) && is_staying(owner));
            if moves.is_empty() && (is_asked || !catalog.servers.is_balancer_off) {
                moves = placement.balance(MOVES_AT_ONCE);
            }
            moves.truncate(MOVES_AT_ONCE);
            let allowed = self.allowed_moves(moves.clone()).await;
            // An observer that sends regions elsewhere would keep this going for ever.
            let is_redirected = allowed.iter().any(|it| !moves.contains(it));
            let count = self.move_regions(allowed).await?;
            moved += count as u64;
            if count == 0 || is_redirected {
                return Ok(moved);
            }
        }
    }

    pub async fn hand_over(self: Rc<Self>, server: ServerId) -> Result<()> {
        self.state.borrow_mut().leaving.insert(server);
        loop {
            let catalog = self.catalog();
            let hosts = self.hosts(&catalog);
            let mut moves = self.placement(&catalog, &hosts).settle(|owner| owner == server);
            if moves.is_empty() {
                return Ok(());
            }
            moves.truncate(MOVES_AT_ONCE);
            self.move_regions(moves).await?;
        }
    }
}
