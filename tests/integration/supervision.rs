//! An actor that panics is replaced, and nobody's write is lost or doubled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use minke::storage::disk::Operation;
use minke::{Admin, FamilySchema, Scan, TableSchema};

use crate::bulk;
use crate::faults::Gate;
use crate::rig::{Ending, Rig, eventually, keys, put, text};
use crate::settle::stays_pending;

/// Panics on the thread that next makes this operation. Gives whether that is yet to happen.
pub fn panic_once(
    rig: &Rig,
    operation: Operation,
    also: impl Fn(Operation) + Send + Sync + 'static,
) -> Arc<AtomicBool> {
    let armed = Arc::new(AtomicBool::new(true));
    let trigger = armed.clone();
    rig.disk.intercept(move |attempted, _| {
        also(attempted);
        assert!(attempted != operation || !trigger.swap(false, SeqCst), "injected panic");
        Ok(())
    });
    armed
}

#[tokio::test]
async fn a_region_that_panics_is_reopened_after_the_log_has_drained() {
    let rig = Rig::with(|config| config.tick *= 10_000).await;
    let table = rig.create("f").await;
    rig.admin().create_table(TableSchema::new("other").family("f")).await.unwrap();
    rig.connection.table("other").put(put("r", "unaffected")).await.unwrap();
    table.increment_column("cold", "f", "n", 10).await.unwrap();
    rig.flush().await;
    table.put(put("unflushed", "x")).await.unwrap();

    // A region reads for an increment on its own thread, so that is where this panics.
    let (gate, state) = Gate::new();
    let hold_syncs = move |operation| {
        if operation == Operation::Sync {
            state.pass();
        }
    };
    let armed = panic_once(&rig, Operation::TryRead, hold_syncs);
    let (first, second) = (table.clone(), table.clone());
    let in_log = tokio::spawn(async move { first.mutate(put("in log", "y")).await });
    gate.reached().await;
    let fatal = tokio::spawn(async move { second.increment_column("cold", "f", "n", 1).await });
    eventually("the region panics", async || !armed.load(SeqCst)).await;
    assert!(stays_pending(&in_log).await);
    assert_eq!(text(&rig.connection.table("other"), "r").await.unwrap(), "unaffected");
    drop(gate);

    assert_eq!(fatal.await.unwrap(), Ok(11));
    assert!(in_log.await.unwrap().is_ok());
    let mut rig = rig;
    for _ in 0..2 {
        assert_eq!(keys(&rig.table(), Scan::new()).await, ["cold", "in log", "unflushed"]);
        assert_eq!(rig.table().increment_column("cold", "f", "n", 0).await, Ok(11));
        rig.restart(Ending::PowerCut(0)).await;
    }
}

#[tokio::test]
async fn a_log_writer_that_panics_is_replaced_with_all_its_regions() {
    let mut rig = Rig::with(|config| config.tick *= 10_000).await;
    let table = rig.create("f").await;
    table.increment_column("r", "f", "n", 1).await.unwrap();
    let armed = panic_once(&rig, Operation::Sync, |_| {});
    assert_eq!(table.increment_column("r", "f", "n", 1).await, Ok(2));
    assert!(!armed.load(SeqCst));
    rig.restart(Ending::PowerCut(0)).await;
    assert_eq!(rig.table().increment_column("r", "f", "n", 1).await, Ok(3));
}

#[tokio::test]
async fn flushers_and_compactors_outlive_their_panics() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    for round in 0..4 {
        table.put(put("r", round.to_string())).await.unwrap();
        let armed = panic_once(&rig, Operation::Create, |_| {});
        rig.flush().await;
        assert!(!armed.swap(true, SeqCst));
        rig.admin().major_compact("t").await.unwrap();
        assert!(!armed.load(SeqCst));
        assert_eq!(text(&table, "r").await.unwrap(), round.to_string());
    }
}

#[tokio::test]
async fn a_region_that_is_closing_does_not_wait_for_a_dead_log_writer() {
    let rig = Rig::with(|config| config.tick *= 10_000).await;
    let table = rig.create("f").await;
    table.put(put("first", "")).await.unwrap();
    let (gate, state) = Gate::new();
    panic_once(&rig, Operation::Sync, move |operation| {
        if operation == Operation::Sync {
            state.pass();
        }
    });
    tokio::spawn(async move { table.put(put("second", "")).await });
    gate.reached().await;
    let admin = rig.admin();
    let disabling = tokio::spawn(async move { admin.disable_table("t").await });
    assert!(stays_pending(&disabling).await);
    drop(gate);
    disabling.await.unwrap().unwrap();
    rig.admin().enable_table("t").await.unwrap();
    assert_eq!(text(&rig.table(), "first").await.unwrap(), "");
}

/// Aborts a server while the job that `start` begins is storing a file. A job that outlived its
/// server could replace or delete a file to which the next server has given the same name.
async fn abort_waits_for<T>(start: impl FnOnce(&Rig) -> T) -> T {
    // `stays_pending` needs a server that goes on running.
    let (mut rig, _bystander) = (Rig::new().await, Rig::new().await);
    let table = rig.create("f").await;
    table.put(put("flushed", "")).await.unwrap();
    rig.flush().await;
    table.put(put("unflushed", "")).await.unwrap();

    let gate = Gate::on(&rig, Operation::Create, "store");
    let started = start(&rig);
    gate.reached().await;
    let server = rig.take_server();
    let aborting = tokio::task::spawn_blocking(|| server.abort());
    assert!(stays_pending(&aborting).await);
    drop(gate);
    aborting.await.unwrap();
    started
}

#[tokio::test]
async fn no_flush_outlives_its_server() {
    let flush = async |admin: Admin| admin.flush("t").await;
    abort_waits_for(|rig| tokio::spawn(flush(rig.admin()))).await.abort();
}

#[tokio::test]
async fn no_compaction_outlives_its_server() {
    let compact = async |admin: Admin| admin.major_compact("t").await;
    abort_waits_for(|rig| tokio::spawn(compact(rig.admin()))).await.abort();
}

#[tokio::test]
async fn no_bulk_load_outlives_its_server() {
    let options = "--bulk --columns HBASE_ROW_KEY,f:q";
    let command = |rig: &Rig| bulk::command(rig.server().address(), options, "loaded,x\n");
    let mut import = abort_waits_for(|rig| command(rig).spawn().unwrap()).await;
    import.kill().and_then(|()| import.wait()).unwrap();
}

#[tokio::test]
async fn a_server_whose_housekeeping_outlasts_a_tick_still_serves() {
    let rig = Rig::with(|config| config.tick = Duration::from_millis(2)).await;
    let families = (1..100).map(|number| FamilySchema::new(format!("f{number}")));
    let schema = families.fold(TableSchema::new("t").family("f"), TableSchema::family);
    rig.admin().create_split_table(schema, &Vec::from_iter(1..25u32)).await.unwrap();
    rig.table().put(put("row", "value")).await.unwrap();
    rig.flush().await;
    assert_eq!(text(&rig.table(), "row").await.as_deref(), Some("value"));
}
