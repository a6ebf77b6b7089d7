//! The back end of a standalone server, which keeps the log in local files.
//!
//! It blocks the writer's thread while it syncs, so a write costs no further change of thread.
//! Whatever arrives meanwhile shares the next sync. It does not pause to gather larger batches,
//! since that saves under a tenth of the syncs' cost and slows a few writers by more. Records
//! that need no sync come here too, because a write to a file can block, and reads would wait
//! behind it.
//!
//! After a failed write or sync, nothing since the last good sync can be relied on. The log then
//! stops, and each tick writes all of that again until storage takes it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::backend::{Barrier, LogBackend, Progress};
use super::writer::WriterContext;
use crate::actors::off_thread;
use crate::config::Config;
use crate::meters::work::{LOG_SYNC_TIME, LOG_SYNCS, note_group_commit};
use crate::model::ids::RegionId;
use crate::model::{Durability, Result};
use crate::runtime::clock::Clock;
use crate::runtime::time::Instant;
use crate::storage::Engine;
use crate::storage::log::{FileLog, LogContents};

/// After this many ticks without a record, files are no longer kept for reuse.
const SPARE_TICKS: u32 = 10;

/// The records since the last commit that succeeded.
#[derive(Default)]
struct SyncBatch {
    records: usize,
    bytes: usize,
    must_sync: bool,
}

pub struct FileBackend {
    log: FileLog,
    batch: SyncBatch,
    clock: Arc<dyn Clock>,
    /// The ticks since the last record.
    quiet_ticks: u32,
    /// How often the current file is closed however little it holds. Under a trickle of writes,
    /// deleted data would otherwise stay in one file for ever.
    roll_period: Duration,
    /// The uptime at which that last happened.
    rolled_at: Duration,
}

impl FileBackend {
    /// `regions` are all that can have records in the log.
    pub async fn open(config: &Config, engine: &Engine, regions: Vec<RegionId>) -> Result<Self> {
        let (disk, file_size) = (engine.log_disk.clone(), config.log_file_size());
        Ok(Self {
            log: off_thread(move || FileLog::open(disk, file_size, &regions)).await?,
            batch: SyncBatch::default(),
            clock: engine.clock.clone(),
            quiet_ticks: 0,
            roll_period: config.flush_age,
            rolled_at: engine.clock.uptime(),
        })
    }

    /// Takes the result of a call that commits everything appended.
    fn end_batch(&mut self, result: Result<()>) -> Progress {
        if let Err(error) = result {
            // The disk may be full, and the spare files take room.
            self.log.drop_spares();
            return Progress::Stopped(error);
        }
        let SyncBatch { records, bytes, .. } = std::mem::take(&mut self.batch);
        if records > 0 {
            note_group_commit(records, bytes);
        }
        Progress::Durable(records)
    }
}

impl LogBackend for FileBackend {
    const IS_RESTARTABLE: bool = true;

    fn append(
        &mut self,
        region: RegionId,
        sequence: u64,
        payload: Vec<u8>,
        durability: Durability,
    ) {
        self.batch.records += 1;
        self.batch.bytes += payload.len();
        self.batch.must_sync |= durability == Durability::FsyncWal;
        self.log.append(region, sequence, payload);
        self.quiet_ticks = 0;
    }

    fn commit(&mut self, _: &mut WriterContext<'_, Self>) -> Progress {
        let started = Instant::now();
        let result = self.log.commit(self.batch.must_sync);
        if self.batch.must_sync && result.is_ok() {
            LOG_SYNCS.add(1);
            LOG_SYNC_TIME.record_time(started.elapsed());
        }
        self.end_batch(result)
    }

    fn tick(&mut self, _: &mut WriterContext<'_, Self>) -> Progress {
        let uptime = self.clock.uptime();
        let result = if uptime - self.rolled_at >= self.roll_period {
            self.rolled_at = uptime;
            self.log.close()
        } else if self.quiet_ticks > 0 {
            self.log.sync_and_mark()
        } else {
            self.log.commit(true).map(|()| self.log.update_watermark())
        };
        self.quiet_ticks = self.quiet_ticks.saturating_add(1);
        if self.quiet_ticks == SPARE_TICKS {
            self.log.drop_spares();
        }
        self.end_batch(result)
    }

    fn drain(&mut self, regions: &BTreeSet<RegionId>) -> Barrier {
        let synced = self.log.commit(true);
        // A region whose records are all durable can open although the log has stopped.
        let is_affected = self.log.unsynced_regions().any(|it| regions.contains(&it));
        let result = if is_affected { synced.clone() } else { Ok(()) };
        Barrier::Reached { progress: self.end_batch(synced), result }
    }

    fn close(&mut self) -> Barrier {
        let result = self.log.close();
        Barrier::Reached { progress: self.end_batch(result.clone()), result }
    }

    fn discard_up_to(&mut self, region: RegionId, sequence: u64) {
        self.log.discard_up_to(region, sequence);
        // That may have made spare files, which a later tick must drop.
        self.quiet_ticks = self.quiet_ticks.min(1);
    }

    fn note_catalog(&mut self, version: u64) {
        self.log.note_catalog(version);
    }

    fn contents(&self) -> &impl LogContents {
        &self.log
    }
}
