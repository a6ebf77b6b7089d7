//! The state of a filter during one read, and the stages before and after a row's cells.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::cells::{CellPosition, SeekHint};
use super::program::{Node, Program};
use crate::filter::{CustomFilters, Judge, no_such};
use crate::model::{Cell, Result, Timestamp};
use crate::runtime::random;

/// What one part of a filter remembers. Only `progress` outlasts the current row.
#[derive(Clone, Default)]
pub(super) struct State {
    /// The rows that a Page has counted, or 1 once another part is done for the whole scan.
    pub progress: u64,
    /// Whether this part rejects the current row.
    pub rejects: bool,
    /// The cells or columns of the current row that this part has seen.
    pub count: u64,
    /// In a one-of list, whether this part passed the last cell.
    pub included: bool,
    /// In a one-of list, this part's last seek hint and the cell at which it gave that.
    pub skipping: Option<(CellPosition, SeekHint)>,
}

/// The state of a filter during one get, or one page of a scan.
pub struct Run {
    pub program: Arc<Program>,
    reverse: bool,
    pub(super) states: Vec<State>,
    /// During the first pass over a row, the states before its first cell. During the second, the
    /// states at the end of the first.
    saved: Vec<State>,
    is_second_pass: bool,
    /// Each part's progress before the current row.
    before_row: Vec<u64>,
    /// For each dependent-column filter, the timestamps that its column has in this row.
    pub(super) dependent_timestamps: Vec<HashSet<Timestamp>>,
    /// The timestamps of the cells that have passed so far. It is only kept for dependent-column
    /// filters.
    passed_timestamps: HashSet<Timestamp>,
    has_passed_cell: bool,
    pub(super) customs: Vec<Box<dyn Judge>>,
}

impl Run {
    /// Resumes from the [`Run::progress`] of an earlier page, or starts afresh if that is empty.
    pub fn new(
        program: Arc<Program>,
        reverse: bool,
        progress: &[u64],
        filters: Option<&dyn CustomFilters>,
    ) -> Result<Self> {
        let start = |(name, argument): &(String, _)| {
            filters.ok_or_else(|| no_such("filter", name))?.start(name, argument as &Bytes)
        };
        let customs = program.customs.iter().map(start).collect::<Result<_>>()?;
        let state =
            |at| State { progress: progress.get(at).copied().unwrap_or(0), ..State::default() };
        Ok(Self {
            states: (0..program.nodes.len()).map(state).collect(),
            saved: Vec::new(),
            is_second_pass: false,
            before_row: Vec::new(),
            dependent_timestamps: vec![HashSet::new(); program.slots],
            passed_timestamps: HashSet::new(),
            has_passed_cell: false,
            customs,
            program,
            reverse,
        })
    }

    fn lasting_states(&self) -> &[State] {
        if self.is_second_pass { &self.saved } else { &self.states }
    }

    /// The state that a scan needs in order to resume after the current row.
    pub fn progress(&self) -> Vec<u64> {
        trimmed(self.lasting_states().iter().map(|state| state.progress))
    }

    /// The state that a scan needs in order to read the current row again.
    pub fn progress_before_row(&self) -> Vec<u64> {
        trimmed(self.before_row.iter().copied())
    }

    /// Whether no later row can pass.
    pub fn is_finished(&self) -> bool {
        is_done(&self.program, self.lasting_states(), self.program.root())
    }

    /// Whether no further cell of this row can pass.
    #[inline]
    pub fn is_finished_within_row(&self) -> bool {
        self.program.needs_two_passes && is_done(&self.program, &self.states, self.program.root())
    }

    /// Whether a row takes two passes: one that ends with [`Run::end_row`], and one that returns
    /// its cells.
    pub fn tests_whole_rows(&self) -> bool {
        self.program.needs_two_passes
    }

    /// Starts a row, and says whether its key allows it to pass.
    pub fn start_row(&mut self, key: &[u8]) -> Result<bool> {
        if std::mem::take(&mut self.is_second_pass) {
            std::mem::swap(&mut self.states, &mut self.saved);
        }
        self.before_row.clear();
        for (state, node) in self.states.iter_mut().zip(&self.program.nodes) {
            self.before_row.push(state.progress);
            let rejects = match node {
                // As in HBase, it rejects until it sees the key, which in a Skip it never does.
                Node::Prefix(_) => true,
                Node::Keys { bounds, .. } => !bounds.admits(key),
                Node::Custom(index) => !self.customs[*index].passes_key(key)?,
                _ => false,
            };
            *state = State { progress: state.progress, rejects, ..State::default() };
        }
        self.dependent_timestamps.iter_mut().for_each(HashSet::clear);
        self.passed_timestamps.clear();
        self.has_passed_cell = false;
        let (program, reverse) = (&*self.program, self.reverse);
        if rejects_key(program, &mut self.states, program.root(), key, reverse)? {
            return Ok(false);
        }
        if program.needs_two_passes {
            self.saved.clone_from(&self.states);
        }
        Ok(true)
    }

