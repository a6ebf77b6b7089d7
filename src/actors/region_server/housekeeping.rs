//! The periodic work of a server: ticking its regions, keeping memory within the budget, and
//! deleting the store files that have lost their last reader.

use std::sync::Arc;

use tokio::task::JoinHandle;

use crate::actors::mailbox::Post;
use crate::actors::node::{MemoryPools, OnlineRegions};
use crate::actors::region::ToRegion;
use crate::actors::tick::TicksUnderWay;
use crate::catalog::Catalog;
use crate::config::Config;
use crate::meters::traffic::Traffic;
use crate::runtime::{self, threads};
use crate::storage::Engine;

pub struct Housekeeping {
    config: Arc<Config>,
    engine: Engine,
    regions: Arc<OnlineRegions>,
    memory: Arc<MemoryPools>,
    traffic: Arc<Traffic>,
    ticks: TicksUnderWay,
    /// The latest task that deletes obsolete files. Only one runs at a time.
    deletion: Option<JoinHandle<Option<()>>>,
}

impl Housekeeping {
    pub fn new(
        config: Arc<Config>,
        engine: Engine,
        regions: Arc<OnlineRegions>,
        memory: Arc<MemoryPools>,
        traffic: Arc<Traffic>,
    ) -> Self {
        Self {
            config,
            engine,
            regions,
            memory,
            traffic,
            ticks: TicksUnderWay::default(),
            deletion: None,
        }
    }

    pub fn tick(&mut self, catalog: &Catalog) {
        let regions = self.regions.all();
        self.ticks.remove_ended();
        for region in &regions {
            if let Some(guard) = self.ticks.begin(region.view.region.id) {
                region.address.post(ToRegion::Tick(guard));
            }
        }
        self.memory.charge_open_regions(&regions);
        self.engine.budget.tick();
        self.flush_largest_memstores();
        self.traffic.tick(&catalog.tables.values().map(|table| table.spec.id).collect());
        // A coprocessor may record histograms, whose samples would pile up until a scrape.
        crate::meters::recorder().inspect(|recorder| recorder.run_upkeep());
        self.delete_obsolete_files();
    }

    /// Flushes the largest memstores until those that are left take under half of their share.
    pub fn flush_largest_memstores(&self) {
        let limit = self.engine.memstores.capacity() / 2;
        let mut regions: Vec<_> =
            self.regions.all().into_iter().map(|it| (it.view.memstores[0].memory(), it)).collect();
        let mut active: usize = regions.iter().map(|(bytes, _)| bytes).sum();
        regions.sort_unstable_by_key(|(bytes, _)| *bytes);
        regions.drain(..regions.len().saturating_sub(self.config.regions_at_once()));
        while active > limit
            && let Some((bytes, region)) = regions.pop()
        {
            region.address.post(ToRegion::FlushIfIdle);
            active -= bytes;
        }
    }

    fn delete_obsolete_files(&mut self) {
        let is_idle = self.deletion.as_ref().is_none_or(JoinHandle::is_finished);
        if is_idle && self.engine.open_files.has_obsolete() {
            let (files, disk) = (self.engine.open_files.clone(), self.engine.disk.clone());
            let deleting = threads::spawn_blocking(move || files.delete_obsolete(&*disk));
            self.deletion = Some(runtime::spawn_local(deleting));
        }
    }
}
