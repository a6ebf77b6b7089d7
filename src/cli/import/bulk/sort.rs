//! Sorts records by key in bounded memory. Those of one key keep their order.
//!
//! Records are sorted a batch at a time, into *runs*. When the runs in memory are too large they
//! are merged into a file, and so are files when there are many. The files have no names, so the
//! system frees them however the process ends.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use crate::KeyRange;

/// Files that are merged into one, which bounds how many are read at once.
const FAN_IN: usize = 64;
const SAMPLES_PER_RUN: u64 = 256;
/// A record is the lengths of its key and its payload, as native u32s, and then the two.
const HEADER: usize = 8;

/// Records in the order in which they came.
#[derive(Default)]
pub struct Batch(Vec<u8>);

impl Batch {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// The payload comes in pieces.
    pub fn push(&mut self, key: &[u8], payload: &[&[u8]]) {
        self.0.extend_from_slice(&header(key, payload.iter().map(|it| it.len()).sum()));
        self.0.extend_from_slice(key);
        payload.iter().for_each(|piece| self.0.extend_from_slice(piece));
    }

    fn record(&self, at: usize) -> (&[u8], &[u8]) {
        let (header, rest) = self.0[at..].split_first_chunk().expect("a record starts here");
        let (key, payload) = lengths(*header);
        rest[..key + payload].split_at(key)
    }

    fn sorted(&self) -> io::Result<Run> {
        let (mut order, mut at) = (Vec::new(), 0);
        while at < self.0.len() {
            let (key, payload) = self.record(at);
            let mut start = [0; 8];
            start.iter_mut().zip(key).for_each(|(copy, byte)| *copy = *byte);
            order.push((u64::from_be_bytes(start), at));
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
        Ok(Run { data: Data::Memory(run.out), bytes: run.bytes, samples: run.samples, level: 0 })
    }
}

fn header(key: &[u8], payload: usize) -> [u8; HEADER] {
    ((key.len() as u64) << 32 | payload as u64).to_ne_bytes()
}

fn lengths(header: [u8; HEADER]) -> (usize, usize) {
    let both = u64::from_ne_bytes(header);
    ((both >> 32) as usize, both as u32 as usize)
}

enum Data {
    Memory(Vec<u8>),
    File(File),
}

struct Run {
    data: Data,
    bytes: u64,
    /// Some keys, with the offsets of their records.
    samples: Vec<(Bytes, u64)>,
    /// How often its records have been merged.
    level: u32,
}

struct RunWriter<W> {
    out: W,
    bytes: u64,
    samples: Vec<(Bytes, u64)>,
    stride: u64,
}

impl<W: Write> RunWriter<W> {
    fn new(out: W, expected_bytes: u64) -> Self {
        Self { out, bytes: 0, samples: Vec::new(), stride: expected_bytes / SAMPLES_PER_RUN }
    }

    fn push(&mut self, key: &[u8], payload: &[u8]) -> io::Result<()> {
        // Long keys are sampled less, so that samples take a small share of memory.
        let is_due = |(key, at): &(Bytes, u64)| {
            self.bytes - at >= self.stride.max(64 * (key.len() + HEADER) as u64)
        };
        if self.samples.last().is_none_or(is_due) {
            self.samples.push((Bytes::copy_from_slice(key), self.bytes));
        }
        self.bytes += (HEADER + key.len() + payload.len()) as u64;
        [&header(key, payload.len()), key, payload].iter().try_for_each(|it| self.out.write_all(it))
    }
}

pub struct Sorter {
    /// Oldest first, and so by falling level.
    runs: Vec<Run>,
    memory: usize,
}

impl Sorter {
    /// Its runs take about this much memory.
    pub fn new(memory: usize) -> Self {
        Self { runs: Vec::new(), memory }
    }

    /// The size that a batch should have.
    pub fn batch_bytes(&self) -> usize {
        (self.memory / 16).min(8 << 20)
    }

    fn buffer_bytes(&self) -> usize {
        (self.memory / 2048).clamp(4 << 10, 256 << 10)
    }

    pub fn bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    pub fn add(&mut self, batch: Batch) -> io::Result<()> {
        let first_of = |runs: &[Run], level| runs.partition_point(|run| run.level > level);
        let in_memory = &self.runs[first_of(&self.runs, 0)..];
        let bytes = in_memory.iter().map(|run| run.bytes).sum::<u64>();
        let (mut is_due, mut level) =
            (bytes > 0 && bytes as usize + batch.bytes() > self.memory, 0);
        while is_due {
            let inputs = self.runs.split_off(first_of(&self.runs, level));
            level += 1;
            self.runs.push(self.spill(&inputs, level)?);
            is_due = self.runs.len() - first_of(&self.runs, level) >= FAN_IN;
        }
        self.runs.push(batch.sorted()?);
        Ok(())
    }

