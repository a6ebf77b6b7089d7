//! A queue whose head has been consumed. The deleted rows are a fifth of the table, which is too
//! little for their share alone to start a compaction.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{FAMILY, median, random_value, scan};
use crate::runtime::time::{self, Instant};
use crate::{Connection, Delete, Put, Scan, TableSchema};

const TABLE: &str = "queue";
const ROWS_READ: usize = 1000;
const MAX_WAIT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(100);

pub async fn run(connection: &Connection, deleted: u32, out: &mut impl Write) -> Result<()> {
    let (admin, table) = (connection.admin(), connection.table(TABLE));
    admin.create_table(TableSchema::new(TABLE).family(FAMILY).split_enabled(false)).await?;
    let (mut buffer, mut rng) = (table.write_buffer(), fastrand::Rng::with_seed(1));
    for row in 0..5 * deleted {
        buffer.write(Put::new(row).cell(FAMILY, "item", random_value(&mut rng))).await?;
    }
    buffer.flush().await?;
    admin.flush(TABLE).await?;
    admin.major_compact(TABLE).await?;

    let read_head = async || {
        let found = scan(&table, Scan::new().limit(ROWS_READ as u64)).await?;
        ensure!(found.rows == ROWS_READ, "the scan found {} rows", found.rows);
        Ok(found.seconds)
    };
    let median_time = async || {
        let mut seconds = Vec::new();
        for _ in 0..51 {
            seconds.push(read_head().await?);
        }
        anyhow::Ok(median(seconds))
    };
    let before = median_time().await?;
    for row in 0..deleted {
        buffer.write(Delete::row(row)).await?;
    }
    buffer.close().await?;

    let started = Instant::now();
    let first = read_head().await?;
    while read_head().await? > first / 20.0 && started.elapsed() < MAX_WAIT {
        time::sleep(PAUSE).await;
    }
    let (slow_for, after) = (started.elapsed().as_secs_f64(), median_time().await?);
    writeln!(
        out,
        "{}",
        json!({ "before": before, "first": first, "slow_for": slow_for, "after": after })
    )?;
    Ok(())
}
