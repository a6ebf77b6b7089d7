//! Moves regions from one live server to another.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use futures::future::join_all;

use super::runner::{Kind, Reservation, Successors, Transitions};
use crate::actors::master::active::Core;
use crate::actors::master::catalog_writer::CatalogWriter;
use crate::actors::master::observers::MasterObservers;
use crate::actors::master::orders::OrderSender;
use crate::actors::master::servers::ServerManager;
use crate::catalog::{Catalog, no_such_server};
use crate::cluster::Moves;
use crate::model::ids::{RegionId, ServerId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};

pub struct RegionMover {
    catalog: Rc<CatalogWriter>,
    orders: Rc<OrderSender>,
    servers: Rc<ServerManager>,
    transitions: Rc<Transitions>,
    observers: Rc<MasterObservers>,
}

impl RegionMover {
    pub fn new(
        core: &Core,
        transitions: &Rc<Transitions>,
        observers: &Rc<MasterObservers>,
    ) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            orders: core.orders.clone(),
            servers: core.servers.clone(),
            transitions: transitions.clone(),
            observers: observers.clone(),
        })
    }

    /// Moves a region for a client: to the server at an address, or else to the best other server.
    pub async fn move_region(&self, request: u128, id: RegionId, to: Option<String>) -> Result<()> {
        let reservation = self.transitions.reserve(vec![id]).await;
        if self.catalog.has_committed(request) {
            return Ok(());
        }
        let region = self.catalog.current().serving_region(id)?;
        let target = self.choose_target(&region, to)?;
        let Some(target) = target.filter(|target| *target != region.owner) else { return Ok(()) };
        let Some(target) = self.observers.before_move(&region, target).await? else {
            return Ok(());
        };
        self.move_reserved(Some(request), reservation, vec![(id, target)]).await.map(drop)
    }

    /// Makes those of the moves that it can, in one transition, and gives their number.
    pub async fn move_regions(&self, moves: Moves) -> Result<usize> {
        let reservation = self.transitions.reserve(moves.iter().map(|(id, _)| *id).collect()).await;
        self.move_reserved(None, reservation, moves).await
    }

    fn choose_target(&self, region: &RegionSpec, to: Option<String>) -> Result<Option<ServerId>> {
        let (catalog, members) = (self.catalog.current(), self.servers.members());
        let destinations = self.servers.destinations(&catalog);
        let mut placement = self.servers.placement(&catalog, &destinations);
        match to {
            None => Ok(placement.best_other_server(region.id)),
            Some(address) if members.iter().all(|member| member.address != address) => {
                let live: Vec<_> = members.iter().map(|member| &member.address[..]).collect();
                Err(no_such_server(&address, &live))
            }
            Some(address) => placement.server_at(&address, region).map(Some),
        }
    }

    async fn move_reserved(
        &self,
        request: Option<u128>,
        reservation: Reservation<'_>,
        moves: Moves,
    ) -> Result<usize> {
        let (catalog, mut targets) = (self.catalog.current(), HashMap::<_, _>::from_iter(moves));
        let regions = targets.keys().filter_map(|id| catalog.region(*id).ok());
        let regions: Vec<_> = regions.filter(|it| it.owner != targets[&it.id]).collect();
        // The targets first finish with their earlier orders. One that is in the middle of a replay
        // would keep the regions paused.
        let servers: HashSet<_> = targets.values().copied().collect();
        join_all(servers.into_iter().map(|server| self.orders.send(server))).await;
        let Some(first) = regions.first().map(|region| region.id) else { return Ok(0) };
        let edit = |catalog: &mut Catalog, released: &[RegionSpec]| {
            let destinations = self.servers.destinations(catalog);
            targets.retain(|id, target| {
                released.iter().any(|it| it.id == *id)
                    && destinations.iter().any(|it| it.id == *target)
            });
            if targets.is_empty() {
                return Err(Error::Unavailable(format!("region {first} cannot be moved now")));
            }
            catalog.assign(&targets);
            let regions = targets.keys().map(|id| catalog.region(*id)).collect::<Result<_>>()?;
            Ok(Successors { regions, kind: Kind::Move })
        };
        self.transitions.run(request, reservation, &regions, edit).await?;
        for region in regions.iter().filter(|region| targets.contains_key(&region.id)) {
            self.observers.after_move(region, targets[&region.id]).await;
        }
        metrics::counter!("minke_moves_total").increment(targets.len() as u64);
        Ok(targets.len())
    }
}
