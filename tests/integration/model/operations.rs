//! What a case of the model test consists of, as plain values.
//!
//! No operation refers to an earlier one, so any of them can be removed while a case shrinks. Times
//! are relative to the clock, and regions are chosen among those that exist at that moment.

use std::time::Duration;

use minke::{
    Append, BloomFilter, CompareOp, Compression, Condition, Delete, FamilySchema, Get, Increment,
    Mutation, Put, TimeRange,
};

use super::reference::{Check, Wanted};
use crate::rig::Ending;

/// The server's settings and the table that a case starts with.
#[derive(Clone, Debug)]
pub struct Setup {
    pub families: [FamilySetup; 2],
    pub regions: usize,
    pub flush_size: usize,
    pub compaction_threshold: usize,
    pub cache_share: f64,
}

#[derive(Clone, Debug)]
pub struct FamilySetup {
    pub name: Family,
    pub block_size: u32,
    pub bloom_filter: BloomFilter,
    pub compression: Compression,
    pub in_memory: bool,
    pub retention: Retention,
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub versions: u32,
    pub min_versions: u32,
    pub ttl_seconds: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Step {
    /// The time of the operation, from the start of the case. Removing earlier steps leaves it as
    /// it is, so a failure that needs a TTL to pass shrinks as far as any other.
    pub at_ms: u64,
    pub operation: Operation,
}

#[derive(Clone, Debug)]
pub enum Operation {
    Batch(Vec<RowMutation>),
    Get(Key, Query),
    Scan(ScanRange, Query),
    Alter(Family, Retention),
    /// `region` is taken modulo the number of regions. The last region is split even if `merges`.
    SplitOrMerge {
        region: usize,
        merges: bool,
    },
    Flush,
    /// While compactions are off, files stay as flushes and alterations have left them.
    Compact {
        is_major: bool,
        leaves_compactions_on: bool,
    },
    Restart(Ending),
}

pub type Family = &'static str;

/// A row key, which is this number in decimal.
#[derive(Clone, Copy, Debug)]
pub struct Key(pub u32);

/// A family and a qualifier, which is the number in decimal, or empty for 0.
#[derive(Clone, Copy, Debug)]
pub struct Column(pub Family, pub u32);

/// A timestamp near the clock's. It lies on a grid, so that different operations choose the same.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub grid_ms: u64,
    /// Counted from shortly after the present, so that some timestamps are in the future.
    pub points_back: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    Counter(i64),
    Repeated(char, usize),
}

/// Writes that apply to one row atomically.
#[derive(Clone, Debug)]
pub struct RowMutation {
    pub row: Key,
    pub writes: Vec<Write>,
    pub only_if: Option<Predicate>,
}

#[derive(Clone, Debug)]
pub enum Write {
    /// A cell without a time gets the server's.
    Put {
        cells: Vec<(Column, Option<Time>, Value)>,
        ttl_ms: Option<u64>,
    },
    Increment(Column, i64),
    Append(Column, Value),
    DeleteRow,
    DeleteRowUpTo(Time),
    DeleteFamily(Family),
    DeleteFamilyUpTo(Family, Time),
    DeleteFamilyVersion(Family, Time),
    DeleteColumn(Column),
    DeleteColumnUpTo(Column, Time),
    DeleteVersion(Column, Time),
    DeleteNewestVersion(Column),
}

#[derive(Clone, Copy, Debug)]
pub enum Predicate {
    Absent(Column),
    GreaterThanY(Column),
}

