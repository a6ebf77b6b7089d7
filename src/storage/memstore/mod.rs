//! Writes that are not yet in a store file.
//!
//! A write enters a memstore only once it is as durable as it asked to be, and replaces its row
//! whole, across families. So a reader needs no MVCC numbers to see only committed, atomic changes.

mod tree;

use std::collections::{BTreeMap, VecDeque, btree_map};
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::RwLock;
use smallvec::SmallVec;
pub use tree::{Tree, TreeCursor};

use super::entry::{self, Entry};
use crate::model::KeyRange;
use crate::model::ids::FamilyId;
use crate::model::spec::{Family, TableSpec};
use crate::runtime::memory::{Charge, Pool};

/// Most keys fit inline, so that searching a map follows no pointer per comparison.
pub type RowKey = SmallVec<[u8; 32]>;

/// A row's share of the nodes of its map, which are about two thirds full.
const ROW_OVERHEAD: usize = 136;
/// Rows that a writer applies before it lets readers in.
const ROWS_PER_LOCK: usize = 64;
/// Keys that a sampler passes before it lets writers in.
const KEYS_PER_LOCK: usize = 2048;

/// Rows that a cursor copies at first, in case it wants few.
const FIRST_BATCH: usize = 4;
/// A cursor copies fewer rows at a time if their keys would take more than this.
const BATCH_KEY_BYTES: usize = 128 << 10;

/// One row in one source. Cloning it is cheap.
#[derive(Clone, Default)]
pub struct RowState(SmallVec<[(FamilyId, Tree); 1]>);

impl RowState {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn family(&self, id: FamilyId) -> Option<&Tree> {
        self.0.iter().find(|(family, _)| *family == id).map(|(_, tree)| tree)
    }

    pub fn families(&self) -> &[(FamilyId, Tree)] {
        &self.0
    }

    pub fn memory(&self) -> usize {
        self.0.iter().map(|(_, tree)| tree.memory()).sum()
    }

    /// Applies sorted, collapsed entries that came later.
    pub fn add(&mut self, family: &Family, newer: &[Entry<'_>]) {
        let merged = Tree::merged(self.family(family.id), newer, family.schema.max_versions());
        self.0.retain(|(id, _)| *id != family.id);
        self.0.extend(merged.map(|tree| (family.id, tree)));
    }

    fn absorb(&mut self, newer: Self, table: &TableSpec) {
        for (id, tree) in newer.0 {
            match table.family_by_id(id).filter(|_| self.family(id).is_some()) {
                None => self.0.push((id, tree)),
                Some(family) => {
                    let mut entries = SmallVec::<[Entry; 16]>::new();
                    tree.for_each_run(&mut |run| entries.extend(entry::entries(run)));
                    self.add(family, &entries);
                }
            }
        }
    }
}

/// Rows in order of key: the content of a memstore, or of writes on their way to one.
#[derive(Default)]
pub struct RowMap {
    rows: BTreeMap<RowKey, RowState>,
    memory: usize,
    by_family: FamilyMemory,
}

/// The memory of each family's cells.
#[derive(Default)]
struct FamilyMemory(SmallVec<[(FamilyId, usize); 2]>);

impl FamilyMemory {
    fn update(&mut self, row: &RowState, change: impl Fn(usize, usize) -> usize) {
        for (id, tree) in &row.0 {
            match self.0.iter_mut().find(|(known, _)| known == id) {
                Some((_, bytes)) => *bytes = change(*bytes, tree.memory()),
                None => self.0.push((*id, tree.memory())),
            }
        }
    }
}

impl RowMap {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn get(&self, key: &[u8]) -> Option<&RowState> {
        self.rows.get(key)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&RowKey, &RowState)> {
        self.rows.iter()
    }

    /// Applies changes to a row that came after everything here.
    pub fn add(&mut self, key: RowKey, changes: RowState, table: &TableSpec) {
        match self.rows.entry(key) {
            btree_map::Entry::Vacant(vacant) => {
                self.memory += ROW_OVERHEAD + vacant.key().len() + changes.memory();
                self.by_family.update(vacant.insert(changes), usize::saturating_add);
            }
            btree_map::Entry::Occupied(mut occupied) => {
                let row = occupied.get_mut();
                self.memory -= row.memory();
                self.by_family.update(row, usize::saturating_sub);
                row.absorb(changes, table);
                self.by_family.update(row, usize::saturating_add);
                self.memory += row.memory();
            }
        }
    }
}

/// A [`RowMap`] that its region writes and any thread reads. It counts against the budget until
/// its last reader is gone.
pub struct Memstore(RwLock<(RowMap, Charge)>);

impl Memstore {
    pub fn new(pool: &Arc<Pool>) -> Arc<Self> {
        Arc::new(Self(RwLock::new((RowMap::default(), pool.charge(0)))))
    }

    pub fn memory(&self) -> usize {
        self.0.read().0.memory
    }

    /// The memory of one family's cells, without the row keys, which families share.
    pub fn family_memory(&self, id: FamilyId) -> usize {
        self.0.read().0.by_family.0.iter().find(|(known, _)| *known == id).map_or(0, |it| it.1)
    }

    pub fn row(&self, key: &[u8]) -> Option<RowState> {
        self.0.read().0.get(key).cloned()
    }

