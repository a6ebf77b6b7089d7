//! `minke verify` and `minke repair` after a real server has been killed.

use std::fs;
use std::path::Path;

use minke::TableSchema;

use super::rows_or_damage;
use crate::backup::commands::minke;
use crate::process::Process;
use crate::rig::put;

/// Leaves `data` with 100 rows of `t` that are only in the log.
async fn kill_after_writes(folder: &Path) {
    let server = Process::start(&folder.join("data"));
    let connection = server.connect().await;
    connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    for row in 0..100u32 {
        connection.table("t").put(put(row, "")).await.unwrap();
    }
}

async fn rows(folder: &Path) -> Result<usize, String> {
    let server = Process::start(&folder.join("data"));
    rows_or_damage(&server.connect().await.table("t")).await
}

#[tokio::test]
async fn a_log_that_a_cleaner_has_deleted_emptied_or_shortened() {
    for kept_bytes in [None, Some(0), Some(2000)] {
        let folder = tempfile::tempdir().unwrap();
        let (folder, log) = (folder.path(), folder.path().join("data/log/0000000001.log"));
        kill_after_writes(folder).await;
        match kept_bytes {
            Some(len) => fs::File::options().write(true).open(&log).unwrap().set_len(len).unwrap(),
            None => fs::remove_dir_all(log.parent().unwrap()).unwrap(),
        }
        for verify in ["verify data", "verify --data data"] {
            let found = minke(folder, verify).await.failed_with("1 file(s) are damaged").stdout;
            assert!(found.contains("0000000001.log is damaged"), "{found}");
            assert!(found.contains("table 't', every family: rows from the first to the last"));
        }
        assert_eq!(rows(folder).await, Err(log.display().to_string()));

        let repair = format!("repair {} --set-aside --data data", log.display());
        let said = minke(folder, &repair).await.succeeded().stdout;
        assert!(
            said.contains("table 't'") && said.contains("in the damaged part are lost"),
            "{said}"
        );
        minke(folder, "verify data").await.succeeded();
        minke(folder, &repair).await.failed_with("is not damaged");
        let kept = rows(folder).await.unwrap();
        assert!(if kept_bytes > Some(0) { (10..50).contains(&kept) } else { kept == 0 }, "{kept}");
    }
}

#[tokio::test]
async fn a_manifest_and_a_catalog_with_a_bad_byte() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    kill_after_writes(folder).await;
    let files = ["data/catalog/0000000002.catalog", "data/regions/3/0000000001.manifest"];
    for file in files {
        let mut bytes = fs::read(folder.join(file)).unwrap();
        bytes[40] ^= 1;
        fs::write(folder.join(file), bytes).unwrap();
    }
    minke(folder, "repair catalog --set-aside").await.failed_with("with --data DIR or --config");
    minke(folder, "repair notes.txt --set-aside")
        .await
        .failed_with("is not a store file, a manifest");
    for file in files {
        minke(folder, format!("repair {file} --from . --data data"))
            .await
            .failed_with("only a store file");
        let said =
            minke(folder, format!("repair {file} --set-aside --data data")).await.succeeded();
        assert!(said.stdout.contains("nothing is lost"), "{}", said.stdout);
    }
    minke(folder, "verify data").await.succeeded();
    assert_eq!(rows(folder).await, Ok(100));
}
