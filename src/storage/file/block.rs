//! A block as it is read and cached.
//!
//! A cached get spends most of its time waiting for memory. So a block is one allocation, and a
//! search runs over the *heads*, which are four bytes of each key packed together, before it looks
//! at any whole key:
//!
//! ```text
//! spans: 12 bytes an item | heads: 4 bytes an item | whole keys | the stored block, uncompressed
//! ```

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::block_writer::Extent;
use crate::model::varint;
use crate::storage::entry::{self, Entry, RunWriter, precedes};

/// A span is three offsets: where an item's key ends, and where its payload starts and ends.
const SPAN_LEN: usize = 12;
/// Set in the end of a payload if the next item has the same key.
const CONTINUES: u32 = 1 << 31;
const HEAD_LEN: usize = 4;
/// An index whose keys are longer than this on average keeps them prefix-compressed in memory.
const LONG_KEY: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Whole,
    /// A data block whose last run is one entry, with a large value that has been left out.
    WithoutLastValue,
    /// An index block with long keys. Each key lacks what it shares with the one before, and its
    /// head is that length.
    FrontCoded,
}

/// A block has at least one item, and is cheap to clone.
#[derive(Clone)]
pub struct Block {
    bytes: Arc<[u8]>,
    count: u32,
    /// The length of the prefix that all keys share. The heads are the bytes that follow it.
    prefix_len: u32,
    preface: Range<u32>,
    form: Form,
}

fn head(key_after_prefix: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| key_after_prefix.get(at).copied().unwrap_or(0)))
}

/// The items of an uncompressed block: the bytes that a key shares with the one before, whether
/// the next has the same key, the rest of the key, and the payload's range.
fn items(
    plain: &[u8],
    start: usize,
) -> impl Iterator<Item = Option<(usize, bool, &[u8], Range<usize>)>> {
    let mut rest = &plain[start..];
    std::iter::repeat_with(move || {
        let lead = varint::take(&mut rest)?;
        let suffix = varint::take_bytes(&mut rest)?;
        let len = varint::take_bytes(&mut rest)?.len();
        let end = plain.len() - rest.len();
        Some((usize::try_from(lead >> 1).ok()?, lead & 1 == 1, suffix, end - len..end))
    })
}

/// The number of items in an uncompressed block, its preface's length, and where the items start.
fn header(plain: &[u8]) -> Option<(usize, usize, usize)> {
    let mut rest = plain;
    let count = usize::try_from(varint::take(&mut rest)?).ok().filter(|count| *count > 0)?;
    let preface_len = varint::take_bytes(&mut rest)?.len();
    Some((count, preface_len, plain.len() - rest.len()))
}

/// The entry of a block's last run if that has no other, and where the run starts. A large value
/// is always alone in its run, and ends its block unless `BLOCKSIZE` is larger still.
fn last_lone_entry(plain: &[u8]) -> Option<(Entry<'_>, usize)> {
    let (count, _, items_at) = header(plain)?;
    let (.., run) = items(plain, items_at).take(count).try_fold(None, |_, it| it.map(Some))??;
    let mut entries = entry::entries(&plain[run.clone()]);
    let first = entries.next()?;
    (entries.next().is_none() && run.end == plain.len()).then_some((first, run.start))
}

/// The value that [`Block::of_data`] leaves out.
pub fn last_value(plain: Cow<'_, [u8]>) -> Option<Bytes> {
    let start = plain.len() - last_lone_entry(&plain)?.0.value.len();
    Some(Bytes::from(plain.into_owned()).slice(start..))
}

/// The first of these indexes that is not before what is sought, or else their end.
#[inline]
fn partition_point(mut indexes: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !indexes.is_empty() {
        let middle = indexes.start.midpoint(indexes.end);
        indexes = if is_before(middle) { middle + 1..indexes.end } else { indexes.start..middle };
    }
    indexes.start
}

