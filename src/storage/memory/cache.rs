//! The block cache, which keeps decoded blocks of store files in memory.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use bytes::Bytes;
use dashmap::DashMap;
use quick_cache::sync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, OptionsBuilder, Weighter};
use smallvec::SmallVec;

use crate::storage::file::Block;

/// The cache's id for a file, and an offset in it.
pub type BlockKey = (u64, u64);

#[derive(Clone)]
pub enum CacheEntry {
    Block(Block),
    /// A large value, which is kept apart from its block.
    Value(Bytes),
}

impl CacheEntry {
    fn memory(&self) -> usize {
        match self {
            Self::Block(block) => block.memory(),
            Self::Value(value) => value.len() + value.len() / 8,
        }
    }
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<BlockKey, CacheEntry> for ByMemory {
    fn weight(&self, _: &BlockKey, cached: &CacheEntry) -> u64 {
        cached.memory() as u64
    }
}

/// The cached offsets of each file, so that forgetting a file looks at no other's blocks.
#[derive(Clone, Default)]
struct Offsets(Arc<DashMap<u64, HashSet<u64>>>);

impl Lifecycle<BlockKey, CacheEntry> for Offsets {
    /// What an insertion has evicted. It is freed once the shard's lock is released.
    type RequestState = SmallVec<[(BlockKey, CacheEntry); 2]>;

    fn begin_request(&self) -> Self::RequestState {
        SmallVec::new()
    }

    fn on_evict(&self, evicted: &mut Self::RequestState, key: BlockKey, cached: CacheEntry) {
        evicted.push((key, cached));
    }

    fn end_request(&self, evicted: Self::RequestState) {
        for ((file, offset), _) in evicted {
            self.0.remove_if_mut(&file, |_, offsets| offsets.remove(&offset) && offsets.is_empty());
        }
    }
}

pub struct BlockCache {
    /// The cache's whole share of the memory budget.
    share: usize,
    /// What it may use of that share now.
    capacity: AtomicUsize,
    evictable: Cache<BlockKey, CacheEntry, ByMemory, DefaultHashBuilder, Offsets>,
    evictable_capacity: AtomicUsize,
    /// Blocks of `IN_MEMORY` families. They take up to a quarter of the share, as in HBase, and
    /// leave only with their file. Further ones are cached like any other.
    resident: DashMap<BlockKey, CacheEntry>,
    resident_bytes: AtomicUsize,
    offsets: Offsets,
    last_file_id: AtomicU64,
    misses: AtomicU64,
}

impl BlockCache {
    pub fn new(share: usize) -> Arc<Self> {
        // A shard refuses a block larger than itself.
        let options = OptionsBuilder::new()
            .weight_capacity(share as u64)
            .estimated_items_capacity((share >> 14).max(64))
            .shards((share >> 25).clamp(1, 64))
            .build()
            .expect("both capacities are set");
        let (hasher, offsets) = (DefaultHashBuilder::default(), Offsets::default());
        Arc::new(Self {
            share,
            capacity: share.into(),
            evictable: Cache::with_options(options, ByMemory, hasher, offsets.clone()),
            evictable_capacity: share.into(),
            resident: DashMap::new(),
            resident_bytes: AtomicUsize::new(0),
            offsets,
            last_file_id: AtomicU64::new(0),
            misses: AtomicU64::new(0),
        })
    }

    pub fn new_file_id(&self) -> u64 {
        self.last_file_id.fetch_add(1, Ordering::Relaxed)
    }

    /// A value that is longer than this is read apart from its block. A merge holds a block of each
    /// of its files, so those must be small beside the budget.
    pub fn longest_value_in_block(&self) -> usize {
        (self.share / 256).max(256 << 10)
    }

    pub fn get(&self, key: BlockKey, in_memory: bool) -> Option<CacheEntry> {
        let resident = in_memory.then(|| self.resident.get(&key).map(|cached| cached.clone()));
        resident.flatten().or_else(|| self.evictable.get(&key))
    }

    /// Caches what a read had to fetch. Unless `may_evict`, it is kept only in unused room.
    pub fn offer(&self, key: BlockKey, cached: CacheEntry, in_memory: bool, may_evict: bool) {
        self.misses.fetch_add(1, Ordering::Relaxed);
        let bytes = cached.memory();
        if matches!(cached, CacheEntry::Value(_)) && bytes > self.capacity() / 8 {
            return;
        }
        let note_offset = || self.offsets.0.entry(key.0).or_default().insert(key.1);
        if in_memory && self.resident_bytes.load(Ordering::Relaxed) + bytes <= self.share / 4 {
            note_offset();
            if self.resident.insert(key, cached).is_none() {
                self.resident_bytes.fetch_add(bytes, Ordering::Relaxed);
                self.resize();
            }
        } else if may_evict
            || self.evictable.weight() + (bytes as u64) < self.evictable.capacity() / 8 * 7
        {
            note_offset();
            self.evictable.insert(key, cached);
        }
    }

    /// Must be called for each file that is closed, since nothing evicts resident blocks.
    pub fn forget_file(&self, file_id: u64) {
        let Some((_, offsets)) = self.offsets.0.remove(&file_id) else { return };
        for key in offsets.into_iter().map(|offset| (file_id, offset)) {
            self.evictable.remove(&key);
            if let Some((_, cached)) = self.resident.remove(&key) {
                self.resident_bytes.fetch_sub(cached.memory(), Ordering::Relaxed);
            }
        }
        self.resize();
    }

    pub fn capacity(&self) -> usize {
        self.capacity.load(Ordering::Relaxed)
    }

    /// Evicts at once what no longer fits.
    pub fn set_capacity(&self, capacity: usize) {
        self.capacity.store(capacity, Ordering::Relaxed);
        self.resize();
    }

    /// Gives the evictable blocks the capacity that is left. That changes in coarse steps, since
    /// each change makes the cache forget some of its history of evictions.
    fn resize(&self) {
        let step = self.share / 32 + 1;
        let taken = self.share - self.capacity() + self.resident_bytes.load(Ordering::Relaxed);
        let capacity = self.share.saturating_sub(taken.next_multiple_of(step)).max(step - 1);
        if self.evictable_capacity.swap(capacity, Ordering::Relaxed) != capacity {
            self.evictable.set_capacity(capacity as u64);
        }
    }

    pub fn memory(&self) -> u64 {
        self.evictable.weight() + self.resident_bytes.load(Ordering::Relaxed) as u64
    }

    /// Blocks that reads have had to fetch from files.
    pub fn misses(&self) -> u64 {
        self.misses.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offsets_of_a_file_are_those_that_it_has_cached() {
        let cache = BlockCache::new(1 << 20);
        for key in (0..10).flat_map(|file| (0..1000).map(move |offset| (file, offset))) {
            cache.offer(key, CacheEntry::Value(vec![0; 1000].into()), key.0 == 0, true);
        }
        let listed = || cache.offsets.0.iter().map(|offsets| offsets.len()).sum::<usize>();
        assert_eq!(listed(), cache.evictable.len() + cache.resident.len());
        assert!((500..1000).contains(&listed()));
        (0..10).for_each(|file| cache.forget_file(file));
        assert_eq!((cache.memory(), cache.offsets.0.len()), (0, 0));
    }
}
