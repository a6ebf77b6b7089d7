//! Values to write, made before the clock starts.

use fastrand::Rng;

/// The pool is far larger than a block, so that compression finds no value twice.
const POOL_BYTES: usize = 1 << 20;
/// Values are runs of this many random bytes, each repeated once, so compression saves about half.
const RUN: usize = 50;

pub struct Values {
    pool: Vec<u8>,
    length: usize,
    next: usize,
}

impl Values {
    pub fn new(length: usize, rng: &mut Rng) -> Self {
        let mut pool = Vec::new();
        while pool.len() < POOL_BYTES.max(length) {
            let end = pool.len() + length;
            while pool.len() < end {
                let start = pool.len();
                pool.extend((0..RUN.min((end - start).div_ceil(2))).map(|_| rng.u8(b' '..=b'~')));
                pool.extend_from_within(start..);
            }
            pool.truncate(end);
        }
        Self { pool, length, next: 0 }
    }

    pub fn take(&mut self) -> &[u8] {
        let start = self.next;
        self.next = (start + self.length) % self.pool.len();
        &self.pool[start..start + self.length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_of_values_compresses_to_about_half() {
        for length in [100, 333, 1000, POOL_BYTES + 1] {
            let mut values = Values::new(length, &mut Rng::with_seed(1));
            let mut block = Vec::new();
            while block.len() < 3 * POOL_BYTES {
                let value = values.take();
                assert_eq!(value.len(), length);
                block.extend_from_slice(value);
            }
            let compressed = snap::raw::Encoder::new().compress_vec(&block).unwrap();
            let ratio = compressed.len() as f64 / block.len() as f64;
            assert!((0.45..0.65).contains(&ratio), "{length}-byte values: {ratio}");
        }
    }
}
