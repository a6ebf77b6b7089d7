//! The first phase of a bulk load: one thread reads and checks the rows, while another sorts them.

use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::count::Count;
use super::{join, sort_failed};
use crate::Mutation;
use crate::limits::{self, MAX_QUALIFIER};
use crate::transfer::import::repeats::{RepeatFinder, Repeats};
use crate::transfer::import::row_reader::{RowReader, SourceRow};
use crate::transfer::import::sort::{Batch, Sorter};

/// Sorts all the rows in about `memory` bytes. Half of that is for runs, and most of the rest for
/// the batches that are read while those go to a file.
pub fn read_and_sort(
    source: &mut dyn RowReader,
    memory: usize,
    max_cell_size: usize,
) -> Result<(SourceStats, Sorter)> {
    let (mut sorter, mut stats) = (Sorter::new(memory / 2), SourceStats::default());
    let batch_bytes = sorter.batch_bytes();
    let (batches, waiting) = sync_channel((memory / 3 / batch_bytes).min(1024));
    #[expect(clippy::disallowed_methods, reason = "an import is a tool, which no simulation runs")]
    let (read, sorted) = std::thread::scope(|scope| {
        let sorting = scope.spawn(|| waiting.into_iter().try_for_each(|it| sorter.add(it)));
        (stats.read(source, max_cell_size, (batches, batch_bytes)), join(sorting))
    });
    sorted.map_err(sort_failed)?;
    read.map(|()| (stats, sorter))
}

/// What is learnt of the rows on their way to the sorter.
#[derive(Default)]
pub struct SourceStats {
    pub rows: u64,
    keys: RepeatFinder,
    /// Hashes of all the rows: one that depends on their order, and one that does not.
    ordered_hash: u128,
    unordered_hash: u128,
}

/// The factor is odd, so that multiplying by it loses no bit.
const ORDERED_HASH_FACTOR: u128 = 0x2360_ED05_1FC6_5DA4_4385_DF64_9FCC_F645;

impl SourceStats {
    /// Sends the rows to the sorter in batches. Stops at a bad row, or once the sorter has failed.
    fn read(
        &mut self,
        source: &mut dyn RowReader,
        max_cell_size: usize,
        (batches, batch_bytes): (SyncSender<Batch>, usize),
    ) -> Result<()> {
        let new_batch = || Batch::with_capacity(batch_bytes + batch_bytes / 8);
        let mut batch = new_batch();

        while let Some(SourceRow { line, put, cells, continues }) = source.next_row()? {
            let row = Mutation::from(put);
            check(&row, max_cell_size).with_context(|| format!("line {line}"))?;
            if !continues {
                self.keys.add(row.row(), line)?;
                self.rows += 1;
            }
            let puts = row.edits.as_bytes();
            let hash = xxh3_128_with_seed(puts, xxh3_64(row.row()));
            self.ordered_hash =
                self.ordered_hash.wrapping_mul(ORDERED_HASH_FACTOR).wrapping_add(hash);
            self.unordered_hash = self.unordered_hash.wrapping_add(hash);
            batch.push(row.row(), &[puts, &Count::encode(cells, continues)]);
            if batch.bytes() >= batch_bytes
                && batches.send(std::mem::replace(&mut batch, new_batch())).is_err()
            {
                break;
            }
        }
        let _ = batches.send(batch);
        Ok(())
    }

    /// Returns a hash of the source's content, by which a later run recognizes the same load, and
    /// the keys that the source repeats.
    pub fn finish(self) -> Result<(u128, Option<Repeats>)> {
        let repeats = self.keys.finish()?;
        // A query may give its rows in any order, which matters only where keys repeat.
        Ok((if repeats.is_some() { self.ordered_hash } else { self.unordered_hash }, repeats))
    }
}

/// Finds what a server would refuse, while the row's line is still known. A small row needs only
/// its key checked, since none of its cells can be too large.
fn check(row: &Mutation, max_cell_size: usize) -> crate::Result<()> {
    if row.size() <= max_cell_size.min(MAX_QUALIFIER) && !row.edits.as_bytes().is_empty() {
        return limits::check_row_key(row.row());
    }
    row.validate()?;
    row.edits().try_for_each(|edit| limits::check_size("a cell", edit.value.len(), max_cell_size))
}
