//! The features that the simulation drives beyond the fault test's reads, writes, counters, index,
//! splits, merges and moves. Each runs in rounds, and checks its own results. To add a feature,
//! write a type that implements [`Feature`] and start it in [`Features::start`].

mod alterations;
mod bulk_loads;
mod snapshots;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use minke::{Admin, Connection, Error};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout_at};

use crate::workload::history::History;
use crate::workload::{PATIENCE, is_outage};

tokio::task_local! {
    /// The history of the run, in the task of each feature.
    static HISTORY: Arc<History>;
}

trait Feature: 'static {
    /// Uses the feature once. An error is a violation, and ends this feature's rounds.
    async fn round(&mut self) -> Result<()>;
    /// Makes the last checks, and drops any table or snapshot of its own.
    async fn finish(self) -> Result<()>;
}

pub struct Features {
    tasks: Vec<(&'static str, JoinHandle<()>)>,
    is_stopping: watch::Sender<bool>,
    history: Arc<History>,
}

impl Features {
    pub fn start(connection: &Connection, history: &Arc<History>, may_index: bool) -> Self {
        let mut features = Self {
            tasks: Vec::new(),
            is_stopping: watch::Sender::default(),
            history: history.clone(),
        };
        features.add("alterations", alterations::Alterations(connection.admin()));
        features.add("snapshots", snapshots::Snapshots::new(connection, history));
        features.add("bulk loads", bulk_loads::BulkLoads::new(connection, history, may_index));
        features
    }

    fn add(&mut self, name: &'static str, mut feature: impl Feature) {
        let (history, is_stopping) = (self.history.clone(), self.is_stopping.subscribe());
        let task = spawn_local(async move {
            let rounds = async {
                while !*is_stopping.borrow() {
                    feature.round().await?;
                    history.count(&format!("rounds of {name}"));
                    sleep(Duration::from_millis(fastrand::u64(..2000))).await;
                }
                feature.finish().await
            };
            if let Err(error) = HISTORY.scope(history.clone(), rounds).await {
                history.violation(format!("{name}: {error:#}"));
            }
        });
        self.tasks.push((name, task));
    }

    pub async fn finish(self) -> Result<()> {
        self.is_stopping.send_replace(true);
        let deadline = Instant::now() + PATIENCE;
        for (name, task) in self.tasks {
            timeout_at(deadline, task).await.with_context(|| format!("the {name} are stuck"))??;
        }
        Ok(())
    }
}

/// Repeats a call for as long as an outage explains its failure, or its result `is_from_catalog` and
/// may be that of a node whose lease is broken, and whose catalog is stale.
async fn repeat<T>(
    mut call: impl AsyncFnMut() -> minke::Result<T>,
    is_from_catalog: fn(&minke::Result<T>) -> bool,
) -> minke::Result<T> {
    let history = HISTORY.get();
    loop {
        let called = history.now();
        let result = call().await;
        let may_be_stale =
            is_from_catalog(&result) && history.records().may_be_stale(&(called..history.now()));
        if !may_be_stale && !result.as_ref().is_err_and(is_outage) {
            return result;
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// Repeats a call for as long as an outage or a stale catalog explains its failure.
async fn through_outages<T>(call: impl AsyncFnMut() -> minke::Result<T>) -> minke::Result<T> {
    repeat(call, Result::is_err).await
}

/// As [`through_outages`], for a call whose answer comes from the catalog too.
async fn read_catalog<T>(call: impl AsyncFnMut() -> minke::Result<T>) -> minke::Result<T> {
    repeat(call, |_| true).await
}

/// Repeats a change through outages. `is_done` knows the error of a change that has been made
/// already, which only a repeat may get.
async fn change(
    mut call: impl AsyncFnMut() -> minke::Result<()>,
    is_done: fn(&Error) -> bool,
) -> minke::Result<()> {
    let mut may_be_done = false;
    let result = through_outages(async || {
        let result = call().await;
        may_be_done |= result.as_ref().is_err_and(is_outage);
        result
    })
    .await;
    result.or_else(|error| if may_be_done && is_done(&error) { Ok(()) } else { Err(error) })
}

async fn disable(admin: &Admin, table: &str) -> minke::Result<()> {
    change(async || admin.disable_table(table).await, |it| matches!(it, Error::TableDisabled(_)))
        .await
}

async fn drop_table(admin: &Admin, table: &str) -> minke::Result<()> {
    disable(admin, table).await?;
    change(async || admin.drop_table(table).await, |it| matches!(it, Error::TableNotFound(_))).await
}

async fn take_snapshot(admin: &Admin, table: &str, name: &str) -> minke::Result<()> {
    change(async || admin.snapshot(table, name).await, |it| matches!(it, Error::SnapshotExists(_)))
        .await
}

async fn delete_snapshot(admin: &Admin, name: &str) -> minke::Result<()> {
    change(
        async || admin.delete_snapshot(name).await,
        |it| matches!(it, Error::SnapshotNotFound(_)),
    )
    .await
}
