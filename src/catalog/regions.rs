//! The catalog's regions: their bounds and their owners.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Catalog, TableEntry};
use crate::model::ids::{RegionId, STANDALONE, ServerId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, KeyRange, Result};
use crate::storage::disk::Disk;
use crate::storage::log::LogCheck;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegionEntry {
    pub id: RegionId,
    pub start: Bytes,
    #[serde(default)]
    pub owner: ServerId,
    /// Rises with each new owner, which fences the earlier ones by it. 0 on a standalone server.
    #[serde(default)]
    pub epoch: u64,
}

pub fn by_owner(
    regions: impl IntoIterator<Item = (ServerId, RegionId)>,
) -> BTreeMap<ServerId, Vec<RegionId>> {
    let mut owned = BTreeMap::<_, Vec<_>>::new();
    regions.into_iter().for_each(|(owner, id)| owned.entry(owner).or_default().push(id));
    owned
}

impl TableEntry {
    pub fn split_keys(&self) -> Vec<Bytes> {
        self.regions.iter().skip(1).map(|region| region.start.clone()).collect()
    }

    /// The regions, in order of key.
    pub fn entries(&self) -> &[RegionEntry] {
        &self.regions
    }

    pub fn spec_at(&self, index: usize) -> RegionSpec {
        let RegionEntry { id, start, owner, epoch } = self.regions[index].clone();
        let end = self.regions.get(index + 1).map(|next| next.start.clone());
        RegionSpec { id, range: KeyRange { start, end }, table: self.spec.clone(), owner, epoch }
    }

    pub fn regions(&self) -> impl Iterator<Item = RegionSpec> {
        (0..self.regions.len()).map(|index| self.spec_at(index))
    }

    pub fn region_of(&self, row: &[u8]) -> RegionSpec {
        self.spec_at(self.index_of(row))
    }

    /// The region that holds the start of the range, and those after it that have keys of it.
    pub fn regions_in(&self, range: &KeyRange) -> impl Iterator<Item = RegionSpec> {
        let first = self.index_of(&range.start);
        let later = self.regions[first + 1..].partition_point(|it| range.contains(&it.start));
        (first..=first + later).map(|index| self.spec_at(index))
    }

    fn index_of(&self, row: &[u8]) -> usize {
        self.regions.partition_point(|region| region.start <= *row).saturating_sub(1)
    }
}

impl Catalog {
    pub fn entries(&self) -> impl Iterator<Item = &RegionEntry> {
        self.tables.values().flat_map(TableEntry::entries)
    }

    /// The ids of the regions of all tables and snapshots.
    pub fn region_ids(&self) -> HashSet<RegionId> {
        self.entries().map(|region| region.id).chain(self.snapshot_region_ids()).collect()
    }

    /// Starts a check of the logs that this catalog's regions need, as [`LogCheck::new`] does.
    pub fn log_check<'a>(
        &self,
        disks: [&'a dyn Disk; 2],
        is_running: bool,
    ) -> Result<LogCheck<'a>> {
        let regions: Vec<_> = self.entries().map(|region| region.id).collect();
        LogCheck::new(disks, &regions, is_running)
    }

    /// The ids of the regions of all snapshots.
    pub fn snapshot_region_ids(&self) -> impl Iterator<Item = RegionId> {
        self.snapshot_tables().flat_map(TableEntry::entries).map(|region| region.id)
    }

    /// A region's table, and its index among that table's regions.
    fn find_region(&self, id: RegionId) -> Result<(&TableEntry, usize)> {
        let index = |table: &TableEntry| table.regions.iter().position(|region| region.id == id);
        let found = self.tables.values().find_map(|table| Some((table, index(table)?)));
        found.ok_or(Error::RegionNotFound(id))
    }

    pub fn region(&self, id: RegionId) -> Result<RegionSpec> {
        self.find_region(id).map(|(table, index)| table.spec_at(index))
    }

    /// Looks a region up, and fails if its table is disabled.
    pub fn serving_region(&self, id: RegionId) -> Result<RegionSpec> {
        let (table, index) = self.find_region(id)?;
        Ok(self.enabled_table(&table.spec.name)?.spec_at(index))
    }

    /// The regions in order of key, if they are neighbours in an enabled table.
    pub fn mergeable(&self, ids: &[RegionId]) -> Result<Vec<RegionSpec>> {
        let mut regions =
            ids.iter().map(|id| self.serving_region(*id)).collect::<Result<Vec<_>>>()?;
        regions.sort_by(|one, other| one.range.start.cmp(&other.range.start));
        if regions.len() < 2 {
            return Err(Error::Invalid("a merge takes two or more regions".into()));
        }
        for [one, other] in regions.array_windows() {
            let problem = if one.id == other.id {
                format!("region {} is named twice", one.id)
            } else if one.table.id != other.table.id {
                format!("regions {} and {} are of different tables", one.id, other.id)
            } else if one.range.end.as_ref() != Some(&other.range.start) {
                format!("regions {} and {} are not neighbours", one.id, other.id)
            } else {
                continue;
            };
            return Err(Error::Invalid(problem));
        }
        Ok(regions)
    }

    /// Replaces neighbouring regions with new ones that are divided at `keys`, and gives those. A
    /// split has one parent and one key, and a merge has several parents and no key.
    pub fn split_or_merge(
        &mut self,
        parents: &[RegionSpec],
        keys: &[Bytes],
        owner: ServerId,
    ) -> Result<Vec<RegionSpec>> {
        let (table, first) = self.find_region(parents[0].id)?;
        let (mut table, epoch) = (table.clone(), self.new_epoch(owner));
        let starts = [&parents[0].range.start].into_iter().chain(keys).cloned();
        let children = starts.map(|start| RegionEntry { id: self.new_id(), start, owner, epoch });
        Arc::make_mut(&mut table.regions).splice(first..first + parents.len(), children);
        let children = (first..=first + keys.len()).map(|index| table.spec_at(index)).collect();
        self.tables.insert(table.spec.name.clone(), table);
        Ok(children)
    }

    /// Gives regions new owners, and a new epoch.
    pub fn assign(&mut self, owners: &HashMap<RegionId, ServerId>) {
        let Some(&anyone) = owners.values().next() else { return };
        let epoch = self.new_epoch(anyone);
        for table in self.tables.values_mut() {
            if table.regions.iter().any(|region| owners.contains_key(&region.id)) {
                for region in Arc::make_mut(&mut table.regions) {
                    if let Some(&owner) = owners.get(&region.id) {
                        (region.owner, region.epoch) = (owner, epoch);
                    }
                }
            }
        }
    }

    fn new_epoch(&mut self, owner: ServerId) -> u64 {
        self.last_epoch += u64::from(owner != STANDALONE);
        self.last_epoch
    }
}
