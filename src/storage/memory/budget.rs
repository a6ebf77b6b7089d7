//! Keeps the shares of the memory budget within their sum.
//!
//! The block cache and the memstores take whatever they are given, and everything else normally
//! fits in what they leave. When it does not, as with large cells or thousands of regions, the
//! cache shrinks by the excess, and after it the memstores' share.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::cache::BlockCache;
use crate::runtime::memory::Pool;

/// A peak keeps the shares small for at least this many ticks. A load that needed the memory once
/// will need it again, and memstores take a flush to give any back.
const PEAK_TICKS: u32 = 5;
/// The other pools may always have this much without the cache shrinking, so that a few pages of
/// scans evict nothing however small the budget is.
const LEAST_ALLOWANCE: usize = 6 << 20;

pub struct Budget {
    cache: Arc<BlockCache>,
    memstores: Arc<Pool>,
    /// The full shares of the cache and the memstores.
    cache_share: usize,
    memstore_share: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    pools: Vec<Weak<Pool>>,
    /// The most that the pools have held together, in this period and in the one before.
    peaks: [usize; 2],
    ticks: u32,
}

impl Budget {
    pub fn new(cache: Arc<BlockCache>, memstores: Arc<Pool>) -> Arc<Self> {
        let (cache_share, memstore_share) = (cache.capacity(), memstores.capacity());
        Arc::new(Self { cache, memstores, cache_share, memstore_share, state: Mutex::default() })
    }

    /// A pool for which the cache and the memstores make room.
    pub fn pool(self: &Arc<Self>, capacity: usize) -> Arc<Pool> {
        let budget = self.clone();
        let pool = Pool::watched(capacity, move || budget.rebalance());
        self.state.lock().pools.push(Arc::downgrade(&pool));
        pool
    }

    /// Notices slow growth, and gives back what has not been needed for a while.
    pub fn tick(&self) {
        let mut state = self.state.lock();
        state.ticks = (state.ticks + 1) % PEAK_TICKS;
        if state.ticks == 0 {
            state.peaks = [0, state.peaks[0]];
        }
        drop(state);
        self.rebalance();
    }

    fn rebalance(&self) {
        let State { pools, peaks, .. } = &mut *self.state.lock();
        let used = pools.iter().filter_map(Weak::upgrade).map(|pool| pool.used()).sum();
        peaks[0] = peaks[0].max(used);
        // The two large shares are 80% of the budget, and the other pools may have 10% before those
        // shrink. The rest is for memory that no pool counts.
        let allowance = self.cache_share.saturating_add(self.memstore_share) / 8;
        let allowance = allowance.max(LEAST_ALLOWANCE);
        let excess = peaks[0].max(peaks[1]).saturating_sub(allowance);
        let from_cache = excess.min(self.cache_share - self.cache_share / 16);
        let from_memstores = (excess - from_cache).min(self.memstore_share / 3 * 2);
        self.cache.set_capacity(self.cache_share - from_cache);
        self.memstores.set_capacity(self.memstore_share - from_memstores);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn the_cache_and_then_the_memstores_make_room_until_it_is_no_longer_needed() {
        let (cache, memstores) = (BlockCache::new(48 * MIB), Pool::new(48 * MIB));
        let budget = Budget::new(cache.clone(), memstores.clone());
        let shares = || (cache.capacity() / MIB, memstores.capacity() / MIB);
        let mut charge = budget.pool(MIB).charge(0);
        let pool = budget.pool(MIB);
        for (used, left) in [(12, (48, 48)), (32, (28, 48)), (64, (3, 41)), (500, (3, 16))] {
            charge.set(used * MIB - MIB);
            let _other = pool.charge(MIB);
            assert_eq!(shares(), left);
        }
        drop(charge);
        (0..PEAK_TICKS).for_each(|_| budget.tick());
        assert_eq!(shares(), (3, 16));
        (0..PEAK_TICKS).for_each(|_| budget.tick());
        assert_eq!(shares(), (48, 48));
    }
}
