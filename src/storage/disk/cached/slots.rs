//! The cache's files. `parts` is sparse, with slot `n` at `n × 128 KiB`. `index` has 40 bytes for
//! each slot, little-endian, which are zeros if it is empty:
//!
//! | Bytes | Field |
//! |---|---|
//! | 16 | XXH3-128 of the namespace, a zero byte and the file's name |
//! | 8 | The file's size |
//! | 8 | The number of the part |
//! | 8 | XXH3-64 of the 32 bytes above, seeded with the XXH3-64 of the part |
//!
//! Nothing is synced, so after a crash any entry may be beside any bytes. Hence a part that an
//! earlier process left is checked before its first use, and starting reads only the index.
//!
//! Readers hold no lock while they read. They check afterwards that the slot was not given away.

use std::fs::File;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::PART;
use super::table::{Key, SlotRef, Table};
use crate::storage::disk::private::{PrivateRoot, open_or_create};

pub const ENTRY: usize = 40;
const READERS: usize = 16;

pub struct Slots {
    directory: PathBuf,
    capacity: usize,
    parts: File,
    /// The index file also carries the directory's lock, which the system releases however the
    /// process ends.
    index: File,
    table: RwLock<Table>,
    /// Held for reading during each write, so that none lands after the directory is given up.
    is_ours: RwLock<bool>,
    has_warned: AtomicBool,
    /// A permit for each thread that may read here on behalf of a task.
    pub readers: Semaphore,
}

fn encode(key: Key, part_hash: u64) -> ([u8; ENTRY], u64) {
    let mut entry = [0; ENTRY];
    entry[..16].copy_from_slice(&key.file.to_le_bytes());
    entry[16..24].copy_from_slice(&key.size.to_le_bytes());
    entry[24..32].copy_from_slice(&key.part.to_le_bytes());
    let checksum = xxh3_64_with_seed(&entry[..32], part_hash);
    entry[32..].copy_from_slice(&checksum.to_le_bytes());
    (entry, checksum)
}

fn decode(entry: &[u8]) -> Option<(Key, u64)> {
    let number = |at: usize| Some(u64::from_le_bytes(*entry.get(at..)?.first_chunk()?));
    let file = u128::from_le_bytes(*entry.first_chunk()?);
    let key = Key { file, size: number(16)?, part: number(24)? };
    (key.len() > 0).then_some((key, number(32)?))
}

fn position(slot: usize, width: usize) -> u64 {
    slot as u64 * width as u64
}

impl Slots {
    /// Fails with `WouldBlock` if another process has the directory.
    pub fn open(directory: &Path, capacity_bytes: usize) -> io::Result<Self> {
        PrivateRoot::open(directory, &["index", "parts"])?;
        let mut index = open_or_create(&directory.join("index"))?;
        index.try_lock()?;
        let parts = open_or_create(&directory.join("parts"))?;
        let capacity = capacity_bytes / (PART + ENTRY);
        for (file, limit) in
            [(&index, position(capacity, ENTRY)), (&parts, position(capacity, PART))]
        {
            if file.metadata()?.len() > limit {
                file.set_len(limit)?;
            }
        }
        let mut entries = Vec::new();
        index.read_to_end(&mut entries)?;
        let table = Table::new(capacity, entries.chunks(ENTRY).map(decode)).into();
        let (directory, is_ours, has_warned) = (directory.into(), true.into(), false.into());
        let readers = Semaphore::new(READERS);
        Ok(Self { directory, capacity, parts, index, table, is_ours, has_warned, readers })
    }

