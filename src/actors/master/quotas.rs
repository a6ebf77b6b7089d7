//! Measures the namespaces that have a quota of space, and notes in the catalog which are over it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use futures::future::join_all;

use super::Office;
use super::commit::Effects;
use crate::actors::off_thread;
use crate::catalog::Catalog;
use crate::model::ids::RegionId;
use crate::model::{Error, Quota, Result};
use crate::rpc::peer::PeerRequest;
use crate::storage::manifest::stored_bytes;

/// The bytes of the regions of disabled tables, which no server reports.
pub type ClosedSizes = HashMap<RegionId, u64>;

impl Office {
    pub async fn measure_space(self: Rc<Self>) -> Result<()> {
        let catalog = self.catalog();
        self.measure_disabled(&catalog).await?;
        let (mut overfull, mut flushes) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        {
            let state = self.state.borrow();
            let loads = state.reports.values().flat_map(|report| &report.regions);
            let loads: HashMap<_, _> = loads.map(|load| (load.id, load)).collect();
            for (namespace, limit) in catalog.quotas(Quota::Space) {
                let (mut stored, mut unflushed, mut is_whole, mut dirty) = (0, 0, true, Vec::new());
                for region in catalog.tables_charged_to(namespace).flat_map(|it| it.entries()) {
                    match (loads.get(&region.id), state.closed_sizes.get(&region.id)) {
                        (_, Some(bytes)) => stored += bytes,
                        (Some(load), _) => {
                            stored += load.store_file_bytes;
                            unflushed += load.memstore_bytes;
                            dirty.extend((load.memstore_bytes > 0).then_some(region));
                        }
                        (None, None) => is_whole = false,
                    }
                }
                let known = catalog.overfull.get(namespace).copied().filter(|used| *used > limit);
                if stored > limit || (known.is_some() && !is_whole) {
                    overfull.insert(namespace.to_owned(), known.unwrap_or(stored));
                } else if stored + unflushed > limit {
                    // Only a flush shows what a memstore comes to.
                    dirty.iter().for_each(|it| flushes.entry(it.owner).or_default().push(it.id));
                }
            }
        }
        if overfull != *catalog.overfull {
            self.commit(None, |catalog| {
                catalog.set_overfull(overfull);
                Ok(Effects::default())
            })
            .await?;
            self.order_all().await?;
        }
        join_all(flushes.into_iter().map(|(to, ids)| self.peers.call(to, PeerRequest::Flush(ids))))
            .await;
        Ok(())
    }

    async fn measure_disabled(&self, catalog: &Catalog) -> Result<()> {
        let tables =
            catalog.quotas(Quota::Space).flat_map(|(name, _)| catalog.tables_charged_to(name));
        let regions = tables.filter(|table| !table.enabled).flat_map(|table| table.entries());
        let state = || self.state.borrow();
        // Until a region has closed, its manifest may lack its last flush.
        let open: HashSet<_> =
            state().reports.values().flat_map(|it| &it.regions).map(|it| it.id).collect();
        let closed = regions.filter(|region| !open.contains(&region.id));
        let sizes: Vec<_> =
            closed.map(|it| (it.id, state().closed_sizes.get(&it.id).copied())).collect();
        let disk = self.node.engine.disk.clone();
        let measure = move |(id, known): (RegionId, Option<u64>)| {
            // One that is damaged must not keep the others from being measured.
            match known.map_or_else(|| stored_bytes(&*disk, id), Ok) {
                Err(Error::Damaged { .. }) => Ok((id, 0)),
                measured => measured.map(|bytes| (id, bytes)),
            }
        };
        let sizes = off_thread(move || sizes.into_iter().map(measure).collect()).await?;
        self.state.borrow_mut().closed_sizes = sizes;
        Ok(())
    }
}
