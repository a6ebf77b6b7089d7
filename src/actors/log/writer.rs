//! The log writer: everything about writing the log that does not depend on its back end.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message};

use super::backend::{Barrier, LogBackend, Progress};
use super::inbox::Inbox;
use super::{Append, ToLog};
use crate::actors::life::Life;
use crate::actors::mailbox::{Post, Posted};
use crate::actors::node::{CatalogCache, LogStatus, Membership, OnlineRegions};
use crate::actors::region::{Region, ToRegion};
use crate::actors::{Reply, answer};
use crate::config::Config;
use crate::model::ids::{RegionId, ServerId};
use crate::model::{Error, Result};
use crate::storage::log::{LogContents, LogExtent};

/// The parts of the server that the log writer uses.
#[derive(Clone)]
pub struct WriterServices {
    pub config: Arc<Config>,
    pub catalog: Arc<CatalogCache>,
    pub membership: Arc<Membership>,
    pub regions: Arc<OnlineRegions>,
    pub status: Arc<LogStatus>,
}

impl WriterServices {
    fn request_flushes(&self, regions: BTreeSet<RegionId>) {
        for region in regions.into_iter().filter_map(|id| self.regions.get(id).ok()) {
            region.address.post(ToRegion::FlushIfIdle);
        }
    }
}

/// Who waits for an entry of the back end's queue to become durable.
enum Waiter {
    /// A region, for its record with this sequence number.
    Region(Addr<Region>, u64),
    Drain(BTreeSet<RegionId>, Reply<LogExtent>),
    Close(Reply<()>),
}

/// The writer's message to itself that a group commit is complete.
struct Commit;

impl Message for Commit {
    type Result = ();
}

pub struct LogWriter<B: LogBackend> {
    backend: B,
    inbox: Inbox,
    services: WriterServices,
    /// One for each entry that is not yet durable, oldest first.
    waiters: VecDeque<Waiter>,
    /// Whether a `Commit` is on its way. With two, the actor might never pause for its tick.
    is_commit_scheduled: bool,
    /// Why the log has stopped, while that lasts.
    failure: Option<Error>,
    _life: Arc<Life>,
}

impl<B: LogBackend> LogWriter<B> {
    pub fn new(backend: B, inbox: Inbox, services: WriterServices, life: Arc<Life>) -> Self {
        services.status.failure.store(None);
        Self {
            backend,
            inbox,
            services,
            waiters: VecDeque::new(),
            is_commit_scheduled: false,
            failure: None,
            _life: life,
        }
    }

    fn empty_inbox(&mut self, context: &mut Context<Self>) {
        for Append { region, sequence, payload, durability, sender } in self.inbox.take() {
            if let Some(error) = &self.failure {
                sender.post(ToRegion::LogStopped(error.clone()));
            }
            self.backend.append(region, sequence, payload, durability);
            self.add_waiter(Waiter::Region(sender, sequence), context);
        }
    }

    fn add_waiter(&mut self, waiter: Waiter, context: &mut Context<Self>) {
        self.waiters.push_back(waiter);
        if !std::mem::replace(&mut self.is_commit_scheduled, true) {
            // This runs once the mailbox is empty, so all that is in it joins the commit.
            context.notify(Commit);
        }
    }

    fn commit(&mut self, context: &mut Context<Self>) {
        if self.failure.is_none() {
            let progress = self.call_backend(context, B::commit);
            self.apply(progress, context);
        }
    }

    fn drain(
        &mut self,
        regions: BTreeSet<RegionId>,
        reply: Reply<LogExtent>,
        context: &mut Context<Self>,
    ) {
        match self.backend.drain(&regions) {
            Barrier::Reached { progress, result } => {
                self.apply(progress, context);
                answer(reply, result.map(|()| self.backend.contents().extent(&regions)));
            }
            Barrier::Queued => self.add_waiter(Waiter::Drain(regions, reply), context),
        }
    }

    fn close(&mut self, reply: Reply<()>, context: &mut Context<Self>) {
        match self.backend.close() {
            Barrier::Reached { progress, result } => {
                self.apply(progress, context);
                self.finish_closing(reply, result, context);
            }
            Barrier::Queued => self.add_waiter(Waiter::Close(reply), context),
        }
    }

    fn finish_closing(
        &mut self,
        reply: Reply<()>,
        result: Result<()>,
        context: &mut Context<Self>,
    ) {
        self.backend.closed();
        answer(reply, result);
        context.stop();
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        let progress = self.call_backend(context, B::tick);
        self.apply(progress, context);
        let WriterServices { config, status, .. } = &self.services;
        status.unflushed_bytes.store(self.backend.contents().bytes(), Ordering::Relaxed);
        self.services
            .request_flushes(self.backend.contents().regions_to_flush(config.most_log_bytes()));
    }

