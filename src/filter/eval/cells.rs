//! The stage that filters each cell of a row, and says what the reader may skip after it.

use std::collections::HashSet;

use bytes::Bytes;

use super::program::{Column, Node, Program};
use super::rows::{Run, State, is_done};
use crate::model::{Cell, Result, Timestamp};

/// Numbers that identify a cell's family and column within its row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CellPosition {
    pub family: usize,
    pub column: u64,
}

/// A seek hint: where the next cell that could pass is. The variants go from nearest to farthest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Then {
    NextCell,
    NextColumn,
    /// At or after this qualifier of the same family.
    Qualifier(Bytes),
    NextFamily,
}

pub struct Verdict {
    pub passes: bool,
    pub then: Then,
}

const PASS: Verdict = Verdict { passes: true, then: Then::NextCell };

fn reject(then: Then) -> Verdict {
    Verdict { passes: false, then }
}

fn pass_or(passes: bool, then: Then) -> Verdict {
    if passes { PASS } else { reject(then) }
}

impl Verdict {
    /// Whether the cell passes with nothing skipped. Skip and WhileMatch count anything else as a
    /// rejection, even passing a cell while skipping its older versions.
    fn is_plain_pass(&self) -> bool {
        self.passes && matches!(self.then, Then::NextCell)
    }
}

impl Column {
    #[inline]
    pub fn holds(&self, cell: &Cell<'_>) -> bool {
        *self.qualifier == *cell.qualifier && *self.family == *cell.family.as_bytes()
    }
}

impl Run {
    #[inline]
    pub fn test_cell(&mut self, cell: &Cell<'_>, place: CellPosition) -> Result<Verdict> {
        let (program, states, dependent_timestamps) =
            (&*self.program, &mut self.states[..], &mut self.dependent_timestamps[..]);
        CellEvaluator {
            program,
            states,
            dependent_timestamps,
            customs: &mut self.customs,
            cell,
            place,
        }
        .verdict(program.root())
    }

    /// What KeyOnly filters return in place of the value of the cell that just passed: `None` keeps
    /// the value, `Some(None)` is an empty value, and `Some(Some(n))` is the length `n`.
    #[inline]
    pub fn substitute(&self, value_len: usize) -> Option<Option<u32>> {
        let mut shown = None;
        if self.program.changes_values {
            self.strip(self.program.root(), value_len, &mut shown);
        }
        shown
    }

    fn strip(&self, at: usize, value_len: usize, shown: &mut Option<Option<u32>>) {
        match &self.program.nodes[at] {
            Node::KeyOnly { length_as_value } => {
                let len = shown.map_or(value_len as u32, |it| if it.is_some() { 4 } else { 0 });
                *shown = Some(length_as_value.then_some(len));
            }
            Node::Skip(part) | Node::While(part) => self.strip(*part, value_len, shown),
            Node::AllOf(parts) => parts.iter().for_each(|part| self.strip(*part, value_len, shown)),
            Node::OneOf(parts) => {
                let passed = parts.iter().filter(|part| self.states[**part].included);
                passed.for_each(|part| self.strip(*part, value_len, shown));
            }
            _ => {}
        }
    }
}

/// Evaluates a filter's tree for one cell.
struct CellEvaluator<'a> {
    program: &'a Program,
    states: &'a mut [State],
    dependent_timestamps: &'a mut [HashSet<Timestamp>],
    customs: &'a mut [Box<dyn crate::filter::Judge>],
    cell: &'a Cell<'a>,
    place: CellPosition,
}

