//! Brings regions back from their manifests and the logs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Engine;
use super::disk::parallel::overlapped;
use super::disk::{format, layout};
use super::file::FileInfo;
use super::log::{LogExtent, Record, Seals, record};
use super::manifest::{FlushPoint, Manifest};
use super::memstore::Memstore;
use super::write::flush::Flush;
use super::write::ledger::Ledger;
use super::write::pipeline::DurableState;
use crate::model::ids::{RegionId, ServerId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result, Timestamp};

/// A region with every durable write in place.
pub struct Recovered {
    pub spec: RegionSpec,
    pub manifest: Manifest,
    pub state: DurableState,
    /// Whether it has just given up records that its log had lost.
    pub has_accepted_loss: bool,
}

type Regions = BTreeMap<RegionId, Result<Recovered>>;

/// Opens regions and replays their logs. Each log is read once for all of them: first the logs of
/// earlier owners, then `own`. A region that is damaged does not keep the others closed.
///
/// Each spec comes with whether this is the server's first attempt to open that region. The regions
/// in `offline` are not to serve, so they are flushed and their manifests name no log.
///
/// An earlier owner that did not release a region may still hold its lease. Replay goes on meanwhile,
/// but nothing is flushed, and this does not return, until that lease has ended.
pub fn recover(
    engine: &Engine,
    specs: Vec<(RegionSpec, bool)>,
    offline: &HashSet<RegionId>,
    own: &LogExtent,
) -> Regions {
    let (seals, ids): (_, Vec<_>) = (Seals::default(), specs.iter().map(|it| it.0.id).collect());
    let open = |(spec, is_first_attempt)| Recovered::open(engine, spec, is_first_attempt, &seals);
    let regions = ids.into_iter().zip(overlapped(&*engine.disk, specs, open)).collect();
    let mut replay = Replay { engine, regions, offline, flush_failure: None };

    // A manifest names its logs oldest first, and each region must replay them in that order.
    for generation in 0.. {
        let mut regions_by_log = BTreeMap::<ServerId, BTreeSet<_>>::new();
        for region in replay.regions.values().flatten() {
            let log = region.manifest.flush_point.logs.get(generation);
            if let Some(log) = log.filter(|log| **log != engine.server) {
                regions_by_log.entry(*log).or_default().insert(region.spec.id);
            }
        }
        if regions_by_log.is_empty() {
            break;
        }
        for (log, ids) in regions_by_log {
            // Claiming the manifests has sealed the log already, so this only fetches its extent.
            replay.replay(&ids, seals.seal(engine, log).as_ref());
        }
    }
    replay.replay(&replay.regions.keys().copied().collect(), Ok(own));
    engine.lease.outwait_predecessors();

    let mut regions = replay.regions;
    let must_flush = |id: &RegionId, region: &mut Result<Recovered>| {
        offline.contains(id) || region.as_ref().is_ok_and(|it| it.manifest.accepts_loss)
    };
    let (ids, due): (Vec<_>, Vec<_>) = regions.extract_if(.., must_flush).unzip();
    let flushed = overlapped(&*engine.disk, due, |region| {
        let mut region = region?;
        let logs = if offline.contains(&region.spec.id) { Vec::new() } else { engine.own_logs() };
        region.end_loss(engine.clock.now());
        region.flush(engine, logs).map(|()| region)
    });
    regions.extend(ids.into_iter().zip(flushed));
    regions
}

struct Replay<'a> {
    engine: &'a Engine,
    regions: Regions,
    offline: &'a HashSet<RegionId>,
    /// Set once a flush has failed on a local disk, which is most likely full.
    flush_failure: Option<Error>,
}

