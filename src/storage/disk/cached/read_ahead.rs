//! Recognizes the scans of one file, forward and reverse, and says how far to read ahead of them.

use std::collections::VecDeque;
use std::ops::Range;

/// How many scans of one file are tracked.
const STREAMS: usize = 8;
/// Each download of a scan is this many times as long as the last.
const GROWTH: u64 = 4;

/// The parts that each scan has downloaded last, oldest first.
#[derive(Default)]
pub struct ReadAhead(VecDeque<Range<u64>>);

impl ReadAhead {
    /// The parts to download for a read that lacks the first of `wanted`. A miss soon after an
    /// earlier download, or soon before it, continues it with up to `most` parts. The two adjoin
    /// even if the miss is further on, since a scan reads an index partition before the data
    /// blocks that precede it.
    pub fn plan(&mut self, wanted: Range<u64>, most: u64) -> Range<u64> {
        let continuation = |last: &Range<u64>| {
            let len = most.min(GROWTH * (last.end - last.start));
            let sides = [last.end..last.end + len, last.start.saturating_sub(len)..last.start];
            sides.into_iter().find(|side| side.contains(&wanted.start))
        };
        let stream = self.0.iter().rposition(|last| continuation(last).is_some());
        let ahead = stream.and_then(|it| self.0.remove(it)).and_then(|last| continuation(&last));
        let parts = ahead.map_or(wanted.clone(), |it| it.start..it.end.max(wanted.end));
        if self.0.len() == STREAMS {
            self.0.pop_front();
        }
        self.0.push_back(parts.clone());
        parts
    }
}
