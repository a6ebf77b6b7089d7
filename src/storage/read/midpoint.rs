//! Where to cut a region so that its parts are of about the same size.

use bytes::Bytes;

use super::{Access, RowMerge, Step, View};
use crate::model::KeyRange;
use crate::storage::file::sampling;

/// If the indexes give fewer than `FEW_SAMPLES` keys, up to this many rows are read and counted
/// instead.
const COUNTED_ROWS: usize = 4096;
const FEW_SAMPLES: usize = 16;

/// A key near the middle of the region's data. It is never the first row, so there is none in a
/// region of one row.
pub fn midpoint(view: &View) -> Step<Option<Bytes>> {
    let (range, mut access) = (&view.region.range, Access::BLOCKING.sweeping());
    let mut samples = Vec::new();
    for file in view.files.iter().flatten() {
        sampling::sample(file, &mut samples, &mut access)?;
    }
    samples.sort_unstable();
    if let Some(key) = median(&samples).filter(|_| samples.len() >= FEW_SAMPLES) {
        return Ok(Some(key));
    }

    let mut rows = RowMerge::scan(&view.memstores, range.clone(), false, access);
    for (family, files) in view.region.table.families.iter().zip(&view.files) {
        rows.add_family(family.id, files, &[])?;
    }
    samples.clear();
    while samples.len() < COUNTED_ROWS && rows.next_row()? {
        samples.push((Bytes::copy_from_slice(&rows.key), 1));
    }
    Ok(median(&samples))
}

/// Keys, in order, that cut what the files hold of a range into up to this many parts, none much
/// under `least_bytes`.
pub fn cuts(view: &View, range: &KeyRange, parts: u64, least_bytes: u64) -> Step<Vec<Bytes>> {
    let (mut samples, mut access) = (Vec::new(), Access::BLOCKING.sweeping());
    for file in view.files.iter().flatten() {
        sampling::sample(file, &mut samples, &mut access)?;
    }
    samples.retain(|(key, _)| range.contains(key));
    samples.sort_unstable();
    let total: u64 = samples.iter().map(|(_, weight)| weight).sum();
    let share = total / parts.min(total / least_bytes).max(1) + 1;
    let (mut before, mut keys) = (0, Vec::new());
    for (key, weight) in samples {
        keys.extend((before / share > keys.len() as u64).then_some(key));
        before += weight;
    }
    Ok(keys)
}

/// The first of the sorted keys with half of the weight before it, or else the last.
fn median(samples: &[(Bytes, u64)]) -> Option<Bytes> {
    let (half, mut before) = (samples.iter().map(|(_, weight)| weight).sum::<u64>() / 2, 0);
    let mut keys = samples.array_windows().filter_map(|[(previous, weight), (key, _)]| {
        before += weight;
        (previous != key).then_some((key, before))
    });
    let mut last = None;
    keys.find(|(key, before)| {
        last = Some(*key);
        *before >= half
    });
    last.cloned()
}
