//! A Bloom filter whose probes for one key all fall in one 64-byte line, so that a lookup costs
//! one cache miss. About 1% of absent keys pass.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const BITS_PER_KEY: usize = 10;
const PROBES: usize = 6;
const LINE: usize = 64;

pub fn row_hash(row: &[u8]) -> u64 {
    xxh3_64(row)
}

/// A family tombstone is entered as the column with the empty qualifier.
pub fn column_hash(row_hash: u64, qualifier: &[u8]) -> u64 {
    xxh3_64_with_seed(qualifier, row_hash)
}

/// The byte and the mask of each bit that stands for a key.
fn bits(hash: u64, filter_len: usize) -> impl Iterator<Item = (usize, u8)> {
    let line = (((hash >> 32) * (filter_len / LINE) as u64) >> 32) as usize;
    let mut probe = hash as u32;
    (0..PROBES).map(move |_| {
        let bit = (probe >> 23) as usize;
        probe = probe.wrapping_mul(0x9E37_79B9);
        (line * LINE + bit / 8, 1 << (bit % 8))
    })
}

pub fn build(hashes: &[u64]) -> Vec<u8> {
    let mut filter = vec![0; (hashes.len() * BITS_PER_KEY).div_ceil(8 * LINE) * LINE];
    for &hash in hashes {
        bits(hash, filter.len()).for_each(|(byte, mask)| filter[byte] |= mask);
    }
    filter
}

/// An empty filter is no filter, and passes everything.
pub fn may_contain(filter: &[u8], hash: u64) -> bool {
    bits(hash, filter.len()).all(|(byte, mask)| filter.get(byte).is_none_or(|it| it & mask != 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_every_key_and_few_others() {
        let hash = |number: u32| row_hash(&number.to_be_bytes());
        let filter = build(&(0..5_000).map(hash).collect::<Vec<_>>());
        assert!((0..5_000).all(|number| may_contain(&filter, hash(number))));
        let passed = (5_000..55_000).filter(|&number| may_contain(&filter, hash(number))).count();
        assert!(passed < 750, "{passed} of 50,000 absent keys passed");
    }
}
