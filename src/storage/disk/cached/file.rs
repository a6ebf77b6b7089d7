//! Reads a store file through the cache, and fetches what is missing.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::slots::Slots;
use super::table::Key;
use super::{Disk, PART, ReadAt};

/// The most parts in one fetch: 8 MiB.
const LONGEST_FETCH: u64 = 64;
/// Nobody reads ahead while so many parts are being fetched, which bounds the memory it takes.
const BUSY_PARTS: usize = 512;
/// How many sequential readers of one file are tracked for reading ahead.
const STREAMS: usize = 8;

/// The parts of any file that are being fetched, so that readers of one part share a fetch.
#[derive(Default)]
pub struct Fetches(Mutex<BTreeMap<Key, Arc<Fetch>>>);

struct Fetch {
    parts: Range<u64>,
    outcome: OnceLock<io::Result<Vec<u8>>>,
}

/// Ends a fetch however its thread leaves it, so that nobody waits for ever.
struct FetchGuard<'a>(&'a CachedFile, &'a Arc<Fetch>);

impl Drop for FetchGuard<'_> {
    fn drop(&mut self) {
        let Self(file, fetch) = *self;
        file.fetches.0.lock().retain(|_, it| !Arc::ptr_eq(it, fetch));
        fetch.outcome.get_or_init(|| Err(io::Error::other("the read was given up")));
    }
}

pub struct CachedFile {
    disk: Arc<dyn Disk>,
    name: String,
    /// The file itself, kept open if the root lets an open file be read after it is deleted.
    pinned: Option<Arc<dyn ReadAt>>,
    first: Key,
    slots: Arc<Slots>,
    fetches: Arc<Fetches>,
    /// The latest fetches, oldest first. A miss just after one of them continues it.
    streams: Mutex<VecDeque<Range<u64>>>,
}

impl CachedFile {
    pub fn open(
        disk: Arc<dyn Disk>,
        name: &str,
        first: Key,
        slots: Arc<Slots>,
        fetches: Arc<Fetches>,
    ) -> io::Result<Self> {
        let pinned = disk
            .settings()
            .reads_deleted_files
            .then(|| disk.open_sized(name, first.size))
            .transpose()?;
        let first = Key { size: pinned.as_ref().map_or(first.size, |it| it.size()), ..first };
        Ok(Self {
            disk,
            name: name.into(),
            pinned,
            first,
            slots,
            fetches,
            streams: Mutex::default(),
        })
    }

    fn end_of(&self, buffer: &[u8], offset: u64) -> Option<u64> {
        offset.checked_add(buffer.len() as u64).filter(|&end| end <= self.first.size)
    }

    /// The part that holds this byte, where in it, and how much of a read of `len` it covers.
    fn locate(&self, offset: u64, len: usize) -> (Key, usize, usize) {
        let at = (offset % PART as u64) as usize;
        (self.first.with_part(offset / PART as u64), at, len.min(PART - at))
    }

    /// The parts to fetch for a read that needs `wanted`. Each fetch of a stream is four times as
    /// long as the last. It starts where that ended even if the miss is further on, since a scan
    /// reads an index block before the data blocks that precede it.
    fn plan(&self, wanted: Range<u64>, may_read_ahead: bool) -> Range<u64> {
        let limit =
            if may_read_ahead { LONGEST_FETCH.min(self.slots.room() as u64 / 8) } else { 0 };
        let next = |last: &Range<u64>| last.end..last.end + limit.min(4 * (last.end - last.start));
        let mut streams = self.streams.lock();
        let stream = streams.iter().rposition(|last| next(last).contains(&wanted.start));
        let ahead = stream.and_then(|it| streams.remove(it)).map(|last| next(&last));
        let Range { start, end } = ahead.unwrap_or(wanted.clone());
        let end = end.max(wanted.end).min(start + LONGEST_FETCH);
        let parts = start..end.min(self.first.size.div_ceil(PART as u64));
        if streams.len() == STREAMS {
            streams.pop_front();
        }
        streams.push_back(parts.clone());
        parts
    }

