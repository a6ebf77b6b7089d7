//! `minke import --bulk`: reads and sorts all the rows, then has the servers make files of them.

mod cells;
mod send;
mod sort;

use std::io;
use std::ops::AddAssign;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::ScopedJoinHandle;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::runtime::Runtime;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use self::send::{Sender, Sent, Stopped};
use self::sort::{Batch, Sorter};
use super::load::{REPEATS_UNCHECKED, Source, SourceRow, Summary};
use super::repeats::RepeatFinder;
use crate::client::bulk::BulkLoad;
use crate::limits::{self, MAX_QUALIFIER};
use crate::runtime::threads;
use crate::{KeyRange, Mutation, Table};

const LEAST_MEMORY: u64 = 64 << 10;
/// Slices of the keys that are sent at once: one for each core, within these bounds.
const SLICES: (usize, usize) = (2, 8);
/// A smaller slice is not worth a file of its own.
const LEAST_SLICE: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Bulk {
    /// Sort the rows and attach them as store files, without the log. After an interruption,
    /// running it again loads only what is missing
    #[arg(long)]
    pub bulk: bool,
    /// The memory in which --bulk sorts. What does not fit goes to TMPDIR
    #[arg(long, value_name = "SIZE", default_value = "256MiB", requires = "bulk")]
    #[arg(value_parser = parse_memory)]
    sort_memory: usize,
    /// Makes --bulk resume only an unfinished load that had this name
    #[arg(long, value_name = "NAME", requires = "bulk")]
    load_name: Option<String>,
}

fn parse_memory(text: &str) -> Result<usize> {
    let bytes = text.parse::<ByteSize>().map_err(|_| anyhow!("give a size such as 1GiB"))?.as_u64();
    ensure!(bytes >= LEAST_MEMORY, "give at least 64KiB");
    Ok(bytes.try_into()?)
}

