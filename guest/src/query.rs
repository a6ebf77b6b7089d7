//! Gets and scans.

use std::ops::Range;

use crate::wire::{Item, Wire, put_bytes, take_bytes};

/// Which cells of a row a [`Get`] or a [`Scan`] returns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    /// Families and qualifiers, where no qualifier is the whole family. If empty, all are read.
    pub columns: Vec<(String, Option<Vec<u8>>)>,
    /// In the filter language. A client's own filter is not shown here, and applies as well.
    pub filter: String,
    /// The most versions of each column.
    pub versions: u64,
    /// The timestamps that are read.
    pub time: Range<u64>,
}

impl Default for Query {
    fn default() -> Self {
        Self { columns: Vec::new(), filter: String::new(), versions: 1, time: 0..u64::MAX }
    }
}

/// A read of one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Get {
    /// The row key, which a hook cannot change.
    pub row: Vec<u8>,
    /// Which cells it reads.
    pub query: Query,
}

impl Get {
    /// Reads the newest version of every column of a row.
    pub fn new(row: impl AsRef<[u8]>) -> Self {
        Self { row: row.as_ref().into(), query: Query::default() }
    }
}

/// A read of many rows. The default reads the newest version of everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scan {
    /// The least key, in either direction.
    pub start: Vec<u8>,
    /// The least key that is too great. Empty is no bound.
    pub end: Vec<u8>,
    /// The most rows, or 0 for all. A hook is not shown it, and cannot change it.
    pub limit: u64,
    /// Whether it goes from greater keys to lesser, which a hook cannot change.
    pub reverse: bool,
    /// Which cells it reads.
    pub query: Query,
}

impl Scan {
    /// Reads the rows whose key begins with these bytes.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        let (start, mut end) = (prefix.as_ref().to_vec(), prefix.as_ref().to_vec());
        while end.pop_if(|last| *last == 0xFF).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        Self { start, end, ..Self::default() }
    }
}

impl Wire for Query {
    fn put(&self, out: &mut Vec<u8>) {
        let mut columns = Vec::new();
        for (family, qualifier) in &self.columns {
            let (tag, qualifier) = qualifier.as_deref().map_or((0, &[][..]), |it| (1, it));
            Item { tag, family, qualifier, ..Item::default() }.put(&mut columns);
        }
        put_bytes(out, &columns);
        self.filter.put(out);
        [self.versions, self.time.start, self.time.end].iter().for_each(|number| number.put(out));
    }

    fn take(input: &mut &[u8]) -> Self {
        let column = |it: Item<'_>| (it.family.into(), (it.tag == 1).then(|| it.qualifier.into()));
        Self {
            columns: Item::all(take_bytes(input)).map(column).collect(),
            filter: Wire::take(input),
            versions: Wire::take(input),
            time: u64::take(input)..u64::take(input),
        }
    }
}

impl Wire for Get {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(out, &self.row);
        self.query.put(out);
    }

    fn take(input: &mut &[u8]) -> Self {
        Self { row: take_bytes(input).into(), query: Wire::take(input) }
    }
}

impl Wire for Scan {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(out, &self.start);
        put_bytes(out, &self.end);
        self.limit.put(out);
        self.reverse.put(out);
        self.query.put(out);
    }

    fn take(input: &mut &[u8]) -> Self {
        Self {
            start: take_bytes(input).into(),
            end: take_bytes(input).into(),
            limit: Wire::take(input),
            reverse: Wire::take(input),
            query: Wire::take(input),
        }
    }
}
