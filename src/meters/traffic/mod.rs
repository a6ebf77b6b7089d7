//! Which rows a server's requests have gone to over the last day, for heat maps.
//!
//! The record is kept by table and not by region, so it outlasts splits, merges and moves, and its
//! memory does not grow with the regions.
//!
//! Requests are sampled at a rate that adapts to the load. Each request draws a random *level*,
//! which is `n` or more with a chance of one in `2^n`, and is kept if that reaches its table's
//! current level. When too many are kept, the table's level rises, which discards about half of
//! them. Each tick moves the kept requests to the table's history.

mod history;
pub mod map;
pub mod sampling;

use std::collections::{BinaryHeap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use history::History;
pub use history::SLICE_KEYS;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::model::heat::{HEAT_KEY_BYTES, TrafficQuery};
use crate::model::ids::TableId;
use crate::model::key_sample::KeySample;
use crate::runtime::clock::Clock;
use crate::runtime::random;

/// The most sampled requests that wait for the next tick: of one table, and of all busy tables
/// together. This bounds the cost of sampling whatever the rate of requests.
const MAX_PENDING_PER_TABLE: usize = 1024;
const MAX_PENDING_PER_SERVER: usize = 8192;
const MIN_PENDING_PER_TABLE: usize = 8;

pub struct Traffic {
    clock: Arc<dyn Clock>,
    /// Bytes for the histories of all tables.
    budget: usize,
    tables: Mutex<HashMap<TableId, Arc<TableTraffic>>>,
}

impl Traffic {
    pub fn new(clock: Arc<dyn Clock>, budget: usize) -> Self {
        Self { clock, budget, tables: Mutex::default() }
    }

    pub fn of(&self, table: TableId) -> Arc<TableTraffic> {
        let new = || TableTraffic {
            clock: self.clock.clone(),
            level: AtomicU32::new(0),
            max_pending: AtomicUsize::new(MAX_PENDING_PER_TABLE),
            pending: Mutex::default(),
            history: Mutex::default(),
        };
        self.tables.lock().entry(table).or_insert_with(|| new().into()).clone()
    }

    /// Moves the sampled requests to the histories, forgets tables that are gone, and keeps to the
    /// budget.
    pub fn tick(&self, existing: &HashSet<TableId>) {
        let tables: Vec<_> = {
            let mut tables = self.tables.lock();
            tables.retain(|id, table| existing.contains(id) || Arc::strong_count(table) > 1);
            tables.values().cloned().collect()
        };
        let in_use = tables.iter().filter(|table| !table.pending.lock().is_empty()).count();
        let max_pending = (MAX_PENDING_PER_SERVER / in_use.max(1))
            .clamp(MIN_PENDING_PER_TABLE, MAX_PENDING_PER_TABLE);
        let mut sizes = BinaryHeap::new();
        for (index, table) in tables.iter().enumerate() {
            table.max_pending.store(max_pending, Relaxed);
            table.record_pending(true);
            let mut history = table.history.lock();
            history.age(self.clock.now() / 1000);
            sizes.push((history.memory(), index));
        }
        let mut total: usize = sizes.iter().map(|(bytes, _)| bytes).sum();
        while total > self.budget
            && let Some((before, index)) = sizes.pop()
        {
            let mut history = tables[index].history.lock();
            history.shrink();
            total = total - before + history.memory();
            sizes.push((history.memory(), index));
        }
    }

    /// For each column of a heat map, a sample of the keys that were requested.
    pub fn columns(&self, query: &TrafficQuery) -> Vec<KeySample> {
        let Some(table) = self.tables.lock().get(&query.table_id).cloned() else {
            return Vec::new();
        };
        table.record_pending(false);
        let history = table.history.lock().clone();
        history.columns(query)
    }

    /// Bytes that the histories take.
    pub fn memory(&self) -> usize {
        self.tables.lock().values().map(|table| table.history.lock().memory()).sum()
    }
}

pub struct TableTraffic {
    clock: Arc<dyn Clock>,
    /// One request in `2^level` is kept in `pending`. It changes only under that lock.
    level: AtomicU32,
    max_pending: AtomicUsize,
    pending: Mutex<Vec<SampledRequest>>,
    history: Mutex<History>,
}

struct SampledRequest {
    key: SmallVec<[u8; 32]>,
    second: u64,
    is_write: bool,
    /// The highest level of its table at which this request is still kept.
    request_level: u32,
}

impl TableTraffic {
    #[inline]
    pub fn note(&self, key: &[u8], is_write: bool) {
        let request_level = random::rng().u32(..).leading_zeros();
        if request_level >= self.level.load(Relaxed) {
            self.keep(key, is_write, request_level);
        }
    }

    #[cold]
    fn keep(&self, key: &[u8], is_write: bool, request_level: u32) {
        let key = SmallVec::from_slice(&key[..key.len().min(HEAT_KEY_BYTES)]);
        let second = self.clock.now() / 1000;
        let mut pending = self.pending.lock();
        if request_level >= self.level.load(Relaxed) {
            pending.push(SampledRequest { key, second, is_write, request_level });
        }
        while pending.len() > self.max_pending.load(Relaxed) {
            let level = self.level.fetch_add(1, Relaxed) + 1;
            pending.retain(|sampled| sampled.request_level >= level);
        }
    }

    /// Moves the pending requests to the history. With `adapts`, they are taken to be one tick's
    /// worth, and the level is lowered if they are few.
    fn record_pending(&self, adapts: bool) {
        let (mut pending, level) = {
            let (mut pending, level) = (self.pending.lock(), self.level.load(Relaxed));
            if adapts {
                let spare = (self.max_pending.load(Relaxed) / pending.len().max(1)).max(1);
                self.level.store(level.saturating_sub(spare.ilog2()), Relaxed);
            }
            (std::mem::take(&mut *pending), level)
        };
        pending.sort_by_key(|sampled| sampled.second);
        for sampled in pending.chunk_by(|one, other| one.second == other.second) {
            let of_kind = |is_write| {
                let keys = sampled.iter().filter(|it| it.is_write == is_write);
                sampling::sample(keys.map(|it| (&it.key[..], (level as f32).exp2())), SLICE_KEYS)
            };
            let samples = [false, true].map(of_kind);
            self.history.lock().add(sampled[0].second, samples);
        }
    }
}
