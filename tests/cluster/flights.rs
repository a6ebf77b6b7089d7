//! The reads that `scripts/bench/coprocessors` times.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use minke::client::Rows;
use minke::{Connection, Filter, Lookup, NumberFormat, Scan, Table};
use serde::Deserialize;
use serde_json::{Value, json};

const FAMILY: &str = "f";

/// Gives the read's answer, and the seconds of each run. As many untimed runs come first.
#[derive(Deserialize)]
pub struct Request {
    address: String,
    read: Read,
    runs: usize,
}

/// The first two count the rows of one tail number, and the others add up the distances.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Read {
    Lookup(String),
    FilteredScan(String),
    Aggregate,
    ColumnScan,
    RowScan,
}

impl Request {
    pub async fn answer(self) -> Result<Value> {
        let table =
            Connection::connect_with(self.address, crate::patient()).await?.table("flights");
        let (mut answers, mut seconds) = (Vec::new(), Vec::new());
        for _ in 0..2 * self.runs {
            let started = Instant::now();
            answers.push(self.read.run(&table).await?);
            seconds.push(started.elapsed().as_secs_f64());
        }
        answers.dedup();
        ensure!(answers.len() == 1, "the runs gave {answers:?}");
        Ok(json!({ "answer": answers[0], "seconds": seconds[self.runs..] }))
    }
}

impl Read {
    async fn run(&self, table: &Table) -> Result<u64> {
        let count = async |rows: Rows| Ok(rows.collect_rows().await?.len() as u64);
        match self {
            Self::Lookup(tail) => count(table.lookup(Lookup::value(FAMILY, "tailnum", tail))).await,
            Self::FilteredScan(tail) => {
                let filter = Filter::column_equals(FAMILY, "tailnum", tail);
                count(table.scan(Scan::new().filter(&filter))).await
            }
            Self::Aggregate => {
                let whole =
                    table.aggregate(FAMILY, "distance", NumberFormat::Text, Scan::new()).await?;
                Ok(whole.sum().to_f64() as u64)
            }
            Self::ColumnScan => add_up(table.scan(Scan::new().column(FAMILY, "distance"))).await,
            Self::RowScan => add_up(table.scan(Scan::new())).await,
        }
    }
}

async fn add_up(mut rows: Rows) -> Result<u64> {
    let mut sum = 0;
    while let Some(row) = rows.next_row().await? {
        let distance = row.value(FAMILY, "distance").context("a flight has no distance")?;
        sum += str::from_utf8(distance)?.parse::<u64>()?;
    }
    Ok(sum)
}
