//! The state of a filter during one read, and the stages before and after a row's cells.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::cells::{Place, Then};
use super::program::{Node, Program};
use crate::filter::{CustomFilters, Judge, no_such};
use crate::model::{Cell, Result, Timestamp};
use crate::runtime::random;

/// What one part of a filter remembers.
#[derive(Clone, Default)]
pub(super) struct State {
    /// For the whole scan: the rows that a Page has counted, or 1 once a part is done for good.
    pub progress: u64,
    /// For the current row, as are the rest. In a part that judges keys, whether it refuses this.
    pub refuses: bool,
    /// Cells or columns seen.
    pub count: u64,
    /// In a one-of list: whether this part passed the last cell, and what it asked to skip.
    pub included: bool,
    pub skipping: Option<(Place, Then)>,
}

pub struct Run {
    pub program: Arc<Program>,
    reverse: bool,
    pub(super) states: Vec<State>,
    /// The states before the current row's first cell, and later those after its last.
    saved: Vec<State>,
    is_replaying: bool,
    before_row: Vec<u64>,
    /// For each dependent-column filter, the timestamps that its column has in this row.
    pub(super) stamps: Vec<HashSet<Timestamp>>,
    /// Those of the cells that have passed so far, unless any timestamp will do.
    passed_stamps: HashSet<Timestamp>,
    has_passed_cell: bool,
    pub(super) judges: Vec<Box<dyn Judge>>,
}

impl Run {
    /// Goes on from the [`Run::progress`] of an earlier page, or starts if that is empty.
    pub fn new(
        program: Arc<Program>,
        reverse: bool,
        progress: &[u64],
        filters: Option<&dyn CustomFilters>,
    ) -> Result<Self> {
        let start = |(name, argument): &(String, _)| {
            filters.ok_or_else(|| no_such("filter", name))?.start(name, argument as &Bytes)
        };
        let judges = program.customs.iter().map(start).collect::<Result<_>>()?;
        let state =
            |at| State { progress: progress.get(at).copied().unwrap_or(0), ..State::default() };
        Ok(Self {
            states: (0..program.nodes.len()).map(state).collect(),
            saved: Vec::new(),
            is_replaying: false,
            before_row: Vec::new(),
            stamps: vec![HashSet::new(); program.slots],
            passed_stamps: HashSet::new(),
            has_passed_cell: false,
            judges,
            program,
            reverse,
        })
    }

    fn lasting_states(&self) -> &[State] {
        if self.is_replaying { &self.saved } else { &self.states }
    }

    /// What a scan must carry past the current row.
    pub fn progress(&self) -> Vec<u64> {
        trimmed(self.lasting_states().iter().map(|state| state.progress))
    }

    /// What it must carry in order to read the current row again.
    pub fn progress_before_row(&self) -> Vec<u64> {
        trimmed(self.before_row.iter().copied())
    }

    /// Whether no later row can pass.
    pub fn is_finished(&self) -> bool {
        is_done(&self.program, self.lasting_states(), self.program.root())
    }

    /// Whether no further cell of this row can.
    #[inline]
    pub fn is_finished_within_row(&self) -> bool {
        self.program.judges_rows && is_done(&self.program, &self.states, self.program.root())
    }

    /// Whether the cells must be gone through once, and [`Run::end_row`] asked, before they are
    /// gone through again to be given out. That way no row is ever held in memory.
    pub fn judges_rows(&self) -> bool {
        self.program.judges_rows
    }

    /// Starts a row, and says whether its key leaves it a chance.
    pub fn start_row(&mut self, key: &[u8]) -> Result<bool> {
        if std::mem::take(&mut self.is_replaying) {
            std::mem::swap(&mut self.states, &mut self.saved);
        }
        self.before_row.clear();
        for (state, node) in self.states.iter_mut().zip(&self.program.nodes) {
            self.before_row.push(state.progress);
            let refuses = match node {
                // As in HBase, until it is shown the key, which inside a Skip it never is.
                Node::Prefix(_) => true,
                Node::Keys { bounds, .. } => !bounds.admits(key),
                Node::Custom(judge) => !self.judges[*judge].passes_key(key)?,
                _ => false,
            };
            *state = State { progress: state.progress, refuses, ..State::default() };
        }
        self.stamps.iter_mut().for_each(HashSet::clear);
        self.passed_stamps.clear();
        self.has_passed_cell = false;
        let (program, reverse) = (&*self.program, self.reverse);
        if refuses_key(program, &mut self.states, program.root(), key, reverse)? {
            return Ok(false);
        }
        if program.judges_rows {
            self.saved.clone_from(&self.states);
        }
        Ok(true)
    }

    fn is_excluded(&self, cell: &Cell<'_>) -> bool {
        self.program.excluded.iter().any(|column| column.holds(cell))
    }

    fn has_dependencies(&self, timestamp: Timestamp) -> bool {
        self.program.dependencies.iter().all(|slot| self.stamps[*slot].contains(&timestamp))
    }