    /// The number of slots.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn room(&self) -> usize {
        self.table.read().room()
    }

    pub fn contains(&self, key: Key) -> bool {
        self.table.read().find(key).is_some()
    }

    /// Fills the buffer from `at` bytes into the part, if that takes no waiting.
    pub fn try_read(&self, key: Key, at: usize, buffer: &mut [u8]) -> bool {
        let found = self.table.read().find(key).filter(|found| found.unverified.is_none());
        found.is_some_and(|found| {
            read_without_waiting(&self.parts, buffer, position(found.slot, PART) + at as u64)
                && self.table.read().still_holds(found)
        })
    }

    /// Fills the buffer from `at` bytes into the part, if that is here and sound.
    pub fn read(&self, key: Key, at: usize, buffer: &mut [u8]) -> bool {
        let Some(found) = self.table.read().find(key) else { return false };
        let is_sound = self.verify(key, found)
            && self.parts.read_exact_at(buffer, position(found.slot, PART) + at as u64).is_ok();
        let is_current = self.table.read().still_holds(found);
        if is_current && !is_sound {
            self.forget(key..=key);
        }
        is_current && is_sound
    }

    fn verify(&self, key: Key, found: SlotRef) -> bool {
        let Some(checksum) = found.unverified else { return true };
        let mut part = vec![0; key.len()];
        let is_sound = self.parts.read_exact_at(&mut part, position(found.slot, PART)).is_ok()
            && encode(key, xxh3_64(&part)).1 == checksum;
        if is_sound {
            self.table.write().mark_verified(found);
        }
        is_sound
    }

    /// Writes a part, which nobody can read yet. `None` if there is no room.
    pub fn fill(self: &Arc<Self>, part: &[u8]) -> Option<Filled> {
        let _is_ours = Some(self.is_ours.read()).filter(|it| **it)?;
        let slot = self.table.write().reserve()?;
        let filled = Filled { slots: self.clone(), slot: Some(slot), hash: xxh3_64(part) };
        if let Err(error) = self.parts.write_all_at(part, position(slot, PART)) {
            self.table.write().note_failed_write();
            if !self.has_warned.swap(true, Ordering::Relaxed) {
                tracing::warn!("cannot add to the cache in {}: {error}", self.directory.display());
            }
            return None;
        }
        Some(filled)
    }

    /// Drops these parts, and says whether any of them was cached.
    pub fn forget(&self, keys: RangeInclusive<Key>) -> bool {
        let slots = self.table.write().remove_all(keys);
        slots.iter().for_each(|&slot| self.empty(slot));
        !slots.is_empty()
    }

    /// Erases a slot and frees it. If erasing fails, the slot is used again all the same.
    fn empty(&self, slot: usize) {
        // Recursive, since a failed fill comes here while it holds the lock.
        let is_ours = self.is_ours.read_recursive();
        if *is_ours {
            drop(self.index.write_all_at(&[0; ENTRY], position(slot, ENTRY)));
            punch_hole(&self.parts, position(slot, PART));
        }
        self.table.write().give_back(slot);
    }

    pub fn release(&self) {
        *self.is_ours.write() = false;
        self.table.write().clear();
        // If this fails, the lock is released when the last file is closed.
        let _ = self.index.unlock();
    }
}

/// A slot with a part in it, which is emptied again if this is dropped.
pub struct Filled {
    slots: Arc<Slots>,
    slot: Option<usize>,
    hash: u64,
}

impl Filled {
    pub fn publish(mut self, key: Key) {
        let is_ours = self.slots.is_ours.read();
        if let Some(slot) = self.slot.take().filter(|_| *is_ours) {
            // Without its entry, the part is lost at the next start and no sooner.
            drop(self.slots.index.write_all_at(&encode(key, self.hash).0, position(slot, ENTRY)));
            self.slots.table.write().insert(key, slot, None);
        }
    }
}

impl Drop for Filled {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.slots.empty(slot);
        }
    }
}

#[cfg(target_os = "linux")]
fn read_without_waiting(file: &File, buffer: &mut [u8], offset: u64) -> bool {
    use rustix::io::{ReadWriteFlags, preadv2};
    let wanted = buffer.len();
    preadv2(file, &mut [io::IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) == Ok(wanted)
}

#[cfg(target_os = "linux")]
fn punch_hole(file: &File, offset: u64) {
    use rustix::fs::{FallocateFlags as Flags, fallocate};
    let _ = fallocate(file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, offset, PART as u64);
}

#[cfg(not(target_os = "linux"))]
fn read_without_waiting(_: &File, _: &mut [u8], _: u64) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_: &File, _: u64) {}
