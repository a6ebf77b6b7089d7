//! What a region puts in the log for one group of writes: their effects, not their requests, so
//! that replay reads no rows and evaluates no conditions.

use crate::model::spec::TableSpec;
use crate::model::{Timestamp, varint};
use crate::storage::entry;
use crate::storage::memstore::{RowKey, RowMap, RowState};

pub fn encode(timestamp_floor: Timestamp, outcomes: &[u8], rows: &RowMap) -> Vec<u8> {
    let mut out = Vec::with_capacity(rows.memory() + outcomes.len() + 32);
    varint::put(&mut out, timestamp_floor);
    varint::put_bytes(&mut out, outcomes);
    for (key, state) in rows.iter() {
        varint::put_bytes(&mut out, key);
        varint::put(&mut out, state.families().len() as u64);
        for (family, tree) in state.families() {
            varint::put(&mut out, *family);
            tree.for_each_run(&mut |run| varint::put_bytes(&mut out, run));
            // No real run is empty, so an empty one ends the family.
            varint::put_bytes(&mut out, &[]);
        }
    }
    out
}

pub struct Decoded<'a> {
    pub timestamp_floor: Timestamp,
    pub outcomes: &'a [u8],
    pub rows: RowMap,
    /// The greatest timestamp of any put that has a TTL of its own.
    pub newest_with_ttl: Option<Timestamp>,
}

/// Leaves out families that the table no longer has. `None` if the bytes are malformed.
pub fn decode<'a>(mut bytes: &'a [u8], table: &TableSpec) -> Option<Decoded<'a>> {
    let timestamp_floor = varint::take(&mut bytes)?;
    let outcomes = varint::take_bytes(&mut bytes)?;
    let mut rows = RowMap::default();
    let (mut entries, mut newest_with_ttl) = (Vec::new(), None);
    while !bytes.is_empty() {
        let key = RowKey::from_slice(varint::take_bytes(&mut bytes)?);
        let mut state = RowState::default();
        for _ in 0..varint::take(&mut bytes)? {
            let family = table.family_by_id(varint::take(&mut bytes)?);
            entries.clear();
            while let run @ [_, ..] = varint::take_bytes(&mut bytes)? {
                entries.extend(entry::entries(run));
            }
            let with_ttl = entries.iter().filter(|entry| entry.ttl.is_some());
            newest_with_ttl = newest_with_ttl.max(with_ttl.map(|entry| entry.timestamp).max());
            family.inspect(|family| state.add(family, &entries));
        }
        rows.add(key, state, table);
    }
    Some(Decoded { timestamp_floor, outcomes, rows, newest_with_ttl })
}
