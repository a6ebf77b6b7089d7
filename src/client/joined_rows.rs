//! Bounds the rows that are being joined from pieces, for clients that take them only whole.
//!
//! A row's size is known only at its end, and rows that all waited for each other's memory would
//! never end. So one row at a time may exceed the pool. A get knows that its row is wide before it
//! has any of it, so it waits for its turn first, and a queue of gets holds no pieces.

use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};

use crate::model::Result;
use crate::model::limits::{self, MAX_WHOLE_ROW, WIDE_ROW};
use crate::rpc::request_memory::LONGEST_WAIT;
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::time::timeout;

/// A row is in memory as joined, as encoded, and in the connection's output.
const COPIES: usize = 3;

pub struct JoinedRows {
    pool: Arc<Pool>,
    /// Where a finished row stays until its client has read it.
    responses: Arc<Pool>,
    /// Held by the one row that may exceed the pool.
    overdraft: Mutex<()>,
    /// Admits as many gets at once as the pool has room for, if each reads the smallest wide row.
    turns: Semaphore,
    largest: usize,
}

/// The memory of one row that is being joined.
pub struct JoinedRow<'a> {
    rows: &'a JoinedRows,
    charge: Charge,
    overdraft: Option<MutexGuard<'a, ()>>,
}

impl JoinedRows {
    pub fn new(pool: Arc<Pool>, responses: Arc<Pool>, budget: usize) -> Arc<Self> {
        let largest = MAX_WHOLE_ROW.min(budget / 8);
        let turns = Semaphore::new((pool.capacity() / (COPIES * WIDE_ROW)).max(1));
        Arc::new(Self { pool, responses, overdraft: Mutex::new(()), turns, largest })
    }

    /// A get holds a turn while it reads its wide row.
    pub async fn turn(&self) -> SemaphorePermit<'_> {
        self.turns.acquire().await.expect("the semaphore is never closed")
    }

    pub fn check_size(&self, bytes: usize) -> Result<()> {
        let what = match self.largest {
            MAX_WHOLE_ROW => "a row that is not read in pieces",
            _ => "a row that is not read in pieces, of which the setting memory allows an eighth,",
        };
        limits::check_size(what, bytes, self.largest)
    }

    pub fn begin(&self) -> JoinedRow<'_> {
        JoinedRow { rows: self, charge: self.pool.charge(0), overdraft: None }
    }
}

impl JoinedRow<'_> {
    /// Counts the bytes that the row has so far, and waits until it may have another piece.
    pub async fn has_grown_to(&mut self, bytes: usize) {
        let JoinedRows { pool, responses, overdraft, .. } = self.rows;
        self.charge.set(COPIES * bytes);
        if bytes == 0 || !pool.is_full() {
            return;
        }
        if self.overdraft.is_none() {
            self.overdraft = Some(overdraft.lock().await);
        }
        if responses.is_overfull() {
            // Other traffic could keep it waiting for ever.
            let _ = timeout(LONGEST_WAIT, responses.room(0)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn one_row_at_a_time_passes_the_share_once_the_last_has_been_sent() {
        let responses = Pool::new(100);
        let rows = JoinedRows::new(Pool::new(100), responses.clone(), 8000);
        let may_grow =
            |row: &mut JoinedRow, bytes| row.has_grown_to(bytes).now_or_never().is_some();
        let (mut first, mut second) = (rows.begin(), rows.begin());
        assert!(may_grow(&mut first, 10) && may_grow(&mut second, 10));
        assert!(may_grow(&mut first, 50) && may_grow(&mut first, 500));
        assert!(!may_grow(&mut second, 40));
        assert!(may_grow(&mut rows.begin(), 0), "a row that is not cut never waits");
        let unsent = responses.charge(500);
        drop(first);
        assert!(!may_grow(&mut second, 40));
        drop(unsent);
        assert!(may_grow(&mut second, 500));
        assert!(rows.check_size(1000).is_ok() && rows.check_size(1001).is_err());
    }

    #[tokio::test]
    async fn gets_beyond_the_share_wait_before_they_read_a_piece() {
        let rows = JoinedRows::new(Pool::new(2 * COPIES * WIDE_ROW), Pool::new(100), 1 << 30);
        let may_begin = || rows.turn().now_or_never().is_some();
        let first = rows.turn().await;
        assert!(may_begin());
        let _second = rows.turn().await;
        assert!(!may_begin());
        drop(first);
        assert!(may_begin());
    }
}
