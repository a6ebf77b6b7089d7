//! Appends frames to the newest log file, and keeps them in memory until they are synced.
//!
//! It writes through the page cache, since `O_DIRECT` gains nothing that can be measured.

use std::io;

use super::frame::{self, Record, Tag};
use crate::storage::disk::LogFile;

/// Syncing an overwrite is twice as fast as syncing an append, which also changes the file's size.
/// So a small sync that grows the file also writes this many zeros after its records, for the next
/// syncs to overwrite. That would not pay for large syncs, or for writes that are not synced one by
/// one.
const PREALLOCATION: usize = 1 << 20;
const SMALL_WRITE: usize = 128 << 10;
static ZEROS: [u8; PREALLOCATION] = [0; PREALLOCATION];

/// Bytes of weakly durable records after which the log syncs anyway, since it keeps them in memory.
pub const MOST_UNSYNCED: usize = 4 << 20;

pub struct Appender {
    pub number: u64,
    file: Box<dyn LogFile>,
    /// The size of the file, zeros included.
    allocated: u64,
    /// The size past which no zeros are written.
    full_size: u64,
    /// The offset up to which the file is synced.
    synced: u64,
    /// Everything after `synced`. It is kept because a failed sync may have lost it for good, and
    /// a later sync would not say so.
    tail: Vec<u8>,
    /// Bytes of the tail that the file has been given.
    written: usize,
    last_tag: Option<Tag>,
}

impl Appender {
    /// Goes on in a file that is synced up to `synced`, and should have `tail` after that.
    pub fn new(number: u64, file: Box<dyn LogFile>, synced: u64, tail: Vec<u8>) -> Self {
        Self { number, file, allocated: 0, full_size: 0, synced, tail, written: 0, last_tag: None }
    }

    /// Writes zeros ahead in a file that has `size` bytes, until it has `full_size`.
    pub fn preallocating(self, size: u64, full_size: u64) -> Self {
        Self { allocated: size, full_size, ..self }
    }

    pub fn end(&self) -> u64 {
        self.synced + self.tail.len() as u64
    }

    pub fn allocated(&self) -> u64 {
        self.allocated
    }

    pub fn unsynced(&self) -> usize {
        self.tail.len()
    }

    /// Gives an empty buffer, for the tail of another file.
    pub fn into_buffer(mut self) -> Vec<u8> {
        self.tail.clear();
        self.tail
    }

    pub fn is_closing(&self) -> bool {
        self.last_tag == Some(Tag::Closed)
    }

    pub fn push(&mut self, tag: Tag, record: Record<'_>) {
        let place = frame::Place { file: self.number, start: self.synced, synced: self.synced };
        frame::write(&mut self.tail, place, tag, record);
        self.last_tag = Some(tag);
    }

    /// Hands the tail to the operating system. After an error, the next call writes the whole tail
    /// again.
    pub fn write(&mut self) -> io::Result<()> {
        let start = std::mem::take(&mut self.written);
        let (bytes, end) = (&self.tail[start..], self.end());
        if !bytes.is_empty() {
            self.file.write_at(bytes, self.synced + start as u64)?;
        }
        self.allocated = self.allocated.max(end);
        self.written = self.tail.len();
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if !self.tail.is_empty() {
            let (end, grows) = (self.end(), self.end() > self.allocated);
            self.write()?;
            let ahead = self.full_size.saturating_sub(end).min(PREALLOCATION as u64);
            let is_worthwhile = grows && ahead > 0 && self.tail.len() < SMALL_WRITE;
            // A disk too full for the zeros may still have room for the records.
            if is_worthwhile && self.file.write_at(&ZEROS[..ahead as usize], end).is_ok() {
                self.allocated += ahead;
            }
            self.written = 0;
            self.file.sync()?;
            self.synced = self.end();
            self.tail.clear();
            self.tail.shrink_to(2 * MOST_UNSYNCED);
        }
        Ok(())
    }

    /// Syncs, then appends and syncs a mark with this tag. The mark proves that the records before
    /// it were synced, so that damage to them is not taken for a torn write.
    pub fn sync_and_mark(&mut self, tag: Tag) -> io::Result<()> {
        self.sync()?;
        if self.last_tag != Some(tag) && !self.is_closing() {
            self.push(tag, Record::default());
        }
        self.sync()
    }
}
