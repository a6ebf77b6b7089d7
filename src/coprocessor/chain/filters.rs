//! The custom filters of a table.

use std::sync::Arc;
use std::time::Duration;

use super::{Chain, contain, no_such};
use crate::filter::{CustomFilters, Judge};
use crate::meters::coprocessors::Calls;
use crate::model::{Cell, Result};
use crate::runtime::time::Instant;

/// Reading the clock can cost as much as a verdict, so after this many only one in this many is
/// timed. A prime keeps out of step with the columns of rows.
const TIMED_EVERY: u32 = 17;

struct Contained {
    name: Arc<str>,
    judge: Box<dyn Judge>,
    calls: Arc<Calls>,
    verdicts: u64,
    taken: Duration,
}

impl Contained {
    fn ask(&mut self, question: impl FnOnce(&mut dyn Judge) -> Result<bool>) -> Result<bool> {
        self.verdicts += 1;
        let weight = match self.verdicts {
            first if first <= TIMED_EVERY.into() => 1,
            later if later.is_multiple_of(TIMED_EVERY.into()) => TIMED_EVERY,
            _ => 0,
        };
        let started = (weight > 0).then(Instant::now);
        let verdict = contain(&self.name, || question(&mut *self.judge));
        self.taken += started.map_or(Duration::ZERO, |at| at.elapsed() * weight);
        verdict
    }
}

impl Drop for Contained {
    fn drop(&mut self) {
        self.calls.time.record_time(self.taken);
    }
}

impl CustomFilters for Chain {
    fn start(&self, name: &str, argument: &[u8]) -> Result<Box<dyn Judge>> {
        let loaded = self.named(name, "filter", |it| it.is_filter)?;
        let start =
            || loaded.coprocessor.filter().ok_or_else(|| no_such("filter", name))?.start(argument);
        let (started, judge) = (Instant::now(), contain(name, start)?);
        let (name, calls) = (loaded.name.clone(), loaded.calls.clone());
        Ok(Box::new(Contained { name, judge, calls, verdicts: 0, taken: started.elapsed() }))
    }
}

impl Judge for Contained {
    fn passes_key(&mut self, key: &[u8]) -> Result<bool> {
        self.ask(|judge| judge.passes_key(key))
    }

    fn passes_cell(&mut self, cell: &Cell<'_>) -> Result<bool> {
        self.ask(|judge| judge.passes_cell(cell))
    }
}
