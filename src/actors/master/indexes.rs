//! Builds, cleans and drops indexes. The catalog holds each index's state, so a new master goes on
//! where the last one was cut short.

use std::cell::{RefCell, RefMut};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::active::{Core, Dependencies};
use super::catalog_writer::{CatalogWriter, Effects};
use super::chore::Chore;
use super::garbage::GarbageQueue;
use super::orders::OrderSender;
use super::servers::ServerManager;
use crate::actors::coprocessor_host::Coprocessors;
use crate::catalog::Catalog;
use crate::model::ids::{RegionId, TableId};
use crate::model::index::IndexedColumn;
use crate::model::spec::{Index, IndexState, TableSpec};
use crate::model::{KeyRange, Result};
use crate::runtime::clock::Clock;

/// An index is cleaned each time that it has doubled, and grown by this many bytes more.
const NOTABLE_GROWTH: u64 = 1 << 20;
/// Ticks until the servers' reports show the size that a build or a cleaning has left.
const SETTLING_TICKS: u32 = 3;
/// The wait after a failure that is not expected to pass by itself.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct IndexBuilder {
    catalog: Rc<CatalogWriter>,
    orders: Rc<OrderSender>,
    servers: Rc<ServerManager>,
    garbage: Rc<GarbageQueue>,
    coprocessors: Arc<Coprocessors>,
    clock: Arc<dyn Clock>,
    /// An index is cleaned at least this often.
    reclaim_after: Duration,
    /// By the id of the index's own table.
    progress: RefCell<HashMap<TableId, Progress>>,
    maintaining: Chore<TableId>,
}

/// What the master remembers of one index.
#[derive(Default)]
struct Progress {
    /// Held while the index is built or dropped, which a request and the chore may both attempt.
    lock: Rc<Mutex<()>>,
    /// The ticks since it was last built, cleaned or first seen, up to `SETTLING_TICKS`.
    ticks: u32,
    /// The uptime at which those ticks had passed, and the least size that it has had since.
    baseline: Option<(Duration, u64)>,
    retry_at: Duration,
}

#[derive(Clone, Copy, Default)]
struct Size {
    files: u64,
    memstores: u64,
}

impl Progress {
    /// Counts a tick, and says whether the index is due to be built, dropped or cleaned.
    fn tick(
        &mut self,
        is_ready: bool,
        size: Option<Size>,
        uptime: Duration,
        reclaim_after: Duration,
    ) -> bool {
        self.ticks = if is_ready { SETTLING_TICKS.min(self.ticks + 1) } else { 0 };
        let needs_cleaning = size.filter(|_| self.ticks == SETTLING_TICKS).is_some_and(|size| {
            let (since, least) = self.baseline.get_or_insert((uptime, u64::MAX));
            // The baseline includes the memstores, so that a flush is not taken for growth.
            *least = (size.files + size.memstores).min(*least);
            size.files > 2 * *least + NOTABLE_GROWTH || uptime - *since >= reclaim_after
        });
        (needs_cleaning || !is_ready) && uptime >= self.retry_at
    }
}

/// The size of a table. `None` unless every region of it has been reported.
fn table_size(catalog: &Catalog, table: &str, sizes: &HashMap<RegionId, Size>) -> Option<Size> {
    catalog.table(table).ok()?.entries().iter().try_fold(Size::default(), |sum, region| {
        let size = sizes.get(&region.id)?;
        Some(Size { files: sum.files + size.files, memstores: sum.memstores + size.memstores })
    })
}

/// The indexed table and the state of the index. `None` if either has been dropped.
fn find_index(
    catalog: &Catalog,
    table: &str,
    index: &Index,
) -> Option<(Arc<TableSpec>, IndexState)> {
    let spec = Some(&catalog.table(table).ok()?.spec).filter(|it| it.indexes.contains(index))?;
    Some((spec.clone(), catalog.index_state(spec, index)?))
}

