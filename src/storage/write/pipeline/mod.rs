//! The write pipeline: the one place where the writes of a region get their order.
//!
//! A sync of the log takes far longer than working out what a write does. So the pipeline never
//! waits for one. It evaluates each write against everything ordered before it, durable or not, adds
//! the effect to the open *group*, and takes the next write. A group becomes one log record. Only
//! when that record is durable do its rows enter the memstore and its replies go out. A thousand
//! increments of one counter therefore cost one sync, and cells need no MVCC numbers.
//! A group with only `ASYNC_WAL` and `SKIP_WAL` writes has asked for less, and waits for no record.
//!
//! ```text
//! queue ─► ledger ─► locks ─► timestamp ─► evaluate ─► open group ─► log ─► memstore, replies
//!                          │            │           │
//!             "before write" hooks  fetch, cold read "before log" hooks and index entries
//!                          └── each of these holds the write's row ──┘
//! ```
//!
//! # Invariants
//!
//! 1. The requests for one row take effect in the order of their arrival. A write that has to wait,
//!    for a fetch, a cold read, a hook or the next millisecond, holds its own row and no other.
//!    Locks and barriers stand in the same queue.
//! 2. A write is evaluated against the view and against every group that is not yet visible.
//! 3. Groups complete in order, each once it is as durable as any of its writes asked to be. Nothing
//!    is visible before that, and the *read point* is the record of the last completed group.
//! 4. A reply leaves with the group that was open when the last request of its batch was answered.
//!    So no reply reveals a write that could still be lost, not even that of a failed check, a retry
//!    or a lock.
//! 5. A write's outcome enters the ledger at once, and a retry gets that outcome. A retry that comes
//!    sooner waits behind the original, which holds the row. An applied write's outcome is logged in
//!    the same record as its effect, so a crash keeps both or neither. A write that changed nothing
//!    may be evaluated again after a restart, and a transient failure is not remembered.
//! 6. No write overtakes an earlier one of its batch and row that the client must send again.
//! 7. A flush stores the memstore, the read point and the ledger as of the same group.
//!
//! A lock per row that is held until the sync would be simpler, but a hot row would then pay one sync
//! for each write. Inserting into the memstore before the sync, as HBase does, would need a sequence
//! number on every cell, and a way to take cells out again.
//!
//! # Driving it
//!
//! The pipeline has no thread, task or timer, and never blocks. Its methods are its inputs, and what
//! it needs done it asks of a [`Driver`] and of each batch's [`Requester`]. After any input, call
//! [`order_ready`](Pipeline::order_ready) and then [`submit`](Pipeline::submit). All that has arrived
//! by then shares a group.

mod active;
mod batches;
mod driver;
mod groups;
mod hooks;
mod limits;
mod queue;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use active::ActiveMemstore;
pub use batches::WriteOrigin;
use batches::{AnswerSlot, BatchState, Batches};
use bytes::Bytes;
pub use driver::{Answer, ColdRead, Driver, LogRecord, Requester, WriteFetch};
use groups::Groups;
pub use hooks::{EvaluatedWrite, HookReturn, LogVerdict, LoggedEdits, Observed, WriteVerdict};
pub use limits::WriteLimits;
pub use queue::Write;
use queue::{LockRequest, Request, RowQueue, Wait};

use super::evaluate::{Effect, Moment, evaluate};
use super::flush::Flush;
use super::ledger::{ChargedLedger, Contact, Ledger, WriteId, fingerprint};
use super::locks::{RowLocks, locked};
use super::timestamps::Timestamps;
use crate::meters::heat::Heat;
use crate::meters::usage::RegionUsage;
use crate::model::ids::ServerId;
use crate::model::lock::LockId;
use crate::model::spec::TableSpec;
use crate::model::{Durability, Error, Mutation, Outcome, Result, Timestamp};
use crate::runtime::clock::Clock;
use crate::storage::Engine;
use crate::storage::disk::ReadPattern;
use crate::storage::file::{Fetcher, Missing, StoreFile};
use crate::storage::manifest::FlushPoint;
use crate::storage::memstore::Memstore;
use crate::storage::read::{Access, Halt, Step};

