//! What the catalog keeps for a backup under way: snapshots under names that no user can give.
//!
//! `#PIN/t/NAME` is a table, `#PIN/s/NAME` shares the regions of a user's snapshot, and the empty
//! `#PIN` says that none is lacking.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Catalog, Heritage, Snapshot, TableEntry};
use crate::model::{Error, Namespace, Result, Scope};
use crate::rpc::peer::STANDALONE;

pub(super) const MARK: char = '#';

fn root(pin: u64) -> String {
    format!("{MARK}{pin:016x}")
}

pub fn pinned_name(pin: u64, table: &str) -> String {
    format!("{}/t/{table}", root(pin))
}

impl Catalog {
    pub fn pins(&self) -> BTreeSet<u64> {
        let pin = |name: &String| u64::from_str_radix(name.strip_prefix(MARK)?.get(..16)?, 16).ok();
        self.snapshots.keys().filter_map(pin).collect()
    }

    /// A table that the pin lacks.
    pub fn unpinned_table(&self, pin: u64) -> Option<&str> {
        let tables = self.tables.iter().filter(|(_, table)| table.spec.index_state.is_none());
        let mut names = tables.map(|(name, _)| name.as_str());
        names.find(|name| !self.has_pinned(pin, name))
    }

    /// Not if another table has taken the name since, which may have the rows of one that was
    /// dropped before its turn.
    pub fn has_pinned(&self, pin: u64, table: &str) -> bool {
        let (pinned, live) = (self.snapshots.get(&pinned_name(pin, table)), self.tables.get(table));
        pinned.is_some_and(|pinned| live.is_none_or(|live| live.spec.id == pinned.spec().id))
    }

    pub fn has_whole_pin(&self, pin: u64) -> bool {
        self.snapshots.contains_key(&root(pin))
    }

    /// Does nothing while a table is lacking.
    pub fn complete_pin(&mut self, pin: u64) {
        if self.has_whole_pin(pin) || self.unpinned_table(pin).is_some() {
            return;
        }
        let shared =
            self.snapshots().map(|(name, it)| (format!("{}/s/{name}", root(pin)), it.clone()));
        self.snapshots.extend(shared.collect::<Vec<_>>());
        let end = Snapshot {
            table: String::new(),
            taken_at: 0,
            scope: Scope::Cluster,
            tables: Vec::new(),
        };
        self.snapshots.insert(root(pin), Arc::new(end));
        if self.identity == 0 {
            self.identity = fastrand::u64(1..1 << 53);
        }
    }

    pub fn unpin(&mut self, pin: u64) {
        let root = root(pin);
        self.snapshots.retain(|name, _| !name.starts_with(&root));
    }

    fn pinned(&self, pin: u64) -> Result<impl Iterator<Item = (&str, &Arc<Snapshot>)>> {
        if !self.has_whole_pin(pin) {
            let cause = "the server no longer keeps the files of this backup; run it again";
            return Err(Error::Invalid(cause.into()));
        }
        let root = root(pin);
        Ok(self
            .snapshots
            .iter()
            .filter_map(move |(name, it)| Some((name.strip_prefix(&root)?, it))))
    }

    pub fn pinned_tables(&self, pin: u64) -> Result<impl Iterator<Item = &TableEntry>> {
        Ok(self.pinned(pin)?.flat_map(|(_, snapshot)| &snapshot.tables))
    }

    /// The database that a pin holds: its tables and snapshots, and all else as it is now.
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

    /// Makes a pinned catalog that of a new root. Its regions get new ids, since a snapshot that was
    /// taken during the backup has files in their folders.
    pub fn transplant(&mut self) -> Heritage {
        self.servers_mut().enrolled.clear();
        self.last_epoch = 0;
        for table in self.tables.values_mut() {
            for region in Arc::make_mut(&mut table.regions) {
                (region.owner, region.epoch) = (STANDALONE, 0);
            }
        }
        let mut heritage = Heritage::default();
        for name in self.tables.keys().cloned().collect::<Vec<_>>() {
            self.renew(&name, |_| true, &mut heritage);
        }
        heritage
    }
}
