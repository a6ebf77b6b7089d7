//! A node that has lost its place, and does not know it, can change and serve nothing.

use std::sync::Arc;
use std::time::Duration;

use minke::catalog::{Catalog, History};
use minke::model::spec::RegionSpec;
use minke::rpc::message::{
    AdminRequest, Answer, Batch, Request, Response, Rest, RoutedAction, ScanRequest, Sender,
};
use minke::runtime::clock::{Clock, ManualClock};
use minke::runtime::lease::{Lease, LeaseTerms};
use minke::storage::Engine;
use minke::storage::disk::{Disk, Operation, SimulatedDisk};
use minke::storage::manifest::Manifest;
use minke::{Action, Condition, Error, Get, Mutation, Scan, TableSchema};

use super::{Cluster, TIMEOUT};
use crate::faults::Gate;
use crate::rig::{eventually, keys, put, text};

pub fn batch(region: u64, action: impl Into<Action>) -> Request {
    let sender = Sender { client: 7, patience_ms: 1000, ..Sender::default() };
    let actions = vec![RoutedAction { region, write_number: 0, action: action.into(), lock: None }];
    Request::Batch(Batch { sender, actions })
}

pub fn is_answered(response: &minke::Result<Response>) -> bool {
    match response {
        Ok(Response::Batch(answers)) => matches!(answers[0], Answer::Done(Ok(_))),
        response => response.is_ok(),
    }
}

fn lease() -> Arc<Lease> {
    Arc::new(Lease::endless(Arc::new(ManualClock::default())))
}

/// Deposes node 1, and waits until another has its region.
pub async fn replace_owner(cluster: &Cluster) {
    cluster.depose(1);
    eventually("another had the region", async || cluster.owners().await != [1]).await;
}

#[tokio::test]
async fn a_deposed_server_acknowledges_no_write() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("before", "")).await.unwrap();
    let region = cluster.regions().await[0].id;
    replace_owner(&cluster).await;
    assert!(!is_answered(&cluster.ask(1, batch(region, put("late", ""))).await));
    // This client still has the old location.
    table.put(put("after", "")).await.unwrap();
    assert_eq!(keys(&cluster.table().await, Scan::new()).await, ["after", "before"]);
}

#[tokio::test]
async fn a_deposed_server_commits_no_compaction_and_deletes_none_of_its_inputs() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    for row in ["a", "b"] {
        table.put(put(row, row)).await.unwrap();
        cluster.admin().await.flush("t").await.unwrap();
    }
    let inputs = cluster.files("store");
    let gate = Gate::on_disk(&cluster.nodes[1].disk, Operation::Create, "manifest");
    let request = AdminRequest::Compact { table: "t".into(), family: None, major: true };
    let (compacted, ()) = tokio::join!(cluster.ask(1, Request::Admin { id: 1, request }), async {
        gate.reached().await;
        replace_owner(&cluster).await;
        // Or the new owner would compact the inputs itself.
        cluster.admin().await.set_compaction(false).await.unwrap();
        // The number that the old owner is about to use is free again after this.
        cluster.table().await.put(put("c", "c")).await.unwrap();
        cluster.admin().await.flush("t").await.unwrap();
        drop(gate);
    });
    assert!(compacted.is_err());
    assert!(inputs.iter().all(|input| cluster.files("store").contains(input)));
    assert_eq!(keys(&table, Scan::new()).await, ["a", "b", "c"]);
    cluster.admin().await.set_compaction(true).await.unwrap();
    cluster.until_tidy().await;
}

#[tokio::test]
async fn a_new_owner_claims_the_manifest_before_it_replays() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "logged")).await.unwrap();
    let (old, region) = (cluster.id(1), cluster.regions().await[0].id);
    cluster.stop(2).await;
    let gate = Gate::on_disk(&cluster.nodes[0].disk, Operation::Created, "manifest");
    cluster.kill(1);
    gate.reached().await;
    let claim = cluster.storage.files().remove(cluster.files("manifest").last().unwrap()).unwrap();
    let logs = format!(r#""logs":[{old},{}]"#, cluster.id(0));
    assert!(String::from_utf8_lossy(&claim).contains(&logs));
    assert!(!is_answered(&cluster.ask(0, batch(region, Get::new("r"))).await));
    drop(gate);
    assert_eq!(text(&table, "r").await.unwrap(), "logged");
}

