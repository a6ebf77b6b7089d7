//! Puts and tombstones, and the *run*: sorted entries of one row and family in a byte string.
//! Memstores, log records and store files all hold runs.

use std::ops::Range;

use crate::model::{Timestamp, varint};

const KIND_BITS: u8 = 0b11;
/// Set if the timestamp is left out, because it is that of the entry before.
const SAME_TIMESTAMP: u8 = 0b100;
const HAS_TTL: u8 = 0b1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Hides every column up to its timestamp. Its qualifier is empty.
    FamilyTombstone = 0,
    /// Hides the versions of a column up to its timestamp.
    ColumnTombstone = 1,
    /// Hides the version that has its timestamp.
    VersionTombstone = 2,
    Put = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub kind: Kind,
    pub qualifier: &'a [u8],
    pub timestamp: Timestamp,
    pub value: &'a [u8],
    /// Milliseconds after its timestamp for which a put shows. It keeps its place among the
    /// column's versions after that, so that what it evicted stays gone.
    pub ttl: Option<u64>,
}

#[inline]
pub fn has_expired(timestamp: Timestamp, ttl: Option<u64>, now: Timestamp) -> bool {
    // A TTL of 0 marks what a rewrite has emptied, which must stay hidden if the clock steps back.
    ttl.is_some_and(|ttl| ttl == 0 || timestamp.saturating_add(ttl) < now)
}

impl<'a> Entry<'a> {
    pub fn tombstone(kind: Kind, qualifier: &'a [u8], timestamp: Timestamp) -> Self {
        Self { kind, qualifier, timestamp, value: &[], ttl: None }
    }

    pub fn put(
        qualifier: &'a [u8],
        timestamp: Timestamp,
        value: &'a [u8],
        ttl: Option<u64>,
    ) -> Self {
        Self { kind: Kind::Put, qualifier, timestamp, value, ttl }
    }

    /// Orders a source: the family's tombstone, then each column's tombstone and its versions,
    /// newest first. A source has at most one entry at each position.
    #[inline]
    pub fn position(&self) -> (&'a [u8], u64) {
        let slot = match self.kind {
            Kind::FamilyTombstone | Kind::ColumnTombstone => self.kind as u64,
            Kind::VersionTombstone | Kind::Put => u64::MAX - self.timestamp,
        };
        (self.qualifier, slot)
    }

    /// Roughly the bytes that the entry takes in a run.
    pub fn size(&self) -> usize {
        self.qualifier.len() + self.value.len() + 4
    }
}

/// Builds a run from entries in order.
#[derive(Default)]
pub struct RunWriter {
    bytes: Vec<u8>,
    timestamp: Timestamp,
}

impl RunWriter {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), timestamp: 0 }
    }

    #[inline]
    pub fn push(&mut self, entry: &Entry<'_>) {
        let same = entry.timestamp == self.timestamp;
        let flags = if same { SAME_TIMESTAMP } else { 0 } | entry.ttl.map_or(0, |_| HAS_TTL);
        self.bytes.push(entry.kind as u8 | flags);
        varint::put_bytes(&mut self.bytes, entry.qualifier);
        if !same {
            varint::put(&mut self.bytes, entry.timestamp);
            self.timestamp = entry.timestamp;
        }
        if let Some(ttl) = entry.ttl {
            varint::put(&mut self.bytes, ttl);
        }
        varint::put_bytes(&mut self.bytes, entry.value);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.timestamp = 0;
    }
}

/// An entry as offsets into the bytes that hold its run, so that a cursor can own both.
#[derive(Clone)]
pub struct Span {
    pub kind: Kind,
    pub timestamp: Timestamp,
    pub ttl: Option<u64>,
    pub qualifier: Range<usize>,
    /// The next entry starts where the value ends.
    pub value: Range<usize>,
}

