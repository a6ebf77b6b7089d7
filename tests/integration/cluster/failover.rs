//! What the death of a node, or an outage, means for clients.

use std::time::Duration;

use minke::storage::disk::Operation;
use minke::{ClientOptions, Connection, Delete, FamilySchema, Scan, TableSchema};

use super::{Cluster, TIMEOUT};
use crate::faults::{Gate, Proxy};
use crate::rig::{EPOCH, eventually, keys, put, text, versions};
use crate::settle::{stays_pending, ticks};

#[tokio::test]
async fn the_heirs_of_a_dead_server_replay_its_log_in_parallel() {
    let mut cluster = Cluster::of(3).await;
    let table = cluster.create(TableSchema::new("t").family("f"), &["b", "c", "d"]).await;
    cluster.gather_on(1).await;
    table.batch(["a", "b", "c", "d"].map(|row| put(row, ""))).await;
    let gates = [0, 2].map(|heir| Gate::on_disk(&cluster.nodes[heir].disk, Operation::Read, "wal"));
    cluster.kill(1);
    for gate in &gates {
        gate.reached().await;
    }
    drop(gates);
    assert_eq!(keys(&table, Scan::new()).await, ["a", "b", "c", "d"]);
    assert_eq!(cluster.owners().await.iter().filter(|owner| **owner == 0).count(), 2);
}

#[tokio::test]
async fn an_heir_that_dies_before_it_flushes_leaves_both_logs_to_the_next() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    table.increment_column("r", "f", "n", 1).await.unwrap();
    for node in [0, 2] {
        crate::faults::fail_on(&cluster.nodes[node].disk, Operation::Create, "store");
    }
    cluster.kill(1);
    assert_eq!(table.increment_column("r", "f", "n", 10).await, Ok(11));
    // By then a master that took the first log to be unneeded would have deleted it.
    ticks(20).await;
    let heir = cluster.owners().await[0];
    cluster.kill(heir);
    assert_eq!(table.increment_column("r", "f", "n", 100).await, Ok(111));
    cluster.nodes[2 - heir].disk.stop_intercepting();
    cluster.until_tidy().await;
}

#[tokio::test]
async fn a_write_whose_server_died_before_answering_is_applied_once() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    let (gate, writer) =
        (Gate::on_disk(&cluster.nodes[1].disk, Operation::Created, "wal"), table.clone());
    let writing = tokio::spawn(async move { writer.increment_column("r", "f", "n", 1).await });
    gate.reached().await;
    cluster.depose(1);
    eventually("another had the region", async || cluster.owners().await != [1]).await;
    // The outcome follows its row through a split and a move as well.
    cluster.admin().await.split_table_at("t", "m").await.unwrap();
    cluster.gather_on(2).await;
    cluster.nodes[1].clock.advance(TIMEOUT);
    drop(gate);
    cluster.halt(1);
    assert_eq!(writing.await.unwrap(), Ok(1));
    assert_eq!(table.increment_column("r", "f", "n", 0).await, Ok(1));
}

#[tokio::test]
async fn timestamps_do_not_go_back_on_a_node_whose_clock_is_behind() {
    let mut cluster = Cluster::of(3).await;
    let table =
        cluster.create(TableSchema::new("t").family(FamilySchema::new("f").versions(9)), &[]).await;
    cluster.gather_on(1).await;
    cluster.nodes[1].clock.set(EPOCH + 600_000);
    table.batch([put("r", "1"), put("gone", "")]).await;
    cluster.kill(1);
    table.put(put("r", "2")).await.unwrap();
    cluster.admin().await.split_table_at("t", "m").await.unwrap();
    table.put(put("r", "3")).await.unwrap();
    table.delete(Delete::row("gone")).await.unwrap();
    let values: Vec<_> = versions(&table, "r").await.iter().map(|it| it[..1].to_owned()).collect();
    assert_eq!(values, ["3", "2", "1"]);
    assert_eq!(keys(&table, Scan::new()).await, ["r"]);
}

