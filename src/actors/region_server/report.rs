//! What a server tells the master and clients about itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::actors::node::{CatalogCache, Membership, OnlineRegion, OnlineRegions, RunningTasks};
use crate::config::Config;
use crate::rpc::peer::{RegionLoad, Report};
use crate::storage::Engine;

pub struct Reporter {
    pub config: Arc<Config>,
    pub engine: Engine,
    pub catalog: Arc<CatalogCache>,
    pub membership: Arc<Membership>,
    pub regions: Arc<OnlineRegions>,
    pub tasks: Arc<RunningTasks>,
}

impl Reporter {
    /// `expected` is the number of regions that should be online, or `None` while any work on the
    /// server's regions is left. The master deletes the logs that no server needs, so those are
    /// reported only when every region is open to say which it needs.
    pub fn report(&self, expected: Option<usize>) -> Report {
        let (engine, regions) = (&self.engine, self.regions.all());
        let needed: BTreeSet<_> =
            regions.iter().flat_map(|it| &it.inherited_logs).copied().collect();
        Report {
            catalog: self.catalog.load().version,
            is_leaving: self.membership.is_leaving(),
            lacks_storage: self.membership.lacks_storage.load(Ordering::Relaxed),
            needed_logs: (expected == Some(regions.len())).then(|| needed.into_iter().collect()),
            returned_files: engine.open_files.returns(),
            regions: regions.iter().map(|region| self.load_of(region)).collect(),
            memstore_bytes: engine.memstores.used() as u64,
            cache_bytes: engine.cache.memory(),
            blocks_read: engine.cache.misses(),
            tasks: self.tasks.list(),
        }
    }

    fn load_of(&self, region: &OnlineRegion) -> RegionLoad {
        let (view, table) = (&region.view, &region.view.region.table);
        RegionLoad {
            id: view.region.id,
            revision: table.revision,
            store_files: view.files.iter().flatten().count() as u64,
            store_file_bytes: region.store_file_bytes(),
            memstore_bytes: region.memstore_bytes(),
            requests_per_second: region.heat.per_second(),
            wants_split: !table.never_splits
                && (region.is_too_large(&self.config) || region.hot_key().is_some()),
        }
    }
}
