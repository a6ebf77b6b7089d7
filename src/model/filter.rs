//! Filters as plain data. They mean what HBase's filters of the same names do.

use std::cell::Cell;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

use super::limits::{self, MAX_FILTER, MAX_FILTER_DEPTH, MAX_FILTER_NODES};
use super::value::owned;
use super::{CompareOp, Error, KeyRange, Result, Timestamp, ToBytes, codec};

/// How [`Comparator::Bit`] combines its bytes with those of a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BitOp {
    And,
    Or,
    Xor,
}

/// What a key, name or value is compared with. `Null`, `Bit`, `RegexString` and `Substring` only
/// say whether it matches, so they take only `Equal` and `NotEqual`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Comparator {
    /// Compares the stored bytes with these.
    Binary(Bytes),
    /// Compares these bytes with as many from the start of the stored bytes.
    BinaryPrefix(Bytes),
    /// Compares `value` with as many of the stored bytes, starting at `offset`.
    BinaryComponent { value: Bytes, offset: u32 },
    /// Compares this number with the stored bytes, read as a big-endian `i64`.
    Long(i64),
    /// Compares this decimal number, such as `-1.25e3`, with HBase's encoding of a `BigDecimal`: a
    /// 4-byte scale, then the digits as a big-endian two's complement integer.
    BigDecimal(String),
    /// Equal to no stored value, not even an empty one.
    Null,
    /// Equal to bytes of the same length if combining the two leaves any bit set.
    Bit { value: Bytes, op: BitOp },
    /// Equal to text in which this regular expression finds a match. `.` matches a newline too.
    RegexString(String),
    /// Equal to text that contains this, whatever its case.
    Substring(String),
}

impl Comparator {
    /// [`Comparator::Binary`] of any value.
    pub fn binary(value: impl ToBytes) -> Self {
        Self::Binary(owned(value))
    }

    /// [`Comparator::BinaryPrefix`] of any value.
    pub fn binary_prefix(prefix: impl ToBytes) -> Self {
        Self::BinaryPrefix(owned(prefix))
    }
}

/// A test of stored bytes, which holds if `stored op comparator` is true.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub op: CompareOp,
    pub comparator: Comparator,
}

impl Comparison {
    /// A comparison with any operator and comparator.
    pub fn new(op: CompareOp, comparator: Comparator) -> Self {
        Self { op, comparator }
    }

    /// A comparison that holds only for exactly these bytes.
    pub fn equal(value: impl ToBytes) -> Self {
        Self::new(CompareOp::Equal, Comparator::binary(value))
    }
}

/// A test of one column that decides about its whole row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnTest {
    pub family: Bytes,
    pub qualifier: Bytes,
    pub comparison: Comparison,
    /// Whether a row without the column is dropped. As in HBase, it is kept by default.
    pub filter_if_missing: bool,
    /// Whether only the newest version is tested, which is the default, or any may pass.
    pub latest_version_only: bool,
}

impl ColumnTest {
    /// A test of this column, with HBase's default options.
    pub fn new(family: &str, qualifier: impl ToBytes, comparison: Comparison) -> Self {
        let (family, qualifier) = (owned(family), owned(qualifier));
        Self { family, qualifier, comparison, filter_if_missing: false, latest_version_only: true }
    }

    /// Drops rows that lack the column.
    pub fn filter_if_missing(self) -> Self {
        Self { filter_if_missing: true, ..self }
    }

    /// Keeps a row if any version passes.
    pub fn any_version(self) -> Self {
        Self { latest_version_only: false, ..self }
    }
}

/// Keys that have given bytes in some positions, and anything in the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FuzzyKey {
    pub key: Bytes,
    /// One byte for each of the key's: 0 where that byte is fixed, and 1 where any will do.
    pub mask: Bytes,
}

