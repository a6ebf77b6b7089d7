//! Changing and emptying tables while they are in use.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures::future::join_all;
use minke::storage::disk::Operation;
use minke::{
    Durability, Error, FamilySchema, Get, KeyRange, Put, Scan, Table, TableChange, TableSchema,
};

use crate::faults::{Proxy, fail};
use crate::rig::{Ending, Rig, keys, noise, put, text, versions};

/// `t`, cut at `m`, whose family `g` has row `filed` in a file and `logged` only in the log.
async fn two_families(rig: &Rig) -> Table {
    let schema = TableSchema::new("t").family("f").family("g");
    rig.admin().create_split_table(schema, &["m"]).await.unwrap();
    let table = rig.table();
    table.put(put("filed", "x").cell("g", "q", "old")).await.unwrap();
    rig.flush().await;
    table.put(put("logged", "x").cell("g", "q", "old")).await.unwrap();
    table
}

fn renew_g() -> [TableChange; 2] {
    [
        TableChange::DropFamily("g".into()),
        TableChange::AddFamily(FamilySchema::new("g").versions(7)),
    ]
}

#[tokio::test]
async fn a_dropped_family_loses_its_files_whether_or_not_its_table_is_enabled() {
    for is_enabled in [true, false] {
        let rig = Rig::new().await;
        let (table, admin) = (two_families(&rig).await, rig.admin());
        rig.flush().await;
        if !is_enabled {
            admin.disable_table("t").await.unwrap();
        }
        assert_eq!(rig.files("store").len(), 4);
        admin.drop_family("t", "g").await.unwrap();
        assert_eq!(rig.files("store").len(), 2);
        if !is_enabled {
            admin.enable_table("t").await.unwrap();
        }
        let refused = table.put(Put::new("r").cell("g", "q", "")).await;
        assert!(matches!(refused, Err(Error::NoSuchFamily { .. })), "{refused:?}");
        admin.add_family("t", "g").await.unwrap();
        assert!(keys(&table, Scan::new().family("g")).await.is_empty());
        assert_eq!(keys(&table, Scan::new()).await, ["filed", "logged"]);
    }
}

#[tokio::test]
async fn the_log_does_not_refill_a_family_that_was_dropped_and_added() {
    let mut rig = Rig::new().await;
    two_families(&rig).await;
    fail(&rig, Operation::Create, "store");
    rig.admin().alter_table("t", renew_g()).await.unwrap();
    rig.restart(Ending::PowerCut(1)).await;
    assert!(keys(&rig.table(), Scan::new().family("g")).await.is_empty());
    assert_eq!(keys(&rig.table(), Scan::new()).await, ["filed", "logged"]);
}

#[tokio::test]
async fn a_power_cut_at_any_operation_leaves_a_change_whole_or_absent() {
    for truncates in [false, true] {
        let mut outcomes = [0, 0];
        for step in 0.. {
            let mut rig = Rig::new().await;
            two_families(&rig).await;
            let (survivor, mut cut) = tokio::sync::mpsc::unbounded_channel();
            let (disk, left) = (rig.disk.clone(), AtomicUsize::new(step));
            rig.disk.intercept(move |operation, _| {
                let is_write = !matches!(operation, Operation::Read | Operation::TryRead);
                if is_write && left.fetch_sub(1, SeqCst) == 0 {
                    survivor.send(disk.cut_power(step as u64)).unwrap();
                }
                Ok(())
            });
            let result = match truncates {
                true => rig.admin().truncate_table("t", true).await,
                false => rig.admin().alter_table("t", renew_g()).await,
            };
            rig.disk.stop_intercepting();
            rig.stop(Ending::PowerCut(0));
            let was_cut = cut.recv().await.map(|disk| rig.disk = disk).is_some();
            rig.start().await;

            let in_g = keys(&rig.table(), Scan::new().family("g")).await.len();
            let in_f = keys(&rig.table(), Scan::new().family("f")).await.len();
            let info = rig.admin().describe_table("t").await.unwrap();
            let seen = (in_f, in_g, info.schema.families[1].max_versions());
            let is_done = seen == if truncates { (0, 0, 1) } else { (2, 0, 7) };
            assert!(is_done || (result.is_err() && seen == (2, 2, 1)), "step {step}: {seen:?}");
            assert_eq!((info.enabled, info.split_keys.len()), (true, 1));
            assert!(!(truncates && is_done) || rig.files("store").is_empty(), "step {step}");
            outcomes[usize::from(is_done)] += 1;
            if !was_cut {
                break;
            }
        }
        assert!(outcomes[0] > 0 && outcomes[1] > 3, "{outcomes:?}");
    }
}

