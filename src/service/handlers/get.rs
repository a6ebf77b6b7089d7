//! The gets of a batch. They run in order on the connection's thread until one would block or they
//! have run long, and the rest then move to a thread for blocking reads. Once one lacks a block from
//! shared storage, they go on out of order, so that many wait for their blocks together.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;

use super::RESPONSE_BYTES;
use crate::actors::ask;
use crate::actors::coprocessor_host::Hooks;
use crate::actors::region::ToRegion;
use crate::model::ids::RegionId;
use crate::model::limits::WIDE_ROW;
use crate::model::{ActionResult, Get, Result, Row};
use crate::rpc::message::{Answer, Origin};
use crate::service::hooks::{HookRunner, read_hooks};
use crate::service::read::{RegionReader, RowLimit, RowRead, read_row};
use crate::storage::disk::ReadPattern;
use crate::storage::memory::workspace::UNRESERVED;
use crate::storage::read::{Access, Halt, Step};

/// Gets whose blocks take more than this together might not fit in one response, and fetching them
/// would be in vain.
const MOST_AWAITED_BYTES: usize = 2 * RESPONSE_BYTES;
/// Cold gets let others use the thread after going through this many bytes.
const WORK_PER_TURN: usize = 1 << 20;
/// What any attempt at a get counts as, in those bytes.
const ATTEMPT_COST: usize = 4 << 10;

pub struct BatchGet {
    /// The get's position in its batch, and so that of its answer.
    pub index: usize,
    pub region: RegionId,
    pub get: Get,
}

pub struct GetHandler {
    reader: Arc<RegionReader>,
    hooks: HookRunner,
}

impl GetHandler {
    pub fn new(reader: Arc<RegionReader>, hooks: HookRunner) -> Self {
        Self { reader, hooks }
    }

    /// Fills in the answers of the gets that fit in a response that has `response_bytes` so far.
    pub async fn handle(
        &self,
        gets: Vec<BatchGet>,
        origin: Origin,
        response_bytes: usize,
        answers: &mut [Answer],
    ) {
        if origin == Origin::Index
            && let Err(error) = Box::pin(self.wait_for_writes(&gets)).await
        {
            return gets.iter().for_each(|it| answers[it.index] = Answer::Done(Err(error.clone())));
        }
        let (unread, observed, answered) = (gets.into(), Vec::new(), Vec::new());
        let mut gets = PendingGets { unread, observed, answered, origin, response_bytes };
        let access = self.reader.blocking_reads.inline_access();
        let halt = gets.read(&self.reader, access, |index, answer| answers[index] = answer).err();
        let halted = gets.unread.front().filter(|_| halt.is_some());
        let next = halted.or(gets.observed.first().map(|(get, _)| get));
        let Some(next) = next.map(|it| it.index) else { return };
        match Box::pin(self.read_rest(gets, halt)).await {
            Ok(read) => read.into_iter().for_each(|(index, answer)| answers[index] = answer),
            Err(error) => answers[next] = Answer::Done(Err(error)),
        }
    }

    /// An index's cleaner must not read a row while a write of it is under way, or it would delete
    /// the entry that this write has just made.
    async fn wait_for_writes(&self, gets: &[BatchGet]) -> Result<()> {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        gets.iter().for_each(|it| rows.entry(it.region).or_default().push(it.get.row.clone()));
        let wait = async |(region, rows)| {
            let region = self.reader.regions.get(region)?.address.clone();
            ask(&region, |reply| ToRegion::Barrier(rows, reply)).await
        };
        try_join_all(rows.into_iter().map(wait)).await.map(drop)
    }

    /// Goes on from the get at which the connection's thread has halted, if any.
    async fn read_rest(
        &self,
        mut gets: PendingGets,
        mut halt: Option<Halt>,
    ) -> Result<Vec<(usize, Answer)>> {
        if matches!(halt, Some(Halt::WouldBlock)) {
            (gets, halt) = self.read_on_thread(gets, Access::BLOCKING_LOCALLY).await?;
        }
        if halt.is_some() {
            gets.read_cold(&self.reader).await;
            if !gets.unread.is_empty() && !gets.is_full() {
                // Those whose filter needs a thread have fetched nothing so far.
                let filtered = gets.unread.iter().filter(|it| it.get.query.filter.is_some());
                self.reader.prefetch(filtered.collect::<Vec<_>>().into_iter()).await;
                (gets, _) = self.read_on_thread(gets, Access::BLOCKING).await?;
            }
        }
        let PendingGets { observed, mut answered, origin, response_bytes, .. } = gets;
        if !observed.is_empty() {
            answered.extend(self.hooks.gets(observed, origin, response_bytes).await?);
        }
        Ok(answered)
    }

    async fn read_on_thread(
        &self,
        mut gets: PendingGets,
        access: Access,
    ) -> Result<(PendingGets, Option<Halt>)> {
        let reader = self.reader.clone();
        let read = move || {
            let mut answered = std::mem::take(&mut gets.answered);
            let read = gets.read(&reader, access, |index, answer| answered.push((index, answer)));
            Ok((PendingGets { answered, ..gets }, read.err()))
        };
        self.reader.blocking_reads.run(read).await
    }
}