fn temporary(error: io::Error) -> anyhow::Error {
    let folder = std::env::temp_dir();
    anyhow!(
        "cannot sort in {}: {error}; set TMPDIR to a directory with more room",
        folder.display()
    )
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Rows and cells of the input. Each sorted record ends with its own.
#[derive(Clone, Copy, Default)]
struct Count {
    rows: u64,
    cells: u64,
}

impl Count {
    fn of(cells: usize, continues: bool) -> [u8; 4] {
        ((cells as u32) << 1 | u32::from(!continues)).to_ne_bytes()
    }

    fn take(payload: &mut Vec<u8>) -> Self {
        let both = u32::from_ne_bytes(*payload.last_chunk().expect("a record ends with its count"));
        payload.truncate(payload.len() - 4);
        Self { rows: (both & 1).into(), cells: (both >> 1).into() }
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        (self.rows, self.cells) = (self.rows + other.rows, self.cells + other.cells);
    }
}

/// What is learnt of the rows on their way to the sorter.
#[derive(Default)]
struct Survey {
    rows: u64,
    keys: RepeatFinder,
    /// Hashes of all the rows: one that depends on their order, and one that does not.
    chain: u128,
    sum: u128,
}

/// Odd, so that multiplying by it loses nothing.
const CHAIN_FACTOR: u128 = 0x2360_ED05_1FC6_5DA4_4385_DF64_9FCC_F645;

impl Survey {
    /// Stops at a bad row, or once the sorter has failed.
    fn read(
        &mut self,
        source: &mut impl Source,
        max_cell_size: usize,
        (batches, batch_bytes): (SyncSender<Batch>, usize),
    ) -> Result<()> {
        let new_batch = || Batch::with_capacity(batch_bytes + batch_bytes / 8);
        let mut batch = new_batch();

        while let Some(SourceRow { line, put, cells, continues }) = source.next_row()? {
            let row = Mutation::from(put);
            check(&row, max_cell_size).with_context(|| format!("line {line}"))?;
            if !continues {
                self.keys.add(row.row(), line).context(REPEATS_UNCHECKED)?;
                self.rows += 1;
            }
            let puts = row.edits.as_bytes();
            let hash = xxh3_128_with_seed(puts, xxh3_64(row.row()));
            self.chain = self.chain.wrapping_mul(CHAIN_FACTOR).wrapping_add(hash);
            self.sum = self.sum.wrapping_add(hash);
            batch.push(row.row(), &[puts, &Count::of(cells, continues)]);
            if batch.bytes() >= batch_bytes
                && batches.send(std::mem::replace(&mut batch, new_batch())).is_err()
            {
                break;
            }
        }
        let _ = batches.send(batch);
        Ok(())
    }
}

/// Finds what a server would refuse while the line is known. No cell of a small row is too large.
fn check(row: &Mutation, max_cell_size: usize) -> crate::Result<()> {
    if row.size() <= max_cell_size.min(MAX_QUALIFIER) && !row.edits.as_bytes().is_empty() {
        return limits::check_row_key(row.row());
    }
    row.validate()?;
    row.edits().try_for_each(|edit| limits::check_size("a cell", edit.value.len(), max_cell_size))
}

impl Bulk {
    /// The summary holds even after an error. An input with a fault loads nothing: once mended it
    /// would be another load, with those rows again.
    pub fn load(
        &self,
        runtime: &Runtime,
        table: &Table,
        families: Vec<String>,
        source: &mut impl Source,
        reading: &ProgressBar,
    ) -> (Summary, Result<()>) {
        let mut summary = Summary::default();
        let mut load = || {
            let load = runtime.block_on(BulkLoad::to(table))?;
            let (survey, sorted) = self.sort(source, load.max_cell_size)?;
            reading.finish_and_clear();

            let repeats = survey.keys.finish().context(REPEATS_UNCHECKED)?;
            // A query may give its rows in any order, which matters only where keys repeat.
            let content = if repeats.is_some() { survey.chain } else { survey.sum };
            let name = self.load_name.as_ref().map_or(0, |name| xxh3_128(name.as_bytes()));
            let records = sorted.read(KeyRange::default()).map_err(temporary)?;
            let Some(first_row) = records.key().map(Bytes::copy_from_slice) else { return Ok(()) };
            drop(records);
            let run = runtime.block_on(load.start_run(content ^ name, &families, &first_row))?;
            let cores = threads::cores();
            let worthwhile = 1 + sorted.bytes() / LEAST_SLICE.min(self.sort_memory) as u64;
            let slices = sorted.slices(worthwhile.min(cores.clamp(SLICES.0, SLICES.1) as u64));
            let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} rows attached")?;
            let sender = &Sender {
                runtime,
                load: &load,
                id: run.into(),
                families: families.clone(),
                sorted: &sorted,
                memory: self.sort_memory / 4 / slices.len(),
                progress: ProgressBar::new(survey.rows)
                    .with_style(style)
                    .with_finish(ProgressFinish::AndClear),
                is_stopping: false.into(),
            };
            sender.progress.tick();
            #[expect(
                clippy::disallowed_methods,
                reason = "an import is a tool, which no simulation runs"
            )]
            let (sent, outcomes): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
                let threads: Vec<_> =
                    slices.into_iter().map(|it| scope.spawn(move || sender.send(it))).collect();
                threads.into_iter().map(join).unzip()
            });
            let failure =
                outcomes.into_iter().filter_map(Result::err).find(|it| !it.is::<Stopped>());
            let failure = failure.or_else(|| {
                let finished = runtime.block_on(load.finish_run(run, &first_row));
                finished.context("every row is loaded, but that cannot be recorded").err()
            });
            summary = summarize(&sent, failure.is_some());
            summary.notes.extend(repeats.map(|it| it.warning()));
            failure.map_or(Ok(()), Err)
        };
        let outcome = load();
        (summary, outcome)
    }

    /// Half of the memory is for runs, and most of the rest for the batches that are read while
    /// those go to a file.
    fn sort(&self, source: &mut impl Source, max_cell_size: usize) -> Result<(Survey, Sorter)> {
        let (mut sorter, mut survey) = (Sorter::new(self.sort_memory / 2), Survey::default());
        let batch_bytes = sorter.batch_bytes();
        let (batches, waiting) = sync_channel((self.sort_memory / 3 / batch_bytes).min(1024));
        #[expect(
            clippy::disallowed_methods,
            reason = "an import is a tool, which no simulation runs"
        )]
        let (read, sorted) = std::thread::scope(|scope| {
            let sorting = scope.spawn(|| waiting.into_iter().try_for_each(|it| sorter.add(it)));
            (survey.read(source, max_cell_size, (batches, batch_bytes)), join(sorting))
        });
        sorted.map_err(temporary)?;
        read.map(|()| (survey, sorter))
    }
}

fn summarize(slices: &[Sent], has_failed: bool) -> Summary {
    let sum = |count: fn(&Sent) -> u64| slices.iter().map(count).sum::<u64>();
    let (skipped, doubtful) =
        (sum(|it| it.skipped.rows), sum(|it| it.doubt.as_ref().map_or(0, |it| it.0.rows)));
    let notes = [
        (skipped > 0).then(|| {
            format!("Resumed, and skipped {skipped} row(s) that an unfinished run had loaded.")
        }),
        (doubtful > 0).then(|| format!("Another {doubtful} row(s) may have been stored.")),
        has_failed.then(|| "Run the same command again to load the rest.".into()),
    ];
    Summary {
        rows: sum(|it| it.loaded.rows),
        cells: sum(|it| it.loaded.cells),
        notes: notes.into_iter().flatten().collect(),
    }
}
