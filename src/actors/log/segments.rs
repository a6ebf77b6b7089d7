//! The back end of a cluster's node on HDFS, which appends each group commit to an open file.
//!
//! The writer's own thread talks to the data nodes, and never blocks. [`SegmentLog`] decides what to
//! append and when. A record with `FSYNC_WAL` makes its append an `hsync`, and any other an `hflush`.
//!
//! When an append fails, writes wait for a new segment, which leaves out the data node that failed.
//! If the log turns out to be sealed, or makes no progress for too long, the node gives up its
//! membership so that others can serve its regions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::backend::{Barrier, LogBackend, Progress};
use super::upkeep::Upkeep;
use super::writer::WriterContext;
use crate::actors::off_thread;
use crate::config::Config;
use crate::meters::work::{LOG_SYNC_TIME, LOG_SYNCS, note_group_commit};
use crate::model::ids::RegionId;
use crate::model::{Durability, Error, Result};
use crate::runtime::time::{Instant, sleep};
use crate::storage::Engine;
use crate::storage::disk::DiskExt;
use crate::storage::disk::append::{AppendFile, Appendable, Health};
use crate::storage::log::{
    LogContents, SegmentAppend, SegmentLog, check_unsealed, leases, segment,
};

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A segment with too few replicas is replaced at this age, in case its data nodes are back.
const UNDER_REPLICATED_AGE: Duration = Duration::from_secs(30);
/// The ticks between requests to recover a lease. A recovery may start over at each request.
const RECOVERY_TICKS: u32 = 10;

/// The file of the log's current segment.
struct OpenSegment {
    file: Box<dyn AppendFile>,
    number: u64,
    /// The uptime at which it became current.
    since: Duration,
}

pub struct SegmentBackend {
    log: SegmentLog,
    open: Option<OpenSegment>,
    /// The number of the last segment that was asked for. No number is tried twice, since a
    /// creation that has failed may yet take effect.
    last_number: u64,
    /// The former segments that could not be closed.
    unclosed: Vec<String>,
    is_rolling: bool,
    is_closing: bool,
    /// A segment is replaced at this age however little it holds. Under a trickle of writes, deleted
    /// data would otherwise stay in one segment for ever.
    roll_period: Duration,
    recovery_period: Duration,
    appendable: Arc<dyn Appendable>,
    engine: Engine,
    upkeep: Upkeep,
}

impl SegmentBackend {
    pub fn new(config: &Config, engine: &Engine, appendable: Arc<dyn Appendable>) -> Self {
        Self {
            log: SegmentLog::new(engine.server, config.log_file_size()),
            open: None,
            last_number: 0,
            unclosed: Vec::new(),
            is_rolling: false,
            is_closing: false,
            roll_period: config.flush_age,
            recovery_period: config.tick * RECOVERY_TICKS,
            appendable,
            engine: engine.clone(),
            upkeep: Upkeep::new(config, engine),
        }
    }

    /// Creates the next segment, while the current one, if any, goes on taking appends.
    fn roll(&mut self, writer: &mut WriterContext<'_, Self>) {
        // A segment would put the log among the `used_logs`, and the master deletes those of servers
        // that are not enrolled. Such a server has no regions, so only its shutdown needs a segment.
        let is_early = self.log.is_idle() && !writer.is_enrolled(self.engine.server);
        if is_early || self.is_finished() || std::mem::replace(&mut self.is_rolling, true) {
            return;
        }
        self.last_number += 1;
        let (log, number) = (self.engine.server, self.last_number);
        let (disk, name) = (self.engine.log_disk.clone(), segment::name(log, number));
        let created = self.appendable.create_open(&name, segment::head(log, number));
        let checked = async move {
            let file = created.await.map_err(|error| disk.failure(&name, &error));
            // A creation may have failed because of the seal.
            let is_unsealed = off_thread(move || check_unsealed(&*disk, log)).await;
            is_unsealed.and(file)
        };
        writer.spawn(checked, move |backend, file, writer| backend.rolled(number, file, writer));
    }

    fn rolled(
        &mut self,
        number: u64,
        file: Result<Box<dyn AppendFile>>,
        writer: &mut WriterContext<'_, Self>,
    ) -> Progress {
        match file {
            Ok(file) => {
                self.close_file(writer, Progress::Unchanged);
                self.log.roll_to(number);
                self.open = Some(OpenSegment { file, number, since: self.engine.clock.uptime() });
                self.is_rolling = false;
                self.commit(writer)
            }
            Err(sealed @ Error::Superseded(_)) => Progress::Lost(sealed),
            Err(error) => {
                self.upkeep.note_failure(error);
                self.upkeep.add_garbage([segment::name(self.engine.server, number)]);
                writer.spawn(sleep(RETRY_AFTER), |backend, (), writer| {
                    backend.is_rolling = false;
                    // Otherwise the next tick is soon enough.
                    if backend.log.is_idle() { Progress::Unchanged } else { backend.commit(writer) }
                });
                Progress::Unchanged
            }
        }
    }

