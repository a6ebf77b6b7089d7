//! A client that puts all that it does in the history.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use minke::{Condition, Connection, Delete, Error, Get, Increment, Row, Scan, Table};

use super::history::{Event, History, Looked, Op, Value};
use super::index::lookup_of;
use super::rows::{self, COLUMN, FAMILIES, TABLE, TAG, key};

fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub struct Client {
    pub id: u64,
    /// Whether its timeout is longer than any outage, so that none of its calls may fail.
    pub is_patient: bool,
    table: Table,
    history: Arc<History>,
    last_read: HashMap<u32, Value>,
}

impl Client {
    pub fn new(connection: &Connection, history: Arc<History>, is_patient: bool) -> Self {
        let table = connection.table(TABLE);
        Self { id: unique_number(), is_patient, table, history, last_read: HashMap::new() }
    }

    /// Takes the rows of a snapshot as a read of the whole table, made while the snapshot was taken.
    pub fn saw_snapshot(&self, taken: Range<Duration>, found: &[Row]) {
        let found: HashMap<_, _> = found.iter().map(|it| (rows::number(it.key()), it)).collect();
        for row in 0..rows::ROWS {
            match rows::value(row, found.get(&Some(row)).copied()) {
                Ok(value) => {
                    let (called, returned) = (taken.start, Some(taken.end));
                    self.history.record(
                        row,
                        Event { client: self.id, op: Op::Read(value), called, returned },
                    );
                }
                Err(torn) => self.history.violation(format!("in a snapshot, {torn}")),
            }
        }
    }

    fn saw(&self, row: u32, called: Duration, op: Op) {
        let returned = Some(self.history.now());
        self.history.record(row, Event { client: self.id, op, called, returned });
    }

    fn saw_row(&mut self, row: u32, called: Duration, found: Option<&Row>) {
        match rows::value(row, found) {
            Ok(value) => {
                self.last_read.insert(row, value);
                self.saw(row, called, Op::Read(value));
            }
            Err(torn) => self.history.violation(torn),
        }
    }

    fn failed(&self, what: &str, error: &Error) {
        let is_unknown = matches!(error, Error::OutcomeUnknown(_));
        self.history.count(if is_unknown { "unknown outcomes" } else { "failed calls" });
        let is_refusal = !error.is_transient() && self.history.records().excuses_local_disk;
        if (self.is_patient && !is_refusal) || !super::is_outage(error) {
            self.history.violation(format!("{what} by client {} failed: {error}", self.id));
        }
    }

    /// `tried` is what the write did if its outcome is unknown and it was applied.
    fn wrote(&self, what: &str, row: u32, called: Duration, tried: Op, result: minke::Result<Op>) {
        match result {
            Ok(op) => {
                self.history.count(what);
                self.saw(row, called, op);
            }
            Err(error) => {
                self.failed(&format!("one of the {what} on row {row}"), &error);
                if matches!(error, Error::OutcomeUnknown(_)) {
                    let event = Event { client: self.id, op: tried, called, returned: None };
                    self.history.record(row, event);
                }
            }
        }
    }

    pub async fn get(&mut self, row: u32) {
        let called = self.history.now();
        match self.table.get(Get::new(key(row))).await {
            Ok(found) => {
                self.history.count("gets");
                self.saw_row(row, called, found.as_ref());
            }
            Err(error) => self.failed(&format!("a get of row {row}"), &error),
        }
    }

    /// In one batch.
    pub async fn put(&self, rows: &[u32]) {
        let writes: Vec<_> =
            rows.iter().map(|&row| (row, rows::new_value(unique_number()))).collect();
        let puts: Vec<_> = writes.iter().map(|&(row, value)| rows::put(row, value)).collect();
        let called = self.history.now();
        for ((row, value), result) in writes.into_iter().zip(self.table.batch(puts).await) {
            self.wrote("puts", row, called, Op::Put(value), result.map(|_| Op::Put(value)));
        }
    }

    pub async fn delete(&self, row: u32) {
        let called = self.history.now();
        let result = self.table.delete(Delete::row(key(row))).await;
        self.wrote("deletes", row, called, Op::Delete, result.map(|()| Op::Delete));
    }

