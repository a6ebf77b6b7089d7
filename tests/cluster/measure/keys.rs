//! The table that is measured. A key begins with one of 100,000 slots, and regions divide those.

use std::ops::Range;

use fastrand::Rng;
use minke::{KeyRange, Put};

pub const TABLE: &str = "bench";
pub const FAMILY: &str = "f";
/// The column of [`new_row`].
pub const BULK: &str = "b";
pub const SLOTS: u32 = 100_000;
pub const VALUE_BYTES: usize = 1024;

pub fn slot_key(slot: u32) -> String {
    format!("{slot:05}")
}

pub fn slots_of(range: &KeyRange) -> Range<u32> {
    let slot = |key: &[u8]| std::str::from_utf8(key.get(..5)?).ok()?.parse().ok();
    slot(&range.start).unwrap_or(0)..range.end.as_deref().and_then(slot).unwrap_or(SLOTS)
}

/// It does not compress.
pub fn random_value(random: &mut Rng) -> Vec<u8> {
    let mut value = vec![0; VALUE_BYTES];
    random.fill(&mut value);
    value
}

pub fn new_key(slots: Range<u32>, random: &mut Rng) -> String {
    format!("{}-{:016x}", slot_key(random.u32(slots)), random.u64(..))
}

pub fn new_row(slots: Range<u32>, random: &mut Rng) -> Put {
    Put::new(new_key(slots, random)).cell(FAMILY, BULK, random_value(random))
}
