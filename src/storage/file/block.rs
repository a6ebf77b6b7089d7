//! The unit of reading, checksumming and caching: sorted row keys, each with a payload.
//!
//! In a data block a payload is a run, and a wide row has several. In an index block it points to
//! another block.

use std::ops::Range;
use std::sync::Arc;

use crate::model::{Compression, varint};
use crate::storage::format;

const PLAIN: u8 = 0;
const SNAPPY: u8 = 1;

/// Where a block lies in its file.
#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub len: u64,
}

#[derive(Default)]
pub struct BlockWriter {
    items: Vec<u8>,
    key: Vec<u8>,
    count: usize,
    decoded_size: usize,
}

impl BlockWriter {
    /// `continues` says that the next item, which may be in the next block, has the same key.
    pub fn push(&mut self, key: &[u8], payload: &[u8], continues: bool) {
        let shared = match self.count {
            0 => 0,
            _ => key.iter().zip(&self.key).take_while(|(one, other)| one == other).count(),
        };
        varint::put(&mut self.items, (shared as u64) << 1 | u64::from(continues));
        varint::put_bytes(&mut self.items, &key[shared..]);
        varint::put_bytes(&mut self.items, payload);
        self.key.truncate(shared);
        self.key.extend_from_slice(&key[shared..]);
        self.count += 1;
        self.decoded_size += key.len() + payload.len() + 4;
    }

    /// Adds to an index the block that ends at this row and qualifier.
    pub fn push_pointer(&mut self, row: &[u8], qualifier: &[u8], block: Extent) {
        let mut payload = Vec::with_capacity(qualifier.len() + 16);
        varint::put_bytes(&mut payload, qualifier);
        varint::put(&mut payload, block.offset);
        varint::put(&mut payload, block.len);
        self.push(row, &payload, false);
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// With keys at their full length, as they are in the cache.
    pub fn decoded_size(&self) -> usize {
        self.decoded_size
    }

    /// Moves the block, with `preface` before its items, into `plain`, and starts a new one.
    pub fn finish(&mut self, preface: &[u8], plain: &mut Vec<u8>) {
        plain.clear();
        varint::put(plain, self.count as u64);
        varint::put_bytes(plain, preface);
        plain.append(&mut self.items);
        (self.count, self.decoded_size) = (0, 0);
    }
}

/// Compresses and checksums blocks.
pub struct Sealer {
    encoder: snap::raw::Encoder,
    compressed: Vec<u8>,
}

impl Default for Sealer {
    fn default() -> Self {
        Self { encoder: snap::raw::Encoder::new(), compressed: Vec::new() }
    }
}

impl Sealer {
    /// Appends a block as it is stored at `offset`, which its checksum covers, so that a block in
    /// the wrong place is caught too.
    pub fn seal(&mut self, plain: &[u8], compression: Compression, offset: u64, out: &mut Vec<u8>) {
        let start = out.len();
        let mut stored = (plain, PLAIN);
        if compression == Compression::Snappy {
            let room = snap::raw::max_compress_len(plain.len());
            self.compressed.resize(self.compressed.len().max(room), 0);
            // A small saving is not worth decompressing for.
            if let Ok(len) = self.encoder.compress(plain, &mut self.compressed)
                && len < plain.len() - plain.len() / 8
            {
                stored = (&self.compressed[..len], SNAPPY);
            }
        }
        out.extend_from_slice(stored.0);
        out.push(stored.1);
        format::append_checksum(out, start, offset as u32);
    }
}

struct Item {
    key: Range<u32>,
    payload: Range<u32>,
    continues: bool,
}

/// A decoded block. It has at least one item.
pub struct Block {
    bytes: Arc<[u8]>,
    preface: Range<usize>,
    keys: Vec<u8>,
    items: Vec<Item>,
}

fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

impl Block {
    /// `None` if the bytes are not a block that was stored at `offset`.
    pub fn unseal(stored: &[u8], offset: u64) -> Option<Self> {
        let bytes = match format::verified(stored, offset as u32)?.split_last()? {
            (&PLAIN, plain) => plain.into(),
            (&SNAPPY, compressed) => {
                let len = snap::raw::decompress_len(compressed).ok()?;
                let mut plain: Arc<[u8]> = std::iter::repeat_n(0, len).collect();
                snap::raw::Decoder::new().decompress(compressed, Arc::get_mut(&mut plain)?).ok()?;
                plain
            }
            _ => return None,
        };
        Self::parse(bytes)
    }

    fn parse(bytes: Arc<[u8]>) -> Option<Self> {
        let mut rest = &bytes[..];
        let count = usize::try_from(varint::take(&mut rest)?).ok()?;
        let preface_len = varint::take_bytes(&mut rest)?.len();
        let preface = bytes.len() - rest.len() - preface_len..bytes.len() - rest.len();
        let mut items: Vec<Item> = Vec::with_capacity(count.min(rest.len()));
        let mut keys = Vec::with_capacity(items.capacity() * 24);
        let mut previous = 0..0;
        for _ in 0..count {
            let head = varint::take(&mut rest)?;
            let shared = usize::try_from(head >> 1).ok().filter(|&len| len <= previous.len())?;
            let start = keys.len();
            keys.extend_from_within(previous.start..previous.start + shared);
            keys.extend_from_slice(varint::take_bytes(&mut rest)?);
            previous = start..keys.len();
            let len = varint::take_bytes(&mut rest)?.len() as u32;
            let end = (bytes.len() - rest.len()) as u32;
            let key = start as u32..keys.len() as u32;
            items.push(Item { key, payload: end - len..end, continues: head & 1 == 1 });
        }
        (count > 0).then_some(Self { bytes, preface, keys, items })
    }

    pub fn memory(&self) -> usize {
        let parts = self.bytes.len() + self.keys.capacity() + self.items.len() * size_of::<Item>();
        // Allocators round a size up by as much as a quarter.
        parts + parts / 8 + 2 * size_of::<Self>()
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    pub fn preface(&self) -> &[u8] {
        &self.bytes[self.preface.clone()]
    }

    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        &self.keys[widen(&self.items[index].key)]
    }

    pub fn continues(&self, index: usize) -> bool {
        self.items[index].continues
    }

    /// The block's bytes, and where an item's payload lies in them.
    #[inline]
    pub fn payload_in_place(&self, index: usize) -> (&Arc<[u8]>, Range<usize>) {
        (&self.bytes, widen(&self.items[index].payload))
    }

    /// The block that an item of an index points to.
    pub fn pointer(&self, index: usize) -> Option<Extent> {
        let mut payload = &self.bytes[widen(&self.items[index].payload)];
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
        self.items.partition_point(|item| match self.keys[widen(&item.key)].cmp(row) {
            std::cmp::Ordering::Equal if !qualifier.is_empty() => {
                qualifier_of(&self.bytes[widen(&item.payload)]) < qualifier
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