    pub fn apply(&self, changes: RowMap, table: &TableSpec) {
        let mut changes = changes.rows.into_iter();
        while changes.len() > 0 {
            let (rows, charge) = &mut *self.0.write();
            changes.by_ref().take(ROWS_PER_LOCK).for_each(|(key, row)| rows.add(key, row, table));
            charge.set(rows.memory);
        }
    }

    pub fn rows(&self) -> usize {
        self.0.read().0.rows.len()
    }

    /// Samples how the rows are spread over the keys. It shows one key for every `step` rows, with
    /// the number of rows that the key stands for. A row counts once for each of its families.
    pub fn spread(&self, step: usize, show: &mut dyn FnMut(&[u8], f64)) {
        let (mut after, mut passed) = (Bound::<RowKey>::Unbounded, 0);
        // Writers may add rows for as long as this looks for more.
        let mut left = self.rows();
        while left > 0 {
            let guard = self.0.read();
            let rows = guard.0.rows.range((after.clone(), Bound::Unbounded));
            let mut last = None;
            for (key, row) in rows.take(left.min(KEYS_PER_LOCK)) {
                (left, passed, last) = (left - 1, passed + 1, Some(key));
                if passed >= step || left == 0 {
                    show(key, (std::mem::take(&mut passed) * row.families().len()) as f64);
                }
            }
            let Some(last) = last else { return };
            after = Bound::Excluded(last.clone());
        }
    }
}

/// Goes through the rows of a memstore, copying a few at a time so that it holds no lock.
pub struct MemstoreCursor {
    /// `None` once everything is copied.
    memstore: Option<Arc<Memstore>>,
    uncopied: KeyRange,
    reverse: bool,
    copied: VecDeque<(RowKey, RowState)>,
    batch: usize,
}

impl MemstoreCursor {
    pub fn new(memstore: Arc<Memstore>, range: KeyRange, reverse: bool) -> Self {
        let memstore = Some(memstore);
        Self { memstore, uncopied: range, reverse, copied: VecDeque::new(), batch: FIRST_BATCH }
    }

    /// The key of the next row.
    pub fn peek(&mut self) -> Option<&[u8]> {
        if self.copied.is_empty() {
            self.copy_more();
        }
        self.copied.front().map(|(key, _)| &key[..])
    }

    /// Takes the next row if it has this key.
    pub fn take(&mut self, key: &[u8]) -> Option<RowState> {
        self.copied.front().filter(|(front, _)| front[..] == *key)?;
        self.copied.pop_front().map(|(_, row)| row)
    }

    /// Leaves out the rows that are not in this range.
    pub fn narrow(&mut self, range: &KeyRange) {
        while self.copied.front().is_some_and(|(key, _)| !range.contains(key)) {
            self.copied.pop_front();
        }
        self.uncopied = self.uncopied.intersect(range);
        self.batch = FIRST_BATCH;
    }

    fn copy_more(&mut self) {
        let Some(memstore) = self.memstore.take().filter(|_| !self.uncopied.is_empty()) else {
            return;
        };
        let end = self.uncopied.end.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let guard = memstore.0.read();
        let rows = guard.0.rows.range::<[u8], _>((Bound::Included(&self.uncopied.start[..]), end));
        let copy = |(key, row): (&RowKey, &RowState)| (RowKey::from_slice(key), row.clone());
        if self.reverse {
            self.copied.extend(rows.rev().take(self.batch).map(copy));
        } else {
            self.copied.extend(rows.take(self.batch).map(copy));
        }
        drop(guard);
        if let Some((last, _)) = self.copied.get(self.batch - 1) {
            self.uncopied.skip_past(last, self.reverse);
            self.batch =
                (self.batch * 2).min(BATCH_KEY_BYTES / last.len().max(1)).clamp(1, ROWS_PER_LOCK);
            self.memstore = Some(memstore);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Durability, FamilySchema};

    #[test]
    fn a_reader_on_another_thread_sees_all_families_of_a_write_or_none() {
        let families = (0..64).map(|id| Family { id, schema: FamilySchema::new("f") }).collect();
        let (name, durability) = ("t".into(), Durability::default());
        let table = TableSpec {
            id: 0,
            name,
            durability,
            families,
            read_only: false,
            max_file_size: None,
            memstore_flush_size: None,
            never_splits: false,
            coprocessors: Vec::new(),
            indexes: Vec::new(),
            index_state: None,
            revision: 0,
        };
        let entry = Entry::put(b"q", 1, b"", None);
        let mut state = RowState::default();
        table.families.iter().for_each(|family| state.add(family, &[entry]));
        let memstore = Memstore::new(&Pool::new(usize::MAX));
        let keys = (0..2000u32).map(u32::to_be_bytes);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for key in keys.clone() {
                    let mut changes = RowMap::default();
                    changes.add(RowKey::from_slice(&key), state.clone(), &table);
                    memstore.apply(changes, &table);
                }
            });
            for key in keys.clone() {
                while memstore.row(&key).is_none() && !writer.is_finished() {
                    std::hint::spin_loop();
                }
                assert_eq!(memstore.row(&key).unwrap().families().len(), table.families.len());
            }
        });
    }
}
