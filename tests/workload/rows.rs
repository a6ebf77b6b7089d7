//! The rows of the test's table. Each holds one number, twice: once in each of two families.
//!
//! Every hundredth row is a register that all clients fight over, and halfway between those are
//! counters. The others are never deleted. They are padded, so that regions flush and split.
//!
//! All but the counters also have a tag, which can be indexed. The number says which.

use minke::{Delete, Mutation, Put, Row};

use super::history::Value;

pub const TABLE: &str = "faults";
pub const FAMILIES: [&str; 2] = ["a", "b"];
pub const COLUMN: &str = "n";
/// In the family that keeps several versions.
pub const TAG: &str = "tag";
/// So few that a lookup finds many rows, and rows often return to a tag whose entry is stale.
pub const TAGS: u64 = 8;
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

/// The last two digits of a number, in base [`TAGS`], are a register's older tag and any row's own.
pub fn new_value(unique: u64) -> u64 {
    unique * TAGS * TAGS + fastrand::Rng::with_seed(unique).u64(..TAGS * TAGS)
}

fn older_tag(value: u64) -> u64 {
    value / TAGS % TAGS
}

pub fn tag(row: u32, value: u64) -> Option<u64> {
    Some(value % TAGS).filter(|&tag| !is_counter(row) && (is_hot(row) || tag > 0))
}

pub fn tag_text(tag: u64) -> String {
    format!("t{tag}")
}

/// A register's tags have fixed timestamps, so that [`uncover`] knows what it brings to light.
pub fn put(row: u32, value: u64) -> Mutation {
    let (put, family) = (untagged(row, value), FAMILIES[1]);
    match tag(row, value) {
        Some(tag) if is_hot(row) => {
            let put = put.cell_at(family, TAG, 1, tag_text(older_tag(value)));
            put.cell_at(family, TAG, 2, tag_text(tag)).into()
        }
        Some(tag) => put.cell(family, TAG, tag_text(tag)).into(),
        None => together(put, Delete::new(key(row)).column(family, TAG)),
    }
}

/// Gives a register that holds `old` its older tag, without writing that. Also gives its new number.
pub fn uncover(row: u32, old: u64, unique: u64) -> (u64, Mutation) {
    let value = (unique * TAGS + older_tag(old)) * TAGS + older_tag(old);
    (value, together(untagged(row, value), Delete::new(key(row)).version(FAMILIES[1], TAG, 2)))
}

fn together(put: Put, delete: Delete) -> Mutation {
    Mutation::all([put.into(), delete.into()]).expect("they are of one row")
}

fn untagged(row: u32, value: u64) -> Put {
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
    if found.value(FAMILIES[1], TAG) != tag(row, value).map(tag_text).as_ref().map(String::as_bytes)
    {
        return Err(format!("row {row} is torn: its tag is not from write {value}"));
    }
    Ok(Some(value))
}
