//! A histogram with fixed buckets, which takes two atomic additions a sample.

use std::time::Duration;

use super::Count;

const MOST_BUCKETS: usize = 21;
const US: u64 = 1_000;
const MS: u64 = 1_000_000;
const S: u64 = 1_000_000_000;

pub struct Scale {
    /// The upper bound of each bucket but the last, which has none.
    bounds: &'static [u64],
    /// How many of a sample's units make one exported unit, such as nanoseconds in a second.
    per_unit: f64,
}

#[rustfmt::skip]
impl Scale {
    pub const LATENCY: Self = Self {
        bounds: &[
            10 * US, 25 * US, 50 * US, 100 * US, 250 * US, 500 * US, MS, 2500 * US, 5 * MS, 10 * MS,
            25 * MS, 50 * MS, 100 * MS, 250 * MS, 500 * MS, S, 2500 * MS, 5 * S, 10 * S, 30 * S,
        ],
        per_unit: S as f64,
    };
    pub const LONG_WORK: Self = Self {
        bounds: &[
            10 * MS, 30 * MS, 100 * MS, 300 * MS, S, 3 * S, 10 * S, 30 * S, 100 * S, 300 * S,
            1000 * S, 3000 * S,
        ],
        per_unit: S as f64,
    };
    pub const BYTES: Self = Self {
        bounds: &[1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20, 1 << 22, 1 << 24],
        per_unit: 1.0,
    };
    pub const ITEMS: Self = Self { bounds: &[1, 2, 4, 8, 16, 32, 64, 128, 256], per_unit: 1.0 };
}

pub struct Histogram {
    scale: &'static Scale,
    buckets: [Count; MOST_BUCKETS],
    sum: Count,
}

impl Histogram {
    pub const fn new(scale: &'static Scale) -> Self {
        assert!(scale.bounds.len() < MOST_BUCKETS);
        Self { scale, buckets: [const { Count::new() }; MOST_BUCKETS], sum: Count::new() }
    }

    #[inline]
    pub fn record(&self, sample: u64) {
        self.buckets[self.scale.bounds.partition_point(|bound| *bound < sample)].add(1);
        self.sum.add(sample);
    }

    #[inline]
    pub fn record_time(&self, taken: Duration) {
        self.record(taken.as_nanos() as u64);
    }

    /// Each bucket's bound, with the number of samples up to it. The last bound is infinite.
    pub fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = self.scale.bounds.iter().map(|bound| *bound as f64 / self.scale.per_unit);
        bounds.chain([f64::INFINITY]).zip(&self.buckets).scan(0, |total, (bound, bucket)| {
            *total += bucket.get();
            Some((bound, *total))
        })
    }

    pub fn sum(&self) -> f64 {
        self.sum.get() as f64 / self.scale.per_unit
    }
}
