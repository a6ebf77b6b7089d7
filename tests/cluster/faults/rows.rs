//! The rows of the test's table. Each holds one number, twice: once in each of two families.
//!
//! Every hundredth row is a register that all clients fight over, and halfway between those are
//! counters. The others are never deleted. They are padded, so that regions flush and split.

use minke::{Put, Row};

use super::history::Value;

pub const TABLE: &str = "faults";
pub const FAMILIES: [&str; 2] = ["a", "b"];
pub const COLUMN: &str = "n";
pub const ROWS: u32 = 2000;
/// Rows from one register or counter to the next of either.
pub const HOT_SPACING: u32 = 50;
const PADDING: &str = "padding";
const PADDING_BYTES: usize = 1024;

pub fn key(row: u32) -> String {
    format!("{row:04}")
}

pub fn number(key: &[u8]) -> Option<u32> {
    std::str::from_utf8(key).ok()?.parse().ok()
}

pub fn is_hot(row: u32) -> bool {
    row.is_multiple_of(HOT_SPACING)
}

pub fn is_counter(row: u32) -> bool {
    row % (2 * HOT_SPACING) == HOT_SPACING
}

/// Only clients that never give up add to these, so that just one final value is right.
pub fn is_exact_counter(row: u32) -> bool {
    row % (4 * HOT_SPACING) == HOT_SPACING
}

fn padding(row: u32, value: u64) -> Vec<u8> {
    let mut bytes = vec![0; if is_hot(row) { 16 } else { PADDING_BYTES }];
    fastrand::Rng::with_seed(value).fill(&mut bytes);
    bytes
}

pub fn put(row: u32, value: u64) -> Put {
    let put = Put::new(key(row)).cell(FAMILIES[0], PADDING, padding(row, value));
    FAMILIES.iter().fold(put, |put, family| put.cell(family, COLUMN, value as i64))
}

/// The number in a row, unless its cells come from different writes.
pub fn value(row: u32, found: Option<&Row>) -> Result<Value, String> {
    let Some(found) = found else { return Ok(None) };
    let numbers = FAMILIES.map(|family| found.get::<i64>(family, COLUMN).ok().flatten());
    let value = match numbers {
        [Some(a), Some(b)] if a == b => a as u64,
        _ => return Err(format!("row {row} is torn: its families hold {numbers:?}")),
    };
    let expected = (!is_counter(row)).then(|| padding(row, value));
    if found.value(FAMILIES[0], PADDING) != expected.as_deref() {
        return Err(format!("row {row} is torn: its padding is not from write {value}"));
    }
    Ok(Some(value))
}
