//! Work that must not grow with the data around it, timed at one size and at ten times that.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{FAMILY, median, scan};
use crate::runtime::random;
use crate::runtime::time::{self, Instant};
use crate::{Connection, Delete, Durability, FamilySchema, Put, Scan, Server, TableSchema};

const CALLS: u32 = 101;
const CELLS_PER_PUT: usize = 1000;

pub async fn run(size: u32, out: &mut impl Write) -> Result<()> {
    let server = Server::temporary()?;
    let connection = server.connect().await?;
    for (is_flushed, is_newest) in [(false, true), (false, false), (true, true), (true, false)] {
        let time = async |size| delete_versions(&connection, size, is_flushed, is_newest).await;
        let which = if is_newest { "the newest version" } else { "a middle version" };
        let location = if is_flushed { "a file" } else { "the memstore" };
        report(
            &format!("delete {which} from {location}"),
            [time(size).await?, time(10 * size).await?],
            out,
        )?;
    }
    let [small, large] = [size, 10 * size].map(|size| scan_past_expired(&connection, 3 * size));
    let (small, large) = (small.await?, large.await?);
    report("first scan past expired rows", [small.0, large.0], out)?;
    report("later scans past expired rows", [small.1, large.1], out)
}

fn report(measure: &str, [small, large]: [f64; 2], out: &mut impl Write) -> Result<()> {
    let (small_ms, large_ms) = (small * 1e3, large * 1e3);
    writeln!(
        out,
        "{}",
        json!({ "measure": measure, "small_ms": small_ms, "large_ms": large_ms, "ratio": large / small })
    )?;
    Ok(())
}

/// Creates a table whose writes wait for no sync, which would take longer than the work being
/// timed.
async fn create(connection: &Connection, family: FamilySchema) -> Result<crate::Table> {
    let name = format!("t{}", random::rng().u32(..));
    let schema = TableSchema::new(&name).family(family).durability(Durability::AsyncWal);
    connection.admin().create_table(schema).await?;
    Ok(connection.table(&name))
}

/// The median seconds of one delete from a column that has all the versions that it may.
async fn delete_versions(
    connection: &Connection,
    versions: u32,
    is_flushed: bool,
    is_newest: bool,
) -> Result<f64> {
    let table = create(connection, FamilySchema::new(FAMILY).versions(versions)).await?;
    for timestamps in Vec::from_iter(1..=u64::from(versions)).chunks(CELLS_PER_PUT) {
        let put = |put: Put, at: &u64| put.cell_at(FAMILY, "q", *at, *at);
        table.put(timestamps.iter().fold(Put::new("r"), put)).await?;
    }
    if is_flushed {
        connection.admin().flush(table.name()).await?;
    }
    let mut seconds = Vec::new();
    for call in 0..CALLS {
        let delete = match is_newest {
            true => Delete::new("r").newest_version(FAMILY, "q"),
            false => Delete::new("r").version(FAMILY, "q", (versions / 2 + call).into()),
        };
        let started = Instant::now();
        table.delete(delete).await?;
        seconds.push(started.elapsed().as_secs_f64());
    }
    let left = scan(&table, Scan::new().all_versions()).await?.cells;
    ensure!(left == (versions - CALLS) as usize, "{left} versions are left");
    Ok(median(seconds).unwrap_or_default())
}

/// The seconds of the first scan for the one live row, and the median of those that follow at once.
async fn scan_past_expired(connection: &Connection, rows: u32) -> Result<(f64, f64)> {
    let table = create(connection, FamilySchema::new(FAMILY).ttl_seconds(1)).await?;
    let mut buffer = table.write_buffer();
    for row in 0..rows {
        buffer.write(Put::new(row).cell(FAMILY, "q", row)).await?;
    }
    buffer.write(Put::new(rows).cell_at(FAMILY, "q", u64::MAX / 4, rows)).await?;
    buffer.close().await?;
    time::sleep(Duration::from_millis(1100)).await;
    let mut seconds = Vec::new();
    for _ in 0..=CALLS {
        let found = scan(&table, Scan::new().limit(1)).await?;
        ensure!(found.rows == 1, "the scan found {} rows", found.rows);
        seconds.push(found.seconds);
    }
    Ok((seconds.remove(0), median(seconds).unwrap_or_default()))
}