#[tokio::test]
async fn reads_and_writes_go_on_with_no_master() {
    let (mut cluster, _) = Cluster::with_table_on(1).await;
    let master = cluster.id(0);
    cluster.halt(0);
    let (table, admin) = (cluster.table().await, cluster.admin().await);
    table.put(put("r", "v")).await.unwrap();
    assert_eq!(text(&table, "r").await.unwrap(), "v");
    let changing = tokio::spawn(async move { admin.create_namespace("sea").await });
    assert!(stays_pending(&changing).await);
    cluster.coordinator.expire(master);
    changing.await.unwrap().unwrap();
    let status = cluster.admin().await.status().await.unwrap();
    let members: Vec<_> = status.members.iter().map(|it| (&it.address, it.is_master)).collect();
    assert_eq!(members, [(&cluster.nodes[1].address, true), (&cluster.nodes[2].address, false)]);
}

#[tokio::test]
async fn a_short_outage_of_storage_or_the_coordinator_only_pauses() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let members = cluster.coordinator.members();
    for (count, is_storage) in [(1, true), (2, false)] {
        let switch = |is_on| {
            for node in &cluster.nodes {
                if is_storage {
                    node.disk.switch(is_on)
                } else {
                    node.coordinator.set_reachable(is_on)
                }
                node.clock.advance(if is_on { Duration::ZERO } else { TIMEOUT });
            }
        };
        switch(false);
        let writer = table.clone();
        let writing = tokio::spawn(async move { writer.increment_column("r", "f", "n", 1).await });
        assert!(stays_pending(&writing).await);
        switch(true);
        assert_eq!(writing.await.unwrap(), Ok(count));
    }
    assert_eq!(cluster.coordinator.members(), members);
}

#[tokio::test]
async fn nodes_that_all_lack_storage_keep_their_regions() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "v")).await.unwrap();
    let members = cluster.coordinator.members();
    cluster.nodes.iter().for_each(|node| node.disk.switch(false));
    for _ in 0..20 {
        crate::settle::ticks(3).await;
        cluster.nodes[1].clock.advance(Duration::from_secs(1));
    }
    assert_eq!(text(&table, "r").await.unwrap(), "v");
    assert_eq!(cluster.coordinator.members(), members);
}

#[tokio::test]
async fn a_server_that_cannot_log_gives_up_and_comes_back_with_a_new_log() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    table.increment_column("r", "f", "n", 1).await.unwrap();
    let first_start = cluster.id(1);
    // It can still read, so its watchdog finds nothing wrong with storage.
    crate::faults::fail_on(&cluster.nodes[1].disk, Operation::Create, "wal");
    let writing = tokio::spawn(async move { table.increment_column("r", "f", "n", 1).await });
    eventually("it left", async || {
        cluster.nodes[1].clock.advance(Duration::from_secs(1));
        cluster.coordinator.members().len() == 2
    })
    .await;
    assert_eq!(writing.await.unwrap(), Ok(2));

    cluster.nodes[1].disk.stop_intercepting();
    eventually("it came back", async || cluster.coordinator.members().len() == 3).await;
    assert_ne!(cluster.id(1), first_start);
    cluster.gather_on(1).await;
    assert_eq!(cluster.table().await.increment_column("r", "f", "n", 1).await, Ok(3));
    assert!(cluster.log_of(cluster.id(1)).last().unwrap().ends_with("2.wal"));
}

#[tokio::test]
async fn the_whole_cluster_recovers_from_the_end_of_every_session() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "v")).await.unwrap();
    let old = cluster.coordinator.members();
    old.iter().for_each(|member| cluster.coordinator.expire(member.id));
    eventually("all came back", async || cluster.coordinator.members().len() == 3).await;
    assert_eq!(text(&table, "r").await.unwrap(), "v");
    cluster.until_tidy().await;
}

