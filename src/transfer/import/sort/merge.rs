//! Reads several runs as one sorted sequence.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, BufRead};

use bytes::Bytes;

use super::run::{HEADER, Run, key_prefix, lengths};
use crate::KeyRange;

/// A position in a run, between the key of a record and its payload. Payloads can be large, so each
/// stays unread until its record is the next of all.
struct Cursor<'a> {
    input: Box<dyn BufRead + 'a>,
    key: Vec<u8>,
    key_prefix: u64,
    /// The number of bytes of the payload that are still unread.
    payload: usize,
    /// Breaks ties between equal keys, in favour of the older run.
    run_index: usize,
}

impl Cursor<'_> {
    /// Gives the payload to `take`, in pieces, and reads the next key. False if there is none.
    fn advance(&mut self, mut take: impl FnMut(&[u8])) -> io::Result<bool> {
        while self.payload > 0 {
            let buffered = self.input.fill_buf()?;
            let count = buffered.len().min(self.payload);
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            take(&buffered[..count]);
            self.input.consume(count);
            self.payload -= count;
        }
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut header = [0; HEADER];
        self.input.read_exact(&mut header)?;
        let (key, payload) = lengths(header);
        self.key.resize(key, 0);
        self.payload = payload;
        self.input.read_exact(&mut self.key)?;
        self.key_prefix = key_prefix(&self.key);
        Ok(true)
    }
}

/// The order is reversed, so that the top of a `BinaryHeap` is the cursor whose record comes first.
impl Ord for Cursor<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.key_prefix, &other.key, other.run_index).cmp(&(
            self.key_prefix,
            &self.key,
            self.run_index,
        ))
    }
}

impl PartialOrd for Cursor<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor<'_> {}

/// The records of a range of keys, in order.
pub struct Merge<'a> {
    cursors: BinaryHeap<Cursor<'a>>,
    end: Option<Bytes>,
}

impl<'a> Merge<'a> {
    pub(super) fn new(runs: &'a [Run], keys: KeyRange, buffer_bytes: usize) -> io::Result<Self> {
        let mut cursors = BinaryHeap::new();
        for (run_index, run) in runs.iter().enumerate() {
            let input = run.read_near(&keys.start, buffer_bytes);
            let mut cursor =
                Cursor { input, key: Vec::new(), key_prefix: 0, payload: 0, run_index };
            while cursor.advance(|_| {})? {
                if cursor.key[..] >= keys.start {
                    cursors.push(cursor);
                    break;
                }
            }
        }
        Ok(Self { cursors, end: keys.end })
    }

    /// The key of the next record, or `None` at the end of the range.
    pub fn key(&self) -> Option<&[u8]> {
        self.key_before(&self.end)
    }

    /// The key of the next record, if it is before `end`, which must not be beyond the range's end.
    pub fn key_before(&self, end: &Option<Bytes>) -> Option<&[u8]> {
        let key = &self.cursors.peek()?.key[..];
        end.as_ref().is_none_or(|end| key < &end[..]).then_some(key)
    }

    /// Appends the payload of the next record to `out`, and moves on.
    pub fn take(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        if let Some(mut first) = self.cursors.peek_mut()
            && !first.advance(|piece| out.extend_from_slice(piece))?
        {
            PeekMut::pop(first);
        }
        Ok(())
    }
}
