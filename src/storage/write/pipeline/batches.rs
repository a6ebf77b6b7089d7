//! The batches that have yet to be replied to, and the answers that they have so far.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;

use super::driver::{Answer, Requester};
use crate::model::{Error, Outcome};
use crate::storage::write::ledger::Contact;

pub type BatchId = u64;

/// Where the answer to one request goes.
#[derive(Clone, Copy)]
pub struct AnswerSlot {
    pub batch: BatchId,
    pub index: usize,
}

/// Who has sent a batch of writes.
#[derive(Clone, Copy)]
pub struct WriteOrigin {
    pub client: u128,
    /// The client will never again ask about a write number below this.
    pub lowest_unanswered: u64,
    /// The time since these writes were first sent.
    pub age: Duration,
    /// Whether a hook or the upkeep of an index has sent them, on behalf of another request.
    pub is_nested: bool,
}

/// What decides the fate of a batch's remaining writes. Locks and barriers make no use of it.
#[derive(Default)]
pub struct BatchState {
    pub contact: Contact,
    /// The uptime after which the ledger may no longer know the batch's earlier attempts.
    pub too_old_at: Duration,
    pub is_nested: bool,
    pub result_bytes: usize,
    /// Once set, this is the answer to every write that is left, so that no write to a row overtakes
    /// an earlier one that must be sent again.
    pub refusal: Option<Answer>,
    /// The rows for which a lock has turned a write away. Later writes must not overtake that one.
    pub locked_rows: HashSet<Bytes>,
}

pub struct Batch<R: Requester> {
    pub requester: R,
    pub progress: BatchState,
    pub unanswered: usize,
    answers: Vec<R::Answer>,
}

pub struct Batches<R: Requester> {
    batches: HashMap<BatchId, Batch<R>>,
    last_id: BatchId,
    nested: usize,
}

impl<R: Requester> Batches<R> {
    pub fn new() -> Self {
        Self { batches: HashMap::new(), last_id: 0, nested: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn has_nested(&self) -> bool {
        self.nested > 0
    }

    pub fn add(&mut self, requester: R, requests: usize, progress: BatchState) -> BatchId {
        self.last_id += 1;
        self.nested += usize::from(progress.is_nested);
        let answers = (0..requests).map(|_| Answer::NotAttempted.into()).collect();
        let batch = Batch { requester, progress, unanswered: requests, answers };
        self.batches.insert(self.last_id, batch);
        self.last_id
    }

    pub fn get(&mut self, id: BatchId) -> &mut Batch<R> {
        self.batches.get_mut(&id).expect("a batch outlives its requests")
    }

    /// Keeps an answer for the reply, and says whether it was the last that its batch lacked.
    pub fn set_answer(&mut self, slot: AnswerSlot, answer: Answer) -> bool {
        let batch = self.get(slot.batch);
        if let Answer::Done(Ok(Outcome { row: Some(row), .. })) = &answer {
            batch.progress.result_bytes += row.size();
        }
        batch.answers[slot.index] = answer.into();
        batch.unanswered -= 1;
        batch.unanswered == 0
    }

    pub fn reply(&mut self, id: BatchId) {
        let Some(mut batch) = self.batches.remove(&id) else { return };
        self.nested -= usize::from(batch.progress.is_nested);
        if self.batches.is_empty() {
            // Thousands of idle regions must not each keep room for their busiest moment.
            self.batches = HashMap::new();
        }
        batch.requester.reply(Ok(batch.answers));
    }

    /// Stops every requester from waiting. The writes stay in order, and may yet be applied.
    pub fn reply_unknown(&mut self, cause: &Error) {
        for batch in self.batches.values_mut() {
            batch.requester.reply(Err(Error::OutcomeUnknown(cause.to_string())));
        }
    }
}
