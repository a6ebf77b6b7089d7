//! Writes that wait to be judged, and the requests that they belong to.
//!
//! A write that cannot be judged at once *holds* its row: later writes to that row queue behind
//! it while other rows go on.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedSender;

use super::hooked::{Trace, Traced};
use crate::actors::{Reply, answer};
use crate::model::{Error, Mutation, Put, Row};
use crate::rpc::message::{Answer, LockId, Origin, Sender};
use crate::storage::write::ledger::{Contact, Fingerprint};

/// Writes judged on other threads at once. Their results are not known in advance, so their number
/// is what bounds the memory that they take.
const MOST_SLOW_WRITES: usize = 8;

pub type JobId = u64;

/// The writes of one request to one region, each with its sequence number and its lock.
pub struct WriteBatch {
    pub sender: Sender,
    pub writes: Vec<(u64, Mutation, Option<LockId>)>,
    /// Is told of each write that is concluded, if hooks are to follow.
    pub tracer: Option<UnboundedSender<Traced>>,
    pub reply: Reply<Vec<Answer>>,
}

pub struct Job {
    pub contact: Contact,
    pub origin: Origin,
    pub tracer: Option<UnboundedSender<Traced>>,
    /// Whether it only waits for the writes to its rows, in which case its own have no edits.
    pub is_barrier: bool,
    /// The uptime after which the ledger may no longer know its earlier attempts.
    pub too_old_at: Duration,
    pub unjudged: usize,
    pub result_bytes: usize,
    /// Once set, the answer to every write that is left, so that no write to a row overtakes an
    /// earlier one that must be sent again.
    pub refusal: Option<Answer>,
    /// Rows for which a write was turned away by a lock. Those after it must not overtake it.
    pub locked_rows: HashSet<Bytes>,
    /// Set if the job asks for a lease of this length, in which case its one write has no edits.
    pub lease: Option<Duration>,
    answers: Vec<Answer>,
    reply: Option<Reply<Vec<Answer>>>,
}

pub struct Write {
    pub job: JobId,
    pub index: usize,
    pub sequence: u64,
    pub mutation: Mutation,
    pub lock: Option<LockId>,
    pub has_waited: bool,
    /// Set once observers have seen it.
    pub trace: Option<Box<Trace>>,
    /// Of the mutation as it was sent, if hooks are to follow.
    pub fingerprint: Option<Fingerprint>,
}

#[derive(Default)]
pub struct Queue {
    jobs: HashMap<JobId, Job>,
    last_job: JobId,
    nested_jobs: usize,
    ready: VecDeque<Write>,
    held: HashMap<Bytes, VecDeque<Write>>,
    slow_writes: usize,
    /// Held rows whose first write waits for its turn among the slow ones.
    parked: VecDeque<Bytes>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Whether a hook has sent writes. The batches that are away may be waiting for those, and they for
    /// any write that holds a row, so no bound on what is away may hold then.
    pub fn has_nested(&self) -> bool {
        self.nested_jobs > 0
    }

    pub fn add(&mut self, batch: WriteBatch, contact: Contact, too_old_at: Duration) {
        self.last_job += 1;
        let (id, count) = (self.last_job, batch.writes.len());
        let job = Job {
            contact,
            origin: batch.sender.origin,
            tracer: batch.tracer,
            is_barrier: false,
            too_old_at,
            unjudged: count,
            result_bytes: 0,
            refusal: None,
            locked_rows: HashSet::new(),
            lease: None,
            answers: vec![Answer::Deferred; count],
            reply: Some(batch.reply),
        };
        self.nested_jobs += usize::from(job.origin != Origin::Client);
        self.jobs.insert(id, job);
        self.ready.reserve(count);
        for (index, (sequence, mutation, lock)) in batch.writes.into_iter().enumerate() {
            self.ready.push_back(Write {
                job: id,
                index,
                sequence,
                mutation,
                lock,
                has_waited: false,
                trace: None,
                fingerprint: None,
            });
        }
    }

    /// Queues a request for a lock behind the writes to its row.
    pub fn add_lock(&mut self, row: &[u8], id: LockId, lease: Duration, reply: Reply<Vec<Answer>>) {
        let writes = vec![(0, Put::new(row).into(), Some(id))];
        self.add_editless(writes, reply).lease = Some(lease);
    }

