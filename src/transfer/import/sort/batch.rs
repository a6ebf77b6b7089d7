//! Records that are gathered in memory, to be sorted into a run.

use std::io;

use super::run::{HEADER, Run, RunWriter, header, key_prefix, lengths};

/// Records of any size, in the order in which they came.
#[derive(Default)]
pub struct Batch(Vec<u8>);

impl Batch {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Adds a record whose payload is the given pieces, joined.
    pub fn push(&mut self, key: &[u8], payload: &[&[u8]]) {
        self.0.extend_from_slice(&header(key.len(), payload.iter().map(|it| it.len()).sum()));
        self.0.extend_from_slice(key);
        payload.iter().for_each(|piece| self.0.extend_from_slice(piece));
    }

    /// The key and the payload of the record at this offset.
    fn record(&self, at: usize) -> (&[u8], &[u8]) {
        let (header, rest) = self.0[at..].split_first_chunk().expect("a record starts here");
        let (key, payload) = lengths(*header);
        rest[..key + payload].split_at(key)
    }

    /// Copies the records, sorted, to a run in memory.
    pub fn to_run(&self) -> io::Result<Run> {
        let (mut order, mut at) = (Vec::new(), 0);
        while at < self.0.len() {
            let (key, payload) = self.record(at);
            order.push((key_prefix(key), at));
            at += HEADER + key.len() + payload.len();
        }
        // Most comparisons are settled by the start of the key, without a visit to the record.
        order.sort_unstable_by(|one, other| {
            let rest = || (self.record(one.1).0, one.1).cmp(&(self.record(other.1).0, other.1));
            one.0.cmp(&other.0).then_with(rest)
        });
        let mut run = RunWriter::new(Vec::with_capacity(at), at as u64);
        for (key, payload) in order.into_iter().map(|(_, at)| self.record(at)) {
            run.push(key, payload)?;
        }
        Ok(run.finish())
    }
}

const FIXED_KEY: usize = size_of::<u128>();
const FIXED_PAYLOAD: usize = size_of::<u64>();
type FixedRecord = [u8; HEADER + FIXED_KEY + FIXED_PAYLOAD];

/// Records whose key is a `u128` and whose payload is a `u64`, both big-endian. Records with equal
/// keys are ordered by their payloads.
///
/// These are sorted in place. So one batch can fill all of a sorter's memory and go straight to a
/// file, where a [`Batch`] of such small records would be copied and merged on the way.
pub struct FixedBatch(Vec<FixedRecord>);

impl FixedBatch {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes.div_ceil(size_of::<FixedRecord>())))
    }

    pub fn is_full(&self) -> bool {
        self.0.len() == self.0.capacity()
    }

    pub fn push(&mut self, key: u128, payload: u64) {
        let mut record = FixedRecord::default();
        record[..HEADER].copy_from_slice(&header(FIXED_KEY, FIXED_PAYLOAD));
        record[HEADER..][..FIXED_KEY].copy_from_slice(&key.to_be_bytes());
        record[HEADER + FIXED_KEY..].copy_from_slice(&payload.to_be_bytes());
        self.0.push(record);
    }

    fn sort(&mut self) {
        self.0.sort_unstable_by_key(|record| {
            let word = |index: usize| u64::from_be_bytes(record[HEADER..].as_chunks().0[index]);
            (word(0), word(1), word(2))
        });
    }

    /// Moves the records to a run in a file, and leaves the batch empty.
    pub fn spill(&mut self) -> io::Result<Run> {
        self.sort();
        let run = Run::in_file(self.0.as_flattened())?;
        self.0.clear();
        Ok(run)
    }

    /// Turns the batch into a run in memory.
    pub fn into_run(mut self) -> Run {
        self.sort();
        Run::in_memory(self.0.into_flattened())
    }
}
