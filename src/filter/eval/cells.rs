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
pub enum SeekHint {
    NextCell,
    NextColumn,
    /// At or after this qualifier of the same family.
    Qualifier(Bytes),
    NextFamily,
}

pub struct Verdict {
    pub passes: bool,
    pub then: SeekHint,
}

/// What a read returns as the value of a cell.
#[derive(Clone, Copy)]
pub enum ShownValue {
    Whole,
    Empty,
    /// This length, in four bytes.
    Length(u32),
}

const PASS: Verdict = Verdict { passes: true, then: SeekHint::NextCell };

fn reject(then: SeekHint) -> Verdict {
    Verdict { passes: false, then }
}

fn pass_or(passes: bool, then: SeekHint) -> Verdict {
    if passes { PASS } else { reject(then) }
}

impl Verdict {
    /// Whether the cell passes with nothing skipped. Skip and WhileMatch count anything else as a
    /// rejection, even passing a cell while skipping its older versions.
    fn is_plain_pass(&self) -> bool {
        self.passes && matches!(self.then, SeekHint::NextCell)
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

    /// What KeyOnly filters leave of the value of the cell that has just passed.
    #[inline]
    pub fn shown_value(&self, value_len: usize) -> ShownValue {
        let mut shown = ShownValue::Whole;
        if self.program.changes_values {
            self.strip(self.program.root(), value_len, &mut shown);
        }
        shown
    }

    fn strip(&self, at: usize, value_len: usize, shown: &mut ShownValue) {
        match &self.program.nodes[at] {
            Node::KeyOnly { length_as_value } => {
                let len = match shown {
                    ShownValue::Whole => value_len as u32,
                    ShownValue::Empty => 0,
                    ShownValue::Length(_) => size_of::<u32>() as u32,
                };
                *shown = if *length_as_value { ShownValue::Length(len) } else { ShownValue::Empty };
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
                pass_or(!state.rejects, SeekHint::NextFamily)
            }
            Node::Keys { .. } => {
                state.count = 1;
                pass_or(!state.rejects, SeekHint::NextFamily)
            }
            Node::Custom(_) if state.rejects => reject(SeekHint::NextFamily),
            Node::Custom(index) => {
                pass_or(self.customs[*index].passes_cell(cell)?, SeekHint::NextCell)
            }
            Node::Page(_) | Node::KeyOnly { .. } => PASS,
            Node::Family(test) => {
                pass_or(test.holds(cell.family.as_bytes())?, SeekHint::NextFamily)
            }
            Node::Qualifier(test) => pass_or(test.holds(cell.qualifier)?, SeekHint::NextCell),
            Node::Value(test) => pass_or(test.holds(cell.value)?, SeekHint::NextCell),
            Node::Dependent { column, .. } if !column.holds(cell) => PASS,
            Node::Dependent { drop_column, test, slot, .. } => {
                let holds = test.as_ref().map_or(Ok(true), |test| test.holds(cell.value))?;
                self.dependent_timestamps[*slot].extend(holds.then_some(cell.timestamp));
                pass_or(holds && !drop_column, SeekHint::NextCell)
            }
            Node::ColumnValue(column, test) if column.holds(cell) => {
                state.count = 1;
                pass_or(test.holds(cell.value)?, SeekHint::NextCell)
            }
            Node::ColumnValue(..) if state.count > 0 => reject(SeekHint::NextFamily),
            Node::ColumnValue(..) => reject(SeekHint::NextColumn),
            Node::SingleColumn { column, test, latest_only, .. } => {
                let is_open = state.count == 0 || (state.rejects && !latest_only);
                if is_open && column.holds(cell) {
                    (state.count, state.rejects) = (1, !test.holds(cell.value)?);
                }
                pass_or(!(state.rejects && *latest_only), SeekHint::NextFamily)
            }
            Node::FirstKeyOnly => {
                pass_or(std::mem::replace(&mut state.count, 1) == 0, SeekHint::NextFamily)
            }
            Node::UpToQualifier(_) if state.count > 0 => reject(SeekHint::NextFamily),
            Node::UpToQualifier(qualifiers) => {
                state.count =
                    qualifiers.binary_search_by(|it| it[..].cmp(cell.qualifier)).is_ok().into();
                PASS
            }
            Node::Timestamps(timestamps) => match timestamps.binary_search(&cell.timestamp) {
                Ok(_) => PASS,
                Err(0) => reject(SeekHint::NextColumn),
                Err(_) => reject(SeekHint::NextCell),
            },
            Node::ColumnCount(limit) => {
                state.count += 1;
                Verdict { passes: state.count <= *limit, then: SeekHint::NextColumn }
            }
            Node::Pagination { limit, offset, .. } if state.count >= offset + limit => {
                reject(SeekHint::NextFamily)
            }
            Node::Pagination { from, .. } if state.count == 0 && *cell.qualifier < **from => {
                reject(SeekHint::Qualifier(from.clone()))
            }
            Node::Pagination { offset, .. } => {
                state.count += 1;
                Verdict { passes: state.count > *offset, then: SeekHint::NextColumn }
            }
            Node::Qualifiers(ranges) => {
                let after = ranges.partition_point(|range| range.start <= cell.qualifier);
                match (after.checked_sub(1), ranges.get(after)) {
                    (Some(last), _) if ranges[last].contains(cell.qualifier) => PASS,
                    (_, Some(next)) => reject(SeekHint::Qualifier(next.start.clone())),
                    (_, None) => reject(SeekHint::NextFamily),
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
                reject(SeekHint::NextFamily)
            } else {
                self.verdict(part)?
            };
            let rejects_row =
                matches!(self.program.nodes[part], Node::Keys { .. }) && !verdict.passes;
            joint.then = match (joint.then, verdict.then) {
                _ if rejects_row => return Ok(reject(SeekHint::NextFamily)),
                // HBase prefers a seek even to skipping the family, so other parts see more cells.
                (SeekHint::NextFamily, seek @ SeekHint::Qualifier(_))
                    if self.program.is_stateful =>
                {
                    seek
                }
                (then, SeekHint::Qualifier(qualifier)) => then.max(SeekHint::Qualifier(qualifier)),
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
                SeekHint::NextCell => false,
                SeekHint::NextColumn => *since == self.place,
                SeekHint::Qualifier(next) => {
                    since.family == self.place.family && *self.cell.qualifier < **next
                }
                SeekHint::NextFamily => since.family == self.place.family,
            });
            let verdict = match skipping {
                Some((_, then)) => reject(then),
                None => self.verdict(part)?,
            };
            self.states[part].included = verdict.passes;
            self.states[part].skipping = Some((self.place, verdict.then.clone()));
            passes |= verdict.passes;
            let is_seek = |then: &SeekHint| matches!(then, SeekHint::Qualifier(_));
            joint = Some(match joint {
                None => verdict.then,
                // HBase seeks only if every part asks to, which a part that counts cells notices.
                Some(then)
                    if self.program.is_stateful && is_seek(&then) != is_seek(&verdict.then) =>
                {
                    SeekHint::NextCell
                }
                Some(then) => verdict.then.min(then),
            });
        }
        Ok(Verdict { passes, then: joint.unwrap_or(SeekHint::NextCell) })
    }
}
