//! What `scripts/bench-hbase` does with Minke's own client, other than YCSB's workloads. Each
//! scenario runs against a server, checks what it reads, and prints its figures as lines of JSON.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod deletes;
mod growth;
mod soak;
mod tables;
mod wide;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use futures::future::try_join_all;
use minke::{Connection, Scan, Table};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAMILY: &str = "f";

#[derive(Parser)]
struct Options {
    /// The server, for each scenario that does not start its own
    address: Option<String>,
    #[command(subcommand)]
    scenario: Scenario,
    /// Passed by `cargo bench`
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Scenario {
    /// Increments one cell of a table from many tasks
    Count { table: String, tasks: usize, seconds: f64 },
    /// Reads every cell of a table that passes a filter
    Scan { table: String, filter: Option<String> },
    /// Writes a row of so many columns, and as many cells in small rows
    LoadWide { columns: u32 },
    /// Reads that row in pieces
    ScanWide { columns: u32 },
    /// Gets single columns of it, and of the small rows
    GetWide { columns: u32 },
    /// Deletes so many rows at the start of a table, and scans from there until that is fast again
    Deletes { rows: u32 },
    /// Times the delete of one version, and a scan past expired rows, at a size and at ten times that
    Growth { size: u32 },
    /// Overwrites rows at full speed, beside a time series with a TTL
    Soak { rows: u32, seconds: u64, ttl_seconds: u32 },
    /// Starts servers with so many tables and ten times as many, and compares the CPU time of backups
    Tables { tables: usize },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Options { address, scenario, .. } = Options::parse();
    let connect = async || {
        let address = address.as_ref().context("this scenario needs the address of a server")?;
        anyhow::Ok(Connection::connect(address).await?)
    };
    match scenario {
        Scenario::Count { table, tasks, seconds } => {
            count(&connect().await?.table(&table), tasks, Duration::from_secs_f64(seconds)).await
        }
        Scenario::Scan { table, filter } => {
            let filter = filter.map(|text| text.parse()).transpose()?;
            let all = filter.iter().fold(Scan::new(), Scan::filter);
            let Scanned { rows, cells, seconds } =
                scan(&connect().await?.table(&table), all).await?;
            println!("{}", json!({ "operations": rows, "cells": cells, "seconds": seconds }));
            Ok(())
        }
        Scenario::LoadWide { columns } => wide::load(&connect().await?, columns).await,
        Scenario::ScanWide { columns } => wide::scan_in_pieces(&connect().await?, columns).await,
        Scenario::GetWide { columns } => wide::get_columns(&connect().await?, columns).await,
        Scenario::Deletes { rows } => deletes::run(&connect().await?, rows).await,
        Scenario::Growth { size } => growth::run(size).await,
        Scenario::Soak { rows, seconds, ttl_seconds } => {
            soak::run(&connect().await?, rows, Duration::from_secs(seconds), ttl_seconds).await
        }
        Scenario::Tables { tables } => tables::run(tables).await,
    }
}

async fn count(table: &Table, tasks: usize, duration: Duration) -> Result<()> {
    let add = |amount| table.increment_column("own", FAMILY, "count", amount);
    let (before, started) = (add(0).await?, Instant::now());
    let counting = async |_| {
        let mut calls = 0;
        while started.elapsed() < duration {
            add(1).await?;
            calls += 1;
        }
        anyhow::Ok(calls)
    };
    let calls: i64 = try_join_all((0..tasks).map(&counting)).await?.iter().sum();
    let (seconds, counted) = (started.elapsed().as_secs_f64(), add(0).await? - before);
    ensure!(counted == calls, "{calls} increments have counted {counted}");
    println!("{}", json!({ "operations": calls, "seconds": seconds }));
    Ok(())
}

struct Scanned {
    rows: usize,
    cells: usize,
    seconds: f64,
}

async fn scan(table: &Table, scan: Scan) -> Result<Scanned> {
    let (started, mut found) = (Instant::now(), table.scan(scan));
    let (mut rows, mut cells) = (0, 0);
    while let Some(row) = found.next_row().await? {
        rows += usize::from(!row.is_partial());
        cells += row.cells().count();
    }
    Ok(Scanned { rows, cells, seconds: started.elapsed().as_secs_f64() })
}

/// Compression saves nothing of it.
fn value(rng: &mut fastrand::Rng) -> [u8; 100] {
    let mut value = [0; 100];
    rng.fill(&mut value);
    value
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
