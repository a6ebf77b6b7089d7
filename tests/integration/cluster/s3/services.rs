//! Nodes on a real S3 server, behind a relay that stands for its bad moments. The variables are those
//! of the other tests of services.

use std::sync::Arc;
use std::time::Duration;

use minke::storage::disk::{Disk, Remote};
use minke::{Get, Put, Scan, Table, TableSchema};
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpConnector, ReqwestConnector};

use super::relay::{Fault, Relay};
use crate::cluster::Cluster;
use crate::rig::{eventually, keys, put};
use crate::services::{fresh, variable};

const KEY: &str = "minioadmin";

fn open(root: &str, endpoint: &str) -> Arc<Remote> {
    let options = [("endpoint", endpoint), ("access_key_id", KEY), ("secret_access_key", KEY)];
    let options = options.map(|(key, value)| (key.into(), value.into()));
    Arc::new(Remote::open(root, &options.into()).unwrap())
}

fn add_node(cluster: &mut Cluster, root: Arc<Remote>) {
    cluster.try_add(|it| (it.root, it.log_root) = (root.clone(), root)).unwrap();
}

/// One node with the table `t`, which has had a write.
struct Site {
    cluster: Cluster,
    table: Table,
    relay: Arc<Relay>,
    endpoint: String,
}

impl Site {
    async fn new() -> Self {
        Self::at(&fresh(&variable("MINKE_TEST_S3"))).await
    }

    async fn at(root: &str) -> Self {
        let (relay, endpoint) = Relay::start(&variable("MINKE_TEST_S3_ENDPOINT"));
        let mut cluster = Cluster::empty();
        (cluster.config.tick, cluster.config.flush_size) = (Duration::from_millis(200), 128 << 20);
        add_node(&mut cluster, open(root, &endpoint));
        let table = cluster.create(TableSchema::new("t").family("f"), &[]).await;
        table.put(put("first", "")).await.unwrap();
        Self { cluster, table, relay, endpoint }
    }
}

#[tokio::test]
#[ignore = "needs S3"]
async fn a_write_backs_off_while_s3_says_slow_down() {
    let site = Site::new().await;
    site.relay.spoil(".wal", Fault::SlowDown, 4);
    site.table.put(put("a", "")).await.unwrap();
    let attempts = site.relay.seen(&["PUT", ".wal"]);
    assert!(attempts[4].at - attempts[0].at >= Duration::from_millis(50 + 100 + 200 + 400));
}

#[tokio::test]
#[ignore = "needs S3"]
async fn a_write_does_not_wait_for_a_stalled_put_to_time_out() {
    for fault in [Fault::LoseRequest, Fault::LoseAnswer] {
        let site = Site::new().await;
        let member = site.cluster.id(0);
        site.relay.spoil(".wal", fault, 1);
        site.table.put(put("a", "")).await.unwrap();
        let attempts = site.relay.seen(&["PUT", ".wal"]);
        assert_eq!((&attempts[1].line, attempts[1].stalled), (&attempts[0].line, 1), "{fault:?}");
        assert_eq!(site.cluster.id(0), member, "it has taken its own object for a seal");
    }
}

#[tokio::test]
#[ignore = "needs S3"]
async fn a_compaction_repeats_only_the_part_that_has_timed_out() {
    let site = Site::new().await;
    let admin = site.cluster.admin().await;
    let value = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(4200 << 10));
    for row in ["a", "b"] {
        site.table.put(Put::new(row).cell("f", "q", value.clone())).await.unwrap();
        admin.flush("t").await.unwrap();
    }
    site.relay.spoil("partNumber=2", Fault::LoseRequest, 1);
    admin.major_compact("t").await.unwrap();
    assert_eq!(site.relay.seen(&["?uploads"]).len(), 1);
    assert!(site.relay.seen(&["partNumber=2"]).len() >= 2);
    assert_eq!(site.cluster.regions().await[0].store_files, 1);
    let row = site.table.get(Get::new("b")).await.unwrap().unwrap();
    assert!(row.value("f", "q").unwrap() == &value[..]);
}

