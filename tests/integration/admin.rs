//! The life of a table.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use minke::storage::disk::{Disk, Operation};
use minke::{BloomFilter, Compression, Error, FamilySchema, Get, Scan, TableSchema};

use crate::faults::fail;
use crate::rig::{Ending, Rig, eventually, keys, put, text};
use crate::settle::ticks;

#[tokio::test]
async fn a_table_is_described_as_it_was_created() {
    let mut rig = Rig::with(|config| config.default_versions = 4).await;
    let tuned = FamilySchema::new("z")
        .versions(9)
        .min_versions(2)
        .ttl_seconds(60)
        .compression(Compression::None)
        .block_size(4096)
        .bloom_filter(BloomFilter::RowCol)
        .in_memory(true);
    let schema = TableSchema::new("t").family(tuned.clone()).family("a");
    rig.admin().create_split_table(schema.clone(), &["m", "c"]).await.unwrap();
    rig.admin().create_table(TableSchema::new("s").family("f")).await.unwrap();
    rig.restart(Ending::PowerCut(0)).await;

    let admin = rig.admin();
    let info = admin.describe_table("t").await.unwrap();
    assert_eq!(info.schema.families, [FamilySchema::new("a").versions(4), tuned]);
    assert_eq!(info.split_keys, ["c", "m"]);
    let names: Vec<_> =
        admin.list_tables().await.unwrap().into_iter().map(|it| it.schema.name).collect();
    assert_eq!(names, ["s", "t"]);
    assert_eq!(
        (admin.table_exists("t").await, admin.table_exists("u").await),
        (Ok(true), Ok(false))
    );
    assert_eq!(admin.create_table(schema).await, Err(Error::TableExists("t".into())));
    assert_eq!(admin.status().await.unwrap().regions, 4);
}