#[tokio::test]
async fn the_log_of_a_disabled_table_is_not_lost_with_its_server() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "v")).await.unwrap();
    let (dead, admin) = (cluster.id(1), cluster.admin().await);
    crate::faults::fail_on(&cluster.nodes[1].disk, Operation::Create, "store");
    admin.disable_table("t").await.unwrap();
    cluster.kill(1);
    eventually("its log was deleted", async || cluster.log_of(dead).len() == 1).await;
    admin.enable_table("t").await.unwrap();
    assert_eq!(text(&table, "r").await.unwrap(), "v");
}

#[tokio::test]
async fn a_client_passes_over_seeds_that_are_gone_or_frozen() {
    let (mut cluster, table) = Cluster::with_table_on(2).await;
    table.put(put("r", "v")).await.unwrap();
    // It accepts connections, as a frozen process does, and says nothing.
    let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (frozen, gone, live) =
        (frozen.local_addr().unwrap(), &cluster.nodes[1].address, &cluster.nodes[2].address);
    let (seeds, frozen_second) =
        (format!("{frozen}, {gone},{live},"), format!("{gone},{frozen},{live}"));
    // One attempt that waited for the frozen seed would leave no time for another.
    let patience = Duration::from_secs(16);
    let options = ClientOptions::default().request_timeout(patience).operation_timeout(patience);
    let connected = Connection::connect_with(frozen_second, options.clone()).await.unwrap();
    cluster.kill(1);
    assert_eq!(text(&connected.table("t"), "r").await.unwrap(), "v");
    let table = Connection::connect_with(seeds, options).await.unwrap().table("t");
    assert_eq!(text(&table, "r").await.unwrap(), "v");
    // No seed is left, and it has learnt of the other member.
    cluster.kill(2);
    assert_eq!(text(&table, "r").await.unwrap(), "v");
}

/// Lets time pass on some nodes until the condition holds.
async fn as_time_passes(cluster: &Cluster, nodes: &[usize], what: &str, holds: impl Fn() -> bool) {
    eventually(what, async || {
        nodes
            .iter()
            .for_each(|node| cluster.nodes[*node].clock.advance(Duration::from_millis(200)));
        holds()
    })
    .await;
}

#[tokio::test]
async fn an_idle_master_without_storage_makes_way() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "v")).await.unwrap();
    cluster.nodes[0].disk.switch(false);
    cluster.kill(1);
    as_time_passes(&cluster, &[0], "it left", || cluster.coordinator.members().len() == 1).await;
    assert_eq!(text(&table, "r").await.unwrap(), "v");
}

#[tokio::test]
async fn a_node_that_no_other_can_reach_gives_up_its_regions_and_its_office() {
    for place in [0, 1] {
        let (mut cluster, proxy) = (Cluster::empty(), Proxy::unpointed().await);
        let mut relayed = super::config();
        let settings = relayed.cluster.as_mut().unwrap();
        (settings.advertise, settings.session_timeout) =
            (Some(proxy.address.to_string()), Duration::from_secs(1));
        for node in 0..3 {
            cluster.config = if node == place { relayed.clone() } else { super::config() };
            cluster.grow(1).await;
            if node == place {
                proxy.point_to(cluster.nodes[node].address.parse().unwrap());
                cluster.nodes[node].address = proxy.address.to_string();
            }
        }
        cluster.admin().await.set_balancer(false).await.unwrap();
        let table = cluster.create(TableSchema::new("t").family("f"), &[]).await;
        cluster.gather_on(place).await;
        table.put(put("r", "v")).await.unwrap();

        let old = cluster.id(place);
        proxy.cut();
        let has_left = || cluster.coordinator.members().iter().all(|member| member.id != old);
        as_time_passes(&cluster, &[place], "it left", has_left).await;
        assert_eq!(text(&table, "r").await.unwrap(), "v");
        assert_ne!(cluster.owners().await, [place]);
    }
}