impl Span {
    /// Reads the entry that starts at `at`, given the timestamp of the one before (0 at first).
    #[inline(always)]
    pub fn parse(bytes: &[u8], at: usize, previous: Timestamp) -> Option<Self> {
        let mut rest = bytes.get(at..)?;
        let take_range = |rest: &mut &[u8]| {
            let len = varint::take_bytes(rest)?.len();
            let end = bytes.len() - rest.len();
            Some(end - len..end)
        };
        let tag = *rest.split_off_first()?;
        let kind = match tag & KIND_BITS {
            0 => Kind::FamilyTombstone,
            1 => Kind::ColumnTombstone,
            2 => Kind::VersionTombstone,
            _ => Kind::Put,
        };
        let qualifier = take_range(&mut rest)?;
        let timestamp = if tag & SAME_TIMESTAMP == 0 { varint::take(&mut rest)? } else { previous };
        let ttl = if tag & HAS_TTL == 0 { None } else { Some(varint::take(&mut rest)?) };
        Some(Self { kind, timestamp, ttl, qualifier, value: take_range(&mut rest)? })
    }
}

#[inline]
pub fn entries(run: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let (mut at, mut previous) = (0, 0);
    std::iter::from_fn(move || {
        let Span { kind, timestamp, ttl, qualifier, value } = Span::parse(run, at, previous)?;
        (at, previous) = (value.end, timestamp);
        Some(Entry { kind, timestamp, ttl, qualifier: &run[qualifier], value: &run[value] })
    })
}

/// Whether `one` sorts before `other`. Qualifiers mostly differ within a few bytes, for which a
/// call of `memcmp` costs too much.
#[inline]
pub fn precedes(one: &[u8], other: &[u8]) -> bool {
    match one.iter().zip(other).take(8).find(|(one, other)| one != other) {
        Some((one, other)) => one < other,
        None if one.len().min(other.len()) <= 8 => one.len() < other.len(),
        None => one < other,
    }
}

/// The qualifier that a run starts with.
pub fn first_qualifier(run: &[u8]) -> &[u8] {
    run.get(1..).and_then(|mut rest| varint::take_bytes(&mut rest)).unwrap_or_default()
}

/// Turns entries in the order they were written into a source: sorted, and without those that
/// later ones hide or replace.
pub fn collapse(entries: &mut Vec<Entry<'_>>) {
    let is_in_order = |one: &Entry, other: &Entry| precedes(one.qualifier, other.qualifier);
    if entries.iter().all(|entry| entry.kind == Kind::Put) && entries.is_sorted_by(is_in_order) {
        return;
    }
    entries.reverse();
    if entries.iter().any(|entry| entry.kind != Kind::Put) {
        let mut family = None;
        entries.retain(|entry| {
            let survives = Some(entry.timestamp) > family;
            if survives && entry.kind == Kind::FamilyTombstone {
                family = Some(entry.timestamp);
            }
            survives
        });
        entries.sort_by_key(|entry| entry.qualifier);
        let mut column = None;
        entries.retain(|entry| {
            let hidden = entry.kind != Kind::FamilyTombstone
                && column.is_some_and(|(name, up_to)| {
                    name == entry.qualifier && entry.timestamp <= up_to
                });
            if !hidden && entry.kind == Kind::ColumnTombstone {
                column = Some((entry.qualifier, entry.timestamp));
            }
            !hidden
        });
    }
    // The sort is stable, so the latest entry at a position comes first.
    entries.sort_by(|one, other| one.position().cmp(&other.position()));
    entries.dedup_by(|earlier, latest| {
        let same = earlier.position() == latest.position();
        if same {
            latest.timestamp = latest.timestamp.max(earlier.timestamp);
        }
        same
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precedes_is_the_order_of_bytes() {
        let with_ending =
            |len| [&[][..], &[0], &[1], &[0xff, 0]].map(|it| [&vec![1; len], it].concat());
        let names: Vec<_> = (0..12).flat_map(with_ending).collect();
        for one in &names {
            for other in &names {
                assert_eq!(precedes(one, other), one < other, "{one:?} and {other:?}");
            }
        }
    }
}
