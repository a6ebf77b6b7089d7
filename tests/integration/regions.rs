//! Splits and merges, on a standalone server.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use minke::storage::disk::Operation;
use minke::{Delete, Error, Get, Scan, TableChange, TableSchema};

use crate::faults::Proxy;
use crate::rig::{Ending, Rig, eventually, keys, noise, put};
use crate::settle::{settle, ticks};

async fn ids(rig: &Rig) -> Vec<u64> {
    rig.admin().list_regions("t").await.unwrap().iter().map(|region| region.id).collect()
}

async fn split_keys(rig: &Rig) -> Vec<bytes::Bytes> {
    rig.admin().describe_table("t").await.unwrap().split_keys
}

fn row(at: u64) -> String {
    format!("{at:04}")
}

#[tokio::test]
async fn a_split_and_a_merge_copy_nothing_and_each_region_counts_its_part() {
    let rig = Rig::with(|config| config.flush_size = 64 << 20).await;
    let table = rig.create("f").await;
    table.batch((0..1000).map(|at| put(row(at), noise(at, 1000)))).await;
    rig.flush().await;
    let (files, whole) = (rig.files("store"), rig.admin().status().await.unwrap().store_file_bytes);
    rig.admin().split_table("t").await.unwrap();
    assert!(
        (row(470)..row(530))
            .contains(&String::from_utf8(split_keys(&rig).await[0].to_vec()).unwrap())
    );
    for half in rig.admin().list_regions("t").await.unwrap() {
        assert!((whole * 45 / 100..whole * 55 / 100).contains(&half.store_file_bytes));
    }
    rig.admin().merge_regions(&ids(&rig).await).await.unwrap();
    assert_eq!((rig.files("store"), ids(&rig).await.len()), (files, 1));
    assert_eq!(keys(&table, Scan::new()).await, (0..1000).map(row).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_merge_does_not_revive_what_one_half_has_deleted() {
    let rig = Rig::with(|config| config.compaction_threshold = 64).await;
    let table = rig.create("f").await;
    table.batch((0..99).map(|at| put(row(at), ""))).await;
    rig.admin().split_table_at("t", row(1)).await.unwrap();
    table.batch((0..40).map(|at| Delete::row(format!("0000{at}")))).await;
    table.delete(Delete::row(row(0))).await.unwrap();
    rig.flush().await;
    // Being mostly deletions, the first half compacts to nothing. The second keeps the shared file.
    eventually("it compacted", async || {
        rig.admin().list_regions("t").await.unwrap()[0].store_files == 0
    })
    .await;
    rig.admin().merge_regions(&ids(&rig).await).await.unwrap();
    rig.at_each_stage(async |stage| {
        assert_eq!(table.get(Get::new(row(0))).await, Ok(None), "{stage}");
        assert_eq!(keys(&table, Scan::new()).await.len(), 98, "{stage}");
        assert_eq!(keys(&table, Scan::new().reverse()).await.len(), 98, "{stage}");
    })
    .await;
}

#[tokio::test]
async fn a_half_lets_go_of_a_file_that_has_none_of_its_rows() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("z", "")).await.unwrap();
    rig.admin().split_table_at("t", "m").await.unwrap();
    let shared = rig.files("store");
    assert_eq!(rig.admin().locate_region("t", "a").await.unwrap().store_files, 0);
    rig.admin().major_compact("t").await.unwrap();
    eventually("it was deleted", async || !rig.files("store").contains(&shared[0])).await;
}

#[tokio::test]
async fn regions_flush_and_split_at_their_tables_sizes_under_load() {
    let rig = Rig::with(|config| config.flush_size = 64 << 20).await;
    let schema =
        TableSchema::new("t").family("f").max_file_size(128 << 10).memstore_flush_size(32 << 10);
    rig.admin().create_table(schema.clone().split_enabled(false)).await.unwrap();
    let table = rig.table();
    let fill = async |rows: std::ops::Range<u64>| {
        for chunk in Vec::from_iter(rows).chunks(20) {
            let puts = chunk.iter().map(|at| put(row(at * 7919 % 1000), noise(*at, 1000)));
            assert!(table.batch(puts).await.iter().all(Result::is_ok));
        }
    };
    fill(0..500).await;
    eventually("it flushed", async || {
        rig.admin().status().await.unwrap().store_file_bytes > 400_000
    })
    .await;
    settle().await;
    assert_eq!(ids(&rig).await.len(), 1);

    rig.admin().alter_table("t", [TableChange::SplitEnabled(true)]).await.unwrap();
    fill(500..1000).await;
    rig.flush().await;
    eventually("every region was small", async || {
        let regions = rig.admin().list_regions("t").await.unwrap();
        regions.iter().all(|region| region.available && region.store_file_bytes <= 128 << 10)
    })
    .await;
    assert!((8..24).contains(&ids(&rig).await.len()));
    assert_eq!(keys(&table, Scan::new()).await, (0..1000).map(row).collect::<Vec<_>>());
    assert_eq!(
        rig.admin().describe_table("t").await.unwrap().schema.max_file_size,
        Some(128 << 10)
    );
}

#[tokio::test]
async fn a_busy_region_splits_only_where_that_shares_the_load() {
    let spread: fn(u64) -> u64 = |at| 2000 + at * 7919 % 1000;
    for (key, splits) in [(spread, true), (|_| 5, false), (|at| at, false)] {
        let rig = Rig::with(|config| config.split_load = 100).await;
        let (table, mut sent) = (rig.create("f").await, 0..);
        for second in 0..45 {
            let gets = sent.by_ref().take(400).map(|at| Get::new(format!("{:09}", key(at))));
            table.batch(gets).await;
            rig.advance(1000);
            ticks(1).await;
            assert!(second >= 29 || ids(&rig).await.len() == 1);
        }
        settle().await;
        eventually("it split", async || !splits || ids(&rig).await.len() > 1).await;
        let found = split_keys(&rig).await;
        let is_central =
            |key: &bytes::Bytes| (&b"000002200"[..]..&b"000002800"[..]).contains(&&key[..]);
        assert!(found.len() == usize::from(splits) && found.iter().all(is_central), "{found:?}");
    }
}

