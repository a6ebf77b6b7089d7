//! A lookup finds what a scan finds.

use std::time::Duration;

use fastrand::Rng;
use minke::storage::disk::Operation;
use minke::{
    Append, Condition, Delete, Durability, Error, FamilySchema, Increment, KeyRange, Lookup,
    Mutation, Put, Row, Scan, Table, TableSchema,
};

use super::{Deed, cause, probed};
use crate::faults::{Gate, fail};
use crate::rig::{EPOCH, Ending, Rig, eventually, noise, put};
use crate::settle::stays_pending;

const INDEX: &str = "t#f.q";

async fn found(table: &Table, lookup: Lookup) -> Vec<String> {
    let rows = table.lookup(lookup).collect_rows().await.unwrap();
    rows.iter().map(|row| minke::Escaped(row.key()).to_string()).collect()
}

async fn with_value(table: &Table, value: &str) -> Vec<String> {
    found(table, Lookup::value("f", "q", value)).await
}

async fn entries(rig: &Rig) -> u64 {
    rig.connection.table(INDEX).count(Scan::new()).await.unwrap()
}

async fn indexed(family: impl Into<FamilySchema>) -> (Rig, Table) {
    let rig = Rig::new().await;
    let table = rig.create(family).await;
    rig.admin().create_index("t", "f", "q").await.unwrap();
    (rig, table)
}

#[tokio::test]
async fn values_of_any_bytes_and_length_are_found_by_value_and_by_range() {
    let (_rig, table) = indexed("f").await;
    let long = |end: &[u8]| [&[7; 2000][..], end].concat();
    let values = [
        vec![],
        vec![0],
        vec![0, 0],
        vec![0, 0xFF],
        vec![1],
        long(b"a"),
        long(b"b"),
        b"a".into(),
        b"a\0".into(),
    ];
    let key = |at: usize| [vec![0; (at % 2) * 60_000], vec![b'0' + at as u8]].concat();
    table.batch(values.iter().enumerate().map(|(at, value)| put(key(at), value))).await;
    let lookup = async |lookup| {
        let rows = table.lookup(lookup).collect_rows().await.unwrap();
        let mut places: Vec<_> =
            rows.iter().map(|row| usize::from(row.key().last().unwrap() - b'0')).collect();
        places.sort();
        places
    };
    for (low, value) in values.iter().enumerate() {
        assert_eq!(lookup(Lookup::value("f", "q", value)).await, [low]);
        for (high, end) in values.iter().enumerate() {
            let range = KeyRange { start: value.clone().into(), end: Some(end.clone().into()) };
            assert_eq!(lookup(Lookup::range("f", "q", range)).await, Vec::from_iter(low..high));
        }
    }
}

#[tokio::test]
async fn a_lookup_gives_the_columns_and_the_rows_that_are_asked_for_in_order_of_value() {
    let (_rig, table) = indexed("f").await;
    table
        .batch(
            [("a", "3"), ("b", "1"), ("c", "2"), ("d", "1")]
                .map(|(row, value)| put(row, value).cell("f", "other", row)),
        )
        .await;
    let all = Lookup::range("f", "q", KeyRange::default());
    assert_eq!(found(&table, all.clone()).await, ["b", "d", "c", "a"]);
    let rows = table.lookup(all.column("f", "other").limit(3)).collect_rows().await.unwrap();
    assert!(rows.iter().flat_map(Row::cells).map(|cell| cell.value).eq([b"b", b"d", b"c"]));
    assert_eq!(
        cause(table.lookup(Lookup::value("f", "other", "")).collect_rows().await),
        "table 't' has no index on f:other"
    );
}

fn random_write(random: &mut Rng) -> Mutation {
    let (row, value) = (random.u8(..12).to_string(), ["x", "y", "z", "xy"][random.usize(..4)]);
    let put = put(&row, value)
        .durability(random.choice([Durability::SkipWal, Durability::FsyncWal]).unwrap());
    match random.u8(..11) {
        0..3 => put.into(),
        3 => put.ttl(Duration::from_secs(random.u64(1..9000))).into(),
        4 => Put::new(row).cell_at("f", "q", EPOCH - random.u64(..3), value).into(),
        5 => Mutation::from(put).when(Condition::equals("f", "q", "x")),
        6 => Append::new(row).column("f", "q", "y").into(),
        7 => Delete::new(row).newest_version("f", "q").into(),
        8 => Delete::row(row).durability(Durability::SkipWal).into(),
        9 => Increment::new(row).column("f", "q", 1).into(),
        _ => Put::new(row).cell("f", "other", value).into(),
    }
}

