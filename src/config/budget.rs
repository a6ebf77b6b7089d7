//! How the setting `memory` is divided, and the limits that follow from it.

use super::Config;
use crate::catalog::Catalog;
use crate::model::limits::{MAX_FRAME, MAX_MODULE};
use crate::model::{Error, Result};

const LEAST_MEMORY: usize = 64 << 20;
/// How many copies of the largest cell can be in memory at once: while one such cell is being
/// written, one read and one compacted, and a few more are in memstores.
const COPIES_OF_LARGEST_CELL: usize = 12;
/// The memory that a region needs while it is written to.
const REGION_BYTES: usize = 12 << 10;
/// The memory that each family of a region needs, with its files.
const STORE_BYTES: usize = 4 << 10;

/// How the memory budget is divided.
pub(crate) struct Shares {
    pub cache: usize,
    pub memstores: usize,
    pub requests: usize,
    pub responses: usize,
    pub reads: usize,
    /// For parts of store files on their way into the file cache.
    pub downloads: usize,
    pub partial_rows: usize,
    pub ledgers: usize,
    pub compaction_queue: usize,
}

/// The memory that open regions take, which nothing can evict.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    regions: usize,
    pub bytes: usize,
}

impl Footprint {
    /// The footprint of all regions of the enabled tables.
    pub fn of(catalog: &Catalog) -> Self {
        let enabled = catalog.tables.values().filter(|table| table.enabled);
        enabled
            .fold(Self::default(), |sum, it| sum.with(it.entries().len(), it.spec.families.len()))
    }

    /// Adds this many regions, each with this many families.
    pub fn with(self, regions: usize, families: usize) -> Self {
        let bytes = regions * (REGION_BYTES + families * STORE_BYTES);
        Self { regions: self.regions + regions, bytes: self.bytes + bytes }
    }
}

impl Config {
    pub(crate) fn shares(&self) -> Shares {
        let share = |fraction: f64| (self.memory as f64 * fraction) as usize;
        Shares {
            cache: share(self.cache_share),
            memstores: share(0.8 - self.cache_share),
            requests: share(0.08),
            responses: share(0.04),
            reads: share(0.08),
            downloads: share(0.06),
            partial_rows: share(0.04),
            ledgers: share(0.04),
            compaction_queue: share(0.01),
        }
    }

    /// Refuses a budget that the server could not keep to.
    pub(crate) fn validate_budget(&self) -> Result<()> {
        let needed = self.max_cell_size.saturating_mul(COPIES_OF_LARGEST_CELL);
        let problem = if self.memory < LEAST_MEMORY {
            "memory must be at least 64 MiB".into()
        } else if self.memory < needed {
            let (needed, most) = (needed.div_ceil(1 << 20), self.memory / COPIES_OF_LARGEST_CELL);
            format!(
                "memory must be at least {COPIES_OF_LARGEST_CELL} times max_cell_size: raise \
                 memory to {needed} MiB, or lower max_cell_size to {} MiB",
                most >> 20
            )
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }

    /// Refuses more regions than the budgets of this many servers can keep open.
    pub(crate) fn check_room_for(&self, open: Footprint, servers: usize) -> Result<()> {
        let (regions, needed) = (open.regions, open.bytes / servers.max(1));
        if needed <= self.memory {
            return Ok(());
        }
        let [needed, memory] = [needed, self.memory].map(|it| it.div_ceil(1 << 20));
        Err(Error::Invalid(format!(
            "{regions} regions need memory to be at least {needed} MiB, and it is {memory} MiB: \
             raise it, or have fewer regions or families"
        )))
    }

    /// How many regions one batch may write to at a time, and how many may flush at a time for lack
    /// of memory. Each takes several kibibytes meanwhile, however little it has to write.
    pub(crate) fn regions_at_once(&self) -> usize {
        (self.memory >> 19).max(64)
    }

    /// The size of the largest request that is accepted. A request is in memory up to five times on
    /// its way to the log, but there is always room for the largest cell or module.
    pub(crate) fn largest_request(&self) -> usize {
        (self.memory / 6).max(self.max_cell_size.max(MAX_MODULE) + (1 << 20)).min(MAX_FRAME)
    }
}
