//! A node dies before, and just after, each of its writes to storage during an operation.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use minke::storage::disk::Operation;
use minke::{Admin, Delete, Scan, Table, TableSchema};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Cluster;
use crate::rig::{keys, put};

const MASTER: usize = 0;
const OWNER: usize = 1;
const OTHER: usize = 2;

/// Two regions on the owner, each with two files and more in the log.
async fn prepared() -> (Cluster, Table) {
    let cluster = Cluster::of(3).await;
    let table = cluster.create(TableSchema::new("t").family("f").family("g"), &["m"]).await;
    cluster.gather_on(OWNER).await;
    for rows in [["a", "gone", "z"], ["b", "h", "y"], ["c", "i", "x"]] {
        cluster.admin().await.flush("t").await.unwrap();
        table.batch(rows.map(|row| put(row, row).cell("g", "", row))).await;
        table.increment_column("n", "f", "n", 1).await.unwrap();
    }
    table.delete(Delete::row("gone")).await.unwrap();
    (cluster, table)
}

/// Cuts a node off from storage at its write number `step`, and says when it has.
pub fn doom(cluster: &Cluster, node: usize, step: usize) -> UnboundedReceiver<()> {
    let (disk, left) = (cluster.nodes[node].disk.clone(), AtomicUsize::new(step));
    let (cut, is_cut) = unbounded_channel();
    cluster.nodes[node].disk.intercept(move |operation, _| {
        let is_write =
            matches!(operation, Operation::Create | Operation::Created | Operation::Delete);
        if is_write && left.fetch_sub(1, SeqCst) == 0 {
            disk.switch(false);
            let _ = cut.send(());
        }
        Ok(())
    });
    is_cut
}

async fn check_whole(cluster: &Cluster, table: &Table, regions: usize, step: usize) {
    let rows = ["a", "b", "c", "h", "i", "x", "y", "z"];
    assert_eq!(keys(table, Scan::new().family("g")).await, rows, "step {step}");
    assert_eq!(table.increment_column("n", "f", "n", 1).await, Ok(4), "step {step}");
    assert_eq!(cluster.owners().await.len(), regions, "step {step}");
    cluster.until_tidy().await;
    assert_eq!(keys(table, Scan::new().column("f", "q")).await, rows, "step {step}");
}

/// The client's call must succeed, and take effect once, whoever finishes it.
async fn at_every_crash_point(
    victim: usize,
    regions: usize,
    operation: impl AsyncFn(&Admin, [u64; 2], &str),
) {
    at_every_crash_point_between(victim, regions, async |_| {}, operation, async |_| {}).await;
}

async fn at_every_crash_point_between(
    victim: usize,
    regions: usize,
    prelude: impl AsyncFn(&Admin),
    operation: impl AsyncFn(&Admin, [u64; 2], &str),
    sequel: impl AsyncFn(&Admin),
) {
    for step in 0.. {
        let (mut cluster, table) = prepared().await;
        let admin = cluster.admin().await;
        prelude(&admin).await;
        let ids = cluster.regions().await;
        let other = cluster.nodes[OTHER].address.clone();
        let mut is_cut = doom(&cluster, victim, step);
        let mut operating = std::pin::pin!(operation(&admin, [ids[0].id, ids[1].id], &other));
        let is_done = tokio::select! {
            () = &mut operating => true,
            _ = is_cut.recv() => false,
        };
        cluster.nodes[victim].disk.stop_intercepting();
        let was_cut = !is_done || is_cut.try_recv().is_ok();
        cluster.kill(victim);
        if !is_done {
            operating.await;
        }
        sequel(&admin).await;
        check_whole(&cluster, &table, regions, step).await;
        if !was_cut {
            return assert!(step > 1, "the operation wrote nothing");
        }
    }
}

async fn split(admin: &Admin, _: [u64; 2], _: &str) {
    admin.split_table_at("t", "d").await.unwrap();
}

