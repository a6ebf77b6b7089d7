//! The difference between two versions of the catalog, as it is stored.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Access, Catalog, Namespaces, OverQuota, RegionEntry, Servers, Snapshot, TableEntry};
use crate::model::ids::RegionId;
use crate::model::spec::TableSpec;

/// The weight of one more object to fetch, whatever it holds.
const OBJECT_WEIGHT: usize = 16;

/// What differs from the version before. Applying it twice does no harm.
#[derive(Serialize, Deserialize)]
pub struct Delta {
    last_id: u64,
    last_epoch: u64,
    changes: Vec<String>,
    /// `None` is a table that was dropped.
    tables: BTreeMap<String, Option<TableDelta>>,
    /// `None` is a snapshot that was deleted.
    #[serde(default)]
    snapshots: BTreeMap<String, Option<Arc<Snapshot>>>,
    #[serde(default)]
    identity: u64,
    /// Each of the rest is stored whole if it has changed, and is otherwise `None`.
    namespaces: Option<Arc<Namespaces>>,
    servers: Option<Arc<Servers>>,
    access: Option<Arc<Access>>,
    overfull: Option<Arc<OverQuota>>,
}

#[derive(Serialize, Deserialize)]
struct TableDelta {
    spec: Arc<TableSpec>,
    enabled: bool,
    /// `None` is a region that is gone.
    regions: BTreeMap<RegionId, Option<RegionEntry>>,
}

impl TableDelta {
    fn between(old: Option<&TableEntry>, new: &TableEntry) -> Option<Self> {
        let is_same = |old: &TableEntry| {
            Arc::ptr_eq(&old.spec, &new.spec)
                && Arc::ptr_eq(&old.regions, &new.regions)
                && old.enabled == new.enabled
        };
        if old.is_some_and(is_same) {
            return None;
        }
        let (before, after) = (old.map_or(&[][..], |it| &it.regions), &new.regions[..]);
        let head = before.iter().zip(after).take_while(|(one, other)| one == other).count();
        let (before, after) = (&before[head..], &after[head..]);
        let ends = before.iter().rev().zip(after.iter().rev());
        let tail = ends.take_while(|(one, other)| one == other).count();
        let mut gone: HashMap<_, _> =
            before[..before.len() - tail].iter().map(|it| (it.id, it)).collect();
        let changed =
            after[..after.len() - tail].iter().filter(|it| gone.remove(&it.id) != Some(it));
        let mut regions: BTreeMap<_, _> = changed.map(|it| (it.id, Some(it.clone()))).collect();
        regions.extend(gone.into_keys().map(|id| (id, None)));
        Some(Self { spec: new.spec.clone(), enabled: new.enabled, regions })
    }

    fn apply(self, old: Option<TableEntry>) -> TableEntry {
        let old = old.iter().flat_map(|table| table.regions.iter());
        let mut regions: Vec<_> =
            old.filter(|region| !self.regions.contains_key(&region.id)).cloned().collect();
        regions.extend(self.regions.into_values().flatten());
        regions.sort_by(|one, other| one.start.cmp(&other.start));
        TableEntry { spec: self.spec, enabled: self.enabled, regions: Arc::new(regions) }
    }
}

impl Delta {
    pub fn between(old: &Catalog, new: &Catalog) -> Self {
        let dropped = old.tables.keys().filter(|name| !new.tables.contains_key(*name));
        let mut tables: BTreeMap<_, _> = dropped.map(|name| (name.clone(), None)).collect();
        for (name, table) in &new.tables {
            let delta = TableDelta::between(old.tables.get(name), table);
            tables.extend(delta.map(|delta| (name.clone(), Some(delta))));
        }
        let deleted = old.snapshots.keys().filter(|name| !new.snapshots.contains_key(*name));
        let mut snapshots: BTreeMap<_, _> = deleted.map(|name| (name.clone(), None)).collect();
        for (name, snapshot) in &new.snapshots {
            if !old.snapshots.get(name).is_some_and(|old| Arc::ptr_eq(old, snapshot)) {
                snapshots.insert(name.clone(), Some(snapshot.clone()));
            }
        }
        let changes = new.changes.iter().take_while(|id| Some(*id) != old.changes.front());
        Self {
            last_id: new.last_id,
            last_epoch: new.last_epoch,
            changes: changes.cloned().collect(),
            tables,
            snapshots,
            identity: new.identity,
            namespaces: (new.namespaces != old.namespaces).then(|| new.namespaces.clone()),
            servers: (new.servers != old.servers).then(|| new.servers.clone()),
            access: (new.access != old.access).then(|| new.access.clone()),
            overfull: (new.overfull != old.overfull).then(|| new.overfull.clone()),
        }
    }

    /// What this delta costs to read, in the unit of [`weight_of`].
    pub fn weight(&self) -> usize {
        let of_snapshots = self.snapshots.values().flatten().flat_map(|snapshot| &snapshot.tables);
        OBJECT_WEIGHT
            + weight_of(of_snapshots)
            + self.tables.values().flatten().map(|it| 1 + it.regions.len()).sum::<usize>()
    }

    pub fn apply(self, catalog: &mut Catalog) {
        (catalog.last_id, catalog.last_epoch) = (self.last_id, self.last_epoch);
        self.changes.into_iter().rev().for_each(|change| catalog.remember(change));
        for (name, delta) in self.tables {
            let old = catalog.tables.remove(&name);
            catalog.tables.extend(delta.map(|delta| (name, delta.apply(old))));
        }
        for (name, snapshot) in self.snapshots {
            catalog.snapshots.remove(&name);
            catalog.snapshots.extend(snapshot.map(|snapshot| (name, snapshot)));
        }
        catalog.identity = self.identity;
        catalog.namespaces = self.namespaces.unwrap_or_else(|| catalog.namespaces.clone());
        catalog.servers = self.servers.unwrap_or_else(|| catalog.servers.clone());
        catalog.access = self.access.unwrap_or_else(|| catalog.access.clone());
        catalog.overfull = self.overfull.unwrap_or_else(|| catalog.overfull.clone());
    }
}

/// What tables cost to read from a stored catalog: 1 for each, and 1 for each region.
pub fn weight_of<'a>(tables: impl Iterator<Item = &'a TableEntry>) -> usize {
    tables.map(|table| 1 + table.regions.len()).sum()
}
