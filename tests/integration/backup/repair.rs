//! What goes on serving beside a damaged file, and the two ways to be rid of it.

use std::io;

use minke::rpc::message::StorageRequest;
use minke::storage::disk::{Disk, ReadAt, SimulatedDisk};
use minke::storage::file::ZeroFilling;
use minke::{Error, FamilySchema, Get, KeyRange, Lookup, Scan, TableSchema};

use super::{archive, flip, refusal, repair_file, set_aside, take, verify};
use crate::loss::faults_when_stopped;
use crate::rig::{Ending, Rig, eventually, keys, put, text};
use crate::snapshots::{contents, contents_of_snapshot};

fn row(number: u32) -> String {
    format!("m{number:03}")
}

/// A file with rows `a`, `z` and `m000` to `m099`, and a newer one that has only the last, in blocks
/// of a few rows. Gives the name of that.
async fn layered() -> (Rig, String) {
    let rig = Rig::new().await;
    let family = FamilySchema::new("f").block_size(1024);
    rig.admin().create_table(TableSchema::new("t").family(family).family("g")).await.unwrap();
    rig.admin().create_index("t", "f", "q").await.unwrap();
    let rows = (0..100).map(row).chain(["a".into(), "z".into()]);
    rig.table().batch(rows.map(|row| put(row, "old").cell("g", "q", "other"))).await;
    rig.flush().await;
    let before = rig.files("store");
    let newer = |at| put(row(at), "new").cell("f", "filler", crate::rig::noise(at.into(), 200));
    rig.table().batch((0..100).map(newer)).await;
    rig.flush().await;
    let file = rig.files("store").into_iter().find(|name| !before.contains(name)).unwrap();
    (rig, file)
}

#[tokio::test]
async fn verify_finds_a_flipped_bit_in_any_byte_of_any_file_and_changes_nothing() {
    let mut rig = Rig::new().await;
    rig.create("f").await.put(put("r", "in a snapshot")).await.unwrap();
    rig.admin().snapshot("t", "s").await.unwrap();
    rig.table().put(put("r", "in the table")).await.unwrap();
    rig.flush().await;
    rig.admin().major_compact("t").await.unwrap();
    rig.stop(Ending::Clean);
    let files = rig.disk.files();
    assert_eq!(faults_when_stopped(&rig.disk).len(), 0);
    assert!(rig.disk.files() == files);
    let holds_data = |name: &str| !name.ends_with("reserve") && !name.ends_with("watermark");
    for (name, bytes) in files.iter().filter(|(name, _)| holds_data(name)) {
        for at in 0..bytes.len() {
            flip(&rig.disk, name, at);
            let found = faults_when_stopped(&rig.disk);
            assert_eq!(Vec::from_iter(found.iter().map(|it| &it.file)), [name], "byte {at}");
            flip(&rig.disk, name, at);
        }
        rig.disk.delete(name).unwrap();
        assert_eq!(faults_when_stopped(&rig.disk).len(), 1, "{name}");
        rig.disk.create(name, bytes.clone()).unwrap();
    }
}

#[tokio::test]
async fn verify_finds_damage_and_gaps_in_the_log_of_a_stopped_server() {
    let mut rig = Rig::with(|config| config.flush_size = 16 << 10).await;
    let table = rig.create("f").await;
    for round in 0..12 {
        table.put(put("r", crate::rig::noise(round, 1000))).await.unwrap();
    }
    rig.stop(Ending::Killed);
    assert_eq!(faults_when_stopped(&rig.disk).len(), 0);
    let log = rig.files(".log").remove(0);
    flip(&rig.disk, &log, 100);
    assert!(faults_when_stopped(&rig.disk).iter().any(|fault| fault.file == log));
    rig.disk.delete(&log).unwrap();
    assert!(faults_when_stopped(&rig.disk).iter().any(|fault| fault.file == log));
}

