//! Writes the log of a cluster's node. A creation that fails is repeated; if the log is sealed or
//! makes no progress, the node gives up its membership.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, WrapFuture,
};

use super::{Append, Inbox, ToLog, flush_holders};
use crate::actors::life::Life;
use crate::actors::mailbox::{Post, counted};
use crate::actors::region::{Region, ToRegion};
use crate::actors::{Node, Reply, answer, off_thread};
use crate::meters::work::{LOG_SYNC_TIME, LOG_SYNCS, note_log_group};
use crate::model::Error;
use crate::model::ids::RegionId;
use crate::runtime::time::Instant;
use crate::storage::disk::DiskExt;
use crate::storage::log::watermark::Watermark;
use crate::storage::log::{Creation, LogExtent, ObjectLog};

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Objects between two looks at whether there are too many.
const CROWD_CHECK: u64 = 64;

enum Waiter {
    Region(Addr<Region>, u64),
    Drain(BTreeSet<RegionId>, Reply<LogExtent>),
    Close(Reply<()>),
}

#[derive(Default)]
struct Watermarks {
    /// The last that is known to be stored.
    stored: Watermark,
    /// The serial numbers of those that may be in storage, oldest first.
    serials: Vec<u64>,
    is_storing: bool,
}

pub struct ObjectLogWriter {
    log: ObjectLog<Waiter>,
    inbox: Inbox,
    node: Arc<Node>,
    is_scheduled: bool,
    /// The uptime since which it has waited for storage in vain.
    waiting_since: Option<Duration>,
    last_failure: Option<Error>,
    /// Flushed objects that wait their turn to be deleted.
    garbage: Vec<String>,
    is_deleting: bool,
    watermarks: Watermarks,
    _life: Arc<Life>,
}

impl ObjectLogWriter {
    pub fn new(inbox: Inbox, node: Arc<Node>, life: Arc<Life>) -> Self {
        Self {
            log: ObjectLog::begun(node.engine.server),
            inbox,
            node,
            is_scheduled: false,
            waiting_since: None,
            last_failure: None,
            garbage: Vec::new(),
            is_deleting: false,
            watermarks: Watermarks::default(),
            _life: life,
        }
    }

    fn append(
        &mut self,
        record: Option<(RegionId, u64, Vec<u8>)>,
        waiter: Waiter,
        context: &mut Context<Self>,
    ) {
        self.log.append(record, waiter);
        if !std::mem::replace(&mut self.is_scheduled, true) {
            // This runs once the mailbox is empty.
            context.notify(ToLog::Commit);
        }
    }

    fn commit(&mut self, context: &mut Context<Self>) {
        while let Some(creation) = self.log.next_creation() {
            LOG_SYNCS.add(1);
            note_log_group(creation.records, creation.size());
            if creation.number.is_multiple_of(CROWD_CHECK) && self.log.is_crowded() {
                flush_holders(&self.node, self.log.holders_beyond(u64::MAX));
            }
            self.create(creation, context);
        }
    }

    fn create(&mut self, creation: Creation, context: &mut Context<Self>) {
        self.waiting_since.get_or_insert_with(|| self.node.engine.clock.uptime());
        let (disk, attempted) = (self.node.engine.log_disk.clone(), creation.clone());
        let creating = off_thread(move || {
            let started = Instant::now();
            let attempt = attempted.attempt(&*disk);
            LOG_SYNC_TIME.record_time(started.elapsed());
            attempt
        });
        let creating = creating.into_actor(self);
        context.spawn(creating.map(|result, writer, context| match result {
            Ok(()) => writer.created(creation.number, context),
            Err(sealed @ Error::Superseded(_)) => writer.node.membership.give_up(sealed),
            Err(error) => {
                if writer.last_failure.replace(error.clone()).is_none() {
                    tracing::warn!(%error, "writes wait for the log");
                }
                let pause = RETRY_AFTER.min(writer.node.config.tick);
                context.run_later(pause, |writer, context| writer.create(creation, context));
            }
        }));
    }

    fn created(&mut self, number: u64, context: &mut Context<Self>) {
        let waiters = self.log.created(number);
        self.garbage.extend(self.log.take_garbage());
        if self.log.is_idle() || !waiters.is_empty() {
            self.waiting_since = (!self.log.is_idle()).then(|| self.node.engine.clock.uptime());
            self.last_failure = None;
        }
        for waiter in waiters {
            match waiter {
                Waiter::Region(region, sequence) => region.post(ToRegion::Logged(sequence)),
                Waiter::Drain(regions, reply) => answer(reply, Ok(self.log.extent(&regions))),
                Waiter::Close(reply) => {
                    self.node.engine.log_disk.discard_all(&self.garbage);
                    answer(reply, Ok(()));
                    return context.stop();
                }
            }
        }
        self.commit(context);
    }

