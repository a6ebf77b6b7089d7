//! Sends one slice of the sorted rows, a part at a time, and passes over what is loaded already.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use indicatif::ProgressBar;
use tokio::runtime::Runtime;

use super::cells::RowCells;
use super::sort::{Merge, Sorter};
use super::{Count, temporary};
use crate::KeyRange;
use crate::client::bulk::{BulkLoad, Part, Start};
use crate::model::varint;
use crate::rpc::message::BeginPart;
use crate::runtime::threads;
use crate::runtime::time::Instant;

const CHUNK_BYTES: usize = 1 << 20;
/// A part is given up once it has been lost this often, and for this long.
const MOST_LOSSES: u32 = 8;
const LONGEST_TROUBLE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Sender<'a> {
    pub runtime: &'a Runtime,
    pub load: &'a BulkLoad,
    pub id: u128,
    pub families: Vec<String>,
    pub sorted: &'a Sorter,
    /// For sorting a wide row.
    pub memory: usize,
    /// Counts rows.
    pub progress: ProgressBar,
    /// Set once any slice has failed.
    pub is_stopping: AtomicBool,
}

/// What became of the rows of a slice.
#[derive(Default)]
pub struct Sent {
    pub loaded: Count,
    /// By an earlier run.
    pub skipped: Count,
    /// The rows of a part that may have been attached unbeknown, and where its keys end.
    pub doubt: Option<(Count, Option<Bytes>)>,
}

impl Sender<'_> {
    pub fn send(&self, slice: KeyRange) -> (Sent, Result<()>) {
        let mut sent = Sent::default();
        let outcome = self.send_parts(slice, &mut sent);
        self.is_stopping.fetch_or(outcome.is_err(), Relaxed);
        (sent, outcome)
    }

    fn send_parts(&self, mut left: KeyRange, sent: &mut Sent) -> Result<()> {
        let mut records = self.sorted.read(left.clone()).map_err(temporary)?;
        let mut trouble = None;
        while let Some(row) = records.key().filter(|_| !self.is_stopping.load(Relaxed)) {
            let (families, row) = (self.families.clone(), Bytes::copy_from_slice(row));
            let begin = BeginPart { load: self.id, families, keys: left.clone(), row };
            let end = match self.runtime.block_on(self.load.begin(begin))? {
                Start::LoadedUpTo(end) => self.skip(&mut records, &end, sent).map(|()| end),
                Start::Part(mut part) => self.send_part(&mut part, &mut records, sent),
            };
            match end {
                Ok(None) => break,
                Ok(Some(end)) => (left.start, trouble) = (end, None),
                Err(error) if error.downcast_ref().is_some_and(Part::is_lost) => {
                    let (losses, since) = trouble.get_or_insert((0, Instant::now()));
                    *losses += 1;
                    if *losses >= MOST_LOSSES && since.elapsed() >= LONGEST_TROUBLE {
                        return Err(error);
                    }
                    threads::sleep(LONGEST_PAUSE.min(PAUSE * (*losses - 1)));
                    records = self.sorted.read(left.clone()).map_err(temporary)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn skip(&self, records: &mut Merge<'_>, end: &Option<Bytes>, sent: &mut Sent) -> Result<()> {
        let mut payload = Vec::new();
        while records.key().is_some() && records.key_before(end).is_some() {
            let is_own = sent.doubt.as_ref().is_some_and(|it| records.key_before(&it.1).is_some());
            payload.clear();
            records.take(&mut payload).map_err(temporary)?;
            let count = Count::take(&mut payload);
            *(if is_own { &mut sent.loaded } else { &mut sent.skipped }) += count;
            self.progress.inc(count.rows);
        }
        // A part may have been split since, and its halves are passed over one by one.
        sent.doubt.take_if(|it| records.key().is_none() || records.key_before(&it.1).is_none());
        Ok(())
    }

    /// Gives the first key that is left after the part.
    fn send_part(
        &self,
        part: &mut Part,
        records: &mut Merge<'_>,
        sent: &mut Sent,
    ) -> Result<Option<Bytes>> {
        let (terms, mut count) = (part.terms.clone(), Count::default());
        let mut cells = RowCells::new(terms.timestamp, self.memory);
        let new_chunk = || Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 8);
        let (mut key, mut chunk, mut bytes) = (Vec::new(), new_chunk(), 0);
        while bytes + (chunk.len() as u64) < terms.most_bytes
            && let Some(next) = records.key_before(&terms.keys.end)
        {
            next.clone_into(&mut key);
            while records.key() == Some(&key) {
                records.take(&mut cells.unsorted).map_err(temporary)?;
                count += Count::take(&mut cells.unsorted);
                cells.bound_memory().map_err(temporary)?;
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
        sent.doubt = Some((count, end.clone()));
        self.runtime.block_on(part.attach(end.clone()))?;
        sent.doubt = None;
        sent.loaded += count;
        self.progress.inc(count.rows);
        Ok(end)
    }
}

/// Why a slice ends when the fault is another's.
#[derive(Debug, thiserror::Error)]
#[error("another part of the load has failed")]
pub struct Stopped;
