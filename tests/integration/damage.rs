//! Damage is reported, with the file's name, and never served.

use std::collections::BTreeMap;

use minke::storage::disk::SimulatedDisk;
use minke::{Error, FamilySchema, Get, Row, Scan, TableSchema};

use crate::rig::{Ending, Rig, config, eventually, noise, put, text};

type Files = BTreeMap<String, Vec<u8>>;

async fn read_everything(files: Files) -> minke::Result<Vec<Row>> {
    let rig = Rig::on(SimulatedDisk::from_files(files), config()).await?;
    rig.table().scan(Scan::new()).collect_rows().await
}

/// A table with a store file and a log, stopped after the log has gone quiet.
async fn stored_table() -> Files {
    let mut rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("flushed", "x")).await.unwrap();
    rig.flush().await;
    eventually("the log is empty", async || rig.files(".log").is_empty()).await;
    table.put(put("logged", "y")).await.unwrap();
    table.put(put("logged last", "z")).await.unwrap();
    let is_vouched = |files: &Files| {
        let log = files.iter().find(|(name, _)| name.ends_with(".log")).unwrap().1;
        let last = log.windows(11).rposition(|bytes| bytes == b"logged last").unwrap();
        log[last..].windows(4).any(|bytes| bytes == b"\xA7SYN")
    };
    eventually("the log is marked as synced", async || is_vouched(&rig.disk.files())).await;
    rig.stop(Ending::Killed);
    let mut files = rig.disk.files();
    files.retain(|name, _| !name.ends_with("reserve") && !name.ends_with("watermark"));
    // The zeros that the log writes ahead hold nothing to flip.
    files.values_mut().for_each(|bytes| bytes.truncate(2048));
    files
}

#[tokio::test]
async fn a_flipped_bit_in_any_byte_is_an_error_that_names_the_file() {
    let files = stored_table().await;
    let intact = read_everything(files.clone()).await.unwrap();
    assert_eq!(intact.len(), 3);
    assert_eq!(files.len(), 4, "{:?}", files.keys());
    for (name, bytes) in &files {
        let used = bytes.iter().rposition(|byte| *byte != 0).unwrap() + 1;
        for at in 0..used {
            let mut files = files.clone();
            files.get_mut(name).unwrap()[at] ^= 1 << (at % 8);
            match read_everything(files).await {
                Err(Error::Damaged { file, .. }) => assert_eq!(file, *name, "byte {at}"),
                // Padding and the final mark of the log hold no data.
                Ok(rows) if name.ends_with(".log") => assert_eq!(rows, intact, "{name}, byte {at}"),
                other => panic!("{name}, byte {at}: {other:?}"),
            }
        }
    }
}

#[tokio::test]
async fn a_missing_or_shortened_file_is_damage_and_nothing_is_deleted() {
    let files = stored_table().await;
    for name in files.keys().filter(|name| !name.ends_with(".log")) {
        for keep in [None, Some(0), Some(files[name].len() - 1)] {
            let mut files = files.clone();
            match keep {
                Some(len) => files.get_mut(name).unwrap().truncate(len),
                None => drop(files.remove(name)),
            }
            let disk = SimulatedDisk::from_files(files.clone());
            let read = match Rig::on(disk.clone(), config()).await {
                Ok(rig) => rig.table().get(Get::new("flushed")).await,
                Err(error) => Err(error),
            };
            assert!(matches!(read, Err(Error::Damaged { .. })), "{name}, {keep:?}: {read:?}");
            // Without a store file, the region opens and flushes its log.
            let (mut left, has_opened) = (disk.files(), name.ends_with("store"));
            left.retain(|name, _| !name.ends_with("watermark"));
            let mut kept = files.iter().filter(|(it, _)| !has_opened || it.ends_with("store"));
            assert!(kept.all(|(it, _)| left.contains_key(it)), "{name}, {keep:?}");
            assert!(has_opened || left.len() == files.len(), "{name}, {keep:?}");
        }
    }
}

#[tokio::test]
async fn a_missing_log_file_is_damage() {
    let mut rig = Rig::with(|config| config.flush_size = 16 << 10).await;
    let table = rig.create("f").await;
    for round in 0..12 {
        table.put(put("r", noise(round, 1000))).await.unwrap();
    }
    rig.stop(Ending::Killed);
    let (mut files, logs) = (rig.disk.files(), rig.files(".log"));
    files.remove(&logs[0]);
    let error = read_everything(files).await.unwrap_err();
    assert!(matches!(&error, Error::Damaged { file, .. } if *file == logs[0]), "{error}");
}

#[tokio::test]
async fn one_damaged_block_leaves_the_rest_serving_and_compacting() {
    let mut rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").block_size(1024)).await;
    rig.admin().create_table(TableSchema::new("other").family("f")).await.unwrap();
    table.batch((0..100u32).map(|row| put(row, noise(row.into(), 500)))).await;
    rig.stop(Ending::Clean);
    let (mut files, name) = (rig.disk.files(), rig.files("store").remove(0));
    files.get_mut(&name).unwrap()[100] ^= 1;
    rig.disk = SimulatedDisk::from_files(files);
    rig.start().await;

    let table = rig.table();
    let is_damage = |error| matches!(error, Some(Error::Damaged { file, .. }) if file == name);
    assert!(is_damage(table.get(Get::new(0u32)).await.err()));
    assert!(is_damage(table.increment_column(0u32, "f", "n", 1).await.err()));
    assert!(is_damage(rig.admin().major_compact("t").await.err()));
    assert_eq!(table.exists(Get::new(99u32)).await, Ok(true));
    for round in 0..40 {
        table.put(put("new", round.to_string())).await.unwrap();
        rig.flush().await;
        rig.advance(11_000);
        // In every round: past ten files, a merge would leave out the damaged one anyway.
        eventually("newer files compact", async || rig.files("store").len() < 5).await;
    }
    assert_eq!(text(&table, "new").await.unwrap(), "39");
    assert!(rig.files("store").contains(&name));
}
