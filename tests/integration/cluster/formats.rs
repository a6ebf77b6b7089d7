//! A cluster's root opens in every later build. Each folder in `tests/fixtures/cluster` was written
//! by `write_fixture` in the build that introduced its formats, and is never written again.

use std::collections::BTreeMap;
use std::path::Path;

use minke::storage::disk::{Disk, Operation, SimulatedDisk};
use minke::{Scan, TableSchema};

use super::Cluster;
use crate::faults::fail_on;
use crate::formats::fixtures;
use crate::rig::{keys, put};

/// A sealed log and an open one, both needed; inherited files; a catalog that ends in a delta.
#[tokio::test]
#[ignore = "adds a fixture: run it once for a new format, and name the folder after its version"]
async fn write_fixture() {
    write(SimulatedDisk::default(), "new").await;
    write(SimulatedDisk::with_appends(), "new-segments").await;
}

async fn write(storage: SimulatedDisk, folder: &str) {
    let mut cluster = Cluster::on(storage, 2).await;
    let splits: Vec<_> = (10..50).map(|at| format!("z{at}")).collect();
    let admin = cluster.admin().await;
    admin.create_split_table(TableSchema::new("t").family("f"), &splits).await.unwrap();
    let table = cluster.table().await;
    table.batch([put("filed", ""), put("stored", "")]).await;
    admin.split_table_at("t", "m").await.unwrap();
    admin
        .move_region(cluster.regions().await[0].id, Some(&cluster.nodes[1].address))
        .await
        .unwrap();
    table.increment_column("counted", "f", "n", 1).await.unwrap();
    fail_on(&cluster.nodes[0].disk, Operation::Create, "store");
    cluster.kill(1);
    table.increment_column("counted", "f", "n", 10).await.unwrap();
    admin.add_server_group("spare").await.unwrap();
    admin.add_server_group("fast").await.unwrap();
    cluster.halt(0);
    if let Some(appendable) = cluster.storage.appendable() {
        cluster.files("segment").iter().for_each(|it| drop(appendable.recover_lease(it)));
    }
    for (name, bytes) in cluster.storage.files() {
        let path = fixtures("cluster").join(folder).join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
}

fn read_folder(root: &Path, folder: &Path, files: &mut BTreeMap<String, Vec<u8>>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            read_folder(root, &path, files);
        } else {
            let name = path.strip_prefix(root).unwrap().to_str().unwrap();
            files.insert(name.into(), std::fs::read(&path).unwrap());
        }
    }
}

#[tokio::test]
async fn every_fixture_of_a_cluster_opens_whole() {
    let folders = std::fs::read_dir(fixtures("cluster")).unwrap().map(|it| it.unwrap().path());
    let folders: Vec<_> = folders.collect();
    assert!(!folders.is_empty());
    // A log of objects must also replay on a root whose new logs are appended to.
    let roots = [SimulatedDisk::from_files, SimulatedDisk::with_appends_and];
    for (folder, root) in folders.iter().flat_map(|folder| roots.map(|root| (folder, root))) {
        let (mut cluster, mut files) = (Cluster::empty(), BTreeMap::new());
        read_folder(folder, folder, &mut files);
        cluster.storage = root(files);
        cluster.grow(1).await;
        let table = cluster.table().await;
        assert_eq!(keys(&table, Scan::new()).await, ["counted", "filed", "stored"]);
        assert_eq!(table.increment_column("counted", "f", "n", 0).await, Ok(11));
        assert_eq!(cluster.owners().await.len(), 42);
        assert_eq!(cluster.admin().await.list_server_groups().await.unwrap().len(), 3);
    }
}
