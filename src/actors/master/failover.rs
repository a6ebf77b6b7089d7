//! Keeps the catalog's servers equal to the live members, and finds new owners for the regions of
//! those that have died. The new owners do the rest: each seals and replays the logs that its
//! regions name.

use std::collections::HashSet;
use std::rc::Rc;

use futures::future::join_all;

use super::active::{Core, Dependencies};
use super::catalog_writer::{CatalogWriter, Effects};
use super::chore::Chore;
use super::garbage::GarbageQueue;
use super::orders::OrderSender;
use super::servers::ServerManager;
use crate::catalog::Catalog;
use crate::cluster::upgrade;
use crate::model::Result;
use crate::model::ids::{STANDALONE, ServerId};

pub struct Failover {
    catalog: Rc<CatalogWriter>,
    orders: Rc<OrderSender>,
    servers: Rc<ServerManager>,
    garbage: Rc<GarbageQueue>,
    /// A standalone server is not enrolled, and owns every region from the start.
    is_standalone: bool,
    chore: Chore,
}

impl Failover {
    pub fn new(node: &Dependencies, core: &Core) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            orders: core.orders.clone(),
            servers: core.servers.clone(),
            garbage: core.garbage.clone(),
            is_standalone: node.membership.member.id == STANDALONE,
            chore: Chore::default(),
        })
    }

    /// Catches up with the members in the background, if any has come or gone.
    pub fn start(self: &Rc<Self>) {
        self.chore.start(self.clone().run());
    }

    async fn run(self: Rc<Self>) -> Result<()> {
        while self.is_due() {
            // Members without a report are polled first, so that no region goes to a server that
            // cannot be told of it.
            let members = self.servers.members();
            let unknown = members.iter().filter(|it| !self.servers.reports().contains_key(&it.id));
            join_all(unknown.map(|member| self.servers.poll(member.id))).await;
            let edit = |catalog: &mut Catalog| {
                self.enrol_and_assign(catalog);
                Ok(Effects::default())
            };
            self.catalog.commit(None, edit).await?;
        }
        self.orders.send_to_lagging(&HashSet::new());
        Ok(())
    }

    fn is_due(&self) -> bool {
        let (catalog, members) = (self.catalog.current(), self.servers.members());
        let is_current = members.iter().all(|member| catalog.is_enrolled(member.id))
            && catalog.servers.enrolled.len() == members.len();
        !self.is_standalone && !is_current
    }

    /// Enrols exactly the live members, and finds an owner for every region that then has none:
    /// those of dead servers, and those of new tables.
    pub fn enrol_and_assign(&self, catalog: &mut Catalog) {
        if self.is_standalone {
            return;
        }
        let members = self.servers.members();
        let is_member = |id: ServerId| members.iter().any(|member| member.id == id);
        self.garbage.add_logs(catalog.servers.enrolled.keys().copied());
        let servers = catalog.servers_mut();
        servers.version = upgrade::required_version(servers.version, &members);
        servers
            .enrolled
            .extend(members.iter().map(|member| (member.id, member.address[..].into())));

        let mut destinations = self.servers.destinations(catalog);
        if destinations.is_empty() {
            destinations = members.to_vec();
        }
        let mut placement = self.servers.placement(catalog, &destinations);
        let moves = placement.reassign_misplaced(|owner| !is_member(owner));
        catalog.assign(&moves.into_iter().collect());

        // The dead are removed last, since the placement prefers a restart at the same address.
        for (_, address) in catalog.servers_mut().enrolled.extract_if(.., |id, _| !is_member(*id)) {
            tracing::warn!(
                server = &*address,
                "a server has left, and any regions of its go to others"
            );
            metrics::counter!("minke_failovers_total").increment(1);
            self.orders.note_departure();
        }
    }
}
