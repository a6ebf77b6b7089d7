//! One very wide row, beside as many cells in rows of ten.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{FAMILY, median, random_value, scan};
use crate::runtime::time::Instant;
use crate::{Connection, Get, Put, Scan, TableSchema};

/// Each table, and the columns in a row of it.
const TABLES: [(&str, u32); 2] = [("wide", u32::MAX), ("narrow", 10)];
const ROUNDS: usize = 15;
const GETS_PER_ROUND: usize = 20_000;
/// This many gets are in flight, so that the time is the server's and not that of round trips.
const IN_FLIGHT: usize = 32;

pub async fn load(connection: &Connection, columns: u32) -> Result<()> {
    let (admin, mut rng) = (connection.admin(), Rng::with_seed(1));
    for (name, width) in TABLES {
        admin.create_table(TableSchema::new(name).family(FAMILY)).await?;
        let mut buffer = connection.table(name).write_buffer();
        for first in (0..columns).step_by(10) {
            let add = |put: Put, column| put.cell(FAMILY, column, random_value(&mut rng));
            let cells = first..columns.min(first + 10);
            buffer.write(cells.fold(Put::new(first / width), add)).await?;
        }
        buffer.close().await?;
        admin.flush(name).await?;
        admin.major_compact(name).await?;
    }
    Ok(())
}

pub async fn scan_in_pieces(
    connection: &Connection,
    columns: u32,
    out: &mut impl Write,
) -> Result<()> {
    let found = scan(&connection.table("wide"), Scan::new().pieces(1000)).await?;
    ensure!((found.rows, found.cells) == (1, columns as usize), "it found {} cells", found.cells);
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.split_once("VmHWM:").and_then(|it| it.1.split_whitespace().next());
    let peak_kib: u64 = peak.context("the system does not tell the peak")?.parse()?;
    writeln!(out, "{}", json!({ "seconds": found.seconds, "client_peak": peak_kib << 10 }))?;
    Ok(())
}

pub async fn get_columns(
    connection: &Connection,
    columns: u32,
    out: &mut impl Write,
) -> Result<()> {
    let (mut rng, mut seconds) = (Rng::with_seed(2), [Vec::new(), Vec::new()]);
    for (name, _) in TABLES {
        // Fills the cache.
        scan(&connection.table(name), Scan::new().pieces(1000)).await?;
    }
    for _ in 0..ROUNDS {
        for ((name, width), seconds) in TABLES.into_iter().zip(&mut seconds) {
            let (table, started) = (connection.table(name), Instant::now());
            let get = async |column: u32| {
                let row = table.get(Get::new(column / width).column(FAMILY, column)).await?;
                ensure!(row.is_some_and(|it| it.cells().count() == 1), "{column} is missing");
                Ok(())
            };
            let wanted = std::iter::repeat_with(|| rng.u32(..columns)).take(GETS_PER_ROUND);
            stream::iter(wanted).map(&get).buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
            seconds.push(started.elapsed().as_secs_f64() / GETS_PER_ROUND as f64);
        }
    }
    let [wide, narrow] = seconds.map(median);
    writeln!(out, "{}", json!({ "wide": wide, "narrow": narrow }))?;
    Ok(())
}