#[tokio::test]
async fn a_file_that_does_not_open_fails_only_the_reads_that_need_it() {
    let (mut rig, file) = layered().await;
    rig.stop(Ending::Clean);
    rig.disk.delete(&file).unwrap();
    rig.start().await;
    let table = rig.table();
    let is_damage = |error| matches!(error, Some(Error::Damaged { file: it, .. }) if it == file);
    for round in 0..5 {
        assert!(is_damage(table.get(Get::new(row(0))).await.err()));
        assert!(is_damage(table.increment_column(row(99), "f", "n", 1).await.err()));
        for scan in [Scan::new(), Scan::new().reverse(), Scan::new().stop_inclusive(row(0))] {
            assert!(is_damage(table.scan(scan).collect_rows().await.err()));
        }
        assert_eq!(text(&table, "z").await.unwrap(), "old");
        assert_eq!(keys(&table, Scan::new().stop(row(0))).await, ["a"]);
        assert_eq!(keys(&table, Scan::new().start_after(row(99))).await, ["z"]);
        assert_eq!(table.count(Scan::new().family("g")).await, Ok(102));
        table.put(put("a", round.to_string())).await.unwrap();
        rig.flush().await;
    }
    assert!(is_damage(rig.admin().major_compact("t").await.err()));
    rig.admin().split_table_at("t", row(50)).await.unwrap();
    assert!(is_damage(table.get(Get::new(row(70))).await.err()));

    let fault = verify(&rig.admin()).await.faults.remove(0);
    let holder = &fault.holders[0];
    assert_eq!((fault.file, &*fault.detail), (file.clone(), "it is missing"));
    assert_eq!((&*holder.table, holder.family.as_deref()), ("t", Some("f")));
    assert_eq!(holder.keys, [KeyRange::between((row(0), true), (row(99), true))]);
    set_aside(&rig.admin(), &file).await.unwrap();
    assert_eq!(text(&table, &row(70)).await.unwrap(), "old");
}

#[tokio::test]
async fn a_copy_from_a_backup_mends_every_table_and_snapshot_that_has_the_file() {
    let ((mut rig, file), backups) = (layered().await, SimulatedDisk::default().share());
    let whole = contents(&rig.table()).await;
    rig.admin().snapshot("t", "s").await.and(rig.admin().clone_snapshot("s", "u").await).unwrap();
    take(rig.admin(), archive(&backups)).await.unwrap();
    rig.stop(Ending::Clean);
    flip(&rig.disk, &file, rig.disk.files()[&file].len() - 1);
    rig.start().await;
    let (admin, damaged) = (rig.admin(), rig.disk.files()[&file].clone());
    assert_eq!(verify(&admin).await.faults[0].holders.len(), 3);

    let copy = archive(&backups).copy_of(&file, None).unwrap();
    flip(&backups, &copy, 9);
    assert!(
        refusal(repair_file(&admin, &backups, &file).await).starts_with("the copy cannot take")
    );
    assert!(rig.disk.files()[&file] == damaged);
    flip(&backups, &copy, 9);
    repair_file(&admin, &backups, &file).await.unwrap();
    assert_eq!(contents(&rig.table()).await, whole);
    assert_eq!(contents(&rig.connection.table("u")).await, whole);
    assert_eq!(contents_of_snapshot(&rig.connection, "s").await, whole);
    assert_eq!(rig.files("part"), [""; 0]);

    for file in ["catalog/0000000001.catalog", "regions/1/../1/0000000001.store"] {
        let staging = StorageRequest::Stage { file: file.into(), part: 0, bytes: "x".into() };
        assert!(refusal(admin.storage(staging).await).contains("is not a store file"));
    }
}

async fn indexed(rig: &Rig, value: &str) -> Vec<String> {
    let is_ready = async || rig.admin().describe_table("t").await.unwrap().indexes[0].is_ready;
    eventually("the index was built", is_ready).await;
    let rows = rig.table().lookup(Lookup::value("f", "q", value)).collect_rows().await.unwrap();
    rows.iter().map(|row| minke::Escaped(row.key()).to_string()).collect()
}