/// The work after which a region lets others use its thread, in bytes of mutations and reads.
const WORK_PER_TURN: usize = 1 << 20;
/// What any request counts as, in those bytes.
const REQUEST_COST: usize = 1024;
/// A larger mutation is evaluated on another thread, like one that needs a cold read.
const LARGE_MUTATION: usize = 256 << 10;
/// Effects that are away for hooks do not count as memstore yet, so no more writes are evaluated
/// while they take this many bytes.
const MOST_BYTES_AWAY: usize = 8 << 20;

/// What a region's durable writes have left, from which its pipeline goes on.
pub struct DurableState {
    pub memstore: Arc<Memstore>,
    pub ledger: Ledger,
    /// The region's last log record.
    pub sequence: u64,
    pub timestamp_floor: Timestamp,
    /// No put with a TTL of its own has a greater timestamp, unless its file says so.
    pub newest_with_ttl: Option<Timestamp>,
}

/// Where a region's writes are counted.
pub struct WriteMeters {
    pub heat: Arc<Heat>,
    pub usage: Arc<RegionUsage>,
}

/// A memstore that takes no more writes.
pub struct Frozen {
    pub flush: Flush,
    /// The weakest durability among its writes.
    pub weakest: Durability,
}

/// Why [`Pipeline::order_ready`] has returned.
#[derive(PartialEq)]
pub enum Turn {
    /// Nothing more can be done before another input.
    Finished,
    /// It has done its share of work, and must be called again once others have had the thread.
    Yielded,
}

pub struct Pipeline<R: Requester> {
    table: Arc<TableSpec>,
    clock: Arc<dyn Clock>,
    fetcher: Arc<Fetcher>,
    limits: Arc<WriteLimits>,
    meters: WriteMeters,
    observed: Observed,

    batches: Batches<R>,
    queue: RowQueue,
    ledger: ChargedLedger,
    locks: RowLocks,
    timestamps: Timestamps,
    /// The greatest timestamp of any put in the region that has a TTL of its own.
    newest_with_ttl: Option<Timestamp>,
    /// The memory of the evaluated writes that are away for hooks.
    bytes_away: usize,
    groups: Groups,
    active: ActiveMemstore,
}

impl<R: Requester> Pipeline<R> {
    pub fn new(
        table: Arc<TableSpec>,
        state: DurableState,
        locks: RowLocks,
        engine: &Engine,
        limits: Arc<WriteLimits>,
        meters: WriteMeters,
    ) -> Self {
        let nonce_pools = [&limits.nonces, &limits.memstores];
        Self {
            ledger: ChargedLedger::new(state.ledger, &limits.ledgers, nonce_pools),
            table,
            clock: engine.clock.clone(),
            fetcher: engine.fetcher.clone(),
            limits,
            meters,
            observed: Observed::default(),
            batches: Batches::new(),
            queue: RowQueue::default(),
            locks,
            timestamps: Timestamps::after(state.timestamp_floor),
            newest_with_ttl: state.newest_with_ttl,
            bytes_away: 0,
            groups: Groups::after(state.sequence, engine),
            active: ActiveMemstore::new(state.memstore, state.sequence),
        }
    }

    // Inputs

    /// Queues a batch of writes, each with its write number and the lock that it claims to hold.
    pub fn add_writes(
        &mut self,
        writer: WriteOrigin,
        writes: impl ExactSizeIterator<Item = (u64, Mutation, Option<LockId>)>,
        mut requester: R,
    ) {
        let WriteOrigin { client, lowest_unanswered, age, is_nested } = writer;
        let Some(window) = self.limits.retry_window.checked_sub(age) else {
            return requester.reply(Err(self.limits.too_old()));
        };
        let contact = Contact { client, lowest_unanswered, at: self.clock.now() };
        self.ledger.hear_from(contact);
        let too_old_at = self.clock.uptime() + window;
        let progress = BatchState { contact, too_old_at, is_nested, ..BatchState::default() };
        let batch = self.batches.add(requester, writes.len(), progress);
        self.queue.extend(writes.enumerate().map(|(index, write)| {
            let write = Write::new(AnswerSlot { batch, index }, write);
            self.meters.heat.note_write(write.mutation.row());
            Request::Write(write)
        }));
    }

