//! A block as it is read and cached.
//!
//! A cached get spends most of its time waiting for memory. So a block is one allocation, and a
//! search runs over four bytes of each key, packed together, before it looks at any whole key:
//!
//! ```text
//! spans: 12 bytes an item | heads: 4 bytes an item | whole keys | the stored block, uncompressed
//! ```

use std::cell::RefCell;
use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use super::block_writer::{Extent, PLAIN, SNAPPY};
use crate::model::varint;
use crate::storage::entry::precedes;
use crate::storage::format;

/// Where an item's key ends, and its payload starts and ends.
const SPAN_LEN: usize = 12;
/// In a payload's end: the next item has the same key.
const CONTINUES: u32 = 1 << 31;
const HEAD_LEN: usize = 4;
/// A thread keeps no buffer larger than this.
pub const REUSED_BUFFER: usize = 256 << 10;

/// It has at least one item. Cloning it is cheap.
#[derive(Clone)]
pub struct Block {
    bytes: Arc<[u8]>,
    count: u32,
    /// Bytes that all keys start with. The heads are what follows them.
    prefix_len: u32,
    preface: Range<u32>,
}

fn head(key_after_prefix: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| key_after_prefix.get(at).copied().unwrap_or(0)))
}

/// The items of an uncompressed block: the bytes that a key shares with the one before, whether
/// the next has the same key, the rest of the key, and the payload's range.
fn items(
    plain: &[u8],
    start: usize,
) -> impl Iterator<Item = Option<(usize, bool, &[u8], Range<usize>)>> {
    let mut rest = &plain[start..];
    std::iter::repeat_with(move || {
        let lead = varint::take(&mut rest)?;
        let suffix = varint::take_bytes(&mut rest)?;
        let len = varint::take_bytes(&mut rest)?.len();
        let end = plain.len() - rest.len();
        Some((usize::try_from(lead >> 1).ok()?, lead & 1 == 1, suffix, end - len..end))
    })
}

/// The first of these indexes that is not before what is sought, or else their end.
#[inline]
fn partition_point(mut indexes: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !indexes.is_empty() {
        let middle = indexes.start.midpoint(indexes.end);
        indexes = if is_before(middle) { middle + 1..indexes.end } else { indexes.start..middle };
    }
    indexes.start
}

