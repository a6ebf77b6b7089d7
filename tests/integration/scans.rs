//! Scans: their bounds, their pauses and their wide rows.

use minke::{Delete, Error, Get, Put, Row, Scan, Table, TableSchema};

use crate::faults::Proxy;
use crate::rig::{Ending, Rig, keys, put};
use crate::settle::settle;

#[tokio::test]
async fn bounds_follow_the_direction_across_regions() {
    let rig = Rig::new().await;
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &["b", "b1"]).await.unwrap();
    let table = rig.table();
    let all: [&[u8]; 6] = [b"a1", b"b1", b"c1", b"c\xFF", b"c\xFF\xFF", b"\xFF\xFF"];
    table.batch(all.map(|key| put(key, ""))).await;
    let (forward, back) = (Scan::new, || Scan::new().reverse());
    rig.at_each_stage(async |stage| {
        for (scan, expected) in [
            (back().start("c1").stop("a1"), &["c1", "b1"][..]),
            (back().start("c").stop("a"), &["b1", "a1"]),
            (back().start_after("c1").stop_inclusive("a1"), &["b1", "a1"]),
            (back().limit(1), &[r"\xFF\xFF"]),
            (back().prefix(b"c\xFF"), &[r"c\xFF\xFF", r"c\xFF"]),
            (forward().prefix(b"\xFF"), &[r"\xFF\xFF"]),
            (forward().prefix("c").start_after("c1").limit(1), &[r"c\xFF"]),
            (forward().start("a1").stop("c1").fetch_size(1), &["a1", "b1"]),
            (forward().start("b1").stop_inclusive("b1"), &["b1"]),
            (forward().start("c").stop("a"), &[]),
            (forward().limit(0), &[]),
        ] {
            assert_eq!(keys(&table, scan.clone()).await, expected, "{stage}: {scan:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_slow_scan_resumes_through_flushes_and_restarts() {
    let mut rig = Rig::new().await;
    rig.create("f").await.batch((0..50u32).map(|row| put(row, ""))).await;
    let proxy = Proxy::to(&rig).await;
    let mut rows = proxy.connect().await.table("t").scan(Scan::new().fetch_size(7));
    for expected in 0..50u32 {
        assert_eq!(rows.next_row().await.unwrap().unwrap().key(), expected.to_be_bytes());
        match expected {
            5 => rig.advance(24 * 3_600_000),
            15 => rig.flush().await,
            25 => rig.admin().major_compact("t").await.unwrap(),
            35 => rig.restart(Ending::Killed).await,
            _ => {}
        }
        proxy.point_at(&rig);
    }
    assert_eq!(rows.next_row().await, Ok(None));
}

/// About 5 MiB, so that the server cuts it.
const COLUMNS: u32 = 5_000;

async fn write_wide_row(table: &Table, fill: u8) {
    let wide = (0..COLUMNS).fold(Put::new("wide"), |put, at| put.cell("f", at, [fill; 1000]));
    table.put(wide).await.unwrap();
}

fn assert_whole(pieces: &[Row], fill: u8) {
    let cells = pieces.iter().flat_map(Row::cells);
    assert!(
        cells
            .clone()
            .map(|cell| cell.qualifier)
            .eq((0..COLUMNS).map(u32::to_be_bytes).collect::<Vec<_>>())
    );
    assert!(cells.into_iter().all(|cell| cell.value == [fill; 1000]));
}

#[tokio::test]
async fn a_wide_row_is_whole_unless_pieces_are_asked_for() {
    let rig = Rig::with(|config| config.flush_size = 1 << 30).await;
    let table = rig.create("f").await;
    table.batch([put("before", ""), put("x", "")]).await;
    write_wide_row(&table, 1).await;
    rig.at_each_stage(async |stage| {
        assert_whole(&[table.get(Get::new("wide")).await.unwrap().unwrap()], 1);
        for scan in [Scan::new(), Scan::new().reverse()] {
            let rows = table.scan(scan.clone()).collect_rows().await.unwrap();
            assert_eq!(rows.len(), 3, "{stage}");
            assert_whole(&rows[1..2], 1);

            let pieces = table.scan(scan.pieces(300).limit(2)).collect_rows().await.unwrap();
            assert_whole(&pieces[1..], 1);
            assert!(pieces.iter().all(|piece| piece.cells().count() <= 300), "{stage}");
            let whole: Vec<_> = (0..pieces.len()).filter(|at| !pieces[*at].is_partial()).collect();
            assert_eq!(whole, [0, pieces.len() - 1], "{stage}");
        }
    })
    .await;
}

#[tokio::test]
async fn pieces_show_one_moment_through_writes_compactions_and_a_lost_reply() {
    let rig = Rig::with(|config| config.flush_size = 1 << 30).await;
    let table = rig.create("f").await;
    write_wide_row(&table, 1).await;
    rig.flush().await;
    write_wide_row(&table, 2).await;
    let proxy = Proxy::to(&rig).await;
    let mut rows = proxy.connect().await.table("t").scan(Scan::new().pieces(usize::MAX));
    let mut pieces = vec![rows.next_row().await.unwrap().unwrap()];
    table.delete(Delete::row("wide")).await.unwrap();
    write_wide_row(&table, 3).await;
    rig.at_each_stage(async |_| {}).await;
    let rest = proxy.lose_reply(rows.collect_rows()).await;
    proxy.point_at(&rig);
    pieces.extend(rest.await.unwrap().unwrap());
    assert_whole(&pieces, 2);
}

#[tokio::test]
async fn a_lost_pin_is_an_error_once_pieces_are_handed_over() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    write_wide_row(&table, 1).await;
    let mut rows = table.scan(Scan::new().pieces(usize::MAX));
    assert!(rows.next_row().await.unwrap().unwrap().is_partial());
    rig.advance(61_000);
    settle().await;
    assert_eq!(rows.next_row().await, Err(Error::RowInterrupted("wide".into())));
}

#[tokio::test]
async fn a_lost_pin_restarts_a_row_that_the_client_still_holds() {
    let mut rig = Rig::new().await;
    write_wide_row(&rig.create("f").await, 1).await;
    let proxy = Proxy::to(&rig).await;
    let table = proxy.connect().await.table("t");
    table.exists(Get::new("wide")).await.unwrap();
    let scanning = proxy.lose_reply_after(2 << 20, table.scan(Scan::new()).collect_rows()).await;
    rig.restart(Ending::Killed).await;
    write_wide_row(&rig.table(), 2).await;
    proxy.point_at(&rig);
    assert_whole(&scanning.await.unwrap().unwrap(), 2);
}

#[tokio::test]
async fn a_million_columns_are_read_in_pieces_and_one_of_them_directly() {
    let rig = Rig::with(|config| (config.cache_share, config.flush_size) = (0.0, 1 << 30)).await;
    let table = rig.create("f").await;
    for start in (0..1_000_000u32).step_by(250_000) {
        let columns = start..start + 250_000;
        table.put(columns.fold(Put::new("r"), |put, at| put.cell("f", at, ""))).await.unwrap();
    }
    rig.flush().await;
    let (mut rows, mut next) = (table.scan(Scan::new().pieces(10_000)), 0u32);
    while let Some(piece) = rows.next_row().await.unwrap() {
        for cell in piece.cells() {
            assert_eq!(cell.qualifier, next.to_be_bytes());
            next += 1;
        }
    }
    assert_eq!(next, 1_000_000);

    let before = rig.admin().status().await.unwrap().blocks_read;
    assert_eq!(table.exists(Get::new("r").column("f", 777_777u32)).await, Ok(true));
    let blocks = rig.admin().status().await.unwrap().blocks_read - before;
    assert!(blocks <= 5, "one column took {blocks} blocks");
}

#[tokio::test]
async fn rows_without_the_family_are_passed_over_unseen() {
    let rig = Rig::with(|config| config.flush_size = 1 << 30).await;
    rig.admin().create_table(TableSchema::new("t").family("f").family("g")).await.unwrap();
    rig.table().batch((0..10_000u32).map(|row| put(row, ""))).await;
    let mut rows = rig.table().scan(Scan::new().family("g"));
    assert_eq!(rows.next_row().await, Ok(None));
    assert_eq!(rows.metrics().rows_read, 0);
}
