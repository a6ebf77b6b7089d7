//! The stage that judges each cell of a row, and says what the reader may skip after it.

use std::collections::HashSet;

use bytes::Bytes;

use super::program::{Column, Node, Program};
use super::rows::{Run, State, is_done};
use crate::model::{Cell, Result, Timestamp};

/// Tells the families and columns of a row apart, by number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub family: usize,
    pub column: u64,
}

/// Where the next cell of interest is, from the nearest to the farthest.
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

fn refuse(then: Then) -> Verdict {
    Verdict { passes: false, then }
}

fn pass_or(passes: bool, then: Then) -> Verdict {
    if passes { PASS } else { refuse(then) }
}

impl Verdict {
    /// To Skip and WhileMatch, passing a cell while skipping its older versions is a refusal too.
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
    pub fn judge(&mut self, cell: &Cell<'_>, place: Place) -> Result<Verdict> {
        let (program, states, stamps) =
            (&*self.program, &mut self.states[..], &mut self.stamps[..]);
        Judge { program, states, stamps, customs: &mut self.judges, cell, place }
            .verdict(program.root())
    }

    /// What stands for the value of the cell just passed, if not the value itself.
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

struct Judge<'a> {
    program: &'a Program,
    states: &'a mut [State],
    stamps: &'a mut [HashSet<Timestamp>],
    customs: &'a mut [Box<dyn crate::filter::Judge>],
    cell: &'a Cell<'a>,
    place: Place,
}

impl Judge<'_> {
    fn verdict(&mut self, at: usize) -> Result<Verdict> {
        let (cell, state) = (self.cell, &mut self.states[at]);
        Ok(match &self.program.nodes[at] {
            Node::Row(_) | Node::Random(_) | Node::Prefix(_) | Node::InclusiveStop(_) => {
                pass_or(!state.refuses, Then::NextFamily)
            }
            Node::Keys { .. } => {
                state.count = 1;
                pass_or(!state.refuses, Then::NextFamily)
            }
            Node::Custom(_) if state.refuses => refuse(Then::NextFamily),
            Node::Custom(judge) => pass_or(self.customs[*judge].passes_cell(cell)?, Then::NextCell),
            Node::Page(_) | Node::KeyOnly { .. } => PASS,
            Node::Family(test) => pass_or(test.holds(cell.family.as_bytes())?, Then::NextFamily),
            Node::Qualifier(test) => pass_or(test.holds(cell.qualifier)?, Then::NextCell),
            Node::Value(test) => pass_or(test.holds(cell.value)?, Then::NextCell),
            Node::Dependent { column, .. } if !column.holds(cell) => PASS,
            Node::Dependent { drop_column, test, slot, .. } => {
                let holds = test.as_ref().map_or(Ok(true), |test| test.holds(cell.value))?;
                self.stamps[*slot].extend(holds.then_some(cell.timestamp));
                pass_or(holds && !drop_column, Then::NextCell)
            }
            Node::ColumnValue(column, test) if column.holds(cell) => {
                state.count = 1;
                pass_or(test.holds(cell.value)?, Then::NextCell)
            }
            Node::ColumnValue(..) if state.count > 0 => refuse(Then::NextFamily),
            Node::ColumnValue(..) => refuse(Then::NextColumn),
            Node::SingleColumn { column, test, latest_only, .. } => {
                let is_open = state.count == 0 || (state.refuses && !latest_only);
                if is_open && column.holds(cell) {
                    (state.count, state.refuses) = (1, !test.holds(cell.value)?);
                }
                pass_or(!(state.refuses && *latest_only), Then::NextFamily)
            }
            Node::FirstKeyOnly => {
                pass_or(std::mem::replace(&mut state.count, 1) == 0, Then::NextFamily)
            }
            Node::UpToQualifier(_) if state.count > 0 => refuse(Then::NextFamily),
            Node::UpToQualifier(qualifiers) => {
                state.count =
                    qualifiers.binary_search_by(|it| it[..].cmp(cell.qualifier)).is_ok().into();
                PASS
            }
            Node::Timestamps(timestamps) => match timestamps.binary_search(&cell.timestamp) {
                Ok(_) => PASS,
                Err(0) => refuse(Then::NextColumn),
                Err(_) => refuse(Then::NextCell),
            },
            Node::ColumnCount(limit) => {
                state.count += 1;
                Verdict { passes: state.count <= *limit, then: Then::NextColumn }
            }
            Node::Pagination { limit, offset, .. } if state.count >= offset + limit => {
                refuse(Then::NextFamily)
            }
            Node::Pagination { from, .. } if state.count == 0 && *cell.qualifier < **from => {
                refuse(Then::Qualifier(from.clone()))
            }
            Node::Pagination { offset, .. } => {
                state.count += 1;
                Verdict { passes: state.count > *offset, then: Then::NextColumn }
            }
            Node::Qualifiers(ranges) => {
                let after = ranges.partition_point(|range| range.start <= cell.qualifier);
                match (after.checked_sub(1), ranges.get(after)) {
                    (Some(last), _) if ranges[last].contains(cell.qualifier) => PASS,
                    (_, Some(next)) => refuse(Then::Qualifier(next.start.clone())),
                    (_, None) => refuse(Then::NextFamily),
                }
            }
            Node::Skip(part) => {
                let verdict = self.verdict(*part)?;
                self.states[at].refuses |= !verdict.is_plain_pass();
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

    /// The parts after the first that refuses do not see the cell, except to say where to seek.
    fn all_of(&mut self, parts: &[usize]) -> Result<Verdict> {
        let mut joint = PASS;
        for &part in parts {
            let verdict = if !joint.passes && !self.program.nodes[part].hints() {
                continue;
            } else if is_done(self.program, self.states, part) {
                refuse(Then::NextFamily)
            } else {
                self.verdict(part)?
            };
            let refuses_row =
                matches!(self.program.nodes[part], Node::Keys { .. }) && !verdict.passes;
            joint.then = match (joint.then, verdict.then) {
                _ if refuses_row => return Ok(refuse(Then::NextFamily)),
                // HBase prefers a seek even to the end of the family, and others then see more.
                (Then::NextFamily, seek @ Then::Qualifier(_)) if self.program.has_memory => seek,
                (then, Then::Qualifier(qualifier)) => then.max(Then::Qualifier(qualifier)),
                (then, _) if !joint.passes && self.program.has_memory => then,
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
                Some((_, then)) => refuse(then),
                None => self.verdict(part)?,
            };
            self.states[part].included = verdict.passes;
            self.states[part].skipping = Some((self.place, verdict.then.clone()));
            passes |= verdict.passes;
            let is_seek = |then: &Then| matches!(then, Then::Qualifier(_));
            joint = Some(match joint {
                None => verdict.then,
                // HBase seeks only if every part does, which a part that counts cells can tell.
                Some(then)
                    if self.program.has_memory && is_seek(&then) != is_seek(&verdict.then) =>
                {
                    Then::NextCell
                }
                Some(then) => verdict.then.min(then),
            });
        }
        Ok(Verdict { passes, then: joint.unwrap_or(Then::NextCell) })
    }
}