#[tokio::test]
async fn setting_a_file_aside_loses_only_the_rows_that_were_named_and_keeps_the_index_right() {
    let (mut rig, file) = layered().await;
    assert_eq!(rig.admin().clean_index("t", "f", "q").await, Ok(100));
    assert!(refusal(set_aside(&rig.admin(), &file).await).ends_with("is not damaged"));
    rig.admin().split_table_at("t", row(50)).await.unwrap();
    [5000, 15_000].into_iter().for_each(|at| flip(&rig.disk, &file, at));
    let damaged = rig.disk.files()[&file].clone();
    let lost = verify(&rig.admin()).await.faults.remove(0).holders.remove(0).keys;
    let is_lost = |row: &String| lost.iter().any(|range| range.contains(row.as_bytes()));
    let (lost_rows, kept_rows): (Vec<_>, Vec<_>) = (0..100).map(row).partition(is_lost);
    assert!(lost.len() == 2 && (2..=12).contains(&lost_rows.len()), "{lost:?}");

    set_aside(&rig.admin(), &file).await.unwrap();
    rig.restart(Ending::PowerCut(2)).await;
    assert_eq!(indexed(&rig, "new").await, kept_rows);
    assert_eq!(indexed(&rig, "old").await, [&["a".into()], &lost_rows[..], &["z".into()]].concat());
    assert_eq!(verify(&rig.admin()).await.faults.len(), 0);
    assert!(rig.disk.files()[&format!("damaged/{file}")] == damaged);
    rig.admin().major_compact("t").await.unwrap();
    eventually("the file was gone", async || !rig.files("store").contains(&file)).await;
}

#[tokio::test]
async fn a_file_that_was_cut_short_while_open_is_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let server = minke::Server::start(minke::Config::embedded(folder.path())).unwrap();
    let connection = server.connect().await.unwrap();
    connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    connection.table("t").put(put("r", "v")).await.unwrap();
    connection.admin().flush("t").await.unwrap();
    std::fs::write(folder.path().join("regions/3/0000000001.store"), "").unwrap();
    let read = connection.table("t").get(Get::new("r")).await;
    assert!(matches!(read, Err(Error::Damaged { .. })), "{read:?}");
}

#[test]
fn only_the_sectors_that_cannot_be_read_are_lost() {
    struct Scratched;
    impl ReadAt for Scratched {
        fn size(&self) -> u64 {
            1 << 20
        }

        fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
            buffer.fill(1);
            let is_hit = (offset..offset + buffer.len() as u64).contains(&9000);
            if is_hit { Err(io::ErrorKind::InvalidData.into()) } else { Ok(()) }
        }

        fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
            false
        }
    }
    for range in [0..1 << 20, 8000..12_289, 8191..9001, 9000..9001, 8192..12_288u64] {
        let mut bytes = vec![2; range.clone().count()];
        ZeroFilling(&Scratched).read_at(&mut bytes, range.start).unwrap();
        assert!(bytes.into_iter().eq(range.map(|at| u8::from(at / 4096 != 2))));
    }
}

#[tokio::test]
async fn an_index_that_loses_a_file_is_built_again() {
    let (mut rig, _) = layered().await;
    let before = rig.files("store");
    rig.stop(Ending::Clean);
    let file = rig.files("store").into_iter().find(|name| !before.contains(name)).unwrap();
    rig.disk.delete(&file).unwrap();
    rig.start().await;
    set_aside(&rig.admin(), &file).await.unwrap();
    assert_eq!(indexed(&rig, "new").await.len(), 100);
}

#[tokio::test]
async fn a_damaged_manifest_is_named_by_a_snapshot_and_is_left_behind_by_a_restore() {
    let (mut rig, _) = layered().await;
    rig.admin().snapshot("t", "s").await.unwrap();
    let id = rig.admin().list_regions("t").await.unwrap()[0].id;
    rig.stop(Ending::Clean);
    let manifest = format!("regions/{id}/0000000001.manifest");
    flip(&rig.disk, &manifest, 40);
    rig.start().await;
    let admin = rig.admin();
    assert!(refusal(admin.snapshot("t", "later").await).starts_with(&manifest));
    admin.disable_table("t").await.and(admin.restore_snapshot("s").await).unwrap();
    admin.enable_table("t").await.unwrap();
    assert_eq!(contents(&rig.table()).await.len(), 102);
}
