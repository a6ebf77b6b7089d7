//! The parts of files that are on their way from the root into the cache. Readers of one part share
//! its download, and all downloads together keep within a number of parts, which bounds their
//! memory.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::PART;
use super::slots::Slots;
use super::table::Key;
use crate::storage::disk::ReadPattern;
use crate::storage::disk::read_at::given_up;

/// The most parts in one download: 8 MiB.
const LONGEST_DOWNLOAD: u64 = 64;
/// A part is eight times a usual block. So that a burst of gets is not limited by the network or the
/// local disk, only this many at a time download whole parts.
const POINT_DOWNLOADS: usize = 32;

pub struct Downloads {
    most_parts: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_part: BTreeMap<Key, Arc<Download>>,
    /// The sum of the downloads' lengths. They may overlap.
    parts: u64,
    for_points: usize,
}

pub struct Download {
    first: Key,
    parts: u64,
    pattern: ReadPattern,
    outcome: SetOnce<io::Result<Bytes>>,
}

impl Download {
    fn keys(&self) -> impl Iterator<Item = Key> {
        (0..self.parts).map(|number| self.first.with_part(self.first.part + number))
    }

    /// The bytes of the file that it covers.
    pub fn range(&self) -> Range<u64> {
        let start = self.first.offset();
        start..self.first.size.min(start + self.parts * PART as u64)
    }

    /// Waits for its bytes from this offset of the file on.
    pub async fn bytes_from(&self, offset: u64) -> io::Result<&[u8]> {
        match self.outcome.wait().await {
            Ok(bytes) => Ok(&bytes[(offset - self.first.offset()) as usize..]),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
    }
}

/// Where a reader gets a part that it has not found in the cache.
pub enum Source {
    /// The cache has it after all.
    Cache,
    /// Another reader is downloading it.
    Joined(Arc<Download>),
    /// This reader must download it.
    Started(Downloader),
    /// The reader takes only its own bytes from the root. Either there is no room for another
    /// download, or it is a point read that would have to wait for all that a scan reads ahead.
    Root,
}

impl Downloads {
    pub fn new(memory: usize) -> Arc<Self> {
        Arc::new(Self { most_parts: (memory / PART) as u64, state: Mutex::default() })
    }

    /// Finds the source of a part. `plan` is given the most parts that a new download may have, and
    /// chooses them. They must include this one.
    pub fn source(
        self: &Arc<Self>,
        (slots, key): (&Arc<Slots>, Key),
        pattern: ReadPattern,
        plan: impl FnOnce(u64) -> Range<u64>,
    ) -> Source {
        let mut state = self.state.lock();
        if let Some(download) = state.by_part.get(&key) {
            return match (pattern, download.pattern) {
                (ReadPattern::Point, ReadPattern::Scan) => Source::Root,
                _ => Source::Joined(download.clone()),
            };
        } else if slots.contains(key) {
            return Source::Cache;
        }
        // One download leaves half of the room to others.
        let most = (self.most_parts.saturating_sub(state.parts) / 2).min(LONGEST_DOWNLOAD);
        if most == 0 || (pattern == ReadPattern::Point && state.for_points == POINT_DOWNLOADS) {
            return Source::Root;
        }
        let Range { mut start, end } = plan(most);
        let mut end = end.min(start + most).min(key.size.div_ceil(PART as u64));
        let is_covered = |part| {
            state.by_part.contains_key(&key.with_part(part)) || slots.contains(key.with_part(part))
        };
        while start < key.part && is_covered(start) {
            start += 1;
        }
        while end - 1 > key.part && is_covered(end - 1) {
            end -= 1;
        }
        let (first, parts) = (key.with_part(start), end - start);
        let download = Arc::new(Download { first, parts, pattern, outcome: SetOnce::new() });
        for key in download.keys() {
            state.by_part.entry(key).or_insert_with(|| download.clone());
        }
        state.parts += parts;
        state.for_points += usize::from(pattern == ReadPattern::Point);
        let (downloads, slots) = (self.clone(), slots.clone());
        Source::Started(Downloader { download, downloads, slots, outcome: None })
    }
}

/// The duty to finish a download. Dropping it fails the download, so that nobody waits for ever.
pub struct Downloader {
    pub download: Arc<Download>,
    downloads: Arc<Downloads>,
    slots: Arc<Slots>,
    outcome: Option<io::Result<Bytes>>,
}

impl Downloader {
    /// Writes the parts to the cache, which may block, and then hands them to their readers.
    pub fn finish(mut self, outcome: io::Result<Bytes>) {
        let parts = outcome.iter().flat_map(|bytes| bytes.chunks(PART));
        for (key, part) in self.download.keys().zip(parts) {
            if !self.slots.contains(key)
                && let Some(slot) = self.slots.fill(part)
            {
                slot.publish(key);
            }
        }
        self.outcome = Some(outcome);
    }
}

impl Drop for Downloader {
    fn drop(&mut self) {
        let (download, mut state) = (&self.download, self.downloads.state.lock());
        state.by_part.retain(|_, it| !Arc::ptr_eq(it, download));
        state.parts -= download.parts;
        state.for_points -= usize::from(download.pattern == ReadPattern::Point);
        drop(state);
        drop(download.outcome.set(self.outcome.take().unwrap_or_else(|| Err(given_up()))));
    }
}
