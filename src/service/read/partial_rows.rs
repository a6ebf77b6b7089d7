//! Rows that are too large for one page of a scan, and are sent in pieces.
//!
//! A row must be returned as of one moment, so the cursor that read its first piece is kept for the
//! others. That holds on to blocks and memstores, and so is charged to the memory budget and
//! expires. A client whose row has expired is told to read it again from its start.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;

use super::page::{PAGE_BYTES, append_piece};
use crate::actors::node::BlockingReads;
use crate::config::Config;
use crate::model::packed::Packed;
use crate::model::{Error, Result, Row};
use crate::rpc::message::{Next, Page, PieceId, Rest};
use crate::runtime::clock::Clock;
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::{self, random, time};
use crate::storage::Engine;
use crate::storage::memstore::Memstore;
use crate::storage::read::{Access, FilteredReader};

/// How long a row is kept for its client to ask for the next piece.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The same while memory is short.
const SHORT_TIMEOUT: Duration = Duration::from_secs(5);

/// The unread part of a row.
pub struct RowRemainder {
    pub rows: FilteredReader,
    /// The scan from the start of this row, for a client that has to read it again.
    pub restart: Rest,
    /// The scan from the next row on.
    pub after: Rest,
    /// The first cell of the next piece.
    pub overflow: Vec<u8>,
}

struct PartialRow {
    /// `None` once the last piece is read.
    remainder: Option<RowRemainder>,
    next_number: u64,
    /// The piece that was sent last, in case its response was lost.
    previous: Option<Page>,
    used_at: Duration,
    /// The bytes of the blocks that the cursor holds.
    block_memory: usize,
    created_at: Duration,
    /// The bytes that the cursor shares with `memstores`. Once one of those is flushed, only the
    /// cursor keeps them alive, and they are charged to the memstores' share again.
    unflushed_memory: usize,
    memstores: Vec<Weak<Memstore>>,
    charge: Charge,
    memstore_charge: Charge,
}

impl PartialRow {
    fn recharge(&mut self) {
        let previous =
            self.previous.iter().flat_map(|page| &page.rows).map(Row::size).sum::<usize>();
        let is_flushed = self.memstores.iter().any(|memstore| memstore.strong_count() == 0);
        // The overflow counts twice, since the cursor still holds the value that it is a copy of.
        let unread =
            self.remainder.as_ref().map_or(0, |it| 2 * it.overflow.len() + self.block_memory);
        self.charge.set(previous + unread);
        self.memstore_charge.set(if is_flushed && unread > 0 { self.unflushed_memory } else { 0 });
    }

    fn read_piece(&mut self, id: PieceId) -> Result<Page> {
        if id.number != self.next_number {
            let is_repeat = id.number == self.next_number - 1;
            return Ok(self.previous.clone().filter(|_| is_repeat).unwrap_or_else(restart_row));
        }
        let Some(mut remainder) = self.remainder.take() else { return Ok(restart_row()) };
        *remainder.rows.reader.access() = Access::BLOCKING.sweeping();
        let mut cells = std::mem::take(&mut remainder.overflow);
        let overflow = append_piece(&mut remainder.rows, &mut cells, 0, PAGE_BYTES)?;
        let key = Bytes::copy_from_slice(remainder.rows.reader.key());
        let blocks_read = remainder.rows.reader.access().take_blocks();
        self.next_number += 1;
        let next = match overflow {
            Some(_) => {
                Next::Piece(PieceId { number: self.next_number, ..id }, remainder.restart.clone())
            }
            None => Next::Rows(remainder.after.clone()),
        };
        let rows =
            vec![Row { key, cells: Packed::from_written(cells), partial: overflow.is_some() }];
        self.remainder = overflow.map(|overflow| RowRemainder { overflow, ..remainder });
        let page = self.previous.insert(Page { rows, next, rows_read: 0, blocks_read }).clone();
        self.recharge();
        Ok(page)
    }
}

pub struct PartialRows {
    /// A row stays locked while a piece is read from storage. A retry waits for that without
    /// blocking a thread.
    rows: Mutex<HashMap<u64, Arc<AsyncMutex<PartialRow>>>>,
    pool: Arc<Pool>,
    memstores: Arc<Pool>,
    clock: Arc<dyn Clock>,
}

impl PartialRows {
    /// Starts a task that drops expired rows.
    pub fn start(config: &Config, engine: &Engine) -> Arc<Self> {
        let pool = engine.budget.pool(config.shares().partial_rows);
        let (memstores, clock) = (engine.memstores.clone(), engine.clock.clone());
        let partial_rows = Arc::new(Self { rows: Mutex::default(), pool, memstores, clock });
        let (swept, tick) = (partial_rows.clone(), config.tick);
        runtime::spawn_local(async move {
            loop {
                time::sleep(tick).await;
                swept.sweep();
            }
        });
        partial_rows
    }

    fn sweep(&self) {
        let (uptime, is_short) = (self.clock.uptime(), self.pool.is_full());
        self.rows.lock().retain(|_, row| {
            // A row that is locked is being read, and stays.
            row.try_lock().ok().is_none_or(|mut row| {
                row.recharge();
                let holds_up_writes = self.memstores.is_full() && row.memstore_charge.bytes() > 0;
                if holds_up_writes && uptime.saturating_sub(row.created_at) > SHORT_TIMEOUT {
                    return false;
                }
                let idle = uptime.saturating_sub(row.used_at);
                if is_short {
                    row.remainder.is_some() && idle < SHORT_TIMEOUT
                } else {
                    idle < IDLE_TIMEOUT
                }
            })
        });
    }

    /// Keeps a row, and returns the id of its next piece. If memory is full, it refuses the new row
    /// rather than evict one in use, which could starve both clients.
    pub fn insert(
        &self,
        mut remainder: RowRemainder,
        memstores: Vec<Weak<Memstore>>,
    ) -> Result<PieceId> {
        if self.pool.is_full() {
            self.sweep();
        }
        if self.pool.is_full() {
            return Err(Error::Busy("too many wide rows are being read".into()));
        }
        let (block_memory, unflushed_memory) = remainder.rows.reader.keep_only_this_row();
        let mut row = PartialRow {
            remainder: Some(remainder),
            next_number: 1,
            previous: None,
            used_at: self.clock.uptime(),
            block_memory,
            created_at: self.clock.uptime(),
            unflushed_memory,
            memstores,
            charge: self.pool.charge(0),
            memstore_charge: self.memstores.charge(0),
        };
        row.recharge();
        // The id is random, since a client may still hold one from before a restart.
        let id = random::unique_id() as u64;
        self.rows.lock().insert(id, Arc::new(AsyncMutex::new(row)));
        Ok(PieceId { pin: id, number: 1 })
    }

    /// Reads the next piece of a row, or repeats the last.
    pub async fn read_piece(&self, id: PieceId, threads: &BlockingReads) -> Result<Page> {
        let Some(row) = self.rows.lock().get(&id.pin).cloned() else { return Ok(restart_row()) };
        let mut row = row.lock_owned().await;
        row.used_at = self.clock.uptime();
        threads.run_scan(move || row.read_piece(id)).await
    }
}

/// The page that tells a client to read a partly sent row again from its start.
pub fn restart_row() -> Page {
    Page { rows: Vec::new(), next: Next::RestartRow, rows_read: 0, blocks_read: 0 }
}
