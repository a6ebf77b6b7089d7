//! Pausing and throttling. The clock stands still, so a throttled compaction waits for the test.

use std::time::Duration;

use minke::{ClientOptions, Connection, Error, FamilySchema, Table};
use tokio::task::JoinHandle;

use super::{Scrape, with_http};
use crate::rig::{Ending, Rig, eventually, noise, put, text};
use crate::settle::stays_pending;

const RATE: u64 = 64 << 10;

async fn add_files(rig: &Rig, table: &Table, count: usize) {
    for round in 0..count {
        table.put(put("r", round.to_string())).await.unwrap();
        rig.flush().await;
    }
}

async fn until_running(rig: &Rig, count: usize) {
    let tasks = async || rig.admin().status().await.unwrap().tasks.len();
    eventually("so many compactions run", async || tasks().await == count).await;
}

/// A major compaction of one row of 200 KB, which the throttle holds up.
async fn held_compaction() -> (Rig, JoinHandle<minke::Result<()>>) {
    let rig = Rig::with(with_http).await;
    let table = rig.create(FamilySchema::new("f").block_size(4096)).await;
    let cell = |put: minke::Put, column: u64| put.cell("f", column, noise(column, 1000));
    table.put((0..200).fold(put("r", "kept"), cell)).await.unwrap();
    rig.flush().await;
    assert_eq!(rig.admin().set_compaction_throttle(RATE).await, Ok(0));
    let admin = rig.admin();
    let compacting = tokio::spawn(async move { admin.major_compact("t").await });
    until_running(&rig, 1).await;
    (rig, compacting)
}

#[tokio::test]
async fn a_compaction_reads_no_faster_than_the_throttle() {
    let (rig, compacting) = held_compaction().await;
    let read = || Scrape::of(&rig).get("family_compacted_bytes_total{table='t',family='f'}") as u64;
    for tenths in 1..=12 {
        rig.advance(100);
        let allowed = RATE * tenths / 10;
        eventually("it has used its allowance", async || read() >= allowed).await;
        // It waits after a block, and a block ends after the entry that fills it.
        assert!(read() < allowed + 12_000, "{} bytes after {tenths} tenths", read());
    }
    assert!(stays_pending(&compacting).await);
    assert_eq!(Scrape::of(&rig).get("compaction_throttle_bytes_per_second"), RATE as f64);
    assert_eq!(rig.admin().set_compaction_throttle(0).await, Ok(RATE));
    assert_eq!(compacting.await.unwrap(), Ok(()));
}

#[tokio::test]
async fn the_switch_ends_a_running_compaction_and_leaves_no_file() {
    let (rig, compacting) = held_compaction().await;
    let files = rig.admin().status().await.unwrap().store_files as usize;
    assert_eq!(rig.admin().set_compaction(false).await, Ok(true));
    let error = compacting.await.unwrap().unwrap_err().to_string();
    assert!(error.contains("compaction_switch true"), "{error}");
    assert_eq!(rig.disk.files().keys().filter(|name| name.contains(".store")).count(), files);
    assert_eq!(text(&rig.table(), "r").await.unwrap(), "kept");
}

#[tokio::test]
async fn a_throttled_compaction_holds_up_no_split_and_no_shutdown() {
    let (mut rig, _compacting) = held_compaction().await;
    rig.admin().split_table_at("t", "m").await.unwrap();
    let admin = rig.admin();
    let _again = tokio::spawn(async move { admin.major_compact("t").await });
    until_running(&rig, 1).await;
    rig.restart(Ending::Clean).await;
    assert_eq!(rig.admin().status().await.unwrap().compaction_throttle, RATE);
    assert_eq!(text(&rig.table(), "r").await.unwrap(), "kept");
}

#[tokio::test]
async fn while_compactions_are_off_writes_go_on_and_files_pile_up() {
    let mut rig = Rig::with(with_http).await;
    let table = rig.create("f").await;
    rig.admin().set_compaction(false).await.unwrap();
    add_files(&rig, &table, 36).await;
    rig.restart(Ending::Killed).await;
    assert!(matches!(rig.admin().compact("t").await, Err(Error::Invalid(_))));
    let scrape = Scrape::of(&rig);
    assert_eq!(scrape.get("family_max_store_files{table='t',family='f'}"), 36.0);
    assert_eq!((scrape.get("compaction_paused"), scrape.get("stalled_regions")), (1.0, 0.0));

    // Under a throttle they do stall, and are told why.
    rig.admin().set_compaction_throttle(RATE).await.unwrap();
    assert_eq!(rig.admin().set_compaction(true).await, Ok(false));
    eventually("writes stall", async || Scrape::of(&rig).get("stalled_regions") == 1.0).await;
    let options = ClientOptions::default().operation_timeout(Duration::from_secs(2));
    let hasty = Connection::connect_with(rig.server().address(), options).await.unwrap();
    let error = hasty.table("t").put(put("r", "late")).await.unwrap_err().to_string();
    assert!(error.contains("held back by compaction_throttle"), "{error}");
    assert!(Scrape::of(&rig).get("write_stall_duration_seconds_count{cause='compaction'}") > 0.0);

    rig.admin().set_compaction_throttle(0).await.unwrap();
    eventually("the files are merged", async || rig.files("store").len() < 5).await;
    rig.table().put(put("r", "at last")).await.unwrap();
}
