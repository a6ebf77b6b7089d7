//! Rolling upgrades, with nodes that claim the protocol versions of other releases.

use std::sync::Arc;

use minke::catalog::{Catalog, History};
use minke::rpc::frame;
use minke::runtime::lease::Lease;
use minke::storage::disk::Operation;
use minke::version::{RELEASE, Versions};
use minke::{Connection, Error, Server, Table, TableSchema};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::Cluster;
use crate::faults::Gate;
use crate::page::{ANY_PORT, Page};
use crate::rig::eventually;

/// This build's version, which the tests' client has too.
const OWN: u32 = Versions::CURRENT.newest;

fn release(newest: u32) -> Versions {
    Versions { oldest: newest - 1, newest }
}

impl Cluster {
    async fn with_versions(versions: &[u32]) -> Self {
        let mut cluster = Self::empty();
        cluster.config.http = Some(ANY_PORT.into());
        for version in versions {
            cluster.add_version(*version).await;
        }
        cluster
    }

    async fn add_version(&mut self, version: u32) {
        self.config.versions = release(version);
        self.grow(1).await;
    }

    fn refusal_of(&mut self, version: u32) -> String {
        self.config.versions = release(version);
        match self.try_add(|_| {}) {
            Err(Error::Incompatible(cause)) => cause,
            other => panic!("{other:?}"),
        }
    }

    /// Stops the oldest node, and starts one of this version.
    async fn replace_oldest(&mut self, version: u32) {
        self.stop(self.nodes.iter().position(|node| node.server.is_some()).unwrap()).await;
        self.add_version(version).await;
    }

    fn stored_version(&self) -> u32 {
        let read = || Catalog::read(&self.storage.share()).ok();
        std::iter::repeat_with(read).take(100).flatten().next().unwrap().servers.version
    }

    /// The cluster version, as each running node has it.
    async fn heard_versions(&self) -> Vec<u32> {
        let mut versions = Vec::new();
        for server in self.nodes.iter().filter_map(|node| node.server.as_ref()) {
            let status = server.connect().await.unwrap().admin().status().await;
            versions.push(status.unwrap().cluster_version);
        }
        versions
    }
}

/// Adds 1 to a counter in each region, and gives their values.
async fn count(table: &Table) -> [i64; 3] {
    let add = async |row| table.increment_column(row, "f", "n", 1).await.unwrap();
    [add("a").await, add("m").await, add("z").await]
}

#[tokio::test]
async fn a_cluster_is_upgraded_rolled_back_and_upgraded_for_good_while_it_serves() {
    let mut cluster = Cluster::with_versions(&[OWN; 3]).await;
    let table = cluster.create(TableSchema::new("t").family("f"), &["h", "q"]).await;
    let steps = [OWN + 1, OWN, OWN + 1].into_iter().flat_map(|version| [version; 3]);
    for (step, version) in (1..).zip(steps) {
        cluster.replace_oldest(version).await;
        assert_eq!(count(&table).await, [step; 3]);
        assert_eq!(cluster.heard_versions().await, [OWN; 3]);
    }
    let admin = cluster.admin().await;
    assert!(admin.status().await.unwrap().is_upgrading());

    assert_eq!(admin.finalize_upgrade().await, Ok(OWN + 1));
    assert_eq!(cluster.heard_versions().await, [OWN + 1; 3]);
    assert!(!admin.status().await.unwrap().is_upgrading());
    assert_eq!(count(&table).await, [10; 3]);
}

#[tokio::test]
async fn an_old_node_is_shown_and_holds_the_cluster_version_back() {
    let cluster = Cluster::with_versions(&[OWN, OWN + 1]).await;
    let error = cluster.admin().await.finalize_upgrade().await.unwrap_err().to_string();
    assert!(error.ends_with(&format!("{} has version {OWN}", cluster.nodes[0].address)), "{error}");
    assert_eq!(cluster.stored_version(), OWN);

    let page = Page::of(cluster.nodes[1].server.as_ref().unwrap(), "/").await;
    let shown: Vec<_> = page.rows("servers").into_iter().map(|row| row[2].clone()).collect();
    assert_eq!(shown, [OWN, OWN + 1].map(|it| format!("{RELEASE} protocol {it}")));
    page.says(&format!("The cluster version is {OWN}, until finalize_upgrade raises it."));
}

#[tokio::test]
async fn a_node_that_missed_the_upgrade_is_refused_and_changes_nothing() {
    let mut cluster = Cluster::with_versions(&[OWN, OWN + 1]).await;
    cluster.kill(0);
    cluster.until_enrolled().await;
    assert_eq!(cluster.admin().await.finalize_upgrade().await, Ok(OWN + 1));
    let expected = format!(
        "the cluster has been upgraded to protocol version {}, and this build has version {OWN}",
        OWN + 1
    );
    assert!(cluster.refusal_of(OWN).starts_with(&expected));

    // Alone, it would be the master.
    cluster.kill(1);
    let before = cluster.storage.files();
    assert!(cluster.refusal_of(OWN).starts_with(&expected));
    let lease = Arc::new(Lease::endless(cluster.nodes[0].clock.clone()));
    let claim = History::claim(&cluster.storage.share(), 1, release(OWN), lease);
    assert!(claim.err().unwrap().to_string().starts_with(&expected));
    assert!(cluster.storage.files() == before);
}

