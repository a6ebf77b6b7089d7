//! Splits, merges, moves and renewals. Each has the owners flush, then release the regions, and
//! commits.
//!
//! That a region is withheld is only in this master's orders. A successor's orders lack it, so the
//! region serves again unless the commit came first.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use bytes::Bytes;
use futures::future::join_all;

use super::Office;
use super::commit::Effects;
use crate::actors::off_thread;
use crate::actors::peers::unfitting;
use crate::catalog::{Catalog, by_owner, no_such_server};
use crate::cluster::Moves;
use crate::config::Footprint;
use crate::model::ids::{RegionId, ServerId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Namespace, Quota, Result};
use crate::rpc::peer::{HandedLock, PeerRequest, PeerResponse};
use crate::runtime::time;
use crate::storage::manifest::{Heritage, Listing};

const AFTER_SPLIT_ATTEMPTS: u32 = 200;

/// Keeps other transitions off some regions.
struct Reserved<'a> {
    office: &'a Office,
    ids: Vec<RegionId>,
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        let state = &mut *self.office.state.borrow_mut();
        for id in &self.ids {
            state.busy.remove(id);
            state.serial += u64::from(state.withheld.remove(id));
        }
        self.office.has_freed_regions.notify_waiters();
    }
}

/// The regions that a transition makes, or gives new owners.
struct Outcome {
    successors: Vec<RegionSpec>,
    descent: Descent,
}

/// How the owners have answered the order to release some regions.
struct Withheld {
    released: Vec<RegionSpec>,
    locks: Vec<HandedLock>,
    /// Why one of the others could not flush.
    refusal: Option<Error>,
}

enum Descent {
    /// They are the same regions.
    Same,
    /// They divide the keys of all the released regions among them.
    Reshaped,
    /// Each has the keys of its source in the heritage of these effects.
    Renewed(Box<Effects>),
}

fn changed_meanwhile(id: RegionId) -> Error {
    Error::Unavailable(format!("region {id} has changed hands meanwhile"))
}

