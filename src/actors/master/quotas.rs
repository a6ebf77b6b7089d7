//! Measures the namespaces that have a quota of space, and notes in the catalog which are over it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;

use super::active::{Core, Dependencies};
use super::catalog_writer::{CatalogWriter, Effects};
use super::chore::Chore;
use super::orders::OrderSender;
use super::servers::ServerManager;
use crate::actors::off_thread;
use crate::actors::peers::Peers;
use crate::catalog::{Catalog, OverQuota, by_owner};
use crate::model::ids::{RegionId, ServerId};
use crate::model::{Error, Quota, Result};
use crate::rpc::peer::PeerRequest;
use crate::storage::disk::Disk;
use crate::storage::manifest::stored_bytes;

pub struct SpaceQuotas {
    catalog: Rc<CatalogWriter>,
    orders: Rc<OrderSender>,
    servers: Rc<ServerManager>,
    disk: Arc<dyn Disk>,
    peers: Peers,
    /// The bytes of the regions of disabled tables, which no server reports.
    closed_sizes: RefCell<HashMap<RegionId, u64>>,
    chore: Chore,
}

#[derive(Default)]
struct Measurement {
    over_quota: OverQuota,
    /// The regions, with their owners, whose memstores may take a namespace over its quota. Only a
    /// flush shows how large a file a memstore makes.
    to_flush: Vec<(ServerId, RegionId)>,
}

impl SpaceQuotas {
    pub fn new(node: &Dependencies, core: &Core) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            orders: core.orders.clone(),
            servers: core.servers.clone(),
            disk: node.engine.disk.clone(),
            peers: node.peers.clone(),
            closed_sizes: RefCell::default(),
            chore: Chore::default(),
        })
    }

    pub fn tick(self: &Rc<Self>) {
        let catalog = self.catalog.current();
        if catalog.may_have_quotas() || !catalog.overfull.is_empty() {
            self.chore.start(self.clone().enforce());
        }
    }

    async fn enforce(self: Rc<Self>) -> Result<()> {
        let catalog = self.catalog.current();
        self.measure_closed_regions(&catalog).await?;
        let Measurement { over_quota, to_flush } = self.measure(&catalog);
        if over_quota != *catalog.overfull {
            let edit = |catalog: &mut Catalog| {
                catalog.set_over_quota(over_quota);
                Ok(Effects::default())
            };
            self.catalog.commit(None, edit).await?;
            self.orders.send_to_all().await?;
        }
        let flush = |(owner, regions)| self.peers.call(owner, PeerRequest::Flush(regions));
        join_all(by_owner(to_flush).into_iter().map(flush)).await;
        Ok(())
    }

    fn measure(&self, catalog: &Catalog) -> Measurement {
        let (reports, closed_sizes) = (self.servers.reports(), self.closed_sizes.borrow());
        let loads = reports.values().flat_map(|report| &report.regions);
        let loads: HashMap<_, _> = loads.map(|load| (load.id, load)).collect();
        let mut measurement = Measurement::default();
        for (namespace, limit) in catalog.quotas(Quota::Space) {
            let (mut stored, mut unflushed, mut is_complete, mut dirty) = (0, 0, true, Vec::new());
            for region in catalog.tables_charged_to(namespace).flat_map(|it| it.entries()) {
                match (loads.get(&region.id), closed_sizes.get(&region.id)) {
                    (_, Some(bytes)) => stored += bytes,
                    (Some(load), _) => {
                        stored += load.store_file_bytes;
                        unflushed += load.memstore_bytes;
                        dirty
                            .extend((load.memstore_bytes > 0).then_some((region.owner, region.id)));
                    }
                    (None, None) => is_complete = false,
                }
            }
            // A namespace that is over its quota stays so until all its regions are reported. It
            // keeps the size that was first noted, so that not every change of size is a commit.
            let noted = catalog.overfull.get(namespace).copied().filter(|used| *used > limit);
            if stored > limit || (noted.is_some() && !is_complete) {
                measurement.over_quota.insert(namespace.to_owned(), noted.unwrap_or(stored));
            } else if stored + unflushed > limit {
                measurement.to_flush.extend(dirty);
            }
        }
        measurement
    }

    async fn measure_closed_regions(&self, catalog: &Catalog) -> Result<()> {
        let tables =
            catalog.quotas(Quota::Space).flat_map(|(name, _)| catalog.tables_charged_to(name));
        let regions = tables.filter(|table| !table.enabled).flat_map(|table| table.entries());
        // Until a region has closed, its manifest may lack its last flush.
        let open: HashSet<_> =
            self.servers.reports().values().flat_map(|it| &it.regions).map(|it| it.id).collect();
        let closed = regions.map(|region| region.id).filter(|id| !open.contains(id));
        let sizes: Vec<_> =
            closed.map(|id| (id, self.closed_sizes.borrow().get(&id).copied())).collect();
        let disk = self.disk.clone();
        let measure = move |(id, known): (RegionId, Option<u64>)| {
            match known.map_or_else(|| stored_bytes(&*disk, id), Ok) {
                // A damaged region must not keep the others from being measured.
                Err(Error::Damaged { .. }) => Ok((id, 0)),
                measured => measured.map(|bytes| (id, bytes)),
            }
        };
        let sizes = off_thread(move || sizes.into_iter().map(measure).collect()).await?;
        self.closed_sizes.replace(sizes);
        Ok(())
    }
}
