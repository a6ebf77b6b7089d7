//! YCSB's mixes of operations.

use std::fmt;

use fastrand::Rng;

use super::keys::Distribution;

/// A scan reads from 1 to this many rows, each length being equally likely.
pub const MAX_SCAN_ROWS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    /// Inserts into a new table
    Load,
    /// 50% reads, 50% updates
    A,
    /// 95% reads, 5% updates
    B,
    /// Reads only
    C,
    /// 95% reads, mostly of the newest rows, 5% inserts
    D,
    /// 95% short scans, 5% inserts
    E,
    /// 50% reads, 50% read-modify-writes
    F,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Read,
    Scan,
    Insert,
    Update,
    ReadModifyWrite,
}

impl Workload {
    /// The main operation, the other one, and the other one's share.
    fn mix(self) -> (Operation, Operation, f64) {
        use Operation::*;
        match self {
            Self::Load => (Insert, Insert, 1.0),
            Self::A => (Read, Update, 0.5),
            Self::B => (Read, Update, 0.05),
            Self::C => (Read, Read, 0.0),
            Self::D => (Read, Insert, 0.05),
            Self::E => (Scan, Insert, 0.05),
            Self::F => (Read, ReadModifyWrite, 0.5),
        }
    }

    pub fn choose(self, rng: &mut Rng) -> Operation {
        let (main, other, share) = self.mix();
        if rng.f64() < share { other } else { main }
    }

    pub fn insert_share(self) -> f64 {
        match self.mix() {
            (_, Operation::Insert, share) => share,
            _ => 0.0,
        }
    }

    pub fn distribution(self) -> Distribution {
        if self == Self::D { Distribution::Latest } else { Distribution::Zipfian }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Scan => "scan",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::ReadModifyWrite => "read_modify_write",
        }
    }
}
