//! Works out what a mutation does to a row, without applying it.

mod versions;

use smallvec::SmallVec;

use crate::model::limits::{self, MAX_ACTION};
use crate::model::{
    Cell, Condition, Edit, EditKind, Error, Escaped, Mutation, Outcome, Row, Timestamp,
};
use crate::storage::entry::{self, Entry, Kind};
use crate::storage::memstore::RowState;
use crate::storage::read::{Access, FilteredReader, Reader, Selection, Step, View};

/// The circumstances of a mutation. Its row must not change until its effect is applied.
#[derive(Clone, Copy)]
pub struct Moment {
    /// The timestamp of edits that bring none.
    pub timestamp: Timestamp,
    /// The clock, by which cells expire.
    pub now: Timestamp,
    pub max_cell_size: usize,
    /// No put in the region that has a TTL of its own has a greater timestamp.
    pub newest_with_ttl: Option<Timestamp>,
}

/// What a mutation changes in its row, and what its sender is told.
pub struct Effect {
    pub changes: RowState,
    pub outcome: Outcome,
    /// As in [`Moment`], once the changes are applied.
    pub newest_with_ttl: Option<Timestamp>,
}

impl Effect {
    pub fn without_changes(outcome: Outcome) -> Self {
        Self { changes: RowState::default(), outcome, newest_with_ttl: None }
    }
}

/// The row's states that are ordered but not yet in the view, newest first.
pub type Unpublished = SmallVec<[RowState; 2]>;

/// Works out a mutation's effect. It reads nothing, and never asks for `unpublished`, unless the
/// mutation depends on the row.
pub fn evaluate(
    view: &View,
    unpublished: &dyn Fn() -> Unpublished,
    mutation: &Mutation,
    moment: Moment,
    access: &mut Access,
) -> Step<Effect> {
    let table = &view.region.table;
    // A bad mutation is refused even when its condition would fail.
    let mut count = 0;
    for edit in mutation.edits().filter(|edit| edit.kind != EditKind::DeleteRow) {
        table.family_index(edit.family)?;
        limits::check_size("a cell", edit.value.len(), moment.max_cell_size)?;
        count += 1;
    }
    let queued = Vec::with_capacity(MOST_QUEUED.min(count));
    let (key, changes) = (mutation.row(), RowState::default());
    let mut evaluation =
        Evaluation { view, unpublished, key, moment, access, changes, queued, queued_family: 0 };

    if let Some(condition) = &mutation.condition
        && !evaluation.meets(condition)?
    {
        return Ok(Effect::without_changes(Outcome { applied: false, row: None }));
    }

    let mut computed = Vec::new();
    let mut computed_bytes = 0;
    for edit in mutation.edits() {
        if let Some(Version { timestamp, value, .. }) = evaluation.apply(edit)? {
            computed_bytes += edit.family.len() + edit.qualifier.len() + value.len() + 24;
            limits::check_size("the result of the mutation", computed_bytes, MAX_ACTION)?;
            computed.push((edit, timestamp, value));
        }
    }
    evaluation.add_queued();

    // Of several results for one column, the last counts.
    computed.reverse();
    computed.sort_by_key(|(edit, ..)| (edit.family, edit.qualifier));
    computed.dedup_by_key(|(edit, ..)| (edit.family, edit.qualifier));
    let cells = computed.iter().map(|(Edit { family, qualifier, .. }, timestamp, value)| Cell {
        family,
        qualifier,
        timestamp: *timestamp,
        value,
    });
    let row = (!computed.is_empty()).then(|| Row::new(key, cells));
    let (outcome, newest_with_ttl) =
        (Outcome { applied: true, row }, evaluation.moment.newest_with_ttl);
    Ok(Effect { changes: evaluation.changes, outcome, newest_with_ttl })
}

struct Version {
    timestamp: Timestamp,
    value: Vec<u8>,
    ttl: Option<u64>,
}

impl Version {
    /// The version that a reader is on.
    fn at(reader: &Reader) -> Self {
        let Cell { timestamp, value, .. } = reader.cell();
        Self { timestamp, value: value.to_vec(), ttl: reader.rank_and_ttl().1 }
    }

    fn entry<'a>(&'a self, qualifier: &'a [u8]) -> Entry<'a> {
        Entry::put(qualifier, self.timestamp, &self.value, self.ttl)
    }
}

/// A mutation whose edits are being applied, one by one, to a private copy of its changes.
struct Evaluation<'a> {
    view: &'a View,
    unpublished: &'a dyn Fn() -> Unpublished,
    key: &'a [u8],
    moment: Moment,
    access: &'a mut Access,
    /// The changes that the mutation has made so far.
    changes: RowState,
    /// Entries of one family that are yet to join those changes, in the order of their edits.
    queued: Vec<Entry<'a>>,
    queued_family: usize,
}

