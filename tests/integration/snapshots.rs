//! A snapshot never changes, costs no copy, and gives its space back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use minke::storage::disk::Operation;
use minke::{
    Connection, CoprocessorSpec, Delete, Error, FamilySchema, Get, Lookup, Put, Scan, Table,
    TableSchema,
};

use crate::rig::{EPOCH, Ending, Rig, eventually, keys, noise, put, text, versions};
use crate::settle::settle;
use crate::wasm::wat::{self, CHANGE, module, reply};

pub type Contents = BTreeMap<String, String>;

/// `f:q` of every row.
pub async fn contents(table: &Table) -> Contents {
    let rows = table.scan(Scan::new().family("f")).collect_rows().await.unwrap();
    let pair = |row: &minke::Row| {
        (minke::Escaped(row.key()).to_string(), row.get("f", "q").unwrap().unwrap())
    };
    rows.iter().map(pair).collect()
}

/// Of a clone, which is dropped again.
pub async fn contents_of_snapshot(connection: &Connection, name: &str) -> Contents {
    let admin = connection.admin();
    admin.clone_snapshot(name, "peek").await.unwrap();
    let found = contents(&connection.table("peek")).await;
    admin.disable_table("peek").await.and(admin.drop_table("peek").await).unwrap();
    found
}

async fn drop_table(rig: &Rig, table: &str) {
    rig.admin().disable_table(table).await.and(rig.admin().drop_table(table).await).unwrap();
}

/// Writers that each number their rows, and give both families the same value.
pub struct Load {
    acknowledged: Arc<[AtomicU64; 4]>,
    is_over: Arc<AtomicBool>,
    writers: Vec<tokio::task::JoinHandle<()>>,
}

impl Load {
    pub fn schema() -> TableSchema {
        TableSchema::new("t").family("f").family("g").memstore_flush_size(32 << 10)
    }

    pub fn start(table: &Table) -> Self {
        let (acknowledged, is_over): (Arc<[AtomicU64; 4]>, Arc<AtomicBool>) = Default::default();
        let write = |writer: usize| {
            let (table, counts, is_over) = (table.clone(), acknowledged.clone(), is_over.clone());
            tokio::spawn(async move {
                for number in (0u64..).take_while(|_| !is_over.load(SeqCst)) {
                    let (row, value) = (format!("{writer}-{number:06}"), (number % 3).to_string());
                    let filler = noise(number, 300);
                    let put = put(row, &value).cell("g", "q", &value).cell("g", "filler", filler);
                    table.put(put).await.unwrap();
                    counts[writer].store(number + 1, SeqCst);
                }
            })
        };
        Self { writers: (0..4).map(write).collect(), acknowledged, is_over }
    }

    /// Waits for more writes, and gives how many each writer has had acknowledged.
    pub async fn progress(&self) -> [u64; 4] {
        let counts = || self.acknowledged.each_ref().map(|count| count.load(SeqCst));
        let wanted = counts().iter().sum::<u64>() + 200;
        eventually("writes went on", async || counts().iter().sum::<u64>() >= wanted).await;
        counts()
    }

    pub async fn stop(self) {
        self.is_over.store(true, SeqCst);
        futures::future::try_join_all(self.writers).await.unwrap();
    }

    /// The table has those writes, each row whole, and its index finds what a scan does.
    pub async fn check(table: &Table, acknowledged: [u64; 4]) {
        let rows = table.scan(Scan::new()).collect_rows().await.unwrap();
        assert!(rows.iter().all(|row| row.cells().count() == 3));
        let found = contents(table).await;
        for (writer, count) in acknowledged.into_iter().enumerate() {
            for number in 0..count {
                let row = format!("{writer}-{number:06}");
                assert_eq!(found.get(&row), Some(&(number % 3).to_string()), "{row}");
            }
        }
        let indexed = table.lookup(Lookup::value("f", "q", "1")).collect_rows().await.unwrap();
        assert_eq!(indexed.len(), found.values().filter(|value| *value == "1").count());
    }
}