#[tokio::test]
async fn a_bad_schema_is_refused_with_its_cause() {
    let rig = Rig::new().await;
    let with = |family: FamilySchema| TableSchema::new("t").family(family);
    let family = || FamilySchema::new("f");
    for (schema, splits, cause) in [
        (TableSchema::new("a/b").family("f"), &[][..], "not a table name"),
        (TableSchema::new("t"), &[], "column families"),
        (with(family()).family("f"), &[], "named twice"),
        (with("f:q".into()), &[], "':'"),
        (with(family().versions(0)), &[], "VERSIONS must be at least 1"),
        (with(family().min_versions(2)), &[], "MIN_VERSIONS cannot exceed"),
        (with(family().ttl_seconds(0)), &[], "TTL"),
        (with(family().block_size(1)), &[], "BLOCKSIZE"),
        (with(family()), &["a", "a"], "split key is given twice"),
        (with(family()), &[""], "cannot be empty"),
    ] {
        let error = rig.admin().create_split_table(schema, splits).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(rig.admin().list_tables().await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_table_is_disabled_before_it_is_dropped() {
    let mut rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("r", "x")).await.unwrap();
    assert_eq!(rig.admin().drop_table("t").await, Err(Error::TableNotDisabled("t".into())));
    rig.admin().disable_table("t").await.unwrap();
    let disabled = Error::TableDisabled("t".into());
    assert_eq!(table.put(put("r", "y")).await, Err(disabled.clone()));
    assert_eq!(rig.admin().flush("t").await, Err(disabled.clone()));
    rig.restart(Ending::Killed).await;

    let (admin, table) = (rig.admin(), rig.table());
    assert_eq!(table.get(Get::new("r")).await, Err(disabled));
    admin.enable_table("t").await.unwrap();
    assert_eq!(text(&table, "r").await.unwrap(), "x");
    admin.disable_table("t").await.unwrap();
    admin.drop_table("t").await.unwrap();
    assert_eq!(table.get(Get::new("r")).await, Err(Error::TableNotFound("t".into())));
    assert!(!rig.disk.files().keys().any(|name| name.starts_with("regions/")));
}

#[tokio::test]
async fn the_log_of_a_dropped_table_does_not_refill_its_namesake() {
    for seed in 0..4 {
        let mut rig = Rig::new().await;
        let other = TableSchema::new("other").family("f");
        rig.admin().create_table(other).await.unwrap();
        // This keeps the log file, with the dropped table's records in it.
        rig.connection.table("other").put(put("r", "")).await.unwrap();
        let table = rig.create("f").await;
        table.put(put("old", "")).await.unwrap();
        rig.admin().disable_table("t").await.unwrap();
        rig.admin().drop_table("t").await.unwrap();
        rig.create("f").await;
        table.put(put("new", "")).await.unwrap();
        rig.restart(Ending::PowerCut(seed)).await;
        assert_eq!(keys(&rig.table(), Scan::new()).await, ["new"]);
        let manifests = rig.files("manifest");
        let folders: std::collections::BTreeSet<_> =
            manifests.iter().map(|it| it.split('/').nth(1)).collect();
        assert_eq!(folders.len(), 2, "{manifests:?}");
    }
}

#[tokio::test]
async fn a_table_disabled_without_its_flush_keeps_its_writes_and_frees_the_log() {
    let mut rig = Rig::new().await;
    rig.create("f").await.put(put("r", "x")).await.unwrap();
    fail(&rig, Operation::Create, "store");
    rig.admin().disable_table("t").await.unwrap();
    rig.restart(Ending::PowerCut(0)).await;
    eventually("the log is empty", async || rig.files(".log").is_empty()).await;
    rig.admin().enable_table("t").await.unwrap();
    assert_eq!(text(&rig.table(), "r").await.unwrap(), "x");
}

#[tokio::test]
async fn a_catalog_write_that_fails_after_taking_effect_is_superseded() {
    let mut rig = Rig::new().await;
    fail(&rig, Operation::Created, "catalog");
    let ghost = rig.admin().create_table(TableSchema::new("ghost").family("f")).await;
    assert!(matches!(ghost, Err(Error::OutcomeUnknown(_))), "{ghost:?}");
    rig.disk.stop_intercepting();
    rig.create("f").await.put(put("r", "x")).await.unwrap();
    rig.restart(Ending::PowerCut(0)).await;
    assert_eq!(rig.admin().list_tables().await.unwrap().len(), 1);
    assert_eq!(text(&rig.table(), "r").await.unwrap(), "x");
}

#[tokio::test]
async fn a_truncate_that_failed_does_not_take_effect_at_the_next_start() {
    let mut rig = Rig::new().await;
    let table = rig.create("f").await;
    let has_failed = std::sync::atomic::AtomicBool::new(false);
    rig.disk.intercept(move |operation, name| {
        use std::sync::atomic::Ordering::SeqCst;
        let fails = match operation {
            Operation::Created => name.ends_with("catalog") && !has_failed.swap(true, SeqCst),
            _ => operation == Operation::Create && has_failed.load(SeqCst),
        };
        if fails { Err(std::io::Error::other("injected fault")) } else { Ok(()) }
    });
    let truncated = rig.admin().truncate_table("t", false).await;
    assert!(matches!(truncated, Err(Error::OutcomeUnknown(_))), "{truncated:?}");
    rig.disk.stop_intercepting();
    table.put(put("r", "written since")).await.unwrap();
    eventually("one catalog is left", async || rig.files("catalog").len() == 1).await;
    rig.restart(Ending::Killed).await;
    assert_eq!(text(&rig.table(), "r").await.as_deref(), Some("written since"));
}

#[tokio::test]
async fn unused_files_are_deleted_soon_after_the_disk_works_again() {
    const LEFTOVER: &str = "regions/3/0000000001.manifest";
    // A start lists the regions once before the collector does.
    for (operation, name, nth) in
        [(Operation::List, "regions", 1), (Operation::Delete, LEFTOVER, 0)]
    {
        let mut rig = Rig::new().await;
        rig.create("f").await;
        let manifest = rig.disk.files()[LEFTOVER].clone();
        rig.admin().truncate_table("t", false).await.unwrap();
        rig.stop(Ending::Clean);
        rig.disk.create(LEFTOVER, manifest).unwrap();

        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        rig.disk.intercept(move |attempted, on| {
            let fails = (attempted, on) == (operation, name) && counter.fetch_add(1, SeqCst) == nth;
            if fails { Err(std::io::Error::other("injected fault")) } else { Ok(()) }
        });
        rig.start().await;
        ticks(20).await;
        assert!(calls.load(SeqCst) > nth, "{operation:?} did not fail");
        assert!(!rig.disk.files().contains_key(LEFTOVER), "after a failed {operation:?}");
    }
}

#[tokio::test]
async fn a_truncation_frees_space_although_the_regions_cannot_be_listed() {
    let mut rig = Rig::new().await;
    rig.create("f").await.put(put("a", "a")).await.unwrap();
    rig.stop(Ending::Clean);
    // A start lists the regions once before the collector does.
    let calls = AtomicUsize::new(0);
    rig.disk.intercept(move |operation, name| {
        let fails =
            (operation, name) == (Operation::List, "regions") && calls.fetch_add(1, SeqCst) > 0;
        if fails { Err(std::io::Error::other("injected fault")) } else { Ok(()) }
    });
    rig.start().await;
    assert_eq!(rig.files("store").len(), 1);
    rig.admin().truncate_table("t", false).await.unwrap();
    assert_eq!(rig.files("store"), [""; 0]);
}