#[tokio::test]
async fn an_index_agrees_with_a_scan_whatever_happens() {
    for seed in 0..6 {
        let (mut random, mut rig) = (Rng::with_seed(seed), Rig::new().await);
        let family = |random: &mut Rng| {
            FamilySchema::new("f").versions(random.u32(1..4)).ttl_seconds(random.u32(3000..30_000))
        };
        rig.create(family(&mut random)).await;
        rig.table().batch((0..30).map(|_| random_write(&mut random))).await;
        rig.admin().create_index("t", "f", "q").await.unwrap();
        for step in 0..80 {
            let (admin, table) = (rig.admin(), rig.table());
            match random.u8(..20) {
                0..10 => drop(table.batch((0..4).map(|_| random_write(&mut random))).await),
                10..13 => drop(admin.clean_index("t", "f", "q").await.unwrap()),
                13 => rig.advance(random.u64(..8_000_000)),
                14 => rig.clock.set(minke::runtime::clock::Clock::now(&*rig.clock) - 600_000),
                15 => admin.modify_family("t", family(&mut random)).await.unwrap(),
                16 => admin.split_table(random.choice(["t", INDEX]).unwrap()).await.unwrap(),
                17 => admin.flush("t").await.and(admin.major_compact("t").await).unwrap(),
                _ => rig.restart(Ending::PowerCut(random.u64(..))).await,
            }
            let mut scanned = rig.table().scan(Scan::new()).collect_rows().await.unwrap();
            scanned.retain(|row| row.value("f", "q").is_some());
            scanned.sort_by(|one, other| one.value("f", "q").cmp(&other.value("f", "q")));
            let looked_up = rig
                .table()
                .lookup(Lookup::range("f", "q", KeyRange::default()))
                .collect_rows()
                .await;
            assert_eq!(looked_up.unwrap(), scanned, "seed {seed}, step {step}");
        }
    }
}

#[tokio::test]
async fn the_entry_is_durable_before_its_row_is_logged() {
    for syncs in 0..2 {
        let (mut rig, table) = indexed("f").await;
        let (disk, left) = (rig.disk.clone(), std::sync::atomic::AtomicUsize::new(syncs));
        let (survivor, mut cut) = tokio::sync::mpsc::unbounded_channel();
        table.put(put("first", "v")).await.unwrap();
        rig.disk.intercept(move |operation, _| {
            if operation == Operation::Sync
                && left.fetch_sub(1, std::sync::atomic::Ordering::SeqCst) == 0
            {
                let _ = survivor.send(disk.kill_process());
            }
            Ok(())
        });
        let writing = tokio::spawn(async move { table.put(put("r", "v")).await });
        let survivor = cut.recv().await.unwrap();
        writing.abort();
        rig.stop(Ending::Killed);
        rig.disk = survivor;
        rig.start().await;
        assert_eq!(
            with_value(&rig.table(), "v").await,
            crate::rig::keys(&rig.table(), Scan::new()).await
        );
        assert!(rig.table().count(Scan::new()).await.unwrap() <= entries(&rig).await);
    }
}

#[tokio::test]
async fn the_cleaner_waits_for_a_write_whose_entry_it_has_seen() {
    let (rig, table) = indexed("f").await;
    table.put(put("first", "")).await.unwrap();
    // The write is between its two steps: its entry is durable, and its own record is not.
    let ((gate, state), disk, (seen, mut is_seen)) =
        (Gate::new(), rig.disk.clone(), tokio::sync::mpsc::unbounded_channel());
    rig.disk.intercept(move |operation, _| {
        let holds_row =
            || disk.files().values().any(|file| file.windows(6).any(|it| it == b"marked"));
        if operation == Operation::Sync && holds_row() {
            let _ = seen.send(());
            state.pass();
        }
        Ok(())
    });
    let (writer, admin) = (table.clone(), rig.admin());
    let writing =
        tokio::spawn(async move { writer.put(put("r", "v").cell("f", "marked", "")).await });
    is_seen.recv().await;
    assert_eq!(entries(&rig).await, 2);
    let cleaning = tokio::spawn(async move { admin.clean_index("t", "f", "q").await });
    assert!(stays_pending(&cleaning).await);
    drop(gate);
    assert_eq!((writing.await.unwrap(), cleaning.await.unwrap()), (Ok(()), Ok(0)));
    assert_eq!(with_value(&table, "v").await, ["r"]);
}