    fn call_backend<T>(
        &mut self,
        context: &mut Context<Self>,
        call: impl FnOnce(&mut B, &mut WriterContext<'_, B>) -> T,
    ) -> T {
        call(&mut self.backend, &mut WriterContext { services: &self.services, context })
    }

    fn apply(&mut self, progress: Progress, context: &mut Context<Self>) {
        match progress {
            Progress::Unchanged => {}
            Progress::Durable(entries) => {
                self.resume_writes();
                self.acknowledge(entries, context);
            }
            Progress::Stopped(error) => self.refuse_writes(error),
            Progress::Lost(error) => self.services.membership.give_up(error),
        }
    }

    fn acknowledge(&mut self, entries: usize, context: &mut Context<Self>) {
        for _ in 0..entries {
            match self.waiters.pop_front().expect("each entry has a waiter") {
                Waiter::Region(region, sequence) => region.post(ToRegion::Logged(sequence)),
                Waiter::Drain(regions, reply) => {
                    answer(reply, Ok(self.backend.contents().extent(&regions)))
                }
                Waiter::Close(reply) => return self.finish_closing(reply, Ok(()), context),
            }
        }
    }

    fn refuse_writes(&mut self, error: Error) {
        self.services.status.failure.store(Some(Arc::new(error.clone())));
        if self.failure.replace(error.clone()).is_none() {
            tracing::error!(%error, "the log has stopped, and writes are refused");
        }
        for waiter in &self.waiters {
            if let Waiter::Region(region, _) = waiter {
                region.post(ToRegion::LogStopped(error.clone()));
            }
        }
    }

    fn resume_writes(&mut self) {
        if self.failure.take().is_some() {
            tracing::warn!("the log has resumed");
            self.services.status.failure.store(None);
        }
    }
}

impl<B: LogBackend> Actor for LogWriter<B> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.services.config.tick, Self::tick);
        self.call_backend(context, B::start);
    }
}

impl<B: LogBackend> Drop for LogWriter<B> {
    fn drop(&mut self) {
        let WriterServices { membership, regions, status, .. } = &self.services;
        let error = Error::Unavailable("the log writer has stopped".into());
        if B::IS_RESTARTABLE {
            // No region may wait for a writer that has panicked, not even to close.
            status.failure.store(Some(Arc::new(error)));
            regions.all().iter().for_each(|region| region.address.post(ToRegion::Abandon));
        } else if std::thread::panicking() || !membership.is_leaving() {
            membership.give_up(error);
        }
    }
}

impl<B: LogBackend> Handler<Commit> for LogWriter<B> {
    type Result = ();

    fn handle(&mut self, _: Commit, context: &mut Context<Self>) {
        self.empty_inbox(context);
        self.is_commit_scheduled = false;
        self.commit(context);
    }
}

impl<B: LogBackend> Handler<Posted<ToLog>> for LogWriter<B> {
    type Result = ();

    fn handle(&mut self, posted: Posted<ToLog>, context: &mut Context<Self>) {
        drop(posted.waiting);
        self.empty_inbox(context);
        match posted.message {
            ToLog::Appended => {}
            ToLog::DiscardUpTo(region, sequence) => self.backend.discard_up_to(region, sequence),
            ToLog::Regions(reply) => {
                self.backend.note_catalog(self.services.catalog.load().version);
                answer(reply, Ok(self.backend.contents().regions()));
            }
            ToLog::Drain(regions, reply) => self.drain(regions, reply, context),
            ToLog::Close(reply) => self.close(reply, context),
        }
    }
}

/// What a back end can ask of its writer.
pub struct WriterContext<'a, B: LogBackend> {
    services: &'a WriterServices,
    context: &'a mut Context<LogWriter<B>>,
}

impl<B: LogBackend> WriterContext<'_, B> {
    /// Runs `work` while the writer goes on, and then gives its output to the back end.
    pub fn spawn<T: 'static>(
        &mut self,
        work: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut B, T, &mut WriterContext<'_, B>) -> Progress + 'static,
    ) {
        let work = actix::fut::wrap_future::<_, LogWriter<B>>(work);
        self.context.spawn(work.map(|output, writer, context| {
            let progress = writer.call_backend(context, |backend, it| then(backend, output, it));
            // A write that has finished makes room for another.
            let has_room = matches!(progress, Progress::Durable(_));
            writer.apply(progress, context);
            if has_room && context.state().alive() {
                writer.commit(context);
            }
        }));
    }

    pub fn repeat_every(&mut self, period: Duration, work: fn(&mut B, &mut WriterContext<'_, B>)) {
        self.context
            .run_interval(period, move |writer, context| writer.call_backend(context, work));
    }

    /// Asks these regions to flush, so that the log can shrink before the next tick.
    pub fn request_flushes(&self, regions: BTreeSet<RegionId>) {
        self.services.request_flushes(regions);
    }

    /// Whether the catalog that the server goes by lists it as a member.
    pub fn is_enrolled(&self, server: ServerId) -> bool {
        self.services.catalog.load().is_enrolled(server)
    }

    /// The version of the catalog that the server goes by.
    pub fn catalog_version(&self) -> u64 {
        self.services.catalog.load().version
    }
}