    /// Queues a request for a row's lock. By the time of its reply, the holder can see every write
    /// that was ordered before it.
    pub fn add_lock(&mut self, row: Bytes, id: LockId, lease: Duration, requester: R) {
        let batch = self.batches.add(requester, 1, BatchState::default());
        let slot = AnswerSlot { batch, index: 0 };
        let request = LockRequest { slot, row, id, lease, is_cancelled: false };
        self.queue.extend([Request::Lock(request)]);
    }

    /// Replies once the earlier writes to these rows are visible or have failed.
    pub fn add_barrier(&mut self, rows: Vec<Bytes>, requester: R) {
        let batch = self.batches.add(requester, rows.len(), BatchState::default());
        let barrier = |(index, row)| Request::Barrier(AnswerSlot { batch, index }, row);
        self.queue.extend(rows.into_iter().enumerate().map(barrier));
    }

    pub fn renew_lock(&mut self, row: &[u8], id: LockId, lease: Duration) -> Result<()> {
        self.locks.renew(row, id, self.clock.uptime(), lease)
    }

    pub fn unlock(&mut self, row: &Bytes, id: LockId) {
        self.queue.cancel_lock(row, id);
        self.locks.release(row, id);
    }

    pub fn millisecond_passed(&mut self, row: &Bytes) {
        self.queue.release(row);
    }

    pub fn cold_read_finished(
        &mut self,
        write: Write,
        evaluated: Result<Effect>,
        driver: &mut impl Driver<R>,
    ) {
        self.queue.end_wait(Wait::ColdRead, &write);
        self.after_evaluation(write, evaluated, driver);
    }

    pub fn fetch_finished(&mut self, write: Write, fetched: Step<()>, driver: &mut impl Driver<R>) {
        self.queue.end_wait(Wait::Fetch, &write);
        match fetched {
            Err(Halt::Failed(error)) => self.after_evaluation(write, Err(*error), driver),
            fetched => self.queue.resume(Write { needs_thread: fetched.is_err(), ..write }),
        }
    }

    pub fn hook_returned(&mut self, returned: HookReturn, driver: &mut impl Driver<R>) {
        match returned {
            HookReturn::BeforeWrite(write, verdict) => {
                self.before_write_returned(write, verdict, driver);
            }
            HookReturn::BeforeLog(write, verdict) => {
                self.before_log_returned(write, verdict, driver);
            }
        }
    }

    /// The log has made the records up to this one as durable as they asked to be.
    pub fn logged(&mut self, sequence: u64) {
        self.groups.confirm(sequence);
    }

    /// Tells every requester that its outcome is unknown. The writes stay in order, and are applied
    /// if the log confirms them after all.
    pub fn log_stopped(&mut self, cause: &Error) {
        self.batches.reply_unknown(cause);
    }

    /// Forgets old outcomes and ended locks.
    pub fn tick(&mut self) {
        let (uptime, pool) = (self.clock.uptime(), &self.limits.ledgers);
        let fullness = pool.used() as f64 / pool.capacity() as f64;
        if self.ledger.sweep(uptime, self.clock.now(), fullness) {
            self.mark_dirty();
        }
        self.ledger.recharge_after_sweep();
        self.locks.sweep(uptime);
    }

    pub fn set_observed(&mut self, observed: Observed) {
        self.observed = observed;
    }

