//! Stored data opens in every later build, and newer data is refused by name.
//!
//! Each folder in `tests/fixtures/stored` was written by `write_fixture` in the build that
//! introduced its formats. They are never written again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use minke::storage::disk::SimulatedDisk;
use minke::{
    BloomFilter, Compression, Config, Delete, Error, FamilySchema, Get, Namespace, Put, Scan,
    Server, TableSchema,
};

use crate::backup::commands::minke;
use crate::rig::{Ending, Rig, config, keys, put, versions};

pub fn fixtures(kind: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(kind)
}

/// Every kind of entry and block, in two store files, the log and a disabled table.
async fn build() -> Rig {
    let mut rig =
        Rig::with(|config| (config.tick, config.compaction_threshold) = (config.tick * 10_000, 64))
            .await;
    let plain =
        FamilySchema::new("g").compression(Compression::None).bloom_filter(BloomFilter::RowCol);
    let schema = TableSchema::new("t").family(FamilySchema::new("f").versions(3).block_size(1024));
    rig.admin().create_split_table(schema.family(plain), &["m"]).await.unwrap();
    let table = rig.table();
    let at = |row: &str, timestamp, value| Put::new(row).cell_at("f", "q", timestamp, value);
    table
        .batch((0..60).map(|row| put(format!("filler {row:02}"), "compressible ".repeat(9))))
        .await;
    table.batch([at("versions", 1, "a"), at("versions", 2, "b"), at("versions", 3, "c")]).await;
    table
        .batch([at("row gone", 1, "x"), at("column gone", 1, "x"), at("gone in log", 1, "x")])
        .await;
    table.put((0..400u32).fold(Put::new("wide"), |put, at| put.cell("g", at, at))).await.unwrap();
    rig.flush().await;
    // So that the file is inherited, and clipped.
    rig.admin().split_table_at("t", "filler 30").await.unwrap();
    let regions = rig.admin().list_regions("t").await.unwrap();
    rig.admin().merge_regions(&[regions[0].id, regions[1].id]).await.unwrap();
    let lasting = Put::new("ttl").cell_at("f", "q", 1, "lasting").ttl(Duration::MAX);
    let expired = Put::new("ttl").cell_at("f", "q", 2, "expired").ttl(Duration::from_secs(1));
    table.batch([lasting, expired]).await;
    let deletes = [
        Delete::row("row gone"),
        Delete::new("column gone").column("f", "q"),
        Delete::new("versions").version("f", "q", 2),
    ];
    table.batch(deletes).await;
    table.increment_column(b"\0\xFF", "g", "n", 40).await.unwrap();
    rig.flush().await;
    table.increment_column(b"\0\xFF", "g", "n", 2).await.unwrap();
    table.delete(Delete::row("gone in log")).await.unwrap();
    table.put(at("versions", 4, "d")).await.unwrap();
    rig.admin().create_table(TableSchema::new("off").family("f")).await.unwrap();
    rig.connection.table("off").put(at("r", 6, "evicted")).await.unwrap();
    rig.admin().flush("off").await.unwrap();
    rig.connection.table("off").put(at("r", 7, "kept")).await.unwrap();
    rig.admin().disable_table("off").await.unwrap();
    rig.admin().modify_family("off", FamilySchema::new("f").versions(2)).await.unwrap();
    rig.admin().create_namespace(Namespace::new("sea")).await.unwrap();
    rig.stop(Ending::Killed);
    rig
}

#[tokio::test]
#[ignore = "adds a fixture: run it once for a new format, and name the folder after its version"]
async fn write_fixture() {
    for (name, mut bytes) in build().await.disk.files() {
        if name.ends_with("reserve") {
            continue;
        }
        let path = fixtures("stored").join("new").join(&name);
        // Leaves out most of the zeros that the log writes ahead.
        bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).unwrap() + 64);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
}

pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

