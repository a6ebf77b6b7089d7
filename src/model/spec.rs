//! Tables, families and regions as a server knows them: their schemas together with their ids.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ids::{FamilyId, RegionId, ServerId, TableId};
use super::{
    CoprocessorSpec, Durability, Error, Escaped, FamilySchema, KeyRange, Module, Result,
    TableSchema, Timestamp, index, limits,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Family {
    pub id: FamilyId,
    pub schema: FamilySchema,
}

impl Family {
    /// The timestamp below which versions are past the family's TTL.
    pub fn expiry(&self, now: Timestamp) -> Timestamp {
        self.schema.ttl_seconds.map_or(0, |ttl| now.saturating_sub(u64::from(ttl) * 1000))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSpec {
    pub id: TableId,
    pub name: String,
    /// Counts the table's alterations. A region that is open under another revision must be
    /// reopened.
    #[serde(default)]
    pub revision: u64,
    pub durability: Durability,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub max_file_size: Option<u64>,
    #[serde(default)]
    pub memstore_flush_size: Option<u64>,
    #[serde(default)]
    pub never_splits: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub coprocessors: Vec<CoprocessorSpec>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Index>,
    /// Set if this table holds the index entries of another table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index_state: Option<IndexState>,
    /// In order of name.
    pub families: Vec<Family>,
}

impl TableSpec {
    pub fn family_index(&self, name: &str) -> Result<usize> {
        self.families.iter().position(|family| family.schema.name == name).ok_or_else(|| {
            Error::NoSuchFamily { table: self.name.clone(), family: shortened(name) }
        })
    }

    pub fn family_by_id(&self, id: FamilyId) -> Option<&Family> {
        self.families.iter().find(|family| family.id == id)
    }

    /// The ids of the stored WebAssembly modules that the table uses.
    pub fn modules(&self) -> impl Iterator<Item = u64> {
        self.coprocessors.iter().filter_map(|spec| match spec.module {
            Some(Module::Stored(id)) => Some(id),
            _ => None,
        })
    }

    pub fn schema(&self) -> TableSchema {
        TableSchema {
            name: self.name.clone(),
            families: self.families.iter().map(|family| family.schema.clone()).collect(),
            durability: self.durability,
            read_only: self.read_only,
            max_file_size: self.max_file_size,
            memstore_flush_size: self.memstore_flush_size,
            split_enabled: !self.never_splits,
            coprocessors: self.coprocessors.clone(),
        }
    }

    pub fn index_table(&self, index: &Index) -> String {
        index::table_name(&self.name, &index.family, &index.qualifier)
    }

    pub fn index_on(&self, family: &str, qualifier: &[u8]) -> Option<&Index> {
        self.indexes.iter().find(|index| index.family == family && index.qualifier == qualifier)
    }
}

/// An index on a column. While it exists, every write to the column first writes an index entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub family: String,
    pub qualifier: Bytes,
    /// The table that holds the index's entries.
    pub table: TableId,
}

/// Only an index that is ready can be read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum IndexState {
    /// The index may still lack rows that were written before this revision of the indexed table.
    Building(u64),
    Ready,
    /// The index is being dropped. Entries are still written until no server answers lookups from
    /// it.
    Dropping,
}

/// All that a server needs in order to open a region.
#[derive(Clone, Debug)]
pub struct RegionSpec {
    pub id: RegionId,
    pub range: KeyRange,
    pub table: Arc<TableSpec>,
    pub owner: ServerId,
    pub epoch: u64,
}

impl RegionSpec {
    pub fn check_split_key(&self, key: &[u8]) -> Result<()> {
        limits::check_row_key(key)?;
        let (id, shown) = (self.id, Escaped::brief(key));
        if self.range.start == key {
            return Err(Error::Invalid(format!("region {id} already begins at '{shown}'")));
        } else if !self.range.contains(key) {
            return Err(Error::Invalid(format!("'{shown}' is not a key of region {id}")));
        }
        Ok(())
    }
}

/// Cuts a name from a request, which may have any length, to fit in an error message.
pub fn shortened(name: &str) -> String {
    name.chars().take(3 * limits::MAX_NAME).collect()
}
