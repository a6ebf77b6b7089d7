//! Brings regions back from their manifests and the logs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Engine;
use super::compaction::rewrite::Rewrite;
use super::disk::parallel::overlapped;
use super::disk::{DiskExt, format, layout};
use super::file::FileInfo;
use super::log::{LogExtent, Record, Seals, record};
use super::manifest::{Checkpoint, Manifest};
use super::memstore::Memstore;
use super::write::ledger::Ledger;
use crate::model::ids::{RegionId, ServerId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result, Timestamp};

/// A region with every durable write in place.
pub struct Recovered {
    pub spec: RegionSpec,
    pub manifest: Manifest,
    pub memstore: Arc<Memstore>,
    pub ledger: Ledger,
    /// Its last log record.
    pub sequence: u64,
    pub timestamp_floor: Timestamp,
    /// No put with a TTL of its own has a greater timestamp, unless its file says so.
    pub newest_with_ttl: Option<Timestamp>,
    /// Whether it has just given up records that its log had lost.
    pub has_accepted_loss: bool,
}

type Regions = BTreeMap<RegionId, Result<Recovered>>;

/// Reads each log once for all the regions: those of earlier owners, then `own`. A region that is
/// damaged does not keep the others closed. Each comes with whether this server has yet to try it.
/// Those that are `resting` are not to serve, and come back released.
pub fn recover(
    engine: &Engine,
    specs: Vec<(RegionSpec, bool)>,
    resting: &HashSet<RegionId>,
    own: &LogExtent,
) -> Regions {
    let (seals, ids): (_, Vec<_>) = (Seals::default(), specs.iter().map(|it| it.0.id).collect());
    let open = |(spec, is_first_attempt)| Recovered::open(engine, spec, is_first_attempt, &seals);
    let regions = ids.into_iter().zip(overlapped(&*engine.disk, specs, open)).collect();
    let mut replay = Replay { engine, regions, resting, flush_failure: None };

    for generation in 0.. {
        let mut heirs = BTreeMap::<ServerId, BTreeSet<_>>::new();
        for region in replay.regions.values().flatten() {
            let log = region.manifest.checkpoint.logs.get(generation);
            if let Some(log) = log.filter(|log| **log != engine.server) {
                heirs.entry(*log).or_default().insert(region.spec.id);
            }
        }
        if heirs.is_empty() {
            break;
        }
        for (log, heirs) in heirs {
            replay.replay(&heirs, seals.seal(engine, log).as_ref());
        }
    }
    replay.replay(&replay.regions.keys().copied().collect(), Ok(own));

    let mut regions = replay.regions;
    let must_flush = |id: &RegionId, region: &mut Result<Recovered>| {
        resting.contains(id) || region.as_ref().is_ok_and(|it| it.manifest.accepts_loss)
    };
    let (ids, due): (Vec<_>, Vec<_>) = regions.extract_if(.., must_flush).unzip();
    let flushed = overlapped(&*engine.disk, due, |region| {
        let mut region = region?;
        let logs = if resting.contains(&region.spec.id) { Vec::new() } else { engine.own_logs() };
        region.end_loss(engine.clock.now());
        region.flush(engine, logs).map(|()| region)
    });
    regions.extend(ids.into_iter().zip(flushed));
    regions
}

struct Replay<'a> {
    engine: &'a Engine,
    regions: Regions,
    resting: &'a HashSet<RegionId>,
    /// Set once a flush has failed on a local disk, which is most likely full.
    flush_failure: Option<Error>,
}