impl IndexBuilder {
    pub fn new(node: &Dependencies, core: &Core) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            orders: core.orders.clone(),
            servers: core.servers.clone(),
            garbage: core.garbage.clone(),
            coprocessors: node.coprocessors.clone(),
            clock: node.engine.clock.clone(),
            reclaim_after: node.config.reclaim_after,
            progress: RefCell::default(),
            maintaining: Chore::default(),
        })
    }

    pub fn tick(self: &Rc<Self>) {
        let (catalog, uptime) = (self.catalog.current(), self.clock.uptime());
        let tables = catalog.tables.values().filter(|table| table.enabled).map(|table| &table.spec);
        let indexes: Vec<_> =
            tables.flat_map(|table| table.indexes.iter().map(move |it| (table, it))).collect();
        let ids: HashSet<_> = indexes.iter().map(|(_, index)| index.table).collect();
        self.progress.borrow_mut().retain(|id, _| ids.contains(id));
        let sizes = if indexes.is_empty() { HashMap::new() } else { self.reported_sizes() };
        for (table, index) in indexes {
            let is_ready = catalog.index_state(table, index) == Some(IndexState::Ready);
            let size = table_size(&catalog, &table.index_table(index), &sizes);
            let is_due = self.progress_of(index).tick(is_ready, size, uptime, self.reclaim_after);
            if is_due {
                let work = self.clone().maintain(table.clone(), index.clone(), is_ready);
                self.maintaining.start_for(index.table, work);
            }
        }
    }

    /// Returns once the index of a column is ready or gone.
    pub async fn finish_for_column(&self, column: &IndexedColumn) -> Result<()> {
        let catalog = self.catalog.current();
        let Ok((table, index)) = catalog.index(column) else { return Ok(()) };
        self.finish(&table.name, index).await
    }

    fn progress_of(&self, index: &Index) -> RefMut<'_, Progress> {
        RefMut::map(self.progress.borrow_mut(), |all| all.entry(index.table).or_default())
    }

    fn reported_sizes(&self) -> HashMap<RegionId, Size> {
        let reports = self.servers.reports();
        let loads = reports.values().flat_map(|report| &report.regions);
        loads
            .map(|it| (it.id, Size { files: it.store_file_bytes, memstores: it.memstore_bytes }))
            .collect()
    }

    async fn maintain(
        self: Rc<Self>,
        table: Arc<TableSpec>,
        index: Index,
        is_ready: bool,
    ) -> Result<()> {
        let outcome = match is_ready {
            true => self.clean(&table, &index).await,
            false => self.finish(&table.name, &index).await,
        };
        let mut progress = self.progress_of(&index);
        match &outcome {
            Ok(()) => (progress.baseline, progress.ticks) = (None, 0),
            Err(error) if error.is_transient() => {}
            Err(_) => progress.retry_at = self.clock.uptime() + RETRY_AFTER,
        }
        outcome
    }

    /// Deletes the entries whose value no version of their row has any more.
    async fn clean(&self, table: &TableSpec, index: &Index) -> Result<()> {
        let indexer = self.coprocessors.indexer(table, index);
        self.coprocessors
            .run(async move || indexer.clean(KeyRange::default()).await)
            .await
            .map(drop)
    }

    /// Backfills an index that is being built, or removes one that is being dropped.
    async fn finish(&self, table: &str, index: &Index) -> Result<()> {
        let lock = self.progress_of(index).lock.clone();
        let _locked = lock.lock().await;
        while let Some((spec, state)) =
            find_index(&self.catalog.current(), table, index).filter(|it| it.1 != IndexState::Ready)
        {
            // After this, no region takes a write without its entry, and none answers a lookup.
            self.orders.send_to_all_closing(Some(table)).await?;
            if state != IndexState::Dropping {
                let indexer = self.coprocessors.indexer(&spec, index);
                self.coprocessors.run(async move || indexer.backfill().await).await?;
            }
            let mut dropped = Vec::new();
            let edit = |catalog: &mut Catalog| {
                let name = spec.index_table(index);
                match find_index(catalog, table, index).map(|(_, now)| now) {
                    // It has been dropped or must be rebuilt, which the next round sees to.
                    now if now != Some(state) => {}
                    Some(IndexState::Dropping) => {
                        dropped.extend(catalog.table(&name)?.entries().iter().map(|it| it.id));
                        catalog.remove_index(&spec, index);
                    }
                    _ => catalog.set_index_state(&name, IndexState::Ready),
                }
                Ok(Effects { frees_space: true, ..Effects::default() })
            };
            self.catalog.commit(None, edit).await?;
            let obeyed = self.orders.send_to_all().await;
            self.garbage.add_regions(dropped);
            obeyed?;
        }
        Ok(())
    }
}
