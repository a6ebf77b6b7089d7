//! The rest of each row that a scan has cut, kept as it was when the row was first read.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::scan::{PAGE_BYTES, read_piece};
use crate::actors::Node;
use crate::model::packed::Packed;
use crate::model::{Error, Result, Row};
use crate::rpc::message::{Next, Page, PieceId, Rest};
use crate::runtime::clock::Clock;
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::{self, random, time};
use crate::storage::memstore::Memstore;
use crate::storage::read::{Access, FilteredReader};

/// How long a pin waits for its reader to ask for the next piece, and how long if memory is short.
const PATIENCE: Duration = Duration::from_secs(60);
const SHORT_PATIENCE: Duration = Duration::from_secs(5);

pub struct CutRow {
    pub rows: FilteredReader,
    /// The scan from the start of this row, and from past it.
    pub again: Rest,
    pub after: Rest,
    /// The first cell of the next piece.
    pub overflow: Vec<u8>,
}

struct Pin {
    /// `None` once the last piece is read.
    rest: Option<CutRow>,
    next_number: u64,
    /// The piece before that, in case its response was lost.
    previous: Option<Page>,
    used_at: Duration,
    block_memory: usize,
    pinned_at: Duration,
    /// Memory shared with these memstores, which counts as one more once they are flushed.
    unflushed_memory: usize,
    memstores: Vec<Weak<Memstore>>,
    charge: Charge,
    memstore_charge: Charge,
}

impl Pin {
    fn recharge(&mut self) {
        let previous =
            self.previous.iter().flat_map(|page| &page.rows).map(Row::size).sum::<usize>();
        let is_flushed = self.memstores.iter().any(|memstore| memstore.strong_count() == 0);
        // The reader still has the value that the overflow is a copy of.
        let rest = self.rest.as_ref().map_or(0, |rest| 2 * rest.overflow.len() + self.block_memory);
        self.charge.set(previous + rest);
        self.memstore_charge.set(if is_flushed && rest > 0 { self.unflushed_memory } else { 0 });
    }
}

pub struct Pins {
    pins: Mutex<HashMap<u64, Arc<Mutex<Pin>>>>,
    pool: Arc<Pool>,
    memstores: Arc<Pool>,
    clock: Arc<dyn Clock>,
}

impl Pins {
    pub fn start(node: &Node) -> Arc<Self> {
        let pool = node.engine.budget.pool(node.config.shares().pinned_rows);
        let (memstores, clock) = (node.engine.memstores.clone(), node.engine.clock.clone());
        let pins = Arc::new(Self { pins: Mutex::default(), pool, memstores, clock });
        let (swept, tick) = (pins.clone(), node.config.tick);
        runtime::spawn_local(async move {
            loop {
                time::sleep(tick).await;
                swept.sweep();
            }
        });
        pins
    }

    fn sweep(&self) {
        let (uptime, is_short) = (self.clock.uptime(), self.pool.is_full());
        self.pins.lock().retain(|_, pin| {
            // One that is locked is being read.
            pin.try_lock().is_none_or(|mut pin| {
                pin.recharge();
                let holds_up_writes = self.memstores.is_full() && pin.memstore_charge.bytes() > 0;
                if holds_up_writes && uptime.saturating_sub(pin.pinned_at) > SHORT_PATIENCE {
                    return false;
                }
                let idle = uptime.saturating_sub(pin.used_at);
                if is_short { pin.rest.is_some() && idle < SHORT_PATIENCE } else { idle < PATIENCE }
            })
        });
    }

    /// Refuses a new pin rather than evict one in use, which could starve both readers.
    pub fn pin(&self, mut row: CutRow, memstores: Vec<Weak<Memstore>>) -> Result<PieceId> {
        if self.pool.is_full() {
            self.sweep();
        }
        if self.pool.is_full() {
            return Err(Error::Busy("too many wide rows are being read".into()));
        }
        let (block_memory, unflushed_memory) = row.rows.reader.keep_only_this_row();
        let mut pin = Pin {
            rest: Some(row),
            next_number: 1,
            previous: None,
            used_at: self.clock.uptime(),
            block_memory,
            pinned_at: self.clock.uptime(),
            unflushed_memory,
            memstores,
            charge: self.pool.charge(0),
            memstore_charge: self.memstores.charge(0),
        };
        pin.recharge();
        // Not from a counter: a client may hold an id from before a restart.
        let id = random::unique_id() as u64;
        self.pins.lock().insert(id, Arc::new(Mutex::new(pin)));
        Ok(PieceId { pin: id, number: 1 })
    }

    /// May block.
    pub fn piece(&self, id: PieceId) -> Result<Page> {
        let lost =
            || Page { rows: Vec::new(), next: Next::RestartRow, rows_read: 0, blocks_read: 0 };
        let Some(pin) = self.pins.lock().get(&id.pin).cloned() else { return Ok(lost()) };
        let pin = &mut *pin.lock();
        pin.used_at = self.clock.uptime();
        if id.number != pin.next_number {
            let is_repeat = id.number == pin.next_number - 1;
            return Ok(pin.previous.clone().filter(|_| is_repeat).unwrap_or_else(lost));
        }
        let Some(mut cut) = pin.rest.take() else { return Ok(lost()) };
        *cut.rows.reader.access() = Access::BLOCKING.sweeping();
        let mut cells = std::mem::take(&mut cut.overflow);
        let overflow = read_piece(&mut cut.rows, &mut cells, 0, PAGE_BYTES)?;
        let key = Bytes::copy_from_slice(cut.rows.reader.key());
        let blocks_read = cut.rows.reader.access().take_blocks();
        pin.next_number += 1;
        let next = match overflow {
            Some(_) => Next::Piece(PieceId { number: pin.next_number, ..id }, cut.again.clone()),
            None => Next::Rows(cut.after.clone()),
        };
        let rows =
            vec![Row { key, cells: Packed::from_written(cells), partial: overflow.is_some() }];
        pin.rest = overflow.map(|overflow| CutRow { overflow, ..cut });
        let page = pin.previous.insert(Page { rows, next, rows_read: 0, blocks_read }).clone();
        pin.recharge();
        Ok(page)
    }
}