    /// Joins or makes a fetch that covers the first part wanted. `None` if that has just arrived.
    fn fetch(&self, wanted: Range<u64>, may_have_arrived: bool) -> Option<Arc<Fetch>> {
        let key = |part| self.first.with_part(part);
        let mut fetches = self.fetches.0.lock();
        if let Some(fetch) = fetches.get(&key(wanted.start)) {
            return Some(fetch.clone());
        }
        if may_have_arrived && self.slots.contains(key(wanted.start)) {
            return None;
        }
        let mut parts = self.plan(wanted.clone(), fetches.len() < BUSY_PARTS);
        let is_covered = |part| fetches.contains_key(&key(part)) || self.slots.contains(key(part));
        while parts.start < wanted.start && is_covered(parts.start) {
            parts.start += 1;
        }
        while parts.end - 1 > wanted.start && is_covered(parts.end - 1) {
            parts.end -= 1;
        }
        let fetch = Arc::new(Fetch { parts: parts.clone(), outcome: OnceLock::new() });
        for part in parts.clone() {
            fetches.entry(key(part)).or_insert_with(|| fetch.clone());
        }
        drop(fetches);
        let guard = FetchGuard(self, &fetch);
        fetch.outcome.get_or_init(|| self.download(parts));
        drop(guard);
        Some(fetch)
    }

    fn download(&self, parts: Range<u64>) -> io::Result<Vec<u8>> {
        let start = self.first.with_part(parts.start).offset();
        let end = self.first.with_part(parts.end).offset().min(self.first.size);
        let mut bytes = vec![0; (end - start) as usize];
        match &self.pinned {
            Some(file) => file.read_at(&mut bytes, start)?,
            None => {
                self.disk.open_sized(&self.name, self.first.size)?.read_at(&mut bytes, start)?
            }
        }
        for (key, part) in parts.map(|it| self.first.with_part(it)).zip(bytes.chunks(PART)) {
            if !self.slots.contains(key)
                && let Some(slot) = self.slots.fill(part)
            {
                slot.publish(key);
            }
        }
        Ok(bytes)
    }
}

impl ReadAt for CachedFile {
    fn size(&self) -> u64 {
        self.first.size
    }

    fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        let end = self.end_of(buffer, offset).ok_or(ErrorKind::UnexpectedEof)?;
        let mut may_have_arrived = true;
        while !buffer.is_empty() {
            let (key, at, mut len) = self.locate(offset, buffer.len());
            if !self.slots.read(key, at, &mut buffer[..len]) {
                let wanted = key.part..end.div_ceil(PART as u64);
                let Some(fetch) = self.fetch(wanted, may_have_arrived) else {
                    may_have_arrived = false;
                    continue;
                };
                // The bytes come from the fetch itself, since the cache may have had no room for
                // them.
                let bytes = fetch.outcome.wait().as_ref();
                let bytes =
                    bytes.map_err(|error| io::Error::new(error.kind(), error.to_string()))?;
                let bytes = &bytes[(key.part - fetch.parts.start) as usize * PART + at..];
                len = buffer.len().min(bytes.len());
                buffer[..len].copy_from_slice(&bytes[..len]);
            }
            buffer = &mut buffer[len..];
            offset += len as u64;
        }
        Ok(())
    }

    fn try_read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> bool {
        if self.end_of(buffer, offset).is_none() {
            return false;
        }
        while !buffer.is_empty() {
            let (key, at, len) = self.locate(offset, buffer.len());
            if !self.slots.try_read(key, at, &mut buffer[..len]) {
                return false;
            }
            buffer = &mut buffer[len..];
            offset += len as u64;
        }
        true
    }

    fn distrust(&self, offset: u64, len: u64) -> bool {
        let last = offset.saturating_add(len.saturating_sub(1));
        self.slots.forget(self.locate(offset, 0).0..=self.locate(last, 0).0)
    }
}
