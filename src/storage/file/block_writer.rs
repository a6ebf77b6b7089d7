//! How a block is written. It is the unit of reading, checksumming and caching: sorted row keys,
//! each with a payload.
//!
//! In a data block a payload is a run, and a wide row has several. In an index block it points to
//! another block.

use crate::model::{Compression, varint};
use crate::storage::format;

pub const PLAIN: u8 = 0;
pub const SNAPPY: u8 = 1;

/// After so many blocks in a row that do not compress, only one in `RETRY_EVERY` is tried.
const PATIENCE: usize = 32;
const RETRY_EVERY: usize = 8;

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
    /// Blocks in a row that were stored as they are, although compression was asked for.
    incompressible: usize,
}

impl Default for Sealer {
    fn default() -> Self {
        Self { encoder: snap::raw::Encoder::new(), compressed: Vec::new(), incompressible: 0 }
    }
}

impl Sealer {
    /// Appends a block as it is stored at `offset`, which its checksum covers, so that a block in
    /// the wrong place is caught too.
    pub fn seal(&mut self, plain: &[u8], compression: Compression, offset: u64, out: &mut Vec<u8>) {
        let start = out.len();
        let mut stored = (plain, PLAIN);
        let is_worth_trying =
            self.incompressible < PATIENCE || self.incompressible.is_multiple_of(RETRY_EVERY);
        self.incompressible += usize::from(compression == Compression::Snappy);
        if compression == Compression::Snappy && is_worth_trying {
            let room = snap::raw::max_compress_len(plain.len());
            self.compressed.resize(self.compressed.len().max(room), 0);
            // A small saving is not worth decompressing for.
            if let Ok(len) = self.encoder.compress(plain, &mut self.compressed)
                && len < plain.len() - plain.len() / 8
            {
                (stored, self.incompressible) = ((&self.compressed[..len], SNAPPY), 0);
            }
        }
        out.extend_from_slice(stored.0);
        out.push(stored.1);
        format::append_checksum(out, start, offset as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compression_resumes_soon_after_blocks_that_it_cannot_help() {
        let (mut sealer, mut noise) = (Sealer::default(), [0; 1024]);
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let mut shrinks = |plain: &[u8]| {
            let mut out = Vec::new();
            sealer.seal(plain, Compression::Snappy, 0, &mut out);
            out.len() < plain.len()
        };
        for (noisy, passed_over) in [(PATIENCE - 1, 0), (PATIENCE + 1, RETRY_EVERY - 1), (3, 0)] {
            assert!((0..noisy).all(|_| !shrinks(&noise)));
            assert_eq!((0..100).position(|_| shrinks(&[7; 1024])), Some(passed_over));
        }
    }
}
