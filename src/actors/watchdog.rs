//! Makes a node give up its membership when it is of no use to the cluster, although the
//! coordinator still hears from it: when it cannot reach storage and another node can, or when no
//! other node can reach it.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::node::{CatalogCache, Membership};
use super::{Node, Peers, off_thread};
use crate::config::Config;
use crate::model::Error;
use crate::rpc::peer::PeerRequest;
use crate::runtime;
use crate::runtime::clock::Clock;
use crate::runtime::time::sleep;
use crate::storage::disk::{Disk, identity};

/// Ticks between two reads whose only purpose is to show that storage can be reached.
const PROBE_TICKS: u32 = 2;

pub struct Watchdog {
    config: Arc<Config>,
    membership: Arc<Membership>,
    catalog: Arc<CatalogCache>,
    disk: Arc<dyn Disk>,
    clock: Arc<dyn Clock>,
    session_timeout: Duration,
}

impl Watchdog {
    pub fn start(node: &Node, peers: Peers, session_timeout: Duration) {
        let watchdog = Rc::new(Self {
            config: node.config.clone(),
            membership: node.membership.clone(),
            catalog: node.catalog.clone(),
            disk: node.engine.disk.clone(),
            clock: node.engine.clock.clone(),
            session_timeout,
        });
        runtime::spawn_local(watchdog.clone().watch_storage(peers.clone()));
        runtime::spawn_local(watchdog.clone().watch_callers());
        runtime::spawn_local(watchdog.ping_master(peers));
    }

    async fn watch_storage(self: Rc<Self>, peers: Peers) {
        let mut failing_since = None;
        loop {
            sleep(self.config.tick * PROBE_TICKS).await;
            let (disk, started) = (self.disk.clone(), self.clock.uptime());
            let probed = off_thread(move || identity::read(&*disk)).await;
            self.membership.lacks_storage.store(probed.is_err(), Ordering::Relaxed);
            let error = match probed {
                Err(error) if self.has_another_storage(&peers).await => error,
                _ => {
                    failing_since = None;
                    continue;
                }
            };
            let failing_for = self.clock.uptime() - *failing_since.get_or_insert(started);
            if failing_for > self.config.storage_timeout() {
                return self.membership.give_up(error);
            }
        }
    }

    /// Without such a member, nobody could take the regions over. And while HDFS changes its name
    /// node, they can still be written to, and read from the caches.
    async fn has_another_storage(&self, peers: &Peers) -> bool {
        let members = self.membership.members.borrow().clone();
        let others = members.iter().filter(|member| member.id != self.membership.member.id);
        let reports: FuturesUnordered<_> = others.map(|member| peers.report(member.id)).collect();
        reports.any(async |report| report.is_ok_and(|report| !report.lacks_storage)).await
    }

    /// The master polls every node, so a node that is not called cannot be reached. These calls let
    /// the master tell the same of itself.
    async fn ping_master(self: Rc<Self>, peers: Peers) {
        loop {
            let _ = peers.call_master(PeerRequest::Roots).await;
            sleep(self.config.tick).await;
        }
    }

    /// If the master is the node that is cut off, nobody hears from anybody, so the master gives up
    /// sooner than the others. With only one other member it cannot tell which of the two is cut
    /// off, and stays.
    async fn watch_callers(self: Rc<Self>) {
        let (own, mut members) = (&self.membership.member, self.membership.members.subscribe());
        let (mut heard_at, mut silent_ticks) = (self.clock.uptime(), 0);
        loop {
            sleep(self.config.tick).await;
            let (uptime, has_changed) =
                (self.clock.uptime(), members.has_changed().unwrap_or(false));
            let latest = if has_changed { uptime } else { *self.membership.called_at.lock() };
            silent_ticks = if latest > heard_at { 0 } else { silent_ticks + 1 };
            heard_at = heard_at.max(latest);

            let patience = match &**members.borrow_and_update() {
                [master, _, _, ..] if master == own => self.session_timeout * 3 / 2,
                [master, ..] if master != own => self.session_timeout * 3,
                _ => continue,
            };
            // Ticks must have passed too, since a pause of this process is no silence of the
            // others.
            let is_silent =
                uptime.saturating_sub(heard_at) > patience && silent_ticks > patience.as_secs();
            let is_needed = || {
                self.catalog.load().entries().any(|region| region.owner == own.id)
                    || members.borrow().first() == Some(own)
            };
            if is_silent && is_needed() {
                let cause = format!("no other node can reach {}", own.address);
                return self.membership.give_up(Error::Unavailable(cause));
            }
        }
    }
}
