//! The catalog's snapshots.
//!
//! A snapshot takes over the regions that its table had, released and never to be opened again, and
//! the table goes on with new regions that refer to the same files. So no file of a snapshot is in
//! the folder of a region that deletes its own, and every region is still younger than all that it
//! inherits from.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::pins::PinnedContents;
use super::{Catalog, RegionEntry, TableEntry};
use crate::model::ids::{RegionId, STANDALONE};
use crate::model::namespace::{canonical, check_snapshot_name};
use crate::model::spec::{Index, IndexState, RegionSpec, TableSpec, shortened};
use crate::model::{Error, Namespace, Result, Scope, TableSchema, Timestamp};
use crate::storage::manifest::Heritage;

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub table: String,
    pub taken_at: Timestamp,
    /// Whose admins may use it.
    pub scope: Scope,
    /// The table and its indexes.
    pub tables: Vec<TableEntry>,
    /// Of the mark that ends a backup's pin: what the pin has, gathered on first use.
    #[serde(skip)]
    pub(super) pinned: OnceLock<PinnedContents>,
}

impl Snapshot {
    pub(super) fn new(table: &str, tables: Vec<TableEntry>, at: Timestamp, scope: Scope) -> Self {
        Self { table: table.into(), taken_at: at, scope, tables, pinned: OnceLock::new() }
    }

    /// That of the table itself.
    pub fn spec(&self) -> &TableSpec {
        &self.find(&self.table).spec
    }

    fn find(&self, name: &str) -> &TableEntry {
        let found = self.tables.iter().find(|table| table.spec.name == name);
        found.expect("a snapshot has its table and the indexes of that")
    }
}

impl Catalog {
    /// Those of users, in order of name.
    pub fn snapshots(&self) -> impl Iterator<Item = (&String, &Arc<Snapshot>)> {
        self.snapshots.iter().filter(|(name, _)| !name.starts_with(super::pins::MARK))
    }

    pub fn snapshot(&self, name: &str) -> Result<&Arc<Snapshot>> {
        let found = self.snapshots.get(name).filter(|_| !name.starts_with(super::pins::MARK));
        found.ok_or_else(|| Error::SnapshotNotFound(shortened(name)))
    }

    /// The tables of every snapshot, those of backups included.
    pub fn frozen_tables(&self) -> impl Iterator<Item = &TableEntry> {
        self.snapshots.values().flat_map(|snapshot| &snapshot.tables)
    }

    pub fn check_new_snapshot(&self, name: &str) -> Result<()> {
        check_snapshot_name(name)?;
        match self.snapshots.contains_key(name) {
            true => Err(Error::SnapshotExists(name.into())),
            false => Ok(()),
        }
    }

    /// The regions of a table and of its indexes.
    pub fn regions_with_indexes(&self, table: &str) -> Result<Vec<RegionSpec>> {
        let names = self.with_indexes(table)?;
        Ok(names.iter().flat_map(|name| self.tables[name].regions()).collect())
    }

    /// A table and its indexes as they are now.
    pub fn as_snapshot(&self, table: &str) -> Result<Snapshot> {
        let tables = self.with_indexes(table)?.iter().map(|it| self.tables[it].clone()).collect();
        Ok(Snapshot::new(canonical(table), tables, 0, Scope::Cluster))
    }

    /// All the regions of the table and its indexes must be released.
    pub fn take_snapshot(&mut self, name: String, table: &str, now: Timestamp) -> Result<Heritage> {
        let scope = Scope::table(canonical(table));
        let snapshot = Arc::new(Snapshot { taken_at: now, scope, ..self.as_snapshot(table)? });
        self.snapshots.insert(name, snapshot.clone());
        let mut heritage = Heritage::default();
        for table in &snapshot.tables {
            self.renew(&table.spec.name, |_| true, &mut heritage);
        }
        Ok(heritage)
    }

    /// Gives some regions of a table new ids.
    pub fn renew(&mut self, name: &str, is_due: impl Fn(RegionId) -> bool, into: &mut Heritage) {
        let mut table = self.tables[name].clone();
        for region in Arc::make_mut(&mut table.regions).iter_mut().filter(|it| is_due(it.id)) {
            let source = std::mem::replace(&mut region.id, self.new_id());
            into.sources.insert(region.id, source);
        }
        into.families.extend(table.spec.families.iter().map(|family| (family.id, family.id)));
        self.tables.insert(name.into(), table);
    }

