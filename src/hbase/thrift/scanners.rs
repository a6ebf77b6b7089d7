//! The open scanners of one connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::replies::List;
use crate::client::{Rows, Table};
use crate::model::{Error, Result, Scan};
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::time::Instant;

const MOST_SCANNERS: usize = 256;
/// While memory is short, a scanner is closed once it has been idle for this long.
pub const LEASE: Duration = Duration::from_secs(60);
/// What a scanner takes besides its query and rows.
const OVERHEAD: usize = 2 << 10;
/// About the most that a scan fetches ahead.
const PAGE: usize = 1 << 20;
/// A response takes no further row once it is this large.
const FULL_RESPONSE: usize = 8 << 20;

pub struct Scanners {
    open: HashMap<i32, Scanner>,
    last_id: i32,
    pool: Arc<Pool>,
}

struct Scanner {
    /// An error stays, so that asking again does not look like the end of the scan.
    rows: Result<Rows>,
    sorted: bool,
    whole_rows_given: u64,
    used: Instant,
    ahead: Charge,
    query: Charge,
}

impl Scanners {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { open: HashMap::new(), last_id: 0, pool }
    }

    pub fn open(&mut self, table: &Table, scan: Scan, sorted: bool) -> Result<i32> {
        if self.open.len() >= MOST_SCANNERS {
            let limit = format!("a connection may have at most {MOST_SCANNERS} open scanners");
            return Err(Error::Invalid(limit));
        }
        if self.pool.is_full() && self.open.len() > 1 {
            return Err(Error::Busy("there is no memory for another scanner".into()));
        }
        let range = scan.range();
        let bounds = range.start.len() + range.end.map_or(0, |end| end.len());
        let scanner = Scanner {
            query: self.pool.charge(OVERHEAD + scan.query.size() + 2 * bounds),
            ahead: self.pool.charge(0),
            rows: Ok(table.scan(scan)),
            sorted,
            whole_rows_given: 0,
            used: Instant::now(),
        };
        loop {
            self.last_id = self.last_id % i32::MAX + 1;
            if !self.open.contains_key(&self.last_id) {
                self.open.insert(self.last_id, scanner);
                return Ok(self.last_id);
            }
        }
    }

    /// Leaves the list empty only at the end of the scan.
    pub async fn fetch(&mut self, id: i32, count: usize, list: &mut List) -> Result<()> {
        let scanner = self.open.get_mut(&id).ok_or_else(|| unknown(id))?;
        let fetched = scanner.fetch(count, list, &self.pool).await;
        if let Err(error) = &fetched {
            scanner.rows = Err(error.clone());
            scanner.ahead.set(0);
        }
        scanner.used = Instant::now();
        fetched
    }

    pub fn close(&mut self, id: i32) -> Result<()> {
        self.open.remove(&id).map(drop).ok_or_else(|| unknown(id))
    }

    pub fn expire(&mut self) {
        if !self.pool.is_full() {
            return;
        }
        for scanner in self.open.values_mut().filter(|scanner| scanner.used.elapsed() >= LEASE) {
            let cause = "the scanner was idle while memory was short";
            scanner.rows = Err(Error::Timeout(cause.into()));
            scanner.ahead.set(0);
            scanner.query.set(0);
        }
    }
}

impl Scanner {
    async fn fetch(&mut self, count: usize, list: &mut List, pool: &Pool) -> Result<()> {
        let rows = self.rows.as_mut().map_err(|error| error.clone())?;
        let mut is_within_row = false;
        while list.count() < count {
            let Some(row) = rows.next_row().await? else { break };
            list.push_row(&row, self.sorted)?;
            is_within_row = row.is_partial();
            self.whole_rows_given += u64::from(!is_within_row);
            if list.size() >= if pool.is_full() { PAGE } else { FULL_RESPONSE } {
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        if count > 0 {
            let is_ahead = is_within_row || rows.metrics().rows_returned > self.whole_rows_given;
            self.ahead.set(if is_ahead { PAGE } else { 0 });
        }
        Ok(())
    }
}

fn unknown(id: i32) -> Error {
    Error::Invalid(format!("this connection has no scanner {id}"))
}
