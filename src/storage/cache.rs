//! Decoded blocks in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::file::Block;

/// The cache's id for a file, and a block's offset in it.
pub type BlockKey = (u64, u64);

#[derive(Clone)]
struct ByMemory;

impl Weighter<BlockKey, Block> for ByMemory {
    fn weight(&self, _: &BlockKey, block: &Block) -> u64 {
        block.memory() as u64
    }
}

pub struct BlockCache {
    capacity: u64,
    evictable: Cache<BlockKey, Block, ByMemory>,
    evictable_capacity: AtomicU64,
    /// Blocks of `IN_MEMORY` families. They take up to a quarter of the capacity, as in HBase, and
    /// leave only with their file. Further ones are cached like any other.
    resident: DashMap<BlockKey, Block>,
    resident_bytes: AtomicU64,
    last_file_id: AtomicU64,
    misses: AtomicU64,
}

impl BlockCache {
    pub fn new(capacity: u64) -> Arc<Self> {
        // A shard refuses a block larger than itself.
        let shards = (capacity >> 25).clamp(1, 64) as usize;
        let options = OptionsBuilder::new()
            .weight_capacity(capacity)
            .estimated_items_capacity((capacity >> 14).max(64) as usize)
            .shards(shards)
            .build()
            .expect("both capacities are set");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        Arc::new(Self {
            capacity,
            evictable: Cache::with_options(options, ByMemory, hasher, lifecycle),
            evictable_capacity: AtomicU64::new(capacity),
            resident: DashMap::new(),
            resident_bytes: AtomicU64::new(0),
            last_file_id: AtomicU64::new(0),
            misses: AtomicU64::new(0),
        })
    }

    pub fn new_file_id(&self) -> u64 {
        self.last_file_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn get(&self, key: BlockKey, in_memory: bool) -> Option<Block> {
        let resident = in_memory.then(|| self.resident.get(&key).map(|block| block.clone()));
        resident.flatten().or_else(|| self.evictable.get(&key))
    }

    /// Offers a block that had to be read. Unless `may_evict`, it is kept only in unused room.
    pub fn offer(&self, key: BlockKey, block: &Block, in_memory: bool, may_evict: bool) {
        self.misses.fetch_add(1, Ordering::Relaxed);
        let bytes = block.memory() as u64;
        if in_memory && self.resident_bytes.load(Ordering::Relaxed) + bytes <= self.capacity / 4 {
            if self.resident.insert(key, block.clone()).is_none() {
                self.resident_bytes.fetch_add(bytes, Ordering::Relaxed);
                self.resize();
            }
        } else if may_evict || self.evictable.weight() + bytes < self.evictable.capacity() / 8 * 7 {
            self.evictable.insert(key, block.clone());
        }
    }

    pub fn forget_file(&self, file_id: u64) {
        self.evictable.retain(|(file, _), _| *file != file_id);
    }

    /// Must be called for each `IN_MEMORY` file that is closed, since nothing evicts its blocks.
    pub fn release_resident(&self, file_id: u64) {
        self.resident.retain(|(file, _), block| {
            if *file == file_id {
                self.resident_bytes.fetch_sub(block.memory() as u64, Ordering::Relaxed);
            }
            *file != file_id
        });
        self.resize();
    }

    /// In coarse steps, since each shortens the cache's memory of what it has evicted.
    fn resize(&self) {
        let resident = self.resident_bytes.load(Ordering::Relaxed);
        let capacity =
            self.capacity.saturating_sub(resident.next_multiple_of(self.capacity / 32 + 1));
        if self.evictable_capacity.swap(capacity, Ordering::Relaxed) != capacity {
            self.evictable.set_capacity(capacity);
        }
    }

    pub fn memory(&self) -> u64 {
        self.evictable.weight() + self.resident_bytes.load(Ordering::Relaxed)
    }

    /// Blocks that reads have had to fetch from files.
    pub fn misses(&self) -> u64 {
        self.misses.load(Ordering::Relaxed)
    }
}
