//! What an active master knows, and how it tells the servers. Its tasks run side by side on one
//! thread, so that a slow split delays no failover.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use tokio::sync::{Mutex, Notify};

use super::collect::Collection;
use super::duties::Duties;
use super::indexes::Upkeeps;
use super::quotas::ClosedSizes;
use super::snapshots::Pins;
use crate::actors::peers::Peers;
use crate::actors::{Node, off_thread};
use crate::catalog::garbage::{Garbage, unknown_folders};
use crate::catalog::{Catalog, History};
use crate::cluster::{Member, Placement};
use crate::model::ids::{RegionId, STANDALONE, ServerId};
use crate::model::{Error, Result};
use crate::rpc::peer::{HandedLock, Obeyed, Orders, Report};
use crate::storage::disk::{DiskExt, layout};

pub struct Office {
    pub node: Arc<Node>,
    pub peers: Peers,
    /// The version with which it claimed the catalog.
    pub term: u64,
    /// Held for the length of a commit.
    pub history: Arc<Mutex<History>>,
    /// Held for the length of a pass.
    pub garbage: Mutex<Garbage>,
    /// Never borrowed across a wait.
    pub state: RefCell<State>,
    pub has_freed_regions: Notify,
}

#[derive(Default)]
pub struct State {
    /// The last that is known to be committed.
    pub catalog: Arc<Catalog>,
    /// Ids are spent even by a change that fails.
    pub spent_id: u64,
    /// Set while storage may hold a change that was reported as failed. These are the regions
    /// that it would replace or move, which must not serve meanwhile.
    pub doubt: Option<Vec<RegionId>>,
    /// Regions in a split, merge, move or snapshot, and those of them that must be released.
    pub busy: HashSet<RegionId>,
    pub withheld: HashSet<RegionId>,
    pub locks: Vec<HandedLock>,
    /// Counts the changes to the orders, and says which each server has obeyed.
    pub serial: u64,
    pub obeyed: HashMap<ServerId, u64>,
    /// The latest of each member, unless it could not be reached.
    pub reports: HashMap<ServerId, Report>,
    pub leaving: HashSet<ServerId>,
    pub duties: Duties,
    pub collection: Collection,
    pub upkeeps: Upkeeps,
    /// The requests that are under way, once for each attempt, and whose they are.
    pub authors: Vec<(u128, Option<String>)>,
    pub closed_sizes: ClosedSizes,
    pub pins: Pins,
}

impl Office {
    pub async fn take(peers: Peers) -> Result<Rc<Self>> {
        let (node, claimant) = (peers.node.clone(), peers.node.clone());
        let (catalog, history) = off_thread(move || {
            let disk = &*claimant.engine.disk;
            let (catalog, history) =
                History::claim(disk, claimant.membership.member.id, claimant.engine.lease.clone())?;
            let catalog = Arc::new(catalog);
            // In a cluster this takes long, and is left to the first pass over the garbage.
            if !disk.settings().has_other_writers {
                let folders = unknown_folders(disk, disk.names(layout::REGIONS_FOLDER)?, &catalog)?;
                disk.discard_all(
                    &folders
                        .into_iter()
                        .filter(|it| it.0 > catalog.last_id)
                        .flat_map(|it| it.1)
                        .collect::<Vec<_>>(),
                );
            }
            Ok((catalog, history))
        })
        .await?;
        let office = Rc::new(Self {
            term: catalog.version,
            history: Arc::new(history.into()),
            garbage: Mutex::default(),
            state: RefCell::new(State { catalog, serial: 1, ..State::default() }),
            has_freed_regions: Notify::new(),
            node,
            peers,
        });
        if office.node.membership.member.id == STANDALONE {
            office.order(STANDALONE).await?;
            office.collect_files().await;
        } else {
            tracing::info!("this node is now the master");
        }
        Ok(office)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.state.borrow().catalog.clone()
    }

    pub fn members(&self) -> Arc<[Member]> {
        self.node.membership.members.borrow().clone()
    }

    /// Whether a member answered when last asked, and could reach storage.
    pub fn is_fit(&self, server: ServerId) -> bool {
        self.state.borrow().reports.get(&server).is_some_and(|report| !report.lacks_storage)
    }

    /// The members that are fit to be given regions.
    pub fn hosts(&self, catalog: &Catalog) -> Vec<Member> {
        let (state, mut hosts) = (self.state.borrow(), self.members().to_vec());
        hosts.retain(|Member { id, .. }| {
            *id == STANDALONE
                || (catalog.is_enrolled(*id) && self.is_fit(*id) && !state.leaving.contains(id))
        });
        hosts
    }

    pub fn placement<'a>(&self, catalog: &'a Catalog, hosts: &'a [Member]) -> Placement<'a> {
        self.placement_by(catalog, hosts, &self.state.borrow().reports)
    }

    pub fn placement_by<'a>(
        &self,
        catalog: &'a Catalog,
        hosts: &'a [Member],
        reports: &HashMap<ServerId, Report>,
    ) -> Placement<'a> {
        Placement::new(catalog, hosts, reports, 2 * self.node.config.flush_size as u64)
    }

    /// Sends a server the orders as they stand now.
    pub async fn order(&self, server: ServerId) -> Result<Obeyed> {
        loop {
            let announced = self.catalog().version;
            let obeyed = self.order_once(server).await;
            if !matches!(obeyed, Err(Error::Superseded(_))) {
                return obeyed;
            }
            // A later commit may have deleted the announced catalog before the server read it. The
            // lock waits for that commit to end, so that the next orders announce its catalog.
            let _history = self.history.lock().await;
            if self.catalog().version == announced {
                return obeyed;
            }
        }
    }

    async fn order_once(&self, server: ServerId) -> Result<Obeyed> {
        let (orders, catalog) = {
            let State { catalog, serial, withheld, doubt, locks, .. } = &*self.state.borrow();
            let orders = Orders {
                master: self.node.membership.member.id,
                number: (self.term, *serial),
                catalog: catalog.version,
                withheld: withheld.iter().chain(doubt.iter().flatten()).copied().collect(),
                locks: locks.clone(),
            };
            (orders, catalog.clone())
        };
        let serial = orders.number.1;
        let obeyed = self.peers.order(server, orders, catalog).await?;
        let mut state = self.state.borrow_mut();
        let latest = state.obeyed.entry(server).or_default();
        *latest = serial.max(*latest);
        Ok(obeyed)
    }

    /// Succeeds once no live server goes by older orders.
    pub async fn order_all(&self) -> Result<()> {
        self.order_all_to_close(None).await
    }

    /// The same, and also fails if a region of this table has refused to close.
    pub async fn order_all_to_close(&self, table: Option<&str>) -> Result<()> {
        let members = self.members();
        let obeyed = join_all(members.iter().map(|member| self.order(member.id))).await;
        let (live, catalog) = (self.members(), self.catalog());
        let mut outcomes = members.iter().zip(obeyed).filter(|(member, _)| live.contains(member));
        outcomes.try_for_each(|(_, obeyed)| {
            let is_of_table = |id| {
                let entries = table.and_then(|name| catalog.table(name).ok()).map(|it| it.entries());
                entries.into_iter().flatten().any(|region| region.id == id)
            };
            let refusal = obeyed?.refusals.into_iter().find(|(id, _)| is_of_table(*id));
            refusal.map_or(Ok(()), |(id, cause)| {
                Err(Error::OutcomeUnknown(format!(
                    "the change is stored, but region {id} goes on as before until it can flush: {cause}"
                )))
            })
        })
    }
}