impl Block {
    /// Parses a data block. It leaves out the last value if it is longer than `longest_value`.
    pub fn of_data(plain: &[u8], longest_value: usize) -> Option<Self> {
        let last = (plain.len() > longest_value).then(|| last_lone_entry(plain)).flatten();
        let Some((entry, run_at)) = last.filter(|(it, _)| it.value.len() > longest_value) else {
            return Self::parse(plain, Form::Whole);
        };
        let (mut run_len, mut run) = (Vec::new(), RunWriter::default());
        varint::put(&mut run_len, (plain.len() - run_at) as u64);
        run.push(&Entry { value: &[], ..entry });
        let mut shortened = plain[..run_at - run_len.len()].to_vec();
        varint::put_bytes(&mut shortened, run.bytes());
        Self::parse(&shortened, Form::WithoutLastValue)
    }

    pub fn of_index(plain: &[u8]) -> Option<Self> {
        Self::parse(plain, Form::FrontCoded)
    }

    /// A block that is asked to be `FrontCoded` becomes `Whole` unless its keys are long.
    fn parse(plain: &[u8], mut form: Form) -> Option<Self> {
        let (count, preface_len, items_at) = header(plain)?;
        let (mut key_bytes, mut suffix_bytes, mut key_len, mut prefix_len) = (0, 0, 0, 0);
        for (index, item) in items(plain, items_at).take(count).enumerate() {
            let (shared, _, suffix, _) = item.filter(|(shared, ..)| *shared <= key_len)?;
            key_len = shared + suffix.len();
            (key_bytes, suffix_bytes) = (key_bytes + key_len, suffix_bytes + suffix.len());
            prefix_len = if index == 0 { key_len } else { prefix_len.min(shared) };
        }
        match form {
            Form::FrontCoded if key_bytes / count > LONG_KEY => key_bytes = suffix_bytes,
            Form::FrontCoded => form = Form::Whole,
            _ => {}
        }
        let (heads_at, keys_at) = (count * SPAN_LEN, count * (SPAN_LEN + HEAD_LEN));
        let plain_at = keys_at + key_bytes;
        let size = Some(plain_at + plain.len()).filter(|size| *size < CONTINUES as usize)?;

        let mut shared_bytes: Arc<[u8]> = std::iter::repeat_n(0, size).collect();
        let bytes = Arc::get_mut(&mut shared_bytes)?;
        bytes[plain_at..].copy_from_slice(plain);
        let mut key = keys_at..keys_at;
        for (index, item) in items(plain, items_at).take(count).enumerate() {
            let (shared, continues, suffix, payload) = item?;
            let copied = if form == Form::FrontCoded { 0 } else { shared };
            bytes.copy_within(key.start..key.start + copied, key.end);
            key = key.end..key.end + copied + suffix.len();
            bytes[key.start + copied..key.end].copy_from_slice(suffix);
            let head = match form {
                Form::FrontCoded => shared as u32,
                _ => head(&bytes[key.start + prefix_len..key.end]),
            };
            bytes[heads_at + index * HEAD_LEN..][..HEAD_LEN].copy_from_slice(&head.to_ne_bytes());
            let end = (plain_at + payload.end) as u32 | if continues { CONTINUES } else { 0 };
            let span =
                [key.end as u32, (plain_at + payload.start) as u32, end].map(u32::to_ne_bytes);
            bytes[index * SPAN_LEN..][..SPAN_LEN].copy_from_slice(span.as_flattened());
        }
        let preface = (plain_at + items_at - preface_len) as u32..(plain_at + items_at) as u32;
        Some(Self {
            bytes: shared_bytes,
            count: count as u32,
            prefix_len: prefix_len as u32,
            preface,
            form,
        })
    }

    pub fn memory(&self) -> usize {
        // Allocators round a size up by as much as a quarter, and the cache has its own entry.
        self.bytes.len() + self.bytes.len() / 8 + 128
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count as usize
    }

    pub fn preface(&self) -> &[u8] {
        &self.bytes[self.preface.start as usize..self.preface.end as usize]
    }

    #[inline]
    fn span_field(&self, index: usize, field: usize) -> u32 {
        u32::from_ne_bytes(self.bytes.as_chunks().0[index * SPAN_LEN / 4 + field])
    }

    fn keys_at(&self) -> usize {
        self.count() * (SPAN_LEN + HEAD_LEN)
    }

