//! What a server tells the master and clients about itself.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use crate::actors::Node;
use crate::actors::node::OnlineRegion;
use crate::rpc::peer::{RegionLoad, Report};

/// `serving` is the number of regions that should be open, if no other work on them is left.
pub fn report(node: &Node, serving: Option<usize>) -> Report {
    let (engine, regions) = (&node.engine, node.regions.all());
    let needed: BTreeSet<_> = regions.iter().flat_map(|it| &it.inherited_logs).copied().collect();
    Report {
        catalog: node.catalog.load().version,
        is_leaving: node.membership.is_leaving(),
        lacks_storage: node.membership.lacks_storage.load(Ordering::Relaxed),
        needed_logs: (serving == Some(regions.len())).then(|| needed.into_iter().collect()),
        returned_files: engine.open_files.returns(),
        regions: regions.iter().map(|region| load(node, region)).collect(),
        memstore_bytes: engine.memstores.used() as u64,
        cache_bytes: engine.cache.memory(),
        blocks_read: engine.cache.misses(),
        tasks: node.tasks.list(),
    }
}

fn load(node: &Node, region: &OnlineRegion) -> RegionLoad {
    let (view, table) = (&region.view, &region.view.region.table);
    RegionLoad {
        id: view.region.id,
        revision: table.revision,
        store_files: view.files.iter().flatten().count() as u64,
        store_file_bytes: region.store_file_bytes(),
        memstore_bytes: region.memstore_bytes(),
        requests_per_second: region.heat.per_second(),
        wants_split: !table.never_splits
            && (region.is_too_large(&node.config) || region.hot_key().is_some()),
    }
}
