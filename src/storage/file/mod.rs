//! Store files: the sorted, immutable entries of one family.
//!
//! The index has two levels. Only the top stays in memory; each *partition* below it, with the
//! Bloom filter for its rows, goes through the block cache. So neither reading nor writing a file
//! takes memory in proportion to its size.

mod block;
mod block_writer;
mod bloom;
mod check;
mod cursor;
mod extent;
mod spread;
mod stand_in;
mod writer;

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

pub use block::Block;
use block::REUSED_BUFFER;
use block_writer::Extent;
pub use check::{Flaw, Forgiving, check, check_content, part, parts, salvage};
pub use cursor::FileCursor;
use serde::{Deserialize, Serialize};
pub use writer::{Digest, FileWriter};

use super::Engine;
use super::cache::BlockCache;
use super::catalog::Family;
use super::disk::{self, DiskExt, ReadAt};
use super::format::{self, STAMP_LEN};
use super::lease::Lease;
use super::open_files::Hold;
use super::read::{Access, Halt, Step};
use super::usage::FamilyUsage;
use crate::model::{Error, KeyRange, Result, Timestamp};

/// The offset of the top index, which reaches up to here, then the format stamp.
const FOOTER_LEN: usize = 8 + STAMP_LEN;
/// The preface of the top index, if the Bloom filters hold columns as well as rows.
const HAS_COLUMN_FILTER: &[u8] = &[1];

/// What a manifest records of a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileInfo {
    pub name: String,
    pub bytes: u64,
    pub rows: u64,
    pub puts: u64,
    pub row_tombstones: u64,
    pub column_tombstones: u64,
    /// When its oldest content was flushed or last rid of garbage.
    pub dirty_since: Timestamp,
    #[serde(flatten)]
    pub lifetimes: Lifetimes,
    /// Of a file that was inherited from another region, the only keys that count, and about how
    /// many bytes they take. The counts above are of the whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<KeyRange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_in_range: Option<u64>,
    /// Whether that range has all of its keys, as after a snapshot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_whole: bool,
    /// Of all its bytes. Older files have none, nor do they have `keys`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// No row of the file is outside.
    #[serde(default)]
    pub keys: KeyRange,
}

impl FileInfo {
    /// The bytes that are its region's.
    pub fn share(&self) -> u64 {
        self.bytes_in_range.unwrap_or(self.bytes)
    }

    /// False if its region has no row of it in this range.
    pub fn may_overlap(&self, range: &KeyRange) -> bool {
        let starts_in_time =
            |one: &KeyRange, other: &KeyRange| other.end.as_ref().is_none_or(|end| one.start < end);
        let overlaps = |own: &KeyRange| starts_in_time(own, range) && starts_in_time(range, own);
        overlaps(&self.keys) && self.range.as_ref().is_none_or(overlaps)
    }
}

/// When the puts of a file expire. Each pair is the least and the greatest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lifetimes {
    /// The timestamps of those that `MIN_VERSIONS` does not protect from the family's TTL.
    pub expirable: Option<(Timestamp, Timestamp)>,
    /// The last moments of those with a TTL of their own, and their number.
    pub deadlines: Option<(Timestamp, Timestamp)>,
    pub puts_with_ttl: u64,
}

impl Lifetimes {
    #[inline]
    pub fn note(&mut self, timestamp: Timestamp, is_protected: bool, ttl: Option<u64>) {
        let widen = |pair: &mut Option<(u64, u64)>, at: u64| {
            *pair = Some(pair.map_or((at, at), |(least, most)| (least.min(at), most.max(at))));
        };
        if !is_protected {
            widen(&mut self.expirable, timestamp);
        }
        if let Some(ttl) = ttl {
            widen(&mut self.deadlines, timestamp.saturating_add(ttl));
            self.puts_with_ttl += 1;
        }
    }
}

pub struct StoreFile {
    pub info: FileInfo,
    source: Source,
    top: Block,
    cache: Arc<BlockCache>,
    cache_id: u64,
    in_memory: bool,
    usage: Arc<FamilyUsage>,
    _hold: Hold,
}

struct Source {
    path: String,
    reader: Arc<dyn ReadAt>,
    is_shared: bool,
    lease: Arc<Lease>,
}

impl StoreFile {
    pub fn open(engine: &Engine, info: FileInfo, family: &Family) -> Result<Arc<Self>> {
        let (disk, hold) = (&*engine.disk, engine.open_files.hold(&info.name));
        let (path, failure) = (disk.describe(&info.name), |e| disk.read_failure(&info.name, &e));
        let reader = disk.open_sized(&info.name, info.bytes).map_err(failure)?;
        let Some(footer_at) =
            reader.size().checked_sub(FOOTER_LEN as u64).filter(|_| reader.size() == info.bytes)
        else {
            let sizes = format!("it has {} bytes, and should have {}", reader.size(), info.bytes);
            return Err(format::damaged(&path, sizes));
        };
        let mut footer = [0; FOOTER_LEN];
        reader.read_at(&mut footer, footer_at).map_err(failure)?;
        let (offset, stamp) = footer.split_first_chunk().expect("the footer is longer");
        format::STORE_FILE.check(stamp, &path)?;
        let offset = u64::from_le_bytes(*offset);
        let source =
            Source { path, reader, is_shared: disk.is_shared(), lease: engine.lease.clone() };
        let top = source.read_block(
            Extent { offset, len: footer_at.saturating_sub(offset) },
            &Access::BLOCKING,
        )?;
        Self::with_top(engine, info, family, (source, top), hold)
    }

