//! Decides whether a server can take another part of a bulk load, and how large that may be.

use std::sync::Arc;

use crate::actors::node::CatalogCache;
use crate::config::Config;
use crate::model::{Error, Namespace, Quota, Result};
use crate::runtime::memory::{Charge, Pool};
use crate::storage::Engine;
use crate::storage::read::View;

/// The size of a part, in flushes. A larger one needs fewer compactions, and more is lost with it.
const PART_FLUSHES: usize = 4;
/// A quota counts a part only once it is attached, so a part may be no more than this share of it.
const PARTS_IN_QUOTA: u64 = 16;

pub struct PartAdmission {
    pub config: Arc<Config>,
    pub engine: Engine,
    pub catalog: Arc<CatalogCache>,
    /// The memory for bulk loads.
    pub memory: Arc<Pool>,
}

pub struct Admitted {
    /// The part's memory, which counts both for bulk loads and for memstores.
    pub memory: [Charge; 2],
    pub most_bytes: u64,
}

impl PartAdmission {
    /// Admits a part with this many families to a region that has `other_parts` under way.
    pub fn admit(&self, view: &View, other_parts: usize, families: usize) -> Result<Admitted> {
        let (Self { config, engine, memory: pool, .. }, table) = (self, &view.region.table);
        // Loads stop well before the writes of others would.
        let files = view.files.iter().map(Vec::len).max().unwrap_or(0);
        let catalog = self.catalog.load();
        let is_compacting = !catalog.servers.compaction.is_off;
        if is_compacting && files + other_parts >= config.forced_compaction_files() * 3 / 2 {
            return Err(Error::Busy("compactions are behind".into()));
        }
        let needed = families.max(1) * engine.disk.settings().bulk_file_bytes;
        let flush_size = config.flush_size_of(table).min(config.flush_size);
        let mut most_bytes = flush_size.saturating_mul(PART_FLUSHES);
        if let Some(space) = catalog.quota(Namespace::split(&table.name).0, Quota::Space) {
            most_bytes = most_bytes.min(space.div_ceil(PARTS_IN_QUOTA).max(1) as usize);
        }
        // Files hold no more in memory than they have been sent, so a smaller part always fits.
        if needed > pool.capacity() {
            most_bytes = most_bytes.min(pool.capacity());
        }
        let charge = pool.charge(needed.min(pool.capacity()));
        if pool.used() > pool.capacity() || engine.memstores.is_full() {
            return Err(Error::Busy("there is no memory for another bulk load".into()));
        }
        let memory = [engine.memstores.charge(charge.bytes()), charge];
        Ok(Admitted { memory, most_bytes: most_bytes as u64 })
    }
}