    /// Takes note of a cell that passed on the first way through a row.
    #[inline]
    pub fn note_passed(&mut self, cell: &Cell<'_>) {
        if self.is_excluded(cell) {
            return;
        }
        if self.program.dependencies.is_empty() {
            self.has_passed_cell = true;
        } else {
            self.passed_stamps.insert(cell.timestamp);
        }
    }

    /// Whether a cell that passed on the second way through stays in its row.
    #[inline]
    pub fn keeps(&self, cell: &Cell<'_>) -> bool {
        !self.is_excluded(cell) && self.has_dependencies(cell.timestamp)
    }

    /// Says whether the row passes, and if so goes back to before its first cell.
    pub fn end_row(&mut self) -> bool {
        let has_cells =
            self.has_passed_cell || self.passed_stamps.iter().any(|it| self.has_dependencies(*it));
        let program = &*self.program;
        self.is_replaying = has_cells && !refuses_row(program, &mut self.states, program.root());
        if self.is_replaying {
            std::mem::swap(&mut self.states, &mut self.saved);
        }
        self.is_replaying
    }
}

/// Without the zeros at its end, so that most filters carry nothing.
fn trimmed(progress: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut numbers: Vec<_> = progress.collect();
    numbers.truncate(numbers.iter().rposition(|number| *number != 0).map_or(0, |last| last + 1));
    numbers
}

/// Whether a part will pass nothing more.
pub(super) fn is_done(program: &Program, states: &[State], at: usize) -> bool {
    let state = &states[at];
    match &program.nodes[at] {
        Node::Page(rows) => state.progress >= *rows,
        Node::Prefix(_) | Node::InclusiveStop(_) => state.progress > 0,
        Node::ColumnCount(limit) => state.count > *limit,
        Node::While(part) => state.progress > 0 || is_done(program, states, *part),
        Node::AllOf(parts) => parts.iter().any(|part| is_done(program, states, *part)),
        Node::OneOf(parts) => parts.iter().all(|part| is_done(program, states, *part)),
        _ => false,
    }
}

fn refuses_key(
    program: &Program,
    states: &mut [State],
    at: usize,
    key: &[u8],
    reverse: bool,
) -> Result<bool> {
    if is_done(program, states, at) {
        return Ok(true);
    }
    let is_past = |bound: &[u8]| if reverse { key < bound } else { key > bound };
    let refuses = match &program.nodes[at] {
        Node::Row(test) => !test.holds(key)?,
        Node::Custom(_) => states[at].refuses,
        Node::Random(chance) => random::rng().f32() >= *chance || chance.is_nan(),
        Node::Prefix(prefix) => {
            let refuses = !key.starts_with(prefix);
            states[at].progress = (refuses && key.len() >= prefix.len() && is_past(prefix)).into();
            refuses
        }
        Node::InclusiveStop(last) => {
            states[at].progress = is_past(last).into();
            is_past(last)
        }
        Node::While(part) => {
            let refuses = refuses_key(program, states, *part, key, reverse)?;
            states[at].progress = refuses.into();
            return Ok(refuses);
        }
        // Every part is shown the key, since each needs it for its cells.
        Node::AllOf(parts) => {
            let mut refuses = false;
            for &part in parts {
                refuses |= refuses_key(program, states, part, key, reverse)?;
            }
            // HBase goes on to the cells if a part might know where to seek.
            return Ok(refuses && !parts.iter().any(|part| program.nodes[*part].hints()));
        }
        Node::OneOf(parts) => {
            let mut refuses = true;
            for &part in parts {
                refuses &= refuses_key(program, states, part, key, reverse)?;
            }
            return Ok(refuses);
        }
        _ => return Ok(false),
    };
    states[at].refuses = refuses;
    Ok(refuses)
}

/// A list asks its parts only until the answer is clear, so a Page counts what gets to it.
fn refuses_row(program: &Program, states: &mut [State], at: usize) -> bool {
    let state = &mut states[at];
    match &program.nodes[at] {
        Node::Row(_) | Node::Random(_) | Node::Prefix(_) | Node::Skip(_) | Node::Custom(_) => {
            state.refuses
        }
        Node::Keys { refuses_rows, .. } => *refuses_rows && state.refuses && state.count > 0,
        Node::SingleColumn { filter_if_missing, .. } if state.count == 0 => *filter_if_missing,
        Node::SingleColumn { .. } => state.refuses,
        Node::Page(rows) => {
            state.progress = state.progress.saturating_add(1);
            state.progress > *rows
        }
        Node::While(part) => {
            let refuses = refuses_row(program, states, *part);
            states[at].progress |= u64::from(refuses);
            refuses
        }
        Node::AllOf(parts) => parts.iter().any(|part| refuses_row(program, states, *part)),
        Node::OneOf(parts) => parts.iter().all(|part| refuses_row(program, states, *part)),
        _ => false,
    }
}
