//! What the clients did and saw.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

/// What a row holds: the number of the write that it came from, or a counter's value.
pub type Value = Option<u64>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Read(Value),
    /// No two puts or swaps write the same number.
    Put(u64),
    Delete,
    /// A check-and-put that was applied.
    Swap {
        expected: Value,
        new: u64,
    },
    /// A check-and-put that was not.
    Mismatch {
        expected: Value,
    },
    /// By one, with the value that it returned.
    Increment(Value),
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub client: u64,
    pub op: Op,
    pub called: Duration,
    /// `None` for a write of unknown outcome, which may take effect at any later time, or never.
    pub returned: Option<Duration>,
}

impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { client, op, called, returned } = self;
        let returned = returned.map_or("unknown".into(), |it| format!("{:.6}", it.as_secs_f64()));
        write!(out, "{:>11.6} {returned:>11}  client {client:<5} {op:?}", called.as_secs_f64())
    }
}

/// A lookup that ran to its end.
pub struct Looked {
    pub tags: Range<u64>,
    pub called: Duration,
    pub returned: Duration,
    /// The tag and number of each row, in order.
    pub given: Vec<(u64, u32)>,
}

#[derive(Default)]
pub struct Records {
    pub rows: BTreeMap<u32, Vec<Event>>,
    pub lookups: Vec<Looked>,
    /// What was wrong on its face.
    pub violations: Vec<String>,
    pub counts: BTreeMap<String, u64>,
    /// When each client last began a call that succeeded.
    pub last_success: BTreeMap<u64, Duration>,
    /// Whether the call that creates the index has returned. Until then, some nodes may not know of
    /// the index although others do.
    pub is_index_created: bool,
    /// Whether a local disk may fail. A server then refuses calls, where a cluster makes them wait.
    pub excuses_local_disk: bool,
    /// The times at which a lease was broken on purpose. Reads may then be stale, but no write may
    /// be lost.
    pub excused_reads: Vec<Range<Duration>>,
}

impl Records {
    pub fn may_be_stale(&self, read: &Range<Duration>) -> bool {
        self.excused_reads.iter().any(|it| it.start <= read.end && read.start <= it.end)
    }

    pub fn forget_excused_reads(&mut self) {
        let mut rows = std::mem::take(&mut self.rows);
        for events in rows.values_mut() {
            events.retain(|event| match (event.op, event.returned) {
                (Op::Read(_) | Op::Mismatch { .. }, Some(end)) => {
                    !self.may_be_stale(&(event.called..end))
                }
                _ => true,
            });
        }
        self.rows = rows;
    }
}

pub struct History {
    started: Instant,
    records: Mutex<Records>,
}

impl History {
    /// Its times count from `started`.
    pub fn new(started: Instant) -> Self {
        Self { started, records: Mutex::default() }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().expect("nothing panics while it records")
    }

    pub fn record(&self, row: u32, event: Event) {
        let mut records = self.records();
        records.rows.entry(row).or_default().push(event);
        if event.returned.is_some() {
            records.last_success.insert(event.client, event.called);
        }
    }

    pub fn count(&self, what: &str) {
        self.add(what, 1);
    }

    pub fn add(&self, what: &str, amount: u64) {
        *self.records().counts.entry(what.into()).or_default() += amount;
    }

    pub fn violation(&self, what: impl fmt::Display) {
        let seconds = self.now().as_secs_f64();
        self.records().violations.push(format!("at {seconds:.3} s: {what}"));
    }
}
