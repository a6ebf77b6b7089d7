//! Overlaps calls to storage that spend their time waiting.

use parking_lot::Mutex;

use super::disk::Disk;
use crate::model::{Error, Result};

const OVERLAPPING_CALLS: usize = 32;

/// Gives the results in the order of the items. Once storage is out of reach, the items that are
/// left get that error untried, since each would wait for its own timeout.
pub fn overlapped<T: Send, R: Send>(
    disk: &dyn Disk,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Vec<Result<R>> {
    let items: Vec<_> = items.into_iter().collect();
    if items.len() < 2 || !disk.is_shared() {
        // Collecting would keep the items' allocation, which may be many times the results' size.
        let mut results = Vec::with_capacity(items.len());
        results.extend(items.into_iter().map(work));
        return results;
    }
    let threads = items.len().min(OVERLAPPING_CALLS);
    let queue = Mutex::new(items.into_iter().enumerate());
    let (results, outage) = (Mutex::new(Vec::new()), Mutex::new(None));
    let take_turns = || {
        while let Some((index, item)) = { queue.lock().next() } {
            let known = outage.lock().clone();
            let result = known.map_or_else(|| work(item), Err);
            if let Err(error @ Error::Unavailable(_)) = &result {
                *outage.lock() = Some(error.clone());
            }
            results.lock().push((index, result));
        }
    };
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(take_turns)));
        take_turns();
    });
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
