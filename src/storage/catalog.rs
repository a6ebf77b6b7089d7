//! Which tables and regions exist.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::disk::{Disk, DiskExt};
use super::document::Series;
use super::{format, layout};
use crate::model::{
    Durability, Error, FamilySchema, KeyRange, Result, TableSchema, Timestamp, limits,
};

pub type TableId = u64;
pub type FamilyId = u64;
pub type RegionId = u64;

/// Changes whose retries are recognized. Each takes a sync, so this many outlast a retry.
const REMEMBERED_CHANGES: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Family {
    pub id: FamilyId,
    pub schema: FamilySchema,
}

impl Family {
    /// Versions older than this are past their TTL.
    pub fn expiry(&self, now: Timestamp) -> Timestamp {
        self.schema.ttl_seconds.map_or(0, |ttl| now.saturating_sub(u64::from(ttl) * 1000))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableSpec {
    pub id: TableId,
    pub name: String,
    pub durability: Durability,
    /// In order of name.
    pub families: Vec<Family>,
}

impl TableSpec {
    pub fn family_index(&self, name: &str) -> Result<usize> {
        self.families.iter().position(|family| family.schema.name == name).ok_or_else(|| {
            let family = name.chars().take(2 * limits::MAX_NAME).collect();
            Error::NoSuchFamily { table: self.name.clone(), family }
        })
    }

    pub fn family_by_id(&self, id: FamilyId) -> Option<&Family> {
        self.families.iter().find(|family| family.id == id)
    }

    pub fn schema(&self) -> TableSchema {
        let empty = TableSchema::new(&self.name).durability(self.durability);
        self.families.iter().fold(empty, |schema, family| schema.family(family.schema.clone()))
    }
}

/// All that a server needs in order to open a region.
#[derive(Clone, Debug)]
pub struct RegionSpec {
    pub id: RegionId,
    pub range: KeyRange,
    pub table: Arc<TableSpec>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableEntry {
    pub spec: Arc<TableSpec>,
    pub enabled: bool,
    /// Each region and its first key, in order of key.
    regions: Arc<[(RegionId, Bytes)]>,
}

impl TableEntry {
    pub fn regions(&self) -> impl Iterator<Item = RegionSpec> {
        self.regions.iter().enumerate().map(|(index, (id, start))| {
            let end = self.regions.get(index + 1).map(|(_, next)| next.clone());
            let range = KeyRange { start: start.clone(), end };
            RegionSpec { id: *id, range, table: self.spec.clone() }
        })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    /// Tables, families and regions draw on one counter, and no id is used twice: otherwise the
    /// log of a dropped table could be replayed into its namesake.
    pub last_id: u64,
    pub tables: BTreeMap<String, TableEntry>,
    /// The request ids of the latest changes, in hexadecimal.
    changes: VecDeque<String>,
}

impl Catalog {
    /// Reads the catalog, or starts one in a root that holds no data.
    pub fn load(disk: &dyn Disk) -> Result<(Self, Series)> {
        let names = disk.names(layout::CATALOG_FOLDER)?;
        let folder = layout::CATALOG_FOLDER.into();
        let mut series = Series::among(&names, folder, layout::CATALOG, &format::CATALOG);
        if let Some((catalog, _)) = series.read(disk)? {
            return Ok((catalog, series));
        }
        // With an empty catalog, every region here would be taken for garbage.
        let regions = disk.names(layout::REGIONS_FOLDER)?;
        if regions.iter().any(|name| layout::region_of(name).is_some()) {
            let folder = disk.describe(layout::CATALOG_FOLDER);
            return Err(format::damaged(&folder, "it holds no catalog, although regions exist"));
        }
        let catalog = Self::default();
        series.commit(disk, &catalog, &[])?;
        Ok((catalog, series))
    }

    pub fn table(&self, name: &str) -> Result<&TableEntry> {
        self.tables
            .get(name)
            .ok_or_else(|| Error::TableNotFound(name.chars().take(2 * limits::MAX_NAME).collect()))
    }

    pub fn enabled_table(&self, name: &str) -> Result<&TableEntry> {
        let table = self.table(name)?;
        table.enabled.then_some(table).ok_or_else(|| Error::TableDisabled(name.into()))
    }

    pub fn disabled_table(&self, name: &str) -> Result<&TableEntry> {
        let table = self.table(name)?;
        (!table.enabled).then_some(table).ok_or_else(|| Error::TableNotDisabled(name.into()))
    }

    pub fn set_enabled(&mut self, name: &str, enabled: bool) -> Result<()> {
        let table = if enabled { self.disabled_table(name) } else { self.enabled_table(name) }?;
        self.tables.insert(name.into(), TableEntry { enabled, ..table.clone() });
        Ok(())
    }

    pub fn drop_table(&mut self, name: &str) -> Result<()> {
        self.disabled_table(name)?;
        self.tables.remove(name);
        Ok(())
    }

    pub fn create_table(
        &mut self,
        mut schema: TableSchema,
        mut split_keys: Vec<Bytes>,
        default_versions: u32,
    ) -> Result<&TableEntry> {
        for family in &mut schema.families {
            family.versions.get_or_insert(default_versions);
        }
        schema.validate()?;
        if self.tables.contains_key(&schema.name) {
            return Err(Error::TableExists(schema.name));
        }
        split_keys.iter().try_for_each(|key| limits::check_row_key(key))?;
        split_keys.sort();
        if split_keys.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(Error::Invalid("a split key is given twice".into()));
        }

        schema.families.sort_by(|one, other| one.name.cmp(&other.name));
        let TableSchema { name, families, durability } = schema;
        let id = self.new_id();
        let families =
            families.into_iter().map(|schema| Family { id: self.new_id(), schema }).collect();
        let starts = [Bytes::new()].into_iter().chain(split_keys);
        let regions = starts.map(|start| (self.new_id(), start)).collect();
        let spec = Arc::new(TableSpec { id, name: name.clone(), durability, families });
        Ok(self.tables.entry(name).or_insert(TableEntry { spec, enabled: true, regions }))
    }

    pub fn has_change(&self, request: u128) -> bool {
        self.changes.contains(&format!("{request:x}"))
    }

    pub fn note_change(&mut self, request: u128) {
        self.changes.truncate(REMEMBERED_CHANGES - 1);
        self.changes.push_front(format!("{request:x}"));
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