impl Replay<'_> {
    /// Replays one log into these regions, and fails those that need a part of it that is lost.
    fn replay(&mut self, ids: &BTreeSet<RegionId>, extent: Result<&LogExtent, &Error>) {
        let sequence_of = |id| Some((id, self.regions.get(&id)?.as_ref().ok()?.state.sequence));
        let before: BTreeMap<_, _> = ids.iter().copied().filter_map(sequence_of).collect();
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
        let size = |it: &Result<Recovered>| it.as_ref().map_or(0, |it| it.state.memstore.memory());
        if let Some(error) = &self.flush_failure {
            if pool.used() > pool.capacity() + pool.capacity() / 2 {
                let holders = self.regions.iter_mut().filter(|(_, region)| size(region) > 0);
                let dispensable =
                    holders.max_by_key(|it| (self.offline.contains(it.0), size(it.1)));
                attempt(dispensable.map(|it| it.1), |_| Err(error.clone()));
            }
        } else if pool.is_full()
            && self.regions.values().map(size).sum::<usize>() > pool.capacity() / 4
        {
            engine.lease.outwait_predecessors();
            attempt(self.regions.values_mut().max_by_key(|it| size(it)), |region| {
                match region.flush(engine, region.manifest.flush_point.logs.clone()) {
                    Err(error @ Error::Storage(_)) => self.flush_failure = Some(error),
                    flushed => return flushed,
                }
                Ok(())
            });
        }
    }
}

/// Takes a step with a region that has not failed, and fails the region if the step does.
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
        let manifest = Manifest::claim_and_open(engine, &spec, is_first_attempt, seals)?;
        let FlushPoint { sequence, timestamp_floor, ref outcomes, .. } = manifest.flush_point;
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
        let state = DurableState { memstore, ledger, sequence, timestamp_floor, newest_with_ttl };
        Ok(Self { spec, manifest, state, has_accepted_loss: false })
    }

    fn replay(&mut self, logged: Record<'_>, file: &str) -> Result<()> {
        let state = &mut self.state;
        // A record after a gap is skipped here, and the audit of the log reports the gap.
        let is_after_gap = logged.sequence > state.sequence + 1 && !self.manifest.accepts_loss;
        if logged.sequence <= state.sequence || is_after_gap {
            return Ok(());
        }
        let decoded = record::decode(logged.payload, &self.spec.table)
            .filter(|decoded| state.ledger.absorb(decoded.outcomes).is_some())
            .ok_or_else(|| format::damaged(file, "a record is unreadable"))?;
        state.memstore.apply(decoded.rows, &self.spec.table);
        state.timestamp_floor = state.timestamp_floor.max(decoded.timestamp_floor);
        state.newest_with_ttl = state.newest_with_ttl.max(decoded.newest_with_ttl);
        state.sequence = logged.sequence;
        Ok(())
    }

    /// Goes on with record numbers far beyond any that a lost part of a log can have had, so that
    /// the part does no harm if it turns up again.
    fn end_loss(&mut self, now: Timestamp) {
        if std::mem::take(&mut self.manifest.accepts_loss) {
            self.state.sequence = self.state.sequence.max(now << 16) + (1 << 32);
            self.has_accepted_loss = true;
        }
    }

    /// Flushes with a manifest that names these logs. After an error the region is as it was. If the
    /// commit took effect all the same, the next one supersedes it, and the log has been kept
    /// meanwhile.
    fn flush(&mut self, engine: &Engine, logs: Vec<ServerId>) -> Result<()> {
        let Manifest { flush_point, has_idle_references, .. } = &self.manifest;
        let DurableState { ref memstore, ref ledger, sequence, timestamp_floor, .. } = self.state;
        if sequence == flush_point.sequence && logs == flush_point.logs && !has_idle_references {
            return Ok(());
        }
        let outcomes = ledger.encode(u64::MAX).into();
        let flush_point = FlushPoint { sequence, timestamp_floor, outcomes, logs };
        let mut manifest = self.manifest.clone();
        Flush::new(memstore.clone(), flush_point).run(engine, &self.spec.table, &mut manifest)?;
        manifest.commit(engine, &self.spec)?;
        (self.manifest, self.state.memstore) = (manifest, Memstore::new(&engine.memstores));
        Ok(())
    }
}
