//! The fast path for a family of a row that holds nothing but puts, as most do. It gives up on
//! anything else, and the row then goes through the general merge.

use std::ops::Range;

use smallvec::SmallVec;

use crate::model::spec::Family;
use crate::model::{Cell, TimeRange, Timestamp};
use crate::storage::entry::{Entry, Kind, entries, precedes};

/// Decides whether the newest entry of a column is sure to be visible to a read.
pub struct Visibility<'a> {
    family: &'a str,
    times: Range<Timestamp>,
}

impl<'a> Visibility<'a> {
    #[inline]
    pub fn of(
        family: &'a Family,
        former_expiry: Timestamp,
        asked: TimeRange,
        now: Timestamp,
    ) -> Self {
        let start = asked.start.max(family.expiry(now)).max(former_expiry);
        Self { family: &family.schema.name, times: start..asked.end }
    }

    /// The entry as a cell if it is visible. `None` if only the general merge can tell.
    #[inline]
    pub fn cell(&self, entry: Entry<'a>) -> Option<Cell<'a>> {
        let Entry { kind, qualifier, timestamp, value, ttl } = entry;
        let shows = kind == Kind::Put && ttl.is_none() && self.times.contains(&timestamp);
        shows.then_some(Cell { family: self.family, qualifier, timestamp, value })
    }
}

/// Offers the newest put of each column in these runs, which are newest first. Gives up at a
/// tombstone, at a put that is not taken, and at an older version if those are wanted.
#[inline]
pub fn newest_puts<'a>(
    runs: &[&'a [u8]],
    wants_older: bool,
    mut take: impl FnMut(Entry<'a>) -> bool,
) -> bool {
    if let [run] = runs {
        let mut column = None;
        for entry in entries(run) {
            let is_newest =
                column.replace(entry.qualifier).is_none_or(|it| precedes(it, entry.qualifier));
            let goes_on =
                entry.kind == Kind::Put && if is_newest { take(entry) } else { !wants_older };
            if !goes_on {
                return false;
            }
        }
        return true;
    }
    let mut sources: SmallVec<[_; 4]> = runs.iter().map(|run| entries(run).peekable()).collect();
    // At a tie the newer source, which came first, wins.
    let first = |one: Entry<'a>, other: Entry<'a>| {
        let is_before = precedes(other.qualifier, one.qualifier)
            || (other.timestamp > one.timestamp && !precedes(one.qualifier, other.qualifier));
        if is_before { other } else { one }
    };
    while let Some(newest) = sources.iter_mut().filter_map(|it| it.peek().copied()).reduce(first) {
        let mut versions = 0;
        for source in &mut sources {
            while let Some(entry) = source.next_if(|it| !precedes(newest.qualifier, it.qualifier)) {
                if entry.kind != Kind::Put {
                    return false;
                }
                versions += 1;
            }
        }
        if (versions > 1 && wants_older) || !take(newest) {
            return false;
        }
    }
    true
}
