//! Files that nothing refers to are deleted, and none sooner.

use minke::catalog::Catalog;
use minke::meters::damage;
use minke::storage::disk::{Disk, Operation, layout};
use minke::{Put, Scan, Table, TableSchema};

use super::Cluster;
use crate::faults::Gate;
use crate::rig::{eventually, keys, noise, put, text};
use crate::settle::ticks;

/// Waits until a deletion that is due has been made. That takes more steps than a request, since
/// the master polls the nodes, lists the files, and twice asks every node which it has open.
async fn let_the_master_collect() {
    ticks(20).await;
}

/// Splits a region that has one file, and gives that file.
async fn split_sharing(cluster: &Cluster, table: &Table) -> String {
    table.batch([put("a", "a"), put("z", "z")]).await;
    cluster.admin().await.split_table_at("t", "m").await.unwrap();
    let [shared] = cluster.files("store").try_into().unwrap();
    shared
}

async fn compact_alone(cluster: &Cluster, node: usize, region: u64) {
    let request =
        minke::rpc::peer::PeerRequest::Compact { regions: vec![region], family: None, major: true };
    cluster
        .ask(node, minke::rpc::message::Request::Peer { to: cluster.id(node), request })
        .await
        .unwrap();
}

#[tokio::test]
async fn an_inherited_file_goes_with_its_last_reference() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let shared = split_sharing(&cluster, &table).await;
    compact_alone(&cluster, 1, cluster.regions().await[0].id).await;
    // Closed, the other half has the file only in its manifest.
    let admin = cluster.admin().await;
    admin.disable_table("t").await.unwrap();
    let_the_master_collect().await;
    assert!(cluster.files("store").contains(&shared));
    admin.enable_table("t").await.unwrap();
    assert_eq!(keys(&table, Scan::new()).await, ["a", "z"]);
    cluster.until_tidy().await;
    assert!(!cluster.files("store").contains(&shared));
}

#[tokio::test]
async fn a_file_stays_while_a_view_has_it() {
    for is_inherited in [false, true] {
        let (cluster, table) = Cluster::with_table_on(1).await;
        let wide =
            (0..6u8).fold(Put::new("wide"), |it, at| it.cell("f", [at], noise(1, 700 << 10)));
        table.put(wide).await.unwrap();
        let admin = cluster.admin().await;
        admin.flush("t").await.unwrap();
        if is_inherited {
            admin.split_table_at("t", "m").await.unwrap();
        }
        let (pinned, mut pieces) = (cluster.files("store"), table.scan(Scan::new().pieces(1)));
        pieces.next_row().await.unwrap().unwrap();
        admin.major_compact("t").await.unwrap();
        if is_inherited {
            // This makes the master look for garbage.
            admin.split_table_at("t", "b").await.unwrap();
        }
        let_the_master_collect().await;
        assert!(cluster.files("store").contains(&pinned[0]));
        assert_eq!(pieces.collect_rows().await.unwrap().len(), 5);
        cluster.until_tidy().await;
    }
}

#[tokio::test]
async fn an_upload_of_the_present_owner_is_spared_and_one_of_a_past_owner_is_not() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    split_sharing(&cluster, &table).await;
    let (gate, admin) =
        (Gate::on_disk(&cluster.nodes[1].disk, Operation::Created, "store"), cluster.admin().await);
    table.put(put("b", "b")).await.unwrap();
    let flushing = tokio::spawn(async move { admin.flush("t").await });
    gate.reached().await;
    let files = cluster.files("store");
    // This makes the master look for garbage.
    cluster.admin().await.split_table_at("t", "x").await.unwrap();
    let_the_master_collect().await;
    assert_eq!(cluster.files("store"), files);

    cluster.depose(1);
    eventually("another had the region", async || !cluster.owners().await.contains(&1)).await;
    drop(gate);
    flushing.await.unwrap().unwrap();
    assert_eq!(text(&table, "b").await.unwrap(), "b");
    cluster.until_tidy().await;
}