    /// Takes note of the files that the view now has.
    pub fn note_files(&mut self, files: &[Vec<Arc<StoreFile>>]) {
        let stored = files.iter().flatten().map(|file| file.info.lifetimes.newest_with_ttl());
        self.newest_with_ttl = stored.fold(self.newest_with_ttl, Ord::max);
    }

    // Making progress

    /// Completes the groups that are durable, and gives the requests that are ready their turn.
    pub fn order_ready(&mut self, driver: &mut impl Driver<R>) -> Turn {
        self.complete_groups();
        self.ledger.recharge_outcomes();
        let (uptime, mut work) = (self.clock.uptime(), 0);
        while self.queue.may_have_ready()
            && (self.bytes_away < MOST_BYTES_AWAY || self.has_nested_writes())
            && (!self.groups.is_full() || self.submit_open_group(driver))
        {
            if work >= WORK_PER_TURN {
                return Turn::Yielded;
            }
            let Some(request) = self.queue.take_ready() else { continue };
            work += REQUEST_COST + request.size();
            match request {
                Request::Write(write) => work += self.order_write(write, uptime, driver),
                Request::Lock(lock) => self.grant_lock(&lock, uptime),
                Request::Barrier(slot, _) => self.answer(slot, Answer::BarrierPassed),
            }
        }
        Turn::Finished
    }

    /// Sends the open group to the log, if it has anything and there is room.
    pub fn submit(&mut self, driver: &mut impl Driver<R>) {
        self.submit_open_group(driver);
        self.groups.recharge();
        self.ledger.recharge_outcomes();
    }

    // Flushes, bulk loads and closing

    /// Freezes the memstore at the read point and starts a new one, which the caller must publish
    /// before any other input. `None` if there is nothing to flush. `logs` go into the flush point.
    pub fn freeze(&mut self, logs: Vec<ServerId>) -> Option<Frozen> {
        self.active.dirty_since?;
        let sequence = self.active.read_point;
        let flush_point = FlushPoint {
            logs,
            sequence,
            timestamp_floor: self.timestamps.floor(),
            outcomes: self.ledger.encode(self.groups.completed_number()).into(),
        };
        let next = ActiveMemstore::new(Memstore::new(&self.limits.memstores), sequence);
        let ActiveMemstore { memstore, weakest, .. } = std::mem::replace(&mut self.active, next);
        Some(Frozen { flush: Flush::new(memstore, flush_point), weakest })
    }

    /// Makes the next flush commit a manifest even if no write comes first.
    pub fn mark_dirty(&mut self) {
        self.active.mark_dirty(&*self.clock);
    }

    pub fn memstore(&self) -> &Arc<Memstore> {
        &self.active.memstore
    }

    /// The age of the oldest change that no flush has taken, if there is one.
    pub fn dirty_for(&self) -> Option<Duration> {
        self.active.dirty_since.map(|since| self.clock.uptime() - since)
    }

    /// The weakest durability among the writes in the active memstore.
    pub fn weakest_durability(&self) -> Durability {
        self.active.weakest
    }

    /// Whether every batch has finished.
    pub fn is_drained(&self) -> bool {
        self.batches.is_empty()
    }

    /// Whether the log has yet to confirm a record.
    pub fn awaits_log(&self) -> bool {
        self.groups.awaits_log()
    }

    /// Whether a hook has sent writes here. The writes that are away for hooks may be waiting for
    /// those, and those for any write that holds a row, so no limit on what is away may apply then.
    pub fn has_nested_writes(&self) -> bool {
        self.batches.has_nested()
    }

    pub fn timestamp_floor(&self) -> Timestamp {
        self.timestamps.floor()
    }

    /// A timestamp that no write has had or will have.
    pub fn reserve_timestamp(&mut self) -> Timestamp {
        self.timestamps.reserve(self.clock.now())
    }

    pub fn newest_with_ttl(&self) -> Option<Timestamp> {
        self.newest_with_ttl
    }

    pub fn locked_rows(&self) -> Vec<Bytes> {
        self.locks.locked_rows(self.clock.uptime())
    }

