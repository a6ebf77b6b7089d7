//! The rows and cells of a [`Reader`] that pass a query's filter.

use super::{Access, Halt, Reader, Selection, Step, View};
use crate::filter::eval::{Program, Run, SeekHint, ShownValue};
use crate::model::{Cell, Error, Escaped, KeyRange, Query, Timestamp};
use crate::storage::memstore::RowState;

/// A page ends only between rows, so one row must take well under a request's timeout. This is
/// 500 million verdicts, or a search through a gigabyte.
const MOST_WORK_PER_ROW: usize = 4_000_000_000;

/// Reads with or without a filter.
pub struct FilteredReader {
    pub reader: Reader,
    filter: Option<Box<Filtering>>,
}

struct Filtering {
    run: Run,
    reverse: bool,
    /// The query's count of versions, which applies to the versions that pass the filter.
    versions: u32,
    /// The last column that had a cell pass, and how many.
    passed: (u64, u32),
    is_row_rejected: bool,
    /// The work that the filter has done on the current row.
    work: usize,
    /// Holds a value's length, when the filter shows that in place of the value.
    length: [u8; 4],
}

/// Resolves a query and its filter. A filter that looks at cells sees every version that is kept.
fn prepare(
    view: &View,
    query: &Query,
    reverse: bool,
    progress: &[u64],
    access: Access,
) -> Step<(Selection, Option<Box<Filtering>>)> {
    let selection = Selection::new(query, &view.region.table)?;
    let Some(encoded) = &query.filter else { return Ok((selection, None)) };
    let program = Program::of(encoded, access.may_block())?.ok_or(Halt::WouldBlock)?;
    let selection = if program.looks_at_cells { selection.of_all_versions() } else { selection };
    let (run, versions) =
        (Run::new(program, reverse, progress, view.filters.as_deref())?, query.versions);
    let filtering = Filtering {
        run,
        reverse,
        versions,
        passed: (0, 0),
        is_row_rejected: false,
        work: 0,
        length: [0; 4],
    };
    Ok((selection, Some(Box::new(filtering))))
}

impl FilteredReader {
    /// Reads one row. `unpublished` are its states that are newer than the view, newest first.
    pub fn row(
        view: &View,
        key: &[u8],
        unpublished: &[RowState],
        query: &Query,
        now: Timestamp,
        access: Access,
    ) -> Step<Self> {
        let (selection, filter) = prepare(view, query, false, &[], access)?;
        let reader = Reader::row(view, key, unpublished, selection, now, access)?;
        let mut filtered = Self { reader, filter };
        filtered.evaluate_row()?;
        Ok(filtered)
    }

    /// Reads a range, which it first narrows to what the filter can pass. `progress` is the
    /// filter's state after the rows before the range.
    pub fn scan(
        view: &View,
        (range, reverse): (&mut KeyRange, bool),
        query: &Query,
        progress: &[u64],
        now: Timestamp,
        access: Access,
    ) -> Step<Self> {
        let (selection, filter) = prepare(view, query, reverse, progress, access)?;
        if let Some(filter) = &filter {
            *range = filter.run.program.narrow(range.clone(), reverse);
        }
        Ok(Self { reader: Reader::scan(view, range, reverse, selection, now, access)?, filter })
    }

    /// Moves to the next row, which may turn out to have no cells. It takes out of `range` any
    /// later keys that it will seek over.
    pub fn next_row(&mut self, range: &mut KeyRange) -> Step<bool> {
        let Some(filter) = &mut self.filter else { return self.reader.next_row() };
        if filter.run.is_finished() || !self.reader.next_row()? {
            return Ok(false);
        }
        let (program, key) = (&filter.run.program, self.reader.key());
        if program.admits(key, filter.reverse) {
            self.evaluate_row()?;
        } else {
            filter.is_row_rejected = true;
            range.skip_past(key, filter.reverse);
            *range = program.narrow(range.clone(), filter.reverse);
            self.reader.access().spend(program.cost(0))?;
            self.reader.seek(range);
        }
        Ok(true)
    }

