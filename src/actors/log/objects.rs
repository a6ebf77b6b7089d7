//! The back end of a cluster's node, which creates a numbered object for each group commit.
//!
//! A creation takes milliseconds, so several run at once on other threads, and the writer's own
//! never blocks for one. [`ObjectLog`] decides when to start the next, and which are confirmed.
//!
//! A creation that fails is repeated with the same number and bytes, while writes wait. If the log
//! turns out to be sealed, or makes no progress for too long, the node gives up its membership so
//! that others can serve its regions.

use std::collections::BTreeSet;
use std::time::Duration;

use super::backend::{Barrier, LogBackend, Progress};
use super::object_watermarks::ObjectWatermarks;
use super::writer::WriterContext;
use crate::actors::off_thread;
use crate::config::Config;
use crate::meters::work::{LOG_SYNC_TIME, LOG_SYNCS, note_group_commit};
use crate::model::ids::RegionId;
use crate::model::{Durability, Error};
use crate::runtime::time::{Instant, sleep};
use crate::storage::Engine;
use crate::storage::disk::DiskExt;
use crate::storage::log::{Creation, LogExtent, ObjectLog};

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A busy log makes too many objects in a tick, so their count is also checked after this many.
const COUNT_CHECK_INTERVAL: u64 = 64;

pub struct ObjectBackend {
    /// The writer knows who waits for each entry, so the log only counts them.
    log: ObjectLog<()>,
    engine: Engine,
    tick: Duration,
    /// How long the log may make no progress before it counts as lost.
    timeout: Duration,
    /// The uptime since which creations have been under way and no entry has become durable.
    waiting_since: Option<Duration>,
    last_failure: Option<Error>,
    /// The objects that are no longer needed, and wait to be deleted.
    garbage: Vec<String>,
    is_deleting: bool,
    watermarks: ObjectWatermarks,
}

impl ObjectBackend {
    /// The node makes the first object of the log before it joins, with [`ObjectLog::begin`].
    pub fn new(config: &Config, engine: &Engine) -> Self {
        Self {
            log: ObjectLog::begun(engine.server),
            engine: engine.clone(),
            tick: config.tick,
            timeout: config.storage_timeout(),
            waiting_since: None,
            last_failure: None,
            garbage: Vec::new(),
            is_deleting: false,
            watermarks: ObjectWatermarks::default(),
        }
    }

    fn create(&mut self, creation: Creation, writer: &mut WriterContext<'_, Self>) {
        self.waiting_since.get_or_insert_with(|| self.engine.clock.uptime());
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
        if self.last_failure.replace(error.clone()).is_none() {
            tracing::warn!(%error, "writes wait for the log");
        }
        writer.spawn(sleep(RETRY_AFTER.min(self.tick)), |backend, (), writer| {
            backend.create(creation, writer);
            Progress::Unchanged
        });
    }

    fn created(&mut self, number: u64) -> Progress {
        let entries = self.log.created(number).len();
        self.garbage.extend(self.log.take_garbage());
        if self.log.is_idle() || entries > 0 {
            self.waiting_since = (!self.log.is_idle()).then(|| self.engine.clock.uptime());
            self.last_failure = None;
        }
        Progress::Durable(entries)
    }

    fn queue_barrier(&mut self) -> Barrier {
        self.log.append(None, ());
        Barrier::Queued
    }

    fn check_timeout(&self) -> Progress {
        let waited = self.waiting_since.map(|it| self.engine.clock.uptime().saturating_sub(it));
        if waited.is_none_or(|waited| waited <= self.timeout) {
            return Progress::Unchanged;
        }
        let cause =
            self.last_failure.as_ref().map_or("it does not answer".into(), Error::to_string);
        Progress::Lost(Error::Unavailable(format!("the log cannot be written: {cause}")))
    }

    fn delete_garbage(&mut self, writer: &mut WriterContext<'_, Self>) {
        if self.garbage.is_empty() || std::mem::replace(&mut self.is_deleting, true) {
            return;
        }
        let (disk, names) = (self.engine.log_disk.clone(), std::mem::take(&mut self.garbage));
        let deleting =
            off_thread(move || Ok(if disk.discard_all(&names) { Vec::new() } else { names }));
        writer.spawn(deleting, |backend, left, _| {
            backend.is_deleting = false;
            backend.garbage.extend(left.unwrap_or_default());
            Progress::Unchanged
        });
    }

    /// Stores how far the log has got, if that has changed.
    fn store_watermark(&mut self, writer: &mut WriterContext<'_, Self>) {
        // No watermark is stored until the catalog lists this server. Otherwise the master would find
        // the log by it, and delete it as that of a dead server.
        if !writer.is_enrolled(self.engine.server) {
            return;
        }
        let mut watermark = self.log.watermark();
        watermark.catalog = writer.catalog_version();
        let Some((watermark, earlier)) = self.watermarks.start_storing(watermark) else { return };
        let (disk, server) = (self.engine.disk.clone(), self.engine.server);
        let storing =
            off_thread(move || watermark.store(&*disk, server, &earlier).map(|()| watermark));
        writer.spawn(storing, |backend, result, _| {
            backend.watermarks.finish_storing(result);
            Progress::Unchanged
        });
    }
}

impl LogBackend for ObjectBackend {
    /// A log belongs to one start of a node, and only its writer knows which creations are under
    /// way.
    const IS_RESTARTABLE: bool = false;

    fn start(&mut self, writer: &mut WriterContext<'_, Self>) {
        // A little under a tick, so that with storage's latency it lags by less than a second.
        writer.repeat_every(self.tick * 3 / 4, Self::store_watermark);
    }

    /// Objects need no separate sync, so every durability costs the same.
    fn append(&mut self, region: RegionId, sequence: u64, payload: Vec<u8>, _: Durability) {
        self.log.append(Some((region, sequence, payload)), ());
    }

    fn commit(&mut self, writer: &mut WriterContext<'_, Self>) -> Progress {
        while let Some(creation) = self.log.next_creation() {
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
        let progress = self.check_timeout();
        if let Some(mark) = self.log.next_mark() {
            self.create(mark, writer);
        }
        self.delete_garbage(writer);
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
        self.engine.log_disk.discard_all(&self.garbage);
    }

    fn discard_up_to(&mut self, region: RegionId, sequence: u64) {
        self.log.discard_up_to(region, sequence);
    }

    fn regions(&self) -> BTreeSet<RegionId> {
        self.log.regions()
    }

    fn extent(&self, regions: &BTreeSet<RegionId>) -> LogExtent {
        self.log.extent(regions)
    }

    fn bytes(&self) -> u64 {
        self.log.bytes()
    }

    fn regions_to_flush(&self, most_bytes: u64) -> BTreeSet<RegionId> {
        self.log.regions_to_flush(most_bytes)
    }
}
