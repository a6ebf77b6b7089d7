//! Builds, cleans and drops indexes. The catalog says which need it, so a new master goes on where
//! the last one was cut short.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::Office;
use super::commit::Effects;
use super::duties::Duty;
use crate::catalog::Catalog;
use crate::model::ids::{RegionId, TableId};
use crate::model::index::IndexedColumn;
use crate::model::spec::{Index, IndexState, TableSpec};
use crate::model::{KeyRange, Result};

/// An index is cleaned each time that it has doubled, and grown by this much.
const NOTABLE_GROWTH: u64 = 1 << 20;
/// Until reports show the size that a build or a cleaning has left.
const SETTLING_TICKS: u32 = 3;
const RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Upkeep {
    turn: Rc<Mutex<()>>,
    /// The uptime and the bytes when it was last built or cleaned, or first seen.
    cleaned: Option<(Duration, u64)>,
    /// Ticks since then, up to `SETTLING_TICKS`.
    ticks: u32,
    retry_at: Duration,
}

pub type Upkeeps = HashMap<TableId, Upkeep>;

/// The bytes of each region, in files and in memstores.
type Sizes = HashMap<RegionId, (u64, u64)>;

/// `None` unless every region has been reported.
fn bytes_of(catalog: &Catalog, table: &str, sizes: &Sizes) -> Option<(u64, u64)> {
    catalog.table(table).ok()?.entries().iter().try_fold((0, 0), |(files, memory), region| {
        sizes.get(&region.id).map(|size| (files + size.0, memory + size.1))
    })
}

impl Office {
    pub fn tend_indexes(self: &Rc<Self>) {
        let (catalog, uptime) = (self.catalog(), self.node.engine.clock.uptime());
        let tables = catalog.tables.values().filter(|table| table.enabled).map(|table| &table.spec);
        let indexes: Vec<_> =
            tables.flat_map(|table| table.indexes.iter().map(move |it| (table, it))).collect();
        let ids: HashSet<_> = indexes.iter().map(|(_, index)| index.table).collect();
        self.state.borrow_mut().upkeeps.retain(|id, _| ids.contains(id));
        let sizes = if indexes.is_empty() { Sizes::new() } else { self.reported_sizes() };
        for (table, index) in indexes {
            let is_ready = catalog.index_state(table, index) == Some(IndexState::Ready);
            let bytes = bytes_of(&catalog, &table.index_table(index), &sizes);
            let is_due = {
                let state = &mut *self.state.borrow_mut();
                let upkeep = state.upkeeps.entry(index.table).or_default();
                upkeep.ticks = if is_ready { SETTLING_TICKS.min(upkeep.ticks + 1) } else { 0 };
                let is_littered = bytes.filter(|_| upkeep.ticks == SETTLING_TICKS).is_some_and(
                    |(bytes, unflushed)| {
                        // A flush is no growth.
                        let (at, before) = upkeep.cleaned.get_or_insert((uptime, u64::MAX));
                        *before = (bytes + unflushed).min(*before);
                        bytes > 2 * *before + NOTABLE_GROWTH
                            || uptime - *at >= self.node.config.reclaim_after
                    },
                );
                (is_littered || !is_ready) && uptime >= upkeep.retry_at
            };
            if is_due {
                let (table, index) = (table.clone(), index.clone());
                self.perform(Duty::Index(index.table), async move |office| {
                    let tended = if is_ready {
                        office.clean(&table, &index).await
                    } else {
                        office.finish(&table.name, &index).await
                    };
                    let mut state = office.state.borrow_mut();
                    let upkeep = state.upkeeps.entry(index.table).or_default();
                    match &tended {
                        Ok(()) => (upkeep.cleaned, upkeep.ticks) = (None, 0),
                        Err(error) if error.is_transient() => {}
                        Err(_) => upkeep.retry_at = office.node.engine.clock.uptime() + RETRY_AFTER,
                    }
                    tended
                });
            }
        }
    }

    fn reported_sizes(&self) -> Sizes {
        let state = self.state.borrow();
        let loads = state.reports.values().flat_map(|report| &report.regions);
        loads.map(|load| (load.id, (load.store_file_bytes, load.memstore_bytes))).collect()
    }

    async fn clean(&self, table: &Arc<TableSpec>, index: &Index) -> Result<()> {
        let indexer = self.node.coprocessors.indexer(table, index);
        self.node
            .coprocessors
            .run(async move || indexer.clean(KeyRange::default()).await)
            .await
            .map(drop)
    }

    /// Returns once the index of a column is ready or gone.
    pub async fn finish_index(&self, column: &IndexedColumn) -> Result<()> {
        let catalog = self.catalog();
        let Ok((table, index)) = catalog.index(column) else { return Ok(()) };
        self.finish(&table.name, index).await
    }

    async fn finish(&self, table: &str, index: &Index) -> Result<()> {
        let turn = self.state.borrow_mut().upkeeps.entry(index.table).or_default().turn.clone();
        let _turn = turn.lock().await;
        let stands = |catalog: &Catalog| {
            let spec = catalog
                .table(table)
                .ok()
                .map(|it| it.spec.clone())
                .filter(|it| it.indexes.contains(index))?;
            catalog.index_state(&spec, index).map(|state| (spec, state))
        };
        while let Some((spec, state)) =
            stands(&self.catalog()).filter(|it| it.1 != IndexState::Ready)
        {
            // After this, no region takes a write without its entry, and none answers a lookup.
            self.order_all_to_close(Some(table)).await?;
            if state != IndexState::Dropping {
                let indexer = self.node.coprocessors.indexer(&spec, index);
                self.node.coprocessors.run(async move || indexer.backfill().await).await?;
            }
            let mut dropped = Vec::new();
            self.commit(None, |catalog| {
                let name = spec.index_table(index);
                match stands(catalog).map(|(_, now)| now) {
                    now if now != Some(state) => {}
                    Some(IndexState::Dropping) => {
                        dropped
                            .extend(catalog.table(&name)?.entries().iter().map(|region| region.id));
                        catalog.remove_index(&spec, index);
                    }
                    _ => catalog.set_index_state(&name, IndexState::Ready),
                }
                Ok(Effects { frees_space: true, ..Effects::default() })
            })
            .await?;
            let obeyed = self.order_all().await;
            self.state.borrow_mut().collection.suspect(dropped);
            obeyed?;
        }
        Ok(())
    }
}
