//! The clients of `scripts/bench/cold-reads`. Times are in seconds.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use minke::{Action, Connection, Get, Increment, Put, Row, Scan, Table, TableSchema};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;

const TABLE: &str = "cold";

/// A request about a table whose keys are the numbers below `rows`.
#[derive(Deserialize)]
pub struct Request {
    seeds: String,
    rows: u32,
    #[serde(flatten)]
    step: Step,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", tag = "step")]
enum Step {
    /// Makes the table, with all its rows in one file.
    Load,
    /// Gives the time for one batch on random rows.
    Gets {
        count: usize,
    },
    Increments {
        count: usize,
    },
    /// Gives the time for a scan of the whole table.
    Scan {
        reverse: bool,
    },
    /// Each reader gets one random row after another, and each of the `scanners` scans on from a
    /// random row. Gives the number of gets, and their median time.
    Rate {
        readers: u64,
        scanners: u64,
        seconds: f64,
    },
}

/// A KiB that does not compress.
fn value(row: u32) -> [u8; 1024] {
    let mut value = [0; 1024];
    Rng::with_seed(row.into()).fill(&mut value);
    value
}

fn check(number: u32, row: Option<Row>) -> Result<()> {
    ensure!(row.is_some_and(|it| it.value("f", "v") == Some(&value(number))), "{number} differs");
    Ok(())
}

async fn run_batch(
    table: &Table,
    actions: impl Iterator<Item: Into<Action>>,
) -> Result<Vec<Option<Row>>> {
    table.batch(actions).await.into_iter().map(|it| Ok(it?.into_row())).collect()
}

async fn scan_for_ever(table: Table, rows: u32, seed: u64) -> Result<()> {
    let mut random = Rng::with_seed(!seed);
    loop {
        let mut scanned = table.scan(Scan::new().start(random.u32(..rows)));
        while scanned.next_row().await?.is_some() {}
    }
}

async fn rate(table: &Table, rows: u32, readers: u64, span: Duration) -> Result<Value> {
    let (started, mut tasks) = (Instant::now(), JoinSet::new());
    for reader in 0..readers {
        let (table, mut random) = (table.clone(), Rng::with_seed(reader));
        tasks.spawn(async move {
            let mut times = Vec::new();
            while started.elapsed() < span {
                let (row, sent) = (random.u32(..rows), Instant::now());
                check(row, table.get(Get::new(row)).await?)?;
                times.push(sent.elapsed());
            }
            anyhow::Ok(times)
        });
    }
    let mut times = tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    times.sort_unstable();
    Ok(
        json!({ "gets": times.len(), "median": times.get(times.len() / 2).map(Duration::as_secs_f64) }),
    )
}

impl Request {
    pub async fn answer(self) -> Result<Value> {
        let Self { seeds, rows, step } = self;
        let connection = Connection::connect_with(seeds, crate::patient()).await?;
        let (admin, table) = (connection.admin(), connection.table(TABLE));
        if matches!(step, Step::Load) {
            admin.create_table(TableSchema::new(TABLE).family("f")).await?;
        }
        // This waits for the region to open, and is past the keys of every file.
        table.get(Get::new(rows)).await?;
        let mut random = Rng::with_seed(1);
        let mut some_rows = |count| (0..count).map(|_| random.u32(..rows)).collect::<Vec<_>>();
        let started = Instant::now();
        match step {
            Step::Load => {
                for first in (0..rows).step_by(1024) {
                    let batch = first..rows.min(first + 1024);
                    run_batch(&table, batch.map(|it| Put::new(it).cell("f", "v", value(it))))
                        .await?;
                }
                admin.flush(TABLE).await?;
                admin.major_compact(TABLE).await?;
            }
            Step::Gets { count } => {
                let numbers = some_rows(count);
                let read = run_batch(&table, numbers.iter().map(|&row| Get::new(row))).await?;
                numbers.into_iter().zip(read).try_for_each(|(number, row)| check(number, row))?;
            }
            Step::Increments { count } => {
                let increment = |row| Increment::new(row).column("f", "n", 1);
                run_batch(&table, some_rows(count).into_iter().map(increment)).await?;
            }
            Step::Scan { reverse } => {
                let scan = if reverse { Scan::new().reverse() } else { Scan::new() };
                let (mut scanned, mut count) = (table.scan(scan), 0);
                while scanned.next_row().await?.is_some() {
                    count += 1;
                }
                ensure!(count == rows, "the scan gave {count} of {rows} rows");
            }
            Step::Rate { readers, scanners, seconds } => {
                let mut scans: JoinSet<_> =
                    (0..scanners).map(|it| scan_for_ever(table.clone(), rows, it)).collect();
                let rate = rate(&table, rows, readers, Duration::from_secs_f64(seconds)).await;
                if let Some(failed) = scans.try_join_next() {
                    failed??;
                }
                return rate;
            }
        }
        Ok(json!(started.elapsed().as_secs_f64()))
    }
}
