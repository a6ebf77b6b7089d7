//! The actor for one key range of one table. If it panics, its server opens it again from storage.
//!
//! [`Region`] dispatches messages, and sets the order of the steps that span its parts. Each part has
//! one job:
//!
//! | Part | Job |
//! |---|---|
//! | [`RegionPipeline`] | Orders the writes. It is plain storage code, and [`driver`] does its waiting for it |
//! | [`Publisher`] | Publishes the view that reads use |
//! | [`Stores`] | Talks to the actor of each family, which decides when to flush and what to compact |
//! | [`Flushes`] | Turns frozen memstores into files |
//! | [`Commits`] | Keeps the manifest, and stores its changes |
//! | [`BulkLoads`] | Takes the parts of bulk loads, and attaches them |
//! | [`Purger`] | Has everything compacted when tombstones slow the reads |
//! | [`HookLoader`], [`WriteHooks`] | Load the coprocessors, and take writes to them |
//! | [`Closing`] | Finishes the writes under way, and has the last flush made |
//!
//! No part waits. It starts work that takes time, and the result comes back here as an [`Event`].

mod closing;
mod commits;
mod driver;
mod flushes;
mod hook_loader;
mod loads;
mod messages;
mod publisher;
mod purge;
mod requests;
mod services;
mod stores;
mod write_hooks;

use std::sync::Arc;

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
pub use closing::{Closed, Purpose};
use closing::{Closing, Unflushed};
use commits::Commits;
pub use commits::Replacement;
use driver::RegionDriver;
use flushes::Flushes;
use futures::FutureExt;
use hook_loader::HookLoader;
use loads::{BulkLoads, LoadTarget};
pub use messages::ToRegion;
use messages::{Event, spawn};
use publisher::Publisher;
use purge::Purger;
use requests::{PendingReply, RegionPipeline};
pub use requests::{Traced, WriteBatch};
pub use services::RegionServices;
use stores::Stores;
use write_hooks::WriteHooks;

use super::coprocessor_host::Hooks;
use super::life::Life;
use super::log::{LogAddress, ToLog};
use super::mailbox::{Post, counted};
use super::node::{BlockingReads, LogStatus, Membership, not_serving};
use super::store::ToStore;
use super::tick::TickGuard;
use super::{Reply, answer};
use crate::coprocessor::chain::{RegionEvent, log_hook_failure};
use crate::model::{Error, Result};
use crate::runtime;
use crate::storage::Engine;
use crate::storage::manifest::Manifest;
use crate::storage::recovery::Recovered;
use crate::storage::write::pipeline::{HookReturn, Observed, Turn};

pub struct Region {
    pipeline: RegionPipeline,
    /// Whether a call of `advance` is on its way.
    is_scheduled: bool,
    publisher: Publisher,
    stores: Stores,
    purger: Purger,
    /// `None` if the table has neither coprocessors nor indexes.
    hook_loader: Option<HookLoader>,
    write_hooks: WriteHooks,
    closing: Closing,
    loads: BulkLoads,
    flushes: Flushes,
    commits: Commits,

    engine: Engine,
    log: LogAddress,
    log_status: Arc<LogStatus>,
    blocking_reads: Arc<BlockingReads>,
    membership: Arc<Membership>,
    /// The requests a second from which the region counts as busy.
    split_load: u64,
    /// The last field, so that the server learns of the region's end only once the rest is gone.
    life: Arc<Life>,
}

