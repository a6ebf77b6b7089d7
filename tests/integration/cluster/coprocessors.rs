//! Coprocessors and indexes across nodes.

use minke::storage::disk::Operation;
use minke::{ConfiguredCoprocessor, CoprocessorSpec, KeyRange, Lookup, Scan, TableSchema};

use super::Cluster;
use crate::coprocessors::{Deed, Script};
use crate::faults::Gate;
use crate::rig::{eventually, keys, put};
use crate::settle::settle;

async fn observed() -> (Cluster, Script) {
    let (mut cluster, script) = (Cluster::empty(), Script::default());
    script.register(&mut cluster.config);
    cluster.config.coprocessors.master.push(ConfiguredCoprocessor::named("probe"));
    cluster.grow(2).await;
    cluster.admin().await.set_balancer(false).await.unwrap();
    cluster.create(TableSchema::new("t").family("f"), &["m"]).await;
    cluster.gather_on(0).await;
    (cluster, script)
}

#[tokio::test]
async fn a_hook_before_a_move_can_refuse_skip_or_redirect_it() {
    let (mut cluster, script) = observed().await;
    let (admin, region) = (cluster.admin().await, cluster.regions().await[0].id);
    for deed in [Deed::Refuse, Deed::Answer, Deed::Change] {
        script.set("before_move", deed);
        assert_eq!(admin.move_region(region, None).await.is_err(), deed == Deed::Refuse);
        assert_eq!((admin.balance().await, cluster.owners().await), (Ok(0), vec![0, 0]));
    }
    // A server that stops hands its regions over all the same.
    script.set("before_move", Deed::Refuse);
    cluster.stop(0).await;
    assert_eq!(script.take()[..2], vec![format!("after_move t {}", cluster.nodes[1].address); 2]);
}

#[tokio::test]
async fn a_balance_asks_no_hook_about_a_server_that_is_stopping() {
    let (mut cluster, script) = observed().await;
    cluster.gather_on(1).await;
    script.set("before_move", Deed::Refuse);
    let (gate, admin) = (
        Gate::on_disk(&cluster.nodes[0].disk, Operation::Create, "catalog"),
        cluster.admin().await,
    );
    let server = cluster.nodes[1].server.take().unwrap();
    let stopping = tokio::task::spawn_blocking(|| server.shutdown());
    gate.reached().await;
    assert_eq!(admin.balance().await, Ok(0));
    assert_eq!(script.take(), ["before_balance", "after_balance 0"]);
    drop(gate);
    stopping.await.unwrap().unwrap();
    assert_eq!(cluster.owners().await, [0, 0]);
}

#[tokio::test]
async fn a_change_is_answered_once_coprocessors_have_let_its_regions_open() {
    let (mut cluster, script) = (Cluster::empty(), Script::default());
    script.register(&mut cluster.config);
    cluster.grow(2).await;
    let admin = cluster.admin().await;
    admin.set_balancer(false).await.unwrap();
    script.set("before_open", Deed::Dawdle);
    let is_open = async || admin.is_table_available("t").await.unwrap();
    let schema = TableSchema::new("t").family("f").coprocessor(CoprocessorSpec::named("probe"));
    cluster.create(schema, &["m"]).await;
    assert!(is_open().await);
    admin.add_family("t", "g").await.unwrap();
    assert!(is_open().await);
    admin.disable_table("t").await.unwrap();
    admin.enable_table("t").await.unwrap();
    assert!(is_open().await);
    admin.truncate_table("t", true).await.unwrap();
    assert!(is_open().await);
    let regions: Vec<_> = cluster.regions().await.iter().map(|it| it.id).collect();
    admin.move_region(regions[0], None).await.unwrap();
    assert!(is_open().await);
    admin.merge_regions(&regions).await.unwrap();
    assert!(is_open().await);

    // The change stands even so, or the coprocessor could not be exchanged.
    for deed in [Deed::Refuse, Deed::Panic] {
        script.set("before_open", deed);
        admin.truncate_table("t", true).await.unwrap();
        assert!(!is_open().await);
    }
}

#[tokio::test]
async fn a_hook_before_balancing_can_refuse_or_skip_it() {
    let (cluster, script) = observed().await;
    let admin = cluster.admin().await;
    script.set("before_balance", Deed::Refuse);
    assert!(admin.balance().await.is_err());
    script.set("before_balance", Deed::Answer);
    assert_eq!(admin.balance().await, Ok(0));
    script.clear();
    assert_eq!(admin.balance().await, Ok(1));
    let moved = format!("after_move t {}", cluster.nodes[1].address);
    assert_eq!(script.take(), ["before_balance", "before_move", &moved, "after_balance 1"]);
}

async fn indexed_keys(cluster: &Cluster) -> Vec<String> {
    let rows = cluster.table().await.lookup(Lookup::range("f", "q", KeyRange::default()));
    rows.collect_rows()
        .await
        .unwrap()
        .iter()
        .map(|it| minke::Escaped(it.key()).to_string())
        .collect()
}

#[tokio::test]
async fn a_backfill_waits_until_every_region_has_the_index() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let (gate, admin) =
        (Gate::on_disk(&cluster.nodes[1].disk, Operation::Read, "catalog"), cluster.admin().await);
    let building = tokio::spawn(async move { admin.create_index("t", "f", "q").await });
    gate.reached().await;
    settle().await;
    table.put(put("unindexed", "v")).await.unwrap();
    drop(gate);
    building.await.unwrap().unwrap();
    assert_eq!(indexed_keys(&cluster).await, ["unindexed"]);
}

#[tokio::test]
async fn a_new_master_finishes_an_index() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "v")).await.unwrap();
    let (gate, admin) =
        (Gate::on_disk(&cluster.nodes[1].disk, Operation::Read, "catalog"), cluster.admin().await);
    let building = tokio::spawn(async move { admin.create_index("t", "f", "q").await });
    gate.reached().await;
    building.abort();
    cluster.kill(0);
    drop(gate);
    let admin = cluster.admin().await;
    eventually("it was ready", async || {
        admin.describe_table("t").await.unwrap().indexes.iter().any(|it| it.is_ready)
    })
    .await;
    assert_eq!(indexed_keys(&cluster).await, ["r"]);
}

#[tokio::test]
async fn no_entry_of_a_truncated_table_goes_to_its_old_index() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let admin = cluster.admin().await;
    admin.create_index("t", "f", "q").await.unwrap();
    let index = admin.list_regions("t#f.q").await.unwrap()[0].id;
    admin.move_region(index, Some(&cluster.nodes[2].address)).await.unwrap();
    // Every other node caches where the old index is.
    for node in [0, 1] {
        cluster.gather_on(node).await;
        table.put(put("old", "v")).await.unwrap();
    }
    // The new table opens elsewhere, since this is the heaviest node.
    admin.create_split_table(TableSchema::new("other").family("f"), &["m"]).await.unwrap();
    for region in admin.list_regions("other").await.unwrap() {
        admin.move_region(region.id, Some(&cluster.nodes[2].address)).await.unwrap();
    }
    let gate = Gate::on_disk(&cluster.nodes[2].disk, Operation::Read, "catalog");
    let truncating = tokio::spawn(async move { admin.truncate_table("t", false).await });
    gate.reached().await;
    eventually("it was empty", async || keys(&table, Scan::new()).await.is_empty()).await;
    table.put(put("new", "v")).await.unwrap();
    drop(gate);
    truncating.await.unwrap().unwrap();
    assert_eq!(indexed_keys(&cluster).await, ["new"]);
}
