//! Heat maps, which show a table's load by key range and time, and the samples that servers make
//! them from.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::key_sample::KeySample;

/// The number of columns, which are spans of time, in every heat map.
pub const HEAT_COLUMNS: u64 = 60;
/// Only this many bytes of a key are recorded.
pub const HEAT_KEY_BYTES: usize = 128;

/// How far back a heat map goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeatWindow {
    Minute,
    QuarterHour,
    TwoHours,
    Day,
}

impl HeatWindow {
    pub const ALL: [Self; 4] = [Self::Minute, Self::QuarterHour, Self::TwoHours, Self::Day];

    /// The seconds in one column. Each window's figure is a multiple of the shorter window's, so
    /// that columns can be merged as they age.
    pub fn column_seconds(self) -> u64 {
        match self {
            Self::Minute => 1,
            Self::QuarterHour => 15,
            Self::TwoHours => 120,
            Self::Day => 1440,
        }
    }

    /// When the window's first column begins, if its last column holds the second before `end`.
    /// Both are in seconds since 1970.
    pub fn start(self, end: u64) -> u64 {
        end.div_ceil(self.column_seconds()).saturating_sub(HEAT_COLUMNS) * self.column_seconds()
    }
}

/// Which requests a heat map counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeatKind {
    All,
    Reads,
    Writes,
}

/// A table's requests by key range and time, estimated from samples. Its keys are cut to
/// [`HEAT_KEY_BYTES`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeatMap {
    pub window: HeatWindow,
    /// The first second, since 1970, that the map does not cover. It may cut the last column short.
    pub end: u64,
    /// The first key of each band, which is a range of rows. The bands hold about equally many
    /// rows, and the first also covers all lower keys.
    pub bands: Vec<Bytes>,
    /// For each column, oldest first, the requests of each band.
    pub requests: Vec<Vec<f32>>,
    /// The keys that stand out, each with its share of all requests, busiest first.
    pub hot_rows: Vec<(Bytes, f32)>,
    /// The servers that did not answer, and whose part is missing.
    pub silent_servers: Vec<String>,
}

/// Asks one server for its part of a [`HeatMap`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TrafficQuery {
    pub table_id: u64,
    pub window: HeatWindow,
    pub kind: HeatKind,
    pub end: u64,
    /// The most keys that each sample of the answer may have.
    pub keys: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrafficReport {
    /// For each column, a sample of the keys that were requested.
    pub columns: Vec<KeySample>,
    /// A sample of the table's rows that this server holds now.
    pub rows: KeySample,
}
