//! What the master knows of the live servers: their latest reports, and which can take regions.

use std::cell::{Ref, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::active::Dependencies;
use super::chore::Chore;
use super::garbage::GarbageQueue;
use crate::actors::node::Membership;
use crate::actors::peers::Peers;
use crate::catalog::Catalog;
use crate::cluster::{Member, Placement};
use crate::model::ids::{STANDALONE, ServerId};
use crate::rpc::peer::Report;

pub type Reports = HashMap<ServerId, Report>;

pub struct ServerManager {
    membership: Arc<Membership>,
    peers: Peers,
    garbage: Rc<GarbageQueue>,
    /// With less data than this in all, sizes count for little in a placement.
    notable_bytes: u64,
    /// The latest report of each member, unless its last poll failed.
    reports: RefCell<Reports>,
    /// The members that are shutting down.
    leaving: RefCell<HashSet<ServerId>>,
    polling: Chore<ServerId>,
}

impl ServerManager {
    pub fn new(node: &Dependencies, garbage: Rc<GarbageQueue>) -> Rc<Self> {
        Rc::new(Self {
            membership: node.membership.clone(),
            peers: node.peers.clone(),
            garbage,
            notable_bytes: 2 * node.config.flush_size as u64,
            reports: RefCell::default(),
            leaving: RefCell::default(),
            polling: Chore::default(),
        })
    }

    /// The live members, oldest first.
    pub fn members(&self) -> Arc<[Member]> {
        self.membership.members.borrow().clone()
    }

    pub fn reports(&self) -> Ref<'_, Reports> {
        self.reports.borrow()
    }

    /// Whether a member answered its last poll, and could reach storage.
    pub fn is_healthy(&self, server: ServerId) -> bool {
        self.reports().get(&server).is_some_and(|report| !report.lacks_storage)
    }

    pub fn is_leaving(&self, server: ServerId) -> bool {
        self.leaving.borrow().contains(&server)
    }

    pub fn mark_leaving(&self, server: ServerId) {
        self.leaving.borrow_mut().insert(server);
    }

    /// The members that may be given regions.
    pub fn destinations(&self, catalog: &Catalog) -> Vec<Member> {
        let mut members = self.members().to_vec();
        members.retain(|&Member { id, .. }| {
            id == STANDALONE
                || (catalog.is_enrolled(id) && self.is_healthy(id) && !self.is_leaving(id))
        });
        members
    }

    pub fn placement<'a>(&self, catalog: &'a Catalog, destinations: &'a [Member]) -> Placement<'a> {
        self.placement_by(catalog, destinations, &self.reports())
    }

    /// A placement that takes the regions' loads from these reports, and not from the latest.
    pub fn placement_by<'a>(
        &self,
        catalog: &'a Catalog,
        destinations: &'a [Member],
        reports: &Reports,
    ) -> Placement<'a> {
        Placement::new(catalog, destinations, reports, self.notable_bytes)
    }

    pub fn forget_former_members(&self) {
        self.reports.borrow_mut().retain(|id, _| self.is_member(*id));
        self.leaving.borrow_mut().retain(|id| self.is_member(*id));
    }

    pub fn tick(self: &Rc<Self>) {
        for &Member { id, .. } in self.members().iter() {
            let this = self.clone();
            self.polling.start_for(id, async move {
                this.poll(id).await;
                Ok(())
            });
        }
    }

    /// Asks a server for its report. If it does not answer, its earlier report is dropped.
    pub async fn poll(&self, server: ServerId) {
        let report = self.peers.report(server).await;
        let earlier = self.reports.borrow_mut().remove(&server);
        let Some(report) = report.ok().filter(|_| self.is_member(server)) else { return };
        // One of its regions may have dropped the last reference to a file of a former region.
        if earlier.is_none_or(|earlier| earlier.returned_files != report.returned_files) {
            self.garbage.request_pass();
        }
        if report.is_leaving {
            self.mark_leaving(server);
        }
        self.reports.borrow_mut().insert(server, report);
    }

    fn is_member(&self, server: ServerId) -> bool {
        self.membership.members.borrow().iter().any(|member| member.id == server)
    }
}
