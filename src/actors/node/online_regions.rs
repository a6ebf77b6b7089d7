//! The regions that this server has open. Requests find a region's view and address here.

use std::sync::Arc;

use actix::Addr;
use bytes::Bytes;
use dashmap::DashMap;

use crate::actors::coprocessor_host::Hooks;
use crate::actors::region::Region;
use crate::config::Config;
use crate::meters::heat::Heat;
use crate::meters::usage::RegionUsage;
use crate::model::ids::{RegionId, ServerId};
use crate::model::{Error, Result};
use crate::storage::read::View;
use crate::storage::write::locks::RowLocks;

/// A fixed number, so that the order of the regions in a simulation is the same on every machine.
const SHARDS: usize = 64;

pub struct OnlineRegions {
    /// The regions that are open, and for each other that should be, why it is not.
    pub states: DashMap<RegionId, Result<Arc<OnlineRegion>>>,
    /// The row locks of each region that has stopped, until it is open again.
    pub kept_locks: DashMap<RegionId, RowLocks>,
}

impl OnlineRegions {
    pub(super) fn new() -> Self {
        Self {
            states: DashMap::with_shard_amount(SHARDS),
            kept_locks: DashMap::with_shard_amount(SHARDS),
        }
    }

    #[inline]
    pub fn get(&self, id: RegionId) -> Result<Arc<OnlineRegion>> {
        match self.states.get(&id).as_deref() {
            Some(Ok(region)) if !region.may_be_released => Ok(region.clone()),
            Some(Err(error)) => Err(error.clone()),
            _ => Err(not_serving(id)),
        }
    }

    pub fn all(&self) -> Vec<Arc<OnlineRegion>> {
        self.states.iter().filter_map(|region| region.as_ref().ok().cloned()).collect()
    }
}

/// What an open region has last published. The region replaces it whole whenever a part changes.
pub struct OnlineRegion {
    pub view: View,
    pub address: Addr<Region>,
    /// Whether writes must wait for compactions to catch up.
    pub is_stalled: bool,
    /// Whether the local disk has failed its latest flush, most likely because it is full.
    pub cannot_flush: bool,
    /// Whether shared storage may hold a manifest that names no log. Whoever claims such a manifest
    /// waits for no lease, so the region must serve no read.
    pub may_be_released: bool,
    pub heat: Arc<Heat>,
    pub usage: Arc<RegionUsage>,
    pub hooks: Option<Hooks>,
    /// The logs of earlier owners that its manifest still names.
    pub inherited_logs: Vec<ServerId>,
}

impl OnlineRegion {
    pub fn store_file_bytes(&self) -> u64 {
        self.view.files.iter().flatten().map(|file| file.info.share()).sum()
    }

    pub fn memstore_bytes(&self) -> u64 {
        self.view.memstores.iter().map(|memstore| memstore.memory() as u64).sum()
    }

    pub fn is_too_large(&self, config: &Config) -> bool {
        let limit = self.view.region.table.max_file_size.unwrap_or(config.max_file_size as u64);
        self.store_file_bytes() > limit
    }

    /// Where to split it, if it has long been busy and that would help.
    pub fn hot_key(&self) -> Option<Bytes> {
        self.heat.dividing_key().filter(|key| self.view.region.check_split_key(key).is_ok())
    }
}

pub fn not_serving(region: RegionId) -> Error {
    Error::Unavailable(format!("region {region} is not being served"))
}
