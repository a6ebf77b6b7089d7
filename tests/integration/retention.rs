//! What is evicted or has expired stays gone, whatever is altered, put or compacted later.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use minke::storage::disk::{Disk, Operation};
use minke::storage::manifest::Listing;
use minke::{Delete, FamilySchema, Get, Put, Scan, Table};

use crate::backup::flip;
use crate::rig::{EPOCH, Ending, Rig, eventually, put, text, versions};

async fn put_at(table: &Table, timestamp: u64, value: &str) {
    table.put(Put::new("r").cell_at("f", "q", timestamp, value)).await.unwrap();
}

/// Compacts only when it is told to.
async fn rig(family: FamilySchema) -> (Rig, Table) {
    let rig = Rig::new().await;
    rig.admin().set_compaction(false).await.unwrap();
    let table = rig.create(family).await;
    (rig, table)
}

async fn compact(rig: &Rig) {
    rig.admin().set_compaction(true).await.and(rig.admin().major_compact("t").await).unwrap();
    rig.admin().set_compaction(false).await.unwrap();
}

#[tokio::test]
async fn raising_versions_brings_back_no_overwritten_value() {
    let (mut rig, table) = rig(FamilySchema::new("f")).await;
    for (at, value) in [(1, "first"), (2, "second")] {
        put_at(&table, at, value).await;
        rig.flush().await;
    }
    put_at(&table, 3, "third").await;
    rig.admin().modify_family("t", FamilySchema::new("f").versions(5)).await.unwrap();
    put_at(&table, 4, "fourth").await;
    rig.admin().snapshot("t", "s").await.and(rig.admin().clone_snapshot("s", "u").await).unwrap();
    rig.restart(Ending::PowerCut(0)).await;
    for _ in ["as altered", "compacted"] {
        assert_eq!(versions(&rig.table(), "r").await, ["fourth@4", "third@3"]);
        assert_eq!(versions(&rig.connection.table("u"), "r").await, ["fourth@4", "third@3"]);
        compact(&rig).await;
    }
}

#[tokio::test]
async fn raising_the_ttl_saves_what_is_live_and_brings_back_nothing_expired() {
    let (rig, table) = rig(FamilySchema::new("f").ttl_seconds(10)).await;
    table.put(put("expired", "")).await.unwrap();
    rig.advance(6000);
    table.put(put("live", "")).await.unwrap();
    rig.flush().await;
    rig.advance(6000);
    rig.admin().modify_family("t", FamilySchema::new("f")).await.unwrap();
    rig.advance(60_000);
    table.put(Put::new("backdated").cell_at("f", "q", 1, "")).await.unwrap();
    for _ in ["as altered", "compacted"] {
        assert_eq!(crate::rig::keys(&table, Scan::new()).await, ["backdated", "live"]);
        assert_eq!(table.count(Scan::new()).await, Ok(2));
        assert_eq!(text(&table, "expired").await, None);
        compact(&rig).await;
    }
}

#[tokio::test]
async fn a_put_beneath_an_expired_cell_shows_and_one_beneath_a_live_cell_never_does() {
    for (is_expired, compacts) in [(true, false), (true, true), (false, false), (false, true)] {
        let (rig, table) = rig(FamilySchema::new("f")).await;
        table.put(put("r", "brief").ttl(Duration::from_secs(1))).await.unwrap();
        rig.flush().await;
        if !is_expired {
            put_at(&table, EPOCH - 5, "beneath").await;
        }
        rig.advance(2000);
        if compacts {
            compact(&rig).await;
        }
        if is_expired {
            put_at(&table, EPOCH - 5, "beneath").await;
        }
        assert_eq!(text(&table, "r").await.is_some(), is_expired, "compacted: {compacts}");
    }
}

