//! Limits the calls of one connection that return values, since their responses can be large.

use std::cell::Cell;

const MOST_READS: usize = 16;
/// So many further reads may be under way if they are [cold](note_cold_read).
const MOST_COLD_READS: usize = 256;

thread_local! {
    static IS_COLD_READ: Cell<bool> = const { Cell::new(false) };
}

/// The two kinds are limited apart, so that a connection's scans do not hold up its gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadKind {
    /// Gets, and writes that return values.
    Rows,
    /// A page of a scan, or a call of an endpoint.
    Scan,
}

/// Tells the session that the call which it is starting on this thread waits for a few blocks from
/// shared storage. The server bounds the memory of all such reads together, so a connection may have
/// many more of them under way than of others.
pub fn note_cold_read() {
    IS_COLD_READ.set(true);
}

/// Runs the first step of a call, and also says whether it has [noted](note_cold_read) a cold read.
#[inline]
pub(super) fn detect_cold_read<T>(first_step: impl FnOnce() -> T) -> (T, bool) {
    IS_COLD_READ.set(false);
    (first_step(), IS_COLD_READ.get())
}

/// The reads of one kind that a connection has under way.
#[derive(Default)]
pub(super) struct ReadsUnderWay {
    all: Cell<usize>,
    cold: Cell<usize>,
}

impl ReadsUnderWay {
    pub fn count(&self) -> usize {
        self.all.get()
    }

    pub fn has_room(&self) -> bool {
        self.count() < MOST_READS + self.cold.get().min(MOST_COLD_READS)
    }

    pub fn begin(&self, is_cold: bool) {
        self.all.update(|count| count + 1);
        self.cold.update(|count| count + usize::from(is_cold));
    }

    pub fn end(&self, is_cold: bool) {
        self.all.update(|count| count - 1);
        self.cold.update(|count| count - usize::from(is_cold));
    }
}
