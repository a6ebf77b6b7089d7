//! A *pin* keeps the files of a backup that is under way. It is a set of snapshots under hidden
//! names, which no user can give:
//!
//! | Name | Is |
//! |---|---|
//! | `#PIN/t/NAME` | A snapshot of a table |
//! | `#PIN/s/NAME` | A copy of a user's snapshot, with the same regions |
//! | `#PIN` | An empty snapshot, which marks the pin as complete |

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::{Catalog, Snapshot, TableEntry};
use crate::model::ids::{RegionId, STANDALONE};
use crate::model::spec::TableSpec;
use crate::model::{Error, Namespace, Result, Scope};
use crate::runtime::random;
use crate::storage::manifest::Inheritance;

pub(super) const HIDDEN_PREFIX: char = '#';
/// A backup pins the tables in about this many steps, however many they are. Each step commits the
/// catalog, which takes time in proportion to all the tables, and pauses only its own.
const STEPS: usize = 32;

pub(super) fn root(pin: u64) -> String {
    format!("{HIDDEN_PREFIX}{pin:016x}")
}

pub fn pinned_name(pin: u64, table: &str) -> String {
    format!("{}/t/{table}", root(pin))
}

/// The regions and modules that a complete pin keeps.
#[derive(Clone, Default)]
pub struct PinnedContents {
    /// The table of each region.
    pub regions: HashMap<RegionId, Arc<TableSpec>>,
    pub modules: HashSet<u64>,
}

impl Catalog {
    pub fn pins(&self) -> BTreeSet<u64> {
        let pin = |name: &String| {
            u64::from_str_radix(name.strip_prefix(HIDDEN_PREFIX)?.get(..16)?, 16).ok()
        };
        self.snapshots.keys().filter_map(pin).collect()
    }

    /// The tables to pin in the next step: as many as have one step's share of the regions, and at
    /// least one while any is left.
    pub fn unpinned_tables(&self, pin: u64) -> Vec<&str> {
        let (share, mut regions) = (self.entries().count().div_ceil(STEPS), 0);
        let tables = self.tables.iter().filter(|(name, _)| self.needs_pinning(pin, name));
        let step = tables.take_while(|(_, table)| {
            let is_first = regions == 0;
            regions += table.regions.len();
            is_first || regions <= share
        });
        step.map(|(name, _)| name.as_str()).collect()
    }

    /// Whether a table of this name exists and has yet to be pinned. A table that has taken the
    /// name of a pinned one is pinned too: it may have the rows of a table that was dropped before
    /// its turn.
    pub fn needs_pinning(&self, pin: u64, table: &str) -> bool {
        let live = self.tables.get(table).filter(|live| live.spec.index_state.is_none());
        let pinned = self.snapshots.get(&pinned_name(pin, table));
        !self.is_pin_complete(pin)
            && live.is_some_and(|live| pinned.is_none_or(|it| it.spec().id != live.spec.id))
    }

    pub fn is_pin_complete(&self, pin: u64) -> bool {
        self.snapshots.contains_key(&root(pin))
    }

    /// Adds the users' snapshots and the completion mark. It does nothing while a table is
    /// unpinned.
    pub fn complete_pin(&mut self, pin: u64) {
        if self.is_pin_complete(pin) || !self.unpinned_tables(pin).is_empty() {
            return;
        }
        let shared =
            self.snapshots().map(|(name, it)| (format!("{}/s/{name}", root(pin)), it.clone()));
        self.snapshots.extend(shared.collect::<Vec<_>>());
        let end = Snapshot::new("", Vec::new(), 0, Scope::Cluster);
        self.snapshots.insert(root(pin), Arc::new(end));
        if self.identity == 0 {
            self.identity = random::rng().u64(1..1 << 53);
        }
    }

    pub fn unpin(&mut self, pin: u64) {
        let root = root(pin);
        self.snapshots.retain(|name, _| !name.starts_with(&root));
    }

    fn completion_mark(&self, pin: u64) -> Result<&Arc<Snapshot>> {
        let cause = "the server no longer keeps the files of this backup; run it again";
        self.snapshots.get(&root(pin)).ok_or_else(|| Error::Invalid(cause.into()))
    }

    fn pinned(&self, pin: u64) -> Result<impl Iterator<Item = (&str, &Arc<Snapshot>)>> {
        self.completion_mark(pin)?;
        let root = root(pin);
        Ok(self
            .snapshots
            .iter()
            .filter_map(move |(name, it)| Some((name.strip_prefix(&root)?, it))))
    }

    /// A backup asks about every region and module in turn, so the contents are gathered only once.
    pub fn pinned_contents(&self, pin: u64) -> Result<&PinnedContents> {
        let tables = self.pinned(pin)?.flat_map(|(_, snapshot)| &snapshot.tables);
        Ok(self.completion_mark(pin)?.pinned.get_or_init(|| {
            let mut contents = PinnedContents::default();
            for TableEntry { spec, regions, .. } in tables {
                contents.regions.extend(regions.iter().map(|region| (region.id, spec.clone())));
                contents.modules.extend(spec.modules());
            }
            contents
        }))
    }

    /// The catalog that a backup stores: the pin's tables and snapshots, and all else as it is now.
    pub fn as_pinned(&self, pin: u64) -> Result<Self> {
        let (tables, snapshots, changes) = Default::default();
        let mut pinned = Self { tables, snapshots, changes, ..self.clone() };
        for (name, snapshot) in self.pinned(pin)? {
            if let Some(name) = name.strip_prefix("/s/") {
                pinned.snapshots.insert(name.into(), snapshot.clone());
                continue;
            }
            for table in &snapshot.tables {
                let (namespace, _) = Namespace::split(&table.spec.name);
                if pinned.namespace(namespace).is_err() {
                    pinned.create_namespace(namespace.into(), Vec::new())?;
                }
                pinned.tables.insert(table.spec.name.clone(), table.clone());
            }
        }
        Ok(pinned)
    }

    /// Makes a pinned catalog that of a new root. Its regions get new ids, since a snapshot that
    /// was taken during the backup has files in their folders.
    pub fn adapt_to_new_root(&mut self) -> Inheritance {
        self.servers_mut().enrolled.clear();
        self.last_epoch = 0;
        for table in self.tables.values_mut() {
            for region in Arc::make_mut(&mut table.regions) {
                (region.owner, region.epoch) = (STANDALONE, 0);
            }
        }
        let mut inheritance = Inheritance::default();
        for name in self.tables.keys().cloned().collect::<Vec<_>>() {
            self.renumber_regions(&name, |_| true, &mut inheritance);
        }
        inheritance
    }
}
