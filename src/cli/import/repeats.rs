//! Finds the keys that a file repeats, in bounded memory: their hashes are sorted in runs, which
//! go to a temporary file and are merged at the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

/// The two halves of a key's hash, then its line. 128 bits make a false repeat negligible.
type Entry = [u64; 3];

const ENTRY_BYTES: usize = size_of::<Entry>();
const RUN_ENTRIES: usize = 1 << 20;
const ENTRIES_PER_IO: usize = 512;

#[derive(Debug, PartialEq)]
pub struct Repeats {
    /// Rows whose key an earlier row has.
    pub count: u64,
    /// The first of them.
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
    run_entries: usize,
    recent: Vec<Entry>,
    file: Option<File>,
    spilled: Vec<Run>,
}

impl Default for RepeatFinder {
    fn default() -> Self {
        Self { run_entries: RUN_ENTRIES, recent: Vec::new(), file: None, spilled: Vec::new() }
    }
}

impl RepeatFinder {
    pub fn add(&mut self, key: &[u8], line: u64) -> io::Result<()> {
        if self.recent.len() == self.run_entries {
            self.spill()?;
        }
        let hash = xxh3_128(key);
        self.recent.push([(hash >> 64) as u64, hash as u64, line]);
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        self.recent.sort_unstable();
        let start = file.stream_position()?;
        for entries in self.recent.chunks(ENTRIES_PER_IO) {
            let words = entries.as_flattened().iter();
            file.write_all(&words.flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>())?;
        }
        self.spilled.push(Run { unread: start..file.stream_position()?, ready: Vec::new() });
        self.recent.clear();
        Ok(())
    }

    pub fn finish(self) -> io::Result<Option<Repeats>> {
        let Self { mut recent, mut file, spilled: mut runs, .. } = self;
        recent.sort_unstable_by_key(|&entry| Reverse(entry));
        runs.push(Run { unread: 0..0, ready: recent });
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(file.as_mut())?.map(|entry| Reverse((entry, index))));
        }

        let mut repeats: Option<Repeats> = None;
        let mut previous: Option<Entry> = None;
        while let Some(Reverse((entry, index))) = heads.pop() {
            heads.extend(runs[index].next(file.as_mut())?.map(|entry| Reverse((entry, index))));
            if let Some(earlier) = previous.replace(entry).filter(|it| it[..2] == entry[..2]) {
                let this = Repeats { count: 0, line: entry[2], earlier_line: earlier[2] };
                let count = repeats.as_ref().map_or(0, |it| it.count) + 1;
                let first = repeats.filter(|it| it.line < this.line).unwrap_or(this);
                repeats = Some(Repeats { count, ..first });
            }
        }
        Ok(repeats)
    }
}

/// Sorted entries.
struct Run {
    /// Bytes of the temporary file.
    unread: Range<u64>,
    /// Those that come before the unread ones, least last.
    ready: Vec<Entry>,
}

impl Run {
    fn next(&mut self, file: Option<&mut File>) -> io::Result<Option<Entry>> {
        if let Some(file) = file.filter(|_| self.ready.is_empty() && !self.unread.is_empty()) {
            let size = (self.unread.end - self.unread.start) as usize;
            let mut bytes = vec![0; size.min(ENTRIES_PER_IO * ENTRY_BYTES)];
            file.seek(SeekFrom::Start(self.unread.start))?;
            file.read_exact(&mut bytes)?;
            self.unread.start += bytes.len() as u64;
            let entries = bytes.as_chunks::<8>().0.as_chunks::<3>().0;
            self.ready.extend(entries.iter().rev().map(|words| words.map(u64::from_ne_bytes)));
        }
        Ok(self.ready.pop())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeats_of(keys: impl Iterator<Item = u64>, run_entries: usize) -> Option<Repeats> {
        let mut finder = RepeatFinder { run_entries, ..RepeatFinder::default() };
        for (key, line) in keys.zip(1..) {
            finder.add(&key.to_be_bytes(), line).unwrap();
            assert!(finder.recent.len() <= run_entries);
        }
        finder.finish().unwrap()
    }

    #[test]
    fn repeats_are_found_within_and_across_runs() {
        for run_entries in [1, 7, 1300, RUN_ENTRIES] {
            assert_eq!(repeats_of(1..=3000, run_entries), None);
            let keys = (1..=3000).chain([40, 2999, 40]).chain(1..=1000);
            let expected = Repeats { count: 1003, line: 3001, earlier_line: 40 };
            assert_eq!(repeats_of(keys, run_entries), Some(expected));
        }
    }
}
