//! The catalog's snapshots.
//!
//! A snapshot takes over the regions that its table had, released and never to be opened again, and
//! the table goes on with new regions that refer to the same files. So no file of a snapshot is in
//! the folder of a region that deletes its own, and every region still has a higher id than the
//! folders that it refers to, as [`garbage`](super::garbage) requires.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::pins::PinnedContents;
use super::{Catalog, RegionEntry, TableEntry};
use crate::model::ids::{RegionId, STANDALONE};
use crate::model::namespace::{canonical, check_snapshot_name};
use crate::model::spec::{Index, IndexState, RegionSpec, TableSpec, shortened};
use crate::model::{Error, Namespace, Result, Scope, TableSchema, Timestamp};
use crate::storage::manifest::Inheritance;

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub table: String,
    pub taken_at: Timestamp,
    /// The scope whose admins may use the snapshot.
    pub scope: Scope,
    /// The table and its indexes.
    pub tables: Vec<TableEntry>,
    /// Used only in the completion mark of a pin: the pin's contents, gathered on first use.
    #[serde(skip)]
    pub(super) pinned: OnceLock<PinnedContents>,
}

impl Snapshot {
    pub(super) fn new(table: &str, tables: Vec<TableEntry>, at: Timestamp, scope: Scope) -> Self {
        Self { table: table.into(), taken_at: at, scope, tables, pinned: OnceLock::new() }
    }

    /// The spec of the table, and not of one of its indexes.
    pub fn spec(&self) -> &TableSpec {
        &self.find(&self.table).spec
    }

    fn find(&self, name: &str) -> &TableEntry {
        let found = self.tables.iter().find(|table| table.spec.name == name);
        found.expect("a snapshot has its table and the indexes of that")
    }
}

impl Catalog {
    /// The snapshots that users have taken, in order of name.
    pub fn snapshots(&self) -> impl Iterator<Item = (&String, &Arc<Snapshot>)> {
        self.snapshots.iter().filter(|(name, _)| !name.starts_with(super::pins::HIDDEN_PREFIX))
    }

    pub fn snapshot(&self, name: &str) -> Result<&Arc<Snapshot>> {
        let found =
            self.snapshots.get(name).filter(|_| !name.starts_with(super::pins::HIDDEN_PREFIX));
        found.ok_or_else(|| Error::SnapshotNotFound(shortened(name)))
    }

    /// The tables of every snapshot, those of backups included.
    pub fn snapshot_tables(&self) -> impl Iterator<Item = &TableEntry> {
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

    /// Gives the regions of a table and its indexes to a new snapshot, and renumbers those of the
    /// table. All of them must be released.
    pub fn take_snapshot(
        &mut self,
        name: String,
        table: &str,
        now: Timestamp,
    ) -> Result<Inheritance> {
        let scope = Scope::table(canonical(table));
        let snapshot = Arc::new(Snapshot { taken_at: now, scope, ..self.as_snapshot(table)? });
        self.snapshots.insert(name, snapshot.clone());
        let mut inheritance = Inheritance::default();
        for table in &snapshot.tables {
            self.renumber_regions(&table.spec.name, |_| true, &mut inheritance);
        }
        Ok(inheritance)
    }

    /// Gives some regions of a table new ids, and notes `into` whose files each is to take.
    pub fn renumber_regions(
        &mut self,
        name: &str,
        is_due: impl Fn(RegionId) -> bool,
        into: &mut Inheritance,
    ) {
        let mut table = self.tables[name].clone();
        for region in Arc::make_mut(&mut table.regions).iter_mut().filter(|it| is_due(it.id)) {
            let source = std::mem::replace(&mut region.id, self.new_id());
            into.sources.insert(region.id, source);
        }
        into.families.extend(table.spec.families.iter().map(|family| (family.id, family.id)));
        self.tables.insert(name.into(), table);
    }

    pub fn clone_snapshot(&mut self, name: &str, table: &str) -> Result<Inheritance> {
        let snapshot = self.snapshot(name)?.clone();
        self.clone_as_new_table(&snapshot, table)
    }

    /// Puts the snapshot in the place of its table, which stays disabled, or creates the table
    /// again.
    pub fn restore_snapshot(&mut self, name: &str) -> Result<Inheritance> {
        let snapshot = self.snapshot(name)?.clone();
        match self.tables.contains_key(&snapshot.table) {
            true => self.clone_in_place_of(&snapshot, &snapshot.table, false),
            false => self.clone_as_new_table(&snapshot, &snapshot.table),
        }
    }

    pub(super) fn clone_as_new_table(
        &mut self,
        snapshot: &Snapshot,
        table: &str,
    ) -> Result<Inheritance> {
        TableSchema::new(table).family("f").validate()?;
        let table = canonical(table);
        self.check_takes_tables(Namespace::split(table).0)?;
        self.check_space(Namespace::split(table).0)?;
        if self.tables.contains_key(table) {
            return Err(Error::TableExists(table.into()));
        }
        Ok(Inheritance {
            is_clone: table != snapshot.table,
            ..self.clone_with_indexes(snapshot, table, true)
        })
    }

    /// `table` is the canonical name of a disabled table.
    pub(super) fn clone_in_place_of(
        &mut self,
        snapshot: &Snapshot,
        table: &str,
        enabled: bool,
    ) -> Result<Inheritance> {
        let replaced = self.table(table)?.entries().iter().map(|region| region.id).collect();
        self.drop_table(table)?;
        Ok(Inheritance { replaced, ..self.clone_with_indexes(snapshot, table, enabled) })
    }

    pub fn delete_snapshot(&mut self, name: &str) -> Result<()> {
        self.snapshot(name)?;
        self.snapshots.remove(name);
        Ok(())
    }

    /// Runs in every client's change. The snapshots of a dropped table or namespace pass to the
    /// enclosing scope, so that whoever takes its name next gets no right to them.
    pub fn update_snapshot_scopes(&mut self) {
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

    /// Creates a table and its indexes from a snapshot, with ids that are all new.
    fn clone_with_indexes(
        &mut self,
        snapshot: &Snapshot,
        name: &str,
        enabled: bool,
    ) -> Inheritance {
        let table = snapshot.find(&snapshot.table);
        let mut inheritance = Inheritance::default();
        let mut spec =
            TableSpec { name: name.into(), indexes: Vec::new(), ..(*table.spec).clone() };
        for index in &table.spec.indexes {
            let entries = snapshot.find(&table.spec.index_table(index));
            if entries.spec.index_state != Some(IndexState::Dropping) {
                let named = TableSpec { name: spec.index_table(index), ..(*entries.spec).clone() };
                let table = self.clone_table(entries, named, enabled, &mut inheritance);
                spec.indexes.push(Index { table, ..index.clone() });
            }
        }
        self.clone_table(table, spec, enabled, &mut inheritance);
        inheritance
    }

    fn clone_table(
        &mut self,
        original: &TableEntry,
        mut spec: TableSpec,
        enabled: bool,
        inheritance: &mut Inheritance,
    ) -> u64 {
        spec.id = self.new_id();
        for family in &mut spec.families {
            let source = std::mem::replace(&mut family.id, self.new_id());
            inheritance.families.insert(source, family.id);
        }
        let cloned = original.regions.iter().map(|source| {
            let id = self.new_id();
            inheritance.sources.insert(id, source.id);
            RegionEntry { id, start: source.start.clone(), owner: STANDALONE, epoch: 0 }
        });
        let (regions, spec) = (Arc::new(cloned.collect()), Arc::new(spec));
        self.tables.insert(spec.name.clone(), TableEntry { spec: spec.clone(), enabled, regions });
        spec.id
    }
}
