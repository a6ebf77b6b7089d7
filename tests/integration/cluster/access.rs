//! A cluster behind TLS and access control.

use std::panic::AssertUnwindSafe;

use minke::{
    Connection, CoprocessorSpec, Get, Lookup, Put, Quota, Rights, Scan, Scope, TableSchema,
};

use super::Cluster;
use crate::access::pki::Pki;
use crate::access::tls::fetch;
use crate::access::{denied, register_snoop};
use crate::rig::{eventually, noise};

async fn locked(pki: &Pki) -> Cluster {
    let mut cluster = Cluster::empty();
    pki.lock(&mut cluster.config);
    register_snoop(&mut cluster.config);
    cluster.grow(3).await;
    cluster
}

#[tokio::test]
async fn a_node_calls_others_under_an_authority_that_has_been_replaced() {
    let (old, new, mut cluster) = (Pki::new(), Pki::new(), Cluster::empty());
    old.lock(&mut cluster.config);
    cluster.grow(1).await;
    let read = |path| std::fs::read_to_string(path).unwrap();
    let [certificate, key] = new.issue("127.0.0.1", |_| {});
    old.write("ca.pem", &read(new.authority()));
    old.write("127.0.0.1.pem", &read(certificate));
    old.write("127.0.0.1.key", &read(key));
    let connect = async |address| Connection::connect_with(address, new.root()).await;
    let first = cluster.nodes[0].address.clone();
    eventually("it had the new certificate", async || connect(first.clone()).await.is_ok()).await;

    // The first node must trust this one, and has never called it.
    new.lock(&mut cluster.config);
    cluster.grow(1).await;
    let status = connect(first).await.unwrap().admin().status().await.unwrap();
    assert_eq!(status.members.iter().map(|it| it.is_reachable).collect::<Vec<_>>(), [true; 2]);
}

#[tokio::test]
async fn rights_hold_on_every_node_and_through_a_failover() {
    let pki = Pki::new();
    let mut cluster = locked(&pki).await;
    let root = cluster.connect_with(pki.root()).await;
    let schema = TableSchema::new("t")
        .family("open")
        .family("shut")
        .coprocessor(CoprocessorSpec::named("snoop"));
    root.admin().create_split_table(schema, &["b", "c"]).await.unwrap();
    root.admin().create_index("t", "open", "q").await.unwrap();
    for (region, node) in root.admin().list_regions("t").await.unwrap().iter().zip(&cluster.nodes) {
        root.admin().move_region(region.id, Some(&node.address)).await.unwrap();
    }
    for row in ["a", "b", "c"] {
        root.table("t")
            .put(Put::new(row).cell("open", "q", "v").cell("shut", "q", "v"))
            .await
            .unwrap();
    }
    root.admin()
        .grant("ines", Rights::READ | Rights::EXECUTE, Scope::family("t", "open"))
        .await
        .unwrap();
    root.admin().grant("ines", Rights::CREATE, Scope::namespace("default")).await.unwrap();
    let options = pki.root().token(root.admin().create_token("ines").await.unwrap());

    // Not the master, which must be told whose request it is.
    let ines = Connection::connect_with(&cluster.nodes[2].address, options).await.unwrap();
    ines.admin().create_table(TableSchema::new("own").family("f")).await.unwrap();
    assert!(!ines.table("own").exists(Get::new("r")).await.unwrap());
    let table = ines.table("t");
    for has_failed_over in [false, true] {
        let parts = table.call("snoop", "t", "", Scan::new()).await.unwrap();
        assert_eq!(parts, ["a/open b/open c/open"; 3]);
        assert_eq!(
            table.lookup(Lookup::value("open", "q", "v")).collect_rows().await.unwrap().len(),
            3
        );
        if !has_failed_over {
            cluster.kill(0);
        }
    }
    root.admin().revoke("ines", Rights::READ, Scope::family("t", "open")).await.unwrap();
    for row in ["a", "b", "c"] {
        denied(table.get(Get::new(row)).await);
    }
}

#[tokio::test]
async fn space_is_summed_over_all_nodes() {
    let cluster = Cluster::of(3).await;
    let table = cluster.create(TableSchema::new("t").family("f"), &["b", "c"]).await;
    cluster.admin().await.set_quota("default", Quota::Space, Some(50_000)).await.unwrap();
    assert_eq!(cluster.owners().await.iter().collect::<std::collections::BTreeSet<_>>().len(), 3);
    for row in ["a", "b", "c"] {
        table.put(Put::new(row).cell("f", "q", noise(1, 20_000))).await.unwrap();
    }
    for row in ["a", "b", "c"] {
        let write = async || table.put(Put::new(row).cell("f", "x", "")).await;
        eventually("it was full", async || {
            matches!(write().await, Err(minke::Error::QuotaExceeded(_)))
        })
        .await;
    }
}

#[tokio::test]
async fn a_node_needs_the_secret_and_a_certificate_for_its_address() {
    let pki = Pki::new();
    let mut cluster = locked(&pki).await;
    let root = cluster.connect_with(pki.root()).await.admin();
    let proper = cluster.config.clone();
    let tls = cluster.config.tls.as_mut().unwrap();
    [tls.certificate, tls.key] = pki.issue("elsewhere", |_| {});
    let error = cluster.try_add(|_| {}).unwrap_err().to_string();
    assert!(error.contains("other nodes would refuse it at 127.0.0.1:"), "{error}");

    // This coordinator has no ACLs, so only the other nodes stand in its way.
    cluster.config = proper;
    pki.write("node.secret", &"guess".repeat(10));
    cluster.config.cluster.as_mut().unwrap().session_timeout = std::time::Duration::from_secs(1);
    cluster.try_add(|_| {}).unwrap();
    let members = root.status().await.unwrap().members;
    assert_eq!(
        members.iter().map(|it| it.is_reachable).collect::<Vec<_>>(),
        [true, true, true, false]
    );
}

#[tokio::test]
async fn a_node_that_is_out_of_touch_still_shows_its_metrics() {
    let (pki, mut cluster) = (Pki::new(), Cluster::empty());
    pki.lock(&mut cluster.config);
    cluster.config.http = Some("127.0.0.1:0".into());
    cluster.config.access.as_mut().unwrap().metrics_users = vec!["prometheus".into()];
    cluster.grow(2).await;
    let root = cluster.connect_with(pki.root()).await.admin();
    let token = root.create_token("prometheus").await.unwrap();
    let node = &cluster.nodes[1];
    let scrape = |token: &str| {
        fetch(&pki, node.server.as_ref().unwrap(), "/metrics", &format!("Bearer {token}"))
    };
    assert!(scrape(token.reveal()).contains("minke_healthy 1"));

    node.coordinator.set_reachable(false);
    node.clock.advance(super::TIMEOUT);
    assert!(scrape(token.reveal()).contains("minke_healthy 0"));
    // It gives up its membership, and cannot join again.
    node.disk.switch(false);
    cluster.coordinator.expire(cluster.id(1));
    node.coordinator.set_reachable(true);
    let has_left = || {
        let page = std::panic::catch_unwind(AssertUnwindSafe(|| scrape(token.reveal())));
        page.is_ok_and(|it| it.contains("minke_members 0"))
    };
    eventually("it was seen to have left", async || has_left()).await;
    assert!(!scrape(&"guess".repeat(10)).contains("minke_"));
}