#[tokio::test]
async fn a_snapshot_and_its_clone_copy_nothing_and_outlast_their_table() {
    let mut rig = Rig::new().await;
    let schema = TableSchema::new("t").family(FamilySchema::new("f").versions(3)).family("g");
    rig.admin().create_split_table(schema, &["m"]).await.unwrap();
    rig.table().batch(["a", "z"].map(|row| put(row, "old").cell("g", "", row))).await;
    rig.flush().await;
    let (files, described) = (rig.files("store"), rig.admin().describe_table("t").await.unwrap());
    rig.admin().snapshot("default:t", "s").await.unwrap();
    rig.admin().clone_snapshot("s", "u").await.unwrap();
    // Files that are shared whole are no reason to compact, however old.
    rig.advance(30 * 24 * 3600 * 1000);
    settle().await;
    assert_eq!(rig.files("store"), files);

    rig.connection.table("u").put(put("a", "clone's")).await.unwrap();
    rig.table().put(put("z", "new")).await.unwrap();
    rig.admin().drop_family("t", "g").await.unwrap();
    rig.admin().major_compact("t").await.unwrap();
    assert_eq!(text(&rig.table(), "a").await.unwrap(), "old");
    assert_eq!(text(&rig.connection.table("u"), "z").await.unwrap(), "old");
    drop_table(&rig, "u").await;
    drop_table(&rig, "t").await;
    rig.restart(Ending::PowerCut(1)).await;

    let listed = rig.admin().list_snapshots().await.unwrap();
    assert_eq!((&*listed[0].name, &*listed[0].table, listed[0].taken_at), ("s", "t", EPOCH));
    rig.admin().restore_snapshot("s").await.unwrap();
    assert_eq!(rig.admin().describe_table("t").await, Ok(described));
    assert_eq!(keys(&rig.table(), Scan::new().family("g")).await, ["a", "z"]);
    assert_eq!(Vec::from_iter(contents(&rig.table()).await.into_values()), ["old", "old"]);
    drop_table(&rig, "t").await;
    assert_eq!(rig.files("store"), files);
    rig.admin().delete_snapshot("s").await.unwrap();
    assert_eq!([rig.files("store"), rig.files("manifest")].concat(), [""; 0]);
}

#[tokio::test]
async fn what_makes_no_sense_is_refused_and_changes_nothing() {
    let rig = Rig::new().await;
    let (admin, _) = (rig.admin(), rig.create("f").await);
    admin.create_index("t", "f", "q").await.and(admin.snapshot("t", "s").await).unwrap();
    let regions = admin.list_regions("t").await.unwrap();
    let missing = || Err(Error::SnapshotNotFound("x".into()));
    assert_eq!(admin.snapshot("t", "s").await, Err(Error::SnapshotExists("s".into())));
    assert_eq!(admin.snapshot("u", "x").await, Err(Error::TableNotFound("u".into())));
    assert_eq!(admin.clone_snapshot("x", "u").await, missing());
    assert_eq!(admin.restore_snapshot("x").await, missing());
    assert_eq!(admin.delete_snapshot("x").await, missing());
    assert_eq!(admin.restore_snapshot("s").await, Err(Error::TableNotDisabled("t".into())));
    assert_eq!(admin.clone_snapshot("s", "default:t").await, Err(Error::TableExists("t".into())));
    assert_eq!(admin.clone_snapshot("s", "n:u").await, Err(Error::NamespaceNotFound("n".into())));
    for refused in [
        admin.snapshot("t#f.q", "x").await,
        admin.snapshot("t", "#0000000000000001").await,
        admin.snapshot("t", "").await,
        admin.clone_snapshot("s", "u#f.q").await,
        admin.list_snapshots_matching(None, Some("(")).await.map(drop),
    ] {
        assert!(matches!(refused, Err(Error::Invalid(_))), "{refused:?}");
    }
    assert_eq!(admin.list_regions("t").await.unwrap()[0].id, regions[0].id);
    assert_eq!(admin.list_snapshots().await.unwrap().len(), 1);
}

#[tokio::test]
async fn snapshots_under_load_have_every_acknowledged_row_whole_and_indexed() {
    let rig = Rig::new().await;
    let admin = rig.admin();
    admin.create_split_table(Load::schema(), &["2"]).await.unwrap();
    admin.create_index("t", "f", "q").await.unwrap();
    let (load, mut taken) = (Load::start(&rig.table()), Vec::new());
    for name in ["0-1", "1", "3"] {
        taken.push((name, load.progress().await));
        let (snapshot, split) =
            tokio::join!(admin.snapshot("t", name), admin.split_table_at("t", name));
        snapshot.and(split).unwrap();
    }
    let all = load.progress().await;
    load.stop().await;
    admin.major_compact("t").await.unwrap();
    Load::check(&rig.table(), all).await;
    for (name, acknowledged) in taken {
        admin.clone_snapshot(name, &format!("c{name}")).await.unwrap();
        Load::check(&rig.connection.table(&format!("c{name}")), acknowledged).await;
    }
}