#[tokio::test]
async fn a_put_shows_beneath_an_expired_cell_of_which_an_older_manifest_says_nothing() {
    let (mut rig, table) = rig(FamilySchema::new("f")).await;
    table.put(put("other", "")).await.unwrap();
    rig.flush().await;
    table.put(put("r", "brief").ttl(Duration::from_secs(1))).await.unwrap();
    rig.advance(2000);
    let region = rig.admin().list_regions("t").await.unwrap()[0].id;
    rig.stop(Ending::Clean);
    let mut listing = Listing::read(&rig.disk, region).unwrap();
    listing.files_mut().for_each(|it| (it.deepest_column, it.lifetimes) = Default::default());
    rig.disk.delete_all(&rig.files("manifest")).unwrap();
    listing.store(&rig.disk, region, 0).unwrap();
    rig.start().await;
    put_at(&rig.table(), EPOCH - 5, "beneath").await;
    assert_eq!(text(&rig.table(), "r").await.as_deref(), Some("beneath"));
}

#[tokio::test]
async fn altered_files_above_a_damaged_one_stall_no_write() {
    let (rig, table) = rig(FamilySchema::new("f")).await;
    for row in 0..34u32 {
        table.put(put(row, "")).await.unwrap();
        rig.flush().await;
    }
    flip(&rig.disk, &rig.files("store")[0], 3);
    rig.admin().modify_family("t", FamilySchema::new("f").versions(2)).await.unwrap();
    rig.admin().set_compaction(true).await.unwrap();
    rig.admin().major_compact("t").await.unwrap_err();
    table.put(put("later", "")).await.unwrap();
}

#[tokio::test]
async fn deleting_one_version_reads_no_more_of_a_column_that_is_ten_times_as_deep() {
    let mut blocks = Vec::new();
    for depth in [2000, 20_000] {
        let rig =
            Rig::with(|config| (config.cache_share, config.flush_size) = (0.0, 64 << 20)).await;
        let table =
            rig.create(FamilySchema::new("f").versions(depth as u32).block_size(1024)).await;
        table
            .put((1..=depth).fold(Put::new("r"), |put, at| put.cell_at("f", "q", at, at)))
            .await
            .unwrap();
        rig.flush().await;
        let reads = Arc::new(AtomicUsize::new(0));
        let counter = reads.clone();
        rig.disk.intercept(move |operation, _| {
            counter.fetch_add(
                matches!(operation, Operation::Read | Operation::TryRead).into(),
                SeqCst,
            );
            Ok(())
        });
        table.delete(Delete::new("r").newest_version("f", "q")).await.unwrap();
        table.delete(Delete::new("r").version("f", "q", depth / 2)).await.unwrap();
        table.delete(Delete::new("r").family_version("f", 1)).await.unwrap();
        blocks.push(reads.load(SeqCst));
        let row = table.get(Get::new("r").all_versions()).await.unwrap().unwrap();
        let kept = (2..depth).rev().filter(|at| *at != depth / 2);
        assert!(row.cells().map(|cell| cell.timestamp).eq(kept));
    }
    assert!(blocks[1] <= 2 * blocks[0], "{blocks:?}");
}

#[tokio::test]
async fn expired_rows_go_once_they_keep_slowing_scans() {
    for (has_own_ttl, is_flushed) in [(false, false), (true, false), (true, true)] {
        let rig = Rig::with(|config| config.flush_size = 4 << 20).await;
        let family = FamilySchema::new("f");
        let table = rig.create(if has_own_ttl { family } else { family.ttl_seconds(1) }).await;
        let brief =
            |row| if has_own_ttl { put(row, "").ttl(Duration::from_secs(1)) } else { put(row, "") };
        table.batch((0..1000u32).map(brief)).await;
        // So many that the share of expired rows alone starts no compaction.
        table
            .batch((1000..6000u32).map(|row| Put::new(row).cell_at("f", "q", 2 * EPOCH, "")))
            .await;
        if is_flushed {
            rig.flush().await;
        }
        rig.advance(2000);
        eventually("the expired rows were gone", async || {
            let mut scan = table.scan(Scan::new().limit(1));
            scan.next_row().await.unwrap().unwrap();
            scan.metrics().rows_read == 1
        })
        .await;
    }
}
