//! Translates between the requests of the wire and those of the write pipeline.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use crate::actors::{Reply, answer};
use crate::coprocessor::LogEntry;
use crate::model::lock::LockId;
use crate::model::spec::TableSpec;
use crate::model::{ActionResult, Error, Mutation, Result};
use crate::rpc::message::{Answer, Origin, Sender};
use crate::storage::write::pipeline::{self, LoggedEdits, Pipeline, Requester, WriteOrigin};

pub type RegionPipeline = Pipeline<PendingReply>;

/// The writes of one request to one region, each with its write number and its lock.
pub struct WriteBatch {
    pub sender: Sender,
    pub writes: Vec<(u64, Mutation, Option<LockId>)>,
    /// If "after" hooks are to follow, this is told of each write for which they are due.
    pub tracer: Option<UnboundedSender<Traced>>,
    pub reply: Reply<Vec<Answer>>,
}

impl WriteBatch {
    /// Only the upkeep of an index may write to one.
    pub(super) fn check_origin(&self, table: &TableSpec) -> Result<()> {
        match table.index_state.is_some() && self.sender.origin != Origin::Index {
            true => Err(is_an_index(table)),
            false => Ok(()),
        }
    }

    pub(super) fn add_to(self, pipeline: &mut RegionPipeline) {
        let Sender { client, lowest_unanswered, age_ms, origin, .. } = self.sender;
        let (age, is_nested) = (Duration::from_millis(age_ms), origin != Origin::Client);
        pipeline.add_writes(
            WriteOrigin { client, lowest_unanswered, age, is_nested },
            self.writes.into_iter(),
            PendingReply { origin, tracer: self.tracer, reply: Some(self.reply) },
        );
    }
}

pub fn is_an_index(table: &TableSpec) -> Error {
    Error::Invalid(format!("'{}' is an index, and changes only with its table", table.name))
}

/// A write whose "after" hooks are due.
pub struct Traced {
    /// The write's index in its batch.
    pub index: usize,
    pub mutation: Mutation,
    /// What the write has added to the log, if that went through hooks.
    pub entry: Option<LogEntry>,
}

/// The task that has sent a batch, a lock request or a barrier, and waits for the reply.
pub struct PendingReply {
    pub origin: Origin,
    tracer: Option<UnboundedSender<Traced>>,
    /// `None` once the reply has been sent.
    reply: Option<Reply<Vec<Answer>>>,
}

impl PendingReply {
    pub fn without_hooks(reply: Reply<Vec<Answer>>) -> Self {
        Self { origin: Origin::Client, tracer: None, reply: Some(reply) }
    }
}

impl Requester for PendingReply {
    type Answer = Answer;

    fn reply(&mut self, answers: Result<Vec<Answer>>) {
        if let Some(reply) = self.reply.take() {
            answer(reply, answers);
        }
    }

    fn runs_after_hooks(&self) -> bool {
        self.tracer.is_some()
    }

    fn note_after_hooks_due(&self, index: usize, mutation: &Mutation, logged: Option<LoggedEdits>) {
        if let Some(tracer) = &self.tracer {
            let (mutation, entry) = (mutation.clone(), logged.map(log_entry));
            let _ = tracer.send(Traced { index, mutation, entry });
        }
    }
}

impl From<pipeline::Answer> for Answer {
    fn from(answer: pipeline::Answer) -> Self {
        match answer {
            pipeline::Answer::Done(result) => Self::Done(result.map(ActionResult::Written)),
            pipeline::Answer::NotAttempted | pipeline::Answer::BarrierPassed => Self::Deferred,
        }
    }
}

pub fn log_entry(LoggedEdits { edits, durability }: LoggedEdits) -> LogEntry {
    LogEntry { effect: edits, durability }
}