#[tokio::test]
async fn a_restore_brings_back_the_indexes_and_no_earlier_timestamps() {
    let rig = Rig::new().await;
    let (admin, table) = (rig.admin(), rig.create(FamilySchema::new("f").versions(5)).await);
    admin.create_index("t", "f", "q").await.unwrap();
    table.put(put("r", "first")).await.and(admin.snapshot("t", "s").await).unwrap();
    rig.advance(5000);
    table.put(put("r", "undone")).await.unwrap();
    admin.drop_index("t", "f", "q").await.and(admin.create_index("t", "f", "x").await).unwrap();
    admin.disable_table("t").await.and(admin.restore_snapshot("s").await).unwrap();
    assert_eq!(admin.is_table_disabled("t").await, Ok(true));
    rig.clock.set(EPOCH);
    admin.enable_table("t").await.unwrap();

    let indexes = admin.describe_table("t").await.unwrap().indexes;
    assert_eq!(
        Vec::from_iter(indexes.iter().map(|it| (&*it.table, it.is_ready))),
        [("t#f.q", true)]
    );
    assert_eq!(admin.table_exists("t#f.x").await, Ok(false));
    let found = async |value| table.lookup(Lookup::value("f", "q", value)).collect_rows().await;
    assert_eq!(found("first").await.unwrap().len(), 1);
    table.put(put("r", "second")).await.unwrap();
    assert_eq!(found("second").await.unwrap().len(), 1);
    assert_eq!(versions(&table, "r").await.len(), 2);
    let row = table.get(Get::new("r")).await.unwrap().unwrap();
    assert!(row.cells().next().unwrap().timestamp > EPOCH + 5000);
}

#[tokio::test]
async fn the_table_keeps_its_locks_and_its_memory_of_retries_and_a_clone_gets_neither() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.increment_column("counted row", "f", "n", 1).await.unwrap();
    let lock = table.lock_row("r", Duration::from_secs(60)).await.unwrap();
    rig.admin().snapshot("t", "s").await.and(rig.admin().clone_snapshot("s", "u").await).unwrap();
    for (name, remembers) in [("t", true), ("u", false)] {
        let id = rig.admin().list_regions(name).await.unwrap()[0].id;
        let manifest = &rig.disk.files()[&format!("regions/{id}/0000000001.manifest")];
        assert_eq!(manifest.windows(11).any(|bytes| bytes == b"counted row"), remembers, "{name}");
    }
    table.under(&lock).put(put("r", "v")).await.unwrap();
    rig.connection.table("u").put(put("r", "v")).await.unwrap();
}

#[tokio::test]
async fn a_module_stays_for_as_long_as_a_snapshot_has_it() {
    let mut rig = Rig::new().await;
    let code = module([("before_put", reply(CHANGE, wat::put("k", "changed")))]);
    let schema = TableSchema::new("t").family("f").coprocessor(CoprocessorSpec::module("m", code));
    rig.admin().create_table(schema).await.and(rig.admin().snapshot("t", "s").await).unwrap();
    drop_table(&rig, "t").await;
    rig.restart(Ending::Killed).await;
    rig.admin().restore_snapshot("s").await.unwrap();
    rig.table().put(Put::new("k").cell("f", "q", "v")).await.unwrap();
    assert_eq!(text(&rig.table(), "k").await.unwrap(), "changed");
    drop_table(&rig, "t").await;
    rig.admin().delete_snapshot("s").await.unwrap();
    assert_eq!(rig.files("module"), [""; 0]);
}

#[tokio::test]
async fn a_power_cut_at_any_write_leaves_each_step_done_or_not_begun() {
    for step in 0.. {
        let mut rig = Rig::new().await;
        rig.admin().create_split_table(TableSchema::new("t").family("f"), &["m"]).await.unwrap();
        for row in ["a", "z"] {
            rig.flush().await;
            rig.table().put(put(row, "old")).await.unwrap();
        }
        let old = contents(&rig.table()).await;
        let (disk, left) = (rig.disk.clone(), AtomicUsize::new(step));
        let (cut, mut is_cut) = tokio::sync::mpsc::unbounded_channel();
        rig.disk.intercept(move |operation, _| {
            let is_write = matches!(operation, Operation::Create | Operation::Delete);
            if is_write && left.fetch_sub(1, SeqCst) == 0 {
                disk.switch(false);
                let _ = cut.send(());
            }
            Ok(())
        });
        let (admin, mut done) = (rig.admin(), 0);
        let steps = async {
            admin.snapshot("t", "s").await?;
            done = 1;
            admin.major_compact("t").await?;
            admin.clone_snapshot("s", "u").await?;
            done = 2;
            admin.disable_table("t").await?;
            admin.restore_snapshot("s").await?;
            done = 3;
            admin.delete_snapshot("s").await
        };
        let is_over = tokio::select! {
            result = steps => result.is_ok(),
            _ = is_cut.recv() => false,
        };
        rig.disk.stop_intercepting();
        rig.restart(Ending::PowerCut(step as u64)).await;

        let admin = rig.admin();
        let _ = admin.enable_table("t").await;
        assert_eq!(contents(&rig.table()).await, old, "step {step}");
        if admin.list_snapshots().await.unwrap().is_empty() {
            assert!(done == 0 || done == 3, "step {step}");
        } else {
            assert_eq!(contents_of_snapshot(&rig.connection, "s").await, old, "step {step}");
            admin.delete_snapshot("s").await.unwrap();
        }
        if done >= 2 || admin.table_exists("u").await.unwrap() {
            assert_eq!(contents(&rig.connection.table("u")).await, old, "step {step}");
            drop_table(&rig, "u").await;
        }
        drop_table(&rig, "t").await;
        assert_eq!(rig.files("store"), [""; 0], "step {step}");
        if is_over && is_cut.try_recv().is_err() {
            return assert!(step > 20);
        }
    }
}