impl Block {
    /// `None` if the bytes are not a block that was stored at `offset`.
    pub fn unseal(stored: &[u8], offset: u64) -> Option<Self> {
        thread_local! {
            static PLAIN_BYTES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        match format::verified(stored, offset as u32)?.split_last()? {
            (&PLAIN, plain) => Self::parse(plain),
            (&SNAPPY, compressed) => PLAIN_BYTES.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(snap::raw::decompress_len(compressed).ok()?), 0);
                let len = snap::raw::Decoder::new().decompress(compressed, buffer).ok();
                let block = len.and_then(|len| Self::parse(&buffer[..len]));
                if buffer.len() > REUSED_BUFFER {
                    *buffer = Vec::new();
                }
                block
            }),
            _ => None,
        }
    }

    fn parse(plain: &[u8]) -> Option<Self> {
        let mut rest = plain;
        let count = usize::try_from(varint::take(&mut rest)?).ok().filter(|count| *count > 0)?;
        let preface_len = varint::take_bytes(&mut rest)?.len();
        let items_at = plain.len() - rest.len();

        let (mut key_bytes, mut key_len, mut prefix_len) = (0, 0, 0);
        for (index, item) in items(plain, items_at).take(count).enumerate() {
            let (shared, _, suffix, _) = item.filter(|(shared, ..)| *shared <= key_len)?;
            key_len = shared + suffix.len();
            key_bytes += key_len;
            prefix_len = if index == 0 { key_len } else { prefix_len.min(shared) };
        }
        let (heads_at, keys_at) = (count * SPAN_LEN, count * (SPAN_LEN + HEAD_LEN));
        let plain_at = keys_at + key_bytes;
        let size = Some(plain_at + plain.len()).filter(|size| *size < CONTINUES as usize)?;

        let mut shared_bytes: Arc<[u8]> = std::iter::repeat_n(0, size).collect();
        let bytes = Arc::get_mut(&mut shared_bytes)?;
        bytes[plain_at..].copy_from_slice(plain);
        let mut key = keys_at..keys_at;
        for (index, item) in items(plain, items_at).take(count).enumerate() {
            let (shared, continues, suffix, payload) = item?;
            bytes.copy_within(key.start..key.start + shared, key.end);
            key = key.end..key.end + shared + suffix.len();
            bytes[key.start + shared..key.end].copy_from_slice(suffix);
            let head = head(&bytes[key.start + prefix_len..key.end]);
            bytes[heads_at + index * HEAD_LEN..][..HEAD_LEN].copy_from_slice(&head.to_ne_bytes());
            let end = (plain_at + payload.end) as u32 | if continues { CONTINUES } else { 0 };
            let span =
                [key.end as u32, (plain_at + payload.start) as u32, end].map(u32::to_ne_bytes);
            bytes[index * SPAN_LEN..][..SPAN_LEN].copy_from_slice(span.as_flattened());
        }
        let preface = (plain_at + items_at - preface_len) as u32..(plain_at + items_at) as u32;
        Some(Self {
            bytes: shared_bytes,
            count: count as u32,
            prefix_len: prefix_len as u32,
            preface,
        })
    }

    pub fn memory(&self) -> usize {
        // Allocators round a size up by as much as a quarter, and the cache has its own entry.
        self.bytes.len() + self.bytes.len() / 8 + 128
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count as usize
    }

    pub fn preface(&self) -> &[u8] {
        &self.bytes[self.preface.start as usize..self.preface.end as usize]
    }

    #[inline]
    fn span_field(&self, index: usize, field: usize) -> u32 {
        u32::from_ne_bytes(self.bytes.as_chunks().0[index * SPAN_LEN / 4 + field])
    }

    fn keys_at(&self) -> usize {
        self.count() * (SPAN_LEN + HEAD_LEN)
    }

    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        let start =
            index.checked_sub(1).map_or(self.keys_at(), |it| self.span_field(it, 0) as usize);
        &self.bytes[start..self.span_field(index, 0) as usize]
    }

    #[inline]
    pub fn continues(&self, index: usize) -> bool {
        self.span_field(index, 2) & CONTINUES != 0
    }

    /// The block's bytes, and where an item's payload lies in them.
    #[inline]
    pub fn payload_in_place(&self, index: usize) -> (&Arc<[u8]>, Range<usize>) {
        let (start, end) = (self.span_field(index, 1), self.span_field(index, 2) & !CONTINUES);
        (&self.bytes, start as usize..end as usize)
    }

    pub fn payload(&self, index: usize) -> &[u8] {
        &self.bytes[self.payload_in_place(index).1]
    }

    /// The block that an item of an index points to.
    pub fn pointer(&self, index: usize) -> Option<Extent> {
        let mut payload = self.payload(index);
        varint::take_bytes(&mut payload)?;
        Some(Extent { offset: varint::take(&mut payload)?, len: varint::take(&mut payload)? })
    }

    /// How many items are before this row and qualifier. `qualifier_of` reads a payload's.
    pub fn count_before(
        &self,
        row: &[u8],
        qualifier: &[u8],
        qualifier_of: impl Fn(&[u8]) -> &[u8],
    ) -> usize {
        let prefix = &self.bytes[self.keys_at()..][..self.prefix_len as usize];
        let Some(wanted) = row.strip_prefix(prefix).map(head) else {
            return if row < prefix { 0 } else { self.count() };
        };
        // Amid a wide row, neither heads nor keys tell anything.
        let is_all_one_row =
            row.len() == prefix.len() && self.key(self.count() - 1).len() == prefix.len();
        if is_all_one_row {
            let is_before = |index| precedes(qualifier_of(self.payload(index)), qualifier);
            return if qualifier.is_empty() {
                0
            } else {
                partition_point(0..self.count(), is_before)
            };
        }
        let heads = self.bytes[self.count() * SPAN_LEN..self.keys_at()].as_chunks().0;
        let low = heads.partition_point(|head| u32::from_ne_bytes(*head) < wanted);
        let high = low + heads[low..].partition_point(|it| u32::from_ne_bytes(*it) == wanted);
        partition_point(low..high, |index| match self.key(index).cmp(row) {
            Ordering::Equal if !qualifier.is_empty() => {
                precedes(qualifier_of(self.payload(index)), qualifier)
            }
            order => order.is_lt(),
        })
    }

    /// In an index, the first block that ends at or after this row and qualifier.
    pub fn find_pointer(&self, row: &[u8], qualifier: &[u8]) -> Option<usize> {
        let index = self.count_before(row, qualifier, |mut payload| {
            varint::take_bytes(&mut payload).unwrap_or_default()
        });
        (index < self.count()).then_some(index)
    }
}
