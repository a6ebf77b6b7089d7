//! The row keys that a filter can pass, so that a scan seeks over the rest.

use std::cmp::Ordering;

use bytes::Bytes;

use crate::model::{Comparator, Comparison, Filter, FuzzyKey, KeyRange};

pub enum Bounds {
    Any,
    /// Sorted and disjoint.
    Ranges(Vec<KeyRange>),
    Fuzzy(FuzzyKey),
    AllOf(Vec<Bounds>),
    OneOf(Vec<Bounds>),
}

impl Bounds {
    pub fn of(filter: &Filter, reverse: bool) -> Self {
        // A scan must not seek over the key at which it should have ended.
        if ends_scan_by_key(filter, false) { Self::Any } else { Self::of_part(filter, reverse) }
    }

    pub fn of_part(filter: &Filter, reverse: bool) -> Self {
        let parts = || filter.children().iter().map(|part| Self::of_part(part, reverse)).collect();
        match filter {
            Filter::Prefix(prefix) => Self::ranges([KeyRange::prefix(prefix)]),
            Filter::MultiRowRange(ranges) => Self::ranges(ranges.iter().cloned()),
            Filter::InclusiveStop(key) if reverse => Self::ranges([from(key.clone())]),
            Filter::InclusiveStop(key) => Self::ranges([before(after(key))]),
            Filter::Row(comparison) => Self::of_comparison(comparison),
            Filter::FuzzyRow(keys) => Self::OneOf(keys.iter().cloned().map(Self::Fuzzy).collect()),
            Filter::AllOf(_) => Self::AllOf(parts()),
            Filter::OneOf(filters) if !filters.is_empty() => Self::OneOf(parts()),
            _ => Self::Any,
        }
    }

    fn of_comparison(Comparison { op, comparator }: &Comparison) -> Self {
        let equal = match comparator {
            Comparator::Binary(key) => KeyRange { start: key.clone(), end: Some(after(key)) },
            Comparator::BinaryPrefix(prefix) => KeyRange::prefix(prefix),
            _ => return Self::Any,
        };
        let (less, greater) = (before(equal.start.clone()), equal.end.clone().map(from));
        let parts = [
            (Some(less), Ordering::Less),
            (Some(equal), Ordering::Equal),
            (greater, Ordering::Greater),
        ];
        Self::ranges(
            parts.into_iter().filter_map(|(range, order)| range.filter(|_| op.accepts(order))),
        )
    }

    fn ranges(ranges: impl IntoIterator<Item = KeyRange>) -> Self {
        Self::Ranges(KeyRange::union(ranges))
    }

    pub fn admits(&self, key: &[u8]) -> bool {
        match self {
            Self::Any => true,
            Self::Ranges(ranges) => {
                let after = ranges.partition_point(|range| range.start <= key);
                after.checked_sub(1).is_some_and(|last| ranges[last].contains(key))
            }
            Self::Fuzzy(pattern) => mismatch(pattern, key).is_none(),
            Self::AllOf(parts) => parts.iter().all(|part| part.admits(key)),
            Self::OneOf(parts) => parts.iter().any(|part| part.admits(key)),
        }
    }

    /// Trims keys that cannot pass from a range, at least at the end from which the scan continues.
    pub fn narrow(&self, range: KeyRange, reverse: bool) -> KeyRange {
        let narrowed = match self {
            Self::Any => return range,
            Self::AllOf(parts) => {
                return parts.iter().fold(range, |it, part| part.narrow(it, reverse));
            }
            Self::OneOf(parts) => {
                let parts = parts.iter().map(|part| part.narrow(range.clone(), reverse));
                parts.filter(|part| !part.is_empty()).reduce(|one, other| KeyRange {
                    start: one.start.min(other.start),
                    end: one.end.zip(other.end).map(|(a, b)| a.max(b)),
                })
            }
            Self::Ranges(ranges) => {
                let is_behind =
                    |it: &KeyRange| it.end.as_ref().is_some_and(|end| *end <= range.start);
                let is_begun = |it: &KeyRange| range.end.as_ref().is_none_or(|end| it.start < *end);
                let met =
                    ranges.get(ranges.partition_point(is_behind)..ranges.partition_point(is_begun));
                met.and_then(|met| met.first().zip(met.last())).map(|(first, last)| KeyRange {
                    start: first.start.clone(),
                    end: last.end.clone(),
                })
            }
            Self::Fuzzy(pattern) if reverse => Some(
                range.end.as_ref().map_or_else(KeyRange::default, |end| fuzzy_before(pattern, end)),
            ),
            Self::Fuzzy(pattern) => fuzzy_from(pattern, &range.start).map(from),
        };
        narrowed.map_or_else(KeyRange::empty, |narrowed| narrowed.intersect(&range))
    }
}

fn ends_scan_by_key(filter: &Filter, is_in_while: bool) -> bool {
    use Filter::*;
    match filter {
        Row(_) | Prefix(_) | InclusiveStop(_) | RandomRow(_) => is_in_while,
        _ => {
            let is_in_while = is_in_while || matches!(filter, WhileMatch(_));
            filter.children().iter().any(|part| ends_scan_by_key(part, is_in_while))
        }
    }
}

fn from(start: Bytes) -> KeyRange {
    KeyRange { start, end: None }
}

fn before(end: Bytes) -> KeyRange {
    KeyRange { start: Bytes::new(), end: Some(end) }
}

fn after(key: &[u8]) -> Bytes {
    KeyRange::after(key).start
}

/// The first fixed position at which a key differs from the pattern. As in HBase, a key that ends
/// early still matches.
fn mismatch(pattern: &FuzzyKey, key: &[u8]) -> Option<usize> {
    let mut positions = key.iter().zip(&pattern.key).zip(&pattern.mask);
    positions.position(|((byte, fixed), mask)| *mask == 0 && byte != fixed)
}

/// The least key from `start` on that fits the pattern.
fn fuzzy_from(pattern: &FuzzyKey, start: &Bytes) -> Option<Bytes> {
    let Some(at) = mismatch(pattern, start) else { return Some(start.clone()) };
    let (at, byte) = if start[at] < pattern.key[at] {
        (at, pattern.key[at])
    } else {
        let free = (0..at).rfind(|&at| pattern.mask[at] != 0 && start[at] < 0xFF)?;
        (free, start[free] + 1)
    };
    Some([&start[..at], &[byte]].concat().into())
}

/// A range that includes every key before `end` that fits the pattern.
fn fuzzy_before(pattern: &FuzzyKey, end: &Bytes) -> KeyRange {
    before(match mismatch(pattern, end) {
        None => end.clone(),
        Some(at) if end[at] > pattern.key[at] => {
            [&end[..at], &[pattern.key[at] + 1]].concat().into()
        }
        Some(at) => after(&end[..at]),
    })
}