    fn with_top(
        engine: &Engine,
        info: FileInfo,
        family: &Family,
        (source, top): (Source, Block),
        hold: Hold,
    ) -> Result<Arc<Self>> {
        let mut file = Self {
            info,
            source,
            top,
            cache: engine.cache.clone(),
            cache_id: engine.cache.new_file_id(),
            in_memory: family.schema.in_memory,
            usage: engine.usage.of_family(family.id),
            _hold: hold,
        };
        if let Some(range) = file.info.range.as_ref().filter(|_| file.info.bytes_in_range.is_none())
        {
            // A damaged block fails the reads that need it, and not the opening of the region.
            file.info.bytes_in_range = match file.bytes_in(range).map_err(Error::from) {
                Err(Error::Damaged { .. }) => None,
                measured => Some(measured?),
            };
        }
        Ok(Arc::new(file))
    }

    /// Frees the cache of a file that is no longer part of its store.
    pub fn uncache(&self) {
        self.cache.forget_file(self.cache_id);
    }

    fn partition(&self, number: usize, access: &mut Access) -> Step<Block> {
        self.block(&self.top, number, true, access)
    }

    /// The block that an item of `index` points to.
    fn block(
        &self,
        index: &Block,
        item: usize,
        is_index: bool,
        access: &mut Access,
    ) -> Step<Block> {
        let extent = index
            .pointer(item)
            .ok_or_else(|| format::damaged(&self.source.path, "its index is unreadable"))?;
        let key = (self.cache_id, extent.offset);
        if access.uses_cache()
            && let Some(block) = self.cache.get(key, self.in_memory)
        {
            self.usage.cache_hits.add(1);
            return Ok(block);
        }
        access.fetch(extent.len)?;
        let block = self.source.read_block(extent, access)?;
        if access.uses_cache() {
            self.usage.cache_misses.add(1);
            self.cache.offer(key, &block, self.in_memory, is_index || access.may_evict());
        }
        Ok(block)
    }

    /// A cursor at a row or after it, unless the Bloom filters prove that the file has nothing for
    /// these columns of the row. No columns means all.
    pub fn find(
        self: &Arc<Self>,
        row: &[u8],
        columns: &[impl AsRef<[u8]>],
        access: &mut Access,
    ) -> Step<Option<FileCursor>> {
        if self.info.range.as_ref().is_some_and(|range| !range.contains(row)) {
            return Ok(None);
        }
        let mut is_filtered = false;
        let may_hold = self.may_hold(row, columns, |number, hash| {
            let partition = self.partition(number, access)?;
            is_filtered = !partition.preface().is_empty();
            Ok(bloom::may_contain(partition.preface(), hash))
        })?;
        if !may_hold {
            self.usage.bloom_negatives.add(is_filtered.into());
            return Ok(None);
        }
        let mut cursor = FileCursor::new(self.clone());
        cursor.seek(row, &[], access)?;
        if is_filtered {
            self.usage.bloom_positives.add(1);
            if cursor.row() != Some(row) {
                self.usage.bloom_false_positives.add(1);
            }
        }
        Ok(Some(cursor))
    }

    /// `probe` says whether a hash passes the filter of a partition.
    fn may_hold(
        &self,
        row: &[u8],
        columns: &[impl AsRef<[u8]>],
        mut probe: impl FnMut(usize, u64) -> Step<bool>,
    ) -> Step<bool> {
        let mut passes = |qualifier: &[u8], hash| {
            self.top.find_pointer(row, qualifier).map_or(Ok(false), |number| probe(number, hash))
        };
        let row_hash = bloom::row_hash(row);
        if columns.is_empty() || self.top.preface() != HAS_COLUMN_FILTER {
            return passes(&[], row_hash);
        }
        for qualifier in columns.iter().map(AsRef::as_ref).chain([&[][..]]) {
            if passes(qualifier, bloom::column_hash(row_hash, qualifier))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Drop for StoreFile {
    fn drop(&mut self) {
        if self.in_memory {
            self.cache.release_resident(self.cache_id);
        }
    }
}

impl Source {
    /// A region's next owner may delete a file under an old view, but nobody may delete the input
    /// of its present owner's compaction.
    fn failure(&self, error: &io::Error, access: &Access) -> Error {
        match error.kind() {
            io::ErrorKind::InvalidData => format::damaged(&self.path, error.to_string()),
            io::ErrorKind::NotFound if !access.uses_cache() && self.lease.check().is_ok() => {
                format::damaged(&self.path, "it is missing")
            }
            _ => disk::failure(&self.path, error, self.is_shared),
        }
    }

    fn read_block(&self, extent: Extent, access: &Access) -> Step<Block> {
        thread_local! {
            static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        let (Self { path, reader, is_shared, .. }, Extent { offset, len }) = (self, extent);
        let may_block = access.may_block();
        let damaged =
            || format::damaged(path, format!("the block at byte {offset} fails its checksum"));
        if offset.saturating_add(len) > reader.size() {
            return Err(damaged().into());
        }
        let attempt = |buffer: &mut [u8]| {
            if may_block {
                reader.read_at(buffer, offset).map_err(|e| self.failure(&e, access))?;
            } else if !reader.try_read_at(buffer, offset) {
                return Err(Halt::WouldBlock);
            }
            Ok(Block::unseal(buffer, offset))
        };
        let read_into = |buffer: &mut [u8]| match attempt(buffer)? {
            Some(block) => Ok(block),
            // The damage may be only in a local copy.
            None if *is_shared && !may_block => Err(Halt::WouldBlock),
            None if reader.distrust(offset, len) => Ok(attempt(buffer)?.ok_or_else(damaged)?),
            None => Err(damaged().into()),
        };
        match len as usize {
            len @ ..=REUSED_BUFFER => BUFFER.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(len), 0);
                read_into(&mut buffer[..len])
            }),
            len => read_into(&mut vec![0; len]),
        }
    }
}
