//! Steps through the entries that one memstore or file has for the current row.

use std::ops::Range;
use std::sync::Arc;

use super::{Access, Retention, Step};
use crate::model::Timestamp;
use crate::storage::entry::{Span, precedes};
use crate::storage::file::FileCursor;
use crate::storage::memstore::{Tree, TreeCursor};

/// What entering a run costs beyond its length, so that many tiny rows count as work too.
pub const RUN_COST: usize = 128;

/// Where a source's runs come from.
pub enum RunCursor {
    Memory(TreeCursor),
    File(FileCursor),
}

pub struct SourceCursor {
    pub runs: RunCursor,
    /// The memory that holds the current run, which ends at `run_end`.
    bytes: Option<Arc<[u8]>>,
    run_end: usize,
    /// The current entry. `None` once the row has no more.
    pub head: Option<Span>,
    /// The timestamp of this source's own family tombstone.
    pub family_tombstone: Option<Timestamp>,
    /// The timestamp up to which newer sources hide this one's versions of the current column.
    pub hidden_up_to: Option<Timestamp>,
}

impl SourceCursor {
    pub fn new(runs: RunCursor) -> Self {
        let bytes = None;
        Self { runs, bytes, run_end: 0, head: None, family_tombstone: None, hidden_up_to: None }
    }

    pub fn former_retention(&self) -> &[Retention] {
        match &self.runs {
            RunCursor::File(cursor) => &cursor.info().former_retention,
            RunCursor::Memory(_) => &[],
        }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        self.bytes.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn qualifier(&self) -> Option<&[u8]> {
        Some(&self.bytes.as_ref()?[self.head.as_ref()?.qualifier.clone()])
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        self.head.as_ref().map_or(&[], |head| &self.bytes()[head.value.clone()])
    }

    pub fn start_tree(&mut self, tree: &Tree, access: &mut Access) -> Step<()> {
        let RunCursor::Memory(cursor) = &mut self.runs else { return Ok(()) };
        let run = cursor.first(tree);
        self.enter_leaf(Some(run), access)
    }

    /// Starts on the run that the file's cursor is at, if that belongs to `row`.
    #[inline]
    pub fn start_file(&mut self, row: &[u8], access: &mut Access) -> Step<()> {
        self.head = None;
        if let RunCursor::File(cursor) = &self.runs
            && cursor.row() == Some(row)
            && let Some((bytes, run)) = cursor.run()
        {
            if !self.bytes.as_ref().is_some_and(|held| Arc::ptr_eq(held, bytes)) {
                self.bytes = Some(bytes.clone());
            }
            self.enter(run, access)?;
        }
        Ok(())
    }

    fn enter_leaf(&mut self, run: Option<Arc<[u8]>>, access: &mut Access) -> Step<()> {
        self.head = None;
        let Some(run) = run else { return Ok(()) };
        let len = run.len();
        self.bytes = Some(run);
        self.enter(0..len, access)
    }

    #[inline]
    fn enter(&mut self, run: Range<usize>, access: &mut Access) -> Step<()> {
        self.run_end = run.end;
        self.head = Span::parse(&self.bytes()[..run.end], run.start, 0);
        access.spend(run.len() + RUN_COST)
    }

    /// Moves on within the current run. False at its end.
    #[inline]
    fn step_in_run(&mut self) -> bool {
        let run = &self.bytes.as_deref().unwrap_or_default()[..self.run_end];
        self.head = self.head.take().and_then(|it| Span::parse(run, it.value.end, it.timestamp));
        self.head.is_some()
    }

    #[inline]
    pub fn step(&mut self, row: &[u8], access: &mut Access) -> Step<()> {
        if self.step_in_run() { Ok(()) } else { self.next_run(row, access) }
    }

    fn next_run(&mut self, row: &[u8], access: &mut Access) -> Step<()> {
        match &mut self.runs {
            RunCursor::Memory(cursor) => {
                let run = cursor.next_run();
                self.enter_leaf(run, access)
            }
            RunCursor::File(cursor) if cursor.row_continues() => {
                cursor.next_run(access)?;
                self.start_file(row, access)
            }
            RunCursor::File(_) => Ok(()),
        }
    }

    /// Moves to the first entry of the current run whose qualifier is at least `target`. False if
    /// there is none. This loop is most of a read of one column, so it does not store the entries
    /// that it passes in `self.head`.
    #[inline]
    fn seek_in_run(&mut self, target: &[u8]) -> bool {
        let run = &self.bytes.as_deref().unwrap_or_default()[..self.run_end];
        let mut head = self.head.take();
        while let Some(passed) =
            head.as_ref().filter(|it| precedes(&run[it.qualifier.clone()], target))
        {
            head = Span::parse(run, passed.value.end, passed.timestamp);
        }
        self.head = head;
        self.head.is_some()
    }

    /// Moves on to the first entry whose qualifier is at least `target`.
    pub fn seek(&mut self, row: &[u8], target: &[u8], access: &mut Access) -> Step<()> {
        let mut has_jumped = false;
        while self.head.is_some() {
            let is_far = !has_jumped
                && matches!(&self.runs, RunCursor::File(cursor) if cursor.run_ends_before(target));
            if !is_far && self.seek_in_run(target) {
                break;
            }
            // A jump lands in the run where the target is, or in the one before.
            match &mut self.runs {
                RunCursor::Memory(cursor) if !has_jumped => {
                    let run = cursor.run_towards(target);
                    self.enter_leaf(run, access)?;
                }
                RunCursor::File(cursor) if !has_jumped && cursor.row_continues() => {
                    cursor.seek_within_row(row, target, access)?;
                    self.start_file(row, access)?;
                }
                _ => self.next_run(row, access)?,
            }
            has_jumped = true;
        }
        Ok(())
    }
}
