//! What is acknowledged survives, and what a failing disk does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::future::join_all;
use minke::storage::disk::{Operation, SimulatedDisk};
use minke::{Durability, Error, Get, Increment, Put, Scan, TableSchema};

use crate::faults::{Gate, fail};
use crate::rig::{Ending, Rig, config, eventually, keys, noise, put, text};
use crate::settle::stays_pending;

/// Writers count up in both families of their rows while the power is cut at the n-th disk
/// operation, which falls in turn on every step of logging, flushing, compacting and trimming.
#[tokio::test]
async fn a_power_cut_at_any_operation_loses_nothing_acknowledged() {
    const WRITERS: usize = 4;
    let mut rig = Rig::with(|config| config.flush_size = 8 << 10).await;
    let schema = TableSchema::new("t").family("a").family("b");
    rig.admin().create_split_table(schema, &[2u32]).await.unwrap();
    let mut stored = [0i64; WRITERS];
    for round in 0..150u64 {
        let acknowledged = Arc::new(stored.map(|count| AtomicUsize::new(count as usize)));
        let (survivor, mut cut) = tokio::sync::mpsc::unbounded_channel();
        let (disk, left) = (rig.disk.clone(), AtomicUsize::new(round as usize));
        rig.disk.intercept(move |operation, _| {
            let is_write = !matches!(operation, Operation::Read | Operation::TryRead);
            if is_write && left.fetch_sub(1, SeqCst) == 0 {
                survivor.send(disk.cut_power(round)).unwrap();
            }
            Ok(())
        });
        let writers = (0..WRITERS).map(|writer| {
            let (table, acknowledged) = (rig.table(), acknowledged.clone());
            async move {
                let row = writer as u32;
                loop {
                    let count = acknowledged[writer].load(SeqCst);
                    let both = Increment::new(row).column("a", "n", 1).column("b", "n", 1);
                    let filler = Put::new(row).cell("a", count as u32 % 16, noise(round, 700));
                    let mutation = minke::Mutation::all([both.into(), filler.into()]).unwrap();
                    if table.mutate(mutation).await.is_err() {
                        break;
                    }
                    acknowledged[writer].fetch_add(1, SeqCst);
                }
            }
        });
        join_all(writers).await;
        rig.disk.stop_intercepting();
        rig.stop(Ending::Killed);
        rig.disk = cut.recv().await.unwrap();
        rig.start().await;

        for (writer, stored) in stored.iter_mut().enumerate() {
            let row = rig.table().get(Get::new(writer as u32)).await.unwrap();
            let count =
                |family| row.as_ref().map_or(0, |row| row.get(family, "n").unwrap().unwrap());
            *stored = count("a");
            let at_least = acknowledged[writer].load(SeqCst) as i64;
            assert!(
                (at_least..=at_least + 1).contains(stored),
                "round {round}: {stored}, {at_least}"
            );
            assert_eq!(count("b"), *stored, "round {round}");
        }
    }
    assert!(stored.iter().all(|count| *count > 200), "{stored:?}");
}

#[tokio::test]
async fn a_log_torn_at_any_byte_gives_the_writes_before_the_tear() {
    let mut rig = Rig::with(|config| config.tick *= 10_000).await;
    let table = rig.create("f").await;
    let mut watermarks = rig.disk.files();
    watermarks.retain(|name, _| name.ends_with("watermark"));
    for row in ["a", "b", "c"] {
        table.put(put(row, row)).await.unwrap();
    }
    rig.stop(Ending::Killed);
    let (mut files, name) = (rig.disk.files(), rig.files(".log").remove(0));
    // As if the power had gone before any of the writes was synced.
    files.extend(watermarks);
    let used = files[&name].iter().rposition(|byte| *byte != 0).unwrap() + 16;
    let mut counts = Vec::new();
    for len in minke::storage::disk::format::STAMP_LEN..used {
        let mut files = files.clone();
        files.get_mut(&name).unwrap().truncate(len);
        let mut rig = Rig::on(SimulatedDisk::from_files(files), config()).await.unwrap();
        // The log must take writes after its cut, and keep both.
        rig.table().put(put("z", "")).await.unwrap();
        rig.restart(Ending::Killed).await;
        let mut found = keys(&rig.table(), Scan::new()).await;
        assert_eq!(found.pop().unwrap(), "z");
        assert_eq!(found, ["a", "b", "c"][..found.len()], "cut at {len}");
        counts.push(found.len());
    }
    assert!(counts.is_sorted());
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3]);
}

