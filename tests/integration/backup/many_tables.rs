//! The work on storage grows no faster than the number of tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use minke::TableSchema;
use minke::catalog::Catalog;
use minke::storage::disk::{Operation, SimulatedDisk};

use super::{archive, restored, take};
use crate::rig::{Rig, put, text};

async fn with_tables(count: usize) -> (Rig, Vec<String>) {
    let (rig, names) = (Rig::new().await, Vec::from_iter((0..count).map(|n| format!("t{n}"))));
    for name in &names {
        rig.admin().create_table(TableSchema::new(name).family("f")).await.unwrap();
        rig.connection.table(name).put(put("r", name)).await.unwrap();
    }
    (rig, names)
}

/// Each commit of the catalog goes through every table.
#[tokio::test]
async fn a_backup_commits_the_catalog_no_more_often_for_more_tables() {
    let mut commits = Vec::new();
    for count in [32, 64] {
        let ((rig, names), backups) = (with_tables(count).await, SimulatedDisk::default().share());
        let before = Catalog::read(&rig.disk).unwrap().version;
        take(rig.admin(), archive(&backups)).await.unwrap();
        commits.push(Catalog::read(&rig.disk).unwrap().version - before);
        let copy = restored(&backups, 1).await;
        for name in names {
            assert_eq!(text(&copy.connection.table(&name), "r").await, Some(name));
        }
    }
    assert!(commits[1] <= commits[0], "{commits:?}");
}

#[tokio::test]
async fn dropping_tables_after_a_backup_reads_each_manifest_only_a_few_times() {
    let (rig, names) = with_tables(20).await;
    take(rig.admin(), archive(&SimulatedDisk::default().share())).await.unwrap();
    for name in &names {
        rig.admin().disable_table(name).await.unwrap();
    }
    let reads = Arc::new(AtomicUsize::new(0));
    let counted = reads.clone();
    rig.disk.intercept(move |operation, name| {
        counted
            .fetch_add((operation == Operation::Read && name.ends_with("manifest")).into(), SeqCst);
        Ok(())
    });
    for name in &names {
        rig.admin().drop_table(name).await.unwrap();
    }
    assert!(reads.load(SeqCst) <= 2 * names.len(), "{reads:?}");
    assert_eq!(rig.files("store"), [""; 0]);
}
