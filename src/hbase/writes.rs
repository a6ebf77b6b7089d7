//! HBase's puts, deletes, increments, appends and conditions, as mutations.

use bytes::Bytes;

use super::cells::{KeyValue, PUT};
use super::proto::{self, FamilyEdits};
use super::reads::{LATEST, check_attributes};
use super::{Exception, Result, filters};
use crate::model::limits::{self, MAX_ACTION, MAX_TIMESTAMP};
use crate::model::packed::{Item, Packed};
use crate::model::{CompareOp, Condition, Durability, EditKind, Error, Escaped, Mutation};

const APPEND: u64 = 0;
const INCREMENT: u64 = 1;
const DELETE: u64 = 3;

/// The kinds of cell that delete, in the order of their numbers within a message.
const DELETES: [(u8, EditKind); 4] = [
    (8, EditKind::DeleteVersion),
    (12, EditKind::DeleteColumn),
    (14, EditKind::DeleteFamily),
    (10, EditKind::DeleteFamilyVersion),
];

fn invalid(cause: impl Into<String>) -> Exception {
    Error::Invalid(cause.into()).into()
}

impl proto::Mutation {
    /// Whether it is an increment or an append.
    pub fn accumulates(&self) -> bool {
        matches!(self.kind, APPEND | INCREMENT)
    }

    pub fn wants_result(&self) -> bool {
        self.accumulates() && self.attribute(b"_rr_").is_none_or(|flag| flag != [0])
    }

    fn attribute(&self, name: &[u8]) -> Option<&[u8]> {
        self.attributes.iter().find(|it| it.name == name).map(|it| &it.value[..])
    }

    /// `block` has the cells, unless they are inline. `of_table` is the table's durability.
    pub fn translate(&self, mut block: &[u8], of_table: Durability) -> Result<Mutation> {
        check_attributes(&self.attributes)?;
        if self.time.range() != proto::TimeRange::default().range() {
            return Err(Exception::unsupported("a time range on an increment or append"));
        }
        let ttl = self.attribute(b"_ttl").and_then(<[u8]>::first_chunk);
        let ttl = ttl.map(|ttl| u64::from_be_bytes(*ttl)).filter(|ttl| *ttl < LATEST);
        let size = block.len() + self.families.iter().map(Bytes::len).sum::<usize>();
        let (mut row, mut edits) = (self.row.clone(), Vec::with_capacity(size));
        while !block.is_empty() {
            let cell = KeyValue::take(&mut block)?;
            if row.is_empty() {
                row = Bytes::copy_from_slice(cell.row);
            } else if cell.row != row {
                return Err(other_row(&row, cell.row));
            }
            self.edit(&cell, ttl)?.write(&mut edits);
        }
        for inline in self.families.iter().map(|message| FamilyEdits::of(message)) {
            for edit in inline.edits() {
                self.edit(&self.inline_cell(inline.family, edit)?, ttl)?.write(&mut edits);
                limits::check_size("the mutation", edits.len(), MAX_ACTION)?;
            }
        }
        if self.kind == DELETE && edits.is_empty() {
            let timestamp = self.timestamp.filter(|it| *it != LATEST);
            Item { tag: EditKind::DeleteRow as u8, timestamp, ..Item::default() }.write(&mut edits);
        }
        use Durability::*;
        let levels = [None, Some(SkipWal), Some(AsyncWal), Some(SyncWal), Some(FsyncWal)];
        let durability = match levels.get(self.durability as usize).copied().flatten() {
            // Java's `incrementColumnValue` asks for this level when its caller has named none.
            Some(SyncWal) if self.kind == INCREMENT => Some(of_table.max(SyncWal)),
            asked => asked,
        };
        Ok(Mutation { row, edits: Packed::from_written(edits), condition: None, durability })
    }

    fn inline_cell<'a>(
        &self,
        family: &'a [u8],
        edit: proto::InlineEdit<'a>,
    ) -> Result<KeyValue<'a>> {
        if !edit.tags.is_empty() {
            return Err(Exception::unsupported("tags on cells"));
        }
        let (delete, timestamp) = match self.kind {
            DELETE => (Some(edit.delete_kind.unwrap_or(0)), edit.timestamp),
            _ => (edit.delete_kind, edit.timestamp.or(self.timestamp)),
        };
        let kind = delete.map_or(PUT, |it| DELETES.get(it as usize).map_or(0, |it| it.0));
        let proto::InlineEdit { qualifier, value, .. } = edit;
        Ok(KeyValue {
            row: &[],
            family,
            qualifier,
            timestamp: timestamp.unwrap_or(LATEST),
            kind,
            value,
        })
    }

    fn edit<'a>(&self, cell: &KeyValue<'a>, ttl: Option<u64>) -> Result<Item<'a>> {
        limits::check_size("the name of a family", cell.family.len(), limits::MAX_NAME)?;
        let family = str::from_utf8(cell.family);
        let family = family.map_err(|_| invalid("the name of a family must be UTF-8"))?;
        let timestamp = Some(cell.timestamp).filter(|it| *it != LATEST);
        let item =
            Item { tag: 0, family, qualifier: cell.qualifier, timestamp, ttl, value: cell.value };
        let delete = DELETES.iter().find(|it| it.0 == cell.kind).map(|it| it.1);
        let (kind, item) = match (self.kind, delete) {
            (APPEND, _) => (EditKind::Append, Item { timestamp: None, ..item }),
            (INCREMENT, _) => (EditKind::Increment, Item { timestamp: None, ..item }),
            (_, Some(kind)) => {
                // In HBase, deleting the version "now" of a family deletes nothing, so this names a
                // version that no cell has.
                let never = (kind == EditKind::DeleteFamilyVersion).then_some(MAX_TIMESTAMP);
                (kind, Item { timestamp: timestamp.or(never), ttl: None, value: &[], ..item })
            }
            (kind, None) if kind != DELETE && cell.kind == PUT => (EditKind::Put, item),
            _ => return Err(invalid(format!("a cell of type {} does not belong here", cell.kind))),
        };
        Ok(Item { tag: kind as u8, ..item })
    }
}

fn other_row(row: &[u8], other: &[u8]) -> Exception {
    let (row, other) = (Escaped::brief(row), Escaped::brief(other));
    invalid(format!("a write to row '{row}' names row '{other}' too"))
}

impl proto::Condition {
    /// Makes the mutation depend on this condition.
    pub fn guard(&self, mutation: Mutation) -> Result<Mutation> {
        if self.row != mutation.row {
            return Err(other_row(&mutation.row, &self.row));
        }
        let mut condition = match &self.filter {
            Some(filter) => Condition::passes(&filters::filter(filter)?),
            None => self.comparison()?,
        };
        condition.query.time = self.time.range();
        Ok(mutation.when(condition))
    }

    fn comparison(&self) -> Result<Condition> {
        use CompareOp::*;
        let (family, operand) =
            (String::from_utf8_lossy(&self.family), filters::operand(&self.comparator)?);
        // Unlike a filter, a condition has the operand on the left.
        let operator = match filters::operator(self.operator)? {
            NotEqual => NotEqual,
            _ if operand.is_empty() => {
                return Ok(Condition::absent_or_empty(&family, &self.qualifier));
            }
            Less => Greater,
            LessOrEqual => GreaterOrEqual,
            GreaterOrEqual => LessOrEqual,
            Greater => Less,
            same @ (Equal | NoOp) => same,
        };
        Ok(Condition::compare(&family, &self.qualifier, operator, &operand))
    }
}