#[tokio::test]
async fn old_records_in_a_reused_log_file_are_not_replayed() {
    let mut rig =
        Rig::with(|config| (config.flush_size, config.tick) = (16 << 10, config.tick * 10_000))
            .await;
    let table = rig.create("f").await;
    let reuses = Arc::new(AtomicUsize::new(0));
    let counter = reuses.clone();
    rig.disk.intercept(move |operation, name| {
        counter
            .fetch_add((operation == Operation::Rename && name.ends_with(".log")).into(), SeqCst);
        Ok(())
    });
    // Records of one size, so that old frames lie exactly where new ones would.
    for round in 0..60u64 {
        table.put(put("r", noise(round, 500))).await.unwrap();
        if round % 10 == 5 {
            rig.flush().await;
        }
    }
    assert!(reuses.load(SeqCst) > 2);
    // Replay would skip old records by their numbers. But a file that seemed to end with them would
    // count as flushed and go, which only a later start shows.
    for start in 0..3 {
        rig.restart(Ending::PowerCut(0)).await;
        let row = rig.table().get(Get::new("r")).await.unwrap().unwrap();
        assert!(row.value("f", "q").unwrap() == noise(59, 500), "start {start}");
    }
}

#[tokio::test]
async fn nothing_is_seen_or_answered_before_it_is_durable() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("r", "old")).await.unwrap();
    let gate = Gate::on_log_sync(&rig);
    let (writer, checker) = (table.clone(), table.clone());
    let writing = tokio::spawn(async move { writer.put(put("r", "new")).await });
    gate.reached().await;
    assert!(stays_pending(&writing).await);
    let is_old = minke::Condition::equals("f", "q", "old");
    let checking = tokio::spawn(async move { checker.check_and_put(is_old, put("r", "")).await });
    assert!(stays_pending(&checking).await, "a failed check revealed a write that could be lost");
    assert_eq!(text(&table, "r").await.unwrap(), "old");
    drop(gate);
    assert_eq!((writing.await.unwrap(), checking.await.unwrap()), (Ok(()), Ok(false)));
}

#[tokio::test]
async fn a_hot_counter_shares_its_syncs() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let syncs = Arc::new(AtomicUsize::new(0));
    let counter = syncs.clone();
    rig.disk.intercept(move |operation, _| {
        if operation == Operation::Sync {
            counter.fetch_add(1, SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(())
    });
    let counts = join_all((0..500).map(|_| table.increment_column("r", "f", "q", 1))).await;
    let mut counts: Vec<_> = counts.into_iter().map(Result::unwrap).collect();
    counts.sort_unstable();
    assert_eq!(counts, (1..=500).collect::<Vec<_>>());
    assert!(syncs.load(SeqCst) < 100, "{syncs:?} syncs");
}

#[tokio::test]
async fn weaker_levels_survive_what_they_promise() {
    use Durability::*;
    for (durability, ending, survives) in [
        (SyncWal, Ending::Killed, true),
        (AsyncWal, Ending::Clean, true),
        (SkipWal, Ending::Clean, true),
        (SkipWal, Ending::Killed, false),
    ] {
        let mut rig = Rig::with(|config| config.tick *= 10_000).await;
        let schema = TableSchema::new("t").family("f").durability(durability);
        rig.admin().create_table(schema).await.unwrap();
        rig.table().put(put("strong", "").durability(FsyncWal)).await.unwrap();
        let gate = Gate::on_log_sync(&rig);
        rig.table().put(put("weak", "")).await.unwrap();
        assert_eq!(keys(&rig.table(), Scan::new()).await, ["strong", "weak"]);
        drop(gate);
        rig.restart(ending).await;
        let found = keys(&rig.table(), Scan::new()).await;
        assert_eq!(found, ["strong", "weak"][..1 + usize::from(survives)], "{durability}");
    }
}

#[tokio::test]
async fn sync_wal_waits_until_the_system_has_the_record_and_async_wal_does_not() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let gate = Gate::on(&rig, Operation::Write, "");
    table.put(put("async", "").durability(Durability::AsyncWal)).await.unwrap();
    let write = put("sync", "").durability(Durability::SyncWal);
    let writing = tokio::spawn(async move { table.put(write).await });
    assert!(stays_pending(&writing).await);
    drop(gate);
    writing.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_failed_sync_stops_the_log_until_its_records_are_written_again() {
    let mut rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("before", "")).await.unwrap();
    fail(&rig, Operation::Sync, "");
    let doubtful = table.put(put("doubtful", noise(0, 4000))).await;
    assert!(matches!(doubtful, Err(Error::OutcomeUnknown(_) | Error::Storage(_))), "{doubtful:?}");
    let refused = table.put(put("refused", "")).await.unwrap_err();
    assert!(
        matches!(&refused, Error::Storage(cause) if cause.contains(".log: injected")),
        "{refused}"
    );
    assert_eq!(keys(&table, Scan::new()).await, ["before"]);

    rig.disk.stop_intercepting();
    eventually("writes resume", async || table.put(put("later", "")).await.is_ok()).await;
    let seen = keys(&table, Scan::new()).await;
    assert!(seen.contains(&"later".into()) && !seen.contains(&"refused".into()));
    rig.restart(Ending::PowerCut(0)).await;
    assert_eq!(keys(&rig.table(), Scan::new()).await, seen);
}