#[tokio::test]
async fn every_stored_fixture_opens_whole() {
    let folders: Vec<_> =
        std::fs::read_dir(fixtures("stored")).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let data = tempfile::tempdir().unwrap();
        copy_folder(&folder, data.path());
        let server = Server::start(Config::embedded(data.path())).unwrap();
        let connection = server.connect().await.unwrap();
        let (admin, table) = (connection.admin(), connection.table("t"));
        let info = admin.describe_table("t").await.unwrap();
        assert_eq!(info.split_keys, ["m"]);
        assert_eq!(info.schema.families[1].bloom_filter, BloomFilter::RowCol);
        assert_eq!(admin.describe_namespace("sea").await, Ok(Namespace::new("sea")));
        admin.enable_table("off").await.unwrap();
        assert_eq!(versions(&connection.table("off"), "r").await, ["kept@7"]);

        for _ in ["as stored", "rewritten"] {
            let mut expected = vec![r"\x00\xFF".to_owned()];
            expected.extend((0..60).map(|row| format!("filler {row:02}")));
            expected.extend(["ttl".into(), "versions".into(), "wide".into()]);
            assert_eq!(keys(&table, Scan::new()).await, expected);
            assert_eq!(versions(&table, "versions").await, ["d@4", "c@3", "a@1"]);
            assert_eq!(versions(&table, "ttl").await, ["lasting@1"]);
            let get = async |get| table.get(get).await.unwrap().unwrap();
            assert_eq!(get(Get::new(b"\0\xFF")).await.get("g", "n"), Ok(Some(42i64)));
            assert_eq!(
                get(Get::new("filler 31")).await.get("f", "q"),
                Ok(Some("compressible ".repeat(9)))
            );
            assert_eq!(get(Get::new("wide")).await.cells().count(), 400);
            assert_eq!(
                get(Get::new("wide").column("g", 333u32)).await.get("g", 333u32),
                Ok(Some(333u32))
            );
            admin.flush("t").await.unwrap();
            admin.major_compact("t").await.unwrap();
        }
    }
}

/// Each folder in `tests/fixtures/backup` is `minke backup` of the stored fixture of its name.
#[tokio::test]
async fn every_fixture_of_a_backup_restores_whole() {
    let names = std::fs::read_dir(fixtures("backup")).unwrap().map(|it| it.unwrap().file_name());
    let names: Vec<_> = names.collect();
    assert!(!names.is_empty());
    for name in names {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        copy_folder(&fixtures("backup").join(&name), &folder.join("place"));
        copy_folder(&fixtures("stored").join(&name), &folder.join("original"));
        minke(folder, "restore place --data restored").await.succeeded();
        let export =
            async |data| minke(folder, format!("export t --data {data} --format jsonl")).await;
        let restored = export("restored").await.succeeded().stdout;
        assert_eq!((restored.lines().count(), restored), (64, export("original").await.stdout));
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name_and_left_alone() {
    let files = build().await.disk.files();
    for extension in ["catalog", "manifest", "store", ".log"] {
        let mut files = files.clone();
        let (name, bytes) = files.iter_mut().find(|(name, _)| name.ends_with(extension)).unwrap();
        let (name, at) = (name.clone(), if extension == "store" { bytes.len() - 16 } else { 0 });
        let known = bytes[at + 8];
        bytes[at + 8] = 9;
        let checksum = crc_fast::crc32_iscsi(&bytes[at..at + 12]);
        bytes[at + 12..at + 16].copy_from_slice(&checksum.to_le_bytes());

        let disk = SimulatedDisk::from_files(files.clone());
        let read = match Rig::on(disk.clone(), config()).await {
            Ok(rig) => match rig
                .admin()
                .enable_table("off")
                .await
                .and(rig.connection.table("off").exists(Get::new("r")).await)
            {
                Ok(_) => rig.table().scan(Scan::new()).collect_rows().await.map(drop),
                Err(error) => Err(error),
            },
            Err(error) => Err(error),
        };
        let expected =
            format!("{name} has format version 9, and this build reads up to version {known}");
        assert!(
            matches!(&read, Err(Error::Incompatible(it)) if it.starts_with(&expected)),
            "{read:?}"
        );
        assert_eq!(disk.files()[&name], files[&name]);
    }
}
