//! The custom filters of a table.

use std::sync::Arc;
use std::time::Duration;

use super::{Chain, contain, no_such};
use crate::filter::{CustomFilters, Judge};
use crate::meters::coprocessors::Calls;
use crate::model::{Cell, Result};
use crate::runtime::time::Instant;

/// Reading the clock can cost as much as a call of a filter. So after this many calls, only one in
/// this many is timed. It is a prime, so that it does not always fall on the same column.
const TIMED_EVERY: u32 = 17;

/// A custom filter during one read. This catches its panics, and measures its time.
struct GuardedFilter {
    name: Arc<str>,
    filter: Box<dyn Judge>,
    calls: Arc<Calls>,
    call_count: u64,
    taken: Duration,
}

impl GuardedFilter {
    fn ask(&mut self, question: impl FnOnce(&mut dyn Judge) -> Result<bool>) -> Result<bool> {
        self.call_count += 1;
        let weight = match self.call_count {
            first if first <= TIMED_EVERY.into() => 1,
            later if later.is_multiple_of(TIMED_EVERY.into()) => TIMED_EVERY,
            _ => 0,
        };
        let started = (weight > 0).then(Instant::now);
        let passes = contain(&self.name, || question(&mut *self.filter));
        self.taken += started.map_or(Duration::ZERO, |at| at.elapsed() * weight);
        passes
    }
}

impl Drop for GuardedFilter {
    fn drop(&mut self) {
        self.calls.time.record_time(self.taken);
    }
}

impl CustomFilters for Chain {
    fn start(&self, name: &str, argument: &[u8]) -> Result<Box<dyn Judge>> {
        let loaded = self.named(name, "filter", |it| it.is_filter)?;
        let start =
            || loaded.coprocessor.filter().ok_or_else(|| no_such("filter", name))?.start(argument);
        let (started, filter) = (Instant::now(), contain(name, start)?);
        let (name, calls) = (loaded.name.clone(), loaded.calls.clone());
        Ok(Box::new(GuardedFilter { name, filter, calls, call_count: 0, taken: started.elapsed() }))
    }
}

impl Judge for GuardedFilter {
    fn passes_key(&mut self, key: &[u8]) -> Result<bool> {
        self.ask(|filter| filter.passes_key(key))
    }

    fn passes_cell(&mut self, cell: &Cell<'_>) -> Result<bool> {
        self.ask(|filter| filter.passes_cell(cell))
    }
}
