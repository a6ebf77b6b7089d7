//! The series of tables and families.

use minke::storage::disk::SimulatedDisk;
use minke::{Get, Put, Scan, TableChange, TableSchema};

use super::{Scrape, with_http};
use crate::rig::{Ending, Rig, noise, put};

#[tokio::test]
async fn load_memory_and_disk_are_shown_by_family() {
    let rig = Rig::with(with_http).await;
    let schema = TableSchema::new("t").family("f").family("g");
    rig.admin().create_split_table(schema, &[50u32]).await.unwrap();
    let table = rig.table();
    // Twice, since what is overwritten takes no memory.
    for _ in 0..2 {
        table.batch((0..50u32).map(|row| put(2 * row, noise(row.into(), 1000)))).await;
    }
    table.put(Put::new(0u32).cell("g", "q", "")).await.unwrap();
    let read = |name: &str| {
        let scrape = Scrape::of(&rig);
        ["f", "g"].map(|it| scrape.get(&format!("family_{name}{{table='t',family='{it}'}}")) as u64)
    };
    assert_eq!(read("writes_total"), [100, 1]);
    assert!(matches!(read("written_bytes_total"), [100_000..120_000, 1..200]));
    assert!(matches!(read("memstore_bytes"), [50_000..60_000, 1..200]));
    assert_eq!(read("store_file_bytes"), [0, 0]);

    rig.flush().await;
    assert_eq!(read("memstore_bytes"), [0, 0]);
    assert_eq!((read("store_files"), read("max_store_files")), ([2, 1], [1, 1]));
    let on_disk = rig.disk.files().into_iter().filter(|(name, _)| name.ends_with("store"));
    let on_disk: u64 = on_disk.map(|(_, bytes)| bytes.len() as u64).sum();
    assert_eq!(read("store_file_bytes").iter().sum::<u64>(), on_disk);
    assert_eq!(read("flushed_bytes_total"), read("store_file_bytes"));

    for row in [2u32, 2, 3, 5, 7] {
        table.get(Get::new(row).family("f")).await.unwrap();
    }
    assert_eq!(read("reads_total"), [5, 0]);
    assert_eq!((read("bloom_positives_total"), read("bloom_negatives_total")), ([2, 0], [3, 0]));
    assert_eq!(read("bloom_false_positives_total"), [0, 0]);
    // A part of the index, and a block of data.
    assert_eq!(read("block_cache_misses_total"), [2, 0]);
    assert!(matches!(read("block_cache_hits_total"), [5..20, 0]));

    table.scan(Scan::new()).collect_rows().await.unwrap();
    assert_eq!(read("reads_total"), [7, 2]);
    let scrape = Scrape::of(&rig);
    let figures =
        ["gets_total", "writes_total", "scan_pages_total", "scanned_rows_total", "regions"]
            .map(|name| scrape.get(&format!("table_{name}{{table='t'}}")) as u64);
    assert_eq!(figures, [5, 101, 2, 50, 2]);

    rig.admin().major_compact("t").await.unwrap();
    assert!(matches!(read("compacted_bytes_total"), [50_000..60_000, 1..200]));
}

#[tokio::test]
async fn series_do_not_grow_with_regions_and_go_with_what_is_dropped() {
    let rig = Rig::with(with_http).await;
    let admin = rig.admin();
    admin.create_table(TableSchema::new("t").family("f").family("a\"} é")).await.unwrap();
    rig.table().put(put("r", "")).await.unwrap();
    // Other tests load coprocessors.
    let count = |scrape: &Scrape| scrape.0.len() - scrape.containing("coprocessor=").len();
    let before = Scrape::of(&rig);
    assert_eq!(before.get(r"family_writes_total{table='t',family='a\'} é'}"), 0.0);
    for key in 1..=8u8 {
        admin.split_table_at("t", [key]).await.unwrap();
    }
    let after = Scrape::of(&rig);
    assert_eq!(count(&after), count(&before));
    assert_eq!(after.get("table_regions{table='t'}"), 9.0);
    assert_eq!(after.get("family_writes_total{table='t',family='f'}"), 1.0);

    admin.alter_table("t", [TableChange::DropFamily("f".into())]).await.unwrap();
    assert!(Scrape::of(&rig).containing("family=\"f\"").is_empty());
    admin.disable_table("t").await.unwrap();
    assert_eq!(Scrape::of(&rig).get("table_unavailable_regions{table='t'}"), 0.0);
    admin.drop_table("t").await.unwrap();
    assert!(Scrape::of(&rig).containing("table=").is_empty());
}

#[tokio::test]
async fn a_region_that_cannot_open_is_unavailable_and_its_server_ready() {
    let mut rig = Rig::with(with_http).await;
    rig.create("f").await;
    rig.stop(Ending::Clean);
    let mut files = rig.disk.files();
    rig.files("manifest").iter().for_each(|name| files.get_mut(name).unwrap()[20] ^= 1);
    rig.disk = SimulatedDisk::from_files(files);
    rig.start().await;
    let scrape = Scrape::of(&rig);
    let figures = ["table_unavailable_regions{table='t'}", "table_regions{table='t'}", "ready"];
    assert_eq!(figures.map(|series| scrape.get(series)), [1.0, 0.0, 1.0]);
}
