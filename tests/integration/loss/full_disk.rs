//! A full disk fails changes, and takes no row away.

use minke::storage::disk::Operation;
use minke::{Admin, Durability, Error, FamilySchema, Result, TableSchema};

use super::rows_or_damage;
use crate::faults::{Gate, fail};
use crate::monitoring::{fetch, with_http};
use crate::rig::{Ending, Rig, eventually, noise, put};
use crate::settle::settle;

fn fill(rig: &Rig) {
    rig.disk.set_capacity(Some(rig.disk.files().values().map(Vec::len).sum()));
}

const CHANGES: [&str; 6] = ["alter", "versions", "disable", "snapshot", "split", "index"];

async fn change(admin: &Admin, name: &str) -> Result<()> {
    match name {
        "alter" => admin.add_family("t", "g").await,
        "versions" => admin.modify_family("t", FamilySchema::new("f").versions(2)).await,
        "disable" => admin.disable_table("t").await,
        "snapshot" => admin.snapshot("t", "s").await,
        "split" => admin.split_table_at("t", "m").await,
        _ => admin.create_index("t", "f", "n").await,
    }
}

#[tokio::test]
async fn a_change_that_would_drop_unlogged_rows_fails_and_keeps_them() {
    for name in CHANGES {
        let mut rig = Rig::new().await;
        let schema = TableSchema::new("t").family("f").durability(Durability::SkipWal);
        rig.admin().create_table(schema).await.unwrap();
        rig.table().batch((0..100u32).map(|row| put(row, noise(row.into(), 1000)))).await;
        let before = rig.admin().describe_table("t").await;
        fail(&rig, Operation::Create, "store");
        let changed = change(&rig.admin(), name).await;
        assert!(matches!(changed, Err(Error::Storage(_))), "{name}: {changed:?}");
        assert_eq!(rig.admin().describe_table("t").await, before, "{name}");
        rig.table().put(put("later", "")).await.unwrap();
        assert_eq!(rows_or_damage(&rig.table()).await, Ok(101), "{name}");

        rig.disk.stop_intercepting();
        // A retry of the flush that has already met the fault would fail the next change too.
        settle().await;
        change(&rig.admin(), name).await.unwrap();
        rig.restart(Ending::PowerCut(0)).await;
        if name == "disable" {
            rig.admin().enable_table("t").await.unwrap();
        }
        assert_eq!(rows_or_damage(&rig.table()).await, Ok(101), "{name}");
    }
}

#[tokio::test]
async fn unlogged_rows_that_arrive_during_a_change_are_kept_too() {
    let rig = Rig::new().await;
    let (table, admin) = (rig.create("f").await, rig.admin());
    admin.create_table(TableSchema::new("other").family("f")).await.unwrap();
    let ((gate, state), alterer) = (Gate::new(), admin.clone());
    rig.disk.intercept(move |operation, name| match operation {
        Operation::Create if name.ends_with("store") => Err(std::io::ErrorKind::StorageFull.into()),
        Operation::Create if name.ends_with(".catalog") => {
            state.pass();
            Ok(())
        }
        _ => Ok(()),
    });
    let altering = tokio::spawn(async move { alterer.add_family("t", "g").await });
    gate.reached().await;
    table.put(put("r", "").durability(Durability::SkipWal)).await.unwrap();
    drop(gate);
    assert!(matches!(altering.await.unwrap(), Err(Error::OutcomeUnknown(_))));
    assert_eq!(rows_or_damage(&table).await, Ok(1));
    admin.disable_table("other").await.unwrap();
    rig.disk.stop_intercepting();
    rig.advance(11_000);
    let to_g = || minke::Put::new("s").cell("g", "q", "");
    eventually("the region had the family", async || table.put(to_g()).await.is_ok()).await;
    assert_eq!(rows_or_damage(&table).await, Ok(2));
}

#[tokio::test]
async fn a_table_stays_readable_through_an_alteration_while_the_log_has_stopped() {
    for is_waiting in [false, true] {
        let rig = Rig::new().await;
        let table = rig.create("f").await;
        rig.admin().create_table(TableSchema::new("other").family("f")).await.unwrap();
        table.put(put("r", "")).await.unwrap();
        fill(&rig);
        let writer = if is_waiting { table.clone() } else { rig.connection.table("other") };
        writer.put(put("large", noise(0, 4 << 20))).await.unwrap_err();
        assert_eq!(rig.admin().add_family("t", "g").await.is_err(), is_waiting);
        assert_eq!(rows_or_damage(&table).await, Ok(1));
    }
}

#[tokio::test]
async fn a_restart_on_a_full_disk_serves_every_row_and_is_not_ready() {
    let mut rig =
        Rig::with(|config| (config.memory, config.flush_size) = (32 << 20, 1 << 30)).await;
    with_http(&mut rig.config);
    rig.create("f").await;
    fail(&rig, Operation::Create, "store");
    let mut options = minke::ClientOptions::default();
    options.operation_timeout = std::time::Duration::from_secs(2);
    let connection = minke::Connection::connect_with(rig.server().address(), options);
    let (table, mut written) = (connection.await.unwrap().table("t"), 0u32);
    while table.put(put(written, noise(written.into(), 100_000))).await.is_ok() {
        written += 1;
    }
    assert!(written > 20);
    for name in rig.files("reserve") {
        minke::storage::disk::Disk::delete(&rig.disk, &name).unwrap();
    }
    fill(&rig);
    for _ in 0..2 {
        rig.restart(Ending::Killed).await;
        let http = rig.server().http_address().unwrap();
        assert_eq!(rig.table().count(minke::Scan::new().stop(written)).await, Ok(written.into()));
        eventually("it was not ready", async || fetch(http, "/readyz").0 == 503).await;
    }
    rig.disk.set_capacity(None);
    let http = rig.server().http_address().unwrap();
    eventually("it was ready", async || fetch(http, "/readyz").0 == 200).await;
    rig.table().put(put("later", "")).await.unwrap();
}
