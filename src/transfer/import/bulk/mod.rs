//! A bulk load: sorts all the rows, and has the servers write them as store files, without the log.
//!
//! Nothing is sent until the whole source has been read and found valid. A load is known by a hash
//! of its content, so that running it again skips what is loaded already. A source with a fault
//! therefore loads nothing: once corrected it would be another load, with the same rows again.

mod cells;
mod count;
mod read;
mod send;

use std::io;
use std::thread::ScopedJoinHandle;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use indicatif::ProgressBar;
use tokio::runtime::Runtime;
use xxhash_rust::xxh3::xxh3_128;

use self::send::{Sender, SliceOutcome};
use super::Summary;
use super::messages::progress_bar;
use super::row_reader::RowReader;
use crate::client::bulk::BulkLoad;
use crate::runtime::threads;
use crate::{KeyRange, Table};

/// The keys are cut into slices that are sent at once: one for each core, within these bounds.
const MIN_SLICES: usize = 2;
const MAX_SLICES: usize = 8;
/// A smaller slice is not worth a store file of its own.
const MIN_SLICE_BYTES: usize = 4 << 20;

pub struct BulkOptions {
    /// The bytes of memory in which to sort. What does not fit goes to temporary files.
    pub sort_memory: usize,
    /// An unfinished load is resumed only if it had the same name.
    pub load_name: Option<String>,
}

/// It fails only before any row has been sent. A later error is in the summary.
pub fn load(
    options: &BulkOptions,
    runtime: &Runtime,
    table: &Table,
    families: Vec<String>,
    source: &mut dyn RowReader,
    read_progress: &ProgressBar,
) -> Result<Summary> {
    let memory = options.sort_memory;
    let load = runtime.block_on(BulkLoad::to(table))?;
    let (stats, sorted) = read::read_and_sort(source, memory, load.max_cell_size)?;
    read_progress.finish_and_clear();

    let rows = stats.rows;
    let (content_hash, repeats) = stats.finish()?;
    let name_hash = options.load_name.as_ref().map_or(0, |name| xxh3_128(name.as_bytes()));
    let first_row =
        sorted.read(KeyRange::default()).map_err(sort_failed)?.key().map(Bytes::copy_from_slice);
    let Some(first_row) = first_row else { return Ok(Summary::default()) };
    let run = runtime.block_on(load.start_run(content_hash ^ name_hash, &families, &first_row))?;

    let worthwhile = 1 + sorted.bytes() / MIN_SLICE_BYTES.min(memory) as u64;
    let slices =
        sorted.slices(worthwhile.min(threads::cores().clamp(MIN_SLICES, MAX_SLICES) as u64));
    let sender = Sender {
        runtime,
        load: &load,
        id: run.into(),
        families,
        sorted: &sorted,
        wide_row_memory: memory / 4 / slices.len(),
        progress: progress_bar(Some(rows), "{wide_bar} {pos}/{len} rows attached"),
        is_stopping: false.into(),
    };
    let (outcomes, error) = sender.send_all(slices);
    let error = error.or_else(|| {
        let finished = runtime.block_on(load.finish_run(run, &first_row));
        finished.context("every row is loaded, but that cannot be recorded").err()
    });
    let mut summary = summarize(&outcomes, error);
    summary.notes.extend(repeats.map(|it| it.warning()));
    Ok(summary)
}

fn summarize(slices: &[SliceOutcome], error: Option<anyhow::Error>) -> Summary {
    let sum = |count: fn(&SliceOutcome) -> u64| slices.iter().map(count).sum::<u64>();
    let skipped = sum(|it| it.skipped.rows);
    let unconfirmed = sum(|it| it.unconfirmed.as_ref().map_or(0, |part| part.count.rows));
    let notes = [
        (skipped > 0).then(|| {
            format!("Resumed, and skipped {skipped} row(s) that an unfinished run had loaded.")
        }),
        (unconfirmed > 0).then(|| format!("Another {unconfirmed} row(s) may have been stored.")),
        error.is_some().then(|| "Run the same command again to load the rest.".into()),
    ];
    Summary {
        rows: sum(|it| it.loaded.rows),
        cells: sum(|it| it.loaded.cells),
        notes: notes.into_iter().flatten().collect(),
        error,
    }
}

fn sort_failed(error: io::Error) -> anyhow::Error {
    let folder = std::env::temp_dir();
    anyhow!(
        "cannot sort in {}: {error}; set TMPDIR to a directory with more room",
        folder.display()
    )
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
