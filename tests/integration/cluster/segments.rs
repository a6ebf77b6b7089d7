//! Clusters whose logs are appended to, as on HDFS.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use minke::storage::disk::append::Appendable;
use minke::storage::disk::{Operation, SimulatedDisk, layout};
use minke::{Durability, Scan, Table};

use super::Cluster;
use super::crashes::doom;
use super::fencing::{batch, is_answered, replace_owner};
use crate::backup::{set_aside, verify};
use crate::faults::fail_on;
use crate::loss::{rows_or_damage, spoil, summary};
use crate::rig::{eventually, keys, put};
use crate::settle::ticks;

/// Three nodes, with the table `t` on node 1.
async fn appending() -> (Cluster, Table) {
    Cluster::on(SimulatedDisk::with_appends(), 3).await.and_table_on(1).await
}

fn segments_of(cluster: &Cluster, log: u64) -> Vec<String> {
    cluster.files("segment").into_iter().filter(|it| layout::log_of(it) == Some(log)).collect()
}

#[tokio::test]
async fn a_write_creates_no_file_and_survives_its_node() {
    let (mut cluster, table) = appending().await;
    let id = cluster.id(1);
    for row in 0..50u32 {
        table.put(put(row, "").durability(Durability::SyncWal)).await.unwrap();
    }
    assert_eq!((segments_of(&cluster, id).len(), cluster.log_of(id).len()), (1, 1));
    cluster.kill(1);
    assert_eq!(rows_or_damage(&table).await, Ok(50));
    eventually("only the seal was left", async || {
        segments_of(&cluster, id).is_empty() && cluster.log_of(id).len() == 1
    })
    .await;
}

#[tokio::test]
async fn only_fsync_wal_waits_for_a_sync_and_it_survives_a_power_cut() {
    for seed in 0..4 {
        let (mut cluster, table) = appending().await;
        let syncs = Arc::new(AtomicUsize::new(0));
        let counted = syncs.clone();
        cluster.nodes[1].disk.intercept(move |operation, _| {
            counted.fetch_add(usize::from(operation == Operation::Sync), SeqCst);
            Ok(())
        });
        for row in 0..20u32 {
            table.put(put(row, "")).await.unwrap();
        }
        assert!(syncs.load(SeqCst) >= 20);
        // A sync that fails breaks its segment, so these would never be acknowledged with one.
        fail_on(&cluster.nodes[1].disk, Operation::Sync, "segment");
        for row in 20..25u32 {
            table.put(put(row, "").durability(Durability::SyncWal)).await.unwrap();
        }
        cluster.halt(1);
        cluster.storage.cut_power_to_open_files(seed);
        cluster.coordinator.expire(cluster.id(1));
        assert!((20..=25).contains(&rows_or_damage(&table).await.unwrap()));
    }
}

#[tokio::test]
async fn a_failed_append_is_repeated_in_a_new_segment_and_counts_once() {
    for failing in [Operation::Write, Operation::Sync] {
        let (mut cluster, table) = appending().await;
        let (members, id) = (cluster.coordinator.members(), cluster.id(1));
        table.increment_column("r", "f", "n", 1).await.unwrap();
        let has_failed = AtomicBool::new(false);
        cluster.nodes[1].disk.intercept(move |operation, _| {
            match operation == Operation::Close
                || (operation == failing && !has_failed.swap(true, SeqCst))
            {
                true => Err(std::io::Error::other("a data node has failed")),
                false => Ok(()),
            }
        });
        assert_eq!(table.increment_column("r", "f", "n", 1).await, Ok(2));
        assert_eq!(segments_of(&cluster, id).len(), 2);
        assert_eq!(cluster.coordinator.members(), members);
        let broken = segments_of(&cluster, id).remove(0);
        let is_closed = async || cluster.storage.is_closed(&broken).unwrap();
        eventually("the node had the lease of its broken segment recovered", is_closed).await;
        cluster.kill(1);
        assert_eq!(table.increment_column("r", "f", "n", 1).await, Ok(3));
    }
}

#[tokio::test]
async fn a_deposed_server_acknowledges_no_append() {
    let (cluster, table) = appending().await;
    table.put(put("before", "")).await.unwrap();
    let region = cluster.regions().await[0].id;
    replace_owner(&cluster).await;
    for durability in [Durability::SyncWal, Durability::FsyncWal] {
        let late = batch(region, put("late", "").durability(durability));
        assert!(!is_answered(&cluster.ask(1, late).await));
    }
    assert_eq!(keys(&cluster.table().await, Scan::new()).await, ["before"]);
}

