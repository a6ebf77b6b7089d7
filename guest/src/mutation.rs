//! Writes, and what becomes of them.

use crate::Row;
use crate::wire::{Item, Wire, put_bytes, take_bytes};

/// What an [`Edit`] does. "Up to" includes the edit's timestamp, and is now if it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EditKind {
    /// Adds a version.
    #[default]
    Put,
    /// Removes the row's cells up to the timestamp.
    DeleteRow,
    /// Removes a family's cells up to the timestamp.
    DeleteFamily,
    /// Removes the cells of a family that have exactly the timestamp.
    DeleteFamilyVersion,
    /// Removes a column's versions up to the timestamp.
    DeleteColumn,
    /// Removes the version with exactly the timestamp, or the newest.
    DeleteVersion,
    /// Adds the value, a big-endian `i64`, to a counter.
    Increment,
    /// Adds the value to the end of a cell.
    Append,
}

impl EditKind {
    const ALL: [Self; 8] = [
        Self::Put,
        Self::DeleteRow,
        Self::DeleteFamily,
        Self::DeleteFamilyVersion,
        Self::DeleteColumn,
        Self::DeleteVersion,
        Self::Increment,
        Self::Append,
    ];
}

/// One step of a [`Mutation`]. Fields that its kind has no use for are empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edit<'a> {
    /// What it does.
    pub kind: EditKind,
    /// The family it does that to.
    pub family: &'a str,
    /// The column within the family.
    pub qualifier: &'a [u8],
    /// `None` leaves the timestamp to the server.
    pub timestamp: Option<u64>,
    /// Milliseconds after its timestamp at which the cell expires.
    pub ttl: Option<u64>,
    /// The bytes to put, add or append.
    pub value: &'a [u8],
}

/// What a write has survived when it is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// What its table says.
    #[default]
    OfTable,
    /// Nothing: it is not logged.
    SkipWal,
    /// Nothing yet: it is logged in the background.
    AsyncWal,
    /// The death of the server's process.
    SyncWal,
    /// A power cut.
    FsyncWal,
}

/// How a stored value must compare with that of a [`Condition`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    Equal = 3,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A test of a row, which a mutation can depend on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Condition {
    /// The one that the client gave, which a hook is not shown.
    Given,
    /// The column has no cell.
    Absent { family: String, qualifier: Vec<u8> },
    /// The column has a cell, and `newest operator value` is true.
    Compare { family: String, qualifier: Vec<u8>, operator: Operator, value: Vec<u8> },
}

/// Edits to one row that are applied in order, and together or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mutation {
    row: Vec<u8>,
    edits: Vec<u8>,
    /// What it must survive.
    pub durability: Durability,
    /// What must hold for it to apply.
    pub condition: Option<Condition>,
}

impl Mutation {
    /// Starts one for this row, with no edits yet.
    pub fn new(row: impl AsRef<[u8]>) -> Self {
        let row = row.as_ref().into();
        Self { row, edits: Vec::new(), durability: Durability::OfTable, condition: None }
    }

    /// The row key.
    pub fn row(&self) -> &[u8] {
        &self.row
    }

    /// The edits, in order.
    pub fn edits(&self) -> impl Iterator<Item = Edit<'_>> + Clone {
        Item::all(&self.edits).map(|Item { tag, family, qualifier, timestamp, ttl, value }| {
            let kind = EditKind::ALL[usize::from(tag)];
            Edit { kind, family, qualifier, timestamp, ttl, value }
        })
    }

    /// The same write, with these edits in place of its own.
    pub fn with_edits<'a>(&self, edits: impl IntoIterator<Item = Edit<'a>>) -> Self {
        let (durability, condition) = (self.durability, self.condition.clone());
        let mut changed = Self { durability, condition, ..Self::new(&self.row) };
        for edit in edits {
            changed.push(edit);
        }
        changed
    }

    /// Adds any kind of edit.
    pub fn push(&mut self, edit: Edit<'_>) -> &mut Self {
        let Edit { kind, family, qualifier, timestamp, ttl, value } = edit;
        Item { tag: kind as u8, family, qualifier, timestamp, ttl, value }.put(&mut self.edits);
        self
    }

    /// Sets a column, at the server's time.
    pub fn put(
        &mut self,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> &mut Self {
        let (qualifier, value) = (qualifier.as_ref(), value.as_ref());
        self.push(Edit { family, qualifier, value, ..Edit::default() })
    }

    /// Adds to a counter.
    pub fn increment(&mut self, family: &str, qualifier: impl AsRef<[u8]>, by: i64) -> &mut Self {
        let (kind, qualifier, value) = (EditKind::Increment, qualifier.as_ref(), &by.to_be_bytes());
        self.push(Edit { kind, family, qualifier, value, ..Edit::default() })
    }

    /// Removes every version of a column.
    pub fn delete_column(&mut self, family: &str, qualifier: impl AsRef<[u8]>) -> &mut Self {
        let (kind, qualifier) = (EditKind::DeleteColumn, qualifier.as_ref());
        self.push(Edit { kind, family, qualifier, ..Edit::default() })
    }

    /// Removes the whole row.
    pub fn delete_row(&mut self) -> &mut Self {
        self.push(Edit { kind: EditKind::DeleteRow, ..Edit::default() })
    }
}

/// What became of a [`Mutation`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// False if its condition did not hold.
    pub applied: bool,
    /// The new values of the columns that it incremented or appended to.
    pub row: Option<Row>,
}

impl Wire for Durability {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self as u8);
    }

    fn take(input: &mut &[u8]) -> Self {
        let all = [Self::OfTable, Self::SkipWal, Self::AsyncWal, Self::SyncWal, Self::FsyncWal];
        all[u64::take(input) as usize]
    }
}

impl Wire for Mutation {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(out, &self.row);
        put_bytes(out, &self.edits);
        self.durability.put(out);
        let (number, fields): (u8, &[&[u8]]) = match &self.condition {
            None => (0, &[]),
            Some(Condition::Given) => (1, &[]),
            Some(Condition::Absent { family, qualifier }) => (2, &[family.as_bytes(), qualifier]),
            Some(Condition::Compare { family, qualifier, operator, value }) => {
                (*operator as u8, &[family.as_bytes(), qualifier, value])
            }
        };
        out.push(number);
        fields.iter().for_each(|field| put_bytes(out, field));
    }

    fn take(input: &mut &[u8]) -> Self {
        Self {
            row: take_bytes(input).into(),
            edits: take_bytes(input).into(),
            durability: Wire::take(input),
            condition: bool::take(input).then_some(Condition::Given),
        }
    }
}

impl Wire for Outcome {
    fn put(&self, out: &mut Vec<u8>) {
        self.applied.put(out);
        self.row.put(out);
    }

    fn take(input: &mut &[u8]) -> Self {
        Self { applied: Wire::take(input), row: Wire::take(input) }
    }
}
