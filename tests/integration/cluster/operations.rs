//! Moves, balancing, server groups and restarts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use minke::catalog::Catalog;
use minke::storage::disk::Operation;
use minke::{ClientOptions, Error, Get, Scan, TableSchema};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Cluster;
use crate::faults::Gate;
use crate::rig::{eventually, keys, noise, put, text};
use crate::settle::{settle, stays_pending, ticks};

fn counts(owners: &[usize], nodes: usize) -> Vec<usize> {
    (0..nodes).map(|node| owners.iter().filter(|owner| **owner == node).count()).collect()
}

#[tokio::test]
async fn a_move_flushes_while_the_region_serves_and_seals_no_log() {
    let mut cluster = Cluster::empty();
    cluster.config.flush_size = 128 << 20;
    cluster.grow(2).await;
    cluster.admin().await.set_balancer(false).await.unwrap();
    let table = cluster.create(TableSchema::new("t").family("f"), &[]).await;
    cluster.gather_on(0).await;
    table.put(put("large", noise(1, 3 << 20))).await.unwrap();
    let (members, gate) = (
        cluster.coordinator.members(),
        Gate::on_disk(&cluster.nodes[0].disk, Operation::Create, "store"),
    );
    tokio::join!(cluster.gather_on(1), async {
        gate.reached().await;
        table.put(put("meanwhile", "")).await.unwrap();
        drop(gate);
    });
    assert_eq!((cluster.owners().await, cluster.files("store").len()), (vec![1], 2));
    assert_eq!(keys(&table, Scan::new()).await, ["large", "meanwhile"]);
    cluster.gather_on(0).await;
    table.put(put("back", "")).await.unwrap();
    assert_eq!(cluster.coordinator.members(), members);
}

#[tokio::test]
async fn a_region_that_cannot_flush_is_not_moved_and_serves_on() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "v")).await.unwrap();
    crate::faults::fail_on(&cluster.nodes[1].disk, Operation::Create, "store");
    let brief = ClientOptions::default().operation_timeout(Duration::from_millis(300));
    let (admin, region) =
        (cluster.connect_with(brief).await.admin(), cluster.regions().await[0].id);
    assert!(admin.move_region(region, None).await.is_err());
    assert_eq!(text(&table, "r").await.unwrap(), "v");
    assert_eq!(cluster.owners().await, [1]);
}

#[tokio::test]
async fn a_region_stays_closed_while_storage_may_hold_its_split() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    let (disk, admin) = (cluster.nodes[0].disk.clone(), cluster.admin().await);
    let (cut, mut is_cut) = tokio::sync::mpsc::unbounded_channel();
    cluster.nodes[0].disk.intercept(move |operation, name| {
        if operation == Operation::Created && name.ends_with("catalog") {
            disk.switch(false);
            let _ = cut.send(());
        }
        Ok(())
    });
    let splitting = tokio::spawn(async move { admin.split_table_at("t", "m").await });
    is_cut.recv().await;
    let writer = table.clone();
    let writing = tokio::spawn(async move { writer.put(put("r", "v")).await });
    assert!(stays_pending(&writing).await);
    cluster.kill(0);
    splitting.await.unwrap().and(writing.await.unwrap()).unwrap();
    assert_eq!(text(&table, "r").await.unwrap(), "v");
    assert_eq!(cluster.owners().await, [1, 1]);
}

#[tokio::test]
async fn a_row_lock_lasts_through_a_split_a_move_and_a_merge() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let (lock, admin) =
        (table.lock_row("r", Duration::from_secs(60)).await.unwrap(), cluster.admin().await);
    admin.split_table_at("t", "m").await.unwrap();
    admin.move_region(cluster.regions().await[1].id, None).await.unwrap();
    let ids: Vec<_> = cluster.regions().await.iter().map(|region| region.id).collect();
    admin.merge_regions(&ids).await.unwrap();
    lock.table().put(put("r", "holder")).await.unwrap();
    let brief = ClientOptions::default().operation_timeout(Duration::from_millis(500));
    let other = cluster.connect_with(brief).await.table("t");
    assert_eq!(other.put(put("r", "other")).await, Err(Error::RowLocked("r".into())));
}

