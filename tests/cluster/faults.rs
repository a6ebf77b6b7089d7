//! The requests of `scripts/fault-test`, which runs the [workload](crate::workload) on real nodes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use minke::storage::disk::Disk;
use minke::storage::disk::layout::REGIONS_FOLDER;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::store::Root;
use crate::workload::{Pace, Reshape, Run};

const PACE: Pace = Pace { slowdown: 1, session_timeout: Duration::from_secs(4) };

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Makes the table and starts the clients.
    Start { seeds: String, seed: u64 },
    /// Has the tags indexed, looked up and cleaned from now on. Does not wait for it.
    Index {},
    /// Does not wait for it.
    Reshape { kind: Reshape },
    /// Waits until the cluster is whole and at work. Gives the master and the history's time.
    Recover {},
    /// Stops the clients, reads every row, and checks the regions, their folders and any index.
    Finish { root: Root },
    /// Checks the history, and gives its counts and violations.
    Check { folder: PathBuf },
}

#[derive(Default)]
pub struct Session(Option<Run>);

impl Session {
    fn run(&mut self) -> Result<&mut Run> {
        self.0.as_mut().context("the workload has not been started")
    }

    pub async fn answer(&mut self, request: Request) -> Result<Value> {
        match request {
            Request::Start { seeds, seed } => {
                self.0 =
                    Some(Run::start(&seeds, Rng::with_seed(seed), PACE, Instant::now()).await?);
                Ok(Value::Null)
            }
            Request::Index {} => Ok(json!(self.run()?.start_index().await?)),
            Request::Reshape { kind } => {
                self.run()?.start_reshape(kind);
                Ok(Value::Null)
            }
            Request::Recover {} => {
                let run = self.run()?;
                let master = run.await_recovery().await?;
                Ok(json!({ "master": master, "seconds": run.history.now().as_secs_f64() }))
            }
            Request::Finish { root } => {
                let store = root.open()?;
                Ok(json!(self.run()?.finish(async || region_folders(&store)).await?))
            }
            Request::Check { folder } => {
                let run = self.run()?;
                // A write that is under way may have been read, and is not yet in the history.
                run.stop_clients().await?;
                let violations = run.violations(&folder)?;
                Ok(json!({ "counts": run.history.records().counts, "violations": violations }))
            }
        }
    }
}

fn region_folders(store: &dyn Disk) -> Result<BTreeSet<String>> {
    // By their objects, since a MinIO that is killed in a write can list a folder that has none.
    let names = tokio::task::block_in_place(|| store.list(REGIONS_FOLDER))?;
    Ok(names.iter().filter_map(|name| name.split('/').nth(1)).map(String::from).collect())
}