#[tokio::test]
async fn the_cleaner_deletes_only_the_entry_that_it_saw() {
    let (rig, table) = indexed("f").await;
    table.batch([put("r", "a"), put("r", "b"), put("slow", "c")]).await;
    rig.admin().split_table_at("t", "s").await.unwrap();
    table.put(put("r", "b")).await.unwrap();
    // It has read row r, and found its first entry stale, when it gets to the row that is in a file.
    let (gate, admin) = (Gate::on(&rig, Operation::Read, "store"), rig.admin());
    let cleaning = tokio::spawn(async move { admin.clean_index("t", "f", "q").await });
    gate.reached().await;
    table.put(put("r", "a")).await.unwrap();
    drop(gate);
    cleaning.await.unwrap().unwrap();
    assert_eq!(with_value(&table, "a").await, ["r"]);
}

#[tokio::test]
async fn the_cleaner_spares_what_has_just_expired_since_a_clock_may_be_behind() {
    let (rig, table) = indexed("f").await;
    table.put(put("r", "v").ttl(Duration::from_secs(1))).await.unwrap();
    rig.clock.set(EPOCH + 600_000);
    assert!(with_value(&table, "v").await.is_empty());
    assert_eq!(rig.admin().clean_index("t", "f", "q").await, Ok(0));
    rig.clock.set(EPOCH);
    assert_eq!(with_value(&table, "v").await, ["r"]);
}

#[tokio::test]
async fn stale_entries_go_when_asked_after_a_lookup_that_meets_many_and_in_time() {
    let (rig, table) = indexed("f").await;
    let overwrite = async |value: &str| table.batch((0..40u8).map(|row| put([row], value))).await;
    overwrite("a").await;
    overwrite("b").await;
    assert_eq!((rig.admin().clean_index("t", "f", "q").await, entries(&rig).await), (Ok(40), 40));
    overwrite("c").await;
    assert!(with_value(&table, "b").await.is_empty());
    eventually("the lookup had them cleaned", async || entries(&rig).await == 40).await;
    table.delete_range(KeyRange::default()).await.unwrap();
    eventually("the master cleaned them", async || {
        rig.advance(24 * 3_600_000);
        entries(&rig).await == 0
    })
    .await;
}

#[tokio::test]
async fn an_index_is_built_while_rows_are_written_and_answers_only_when_it_is_whole() {
    let rig = Rig::with(|config| config.flush_size = 64 << 20).await;
    let table = rig.create("f").await;
    table.batch((0..3000u32).map(|row| put(row, "old"))).await;
    rig.flush().await;
    let admin = rig.admin();
    let ((gate, state), reads) = (Gate::new(), std::sync::atomic::AtomicUsize::new(0));
    rig.disk.intercept(move |operation, name| match operation {
        _ if !name.ends_with("store") => Ok(()),
        Operation::TryRead => Err(std::io::ErrorKind::WouldBlock.into()),
        // The first two open the file again.
        Operation::Read if reads.fetch_add(1, std::sync::atomic::Ordering::SeqCst) >= 2 => {
            state.pass();
            Ok(())
        }
        _ => Ok(()),
    });
    let building = tokio::spawn(async move { admin.create_index("t", "f", "q").await });
    gate.reached().await;
    table.batch([put(7u32, "new"), put("added", "old")]).await;
    assert!(!rig.admin().describe_table("t").await.unwrap().indexes[0].is_ready);
    let early = table.clone();
    let looking = tokio::spawn(async move { with_value(&early, "old").await.len() });
    assert!(stays_pending(&looking).await);
    drop(gate);
    assert_eq!((building.await.unwrap(), looking.await.unwrap()), (Ok(()), 3000));
    assert_eq!(with_value(&table, "new").await.len(), 1);
}

