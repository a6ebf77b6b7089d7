//! A block as it is stored: its content, perhaps compressed, a byte that says whether it is, and a
//! checksum. The checksum covers the block's offset, so a block in the wrong place is caught too.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use crate::model::{Compression, varint};
use crate::storage::disk::format;

const PLAIN: u8 = 0;
const SNAPPY: u8 = 1;

/// A thread keeps no buffer larger than this.
pub const REUSED_BUFFER: usize = 128 << 10;
/// A large block is compressed in pieces of this size. Snappy looks back no further anyway.
const PIECE: usize = 64 << 10;

/// After this many blocks in a row that do not compress, only one in `RETRY_EVERY` is tried.
const MOST_INCOMPRESSIBLE: usize = 32;
const RETRY_EVERY: usize = 8;

/// A stored block whose checksum is right.
pub struct Verified<'a> {
    bytes: Cow<'a, [u8]>,
    /// The length of the content, if that is compressed.
    pub decompressed_len: Option<usize>,
}

impl<'a> Verified<'a> {
    /// `None` if the bytes are not a block that was stored at `offset`.
    pub fn new(mut bytes: Cow<'a, [u8]>, offset: u64) -> Option<Self> {
        let (len, decompressed_len) = match format::verified(&bytes, offset as u32)?.split_last()? {
            (&PLAIN, plain) => (plain.len(), None),
            (&SNAPPY, compressed) => (compressed.len(), Some(decompress_len(compressed).ok()?)),
            _ => return None,
        };
        match &mut bytes {
            Cow::Borrowed(borrowed) => *borrowed = &borrowed[..len],
            Cow::Owned(owned) => owned.truncate(len),
        }
        Some(Self { bytes, decompressed_len })
    }

    /// Decompresses the block and gives it to `parse`. Large content is passed as owned, so that
    /// `parse` can keep it without a copy.
    pub fn decode<T>(self, parse: impl FnOnce(Cow<'_, [u8]>) -> Option<T>) -> Option<T> {
        thread_local! {
            static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        match self.decompressed_len {
            None => parse(self.bytes),
            Some(len @ ..=REUSED_BUFFER) => BUFFER.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(len), 0);
                let len = Decoder::new().decompress(&self.bytes, buffer).ok()?;
                parse(buffer[..len].into())
            }),
            Some(_) => {
                let content = Decoder::new().decompress_vec(&self.bytes).ok()?;
                drop(self);
                parse(content.into())
            }
        }
    }
}

/// Compresses and checksums blocks.
pub struct BlockEncoder {
    encoder: Encoder,
    compressed: Vec<u8>,
    /// Blocks in a row that were stored as they are, although compression was asked for.
    incompressible: usize,
}

impl Default for BlockEncoder {
    fn default() -> Self {
        Self { encoder: Encoder::new(), compressed: Vec::new(), incompressible: 0 }
    }
}

/// A small saving is not worth decompressing for.
fn saves_enough(compressed_len: usize, plain_len: usize) -> bool {
    compressed_len < plain_len - plain_len / 8
}

impl BlockEncoder {
    /// Appends a block as it is stored at `offset`.
    pub fn encode(
        &mut self,
        plain: &[u8],
        compression: Compression,
        offset: u64,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        let mut stored = (plain, PLAIN);
        let is_worth_trying = self.incompressible < MOST_INCOMPRESSIBLE
            || self.incompressible.is_multiple_of(RETRY_EVERY);
        self.incompressible += usize::from(compression == Compression::Snappy);
        if compression == Compression::Snappy
            && is_worth_trying
            && let Ok(len) = self.compress(plain)
            && saves_enough(len, plain.len())
        {
            (stored, self.incompressible) = ((&self.compressed[..len], SNAPPY), 0);
        }
        out.extend_from_slice(stored.0);
        out.push(stored.1);
        format::append_checksum(out, start, offset as u32);
    }

    /// Encodes the block that is `head` and then a large `tail`, without copying either whole. Raw
    /// Snappy is a length and a series of elements, so those of pieces can be joined.
    pub fn encode_in_pieces(
        &mut self,
        (head, tail): (&[u8], &[u8]),
        compression: Compression,
        offset: u64,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut sampled, mut shrunk) = (0, 0);
        for piece in tail.chunks(PIECE).step_by(8).filter(|_| compression == Compression::Snappy) {
            (sampled, shrunk) = (sampled + piece.len(), shrunk + self.compress(piece)?);
        }
        let compresses = saves_enough(shrunk, sampled);
        let mut checksum = offset as u32;
        let mut write_summed = |bytes: &[u8]| {
            checksum = format::checksum(checksum, bytes);
            write(bytes)
        };
        let mut pieces = head.chunks(PIECE).chain(tail.chunks(PIECE));
        if compresses {
            let mut length = Vec::new();
            varint::put(&mut length, (head.len() + tail.len()) as u64);
            write_summed(&length)?;
            for piece in pieces {
                let len = self.compress(piece)?;
                let mut elements = &self.compressed[..len];
                varint::take(&mut elements);
                write_summed(elements)?;
            }
        } else {
            pieces.try_for_each(&mut write_summed)?;
        }
        write_summed(&[if compresses { SNAPPY } else { PLAIN }])?;
        write(&checksum.to_le_bytes())
    }

    /// Gives the length of the result, which is at the start of `self.compressed`.
    fn compress(&mut self, plain: &[u8]) -> io::Result<usize> {
        self.compressed.resize(self.compressed.len().max(max_compress_len(plain.len())), 0);
        Ok(self.encoder.compress(plain, &mut self.compressed)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compression_resumes_soon_after_blocks_that_it_cannot_help() {
        let (mut encoder, mut noise) = (BlockEncoder::default(), [0; 1024]);
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let mut shrinks = |plain: &[u8]| {
            let mut out = Vec::new();
            encoder.encode(plain, Compression::Snappy, 0, &mut out);
            out.len() < plain.len()
        };
        for (noisy, passed_over) in
            [(MOST_INCOMPRESSIBLE - 1, 0), (MOST_INCOMPRESSIBLE + 1, RETRY_EVERY - 1), (3, 0)]
        {
            assert!((0..noisy).all(|_| !shrinks(&noise)));
            assert_eq!((0..100).position(|_| shrinks(&[7; 1024])), Some(passed_over));
        }
    }
}
