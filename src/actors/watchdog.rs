//! Makes a node give up its membership when it is of no use to the cluster, although the
//! coordinator still hears from it: when it cannot reach storage, or no other node can reach it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Peers, off_thread};
use crate::model::Error;
use crate::rpc::peer::PeerRequest;
use crate::runtime;
use crate::runtime::time::sleep;
use crate::storage::disk::identity;

/// Ticks between two reads that only show that storage is there.
const PROBE_TICKS: u32 = 2;

pub fn start(peers: &Peers, session_timeout: Duration) {
    runtime::spawn_local(watch_storage(peers.clone()));
    runtime::spawn_local(watch_callers(peers.clone(), session_timeout));
    let peers = peers.clone();
    // The master calls every node, and this lets it tell whether it can be called.
    runtime::spawn_local(async move {
        loop {
            let _ = peers.call_master(PeerRequest::Roots).await;
            sleep(peers.node.config.tick).await;
        }
    });
}

async fn watch_storage(Peers { node, .. }: Peers) {
    let mut failing_since = None;
    loop {
        sleep(node.config.tick * PROBE_TICKS).await;
        let (disk, clock) = (node.engine.disk.clone(), &node.engine.clock);
        let (started, probed) = (clock.uptime(), off_thread(move || identity::read(&*disk)).await);
        node.membership.lacks_storage.store(probed.is_err(), Ordering::Relaxed);
        match probed {
            Ok(_) => failing_since = None,
            Err(error)
                if clock.uptime() - *failing_since.get_or_insert(started)
                    > node.config.storage_patience() =>
            {
                return node.membership.give_up(error);
            }
            Err(_) => {}
        }
    }
}

/// If the master is the one that is cut off, nobody hears from anybody, so it gives up first. With
/// only one other member it cannot tell which of the two is.
async fn watch_callers(Peers { node, .. }: Peers, session_timeout: Duration) {
    let mut members = node.membership.members.subscribe();
    let (mut heard_at, mut silent_ticks) = (node.engine.clock.uptime(), 0);
    loop {
        sleep(node.config.tick).await;
        let (uptime, has_changed) =
            (node.engine.clock.uptime(), members.has_changed().unwrap_or(false));
        let latest = if has_changed { uptime } else { *node.membership.called_at.lock() };
        silent_ticks = if latest > heard_at { 0 } else { silent_ticks + 1 };
        heard_at = heard_at.max(latest);

        let patience = match &**members.borrow_and_update() {
            [master, _, _, ..] if *master == node.membership.member => session_timeout * 3 / 2,
            [master, ..] if *master != node.membership.member => session_timeout * 3,
            _ => continue,
        };
        // Ticks count too, since a pause of this process is no silence of the others.
        let is_silent =
            uptime.saturating_sub(heard_at) > patience && silent_ticks > patience.as_secs();
        let has_duties = || {
            node.catalog.load().entries().any(|region| region.owner == node.membership.member.id)
                || members.borrow().first() == Some(&node.membership.member)
        };
        if is_silent && has_duties() {
            let cause = format!("no other node can reach {}", node.membership.member.address);
            return node.membership.give_up(Error::Unavailable(cause));
        }
    }
}
