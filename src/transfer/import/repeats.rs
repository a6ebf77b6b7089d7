//! Finds the row keys that a source repeats, in bounded memory. The hashes of the keys are sorted,
//! each with its line, which puts the repeats side by side.

use std::io;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::sort::{FixedBatch, Sorter};
use crate::KeyRange;

const MEMORY: usize = 32 << 20;
const SORT_FAILED: &str = "cannot use a temporary file to look for repeated keys";

#[derive(Debug, PartialEq)]
pub struct Repeats {
    /// The number of rows that have the key of an earlier row.
    pub count: u64,
    /// The line of the first such row, and that of the row which it repeats.
    pub line: u64,
    pub earlier_line: u64,
}

impl Repeats {
    pub fn warning(&self) -> String {
        let Self { count, line, earlier_line } = self;
        format!(
            "WARNING: {count} row(s) repeat the key of an earlier row, and were written over it \
             cell by cell. Line {line} is the first, and repeats line {earlier_line}."
        )
    }
}

pub struct RepeatFinder {
    /// The hash and line of each key that has not gone to `sorter` yet.
    recent: FixedBatch,
    sorter: Sorter,
}

impl Default for RepeatFinder {
    fn default() -> Self {
        Self::new(MEMORY)
    }
}

impl RepeatFinder {
    fn new(memory: usize) -> Self {
        Self { recent: FixedBatch::with_capacity(memory), sorter: Sorter::new(memory) }
    }

    pub fn add(&mut self, key: &[u8], line: u64) -> Result<()> {
        if self.recent.is_full() {
            self.recent.spill().and_then(|run| self.sorter.add_run(run)).context(SORT_FAILED)?;
        }
        // With 128 bits, the chance of a false repeat is negligible.
        self.recent.push(xxh3_128(key), line);
        Ok(())
    }

    pub fn finish(self) -> Result<Option<Repeats>> {
        let Self { recent, mut sorter } = self;
        sorter.add_run(recent.into_run()).and_then(|()| find_repeats(&sorter)).context(SORT_FAILED)
    }
}

fn find_repeats(sorted: &Sorter) -> io::Result<Option<Repeats>> {
    let mut records = sorted.read(KeyRange::default())?;
    let (mut repeats, mut previous, mut payload) = (None::<Repeats>, None, Vec::new());
    while let Some(key) = records.key() {
        let hash = u128::from_be_bytes(key.try_into().expect("the key is a hash"));
        payload.clear();
        records.take(&mut payload)?;
        let line = u64::from_be_bytes(payload[..].try_into().expect("the payload is a line"));
        if let Some((_, earlier_line)) = previous.replace((hash, line)).filter(|it| it.0 == hash) {
            let found = repeats.get_or_insert(Repeats { count: 0, line, earlier_line });
            found.count += 1;
            if line <= found.line {
                (found.line, found.earlier_line) = (line, earlier_line);
            }
        }
    }
    Ok(repeats)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeats_of(keys: impl Iterator<Item = u64>, memory: usize) -> Option<Repeats> {
        let mut finder = RepeatFinder::new(memory);
        for (key, line) in keys.zip(1..) {
            finder.add(&key.to_be_bytes(), line).unwrap();
        }
        assert!(finder.sorter.bytes() + memory as u64 >= 3000 * 32, "the rest must be in files");
        finder.finish().unwrap()
    }

    #[test]
    fn repeats_are_found_within_and_across_runs() {
        for memory in [32, 7 * 32, 1300 * 32, MEMORY] {
            assert_eq!(repeats_of(1..=3000, memory), None);
            let keys = (1..=3000).chain([40, 2999, 40]).chain(1..=1000);
            let expected = Repeats { count: 1003, line: 3001, earlier_line: 40 };
            assert_eq!(repeats_of(keys, memory), Some(expected));
        }
    }
}