impl Region {
    pub fn new(
        recovered: Recovered,
        services: Arc<RegionServices>,
        log: LogAddress,
        life: Arc<Life>,
        context: &mut Context<Self>,
    ) -> Self {
        let Recovered { spec, manifest, state, .. } = recovered;
        let RegionServices { config, engine, .. } = &*services;
        let attachment = services.coprocessors.attach(&spec);
        let needs_hooks = attachment.is_some();
        let first = services.online_region(&spec, &manifest, &state, context.address());
        // A flush lets the logs of earlier owners go, and files that the region has no use for.
        let holds_others_data = !first.inherited_logs.is_empty() || manifest.has_idle_references;
        let is_dirty = holds_others_data || state.sequence > manifest.flush_point.sequence;
        // A region that its coprocessors keep closed is never asked to flush.
        if holds_others_data || (is_dirty && needs_hooks) {
            context.notify(ToRegion::FlushIfIdle);
        }
        let mut pipeline = services.pipeline(&first, state);
        if is_dirty {
            pipeline.mark_dirty();
        }
        let (admission, threads) = (services.part_admission.clone(), services.part_threads.clone());
        Self {
            pipeline,
            is_scheduled: false,
            stores: services.start_stores(&first, &manifest.names, needs_hooks, &life),
            publisher: Publisher::new(first, services.regions.clone(), needs_hooks),
            purger: Purger::new(config, &spec.table),
            hook_loader: attachment.map(|attachment| HookLoader::new(attachment, config.tick)),
            write_hooks: WriteHooks::default(),
            closing: Closing::NotBegun,
            loads: BulkLoads::new(admission, threads, life.clone()),
            flushes: Flushes::new(services.flushers.clone(), life.clone()),
            commits: Commits::new(manifest, spec, services.manifest_writer.clone(), life.clone()),
            engine: engine.clone(),
            log,
            log_status: services.log_status.clone(),
            blocking_reads: services.blocking_reads.clone(),
            membership: services.membership.clone(),
            split_load: config.split_load,
            life,
        }
    }

    fn handle_event(&mut self, event: Event, context: &mut Context<Self>) {
        match event {
            Event::NextTurn => self.advance_as_scheduled(context),
            Event::MillisecondPassed(row) => {
                self.pipeline.millisecond_passed(&row);
                self.advance(context);
            }
            Event::FetchFinished(write, fetched) => {
                let (pipeline, mut driver) = self.pipeline_and_driver(context);
                pipeline.fetch_finished(write, fetched, &mut driver);
                self.advance(context);
            }
            Event::ColdReadFinished(write, evaluated) => {
                let (pipeline, mut driver) = self.pipeline_and_driver(context);
                pipeline.cold_read_finished(write, evaluated, &mut driver);
                self.advance(context);
            }
            Event::WriteHooksReturned(batch, verdicts) => {
                let (pipeline, mut driver) = self.pipeline_and_driver(context);
                for (index, verdict) in verdicts {
                    if let Some(returned) = driver.write_hooks.take_back(batch, index, verdict) {
                        pipeline.hook_returned(returned, &mut driver);
                    }
                }
                self.advance(context);
            }
            Event::WriteHooksEnded(batch) => {
                let lost = self.write_hooks.end_batch(batch, &self.not_serving());
                self.turn_away(lost, context);
                self.advance(context);
            }
            Event::HooksLoaded(Ok(hooks)) => self.serve_with_hooks(hooks),
            Event::HooksLoaded(Err(error)) => self.stay_closed(error, context),
            Event::TickWhileClosed => {
                self.tick(None, context);
                if let Some(loader) = &self.hook_loader {
                    loader.tick(self.engine.clock.uptime(), self.closing.has_begun(), context);
                }
            }
            Event::BeforeFlushReturned => {
                self.flushes.before_flush_returned();
                self.advance_files(context);
            }
            Event::FlushWritten(results) => {
                if let Err(error) = self.flushes.files_written(results, &mut self.commits, context)
                {
                    self.report_file_failure(error);
                }
                // The commit starts only after this message has been handled.
                if self.commits.names_no_log() && !self.engine.own_logs().is_empty() {
                    self.publisher.publish(|region| region.may_be_released = true);
                }
            }
            Event::CommitEnded(Ok(manifest)) => self.committed(manifest, context),
            Event::CommitEnded(Err(error)) => {
                self.commits.failed();
                self.loads.parts.note_failed_commit(&error);
                self.report_file_failure(error);
            }
            Event::Load(event) => {
                let (loads, target) = self.loads_and_target(context);
                loads.handle_event(event, target);
            }
            Event::BeforeCloseReturned(purpose, reply) => {
                self.begin_closing(purpose, reply, context)
            }
            Event::LastFlushEnded(flushed, reply) => self.end_closing(flushed, reply, context),
        }
    }

    fn tick(&mut self, guard: Option<TickGuard>, context: &mut Context<Self>) {
        self.pipeline.tick();
        let uptime = self.engine.clock.uptime();
        self.loads.parts.sweep(uptime);
        self.publisher.current().heat.measure(uptime, self.split_load);
        self.advance_files(context);
        if self.pipeline.dirty_for().is_some() {
            self.commits.prune_predecessors();
        }
        self.purge_if_due();
        self.stores.review(&self.pipeline, guard);
    }

    fn not_serving(&self) -> Error {
        not_serving(self.publisher.spec().id)
    }

    // Writes

