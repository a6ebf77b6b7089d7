//! The order of a region's writes.
//!
//! Each write is judged against everything ordered before it, and the region takes the next
//! without waiting for the log. A write that needs a slow read, or the next millisecond, *holds*
//! its row: later writes to that row queue behind it while other rows go on.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use bytes::Bytes;

use super::groups::Submission;
use super::{Region, ToRegion};
use crate::actors::log_writer::{Append, ToLog};
use crate::actors::node::not_serving;
use crate::actors::{Reply, answer};
use crate::model::{ActionResult, Error, Mutation, Outcome, Result, Row};
use crate::rpc::message::{Answer, Sender};
use crate::storage::evaluate::{Effect, Moment, evaluate};
use crate::storage::ledger::WriteId;
use crate::storage::read::{Access, Halt};

/// Work after which the region lets others use its thread, in bytes of mutations and reads.
const WORK_PER_TURN: usize = 1 << 20;
const WRITE_COST: usize = 1024;
/// A larger mutation is judged on another thread.
const LARGE_MUTATION: usize = 256 << 10;
/// Bytes of results after which the rest of a batch is deferred.
const MOST_RESULT_BYTES: usize = 8 << 20;

pub type JobId = u64;

/// The writes of one request to one region, each with its sequence number.
pub struct WriteBatch {
    pub sender: Sender,
    pub writes: Vec<(u64, Mutation)>,
    pub reply: Reply<Vec<Answer>>,
}

struct Job {
    sender: Sender,
    answers: Vec<Answer>,
    unjudged: usize,
    result_bytes: usize,
    /// Once set, the answer to every write that is left, so that no write to a row overtakes an
    /// earlier one that must be sent again.
    refusal: Option<Answer>,
    reply: Option<Reply<Vec<Answer>>>,
}

struct Write {
    job: JobId,
    index: usize,
    sequence: u64,
    mutation: Mutation,
    has_waited: bool,
}

#[derive(Default)]
pub struct Queue {
    jobs: HashMap<JobId, Job>,
    last_job: JobId,
    ready: VecDeque<Write>,
    held: HashMap<Bytes, VecDeque<Write>>,
    is_scheduled: bool,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    fn job(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("a job outlives its writes")
    }

    fn release(&mut self, row: &Bytes) {
        let waiting = self.held.remove(row).unwrap_or_default();
        waiting.into_iter().rev().for_each(|write| self.ready.push_front(write));
    }
}

impl Region {
    pub(super) fn accept(&mut self, batch: WriteBatch, context: &mut Context<Self>) {
        let WriteBatch { sender, writes, reply } = batch;
        if self.closing.is_some() {
            return answer(reply, Err(not_serving(self.spec.id)));
        }
        if let Some(error) = self.node.log_failure.load().as_deref() {
            return answer(reply, Err(error.clone()));
        }
        self.ledger.hear_from(sender.client, sender.lowest_unanswered);
        let queue = &mut self.queue;
        queue.last_job += 1;
        let (job, unjudged) = (queue.last_job, writes.len());
        let (answers, reply) = (vec![Answer::Deferred; unjudged], Some(reply));
        queue
            .jobs
            .insert(job, Job { sender, answers, unjudged, result_bytes: 0, refusal: None, reply });
        queue.ready.extend(writes.into_iter().enumerate().map(|(index, (sequence, mutation))| {
            Write { job, index, sequence, mutation, has_waited: false }
        }));
        if !std::mem::replace(&mut queue.is_scheduled, true) {
            // This runs once the mailbox is empty, so that what is in it makes one group.
            context.notify(ToRegion::Advance);
        }
    }

    pub(super) fn advance_scheduled(&mut self, context: &mut Context<Self>) {
        self.queue.is_scheduled = false;
        self.advance(context);
    }

    /// Does all that can be done now: completes groups, judges writes and submits them.
    pub(super) fn advance(&mut self, context: &mut Context<Self>) {
        self.complete_groups();
        let mut work = 0;
        while !self.queue.ready.is_empty() && (!self.groups.is_full() || self.submit(context)) {
            if work >= WORK_PER_TURN {
                if !std::mem::replace(&mut self.queue.is_scheduled, true) {
                    let turn = tokio::task::yield_now().into_actor(self);
                    context
                        .spawn(turn.map(|(), region, context| region.advance_scheduled(context)));
                }
                break;
            }
            let Some(write) = self.queue.ready.pop_front() else { break };
            work += WRITE_COST + write.mutation.size();
            match self.queue.held.get_mut(&write.mutation.row) {
                Some(waiting) => waiting.push_back(write),
                None => work += self.judge(write, context),
            }
        }
        self.submit(context);
        self.ledger_charge.set(self.ledger.memory());
        self.after_writes(context);
    }

