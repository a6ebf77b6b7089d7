//! Reads: gets, scans, and the ranges of keys and timestamps that they cover.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::limits::{self, MAX_COLUMN_LIST, MAX_ROW_KEY};
use super::packed::{Item, Packed};
use super::value::owned;
use super::{EncodedFilter, Error, Filter, Result, Timestamp, ToBytes};

const WHOLE_FAMILY: u8 = 0;
const ONE_COLUMN: u8 = 1;

/// The timestamps from `start` up to, not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    /// The first timestamp inside.
    pub start: Timestamp,
    /// The first timestamp outside.
    pub end: Timestamp,
}

/// The row keys from `start` up to, not including, `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    /// The first key inside. Empty is before every key.
    pub start: Bytes,
    /// The first key outside. `None` is after every key.
    pub end: Option<Bytes>,
}

impl KeyRange {
    /// The keys that begin with these bytes.
    pub fn prefix(prefix: impl ToBytes) -> Self {
        let start = owned(prefix);
        let end = start.iter().rposition(|&byte| byte != 0xFF).map(|last| {
            let mut end = start[..=last].to_vec();
            end[last] += 1;
            end.into()
        });
        Self { start, end }
    }

    /// The keys between two bounds, each a key and whether it is inside. An empty key is no bound.
    pub fn between(low: (impl ToBytes, bool), high: (impl ToBytes, bool)) -> Self {
        let (start, end) = (owned(low.0), owned(high.0));
        Self {
            start: if low.1 || start.is_empty() { start } else { successor(&start) },
            end: (!end.is_empty()).then(|| if high.1 { successor(&end) } else { end }),
        }
    }

    /// The keys greater than this one.
    pub fn after(key: impl ToBytes) -> Self {
        Self { start: successor(key.to_bytes().as_ref()), end: None }
    }

    /// No keys.
    pub fn empty() -> Self {
        Self { start: Bytes::new(), end: Some(Bytes::new()) }
    }

    /// Merges ranges into a sorted list of disjoint ranges that has the same keys.
    pub fn union(ranges: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by(|one, other| one.start.cmp(&other.start));
        ranges.dedup_by(|later, earlier| {
            let touches = earlier.end.as_ref().is_none_or(|end| *end >= later.start);
            if touches {
                earlier.end = earlier.end.take().zip(later.end.take()).map(|(a, b)| a.max(b));
            }
            touches
        });
        ranges
    }

    /// Whether the key is inside.
    pub fn contains(&self, key: &[u8]) -> bool {
        // `memcmp` can be slow on an empty slice, which points to no memory.
        (self.start.is_empty() || *key >= self.start)
            && self.end.as_ref().is_none_or(|end| key < &end[..])
    }

    /// Whether no key is inside.
    pub fn is_empty(&self) -> bool {
        !self.contains(&self.start)
    }

    /// The keys inside both.
    pub fn intersect(&self, other: &Self) -> Self {
        Self {
            start: (&self.start).max(&other.start).clone(),
            end: [&self.end, &other.end].into_iter().flatten().min().cloned(),
        }
    }

    /// Removes `key` from the range, with every key that a scan in this direction meets before it.
    #[cfg(feature = "server")]
    pub(crate) fn skip_past(&mut self, key: &[u8], reverse: bool) {
        if reverse {
            self.end = Some(Bytes::copy_from_slice(key));
        } else {
            self.start = successor(key);
        }
    }
}

/// The least key greater than this one.
fn successor(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

/// Which cells of a row a [`Get`] or a [`Scan`] returns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    pub(crate) columns: Packed,
    pub(crate) time: TimeRange,
    pub(crate) versions: u32,
    pub(crate) keys_only: bool,
    pub(crate) filter: Option<Box<EncodedFilter>>,
}

impl Default for Query {
    fn default() -> Self {
        let time = TimeRange { start: 0, end: Timestamp::MAX };
        Self { columns: Packed::default(), time, versions: 1, keys_only: false, filter: None }
    }
}

impl Query {
    /// The families and columns named, where no qualifier means a whole family. If there are
    /// none, every family is read.
    pub fn columns(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.columns
            .iter()
            .map(|item| (item.family, (item.tag == ONE_COLUMN).then_some(item.qualifier)))
    }

    pub(crate) fn add_family(&mut self, family: &str) {
        self.columns.push(Item { tag: WHOLE_FAMILY, family, ..Item::default() });
    }

    pub(crate) fn size(&self) -> usize {
        self.columns.as_bytes().len() + self.filter.as_ref().map_or(0, |filter| filter.size())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.versions == 0 {
            return Err(Error::Invalid("a read must ask for at least 1 version".into()));
        }
        if self.time.start > self.time.end {
            return Err(Error::Invalid("the time range ends before it starts".into()));
        }
        self.filter.iter().try_for_each(|filter| filter.bytes().map(drop))?;
        limits::check_size("the list of columns", self.columns.as_bytes().len(), MAX_COLUMN_LIST)
    }
}

