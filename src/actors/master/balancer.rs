//! Decides when regions move between live servers: to their server groups, to even out the load,
//! and off a server that is shutting down. [`Placement`](crate::cluster::Placement) says where to.

use std::cell::Cell;
use std::rc::Rc;

use futures::future::join_all;

use super::active::Core;
use super::catalog_writer::CatalogWriter;
use super::chore::Chore;
use super::observers::MasterObservers;
use super::servers::ServerManager;
use super::transitions::RegionMover;
use crate::model::Result;
use crate::model::ids::ServerId;

/// Ticks between two runs that nothing has asked for.
const BALANCE_TICKS: u64 = 30;
/// Regions that pause together. With more, each would pause longer.
const MOVES_AT_ONCE: usize = 16;

pub struct Balancer {
    catalog: Rc<CatalogWriter>,
    servers: Rc<ServerManager>,
    mover: Rc<RegionMover>,
    observers: Rc<MasterObservers>,
    is_run_requested: Cell<bool>,
    chore: Chore,
}

impl Balancer {
    pub fn new(core: &Core, mover: &Rc<RegionMover>, observers: &Rc<MasterObservers>) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            servers: core.servers.clone(),
            mover: mover.clone(),
            observers: observers.clone(),
            is_run_requested: Cell::new(false),
            chore: Chore::default(),
        })
    }

    /// Has the balancer run at the next tick.
    pub fn request_run(&self) {
        self.is_run_requested.set(true);
    }

    pub fn tick(self: &Rc<Self>, ticks: u64) {
        if self.is_run_requested.get() || ticks.is_multiple_of(BALANCE_TICKS) {
            let this = self.clone();
            self.chore.start(async move { this.balance(false).await.map(drop) });
        }
    }

    /// Moves regions to their groups. It then evens out the load, if a client has asked for this
    /// run or the balancer is switched on. Gives the number of moves.
    pub async fn balance(&self, is_for_client: bool) -> Result<u64> {
        self.is_run_requested.set(false);
        let is_idle =
            self.servers.members().len() < 2 || self.catalog.current().servers.is_balancer_off;
        let moving = self.make_moves(is_for_client);
        if is_idle && !is_for_client {
            moving.await
        } else {
            self.observers.around_balance(moving).await
        }
    }

    async fn make_moves(&self, is_for_client: bool) -> Result<u64> {
        let servers = &self.servers;
        if servers.members().len() < 2 {
            return Ok(0);
        }
        if is_for_client {
            join_all(servers.members().iter().map(|member| servers.poll(member.id))).await;
        }
        // The whole run goes by the loads at its start: a region that has just moved would seem to
        // have none.
        let (reports, mut moved) = (servers.reports().clone(), 0);
        loop {
            let catalog = self.catalog.current();
            let destinations = servers.destinations(&catalog);
            let mut placement = servers.placement_by(&catalog, &destinations, &reports);
            // A server that is leaving asks to be drained, which no observer can refuse.
            let mut moves = placement.reassign_misplaced(|owner| {
                servers.is_healthy(owner) && !servers.is_leaving(owner)
            });
            if moves.is_empty() && (is_for_client || !catalog.servers.is_balancer_off) {
                moves = placement.balance(MOVES_AT_ONCE);
            }
            moves.truncate(MOVES_AT_ONCE);
            let allowed = self.observers.allowed_moves(moves.clone()).await;
            // An observer that sends regions elsewhere would keep this going for ever.
            let is_redirected = allowed.iter().any(|it| !moves.contains(it));
            let count = self.mover.move_regions(allowed).await?;
            moved += count as u64;
            if count == 0 || is_redirected {
                return Ok(moved);
            }
        }
    }

    /// Moves away every region of a server that is shutting down, if another server can take it.
    pub async fn drain(&self, server: ServerId) -> Result<()> {
        self.servers.mark_leaving(server);
        loop {
            let catalog = self.catalog.current();
            let destinations = self.servers.destinations(&catalog);
            let mut placement = self.servers.placement(&catalog, &destinations);
            let mut moves = placement.reassign_misplaced(|owner| owner == server);
            if moves.is_empty() {
                return Ok(());
            }
            moves.truncate(MOVES_AT_ONCE);
            self.mover.move_regions(moves).await?;
        }
    }
}