    fn is_excluded(&self, cell: &Cell<'_>) -> bool {
        self.program.excluded.iter().any(|column| column.holds(cell))
    }

    fn has_dependencies(&self, timestamp: Timestamp) -> bool {
        self.program
            .dependencies
            .iter()
            .all(|slot| self.dependent_timestamps[*slot].contains(&timestamp))
    }

    /// Records a cell that passed in the first pass over its row.
    #[inline]
    pub fn note_passed(&mut self, cell: &Cell<'_>) {
        if self.is_excluded(cell) {
            return;
        }
        if self.program.dependencies.is_empty() {
            self.has_passed_cell = true;
        } else {
            self.passed_timestamps.insert(cell.timestamp);
        }
    }

    /// Whether a cell that passed in the second pass stays in its row.
    #[inline]
    pub fn keeps(&self, cell: &Cell<'_>) -> bool {
        !self.is_excluded(cell) && self.has_dependencies(cell.timestamp)
    }

    /// Ends the first pass. Says whether the row passes, and if so rewinds the state for the
    /// second.
    pub fn end_row(&mut self) -> bool {
        let has_cells = self.has_passed_cell
            || self.passed_timestamps.iter().any(|it| self.has_dependencies(*it));
        let program = &*self.program;
        self.is_second_pass = has_cells && !rejects_row(program, &mut self.states, program.root());
        if self.is_second_pass {
            std::mem::swap(&mut self.states, &mut self.saved);
        }
        self.is_second_pass
    }
}

/// Collects the progress without its trailing zeros, so that it is empty for most filters.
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

fn rejects_key(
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
    let rejects = match &program.nodes[at] {
        Node::Row(test) => !test.holds(key)?,
        Node::Custom(_) => states[at].rejects,
        Node::Random(chance) => random::rng().f32() >= *chance || chance.is_nan(),
        Node::Prefix(prefix) => {
            let rejects = !key.starts_with(prefix);
            states[at].progress = (rejects && key.len() >= prefix.len() && is_past(prefix)).into();
            rejects
        }
        Node::InclusiveStop(last) => {
            states[at].progress = is_past(last).into();
            is_past(last)
        }
        Node::While(part) => {
            let rejects = rejects_key(program, states, *part, key, reverse)?;
            states[at].progress = rejects.into();
            return Ok(rejects);
        }
        // Every part is shown the key, since each needs it for its cells.
        Node::AllOf(parts) => {
            let mut rejects = false;
            for &part in parts {
                rejects |= rejects_key(program, states, part, key, reverse)?;
            }
            // HBase goes on to the cells if a part might know where to seek.
            return Ok(rejects && !parts.iter().any(|part| program.nodes[*part].gives_seek_hints()));
        }
        Node::OneOf(parts) => {
            let mut rejects = true;
            for &part in parts {
                rejects &= rejects_key(program, states, part, key, reverse)?;
            }
            return Ok(rejects);
        }
        _ => return Ok(false),
    };
    states[at].rejects = rejects;
    Ok(rejects)
}

/// A list asks its parts only until the answer is clear, so a Page counts only the rows that reach
/// it.
fn rejects_row(program: &Program, states: &mut [State], at: usize) -> bool {
    let state = &mut states[at];
    match &program.nodes[at] {
        Node::Row(_) | Node::Random(_) | Node::Prefix(_) | Node::Skip(_) | Node::Custom(_) => {
            state.rejects
        }
        Node::Keys { rejects_rows, .. } => *rejects_rows && state.rejects && state.count > 0,
        Node::SingleColumn { filter_if_missing, .. } if state.count == 0 => *filter_if_missing,
        Node::SingleColumn { .. } => state.rejects,
        Node::Page(rows) => {
            state.progress = state.progress.saturating_add(1);
            state.progress > *rows
        }
        Node::While(part) => {
            let rejects = rejects_row(program, states, *part);
            states[at].progress |= u64::from(rejects);
            rejects
        }
        Node::AllOf(parts) => parts.iter().any(|part| rejects_row(program, states, *part)),
        Node::OneOf(parts) => parts.iter().all(|part| rejects_row(program, states, *part)),
        _ => false,
    }
}
