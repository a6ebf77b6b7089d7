//! The entries of a secondary index, which is a table of its own.
//!
//! An entry says that a row *may* have a value. It is written before the row is, and is checked
//! against the row when it is read, so only a missing entry could make an answer wrong.

use std::fmt::Write;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Cell, KeyRange};

/// The one family of an index.
#[cfg(feature = "server")]
pub const FAMILY: &str = "i";
/// Only this many bytes of a value are indexed, so longer values that start alike share a prefix.
const VALUE_BYTES: usize = 1 << 10;
/// An entry's key holds this many bytes of the row's key. The rest is the entry's qualifier.
#[cfg(feature = "server")]
const ROW_BYTES: usize = super::limits::MAX_ROW_KEY / 2;

/// A column that has an index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IndexInfo {
    /// The column's family.
    pub family: String,
    /// The column's name within it.
    pub qualifier: Bytes,
    /// The table that holds its entries, which can be split, flushed and compacted like any other.
    pub table: String,
    /// False while the index is being built or dropped.
    pub is_ready: bool,
}

/// The name of the table that holds an index's entries. It has a `#`, which no user's table can.
pub fn table_name(table: &str, family: &str, qualifier: &[u8]) -> String {
    let mut name = format!("{table}#");
    for (index, part) in [family.as_bytes(), qualifier].into_iter().enumerate() {
        name.push_str(["", "."][index]);
        for &byte in part {
            let _ = match byte.is_ascii_alphanumeric() || byte == b'_' {
                true => name.write_char(byte.into()),
                false => write!(name, "%{byte:02X}"),
            };
        }
    }
    name
}

/// The prefix of the keys of all entries for this value. Prefixes sort as their values do.
pub fn prefix(value: &[u8]) -> Vec<u8> {
    let mut prefix = Vec::new();
    for &byte in &value[..value.len().min(VALUE_BYTES)] {
        prefix.extend([byte].into_iter().chain((byte == 0).then_some(0xFF)));
    }
    prefix.extend([0, 0]);
    prefix
}

/// The row key and the qualifier of the entry which says that `row` has `value`.
#[cfg(feature = "server")]
pub fn entry_key<'a>(value: &[u8], row: &'a [u8]) -> (Vec<u8>, &'a [u8]) {
    let (head, tail) = row.split_at(row.len().min(ROW_BYTES));
    ([&prefix(value), head].concat(), tail)
}

/// Splits an entry into the [`prefix`] of its value and the key of the row that it points to.
pub fn parse<'a>(key: &'a [u8], cell: &Cell<'_>) -> Option<(&'a [u8], Vec<u8>)> {
    let (prefix, head) = key.split_at(key.array_windows().position(|pair| *pair == [0, 0])? + 2);
    Some((prefix, [head, cell.qualifier].concat()))
}

/// The range of entry keys that covers this range of values.
pub fn keys_of(values: &KeyRange) -> KeyRange {
    let end = values.end.as_ref().and_then(|end| match end.len() > VALUE_BYTES {
        true => KeyRange::prefix(prefix(end)).end,
        false => Some(prefix(end).into()),
    });
    KeyRange { start: prefix(&values.start).into(), end }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexedColumn {
    pub table: String,
    pub family: String,
    pub qualifier: Bytes,
}
