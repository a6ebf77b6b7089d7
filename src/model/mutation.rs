//! Writes. [`Put`], [`Delete`], [`Increment`] and [`Append`] all build one thing: a [`Mutation`],
//! which is a list of edits applied to one row, in order and atomically.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::limits::{self, MAX_ACTION, MAX_QUALIFIER, MAX_TIMESTAMP};
use super::packed::{Item, Packed};
use super::value::owned;
use super::{Condition, Durability, Error, Escaped, Result, Timestamp, ToBytes};

/// What an [`Edit`] does. "Up to" includes the edit's timestamp, and is now if it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EditKind {
    /// Adds a version.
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
    /// Adds the value, an `i64`, to a counter.
    Increment,
    /// Adds the value to the end of a cell.
    Append,
}

impl EditKind {
    /// In the order of their tags on the wire.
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edit<'a> {
    /// What the edit does.
    pub kind: EditKind,
    /// The family that it applies to.
    pub family: &'a str,
    /// The column within the family.
    pub qualifier: &'a [u8],
    /// `None` leaves the timestamp to the server.
    pub timestamp: Option<Timestamp>,
    /// Milliseconds after its timestamp at which the cell expires, whatever its family keeps.
    pub ttl: Option<u64>,
    /// The bytes to put, add or append.
    pub value: &'a [u8],
}

/// Edits to one row that are applied together or not at all. Cloning it is cheap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mutation {
    pub(crate) row: Bytes,
    pub(crate) edits: Packed,
    pub(crate) condition: Option<Box<Condition>>,
    pub(crate) durability: Option<Durability>,
}

impl Mutation {
    /// Joins writes to one row. Each sees the effect of those before it, and the strongest
    /// durability among them applies.
    pub fn all(parts: impl IntoIterator<Item = Mutation>) -> Result<Self> {
        let mut parts = parts.into_iter();
        let mut joined = parts.next().ok_or_else(no_edits)?;
        let mut edits = joined.edits.as_bytes().to_vec();
        for part in parts {
            if part.row != joined.row {
                return Err(Error::Invalid(format!(
                    "an atomic mutation has one row, but this names '{}' and '{}'",
                    Escaped(&joined.row),
                    Escaped(&part.row)
                )));
            }
            if part.condition.is_some() {
                return Err(Error::Invalid("put the condition on the joined mutation".into()));
            }
            // A part that names no durability gets its table's, which may be the strongest.
            joined.durability = match (joined.durability, part.durability) {
                (None, None) => None,
                (one, other) => Some(one.unwrap_or_default().max(other.unwrap_or_default())),
            };
            edits.extend_from_slice(part.edits.as_bytes());
        }
        Ok(Self { edits: Packed::from_written(edits), ..joined })
    }

    /// Makes the mutation apply only if the condition holds. This replaces any earlier condition.
    pub fn when(self, condition: Condition) -> Self {
        Self { condition: Some(Box::new(condition)), ..self }
    }

    /// The same write, with these edits in place of its own.
    pub fn with_edits<'a>(&self, edits: impl IntoIterator<Item = Edit<'a>>) -> Self {
        let mut packed = Vec::new();
        for Edit { kind, family, qualifier, timestamp, ttl, value } in edits {
            Item { tag: kind as u8, family, qualifier, timestamp, ttl, value }.write(&mut packed);
        }
        Self { edits: Packed::from_written(packed), ..self.clone() }
    }

    /// The condition that must hold for the mutation to apply.
    pub fn condition(&self) -> Option<&Condition> {
        self.condition.as_deref()
    }

    /// The row key.
    pub fn row(&self) -> &[u8] {
        &self.row
    }

    /// The edits, in order.
    pub fn edits(&self) -> impl Iterator<Item = Edit<'_>> + Clone {
        self.edits.iter().filter_map(|Item { tag, family, qualifier, timestamp, ttl, value }| {
            let kind = *EditKind::ALL.get(usize::from(tag))?;
            Some(Edit { kind, family, qualifier, timestamp, ttl, value })
        })
    }

    /// Roughly the mutation's size on the wire, in bytes.
    pub fn size(&self) -> usize {
        let condition = self.condition.as_ref().map_or(0, |condition| condition.size());
        self.row.len() + self.edits.as_bytes().len() + condition
    }

    /// Checks everything that does not depend on the table or the server's settings.
    pub fn validate(&self) -> Result<()> {
        limits::check_row_key(&self.row)?;
        limits::check_size("the mutation", self.size(), MAX_ACTION)?;
        self.condition.iter().try_for_each(|condition| condition.query.validate())?;
        if self.edits.as_bytes().is_empty() {
            return Err(no_edits());
        }
        for item in self.edits.iter() {
            limits::check_size("a qualifier", item.qualifier.len(), MAX_QUALIFIER)?;
            let problem = match EditKind::ALL.get(usize::from(item.tag)) {
                None => format!("{} is not a kind of edit", item.tag),
                Some(EditKind::Increment) if item.value.len() != 8 => {
                    "the amount of an increment must be 8 bytes".into()
                }
                Some(EditKind::DeleteFamilyVersion) if item.timestamp.is_none() => {
                    "deleting one version of a family needs a timestamp".into()
                }
                _ if item.timestamp > Some(MAX_TIMESTAMP) => {
                    format!("a timestamp cannot exceed {MAX_TIMESTAMP}")
                }
                _ => continue,
            };
            return Err(Error::Invalid(problem));
        }
        Ok(())
    }
}

