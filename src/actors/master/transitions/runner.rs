//! The steps that every kind of transition shares.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use futures::future::join_all;
use tokio::sync::Notify;

use crate::actors::master::active::{Core, Dependencies};
use crate::actors::master::catalog_writer::{CatalogWriter, Effects};
use crate::actors::master::orders::OrderSender;
use crate::actors::peers::Peers;
use crate::catalog::{Catalog, by_owner};
use crate::model::ids::{RegionId, ServerId};
use crate::model::lock::HandedLock;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::rpc::peer::PeerRequest;

pub struct Transitions {
    catalog: Rc<CatalogWriter>,
    orders: Rc<OrderSender>,
    peers: Peers,
    /// The regions that are in a transition.
    reserved: RefCell<HashSet<RegionId>>,
    reservation_ended: Notify,
}

/// Keeps other transitions off some regions. Dropping it also ends their being withheld, so a
/// transition that fails at any step lets them open again.
pub(super) struct Reservation<'a> {
    transitions: &'a Transitions,
    pub ids: Vec<RegionId>,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let Transitions { orders, reserved, reservation_ended, .. } = self.transitions;
        self.ids.iter().for_each(|id| _ = reserved.borrow_mut().remove(id));
        orders.stop_withholding(&self.ids);
        reservation_ended.notify_waiters();
    }
}

/// The regions that take the place of the released ones.
pub(super) struct Successors {
    pub regions: Vec<RegionSpec>,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// The successors are the released regions themselves.
    Move,
    /// The successors divide the keys of all the released regions among them.
    SplitOrMerge,
    /// Each successor has the keys of the one source that these effects name for it.
    Renumbering(Box<Effects>),
}

impl Successors {
    /// Readdresses a row lock of a released region to the successor that has its row.
    fn inherit(&self, lock: HandedLock) -> Option<HandedLock> {
        let has_row = |it: &&RegionSpec| match &self.kind {
            Kind::Move => it.id == lock.region,
            Kind::SplitOrMerge => it.range.contains(&lock.row),
            Kind::Renumbering(effects) => {
                effects.new_regions.inheritance.sources[&it.id] == lock.region
            }
        };
        Some(HandedLock { region: self.regions.iter().find(has_row)?.id, ..lock })
    }

    fn into_effects(self, released: Vec<RegionId>) -> Effects {
        let mut effects = Effects::default();
        match self.kind {
            Kind::Move => return Effects { released, ..effects },
            Kind::SplitOrMerge => effects.new_regions.parents = released.clone(),
            Kind::Renumbering(given) => effects = *given,
        }
        effects.new_regions.specs = self.regions;
        Effects { released, ..effects }
    }
}

/// How the owners have answered the order to release some regions.
struct Release {
    released: Vec<RegionSpec>,
    locks: Vec<HandedLock>,
    /// Why a region was not released, if its owner has said.
    refusal: Option<Error>,
}

impl Transitions {
    pub fn new(node: &Dependencies, core: &Core) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            orders: core.orders.clone(),
            peers: node.peers.clone(),
            reserved: RefCell::default(),
            reservation_ended: Notify::new(),
        })
    }

    pub(super) fn is_reserved(&self, region: RegionId) -> bool {
        self.reserved.borrow().contains(&region)
    }

    /// Waits until all the regions are free, and takes them at once, so transitions cannot
    /// deadlock.
    pub(super) async fn reserve(&self, ids: Vec<RegionId>) -> Reservation<'_> {
        loop {
            let ended = self.reservation_ended.notified();
            if !ids.iter().any(|id| self.is_reserved(*id)) {
                self.reserved.borrow_mut().extend(&ids);
                return Reservation { transitions: self, ids };
            }
            ended.await;
        }
    }

    /// Takes reserved regions through the remaining steps. `edit` is given those of them that their
    /// owners have released, and puts successors in the catalog.
    pub(super) async fn run(
        &self,
        request: Option<u128>,
        reservation: Reservation<'_>,
        regions: &[RegionSpec],
        edit: impl FnOnce(&mut Catalog, &[RegionSpec]) -> Result<Successors>,
    ) -> Result<()> {
        let mut servers = self.prepare(regions).await?;
        let (mut successor_ids, mut inherited_locks) = (Vec::new(), Vec::new());
        let committed = async {
            let Release { released, locks, refusal } = self.withhold(regions, &servers).await?;
            let edit = |catalog: &mut Catalog| {
                check_same_epochs(catalog, &released)?;
                let successors =
                    edit(catalog, &released).map_err(|error| refusal.unwrap_or(error))?;
                servers.extend(successors.regions.iter().map(|region| region.owner));
                successor_ids.extend(successors.regions.iter().map(|region| region.id));
                inherited_locks.extend(locks.into_iter().filter_map(|it| successors.inherit(it)));
                Ok(successors.into_effects(released.iter().map(|region| region.id).collect()))
            };
            self.catalog.commit(request, edit).await
        };
        let committed = committed.await;

        if committed.is_ok() {
            self.orders.add_row_locks(inherited_locks);
        }
        drop(reservation);
        // Only the old and new owners are waited for. Orders that fail are repeated at the next
        // tick.
        self.orders.send_to_lagging(&servers);
        join_all(servers.iter().map(|server| self.orders.send(*server))).await;
        self.orders.remove_row_locks_of(&successor_ids);
        committed
    }

    /// Has the owners flush the regions while these still serve. Gives the owners.
    async fn prepare(&self, regions: &[RegionSpec]) -> Result<HashSet<ServerId>> {
        let owned = by_owner(regions.iter().map(|it| (it.owner, it.id)));
        let prepare = async |(owner, ids): (&ServerId, &Vec<_>)| {
            // An owner closes regions only once it has finished with its earlier orders.
            self.orders.send(*owner).await?;
            self.peers.call(*owner, PeerRequest::Prepare(ids.clone())).await
        };
        join_all(owned.iter().map(prepare)).await.into_iter().try_for_each(|it| it.map(drop))?;
        Ok(owned.into_keys().collect())
    }

    async fn withhold(
        &self,
        regions: &[RegionSpec],
        owners: &HashSet<ServerId>,
    ) -> Result<Release> {
        self.orders.withhold(regions.iter().map(|region| region.id));
        let answers = owners.iter().map(async |owner| (*owner, self.orders.send(*owner).await));
        let (mut released, mut locks, mut refusals) = (Vec::new(), Vec::new(), HashMap::new());
        for (owner, obeyed) in join_all(answers).await {
            let obeyed = obeyed?;
            let ids: HashSet<_> = obeyed.released.into_iter().collect();
            let is_released = |it: &&RegionSpec| it.owner == owner && ids.contains(&it.id);
            released.extend(regions.iter().filter(is_released).cloned());
            locks.extend(obeyed.locks);
            refusals.extend(obeyed.refusals);
        }
        // The answers also cover the regions of other transitions.
        locks.retain(|lock| released.iter().any(|region| region.id == lock.region));
        let refusal = regions.iter().find_map(|region| refusals.remove(&region.id));
        Ok(Release { released, locks, refusal })
    }
}

/// Fails if a region has been dropped or has got a new owner since it was released.
fn check_same_epochs(catalog: &Catalog, released: &[RegionSpec]) -> Result<()> {
    let mut changed: HashSet<_> = released.iter().map(|it| (it.id, it.epoch)).collect();
    catalog.entries().for_each(|it| _ = changed.remove(&(it.id, it.epoch)));
    match changed.into_iter().next() {
        Some((id, _)) => {
            Err(Error::Unavailable(format!("region {id} has changed hands meanwhile")))
        }
        None => Ok(()),
    }
}
