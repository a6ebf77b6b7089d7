//! Writes the rows of a file to a table, and keeps count of what became of them.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow};

use super::repeats::RepeatFinder;
use crate::client::{FailedWrites, WriteBuffer};
use crate::{Error, Escaped, Mutation, Put, Table};

/// The rows of a file in some format.
pub trait Source {
    /// An error names its line.
    fn next_row(&mut self) -> Result<Option<SourceRow>>;

    /// What the user should know about how the file was read.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

pub struct SourceRow {
    pub line: u64,
    pub put: Put,
    pub cells: usize,
    /// Whether it holds more of the row before it, which is too wide for one put.
    pub continues: bool,
}

/// What the server has acknowledged.
#[derive(Default)]
pub struct Summary {
    pub rows: u64,
    pub cells: u64,
    pub notes: Vec<String>,
}

/// Stops at the first error. The summary holds either way.
pub async fn load(table: &Table, source: &mut impl Source) -> (Summary, Result<()>) {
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
        // It is about an earlier line than any error in reading.
        outcome = Err(anyhow!("cannot store row '{}': {error}", Escaped(mutation.row())));
    }
    match keys.finish() {
        Ok(repeats) => summary.notes.extend(repeats.map(|it| it.warning())),
        Err(error) => outcome = outcome.and(Err(error).context(REPEATS_UNCHECKED)),
    }
    (summary, outcome)
}

pub const REPEATS_UNCHECKED: &str = "cannot use a temporary file to look for repeated keys";

#[derive(Default)]
struct Loader {
    /// Counts rows as they are sent, so those in `failed` too.
    summary: Summary,
    keys: RepeatFinder,
    failed: Vec<(Mutation, Error)>,
    /// The keys of the rows that were sent as several puts.
    wide_rows: HashSet<Vec<u8>>,
    last_line: u64,
}

impl Loader {
    async fn send_all(&mut self, buffer: &mut WriteBuffer, source: &mut impl Source) -> Result<()> {
        while self.failed.is_empty()
            && let Some(SourceRow { line, put, cells, continues }) = source.next_row()?
        {
            let mutation = Mutation::from(put);
            // The buffer would refuse it too, but later and without the line.
            mutation.validate().with_context(|| format!("line {line}"))?;
            if continues {
                self.wide_rows.insert(mutation.row().into());
            } else {
                self.keys.add(mutation.row(), line).context(REPEATS_UNCHECKED)?;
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
