//! The two points at which a write can leave the pipeline for coprocessors.
//!
//! Before it is evaluated, observers may change, answer or refuse it. After it is evaluated and
//! before it is logged, the log's observers see its edits, and its index entries are made. The write
//! holds its row both times.

use super::queue::Write;
use crate::model::spec::TableSpec;
use crate::model::{Durability, Edit, EditKind, Mutation, Outcome, Result};
use crate::storage::entry::{self, Entry, Kind};
use crate::storage::memstore::RowState;
use crate::storage::write::evaluate::Effect;

/// What a region's coprocessors observe.
#[derive(Clone, Copy, Default)]
pub struct Observed {
    pub writes: bool,
    pub log: bool,
}

/// A write that comes back from a hook, with the hook's verdict.
pub enum HookReturn {
    BeforeWrite(Write, Result<WriteVerdict>),
    BeforeLog(EvaluatedWrite, Result<LogVerdict>),
}

pub enum WriteVerdict {
    /// This mutation, which has the same row, is to be evaluated.
    Proceed(Mutation),
    /// Nothing is to change, and this is the outcome.
    Answer(Outcome),
}

pub struct LogVerdict {
    /// If this is false, the write succeeds and changes nothing.
    pub proceeds: bool,
    pub durability: Durability,
}

/// A write whose effect is known, and has yet to join a group.
pub struct EvaluatedWrite {
    pub(super) write: Write,
    pub(super) effect: Effect,
    pub logged: LoggedEdits,
}

impl EvaluatedWrite {
    pub(super) fn memory(&self) -> usize {
        self.effect.changes.memory() + self.logged.edits.size()
    }
}

/// What a write adds to the log, as puts and deletes with timestamps.
#[derive(Clone)]
pub struct LoggedEdits {
    pub edits: Mutation,
    pub durability: Durability,
}

impl LoggedEdits {
    /// The edits that hooks must see before these changes are logged: all of them if the log is
    /// observed, and otherwise the puts to indexed columns. `None` if there is no such edit.
    pub(super) fn for_hooks(
        mutation: &Mutation,
        changes: &RowState,
        table: &TableSpec,
        observed: Observed,
    ) -> Option<Self> {
        if !observed.log && table.indexes.is_empty() {
            return None;
        }
        let is_indexed = |edit: &Edit| {
            edit.kind == EditKind::Put && table.index_on(edit.family, edit.qualifier).is_some()
        };
        let wanted = as_edits(changes, table).filter(|edit| observed.log || is_indexed(edit));
        let mut edits = mutation.with_edits(wanted);
        (edits.condition, edits.durability) = (None, None);
        let has_edits = edits.edits().next().is_some();
        let durability = mutation.durability.unwrap_or(table.durability);
        has_edits.then_some(Self { edits, durability })
    }
}

/// The changes to a row, as edits that would make them.
fn as_edits<'a>(changes: &'a RowState, table: &'a TableSpec) -> impl Iterator<Item = Edit<'a>> {
    let mut entries = Vec::new();
    for (id, tree) in changes.families() {
        let Some(family) = table.family_by_id(*id) else { continue };
        let name = &family.schema.name[..];
        tree.for_each_run(&mut |run| entries.extend(entry::entries(run).map(|it| (name, it))));
    }
    entries.into_iter().map(|(family, Entry { kind, qualifier, timestamp, value, ttl })| {
        let kind = match kind {
            Kind::FamilyTombstone => EditKind::DeleteFamily,
            Kind::ColumnTombstone => EditKind::DeleteColumn,
            Kind::VersionTombstone => EditKind::DeleteVersion,
            Kind::Put => EditKind::Put,
        };
        Edit { kind, family, qualifier, timestamp: Some(timestamp), ttl, value }
    })
}