#[tokio::test]
async fn an_old_node_that_joins_while_the_upgrade_is_finalized_leaves_again() {
    let mut cluster = Cluster::with_versions(&[OWN, OWN + 1]).await;
    cluster.stop(0).await;
    cluster.until_enrolled().await;
    // It begins its log after its checks, and before it joins.
    let (disk, coordinator) = (cluster.storage.share(), cluster.coordinator.branch());
    let joining = Gate::on_disk(&disk, Operation::Create, "wal");
    let (mut config, disk) = (cluster.config.clone(), Arc::new(disk));
    config.versions = release(OWN);
    let mut services = minke::Services::standalone(disk, cluster.nodes[0].clock.clone());
    services.coordinator = Arc::new(coordinator);
    let starting = tokio::task::spawn_blocking(|| Server::start_with(config, services).map(drop));
    joining.reached().await;
    assert_eq!(cluster.admin().await.finalize_upgrade().await, Ok(OWN + 1));

    drop(joining);
    let error = starting.await.unwrap().unwrap_err().to_string();
    assert!(error.starts_with("the cluster has been upgraded"), "{error}");
    cluster.until_enrolled().await;
}

#[tokio::test]
async fn a_node_that_is_two_versions_from_a_member_is_refused() {
    let mut cluster = Cluster::with_versions(&[OWN + 1, OWN + 2]).await;
    for (version, node, theirs, advice) in
        [(OWN + 3, 0, OWN + 1, "upgrade that one"), (OWN, 1, OWN + 2, "upgrade this one")]
    {
        let (cause, address) = (cluster.refusal_of(version), &cluster.nodes[node].address);
        let expected = format!(
            "the node {address}, which runs Minke {RELEASE}, has protocol version {theirs}, and \
             this build has version {version}"
        );
        assert!(cause.starts_with(&expected) && cause.ends_with(advice), "{cause}");
    }
    let client = Connection::connect(&cluster.nodes[1].address).await;
    assert!(matches!(client, Err(Error::Incompatible(_))), "{client:?}");
}

#[tokio::test]
async fn a_later_release_raises_the_cluster_version_to_the_oldest_that_it_can_write() {
    let mut cluster = Cluster::with_versions(&[OWN, OWN + 1]).await;
    cluster.replace_oldest(OWN + 2).await;
    assert_eq!(cluster.stored_version(), OWN + 1);
    // After a full stop, any later release may follow.
    (1..3).for_each(|node| cluster.kill(node));
    cluster.add_version(OWN + 9).await;
    eventually("the version had risen", async || cluster.stored_version() == OWN + 8).await;
}

#[tokio::test]
async fn a_request_is_not_sent_to_a_node_that_is_too_old_for_it() {
    // `finalize_upgrade` came with version 3, and the second node must pass it on to the master.
    let mut cluster = Cluster::with_versions(&[2, 3]).await;
    let server = cluster.nodes[1].server.as_ref().unwrap();
    let admin = server.connect().await.unwrap().admin();
    assert!(admin.status().await.unwrap().members.iter().all(|it| it.is_reachable));
    let master = &cluster.nodes[0].address;
    let expected = format!("the request needs protocol version 3, and {master} has version 2");
    let error = admin.finalize_upgrade().await.unwrap_err().to_string();
    assert!(error.starts_with(&expected), "{error}");

    cluster.stop(0).await;
    assert_eq!(admin.finalize_upgrade().await, Ok(3));
}

#[tokio::test]
async fn a_client_is_served_by_a_server_of_the_version_before() {
    let cluster = Cluster::with_versions(&[OWN]).await;
    let relay = TcpListener::bind(ANY_PORT).await.unwrap();
    let (address, server) = (relay.local_addr().unwrap(), cluster.nodes[0].address.clone());
    // It passes everything on, but for claiming the next version in the client's greeting.
    tokio::spawn(async move {
        let (mut client, _) = relay.accept().await.unwrap();
        let mut server = tokio::net::TcpStream::connect(server).await.unwrap();
        client.read_exact(&mut [0; frame::GREETING_LEN]).await.unwrap();
        server.write_all(&frame::greeting(release(OWN + 1))).await.unwrap();
        tokio::io::copy_bidirectional(&mut client, &mut server).await
    });
    let status = Connection::connect(address).await.unwrap().admin().status().await.unwrap();
    assert_eq!(status.members[0].protocol_version, OWN);
}
