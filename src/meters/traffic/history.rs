//! One table's requests in slices of time, which grow longer as they age.

use super::sampling;
use crate::model::heat::{HEAT_COLUMNS, HeatKind, HeatWindow, TrafficQuery};
use crate::model::key_sample::KeySample;

/// The most keys in a slice's sample of reads, and in its sample of writes.
pub const SLICE_KEYS: usize = 256;
/// Samples are not thinned below this many keys. Old slices are dropped instead.
const FEWEST_KEYS: usize = 16;
/// What the allocator takes for a slice besides its keys.
const SLICE_OVERHEAD: usize = 96;

#[derive(Clone, Default)]
pub struct History {
    /// Oldest first. No slice spans two columns of any window that shows it.
    slices: Vec<Slice>,
    aged_at: u64,
}

#[derive(Clone)]
struct Slice {
    /// The slice's first second, since 1970.
    start: u64,
    /// Reads, then writes.
    samples: [KeySample; 2],
}

impl Slice {
    fn merged(slices: &[Self]) -> Self {
        if let [only] = slices {
            return only.clone();
        }
        let merge = |kind| sampling::merged(slices.iter().map(|it| &it.samples[kind]), SLICE_KEYS);
        Self { start: slices[0].start, samples: [0, 1].map(merge) }
    }
}

impl History {
    pub fn add(&mut self, start: u64, samples: [KeySample; 2]) {
        let slice = Slice { start, samples };
        match self.slices.binary_search_by_key(&start, |slice| slice.start) {
            Ok(at) => self.slices[at] = Slice::merged(&[self.slices[at].clone(), slice]),
            Err(at) => self.slices.insert(at, slice),
        }
    }

    /// Merges slices as they age, to one for each column of the shortest window that still shows
    /// them.
    pub fn age(&mut self, now: u64) {
        if std::mem::replace(&mut self.aged_at, now) == now {
            return;
        }
        // The server that asks for a window may have a clock that is a little behind.
        let column = |slice: &Slice| {
            let shows = |window: &HeatWindow| slice.start >= window.start(now.saturating_sub(5));
            let window = HeatWindow::ALL.into_iter().find(shows)?;
            Some((window, slice.start / window.column_seconds()))
        };
        // A clock that was set back leaves slices in the future.
        self.slices.retain(|slice| slice.start <= now + 1 && column(slice).is_some());
        let columns = self.slices.chunk_by(|one, other| column(one) == column(other));
        self.slices = columns.map(Slice::merged).collect();
    }

    pub fn memory(&self) -> usize {
        let keys = self.slices.iter().flat_map(|slice| &slice.samples).map(KeySample::bytes);
        keys.sum::<usize>() + self.slices.len() * (size_of::<Slice>() + SLICE_OVERHEAD)
    }

    /// Frees memory by thinning the largest samples, or else by dropping the older half of the
    /// slices.
    pub fn shrink(&mut self) {
        let samples = self.slices.iter().flat_map(|slice| &slice.samples);
        let most = samples.map(|sample| sample.iter().count()).max().unwrap_or(0) * 2 / 3;
        if most < FEWEST_KEYS {
            return drop(self.slices.drain(..self.slices.len().div_ceil(2)));
        }
        for sample in self.slices.iter_mut().flat_map(|slice| &mut slice.samples) {
            if sample.iter().count() > most {
                *sample = sampling::sample(sample.iter(), most);
            }
        }
    }

    pub fn columns(&self, query: &TrafficQuery) -> Vec<KeySample> {
        let TrafficQuery { window, kind, end, keys, .. } = *query;
        let kinds = match kind {
            HeatKind::All => 0..2,
            HeatKind::Reads => 0..1,
            HeatKind::Writes => 1..2,
        };
        let column = |number| {
            let start = window.start(end).saturating_add(number * window.column_seconds());
            let seconds = start..start.saturating_add(window.column_seconds()).min(end);
            let slices = self.slices.iter().filter(|slice| seconds.contains(&slice.start));
            sampling::merged(slices.flat_map(|slice| &slice.samples[kinds.clone()]), keys.into())
        };
        (0..HEAT_COLUMNS).map(column).collect()
    }
}