#[tokio::test]
async fn a_rolling_restart_hands_regions_over_and_fails_no_request() {
    let mut cluster = Cluster::of(3).await;
    let table = cluster.create(TableSchema::new("t").family("f"), &["b", "c", "d", "e"]).await;
    let is_over = Arc::new(AtomicBool::new(false));
    let (writer, stop) = (table.clone(), is_over.clone());
    let writing = tokio::spawn(async move {
        for count in (1..).take_while(|_| !stop.load(SeqCst)) {
            for row in ["a", "b", "c", "d", "e"] {
                assert_eq!(writer.increment_column(row, "f", "n", 1).await, Ok(count));
            }
        }
    });
    for node in 0..3 {
        let id = cluster.id(node);
        cluster.stop(node).await;
        let catalog = Catalog::read(&cluster.storage.share());
        assert!(catalog.map_or(true, |it| it.entries().all(|region| region.owner != id)));
        cluster.grow(1).await;
    }
    is_over.store(true, SeqCst);
    writing.await.unwrap();
    assert!(cluster.owners().await.iter().all(|owner| *owner >= 3));
}

#[tokio::test]
async fn the_balancer_evens_out_counts_once_it_is_on() {
    let cluster = Cluster::of(3).await;
    cluster.create(TableSchema::new("t").family("f"), &["1", "2", "3", "4", "5"]).await;
    assert_eq!(counts(&cluster.owners().await, 3), [2, 2, 2]);
    cluster.gather_on(0).await;
    let admin = cluster.admin().await;
    assert_eq!(admin.balance().await, Ok(4));
    assert_eq!(admin.balance().await, Ok(0));

    cluster.gather_on(1).await;
    // The master looks at the balance every 30 ticks.
    ticks(40).await;
    assert_eq!(counts(&cluster.owners().await, 3), [0, 6, 0]);
    assert_eq!(admin.set_balancer(true).await, Ok(false));
    eventually("it balanced", async || counts(&cluster.owners().await, 3) == [2, 2, 2]).await;
}

#[tokio::test]
async fn the_balancer_parts_regions_that_are_large_or_busy() {
    for is_busy in [false, true] {
        let cluster = Cluster::of(2).await;
        let table = cluster.create(TableSchema::new("t").family("f"), &["b", "c", "d"]).await;
        let admin = cluster.admin().await;
        for (region, node) in cluster.regions().await.iter().zip([0, 0, 1, 1]) {
            admin.move_region(region.id, Some(&cluster.nodes[node].address)).await.unwrap();
        }
        if is_busy {
            eventually("the load showed", async || {
                table.batch((0..4000).map(|at| Get::new(["a", "b"][at % 2]))).await;
                cluster.nodes[0].clock.advance(Duration::from_secs(1));
                cluster.regions().await[..2].iter().all(|it| it.requests_per_second > 1000)
            })
            .await;
        } else {
            table.batch(["a", "b"].map(|row| put(row, noise(1, 1 << 20)))).await;
        }
        assert_ne!(admin.balance().await, Ok(0));
        let owners = cluster.owners().await;
        assert_ne!(owners[0], owners[1]);
    }
}

#[tokio::test]
async fn a_namespace_is_kept_on_its_group_while_that_has_a_server() {
    let mut cluster = Cluster::of(3).await;
    cluster.create(TableSchema::new("t").family("f"), &["b", "c"]).await;
    let (admin, address) = (cluster.admin().await, cluster.nodes[2].address.clone());
    admin.add_server_group("fast").await.unwrap();
    admin.move_servers_to_group("fast", &[&address]).await.unwrap();
    eventually("others left the group", async || !cluster.owners().await.contains(&2)).await;
    let refused = admin.move_region(cluster.regions().await[0].id, Some(&address)).await;
    assert!(refused.unwrap_err().to_string().contains("belongs in server group 'default'"));

    admin.move_namespaces_to_group("fast", &["default"]).await.unwrap();
    eventually("it went there", async || cluster.owners().await == [2, 2, 2]).await;
    assert!(admin.remove_server_group("fast").await.is_err());
    cluster.kill(2);
    eventually("it was served elsewhere", async || !cluster.owners().await.contains(&2)).await;
    cluster.grow(1).await;
    admin.move_servers_to_group("fast", &[&cluster.nodes[3].address]).await.unwrap();
    eventually("it went back", async || cluster.owners().await == [3, 3, 3]).await;
}