fn no_edits() -> Error {
    Error::Invalid("the mutation names no column".into())
}

#[derive(Clone, Debug)]
struct Draft {
    row: Bytes,
    edits: Vec<u8>,
    ttl: Option<u64>,
    durability: Option<Durability>,
}

impl Draft {
    fn with(
        mut self,
        kind: EditKind,
        family: &str,
        qualifier: impl ToBytes,
        timestamp: Option<Timestamp>,
        value: impl ToBytes,
    ) -> Self {
        let (qualifier, value) = (qualifier.to_bytes(), value.to_bytes());
        let (qualifier, value) = (qualifier.as_ref(), value.as_ref());
        Item { tag: kind as u8, family, qualifier, timestamp, ttl: self.ttl, value }
            .write(&mut self.edits);
        self
    }

    fn with_ttl(self, ttl: Duration) -> Self {
        let (ttl, mut edits) = (Some(ttl.as_millis().try_into().unwrap_or(u64::MAX)), Vec::new());
        Packed::from_written(self.edits)
            .iter()
            .for_each(|item| Item { ttl, ..item }.write(&mut edits));
        Self { edits, ttl, ..self }
    }
}

macro_rules! builder {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name(Draft);

        impl $name {
            /// Starts a write to this row, with no columns yet.
            pub fn new(row: impl ToBytes) -> Self {
                Self(Draft { row: owned(row), edits: Vec::new(), ttl: None, durability: None })
            }

            /// Overrides the table's durability.
            pub fn durability(self, durability: Durability) -> Self {
                Self(Draft { durability: Some(durability), ..self.0 })
            }
        }

        impl From<$name> for Mutation {
            fn from($name(Draft { row, edits, durability, .. }): $name) -> Self {
                Self { row, edits: Packed::from_written(edits), condition: None, durability }
            }
        }

        impl From<$name> for super::Action {
            fn from(write: $name) -> Self {
                Self::Mutate(write.into())
            }
        }
    };
}

builder! {
    /// Adds versions to columns of one row.
    Put
}
builder! {
    /// Removes cells of one row: those that exist when it is applied, and none written later.
    /// [`Delete::row`] removes a whole row.
    Delete
}
builder! {
    /// Adds to counters of one row. A counter is 8 bytes, big-endian, and starts at 0.
    Increment
}
builder! {
    /// Extends values of one row. A missing cell counts as empty.
    Append
}

impl Put {
    /// Starts a put with room for this many bytes of cells.
    #[cfg(feature = "cli")]
    pub(crate) fn with_capacity(row: &str, bytes: usize) -> Self {
        Self(Draft { edits: Vec::with_capacity(bytes), ..Self::new(row).0 })
    }

    /// As [`Put::cell`] or [`Put::cell_at`], for a loop that cannot afford to move the put.
    #[cfg(feature = "cli")]
    #[inline]
    pub(crate) fn add(&mut self, family: &str, column: &str, at: Option<Timestamp>, value: &str) {
        let (tag, qualifier, value) = (EditKind::Put as u8, column.as_bytes(), value.as_bytes());
        Item { tag, family, qualifier, timestamp: at, ttl: self.0.ttl, value }
            .write(&mut self.0.edits);
    }

