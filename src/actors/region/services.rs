//! What the regions of a server share.

use std::sync::Arc;

use actix::{Actor, Addr};

use super::Region;
use super::commits::ManifestWriter;
use super::loads::{PartAdmission, PartThreads};
use super::requests::RegionPipeline;
use super::stores::Stores;
use crate::actors::Node;
use crate::actors::compactor::CompactionQueue;
use crate::actors::coprocessor_host::Coprocessors;
use crate::actors::flusher::Flushers;
use crate::actors::life::Life;
use crate::actors::node::{BlockingReads, LogStatus, Membership, OnlineRegion, OnlineRegions};
use crate::actors::store::{HookState, OwningRegion, Store};
use crate::config::Config;
use crate::coprocessor::chain::is_overrun;
use crate::meters::heat::Heat;
use crate::meters::traffic::Traffic;
use crate::model::spec::RegionSpec;
use crate::rpc::message::RETRY_WINDOW;
use crate::storage::Engine;
use crate::storage::manifest::{FileNames, Manifest};
use crate::storage::read::View;
use crate::storage::write::pipeline::{DurableState, Pipeline, WriteLimits, WriteMeters};

/// What it takes to start a region. No region keeps this: each of its parts is given what it needs.
pub struct RegionServices {
    pub(super) config: Arc<Config>,
    pub(super) engine: Engine,
    pub(super) regions: Arc<OnlineRegions>,
    pub(super) membership: Arc<Membership>,
    pub(super) log_status: Arc<LogStatus>,
    pub(super) blocking_reads: Arc<BlockingReads>,
    traffic: Arc<Traffic>,
    pub(super) coprocessors: Arc<Coprocessors>,
    write_limits: Arc<WriteLimits>,
    pub(super) flushers: Arc<Flushers>,
    compactions: Arc<CompactionQueue>,
    pub(super) manifest_writer: Arc<ManifestWriter>,
    pub(super) part_admission: Arc<PartAdmission>,
    pub(super) part_threads: Arc<PartThreads>,
}

impl RegionServices {
    /// Starts the flushers and the compactor.
    pub fn start(node: &Arc<Node>) -> Arc<Self> {
        let Node { config, engine, catalog, memory, tasks, .. } = &**node;
        Arc::new(Self {
            config: config.clone(),
            engine: engine.clone(),
            regions: node.regions.clone(),
            membership: node.membership.clone(),
            log_status: node.log_status.clone(),
            blocking_reads: node.blocking_reads.clone(),
            traffic: node.traffic.clone(),
            coprocessors: node.coprocessors.clone(),
            write_limits: Arc::new(WriteLimits {
                max_cell_size: config.max_cell_size,
                retry_window: RETRY_WINDOW,
                is_hook_timeout: is_overrun,
                memstores: engine.memstores.clone(),
                ledgers: memory.ledgers.clone(),
                nonces: memory.nonces.clone(),
                row_locks: memory.row_locks.clone(),
            }),
            flushers: Flushers::start(engine, tasks.clone()),
            compactions: CompactionQueue::start(
                config,
                engine,
                tasks.clone(),
                catalog.clone(),
                memory.compaction_queue.clone(),
            ),
            manifest_writer: ManifestWriter::new(engine.clone()),
            part_admission: Arc::new(PartAdmission {
                config: config.clone(),
                engine: engine.clone(),
                catalog: catalog.clone(),
                memory: memory.bulk_loads.clone(),
            }),
            part_threads: Arc::new(PartThreads {
                engine: engine.clone(),
                regions: node.regions.clone(),
                tasks: tasks.clone(),
                coprocessors: node.coprocessors.clone(),
            }),
        })
    }

    /// What a region that has just been recovered is to publish first.
    pub(super) fn online_region(
        &self,
        spec: &RegionSpec,
        manifest: &Manifest,
        state: &DurableState,
        address: Addr<Region>,
    ) -> OnlineRegion {
        OnlineRegion {
            view: View {
                region: spec.clone(),
                memstores: vec![state.memstore.clone()],
                files: manifest.files.clone(),
                filters: None,
            },
            address,
            is_stalled: false,
            cannot_flush: false,
            may_be_released: false,
            heat: Heat::new(self.traffic.of(spec.table.id)).into(),
            usage: self.engine.usage.of_region(&spec.table),
            hooks: None,
            inherited_logs: manifest.inherited_logs(&self.engine),
        }
    }

    /// A region's write pipeline, with the row locks that were kept for the region.
    pub(super) fn pipeline(&self, region: &OnlineRegion, state: DurableState) -> RegionPipeline {
        let (spec, limits) = (&region.view.region, self.write_limits.clone());
        let locks =
            self.regions.kept_locks.remove(&spec.id).map(|(_, locks)| locks).unwrap_or_default();
        let meters = WriteMeters { heat: region.heat.clone(), usage: region.usage.clone() };
        let mut pipeline =
            Pipeline::new(spec.table.clone(), state, locks, &self.engine, limits, meters);
        pipeline.note_files(&region.view.files);
        pipeline
    }

    pub(super) fn start_stores(
        &self,
        region: &OnlineRegion,
        names: &FileNames,
        needs_hooks: bool,
        life: &Arc<Life>,
    ) -> Stores {
        let owner = Arc::new(OwningRegion {
            address: region.address.clone(),
            spec: region.view.region.clone(),
            names: names.clone(),
            config: self.config.clone(),
            clock: self.engine.clock.clone(),
            compactions: self.compactions.clone(),
            life: life.clone(),
        });
        let stores = region.view.files.iter().enumerate().map(|(family, files)| {
            let hooks = if needs_hooks { HookState::Loading } else { HookState::NotNeeded };
            Store::new(owner.clone(), family, files.clone(), hooks).start()
        });
        Stores::new(stores.collect(), self.config.flush_size_of(&owner.spec.table))
    }
}
