//! Overlaps calls to storage that spend their time waiting.

use parking_lot::Mutex;

use super::Disk;
use crate::model::{Error, Result};
use crate::runtime::threads::run_on_threads;

/// Runs `work` on each item, on as many threads as suit the root, and gives the results in the
/// order of the items. Once storage is out of reach, the items that are left get that error
/// untried, since each would wait for its own timeout.
pub fn overlapped<T: Send, R: Send>(
    disk: &dyn Disk,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Vec<Result<R>> {
    let items: Vec<_> = items.into_iter().collect();
    let threads = items.len().min(disk.settings().calls_at_once);
    if threads < 2 {
        // Collecting would keep the items' allocation, which may be many times the results' size.
        let mut results = Vec::with_capacity(items.len());
        results.extend(items.into_iter().map(work));
        return results;
    }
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
    run_on_threads(threads, &take_turns);
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
