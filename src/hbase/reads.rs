//! Which cells a get or a scan of HBase asks for.

use std::collections::HashMap;

use bytes::Bytes;

use super::proto::{self, Pair};
use super::{Exception, Result, filters};
use crate::model::limits::{self, MAX_COLUMN_LIST};
use crate::model::packed::Packed;
use crate::model::{Get, KeyRange, Query, Row, TimeRange, Timestamp};

/// What Java gives for "no end", and as a cell's timestamp for "now".
pub const LATEST: Timestamp = i64::MAX as u64;

/// Attributes that would change the answer, or who may see it.
const REFUSED: [(&[u8], &str); 3] =
    [(b"_raw_", "raw scans"), (b"VISIBILITY", "visibility labels"), (b"acl", "ACLs of cells")];

pub fn check_attributes(attributes: &[Pair]) -> Result<()> {
    // Java turns raw off with an attribute of one zero byte.
    let is_set = |name| attributes.iter().any(|it| it.name == name && *it.value != [0]);
    REFUSED.iter().find(|it| is_set(it.0)).map_or(Ok(()), |it| Err(Exception::unsupported(it.1)))
}

impl proto::TimeRange {
    pub fn range(&self) -> TimeRange {
        let end = self.to.filter(|to| *to < LATEST).unwrap_or(Timestamp::MAX);
        TimeRange { start: self.from, end }
    }
}

pub struct Selection {
    pub query: Query,
    pub family_limits: Option<Box<FamilyLimits>>,
}

/// The settings that HBase has for each family, and a query does not. They are applied to its rows.
pub struct FamilyLimits {
    times: HashMap<Bytes, TimeRange>,
    other_time: TimeRange,
    versions: u32,
    cells: std::ops::Range<u64>,
    /// It is kept between the pieces of one row.
    progress: Option<FamilyProgress>,
}

/// How far a row's last family has been read.
#[derive(Default)]
struct FamilyProgress {
    family: String,
    qualifier: Vec<u8>,
    /// The versions that have been counted of that qualifier.
    versions: u32,
    /// The cells that have been counted of the family.
    cells: u64,
}

impl FamilyLimits {
    /// Takes the pieces of rows in their order. `None` if nothing is left of this one.
    pub fn apply(&mut self, row: Row) -> Option<Row> {
        let mut kept = Vec::new();
        for cell in row.cells() {
            let time = self.times.get(cell.family.as_bytes()).unwrap_or(&self.other_time);
            if !(time.start..time.end).contains(&cell.timestamp) {
                continue;
            }
            self.progress.take_if(|it| it.family != cell.family);
            let FamilyProgress { qualifier, versions, cells, .. } =
                self.progress.get_or_insert_with(|| FamilyProgress {
                    family: cell.family.into(),
                    ..Default::default()
                });
            if qualifier != cell.qualifier {
                (*qualifier, *versions) = (cell.qualifier.into(), 0);
            }
            if *versions < self.versions {
                if self.cells.contains(cells) {
                    cell.write(&mut kept);
                }
                (*versions, *cells) = (*versions + 1, *cells + 1);
            }
        }
        self.progress.take_if(|_| !row.partial);
        (!kept.is_empty()).then(|| Row { cells: Packed::from_written(kept), ..row })
    }
}

/// Translates the fields that gets and scans share.
macro_rules! selection {
    ($read:expr) => {{
        let (read, limit) = ($read, $read.cells_per_family.unwrap_or(u64::MAX));
        check_attributes(&read.attributes)?;
        let query = query(&read.columns, read.filter.as_ref(), read.time.range(), read.versions)?;
        let cells = read.offset_in_family..read.offset_in_family.saturating_add(limit);
        Selection::of(query, &read.family_times, cells)
    }};
}

fn query(
    columns: &[proto::Column],
    filter: Option<&Pair>,
    time: TimeRange,
    versions: Option<u64>,
) -> Result<Query> {
    let versions = versions.map_or(1, |it| it.try_into().unwrap_or(u32::MAX));
    let mut get = Get::new("").versions(versions).time_range(time.start, time.end);
    for proto::Column { family, qualifiers } in columns {
        limits::check_size("the name of a family", family.len(), limits::MAX_NAME)?;
        let family = &String::from_utf8_lossy(family);
        if qualifiers.is_empty() {
            get = get.family(family);
        }
        for qualifier in qualifiers {
            get = get.column(family, qualifier);
            limits::check_size("the list of columns", get.query.size(), MAX_COLUMN_LIST)?;
        }
    }
    let filter = filter.map(filters::filter).transpose()?;
    let query = filter.iter().fold(get, Get::filter).query;
    Ok(query.validate().map(|()| query)?)
}

impl Selection {
    fn of(
        mut query: Query,
        family_times: &[proto::FamilyTimeRange],
        cells: std::ops::Range<u64>,
    ) -> Result<Self> {
        if family_times.is_empty() && cells == (0..u64::MAX) {
            return Ok(Self { query, family_limits: None });
        }
        let times = family_times.iter().map(|it| (it.family.clone(), it.range.range())).collect();
        let (other_time, versions) = (query.time, query.versions);
        let family_limits = FamilyLimits { times, other_time, versions, cells, progress: None };
        for time in family_limits.times.values() {
            if query.filter.is_some() {
                return Err(Exception::unsupported("a filter beside the time range of a family"));
            }
            query.time.start = query.time.start.min(time.start);
            (query.time.end, query.versions) = (query.time.end.max(time.end), u32::MAX);
        }
        Ok(Self { query, family_limits: Some(family_limits.into()) })
    }
}

impl proto::Get {
    pub fn selection(&self) -> Result<Selection> {
        if self.takes_row_before {
            return Err(Exception::unsupported("a get of the row before; scan in reverse"));
        }
        let mut selection = selection!(self)?;
        selection.query.keys_only = self.is_existence_only && selection.family_limits.is_none();
        Ok(selection)
    }
}

/// A bound of a scan: its key, which is empty for no bound, and whether that key is included.
pub type Bound = (Bytes, bool);

impl proto::Scan {
    pub fn selection(&self) -> Result<Selection> {
        selection!(self)
    }

    /// The lower bound and the upper, whichever way the scan goes.
    pub fn bounds(&self) -> [Bound; 2] {
        let start = (self.start.clone(), self.includes_start.unwrap_or(true));
        let stop = (self.stop.clone(), self.includes_stop.unwrap_or(self.start == self.stop));
        if self.is_reversed { [stop, start] } else { [start, stop] }
    }

    pub fn keys(&self) -> KeyRange {
        let [low, high] = self.bounds();
        KeyRange::between((&low.0, low.1), (&high.0, high.1))
    }
}