    /// Stops appending to the current segment. Once its closing has ended, `then` is reported.
    fn close_file(&mut self, writer: &mut WriterContext<'_, Self>, then: Progress) {
        self.log.stop();
        if let Some(OpenSegment { file, number, .. }) = self.open.take() {
            writer.spawn(file.close(), move |backend, closed, _| {
                backend
                    .unclosed
                    .extend(closed.err().map(|_| segment::name(backend.engine.server, number)));
                then
            });
        }
    }

    /// Has storage close the segments that this node could not. HDFS repairs no open file, and reads
    /// none whose data nodes have all restarted.
    fn recover_leases(&mut self, writer: &mut WriterContext<'_, Self>) {
        for name in std::mem::take(&mut self.unclosed) {
            let (appendable, asked) = (self.appendable.clone(), name.clone());
            let disk = self.engine.log_disk.clone();
            let recovering = off_thread(move || {
                leases::is_closed(&*disk, &asked, appendable.recover_lease(&asked))
            });
            writer.spawn(recovering, |backend, is_closed, _| {
                if !is_closed.unwrap_or(false) {
                    backend.unclosed.push(name);
                }
                Progress::Unchanged
            });
        }
    }

    fn send(&mut self, append: SegmentAppend, writer: &mut WriterContext<'_, Self>) {
        let SegmentAppend { id, bytes, must_sync, records } = append;
        if records > 0 {
            note_group_commit(records, bytes.len());
        }
        let file = &mut self.open.as_mut().expect("a current segment has a file").file;
        let started = Instant::now();
        writer.spawn(file.append(bytes, must_sync), move |backend, result, writer| match result {
            Ok(()) => {
                if must_sync {
                    LOG_SYNCS.add(1);
                    LOG_SYNC_TIME.record_time(started.elapsed());
                }
                let entries = backend.log.appended(id);
                backend.upkeep.note_progress(entries, backend.log.is_idle());
                if !backend.is_finished() || entries == 0 {
                    return Progress::Durable(entries);
                }
                // The writer stops when it hears of the last entry.
                backend.close_file(writer, Progress::Durable(entries));
                Progress::Unchanged
            }
            Err(error) if backend.log.current() == Some(id.segment) => {
                let name = segment::name(backend.engine.server, id.segment);
                backend.upkeep.note_failure(backend.engine.log_disk.failure(&name, &error));
                backend.close_file(writer, Progress::Unchanged);
                backend.commit(writer)
            }
            Err(_) => Progress::Unchanged,
        });
    }

    /// Whether the current segment should be replaced although it is not full.
    fn is_roll_due(&self) -> bool {
        let Some(OpenSegment { file, since, .. }) = &self.open else { return true };
        let (age, health) = (self.engine.clock.uptime() - *since, file.health());
        health == Health::Broken
            || (health == Health::UnderReplicated && age >= UNDER_REPLICATED_AGE)
            || self
                .log
                .are_newest_records_needed()
                .is_some_and(|are| !are || age >= self.roll_period)
    }

    fn is_finished(&self) -> bool {
        self.is_closing && self.log.is_idle()
    }

    fn queue_barrier(&mut self) -> Barrier {
        self.log.append(None, true);
        Barrier::Queued
    }
}

impl LogBackend for SegmentBackend {
    /// A log belongs to one start of a node, and only its writer knows which appends are under way.
    const IS_RESTARTABLE: bool = false;

    fn start(&mut self, writer: &mut WriterContext<'_, Self>) {
        self.roll(writer);
        writer.repeat_every(self.recovery_period, Self::recover_leases);
        writer.repeat_every(self.upkeep.watermark_period(), |backend, writer| {
            backend.upkeep.store_watermark(backend.log.watermark(), writer, |it| &mut it.upkeep);
        });
    }

    fn append(
        &mut self,
        region: RegionId,
        sequence: u64,
        payload: Vec<u8>,
        durability: Durability,
    ) {
        self.log.append(Some((region, sequence, payload)), durability == Durability::FsyncWal);
    }

    fn commit(&mut self, writer: &mut WriterContext<'_, Self>) -> Progress {
        if !self.log.is_idle() {
            self.upkeep.start_waiting();
        }
        while let Some(append) = self.log.next_append() {
            self.send(append, writer);
        }
        if self.log.must_roll() {
            self.roll(writer);
        }
        Progress::Unchanged
    }

    fn tick(&mut self, writer: &mut WriterContext<'_, Self>) -> Progress {
        if self.is_roll_due() {
            self.roll(writer);
        }
        self.log.request_sync();
        let _ = self.commit(writer);
        let garbage = self.log.take_garbage(self.upkeep.stored_watermark());
        self.upkeep.add_garbage(garbage);
        self.upkeep.delete_garbage(writer, |backend| &mut backend.upkeep);
        self.upkeep.check_timeout()
    }

    fn drain(&mut self, regions: &BTreeSet<RegionId>) -> Barrier {
        if self.log.regions().is_disjoint(regions) {
            return Barrier::Reached { progress: Progress::Unchanged, result: Ok(()) };
        }
        self.queue_barrier()
    }

    fn close(&mut self) -> Barrier {
        self.is_closing = true;
        self.queue_barrier()
    }

    fn discard_up_to(&mut self, region: RegionId, sequence: u64) {
        self.log.discard_up_to(region, sequence);
    }

    fn contents(&self) -> &impl LogContents {
        &self.log
    }
}