    fn pipeline_and_driver<'a>(
        &'a mut self,
        context: &'a mut Context<Self>,
    ) -> (&'a mut RegionPipeline, RegionDriver<'a>) {
        let driver = RegionDriver {
            region: self.publisher.current(),
            log: &self.log,
            blocking_reads: &self.blocking_reads,
            write_hooks: &mut self.write_hooks,
            load_parts: &mut self.loads.parts,
            context,
        };
        (&mut self.pipeline, driver)
    }

    fn check_accepting(&self) -> Result<()> {
        if self.closing.has_begun() || self.commits.is_release_in_doubt() {
            return Err(self.not_serving());
        }
        self.loads.parts.check_unpaused()?;
        self.log_status.failure.load().as_deref().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Has `advance` called once the mailbox is empty, so that what is in it makes one group.
    fn schedule(&mut self, context: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_scheduled, true) {
            context.notify(ToRegion::Advance);
        }
    }

    fn advance_as_scheduled(&mut self, context: &mut Context<Self>) {
        self.is_scheduled = false;
        self.advance(context);
    }

    /// Lets the pipeline do all that it can now, and then those who wait for its writes.
    fn advance(&mut self, context: &mut Context<Self>) {
        let (pipeline, mut driver) = self.pipeline_and_driver(context);
        if pipeline.order_ready(&mut driver) == Turn::Yielded
            && !std::mem::replace(&mut self.is_scheduled, true)
        {
            spawn(context, tokio::task::yield_now().map(|()| Event::NextTurn));
        }
        // A region that closes waits for no hook and no index, which may be waiting for it.
        if self.closing.has_begun() {
            let recalled = self.write_hooks.recall(&self.not_serving(), context);
            self.turn_away(recalled, context);
        }
        if let Some(hooks) = self.publisher.hooks() {
            self.write_hooks.dispatch(hooks, self.pipeline.has_nested_writes(), context);
        }
        let (pipeline, mut driver) = self.pipeline_and_driver(context);
        pipeline.submit(&mut driver);

        self.stores.review_if_grown(&self.pipeline);
        let (loads, mut target) = self.loads_and_target(context);
        loads.attach_if_drained(&mut target);
        self.closing.flush_if_drained(&mut self.pipeline, &self.engine, context);
    }

    // Coprocessors

    fn turn_away(&mut self, failed: Vec<HookReturn>, context: &mut Context<Self>) {
        for returned in failed {
            let (pipeline, mut driver) = self.pipeline_and_driver(context);
            pipeline.hook_returned(returned, &mut driver);
            self.schedule(context);
        }
    }

    fn serve_with_hooks(&mut self, hooks: Hooks) {
        let (writes, log) = (hooks.chain.observes_writes, hooks.chain.observes_log);
        self.pipeline.set_observed(Observed { writes, log });
        self.stores.tell_all(|| ToStore::HooksLoaded(hooks.clone()));
        self.publisher.publish(|region| {
            region.view.filters = Some(hooks.chain.clone());
            region.hooks = Some(hooks.clone());
        });
        runtime::spawn_local(async move {
            log_hook_failure(hooks.announce(RegionEvent::AfterOpen).await)
        });
    }

    fn stay_closed(&mut self, error: Error, context: &mut Context<Self>) {
        let spec = self.publisher.spec();
        tracing::error!(table = &spec.table.name, region = spec.id, %error, "a region cannot open");
        if let Some(loader) = &mut self.hook_loader {
            loader.note_failure(&error, self.engine.clock.uptime(), context);
        }
        self.publisher.publish_failure(error);
    }

    // Flushes, commits and bulk loads

    fn request_flush(&mut self, reply: Reply<()>, context: &mut Context<Self>) {
        self.flushes.request(reply);
        self.flush_if_idle(context);
    }

    fn flush_if_idle(&mut self, context: &mut Context<Self>) {
        if self.flushes.is_running() {
            return;
        }
        let is_release = self.closing.is_releasing();
        let logs = if is_release { Vec::new() } else { self.engine.own_logs() };
        let Some(frozen) = self.pipeline.freeze(logs) else { return self.flushes.skip() };
        let active = self.pipeline.memstore().clone();
        self.publisher.publish(|region| region.view.memstores.insert(0, active));
        self.stores.note_new_memstore();
        self.flushes.start(frozen, is_release, self.publisher.hooks(), context);
        if self.flushes.is_due_to_write() {
            self.advance_files(context);
        }
    }

    /// Starts, or repeats, whichever steps of flushing and committing are due.
    fn advance_files(&mut self, context: &mut Context<Self>) {
        let (view, names) = (&self.publisher.current().view, &self.commits.manifest().names);
        self.flushes.write_if_due(view, names, context);
        self.commits.start_if_due(context);
    }

    /// Makes a manifest that is now durable the view, and starts what has waited for it.
    ///
    /// Only now may the frozen memstore and its log records go. Until the manifest was durable, the
    /// log was the only copy that a recovery would have found.
    fn committed(&mut self, manifest: Manifest, context: &mut Context<Self>) {
        let mut changes = self.commits.succeeded(&manifest);
        let has_flush = changes.has_flush;
        if has_flush && let Some(flush) = self.flushes.finish() {
            changes.replies.splice(..0, flush.replies);
            if flush.is_release {
                self.commits.note_released();
            }
        }
        self.stores.note_committed(&manifest.files);
        self.pipeline.note_files(&manifest.files);
        let flushed_to = manifest.flush_point.sequence;
        let replaced = self.publisher.publish(|region| {
            // A disk that takes a manifest may still have no room for the flush that it has failed.
            region.cannot_flush &= self.flushes.is_running();
            region.may_be_released &=
                manifest.flush_point.logs.is_empty() || self.commits.names_no_log();
            region.inherited_logs = manifest.inherited_logs(&self.engine);
            region.view.files = manifest.files;
            if has_flush {
                region.view.memstores.truncate(1);
            }
        });
        if has_flush {
            self.log.post(ToLog::DiscardUpTo(self.publisher.spec().id, flushed_to));
        }
        let hooks = self.publisher.hooks().filter(|_| has_flush);
        let after_flush = hooks.map(|hooks| hooks.announce_briefly(RegionEvent::AfterFlush));
        changes.clean_up_and_reply(replaced, after_flush);

        if self.flushes.is_requested() {
            self.flush_if_idle(context);
        } else {
            self.stores.review(&self.pipeline, None);
        }
        self.commits.start_if_due(context);
    }

    fn report_file_failure(&mut self, error: Error) {
        // A region that is closing may have been dropped, and its manifests deleted.
        if matches!(error, Error::Superseded(_)) && !self.closing.has_begun() {
            self.membership.give_up(error.clone());
        }
        if matches!(error, Error::Storage(_)) && !self.publisher.current().cannot_flush {
            self.publisher.publish(|region| region.cannot_flush = true);
        }
        let (table, region) = (&self.publisher.spec().table.name, self.publisher.spec().id);
        tracing::error!(table, region, %error, "a region cannot write its files");
        self.flushes.fail_requests(error);
    }

    fn purge_if_due(&self) {
        if !self.closing.has_begun() {
            self.purger.purge_if_due(self.publisher.current(), &self.stores);
        }
    }

    fn loads_and_target<'a>(
        &'a mut self,
        context: &'a mut Context<Self>,
    ) -> (&'a mut BulkLoads, LoadTarget<'a>) {
        let target = LoadTarget {
            region: self.publisher.current(),
            pipeline: &mut self.pipeline,
            commits: &mut self.commits,
            is_closing: self.closing.has_begun(),
            context,
        };
        (&mut self.loads, target)
    }

    // Closing

    fn unflushed(&self) -> Unflushed {
        let active = self.pipeline.weakest_durability();
        Unflushed {
            weakest: self.flushes.weakest_durability().map_or(active, |frozen| frozen.min(active)),
            awaits_log: self.pipeline.awaits_log(),
            log_failure: self.log_status.failure.load_full(),
        }
    }

    fn close(&mut self, purpose: Purpose, reply: Reply<Closed>, context: &mut Context<Self>) {
        let Some(hooks) = self.publisher.hooks() else {
            return self.begin_closing(purpose, reply, context);
        };
        let announcing = hooks.announce_briefly(RegionEvent::BeforeClose);
        spawn(context, announcing.map(move |()| Event::BeforeCloseReturned(purpose, reply)));
    }

    fn begin_closing(
        &mut self,
        purpose: Purpose,
        reply: Reply<Closed>,
        context: &mut Context<Self>,
    ) {
        self.closing = Closing::Draining(purpose, reply);
        self.advance(context);
        self.stop_draining_without_log(context);
    }

    /// A region that is closing does not wait for a log that has stopped.
    fn stop_draining_without_log(&mut self, context: &mut Context<Self>) {
        if let Some(error) = self.log_status.failure.load_full()
            && let Some(reply) = self.closing.stop_draining()
        {
            self.end_closing(Err(Error::clone(&error)), reply, context);
        }
    }

    fn end_closing(
        &mut self,
        flushed: Result<()>,
        reply: Reply<Closed>,
        context: &mut Context<Self>,
    ) {
        match flushed {
            Err(error) if self.closing.must_be_refused(&self.unflushed()) => {
                self.closing = Closing::NotBegun;
                let logs = self.engine.own_logs();
                self.flushes.withdraw_release(&logs);
                self.commits.withdraw_release(logs);
                self.advance_files(context);
                answer(reply, Ok(Closed::Refused(error)));
            }
            flushed => closing::stop(flushed, reply, self.publisher.hooks(), context),
        }
    }
}