    /// Whether this run of a data block lacks its value.
    #[inline]
    pub fn lacks_value(&self, index: usize) -> bool {
        self.form == Form::WithoutLastValue && index + 1 == self.count()
    }

    /// The key of an item of any block. In an index it need not be a row that the file has.
    pub fn whole_key(&self, index: usize) -> Cow<'_, [u8]> {
        if self.form != Form::FrontCoded {
            return self.key(index).into();
        }
        let shared = |index: usize| u32::from_ne_bytes(self.heads()[index]) as usize;
        let mut key = vec![0; shared(index) + self.key(index).len()];
        let mut missing = key.len();
        for earlier in (0..=index).rev() {
            let start = shared(earlier).min(missing);
            key[start..missing].copy_from_slice(&self.key(earlier)[..missing - start]);
            missing = start;
        }
        key.into()
    }

    #[inline]
    fn heads(&self) -> &[[u8; HEAD_LEN]] {
        self.bytes[self.count() * SPAN_LEN..self.keys_at()].as_chunks().0
    }

    /// The row of a run in a data block.
    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        let start =
            index.checked_sub(1).map_or(self.keys_at(), |it| self.span_field(it, 0) as usize);
        &self.bytes[start..self.span_field(index, 0) as usize]
    }

    #[inline]
    pub fn continues(&self, index: usize) -> bool {
        self.span_field(index, 2) & CONTINUES != 0
    }

    /// The block's bytes, and where an item's payload lies in them.
    #[inline]
    pub fn payload_in_place(&self, index: usize) -> (&Arc<[u8]>, Range<usize>) {
        let (start, end) = (self.span_field(index, 1), self.span_field(index, 2) & !CONTINUES);
        (&self.bytes, start as usize..end as usize)
    }

    pub fn payload(&self, index: usize) -> &[u8] {
        &self.bytes[self.payload_in_place(index).1]
    }

    /// The block that an item of an index points to.
    pub fn pointer(&self, index: usize) -> Option<Extent> {
        let mut payload = self.payload(index);
        varint::take_bytes(&mut payload)?;
        Some(Extent { offset: varint::take(&mut payload)?, len: varint::take(&mut payload)? })
    }

    /// How many items are before this row and qualifier. `qualifier_of` reads the qualifier from a
    /// payload.
    pub fn count_before(
        &self,
        row: &[u8],
        qualifier: &[u8],
        qualifier_of: impl Fn(&[u8]) -> &[u8],
    ) -> usize {
        let prefix = &self.bytes[self.keys_at()..][..self.prefix_len as usize];
        let Some(wanted) = row.strip_prefix(prefix).map(head) else {
            return if row < prefix { 0 } else { self.count() };
        };
        // In a block that is all one wide row, only the qualifiers differ.
        let is_all_one_row =
            row.len() == prefix.len() && self.key(self.count() - 1).len() == prefix.len();
        if is_all_one_row {
            let is_before = |index| precedes(qualifier_of(self.payload(index)), qualifier);
            return if qualifier.is_empty() {
                0
            } else {
                partition_point(0..self.count(), is_before)
            };
        }
        let heads = self.heads();
        let low = heads.partition_point(|head| u32::from_ne_bytes(*head) < wanted);
        let high = low + heads[low..].partition_point(|it| u32::from_ne_bytes(*it) == wanted);
        partition_point(low..high, |index| match self.key(index).cmp(row) {
            Ordering::Equal if !qualifier.is_empty() => {
                precedes(qualifier_of(self.payload(index)), qualifier)
            }
            order => order.is_lt(),
        })
    }

    /// In an index, the first block that may have this row and qualifier, or anything after them.
    pub fn find_pointer(&self, row: &[u8], qualifier: &[u8]) -> Option<usize> {
        fn qualifier_of(mut payload: &[u8]) -> &[u8] {
            varint::take_bytes(&mut payload).unwrap_or_default()
        }
        let is_before =
            |at| (&*self.whole_key(at), qualifier_of(self.payload(at))) < (row, qualifier);
        let index = match self.form {
            Form::FrontCoded => partition_point(0..self.count(), is_before),
            _ => self.count_before(row, qualifier, qualifier_of),
        };
        (index < self.count()).then_some(index)
    }
}