#[tokio::test]
async fn a_retried_truncate_or_alter_spares_what_was_written_since() {
    for truncates in [false, true] {
        let mut rig = Rig::new().await;
        two_families(&rig).await;
        let proxy = Proxy::to(&rig).await;
        let admin = proxy.connect().await.admin();
        let change = async move {
            match truncates {
                true => admin.truncate_table("t", false).await,
                false => admin.alter_table("t", renew_g()).await,
            }
        };
        let change = proxy.lose_reply(change).await;
        rig.table().put(Put::new("since").cell("g", "q", "")).await.unwrap();
        rig.restart(Ending::PowerCut(0)).await;
        proxy.point_at(&rig);
        change.await.unwrap().unwrap();
        assert_eq!(keys(&rig.table(), Scan::new().family("g")).await, ["since"]);
        let splits = rig.admin().describe_table("t").await.unwrap().split_keys;
        assert_eq!(splits.is_empty(), truncates);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_and_scanners_run_through_alterations() {
    let rig = Rig::new().await;
    let (table, admin) = (two_families(&rig).await, rig.admin());
    let is_over = AtomicBool::new(false);
    let counters = join_all(["a", "b", "x", "y"].map(async |row| {
        let mut count = 0;
        while !is_over.load(SeqCst) {
            count += 1;
            assert_eq!(table.increment_column(row, "f", "n", 1).await, Ok(count));
        }
        count
    }));
    let scanner = async {
        while !is_over.load(SeqCst) {
            let scan = Scan::new().column("f", "q").fetch_size(1);
            assert_eq!(keys(&table, scan).await, ["filed", "logged"]);
        }
    };
    let alterations = async {
        for round in 0..15 {
            // It sorts first, so the other families change their places.
            admin.add_family("t", "a").await.unwrap();
            table.put(Put::new("a").cell("a", "q", round)).await.unwrap();
            admin.drop_family("t", "a").await.unwrap();
            table.put(put("filed", round)).await.unwrap();
        }
        is_over.store(true, SeqCst);
    };
    let (counts, (), ()) = tokio::join!(counters, scanner, alterations);
    assert!(counts.iter().all(|count| *count > 1), "{counts:?}");
}

#[tokio::test]
async fn a_row_read_in_pieces_outlasts_an_alteration() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let wide = (0..8u32).fold(Put::new("r"), |put, n| put.cell("f", n, noise(0, 600 << 10)));
    table.put(wide).await.unwrap();
    let mut pieces = table.scan(Scan::new().pieces(1));
    pieces.next_row().await.unwrap();
    rig.admin().add_family("t", "a").await.unwrap();
    assert_eq!(pieces.collect_rows().await.unwrap().len(), 7);
}

#[tokio::test]
async fn new_settings_apply_at_once_and_unlogged_writes_stay() {
    let rig = Rig::new().await;
    let (table, admin) = (rig.create("f").await, rig.admin());
    let at = |time: u64| Put::new("r").cell_at("f", "q", time, "v").durability(Durability::SkipWal);
    table.put(at(1)).await.unwrap();
    admin.modify_family("t", FamilySchema::new("f").versions(2)).await.unwrap();
    table.put(at(2)).await.unwrap();
    assert_eq!(versions(&table, "r").await, ["v@2", "v@1"]);

    let frozen = TableSchema::new("default:t").family("f").family("g").read_only(true);
    admin.modify_table(frozen).await.unwrap();
    assert_eq!(versions(&table, "r").await, ["v@2"]);
    assert_eq!(table.put(at(3)).await, Err(Error::Invalid("table 't' is read-only".into())));
    admin.alter_table("t", [TableChange::ReadOnly(false)]).await.unwrap();
    table.put(Put::new("r").cell("g", "q", "")).await.unwrap();
}

#[tokio::test]
async fn a_bad_alteration_changes_nothing() {
    let rig = Rig::new().await;
    let (table, admin) = (rig.create("f").await, rig.admin());
    table.put(put("r", "x")).await.unwrap();
    let before = admin.describe_table("t").await;
    let (add, drop) = (
        |name: &str| TableChange::AddFamily(name.into()),
        |name: &str| TableChange::DropFamily(name.into()),
    );
    for (changes, cause) in [
        (vec![add("f")], "already has column family 'f'"),
        (vec![drop("f")], "its last column family"),
        (vec![add("g"), drop("f"), drop("h")], "no column family 'h'"),
        (vec![TableChange::ModifyFamily("h".into())], "no column family 'h'"),
        (vec![add("a:b")], "':'"),
        (vec![add("g"); 2000], "at most 1024 changes"),
    ] {
        let error = admin.alter_table("t", changes).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(admin.describe_table("t").await, before);
    assert_eq!(text(&table, "r").await.unwrap(), "x");
}

#[tokio::test]
async fn a_truncated_table_is_enabled_and_empty_for_handles_that_knew_it() {
    let rig = Rig::new().await;
    let (table, admin) = (two_families(&rig).await, rig.admin());
    admin.disable_table("t").await.unwrap();
    assert_eq!(admin.is_table_available("t").await, Ok(false));
    admin.truncate_table("t", true).await.unwrap();
    assert_eq!(admin.is_table_available("t").await, Ok(true));
    assert_eq!(table.get(Get::new("filed")).await, Ok(None));
    assert!(rig.files("store").is_empty());
    assert_eq!(admin.list_regions("t").await.unwrap().len(), 2);
}

#[tokio::test]
async fn one_family_is_compacted_alone() {
    let rig = Rig::new().await;
    two_families(&rig).await;
    rig.admin().flush_family("t", "g").await.unwrap();
    rig.admin().major_compact_family("t", "g").await.unwrap();
    assert_eq!(rig.files("store").len(), 3);
    assert!(matches!(rig.admin().compact_family("t", "h").await, Err(Error::NoSuchFamily { .. })));
}

#[tokio::test]
async fn a_prefix_or_range_is_deleted_across_regions_and_batches() {
    let rig = Rig::new().await;
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &["b2"]).await.unwrap();
    let table = rig.table();
    let rows = (0..4500).map(|n| format!("b{n}")).chain(["a", "c", "d", "e"].map(String::from));
    assert!(table.batch(rows.map(|row| put(row, ""))).await.iter().all(Result::is_ok));
    assert!(matches!(table.delete_prefix("").await, Err(Error::Invalid(_))));
    assert_eq!(table.delete_prefix("b").await, Ok(4500));
    let range = |end: &'static str| KeyRange { start: "c".into(), end: Some(end.into()) };
    assert_eq!(table.delete_range(range("")).await, Ok(0));
    assert_eq!(table.delete_range(range("e")).await, Ok(2));
    assert_eq!(keys(&table, Scan::new()).await, ["a", "e"]);
}
