//! Row keys that sort as their parts do, and that spread writes over regions.
//! `docs/schema-design.md` shows them on a time series.

mod composite;
mod salt;

pub use composite::{FromKeyPart, Key, KeyPart, KeyReader};
pub use salt::{Salt, SaltedRows};

use crate::model::Timestamp;

/// Java's `Long.MAX_VALUE - timestamp`, which makes the newest row of a series its first.
/// Applying it again gives the timestamp back.
pub fn reversed_timestamp(timestamp: Timestamp) -> u64 {
    // The same as subtracting for every valid timestamp, and it cannot overflow.
    timestamp ^ i64::MAX as u64
}
