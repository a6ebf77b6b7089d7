//! Back-pressure, and what the block cache keeps.

use std::time::Duration;

use minke::storage::disk::Operation;
use minke::{
    BloomFilter, ClientOptions, Connection, Error, FamilySchema, Get, Put, Scan, TableSchema,
};

use crate::faults::Gate;
use crate::rig::{Ending, Rig, eventually, keys, noise, put};
use crate::settle::{stays_pending, ticks};

const BUDGET: usize = 16 << 20;

#[tokio::test]
async fn writes_get_busy_when_flushes_fall_behind_and_go_on_when_they_catch_up() {
    let rig = Rig::with(|config| (config.memory, config.flush_size) = (BUDGET, 1 << 30)).await;
    rig.create("f").await;
    let gate = Gate::on(&rig, Operation::Create, "store");
    let options = ClientOptions::default().operation_timeout(Duration::from_secs(3));
    let table = Connection::connect_with(rig.server().address(), options).await.unwrap().table("t");
    let mut written = 0u32;
    let error = loop {
        match table.put(put(written, vec![0; 100_000])).await {
            Ok(()) => written += 1,
            Err(error) => break error,
        }
        assert!((written as usize) < BUDGET / 100_000, "nothing held the writes back");
    };
    assert_eq!(error, Error::Busy("memstores are full".into()));
    assert!(rig.admin().status().await.unwrap().memstore_bytes < BUDGET as u64 / 2);
    assert_eq!(table.exists(Get::new(0u32)).await, Ok(true));
    drop(gate);
    rig.table().put(put("later", "")).await.unwrap();
    assert_eq!(keys(&table, Scan::new().keys_only()).await.len(), written as usize + 1);
}

#[tokio::test]
async fn many_regions_share_the_budget() {
    let rig = Rig::with(|config| (config.memory, config.flush_size) = (BUDGET, 1 << 30)).await;
    let splits: Vec<_> = (1..20u32).collect();
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &splits).await.unwrap();
    for round in 0..40u32 {
        let row = |region: u32| Put::new(region).cell("f", round, vec![0; 50_000]);
        assert!(rig.table().batch((0..20).map(row)).await.iter().all(Result::is_ok));
        assert!(rig.admin().status().await.unwrap().memstore_bytes < BUDGET as u64 / 2);
    }
}

#[tokio::test]
async fn a_budget_that_is_too_small_for_its_regions_is_refused() {
    let mut rig = Rig::with(|it| (it.memory, it.tick) = (2 * BUDGET, Duration::from_secs(1))).await;
    let create = async |name: &str, regions: u32| {
        let families = (0..100).map(|number| FamilySchema::new(format!("f{number}")));
        let schema = families.fold(TableSchema::new(name), TableSchema::family);
        rig.admin().create_split_table(schema, &Vec::from_iter(1..regions)).await
    };
    create("t", 50).await.unwrap();
    let error = create("more", 50).await.unwrap_err().to_string();
    assert!(error.contains("100 regions need memory to be at least 41 MiB"), "{error}");
    let admin = rig.admin();
    admin.snapshot("t", "s").await.unwrap();
    let error = admin.clone_snapshot("s", "clone").await.unwrap_err().to_string();
    assert!(error.contains("100 regions need memory"), "{error}");
    admin.disable_table("t").await.unwrap();
    create("more", 50).await.unwrap();
    let error = admin.enable_table("t").await.unwrap_err().to_string();
    assert!(error.contains("100 regions need memory"), "{error}");
    rig.stop(Ending::Clean);
    rig.config.memory = BUDGET;
    let error = Rig::on(rig.disk.clone(), rig.config.clone()).await.err().unwrap().to_string();
    assert!(error.contains("at least 21 MiB, and it is 16 MiB"), "{error}");
}

#[tokio::test]
async fn a_request_that_is_too_large_for_the_budget_is_refused_and_the_next_is_served() {
    let rig = Rig::with(|config| config.memory = 128 << 20).await;
    let table = rig.create("f").await;
    let cells = (0..3u32).fold(Put::new("r"), |put, at| put.cell("f", at, vec![0; 8 << 20]));
    let error = table.put(cells).await.unwrap_err();
    assert!(matches!(error, Error::TooLarge { .. }) && error.to_string().contains("memory"));
    table.put(put("r", vec![0; 10 << 20])).await.unwrap();
}

#[tokio::test]
async fn writes_wait_when_compactions_fall_far_behind() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let (gate, state) = Gate::new();
    // A flush reads only the end of its own file, and a compaction reads its inputs too.
    let reads = std::sync::Mutex::new(std::collections::HashMap::<String, u32>::new());
    rig.disk.intercept(move |operation, name| {
        let count = *reads
            .lock()
            .unwrap()
            .entry(name.into())
            .and_modify(|it| *it += u32::from(operation == Operation::Read))
            .or_default();
        if operation == Operation::Read && count > 2 {
            state.pass();
        }
        Ok(())
    });
    for row in 0..32u32 {
        table.put(put(row, "")).await.unwrap();
        rig.flush().await;
    }
    ticks(5).await;
    let writing = tokio::spawn(async move { table.put(put("stalled", "")).await });
    assert!(stays_pending(&writing).await);
    drop(gate);
    writing.await.unwrap().unwrap();
    eventually("files are merged", async || rig.files("store").len() < 5).await;
}

