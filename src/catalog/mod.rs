//! The catalog: which namespaces, tables, regions, snapshots and rights exist, and which server
//! owns each region.
//!
//! A [`Catalog`] is plain data. The methods that change it, in a file for each subject, touch
//! neither storage nor any server. The master applies them to a copy, which shares its unchanged
//! parts with the original, and commits the copy through [`History`]. So a method that fails may
//! leave its catalog half changed: the copy is thrown away.

mod access;
mod alter;
mod delta;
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

pub use access::{Access, UserRights, fingerprint};
use bytes::Bytes;
pub use history::{History, check_not_fenced};
pub use pins::pinned_name;
pub use quotas::OverQuota;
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

/// How many request ids are kept in order to recognize retries. Each change takes a sync, so this
/// many last longer than a client goes on retrying.
const REMEMBERED_CHANGES: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct TableEntry {
    pub spec: Arc<TableSpec>,
    pub enabled: bool,
    /// The regions, in order of key.
    regions: Arc<Vec<RegionEntry>>,
}

/// The properties of each namespace.
type Namespaces = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    /// Tables, families and regions draw on one counter, and no id is used twice: otherwise the
    /// log of a dropped table could be replayed into its namesake.
    pub last_id: u64,
    /// The highest epoch that a region's owner has been given.
    #[serde(default)]
    pub last_epoch: u64,
    /// The tables and the tables of their indexes, by canonical name.
    pub tables: BTreeMap<String, TableEntry>,
    #[serde(default)]
    namespaces: Arc<Namespaces>,
    #[serde(default)]
    pub servers: Arc<Servers>,
    #[serde(default)]
    pub access: Arc<Access>,
    #[serde(default)]
    pub overfull: Arc<OverQuota>,
    /// The snapshots by name, including the hidden ones of backups and restores.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    snapshots: BTreeMap<String, Arc<Snapshot>>,
    /// A random number that tells this database's backups from those of others. 0 until the first.
    #[serde(default)]
    pub identity: u64,
    /// The request ids of the latest changes, in hexadecimal.
    changes: VecDeque<String>,
    /// The number of the object in storage that holds this version.
    #[serde(skip)]
    pub version: u64,
    /// The master that wrote that object.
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

    /// The ids of the WebAssembly modules that tables and snapshots use.
    pub fn modules(&self) -> HashSet<u64> {
        let tables = self.tables.values().chain(self.snapshot_tables());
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
        let schema = normalized(schema, default_versions)?;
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

    /// Whether the request with this id is among the latest that were committed.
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

/// Validates a schema, and puts it in the form that the catalog keeps.
fn normalized(mut schema: TableSchema, default_versions: u32) -> Result<TableSchema> {
    for family in &mut schema.families {
        family.versions.get_or_insert(default_versions);
    }
    schema.validate()?;
    schema.name = canonical(&schema.name).into();
    schema.families.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(schema)
}