#[tokio::test]
async fn a_flush_spares_the_upload_of_a_compaction_beside_it() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let admin = cluster.admin().await;
    let flush = async |row| table.put(put(row, "")).await.and(admin.flush("t").await).unwrap();
    flush("a").await;
    flush("b").await;
    let ((gate, state), is_first) = (Gate::new(), std::sync::atomic::AtomicBool::new(true));
    cluster.nodes[1].disk.intercept(move |operation, name| {
        if operation == Operation::Created
            && name.ends_with("store")
            && is_first.swap(false, std::sync::atomic::Ordering::SeqCst)
        {
            state.pass();
        }
        Ok(())
    });
    let (compacted, ()) = tokio::join!(admin.major_compact("t"), async {
        gate.reached().await;
        flush("c").await;
        assert_eq!(cluster.files("store").len(), 4);
        drop(gate);
    });
    compacted.unwrap();
    assert_eq!(keys(&table, Scan::new()).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_pass_that_a_split_overtakes_starts_again() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let (parent, admin) = (cluster.regions().await[0].id, cluster.admin().await);
    let (gate, state) = Gate::new();
    let (folder, deletions) =
        (format!("regions/{parent}"), std::sync::Arc::new(std::sync::Mutex::new(Vec::new())));
    let (seen, listings) = (deletions.clone(), std::sync::atomic::AtomicUsize::new(0));
    cluster.nodes[0].disk.intercept(move |operation, name| {
        // The first listing is the split's own.
        if operation == Operation::List
            && name == folder
            && listings.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 1
        {
            state.pass();
        }
        let is_region = name.starts_with("regions/");
        seen.lock().unwrap().extend(is_region.then(|| (operation, name.to_owned())));
        Ok(())
    });
    let shared = split_sharing(&cluster, &table).await;
    gate.reached().await;
    let half = cluster.regions().await[1].id;
    admin.split_table_at("t", "x").await.unwrap();
    deletions.lock().unwrap().clear();
    drop(gate);
    eventually("the parents were gone", async || {
        cluster
            .files("manifest")
            .iter()
            .all(|it| minke::storage::disk::layout::region_of(it) > Some(parent))
    })
    .await;
    // It learnt of the second split before it deleted anything.
    let seen = deletions.lock().unwrap().clone();
    let first_deletion =
        seen.iter().position(|(operation, _)| *operation == Operation::Delete).unwrap();
    assert!(
        seen[..first_deletion].contains(&(Operation::List, format!("regions/{half}"))),
        "{seen:?}"
    );
    assert!(cluster.files("store").contains(&shared));
    assert_eq!(keys(&table, Scan::new()).await, ["a", "z"]);
}

#[tokio::test]
async fn a_deposed_master_deletes_no_log_of_a_server_that_it_never_knew() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    let gate = Gate::on_disk(&cluster.nodes[0].disk, Operation::List, "logs");
    cluster.kill(2);
    gate.reached().await;
    cluster.depose(0);
    cluster.grow(1).await;
    cluster.gather_on(3).await;
    table.put(put("r", "v")).await.unwrap();
    table.put(put("r", "w")).await.unwrap();
    let log = cluster.log_of(cluster.id(3));
    drop(gate);
    let_the_master_collect().await;
    assert_eq!(cluster.log_of(cluster.id(3)).last(), log.last());
    cluster.kill(3);
    assert_eq!(text(&table, "r").await.unwrap(), "w");
}

/// Holds up the master as it looks for the manifests of a split's halves, and gives the folder of the
/// second half. All tests share the alerts, so `spent` region ids are used up first. That gives the
/// folder a name that no other test has.
async fn collector_at_a_manifest(spent: u8) -> (Cluster, Gate, String) {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let (admin, splits) = (cluster.admin().await, Vec::from_iter((1..spent).map(|key| vec![key])));
    admin.create_split_table(TableSchema::new("spent").family("f"), &splits).await.unwrap();
    let (last_id, (gate, state)) =
        (Catalog::read(&cluster.storage.share()).unwrap().last_id, Gate::new());
    cluster.nodes[0].disk.intercept(move |operation, name| {
        let region = name.strip_prefix("regions/").and_then(|id| id.parse().ok());
        if operation == Operation::List && region > Some(last_id) {
            state.pass();
        }
        Ok(())
    });
    // The halves of a disabled table have no file open, so only their manifests can spare one.
    split_sharing(&cluster, &table).await;
    let folder = layout::region_folder(cluster.regions().await[1].id);
    admin.disable_table("t").await.unwrap();
    gate.reached().await;
    (cluster, gate, folder)
}

#[tokio::test]
async fn a_manifest_that_the_collector_misses_raises_an_alert() {
    let (cluster, gate, folder) = collector_at_a_manifest(60).await;
    let disk = cluster.storage.share();
    disk.delete_all(&disk.list(&folder).unwrap()).unwrap();
    drop(gate);
    eventually("there was an alert", async || damage::hold(&folder).is_some()).await;
}

#[tokio::test]
async fn a_deposed_master_raises_no_alert_for_a_region_that_its_successor_has_dropped() {
    let (cluster, gate, folder) = collector_at_a_manifest(70).await;
    cluster.depose(0);
    cluster.until_enrolled().await;
    cluster.admin().await.drop_table("t").await.unwrap();
    let disk = cluster.storage.share();
    eventually("the region was gone", async || disk.list(&folder).unwrap().is_empty()).await;
    drop(gate);
    let_the_master_collect().await;
    assert!(damage::hold(&folder).is_none());
}

#[tokio::test]
async fn a_dropped_table_leaves_nothing() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    split_sharing(&cluster, &table).await;
    table.put(put("b", "")).await.unwrap();
    let admin = cluster.admin().await;
    admin.truncate_table("t", false).await.unwrap();
    cluster.until_tidy().await;
    assert_eq!(cluster.files("store"), [""; 0]);
}