#[tokio::test]
async fn a_full_disk_refuses_writes_serves_reads_and_recovers_by_itself() {
    let mut rig = Rig::with(|config| config.flush_size = 64 << 10).await;
    let table = rig.create("f").await;
    rig.disk.set_capacity(Some(1300 << 10));
    let mut written = 0u32;
    let error = loop {
        match table.put(put(written, noise(written.into(), 2000))).await {
            Ok(()) => written += 1,
            Err(error) => break error,
        }
    };
    assert!(error.to_string().contains("No space left on device"), "{error}");
    let intact = async |rig: &Rig| {
        let rows = rig.table().scan(Scan::new().stop(written)).collect_rows().await.unwrap();
        let values = rows.iter().map(|row| row.value("f", "q").unwrap());
        assert!(values.eq((0..written).map(|row| noise(row.into(), 2000)).collect::<Vec<_>>()));
    };
    intact(&rig).await;
    rig.restart(Ending::Killed).await;
    intact(&rig).await;

    // The restart gave a log that has not stopped, and would have nothing to recover from.
    let mut row = written;
    while rig.table().put(put(row, noise(row.into(), 2000))).await.is_ok() {
        row += 1;
    }
    rig.disk.set_capacity(None);
    eventually("writes resume", async || rig.table().put(put("later", "")).await.is_ok()).await;
    eventually("flushes resume", async || rig.admin().flush("t").await.is_ok()).await;
    rig.restart(Ending::PowerCut(0)).await;
    intact(&rig).await;
}

#[tokio::test]
async fn a_flush_commits_all_its_families_or_none() {
    let failures = [
        (Operation::Create, "2.store"),
        (Operation::Create, "manifest"),
        (Operation::Created, "manifest"),
    ];
    for ((operation, extension), power_cut) in
        failures.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let mut rig = Rig::new().await;
        rig.admin().create_table(TableSchema::new("t").family("a").family("b")).await.unwrap();
        let both = || Increment::new("r").column("a", "n", 1).column("b", "n", 1);
        rig.table().increment(both()).await.unwrap();
        fail(&rig, operation, extension);
        assert!(matches!(rig.admin().flush("t").await, Err(Error::Storage(_))));
        rig.table().increment(both()).await.unwrap();
        if !power_cut {
            rig.disk.stop_intercepting();
            eventually("the flush succeeds", async || rig.admin().flush("t").await.is_ok()).await;
        }
        rig.restart(Ending::PowerCut(0)).await;
        let row = rig.table().increment(both()).await.unwrap();
        assert_eq!((row.get("a", "n"), row.get("b", "n")), (Ok(Some(3i64)), Ok(Some(3i64))));
        let referenced = rig.admin().status().await.unwrap().store_files;
        assert_eq!(rig.files("store").len() as u64, referenced, "{operation:?} {extension}");
    }
}

#[tokio::test]
async fn a_log_larger_than_the_budget_is_recovered_within_it() {
    let mut rig = Rig::with(|config| config.flush_size = 1 << 30).await;
    let table = rig.create("f").await;
    for batch in 0..20u32 {
        table.batch((0..10).map(|row| put(batch * 10 + row, vec![0; 100_000]))).await;
    }
    rig.config.memory = 16 << 20;
    rig.restart(Ending::PowerCut(0)).await;
    assert!(rig.admin().status().await.unwrap().memstore_bytes < 8 << 20);
    assert_eq!(keys(&rig.table(), Scan::new().keys_only()).await.len(), 200);
}

#[tokio::test]
async fn a_table_can_be_dropped_to_make_room_on_a_full_disk() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    rig.admin().create_table(TableSchema::new("old").family("f")).await.unwrap();
    rig.connection.table("old").put(put("r", noise(0, 3 << 20))).await.unwrap();
    rig.admin().flush("old").await.unwrap();
    eventually("the log is empty", async || {
        rig.files(".log").len() + rig.files("spare").len() == 0
    })
    .await;
    rig.disk.set_capacity(Some(rig.disk.files().values().map(Vec::len).sum()));
    assert!(table.put(put("r", "")).await.is_err());
    rig.admin().disable_table("old").await.unwrap();
    rig.admin().drop_table("old").await.unwrap();
    eventually("writes resume", async || table.put(put("r", "")).await.is_ok()).await;
}
