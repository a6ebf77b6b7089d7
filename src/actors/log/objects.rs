//! The back end of a cluster's node, which creates a numbered object for each group commit.
//!
//! A creation takes milliseconds, so several run at once on other threads, and the writer's own
//! never blocks for one. [`ObjectLog`] decides when to start the next, and which are confirmed. Where
//! objects cost money, a [`Pacer`] holds back those that are not full.
//!
//! A creation that fails is repeated with the same number and bytes, while writes wait. If the log
//! turns out to be sealed, or makes no progress for too long, the node gives up its membership so
//! that others can serve its regions.

use std::collections::BTreeSet;
use std::time::Duration;

use super::backend::{Barrier, LogBackend, Progress};
use super::pacing::{Budget, Pacer};
use super::upkeep::Upkeep;
use super::writer::WriterContext;
use crate::actors::off_thread;
use crate::config::Config;
use crate::meters::work::{LOG_SYNC_TIME, LOG_SYNCS, note_group_commit};
use crate::model::ids::RegionId;
use crate::model::{Durability, Error};
use crate::runtime::time::{Instant, jittered, sleep};
use crate::storage::Engine;
use crate::storage::log::{Creation, LogContents, ObjectLog};

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A busy log makes too many objects in a tick, so their count is also checked after this many.
const COUNT_CHECK_INTERVAL: u64 = 64;

pub struct ObjectBackend {
    /// The writer knows who waits for each entry, so the log only counts them.
    log: ObjectLog<()>,
    engine: Engine,
    retry_after: Duration,
    pacer: Option<Pacer>,
    /// Whether a timer will start the next commit, since the pacer has held it back.
    is_held_back: bool,
    upkeep: Upkeep,
}

impl ObjectBackend {
    /// The node makes the first object of the log before it joins, with [`ObjectLog::begin`].
    pub fn new(config: &Config, engine: &Engine) -> Self {
        let pacer = Budget::new(config, engine).into_pacer(Instant::now());
        Self {
            log: ObjectLog::begun(engine.server).paced(pacer.is_some()),
            engine: engine.clone(),
            retry_after: RETRY_AFTER.min(config.tick),
            pacer,
            is_held_back: false,
            upkeep: Upkeep::new(config, engine),
        }
    }

    /// The next object, if the log and the pacer agree that it is time for one.
    fn next_creation(&mut self, writer: &mut WriterContext<'_, Self>) -> Option<Creation> {
        if self.log.is_creation_due()
            && !self.log.is_next_full()
            && let Some(Err(wait)) = self.pacer.as_mut().map(|it| it.try_pay(Instant::now()))
        {
            if !std::mem::replace(&mut self.is_held_back, true) {
                writer.spawn(sleep(wait), |backend, (), writer| {
                    backend.is_held_back = false;
                    backend.commit(writer)
                });
            }
            return None;
        }
        self.log.next_creation()
    }

    fn create(&mut self, creation: Creation, writer: &mut WriterContext<'_, Self>) {
        self.upkeep.start_waiting();
        let (disk, attempted) = (self.engine.log_disk.clone(), creation.clone());
        let creating = off_thread(move || {
            let started = Instant::now();
            let attempt = attempted.attempt(&*disk);
            LOG_SYNC_TIME.record_time(started.elapsed());
            attempt
        });
        writer.spawn(creating, |backend, result, writer| match result {
            Ok(()) => backend.created(creation.number),
            Err(sealed @ Error::Superseded(_)) => Progress::Lost(sealed),
            Err(error) => {
                backend.retry(creation, error, writer);
                Progress::Unchanged
            }
        });
    }

    fn retry(&mut self, creation: Creation, error: Error, writer: &mut WriterContext<'_, Self>) {
        self.upkeep.note_failure(error);
        writer.spawn(sleep(jittered(self.retry_after)), |backend, (), writer| {
            backend.create(creation, writer);
            Progress::Unchanged
        });
    }

    fn created(&mut self, number: u64) -> Progress {
        let entries = self.log.created(number).len();
        self.upkeep.add_garbage(self.log.take_garbage());
        self.upkeep.note_progress(entries, self.log.is_idle());
        Progress::Durable(entries)
    }

    fn queue_barrier(&mut self) -> Barrier {
        self.log.append(None, ());
        Barrier::Queued
    }
}

impl LogBackend for ObjectBackend {
    /// A log belongs to one start of a node, and only its writer knows which creations are under
    /// way.
    const IS_RESTARTABLE: bool = false;

    fn start(&mut self, writer: &mut WriterContext<'_, Self>) {
        writer.repeat_every(self.upkeep.watermark_period(), |backend, writer| {
            backend.upkeep.store_watermark(backend.log.watermark(), writer, |it| &mut it.upkeep);
        });
    }

    /// Objects need no separate sync, so every durability costs the same.
    fn append(&mut self, region: RegionId, sequence: u64, payload: Vec<u8>, _: Durability) {
        self.log.append(Some((region, sequence, payload)), ());
    }

    fn commit(&mut self, writer: &mut WriterContext<'_, Self>) -> Progress {
        while let Some(creation) = self.next_creation(writer) {
            LOG_SYNCS.add(1);
            note_group_commit(creation.records, creation.size());
            if creation.number.is_multiple_of(COUNT_CHECK_INTERVAL)
                && self.log.has_too_many_objects()
            {
                writer.request_flushes(self.log.regions_to_flush(u64::MAX));
            }
            self.create(creation, writer);
        }
        Progress::Unchanged
    }

    fn tick(&mut self, writer: &mut WriterContext<'_, Self>) -> Progress {
        let progress = self.upkeep.check_timeout();
        if let Some(pacer) = &mut self.pacer {
            pacer.update(Instant::now());
        }
        if let Some(mark) = self.log.next_mark() {
            self.create(mark, writer);
        }
        self.upkeep.delete_garbage(writer, |backend| &mut backend.upkeep);
        progress
    }

    fn drain(&mut self, regions: &BTreeSet<RegionId>) -> Barrier {
        if self.log.regions().is_disjoint(regions) {
            return Barrier::Reached { progress: Progress::Unchanged, result: Ok(()) };
        }
        self.queue_barrier()
    }

    fn close(&mut self) -> Barrier {
        self.queue_barrier()
    }

    fn closed(&mut self) {
        self.upkeep.delete_garbage_now();
    }

    fn discard_up_to(&mut self, region: RegionId, sequence: u64) {
        self.log.discard_up_to(region, sequence);
    }

    fn contents(&self) -> &impl LogContents {
        &self.log
    }
}