    /// As [`Put::add`], for a cell with a TTL of its own in milliseconds.
    #[cfg(feature = "cli")]
    pub(crate) fn add_expiring(
        &mut self,
        family: &str,
        qualifier: &[u8],
        timestamp: Option<Timestamp>,
        ttl: Option<u64>,
        value: &[u8],
    ) {
        let tag = EditKind::Put as u8;
        Item { tag, family, qualifier, timestamp, ttl, value }.write(&mut self.0.edits);
    }

    /// Makes each of its cells expire this long after its timestamp, or with its family's TTL if
    /// that is sooner. `MIN_VERSIONS` does not keep such a cell.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self(self.0.with_ttl(ttl))
    }

    /// Sets a column, at the server's time.
    pub fn cell(self, family: &str, qualifier: impl ToBytes, value: impl ToBytes) -> Self {
        Self(self.0.with(EditKind::Put, family, qualifier, None, value))
    }

    /// Sets the version of a column that has this timestamp.
    pub fn cell_at(
        self,
        family: &str,
        qualifier: impl ToBytes,
        timestamp: Timestamp,
        value: impl ToBytes,
    ) -> Self {
        Self(self.0.with(EditKind::Put, family, qualifier, Some(timestamp), value))
    }
}

impl Delete {
    /// Removes a whole row, up to now.
    pub fn row(row: impl ToBytes) -> Self {
        Self(Self::new(row).0.with(EditKind::DeleteRow, "", "", None, ""))
    }

    /// Removes the cells of a row whose timestamp is at most this.
    pub fn row_up_to(row: impl ToBytes, timestamp: Timestamp) -> Self {
        Self(Self::new(row).0.with(EditKind::DeleteRow, "", "", Some(timestamp), ""))
    }

    /// Removes a family, up to now.
    pub fn family(self, family: &str) -> Self {
        Self(self.0.with(EditKind::DeleteFamily, family, "", None, ""))
    }

    /// Removes the cells of a family whose timestamp is at most this.
    pub fn family_up_to(self, family: &str, timestamp: Timestamp) -> Self {
        Self(self.0.with(EditKind::DeleteFamily, family, "", Some(timestamp), ""))
    }

    /// Removes the cells of a family that have exactly this timestamp.
    pub fn family_version(self, family: &str, timestamp: Timestamp) -> Self {
        Self(self.0.with(EditKind::DeleteFamilyVersion, family, "", Some(timestamp), ""))
    }

    /// Removes every version of a column, up to now.
    pub fn column(self, family: &str, qualifier: impl ToBytes) -> Self {
        Self(self.0.with(EditKind::DeleteColumn, family, qualifier, None, ""))
    }

    /// Removes the versions of a column whose timestamp is at most this.
    pub fn column_up_to(self, family: &str, qualifier: impl ToBytes, timestamp: Timestamp) -> Self {
        Self(self.0.with(EditKind::DeleteColumn, family, qualifier, Some(timestamp), ""))
    }

    /// Removes the version of a column that has exactly this timestamp.
    pub fn version(self, family: &str, qualifier: impl ToBytes, timestamp: Timestamp) -> Self {
        Self(self.0.with(EditKind::DeleteVersion, family, qualifier, Some(timestamp), ""))
    }

    /// Removes the newest version of a column, so that the one before it shows.
    pub fn newest_version(self, family: &str, qualifier: impl ToBytes) -> Self {
        Self(self.0.with(EditKind::DeleteVersion, family, qualifier, None, ""))
    }
}

impl Increment {
    /// As [`Put::ttl`]. Without it, a counter keeps the TTL that it has.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self(self.0.with_ttl(ttl))
    }

    /// Adds an amount, which may be negative, to a column.
    pub fn column(self, family: &str, qualifier: impl ToBytes, amount: i64) -> Self {
        Self(self.0.with(EditKind::Increment, family, qualifier, None, amount))
    }
}

impl Append {
    /// As [`Put::ttl`]. Without it, a cell keeps the TTL that it has.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self(self.0.with_ttl(ttl))
    }

    /// Adds bytes to the end of a column's value.
    pub fn column(self, family: &str, qualifier: impl ToBytes, suffix: impl ToBytes) -> Self {
        Self(self.0.with(EditKind::Append, family, qualifier, None, suffix))
    }
}