    pub fn add_barrier(&mut self, rows: Vec<Bytes>, reply: Reply<Vec<Answer>>) {
        let writes = rows.iter().map(|row| (0, Put::new(&row[..]).into(), None)).collect();
        self.add_editless(writes, reply).is_barrier = true;
    }

    fn add_editless(
        &mut self,
        writes: Vec<(u64, Mutation, Option<LockId>)>,
        reply: Reply<Vec<Answer>>,
    ) -> &mut Job {
        let nobody = Contact { client: 0, lowest_unanswered: 0, at: 0 };
        self.add(
            WriteBatch { sender: Sender::default(), writes, tracer: None, reply },
            nobody,
            Duration::MAX,
        );
        self.job(self.last_job)
    }

    pub fn job(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("a job outlives its writes")
    }

    pub fn may_have_ready(&self) -> bool {
        !self.ready.is_empty() || (!self.parked.is_empty() && self.slow_writes < MOST_SLOW_WRITES)
    }

    /// The next write, unless it had to join the queue of a held row.
    pub fn take_ready(&mut self) -> Option<Write> {
        if self.slow_writes < MOST_SLOW_WRITES
            && let Some(row) = self.parked.pop_front()
        {
            self.release(&row);
        }
        let write = self.ready.pop_front()?;
        let Some(waiting) = self.held.get_mut(&write.mutation.row) else { return Some(write) };
        waiting.push_back(write);
        None
    }

    /// Keeps a lock that is released while it waits its turn from being granted to nobody.
    pub fn cancel_lock(&mut self, row: &Bytes, id: LockId) {
        let waiting = self.ready.iter().chain(self.held.get(row).into_iter().flatten());
        for write in waiting.filter(|write| write.lock.is_some_and(|it| it.owner == id.owner)) {
            if let Some(job) = self.jobs.get_mut(&write.job).filter(|job| job.lease.is_some()) {
                job.refusal = Some(Answer::Done(Err(super::locks::locked(row))));
            }
        }
    }

    /// Puts a write back, to be judged once its row is released.
    pub fn hold(&mut self, write: Write) {
        self.held.insert(write.mutation.row.clone(), [write].into());
    }

    /// For a write that is away meanwhile.
    pub fn hold_row(&mut self, row: &Bytes) {
        self.held.insert(row.clone(), VecDeque::new());
    }

    /// Puts a write whose row has just been released before those that waited behind it.
    pub fn resume(&mut self, write: Write) {
        self.ready.push_front(write);
    }

    pub fn release(&mut self, row: &Bytes) {
        let waiting = self.held.remove(row).unwrap_or_default();
        waiting.into_iter().rev().for_each(|write| self.ready.push_front(write));
    }

    /// Holds the write's row, and gives the write back if it may go to another thread now.
    pub fn start_slow(&mut self, write: Write) -> Option<Write> {
        if self.slow_writes == MOST_SLOW_WRITES {
            self.parked.push_back(write.mutation.row.clone());
            self.hold(write);
            return None;
        }
        self.slow_writes += 1;
        self.hold_row(&write.mutation.row);
        Some(write)
    }

    pub fn end_slow(&mut self, write: &Write) {
        self.slow_writes -= 1;
        self.release(&write.mutation.row);
    }

    /// True if it was the last write of its job.
    pub fn settle(&mut self, write: &Write, answer: Answer) -> bool {
        let job = self.job(write.job);
        job.result_bytes += answer.row().map_or(0, Row::size);
        job.answers[write.index] = answer;
        job.unjudged -= 1;
        job.unjudged == 0
    }

    pub fn reply(&mut self, id: JobId) {
        let Some(Job { reply, answers, origin, .. }) = self.jobs.remove(&id) else { return };
        self.nested_jobs -= usize::from(origin != Origin::Client);
        if self.jobs.is_empty() {
            // Thousands of idle regions must not each keep room for their largest batch.
            (self.jobs, self.ready, self.held, self.parked) = Default::default();
        }
        if let Some(reply) = reply {
            answer(reply, Ok(answers));
        }
    }

    /// Stops every client from waiting. The writes stay in order, and may yet be applied.
    pub fn reply_unknown(&mut self, cause: &Error) {
        for reply in self.jobs.values_mut().filter_map(|job| job.reply.take()) {
            answer(reply, Err(Error::OutcomeUnknown(cause.to_string())));
        }
    }
}
