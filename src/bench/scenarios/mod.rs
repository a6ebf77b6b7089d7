//! What `scripts/bench-hbase` does with Minke's own client, other than YCSB's workloads. Each
//! scenario runs against a server, checks what it reads, and writes its figures as lines of JSON.

pub mod deletes;
pub mod growth;
pub mod soak;
pub mod tables;
pub mod wide;

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::json;

use crate::runtime::time::Instant;
use crate::{Filter, Scan, Table};

const FAMILY: &str = "f";

/// Increments one cell from many tasks, and checks that every increment has counted.
pub async fn count(
    table: &Table,
    tasks: usize,
    duration: Duration,
    out: &mut impl Write,
) -> Result<()> {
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
    writeln!(out, "{}", json!({ "operations": calls, "seconds": seconds }))?;
    Ok(())
}

/// Reads every cell of a table that passes the filter.
pub async fn full_scan(table: &Table, filter: Option<Filter>, out: &mut impl Write) -> Result<()> {
    let all = filter.iter().fold(Scan::new(), Scan::filter);
    let Scanned { rows, cells, seconds } = scan(table, all).await?;
    writeln!(out, "{}", json!({ "operations": rows, "cells": cells, "seconds": seconds }))?;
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

/// A value that cannot be compressed.
fn random_value(rng: &mut fastrand::Rng) -> [u8; 100] {
    let mut value = [0; 100];
    rng.fill(&mut value);
    value
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
