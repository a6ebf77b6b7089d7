//! The storage engine, as plain data and functions. The actors decide when they run.
//!
//! A family of a region is a stack of *sources*: memstores, then files, newest first. Two rules
//! make a read independent of how the stack happens to be cut:
//!
//! 1. A tombstone hides only what is in older sources. Whatever it hid in its own source was
//!    removed when the two met, so no cell needs a sequence number.
//! 2. A column shows the newest `VERSIONS` of the puts that no tombstone hides. Only the deletion
//!    of an exact version could let an evicted put back in, so [`write::evaluate`] turns that into
//!    tombstones for everything already gone.
//!
//! Any run of neighbouring sources can therefore be rewritten as one.

pub mod compaction;
pub mod disk;
pub mod entry;
pub mod file;
pub mod log;
pub mod manifest;
pub mod memory;
pub mod memstore;
pub mod read;
pub mod recovery;
pub mod repair;
pub mod write;

use std::sync::Arc;

use disk::Disk;
use file::Fetcher;
use file::open_files::OpenFiles;
use memory::budget::Budget;
use memory::cache::BlockCache;

use crate::meters::usage::Usage;
use crate::model::ids::{STANDALONE, ServerId};
use crate::runtime::clock::Clock;
use crate::runtime::lease::Lease;
use crate::runtime::memory::Pool;

/// What every region of a server shares.
#[derive(Clone)]
pub struct Engine {
    pub disk: Arc<dyn Disk>,
    /// The root of the logs, which may be the same as `disk`.
    pub log_disk: Arc<dyn Disk>,
    pub server: ServerId,
    pub lease: Arc<Lease>,
    pub open_files: Arc<OpenFiles>,
    pub clock: Arc<dyn Clock>,
    pub cache: Arc<BlockCache>,
    pub fetcher: Arc<Fetcher>,
    pub memstores: Arc<Pool>,
    pub budget: Arc<Budget>,
    /// The memory that open regions, files and connections take even while they are idle.
    pub overhead: Arc<Pool>,
    pub usage: Arc<Usage>,
}

impl Engine {
    /// The engine of a standalone server.
    pub fn new(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        cache_bytes: usize,
        memstore_bytes: usize,
    ) -> Self {
        let (cache, memstores) = (BlockCache::new(cache_bytes), Pool::new(memstore_bytes));
        let budget = Budget::new(cache.clone(), memstores.clone());
        // The two large shares are 80% of the budget, so this is 5% of it.
        let fetches = budget.pool(cache_bytes.saturating_add(memstore_bytes) / 16);
        Self {
            fetcher: Fetcher::new(disk.settings(), fetches),
            log_disk: disk.clone(),
            server: STANDALONE,
            lease: Arc::new(Lease::endless(clock.clone())),
            open_files: OpenFiles::on(&*disk),
            usage: Arc::default(),
            disk,
            clock,
            cache,
            memstores,
            overhead: budget.pool(usize::MAX),
            budget,
        }
    }

    /// The logs that a region's manifest names for this server's writes, so that its next owner can
    /// seal and replay them. A standalone server has no successor, and names none.
    pub fn own_logs(&self) -> Vec<ServerId> {
        self.disk.settings().has_other_writers.then_some(self.server).into_iter().collect()
    }
}