/// The builder methods that gets and scans share.
macro_rules! query_methods {
    () => {
        /// Reads a whole family. With no family or column named, everything is read.
        pub fn family(mut self, family: &str) -> Self {
            self.query.add_family(family);
            self
        }

        /// Reads one column.
        pub fn column(mut self, family: &str, qualifier: impl ToBytes) -> Self {
            let qualifier = qualifier.to_bytes();
            let qualifier = qualifier.as_ref();
            self.query.columns.push(Item { tag: ONE_COLUMN, family, qualifier, ..Item::default() });
            self
        }

        /// Reads only the versions that have exactly this timestamp.
        pub fn timestamp(self, timestamp: Timestamp) -> Self {
            self.time_range(timestamp, timestamp.saturating_add(1))
        }

        /// Reads only the versions from `start` up to, not including, `end`.
        pub fn time_range(mut self, start: Timestamp, end: Timestamp) -> Self {
            self.query.time = TimeRange { start, end };
            self
        }

        /// Reads up to this many versions of each column, not just the newest.
        pub fn versions(mut self, versions: u32) -> Self {
            self.query.versions = versions;
            self
        }

        /// Reads every version that is kept.
        pub fn all_versions(self) -> Self {
            self.versions(u32::MAX)
        }

        /// Reads only what the filter passes. It replaces any earlier one.
        pub fn filter(mut self, filter: &Filter) -> Self {
            self.query.filter = Some(Box::new(EncodedFilter::new(filter)));
            self
        }

        /// Gives each row that has a matching cell as its key alone.
        pub fn keys_only(mut self) -> Self {
            self.query.keys_only = true;
            self
        }

        /// The query, which says which cells are read.
        pub fn query(&self) -> &Query {
            &self.query
        }

        /// Reads the cells that another get or scan does.
        pub fn with_query(self, query: Query) -> Self {
            Self { query, ..self }
        }
    };
}

/// A read of one row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Get {
    pub(crate) row: Bytes,
    pub(crate) query: Query,
}

impl Get {
    /// Reads the newest version of every column of a row.
    pub fn new(row: impl ToBytes) -> Self {
        Self { row: owned(row), query: Query::default() }
    }

    query_methods!();

    /// The row key.
    pub fn row(&self) -> &[u8] {
        &self.row
    }

    pub(crate) fn validate(&self) -> Result<()> {
        limits::check_row_key(&self.row)?;
        self.query.validate()
    }
}

/// A read of many rows, in order of key.
///
/// As in HBase, a scan goes from its start to its stop, so a reversed one starts at the greater
/// key, and an empty key is no bound.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Scan {
    start: Bound,
    stop: Bound,
    within: KeyRange,
    pub(crate) query: Query,
    pub(crate) reverse: bool,
    pub(crate) limit: Option<u64>,
    pub(crate) fetch_size: Option<u32>,
    pub(crate) piece_cells: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Bound {
    key: Bytes,
    inclusive: bool,
}

impl Scan {
    /// Reads the newest version of every column of every row.
    pub fn new() -> Self {
        Self::default()
    }

    query_methods!();

    /// Starts at this key.
    pub fn start(self, key: impl ToBytes) -> Self {
        Self { start: Bound { key: owned(key), inclusive: true }, ..self }
    }

    /// Starts just past this key.
    pub fn start_after(self, key: impl ToBytes) -> Self {
        Self { start: Bound { key: owned(key), inclusive: false }, ..self }
    }

    /// Stops short of this key.
    pub fn stop(self, key: impl ToBytes) -> Self {
        Self { stop: Bound { key: owned(key), inclusive: false }, ..self }
    }

    /// Stops at this key, and includes it.
    pub fn stop_inclusive(self, key: impl ToBytes) -> Self {
        Self { stop: Bound { key: owned(key), inclusive: true }, ..self }
    }

    /// Reads only the rows whose key begins with these bytes, within any start and stop.
    pub fn prefix(self, prefix: impl ToBytes) -> Self {
        Self { within: KeyRange::prefix(prefix), ..self }
    }

    /// Reads only the rows of this range, within any start and stop. It replaces any prefix.
    pub fn within(self, keys: KeyRange) -> Self {
        Self { within: keys, ..self }
    }

    /// Goes from greater keys to lesser. The cells of each row keep their order.
    pub fn reverse(self) -> Self {
        Self { reverse: true, ..self }
    }

    /// Stops after this many rows.
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Fetches at most this many rows per request. By default only their size limits them.
    pub fn fetch_size(self, rows: u32) -> Self {
        Self { fetch_size: Some(rows.max(1)), ..self }
    }

    /// Gives a wide row as several [`Row`](super::Row)s of at most this many cells, so that the
    /// client never holds all of it. All pieces show the row as it was at one moment.
    pub fn pieces(self, cells: usize) -> Self {
        Self { piece_cells: Some(cells.max(1)), ..self }
    }

    /// The row keys that the scan covers.
    pub fn range(&self) -> KeyRange {
        let (low, high) =
            if self.reverse { (&self.stop, &self.start) } else { (&self.start, &self.stop) };
        KeyRange::between((&low.key, low.inclusive), (&high.key, high.inclusive))
            .intersect(&self.within)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        for key in [&self.start.key, &self.stop.key, &self.within.start] {
            limits::check_size("a bound of the scan", key.len(), MAX_ROW_KEY)?;
        }
        self.query.validate()
    }
}
