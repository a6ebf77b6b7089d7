//! Tells the servers what should be.
//!
//! The orders are a version of the catalog, the regions that are *withheld* from serving, and the
//! row locks that regions are to take over. Every server gets the same, and always the whole, so
//! losing or repeating some does no harm. They are numbered, and a server ignores any that are
//! older than those it has.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;

use super::active::Dependencies;
use super::catalog_writer::CatalogWriter;
use super::chore::Chore;
use crate::actors::node::Membership;
use crate::actors::peers::Peers;
use crate::cluster::Member;
use crate::model::ids::{RegionId, ServerId};
use crate::model::lock::HandedLock;
use crate::model::{Error, Result};
use crate::rpc::peer::{Obeyed, Orders};
use crate::runtime::lease::Lease;
use crate::runtime::time::{Instant, sleep_until};

pub struct OrderSender {
    catalog: Rc<CatalogWriter>,
    membership: Arc<Membership>,
    peers: Peers,
    /// The version with which this master claimed the catalog. Every later master's is greater.
    term: u64,
    lease: Arc<Lease>,
    /// When the leases of the servers that this master has removed from the catalog will have ended.
    former_leases_end_at: Cell<Instant>,
    state: RefCell<State>,
    catching_up: Chore<ServerId>,
}

#[derive(Default)]
struct State {
    withheld: HashSet<RegionId>,
    withheld_changes: u64,
    locks: Vec<HandedLock>,
    /// The serial number of the latest orders that each server has carried out.
    obeyed: HashMap<ServerId, u64>,
}

impl OrderSender {
    pub fn new(node: &Dependencies, catalog: Rc<CatalogWriter>) -> Rc<Self> {
        Rc::new(Self {
            term: catalog.current().version,
            catalog,
            membership: node.membership.clone(),
            peers: node.peers.clone(),
            lease: node.engine.lease.clone(),
            former_leases_end_at: Cell::new(Instant::now()),
            state: RefCell::default(),
            catching_up: Chore::default(),
        })
    }

    /// From now on, the orders have the owners of these regions release them.
    pub fn withhold(&self, regions: impl IntoIterator<Item = RegionId>) {
        let state = &mut *self.state.borrow_mut();
        state.withheld.extend(regions);
        state.withheld_changes += 1;
    }

    pub fn stop_withholding(&self, regions: &[RegionId]) {
        let state = &mut *self.state.borrow_mut();
        for id in regions {
            state.withheld_changes += u64::from(state.withheld.remove(id));
        }
    }

    /// Adds row locks for regions that are about to open. This alone gives the orders no new
    /// number, so it must come just before their predecessors stop being withheld.
    pub fn add_row_locks(&self, locks: Vec<HandedLock>) {
        self.state.borrow_mut().locks.extend(locks);
    }

    pub fn remove_row_locks_of(&self, regions: &[RegionId]) {
        self.state.borrow_mut().locks.retain(|lock| !regions.contains(&lock.region));
    }

    pub fn forget_former_members(&self) {
        let members = self.members();
        self.state.borrow_mut().obeyed.retain(|id, _| members.iter().any(|it| it.id == *id));
    }

    /// Takes note that a server has left. It gets no more orders, but may go on by its last ones until
    /// its lease ends.
    pub fn note_departure(&self) {
        self.former_leases_end_at.set(self.lease.end_of_former_leases());
    }

    /// Sends a server the orders as they stand now, and waits until it has carried them out.
    pub async fn send(&self, server: ServerId) -> Result<Obeyed> {
        loop {
            let announced = self.catalog.current().version;
            let obeyed = self.send_once(server).await;
            if !matches!(obeyed, Err(Error::Superseded(_))) {
                return obeyed;
            }
            // A later commit may have deleted the announced catalog before the server read it. This
            // waits for that commit to end, so that the next orders announce its catalog.
            let _paused = self.catalog.pause_commits().await;
            if self.catalog.current().version == announced {
                return obeyed;
            }
        }
    }

    /// Succeeds once no server goes by older orders.
    pub async fn send_to_all(&self) -> Result<()> {
        self.send_to_all_closing(None).await
    }

    /// As [`Self::send_to_all`], but it also fails if a region of this table has refused to close.
    pub async fn send_to_all_closing(&self, table: Option<&str>) -> Result<()> {
        let members = self.members();
        let obeyed = join_all(members.iter().map(|member| self.send(member.id))).await;
        // A member that leaves during the wait is not waited for, so its failure must count.
        let live = self.members();
        self.outwait_former_members().await;
        let catalog = self.catalog.current();
        let table = table.and_then(|name| catalog.table(name).ok());
        let is_of_table = |id| table.is_some_and(|it| it.entries().iter().any(|it| it.id == id));
        for (_, obeyed) in members.iter().zip(obeyed).filter(|(member, _)| live.contains(member)) {
            if let Some((id, cause)) = obeyed?.refusals.iter().find(|(id, _)| is_of_table(*id)) {
                return Err(Error::OutcomeUnknown(format!(
                    "the change is stored, but region {id} goes on as before until it can flush: {cause}"
                )));
            }
        }
        Ok(())
    }

    /// Tells every server of a committed change, so that its client can ask any of them about it.
    /// A failure is `Interrupted`, since the change stands.
    pub async fn announce_commit(&self) -> Result<()> {
        self.send_to_all().await.map_err(|error| Error::Interrupted(error.to_string()))
    }

    /// In the background, sends the latest orders to each member that lacks them.
    pub fn send_to_lagging(self: &Rc<Self>, except: &HashSet<ServerId>) {
        for &Member { id, .. } in self.members().iter().filter(|it| !except.contains(&it.id)) {
            let this = self.clone();
            self.catching_up.start_for(id, async move {
                while this.is_lagging(id) {
                    this.send(id).await?;
                }
                Ok(())
            });
        }
    }

    async fn outwait_former_members(&self) {
        let (members, catalog) = (self.members(), self.catalog.current());
        if catalog.servers.enrolled.keys().any(|id| members.iter().all(|it| it.id != *id)) {
            self.note_departure();
        }
        if self.former_leases_end_at.get() > Instant::now() {
            sleep_until(self.former_leases_end_at.get()).await;
        }
    }

    async fn send_once(&self, server: ServerId) -> Result<Obeyed> {
        let (catalog, serial) = (self.catalog.current(), self.serial());
        let orders = {
            let State { withheld, locks, .. } = &*self.state.borrow();
            Orders {
                master: self.membership.member.id,
                number: (self.term, serial),
                catalog: catalog.version,
                withheld: withheld.iter().copied().chain(self.catalog.regions_in_doubt()).collect(),
                locks: locks.clone(),
            }
        };
        let obeyed = self.peers.order(server, orders, catalog).await?;
        let mut state = self.state.borrow_mut();
        let latest = state.obeyed.entry(server).or_default();
        *latest = serial.max(*latest);
        Ok(obeyed)
    }

    /// The number of the current orders within this term. It rises whenever they change.
    fn serial(&self) -> u64 {
        1 + self.catalog.commit_count() + self.state.borrow().withheld_changes
    }

    fn is_lagging(&self, server: ServerId) -> bool {
        self.state.borrow().obeyed.get(&server) != Some(&self.serial())
    }

    fn members(&self) -> Arc<[Member]> {
        self.membership.members.borrow().clone()
    }
}
