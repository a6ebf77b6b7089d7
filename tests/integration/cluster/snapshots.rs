//! Snapshots and backups of a cluster. Their crash points are with those of other operations.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use minke::TableSchema;
use minke::storage::disk::SimulatedDisk;

use super::Cluster;
use crate::backup::{archive, restore, restore_table, take, verify};
use crate::rig::{self, Rig, eventually, put};
use crate::snapshots::{Load, contents, contents_of_snapshot, shuffle};

#[tokio::test]
async fn no_order_of_snapshots_clones_splits_and_deaths_loses_or_leaks_a_file() {
    for seed in 10..12 {
        let (mut cluster, mut oldest) = (Cluster::of(2).await, 0);
        shuffle(seed, async |is_killed| {
            if is_killed {
                cluster.grow(1).await;
                cluster.kill(oldest);
                oldest += 1;
                cluster.until_enrolled().await;
            }
            cluster.connect_with(<_>::default()).await
        })
        .await;
        eventually("all was gone", async || cluster.files("store").is_empty()).await;
    }
}

#[tokio::test]
async fn a_disabled_table_has_snapshots_too() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let connection = cluster.connect_with(<_>::default()).await;
    let admin = connection.admin();
    table.put(put("r", "v")).await.unwrap();
    admin.disable_table("t").await.unwrap();
    admin.snapshot("t", "one").await.and(admin.snapshot("t", "two").await).unwrap();
    admin.restore_snapshot("one").await.and(admin.snapshot("t", "three").await).unwrap();
    assert_eq!(admin.is_table_disabled("t").await, Ok(true));
    assert_eq!(contents_of_snapshot(&connection, "three").await["r"], "v");
}

#[tokio::test]
async fn a_backup_under_load_outlasts_the_master_and_restores_to_a_cluster_or_one_server() {
    let mut cluster = Cluster::of(3).await;
    let table = cluster.create(Load::schema(), &["1", "2", "3"]).await;
    let (admin, backups) = (cluster.admin().await, SimulatedDisk::default().share());
    admin.create_index("t", "f", "q").await.unwrap();
    let load = Load::start(&table);
    let acknowledged = load.progress().await;

    let gate = crate::backup::hold_uploads(&backups);
    let taking = tokio::spawn(take(admin.clone(), archive(&backups)));
    gate.reached().await;
    cluster.kill(0);
    load.progress().await;
    admin.major_compact("t").await.unwrap();
    drop(gate);
    taking.await.unwrap().unwrap();
    load.stop().await;
    assert_eq!(verify(&admin).await.faults.len(), 0);
    cluster.until_enrolled().await;

    let alone = SimulatedDisk::default();
    restore(&backups, 1, &alone).unwrap();
    Load::check(&Rig::on(alone, rig::config()).await.unwrap().table(), acknowledged).await;
    let mut other = Cluster::empty();
    restore(&backups, 1, &other.storage.share()).unwrap();
    other.grow(2).await;
    Load::check(&other.table().await, acknowledged).await;
}

#[tokio::test]
async fn a_backup_of_one_server_restores_to_a_cluster() {
    let (rig, backups) = (Rig::new().await, SimulatedDisk::default().share());
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &["m"]).await.unwrap();
    rig.table().batch(["a", "z"].map(|row| put(row, row))).await;
    take(rig.admin(), archive(&backups)).await.unwrap();
    let mut cluster = Cluster::empty();
    restore(&backups, 1, &cluster.storage.share()).unwrap();
    cluster.grow(2).await;
    assert_eq!(contents(&cluster.table().await).await, contents(&rig.table()).await);
    cluster.until_tidy().await;
}

#[tokio::test]
async fn a_table_is_restored_although_the_master_dies_at_any_of_its_writes() {
    let (rig, backups) = (Rig::new().await, SimulatedDisk::default().share());
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &["m"]).await.unwrap();
    rig.table().batch(["a", "z"].map(|row| put(row, row))).await;
    take(rig.admin(), archive(&backups)).await.unwrap();
    for step in 0.. {
        let (mut cluster, table) = Cluster::with_table_on(1).await;
        table.put(put("replaced", "v")).await.unwrap();
        // An open region may write as it closes, which only the master's hourly survey would find.
        cluster.admin().await.disable_table("t").await.unwrap();
        let (admin, mut is_cut) = (cluster.admin().await, super::crashes::doom(&cluster, 0, step));
        let mut restoring = std::pin::pin!(restore_table(admin, &backups, "t"));
        let is_over = tokio::select! {
            restored = &mut restoring => restored.map(|()| true).unwrap(),
            _ = is_cut.recv() => false,
        };
        cluster.nodes[0].disk.stop_intercepting();
        cluster.kill(0);
        if !is_over {
            restoring.await.unwrap();
        }
        cluster.admin().await.enable_table("t").await.unwrap();
        assert_eq!(contents(&table).await, contents(&rig.table()).await, "step {step}");
        cluster.until_tidy().await;
        assert_eq!(cluster.files("part"), [""; 0], "step {step}");
        if is_over {
            return assert!(step > 8, "the master wrote too little");
        }
    }
}

#[tokio::test]
async fn a_damaged_file_is_replaced_or_set_aside() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let (admin, backups) = (cluster.admin().await, SimulatedDisk::default().share());
    table.put(put("r", "v")).await.unwrap();
    take(admin.clone(), archive(&backups)).await.unwrap();
    let file = cluster.files("store").remove(0);
    crate::backup::flip(&cluster.storage, &file, 3);
    crate::backup::repair_file(&admin, &backups, &file).await.unwrap();
    assert_eq!(contents(&table).await["r"], "v");

    crate::backup::flip(&cluster.storage, &file, 3);
    crate::backup::set_aside(&admin, &file).await.unwrap();
    assert_eq!(contents(&table).await.len(), 0);
    assert_eq!(verify(&admin).await.faults.len(), 0);
}

#[tokio::test]
async fn the_manifest_of_a_disabled_table_is_not_read_at_every_collection() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let admin = cluster.admin().await;
    table.put(put("r", "v")).await.unwrap();
    take(admin.clone(), archive(&SimulatedDisk::default().share())).await.unwrap();
    let folder = format!("regions/{}", cluster.regions().await[0].id);
    admin.disable_table("t").await.unwrap();
    let reads = Arc::new(AtomicUsize::new(0));
    let counted = reads.clone();
    cluster.nodes[0].disk.intercept(move |_, name| {
        counted.fetch_add((name == folder).into(), SeqCst);
        Ok(())
    });
    for _ in 0..5 {
        admin.create_table(TableSchema::new("u").family("f")).await.unwrap();
        admin.disable_table("u").await.and(admin.drop_table("u").await).unwrap();
    }
    assert!(reads.load(SeqCst) <= 2, "{reads:?}");
    admin.enable_table("t").await.unwrap();
    assert_eq!(contents(&table).await["r"], "v");
    cluster.until_tidy().await;
}

#[tokio::test]
async fn verify_finds_a_gap_in_a_log() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    for row in ["a", "b", "c", "d"] {
        table.put(put(row, "v")).await.unwrap();
    }
    let (admin, log) = (cluster.admin().await, cluster.log_of(cluster.id(1)));
    assert_eq!(verify(&admin).await.faults.len(), 0);
    let name = &log[log.len() - 3];
    minke::storage::disk::Disk::delete(&cluster.storage, name).unwrap();
    assert_eq!(&verify(&admin).await.faults[0].file, name);
}
