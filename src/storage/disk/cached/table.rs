//! Which part is in which slot, and which to evict next. Nothing here touches a disk.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::PART;

/// After a failed write, this many slots are taken from other parts before an empty one is tried.
const REUSES_AFTER_FAILURE: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// A hash of the namespace and the name.
    pub file: u128,
    /// The size of the whole file.
    pub size: u64,
    pub part: u64,
}

impl Key {
    pub fn with_part(self, part: u64) -> Self {
        Self { part, ..self }
    }

    pub fn offset(self) -> u64 {
        self.part.saturating_mul(PART as u64)
    }

    /// The length of the part, which is 0 past the end of the file.
    pub fn len(self) -> usize {
        self.size.saturating_sub(self.offset()).min(PART as u64) as usize
    }
}

/// Where a part was when it was looked up.
#[derive(Clone, Copy)]
pub struct SlotRef {
    pub slot: usize,
    generation: u64,
    /// The checksum of a part that an earlier process left, until it has been checked.
    pub unverified: Option<u64>,
}

#[derive(Default)]
struct Slot {
    /// `None` while it is free or being written.
    key: Option<Key>,
    /// Changes whenever the slot loses its part.
    generation: u64,
    unverified: Option<u64>,
    was_used: AtomicBool,
}

#[derive(Default)]
pub struct Table {
    capacity: usize,
    parts: BTreeMap<Key, usize>,
    /// Grows with use, up to the capacity.
    slots: Vec<Slot>,
    free: Vec<usize>,
    /// The hand of the CLOCK algorithm. It goes round the slots, and evicts the first that was not
    /// used since it last passed.
    hand: usize,
    reuses_left: u32,
}

impl Table {
    /// Builds the table from the key and checksum that an earlier process left in each slot.
    pub fn new(capacity: usize, found: impl Iterator<Item = Option<(Key, u64)>>) -> Self {
        let mut table = Self { capacity, ..Self::default() };
        for (slot, entry) in found.take(capacity).enumerate() {
            table.slots.push(Slot::default());
            match entry {
                Some((key, checksum)) => table.insert(key, slot, Some(checksum)),
                None => table.free.push(slot),
            }
        }
        table
    }

    pub fn find(&self, key: Key) -> Option<SlotRef> {
        let slot = *self.parts.get(&key)?;
        let Slot { generation, unverified, ref was_used, .. } = self.slots[slot];
        if !was_used.load(Relaxed) {
            was_used.store(true, Relaxed);
        }
        Some(SlotRef { slot, generation, unverified })
    }

    /// Whether the slot has held the same part ever since it was looked up.
    pub fn still_holds(&self, found: SlotRef) -> bool {
        self.slots[found.slot].generation == found.generation
    }

    pub fn mark_verified(&mut self, found: SlotRef) {
        if self.still_holds(found) {
            self.slots[found.slot].unverified = None;
        }
    }

    /// Takes a slot for the caller alone, until it is inserted or given back.
    pub fn reserve(&mut self) -> Option<usize> {
        // On a full disk, only space that is taken already can be written.
        if self.reuses_left > 0 {
            self.reuses_left -= 1;
            return self.evict();
        }
        if self.free.is_empty() && self.slots.len() < self.capacity {
            self.free.push(self.slots.len());
            self.slots.push(Slot::default());
        }
        self.free.pop().or_else(|| self.evict())
    }

    fn evict(&mut self) -> Option<usize> {
        while !self.parts.is_empty() {
            self.hand = (self.hand + 1) % self.slots.len();
            let slot = &self.slots[self.hand];
            if let Some(key) = slot.key.filter(|_| !slot.was_used.swap(false, Relaxed)) {
                return self.remove(key);
            }
        }
        None
    }

    pub fn insert(&mut self, key: Key, slot: usize, unverified: Option<u64>) {
        let replaced = self.remove(key);
        self.free.extend(replaced);
        self.parts.insert(key, slot);
        let generation = self.slots[slot].generation;
        let was_used = unverified.is_none().into();
        self.slots[slot] = Slot { key: Some(key), generation, unverified, was_used };
    }

    fn remove(&mut self, key: Key) -> Option<usize> {
        let slot = self.parts.remove(&key)?;
        self.slots[slot].key = None;
        self.slots[slot].generation += 1;
        Some(slot)
    }

    /// Removes these parts, and gives their slots, which the caller must give back.
    pub fn remove_all(&mut self, keys: RangeInclusive<Key>) -> Vec<usize> {
        let keys: Vec<_> = self.parts.range(keys).map(|(key, _)| *key).collect();
        keys.into_iter().filter_map(|key| self.remove(key)).collect()
    }

    pub fn clear(&mut self) {
        self.parts.clear();
        for slot in &mut self.slots {
            *slot = Slot { generation: slot.generation + 1, ..Slot::default() };
        }
    }

    pub fn give_back(&mut self, slot: usize) {
        self.free.push(slot);
    }

    pub fn note_failed_write(&mut self) {
        self.reuses_left = REUSES_AFTER_FAILURE;
    }

    /// About how many parts can be kept just now.
    pub fn room(&self) -> usize {
        if self.reuses_left > 0 { self.parts.len() } else { self.capacity }
    }
}
