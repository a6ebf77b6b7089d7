//! Writes a store file from entries in order.

use std::io;

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::block_writer::{BlockWriter, Extent};
use super::stored_block::{BlockEncoder, REUSED_BUFFER};
use super::{FileInfo, HAS_COLUMN_FILTER, bloom};
use crate::model::{BloomFilter, Compression, FamilySchema, KeyRange};
use crate::storage::disk::{Upload, format};
use crate::storage::entry::{Entry, Kind, RunWriter};
use crate::storage::memory::workspace;

/// A run is searched from its start, so a wide row is cut into runs of about this size.
const RUN_BYTES: usize = 2048;
/// Only a row of one run is read by the fast path, so a row's later runs may as well be smaller.
/// Each repeats the row's key, though, so they are larger if that is long.
const LATER_RUN_BYTES: usize = 768;
/// A partition ends at this many blocks, or sooner if its Bloom filter has this many keys.
const PARTITION_BLOCKS: usize = 128;
const PARTITION_KEYS: usize = 16 << 10;
const UPLOAD_PART: usize = 1 << 20;
/// A manifest keeps this many bytes of the file's first and last row keys.
const BOUND_BYTES: usize = 64;
/// An index has a shorter separator in place of a row or qualifier that is longer than this.
const LONG_KEY: usize = 256;

/// The key that an index has for a block that ends at `last`: at least that, and less than `next`
/// if that is greater. Without it, long keys would make the index as large as the data.
fn separator<'a>(last: &'a [u8], next: &'a [u8]) -> &'a [u8] {
    if last.len() <= LONG_KEY {
        return last;
    }
    let shared = last.iter().zip(next).take_while(|(one, other)| one == other).count();
    if shared + 1 < last.len().min(next.len()) { &next[..=shared] } else { last }
}

/// The hash of a whole file, which tells its content from that of any other.
#[derive(Default)]
pub struct Digest(Xxh3Default);

impl Digest {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }
}

pub struct FileWriter<'a> {
    schema: &'a FamilySchema,
    output: Output,
    info: FileInfo,
    /// The row of the last entry. The next three fields are of that entry too.
    row: Vec<u8>,
    row_hash: u64,
    qualifier: Vec<u8>,
    column_puts: u64,
    run: RunWriter,
    run_limit: usize,
    block: BlockWriter,
    partition: BlockWriter,
    /// The keys for the Bloom filter of the current partition.
    hashes: Vec<u64>,
    top: BlockWriter,
}

/// Encodes finished blocks, and appends them to the file.
struct Output {
    buffer: UploadBuffer,
    plain: Vec<u8>,
    encoder: BlockEncoder,
}

/// Gathers the bytes of the file into the parts of an upload.
struct UploadBuffer {
    upload: Box<dyn Upload>,
    uploaded: u64,
    digest: Box<Digest>,
    part: Vec<u8>,
}

impl Output {
    fn write(
        &mut self,
        block: &mut BlockWriter,
        preface: &[u8],
        compression: Compression,
    ) -> io::Result<Extent> {
        let offset = self.buffer.size();
        block.finish(preface, &mut self.plain);
        self.encoder.encode(&self.plain, compression, offset, &mut self.buffer.part);
        self.buffer.upload_if_full()?;
        // A bulk load has many writers, and each would keep room for its largest block.
        if self.plain.len() > UPLOAD_PART {
            (*block, self.plain, self.encoder) = Default::default();
        }
        Ok(Extent { offset, len: self.buffer.size() - offset })
    }

    /// Writes a data block whose last item has yet to get this payload.
    fn write_ending_in(
        &mut self,
        block: &mut BlockWriter,
        payload: &[u8],
        compression: Compression,
    ) -> io::Result<Extent> {
        let (offset, buffer) = (self.buffer.size(), &mut self.buffer);
        block.finish(&[], &mut self.plain);
        self.encoder.encode_in_pieces((&self.plain, payload), compression, offset, |piece| {
            buffer.part.extend_from_slice(piece);
            buffer.upload_if_full()
        })?;
        Ok(Extent { offset, len: self.buffer.size() - offset })
    }
}

impl UploadBuffer {
    fn size(&self) -> u64 {
        self.uploaded + self.part.len() as u64
    }

    fn upload_if_full(&mut self) -> io::Result<()> {
        if self.part.len() >= UPLOAD_PART {
            self.upload()?;
            self.part.reserve(UPLOAD_PART + UPLOAD_PART / 8);
        }
        Ok(())
    }

    fn upload(&mut self) -> io::Result<()> {
        self.digest.add(&self.part);
        self.uploaded = self.size();
        self.upload.write(std::mem::take(&mut self.part))
    }
}