    pub fn clone_snapshot(&mut self, name: &str, table: &str) -> Result<Heritage> {
        let snapshot = self.snapshot(name)?.clone();
        self.revive_as_new(&snapshot, table)
    }

    /// Puts the snapshot in the place of its table, which stays disabled, or makes that anew.
    pub fn restore_snapshot(&mut self, name: &str) -> Result<Heritage> {
        let snapshot = self.snapshot(name)?.clone();
        match self.tables.contains_key(&snapshot.table) {
            true => self.revive_in_place_of(&snapshot, &snapshot.table, false),
            false => self.revive_as_new(&snapshot, &snapshot.table),
        }
    }

    pub(super) fn revive_as_new(&mut self, snapshot: &Snapshot, table: &str) -> Result<Heritage> {
        TableSchema::new(table).family("f").validate()?;
        let table = canonical(table);
        self.check_takes_tables(Namespace::split(table).0)?;
        self.check_space(Namespace::split(table).0)?;
        if self.tables.contains_key(table) {
            return Err(Error::TableExists(table.into()));
        }
        Ok(Heritage { is_clone: table != snapshot.table, ..self.revive(snapshot, table, true) })
    }

    /// `table` is the canonical name of a disabled table.
    pub(super) fn revive_in_place_of(
        &mut self,
        snapshot: &Snapshot,
        table: &str,
        enabled: bool,
    ) -> Result<Heritage> {
        let replaced = self.table(table)?.entries().iter().map(|region| region.id).collect();
        self.drop_table(table)?;
        Ok(Heritage { replaced, ..self.revive(snapshot, table, enabled) })
    }

    pub fn delete_snapshot(&mut self, name: &str) -> Result<()> {
        self.snapshot(name)?;
        self.snapshots.remove(name);
        Ok(())
    }

    /// Part of every change. Whoever next takes the name of a table or namespace that is dropped gets
    /// no right to its snapshots.
    pub fn settle_snapshots(&mut self) {
        let widened = self.snapshots.iter().filter_map(|(name, snapshot)| {
            let (namespace, _) = Namespace::split(&snapshot.table);
            let scope = match snapshot.scope {
                Scope::Cluster => return None,
                _ if self.tables.contains_key(&snapshot.table) => return None,
                _ if self.namespace(namespace).is_ok() => Scope::namespace(namespace),
                _ => Scope::Cluster,
            };
            (scope != snapshot.scope)
                .then(|| (name.clone(), Arc::new(Snapshot { scope, ..(**snapshot).clone() })))
        });
        self.snapshots.extend(widened.collect::<Vec<_>>());
    }

    /// Makes a table and its indexes of a snapshot, with ids that are all new.
    fn revive(&mut self, snapshot: &Snapshot, name: &str, enabled: bool) -> Heritage {
        let table = snapshot.find(&snapshot.table);
        let mut heritage = Heritage::default();
        let mut spec =
            TableSpec { name: name.into(), indexes: Vec::new(), ..(*table.spec).clone() };
        for index in &table.spec.indexes {
            let entries = snapshot.find(&table.spec.index_table(index));
            if entries.spec.index_state != Some(IndexState::Dropping) {
                let named = TableSpec { name: spec.index_table(index), ..(*entries.spec).clone() };
                let table = self.revive_table(entries, named, enabled, &mut heritage);
                spec.indexes.push(Index { table, ..index.clone() });
            }
        }
        self.revive_table(table, spec, enabled, &mut heritage);
        heritage
    }

    fn revive_table(
        &mut self,
        frozen: &TableEntry,
        mut spec: TableSpec,
        enabled: bool,
        heritage: &mut Heritage,
    ) -> u64 {
        spec.id = self.new_id();
        for family in &mut spec.families {
            let source = std::mem::replace(&mut family.id, self.new_id());
            heritage.families.insert(source, family.id);
        }
        let revived = frozen.regions.iter().map(|source| {
            let id = self.new_id();
            heritage.sources.insert(id, source.id);
            RegionEntry { id, start: source.start.clone(), owner: STANDALONE, epoch: 0 }
        });
        let (regions, spec) = (Arc::new(revived.collect()), Arc::new(spec));
        self.tables.insert(spec.name.clone(), TableEntry { spec: spec.clone(), enabled, regions });
        spec.id
    }
}
