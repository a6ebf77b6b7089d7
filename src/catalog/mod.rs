//! Which namespaces, tables and regions exist, and who owns each region.

mod access;
mod alter;
pub mod garbage;
mod history;
mod indexes;
pub mod modules;
mod namespaces;
mod pins;
mod quotas;
mod regions;
mod repair;
mod restores;
mod servers;
mod snapshots;
pub mod table_upload;
pub mod verify;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

pub use access::{Access, Held, fingerprint};
use bytes::Bytes;
pub use history::{History, check_held};
pub use pins::pinned_name;
pub use regions::{RegionEntry, by_owner};
pub use repair::repair;
use serde::{Deserialize, Serialize};
pub use servers::{DEFAULT_GROUP, Servers, no_such_server};
pub use snapshots::Snapshot;

use crate::model::ids::{FamilyId, TableId};
use crate::model::ids::{STANDALONE, ServerId};
use crate::model::namespace::canonical;
use crate::model::spec::{Family, IndexState, TableSpec, shortened};
use crate::model::{Error, Namespace, Result, TableSchema, limits};

/// Changes whose retries are recognized. Each takes a sync, so this many outlast a retry.
const REMEMBERED_CHANGES: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct TableEntry {
    pub spec: Arc<TableSpec>,
    pub enabled: bool,
    /// In order of key.
    regions: Arc<Vec<RegionEntry>>,
}

/// The properties of each namespace.
type Namespaces = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    /// Tables, families and regions draw on one counter, and no id is used twice: otherwise the
    /// log of a dropped table could be replayed into its namesake.
    pub last_id: u64,
    #[serde(default)]
    pub last_epoch: u64,
    /// By canonical name.
    pub tables: BTreeMap<String, TableEntry>,
    #[serde(default)]
    namespaces: Arc<Namespaces>,
    #[serde(default)]
    pub servers: Arc<Servers>,
    #[serde(default)]
    pub access: Arc<Access>,
    #[serde(default)]
    pub overfull: Arc<quotas::Overfull>,
    /// By name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    snapshots: BTreeMap<String, Arc<Snapshot>>,
    /// Tells its backups from those of other databases. 0 until the first.
    #[serde(default)]
    pub identity: u64,
    /// The request ids of the latest changes, in hexadecimal.
    changes: VecDeque<String>,
    /// The number of its object in storage, and who wrote that.
    #[serde(skip)]
    pub version: u64,
    #[serde(skip)]
    pub master: ServerId,
}

impl Catalog {
    pub fn table(&self, name: &str) -> Result<&TableEntry> {
        let name = canonical(name);
        self.tables.get(name).ok_or_else(|| Error::TableNotFound(shortened(name)))
    }

    pub fn enabled_table(&self, name: &str) -> Result<&TableEntry> {
        let table = self.table(name)?;
        table.enabled.then_some(table).ok_or_else(|| Error::TableDisabled(table.spec.name.clone()))
    }

    pub fn disabled_table(&self, name: &str) -> Result<&TableEntry> {
        let table = self.table(name)?;
        (!table.enabled)
            .then_some(table)
            .ok_or_else(|| Error::TableNotDisabled(table.spec.name.clone()))
    }

    /// The stored modules that tables and snapshots have.
    pub fn modules(&self) -> HashSet<u64> {
        let tables = self.tables.values().chain(self.frozen_tables());
        tables.flat_map(|table| table.spec.modules()).collect()
    }

    /// The names of a table and of its indexes.
    fn with_indexes(&self, name: &str) -> Result<Vec<String>> {
        let table = &self.user_table(name)?.spec;
        Ok(table
            .indexes
            .iter()
            .map(|index| table.index_table(index))
            .chain([table.name.clone()])
            .collect())
    }

    pub fn set_enabled(&mut self, name: &str, enabled: bool) -> Result<()> {
        let names = self.with_indexes(name)?;
        if enabled { self.disabled_table(name) } else { self.enabled_table(name) }?;
        for name in names {
            self.tables.entry(name).and_modify(|table| table.enabled = enabled);
        }
        Ok(())
    }

