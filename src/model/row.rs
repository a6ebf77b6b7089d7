//! The rows and cells that reads return.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::packed::{Item, Packed};
use super::{Error, Escaped, FromBytes, Result, Timestamp, ToBytes};

/// One version of one column, borrowed from its [`Row`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cell<'a> {
    /// The column family.
    pub family: &'a str,
    /// The column's name within its family.
    pub qualifier: &'a [u8],
    /// The version.
    pub timestamp: Timestamp,
    /// The stored bytes.
    pub value: &'a [u8],
}

impl Cell<'_> {
    /// The value as a number, text or boolean.
    pub fn get<T: FromBytes>(&self) -> Result<T> {
        T::from_bytes(self.value).map_err(|error| {
            Error::WrongType(format!("{}:{}: {error}", self.family, Escaped(self.qualifier)))
        })
    }

    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        self.write_with_ttl(None, out);
    }

    #[inline]
    pub(crate) fn write_with_ttl(&self, ttl: Option<u64>, out: &mut Vec<u8>) {
        let Self { family, qualifier, timestamp, value } = *self;
        Item { tag: 0, family, qualifier, timestamp: Some(timestamp), ttl, value }.write(out);
    }
}

impl fmt::Debug for Cell<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { family, qualifier, timestamp, value } = *self;
        write!(out, "{family}:{}@{timestamp}={:?}", Escaped(qualifier), Escaped(value))
    }
}

/// The cells read from one row: by family, then by qualifier, then newest first.
///
/// The getters search from the start, so go through a very wide row with [`Row::cells`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub(crate) key: Bytes,
    pub(crate) cells: Packed,
    pub(crate) partial: bool,
}

impl Row {
    /// A row of the given cells, which must be in order.
    pub fn new<'a>(key: impl ToBytes, cells: impl IntoIterator<Item = Cell<'a>>) -> Self {
        let mut packed = Vec::new();
        cells.into_iter().for_each(|cell| cell.write(&mut packed));
        Self { key: super::value::owned(key), cells: Packed::from_written(packed), partial: false }
    }

    /// The row key.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Every cell, in order.
    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> + Clone {
        self.cells_with_ttl().map(|(cell, _)| cell)
    }

    /// Every cell, with the TTL that it was [put with](super::Put::ttl), if any. A TTL counts from
    /// the cell's timestamp. Only the rows of gets and scans have TTLs.
    #[inline]
    pub fn cells_with_ttl(&self) -> impl Iterator<Item = (Cell<'_>, Option<Duration>)> + Clone {
        self.cells.iter().map(|Item { family, qualifier, timestamp, ttl, value, .. }| {
            let timestamp = timestamp.unwrap_or_default();
            (Cell { family, qualifier, timestamp, value }, ttl.map(Duration::from_millis))
        })
    }

    #[cfg(feature = "server")]
    pub(crate) fn has_ttls(&self) -> bool {
        self.cells.iter().any(|item| item.ttl.is_some())
    }

    /// Gives each cell the TTL that the same version has in `stored`.
    #[cfg(feature = "server")]
    pub(crate) fn take_ttls_of(&mut self, stored: &Self) {
        let ttls = stored.cells.iter().map(|it| ((it.family, it.qualifier, it.timestamp), it.ttl));
        let (ttls, mut packed) = (std::collections::HashMap::<_, _>::from_iter(ttls), Vec::new());
        for item in self.cells.iter() {
            let ttl = ttls.get(&(item.family, item.qualifier, item.timestamp)).copied().flatten();
            Item { ttl, ..item }.write(&mut packed);
        }
        self.cells = Packed::from_written(packed);
    }

    /// The versions of one column, newest first.
    pub fn versions(
        &self,
        family: &str,
        qualifier: impl ToBytes,
    ) -> impl Iterator<Item = Cell<'_>> {
        self.cells().filter(move |cell| {
            cell.family == family && cell.qualifier == qualifier.to_bytes().as_ref()
        })
    }

    /// The newest version of a column.
    pub fn cell(&self, family: &str, qualifier: impl ToBytes) -> Option<Cell<'_>> {
        self.versions(family, qualifier).next()
    }

    /// The bytes of the newest version of a column.
    pub fn value(&self, family: &str, qualifier: impl ToBytes) -> Option<&[u8]> {
        self.cell(family, qualifier).map(|cell| cell.value)
    }

    /// The newest version of a column as a number, text or boolean.
    pub fn get<T: FromBytes>(&self, family: &str, qualifier: impl ToBytes) -> Result<Option<T>> {
        self.cell(family, qualifier).map(|cell| cell.get()).transpose()
    }

    /// Whether more pieces of this row follow, in a scan made with [`pieces`](super::Scan::pieces).
    pub fn is_partial(&self) -> bool {
        self.partial
    }

    /// Roughly the row's size in memory and on the wire, in bytes.
    pub fn size(&self) -> usize {
        self.key.len() + self.cells.as_bytes().len()
    }
}

/// Rows are compared without their TTLs, as [`Cell`]s are.
impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.partial == other.partial && self.cells().eq(other.cells())
    }
}

impl Eq for Row {}

impl fmt::Debug for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} ", Escaped(&self.key))?;
        out.debug_list().entries(self.cells()).finish()
    }
}
