//! Flushes, compactions and log trimming happen with no command.

use minke::{Delete, FamilySchema, Get, Put, Scan, TableSchema};

use crate::rig::{Ending, Rig, eventually, keys, noise, put};
use crate::settle::settle;

const HOUR: u64 = 3_600_000;

fn is_on_disk(rig: &Rig, bytes: &[u8]) -> bool {
    rig.disk.files().values().any(|file| file.windows(bytes.len()).any(|it| it == bytes))
}

#[tokio::test]
async fn a_memstore_flushes_by_size_and_files_merge_at_the_threshold() {
    let rig =
        Rig::with(|config| (config.flush_size, config.compaction_threshold) = (64 << 10, 4)).await;
    let table = rig.create("f").await;
    for (row, files) in [(0u32, 1), (1, 2), (2, 3), (3, 1)] {
        table.put(put(row, noise(row.into(), 64 << 10))).await.unwrap();
        eventually("the count of files is right", async || {
            let status = rig.admin().status().await.unwrap();
            (status.store_files, status.memstore_bytes) == (files, 0)
        })
        .await;
    }
    eventually("the inputs are deleted", async || rig.files("store").len() == 1).await;
}

#[tokio::test]
async fn a_memstore_flushes_by_age_and_its_log_goes() {
    let rig = Rig::new().await;
    rig.create("f").await.put(put("r", "")).await.unwrap();
    rig.advance(HOUR - 1);
    settle().await;
    assert_eq!((rig.files("store").len(), rig.files(".log").len()), (0, 1));
    rig.advance(1);
    eventually("only a store file is left", async || {
        (rig.files("store").len(), rig.files(".log").len()) == (1, 0)
    })
    .await;
}

#[tokio::test]
async fn rewriting_one_cell_does_not_grow_the_log_for_ever() {
    let mut rig =
        Rig::with(|config| (config.memory, config.flush_size) = (16 << 20, 4 << 20)).await;
    let table = rig.create("f").await;
    rig.admin().create_table(TableSchema::new("quiet").family("f")).await.unwrap();
    rig.connection.table("quiet").put(put("r", "")).await.unwrap();
    for _ in 0..150 {
        table.put(put("r", vec![1; 200_000])).await.unwrap();
    }
    eventually("the log is under its limit", async || rig.files(".log").len() <= 14).await;
    rig.restart(Ending::PowerCut(0)).await;
    assert_eq!(keys(&rig.connection.table("quiet"), Scan::new()).await, ["r"]);
}

#[tokio::test]
async fn expired_data_leaves_the_disk() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").ttl_seconds(7200)).await;
    table.put(put("r", noise(1, 64))).await.unwrap();
    rig.advance(HOUR);
    eventually("it is flushed", async || rig.files("store").len() == 1).await;
    rig.advance(HOUR + 1);
    eventually("it is gone", async || !is_on_disk(&rig, &noise(1, 64))).await;
}

#[tokio::test]
async fn deleted_data_leaves_the_disk_at_once_if_it_is_much_and_otherwise_within_a_week() {
    for (deleted, wait) in [(90u32, 0), (1, 7 * 24 * HOUR)] {
        let rig = Rig::new().await;
        let table = rig.create("f").await;
        table.batch((0..100u32).map(|row| put(row, noise(row.into(), 64)))).await;
        rig.flush().await;
        table.batch((0..deleted).map(Delete::row)).await;
        rig.advance(HOUR);
        eventually("the deletes are flushed", async || rig.files(".log").is_empty()).await;
        rig.advance(wait);
        eventually("the row is gone", async || !is_on_disk(&rig, &noise(0, 64))).await;
        assert!(is_on_disk(&rig, &noise(99, 64)));
        assert_eq!(keys(&table, Scan::new()).await.len() as u32, 100 - deleted);
    }
}

/// Too few are deleted for their share to start a compaction, and they are not even flushed.
#[tokio::test]
async fn tombstones_go_once_they_keep_slowing_reads() {
    let rig = Rig::with(|config| config.flush_size = 4 << 20).await;
    let table = rig.create("f").await;
    table.batch((0..2000u32).map(|row| put(row, ""))).await;
    table.put((0..2000u32).fold(Put::new("wide"), |put, at| put.cell("f", at, ""))).await.unwrap();
    rig.flush().await;
    let is_flushed = async || rig.admin().status().await.unwrap().memstore_bytes == 0;
    let rows_read = async |first: u32| {
        let mut scan = table.scan(Scan::new().start(first).limit(1));
        assert_eq!(scan.next_row().await.unwrap().unwrap().key(), 200u32.to_be_bytes());
        scan.metrics().rows_read
    };

    table.batch((0..200u32).map(Delete::row)).await;
    for _ in 0..100 {
        assert_eq!(rows_read(150).await, 51);
    }
    assert_eq!(rows_read(0).await, 201);
    settle().await;
    assert!(!is_flushed().await, "reads that pass few, or pass many once, change nothing");
    eventually("the rows are gone", async || rows_read(0).await == 1).await;

    let delete = (0..200u32).fold(Delete::new("wide"), |delete, at| delete.column("f", at));
    table.delete(delete).await.unwrap();
    eventually("the columns are gone", async || {
        let row = table.get(Get::new("wide")).await.unwrap().unwrap();
        assert_eq!(row.cells().count(), 1800);
        is_flushed().await && rig.files("store").len() == 1
    })
    .await;
}

#[tokio::test]
async fn dropping_an_expired_file_revives_nothing_that_it_hid() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").ttl_seconds(10)).await;
    let lasting = |row: u32| minke::Put::new(row).cell_at("f", "q", 2 * crate::rig::EPOCH, "");
    table.batch((0..100).map(lasting)).await;
    rig.flush().await;
    table.delete(Delete::row_up_to(0u32, 3 * crate::rig::EPOCH)).await.unwrap();
    table.put(put("expiring", noise(1, 64))).await.unwrap();
    rig.flush().await;
    rig.advance(11_000);
    eventually("the newer file is rewritten", async || !is_on_disk(&rig, &noise(1, 64))).await;
    assert_eq!(keys(&table, Scan::new()).await.len(), 99);
}

#[tokio::test]
async fn versions_that_min_versions_protects_are_not_rewritten_over_and_over() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").min_versions(1).ttl_seconds(1)).await;
    table.put(put("r", "")).await.unwrap();
    rig.flush().await;
    let files = rig.files("store");
    rig.advance(1000 * HOUR);
    settle().await;
    assert_eq!(rig.files("store"), files);
    assert_eq!(keys(&table, Scan::new()).await, ["r"]);
}

#[tokio::test]
async fn an_outcome_kept_for_retries_leaves_the_disk_with_its_row() {
    let mut rig = Rig::new().await;
    let table = rig.create("f").await;
    table.append(minke::Append::new("r").column("f", "q", noise(1, 64))).await.unwrap();
    rig.server().connect().await.unwrap().table("t").delete(Delete::row("r")).await.unwrap();
    rig.stop(Ending::Clean);
    assert!(is_on_disk(&rig, &noise(1, 64)));
    rig.advance(HOUR);
    rig.start().await;
    rig.stop(Ending::Clean);
    assert!(!is_on_disk(&rig, &noise(1, 64)));
}

#[tokio::test]
async fn a_cell_with_its_own_ttl_leaves_the_disk() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("r", noise(1, 64)).ttl(std::time::Duration::from_secs(1))).await.unwrap();
    rig.flush().await;
    assert_eq!(rig.files("store").len(), 1);
    rig.advance(1001);
    eventually("no file is left", async || rig.files("store").is_empty()).await;
}
