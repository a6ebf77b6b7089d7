//! The order of a region's writes. Each is judged against everything ordered before it, and the
//! region takes the next without waiting for the log.

use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};

use bytes::Bytes;

use super::groups::Submission;
use super::hooked::Traced;
use super::queue::{Job, Write, WriteBatch};
use super::{Region, ToRegion, locks};
use crate::actors::log::Append;
use crate::actors::node::not_serving;
use crate::actors::{Node, Reply, answer};
use crate::coprocessor::chain::is_overrun;
use crate::model::ids::NONCES;
use crate::model::{ActionResult, Durability, Error, Outcome, Result, Timestamp};
use crate::rpc::message::{Answer, LockId, Origin, RETRY_WINDOW};
use crate::storage::read::{Access, Halt};
use crate::storage::write::evaluate::{Effect, Moment, evaluate};
use crate::storage::write::ledger::{Contact, WriteId, fingerprint};

/// Work after which the region lets others use its thread, in bytes of mutations and reads.
const WORK_PER_TURN: usize = 1 << 20;
const WRITE_COST: usize = 1024;
/// A larger mutation is judged on another thread.
const LARGE_MUTATION: usize = 256 << 10;
/// Bytes of results after which the rest of a batch is deferred.
const MOST_RESULT_BYTES: usize = 8 << 20;

impl Region {
    pub(super) fn accept(&mut self, batch: WriteBatch, context: &mut Context<Self>) {
        if let Err(error) = self.check_accepting() {
            return answer(batch.reply, Err(error));
        }
        if self.spec.table.index_state.is_some() && batch.sender.origin != Origin::Index {
            let cause =
                format!("'{}' is an index, and changes only with its table", self.spec.table.name);
            return answer(batch.reply, Err(Error::Invalid(cause)));
        }
        let (sender, clock) = (batch.sender, &self.node.engine.clock);
        let Some(window) = RETRY_WINDOW.checked_sub(Duration::from_millis(sender.age_ms)) else {
            return answer(batch.reply, Err(too_old()));
        };
        let (client, lowest_unanswered) = (sender.client, sender.lowest_unanswered);
        let contact = Contact { client, lowest_unanswered, at: clock.now() };
        self.ledger.hear_from(contact);
        batch.writes.iter().for_each(|(_, it, _)| self.published.heat.note_write(it.row()));
        self.queue.add(batch, contact, clock.uptime() + window);
        self.schedule(context);
    }

    /// The reply leaves with the open group, so the holder sees every write ordered before it.
    pub(super) fn accept_lock(
        &mut self,
        row: &[u8],
        id: LockId,
        lease: Duration,
        reply: Reply<Vec<Answer>>,
        context: &mut Context<Self>,
    ) {
        if let Err(error) = self.check_accepting() {
            return answer(reply, Err(error));
        }
        self.queue.add_lock(row, id, lease, reply);
        self.schedule(context);
    }

    /// The reply leaves with the open group, once no earlier write holds any of the rows.
    pub(super) fn accept_barrier(
        &mut self,
        rows: Vec<Bytes>,
        reply: Reply<Vec<Answer>>,
        context: &mut Context<Self>,
    ) {
        if let Err(error) = self.check_accepting().and(self.parts.check_unheld(&rows)) {
            return answer(reply, Err(error));
        }
        self.queue.add_barrier(rows, reply);
        self.schedule(context);
    }

    fn check_accepting(&self) -> Result<()> {
        if self.closing.is_some() || self.files.is_release_in_doubt {
            return Err(not_serving(self.spec.id));
        }
        self.parts.check_unpaused()?;
        self.node.log_status.failure.load().as_deref().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(super) fn schedule(&mut self, context: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_scheduled, true) {
            // This runs once the mailbox is empty, so that what is in it makes one group.
            context.notify(ToRegion::Advance);
        }
    }

    pub(super) fn advance_scheduled(&mut self, context: &mut Context<Self>) {
        self.is_scheduled = false;
        self.advance(context);
    }

    /// Does all that can be done now: completes groups, judges writes and submits them.
    pub(super) fn advance(&mut self, context: &mut Context<Self>) {
        self.complete_groups();
        self.ledger_charge.set(self.ledger.memory());
        let (uptime, mut work) = (self.node.engine.clock.uptime(), 0);
        while self.queue.may_have_ready()
            && !self.hooked.as_ref().is_some_and(|it| it.is_full() && !self.queue.has_nested())
            && (!self.groups.is_full() || self.submit(context))
        {
            if work >= WORK_PER_TURN {
                if !std::mem::replace(&mut self.is_scheduled, true) {
                    let turn = tokio::task::yield_now().into_actor(self);
                    context
                        .spawn(turn.map(|(), region, context| region.advance_scheduled(context)));
                }
                break;
            }
            if let Some(write) = self.queue.take_ready() {
                work += WRITE_COST + write.mutation.size() + self.judge(write, uptime, context);
            }
        }
        self.recall_hooked(context);
        self.dispatch_hooked(context);
        self.submit(context);
        self.groups.recharge();
        self.ledger_charge.set(self.ledger.memory());
        self.after_writes(context);
    }

