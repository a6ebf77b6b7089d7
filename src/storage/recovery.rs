//! Brings regions back from their manifests and the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::catalog::{RegionId, RegionSpec};
use super::ledger::Ledger;
use super::log::{self, LogExtent, Record};
use super::manifest::{Checkpoint, Manifest};
use super::memstore::Memstore;
use super::rewrite::Rewrite;
use super::{Engine, format, layout, record};
use crate::model::{Result, Timestamp};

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

/// Reads the log once for all the regions. One that is damaged does not keep the others closed.
pub fn recover(
    engine: &Engine,
    specs: Vec<RegionSpec>,
    extents: &[LogExtent],
) -> BTreeMap<RegionId, Result<Recovered>> {
    let mut regions: BTreeMap<_, _> =
        specs.into_iter().map(|spec| (spec.id, Recovered::load(engine, spec))).collect();
    for extent in extents {
        let replayed = log::read(&*engine.disk, extent, |record, file| {
            attempt(regions.get_mut(&record.region), |region| region.replay(record, file));
            // The log may hold more than fits, if it was written under a larger budget.
            // Regions that are open have their share too, and flush by themselves.
            let size = |it: &Result<Recovered>| it.as_ref().map_or(0, |it| it.memstore.memory());
            if engine.memstores.is_full()
                && regions.values().map(size).sum::<usize>() > engine.memstores.capacity() / 4
            {
                attempt(regions.values_mut().max_by_key(|it| size(it)), |it| it.flush(engine));
            }
        });
        if let Err(error) = replayed {
            return regions.into_keys().map(|id| (id, Err(error.clone()))).collect();
        }
    }
    regions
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
    fn load(engine: &Engine, spec: RegionSpec) -> Result<Self> {
        let manifest = Manifest::load(engine, &spec)?;
        let Checkpoint { sequence, timestamp_floor, ref outcomes } = manifest.checkpoint;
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

    pub fn flush(&mut self, engine: &Engine) -> Result<()> {
        if self.sequence == self.manifest.checkpoint.sequence {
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
        self.manifest.add_flush(Checkpoint { sequence, timestamp_floor, outcomes }, flushed);
        self.manifest.commit(&*engine.disk, &self.spec)?;
        self.memstore = Memstore::new(&engine.memstores);
        Ok(())
    }
}
