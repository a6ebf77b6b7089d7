//! Which rows a server's requests have gone to over the last day, for heat maps.
//!
//! It is kept by table and not by region, so it outlasts splits, merges and moves, and its memory
//! does not grow with the regions.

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

/// The most keys that wait for a tick: of one table, and of all that are in use. This bounds the
/// cost of sampling whatever the rate of requests.
const TABLE_ROOM: usize = 1024;
const SERVER_ROOM: usize = 8192;
const LEAST_ROOM: usize = 8;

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
            rarity: AtomicU32::new(0),
            room: AtomicUsize::new(TABLE_ROOM),
            fresh: Mutex::default(),
            history: Mutex::default(),
        };
        self.tables.lock().entry(table).or_insert_with(|| new().into()).clone()
    }

    /// Files what has been sampled, forgets tables that are gone, and keeps to the budget.
    pub fn tick(&self, existing: &HashSet<TableId>) {
        let tables: Vec<_> = {
            let mut tables = self.tables.lock();
            tables.retain(|id, table| existing.contains(id) || Arc::strong_count(table) > 1);
            tables.values().cloned().collect()
        };
        let in_use = tables.iter().filter(|table| !table.fresh.lock().is_empty()).count();
        let room = (SERVER_ROOM / in_use.max(1)).clamp(LEAST_ROOM, TABLE_ROOM);
        let mut sizes = BinaryHeap::new();
        for (index, table) in tables.iter().enumerate() {
            table.room.store(room, Relaxed);
            table.file_fresh(true);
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

    /// The requests of each column of a heat map.
    pub fn columns(&self, query: &TrafficQuery) -> Vec<KeySample> {
        let Some(table) = self.tables.lock().get(&query.table_id).cloned() else {
            return Vec::new();
        };
        table.file_fresh(false);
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
    /// One request in two to this power is in `fresh`, under whose lock it changes.
    rarity: AtomicU32,
    room: AtomicUsize,
    fresh: Mutex<Vec<Sampled>>,
    history: Mutex<History>,
}

struct Sampled {
    key: SmallVec<[u8; 32]>,
    second: u64,
    is_write: bool,
    /// The greatest rarity at which it is kept.
    luck: u32,
}

impl TableTraffic {
    #[inline]
    pub fn note(&self, key: &[u8], is_write: bool) {
        let luck = random::rng().u32(..).leading_zeros();
        if luck >= self.rarity.load(Relaxed) {
            self.keep(key, is_write, luck);
        }
    }

    #[cold]
    fn keep(&self, key: &[u8], is_write: bool, luck: u32) {
        let key = SmallVec::from_slice(&key[..key.len().min(HEAT_KEY_BYTES)]);
        let second = self.clock.now() / 1000;
        let mut fresh = self.fresh.lock();
        if luck >= self.rarity.load(Relaxed) {
            fresh.push(Sampled { key, second, is_write, luck });
        }
        while fresh.len() > self.room.load(Relaxed) {
            let rarity = self.rarity.fetch_add(1, Relaxed) + 1;
            fresh.retain(|sampled| sampled.luck >= rarity);
        }
    }

    /// `adapts` takes what is there as the rate of one tick, and samples more often if that is low.
    fn file_fresh(&self, adapts: bool) {
        let (mut fresh, rarity) = {
            let (mut fresh, rarity) = (self.fresh.lock(), self.rarity.load(Relaxed));
            if adapts {
                let spare = (self.room.load(Relaxed) / fresh.len().max(1)).max(1);
                self.rarity.store(rarity.saturating_sub(spare.ilog2()), Relaxed);
            }
            (std::mem::take(&mut *fresh), rarity)
        };
        fresh.sort_by_key(|sampled| sampled.second);
        for sampled in fresh.chunk_by(|one, other| one.second == other.second) {
            let of_kind = |is_write| {
                let keys = sampled.iter().filter(|it| it.is_write == is_write);
                sampling::sample(keys.map(|it| (&it.key[..], (rarity as f32).exp2())), SLICE_KEYS)
            };
            let samples = [false, true].map(of_kind);
            self.history.lock().add(sampled[0].second, samples);
        }
    }
}
