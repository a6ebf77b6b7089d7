//! Meters of the log, flushes and compactions, and of the writes that stall for them.

use super::{Count, Histogram, Scale};

pub static LOG_SYNCS: Count = Count::new();
pub static LOG_SYNC_TIME: Histogram = Histogram::new(&Scale::LATENCY);
pub static LOG_GROUP_BYTES: Histogram = Histogram::new(&Scale::BYTES);
pub static LOG_GROUP_RECORDS: Histogram = Histogram::new(&Scale::ITEMS);
pub static FLUSH_TIME: Histogram = Histogram::new(&Scale::LONG_WORK);
pub static COMPACTION_TIME: Histogram = Histogram::new(&Scale::LONG_WORK);
pub static MEMORY_STALLS: Histogram = Histogram::new(&Scale::LATENCY);
pub static COMPACTION_STALLS: Histogram = Histogram::new(&Scale::LATENCY);

pub fn note_group_commit(records: usize, bytes: usize) {
    LOG_GROUP_RECORDS.record(records as u64);
    LOG_GROUP_BYTES.record(bytes as u64);
}