impl Actor for Region {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.pipeline.tick();
        match &self.hook_loader {
            Some(loader) => loader.load(context),
            None => drop(self.publisher.publish(|_| {})),
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.publisher.withdraw(self.pipeline.take_locks());
        self.life.cancel();
        self.stores.tell_all(|| ToStore::Stop);
    }
}

counted!(Region, ToRegion, Region);

impl Handler<ToRegion> for Region {
    type Result = ();

    fn handle(&mut self, message: ToRegion, context: &mut Context<Self>) {
        match message {
            ToRegion::Write(batch) => {
                let table = &self.publisher.spec().table;
                if let Err(error) = self.check_accepting().and_then(|()| batch.check_origin(table))
                {
                    return answer(batch.reply, Err(error));
                }
                batch.add_to(&mut self.pipeline);
                self.schedule(context);
            }
            ToRegion::Lock { row, id, lease, reply } => {
                if let Err(error) = self.check_accepting() {
                    return answer(reply, Err(error));
                }
                self.pipeline.add_lock(row, id, lease, PendingReply::without_hooks(reply));
                self.schedule(context);
            }
            ToRegion::RenewLock { row, id, lease, reply } => {
                answer(reply, self.pipeline.renew_lock(&row, id, lease));
            }
            ToRegion::Unlock { row, id, reply } => {
                self.pipeline.unlock(&row, id);
                answer(reply, Ok(()));
            }
            ToRegion::Barrier(rows, reply) => {
                if let Err(error) = self.check_accepting().and(self.loads.parts.check_unheld(&rows))
                {
                    return answer(reply, Err(error));
                }
                self.pipeline.add_barrier(rows, PendingReply::without_hooks(reply));
                self.schedule(context);
            }
            ToRegion::Load(step, reply) => {
                let (loads, target) = self.loads_and_target(context);
                loads.handle_step(step, reply, target);
            }
            ToRegion::Advance => self.advance_as_scheduled(context),
            ToRegion::Logged(sequence) => {
                self.pipeline.logged(sequence);
                self.advance(context);
            }
            ToRegion::LogStopped(error) => {
                self.pipeline.log_stopped(&error);
                self.stop_draining_without_log(context);
            }
            ToRegion::Flush(reply) => self.request_flush(reply, context),
            ToRegion::FlushAsked(reply) => {
                self.flushes.note_next_observed();
                self.request_flush(reply, context);
            }
            ToRegion::FlushIfIdle => self.flush_if_idle(context),
            ToRegion::Compact { family, major, reply } => {
                self.stores.compact(&self.publisher.spec().table, family, major, reply);
            }
            ToRegion::Replace(replacement, reply) => {
                self.commits.add_compaction(replacement, reply, context);
            }
            ToRegion::StoreManifest(reply) => self.commits.request(reply, context),
            ToRegion::Stalled(family, is_stalled) => {
                let is_any_stalled = self.stores.note_stalled(family, is_stalled);
                self.publisher.publish(|region| region.is_stalled = is_any_stalled);
            }
            ToRegion::Ping(reply) => answer(reply, Ok(())),
            ToRegion::Tick(guard) => self.tick(Some(guard), context),
            ToRegion::PurgeIfDue => self.purge_if_due(),
            ToRegion::PrepareClose(purpose, reply) => match self.unflushed().foresee_close(purpose)
            {
                Some(result) => answer(reply, result),
                None => self.request_flush(reply, context),
            },
            ToRegion::Close(purpose, reply) => self.close(purpose, reply, context),
            ToRegion::Abandon => context.stop(),
        }
    }
}
