//! Runs one workload. The connections are tasks on one thread, and draw their operations from
//! one generator, so the sequence does not depend on how many there are.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tokio::task::LocalSet;

use super::dataset::{self, Dataset, FAMILY};
use super::keys::{Chooser, Distribution, key};
use super::report::Report;
use super::values::Values;
use super::workload::{MAX_SCAN_ROWS, Operation, Workload};
use crate::runtime::time::Instant;
use crate::{Durability, Get, Put, Scan, Table};

pub struct Plan {
    pub workload: Workload,
    pub dataset: Dataset,
    pub limit: Limit,
    /// The operations in flight on each connection.
    pub in_flight: usize,
    /// The rows in one insert request.
    pub batch: u64,
    pub distribution: Distribution,
    pub durability: Durability,
    pub seed: u64,
}

#[derive(Clone, Copy)]
pub enum Limit {
    /// A number of operations, in which each row of a batch counts as one.
    Operations(u64),
    Time(Duration),
}

pub struct Outcome {
    pub report: Report,
    /// The rows numbered below this all exist.
    pub records: u64,
    pub first_error: Option<anyhow::Error>,
}

/// The first failed operation ends the phase, once those in flight have returned.
pub async fn run(plan: Plan, tables: &[Table]) -> Result<Outcome> {
    for table in tables {
        dataset::warm_up(table).await?;
    }
    let worker_tables = tables.iter().cycle().take(tables.len() * plan.in_flight);
    let phase = Rc::new(RefCell::new(Phase::new(plan, tables.len())));
    let tasks = LocalSet::new();
    let workers: Vec<_> =
        worker_tables.map(|table| tasks.spawn_local(work(table.clone(), phase.clone()))).collect();
    tasks.run_until(futures::future::try_join_all(workers)).await?;

    let phase = Rc::into_inner(phase).context("a connection is still at work")?.into_inner();
    let records = phase.existing_rows();
    let Phase { mut report, started, first_error, .. } = phase;
    report.elapsed = started.elapsed();
    Ok(Outcome { report, records, first_error })
}

async fn work(table: Table, phase: Rc<RefCell<Phase>>) {
    let next = || phase.borrow_mut().begin();
    while let Some((in_flight, request)) = next() {
        let sent = Instant::now();
        let result = request.send(&table).await;
        phase.borrow_mut().end(in_flight, sent.elapsed(), result);
    }
}

enum Request {
    Read(String),
    Scan(String, u64),
    Put(Put),
    Batch(Vec<Put>),
    ReadThenPut(String, Put),
}

impl Request {
    async fn send(self, table: &Table) -> Result<()> {
        match self {
            Self::Read(key) => read(table, &key).await?,
            Self::Scan(key, rows) => {
                let rows = table.scan(Scan::new().start(&key).limit(rows)).collect_rows().await?;
                let starts_there = rows.first().is_some_and(|row| row.key() == key.as_bytes());
                ensure!(starts_there, missing(&key));
            }
            Self::Put(put) => table.put(put).await?,
            Self::Batch(puts) => {
                table.batch(puts).await.into_iter().try_for_each(|result| result.map(drop))?;
            }
            Self::ReadThenPut(key, put) => {
                read(table, &key).await?;
                table.put(put).await?;
            }
        }
        Ok(())
    }
}

async fn read(table: &Table, key: &str) -> Result<()> {
    ensure!(table.get(Get::new(key)).await?.is_some(), missing(key));
    Ok(())
}

fn missing(key: &str) -> String {
    format!("row '{key}' was written, but a read does not find it")
}

/// What is kept of a request while it is in flight.
struct InFlight {
    operation: Operation,
    first_row: u64,
    rows: u64,
}

struct Phase {
    plan: Plan,
    rng: Rng,
    chooser: Chooser,
    values: Values,
    qualifiers: Vec<String>,
    begun: u64,
    next_new_row: u64,
    /// The first row of each insert that is not acknowledged. Reads stay below them all.
    inserting: BTreeSet<u64>,
    started: Instant,
    report: Report,
    first_error: Option<anyhow::Error>,
}

impl Phase {
    fn new(plan: Plan, connections: usize) -> Self {
        let Dataset { records, fields, field_length } = plan.dataset;
        let mut rng = Rng::with_seed(plan.seed);
        let expected_inserts = match plan.limit {
            Limit::Operations(count) => (count as f64 * plan.workload.insert_share()) as u64,
            Limit::Time(_) => 0,
        };
        Self {
            chooser: Chooser::new(plan.distribution, records, expected_inserts),
            values: Values::new(field_length as usize, &mut rng),
            qualifiers: (0..fields).map(|field| format!("field{field}")).collect(),
            begun: 0,
            next_new_row: records,
            inserting: BTreeSet::new(),
            report: Report::new(plan.workload, connections),
            first_error: None,
            started: Instant::now(),
            rng,
            plan,
        }
    }

    fn existing_rows(&self) -> u64 {
        self.inserting.first().copied().unwrap_or(self.next_new_row)
    }

    /// Chooses the next request, or returns `None` once the phase is over.
    fn begin(&mut self) -> Option<(InFlight, Request)> {
        let rows = match self.plan.limit {
            Limit::Operations(count) => self.plan.batch.min(count - self.begun),
            Limit::Time(duration) if self.started.elapsed() < duration => self.plan.batch,
            Limit::Time(_) => 0,
        };
        if rows == 0 || self.first_error.is_some() {
            return None;
        }
        self.begun += rows;

        let operation = self.plan.workload.choose(&mut self.rng);
        let row = if operation == Operation::Insert {
            self.inserting.insert(self.next_new_row);
            self.next_new_row += rows;
            self.next_new_row - rows
        } else {
            self.chooser.choose(self.existing_rows(), &mut self.rng)
        };
        let request = match operation {
            Operation::Read => Request::Read(key(row)),
            Operation::Scan => Request::Scan(key(row), self.rng.u64(1..=MAX_SCAN_ROWS)),
            Operation::Insert if rows == 1 => Request::Put(self.whole_row(row)),
            Operation::Insert => {
                Request::Batch((row..row + rows).map(|row| self.whole_row(row)).collect())
            }
            Operation::Update => Request::Put(self.one_field(row)),
            Operation::ReadModifyWrite => Request::ReadThenPut(key(row), self.one_field(row)),
        };
        Some((InFlight { operation, first_row: row, rows }, request))
    }

    fn end(&mut self, in_flight: InFlight, latency: Duration, result: Result<()>) {
        let InFlight { operation, first_row, rows } = in_flight;
        if let Err(error) = result {
            self.report.errors += 1;
            self.first_error.get_or_insert(error);
            return;
        }
        if operation == Operation::Insert {
            self.inserting.remove(&first_row);
        }
        self.report.record(operation, rows, latency);
    }

    fn whole_row(&mut self, row: u64) -> Put {
        let put = Put::new(key(row)).durability(self.plan.durability);
        self.qualifiers.iter().fold(put, |put, name| put.cell(FAMILY, name, self.values.take()))
    }

    fn one_field(&mut self, row: u64) -> Put {
        let name = &self.qualifiers[self.rng.usize(..self.qualifiers.len())];
        Put::new(key(row)).durability(self.plan.durability).cell(FAMILY, name, self.values.take())
    }
}