/// What a get or scan asks of each row.
#[derive(Clone, Debug)]
pub struct Query {
    /// An empty list selects everything.
    pub selections: Vec<Selection>,
    /// The ends of the time range, in either order.
    pub between: Option<[Time; 2]>,
    pub versions: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Selection {
    Family(Family),
    Column(Column),
}

#[derive(Clone, Debug)]
pub struct ScanRange {
    /// In either order. The lower is included and the higher is not.
    pub ends: [Key; 2],
    pub is_reverse: bool,
    pub limit: u64,
    pub fetch_size: u32,
}

impl FamilySetup {
    pub fn schema(&self) -> FamilySchema {
        let schema = FamilySchema::new(self.name)
            .block_size(self.block_size)
            .bloom_filter(self.bloom_filter)
            .compression(self.compression)
            .in_memory(self.in_memory);
        self.retention.applied_to(schema)
    }
}

impl Retention {
    pub fn applied_to(self, mut schema: FamilySchema) -> FamilySchema {
        schema.ttl_seconds = self.ttl_seconds;
        schema.versions(self.versions).min_versions(self.min_versions)
    }
}

impl Key {
    pub fn bytes(self) -> Vec<u8> {
        self.0.to_string().into()
    }
}

impl Column {
    fn qualifier(self) -> Vec<u8> {
        if self.1 == 0 { Vec::new() } else { self.1.to_string().into() }
    }
}

impl Time {
    fn at(self, now: u64) -> u64 {
        ((now + 200) / self.grid_ms - self.points_back) * self.grid_ms
    }
}

impl Value {
    fn bytes(self) -> Vec<u8> {
        match self {
            Self::Counter(number) => number.to_be_bytes().into(),
            Self::Repeated(letter, len) => vec![letter as u8; len],
        }
    }
}

impl RowMutation {
    /// The mutation for the server, and its condition for the reference.
    pub fn build(&self, now: u64) -> (Mutation, Option<Check>) {
        let row = self.row.bytes();
        let mutation = Mutation::all(self.writes.iter().map(|it| it.build(&row, now))).unwrap();
        match self.only_if.map(Predicate::build) {
            Some(check) => (mutation.when(check.2.clone()), Some(check)),
            None => (mutation, None),
        }
    }
}

impl Write {
    fn build(&self, row: &[u8], now: u64) -> Mutation {
        let delete = Delete::new(row);
        match *self {
            Self::Put { ref cells, ttl_ms } => {
                let put = cells.iter().fold(Put::new(row), |put, &(it, time, value)| match time {
                    Some(time) => put.cell_at(it.0, it.qualifier(), time.at(now), value.bytes()),
                    None => put.cell(it.0, it.qualifier(), value.bytes()),
                });
                ttl_ms.map(Duration::from_millis).into_iter().fold(put, Put::ttl).into()
            }
            Self::Increment(it, by) => Increment::new(row).column(it.0, it.qualifier(), by).into(),
            Self::Append(it, value) => {
                Append::new(row).column(it.0, it.qualifier(), value.bytes()).into()
            }
            Self::DeleteRow => Delete::row(row).into(),
            Self::DeleteRowUpTo(time) => Delete::row_up_to(row, time.at(now)).into(),
            Self::DeleteFamily(family) => delete.family(family).into(),
            Self::DeleteFamilyUpTo(family, time) => {
                delete.family_up_to(family, time.at(now)).into()
            }
            Self::DeleteFamilyVersion(family, time) => {
                delete.family_version(family, time.at(now)).into()
            }
            Self::DeleteColumn(it) => delete.column(it.0, it.qualifier()).into(),
            Self::DeleteColumnUpTo(it, time) => {
                delete.column_up_to(it.0, it.qualifier(), time.at(now)).into()
            }
            Self::DeleteVersion(it, time) => {
                delete.version(it.0, it.qualifier(), time.at(now)).into()
            }
            Self::DeleteNewestVersion(it) => delete.newest_version(it.0, it.qualifier()).into(),
        }
    }
}

impl Predicate {
    fn build(self) -> Check {
        let (Self::Absent(column) | Self::GreaterThanY(column)) = self;
        let (family, qualifier) = (column.0, column.qualifier());
        let condition = match self {
            Self::Absent(_) => Condition::absent(family, &qualifier),
            Self::GreaterThanY(_) => {
                Condition::compare(family, &qualifier, CompareOp::Greater, "y")
            }
        };
        (family.to_owned(), qualifier, condition)
    }
}

impl Query {
    /// A get for the server, and the same question for the reference.
    pub fn build(&self, row: Key, now: u64) -> (Get, Wanted) {
        let (mut get, mut columns) = (Get::new(row.bytes()), Vec::new());
        for selection in &self.selections {
            let (family, qualifier) = match *selection {
                Selection::Family(family) => (family, None),
                Selection::Column(column) => (column.0, Some(column.qualifier())),
            };
            get = match &qualifier {
                Some(qualifier) => get.column(family, qualifier),
                None => get.family(family),
            };
            columns.push((family.to_owned(), qualifier));
        }
        let time = match self.between.map(|ends| ends.map(|time| time.at(now))) {
            Some([one, other]) => TimeRange { start: one.min(other), end: one.max(other) + 1 },
            None => TimeRange { start: 0, end: u64::MAX },
        };
        let versions = self.versions;
        let get = get.time_range(time.start, time.end).versions(versions);
        (get, Wanted { columns, time, versions })
    }
}