/// Chooses rows and cells in the region, so that the rest is never sent.
///
/// A filter sees the cells that the read's columns and time range select, and the versions that
/// the family keeps. The read's own count of versions applies after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Filter {
    /// Rows whose key passes.
    Row(Comparison),
    /// Cells whose family passes.
    Family(Comparison),
    /// Cells whose qualifier passes.
    Qualifier(Comparison),
    /// Cells whose value passes.
    Value(Comparison),
    /// Cells that share a timestamp with a version of this column. If there is a comparison, that
    /// version must pass it. `drop_column` leaves the column itself out.
    DependentColumn {
        family: Bytes,
        qualifier: Bytes,
        drop_column: bool,
        comparison: Option<Comparison>,
    },
    /// Only those cells of this column that pass.
    ColumnValue { family: Bytes, qualifier: Bytes, comparison: Comparison },
    /// Rows whose column passes.
    SingleColumnValue(ColumnTest),
    /// Rows whose column passes, without that column.
    SingleColumnValueExclude(ColumnTest),
    /// Rows whose key starts with this.
    Prefix(Bytes),
    /// This many rows of the whole scan.
    Page(u64),
    /// Every cell, with no value, or with its value's length as 4 bytes.
    KeyOnly { length_as_value: bool },
    /// The first cell of each row.
    FirstKeyOnly,
    /// Rows up to and including this key.
    InclusiveStop(Bytes),
    /// Cells with one of these timestamps.
    Timestamps(Vec<Timestamp>),
    /// The first cells, up to this many. It is meant for gets: it ends a scan at a longer row.
    ColumnCountGet(u32),
    /// The newest version of `limit` columns of each row, after the first `offset`.
    ColumnPagination { limit: u32, offset: u32 },
    /// The newest version of `limit` columns of each row, from this qualifier on.
    ColumnPaginationFrom { limit: u32, qualifier: Bytes },
    /// Cells whose qualifier starts with this.
    ColumnPrefix(Bytes),
    /// Cells whose qualifier starts with one of these.
    MultipleColumnPrefix(Vec<Bytes>),
    /// Cells whose qualifier is in a range. `None` is no bound.
    ColumnRange { min: Option<Bytes>, min_inclusive: bool, max: Option<Bytes>, max_inclusive: bool },
    /// Each row with this chance.
    RandomRow(f32),
    /// Rows whose key starts like one of these patterns.
    FuzzyRow(Vec<FuzzyKey>),
    /// Rows in one of these ranges.
    MultiRowRange(Vec<KeyRange>),
    /// Rows in which every cell passes the inner filter.
    Skip(#[serde(deserialize_with = "nested")] Box<Filter>),
    /// Everything until the inner filter first rejects something, which ends the whole scan.
    WhileMatch(#[serde(deserialize_with = "nested")] Box<Filter>),
    /// What every filter passes. Order matters to filters that count.
    AllOf(#[serde(deserialize_with = "nested_list")] Vec<Filter>),
    /// What any filter passes.
    OneOf(#[serde(deserialize_with = "nested_list")] Vec<Filter>),
    /// What the table's coprocessor of this name passes.
    Custom { name: String, argument: Bytes },
    /// The cells of each row up to and including the first that has one of these qualifiers.
    UpToQualifier(Vec<Bytes>),
}

impl Filter {
    /// [`Filter::Prefix`] of any value.
    pub fn prefix(prefix: impl ToBytes) -> Self {
        Self::Prefix(owned(prefix))
    }

    /// Rows that have this column with exactly this value.
    pub fn column_equals(family: &str, qualifier: impl ToBytes, value: impl ToBytes) -> Self {
        let test = ColumnTest::new(family, qualifier, Comparison::equal(value));
        Self::SingleColumnValue(test.filter_if_missing())
    }

    /// [`Filter::Custom`] with any argument.
    pub fn custom(name: impl Into<String>, argument: impl ToBytes) -> Self {
        Self::Custom { name: name.into(), argument: owned(argument) }
    }

    /// The filters directly inside this one.
    pub fn children(&self) -> &[Self] {
        match self {
            Self::Skip(inner) | Self::WhileMatch(inner) => std::slice::from_ref(inner),
            Self::AllOf(filters) | Self::OneOf(filters) => filters,
            _ => &[],
        }
    }

    /// The family of the column that the filter tests, if it tests one.
    #[cfg(feature = "server")]
    pub(crate) fn tested_family(&self) -> Option<&[u8]> {
        match self {
            Self::DependentColumn { family, .. } | Self::ColumnValue { family, .. } => Some(family),
            Self::SingleColumnValue(test) | Self::SingleColumnValueExclude(test) => {
                Some(&test.family)
            }
            _ => None,
        }
    }

    /// Checks the limits on depth and parts. It goes level by level without recursion, so that no
    /// depth can exhaust the stack.
    fn check_shape(&self) -> Result<(), String> {
        let (mut level, mut nodes) = (vec![self], 0);
        for _ in 0..MAX_FILTER_DEPTH {
            nodes += level.len();
            if nodes > MAX_FILTER_NODES {
                return Err(too_many());
            }
            level = level.into_iter().flat_map(Self::children).collect();
            if level.is_empty() {
                return Ok(());
            }
        }
        Err(too_deep())
    }
}

fn too_deep() -> String {
    format!("the filter is nested more than {MAX_FILTER_DEPTH} deep")
}

fn too_many() -> String {
    format!("the filter has more than {MAX_FILTER_NODES} parts")
}

thread_local! {
    /// The depth of the filter being decoded, and the parts met so far.
    static DECODING: Cell<(usize, usize)> = const { Cell::new((1, 1)) };
}

struct Nested(Filter);

impl<'de> Deserialize<'de> for Nested {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (depth, nodes) = DECODING.get();
        if depth >= MAX_FILTER_DEPTH || nodes >= MAX_FILTER_NODES {
            let cause = if depth >= MAX_FILTER_DEPTH { too_deep() } else { too_many() };
            return Err(serde::de::Error::custom(cause));
        }
        DECODING.set((depth + 1, nodes + 1));
        let filter = Filter::deserialize(deserializer);
        DECODING.set((depth, DECODING.get().1));
        filter.map(Self)
    }
}

/// Restarts the count of parts if the outermost filter is being decoded.
fn start_count() {
    if DECODING.get().0 == 1 {
        DECODING.set((1, 1));
    }
}

fn nested<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<Filter>, D::Error> {
    start_count();
    Ok(Box::new(Nested::deserialize(deserializer)?.0))
}

fn nested_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Filter>, D::Error> {
    start_count();
    Ok(Vec::<Nested>::deserialize(deserializer)?.into_iter().map(|nested| nested.0).collect())
}

/// A filter as it is sent: its bincode, or the reason why it could not be encoded. It stays encoded
/// so that a server can decode one filter at a time. A whole batch of decoded trees could take a
/// hundred times the size of their frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncodedFilter(Result<Bytes, String>);

impl EncodedFilter {
    pub fn new(filter: &Filter) -> Self {
        Self(filter.check_shape().map(|()| {
            let mut bytes = Vec::new();
            codec::encode(filter, &mut bytes);
            bytes.into()
        }))
    }

    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(0, Bytes::len)
    }

    /// Fails if the filter is past a limit.
    pub fn bytes(&self) -> Result<&Bytes> {
        limits::check_size("the filter", self.size(), MAX_FILTER)?;
        self.0.as_ref().map_err(|cause| Error::Invalid(cause.clone()))
    }

    pub fn decode(&self) -> Result<Filter> {
        codec::decode(self.bytes()?)
            .map_err(|cause| Error::Invalid(format!("the filter is malformed: {cause}")))
    }
}
