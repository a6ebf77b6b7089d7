//! The requests that wait for their turn, in order of arrival within each row.
//!
//! A write that cannot be evaluated at once *holds* its row: later requests for that row queue
//! behind it while other rows go on.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use super::batches::AnswerSlot;
use crate::model::lock::LockId;
use crate::model::{Mutation, Timestamp};
use crate::storage::file::FetchedBlocks;
use crate::storage::write::ledger::Fingerprint;

/// How many cold reads may run at once. The size of their results is not known in advance, so
/// their number is what bounds the memory that they take.
const MOST_COLD_READS: usize = 8;
/// How many writes may wait for blocks from shared storage at once. A large batch must not queue so
/// many fetches that its last writes time out.
const MOST_FETCHES: usize = 256;

/// Why a write is away from the queue while it reads its row.
#[derive(Clone, Copy)]
pub enum Wait {
    ColdRead,
    Fetch,
}

/// The writes that wait in one way.
#[derive(Default)]
struct Waits {
    under_way: usize,
    /// The held rows whose first write waits for one of those to end.
    parked: VecDeque<Bytes>,
}

pub enum Request {
    Write(Write),
    Lock(LockRequest),
    /// Only waits for the earlier writes to its row.
    Barrier(AnswerSlot, Bytes),
}

impl Request {
    fn row(&self) -> &Bytes {
        match self {
            Self::Write(write) => &write.mutation.row,
            Self::Lock(LockRequest { row, .. }) | Self::Barrier(_, row) => row,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Write(write) => write.mutation.size(),
            Self::Lock(_) | Self::Barrier(..) => self.row().len(),
        }
    }
}

/// One mutation on its way through the pipeline.
pub struct Write {
    pub(super) slot: AnswerSlot,
    /// With its client's id, this names the write across its retries.
    pub(super) write_number: u64,
    pub(super) mutation: Mutation,
    /// The lock that the write claims to hold on its row.
    pub(super) lock: Option<LockId>,
    /// The timestamp with which it is evaluated, and 0 until one has been chosen.
    pub(super) timestamp: Timestamp,
    pub(super) has_waited_for_clock: bool,
    pub(super) was_observed: bool,
    /// The fingerprint of the mutation as it was sent, if "after" hooks are to follow.
    pub(super) fingerprint: Option<Fingerprint>,
    /// The blocks that have been fetched for its evaluation.
    pub(super) fetched: Option<Box<FetchedBlocks>>,
    /// Whether it reads too much to be evaluated by way of fetches.
    pub(super) needs_thread: bool,
}

impl Write {
    pub(super) fn new(
        slot: AnswerSlot,
        (write_number, mutation, lock): (u64, Mutation, Option<LockId>),
    ) -> Self {
        Self {
            slot,
            write_number,
            mutation,
            lock,
            timestamp: 0,
            has_waited_for_clock: false,
            was_observed: false,
            fingerprint: None,
            fetched: None,
            needs_thread: false,
        }
    }

    pub fn mutation(&self) -> &Mutation {
        &self.mutation
    }
}

pub struct LockRequest {
    pub slot: AnswerSlot,
    pub row: Bytes,
    pub id: LockId,
    pub lease: Duration,
    /// Whether its owner has released the lock while this request waited.
    pub is_cancelled: bool,
}

#[derive(Default)]
pub struct RowQueue {
    ready: VecDeque<Request>,
    /// The rows that are held, each with the requests that wait for it.
    held: HashMap<Bytes, VecDeque<Request>>,
    /// By [`Wait`].
    waits: [Waits; 2],
}

impl RowQueue {
    fn has_room(&self, wait: Wait) -> bool {
        self.waits[wait as usize].under_way < [MOST_COLD_READS, MOST_FETCHES][wait as usize]
    }

    /// A kind of wait that has room for a parked write.
    fn ready_wait(&self) -> Option<Wait> {
        let is_ready =
            |&wait: &Wait| !self.waits[wait as usize].parked.is_empty() && self.has_room(wait);
        [Wait::ColdRead, Wait::Fetch].into_iter().find(is_ready)
    }

    pub fn extend(&mut self, requests: impl IntoIterator<Item = Request>) {
        self.ready.extend(requests);
    }

    pub fn may_have_ready(&self) -> bool {
        !self.ready.is_empty() || self.ready_wait().is_some()
    }

    /// The next request, unless it had to join the queue of a held row.
    pub fn take_ready(&mut self) -> Option<Request> {
        if let Some(wait) = self.ready_wait()
            && let Some(row) = self.waits[wait as usize].parked.pop_front()
        {
            self.release(&row);
        }
        let request = self.ready.pop_front()?;
        let Some(waiting) = self.held.get_mut(request.row()) else { return Some(request) };
        waiting.push_back(request);
        None
    }

    /// Keeps a lock that is released while it waits for its turn from being granted to nobody.
    pub fn cancel_lock(&mut self, row: &Bytes, id: LockId) {
        for request in self.ready.iter_mut().chain(self.held.get_mut(row).into_iter().flatten()) {
            if let Request::Lock(lock) = request {
                lock.is_cancelled |= lock.id.owner == id.owner;
            }
        }
    }

    /// Holds a row for a write that leaves the queue meanwhile.
    pub fn hold(&mut self, row: &Bytes) {
        self.held.insert(row.clone(), VecDeque::new());
    }

    /// Holds a row for a write that is to have another turn once the row is released.
    pub fn hold_and_requeue(&mut self, write: Write) {
        self.held.insert(write.mutation.row.clone(), [Request::Write(write)].into());
    }

    /// Makes the requests that have waited for a row the next to be taken.
    pub fn release(&mut self, row: &Bytes) {
        let waiting = self.held.remove(row).unwrap_or_default();
        waiting.into_iter().rev().for_each(|request| self.ready.push_front(request));
    }

    /// Puts a write whose row has just been released before the requests that waited behind it.
    pub fn resume(&mut self, write: Write) {
        self.ready.push_front(Request::Write(write));
    }

    /// Holds the write's row, and gives the write back if its wait may start now. One that has
    /// fetched blocks always may, since it holds memory that those before it might need.
    pub fn start_wait(&mut self, wait: Wait, write: Write) -> Option<Write> {
        if !self.has_room(wait) && write.fetched.is_none() {
            self.waits[wait as usize].parked.push_back(write.mutation.row.clone());
            self.hold_and_requeue(write);
            return None;
        }
        self.waits[wait as usize].under_way += 1;
        self.hold(&write.mutation.row);
        Some(write)
    }

    pub fn end_wait(&mut self, wait: Wait, write: &Write) {
        self.waits[wait as usize].under_way -= 1;
        self.release(&write.mutation.row);
    }
}