    /// Takes the locks out of a pipeline that is about to be dropped.
    pub fn take_locks(&mut self) -> RowLocks {
        std::mem::take(&mut self.locks)
    }

    // The stages of a request, in order

    fn grant_lock(&mut self, request: &LockRequest, uptime: Duration) {
        let LockRequest { slot, ref row, id, lease, is_cancelled } = *request;
        let taken = match is_cancelled {
            true => Err(locked(row)),
            false => self.locks.take(row, id, uptime, lease, &self.limits.row_locks),
        };
        self.answer(slot, Answer::Done(taken.map(|()| Outcome { applied: true, row: None })));
    }

    /// Takes a write as far as it can go now, and gives the bytes that it has read.
    fn order_write(
        &mut self,
        mut write: Write,
        uptime: Duration,
        driver: &mut impl Driver<R>,
    ) -> usize {
        if let Some(answer) = self.retry_or_refusal(&mut write, uptime) {
            self.answer(write.slot, answer);
            return 0;
        }
        if self.observed.writes && !write.was_observed {
            self.queue.hold(&write.mutation.row);
            let requester = &self.batches.get(write.slot.batch).requester;
            driver.run_before_write(write, requester);
            return 0;
        }
        let (now, acknowledged) = (self.clock.now(), self.groups.completed_number());
        let (mutation, has_waited) = (&write.mutation, write.has_waited_for_clock);
        match self.timestamps.choose(mutation, &self.table, now, acknowledged, has_waited) {
            Some(timestamp) => self.evaluate(Write { timestamp, ..write }, now, driver),
            None => {
                driver.wait_a_millisecond(mutation.row.clone());
                write.has_waited_for_clock = true;
                self.queue.hold_and_requeue(write);
                0
            }
        }
    }

    /// The answer to a write that must not be evaluated: it is a retry, its batch is refused, or its
    /// row is locked.
    fn retry_or_refusal(&mut self, write: &mut Write, uptime: Duration) -> Option<Answer> {
        let batch = self.batches.get(write.slot.batch);
        let (progress, row) = (&mut batch.progress, &write.mutation.row);
        let id = WriteId { client: progress.contact.client, write_number: write.write_number };
        if progress.refusal.is_none() {
            progress.refusal = self.limits.refusal(progress, id, uptime);
        }
        let runs_after_hooks = batch.requester.runs_after_hooks();
        if runs_after_hooks {
            write.fingerprint.get_or_insert_with(|| fingerprint(&write.mutation));
        }
        let earlier = self.ledger.earlier_answer(id).map(Answer::Done);
        if let Some(answer) = earlier.or_else(|| progress.refusal.clone()) {
            // The first attempt may have been cut off before its "after" hooks had run.
            if runs_after_hooks && self.ledger.observed(id) == write.fingerprint {
                batch.requester.note_after_hooks_due(write.slot.index, &write.mutation, None);
            }
            return Some(answer);
        }
        let error = match progress.locked_rows.contains(row) {
            true => locked(row),
            false => self.locks.check(row, write.lock, uptime).err()?,
        };
        progress.locked_rows.extend(error.is_transient().then(|| row.clone()));
        Some(Answer::Done(Err(error)))
    }

    fn before_write_returned(
        &mut self,
        mut write: Write,
        verdict: Result<WriteVerdict>,
        driver: &mut impl Driver<R>,
    ) {
        self.queue.release(&write.mutation.row);
        match verdict {
            Ok(WriteVerdict::Proceed(mutation)) => {
                self.queue.resume(Write { mutation, was_observed: true, ..write });
            }
            Ok(WriteVerdict::Answer(outcome)) => {
                // No "after" hook follows a write that an observer has answered.
                write.fingerprint = None;
                self.add_to_group(write, Ok(Effect::without_changes(outcome)), None, driver);
            }
            Err(error) => self.add_to_group(write, Err(error), None, driver),
        }
    }

