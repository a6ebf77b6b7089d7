//! A node whose storage charges for each request.

mod relay;
mod services;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use futures::future::join_all;
use minke::meters::s3::{Bill, Prices};
use minke::storage::disk::{Operation, SimulatedDisk};
use minke::storage::log::{LogContents, ObjectLog};
use minke::{ClusterConfig, Scan, Table, TableSchema};

use super::Cluster;
use crate::rig::{eventually, keys, put};

/// What a dollar a month buys in a second.
const PUTS_PER_DOLLAR: f64 = 0.0762;

fn set_budget(cluster: &mut Cluster, dollars: u32) {
    let mut settings = ClusterConfig::new("unused", "s3://unused");
    (settings.file_cache, settings.s3_budget) = (0, Some(dollars));
    cluster.config.cluster = Some(settings);
    cluster.config.flush_size = 128 << 20;
}

/// Starts a node with this budget, and counts the objects with this ending that it creates in
/// its root. Its log is there too, unless it has a root of its own.
async fn node_with_budget(
    dollars: u32,
    log_root: Option<SimulatedDisk>,
    ending: &'static str,
) -> (Cluster, Table, Arc<AtomicUsize>) {
    let (mut cluster, created) = (Cluster::empty(), Arc::new(AtomicUsize::new(0)));
    set_budget(&mut cluster, dollars);
    let root = cluster.storage.share_billed(Bill::new(false, Prices::STANDARD));
    let counted = created.clone();
    root.intercept(move |operation, name| {
        counted
            .fetch_add((operation == Operation::Create && name.ends_with(ending)).into(), SeqCst);
        Ok(())
    });
    let added = cluster.try_add(|services| {
        services.log_root = Arc::new(log_root.unwrap_or(root.clone()));
        services.root = Arc::new(root);
    });
    added.unwrap();
    let table = cluster.create(TableSchema::new("t").family("f"), &[]).await;
    (cluster, table, created)
}

#[tokio::test]
async fn a_busy_log_keeps_to_its_budget_and_loses_nothing() {
    let started = Instant::now();
    let (mut cluster, table, objects) = node_with_budget(50, None, "wal").await;
    let write = async |writer| {
        for round in 0..30 {
            table.put(put(format!("{writer}-{round}"), "")).await.unwrap();
        }
    };
    join_all((0..16).map(write)).await;
    // The first object is not paced, and the bucket holds five seconds of the budget.
    let (objects, seconds) = (objects.load(SeqCst), started.elapsed().as_secs_f64());
    assert!(
        objects as f64 <= 1.0 + (5.0 + seconds) * 50.0 * PUTS_PER_DOLLAR,
        "{objects} in {seconds} s"
    );
    cluster.grow(1).await;
    cluster.kill(0);
    assert_eq!(keys(&cluster.table().await, Scan::new()).await.len(), 16 * 30);
}

#[tokio::test]
async fn watermarks_are_paced_beside_an_appended_log() {
    let started = Instant::now();
    let appended = Some(SimulatedDisk::with_appends());
    let (_cluster, table, watermarks) = node_with_budget(500, appended, "watermark").await;
    let mut writes = 0;
    eventually("a watermark was stored after many writes", async || {
        table.put(put("a", "")).await.unwrap();
        writes += 1;
        writes > 300 && watermarks.load(SeqCst) > 0
    })
    .await;
    // They get a fiftieth of the budget.
    let most = started.elapsed().as_secs_f64() * 10.0 * PUTS_PER_DOLLAR;
    assert!(watermarks.load(SeqCst) as f64 <= most);
}

#[test]
fn a_paced_log_keeps_more_objects_for_more_regions() {
    let objects_at_first_flush = |is_paced, regions| {
        let mut log = ObjectLog::begun(1).paced(is_paced);
        let flushes_after = |sequence: &u64| {
            log.append(Some((sequence % regions, *sequence, vec![0])), ());
            let number = log.next_creation().unwrap().number;
            log.created(number);
            sequence.is_multiple_of(500) && !log.regions_to_flush(u64::MAX).is_empty()
        };
        (1..).find(flushes_after).unwrap()
    };
    assert_eq!(objects_at_first_flush(false, 100), 1000);
    assert_eq!([1, 100, 1000].map(|it| objects_at_first_flush(true, it)), [1000, 2500, 4000]);
}

#[test]
fn a_budget_that_is_too_small_or_has_no_effect_is_refused() {
    let mut cluster = Cluster::empty();
    set_budget(&mut cluster, 49);
    let refusal = cluster.try_add(|_| {}).unwrap_err().to_string();
    assert!(refusal.contains("s3_budget must be at least 50"), "{refusal}");
    set_budget(&mut cluster, 50);
    cluster.config.cluster.as_mut().unwrap().root = "hdfs://unused".into();
    let refusal = cluster.try_add(|_| {}).unwrap_err().to_string();
    assert!(refusal.contains("s3_budget needs a root or log_root on S3"), "{refusal}");
}
