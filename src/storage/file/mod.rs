//! Store files: the sorted, immutable entries of one family. They do the job of HBase's HFiles and
//! RocksDB's SSTs. `docs/file-formats.md` has every byte.
//!
//! ```text
//! data | data | ... | partition | data | data | ... | partition | top index | footer
//! ```
//!
//! A *data block* holds runs of entries, each under its row's key. A wide row has several runs, and
//! may span blocks. The index has two levels. A *partition* points to the data blocks before it, up
//! to 128, and holds the Bloom filter for their rows. The *top index* points to the partitions.
//!
//! So a get searches the top index, probes one partition's Bloom filter, searches that partition,
//! and reads one data block. Only the top index stays in memory, and all else goes through the
//! block cache. Neither reading nor writing a file takes more than a small fraction of its size in
//! memory.
//!
//! # Invariants
//!
//! - Entries are sorted by row, then as [`Entry::position`](super::entry::Entry::position) says.
//! - An index has for each block a row and qualifier that nothing in the block is past, and nothing
//!   in the next block is before. That need not be a key which the file has.
//! - Each block has a checksum, which also covers its offset and is verified whenever it is
//!   fetched. So a damaged block fails only the reads that need it.
//! - A file never changes, so several regions can share it after a split, merge or snapshot. Each
//!   sees only the keys in its [`FileInfo::range`], to which a [`FileCursor`] clips itself.

mod block;
mod block_reader;
mod block_writer;
mod bloom;
mod check;
pub mod checked_copy;
mod cursor;
mod fetch;
mod fetcher;
pub mod open_files;
pub(super) mod sampling;
pub(super) mod spread;
mod stand_in;
mod stored_block;
mod writer;

use std::sync::Arc;

pub use block::Block;
use block_reader::BlockReader;
use block_writer::Extent;
use bytes::Bytes;
pub use check::{Flaw, ZeroFilling, check, check_content, part, parts, read_zero_filled, salvage};
pub use cursor::FileCursor;
pub use fetch::Missing;
pub use fetcher::{FetchedBlocks, Fetcher};
use serde::{Deserialize, Serialize};
pub(super) use stand_in::open_or_stand_in;
pub use writer::{Digest, FileWriter};

use super::Engine;
use super::disk::DiskExt;
use super::disk::format::{self, STAMP_LEN};
use super::memory::cache::{BlockCache, CacheEntry};
use super::read::{Access, Retention, Step};
use crate::meters::usage::FamilyUsage;
use crate::model::spec::Family;
use crate::model::{Error, KeyRange, Result, Timestamp};
use crate::runtime::memory::Charge;

/// The footer is the offset of the top index, which ends where the footer starts, and then the
/// format stamp.
const FOOTER_LEN: usize = 8 + STAMP_LEN;
/// The preface of the top index, if the Bloom filters hold columns as well as rows.
const HAS_COLUMN_FILTER: &[u8] = &[1];
/// Roughly the memory of an open file besides its top index: its names, counts and handle.
const FILE_OVERHEAD: usize = 1280;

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
    /// Set if the file was inherited from another region: the only keys that belong to this one.
    /// The counts above are of the whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<KeyRange>,
    /// About how many bytes the keys in `range` take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_in_range: Option<u64>,
    /// Whether `range` has all of the file's keys, as after a snapshot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_whole: bool,
    /// A hash of the whole file. Older files have none, nor do they have `keys`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// A range that has every row of the file.
    #[serde(default)]
    pub keys: KeyRange,
    /// The most puts that any one column has. Older files do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deepest_column: Option<u64>,
    /// The family's retention settings just before each alteration since the file was written,
    /// oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_retention: Vec<Retention>,
    /// Set for a file of a bulk load, if its puts may have lower timestamps than puts in older
    /// files that have a TTL of their own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_beneath_ttl: bool,
}

impl FileInfo {
    /// Whether compacting it or any older file without all the others could change an answer.
    pub fn is_tied_to_older(&self) -> bool {
        self.is_beneath_ttl || !self.former_retention.is_empty()
    }

    /// The bytes of the file that belong to its region.
    pub fn share(&self) -> u64 {
        self.bytes_in_range.unwrap_or(self.bytes)
    }

    /// False if the file is sure to have no row of its region in this range.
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
    /// The timestamps of the puts that `MIN_VERSIONS` does not protect from the family's TTL.
    pub expirable: Option<(Timestamp, Timestamp)>,
    /// The times at which the puts with a TTL of their own expire.
    pub deadlines: Option<(Timestamp, Timestamp)>,
    pub puts_with_ttl: u64,
    /// The greatest timestamp of a put with a TTL of its own, expired or not. Older files do not
    /// say.
    #[serde(skip_serializing_if = "Option::is_none")]
    newest_with_ttl: Option<Timestamp>,
}

