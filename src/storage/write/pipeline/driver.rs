//! What the pipeline asks of the code around it.

use bytes::Bytes;

use super::hooks::{EvaluatedWrite, LoggedEdits};
use super::queue::Write;
use crate::meters::heat::Heat;
use crate::model::{Durability, Mutation, Outcome, Result};
use crate::storage::file::{FetchedBlocks, Missing};
use crate::storage::read::{Access, Step, View};
use crate::storage::write::evaluate::{Effect, Moment, Unpublished, evaluate};

/// Carries out the work that the pipeline cannot do itself, because it takes time. No method may
/// wait: each starts its work, and the result later comes back as the input that it names.
pub trait Driver<R> {
    /// The region's current view. Its first memstore must be the pipeline's.
    fn view(&self) -> &View;

    /// Sends a record to the log, which confirms it with [`logged`](super::Pipeline::logged).
    fn append(&mut self, record: LogRecord);

    /// Runs the read on another thread, against the current view, and then calls
    /// [`cold_read_finished`](super::Pipeline::cold_read_finished).
    fn start_cold_read(&mut self, write: Write, read: ColdRead);

    /// Runs the fetch, and then calls [`fetch_finished`](super::Pipeline::fetch_finished).
    fn start_fetch(&mut self, fetch: WriteFetch);

    /// Calls [`millisecond_passed`](super::Pipeline::millisecond_passed) after a millisecond.
    fn wait_a_millisecond(&mut self, row: Bytes);

    /// Shows a write to the observers, and then calls
    /// [`hook_returned`](super::Pipeline::hook_returned).
    fn run_before_write(&mut self, write: Write, requester: &R);

    /// Shows a write's edits to the log's observers, makes their index entries, and then calls
    /// [`hook_returned`](super::Pipeline::hook_returned).
    fn run_before_log(&mut self, write: EvaluatedWrite, requester: &R);

    /// Is told of each applied write once the region has versions with a TTL of their own.
    fn note_write_among_ttls(&mut self, mutation: &Mutation);
}

/// Whoever waits for the answers to one batch.
pub trait Requester {
    /// An answer as the requester wants it, so that a reply need not be copied.
    type Answer: From<Answer>;

    /// Sends the reply. Only the first call counts: a batch that was failed because the log stopped
    /// may still finish later.
    fn reply(&mut self, answers: Result<Vec<Self::Answer>>);

    /// Whether the requester runs "after" hooks once it has the reply.
    fn runs_after_hooks(&self) -> bool;

    /// Names a write whose "after" hooks are due, by its index in the batch.
    fn note_after_hooks_due(&self, index: usize, mutation: &Mutation, logged: Option<LoggedEdits>);
}

/// The answer to one request of a batch.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Done(Result<Outcome>),
    /// The write was turned away before it was evaluated, and must be sent again.
    NotAttempted,
    /// Every earlier write to the barrier's row is visible or has failed.
    BarrierPassed,
}

/// One group of writes, encoded for the log.
pub struct LogRecord {
    pub sequence: u64,
    pub payload: Vec<u8>,
    pub durability: Durability,
}

/// The fetch of the blocks that a write lacks from shared storage. The write holds its row
/// meanwhile, and then has another turn.
pub struct WriteFetch {
    pub(super) write: Write,
    pub(super) blocks: Box<FetchedBlocks>,
    pub(super) missing: Missing,
}

impl WriteFetch {
    pub async fn run(mut self) -> (Write, Step<()>) {
        let fetched = self.blocks.add_for_write(self.missing).await;
        (Write { fetched: fetched.is_ok().then_some(self.blocks), ..self.write }, fetched)
    }
}

/// The evaluation of a write that has to wait for a disk, or is too large for the region's thread.
/// The write holds its row, so the view and the unpublished states stay true for that row.
pub struct ColdRead {
    pub(super) mutation: Mutation,
    pub(super) unpublished: Unpublished,
    pub(super) moment: Moment,
}

impl ColdRead {
    pub fn has_filter(&self) -> bool {
        self.mutation.condition().is_some_and(|condition| condition.query.filter.is_some())
    }

    /// Evaluates the write, which may block.
    pub fn run(&self, view: &View, heat: &Heat) -> Result<Effect> {
        let (unpublished, mut access) = (|| self.unpublished.clone(), Access::BLOCKING);
        let effect = evaluate(view, &unpublished, &self.mutation, self.moment, &mut access)?;
        heat.note_tombstones(access.take_tombstones());
        Ok(effect)
    }
}