#[tokio::test]
async fn an_owner_that_meets_a_higher_epoch_stops_and_seals_nothing() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    cluster.gather_on(2).await;
    table.put(put("r", "")).await.unwrap();
    let disk = Arc::new(cluster.storage.share());
    let current = Catalog::read(&*disk).unwrap().table("t").unwrap().spec_at(0);
    let engine =
        Engine { server: 9, ..Engine::new(disk, Arc::new(ManualClock::default()), 0, 1 << 20) };
    let (stale, before) =
        (RegionSpec { epoch: current.epoch - 1, ..current }, cluster.log_of(cluster.id(2)));
    let opened = Manifest::claim_and_open(&engine, &stale, true, &Default::default());
    assert!(matches!(opened, Err(Error::Superseded(_))));
    assert_eq!(cluster.log_of(cluster.id(2)), before);
}

#[tokio::test]
async fn an_owner_raises_the_alert_for_a_missing_manifest_only_under_its_lease() {
    let (cluster, _) = Cluster::with_table_on(1).await;
    let disk = Arc::new(cluster.storage.share());
    let known = Catalog::read(&*disk).unwrap().table("t").unwrap().spec_at(0);
    let engine = Engine::new(disk, Arc::new(ManualClock::default()), 0, 1 << 20);
    let raises_alert = |id| {
        let region = RegionSpec { id, ..known.clone() };
        assert!(Manifest::claim_and_open(&engine, &region, true, &Default::default()).is_err());
        minke::meters::damage::hold(&format!("regions/{id}")).is_some()
    };
    // All tests share the alerts, and no other has these ids.
    assert!(raises_alert(1_000_001));
    engine.lease.revoke();
    assert!(!raises_alert(1_000_002));
}

#[tokio::test]
async fn a_deposed_master_changes_nothing() {
    let cluster = Cluster::of(3).await;
    cluster.depose(0);
    cluster.until_enrolled().await;
    let create = |name| {
        let (schema, split_keys) = (TableSchema::new(name).family("f"), Vec::new());
        Request::Admin {
            id: fastrand::u128(..),
            request: AdminRequest::Create { schema, split_keys },
        }
    };
    assert!(cluster.ask(0, create("late")).await.is_err());
    // The successor's next commit would cover it up.
    assert!(Catalog::read(&cluster.storage.share()).unwrap().tables.is_empty());
    eventually("the new master made a table", async || cluster.ask(1, create("t")).await.is_ok())
        .await;
    let stored = Catalog::read(&cluster.storage.share()).unwrap();
    assert_eq!(stored.tables.keys().collect::<Vec<_>>(), ["t"]);
}

#[test]
fn a_master_that_finds_its_number_free_again_is_still_fenced() {
    let disk = SimulatedDisk::default().share();
    let (old, mut deposed) = History::claim(&disk, 1, Default::default(), lease()).unwrap();
    let (new, mut active) = History::claim(&disk, 2, Default::default(), lease()).unwrap();
    active.commit(&disk, &new, &mut new.clone()).unwrap();
    assert_eq!(disk.list("catalog").unwrap(), ["catalog/0000000003.catalog"]);
    for _ in 0..3 {
        let committed = deposed.commit(&disk, &old, &mut old.clone());
        assert!(matches!(committed, Err(Error::Superseded(_))), "{committed:?}");
    }
    // Nor does a node take the stray object for its master's.
    assert!(matches!(Catalog::default().follow(&disk, 2, 2), Err(Error::Superseded(_))));
    assert_eq!(Catalog::read(&disk).unwrap().master, 2);
}

#[test]
fn a_commit_counts_only_if_its_predecessor_is_still_there_and_the_lease_holds() {
    for loses_lease in [false, true] {
        let (disk, lease) = (SimulatedDisk::default().share(), lease());
        let (catalog, mut history) =
            History::claim(&disk, 1, Default::default(), lease.clone()).unwrap();
        // As if the listing had missed the successor's own objects.
        if loses_lease {
            lease.revoke()
        } else {
            disk.delete("catalog/0000000001.catalog").unwrap()
        }
        assert!(history.commit(&disk, &catalog, &mut catalog.clone()).is_err());
    }
}

#[test]
fn a_commit_does_not_count_if_a_later_one_is_there() {
    let disk = SimulatedDisk::default().share();
    let (catalog, mut history) = History::claim(&disk, 1, Default::default(), lease()).unwrap();
    // As if a successor had deleted number 2, and had yet to delete number 1.
    disk.create("catalog/0000000003.catalog", Vec::new()).unwrap();
    let committed = history.commit(&disk, &catalog, &mut catalog.clone());
    assert!(matches!(committed, Err(Error::Superseded(_))), "{committed:?}");
}

#[test]
fn a_master_that_lost_its_lease_while_reading_does_not_claim() {
    let disk = SimulatedDisk::default().share();
    History::claim(&disk, 2, Default::default(), lease()).unwrap();
    assert!(
        History::claim(
            &disk,
            1,
            Default::default(),
            Arc::new(Lease::new(Arc::new(ManualClock::default())))
        )
        .is_err()
    );
    assert_eq!(Catalog::read(&disk).unwrap().master, 2);
}