#[tokio::test]
async fn a_build_indexes_the_versions_that_a_delete_can_bring_to_light() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").versions(2)).await;
    table.put(Put::new("r").cell_at("f", "q", 1, "old").cell_at("f", "q", 2, "new")).await.unwrap();
    rig.admin().create_index("t", "f", "q").await.unwrap();
    table.delete(Delete::new("r").newest_version("f", "q")).await.unwrap();
    assert_eq!(with_value(&table, "old").await, ["r"]);
}

#[tokio::test]
async fn a_build_that_a_crash_cuts_short_goes_on() {
    let mut rig = Rig::new().await;
    rig.create("f").await.put(put("r", "v")).await.unwrap();
    rig.flush().await;
    fail(&rig, Operation::Write, "");
    assert!(matches!(rig.admin().create_index("t", "f", "q").await, Err(Error::OutcomeUnknown(_))));
    rig.restart(Ending::PowerCut(1)).await;
    assert_eq!(with_value(&rig.table(), "v").await, ["r"]);
}

#[tokio::test]
async fn an_index_has_what_observers_made_of_a_write() {
    let (rig, table, script) = probed().await;
    rig.admin().create_index("t", "f", "mark").await.unwrap();
    script.set("before_put", Deed::Change);
    table.put(put("r", "")).await.unwrap();
    assert_eq!(found(&table, Lookup::value("f", "mark", "before_put")).await, ["r"]);
}

#[tokio::test]
async fn writes_that_fill_memory_still_get_their_entries_in() {
    let rig = Rig::with(|config| (config.memory, config.flush_size) = (16 << 20, 64 << 20)).await;
    let table = rig.create("f").await;
    rig.admin().create_index("t", "f", "q").await.unwrap();
    let batch =
        |part: u64| table.batch((0..500).map(move |row| put(part * 500 + row, noise(row, 1000))));
    let results = futures::future::join_all((0..24).map(batch)).await;
    assert!(results.iter().flatten().all(Result::is_ok));
    assert_eq!(found(&table, Lookup::value("f", "q", noise(3, 1000))).await.len(), 24);
}

#[tokio::test]
async fn an_index_shares_the_fate_of_its_table_and_is_changed_by_nothing_else() {
    let (rig, table) = indexed("f").await;
    let admin = rig.admin();
    table.put(put("r", "v")).await.unwrap();
    for refused in [
        rig.connection.table(INDEX).put(Put::new("k").cell("i", "", "")).await,
        admin.truncate_table(INDEX, false).await,
        admin.disable_table(INDEX).await,
        admin.add_family(INDEX, "g").await,
    ] {
        assert_eq!(cause(refused), "'t#f.q' is an index, and changes only with its table");
    }
    assert_eq!(
        cause(admin.create_index("t", "f", "q").await),
        "table 't' already has an index on f:q"
    );
    assert_eq!(admin.list_tables().await.unwrap().len(), 1);

    admin.truncate_table("t", false).await.unwrap();
    table.put(put("after", "v")).await.unwrap();
    assert_eq!((with_value(&table, "v").await, entries(&rig).await), (vec!["after".into()], 1));
    admin.disable_table("t").await.unwrap();
    assert_eq!(
        table.lookup(Lookup::value("f", "q", "")).collect_rows().await,
        Err(Error::TableDisabled("t".into()))
    );
    admin.enable_table("t").await.and(admin.drop_index("t", "f", "q").await).unwrap();
    assert_eq!(admin.table_exists(INDEX).await, Ok(false));

    admin.create_index("t", "f", "q").await.unwrap();
    admin.modify_table(TableSchema::new("t").family("g")).await.unwrap();
    assert_eq!(admin.table_exists(INDEX).await, Ok(false));
    admin
        .create_index("t", "g", "")
        .await
        .and(admin.disable_table("t").await)
        .and(admin.drop_table("t").await)
        .unwrap();
    eventually("nothing was left", async || rig.files("manifest").is_empty()).await;
}
