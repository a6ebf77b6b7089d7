//! Durable puts of 1 KB rows at full speed. Meanwhile a time series with a TTL is written at a
//! fixed rate, and its last minute is read. It prints a line for each interval.

use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::future::try_join_all;
use serde_json::json;

use super::{FAMILY, median, random_value, scan};
use crate::runtime::time::{self, Instant};
use crate::{Connection, FamilySchema, Put, Scan, Table, TableSchema};

const WRITERS: u64 = 32;
const SERIES: u32 = 1000;
/// Each series gets a point this often.
const STEP: Duration = Duration::from_millis(200);
const STEPS_READ: u32 = 300;
const REPORT_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Interval {
    puts: u64,
    longest_put: Duration,
    /// The bytes of the values that were written.
    bytes: usize,
    read_seconds: Vec<f64>,
}

pub async fn run(
    connection: &Connection,
    rows: u32,
    duration: Duration,
    ttl_seconds: u32,
    out: &mut impl Write,
) -> Result<()> {
    let (admin, expiring) =
        (connection.admin(), FamilySchema::new(FAMILY).ttl_seconds(ttl_seconds));
    admin.create_table(TableSchema::new("rows").family(FAMILY)).await?;
    admin.create_table(TableSchema::new("series").family(expiring)).await?;
    let (table, series) = (connection.table("rows"), connection.table("series"));
    let current = RefCell::default();
    let writers = (0..WRITERS).map(|seed| overwrite(&table, rows, seed, &current));
    tokio::select! {
        failed = try_join_all(writers) => failed.map(drop),
        failed = keep_series(&series, &current) => failed,
        reported = report(duration, &current, out) => reported,
    }
}

async fn overwrite(table: &Table, rows: u32, seed: u64, current: &RefCell<Interval>) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    loop {
        let row = Put::new(rng.u32(..rows));
        let put =
            (0..10u32).fold(row, |put, field| put.cell(FAMILY, field, random_value(&mut rng)));
        let sent = Instant::now();
        table.put(put).await?;
        let current = &mut *current.borrow_mut();
        (current.puts, current.bytes) = (current.puts + 1, current.bytes + 1000);
        current.longest_put = current.longest_put.max(sent.elapsed());
    }
}

async fn keep_series(table: &Table, current: &RefCell<Interval>) -> Result<()> {
    let key = |series: u32, step: u32| [series.to_be_bytes(), step.to_be_bytes()].concat();
    let (mut rng, started) = (Rng::with_seed(WRITERS), Instant::now());
    for step in 0.. {
        time::sleep_until(started + STEP * step).await;
        let point =
            |series| Put::new(key(series, step)).cell(FAMILY, "point", random_value(&mut rng));
        table.batch((0..SERIES).map(point)).await.into_iter().try_for_each(|it| it.map(drop))?;
        current.borrow_mut().bytes += 100 * SERIES as usize;
        let Some(first) = (step + 1).checked_sub(STEPS_READ) else { continue };
        let series = rng.u32(..SERIES);
        let minute = Scan::new().start(key(series, first)).stop_inclusive(key(series, step));
        let found = scan(table, minute).await?;
        ensure!(found.rows == STEPS_READ as usize, "a minute has {} points", found.rows);
        current.borrow_mut().read_seconds.push(found.seconds);
    }
    Ok(())
}

async fn report(
    duration: Duration,
    current: &RefCell<Interval>,
    out: &mut impl Write,
) -> Result<()> {
    let started = Instant::now();
    let mut next = started;
    while started.elapsed() < duration {
        next += REPORT_EVERY;
        time::sleep_until(next).await;
        let Interval { puts, longest_put, bytes, read_seconds } = current.take();
        let (longest_put, read) = (longest_put.as_secs_f64(), median(read_seconds));
        let line =
            json!({ "puts": puts, "longest_put": longest_put, "bytes": bytes, "read": read });
        writeln!(out, "{line}")?;
    }
    Ok(())
}