impl Office {
    async fn reserve(&self, ids: Vec<RegionId>) -> Reserved<'_> {
        loop {
            let freed = self.has_freed_regions.notified();
            if ids.iter().all(|id| !self.state.borrow().busy.contains(id)) {
                self.state.borrow_mut().busy.extend(&ids);
                return Reserved { office: self, ids };
            }
            freed.await;
        }
    }

    fn is_done(&self, request: Option<u128>) -> bool {
        request.is_some_and(|id| self.catalog().has_change(id))
    }

    pub async fn split_table(
        self: &Rc<Self>,
        request: u128,
        table: &str,
        key: Bytes,
    ) -> Result<()> {
        loop {
            let region = self.catalog().enabled_table(table)?.region_of(&key).id;
            match self.split(Some(request), region, Some(key.clone())).await {
                Err(Error::RegionNotFound(_)) => {}
                result => return result,
            }
        }
    }

    pub async fn split(
        self: &Rc<Self>,
        request: Option<u128>,
        id: RegionId,
        key: Option<Bytes>,
    ) -> Result<()> {
        let reserved = self.reserve(vec![id]).await;
        if self.is_done(request) {
            return Ok(());
        }
        let parent = self.catalog().serving_region(id)?;
        self.catalog().check_room(Namespace::split(&parent.table.name).0, Quota::Regions, 1)?;
        self.check_room(Footprint::of(&self.catalog()).with(1, parent.table.families.len()))?;
        key.iter().try_for_each(|key| parent.check_split_key(key))?;
        let key = match self.peers.call(parent.owner, PeerRequest::SplitKey(id, key)).await? {
            PeerResponse::SplitKey(Some(key)) => key,
            PeerResponse::SplitKey(None) => return Ok(()),
            _ => return Err(unfitting()),
        };
        parent.check_split_key(&key)?;
        self.reshape(request, reserved, vec![parent.clone()], vec![key.clone()]).await?;
        if !parent.table.coprocessors.is_empty() || !self.node.config.coprocessors.region.is_empty()
        {
            self.after_split(&parent.table.name, &key).await;
        }
        metrics::counter!("minke_splits_total").increment(1);
        Ok(())
    }

    /// The new region serves only once its coprocessors have let it.
    async fn after_split(&self, table: &str, key: &[u8]) {
        for _ in 0..AFTER_SPLIT_ATTEMPTS {
            let Ok(half) = self.catalog().table(table).map(|table| table.region_of(key)) else {
                return;
            };
            match self.peers.call(half.owner, PeerRequest::AfterSplit(half.id)).await {
                Err(Error::Unavailable(_)) => {
                    time::sleep(self.node.config.coprocessors.timeout / AFTER_SPLIT_ATTEMPTS).await
                }
                _ => return,
            }
        }
    }

    pub async fn merge(self: &Rc<Self>, request: u128, ids: &[RegionId]) -> Result<()> {
        let reserved = self.reserve(ids.into()).await;
        if self.is_done(Some(request)) {
            return Ok(());
        }
        let parents = self.catalog().mergeable(ids)?;
        self.reshape(Some(request), reserved, parents, Vec::new()).await?;
        metrics::counter!("minke_merges_total").increment(1);
        Ok(())
    }

    /// The new regions stay where the first parent is, since its files are cached there.
    async fn reshape(
        self: &Rc<Self>,
        request: Option<u128>,
        reserved: Reserved<'_>,
        parents: Vec<RegionSpec>,
        keys: Vec<Bytes>,
    ) -> Result<()> {
        let edit = |catalog: &mut Catalog, released: &[RegionSpec]| {
            if let Some(held) =
                parents.iter().find(|it| released.iter().all(|other| other.id != it.id))
            {
                return Err(Error::Unavailable(format!("region {} cannot be closed", held.id)));
            }
            let successors = catalog.reshape(&parents, &keys, parents[0].owner)?;
            Ok(Outcome { successors, descent: Descent::Reshaped })
        };
        self.transition(request, reserved, &parents, edit).await?;
        self.state.borrow_mut().collection.suspect(parents.iter().map(|parent| parent.id));
        Ok(())
    }

    pub async fn move_region(
        self: &Rc<Self>,
        request: u128,
        id: RegionId,
        to: Option<String>,
    ) -> Result<()> {
        let reserved = self.reserve(vec![id]).await;
        if self.is_done(Some(request)) {
            return Ok(());
        }
        let (catalog, members) = (self.catalog(), self.members());
        let (region, hosts) = (catalog.serving_region(id)?, self.hosts(&catalog));
        let mut placement = self.placement(&catalog, &hosts);
        let target = match to {
            None => placement.elsewhere(id),
            Some(address) if members.iter().all(|member| member.address != address) => {
                let live: Vec<_> = members.iter().map(|member| &member.address[..]).collect();
                return Err(no_such_server(&address, &live));
            }
            Some(address) => Some(placement.named(&region, &address)?),
        };
        let Some(target) = target.filter(|target| *target != region.owner) else { return Ok(()) };
        match self.before_move(&region, target).await? {
            Some(target) => {
                self.relocate(Some(request), reserved, vec![(id, target)]).await.map(drop)
            }
            None => Ok(()),
        }
    }

    /// Makes those of the moves that it can, and gives their number.
    pub async fn move_regions(self: &Rc<Self>, moves: Moves) -> Result<usize> {
        let reserved = self.reserve(moves.iter().map(|(id, _)| *id).collect()).await;
        self.relocate(None, reserved, moves).await
    }

    async fn relocate(
        self: &Rc<Self>,
        request: Option<u128>,
        reserved: Reserved<'_>,
        moves: Moves,
    ) -> Result<usize> {
        let (catalog, mut targets) = (self.catalog(), HashMap::<_, _>::from_iter(moves));
        let regions = targets.keys().filter_map(|id| catalog.region(*id).ok());
        let regions: Vec<_> = regions.filter(|it| it.owner != targets[&it.id]).collect();
        // A target that is in the middle of a replay would keep the regions paused.
        let hosts: HashSet<_> = targets.values().copied().collect();
        join_all(hosts.into_iter().map(|host| self.order(host))).await;
        let Some(first) = regions.first().map(|region| region.id) else { return Ok(0) };
        let edit = |catalog: &mut Catalog, released: &[RegionSpec]| {
            let hosts = self.hosts(catalog);
            targets.retain(|id, target| {
                released.iter().any(|it| it.id == *id) && hosts.iter().any(|it| it.id == *target)
            });
            if targets.is_empty() {
                return Err(Error::Unavailable(format!("region {first} cannot be moved now")));
            }
            catalog.assign(&targets);
            let successors = targets.keys().map(|id| catalog.region(*id)).collect::<Result<_>>()?;
            Ok(Outcome { successors, descent: Descent::Same })
        };
        self.transition(request, reserved, &regions, edit).await?;
        for region in regions.iter().filter(|region| targets.contains_key(&region.id)) {
            self.after_move(region, targets[&region.id]).await;
        }
        metrics::counter!("minke_moves_total").increment(targets.len() as u64);
        Ok(targets.len())
    }

    /// Releases the regions that `choose` gives, and has `edit` put new ones with the same keys in
    /// their place. Both see the same catalog.
    pub async fn renew(
        self: &Rc<Self>,
        request: Option<u128>,
        choose: impl Fn(&Catalog) -> Result<Vec<RegionSpec>>,
        edit: impl FnOnce(&mut Catalog) -> Result<Heritage>,
    ) -> Result<()> {
        let edit =
            |catalog: &mut Catalog| Ok(Effects { heritage: edit(catalog)?, ..Effects::default() });
        self.renew_with_effects(request, choose, edit).await
    }

    pub async fn renew_with_effects(
        self: &Rc<Self>,
        request: Option<u128>,
        choose: impl Fn(&Catalog) -> Result<Vec<RegionSpec>>,
        edit: impl FnOnce(&mut Catalog) -> Result<Effects>,
    ) -> Result<()> {
        let ids = |regions: &[RegionSpec]| regions.iter().map(|it| it.id).collect::<Vec<_>>();
        let (reserved, regions) = loop {
            if self.is_done(request) {
                return Ok(());
            }
            let reserved = self.reserve(ids(&choose(&self.catalog())?)).await;
            match choose(&self.catalog()) {
                Ok(regions) if ids(&regions) == reserved.ids => break (reserved, regions),
                _ => {}
            }
        };
        let mut held = None;
        let edit = |catalog: &mut Catalog, released: &[RegionSpec]| {
            let released: HashSet<_> = released.iter().map(|region| region.id).collect();
            held = ids(&choose(catalog)?).into_iter().find(|id| !released.contains(id));
            if let Some(id) = held {
                return Err(Error::Unavailable(format!("region {id} cannot be closed")));
            }
            let effects = edit(catalog)?;
            let regions = catalog.tables.values().flat_map(|table| table.regions());
            let successors =
                regions.filter(|it| effects.heritage.sources.contains_key(&it.id)).collect();
            Ok(Outcome { successors, descent: Descent::Renewed(effects.into()) })
        };
        let renewed = self.transition(request, reserved, &regions, edit).await;
        self.state.borrow_mut().collection.suspect(ids(&regions));
        // Each retry would pause the table again, and for nothing.
        if let Some(id) = held.filter(|id| self.catalog().region(*id).is_ok()) {
            let disk = self.node.engine.disk.clone();
            off_thread(move || Listing::read(&*disk, id)).await?;
        }
        renewed
    }

    /// `edit` is given those of the regions that are released.
    async fn transition(
        self: &Rc<Self>,
        request: Option<u128>,
        reserved: Reserved<'_>,
        regions: &[RegionSpec],
        edit: impl FnOnce(&mut Catalog, &[RegionSpec]) -> Result<Outcome>,
    ) -> Result<()> {
        let owned = by_owner(regions.iter().map(|it| (it.owner, it.id)));
        let prepare = async |(owner, ids): (&ServerId, &Vec<_>)| {
            // An owner closes regions only once it has done with its earlier orders.
            self.order(*owner).await?;
            self.peers.call(*owner, PeerRequest::Prepare(ids.clone())).await
        };
        join_all(owned.iter().map(prepare)).await.into_iter().try_for_each(|it| it.map(drop))?;

        let mut involved: HashSet<_> = owned.keys().copied().collect();
        let (mut heirs, mut handed) = (Vec::new(), Vec::new());
        let committed = async {
            let Withheld { released, locks, refusal } = self.withhold(regions, &involved).await?;
            self.commit(request, |catalog| {
                let mut changed: HashSet<_> = released.iter().map(|it| (it.id, it.epoch)).collect();
                catalog.entries().for_each(|it| _ = changed.remove(&(it.id, it.epoch)));
                changed.into_iter().try_for_each(|(id, _)| Err(changed_meanwhile(id)))?;
                let Outcome { successors, descent } =
                    edit(catalog, &released).map_err(|error| refusal.unwrap_or(error))?;
                involved.extend(successors.iter().map(|region| region.owner));
                heirs.extend(successors.iter().map(|region| region.id));
                handed.extend(locks.into_iter().filter_map(|lock| {
                    let holds = |it: &&RegionSpec| match &descent {
                        Descent::Same => it.id == lock.region,
                        Descent::Reshaped => it.range.contains(&lock.row),
                        Descent::Renewed(effects) => {
                            effects.heritage.sources[&it.id] == lock.region
                        }
                    };
                    Some(HandedLock { region: successors.iter().find(holds)?.id, ..lock })
                }));
                let released: Vec<_> = released.iter().map(|region| region.id).collect();
                Ok(match descent {
                    Descent::Same => Effects { released, ..Effects::default() },
                    Descent::Reshaped => {
                        let (newborn, parents) = (successors, released.clone());
                        Effects { newborn, parents, released, ..Effects::default() }
                    }
                    Descent::Renewed(effects) => {
                        Effects { newborn: successors, released, ..*effects }
                    }
                })
            })
            .await
        };
        let committed = committed.await;

        if committed.is_ok() {
            self.state.borrow_mut().locks.extend(handed);
        }
        drop(reserved);
        self.order_lagging(&involved);
        // One that fails is repeated at the next tick.
        join_all(involved.iter().map(|server| self.order(*server))).await;
        self.state.borrow_mut().locks.retain(|lock| !heirs.contains(&lock.region));
        committed.map(drop)
    }

    async fn withhold(
        &self,
        regions: &[RegionSpec],
        owners: &HashSet<ServerId>,
    ) -> Result<Withheld> {
        {
            let state = &mut *self.state.borrow_mut();
            state.withheld.extend(regions.iter().map(|region| region.id));
            state.serial += 1;
        }
        let (mut released, mut locks, mut refusals) = (Vec::new(), Vec::new(), HashMap::new());
        for (owner, obeyed) in
            join_all(owners.iter().map(async |it| (*it, self.order(*it).await))).await
        {
            let obeyed = obeyed?;
            let ids: HashSet<_> = obeyed.released.into_iter().collect();
            let is_released = |it: &&RegionSpec| it.owner == owner && ids.contains(&it.id);
            released.extend(regions.iter().filter(is_released).cloned());
            locks.extend(obeyed.locks);
            refusals.extend(obeyed.refusals);
        }
        locks.retain(|lock| released.iter().any(|region| region.id == lock.region));
        let refusal = regions.iter().find_map(|region| refusals.remove(&region.id));
        Ok(Withheld { released, locks, refusal })
    }
}