    /// Gives the bytes that it read.
    fn judge(&mut self, mut write: Write, uptime: Duration, context: &mut Context<Self>) -> usize {
        let (job, row) = (self.queue.job(write.job), &write.mutation.row);
        if let Some((lease, id)) = job.lease.zip(write.lock).filter(|_| job.refusal.is_none()) {
            let taken = self.locks.take(row, id, uptime, lease, &self.node.memory.row_locks);
            self.settle(&write, written(taken.map(|()| Outcome { applied: true, row: None })));
            return 0;
        }
        if job.is_barrier {
            self.settle(&write, Answer::Deferred);
            return 0;
        } else if job.refusal.is_none() {
            job.refusal = refusal(job, &self.node, uptime);
        }
        let id = WriteId { client: job.contact.client, sequence: write.sequence };
        if id.client == NONCES && !id.is_nameless() && self.node.memory.nonces.is_full() {
            job.refusal.get_or_insert(written(Err(Error::Busy("too many nonces are kept".into()))));
        }
        if job.tracer.is_some() {
            write.fingerprint.get_or_insert_with(|| fingerprint(&write.mutation));
        }
        if let Some(settled) = self.ledger.earlier_answer(id).map(written).or(job.refusal.clone()) {
            if let Some(tracer) =
                job.tracer.as_ref().filter(|_| self.ledger.observed(id) == write.fingerprint)
            {
                let _ = tracer.send(Traced {
                    index: write.index,
                    mutation: write.mutation.clone(),
                    entry: None,
                });
            }
            self.settle(&write, settled);
            return 0;
        }
        let allowed = match job.locked_rows.contains(row) {
            true => Err(locks::locked(row)),
            false => self.locks.check(row, write.lock, uptime),
        };
        if let Err(error) = allowed {
            job.locked_rows.extend(error.is_transient().then(|| row.clone()));
            self.settle(&write, written(Err(error)));
            return 0;
        }

        let Some(mut write) = self.observe_first(write) else { return 0 };
        let (mutation, table) = (&write.mutation, &self.spec.table);
        let (now, acknowledged) = (self.node.engine.clock.now(), self.groups.completed_number());
        let Some(timestamp) =
            self.stamps.choose(mutation, table, now, acknowledged, write.has_waited)
        else {
            let row = mutation.row.clone();
            write.has_waited = true;
            self.queue.hold(write);
            context.run_later(Duration::from_millis(1), move |region, context| {
                region.queue.release(&row);
                region.advance(context);
            });
            return 0;
        };
        let (max_cell_size, newest_with_ttl) =
            (self.node.config.max_cell_size, self.newest_with_ttl);
        let moment = Moment { timestamp, now, max_cell_size, newest_with_ttl };
        let mut access = Access::INLINE;
        let judged = if table.read_only {
            Err(Error::Invalid(format!("table '{}' is read-only", table.name)).into())
        } else if mutation.size() > LARGE_MUTATION {
            Err(Halt::WouldBlock)
        } else {
            let unpublished = || self.groups.unpublished(mutation.row());
            evaluate(&self.published.view, &unpublished, mutation, moment, &mut access)
        };
        match judged {
            Err(Halt::WouldBlock) => self.judge_slowly(write, moment, context),
            judged => self.conclude_hooked(write, timestamp, judged.map_err(Error::from)),
        }
        self.published.heat.note_tombstones(access.take_tombstones());
        access.spent()
    }

    /// The view and the unpublished states stay true for the row, since it is held.
    fn judge_slowly(&mut self, write: Write, moment: Moment, context: &mut Context<Self>) {
        let Some(write) = self.queue.start_slow(write) else { return };
        let (node, published) = (self.node.clone(), self.published.clone());
        let mutation = write.mutation.clone();
        let unpublished = self.groups.unpublished(mutation.row());
        let judge = move || {
            let (view, mut access) = (&published.view, Access::BLOCKING);
            let effect = evaluate(view, &|| unpublished.clone(), &mutation, moment, &mut access)?;
            published.heat.note_tombstones(access.take_tombstones());
            Ok(effect)
        };
        let is_filtered = write.mutation.condition().is_some_and(|it| it.query.filter.is_some());
        let hooks = self.hooks().filter(|hooks| is_filtered && hooks.chain.has_filters).cloned();
        let judging = async move {
            match hooks {
                Some(hooks) => hooks.read_filtered(judge).await,
                None => node.blocking_reads.run(judge).await,
            }
        };
        context.spawn(judging.into_actor(self).map(move |judged, region, context| {
            region.queue.end_slow(&write);
            region.conclude_hooked(write, moment.timestamp, judged);
            region.advance(context);
        }));
    }