    /// Gives the bytes that it read.
    fn judge(&mut self, write: Write, context: &mut Context<Self>) -> usize {
        let job = self.queue.job(write.job);
        let memstores = &self.node.engine.memstores;
        if job.result_bytes >= MOST_RESULT_BYTES {
            job.refusal.get_or_insert(Answer::Deferred);
        } else if memstores.used() > memstores.capacity() + memstores.capacity() / 4 {
            // Admission could not foresee this, since an append writes more than it brings.
            job.refusal.get_or_insert(Answer::Done(Err(Error::Busy("memstores are full".into()))));
        }
        let id = WriteId { client: job.sender.client, sequence: write.sequence };
        if let Some(settled) = self.ledger.earlier_answer(id).map(written).or(job.refusal.clone()) {
            self.settle(&write, settled);
            return 0;
        }

        let now = self.node.engine.clock.now();
        let acknowledged = self.groups.completed_number();
        let Some(timestamp) = self.stamps.choose(
            &write.mutation,
            &self.spec.table,
            now,
            acknowledged,
            write.has_waited,
        ) else {
            self.wait_a_millisecond(write, context);
            return 0;
        };
        let moment = Moment { timestamp, now, max_cell_size: self.node.config.max_cell_size };
        let mut access = Access::INLINE;
        let judged = if write.mutation.size() > LARGE_MUTATION {
            Err(Halt::WouldBlock)
        } else {
            let unpublished = || self.groups.unpublished(write.mutation.row());
            evaluate(&self.published.view, &unpublished, &write.mutation, moment, &mut access)
        };
        match judged {
            Err(Halt::WouldBlock) => self.judge_slowly(write, moment, context),
            judged => self.conclude(&write, moment, judged.map_err(Error::from)),
        }
        access.spent()
    }

    fn wait_a_millisecond(&mut self, write: Write, context: &mut Context<Self>) {
        let row = write.mutation.row.clone();
        self.queue.held.insert(row.clone(), [Write { has_waited: true, ..write }].into());
        context.run_later(Duration::from_millis(1), move |region, context| {
            region.queue.release(&row);
            region.advance(context);
        });
    }

    /// The view and the unpublished states stay true for the row, since it is held.
    fn judge_slowly(&mut self, write: Write, moment: Moment, context: &mut Context<Self>) {
        let (node, published) = (self.node.clone(), self.published.clone());
        let mutation = write.mutation.clone();
        let unpublished = self.groups.unpublished(mutation.row());
        self.queue.held.insert(mutation.row.clone(), VecDeque::new());
        let judge = move || {
            let (view, mut access) = (&published.view, Access::BLOCKING);
            Ok(evaluate(view, &|| unpublished.clone(), &mutation, moment, &mut access)?)
        };
        let judging = async move { node.read_slowly(judge).await };
        context.spawn(judging.into_actor(self).map(move |judged, region, context| {
            region.conclude(&write, moment, judged);
            region.queue.release(&write.mutation.row);
            region.advance(context);
        }));
    }

    fn conclude(&mut self, write: &Write, moment: Moment, judged: Result<Effect>) {
        let (mutation, table) = (&write.mutation, &self.spec.table);
        let (sender, group) = (self.queue.job(write.job).sender, self.groups.open_number());
        let result = judged.map(|effect| {
            if !effect.outcome.applied {
                return effect.outcome;
            }
            self.stamps.note(mutation, table, moment.timestamp, group);
            let durability = mutation.durability.unwrap_or(table.durability);
            self.groups.add(mutation.row(), effect, durability, (&sender, write.sequence), table)
        });
        match &result {
            Err(error) if error.is_transient() => {
                self.queue.job(write.job).refusal.get_or_insert(written(result.clone()));
            }
            _ => {
                let id = WriteId { client: sender.client, sequence: write.sequence };
                self.ledger.remember(id, mutation.row(), result.clone(), group);
            }
        }
        self.settle(write, written(result));
    }

    fn settle(&mut self, write: &Write, answer: Answer) {
        let job = self.queue.job(write.job);
        job.result_bytes += answer.row().map_or(0, Row::size);
        job.answers[write.index] = answer;
        job.unjudged -= 1;
        if job.unjudged == 0 {
            self.groups.reply_with_open_group(write.job);
        }
    }

    /// Sends the open group to the log, if it has anything and there is room.
    fn submit(&mut self, context: &mut Context<Self>) -> bool {
        if !self.groups.can_submit() {
            return false;
        }
        if let Some(Submission { sequence, payload, durability }) =
            self.groups.submit(self.stamps.floor())
        {
            let (region, sender) = (self.spec.id, context.address());
            self.log.do_send(ToLog::Append(Append {
                region,
                sequence,
                payload,
                durability,
                sender,
            }));
        }
        self.complete_groups();
        true
    }

    /// Moves the read point past the groups that are durable, then replies.
    fn complete_groups(&mut self) {
        while let Some(group) = self.groups.take_completed() {
            if group.has_writes() {
                self.dirty_since.get_or_insert_with(|| self.node.engine.clock.uptime());
            }
            self.published.view.memstores[0].apply(group.rows, &self.spec.table);
            self.read_point = group.sequence;
            for id in group.replies {
                if let Some(Job { reply: Some(reply), answers, .. }) = self.queue.jobs.remove(&id) {
                    answer(reply, Ok(answers));
                }
            }
        }
    }

    /// The writes stay in order, and are applied if the log resumes.
    pub(super) fn stop_waiting_for_log(&mut self, cause: &Error) {
        for reply in self.queue.jobs.values_mut().filter_map(|job| job.reply.take()) {
            answer(reply, Err(Error::OutcomeUnknown(cause.to_string())));
        }
    }
}

fn written(result: Result<Outcome>) -> Answer {
    Answer::Done(result.map(ActionResult::Written))
}