    /// Expects what it last read.
    pub async fn check_and_put(&self, row: u32, may_uncover: bool) {
        let (expected, unique) = (self.last_read.get(&row).copied().flatten(), unique_number());
        let (new, write) = match expected {
            Some(old) if may_uncover => rows::uncover(row, old, unique),
            _ => (rows::new_value(unique), rows::put(row, rows::new_value(unique))),
        };
        let condition = match expected {
            Some(value) => Condition::equals(FAMILIES[1], COLUMN, value as i64),
            None => Condition::absent(FAMILIES[1], COLUMN),
        };
        let (swap, called) = (Op::Swap { expected, new }, self.history.now());
        let result = self.table.check_and_mutate(condition, write).await;
        let result = result.map(|it| if it.applied { swap } else { Op::Mismatch { expected } });
        self.wrote("check-and-puts", row, called, swap, result);
    }

    pub async fn increment(&self, row: u32) {
        let add = |increment: Increment, family: &&str| increment.column(family, COLUMN, 1);
        let increment = FAMILIES.iter().fold(Increment::new(key(row)), add);
        let called = self.history.now();
        let result = self.table.increment(increment).await;
        let result = result.and_then(|it| rows::value(row, Some(&it)).map_err(Error::WrongType));
        self.wrote("increments", row, called, Op::Increment(None), result.map(Op::Increment));
    }

    /// Every row that the scan passes counts as read, the absent ones too.
    pub async fn scan(&mut self, range: Range<u32>, is_reverse: bool, fetch_size: u32) {
        let mut due: Vec<u32> = range.clone().collect();
        let mut scan = Scan::new().fetch_size(fetch_size);
        if is_reverse {
            due.reverse();
            scan = scan.reverse();
        }
        scan = scan.start(key(due[0])).stop_inclusive(key(due[due.len() - 1]));
        let mut due = &due[..];
        let called = self.history.now();
        let mut scanner = self.table.scan(scan);
        loop {
            let found = match scanner.next_row().await {
                Ok(Some(found)) => found,
                Ok(None) => break,
                Err(error) => return self.failed(&format!("a scan of rows {range:?}"), &error),
            };
            let number = rows::number(found.key());
            let Some(at) = due.iter().position(|&row| Some(row) == number) else {
                let what = format!("a scan of {range:?} gave row {number:?} twice or out of order");
                return self.history.violation(what);
            };
            due[..at].iter().for_each(|&row| self.saw_row(row, called, None));
            self.saw_row(due[at], called, Some(&found));
            due = &due[at + 1..];
        }
        due.iter().for_each(|&row| self.saw_row(row, called, None));
        self.history.count("scans");
    }

    /// Each row that it gives counts as read. Those that it leaves out are judged at the end.
    pub async fn look_up(&mut self, tags: Range<u64>) {
        let (called, mut given) = (self.history.now(), Vec::new());
        let must_know_index = self.history.records().is_index_created;
        let (what, mut found) =
            (format!("a lookup of tags {tags:?}"), self.table.lookup(lookup_of(&tags)));
        loop {
            let row = match found.next_row().await {
                Ok(Some(row)) => row,
                Ok(None) => break,
                Err(Error::Invalid(cause))
                    if !must_know_index && cause.contains("has no index") =>
                {
                    return;
                }
                Err(error) => return self.failed(&what, &error),
            };
            let has =
                |tag: &u64| row.value(FAMILIES[1], TAG) == Some(rows::tag_text(*tag).as_bytes());
            let Some((tag, number)) = tags.clone().find(has).zip(rows::number(row.key())) else {
                return self.history.violation(format!("{what} gave a row without one: {row:?}"));
            };
            if given.last().is_some_and(|last| *last >= (tag, number)) {
                return self
                    .history
                    .violation(format!("{what} gave row {number} twice or out of order"));
            }
            given.push((tag, number));
            self.saw_row(number, called, Some(&row));
        }
        let returned = self.history.now();
        self.history.records().lookups.push(Looked { tags, called, returned, given });
        self.history.count("lookups");
    }
}
