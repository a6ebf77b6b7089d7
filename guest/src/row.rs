//! Rows and their cells.

use std::cmp::Reverse;

use crate::wire::{Item, Wire, put_bytes, take_bytes};

/// One version of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    /// The column family.
    pub family: &'a str,
    /// The column's name within its family.
    pub qualifier: &'a [u8],
    /// The version.
    pub timestamp: u64,
    /// The stored bytes.
    pub value: &'a [u8],
}

impl<'a> Cell<'a> {
    pub(crate) fn of(Item { family, qualifier, timestamp, value, .. }: Item<'a>) -> Self {
        Self { family, qualifier, timestamp: timestamp.unwrap_or_default(), value }
    }
}

/// The cells read from one row: by family, then by qualifier, then newest first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    key: Vec<u8>,
    cells: Vec<u8>,
}

impl Row {
    /// A row of these cells, which it puts in order.
    pub fn new<'a>(key: impl AsRef<[u8]>, cells: impl IntoIterator<Item = Cell<'a>>) -> Self {
        let (mut cells, mut packed): (Vec<_>, _) = (cells.into_iter().collect(), Vec::new());
        cells.sort_by_key(|cell| (cell.family, cell.qualifier, Reverse(cell.timestamp)));
        for Cell { family, qualifier, timestamp, value } in cells {
            Item { family, qualifier, timestamp: Some(timestamp), value, ..Item::default() }
                .put(&mut packed);
        }
        Self { key: key.as_ref().into(), cells: packed }
    }

    /// The row key.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Every cell, in order.
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> + Clone {
        Item::all(&self.cells).map(Cell::of)
    }

    /// The newest version of a column.
    pub fn value(&self, family: &str, qualifier: impl AsRef<[u8]>) -> Option<&[u8]> {
        let found =
            self.cells().find(|it| it.family == family && it.qualifier == qualifier.as_ref());
        found.map(|cell| cell.value)
    }

    /// Keeps only some cells.
    pub fn retain(&mut self, keeps: impl FnMut(&Cell<'_>) -> bool) {
        *self = Self::new(&self.key, self.cells().filter(keeps));
    }
}

impl Wire for Row {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(out, &self.key);
        put_bytes(out, &self.cells);
    }

    fn take(input: &mut &[u8]) -> Self {
        Self { key: take_bytes(input).into(), cells: take_bytes(input).into() }
    }
}
