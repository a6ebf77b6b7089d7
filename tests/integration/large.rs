//! Store files with large values and long keys, which are read and indexed in ways of their own.

use std::collections::BTreeMap;

use minke::{Delete, FamilySchema, Get, Put, Scan, Table};

use crate::rig::{Rig, noise};

type Model = BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, Vec<u8>>>;

async fn write(table: &Table, model: &mut Model, cells: Vec<(Vec<u8>, Vec<u8>, Vec<u8>)>) {
    let puts = cells.iter().map(|(row, column, value)| Put::new(row).cell("f", column, value));
    assert!(table.batch(puts).await.iter().all(Result::is_ok));
    for (row, column, value) in cells {
        model.entry(row).or_default().insert(column, value);
    }
}

async fn read(table: &Table, scan: Scan) -> Model {
    let rows = table.scan(scan).collect_rows().await.unwrap();
    let cells = |row: &minke::Row| {
        row.cells().map(|cell| (cell.qualifier.to_vec(), cell.value.to_vec())).collect()
    };
    rows.iter().map(|row| (row.key().to_vec(), cells(row))).collect()
}

/// Reads every row and column, and seeks to the keys just after each.
async fn check(table: &Table, model: &Model, stage: &str) {
    assert!(read(table, Scan::new()).await == *model, "{stage}");
    assert!(read(table, Scan::new().reverse()).await == *model, "{stage}");
    for (key, columns) in model {
        let gap = [key, &b"\0"[..]].concat();
        let first = async |scan: Scan| {
            read(table, scan.start(&gap).keys_only().limit(1)).await.into_keys().next()
        };
        let next = model.range(gap.clone()..).next().map(|(key, _)| key.clone());
        assert!(first(Scan::new()).await == next, "{stage}");
        assert!(first(Scan::new().reverse()).await.as_ref() == Some(key), "{stage}");
        for (column, value) in columns {
            let get = Get::new(key).column("f", column).column("f", [column, &b"\0"[..]].concat());
            let row = table.get(get).await.unwrap().unwrap();
            assert!(row.cells().map(|cell| cell.value).eq([&value[..]]), "{stage}");
        }
    }
}

#[tokio::test]
async fn long_keys_are_found_through_a_small_index() {
    let rig = Rig::with(|config| config.flush_size = 1 << 30).await;
    let table = rig.create(FamilySchema::new("f").block_size(1024)).await;
    // Half differ at their start, and half only near their end.
    let long = |seed: u64| match seed % 2 {
        0 => noise(seed, 8000),
        _ => [vec![b'k'; 8000], noise(seed, 8)].concat(),
    };
    let rows = (0..300).map(|seed| (long(seed), b"q".into(), noise(seed, 10)));
    let columns = (0..40).map(|seed| (long(0), long(seed), noise(seed, 10)));
    let mut model = Model::new();
    write(&table, &mut model, rows.chain(columns).collect()).await;
    rig.flush().await;
    let data = 340 * 8000;
    assert!(table.exists(Get::new(long(1))).await.unwrap());
    let cached = rig.admin().status().await.unwrap().cache_bytes;
    assert!(cached < data / 10, "one get has cached {cached} bytes");
    check(&table, &model, "flushed").await;
    rig.admin().split_table("t").await.unwrap();
    check(&table, &model, "split").await;
}

#[tokio::test]
async fn a_read_loads_only_the_large_values_that_it_shows() {
    const LARGE: usize = 600 << 10;
    let rig = Rig::with(|config| (config.flush_size, config.compaction_threshold) = (1 << 30, 64));
    let rig = rig.await;
    let (table, mut model) = (rig.create("f").await, Model::new());
    for round in 0..6 {
        // Large values that compress and that do not, among small ones.
        let values = [noise(round, 9), noise(round, LARGE), noise(round, 50).repeat(LARGE / 50)];
        let cell = |(row, column): (usize, usize)| {
            (vec![row as u8], vec![column as u8], values[(row + column) % 3].clone())
        };
        let places = [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1), (3, 2), (3, 3), (4, 2)];
        write(&table, &mut model, places.map(cell).into()).await;
        rig.flush().await;
    }
    assert!(table.get(Get::new([1u8])).await.unwrap().is_some());
    let cached = rig.admin().status().await.unwrap().cache_bytes as usize;
    assert!(cached < 2 * LARGE, "one get has cached {cached} bytes");
    check(&table, &model, "flushed").await;
    table.delete(Delete::row([2u8])).await.unwrap();
    model.remove(&[2][..]);
    rig.flush().await;
    rig.admin().major_compact("t").await.unwrap();
    check(&table, &model, "compacted").await;
}
