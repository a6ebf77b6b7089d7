//! Runs reads on the calling thread, and between their attempts waits for the blocks that they lack
//! from shared storage.

use futures::future::join_all;

use super::RegionReader;
use crate::rpc::reads::note_cold_read;
use crate::service::handlers::BatchGet;
use crate::storage::disk::ReadPattern;
use crate::storage::file::FetchedBlocks;
use crate::storage::read::{Access, Halt, Reader, Selection, Step};

impl RegionReader {
    /// Begins to fetch blocks for a read.
    pub fn begin_fetching(&self, pattern: ReadPattern) -> FetchedBlocks {
        if self.fetcher.has_room(pattern) {
            note_cold_read();
        }
        self.fetcher.begin(pattern)
    }

    /// Repeats a read until it lacks no block. If it halts with `WouldBlock`, it needs a thread.
    pub async fn read_inline<T>(
        &self,
        pattern: ReadPattern,
        read: impl Fn(Access) -> Step<T>,
    ) -> Step<T> {
        let (mut access, mut blocks) = (self.blocking_reads.inline_access(), None);
        loop {
            let missing = match read(access) {
                Err(Halt::Missing(missing)) => *missing,
                read => return read,
            };
            let blocks = blocks.get_or_insert_with(|| self.begin_fetching(pattern));
            Box::pin(blocks.add(missing)).await?;
            access = self.blocking_reads.inline_access().repeating();
        }
    }

    /// Brings the first blocks of some gets into the caches, all at once, for gets that must then
    /// run one after another. It takes as many as can be fetched at once, and says how many.
    pub async fn prefetch(&self, gets: impl Iterator<Item = &BatchGet>) -> usize {
        let gets: Vec<_> = gets.take(self.fetches_at_once).collect();
        if gets.len() > 1 {
            join_all(gets.iter().map(|get| self.prefetch_row(get))).await;
        }
        gets.len()
    }

    async fn prefetch_row(&self, BatchGet { region, get, .. }: &BatchGet) {
        let find = |access| {
            let view = &self.regions.get(*region)?.view;
            let selection = Selection::new(&get.query, &view.region.table)?;
            Reader::row(view, get.row(), &[], selection, 0, access).map(drop)
        };
        // The get itself will report any failure.
        drop(self.read_inline(ReadPattern::Point, find).await);
    }
}
