//! The clients and the checks of `scripts/fault-test`.

mod checker;
mod client;
mod history;
mod index;
mod omissions;
mod reshape;
mod rows;
mod verdict;
mod workload;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use futures::future::join_all;
use minke::{Connection, FamilySchema, TableSchema};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::store::Root;
use client::Client;
use history::History;
use reshape::Reshape;
use rows::{FAMILIES, ROWS, TABLE};
use workload::Workload;

/// How long a cluster may take to come right once nothing is wrong around it.
const PATIENCE: Duration = Duration::from_secs(90);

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
    Judge { folder: PathBuf },
}

#[derive(Default)]
pub struct Session(Option<Run>);

struct Run {
    nodes: usize,
    connection: Connection,
    history: Arc<History>,
    random: Rng,
    workload: Workload,
    reshapes: JoinSet<()>,
}

impl Session {
    fn run(&mut self) -> Result<&mut Run> {
        self.0.as_mut().context("the workload has not been started")
    }

    pub async fn answer(&mut self, request: Request) -> Result<Value> {
        match request {
            Request::Start { seeds, seed } => {
                self.0 = Some(Run::start(&seeds, Rng::with_seed(seed)).await?);
                Ok(Value::Null)
            }
            Request::Index {} => {
                let Run { workload, random, .. } = self.run()?;
                Ok(json!(workload.start_index(random).await?))
            }
            Request::Reshape { kind } => {
                let Run { connection, history, random, reshapes, .. } = self.run()?;
                let (admin, history, random) = (connection.admin(), history.clone(), random.fork());
                reshapes.spawn(async move { kind.run(&admin, &history, random).await });
                Ok(Value::Null)
            }
            Request::Recover {} => self.run()?.recover().await,
            Request::Finish { root } => self.run()?.finish(&root).await,
            Request::Judge { folder } => {
                let run = self.run()?;
                // A write that is under way may have been read, and is not yet in the history.
                timeout(PATIENCE, run.workload.stop()).await.context("the clients are stuck")?;
                let mut records = run.history.records();
                let mut violations = records.violations.clone();
                violations.extend(verdict::check_rows(&mut records, &folder)?);
                violations.extend(omissions::check(&mut records));
                Ok(json!({ "counts": records.counts, "violations": violations }))
            }
        }
    }
}

/// Tries until it succeeds, or fails with its last error.
async fn eventually<T>(what: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let mut last = anyhow!("no answer");
    let attempts = async {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => last = error,
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    let outcome = timeout(PATIENCE, attempts).await;
    outcome.map_err(|_| last.context(format!("waited {PATIENCE:?} for {what}")))
}

impl Run {
    async fn start(seeds: &str, mut random: Rng) -> Result<Self> {
        let connection = Connection::connect_with(seeds, crate::patient()).await?;
        let versioned = FamilySchema::new(FAMILIES[1]).versions(3);
        let schema = TableSchema::new(TABLE).family(FAMILIES[0]).family(versioned);
        let split_keys: Vec<_> = (1..6).map(|it| rows::key(it * ROWS / 6)).collect();
        connection.admin().create_split_table(schema, &split_keys).await?;

        // These are there from the start, so that no scan may ever miss them.
        let permanent: Vec<_> = (0..ROWS).step_by(4).filter(|&it| !rows::is_hot(it)).collect();
        let history = Arc::new(History::new());
        Client::new(&connection, history.clone(), true).put(&permanent).await;

        let workload = Workload::start(seeds, &history, &mut random).await?;
        let (nodes, reshapes) = (seeds.split(',').count(), JoinSet::new());
        Ok(Self { nodes, connection, history, random, workload, reshapes })
    }

    fn client(&self) -> Client {
        Client::new(&self.connection, self.history.clone(), true)
    }

    async fn recover(&mut self) -> Result<Value> {
        let healed = self.history.now();
        let reshapes = std::mem::take(&mut self.reshapes).join_all();
        timeout(PATIENCE, reshapes).await.context("a split, merge or move did not end")?;

        let admin = self.connection.admin();
        let master = eventually("every node to be a member", async || {
            let members = admin.status().await?.members;
            let reachable = members.iter().filter(|it| it.is_reachable).count();
            ensure!(reachable == self.nodes && members.len() == self.nodes, "{members:?}");
            members.into_iter().find(|it| it.is_master).context("there is no master")
        });
        let master = master.await?.address;
        eventually("the regions", async || verdict::check_regions(&admin).await).await?;

        let client = self.client();
        let counters = (0..ROWS).filter(|&row| rows::is_counter(row));
        join_all(counters.map(|row| client.increment(row))).await;
        eventually("every client to make progress", async || {
            let records = self.history.records();
            let is_stuck = |it: &&u64| records.last_success.get(it).is_none_or(|&at| at < healed);
            let stuck: Vec<_> = self.workload.lasting.iter().filter(is_stuck).collect();
            ensure!(stuck.is_empty(), "clients {stuck:?} have made none");
            Ok(())
        })
        .await?;
        Ok(json!({ "master": master, "seconds": self.history.now().as_secs_f64() }))
    }

    async fn finish(&mut self, root: &Root) -> Result<Value> {
        timeout(PATIENCE, self.workload.stop()).await.context("the clients are stuck")?;
        self.client().scan(0..ROWS, false, 500).await;
        index::compare(&self.connection, &self.history).await?;

        let (admin, store) = (self.connection.admin(), root.open()?);
        // Again each time, since a compaction can bring on a split, whose halves share its files.
        eventually("unused files to be deleted", async || {
            for table in verdict::tables(&admin).await? {
                admin.flush(&table).await?;
                admin.major_compact(&table).await?;
            }
            sleep(Duration::from_secs(2)).await;
            verdict::check_folders(&admin, &*store).await
        })
        .await?;
        // Shows any file that was deleted too soon, as far as the caches let it.
        self.client().scan(0..ROWS, true, 500).await;
        index::clean_and_compare(&self.connection, &self.history).await?;
        let regions = eventually("the regions", async || verdict::check_regions(&admin).await);
        Ok(json!(regions.await?))
    }
}