impl<'a> FileWriter<'a> {
    pub fn new(upload: Box<dyn Upload>, schema: &'a FamilySchema) -> Self {
        let (part, plain, digest, encoder) = Default::default();
        Self {
            schema,
            output: Output {
                buffer: UploadBuffer { upload, uploaded: 0, digest, part },
                plain,
                encoder,
            },
            info: FileInfo::default(),
            row: Vec::new(),
            row_hash: 0,
            qualifier: Vec::new(),
            column_puts: 0,
            run: RunWriter::default(),
            run_limit: RUN_BYTES,
            block: BlockWriter::default(),
            partition: BlockWriter::default(),
            hashes: Vec::new(),
            top: BlockWriter::default(),
        }
    }

    pub fn push(&mut self, row: &[u8], entry: &Entry<'_>) -> io::Result<()> {
        let same_row = row == self.row;
        if !same_row || self.run.bytes().len() + entry.size() > self.run_limit {
            self.end_run(Some((row, entry.qualifier)))?;
            self.run_limit = if same_row {
                (16 * row.len()).clamp(LATER_RUN_BYTES, RUN_BYTES)
            } else {
                RUN_BYTES
            };
        }
        if !same_row {
            row.clone_into(&mut self.row);
            self.row_hash = bloom::row_hash(row);
            if self.info.rows == 0 {
                self.info.keys.start = Bytes::copy_from_slice(&row[..row.len().min(BOUND_BYTES)]);
            }
            self.info.rows += 1;
        }
        let same_column = same_row && entry.qualifier == self.qualifier;
        self.column_puts =
            u64::from(entry.kind == Kind::Put) + if same_column { self.column_puts } else { 0 };
        self.info.deepest_column = self.info.deepest_column.max(Some(self.column_puts));
        // A row or column that spans partitions is in the filter of each.
        let starts_filter = self.hashes.is_empty();
        if self.schema.bloom_filter != BloomFilter::None && (!same_row || starts_filter) {
            self.hashes.push(self.row_hash);
        }
        if self.schema.bloom_filter == BloomFilter::RowCol && (!same_column || starts_filter) {
            self.hashes.push(bloom::column_hash(self.row_hash, entry.qualifier));
        }
        entry.qualifier.clone_into(&mut self.qualifier);
        workspace::reserve(entry.value.len()).map_err(io::Error::other)?;
        self.run.push(entry);
        *match entry.kind {
            Kind::Put => &mut self.info.puts,
            Kind::FamilyTombstone => &mut self.info.row_tombstones,
            Kind::ColumnTombstone | Kind::VersionTombstone => &mut self.info.column_tombstones,
        } += 1;
        Ok(())
    }

    /// Adds the current run to its block, and writes the block and its partition if they are full.
    /// `next` is the row and qualifier of the entry that follows. Without one, the file ends.
    fn end_run(&mut self, next: Option<(&[u8], &[u8])>) -> io::Result<()> {
        let (next_row, next_qualifier) = next.unwrap_or_default();
        let (run, compression) = (self.run.bytes(), self.schema.compression);
        if run.is_empty() {
            return Ok(());
        }
        let continues = next_row == self.row;
        let extent = if run.len() > REUSED_BUFFER {
            self.block.push_head(&self.row, run.len(), continues);
            let extent = self.output.write_ending_in(&mut self.block, run, compression)?;
            self.run = RunWriter::default();
            extent
        } else {
            self.block.push(&self.row, run, continues);
            self.run.clear();
            if self.block.decoded_size() < self.schema.block_size as usize && next.is_some() {
                return Ok(());
            }
            self.output.write(&mut self.block, &[], compression)?
        };

        let row = separator(&self.row, next_row);
        let qualifier = match continues {
            true => separator(&self.qualifier, next_qualifier),
            false if row == self.row => &self.qualifier,
            false => &[][..],
        };
        self.partition.push_pointer(row, qualifier, extent);
        let is_full =
            self.partition.count() >= PARTITION_BLOCKS || self.hashes.len() >= PARTITION_KEYS;
        if is_full || next.is_none() {
            let filter = bloom::build(&self.hashes);
            self.hashes.clear();
            let extent = self.output.write(&mut self.partition, &filter, Compression::None)?;
            self.top.push_pointer(row, qualifier, extent);
        }
        Ok(())
    }

    /// Makes the file durable and gives its size and counts. With no entries, there is no file.
    pub fn finish(mut self) -> io::Result<Option<FileInfo>> {
        if self.info.rows == 0 {
            return Ok(None);
        }
        self.end_run(None)?;
        let has_columns = self.schema.bloom_filter == BloomFilter::RowCol;
        let preface = if has_columns { HAS_COLUMN_FILTER } else { &[] };
        let top = self.output.write(&mut self.top, preface, Compression::None)?;
        let buffer = &mut self.output.buffer;
        buffer.part.extend(top.offset.to_le_bytes());
        buffer.part.extend(format::STORE_FILE.stamp());
        buffer.upload()?;
        buffer.upload.finish()?;
        self.info.keys.end = match self.row.len() > BOUND_BYTES {
            true => KeyRange::prefix(&self.row[..BOUND_BYTES]).end,
            false => Some(KeyRange::after(&self.row[..]).start),
        };
        let digest = Some(buffer.digest.finish());
        Ok(Some(FileInfo { bytes: buffer.size(), digest, ..self.info }))
    }
}