    fn delete_garbage(&mut self, context: &mut Context<Self>) {
        if self.garbage.is_empty() || std::mem::replace(&mut self.is_deleting, true) {
            return;
        }
        let (disk, names) = (self.node.engine.log_disk.clone(), std::mem::take(&mut self.garbage));
        let deleting =
            off_thread(move || Ok(if disk.discard_all(&names) { Vec::new() } else { names }));
        context.spawn(deleting.into_actor(self).map(|left, writer, _| {
            writer.is_deleting = false;
            writer.garbage.extend(left.unwrap_or_default());
        }));
    }

    /// Stores how far the log has got, if that has changed.
    fn store_watermark(&mut self, context: &mut Context<Self>) {
        let (Watermarks { stored, serials, is_storing }, mut watermark) =
            (&mut self.watermarks, self.log.watermark());
        (watermark.serial, watermark.catalog) = (stored.serial, self.node.catalog.load().version);
        if watermark == *stored || std::mem::replace(is_storing, true) {
            return;
        }
        let (engine, earlier) = (self.node.engine.clone(), serials.clone());
        watermark.serial = serials.last().map_or(1, |last| last + 1);
        serials.push(watermark.serial);
        let storing = off_thread(move || {
            watermark.store(&*engine.disk, engine.server, &earlier).map(|()| watermark)
        });
        context.spawn(storing.into_actor(self).map(|stored, writer, _| {
            let watermarks = &mut writer.watermarks;
            watermarks.is_storing = false;
            match stored {
                Ok(stored) => {
                    (watermarks.serials, watermarks.stored) = (vec![stored.serial], stored)
                }
                Err(error) => tracing::warn!(%error, "the log's watermark cannot be written"),
            }
        }));
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        let Node { config, engine, .. } = &*self.node;
        let waited = self.waiting_since.map(|since| engine.clock.uptime().saturating_sub(since));
        if waited > Some(config.storage_patience()) {
            let cause =
                self.last_failure.as_ref().map_or("it does not answer".into(), Error::to_string);
            self.node
                .membership
                .give_up(Error::Unavailable(format!("the log cannot be written: {cause}")));
        }
        self.node.log_status.unflushed_bytes.store(self.log.bytes(), Ordering::Relaxed);
        flush_holders(&self.node, self.log.holders_beyond(config.most_log_bytes()));
        if let Some(mark) = self.log.next_mark() {
            self.create(mark, context);
        }
        self.delete_garbage(context);
    }
}

impl Actor for ObjectLogWriter {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.node.config.tick, Self::tick);
        // A little under a tick, so that with storage's latency it lags by less than a second.
        context.run_interval(self.node.config.tick * 3 / 4, Self::store_watermark);
    }
}

/// A log belongs to one start, so there is no going on without its writer.
impl Drop for ObjectLogWriter {
    fn drop(&mut self) {
        if std::thread::panicking() || !self.node.membership.is_leaving() {
            self.node.membership.give_up(Error::Unavailable("the log writer has stopped".into()));
        }
    }
}

counted!(ObjectLogWriter, ToLog, LogWriter);

impl Handler<ToLog> for ObjectLogWriter {
    type Result = ();

    fn handle(&mut self, message: ToLog, context: &mut Context<Self>) {
        for Append { region, sequence, payload, sender, .. } in self.inbox.take() {
            let waiter = Waiter::Region(sender, sequence);
            self.append(Some((region, sequence, payload)), waiter, context);
        }
        match message {
            ToLog::Appended => {}
            ToLog::Commit => {
                self.is_scheduled = false;
                self.commit(context);
            }
            ToLog::Release(region, sequence) => self.log.release(region, sequence),
            ToLog::Regions(reply) => answer(reply, Ok(self.log.regions())),
            ToLog::Drain(regions, reply) if self.log.regions().is_disjoint(&regions) => {
                answer(reply, Ok(self.log.extent(&regions)));
            }
            ToLog::Drain(regions, reply) => {
                self.append(None, Waiter::Drain(regions, reply), context)
            }
            ToLog::Close(reply) => self.append(None, Waiter::Close(reply), context),
        }
    }
}