/// Takes random steps on two tables and their snapshots, checks all against a model, and removes all.
pub async fn shuffle(seed: u64, mut reconnect: impl AsyncFnMut(bool) -> Connection) {
    let (mut random, mut connection) = (fastrand::Rng::with_seed(seed), reconnect(false).await);
    let mut tables = BTreeMap::from([("t", Contents::new()), ("u", Contents::new())]);
    let mut snapshots = BTreeMap::<String, (&str, Contents)>::new();
    for name in tables.keys() {
        connection.admin().create_table(TableSchema::new(*name).family("f")).await.unwrap();
    }
    for step in 0..150 {
        let (name, row) = (["t", "u"][random.usize(..2)], format!("{:02}", random.u8(..30)));
        let (admin, table) = (connection.admin(), connection.table(name));
        let (model, chosen) = (tables.get_mut(name).unwrap(), random.choice(snapshots.clone()));
        match (random.u8(..20), chosen) {
            (0, _) => admin.flush(name).await.unwrap(),
            (1 | 2, _) => admin.major_compact(name).await.unwrap(),
            (3, _) => drop(admin.split_table_at(name, &row[..]).await),
            (4, _) => {
                let regions = admin.list_regions(name).await.unwrap();
                let _ = admin
                    .merge_regions(&Vec::from_iter(regions.iter().take(2).map(|it| it.id)))
                    .await;
            }
            (5..=7, _) => {
                admin.snapshot(name, &format!("s{step}")).await.unwrap();
                snapshots.insert(format!("s{step}"), (name, model.clone()));
            }
            (8, Some((snapshot, (_, kept)))) => {
                admin.disable_table(name).await.and(admin.drop_table(name).await).unwrap();
                admin.clone_snapshot(&snapshot, name).await.unwrap();
                *model = kept;
            }
            (9, Some((snapshot, (name, kept)))) => {
                admin
                    .disable_table(name)
                    .await
                    .and(admin.restore_snapshot(&snapshot).await)
                    .unwrap();
                admin.enable_table(name).await.unwrap();
                tables.insert(name, kept);
            }
            (10 | 11, Some((snapshot, (_, kept)))) => {
                assert_eq!(contents_of_snapshot(&connection, &snapshot).await, kept, "seed {seed}");
                admin.delete_snapshot(&snapshot).await.unwrap();
                snapshots.remove(&snapshot);
            }
            (12, _) => connection = reconnect(true).await,
            (13, _) => {
                table.delete(Delete::row(&row[..])).await.unwrap();
                model.remove(&row);
            }
            _ => {
                table.put(put(&row[..], step.to_string())).await.unwrap();
                model.insert(row, step.to_string());
            }
        }
    }
    let admin = connection.admin();
    for (name, model) in tables {
        assert_eq!(contents(&connection.table(name)).await, model, "seed {seed}");
        admin.disable_table(name).await.and(admin.drop_table(name).await).unwrap();
    }
    for (name, (_, kept)) in snapshots {
        assert_eq!(contents_of_snapshot(&connection, &name).await, kept, "seed {seed}");
        admin.delete_snapshot(&name).await.unwrap();
    }
}

#[tokio::test]
async fn no_order_of_snapshots_clones_splits_and_power_cuts_loses_or_leaks_a_file() {
    for seed in 0..4 {
        let mut rig = Rig::new().await;
        shuffle(seed, async |is_cut| {
            if is_cut {
                rig.restart(Ending::PowerCut(seed)).await;
            }
            rig.connection.clone()
        })
        .await;
        eventually("all was gone", async || {
            rig.files("store").len() + rig.files("manifest").len() == 0
        })
        .await;
    }
}
