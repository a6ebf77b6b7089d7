//! The gets of a batch. They run on the connection's thread until one would block or they have run
//! long. The rest then move to a thread for blocking reads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures::future::try_join_all;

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
use crate::storage::read::{Access, Halt};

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
        let mut gets =
            PendingGets { unread: gets.into(), observed: Vec::new(), origin, response_bytes };
        let access = self.reader.blocking_reads.inline_access();
        let would_block = !gets.read(&self.reader, access, |index, answer| answers[index] = answer);
        let blocked = gets.unread.front().filter(|_| would_block);
        let next = blocked.or(gets.observed.first().map(|(get, _)| get));
        let Some(next) = next.map(|it| it.index) else { return };
        match Box::pin(self.read_on_other_threads(gets, would_block)).await {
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

    async fn read_on_other_threads(
        &self,
        mut gets: PendingGets,
        would_block: bool,
    ) -> Result<Vec<(usize, Answer)>> {
        let mut read = Vec::new();
        if would_block {
            let reader = self.reader.clone();
            let reading = self.reader.blocking_reads.run(move || {
                gets.read(&reader, Access::BLOCKING, |index, answer| read.push((index, answer)));
                Ok((gets, read))
            });
            (gets, read) = reading.await?;
        }
        if !gets.observed.is_empty() {
            read.extend(self.hooks.gets(gets.observed, gets.origin, gets.response_bytes).await?);
        }
        Ok(read)
    }
}

/// The gets of one batch that have no answer yet.
struct PendingGets {
    unread: VecDeque<BatchGet>,
    /// Gets that must go through hooks. They are set aside for the coprocessor host's thread.
    observed: Vec<(BatchGet, Hooks)>,
    origin: Origin,
    response_bytes: usize,
}

impl PendingGets {
    /// Reads until the response is full. Returns false if it stopped at a get that would block.
    fn read(
        &mut self,
        reader: &RegionReader,
        mut access: Access,
        mut on_answer: impl FnMut(usize, Answer),
    ) -> bool {
        while let Some(BatchGet { index, region, get }) =
            self.unread.front().filter(|_| self.response_bytes < RESPONSE_BYTES)
        {
            if access.may_block() {
                // Each get starts afresh, so that many of them are not taken for a big scan, which
                // may not fill the cache.
                access = Access::BLOCKING;
            }
            let online = reader.regions.get(*region);
            if let Some(hooks) = online.as_ref().ok().and_then(|it| read_hooks(it, self.origin)) {
                self.observed.extend(self.unread.pop_front().map(|get| (get, hooks.clone())));
                continue;
            }
            let now = reader.now(self.origin);
            let limit = RowLimit {
                bytes: WIDE_ROW,
                allows_large_cell: self.response_bytes == 0,
                already_held: self.response_bytes,
            };
            let read = online.map_err(Halt::from);
            let answer = match read.and_then(|it| read_row(&it, get, now, limit, &mut access)) {
                Ok(RowRead::Whole(row)) => Answer::Done(Ok(ActionResult::Read(row))),
                Ok(RowRead::TooWide(_)) => Answer::TooWide,
                Err(Halt::WouldBlock) => return false,
                Err(Halt::Failed(error)) => Answer::Done(Err(*error)),
            };
            self.response_bytes += answer.row().map_or(0, Row::size);
            on_answer(*index, answer);
            self.unread.pop_front();
        }
        true
    }
}