impl CellEvaluator<'_> {
    fn verdict(&mut self, at: usize) -> Result<Verdict> {
        let (cell, state) = (self.cell, &mut self.states[at]);
        Ok(match &self.program.nodes[at] {
            Node::Row(_) | Node::Random(_) | Node::Prefix(_) | Node::InclusiveStop(_) => {
                pass_or(!state.rejects, Then::NextFamily)
            }
            Node::Keys { .. } => {
                state.count = 1;
                pass_or(!state.rejects, Then::NextFamily)
            }
            Node::Custom(_) if state.rejects => reject(Then::NextFamily),
            Node::Custom(index) => pass_or(self.customs[*index].passes_cell(cell)?, Then::NextCell),
            Node::Page(_) | Node::KeyOnly { .. } => PASS,
            Node::Family(test) => pass_or(test.holds(cell.family.as_bytes())?, Then::NextFamily),
            Node::Qualifier(test) => pass_or(test.holds(cell.qualifier)?, Then::NextCell),
            Node::Value(test) => pass_or(test.holds(cell.value)?, Then::NextCell),
            Node::Dependent { column, .. } if !column.holds(cell) => PASS,
            Node::Dependent { drop_column, test, slot, .. } => {
                let holds = test.as_ref().map_or(Ok(true), |test| test.holds(cell.value))?;
                self.dependent_timestamps[*slot].extend(holds.then_some(cell.timestamp));
                pass_or(holds && !drop_column, Then::NextCell)
            }
            Node::ColumnValue(column, test) if column.holds(cell) => {
                state.count = 1;
                pass_or(test.holds(cell.value)?, Then::NextCell)
            }
            Node::ColumnValue(..) if state.count > 0 => reject(Then::NextFamily),
            Node::ColumnValue(..) => reject(Then::NextColumn),
            Node::SingleColumn { column, test, latest_only, .. } => {
                let is_open = state.count == 0 || (state.rejects && !latest_only);
                if is_open && column.holds(cell) {
                    (state.count, state.rejects) = (1, !test.holds(cell.value)?);
                }
                pass_or(!(state.rejects && *latest_only), Then::NextFamily)
            }
            Node::FirstKeyOnly => {
                pass_or(std::mem::replace(&mut state.count, 1) == 0, Then::NextFamily)
            }
            Node::UpToQualifier(_) if state.count > 0 => reject(Then::NextFamily),
            Node::UpToQualifier(qualifiers) => {
                state.count =
                    qualifiers.binary_search_by(|it| it[..].cmp(cell.qualifier)).is_ok().into();
                PASS
            }
            Node::Timestamps(timestamps) => match timestamps.binary_search(&cell.timestamp) {
                Ok(_) => PASS,
                Err(0) => reject(Then::NextColumn),
                Err(_) => reject(Then::NextCell),
            },
            Node::ColumnCount(limit) => {
                state.count += 1;
                Verdict { passes: state.count <= *limit, then: Then::NextColumn }
            }
            Node::Pagination { limit, offset, .. } if state.count >= offset + limit => {
                reject(Then::NextFamily)
            }
            Node::Pagination { from, .. } if state.count == 0 && *cell.qualifier < **from => {
                reject(Then::Qualifier(from.clone()))
            }
            Node::Pagination { offset, .. } => {
                state.count += 1;
                Verdict { passes: state.count > *offset, then: Then::NextColumn }
            }
            Node::Qualifiers(ranges) => {
                let after = ranges.partition_point(|range| range.start <= cell.qualifier);
                match (after.checked_sub(1), ranges.get(after)) {
                    (Some(last), _) if ranges[last].contains(cell.qualifier) => PASS,
                    (_, Some(next)) => reject(Then::Qualifier(next.start.clone())),
                    (_, None) => reject(Then::NextFamily),
                }
            }
            Node::Skip(part) => {
                let verdict = self.verdict(*part)?;
                self.states[at].rejects |= !verdict.is_plain_pass();
                verdict
            }
            Node::While(part) => {
                let verdict = self.verdict(*part)?;
                self.states[at].progress |= u64::from(!verdict.is_plain_pass());
                verdict
            }
            Node::AllOf(parts) => self.all_of(parts)?,
            Node::OneOf(parts) => self.one_of(parts)?,
        })
    }

    /// The parts after the first that rejects the cell do not see it, except to give a seek hint.
    fn all_of(&mut self, parts: &[usize]) -> Result<Verdict> {
        let mut joint = PASS;
        for &part in parts {
            let verdict = if !joint.passes && !self.program.nodes[part].gives_seek_hints() {
                continue;
            } else if is_done(self.program, self.states, part) {
                reject(Then::NextFamily)
            } else {
                self.verdict(part)?
            };
            let rejects_row =
                matches!(self.program.nodes[part], Node::Keys { .. }) && !verdict.passes;
            joint.then = match (joint.then, verdict.then) {
                _ if rejects_row => return Ok(reject(Then::NextFamily)),
                // HBase prefers a seek even to skipping the family, so other parts see more cells.
                (Then::NextFamily, seek @ Then::Qualifier(_)) if self.program.is_stateful => seek,
                (then, Then::Qualifier(qualifier)) => then.max(Then::Qualifier(qualifier)),
                (then, _) if !joint.passes && self.program.is_stateful => then,
                (then, other) => then.max(other),
            };
            joint.passes &= verdict.passes;
        }
        Ok(joint)
    }

    /// Each part sees just the cells that it would see alone.
    fn one_of(&mut self, parts: &[usize]) -> Result<Verdict> {
        let (mut passes, mut joint) = (false, None);
        for &part in parts {
            self.states[part].included = false;
            if is_done(self.program, self.states, part) {
                continue;
            }
            let skipping = self.states[part].skipping.take().filter(|(since, then)| match then {
                Then::NextCell => false,
                Then::NextColumn => *since == self.place,
                Then::Qualifier(next) => {
                    since.family == self.place.family && *self.cell.qualifier < **next
                }
                Then::NextFamily => since.family == self.place.family,
            });
            let verdict = match skipping {
                Some((_, then)) => reject(then),
                None => self.verdict(part)?,
            };
            self.states[part].included = verdict.passes;
            self.states[part].skipping = Some((self.place, verdict.then.clone()));
            passes |= verdict.passes;
            let is_seek = |then: &Then| matches!(then, Then::Qualifier(_));
            joint = Some(match joint {
                None => verdict.then,
                // HBase seeks only if every part asks to, which a part that counts cells notices.
                Some(then)
                    if self.program.is_stateful && is_seek(&then) != is_seek(&verdict.then) =>
                {
                    Then::NextCell
                }
                Some(then) => verdict.then.min(then),
            });
        }
        Ok(Verdict { passes, then: joint.unwrap_or(Then::NextCell) })
    }
}
