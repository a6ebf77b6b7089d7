//! What both back ends of a cluster's node do besides writing records: they store watermarks, delete
//! the parts that are no longer needed, and give up when storage stays away.

use std::time::Duration;

use super::backend::{LogBackend, Progress};
use super::object_watermarks::ObjectWatermarks;
use super::pacing::Budget;
use super::writer::WriterContext;
use crate::actors::off_thread;
use crate::config::Config;
use crate::model::Error;
use crate::storage::Engine;
use crate::storage::disk::DiskExt;
use crate::storage::log::watermark::Watermark;

/// On HDFS a watermark takes six calls to the name node and a new block, which is more work than
/// hundreds of appends. So a log that is written to all the time stores only every eighth.
const MOST_SKIPPED_WATERMARKS: u32 = 7;

/// Finds the upkeep in its back end again, once work that it has spawned is done.
type Find<B> = fn(&mut B) -> &mut Upkeep;

pub struct Upkeep {
    engine: Engine,
    watermark_period: Duration,
    /// How long the log may make no progress before it counts as lost.
    timeout: Duration,
    /// The uptime since which entries have been waiting and none has become durable.
    waiting_since: Option<Duration>,
    last_failure: Option<Error>,
    /// The parts that are no longer needed, and wait to be deleted.
    garbage: Vec<String>,
    is_deleting: bool,
    watermarks: ObjectWatermarks,
}

impl Upkeep {
    pub fn new(config: &Config, engine: &Engine) -> Self {
        // A little under a tick, so that with storage's latency the watermark lags by less than that.
        let shortest_period = config.tick * 3 / 4;
        let most_skips = engine.disk.appendable().map_or(0, |_| MOST_SKIPPED_WATERMARKS);
        Self {
            engine: engine.clone(),
            watermark_period: shortest_period.max(Budget::new(config, engine).watermark_interval()),
            timeout: config.storage_timeout(),
            waiting_since: None,
            last_failure: None,
            garbage: Vec::new(),
            is_deleting: false,
            watermarks: ObjectWatermarks::new(most_skips),
        }
    }

    pub fn start_waiting(&mut self) {
        self.waiting_since.get_or_insert_with(|| self.engine.clock.uptime());
    }

    /// Takes note of a write that has succeeded, and has made this many entries durable.
    pub fn note_progress(&mut self, entries: usize, is_idle: bool) {
        if entries > 0 {
            self.watermarks.note_write();
        }
        if is_idle || entries > 0 {
            self.waiting_since = (!is_idle).then(|| self.engine.clock.uptime());
            self.last_failure = None;
        }
    }

    pub fn note_failure(&mut self, error: Error) {
        if self.last_failure.replace(error.clone()).is_none() {
            tracing::warn!(%error, "a write to the log has failed, and is repeated");
        }
    }

    pub fn check_timeout(&self) -> Progress {
        let waited = self.waiting_since.map(|it| self.engine.clock.uptime().saturating_sub(it));
        if waited.is_none_or(|waited| waited <= self.timeout) {
            return Progress::Unchanged;
        }
        let cause =
            self.last_failure.as_ref().map_or("it does not answer".into(), Error::to_string);
        Progress::Lost(Error::Unavailable(format!("the log cannot be written: {cause}")))
    }

    pub fn add_garbage(&mut self, names: impl IntoIterator<Item = String>) {
        self.garbage.extend(names);
    }

    pub fn delete_garbage<B: LogBackend>(
        &mut self,
        writer: &mut WriterContext<'_, B>,
        find: Find<B>,
    ) {
        if self.garbage.is_empty() || std::mem::replace(&mut self.is_deleting, true) {
            return;
        }
        let (disk, names) = (self.engine.log_disk.clone(), std::mem::take(&mut self.garbage));
        let deleting =
            off_thread(move || Ok(if disk.discard_all(&names) { Vec::new() } else { names }));
        writer.spawn(deleting, move |backend, left, _| {
            find(backend).is_deleting = false;
            find(backend).garbage.extend(left.unwrap_or_default());
            Progress::Unchanged
        });
    }

    /// Deletes the garbage on this thread, for a writer that is about to stop.
    pub fn delete_garbage_now(&mut self) {
        self.engine.log_disk.discard_all(&std::mem::take(&mut self.garbage));
    }

    pub fn stored_watermark(&self) -> &Watermark {
        self.watermarks.stored()
    }

    pub fn watermark_period(&self) -> Duration {
        self.watermark_period
    }

    /// Stores how far the log has got, if that has changed.
    pub fn store_watermark<B: LogBackend>(
        &mut self,
        mut watermark: Watermark,
        writer: &mut WriterContext<'_, B>,
        find: Find<B>,
    ) {
        // No watermark is stored until the catalog lists this server. Otherwise the master would find
        // the log by it, and delete it as that of a dead server.
        if !writer.is_enrolled(self.engine.server) {
            return;
        }
        watermark.catalog = writer.catalog_version();
        let Some((watermark, earlier)) = self.watermarks.start_storing(watermark) else { return };
        let (disk, server) = (self.engine.disk.clone(), self.engine.server);
        let storing =
            off_thread(move || watermark.store(&*disk, server, &earlier).map(|()| watermark));
        writer.spawn(storing, move |backend, result, _| {
            find(backend).watermarks.finish_storing(result);
            Progress::Unchanged
        });
    }
}
