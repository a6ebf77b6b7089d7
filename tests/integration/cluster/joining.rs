//! What a node checks before it joins.

use std::io;
use std::sync::Arc;

use minke::cluster::Embedded;
use minke::storage::disk::{Disk, LogFile, Operation, ReadAt, RootSettings, SimulatedDisk, Upload};
use minke::{Scan, Services};

use super::{Cluster, TIMEOUT};
use crate::faults::{Gate, Proxy};
use crate::rig::{self, Ending, Rig, keys, put, text};
use crate::settle::settle;

fn refusal(cluster: &mut Cluster, adjust: impl FnOnce(&mut Services)) -> String {
    cluster.try_add(adjust).unwrap_err().to_string()
}

/// Storage that goes by another name, and may ignore put-if-absent.
struct Elsewhere {
    disk: SimulatedDisk,
    overwrites: bool,
}

impl Disk for Elsewhere {
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        let _ = self.overwrites.then(|| self.disk.delete(name));
        self.disk.create(name, bytes)
    }
    fn upload(&self, name: &str) -> io::Result<Box<dyn Upload>> {
        self.disk.upload(name)
    }
    fn open(&self, name: &str) -> io::Result<Arc<dyn ReadAt>> {
        self.disk.open(name)
    }
    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.disk.list(folder)
    }
    fn delete(&self, name: &str) -> io::Result<()> {
        self.disk.delete(name)
    }
    fn open_log(&self, name: &str) -> io::Result<Box<dyn LogFile>> {
        self.disk.open_log(name)
    }
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(from, to)
    }
    fn describe(&self, name: &str) -> String {
        format!("elsewhere/{name}")
    }
    fn settings(&self) -> &'static RootSettings {
        &RootSettings::SHARED
    }
}

fn elsewhere(disk: &SimulatedDisk) -> Arc<dyn Disk> {
    Arc::new(Elsewhere { disk: disk.share(), overwrites: false })
}

#[tokio::test]
async fn a_node_with_the_wrong_root_is_refused_and_writes_nothing_to_it() {
    let (mut cluster, mut other) = (Cluster::of(1).await, Cluster::of(1).await);
    // Its own node would write to that root meanwhile.
    other.halt(0);
    for (root, expected) in [
        (&other.storage, "belongs to cluster "),
        (&SimulatedDisk::default(), "belongs to no cluster"),
    ] {
        let before = root.files();
        let cause = refusal(&mut cluster, |it| it.root = elsewhere(root));
        assert!(cause.starts_with(&format!("elsewhere/ {expected}")), "{cause}");
        assert_eq!(root.files(), before);
    }
    let cause = refusal(&mut cluster, |it| it.log_root = elsewhere(&other.storage));
    assert!(cause.starts_with("elsewhere/ belongs to cluster "), "{cause}");

    let copy = SimulatedDisk::from_files(cluster.storage.files());
    let cause = refusal(&mut cluster, |it| it.root = elsewhere(&copy));
    assert!(cause.starts_with("this node would use elsewhere/ with its log in "), "{cause}");
    let cause = refusal(&mut cluster, |it| it.coordinator = Arc::new(Embedded::new(TIMEOUT)));
    assert!(cause.contains(&format!("is in use by {}", cluster.nodes[0].address)), "{cause}");
}

#[test]
fn a_store_without_put_if_absent_is_refused() {
    let careless =
        || Arc::new(Elsewhere { disk: SimulatedDisk::default().share(), overwrites: true });
    let causes = [
        refusal(&mut Cluster::empty(), |it| it.root = careless()),
        refusal(&mut Cluster::empty(), |it| it.log_root = careless()),
    ];
    assert!(
        causes.iter().all(|it| it.starts_with("elsewhere/ has no put-if-absent")),
        "{causes:?}"
    );
}

#[test]
fn an_unreachable_service_is_named() {
    let (mut cluster, off) = (Cluster::empty(), SimulatedDisk::default().share());
    off.switch(false);
    let cause = refusal(&mut cluster, |it| it.root = Arc::new(off));
    assert_eq!(cause, "storage failed: cluster.id: the disk is off");
    cluster.coordinator.set_reachable(false);
    let coordinator = Arc::new(cluster.coordinator.clone());
    assert_eq!(
        refusal(&mut cluster, |it| it.coordinator = coordinator),
        "the coordinator cannot be reached"
    );
}

#[tokio::test]
async fn a_standalone_root_opens_as_a_cluster_if_it_was_stopped_cleanly() {
    let mut rig = Rig::new().await;
    rig.create("f").await.batch([put("a", ""), put("z", "")]).await;
    rig.admin().split_table_at("t", "m").await.unwrap();
    rig.table().put(put("logged", "")).await.unwrap();
    rig.stop(Ending::Killed);
    let mut cluster = Cluster::empty();
    cluster.storage = SimulatedDisk::from_files(rig.disk.files());
    assert!(refusal(&mut cluster, |_| {}).contains("did not stop cleanly"));

    rig.start().await;
    rig.stop(Ending::Clean);
    cluster.storage = SimulatedDisk::from_files(rig.disk.files());
    cluster.grow(2).await;
    let table = cluster.table().await;
    table.put(put("new", "")).await.unwrap();
    cluster.kill(0);
    assert_eq!(keys(&table, Scan::new()).await, ["a", "logged", "new", "z"]);
    cluster.until_tidy().await;

    let back = Rig::on(SimulatedDisk::from_files(cluster.storage.files()), rig::config()).await;
    assert!(back.err().unwrap().to_string().contains("needs a [cluster] section"));
}