    pub(super) fn conclude(&mut self, write: Write, timestamp: Timestamp, judged: Result<Effect>) {
        let (mutation, table) = (&write.mutation, &self.spec.table);
        let (job, group) = (self.queue.job(write.job), self.groups.open_number());
        // A write that changed nothing is logged only if more of its batch follows: judged again
        // after a restart, it could otherwise take effect behind them.
        let mut durability = (job.unjudged > 1).then_some(Durability::AsyncWal);
        let result = judged.map(|Effect { changes, outcome, newest_with_ttl }| {
            self.newest_with_ttl = self.newest_with_ttl.max(newest_with_ttl);
            if outcome.applied {
                self.stamps.note(mutation, table, timestamp, group);
                if self.newest_with_ttl.is_some() {
                    self.parts.note_write(mutation);
                }
                let written = changes.families().iter().map(|(id, tree)| (*id, tree.memory()));
                self.published.usage.note_write(written);
                self.groups.add_changes(mutation.row(), changes, table);
                // A crash must not bring back a value whose index entry has been cleaned away.
                let asked = mutation.durability.unwrap_or(table.durability);
                durability =
                    Some(if table.indexes.is_empty() { asked } else { Durability::FsyncWal });
            }
            outcome
        });
        let was_answered = write.trace.as_ref().is_some_and(|trace| trace.was_answered);
        let observed = write.fingerprint.filter(|_| result.is_ok() && !was_answered);
        // A hook that has run out of time would do so for each of the others.
        if result.as_ref().is_err_and(|error| error.is_transient() || is_overrun(error)) {
            job.refusal.get_or_insert(written(result.clone()));
        } else {
            let (contact, sequence, row) = (job.contact, write.sequence, mutation.row());
            if let Some(durability) = durability {
                self.groups.add_outcome(contact, sequence, row, (&result, observed), durability);
            }
            let id = WriteId { client: contact.client, sequence };
            self.ledger.remember(id, row, (result.clone(), observed), group);
        }
        if let Some(tracer) = job.tracer.as_ref().filter(|_| observed.is_some()) {
            let entry = write.trace.as_ref().and_then(|trace| trace.entry.clone());
            let _ =
                tracer.send(Traced { index: write.index, mutation: write.mutation.clone(), entry });
        }
        self.settle(&write, written(result));
    }

    fn settle(&mut self, write: &Write, answer: Answer) {
        if self.queue.settle(write, answer) {
            self.groups.reply_with_open_group(write.job);
        }
    }

    /// Sends the open group to the log, if it has anything and there is room.
    fn submit(&mut self, context: &mut Context<Self>) -> bool {
        if !self.groups.can_submit() {
            return false;
        }
        let submission = self.groups.submit(self.stamps.floor());
        if let Some(Submission { sequence, payload, durability }) = submission {
            let (region, sender) = (self.spec.id, context.address());
            self.log.append(Append { region, sequence, payload, durability, sender });
        }
        self.complete_groups();
        true
    }

    /// Moves the read point past the groups that are durable, then replies.
    fn complete_groups(&mut self) {
        while let Some(group) = self.groups.take_completed() {
            if group.has_writes() {
                self.mark_dirty();
            }
            if let Some(durability) = group.durability.filter(|_| !group.rows.is_empty()) {
                self.files.weakest = self.files.weakest.min(durability);
            }
            self.published.view.memstores[0].apply(group.rows, &self.spec.table);
            self.read_point = group.sequence;
            group.replies.into_iter().for_each(|job| self.queue.reply(job));
        }
    }
}

/// Why the rest of a job must not be judged now. Admission could not foresee these, since a job
/// may wait long, and an append writes and returns more than it brings.
fn refusal(job: &Job, node: &Node, uptime: Duration) -> Option<Answer> {
    let memstores = &node.engine.memstores;
    let error = if job.result_bytes >= MOST_RESULT_BYTES {
        return Some(Answer::Deferred);
    } else if uptime > job.too_old_at {
        too_old()
    } else if memstores.used() > memstores.capacity() + memstores.capacity() / 4 {
        Error::Busy("memstores are full".into())
    } else if node.memory.ledgers.used()
        > 2 * node.memory.ledgers.capacity() + 4 * MOST_RESULT_BYTES
    {
        Error::Busy("too many outcomes await their clients".into())
    } else {
        return None;
    };
    Some(written(Err(error)))
}

fn too_old() -> Error {
    let window = RETRY_WINDOW.as_secs();
    Error::OutcomeUnknown(format!("it was first sent over {window} s ago, and may be forgotten"))
}

fn written(result: Result<Outcome>) -> Answer {
    Answer::Done(result.map(ActionResult::Written))
}
