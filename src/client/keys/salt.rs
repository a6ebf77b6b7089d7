//! Salting: a first byte that deals neighbouring keys out among buckets.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::client::{Rows, Table};
use crate::model::{Comparator, Comparison, Error, Filter, FuzzyKey, Result, Row, Scan, ToBytes};

/// Spreads keys that only grow, such as times, over several regions. The number of buckets is
/// part of every stored key, so it cannot change once a table has rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt {
    last_bucket: u8,
}

impl Salt {
    /// For 1 to 256 buckets.
    pub fn new(buckets: usize) -> Result<Self> {
        let last_bucket = u8::try_from(buckets.wrapping_sub(1))
            .map_err(|_| Error::Invalid(format!("a salt has 1 to 256 buckets, not {buckets}")))?;
        Ok(Self { last_bucket })
    }

    /// The row key to write or get: the key's bucket, then the key.
    pub fn key(&self, key: impl ToBytes) -> Vec<u8> {
        let key = key.to_bytes();
        let bucket = hash(key.as_ref()) % (u32::from(self.last_bucket) + 1);
        [&[bucket as u8], key.as_ref()].concat()
    }

    /// The split keys that give each bucket a region.
    pub fn split_keys(&self) -> Vec<[u8; 1]> {
        (1..=self.last_bucket).map(|bucket| [bucket]).collect()
    }

    /// Scans every bucket, and merges the rows into the order of their unsalted keys.
    ///
    /// The scan's bounds, the keys in its filter and the rows' keys are without salt, and its limit
    /// is for the whole. A filter that cannot run on each bucket alone fails the scan.
    pub fn scan(&self, table: &Table, scan: Scan) -> SaltedRows {
        let buckets = (0..=self.last_bucket).map(|bucket| Ok(table.scan(within(bucket, &scan)?)));
        let unread = match buckets.collect() {
            Ok(unread) => unread,
            Err(error) => return SaltedRows(stream::iter([Err(error)]).boxed()),
        };
        let merge = Merge {
            unread,
            heads: BTreeMap::new(),
            reverse: scan.reverse,
            rows_left: scan.limit.unwrap_or(u64::MAX),
        };
        SaltedRows(stream::try_unfold(merge, Merge::next).fuse().boxed())
    }
}

/// The high half of 64-bit FNV-1a times 2⁶⁴/φ, since FNV alone spreads a last byte poorly. Stored
/// keys depend on this, so it never changes.
fn hash(key: &[u8]) -> u32 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01B3);
    (key.iter().fold(0xCBF2_9CE4_8422_2325, step).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
}

fn within(bucket: u8, scan: &Scan) -> Result<Scan> {
    let (range, mut scan) = (scan.range(), scan.clone().prefix([bucket]));
    if let Some(filter) = scan.query.filter.take() {
        let mut filter = filter.decode()?;
        salt_filter(bucket, &mut filter)?;
        scan = scan.filter(&filter);
    }
    let low = salted(bucket, &range.start);
    let high = range.end.map(|end| salted(bucket, &end)).unwrap_or_default();
    Ok(match scan.reverse {
        true => scan.start_after(high).stop_inclusive(low),
        false => scan.start(low).stop(high),
    })
}

fn salted(bucket: u8, key: &[u8]) -> Bytes {
    [&[bucket], key].concat().into()
}

/// Makes a filter say of a bucket's stored keys what it said of them without their salt.
fn salt_filter(bucket: u8, filter: &mut Filter) -> Result<()> {
    let refusal = |what: &str| Err(Error::Invalid(format!("a salted scan cannot {what}")));
    let salt = |key: &mut Bytes| *key = salted(bucket, key);
    match filter {
        Filter::Prefix(key) | Filter::InclusiveStop(key) => salt(key),
        Filter::Row(Comparison { comparator, .. }) => match comparator {
            Comparator::Binary(key) | Comparator::BinaryPrefix(key) => salt(key),
            Comparator::BinaryComponent { offset, .. } => *offset = offset.saturating_add(1),
            _ => return refusal("compare row keys other than as bytes, since they have the salt"),
        },
        Filter::FuzzyRow(patterns) => {
            for FuzzyKey { key, mask } in patterns {
                (*key, *mask) = (salted(bucket, key), salted(0, mask));
            }
        }
        Filter::MultiRowRange(ranges) => {
            let bounds = ranges.iter_mut().flat_map(|it| it.end.iter_mut().chain([&mut it.start]));
            bounds.for_each(salt);
        }
        Filter::Page(_) => return refusal("take a page filter; give the scan a limit"),
        Filter::WhileMatch(_) | Filter::ColumnCountGet(_) => {
            return refusal("take a filter that ends the scan, since it would end one bucket only");
        }
        Filter::Skip(inner) => salt_filter(bucket, inner)?,
        Filter::AllOf(filters) | Filter::OneOf(filters) => {
            filters.iter_mut().try_for_each(|filter| salt_filter(bucket, filter))?;
        }
        _ => {}
    }
    Ok(())
}

struct Merge {
    /// The buckets whose next row is not among the heads.
    unread: Vec<Rows>,
    /// By unsalted key, and then by stored key in case a writer chose the wrong bucket.
    heads: BTreeMap<(Bytes, Bytes), (Row, Rows)>,
    reverse: bool,
    rows_left: u64,
}

impl Merge {
    async fn next(mut self) -> Result<Option<(Row, Self)>> {
        if self.rows_left == 0 {
            return Ok(None);
        }
        let firsts = try_join_all(self.unread.iter_mut().map(Rows::next_row)).await?;
        for (first, rest) in firsts.into_iter().zip(self.unread.drain(..)) {
            if let Some(row) = first {
                self.heads.insert((row.key.slice(1..), row.key.clone()), (row, rest));
            }
        }
        let head = if self.reverse { self.heads.pop_last() } else { self.heads.pop_first() };
        let Some(((key, _), (row, rest))) = head else { return Ok(None) };
        self.unread.push(rest);
        self.rows_left -= u64::from(!row.partial);
        Ok(Some((Row { key, ..row }, self)))
    }
}

/// The rows of [`Salt::scan`], as a [`Stream`] that ends after its first error.
#[must_use = "a scan reads nothing until it is polled"]
pub struct SaltedRows(BoxStream<'static, Result<Row>>);

impl SaltedRows {
    /// The next row, or `None` at the end. If the future is dropped, no row is lost.
    pub async fn next_row(&mut self) -> Result<Option<Row>> {
        self.0.try_next().await
    }

    /// All the rows that are left.
    pub async fn collect_rows(self) -> Result<Vec<Row>> {
        self.0.try_collect().await
    }
}

impl Stream for SaltedRows {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_at_regular_steps_fill_buckets_evenly() {
        for (buckets, step) in [(2, 2), (7, 1), (16, 1000), (16, 256), (256, 60_000)] {
            let (salt, mut counts) = (Salt::new(buckets).unwrap(), vec![0; buckets]);
            (0..buckets as u64 * 400).for_each(|n| counts[usize::from(salt.key(n * step)[0])] += 1);
            assert!(counts.iter().all(|count| (300..500).contains(count)), "{step}: {counts:?}");
        }
        assert!(Salt::new(0).is_err() && Salt::new(257).is_err());
    }

    #[test]
    fn the_hash_never_changes() {
        assert_eq!(hash(b"minke"), 0xE919_639F);
    }
}