async fn merge(admin: &Admin, ids: [u64; 2], _: &str) {
    admin.merge_regions(&ids).await.unwrap();
}

async fn relocate(admin: &Admin, ids: [u64; 2], to: &str) {
    match admin.move_region(ids[0], Some(to)).await {
        Err(minke::Error::Invalid(cause)) => {
            assert!(cause.starts_with("no live server"), "{cause}")
        }
        moved => moved.unwrap(),
    }
}

#[tokio::test]
async fn the_owner_dies_in_a_flush() {
    at_every_crash_point(OWNER, 2, async |admin, _, _| admin.flush("t").await.unwrap()).await;
}

#[tokio::test]
async fn the_owner_dies_in_a_compaction() {
    at_every_crash_point(OWNER, 2, async |admin, _, _| admin.major_compact("t").await.unwrap())
        .await;
}

#[tokio::test]
async fn the_owner_or_the_master_dies_in_a_split() {
    at_every_crash_point(OWNER, 3, split).await;
    at_every_crash_point(MASTER, 3, split).await;
}

#[tokio::test]
async fn the_owner_or_the_master_dies_in_a_merge() {
    at_every_crash_point(OWNER, 1, merge).await;
    at_every_crash_point(MASTER, 1, merge).await;
}

#[tokio::test]
async fn either_owner_or_the_master_dies_in_a_move() {
    for victim in [OWNER, OTHER, MASTER] {
        at_every_crash_point(victim, 2, relocate).await;
    }
}

#[tokio::test]
async fn the_owner_or_the_master_dies_in_a_snapshot() {
    for victim in [OWNER, MASTER] {
        at_every_crash_point_between(
            victim,
            2,
            async |_| {},
            async |admin, _, _| admin.snapshot("t", "s").await.unwrap(),
            async |admin| {
                admin.major_compact("t").await.and(admin.truncate_table("t", false).await).unwrap();
                admin.disable_table("t").await.and(admin.restore_snapshot("s").await).unwrap();
                admin.enable_table("t").await.and(admin.delete_snapshot("s").await).unwrap();
            },
        )
        .await;
    }
}

#[tokio::test]
async fn the_master_dies_in_a_restore_or_in_the_deletion_of_its_snapshot() {
    let prelude = async |admin: &Admin| admin.snapshot("t", "s").await.unwrap();
    let operation = async |admin: &Admin, _: [u64; 2], _: &str| {
        admin.disable_table("t").await.and(admin.restore_snapshot("s").await).unwrap();
        admin.delete_snapshot("s").await.unwrap();
    };
    let sequel = async |admin: &Admin| admin.enable_table("t").await.unwrap();
    at_every_crash_point_between(MASTER, 2, prelude, operation, sequel).await;
}

#[tokio::test]
async fn the_master_dies_in_a_change_of_schema() {
    at_every_crash_point(MASTER, 2, async |admin, _, _| {
        admin.create_split_table(TableSchema::new("u").family("f"), &["k"]).await.unwrap();
        admin.disable_table("u").await.unwrap();
        admin.drop_table("u").await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn an_heir_or_the_master_dies_in_a_takeover() {
    for victim in [OTHER, MASTER] {
        for step in 0.. {
            let (mut cluster, table) = prepared().await;
            let (dead, mut is_cut) = (cluster.id(OWNER), doom(&cluster, victim, step));
            cluster.kill(OWNER);
            // A takeover ends when nothing but seals are left of the log.
            let is_over = async || cluster.log_of(dead).len() == 1;
            let was_cut = tokio::select! {
                () = crate::rig::eventually("the takeover ended", is_over) => is_cut.try_recv().is_ok(),
                _ = is_cut.recv() => true,
            };
            cluster.kill(victim);
            check_whole(&cluster, &table, 2, step).await;
            if !was_cut {
                assert!(step > 6);
                break;
            }
        }
    }
}