    /// Works out a write's effect, here or on another thread, and gives the bytes read here.
    fn evaluate(&mut self, mut write: Write, now: Timestamp, driver: &mut impl Driver<R>) -> usize {
        let moment = Moment {
            timestamp: write.timestamp,
            now,
            max_cell_size: self.limits.max_cell_size,
            newest_with_ttl: self.newest_with_ttl,
        };
        let fetched = write.fetched.take();
        let mut access =
            if fetched.is_some() { Access::INLINE.repeating() } else { Access::INLINE };
        let (mutation, table) = (&write.mutation, &self.table);
        let evaluated = if table.read_only {
            Err(Error::Invalid(format!("table '{}' is read-only", table.name)).into())
        } else if mutation.size() > LARGE_MUTATION || write.needs_thread {
            Err(Halt::WouldBlock)
        } else {
            let unpublished = || self.groups.unpublished(mutation.row());
            evaluate(driver.view(), &unpublished, mutation, moment, &mut access)
        };
        match evaluated {
            Err(Halt::WouldBlock) => self.start_cold_read(write, moment, driver),
            Err(Halt::Missing(missing)) => {
                self.start_fetch(Write { fetched, ..write }, *missing, driver)
            }
            evaluated => self.after_evaluation(write, evaluated.map_err(Error::from), driver),
        }
        self.meters.heat.note_tombstones(access.take_tombstones());
        access.spent()
    }

    fn start_fetch(&mut self, write: Write, missing: Missing, driver: &mut impl Driver<R>) {
        let Some(mut write) = self.queue.start_wait(Wait::Fetch, write) else { return };
        let begin = || self.fetcher.begin(ReadPattern::Point).into();
        let blocks = write.fetched.take().unwrap_or_else(begin);
        driver.start_fetch(WriteFetch { write, blocks, missing });
    }

    fn start_cold_read(&mut self, write: Write, moment: Moment, driver: &mut impl Driver<R>) {
        let Some(write) = self.queue.start_wait(Wait::ColdRead, write) else { return };
        let mutation = write.mutation.clone();
        let unpublished = self.groups.unpublished(mutation.row());
        driver.start_cold_read(write, ColdRead { mutation, unpublished, moment });
    }

    /// Adds a write to the open group, unless hooks must come between its evaluation and the log.
    fn after_evaluation(
        &mut self,
        write: Write,
        evaluated: Result<Effect>,
        driver: &mut impl Driver<R>,
    ) {
        let logged = evaluated.as_ref().ok().and_then(|effect| {
            LoggedEdits::for_hooks(&write.mutation, &effect.changes, &self.table, self.observed)
        });
        match (evaluated, logged) {
            (Ok(effect), Some(logged)) => {
                self.queue.hold(&write.mutation.row);
                let requester = &self.batches.get(write.slot.batch).requester;
                let evaluated = EvaluatedWrite { write, effect, logged };
                self.bytes_away += evaluated.memory();
                driver.run_before_log(evaluated, requester);
            }
            (evaluated, _) => self.add_to_group(write, evaluated, None, driver),
        }
    }

    fn before_log_returned(
        &mut self,
        evaluated: EvaluatedWrite,
        verdict: Result<LogVerdict>,
        driver: &mut impl Driver<R>,
    ) {
        self.bytes_away -= evaluated.memory();
        let EvaluatedWrite { mut write, effect, logged } = evaluated;
        self.queue.release(&write.mutation.row);
        let LogVerdict { proceeds, durability } = match verdict {
            Ok(verdict) => verdict,
            Err(error) => return self.add_to_group(write, Err(error), None, driver),
        };
        write.mutation.durability = Some(durability);
        let effect = if proceeds { effect } else { Effect::without_changes(effect.outcome) };
        let logged = proceeds.then_some(LoggedEdits { durability, ..logged });
        self.add_to_group(write, Ok(effect), logged, driver);
    }

