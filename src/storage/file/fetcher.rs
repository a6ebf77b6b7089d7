//! Bounds the [fetches](super::fetch) of a server, by their number and by their memory. Point reads
//! and scans each have a share of both, so no point read waits for a scan.
//!
//! A read learns of its blocks in *rounds*: first the index partitions of all its files, and then
//! their data blocks. Reads that held memory while they waited for more could deadlock. So one that
//! cannot have more at once gives back what it has, and waits for the whole amount.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::fetch::{Fetch, Missing};
use crate::model::{Error, Result};
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::{descriptors, time};
use crate::storage::disk::{ReadPattern, RootSettings};
use crate::storage::read::{Halt, Step};

/// Each round repeats the work of those before. A read that needs more goes to a thread, where it
/// reads on from block to block.
const MOST_ROUNDS: u32 = 8;
/// Roughly the buffers of one call to storage.
const CALL_OVERHEAD: usize = 32 << 10;
/// This is enough for both rounds of a usual get, which then waits for memory only once.
const LEAST_RESERVATION: usize = 56 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Scans have one in so many of the calls and bytes, and point reads the rest.
const SCANS_HAVE_ONE_IN: usize = 5;

pub struct Fetcher {
    points: Arc<Share>,
    scans: Arc<Share>,
}

/// What the reads of one pattern may use.
struct Share {
    pattern: ReadPattern,
    /// A permit for each call to storage.
    turns: Semaphore,
    /// A permit for each byte. Unlike a pool, it serves its waiters in order.
    memory: Arc<Semaphore>,
    most_bytes_of_a_read: usize,
    /// A permit for each write in its first round. A batch can have thousands of writes, and other
    /// reads must not wait for memory behind them all.
    writes: Arc<Semaphore>,
    /// Shows the budget what is in use.
    pool: Arc<Pool>,
}

impl Fetcher {
    pub fn new(root: &RootSettings, pool: Arc<Pool>) -> Arc<Self> {
        // A call may need a connection of its own.
        let calls = root.fetches_at_once.min(descriptors::Shares::of_process().store_files);
        let bytes = pool.capacity().min(Semaphore::MAX_PERMITS);
        let share = |pattern, calls: usize, bytes: usize| {
            let (turns, memory) = (Semaphore::new(calls.max(1)), Semaphore::new(bytes).into());
            let (most_bytes_of_a_read, pool) = (bytes / 2, pool.clone());
            let writes = Semaphore::new((bytes / 2 / LEAST_RESERVATION).max(1)).into();
            Arc::new(Share { pattern, turns, memory, most_bytes_of_a_read, writes, pool })
        };
        let (scan_calls, scan_bytes) = (calls / SCANS_HAVE_ONE_IN, bytes / SCANS_HAVE_ONE_IN);
        Arc::new(Self {
            points: share(ReadPattern::Point, calls - scan_calls, bytes - scan_bytes),
            scans: share(ReadPattern::Scan, scan_calls, scan_bytes),
        })
    }

    fn share(&self, pattern: ReadPattern) -> &Arc<Share> {
        match pattern {
            ReadPattern::Point => &self.points,
            ReadPattern::Scan => &self.scans,
        }
    }

    /// Whether a usual read would get its memory at once.
    pub fn has_room(&self, pattern: ReadPattern) -> bool {
        self.share(pattern).memory.available_permits() >= LEAST_RESERVATION
    }

    /// Begins a read that has found blocks missing.
    pub fn begin(&self, pattern: ReadPattern) -> FetchedBlocks {
        let (blocks, bytes, rounds, reserved) = Default::default();
        FetchedBlocks { share: self.share(pattern).clone(), blocks, bytes, rounds, reserved }
    }
}

/// The blocks that have been fetched for one read. Its attempts find them while this exists.
pub struct FetchedBlocks {
    share: Arc<Share>,
    blocks: Vec<Arc<Fetch>>,
    bytes: usize,
    rounds: u32,
    reserved: Option<(OwnedSemaphorePermit, Charge)>,
}

impl FetchedBlocks {
    /// Fetches further blocks, all at once. Fails with `WouldBlock` if the read is too large to go
    /// on in this way.
    pub async fn add(&mut self, missing: Missing) -> Step<()> {
        let needed = self.bytes + missing.sizes().map(|it| it + CALL_OVERHEAD).sum::<usize>();
        let needed = u32::try_from(needed.max(LEAST_RESERVATION)).ok();
        let fits = |it: &u32| *it as usize <= self.share.most_bytes_of_a_read;
        self.rounds += 1;
        let needed = needed.filter(|it| fits(it) && self.rounds <= MOST_ROUNDS);
        self.reserve(needed.ok_or(Halt::WouldBlock)?).await?;
        self.bytes += missing.sizes().sum::<usize>();
        let fetches = missing.into_fetches(self.share.pattern);
        try_join_all(fetches.iter().map(|it| it.wait(&self.share.turns))).await?;
        self.blocks.extend(fetches);
        Ok(())
    }

    /// As [`Self::add`], for the read of a write.
    pub async fn add_for_write(&mut self, missing: Missing) -> Step<()> {
        // A later round holds memory, so it must not wait for writes that wait for memory.
        let _turn = match self.rounds {
            0 => Some(acquire(&self.share.writes, 1).await?),
            _ => None,
        };
        self.add(missing).await
    }

    async fn reserve(&mut self, bytes: u32) -> Result<()> {
        let Share { memory, pool, .. } = &*self.share;
        if let Some((permit, charge)) = &mut self.reserved
            && let lacking = bytes.saturating_sub(charge.bytes() as u32)
            && let Ok(more) = memory.clone().try_acquire_many_owned(lacking)
        {
            permit.merge(more);
            charge.set(permit.num_permits());
            return Ok(());
        }
        (self.blocks, self.bytes, self.reserved) = Default::default();
        let permit = acquire(memory, bytes).await?;
        self.reserved = Some((permit, pool.charge(bytes as usize)));
        Ok(())
    }
}

async fn acquire(semaphore: &Arc<Semaphore>, permits: u32) -> Result<OwnedSemaphorePermit> {
    let waiting = time::timeout(LONGEST_WAIT, semaphore.clone().acquire_many_owned(permits));
    let Ok(Ok(permit)) = waiting.await else {
        metrics::counter!("minke_busy_total").increment(1);
        return Err(Error::Busy("too many reads are waiting for storage".into()));
    };
    Ok(permit)
}
