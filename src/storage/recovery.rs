//! Brings regions back from their manifests and the logs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::catalog::{RegionId, RegionSpec};
use super::ledger::Ledger;
use super::log::{self, LogExtent, Record, Seals};
use super::manifest::{Checkpoint, Manifest};
use super::memstore::Memstore;
use super::parallel::overlapped;
use super::rewrite::Rewrite;
use super::{Engine, format, layout, record};
use crate::model::{Result, Timestamp};
use crate::rpc::peer::ServerId;

/// A region with every durable write in place.
pub struct Recovered {
    pub spec: RegionSpec,
    pub manifest: Manifest,
    pub memstore: Arc<Memstore>,
    pub ledger: Ledger,
    /// Its last log record.
    pub sequence: u64,
    pub timestamp_floor: Timestamp,
}

type Regions = BTreeMap<RegionId, Result<Recovered>>;

/// Reads each log once for all the regions: those of earlier owners, then `own`. A region that is
/// damaged does not keep the others closed. Each comes with whether this server has yet to try it.
pub fn recover(engine: &Engine, specs: Vec<(RegionSpec, bool)>, own: &[LogExtent]) -> Regions {
    let (seals, ids): (_, Vec<_>) = (Seals::default(), specs.iter().map(|it| it.0.id).collect());
    let open = |(spec, is_first_attempt)| Recovered::open(engine, spec, is_first_attempt, &seals);
    let mut regions: Regions =
        ids.into_iter().zip(overlapped(&*engine.disk, specs, open)).collect();

    for generation in 0.. {
        let mut heirs = BTreeMap::<ServerId, BTreeSet<_>>::new();
        for region in regions.values().flatten() {
            let log = region.manifest.checkpoint.logs.get(generation);
            if let Some(log) = log.filter(|log| **log != engine.server) {
                heirs.entry(*log).or_default().insert(region.spec.id);
            }
        }
        if heirs.is_empty() {
            break;
        }
        for (log, heirs) in heirs {
            let extent =
                seals.seal(engine, log).map(|it| LogExtent::Objects { log, numbers: it.collect() });
            replay(engine, &mut regions, &heirs, extent);
        }
    }
    let all = regions.keys().copied().collect();
    own.iter().for_each(|extent| replay(engine, &mut regions, &all, Ok(extent.clone())));
    regions
}

fn replay(
    engine: &Engine,
    regions: &mut Regions,
    heirs: &BTreeSet<RegionId>,
    extent: Result<LogExtent>,
) {
    let visit = |record: Record<'_>, file: &str| {
        if !heirs.contains(&record.region) {
            return;
        }
        attempt(regions.get_mut(&record.region), |region| region.replay(record, file));
        // The log may hold more than fits, if it was written under a larger budget.
        // Regions that are open have their share too, and flush by themselves.
        let size = |it: &Result<Recovered>| it.as_ref().map_or(0, |it| it.memstore.memory());
        if engine.memstores.is_full()
            && regions.values().map(size).sum::<usize>() > engine.memstores.capacity() / 4
        {
            attempt(regions.values_mut().max_by_key(|it| size(it)), |region| {
                region.flush(engine, region.manifest.checkpoint.logs.clone())
            });
        }
    };
    if let Err(error) = extent.and_then(|extent| log::read(engine, &extent, visit)) {
        heirs.iter().for_each(|id| attempt(regions.get_mut(id), |_| Err(error.clone())));
    }
}

fn attempt(slot: Option<&mut Result<Recovered>>, step: impl FnOnce(&mut Recovered) -> Result<()>) {
    if let Some(slot) = slot
        && let Ok(region) = slot
        && let Err(error) = step(region)
    {
        *slot = Err(error);
    }
}

impl Recovered {
    fn open(
        engine: &Engine,
        spec: RegionSpec,
        is_first_attempt: bool,
        seals: &Seals,
    ) -> Result<Self> {
        let manifest = Manifest::open(engine, &spec, is_first_attempt, seals)?;
        let Checkpoint { sequence, timestamp_floor, ref outcomes, .. } = manifest.checkpoint;
        let mut ledger = Ledger::default();
        ledger.absorb(outcomes).ok_or_else(|| {
            let folder = engine.disk.describe(&layout::region_folder(spec.id));
            format::damaged(&folder, "the outcomes in its manifest are unreadable")
        })?;
        let memstore = Memstore::new(&engine.memstores);
        Ok(Self { spec, manifest, memstore, ledger, sequence, timestamp_floor })
    }

    fn replay(&mut self, logged: Record<'_>, file: &str) -> Result<()> {
        if logged.sequence <= self.sequence {
            return Ok(());
        }
        if logged.sequence != self.sequence + 1 {
            let (region, missing) = (self.spec.id, self.sequence + 1);
            let detail = format!("record {missing} of region {region} is missing before it");
            return Err(format::damaged(file, detail));
        }
        let decoded = record::decode(logged.payload, &self.spec.table)
            .filter(|decoded| self.ledger.absorb(decoded.outcomes).is_some())
            .ok_or_else(|| format::damaged(file, "a record is unreadable"))?;
        self.memstore.apply(decoded.rows, &self.spec.table);
        self.timestamp_floor = self.timestamp_floor.max(decoded.timestamp_floor);
        self.sequence = logged.sequence;
        Ok(())
    }

    /// Stores everything, so that the region needs no log.
    pub fn release(mut self, engine: &Engine) -> Result<Self> {
        self.flush(engine, Vec::new()).map(|()| self)
    }

    fn flush(&mut self, engine: &Engine, logs: Vec<ServerId>) -> Result<()> {
        let Manifest { checkpoint, has_idle_references, .. } = &self.manifest;
        if self.sequence == checkpoint.sequence && logs == checkpoint.logs && !has_idle_references {
            return Ok(());
        }
        let mut flushed = Vec::new();
        for (family, files) in self.spec.table.families.iter().zip(&self.manifest.files) {
            let (memstore, name) = (self.memstore.clone(), self.manifest.names.fresh());
            let flush = Rewrite::flush(family.clone(), memstore, files, name);
            flushed.push(flush.run(engine, &AtomicBool::new(false))?);
        }
        let Self { sequence, timestamp_floor, .. } = *self;
        let outcomes = self.ledger.encode(u64::MAX).into();
        self.manifest.add_flush(Checkpoint { sequence, timestamp_floor, outcomes, logs }, flushed);
        self.manifest.commit(engine, &self.spec)?;
        self.memstore = Memstore::new(&engine.memstores);
        Ok(())
    }
}