    fn spill(&self, inputs: &[Run], level: u32) -> io::Result<Run> {
        let file = BufWriter::with_capacity(4 * self.buffer_bytes(), tempfile::tempfile()?);
        let mut run = RunWriter::new(file, inputs.iter().map(|run| run.bytes).sum());
        let mut records = Merge::new(inputs, KeyRange::default(), self.buffer_bytes())?;
        let (mut key, mut payload) = (Vec::new(), Vec::new());
        while let Some(next) = records.key() {
            next.clone_into(&mut key);
            payload.clear();
            records.take(&mut payload)?;
            run.push(&key, &payload)?;
        }
        let data = Data::File(run.out.into_inner()?);
        Ok(Run { data, bytes: run.bytes, samples: run.samples, level })
    }

    /// Any number of threads can read at once.
    pub fn read(&self, keys: KeyRange) -> io::Result<Merge<'_>> {
        Merge::new(&self.runs, keys, self.buffer_bytes())
    }

    /// Cuts all keys into up to this many ranges, of about as many bytes each.
    pub fn slices(&self, count: u64) -> Vec<KeyRange> {
        let mut samples = Vec::new();
        for run in &self.runs {
            let ends = run.samples.iter().skip(1).map(|(_, at)| *at).chain([run.bytes]);
            samples.extend(run.samples.iter().zip(ends).map(|((key, at), end)| (key, end - at)));
        }
        samples.sort_unstable();
        let (share, mut before, mut starts) = (self.bytes() / count + 1, 0, vec![Bytes::new()]);
        for (key, bytes) in samples {
            if before / share >= starts.len() as u64 && starts.last() != Some(key) {
                starts.push(key.clone());
            }
            before += bytes;
        }
        let ends = starts.iter().skip(1).cloned().map(Some).chain([None]);
        starts.iter().zip(ends).map(|(start, end)| KeyRange { start: start.clone(), end }).collect()
    }
}

struct FileReader<'a>(&'a File, u64);

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|count| self.1 += *count as u64)
    }
}

/// A run, read up to the payload of a record.
struct Cursor<'a> {
    input: Box<dyn BufRead + 'a>,
    key: Vec<u8>,
    payload: usize,
    age: usize,
}

impl Cursor<'_> {
    /// Gives the payload to `take`, in pieces, and reads the next key. False if there is none.
    fn advance(&mut self, mut take: impl FnMut(&[u8])) -> io::Result<bool> {
        while self.payload > 0 {
            let buffered = self.input.fill_buf()?;
            let count = buffered.len().min(self.payload);
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            take(&buffered[..count]);
            self.input.consume(count);
            self.payload -= count;
        }
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut header = [0; HEADER];
        self.input.read_exact(&mut header)?;
        let (key, payload) = lengths(header);
        self.key.resize(key, 0);
        self.payload = payload;
        self.input.read_exact(&mut self.key).map(|()| true)
    }
}

/// The greatest is the one whose record comes first.
impl Ord for Cursor<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (&other.key, other.age).cmp(&(&self.key, self.age))
    }
}

impl PartialOrd for Cursor<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor<'_> {}

/// The records of a range of keys, in order.
pub struct Merge<'a> {
    cursors: BinaryHeap<Cursor<'a>>,
    end: Option<Bytes>,
}

impl<'a> Merge<'a> {
    fn new(runs: &'a [Run], keys: KeyRange, buffer_bytes: usize) -> io::Result<Self> {
        let mut cursors = BinaryHeap::new();
        for (age, run) in runs.iter().enumerate() {
            let before = &run.samples[..run.samples.partition_point(|it| it.0 < keys.start)];
            let at = before.last().map_or(0, |(_, at)| *at);
            let input: Box<dyn BufRead> = match &run.data {
                Data::Memory(bytes) => Box::new(&bytes[at as usize..]),
                Data::File(it) => {
                    Box::new(BufReader::with_capacity(buffer_bytes, FileReader(it, at)))
                }
            };
            let mut cursor = Cursor { input, key: Vec::new(), payload: 0, age };
            while cursor.advance(|_| {})? {
                if cursor.key[..] >= keys.start {
                    cursors.push(cursor);
                    break;
                }
            }
        }
        Ok(Self { cursors, end: keys.end })
    }

    /// That of the next record.
    pub fn key(&self) -> Option<&[u8]> {
        self.key_before(&self.end)
    }

    /// The same, unless it is at or past an end that is within the range.
    pub fn key_before(&self, end: &Option<Bytes>) -> Option<&[u8]> {
        let key = &self.cursors.peek()?.key[..];
        end.as_ref().is_none_or(|end| key < &end[..]).then_some(key)
    }

    /// Appends the payload of the next record to `out`, and moves on.
    pub fn take(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        if let Some(mut first) = self.cursors.peek_mut()
            && !first.advance(|piece| out.extend_from_slice(piece))?
        {
            PeekMut::pop(first);
        }
        Ok(())
    }
}
