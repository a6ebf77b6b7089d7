//! Rows are linearizable and atomic while files come and go beneath them.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use minke::storage::disk::Operation;
use minke::{Condition, Get, Put, Row, Scan, TableSchema};

use crate::faults::Gate;
use crate::rig::{Rig, eventually, put, text};
use crate::settle::stays_pending;

/// Each row is a register that writers raise by one with a check-and-put, in both families. With
/// values in one order, a history is linearizable exactly if each value is won once, and a read
/// lies between what was acknowledged or seen before it began and what was tried before it ended.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rows_are_linearizable_and_atomic_through_flushes_and_compactions() {
    const ROWS: u32 = 6;
    let rig = Rig::with(|config| (config.flush_size, config.cache_share) = (4 << 10, 0.0)).await;
    rig.admin()
        .create_split_table(TableSchema::new("t").family("a").family("b"), &[3u32])
        .await
        .unwrap();
    // Every other read of a file leaves its thread.
    rig.disk.intercept(|operation, _| match operation == Operation::TryRead && fastrand::bool() {
        true => Err(std::io::ErrorKind::WouldBlock.into()),
        false => Ok(()),
    });
    let both = |row: u32, value: i64| Put::new(row).cell("a", "n", value).cell("b", "n", value);
    rig.table().batch((0..ROWS).map(|row| both(row, 0))).await;

    #[derive(Default)]
    struct Register {
        known: AtomicI64,
        tried: AtomicI64,
        won: Mutex<Vec<i64>>,
    }
    let registers: Arc<[Register; ROWS as usize]> = Arc::default();
    let observe = |register: &Register, row: &Row, known_before: i64| {
        let value: i64 = row.get("a", "n").unwrap().unwrap();
        assert_eq!(row.get("b", "n"), Ok(Some(value)), "half of a mutation");
        assert!((known_before..=register.tried.load(SeqCst)).contains(&value), "a stale read");
        register.known.fetch_max(value, SeqCst);
        value
    };
    let mut clients = Vec::new();
    for seed in 0..6 {
        let table = rig.server().connect().await.unwrap().table("t");
        let registers = registers.clone();
        clients.push(tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..400 {
                let known: Vec<_> = registers.iter().map(|it| it.known.load(SeqCst)).collect();
                let rows = table.scan(Scan::new().fetch_size(4)).collect_rows().await.unwrap();
                assert_eq!(rows.len(), ROWS as usize);
                for ((register, row), known) in registers.iter().zip(&rows).zip(known) {
                    observe(register, row, known);
                }

                let key = random.u32(..ROWS);
                let register = &registers[key as usize];
                let known = register.known.load(SeqCst);
                let value =
                    observe(register, &table.get(Get::new(key)).await.unwrap().unwrap(), known);
                register.tried.fetch_max(value + 1, SeqCst);
                let unchanged = Condition::equals("b", "n", value);
                if table.check_and_put(unchanged, both(key, value + 1)).await.unwrap() {
                    register.won.lock().unwrap().push(value + 1);
                }
                // A failed check proves that someone else has won.
                register.known.fetch_max(value + 1, SeqCst);
            }
        }));
    }
    let is_done = AtomicBool::new(false);
    let churn = async {
        while !is_done.load(SeqCst) {
            rig.flush().await;
        }
    };
    let run = async {
        let results = join_all(clients).await;
        is_done.store(true, SeqCst);
        results.into_iter().for_each(Result::unwrap);
    };
    tokio::join!(churn, run);
    for register in registers.iter() {
        let mut won = register.won.lock().unwrap().clone();
        won.sort_unstable();
        assert_eq!(won, (1..=register.known.load(SeqCst)).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_cold_read_holds_up_only_its_own_row() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("cold", "a")).await.unwrap();
    rig.flush().await;
    let gate = Gate::on(&rig, Operation::Read, "store");
    let (first, second) = (table.clone(), table.clone());
    let append = minke::Append::new("cold").column("f", "q", "b");
    let appending = tokio::spawn(async move { first.append(append).await });
    gate.reached().await;
    let behind = tokio::spawn(async move { second.put(put("cold", "c")).await });
    table.put(put("warm", "")).await.unwrap();
    assert!(stays_pending(&behind).await);
    drop(gate);
    assert_eq!(appending.await.unwrap().unwrap().value("f", "q"), Some(&b"ab"[..]));
    behind.await.unwrap().unwrap();
    assert_eq!(text(&table, "cold").await.unwrap(), "c");
}

#[tokio::test]
async fn a_compaction_is_listed_and_does_not_delay_a_flush() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("r", "old")).await.unwrap();
    rig.flush().await;
    let gate = Gate::on(&rig, Operation::Create, "2.store");
    let admin = rig.admin();
    let compacting = tokio::spawn(async move { admin.major_compact("t").await });
    gate.reached().await;
    table.put(put("r", "new")).await.unwrap();
    rig.flush().await;
    rig.advance(1500);
    let mut shell = std::process::Command::new(env!("CARGO_BIN_EXE_minke"));
    shell.args(["shell", "--connect", &rig.server().address().to_string()]);
    shell.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
    let shown = String::from_utf8(crate::shell::feed(&mut shell, "processlist").stdout).unwrap();
    let expected = "1 tasks\n      1.5 s  Compacting 1 file(s) of family 'f' into regions/3/";
    assert!(shown.starts_with(expected), "{shown}");
    drop(gate);
    compacting.await.unwrap().unwrap();
    assert_eq!(rig.admin().status().await.unwrap().tasks, []);
    assert_eq!(text(&table, "r").await.unwrap(), "new");
}

#[tokio::test]
async fn a_client_that_hangs_up_cancels_nothing_halfway() {
    let rig = Rig::new().await;
    let gate = Gate::on(&rig, Operation::Create, "catalog");
    let admin = rig.server().connect().await.unwrap().admin();
    let schema = TableSchema::new("t").family("f");
    let creating = tokio::spawn(async move { admin.create_table(schema).await });
    gate.reached().await;
    creating.abort();
    assert!(creating.await.is_err());
    drop(gate);
    eventually("the table serves", async || rig.table().put(put("r", "")).await.is_ok()).await;
}
