//! The Rust client's part of `scripts/check/rolling-restart`, with default settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};

use anyhow::{Context, Result, ensure};
use minke::{Connection, Get, Put, Row, Scan, Table};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Starts a worker for each letter of `prefixes`.
    Start { seeds: String, prefixes: String },
    /// Gives the rounds that each worker has finished, or the first failure.
    Report { stop: bool },
}

#[derive(Default)]
pub struct Session {
    rounds: BTreeMap<String, Arc<AtomicI64>>,
    workers: JoinSet<Result<()>>,
    is_over: Arc<AtomicBool>,
}

impl Session {
    pub async fn answer(&mut self, request: Request) -> Result<Value> {
        match request {
            Request::Start { seeds, prefixes } => {
                let table = Connection::connect(seeds).await?.table("t");
                prefixes.chars().for_each(|it| self.start(table.clone(), format!("{it}-rust")));
            }
            Request::Report { stop } => {
                self.is_over.store(stop, SeqCst);
                while let Some(ended) = match stop {
                    true => self.workers.join_next().await,
                    false => self.workers.try_join_next(),
                } {
                    ended??;
                }
            }
        }
        Ok(self.rounds.iter().map(|(row, it)| (row.clone(), json!(it.load(SeqCst)))).collect())
    }

    fn start(&mut self, table: Table, row: String) {
        let rounds = self.rounds.entry(row.clone()).or_default().clone();
        let is_over = self.is_over.clone();
        self.workers.spawn(async move {
            while !is_over.load(SeqCst) {
                let count = rounds.load(SeqCst) + 1;
                run_round(&table, &row, count).await.with_context(|| row.clone())?;
                rounds.store(count, SeqCst);
            }
            Ok(())
        });
    }
}

/// A worker is alone on its row, so it knows what each of its calls must return.
async fn run_round(table: &Table, row: &str, count: i64) -> Result<()> {
    let counted = table.increment_column(row, "f", "n", 1).await?;
    table.increment_column("shared", "f", "n", 1).await?;
    table.put(Put::new(row).cell("f", "v", count.to_string())).await?;
    let got = table.get(Get::new(row)).await?;
    let scanned = table.scan(Scan::new().column("f", "v")).collect_rows().await?;
    let value = |row: Option<&Row>| row?.get::<String>("f", "v").ok()??.parse().ok();
    let own = scanned.iter().find(|it| it.key() == row.as_bytes());
    let answers = [Some(counted), value(got.as_ref()), value(own)];
    ensure!(answers == [Some(count); 3], "round {count} gave {answers:?}");
    Ok(())
}
