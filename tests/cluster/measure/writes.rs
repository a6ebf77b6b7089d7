//! How long writes take, and how many go through.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use minke::Table;
use minke::storage::disk::Disk;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::keys::{SLOTS, VALUE_BYTES, new_row, random_value};

async fn put_batch(table: &Table, slots: Range<u32>, rows: usize, random: &mut Rng) -> Result<()> {
    let puts: Vec<_> = (0..rows).map(|_| new_row(slots.clone(), random)).collect();
    Ok(table.batch(puts).await.into_iter().try_for_each(|it| it.map(drop))?)
}

/// Shares `bytes` of values among these ranges, and gives the number of rows.
pub async fn fill(table: &Table, ranges: &[Range<u32>], bytes: usize) -> Result<usize> {
    const BATCH_ROWS: usize = 1024;
    let batches = bytes.div_ceil(BATCH_ROWS * VALUE_BYTES);
    let mut random = Rng::new();
    for slots in ranges.iter().cycle().take(batches) {
        put_batch(table, slots.clone(), BATCH_ROWS, &mut random).await?;
    }
    Ok(batches * BATCH_ROWS)
}

fn percentiles(mut times: Vec<Duration>) -> Value {
    times.sort();
    let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64();
    json!({ "median": at(50), "p99": at(99) })
}

/// Single puts and bare writes of the same value take turns, so that both meet the same noise.
pub async fn latency(table: &Table, store: &dyn Disk, count: usize) -> Result<Value> {
    let warm_up = count / 10;
    let (mut puts, mut bare, mut random) = (Vec::new(), Vec::new(), Rng::new());
    for number in 0..warm_up + count {
        let put = new_row(0..SLOTS, &mut random);
        let started = Instant::now();
        table.put(put).await?;
        puts.push(started.elapsed());

        let (path, value) = (format!("objects/{number:010}"), random_value(&mut random));
        let started = Instant::now();
        tokio::task::block_in_place(|| store.create(&path, value))?;
        bare.push(started.elapsed());
    }
    let (puts, bare) = (puts.split_off(warm_up), bare.split_off(warm_up));
    Ok(json!({ "put": percentiles(puts), "bare": percentiles(bare) }))
}

/// Rows a second, when each writer sends one batch after another.
pub async fn rate(table: &Table, writers: usize, rows: usize, span: Duration) -> Result<f64> {
    let started = Instant::now();
    let mut tasks = JoinSet::new();
    for _ in 0..writers {
        let (table, mut random) = (table.clone(), Rng::new());
        tasks.spawn(async move {
            let mut written = 0;
            while started.elapsed() < span {
                put_batch(&table, 0..SLOTS, rows, &mut random).await?;
                written += rows;
            }
            anyhow::Ok(written)
        });
    }
    let written: usize = tasks.join_all().await.into_iter().sum::<Result<_>>()?;
    Ok(written as f64 / started.elapsed().as_secs_f64())
}

/// Starts single puts at random moments, as independent users would, however long the others take.
pub async fn steady(table: &Table, per_second: f64, span: Duration) -> Result<Value> {
    let (started, mut due) = (Instant::now(), Duration::ZERO);
    let (mut tasks, mut random) = (JoinSet::new(), Rng::new());
    while due <= span {
        tokio::time::sleep_until((started + due).into()).await;
        let (table, put, sent) = (table.clone(), new_row(0..SLOTS, &mut random), Instant::now());
        tasks.spawn(async move { table.put(put).await.map(|_| sent.elapsed()) });
        due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / per_second);
    }
    Ok(percentiles(tasks.join_all().await.into_iter().collect::<Result<_, _>>()?))
}
