//! Clients that work on a cluster while it is being broken, and the checks of all that they saw.
//! `scripts/fault-test` runs them against real processes, and `scripts/simulate` in a simulation.

mod checker;
pub mod client;
mod clients;
mod final_checks;
pub mod history;
mod index;
mod omissions;
mod reshape;
pub mod rows;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use client::Client;
use clients::Clients;
use fastrand::Rng;
use futures::future::join_all;
use history::History;
use minke::{ClientOptions, Connection, Error, FamilySchema, TableSchema};
pub use reshape::Reshape;
use rows::{FAMILIES, ROWS, TABLE};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

/// How long a cluster may take to come right once nothing is wrong around it.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// How the clients fit their timing to the cluster.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The pauses between calls are multiplied by this.
    pub slowdown: u64,
    /// The cluster's own setting, which decides how long a failover takes.
    pub session_timeout: Duration,
}

impl Pace {
    /// The options of a [`patient`] client that gives up on an attempt after five session timeouts.
    pub fn patient(self) -> ClientOptions {
        patient().request_timeout(5 * self.session_timeout)
    }
}

/// The options of a client that outlasts any outage from which the cluster recovers.
pub fn patient() -> ClientOptions {
    ClientOptions::default().operation_timeout(Duration::from_secs(300))
}

/// Whether a fault outside the database can explain this error.
pub fn is_outage(error: &Error) -> bool {
    error.is_transient() || matches!(error, Error::OutcomeUnknown(_) | Error::Storage(_))
}

/// One run of the workload.
pub struct Run {
    nodes: usize,
    connection: Connection,
    pub history: Arc<History>,
    random: Rng,
    clients: Clients,
    reshapes: JoinSet<()>,
}

/// Tries until it succeeds, or fails with its last error.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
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
    /// Creates the table and starts the clients. `seeds` are the addresses of all nodes, and the
    /// times of the history count from `started`.
    pub async fn start(seeds: &str, mut random: Rng, pace: Pace, started: Instant) -> Result<Self> {
        let connection = Connection::connect_with(seeds, pace.patient()).await?;
        let versioned = FamilySchema::new(FAMILIES[1]).versions(3);
        let schema = TableSchema::new(TABLE).family(FAMILIES[0]).family(versioned);
        let split_keys: Vec<_> = (1..6).map(|it| rows::key(it * ROWS / 6)).collect();
        connection.admin().create_split_table(schema, &split_keys).await?;

        // These are there from the start, so that no scan may ever miss them.
        let permanent: Vec<_> = (0..ROWS).step_by(4).filter(|&it| !rows::is_hot(it)).collect();
        let history = Arc::new(History::new(started));
        Client::new(&connection, history.clone(), true).put(&permanent).await;

        let clients = Clients::start(seeds, &history, &mut random, pace).await?;
        let (nodes, reshapes) = (seeds.split(',').count(), JoinSet::new());
        Ok(Self { nodes, connection, history, random, clients, reshapes })
    }

    /// Has the tags indexed, looked up and cleaned from now on. It does not wait for the index.
    pub async fn start_index(&mut self) -> Result<()> {
        self.clients.start_index(&mut self.random).await
    }

    pub fn start_reshape(&mut self, kind: Reshape) {
        let (admin, history, random) =
            (self.connection.admin(), self.history.clone(), self.random.fork());
        self.reshapes.spawn(async move { kind.run(&admin, &history, random).await });
    }

    pub async fn stop_clients(&mut self) -> Result<()> {
        timeout(PATIENCE, self.clients.stop()).await.context("the clients are stuck")
    }

    /// Checks the history. That of each row with a violation is written to a file in `folder`.
    pub fn violations(&self, folder: &Path) -> Result<Vec<String>> {
        let mut records = self.history.records();
        records.forget_excused_reads();
        let mut violations = records.violations.clone();
        violations.extend(final_checks::check_rows(&mut records, folder)?);
        violations.extend(omissions::check(&mut records));
        Ok(violations)
    }

    fn client(&self) -> Client {
        Client::new(&self.connection, self.history.clone(), true)
    }

    /// Waits until every node and region serves, and every client makes progress. Gives the master.
    pub async fn await_recovery(&mut self) -> Result<String> {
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
        eventually("the regions", async || final_checks::check_regions(&admin).await).await?;

        let client = self.client();
        let counters = (0..ROWS).filter(|&row| rows::is_counter(row));
        join_all(counters.map(|row| client.increment(row))).await;
        eventually("every client to make progress", async || {
            let records = self.history.records();
            let is_stuck = |it: &&u64| records.last_success.get(it).is_none_or(|&at| at < healed);
            let stuck: Vec<_> = self.clients.lasting.iter().filter(is_stuck).collect();
            ensure!(stuck.is_empty(), "clients {stuck:?} have made none");
            Ok(())
        })
        .await?;
        Ok(master)
    }

    /// Stops the clients, reads every row, and checks the regions, their folders and any index.
    /// `folders` lists the folders of regions in storage. Gives the number of regions.
    pub async fn finish(
        &mut self,
        folders: impl AsyncFn() -> Result<BTreeSet<String>>,
    ) -> Result<usize> {
        self.stop_clients().await?;
        self.client().scan(0..ROWS, false, 500).await;
        index::compare(&self.connection, &self.history).await?;

        let admin = self.connection.admin();
        // Again each time, since a compaction can bring on a split, whose halves share its files.
        eventually("unused files to be deleted", async || {
            for table in final_checks::tables(&admin).await? {
                admin.flush(&table).await?;
                admin.major_compact(&table).await?;
            }
            sleep(Duration::from_secs(2)).await;
            final_checks::check_folders(&admin, folders().await?).await
        })
        .await?;
        // Shows any file that was deleted too soon, as far as the caches let it.
        self.client().scan(0..ROWS, true, 500).await;
        index::clean_and_compare(&self.connection, &self.history).await?;
        eventually("the regions", async || final_checks::check_regions(&admin).await).await
    }
}
