//! Writes the rows of a source as ordinary puts, and counts how many were stored.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow};

use super::Summary;
use super::repeats::RepeatFinder;
use super::row_reader::{RowReader, SourceRow};
use crate::client::{FailedWrites, WriteBuffer};
use crate::{Error, Escaped, Mutation, Table};

/// Stops at the first error.
pub async fn load(table: &Table, source: &mut dyn RowReader) -> Summary {
    let mut loader = Loader::default();
    let mut buffer = table.write_buffer();
    let read = loader.send_all(&mut buffer, source).await;
    if let Err(FailedWrites(failed)) = buffer.close().await {
        loader.failed.extend(failed);
    }

    let Loader { mut summary, keys, failed, wide_rows, last_line } = loader;
    let mut outcome = read;
    if let Some((mutation, error)) = failed.first() {
        let mut counted = HashSet::new();
        let rows = failed
            .iter()
            .filter(|(it, _)| !wide_rows.contains(it.row()) || counted.insert(it.row()));
        let (rows, unknown) = rows.fold((0, 0), |(rows, unknown), (it, error)| {
            let may_be_stored =
                matches!(error, Error::OutcomeUnknown(_)) || wide_rows.contains(it.row());
            (rows + 1, unknown + u64::from(may_be_stored))
        });
        summary.rows -= rows;
        summary.cells -= failed.iter().map(|(it, _)| it.edits().count() as u64).sum::<u64>();
        summary.notes.push(format!(
            "Of the rows up to line {last_line}, {rows} failed; {unknown} of those may have been \
             stored."
        ));
        // A failed write is reported first, since it comes from an earlier line than any read
        // error.
        outcome = Err(anyhow!("cannot store row '{}': {error}", Escaped(mutation.row())));
    }
    match keys.finish() {
        Ok(repeats) => summary.notes.extend(repeats.map(|it| it.warning())),
        Err(error) => outcome = outcome.and(Err(error)),
    }
    Summary { error: outcome.err(), ..summary }
}

#[derive(Default)]
struct Loader {
    /// Counts rows as they are sent, and so includes those in `failed`.
    summary: Summary,
    keys: RepeatFinder,
    failed: Vec<(Mutation, Error)>,
    /// The keys of the rows that were sent as several puts.
    wide_rows: HashSet<Vec<u8>>,
    last_line: u64,
}

impl Loader {
    async fn send_all(
        &mut self,
        buffer: &mut WriteBuffer,
        source: &mut dyn RowReader,
    ) -> Result<()> {
        while self.failed.is_empty()
            && let Some(SourceRow { line, put, cells, continues }) = source.next_row()?
        {
            let mutation = Mutation::from(put);
            // The buffer would refuse it too, but later and without the line.
            mutation.validate().with_context(|| format!("line {line}"))?;
            if continues {
                self.wide_rows.insert(mutation.row().into());
            } else {
                self.keys.add(mutation.row(), line)?;
                self.summary.rows += 1;
            }
            self.summary.cells += cells as u64;
            self.last_line = line;
            if let Err(FailedWrites(failed)) = buffer.write(mutation).await {
                self.failed = failed;
            }
        }
        Ok(())
    }
}