#[tokio::test]
async fn a_create_that_fails_after_taking_effect_is_not_taken_for_a_rival() {
    let (cluster, table) = Cluster::with_table_on(0).await;
    let members = cluster.coordinator.members();
    let failed = std::sync::Mutex::new(std::collections::HashSet::new());
    cluster.nodes[0].disk.intercept(move |operation, name| {
        let kind = name.rsplit('.').next().unwrap().to_owned();
        match operation == Operation::Created && failed.lock().unwrap().insert(kind) {
            true => Err(std::io::Error::other("the reply was lost")),
            false => Ok(()),
        }
    });
    assert_eq!(table.increment_column("r", "f", "n", 1).await, Ok(1));
    let admin = cluster.admin().await;
    admin.flush("t").await.unwrap();
    admin.create_namespace("sea").await.unwrap();
    assert_eq!(table.increment_column("r", "f", "n", 1).await, Ok(2));
    assert_eq!(cluster.coordinator.members(), members);
}

#[test]
fn a_lease_runs_from_the_sending_of_a_renewal() {
    let (clock, terms) = (Arc::new(ManualClock::default()), LeaseTerms::of(TIMEOUT));
    let (lease, sent_at) = (Lease::new(clock.clone()), clock.uptime());
    assert!(lease.check().is_err());
    clock.advance(TIMEOUT - Duration::from_millis(50));
    lease.extend(sent_at, terms);
    assert!(lease.check().is_ok());
    clock.advance(Duration::from_millis(100));
    assert!(lease.check().is_err());
    lease.revoke();
    lease.extend(clock.uptime(), terms);
    assert!(lease.check().is_err());
}

#[tokio::test]
async fn without_its_lease_a_server_answers_nothing_until_it_is_renewed() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "v")).await.unwrap();
    let region = cluster.regions().await[0].id;
    let failing = Mutation::from(put("r", "w")).when(Condition::absent("f", "q"));
    let (rest, query) = (Rest::default(), Default::default());
    let scan = ScanRequest {
        region,
        rest,
        reverse: false,
        query,
        max_rows: 9,
        pages: 0,
        piece: None,
        origin: Default::default(),
    };
    let requests = [
        batch(region, Get::new("r")),
        batch(region, failing),
        Request::Scan(scan),
        Request::Locate { table: "t".into(), range: Default::default() },
    ];
    cluster.nodes[1].coordinator.set_reachable(false);
    cluster.nodes[1].clock.advance(TIMEOUT);
    for request in &requests {
        assert!(!is_answered(&cluster.ask(1, request.clone()).await), "{request:?}");
    }
    cluster.nodes[1].coordinator.set_reachable(true);
    for request in &requests {
        eventually("it served", async || is_answered(&cluster.ask(1, request.clone()).await)).await;
    }
}

#[tokio::test]
async fn a_read_that_outlasts_the_lease_is_not_answered() {
    let (cluster, table) = Cluster::with_table_on(1).await;
    table.put(put("r", "old")).await.unwrap();
    cluster.admin().await.flush("t").await.unwrap();
    let region = cluster.regions().await[0].id;
    let gate = Gate::on_disk(&cluster.nodes[1].disk, Operation::Read, "store");
    let (response, ()) = tokio::join!(cluster.ask(1, batch(region, Get::new("r"))), async {
        gate.reached().await;
        cluster.nodes[1].coordinator.set_reachable(false);
        cluster.nodes[1].clock.advance(TIMEOUT);
        drop(gate);
    });
    assert!(!is_answered(&response));
}

#[tokio::test]
async fn a_master_that_outlasts_its_lease_does_not_take_collected_files_for_damage() {
    let (cluster, _table) = Cluster::with_table_on(1).await;
    let region = cluster.regions().await[0].id;
    let master = &cluster.nodes[0];
    let gate = Gate::on_disk(&master.disk, Operation::List, format!("regions/{region}").leak());
    let request = AdminRequest::SplitRegion { region, key: Some("m".into()) };
    let (response, ()) = tokio::join!(cluster.ask(0, Request::Admin { id: 1, request }), async {
        gate.reached().await;
        master.coordinator.set_reachable(false);
        master.clock.advance(TIMEOUT);
        // As a successor does, once it has split the region itself.
        cluster.storage.delete_all(&cluster.files("manifest")).unwrap();
        drop(gate);
    });
    assert!(matches!(response, Err(Error::Interrupted(_))), "{response:?}");
}