#[tokio::test]
async fn a_server_that_cannot_append_gives_up_its_regions() {
    let (cluster, table) = appending().await;
    table.increment_column("r", "f", "n", 1).await.unwrap();
    fail_on(&cluster.nodes[1].disk, Operation::Write, "segment");
    let writing = tokio::spawn(async move { table.increment_column("r", "f", "n", 1).await });
    let id = cluster.id(1);
    eventually("it left", async || {
        cluster.nodes[1].clock.advance(Duration::from_secs(1));
        cluster.coordinator.members().iter().all(|member| member.id != id)
    })
    .await;
    assert_eq!(writing.await.unwrap(), Ok(2));
}

#[tokio::test]
async fn full_segments_roll_and_go_once_their_records_are_flushed() {
    let (cluster, table) = appending().await;
    let (id, admin) = (cluster.id(1), cluster.admin().await);
    for row in 0..150u32 {
        table.put(put(row, vec![0; 1000])).await.unwrap();
    }
    assert!(segments_of(&cluster, id).len() >= 3);
    // This reads the open segment too.
    assert_eq!(summary(verify(&admin).await.faults), []);
    admin.flush("t").await.unwrap();
    eventually("one segment was left", async || segments_of(&cluster, id).len() == 1).await;
}

#[tokio::test]
async fn a_flushed_segment_stays_while_the_watermark_names_it() {
    let (cluster, table) = appending().await;
    let (id, admin) = (cluster.id(1), cluster.admin().await);
    table.put(put("r", "")).await.unwrap();
    ticks(20).await;
    fail_on(&cluster.nodes[1].disk, Operation::Create, "watermark");
    let named = segments_of(&cluster, id);
    admin.flush("t").await.unwrap();
    eventually("the log rolled", async || segments_of(&cluster, id) != named).await;
    ticks(20).await;
    assert_eq!(summary(verify(&admin).await.faults), []);
    cluster.nodes[1].disk.stop_intercepting();
    eventually("it went", async || !segments_of(&cluster, id).contains(&named[0])).await;
}

#[tokio::test]
async fn a_node_that_stops_closes_its_segment() {
    let (mut cluster, table) = appending().await;
    table.put(put("r", "")).await.unwrap();
    let id = cluster.id(1);
    // Or the master could close and delete the segment first.
    fail_on(&cluster.nodes[0].disk, Operation::RecoverLease, "segment");
    cluster.stop(1).await;
    let is_open = |name: &String| cluster.storage.is_closed(name).is_ok_and(|it| !it);
    assert_eq!(segments_of(&cluster, id).into_iter().find(is_open), None);
    assert_eq!(rows_or_damage(&table).await, Ok(1));
}

#[tokio::test]
async fn a_damaged_segment_closes_its_region_until_it_is_set_aside() {
    let (mut cluster, table) = appending().await;
    for row in 0..20u32 {
        table.put(put(row, "")).await.unwrap();
    }
    let (id, admin) = (cluster.id(1), cluster.admin().await);
    cluster.halt(1);
    let name = segments_of(&cluster, id).remove(0);
    cluster.storage.recover_lease(&name).unwrap();
    spoil(&cluster.storage, &name, |mut bytes| {
        // In the first record, which follows the head.
        bytes[520] ^= 1;
        Some(bytes)
    });
    cluster.coordinator.expire(id);
    assert_eq!(rows_or_damage(&table).await, Err(name.clone()));
    assert_eq!(summary(verify(&admin).await.faults), [(name.clone(), vec!["t".to_owned()])]);
    set_aside(&admin, &name).await.unwrap();
    assert_eq!(rows_or_damage(&table).await, Ok(19));
    assert_eq!(summary(verify(&admin).await.faults), []);
}

#[tokio::test]
async fn an_heir_or_the_master_dies_while_it_takes_the_segments_over() {
    for victim in [0, 2] {
        for step in 0.. {
            let (mut cluster, table) = appending().await;
            cluster.admin().await.split_table_at("t", "m").await.unwrap();
            cluster.gather_on(1).await;
            for row in ["a", "z"] {
                table.increment_column(row, "f", "n", 1).await.unwrap();
            }
            let (dead, mut is_cut) = (cluster.id(1), doom(&cluster, victim, step));
            cluster.kill(1);
            let is_over = async || segments_of(&cluster, dead).is_empty();
            let was_cut = tokio::select! {
                () = eventually("the takeover ended", is_over) => is_cut.try_recv().is_ok(),
                _ = is_cut.recv() => true,
            };
            cluster.kill(victim);
            for row in ["a", "z"] {
                assert_eq!(table.increment_column(row, "f", "n", 1).await, Ok(2), "step {step}");
            }
            if !was_cut {
                assert!(step > 3);
                break;
            }
        }
    }
}