#[tokio::test]
async fn a_retry_is_not_applied_again_after_a_split_or_a_merge() {
    let rig = Rig::new().await;
    rig.create("f").await;
    let proxy = Proxy::to(&rig).await;
    let table = proxy.connect().await.table("t");
    table.get(Get::new("r")).await.unwrap();
    let retrying =
        proxy.lose_reply(async move { table.increment_column("r", "f", "n", 1).await }).await;
    rig.admin().split_table_at("t", "m").await.unwrap();
    rig.admin().split_table_at("t", "s").await.unwrap();
    rig.admin().merge_regions(&ids(&rig).await[..2]).await.unwrap();
    proxy.point_at(&rig);
    assert_eq!(retrying.await.unwrap(), Ok(1));
    assert_eq!(rig.table().increment_column("r", "f", "n", 0).await, Ok(1));
}

#[tokio::test]
async fn a_scan_gives_each_row_once_while_regions_split_and_merge() {
    for reversed in [false, true] {
        let rig = Rig::new().await;
        let table = rig.create("f").await;
        table.batch((0..60).map(|at| put(row(at), ""))).await;
        let scan = if reversed { Scan::new().reverse() } else { Scan::new() };
        let (mut rows, mut seen) = (table.scan(scan.fetch_size(2)), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        while let Some(found) = rows.next_row().await.unwrap() {
            seen.push(String::from_utf8(found.key().to_vec()).unwrap());
            let (ids, admin) = (ids(&rig).await, rig.admin());
            match ids.len() > random.usize(1..8) {
                true => {
                    admin.merge_regions(&ids[random.usize(..ids.len() - 1)..][..2]).await.unwrap()
                }
                false => drop(admin.split_table_at("t", row(random.u64(..60))).await),
            }
        }
        let expected = (0..60).map(|at| row(if reversed { 59 - at } else { at }));
        assert_eq!(seen, expected.collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn what_cannot_be_split_or_merged_is_refused_by_cause() {
    let rig = Rig::new().await;
    let admin = rig.admin();
    admin.create_split_table(TableSchema::new("t").family("f"), &["b", "c"]).await.unwrap();
    rig.table().put(put("a", "")).await.unwrap();
    let [first, second, third] = ids(&rig).await.try_into().unwrap();
    for (refused, cause) in [
        (admin.split_region(first).await, "too few rows"),
        (admin.split_region(99).await, "region 99 does not exist"),
        (admin.split_table_at("t", "b").await, "already begins at 'b'"),
        (admin.split_region_at(second, "x").await, "'x' is not a key of region"),
        (admin.merge_regions(&[first]).await, "two or more"),
        (admin.merge_regions(&[first, first]).await, "named twice"),
        (admin.merge_regions(&[first, third]).await, "not neighbours"),
        (
            admin.move_region(first, Some("nowhere:1")).await,
            "no live server has the address 'nowhere:1'",
        ),
    ] {
        assert!(refused.clone().unwrap_err().to_string().contains(cause), "{refused:?}");
    }
    admin.disable_table("t").await.unwrap();
    assert_eq!(admin.merge_regions(&[first, second]).await, Err(Error::TableDisabled("t".into())));
}

#[tokio::test]
async fn a_power_cut_at_any_operation_leaves_a_split_or_merge_whole_or_absent() {
    for regions in [3, 1] {
        for step in 0.. {
            let mut rig = Rig::new().await;
            rig.admin()
                .create_split_table(TableSchema::new("t").family("f"), &["m"])
                .await
                .unwrap();
            rig.table().batch([put("a", ""), put("h", ""), put("z", "")]).await;
            rig.flush().await;
            rig.table().batch([put("b", ""), put("y", "")]).await;
            let (parents, (survivor, mut cut)) =
                (ids(&rig).await, tokio::sync::mpsc::unbounded_channel());
            let (disk, left) = (rig.disk.clone(), AtomicUsize::new(step));
            rig.disk.intercept(move |operation, _| {
                let is_write =
                    !matches!(operation, Operation::Read | Operation::TryRead | Operation::List);
                if is_write && left.fetch_sub(1, SeqCst) == 0 {
                    survivor.send(disk.cut_power(step as u64)).unwrap();
                }
                Ok(())
            });
            let brief =
                minke::ClientOptions::default().operation_timeout(Duration::from_millis(400));
            let admin = minke::Connection::connect_with(rig.server().address(), brief)
                .await
                .unwrap()
                .admin();
            let result = match regions {
                3 => admin.split_table_at("t", "d").await,
                _ => admin.merge_regions(&parents).await,
            };
            rig.disk.stop_intercepting();
            rig.stop(Ending::PowerCut(0));
            let was_cut = cut.recv().await.map(|disk| rig.disk = disk).is_some();
            rig.start().await;

            let now = ids(&rig).await;
            assert!(now.len() == regions || (result.is_err() && now == parents), "step {step}");
            assert_eq!(
                keys(&rig.table(), Scan::new()).await,
                ["a", "b", "h", "y", "z"],
                "step {step}"
            );
            rig.flush().await;
            rig.admin().major_compact("t").await.unwrap();
            eventually("the garbage was gone", async || rig.files("store").len() == now.len())
                .await;
            if !was_cut && result.is_ok() {
                break;
            }
        }
    }
}
