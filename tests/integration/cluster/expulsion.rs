//! How members find and expel one that has failed, and how they wait for its lease.

use std::time::{Duration, Instant};

use minke::cluster::Embedded;
use minke::storage::disk::Operation;
use minke::{Get, Table, TableSchema};

use super::Cluster;
use super::fencing::{batch, is_answered};
use crate::faults::{Gate, Proxy, fail_on};
use crate::rig::{eventually, put, text};
use crate::settle::{stays_pending, ticks};

const SHORT_LEASE: Duration = Duration::from_millis(400);
/// No test lasts this long.
const LONG_LEASE: Duration = Duration::from_secs(3600);

fn expelling(lease: Duration) -> Cluster {
    let mut cluster = Cluster::empty();
    cluster.coordinator = Embedded::with_expulsions(lease);
    cluster
}

/// Three nodes, and the table `t` on this one, with one row that is only in its log.
async fn with_row_on(node: usize, lease: Duration) -> (Cluster, Table) {
    let mut cluster = expelling(lease);
    cluster.grow(3).await;
    cluster.admin().await.set_balancer(false).await.unwrap();
    let table = cluster.create(TableSchema::new("t").family("f"), &[]).await;
    cluster.gather_on(node).await;
    table.put(put("r", "v")).await.unwrap();
    (cluster, table)
}

#[tokio::test]
async fn dead_members_are_expelled_although_no_session_ends() {
    for dead in [&[1][..], &[0], &[0, 1]] {
        let (mut cluster, table) = with_row_on(dead[0], SHORT_LEASE).await;
        dead.iter().for_each(|node| cluster.halt(*node));
        assert_eq!(text(&table, "r").await.unwrap(), "v");
        let is_rid = async || cluster.coordinator.members().len() == 3 - dead.len();
        eventually("the dead were expelled", is_rid).await;
    }
}

#[tokio::test]
async fn a_member_that_answers_its_peers_but_has_lost_the_coordinator_is_expelled() {
    let (cluster, _) = with_row_on(1, SHORT_LEASE).await;
    let id = cluster.id(1);
    cluster.nodes[1].coordinator.set_reachable(false);
    ticks(2).await;
    cluster.nodes[1].clock.advance(Duration::from_secs(4));
    let is_gone = async || cluster.coordinator.members().iter().all(|it| it.id != id);
    eventually("it was expelled", is_gone).await;
}

#[tokio::test]
async fn a_member_that_answers_its_challenge_stays() {
    let (mut cluster, proxy) = (expelling(Duration::from_secs(20)), Proxy::unpointed().await);
    cluster.grow(1).await;
    cluster.config.cluster.as_mut().unwrap().advertise = Some(proxy.address.to_string());
    cluster.grow(1).await;
    let members = cluster.coordinator.members();
    // The second challenge shows that the first has been judged.
    eventually("it was challenged twice", async || cluster.coordinator.challenge_count() > 1).await;
    assert_eq!(cluster.coordinator.members(), members);
}

#[tokio::test]
async fn the_master_seals_a_lost_log_before_its_regions_have_new_owners() {
    let (mut cluster, _) = with_row_on(1, SHORT_LEASE).await;
    let gate = Gate::on_disk(&cluster.nodes[0].disk, Operation::Create, "catalog");
    let id = cluster.id(1);
    cluster.halt(1);
    let unsealed = cluster.log_of(id);
    gate.reached().await;
    let has_grown = async || cluster.log_of(id).iter().any(|name| !unsealed.contains(name));
    eventually("the log had a seal", has_grown).await;
}

#[tokio::test]
async fn a_new_owner_replays_during_the_old_lease_but_does_not_serve() {
    let (cluster, _) = with_row_on(1, LONG_LEASE).await;
    let gates = [0, 2].map(|heir| Gate::on_disk(&cluster.nodes[heir].disk, Operation::Read, "wal"));
    cluster.depose(1);
    tokio::select! {
        () = gates[0].reached() => {}
        () = gates[1].reached() => {}
    }
    drop(gates);
    let table = cluster.table().await;
    assert!(stays_pending(&tokio::spawn(async move { table.put(put("r", "new")).await })).await);
}

#[tokio::test]
async fn a_region_serves_no_read_once_its_release_may_have_landed() {
    let (cluster, _) = with_row_on(1, LONG_LEASE).await;
    let (region, admin) = (cluster.regions().await[0].id, cluster.admin().await);
    let gate = Gate::on_disk(&cluster.nodes[1].disk, Operation::Created, "manifest");
    let to = cluster.nodes[2].address.clone();
    tokio::spawn(async move { admin.move_region(region, Some(&to)).await });
    gate.reached().await;
    cluster.depose(1);
    // The heir finds no log in the manifest, and does not wait for the lease.
    cluster.table().await.put(put("r", "new")).await.unwrap();
    assert!(!is_answered(&cluster.ask(1, batch(region, Get::new("r"))).await));
}

#[tokio::test]
async fn a_port_that_takes_connections_and_closes_them_is_no_sign_of_death() {
    let (mut cluster, proxy) = (expelling(SHORT_LEASE), Proxy::unpointed().await);
    // The master has patience with silence.
    cluster.config.cluster.as_mut().unwrap().session_timeout = Duration::from_secs(600);
    cluster.grow(1).await;
    cluster.config = super::config();
    cluster.config.cluster.as_mut().unwrap().advertise = Some(proxy.address.to_string());
    cluster.grow(1).await;
    ticks(10).await;
    assert_eq!(cluster.coordinator.challenge_count(), 0);
}

#[tokio::test]
async fn a_schema_change_waits_for_the_lease_of_a_former_member_without_regions() {
    let (cluster, _) = with_row_on(1, LONG_LEASE).await;
    cluster.depose(2);
    cluster.until_enrolled().await;
    let admin = cluster.admin().await;
    assert!(stays_pending(&tokio::spawn(async move { admin.disable_table("t").await })).await);
}

#[tokio::test]
async fn a_schema_change_also_waits_for_a_member_that_fails_it_and_leaves_during_that_wait() {
    let lease = Duration::from_secs(1);
    let (cluster, _) = with_row_on(0, lease).await;
    cluster.depose(2);
    cluster.until_enrolled().await;
    fail_on(&cluster.nodes[1].disk, Operation::Read, "catalog");
    let admin = cluster.admin().await;
    let changing = tokio::spawn(async move { admin.set_balancer(true).await });
    tokio::time::sleep(lease / 2).await;
    let left_at = Instant::now();
    cluster.depose(1);
    let changed = changing.await.unwrap();
    assert!(changed.is_err() || left_at.elapsed() >= lease, "{:?}", left_at.elapsed());
}

#[tokio::test]
async fn a_new_master_deletes_no_catalog_during_the_old_lease() {
    let (cluster, table) = with_row_on(1, LONG_LEASE).await;
    let catalogs = cluster.files("catalog");
    cluster.depose(0);
    cluster.until_enrolled().await;
    let left = cluster.files("catalog");
    assert!(catalogs.iter().all(|name| left.contains(name)), "{catalogs:?} became {left:?}");
    // The regions of other nodes do not wait.
    table.put(put("r", "new")).await.unwrap();
}