#[tokio::test]
async fn every_node_knows_of_a_change_once_it_has_returned() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("old", "")).await.unwrap();
    let gate = Gate::on_disk(&cluster.nodes[1].disk, Operation::Read, "catalog");
    let admin = cluster.admin().await;
    let truncating = tokio::spawn(async move { admin.truncate_table("t", false).await });
    gate.reached().await;
    assert!(stays_pending(&truncating).await);
    drop(gate);
    truncating.await.unwrap().unwrap();
    table.put(put("new", "")).await.unwrap();
    assert_eq!(keys(&cluster.table().await, Scan::new()).await, ["new"]);
}

#[tokio::test]
async fn an_idle_cluster_writes_nothing() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "")).await.unwrap();
    cluster.admin().await.set_balancer(true).await.unwrap();
    cluster.until_tidy().await;
    settle().await;
    let writes = Arc::new(AtomicUsize::new(0));
    for node in &cluster.nodes {
        let writes = writes.clone();
        node.disk.intercept(move |operation, _| {
            writes.fetch_add(
                matches!(operation, Operation::Create | Operation::Delete).into(),
                SeqCst,
            );
            Ok(())
        });
    }
    for _ in 0..50 {
        cluster.nodes.iter().for_each(|node| node.clock.advance(Duration::from_secs(1)));
        ticks(2).await;
    }
    assert_eq!(writes.load(SeqCst), 0);
}

#[tokio::test]
async fn a_split_among_many_regions_writes_a_small_delta_that_a_new_master_reads() {
    let mut cluster = Cluster::of(3).await;
    let splits: Vec<_> = (1..400).map(|at| format!("{at:03}")).collect();
    let admin = cluster.admin().await;
    admin.create_split_table(TableSchema::new("t").family("f"), &splits).await.unwrap();
    let mut checkpoints = 0;
    for at in 0..30 {
        admin.split_table_at("t", format!("{at:03}x")).await.unwrap();
        let (files, newest) = (cluster.storage.files(), cluster.files("catalog").pop().unwrap());
        checkpoints += usize::from(files[&newest].len() > 2000);
    }
    assert!((1..=2).contains(&checkpoints), "{checkpoints}");
    assert!((2..25).contains(&cluster.files("catalog").len()));
    let before = admin.describe_table("t").await.unwrap();
    cluster.kill(0);
    cluster.until_enrolled().await;
    assert_eq!(cluster.owners().await.len(), 430);
    assert_eq!(admin.describe_table("t").await.unwrap(), before);
}

#[tokio::test]
async fn a_node_that_stops_answers_each_thrift_increment_that_another_node_applies() {
    /// In the compact protocol, adds 1 to f:n of the row "a".
    const INCREMENT: &[u8] =
        b"\x82\x21\x01\x0fatomicIncrement\x18\x01t\x18\x01a\x18\x03f:n\x16\x02\0";
    let mut cluster = Cluster::of(1).await;
    let table = cluster.create(TableSchema::new("t").family("f"), &[]).await;
    crate::hbase_wire::on_free_ports(&mut cluster.config);
    let answered = AtomicUsize::new(0);
    for node in 1..=5 {
        cluster.grow(1).await;
        let address = cluster.nodes[node].server.as_ref().unwrap().thrift_address().unwrap();
        let count_up = async |_| -> std::io::Result<()> {
            let (mut socket, mut reply) = (TcpStream::connect(address).await?, [0; 200]);
            loop {
                socket.write_all(INCREMENT).await?;
                // After the name comes the first field, which is a number unless the call failed.
                if socket.read(&mut reply).await? == 0 || reply[19] != 0x06 {
                    return Ok(());
                }
                answered.fetch_add(1, SeqCst);
            }
        };
        let before = answered.load(SeqCst);
        let stopping = async {
            eventually("they count", async || answered.load(SeqCst) > before + 50).await;
            cluster.stop(node).await;
        };
        tokio::join!(futures::future::join_all((0..8).map(count_up)), stopping);
        let applied = table.increment_column("a", "f", "n", 0).await.unwrap();
        assert_eq!(applied as usize, answered.load(SeqCst));
    }
}