#[tokio::test]
async fn a_cluster_opens_under_a_coordinator_that_has_lost_everything() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "v")).await.unwrap();
    (0..3).for_each(|node| cluster.halt(node));
    cluster.coordinator = Embedded::new(TIMEOUT);
    cluster.grow(1).await;
    assert_eq!(text(&cluster.table().await, "r").await.unwrap(), "v");
}

#[tokio::test]
async fn the_log_can_have_a_root_of_its_own_and_is_missed_if_that_changes() {
    let (mut cluster, fast) = (Cluster::empty(), SimulatedDisk::default());
    cluster.try_add(|it| it.log_root = elsewhere(&fast)).unwrap();
    let table = cluster.create(minke::TableSchema::new("t").family("f"), &[]).await;
    table.put(put("r", "v")).await.unwrap();
    assert!(cluster.files("wal").is_empty());
    cluster.kill(0);

    cluster.grow(1).await;
    let missed = cluster.table().await.get(minke::Get::new("r")).await;
    assert!(
        matches!(&missed, Err(minke::Error::Damaged { file, .. }) if file.starts_with("logs/")),
        "{missed:?}"
    );
    cluster.kill(1);
    cluster.try_add(|it| it.log_root = elsewhere(&fast)).unwrap();
    assert_eq!(text(&cluster.table().await, "r").await.unwrap(), "v");
}

#[tokio::test]
async fn clients_and_nodes_use_the_advertised_address() {
    let (mut cluster, proxy) = (Cluster::of(1).await, Proxy::unpointed().await);
    let advertised = proxy.address.to_string();
    cluster.config.cluster.as_mut().unwrap().advertise = Some(advertised.clone());
    // Nobody can reach it until it has started.
    cluster.config.cluster.as_mut().unwrap().session_timeout = std::time::Duration::from_secs(1);
    cluster.grow(1).await;
    proxy.point_to(cluster.nodes[1].address.parse().unwrap());
    cluster.nodes[1].address = advertised;
    let table = cluster.create(minke::TableSchema::new("t").family("f"), &[]).await;
    cluster.gather_on(1).await;
    table.put(put("r", "v")).await.unwrap();
    assert_eq!(cluster.owners().await, [1]);

    (cluster.config.listen, cluster.config.insecure) = ("0.0.0.0:0".into(), true);
    cluster.config.cluster.as_mut().unwrap().advertise = None;
    assert!(refusal(&mut cluster, |_| {}).contains("set advertise"));
}

#[tokio::test]
async fn a_node_that_waits_to_be_enrolled_keeps_its_log() {
    for storage in [SimulatedDisk::default(), SimulatedDisk::with_appends()] {
        let (mut cluster, table) = Cluster::on(storage, 3).await.and_table_on(1).await;
        // The master cannot enrol the new node, but already sends it orders.
        let enrolling = Gate::on_disk(&cluster.nodes[0].disk, Operation::Create, "catalog");
        cluster.try_add(|_| {}).unwrap();
        enrolling.reached().await;
        settle().await;
        // A watermark or a segment would make the master take the log for that of a dead server.
        let files = [cluster.files("watermark"), cluster.files("segment")].concat();
        let of = |node| files.iter().any(|it| it.contains(&format!("{:016x}", cluster.id(node))));
        assert_eq!([of(1), of(3)], [true, false]);

        drop(enrolling);
        cluster.until_enrolled().await;
        cluster.gather_on(3).await;
        table.put(put("a", "kept")).await.unwrap();
        cluster.kill(3);
        assert_eq!(keys(&table, Scan::new()).await, ["a"]);
    }
}

#[tokio::test]
async fn a_node_that_rejoins_waits_for_one_that_has_not_heard_of_its_own_expiry() {
    let (cluster, table) = Cluster::with_table_on(0).await;
    table.put(put("a", "kept")).await.unwrap();
    let ids = [0, 1, 2].map(|node| cluster.id(node));
    // The coordinator has no members, but these two still hold their leases on the root.
    cluster.nodes[1..].iter().for_each(|node| node.coordinator.set_reachable(false));
    ids.iter().for_each(|id| cluster.coordinator.expire(*id));
    settle().await;

    cluster.nodes[1..].iter().for_each(|node| node.coordinator.set_reachable(true));
    rig::eventually("all had joined again", async || cluster.coordinator.members().len() == 3)
        .await;
    assert_eq!(keys(&table, Scan::new()).await, ["a"]);
}
