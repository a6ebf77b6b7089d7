//! Which files of a store to compact. Files are given newest first, and a choice is always a
//! range of neighbours.

use std::ops::Range;
use std::time::Duration;

use crate::model::Timestamp;
use crate::model::spec::Family;
use crate::storage::file::{FileInfo, Lifetimes};

/// The most files that one minor compaction merges, unless the threshold is higher.
const MOST_INPUTS: usize = 10;
/// A file is merged only with others that together are nearly as large, which keeps the number
/// of times that a byte is rewritten logarithmic.
const SIZE_RATIO: f64 = 1.2;
/// Files this small cost so little to rewrite that they merge whatever their ratio.
const SMALL_FILE: u64 = 1 << 20;

/// Merges files of similar size: as many as possible, and of those the smallest.
pub fn minor(files: &[&FileInfo], threshold: usize) -> Option<Range<usize>> {
    let mut best: Option<(Range<usize>, u64)> = None;
    for start in 0..files.len() {
        for end in start + threshold..=files.len().min(start + MOST_INPUTS.max(threshold)) {
            let sizes = files[start..end].iter().map(|file| file.share());
            let (total, largest) = (sizes.clone().sum::<u64>(), sizes.max().unwrap_or(0));
            let balanced =
                largest <= SMALL_FILE || largest as f64 <= (total - largest) as f64 * SIZE_RATIO;
            let is_better =
                |(range, bytes): &(Range<usize>, u64)| (end - start, *bytes) > (range.len(), total);
            if balanced && best.as_ref().is_none_or(is_better) {
                best = Some((start..end, total));
            }
        }
    }
    best.map(|(range, _)| range)
}

/// The `count` neighbours that are cheapest to merge, whatever their ratio.
pub fn cheapest(files: &[&FileInfo], count: usize) -> Option<Range<usize>> {
    let bytes = |window: &[&FileInfo]| window.iter().map(|file| file.share()).sum::<u64>();
    let (start, _) = files.windows(count).enumerate().min_by_key(|(_, window)| bytes(window))?;
    Some(start..start + count)
}

/// All the files, if compacting them would remove any tombstone or expired cell.
pub fn purge(files: &[&FileInfo], family: &Family, now: Timestamp) -> Option<Range<usize>> {
    let has_garbage = |file: &&FileInfo| {
        file.row_tombstones + file.column_tombstones > 0
            || file.lifetimes.expirable.is_some_and(|(least, _)| least < family.expiry(now))
            || file.lifetimes.deadlines.is_some_and(|(least, _)| least < now)
    };
    files.iter().any(has_garbage).then_some(0..files.len())
}

/// The files that can be compacted only together: the first that is tied to its older files, and
/// all of those.
pub fn tied(files: &[&FileInfo]) -> Option<Range<usize>> {
    Some(files.iter().position(|file| file.is_tied_to_older())?..files.len())
}

/// Rewrites files for the sake of the deleted, overwritten or expired data in them: at once where
/// that is much, and otherwise once it has been there for `patience`.
pub fn reclaim(
    files: &[&FileInfo],
    family: &Family,
    now: Timestamp,
    patience: Duration,
) -> Option<Range<usize>> {
    let patience = patience.as_millis() as u64;
    let expiry = family.expiry(now);
    let has_expired = |file: &&FileInfo| {
        let Lifetimes { expirable, deadlines, puts_with_ttl, .. } = file.lifetimes;
        let is_due = |pair: Option<(u64, u64)>, limit, are_many| {
            pair.is_some_and(|(least, greatest)| {
                (are_many && least.midpoint(greatest) < limit)
                    || least.saturating_add(patience) < limit
            })
        };
        is_due(expirable, expiry, true) || is_due(deadlines, now, puts_with_ttl * 4 > file.puts)
    };
    if let Some(oldest) = files.iter().rposition(has_expired) {
        return Some(oldest..oldest + 1);
    }

    let sum = |count: fn(&FileInfo) -> u64| files.iter().map(|file| count(file)).sum::<u64>();
    let (rows, columns) = (sum(|it| it.row_tombstones), sum(|it| it.column_tombstones));
    let mostly_deleted = rows * 4 > sum(|it| it.rows) || columns * 4 > sum(|it| it.puts);
    // Garbage in the oldest file dates from the newer file that hides it, so the oldest file's own
    // age counts only if it is alone and has tombstones.
    let dated = if rows + columns > 0 && files.len() == 1 { files } else { files.split_last()?.1 };
    // A file that is shared with other regions stays for as long as any of them keeps its part.
    let parts = files.iter().filter(|file| file.range.is_some() && !file.is_whole);
    let mut dated = dated.iter().chain(parts);
    let overdue = dated.any(|file| file.dirty_since.saturating_add(patience) <= now);
    (mostly_deleted || overdue).then_some(0..files.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::FamilySchema;

    fn choose(mebibytes: &[u64]) -> Option<Range<usize>> {
        let file = |size: &u64| FileInfo { bytes: size << 20, ..FileInfo::default() };
        let files: Vec<_> = mebibytes.iter().map(file).collect();
        minor(&files.iter().collect::<Vec<_>>(), 3)
    }

    #[test]
    fn merges_similar_files_and_leaves_a_large_one_alone() {
        assert_eq!(choose(&[10, 10]), None);
        assert_eq!(choose(&[10, 10, 10]), Some(0..3));
        assert_eq!(choose(&[10, 10, 900]), None);
        assert_eq!(choose(&[10, 10, 10, 900]), Some(0..3));
        assert_eq!(choose(&[10, 10, 10, 30]), Some(0..4));
        assert_eq!(choose(&[10; 14]).map(|range| range.len()), Some(MOST_INPUTS));
    }

    #[test]
    fn a_little_garbage_waits_and_much_does_not() {
        let family = Family { id: 1, schema: FamilySchema::new("f") };
        let data = FileInfo { rows: 100, puts: 100, ..FileInfo::default() };
        let decide = |deleted, now| {
            let deletes = FileInfo { rows: deleted, row_tombstones: deleted, ..Default::default() };
            reclaim(&[&deletes, &data], &family, now, Duration::from_secs(1))
        };
        assert_eq!(decide(1, 999), None);
        assert_eq!(decide(1, 1000), Some(0..2));
        assert_eq!(decide(50, 0), Some(0..2));
        assert_eq!(reclaim(&[&data], &family, u64::MAX, Duration::from_secs(1)), None);
    }
}