async fn create_versioned_bucket(bucket: &str) {
    let credential = AwsCredential { key_id: KEY.into(), secret_key: KEY.into(), token: None };
    let options = ClientOptions::new().with_allow_http(true);
    let client = ReqwestConnector::default().connect(&options).unwrap();
    let enabled = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
    for (query, body) in [("", ""), ("?versioning", enabled)] {
        let url = format!("{}/{bucket}{query}", variable("MINKE_TEST_S3_ENDPOINT"));
        let mut request = hyper::Request::put(url).body(body.to_owned().into()).unwrap();
        AwsAuthorizer::new(&credential, "s3", "us-east-1")
            .try_authorize(&mut request, None)
            .unwrap();
        assert_eq!(client.execute(request).await.unwrap().status(), 200);
    }
}

#[tokio::test]
#[ignore = "needs S3"]
async fn a_dead_nodes_regions_open_on_a_versioned_bucket_that_is_slow_to_list() {
    let bucket = format!("versioned-{:x}", fastrand::u64(..));
    create_versioned_bucket(&bucket).await;
    let root = format!("s3://{bucket}");
    let mut site = Site::at(&root).await;
    let direct = open(&root, &variable("MINKE_TEST_S3_ENDPOINT"));
    for _ in 0..50 {
        site.table.put(put("flushed", "")).await.unwrap();
    }
    site.cluster.admin().await.flush("t").await.unwrap();
    eventually("the log was trimmed", async || direct.list("logs").unwrap().len() == 1).await;
    site.table.put(put("unflushed", "")).await.unwrap();
    let has_new_floor = |name: &String| {
        let text = String::from_utf8_lossy(&direct.get(name).unwrap_or_default()).into_owned();
        text.contains(r#""floor":5"#)
    };
    let watermarks = || direct.list("watermarks").unwrap();
    eventually("the floor was stored", async || watermarks().iter().any(has_new_floor)).await;

    let log = format!("logs%2F{:016x}%2F", site.cluster.id(0));
    let region = site.cluster.regions().await[0].id;
    site.cluster.kill(0);
    // Each listing of all the region's files takes longer than the timeout of a small call.
    let whole_folder = format!("prefix=regions%2F{region}%2F ");
    site.relay.spoil(&whole_folder, Fault::Delay(Duration::from_secs(6)), usize::MAX);
    add_node(&mut site.cluster, open(&root, &site.endpoint));
    let found = keys(&site.cluster.table().await, Scan::new()).await;
    assert_eq!(found, ["first", "flushed", "unflushed"]);
    assert!(!site.relay.seen(&["/probe"]).is_empty(), "no listing was slow");
    let listing = &site.relay.seen(&["list-type", &log])[0].line;
    assert!(listing.contains(&format!("start-after={log}000000005")), "{listing}");
}

#[test]
#[ignore = "needs S3"]
fn the_bill_has_every_put_and_listing_that_was_sent() {
    let (relay, endpoint) = Relay::start(&variable("MINKE_TEST_S3_ENDPOINT"));
    let root = open(&fresh(&variable("MINKE_TEST_S3")), &endpoint);
    relay.spoil("PUT", Fault::SlowDown, 1);
    root.create("a", vec![1]).unwrap();
    let mut upload = root.upload("b").unwrap();
    upload.write(vec![0; (8 << 20) + 1]).unwrap();
    upload.finish().unwrap();
    root.get("a").unwrap();
    root.delete_all(&root.list("").unwrap()).unwrap();
    let billed = ["PUT /", "?uploads", "?uploadId", "list-type"].map(|it| relay.seen(&[it]).len());
    assert!(billed[0] >= 4 && !billed.contains(&0), "{billed:?}");
    let puts = root.bill().unwrap().write_dollars() / 0.000_005;
    assert_eq!(puts.round() as usize, billed.iter().sum::<usize>());
}
