//! The second phase of a bulk load: sends the sorted rows, and skips those that are loaded already.
//!
//! Each slice of the keys is sent a *part* at a time. A part is the rows that one region turns into
//! store files and attaches in one step. If the region loses a part, as it does when it moves or
//! splits, the part is sent again.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use indicatif::ProgressBar;
use tokio::runtime::Runtime;

use super::cells::CellSorter;
use super::count::Count;
use super::{join, sort_failed};
use crate::KeyRange;
use crate::client::bulk::{BulkLoad, Part, Start};
use crate::model::varint;
use crate::rpc::message::BeginPart;
use crate::runtime::threads;
use crate::runtime::time::Instant;
use crate::transfer::import::sort::{Merge, Sorter};

const CHUNK_BYTES: usize = 1 << 20;
/// A lost part is given up only after this many attempts, and after this much time.
const MIN_ATTEMPTS: u32 = 8;
const MIN_RETRY_TIME: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub struct Sender<'a> {
    pub runtime: &'a Runtime,
    pub load: &'a BulkLoad,
    pub id: u128,
    pub families: Vec<String>,
    pub sorted: &'a Sorter,
    /// The bytes of memory in which each slice may sort the cells of a wide row.
    pub wide_row_memory: usize,
    /// Counts rows.
    pub progress: ProgressBar,
    /// Set once any slice has failed.
    pub is_stopping: AtomicBool,
}

/// What became of the rows of a slice.
#[derive(Default)]
pub struct SliceOutcome {
    pub loaded: Count,
    /// What an earlier run had loaded.
    pub skipped: Count,
    pub unconfirmed: Option<UnconfirmedPart>,
}

/// A part whose attachment got no answer, so that the server may or may not have it.
pub struct UnconfirmedPart {
    pub count: Count,
    /// The end of the part's range of keys.
    end: Option<Bytes>,
}

impl Sender<'_> {
    /// Sends each slice from its own thread. The first failure stops them all, and is returned.
    pub fn send_all(&self, slices: Vec<KeyRange>) -> (Vec<SliceOutcome>, Option<anyhow::Error>) {
        self.progress.tick();
        #[expect(
            clippy::disallowed_methods,
            reason = "an import is a tool, which no simulation runs"
        )]
        let (outcomes, results): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
            let threads: Vec<_> =
                slices.into_iter().map(|it| scope.spawn(move || self.send(it))).collect();
            threads.into_iter().map(join).unzip()
        });
        (outcomes, results.into_iter().filter_map(Result::err).find(|it| !it.is::<Stopped>()))
    }

    fn send(&self, slice: KeyRange) -> (SliceOutcome, Result<()>) {
        let mut sent = SliceOutcome::default();
        let outcome = self.send_parts(slice, &mut sent);
        self.is_stopping.fetch_or(outcome.is_err(), Relaxed);
        (sent, outcome)
    }

    fn send_parts(&self, mut remaining: KeyRange, sent: &mut SliceOutcome) -> Result<()> {
        let mut records = self.sorted.read(remaining.clone()).map_err(sort_failed)?;
        let mut retries = None;
        while let Some(row) = records.key().filter(|_| !self.is_stopping.load(Relaxed)) {
            let (families, row) = (self.families.clone(), Bytes::copy_from_slice(row));
            let begin = BeginPart { load: self.id, families, keys: remaining.clone(), row };
            let end = match self.runtime.block_on(self.load.begin(begin))? {
                Start::LoadedUpTo(end) => self.skip(&mut records, &end, sent).map(|()| end),
                Start::Part(mut part) => self.send_part(&mut part, &mut records, sent),
            };
            match end {
                Ok(None) => break,
                Ok(Some(end)) => (remaining.start, retries) = (end, None),
                Err(error) if error.downcast_ref().is_some_and(Part::is_lost) => {
                    let (attempts, since) = retries.get_or_insert((0, Instant::now()));
                    *attempts += 1;
                    if *attempts >= MIN_ATTEMPTS && since.elapsed() >= MIN_RETRY_TIME {
                        return Err(error);
                    }
                    threads::sleep(MAX_PAUSE.min(PAUSE * (*attempts - 1)));
                    records = self.sorted.read(remaining.clone()).map_err(sort_failed)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Skips the records before `end`, which the server has already. Those of an unconfirmed part
    /// count as loaded by this run.
    fn skip(
        &self,
        records: &mut Merge<'_>,
        end: &Option<Bytes>,
        sent: &mut SliceOutcome,
    ) -> Result<()> {
        let mut payload = Vec::new();
        while records.key().is_some() && records.key_before(end).is_some() {
            let is_own =
                sent.unconfirmed.as_ref().is_some_and(|it| records.key_before(&it.end).is_some());
            payload.clear();
            records.take(&mut payload).map_err(sort_failed)?;
            let count = Count::take(&mut payload);
            *(if is_own { &mut sent.loaded } else { &mut sent.skipped }) += count;
            self.progress.inc(count.rows);
        }
        // The part's region may have split since, and then its halves are skipped one by one.
        sent.unconfirmed
            .take_if(|it| records.key().is_none() || records.key_before(&it.end).is_none());
        Ok(())
    }

    /// Sends and attaches one part. Returns the key at which the next part starts.
    fn send_part(
        &self,
        part: &mut Part,
        records: &mut Merge<'_>,
        sent: &mut SliceOutcome,
    ) -> Result<Option<Bytes>> {
        let (terms, mut count) = (part.terms.clone(), Count::default());
        let mut cells = CellSorter::new(terms.timestamp, self.wide_row_memory);
        let new_chunk = || Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 8);
        let (mut key, mut chunk, mut bytes) = (Vec::new(), new_chunk(), 0);
        while bytes + (chunk.len() as u64) < terms.most_bytes
            && let Some(next) = records.key_before(&terms.keys.end)
        {
            next.clone_into(&mut key);
            while records.key() == Some(&key) {
                records.take(&mut cells.unsorted).map_err(sort_failed)?;
                count += Count::take(&mut cells.unsorted);
                cells.bound_memory().map_err(sort_failed)?;
            }
            cells.drain(|cells| {
                varint::put_bytes(&mut chunk, &key);
                varint::put_bytes(&mut chunk, cells);
                if chunk.len() >= CHUNK_BYTES {
                    bytes += chunk.len() as u64;
                    let full = std::mem::replace(&mut chunk, new_chunk());
                    self.runtime.block_on(part.append(full.into()))?;
                }
                Ok(())
            })?;
            if self.is_stopping.load(Relaxed) {
                bail!(Stopped);
            }
        }
        self.runtime.block_on(part.append(chunk.into()))?;
        self.runtime.block_on(part.settle())?;

        let next = records.key_before(&terms.keys.end).map(Bytes::copy_from_slice);
        let end = next.or(terms.keys.end);
        sent.unconfirmed = Some(UnconfirmedPart { count, end: end.clone() });
        self.runtime.block_on(part.attach(end.clone()))?;
        sent.unconfirmed = None;
        sent.loaded += count;
        self.progress.inc(count.rows);
        Ok(end)
    }
}

/// The error with which a slice stops because another slice has failed.
#[derive(Debug, thiserror::Error)]
#[error("another part of the load has failed")]
struct Stopped;
