//! Writes a store file from entries in order.

use std::io;

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::block_writer::{BlockWriter, Extent, Sealer};
use super::{FileInfo, HAS_COLUMN_FILTER, bloom};
use crate::model::{BloomFilter, Compression, FamilySchema, KeyRange};
use crate::storage::disk::Upload;
use crate::storage::entry::{Entry, Kind, RunWriter};
use crate::storage::format;

/// A run is searched from its start, so a wide row is cut into runs of about this size.
const RUN_BYTES: usize = 2048;
/// Only a row of one run is read the short way, so the later ones may as well be smaller. Each
/// repeats the row's key.
const LATER_RUN_BYTES: usize = 768;
/// A partition ends at this many blocks, or sooner if its Bloom filter has this many keys.
const PARTITION_BLOCKS: usize = 128;
const PARTITION_KEYS: usize = 16 << 10;
const UPLOAD_PART: usize = 1 << 20;
/// Of the first and the last row, a manifest keeps this much.
const BOUND_BYTES: usize = 64;

/// Tells the content of one file from that of any other.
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
    /// Those of the last entry.
    row: Vec<u8>,
    row_hash: u64,
    qualifier: Vec<u8>,
    run: RunWriter,
    run_limit: usize,
    block: BlockWriter,
    partition: BlockWriter,
    hashes: Vec<u64>,
    top: BlockWriter,
}

struct Output {
    upload: Box<dyn Upload>,
    uploaded: u64,
    digest: Box<Digest>,
    part: Vec<u8>,
    plain: Vec<u8>,
    sealer: Sealer,
}

impl Output {
    fn write(
        &mut self,
        block: &mut BlockWriter,
        preface: &[u8],
        compression: Compression,
    ) -> io::Result<Extent> {
        let offset = self.size();
        block.finish(preface, &mut self.plain);
        self.sealer.seal(&self.plain, compression, offset, &mut self.part);
        let extent = Extent { offset, len: self.size() - offset };
        if self.part.len() >= UPLOAD_PART {
            self.upload_part()?;
        }
        // A bulk load has many writers, and each would keep room for its largest cell.
        if self.plain.len() > UPLOAD_PART {
            (*block, self.plain, self.sealer) = Default::default();
        }
        Ok(extent)
    }

    fn size(&self) -> u64 {
        self.uploaded + self.part.len() as u64
    }

    fn upload_part(&mut self) -> io::Result<()> {
        self.digest.add(&self.part);
        self.uploaded = self.size();
        let next = Vec::with_capacity(UPLOAD_PART + UPLOAD_PART / 8);
        self.upload.write(std::mem::replace(&mut self.part, next))
    }
}

impl<'a> FileWriter<'a> {
    pub fn new(upload: Box<dyn Upload>, schema: &'a FamilySchema) -> Self {
        let (part, plain, digest, sealer) = Default::default();
        Self {
            schema,
            output: Output { upload, uploaded: 0, digest, part, plain, sealer },
            info: FileInfo::default(),
            row: Vec::new(),
            row_hash: 0,
            qualifier: Vec::new(),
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
            self.end_run(same_row)?;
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
        // A row or column that spans partitions is in the filter of each.
        let starts_filter = self.hashes.is_empty();
        if self.schema.bloom_filter != BloomFilter::None && (!same_row || starts_filter) {
            self.hashes.push(self.row_hash);
        }
        if self.schema.bloom_filter == BloomFilter::RowCol
            && (!same_row || starts_filter || entry.qualifier != self.qualifier)
        {
            self.hashes.push(bloom::column_hash(self.row_hash, entry.qualifier));
        }
        entry.qualifier.clone_into(&mut self.qualifier);
        self.run.push(entry);
        *match entry.kind {
            Kind::Put => &mut self.info.puts,
            Kind::FamilyTombstone => &mut self.info.row_tombstones,
            Kind::ColumnTombstone | Kind::VersionTombstone => &mut self.info.column_tombstones,
        } += 1;
        Ok(())
    }

    fn end_run(&mut self, row_continues: bool) -> io::Result<()> {
        if !self.run.bytes().is_empty() {
            self.block.push(&self.row, self.run.bytes(), row_continues);
            match self.run.bytes().len() > UPLOAD_PART {
                true => self.run = RunWriter::default(),
                false => self.run.clear(),
            }
        }
        if self.block.decoded_size() >= self.schema.block_size as usize {
            self.end_block()?;
            if self.partition.count() >= PARTITION_BLOCKS || self.hashes.len() >= PARTITION_KEYS {
                self.end_partition()?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self) -> io::Result<()> {
        if self.block.count() > 0 {
            let extent = self.output.write(&mut self.block, &[], self.schema.compression)?;
            self.partition.push_pointer(&self.row, &self.qualifier, extent);
        }
        Ok(())
    }

    fn end_partition(&mut self) -> io::Result<()> {
        if self.partition.count() > 0 {
            let filter = bloom::build(&self.hashes);
            self.hashes.clear();
            let extent = self.output.write(&mut self.partition, &filter, Compression::None)?;
            self.top.push_pointer(&self.row, &self.qualifier, extent);
        }
        Ok(())
    }

    /// Makes the file durable and gives its size and counts. With no entries, there is no file.
    pub fn finish(mut self) -> io::Result<Option<FileInfo>> {
        if self.info.rows == 0 {
            return Ok(None);
        }
        self.end_run(false)?;
        self.end_block()?;
        self.end_partition()?;
        let has_columns = self.schema.bloom_filter == BloomFilter::RowCol;
        let preface = if has_columns { HAS_COLUMN_FILTER } else { &[] };
        let top = self.output.write(&mut self.top, preface, Compression::None)?;
        self.output.part.extend(top.offset.to_le_bytes());
        self.output.part.extend(format::STORE_FILE.stamp());
        self.output.upload_part()?;
        self.output.upload.finish()?;
        self.info.keys.end = match self.row.len() > BOUND_BYTES {
            true => KeyRange::prefix(&self.row[..BOUND_BYTES]).end,
            false => Some(KeyRange::after(&self.row[..]).start),
        };
        let digest = Some(self.output.digest.finish());
        Ok(Some(FileInfo { bytes: self.output.size(), digest, ..self.info }))
    }
}