impl Replay<'_> {
    /// Replays one log into these regions, and fails those that need a part of it that is lost.
    fn replay(&mut self, heirs: &BTreeSet<RegionId>, extent: Result<&LogExtent, &Error>) {
        let sequence_of = |id| Some((id, self.regions.get(&id)?.as_ref().ok()?.sequence));
        let before: BTreeMap<_, _> = heirs.iter().copied().filter_map(sequence_of).collect();
        let disk = &*self.engine.log_disk;
        let audit = extent.map_err(Error::clone).and_then(|extent| {
            extent.read(disk, |record, file| {
                if before.contains_key(&record.region) {
                    attempt(self.regions.get_mut(&record.region), |it| it.replay(record, file));
                    self.make_room();
                }
            })
        });
        for (id, flushed) in before {
            attempt(self.regions.get_mut(&id), |region| {
                let losses = audit.as_ref().map_err(Error::clone)?.losses(id, flushed);
                let loss = losses.first().filter(|_| !region.manifest.accepts_loss);
                loss.map_or(Ok(()), |hole| Err(hole.error()))
            });
        }
    }

    /// Flushes the largest memstore if the log holds more than fits. The regions that are open have
    /// their share too, and flush by themselves.
    ///
    /// A server whose disk is full has held as much as its memstores can take, and must start again
    /// with that. So it goes on without flushing, and gives regions up only well beyond that size,
    /// which it reaches if the log was written under a larger budget.
    fn make_room(&mut self) {
        let (engine, pool) = (self.engine, &self.engine.memstores);
        let size = |it: &Result<Recovered>| it.as_ref().map_or(0, |it| it.memstore.memory());
        if let Some(error) = &self.flush_failure {
            if pool.used() > pool.capacity() + pool.capacity() / 2 {
                let holders = self.regions.iter_mut().filter(|(_, region)| size(region) > 0);
                let dispensable =
                    holders.max_by_key(|it| (self.resting.contains(it.0), size(it.1)));
                attempt(dispensable.map(|it| it.1), |_| Err(error.clone()));
            }
        } else if pool.is_full()
            && self.regions.values().map(size).sum::<usize>() > pool.capacity() / 4
        {
            attempt(self.regions.values_mut().max_by_key(|it| size(it)), |region| {
                match region.flush(engine, region.manifest.checkpoint.logs.clone()) {
                    Err(error @ Error::Storage(_)) => self.flush_failure = Some(error),
                    flushed => return flushed,
                }
                Ok(())
            });
        }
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
        // Before version 3, a manifest counted the expired puts that held a place among tombstones.
        let hides_ttls = |it: &FileInfo| it.deepest_column.is_none() && it.column_tombstones > 0;
        let newest_with_ttl = manifest
            .files
            .iter()
            .flatten()
            .any(|it| hides_ttls(&it.info))
            .then(|| engine.clock.now());
        Ok(Self {
            spec,
            manifest,
            memstore,
            ledger,
            sequence,
            timestamp_floor,
            newest_with_ttl,
            has_accepted_loss: false,
        })
    }

    fn replay(&mut self, logged: Record<'_>, file: &str) -> Result<()> {
        // The audit of the log reports a gap.
        let is_after_gap = logged.sequence > self.sequence + 1 && !self.manifest.accepts_loss;
        if logged.sequence <= self.sequence || is_after_gap {
            return Ok(());
        }
        let decoded = record::decode(logged.payload, &self.spec.table)
            .filter(|decoded| self.ledger.absorb(decoded.outcomes).is_some())
            .ok_or_else(|| format::damaged(file, "a record is unreadable"))?;
        self.memstore.apply(decoded.rows, &self.spec.table);
        self.timestamp_floor = self.timestamp_floor.max(decoded.timestamp_floor);
        self.newest_with_ttl = self.newest_with_ttl.max(decoded.newest_with_ttl);
        self.sequence = logged.sequence;
        Ok(())
    }

    /// Goes on with record numbers far beyond any that a lost part of a log can have had, so that
    /// the part does no harm if it turns up again.
    fn end_loss(&mut self, now: Timestamp) {
        if std::mem::take(&mut self.manifest.accepts_loss) {
            (self.sequence, self.has_accepted_loss) =
                (self.sequence.max(now << 16) + (1 << 32), true);
        }
    }

    /// After an error the region is as it was. If the commit took effect all the same, the next one
    /// supersedes it, and the log has been kept meanwhile.
    fn flush(&mut self, engine: &Engine, logs: Vec<ServerId>) -> Result<()> {
        let Manifest { checkpoint, has_idle_references, .. } = &self.manifest;
        if self.sequence == checkpoint.sequence && logs == checkpoint.logs && !has_idle_references {
            return Ok(());
        }
        let (mut flushed, mut names) = (Vec::new(), Vec::new());
        for (family, files) in self.spec.table.families.iter().zip(&self.manifest.files) {
            let (memstore, name) = (self.memstore.clone(), self.manifest.names.fresh());
            let flush = Rewrite::flush(family.clone(), memstore, files, name.clone());
            let file = flush.run(engine, &AtomicBool::new(false));
            flushed.push(file.inspect_err(|_| _ = engine.disk.discard_all(&names))?);
            names.push(name);
        }
        let Self { sequence, timestamp_floor, .. } = *self;
        let (mut manifest, outcomes) = (self.manifest.clone(), self.ledger.encode(u64::MAX).into());
        manifest.add_flush(Checkpoint { sequence, timestamp_floor, outcomes, logs }, flushed);
        manifest.commit(engine, &self.spec)?;
        (self.manifest, self.memstore) = (manifest, Memstore::new(&engine.memstores));
        Ok(())
    }
}
