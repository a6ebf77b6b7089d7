//! A table's load over key range and time: what a client asks, and what servers have recorded.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::key_sample::KeySample;

/// The columns of every heat map.
pub const HEAT_COLUMNS: u64 = 60;
/// Only so much of a key is recorded.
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

    /// Each is a multiple of the one before, so that columns can be merged as they age.
    pub fn column_seconds(self) -> u64 {
        match self {
            Self::Minute => 1,
            Self::QuarterHour => 15,
            Self::TwoHours => 120,
            Self::Day => 1440,
        }
    }

    /// The second, since 1970, at which its first column begins if its last has the one before `end`.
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

/// Estimates from samples. Its keys are cut to [`HEAT_KEY_BYTES`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeatMap {
    pub window: HeatWindow,
    /// The second, since 1970, before which it ends. That may cut the last column short.
    pub end: u64,
    /// The first key of each band. Bands hold about as many rows each, and the first also stands
    /// for all lower keys.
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
    /// The requests of each column.
    pub columns: Vec<KeySample>,
    /// The rows that the server has of the table now.
    pub rows: KeySample,
}
