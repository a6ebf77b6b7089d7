//! The storage engine, as plain data and functions. The actors decide when they run.
//!
//! A family of a region is a stack of *sources*: memstores, then files, newest first. Two rules
//! make a read independent of how the stack happens to be cut:
//!
//! 1. A tombstone hides only what is in older sources. Whatever it hid in its own source was
//!    removed when the two met, so no cell needs a sequence number.
//! 2. A column shows the newest `VERSIONS` of the puts that no tombstone hides. Only the deletion
//!    of an exact version could let an evicted put back in, so [`evaluate`] turns that into
//!    tombstones for everything already gone.
//!
//! Any run of neighbouring sources can therefore be rewritten as one.

pub mod budget;
pub mod bulk;
pub mod cache;
pub mod catalog;
pub mod clock;
pub mod descriptors;
pub mod disk;
pub mod document;
pub mod entry;
pub mod evaluate;
pub mod file;
pub mod format;
pub mod garbage;
pub mod heat;
pub mod identity;
pub mod layout;
pub mod lease;
pub mod ledger;
pub mod log;
pub mod manifest;
pub mod memstore;
pub mod midpoint;
pub mod modules;
pub mod open_files;
pub mod parallel;
pub mod policy;
pub mod read;
pub mod record;
pub mod recovery;
pub mod repair;
pub mod reserve;
pub mod rewrite;
pub mod stamps;
pub mod traffic;
pub mod usage;
pub mod verify;
pub mod workspace;

use std::sync::Arc;

use crate::memory::Pool;
use crate::rpc::peer::{STANDALONE, ServerId};

/// What every region of a server shares.
#[derive(Clone)]
pub struct Engine {
    pub disk: Arc<dyn disk::Disk>,
    /// Where logs are, which may be that disk too.
    pub log_disk: Arc<dyn disk::Disk>,
    pub server: ServerId,
    pub lease: Arc<lease::Lease>,
    pub open_files: Arc<open_files::OpenFiles>,
    pub clock: Arc<dyn clock::Clock>,
    pub cache: Arc<cache::BlockCache>,
    pub memstores: Arc<Pool>,
    pub budget: Arc<budget::Budget>,
    /// What open regions, files and connections take even while they are idle.
    pub overhead: Arc<Pool>,
    pub usage: Arc<usage::Usage>,
}

impl Engine {
    /// Of a standalone server.
    pub fn new(
        disk: Arc<dyn disk::Disk>,
        clock: Arc<dyn clock::Clock>,
        cache_bytes: usize,
        memstore_bytes: usize,
    ) -> Self {
        let (cache, memstores) = (cache::BlockCache::new(cache_bytes), Pool::new(memstore_bytes));
        let budget = budget::Budget::new(cache.clone(), memstores.clone());
        Self {
            log_disk: disk.clone(),
            server: STANDALONE,
            lease: Arc::new(lease::Lease::endless(clock.clone())),
            open_files: open_files::OpenFiles::on(&*disk),
            usage: Arc::default(),
            disk,
            clock,
            cache,
            memstores,
            overhead: budget.pool(usize::MAX),
            budget,
        }
    }

    /// The log that a region names while this server has it open. A standalone server has only one.
    pub fn own_logs(&self) -> Vec<ServerId> {
        self.disk.is_shared().then_some(self.server).into_iter().collect()
    }
}
