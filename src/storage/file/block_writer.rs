//! Builds a block, which is the unit of reading, checksumming and caching: sorted row keys, each
//! with a payload.
//!
//! In a data block a payload is a run, and a wide row has several. In an index block it points to
//! another block.

use crate::model::varint;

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
        self.push_head(key, payload.len(), continues);
        self.items.extend_from_slice(payload);
    }

    /// Adds an item without its payload, which must follow.
    pub fn push_head(&mut self, key: &[u8], payload_len: usize, continues: bool) {
        let shared = match self.count {
            0 => 0,
            _ => key.iter().zip(&self.key).take_while(|(one, other)| one == other).count(),
        };
        varint::put(&mut self.items, (shared as u64) << 1 | u64::from(continues));
        varint::put_bytes(&mut self.items, &key[shared..]);
        varint::put(&mut self.items, payload_len as u64);
        self.key.truncate(shared);
        self.key.extend_from_slice(&key[shared..]);
        self.count += 1;
        self.decoded_size += key.len() + payload_len + 4;
    }

    /// Adds a block to an index. Nothing in it is past this row and qualifier, and nothing in the
    /// next block is before them.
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

    /// About the size of the block with its keys at their full length, as they are in the cache.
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
