//! Fetches of single blocks from shared storage, for reads that must not block their thread.
//!
//! Such a read stops with the blocks that it [lacks](Missing). Its caller waits for their fetches,
//! and then runs the read again from its start. A file lists each fetch for as long as any read
//! holds it. So reads that lack the same block share one fetch, and the next attempt finds the
//! bytes even if no cache has room for them. A point read never waits for the fetch of a scan, though,
//! since that may be queued behind other scans or read far ahead.
//!
//! Fetched bytes are as they are stored. The read verifies them like any others.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use super::block_reader::BlockReader;
use super::block_writer::Extent;
use crate::model::Result;
use crate::storage::disk::ReadPattern;
use crate::storage::read::{Access, Halt, Step};

/// The blocks that a read must have before it can get further.
pub struct Missing(Vec<(Arc<BlockReader>, Extent)>);

impl Missing {
    pub(super) fn block(file: &Arc<BlockReader>, extent: Extent) -> Halt {
        Halt::Missing(Box::new(Self(vec![(file.clone(), extent)])))
    }

    /// Takes a step for each item. It goes on past those that lack blocks, so that the blocks of
    /// all can be fetched together.
    #[inline]
    pub fn gather<T>(
        items: impl IntoIterator<Item = T>,
        mut step: impl FnMut(T) -> Step<()>,
    ) -> Step<()> {
        let mut gathered: Option<Box<Self>> = None;
        for item in items {
            match (step(item), &mut gathered) {
                (Err(Halt::Missing(more)), Some(gathered)) => gathered.0.extend(more.0),
                (Err(Halt::Missing(first)), None) => gathered = Some(first),
                (stepped, _) => stepped?,
            }
        }
        gathered.map_or(Ok(()), |it| Err(Halt::Missing(it)))
    }

    /// The stored size of each block.
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(_, extent)| extent.len as usize)
    }

    /// Joins the fetch of each block, or makes one.
    pub(super) fn into_fetches(self, pattern: ReadPattern) -> Vec<Arc<Fetch>> {
        self.0.into_iter().map(|(file, extent)| Fetch::of(&file, extent, pattern)).collect()
    }
}

impl std::fmt::Debug for Missing {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.0.iter().map(|(file, it)| (&file.path, it.offset))).finish()
    }
}

/// The fetches of one file that some read holds, by their offsets and patterns.
#[derive(Default)]
pub(super) struct Fetches(Mutex<BTreeMap<(u64, ReadPattern), Weak<Fetch>>>);

impl Fetches {
    /// Fills the buffer with a block, if that has been fetched.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> bool {
        [ReadPattern::Point, ReadPattern::Scan].into_iter().any(|pattern| {
            let fetch = self.0.lock().get(&(offset, pattern)).and_then(Weak::upgrade);
            let bytes = fetch.as_ref().and_then(|it| it.outcome.get()?.as_ref().ok());
            let bytes = bytes.filter(|it| it.len() == buffer.len());
            bytes.map(|it| buffer.copy_from_slice(it)).is_some()
        })
    }
}

pub(super) struct Fetch {
    file: Arc<BlockReader>,
    extent: Extent,
    pattern: ReadPattern,
    outcome: OnceCell<Result<Bytes>>,
}

impl Fetch {
    fn of(file: &Arc<BlockReader>, extent: Extent, pattern: ReadPattern) -> Arc<Self> {
        let (mut fetches, key) = (file.fetches.0.lock(), (extent.offset, pattern));
        fetches.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let fetch =
                Arc::new(Self { file: file.clone(), extent, pattern, outcome: OnceCell::new() });
            fetches.insert(key, Arc::downgrade(&fetch));
            fetch
        })
    }

    /// The first to wait makes the call to storage, once it has one of the `turns`. If it gives up,
    /// the next takes over.
    pub async fn wait(&self, turns: &Semaphore) -> Result<()> {
        let fetch = async || {
            let (_turn, Extent { offset, len }) = (turns.acquire().await, self.extent);
            let fetched = self.file.reader.clone().fetch(offset..offset + len, self.pattern).await;
            fetched.map_err(|error| {
                // Later reads must try again.
                self.unlist();
                self.file.failure(&error, &Access::INLINE)
            })
        };
        self.outcome.get_or_init(fetch).await.clone().map(drop)
    }

    fn unlist(&self) {
        let (mut fetches, key) = (self.file.fetches.0.lock(), (self.extent.offset, self.pattern));
        if fetches.get(&key).is_some_and(|it| std::ptr::eq(it.as_ptr(), self)) {
            fetches.remove(&key);
        }
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        self.unlist();
    }
}
