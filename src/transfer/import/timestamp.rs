//! Timestamps and TTLs as files hold them.

use anyhow::{Context, Result};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::messages::excerpt;
use crate::Timestamp;
use crate::limits::MAX_TIMESTAMP;

/// Past this, a float has lost digits.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

/// Parses milliseconds, and accepts the `.0` that data frames add. An exponent is refused, since
/// digits are lost with it.
pub fn parse(text: &str, what: &str) -> Result<Timestamp> {
    let digits = match text.trim().split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => text.trim(),
    };
    digits.parse().ok().filter(|&timestamp| timestamp <= MAX_TIMESTAMP).with_context(|| {
        format!("{what} must be a whole number of milliseconds, not {:?}", excerpt(text))
    })
}

pub fn from_json<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Timestamp>, D::Error> {
    milliseconds(json, "the timestamp")
}

/// Refuses 0, which in other formats means "never" and here would hide the cell.
pub fn ttl_from_json<'de, D: Deserializer<'de>>(json: D) -> Result<Option<u64>, D::Error> {
    match milliseconds(json, "the TTL")? {
        Some(0) => Err(Error::custom("the TTL must be at least 1; leave it out for none")),
        ttl => Ok(ttl),
    }
}

/// Accepts a string as well as a number, since programs quote large numbers to keep them exact.
fn milliseconds<'de, D: Deserializer<'de>>(json: D, what: &str) -> Result<Option<u64>, D::Error> {
    let text = match Value::deserialize(json)? {
        Value::Null => return Ok(None),
        Value::String(text) => text,
        value if value.is_f64() && value.as_f64() >= Some(EXACT_FLOATS) => {
            return Err(Error::custom(format!("{what} {value} has been rounded")));
        }
        value => value.to_string(),
    };
    parse(&text, what).map(Some).map_err(Error::custom)
}