    pub fn drop_table(&mut self, name: &str) -> Result<()> {
        let names = self.with_indexes(name)?;
        self.disabled_table(name)?;
        self.tables.retain(|name, _| !names.contains(name));
        Ok(())
    }

    pub fn create_table(
        &mut self,
        schema: TableSchema,
        mut split_keys: Vec<Bytes>,
        default_versions: u32,
    ) -> Result<()> {
        let schema = settled(schema, default_versions)?;
        self.check_takes_tables(Namespace::split(&schema.name).0)?;
        if self.tables.contains_key(&schema.name) {
            return Err(Error::TableExists(schema.name));
        }
        split_keys.iter().try_for_each(|key| limits::check_row_key(key))?;
        split_keys.sort();
        if split_keys.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(Error::Invalid("a split key is given twice".into()));
        }
        self.put_new_table(schema, split_keys);
        Ok(())
    }

    /// Puts an empty, enabled table in the place of this one. They share no id.
    pub fn truncate_table(&mut self, name: &str, preserve_splits: bool) -> Result<()> {
        let table = self.user_table(name)?;
        let (split_keys, old) =
            (if preserve_splits { table.split_keys() } else { Vec::new() }, table.spec.clone());
        self.put_new_table(old.schema(), split_keys);
        for index in &old.indexes {
            let is_dropping = self.index_state(&old, index) == Some(IndexState::Dropping);
            self.tables.remove(&old.index_table(index));
            if !is_dropping {
                self.add_index(&old.name, &index.family, &index.qualifier, IndexState::Ready);
            }
        }
        Ok(())
    }

    fn put_new_table(&mut self, schema: TableSchema, split_keys: Vec<Bytes>) {
        let id = self.new_id();
        let spec = Arc::new(self.spec_of(id, schema, &HashMap::new()));
        let starts = [Bytes::new()].into_iter().chain(split_keys);
        let unassigned =
            |start| RegionEntry { id: self.new_id(), start, owner: STANDALONE, epoch: 0 };
        let regions = Arc::new(starts.map(unassigned).collect());
        self.tables.insert(spec.name.clone(), TableEntry { spec, enabled: true, regions });
    }

    /// Gives a new id to each family that is not among those `kept`.
    fn spec_of(
        &mut self,
        id: TableId,
        schema: TableSchema,
        kept: &HashMap<String, FamilyId>,
    ) -> TableSpec {
        let TableSchema {
            name,
            families,
            durability,
            read_only,
            max_file_size,
            memstore_flush_size,
            split_enabled,
            coprocessors,
        } = schema;
        let families = families.into_iter().map(|schema| Family {
            id: kept.get(&schema.name).copied().unwrap_or_else(|| self.new_id()),
            schema,
        });
        TableSpec {
            id,
            name,
            revision: 0,
            durability,
            read_only,
            max_file_size,
            memstore_flush_size,
            never_splits: !split_enabled,
            coprocessors,
            indexes: Vec::new(),
            index_state: None,
            families: families.collect(),
        }
    }

    pub fn has_change(&self, request: u128) -> bool {
        self.changes.contains(&format!("{request:x}"))
    }

    pub fn note_change(&mut self, request: u128) {
        self.remember(format!("{request:x}"));
    }

    fn remember(&mut self, change: String) {
        if !self.changes.contains(&change) {
            self.changes.truncate(REMEMBERED_CHANGES - 1);
            self.changes.push_front(change);
        }
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

/// A valid schema in the form that the catalog keeps.
fn settled(mut schema: TableSchema, default_versions: u32) -> Result<TableSchema> {
    for family in &mut schema.families {
        family.versions.get_or_insert(default_versions);
    }
    schema.validate()?;
    schema.name = canonical(&schema.name).into();
    schema.families.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(schema)
}
