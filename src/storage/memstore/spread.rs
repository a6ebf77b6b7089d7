//! How the rows of a memstore are spread over its keys.

use std::ops::Bound;

use super::{Memstore, RowKey};

/// Keys that are passed before writers are let in.
const KEYS_PER_LOCK: usize = 2048;

impl Memstore {
    pub fn rows(&self) -> usize {
        self.0.read().0.rows.len()
    }

    /// Shows one key for every `step` rows, with the rows that it stands for, a family at a time.
    pub fn spread(&self, step: usize, show: &mut dyn FnMut(&[u8], f64)) {
        let (mut after, mut passed) = (Bound::<RowKey>::Unbounded, 0);
        // Writers may add rows for as long as this looks for more.
        let mut left = self.rows();
        while left > 0 {
            let guard = self.0.read();
            let rows = guard.0.rows.range((after.clone(), Bound::Unbounded));
            let mut last = None;
            for (key, row) in rows.take(left.min(KEYS_PER_LOCK)) {
                (left, passed, last) = (left - 1, passed + 1, Some(key));
                if passed >= step || left == 0 {
                    show(key, (std::mem::take(&mut passed) * row.families().len()) as f64);
                }
            }
            let Some(last) = last else { return };
            after = Bound::Excluded(last.clone());
        }
    }
}
