//! Writes a standalone server's log. It has a thread to itself and blocks it while it syncs;
//! whatever arrives meanwhile shares the next sync.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler};

use super::{Append, Inbox, ToLog, flush_holders};
use crate::actors::life::Life;
use crate::actors::mailbox::{Post, counted};
use crate::actors::region::{Region, ToRegion};
use crate::actors::{Node, answer};
use crate::meters::work::{LOG_SYNC_TIME, LOG_SYNCS, note_log_group};
use crate::model::{Durability, Error, Result};
use crate::runtime::time::Instant;
use crate::storage::log::Log;

/// Quiet ticks after which files are no longer kept for reuse.
const SPARE_TICKS: u32 = 10;

pub struct FileLogWriter {
    log: Log,
    inbox: Inbox,
    node: Arc<Node>,
    waiting: Vec<(Addr<Region>, u64)>,
    waiting_bytes: usize,
    must_sync: bool,
    /// Whether a `Commit` is on its way. With two, the actor might never pause for its tick.
    is_scheduled: bool,
    quiet_ticks: u32,
    file_closed_at: Duration,
    _life: Arc<Life>,
}

impl FileLogWriter {
    pub fn new(log: Log, inbox: Inbox, node: Arc<Node>, life: Arc<Life>) -> Self {
        node.log_status.failure.store(None);
        Self {
            log,
            inbox,
            waiting: Vec::new(),
            waiting_bytes: 0,
            must_sync: false,
            is_scheduled: false,
            quiet_ticks: 0,
            file_closed_at: node.engine.clock.uptime(),
            node,
            _life: life,
        }
    }

    fn has_stopped(&self) -> bool {
        self.node.log_status.failure.load().is_some()
    }

    fn append(&mut self, append: Append, context: &mut Context<Self>) {
        let Append { region, sequence, payload, durability, sender } = append;
        if !std::mem::replace(&mut self.is_scheduled, true) {
            // This runs once the mailbox is empty.
            context.notify(ToLog::Commit);
        }
        if let Some(error) = self.node.log_status.failure.load().as_deref() {
            sender.post(ToRegion::LogStopped(error.clone()));
        }
        self.waiting_bytes += payload.len();
        self.log.append(region, sequence, payload);
        self.waiting.push((sender, sequence));
        self.must_sync |= durability == Durability::FsyncWal;
        self.quiet_ticks = 0;
    }

    /// Runs a step that commits everything appended. If it fails, the log stops: nothing is
    /// acknowledged and no write is admitted until a later step succeeds.
    fn commit_by(&mut self, step: impl FnOnce(&mut Log) -> Result<()>) -> Result<()> {
        let result = step(&mut self.log);
        match &result {
            Ok(()) => {
                if self.has_stopped() {
                    tracing::warn!("the log has resumed");
                    self.node.log_status.failure.store(None);
                }
                self.must_sync = false;
                if !self.waiting.is_empty() {
                    note_log_group(self.waiting.len(), std::mem::take(&mut self.waiting_bytes));
                }
                for (region, sequence) in self.waiting.drain(..) {
                    region.post(ToRegion::Logged(sequence));
                }
            }
            Err(error) => {
                if self.node.log_status.failure.swap(Some(Arc::new(error.clone()))).is_none() {
                    tracing::error!(%error, "the log has stopped, and writes are refused");
                }
                self.log.drop_spares();
                for (region, _) in &self.waiting {
                    region.post(ToRegion::LogStopped(error.clone()));
                }
            }
        }
        result
    }

    fn tick(&mut self, _: &mut Context<Self>) {
        let uptime = self.node.engine.clock.uptime();
        let step: fn(&mut Log) -> Result<()> =
            if uptime - self.file_closed_at >= self.node.config.flush_age {
                // Under a trickle of writes, deleted data would stay in one file for ever.
                self.file_closed_at = uptime;
                Log::close
            } else if self.quiet_ticks > 0 {
                Log::settle
            } else {
                |log| log.commit(true).map(|()| log.update_watermark())
            };
        // `commit_by` has dealt with a failure.
        let _ = self.commit_by(step);
        self.quiet_ticks = self.quiet_ticks.saturating_add(1);
        if self.quiet_ticks == SPARE_TICKS {
            self.log.drop_spares();
        }

        self.node.log_status.unflushed_bytes.store(self.log.bytes(), Ordering::Relaxed);
        flush_holders(&self.node, self.log.holders_beyond(self.node.config.most_log_bytes()));
    }
}

impl Actor for FileLogWriter {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.node.config.tick, Self::tick);
    }
}

/// No region can wait for a writer that has panicked, not even to close.
impl Drop for FileLogWriter {
    fn drop(&mut self) {
        let error = Error::Unavailable("the log writer has stopped".into());
        self.node.log_status.failure.store(Some(Arc::new(error)));
        self.node.regions.all().iter().for_each(|it| it.address.post(ToRegion::Abandon));
    }
}

counted!(FileLogWriter, ToLog, LogWriter);

impl Handler<ToLog> for FileLogWriter {
    type Result = ();

    fn handle(&mut self, message: ToLog, context: &mut Context<Self>) {
        self.inbox.take().into_iter().for_each(|append| self.append(append, context));
        match message {
            ToLog::Appended => {}
            ToLog::Commit if self.has_stopped() => self.is_scheduled = false,
            ToLog::Commit => {
                self.is_scheduled = false;
                let sync = self.must_sync;
                let _ = self.commit_by(|log| {
                    let started = Instant::now();
                    log.commit(sync)?;
                    if sync {
                        LOG_SYNCS.add(1);
                        LOG_SYNC_TIME.record_time(started.elapsed());
                    }
                    Ok(())
                });
            }
            ToLog::Release(region, sequence) => {
                self.log.release(region, sequence);
                self.quiet_ticks = self.quiet_ticks.min(1);
            }
            ToLog::Regions(reply) => {
                self.log.note_catalog(self.node.catalog.load().version);
                answer(reply, Ok(self.log.regions()));
            }
            ToLog::Drain(regions, reply) => {
                let synced = self.commit_by(|log| log.commit(true));
                // A region whose records are all durable can open although the log has stopped.
                let is_involved = self.log.unsynced_regions().any(|it| regions.contains(&it));
                let synced = if is_involved { synced } else { Ok(()) };
                answer(reply, synced.map(|()| self.log.extent(&regions)));
            }
            ToLog::Close(reply) => {
                answer(reply, self.commit_by(Log::close));
                context.stop();
            }
        }
    }
}