    /// Gives a write its place in the order: its effect and its outcome join the open group.
    fn add_to_group(
        &mut self,
        write: Write,
        evaluated: Result<Effect>,
        logged: Option<LoggedEdits>,
        driver: &mut impl Driver<R>,
    ) {
        let result = evaluated.map(|effect| self.add_effect(&write, effect, driver));
        let Write { slot, write_number, ref mutation, fingerprint, .. } = write;
        let batch = self.batches.get(slot.batch);
        let durability = durability_of(&self.table, mutation, &result, batch.unanswered > 1);
        let observed = fingerprint.filter(|_| result.is_ok());
        if result.as_ref().is_err_and(|error| self.limits.ends_batch(error)) {
            batch.progress.refusal.get_or_insert(Answer::Done(result.clone()));
        } else {
            let (contact, row) = (batch.progress.contact, mutation.row());
            if let Some(durability) = durability {
                self.groups.add_outcome(
                    contact,
                    write_number,
                    row,
                    (&result, observed),
                    durability,
                );
            }
            let id = WriteId { client: contact.client, write_number };
            self.ledger.remember(id, row, (result.clone(), observed), self.groups.open_number());
        }
        if observed.is_some() {
            batch.requester.note_after_hooks_due(slot.index, mutation, logged);
        }
        self.answer(slot, Answer::Done(result));
    }

    fn add_effect(
        &mut self,
        write: &Write,
        effect: Effect,
        driver: &mut impl Driver<R>,
    ) -> Outcome {
        let (Effect { changes, outcome, newest_with_ttl }, mutation) = (effect, &write.mutation);
        self.newest_with_ttl = self.newest_with_ttl.max(newest_with_ttl);
        if outcome.applied {
            self.timestamps.note(mutation, &self.table, write.timestamp, self.groups.open_number());
            if self.newest_with_ttl.is_some() {
                driver.note_write_among_ttls(mutation);
            }
            let written = changes.families().iter().map(|(id, tree)| (*id, tree.memory()));
            self.meters.usage.note_write(written);
            self.groups.add_changes(mutation.row(), changes, &self.table);
        }
        outcome
    }

    fn answer(&mut self, slot: AnswerSlot, answer: Answer) {
        if self.batches.set_answer(slot, answer) {
            self.groups.reply_with_open_group(slot.batch);
        }
    }

    /// Says whether a new group is open now.
    fn submit_open_group(&mut self, driver: &mut impl Driver<R>) -> bool {
        if !self.groups.can_submit() {
            return false;
        }
        if let Some(record) = self.groups.submit(self.timestamps.floor()) {
            driver.append(record);
        }
        self.complete_groups();
        true
    }

    /// Moves the read point past the groups that are durable, and then sends their replies.
    fn complete_groups(&mut self) {
        while let Some(group) = self.groups.take_completed() {
            if let Some(durability) = group.durability {
                self.mark_dirty();
                self.active.apply(group.rows, durability, &self.table);
            }
            self.active.read_point = group.sequence;
            group.replies.into_iter().for_each(|batch| self.batches.reply(batch));
            if self.batches.is_empty() {
                // Thousands of idle regions must not each keep room for their largest batch.
                self.queue = RowQueue::default();
            }
        }
    }
}

/// How durably a write's outcome is logged, or `None` if it need not be.
#[inline]
fn durability_of(
    table: &TableSpec,
    mutation: &Mutation,
    result: &Result<Outcome>,
    has_later_writes: bool,
) -> Option<Durability> {
    match result {
        // A crash must not bring back a value whose index entry has been cleaned away.
        Ok(Outcome { applied: true, .. }) if !table.indexes.is_empty() => {
            Some(Durability::FsyncWal)
        }
        Ok(Outcome { applied: true, .. }) => mutation.durability.or(Some(table.durability)),
        // A write that changed nothing is logged only if more of its batch follows: evaluated
        // again after a restart, it could otherwise take effect behind those writes.
        _ => has_later_writes.then_some(Durability::AsyncWal),
    }
}