impl<'a> Evaluation<'a> {
    /// Gives the new version if the edit is an increment or append.
    fn apply(&mut self, edit: Edit<'a>) -> Step<Option<Version>> {
        let Edit { qualifier, value, .. } = edit;
        let timestamp = edit.timestamp.unwrap_or(self.moment.timestamp);
        let table = &self.view.region.table;
        let family_tombstone = Entry::tombstone(Kind::FamilyTombstone, &[], timestamp);
        if edit.kind == EditKind::DeleteRow {
            (0..table.families.len()).for_each(|family| self.queue(family, family_tombstone));
            return Ok(None);
        }
        let family = table.family_index(edit.family)?;
        match edit.kind {
            EditKind::Put => {
                let put = Entry::put(qualifier, timestamp, value, edit.ttl);
                if versions::prepare_put(self, family, &put)? {
                    self.queue(family, put);
                }
            }
            EditKind::DeleteRow | EditKind::DeleteFamily => self.queue(family, family_tombstone),
            EditKind::DeleteColumn => {
                self.queue(family, Entry::tombstone(Kind::ColumnTombstone, qualifier, timestamp));
            }
            EditKind::DeleteVersion => {
                versions::delete_version(self, family, Some(qualifier), edit.timestamp)?
            }
            EditKind::DeleteFamilyVersion => {
                versions::delete_version(self, family, None, edit.timestamp)?
            }
            EditKind::Increment | EditKind::Append => return self.compute(family, edit).map(Some),
        }
        Ok(None)
    }

    fn compute(&mut self, family: usize, edit: Edit<'_>) -> Step<Version> {
        let stored = self.newest(family, edit.qualifier)?;
        // An older timestamp would leave the result beneath the cell that it replaces.
        let timestamp = self.moment.timestamp.max(stored.as_ref().map_or(0, |it| it.timestamp));
        let ttl = edit.ttl.or(stored.as_ref().and_then(|it| it.ttl));
        let value = match (edit.kind, stored.map(|it| it.value)) {
            (_, None) => edit.value.to_vec(),
            (EditKind::Increment, Some(counter)) => add(&counter, edit)?.into(),
            (_, Some(mut value)) => {
                let size = value.len() + edit.value.len();
                limits::check_size("the appended cell", size, self.moment.max_cell_size)?;
                value.extend_from_slice(edit.value);
                value
            }
        };
        let version = Version { timestamp, value, ttl };
        if versions::prepare_put(self, family, &version.entry(edit.qualifier))? {
            self.add(family, &[version.entry(edit.qualifier)]);
        }
        Ok(version)
    }

    fn meets(&mut self, condition: &Condition) -> Step<bool> {
        self.access.spend(READ_COST)?;
        let (newer, now) = ((self.unpublished)(), self.moment.now);
        let mut found =
            FilteredReader::row(self.view, self.key, &newer, &condition.query, now, *self.access)?;
        let holds = condition.holds(found.next_cell()?.map(|cell| cell.value));
        *self.access = *found.reader.access();
        Ok(holds)
    }

    fn newest(&mut self, family: usize, qualifier: &[u8]) -> Step<Option<Version>> {
        let mut reader = self.read(Selection::of_family(family, Some(qualifier), 1))?;
        let newest = reader.advance()?.then(|| Version::at(&reader));
        *self.access = *reader.access();
        Ok(newest)
    }

    fn read(&mut self, selection: Selection) -> Step<Reader> {
        self.add_queued();
        self.access.spend(READ_COST)?;
        let mut newer = (self.unpublished)();
        if !self.changes.is_empty() {
            newer.insert(0, self.changes.clone());
        }
        Reader::row(self.view, self.key, &newer, selection, self.moment.now, *self.access)
    }

    fn queue(&mut self, family: usize, entry: Entry<'a>) {
        if family != self.queued_family || self.queued.len() == MOST_QUEUED {
            self.add_queued();
            self.queued_family = family;
        }
        self.queued.push(entry);
    }

    fn add_queued(&mut self) {
        let mut queued = std::mem::take(&mut self.queued);
        entry::collapse(&mut queued);
        self.add(self.queued_family, &queued);
        queued.clear();
        self.queued = queued;
    }

    fn add(&mut self, family: usize, entries: &[Entry<'_>]) {
        if !entries.is_empty() {
            self.changes.add(&self.view.region.table.families[family], entries);
        }
    }
}

/// What starting a read counts as, in bytes gone through.
const READ_COST: usize = 1024;
/// Bounds the memory that a mutation of millions of tiny edits takes beyond its own size.
const MOST_QUEUED: usize = 64 << 10;

fn add(counter: &[u8], edit: Edit<'_>) -> Result<[u8; 8], Error> {
    let column = || format!("{}:{}", edit.family, Escaped::brief(edit.qualifier));
    let number = |bytes: &[u8]| {
        let not_counter = |_| Error::NotACounter { column: column(), len: bytes.len() as u64 };
        bytes.try_into().map(i64::from_be_bytes).map_err(not_counter)
    };
    let (value, amount) = (number(counter)?, number(edit.value)?);
    let overflow = || Error::Overflow { column: column(), value, amount };
    value.checked_add(amount).map(i64::to_be_bytes).ok_or_else(overflow)
}