    /// Whether the filter has ended the whole scan.
    pub fn is_finished(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.run.is_finished())
    }

    /// The filter's state, for a scan that resumes after the current row.
    pub fn progress(&self) -> Vec<u64> {
        self.filter.as_ref().map_or(Vec::new(), |filter| filter.run.progress())
    }

    /// The filter's state, for a scan that resumes with the current row.
    pub fn progress_before_row(&self) -> Vec<u64> {
        self.filter.as_ref().map_or(Vec::new(), |filter| filter.run.progress_before_row())
    }

    /// Decides whether the filter rejects the current row as a whole. That may take a first pass
    /// over its cells, after which the row is restarted.
    fn evaluate_row(&mut self) -> Step<()> {
        let (Some(filter), reader) = (&mut self.filter, &mut self.reader) else { return Ok(()) };
        let cost = filter.run.program.cost(reader.key().len());
        reader.access().spend(cost)?;
        (filter.passed, filter.work) = ((0, 0), 0);
        filter.is_row_rejected =
            !filter.run.start_row(reader.key()).map_err(|error| at_row(reader, error))?;
        if filter.is_row_rejected || !filter.run.tests_whole_rows() {
            return Ok(());
        }
        for precheck in filter.run.program.prechecks() {
            let value = reader.look_up(precheck.family, precheck.qualifier)?;
            let (cost, passes) =
                (filter.run.program.cost(value.map_or(0, <[u8]>::len)), precheck.passes(value));
            reader.access().spend(cost)?;
            if !passes.map_err(|error| at_row(reader, error))? {
                filter.is_row_rejected = true;
                return Ok(());
            }
        }
        reader.restart_row()?;
        while filter.next_passing(reader)? {
            filter.run.note_passed(&reader.cell());
            if !filter.run.program.looks_at_cells {
                break;
            }
        }
        filter.is_row_rejected = !filter.run.end_row();
        if !filter.is_row_rejected {
            filter.passed = (0, 0);
            reader.restart_row()?;
        }
        Ok(())
    }

    /// As [`Reader::copy_row`].
    #[inline]
    pub fn copy_row(&mut self, out: &mut Vec<u8>, most_bytes: usize) -> Step<bool> {
        match &self.filter {
            Some(filter) if filter.decides_cells() => Ok(false),
            _ => self.reader.copy_row(out, most_bytes),
        }
    }

    #[inline]
    pub fn next_cell(&mut self) -> Step<Option<Cell<'_>>> {
        Ok(self.next_cell_with_ttl()?.map(|(cell, _)| cell))
    }

    #[inline]
    pub fn next_cell_with_ttl(&mut self) -> Step<Option<(Cell<'_>, Option<u64>)>> {
        let Some(filter) = self.filter.as_mut().filter(|filter| filter.decides_cells()) else {
            let is_found = self.reader.advance()?;
            return Ok(is_found.then(|| (self.reader.cell(), self.reader.rank_and_ttl().1)));
        };
        while !filter.is_row_rejected && filter.next_passing(&mut self.reader)? {
            if !filter.run.keeps(&self.reader.cell()) {
                continue;
            }
            let cell = self.reader.cell();
            let value = match filter.run.shown_value(cell.value.len()) {
                ShownValue::Whole => cell.value,
                ShownValue::Empty => &[],
                ShownValue::Length(length) => {
                    filter.length = length.to_be_bytes();
                    &filter.length
                }
            };
            return Ok(Some((Cell { value, ..cell }, self.reader.rank_and_ttl().1)));
        }
        Ok(None)
    }
}

impl Filtering {
    /// Whether the filter has a say on the cells of the current row. If not, the row passes as the
    /// reader gives it.
    #[inline]
    fn decides_cells(&self) -> bool {
        self.is_row_rejected || self.run.program.looks_at_cells
    }

    /// Leaves the reader on the next cell of the row that passes.
    #[inline]
    fn next_passing(&mut self, reader: &mut Reader) -> Step<bool> {
        while !self.run.is_finished_within_row() && reader.advance()? {
            let (cell, place) = (reader.cell(), reader.place());
            let cost = self.run.program.cost(cell.value.len());
            let verdict =
                self.run.test_cell(&cell, place).map_err(|error| at_row(reader, error))?;
            reader.access().spend(cost)?;
            self.work += cost;
            if self.work > MOST_WORK_PER_ROW {
                let key = Escaped::brief(reader.key());
                return Err(Error::Invalid(format!(
                    "the filter has too many parts for a row as large as '{key}'"
                ))
                .into());
            }
            if verdict.passes {
                let earlier = if self.passed.0 == place.column { self.passed.1 } else { 0 };
                self.passed = (place.column, earlier.saturating_add(1));
            }
            let is_one_too_many = verdict.passes && self.passed.1 > self.versions;
            reader.skip(if is_one_too_many { SeekHint::NextColumn } else { verdict.then });
            if verdict.passes && !is_one_too_many {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn at_row(reader: &Reader, error: Error) -> Error {
    if matches!(error, Error::Coprocessor { .. }) {
        return error;
    }
    Error::WrongType(format!("filtering row '{}': {error}", Escaped::brief(reader.key())))
}