impl Lifetimes {
    /// No put with a TTL of its own has a greater timestamp.
    pub fn newest_with_ttl(&self) -> Option<Timestamp> {
        self.newest_with_ttl.or(self.deadlines.map(|(_, greatest)| greatest))
    }

    /// Takes note of a put with a TTL of its own, even one that has expired and is kept only to
    /// count as a version.
    pub fn note_own_ttl(&mut self, timestamp: Timestamp) {
        self.newest_with_ttl = self.newest_with_ttl.max(Some(timestamp));
    }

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
            self.note_own_ttl(timestamp);
        }
    }
}

pub struct StoreFile {
    pub info: FileInfo,
    blocks: Arc<BlockReader>,
    top: Block,
    cache: Arc<BlockCache>,
    cache_id: u64,
    in_memory: bool,
    usage: Arc<FamilyUsage>,
    _charge: Charge,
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
        let blocks = BlockReader::new(engine, path, reader, hold);
        let extent = Extent { offset, len: footer_at.saturating_sub(offset) };
        let top = blocks.read(extent, &Access::BLOCKING, |plain| Block::of_index(&plain))?;
        Self::with_top(engine, info, family, (blocks, top))
    }

    fn with_top(
        engine: &Engine,
        info: FileInfo,
        family: &Family,
        (blocks, top): (Arc<BlockReader>, Block),
    ) -> Result<Arc<Self>> {
        let mut file = Self {
            info,
            blocks,
            _charge: engine.overhead.charge(FILE_OVERHEAD + top.memory()),
            top,
            cache: engine.cache.clone(),
            cache_id: engine.cache.new_file_id(),
            in_memory: family.schema.in_memory,
            usage: engine.usage.of_family(family.id),
        };
        if let Some(range) = file.info.range.as_ref().filter(|_| file.info.bytes_in_range.is_none())
        {
            // A damaged block fails the reads that need it, and not the opening of the region.
            file.info.bytes_in_range = match sampling::bytes_in(&file, range).map_err(Error::from) {
                Err(Error::Damaged { .. }) => None,
                measured => Some(measured?),
            };
        }
        Ok(Arc::new(file))
    }

    /// Drops the cached blocks of a file that is no longer part of its store.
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
        let extent = self.extent(index, item)?;
        if let Some(CacheEntry::Block(block)) = self.cached(extent.offset, access) {
            return Ok(block);
        }
        access.fetch(extent.len)?;
        let block = self.blocks.read(extent, access, |plain| match is_index {
            true => Block::of_index(&plain),
            false => Block::of_data(&plain, self.cache.longest_value_in_block()),
        })?;
        self.offer(extent.offset, CacheEntry::Block(block.clone()), is_index, access);
        Ok(block)
    }

    /// The value that was left out of the block that an item of `partition` points to.
    fn large_value(&self, partition: &Block, item: usize, access: &mut Access) -> Step<Bytes> {
        let extent = self.extent(partition, item)?;
        // The value is cached under an offset at which no block starts.
        let offset = extent.offset + 1;
        if let Some(CacheEntry::Value(value)) = self.cached(offset, access) {
            return access.spend(value.len()).map(|()| value);
        }
        access.fetch(extent.len)?;
        let value = self.blocks.read(extent, access, block::last_value)?;
        self.offer(offset, CacheEntry::Value(value.clone()), false, access);
        Ok(value)
    }

    #[inline]
    fn extent(&self, index: &Block, item: usize) -> Result<Extent> {
        let unreadable = || format::damaged(&self.blocks.path, "its index is unreadable");
        index.pointer(item).ok_or_else(unreadable)
    }

    #[inline]
    fn cached(&self, offset: u64, access: &Access) -> Option<CacheEntry> {
        let key = Some((self.cache_id, offset)).filter(|_| access.uses_cache())?;
        let count_hit = |_: &_| self.usage.cache_hits.add((!access.is_repeat()).into());
        self.cache.get(key, self.in_memory).inspect(count_hit)
    }

    fn offer(&self, offset: u64, read: CacheEntry, is_index: bool, access: &Access) {
        if access.uses_cache() {
            self.usage.cache_misses.add(1);
            let may_evict = is_index || access.may_evict();
            self.cache.offer((self.cache_id, offset), read, self.in_memory, may_evict);
        }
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

    /// Whether the Bloom filters allow that the file has any of these columns of the row. `probe`
    /// says whether a hash passes the filter of a partition.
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
        self.uncache();
    }
}