/// The gets of one batch whose answers are not in its response yet.
struct PendingGets {
    unread: VecDeque<BatchGet>,
    /// Gets that must go through hooks. They are set aside for the coprocessor host's thread.
    observed: Vec<(BatchGet, Hooks)>,
    /// Answers, each with the position of its get.
    answered: Vec<(usize, Answer)>,
    origin: Origin,
    response_bytes: usize,
}

/// What has become of a get that did not halt.
enum Read {
    Answered(Answer),
    Observed(Hooks),
}

impl PendingGets {
    fn is_full(&self) -> bool {
        self.response_bytes >= RESPONSE_BYTES
    }

    /// Reads in order, until the response is full or a get halts.
    fn read(
        &mut self,
        reader: &RegionReader,
        first_access: Access,
        mut on_answer: impl FnMut(usize, Answer),
    ) -> Step<()> {
        let mut access = first_access;
        while let Some(get) = self.unread.front().filter(|_| !self.is_full()) {
            if access.may_block() {
                // Each get starts afresh, so that many of them are not taken for a big scan, which
                // may not fill the cache.
                access = first_access;
            }
            match self.attempt(reader, get, self.response_bytes, &mut access)? {
                Read::Answered(answer) => {
                    self.response_bytes += answer.row().map_or(0, Row::size);
                    on_answer(get.index, answer);
                    self.unread.pop_front();
                }
                Read::Observed(hooks) => {
                    self.observed.extend(self.unread.pop_front().map(|get| (get, hooks)));
                }
            }
        }
        Ok(())
    }

    /// Reads on this thread, with many gets waiting for their blocks at a time. It leaves as unread
    /// those that need a thread. Others that it does not answer stay deferred.
    async fn read_cold(&mut self, reader: &RegionReader) {
        let (threads, mut untried) = (&reader.blocking_reads, std::mem::take(&mut self.unread));
        let (mut waiting, mut held) = (FuturesUnordered::new(), threads.charge_response(0));
        let (mut awaited_bytes, mut work) = (0, 0);
        while !self.is_full() && (held.bytes() <= UNRESERVED || !threads.is_backed_up()) {
            let may_start =
                waiting.len() < reader.fetches_at_once && awaited_bytes < MOST_AWAITED_BYTES;
            let (get, mut access, blocks, fetched) = match untried.pop_front_if(|_| may_start) {
                Some(get) => (get, threads.inline_access(), None, Ok(())),
                None => {
                    let Some((get, bytes, blocks, fetched)) = waiting.next().await else { break };
                    awaited_bytes -= bytes;
                    (get, threads.inline_access().repeating(), Some(blocks), fetched)
                }
            };
            match fetched.and_then(|()| self.attempt(reader, &get, 0, &mut access)) {
                Ok(Read::Answered(answer)) => {
                    self.response_bytes += answer.row().map_or(0, Row::size);
                    self.answered.push((get.index, answer));
                }
                Ok(Read::Observed(hooks)) => self.observed.push((get, hooks)),
                Err(Halt::WouldBlock) => self.unread.push_back(get),
                Err(Halt::Missing(_)) if awaited_bytes >= MOST_AWAITED_BYTES => {}
                Err(Halt::Missing(missing)) => {
                    let bytes = missing.sizes().max().unwrap_or(0);
                    let begin = || reader.begin_fetching(ReadPattern::Point);
                    let mut blocks = blocks.unwrap_or_else(begin);
                    awaited_bytes += bytes;
                    waiting.push(async move {
                        let fetched = blocks.add(*missing).await;
                        (get, bytes, blocks, fetched)
                    });
                }
                Err(Halt::Failed(error)) => {
                    // While storage is away or overloaded, each further get would wait to fail too.
                    if error.is_transient() {
                        untried.clear();
                    }
                    self.answered.push((get.index, Answer::Done(Err(*error))));
                }
            }
            held.set(self.response_bytes);
            work += ATTEMPT_COST + access.spent();
            if work >= WORK_PER_TURN && untried.len() + waiting.len() > 0 {
                work = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    /// A get that fails has its error as its answer. `already_held` is as in [`RowLimit`].
    #[inline]
    fn attempt(
        &self,
        reader: &RegionReader,
        BatchGet { region, get, .. }: &BatchGet,
        already_held: usize,
        access: &mut Access,
    ) -> Step<Read> {
        let online = reader.regions.get(*region);
        if let Some(hooks) = online.as_ref().ok().and_then(|it| read_hooks(it, self.origin)) {
            return Ok(Read::Observed(hooks.clone()));
        }
        let (now, allows_large_cell) = (reader.now(self.origin), self.response_bytes == 0);
        let limit = RowLimit { bytes: WIDE_ROW, allows_large_cell, already_held };
        let read = online.map_err(Halt::from).and_then(|it| read_row(&it, get, now, limit, access));
        Ok(Read::Answered(match read {
            Ok(RowRead::Whole(row)) => Answer::Done(Ok(ActionResult::Read(row))),
            Ok(RowRead::TooWide(_)) => Answer::TooWide,
            Err(Halt::Failed(error)) => Answer::Done(Err(*error)),
            Err(halt) => return Err(halt),
        }))
    }
}
