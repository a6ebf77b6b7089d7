//! A run: sorted records, in memory or in a temporary file.
//!
//! A record is a header with the lengths of its key and its payload, and then those two. Nothing
//! outlives the process, so the header is in the machine's own byte order.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use bytes::Bytes;

pub const HEADER: usize = 8;
const SAMPLES_PER_RUN: u64 = 256;

pub fn header(key_len: usize, payload_len: usize) -> [u8; HEADER] {
    ((key_len as u64) << 32 | payload_len as u64).to_ne_bytes()
}

/// The lengths of the key and of the payload.
pub fn lengths(header: [u8; HEADER]) -> (usize, usize) {
    let both = u64::from_ne_bytes(header);
    ((both >> 32) as usize, both as u32 as usize)
}

/// The first bytes of a key, as a number that sorts as they do. It settles most comparisons.
pub fn key_prefix(key: &[u8]) -> u64 {
    u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 8];
        padded[..key.len()].copy_from_slice(key);
        padded
    }))
}

enum Data {
    Memory(Vec<u8>),
    File(File),
}

pub struct Run {
    data: Data,
    pub bytes: u64,
    /// A sparse index: some of the keys, each with the offset of its record. It may be empty.
    pub samples: Vec<(Bytes, u64)>,
    /// 0 for a run in memory. Merging the runs of one level gives a run of the next.
    pub level: u32,
}

impl Run {
    /// Keeps records that are sorted and encoded already.
    pub fn in_memory(records: Vec<u8>) -> Self {
        let bytes = records.len() as u64;
        Self { data: Data::Memory(records), bytes, samples: Vec::new(), level: 0 }
    }

    /// Copies records that are sorted and encoded already to a new file.
    pub fn in_file(records: &[u8]) -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(records)?;
        let bytes = records.len() as u64;
        Ok(Self { data: Data::File(file), bytes, samples: Vec::new(), level: 1 })
    }

    /// Reads from the last sampled record before `key`, or else from the start.
    pub fn read_near(&self, key: &[u8], buffer_bytes: usize) -> Box<dyn BufRead + '_> {
        let before = &self.samples[..self.samples.partition_point(|it| it.0 < key)];
        let offset = before.last().map_or(0, |(_, offset)| *offset);
        match &self.data {
            Data::Memory(bytes) => Box::new(&bytes[offset as usize..]),
            Data::File(file) => {
                Box::new(BufReader::with_capacity(buffer_bytes, FileReader { file, offset }))
            }
        }
    }
}

/// Has its own offset, so that several threads can read one file.
struct FileReader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|count| self.offset += *count as u64)
    }
}

/// Encodes records, which must come in order, and samples their keys.
pub struct RunWriter<W> {
    out: W,
    bytes: u64,
    samples: Vec<(Bytes, u64)>,
    /// The least number of bytes between two samples.
    stride: u64,
}

impl<W: Write> RunWriter<W> {
    pub fn new(out: W, expected_bytes: u64) -> Self {
        Self { out, bytes: 0, samples: Vec::new(), stride: expected_bytes / SAMPLES_PER_RUN }
    }

    pub fn push(&mut self, key: &[u8], payload: &[u8]) -> io::Result<()> {
        // Long keys are sampled less, so that samples take a small share of memory.
        let is_due = |(key, at): &(Bytes, u64)| {
            self.bytes - at >= self.stride.max(64 * (key.len() + HEADER) as u64)
        };
        if self.samples.last().is_none_or(is_due) {
            self.samples.push((Bytes::copy_from_slice(key), self.bytes));
        }
        self.bytes += (HEADER + key.len() + payload.len()) as u64;
        let header = header(key.len(), payload.len());
        [&header, key, payload].iter().try_for_each(|it| self.out.write_all(it))
    }
}

impl RunWriter<Vec<u8>> {
    pub fn finish(self) -> Run {
        Run { samples: self.samples, ..Run::in_memory(self.out) }
    }
}

impl RunWriter<BufWriter<File>> {
    pub fn finish(self, level: u32) -> io::Result<Run> {
        let data = Data::File(self.out.into_inner()?);
        Ok(Run { data, bytes: self.bytes, samples: self.samples, level })
    }
}