async fn blocks_read_by(rig: &Rig, work: impl AsyncFnOnce()) -> u64 {
    let before = rig.admin().status().await.unwrap().blocks_read;
    work().await;
    rig.admin().status().await.unwrap().blocks_read - before
}

/// Fills a table with rows of 10 kB, each in a block of its own.
async fn fill(rig: &Rig, name: &str, family: FamilySchema, rows: u32) -> minke::Table {
    rig.admin().create_table(TableSchema::new(name).family(family.block_size(8192))).await.unwrap();
    let table = rig.connection.table(name);
    let results = table.batch((0..rows).map(|row| put(row, noise(row.into(), 10_000)))).await;
    assert!(results.iter().all(Result::is_ok));
    rig.admin().flush(name).await.unwrap();
    rig.admin().major_compact(name).await.unwrap();
    table
}

async fn get_all(table: &minke::Table, rows: u32) {
    assert!(table.batch((0..rows).map(Get::new)).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_big_scan_leaves_the_cache_as_it_was() {
    let rig = Rig::with(|config| (config.memory, config.flush_size) = (BUDGET, 1 << 30)).await;
    let hot = fill(&rig, "hot", "f".into(), 200).await;
    let big = fill(&rig, "big", "f".into(), 2500).await;
    assert!(blocks_read_by(&rig, async || get_all(&hot, 200).await).await >= 200);
    // The cache has made room for those large batches, and takes it back a few ticks later.
    let is_cached = async || blocks_read_by(&rig, async || get_all(&hot, 200).await).await == 0;
    eventually("the table is cached", is_cached).await;
    for _ in 0..3 {
        assert_eq!(keys(&big, Scan::new()).await.len(), 2500);
    }
    assert_eq!(blocks_read_by(&rig, async || get_all(&hot, 200).await).await, 0);
    assert!(rig.admin().status().await.unwrap().cache_bytes <= BUDGET as u64 * 4 / 10);
}

#[tokio::test]
async fn an_in_memory_family_outlasts_busier_ones() {
    let rig = Rig::with(|config| (config.memory, config.flush_size) = (BUDGET, 1 << 30)).await;
    let favoured = fill(&rig, "favoured", FamilySchema::new("f").in_memory(true), 100).await;
    let busy = fill(&rig, "busy", "f".into(), 1000).await;
    get_all(&favoured, 100).await;
    for row in (0..2000u32).map(|step| step % 1000) {
        busy.batch([Get::new(row), Get::new(row)]).await;
    }
    assert_eq!(blocks_read_by(&rig, async || get_all(&favoured, 100).await).await, 0);
    assert!(rig.admin().status().await.unwrap().cache_bytes <= BUDGET as u64 * 4 / 10);
}

#[tokio::test]
async fn bloom_filters_spare_the_blocks_of_absent_rows_and_columns() {
    for (filter, for_rows, for_columns) in [
        (BloomFilter::None, true, true),
        (BloomFilter::Row, false, true),
        (BloomFilter::RowCol, false, false),
    ] {
        let rig = Rig::new().await;
        let table = fill(&rig, "t", FamilySchema::new("f").bloom_filter(filter), 200).await;
        let absent_rows = (0..100u32).map(|row| Get::new([&row.to_be_bytes()[..], b"x"].concat()));
        let absent_columns = (100..200u32).map(|row| Get::new(row).column("f", "absent"));
        let rows = blocks_read_by(&rig, async || drop(table.batch(absent_rows).await)).await;
        let columns = blocks_read_by(&rig, async || drop(table.batch(absent_columns).await)).await;
        assert_eq!(
            (rows > 10, columns > 10),
            (for_rows, for_columns),
            "{filter}: {rows}, {columns}"
        );
    }
}

#[tokio::test]
async fn a_small_batch_of_appends_to_large_cold_cells_stays_within_the_budget() {
    let rig = Rig::with(|config| (config.memory, config.flush_size) = (BUDGET, 1 << 30)).await;
    let table = rig.create("f").await;
    table.batch((0..200u32).map(|row| put(row, vec![0; 300_000]))).await;
    rig.flush().await;
    rig.admin().major_compact("t").await.unwrap();
    // No flush can finish, and every read is cold.
    let gate = Gate::on(&rig, Operation::Create, "store");
    let appends: Vec<_> =
        (0..200u32).map(|row| minke::Append::new(row).column("f", "q", "!")).collect();
    let appending = tokio::spawn(async move { table.batch(appends).await });
    gate.reached().await;
    for _ in 0..20 {
        ticks(2).await;
        assert!(rig.admin().status().await.unwrap().memstore_bytes < BUDGET as u64);
    }
    drop(gate);
    for result in appending.await.unwrap() {
        assert_eq!(result.unwrap().into_row().unwrap().value("f", "q").unwrap().len(), 300_001);
    }
}

#[tokio::test]
async fn a_dropped_in_memory_table_gives_its_cache_back() {
    let rig = Rig::new().await;
    get_all(&fill(&rig, "t", FamilySchema::new("f").in_memory(true), 50).await, 50).await;
    assert!(rig.admin().status().await.unwrap().cache_bytes > 500_000);
    rig.admin().disable_table("t").await.unwrap();
    eventually("the cache is empty", async || rig.admin().status().await.unwrap().cache_bytes == 0)
        .await;
}
