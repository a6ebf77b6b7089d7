//! The catalog in storage: a checkpoint and the deltas after it, all by one master.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::quotas::Overfull;
use super::{Access, Catalog, Namespaces, RegionEntry, Servers, Snapshot, TableEntry};
use crate::model::ids::{RegionId, ServerId};
use crate::model::spec::TableSpec;
use crate::model::{Error, Result};
use crate::runtime::lease::Lease;
use crate::storage::Engine;
use crate::storage::disk::document::{Document, Series, Writer};
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::log::watermark;

/// What is attached to a delta, and not to a checkpoint.
const DELTA: &[u8] = b"delta";
const MOST_DELTAS: usize = 128;
/// What an object costs to read, in regions of a checkpoint.
const OBJECT_WEIGHT: usize = 16;

/// What differs from the version before. Applying it twice does no harm.
#[derive(Serialize, Deserialize)]
struct Delta {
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
    namespaces: Option<Arc<Namespaces>>,
    servers: Option<Arc<Servers>>,
    access: Option<Arc<Access>>,
    overfull: Option<Arc<Overfull>>,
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
    fn between(old: &Catalog, new: &Catalog) -> Self {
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

    fn weight(&self) -> usize {
        let frozen = self.snapshots.values().flatten().flat_map(|snapshot| &snapshot.tables);
        OBJECT_WEIGHT
            + weight_of(frozen)
            + self.tables.values().flatten().map(|it| 1 + it.regions.len()).sum::<usize>()
    }

    fn apply(self, catalog: &mut Catalog) {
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

fn weight_of<'a>(tables: impl Iterator<Item = &'a TableEntry>) -> usize {
    tables.map(|table| 1 + table.regions.len()).sum()
}

/// A master's hold on the stored catalog.
pub struct History {
    series: Series,
    master: ServerId,
    lease: Arc<Lease>,
    /// That of the deltas since the last checkpoint. `None` if the next must be a checkpoint.
    weight: Option<usize>,
}

pub(super) fn series(names: &[String]) -> Series {
    Series::among(names, layout::CATALOG_FOLDER.into(), layout::CATALOG, &format::CATALOG)
}

/// Reads back from a version to a checkpoint, or to a version that is known already.
pub(super) fn read_version(
    disk: &dyn Disk,
    version: u64,
    mut master: Option<ServerId>,
    known: Option<&Catalog>,
    read: impl Fn(u64) -> Result<Document> + Sync,
) -> Result<Catalog> {
    let (series, mut deltas, mut next) = (series(&[]), Vec::<Delta>::new(), version);
    let known = known.filter(|it| Some(it.master) == master && it.version <= version);
    let stop = known.map_or(0, |it| it.version);
    let mut catalog = 'base: loop {
        if next == stop {
            let lost = || format::damaged(&disk.describe(&series.name(1)), "it is no checkpoint");
            break known.cloned().ok_or_else(lost)?;
        }
        let width = if disk.settings().calls_at_once > 1 { 1 + 4 * deltas.len() } else { 1 };
        for document in overlapped(disk, (stop + 1..=next).rev().take(width), &read) {
            let document = document?;
            // A master that was deposed can still create an object whose number has been freed.
            if *master.get_or_insert(document.writer) != document.writer {
                return Err(Error::Superseded("the catalog has changed hands".into()));
            }
            if document.attached != DELTA {
                break 'base document.parse::<Catalog>()?;
            }
            deltas.push(document.parse()?);
            next -= 1;
        }
    };
    deltas.into_iter().rev().for_each(|delta| delta.apply(&mut catalog));
    Ok(Catalog { version, master: master.unwrap_or_default(), ..catalog })
}

impl Catalog {
    /// The version that a master has announced.
    pub fn follow(&self, disk: &dyn Disk, master: ServerId, version: u64) -> Result<Self> {
        read_version(disk, version, Some(master), Some(self), |it| series(&[]).read(disk, it))
    }

    /// The newest version in storage, or an empty catalog in a root that holds no data.
    pub fn read(disk: &dyn Disk) -> Result<Self> {
        History::read(disk).map(|(catalog, _)| catalog)
    }
}

impl History {
    fn read(disk: &dyn Disk) -> Result<(Catalog, Series)> {
        // Before the listing, so that a running master can only have added to what is expected.
        let obeyed = watermark::newest_catalog(disk)?;
        let (series, names) =
            Series::list(disk, layout::CATALOG_FOLDER.into(), layout::CATALOG, &format::CATALOG)?;
        if series.newest().unwrap_or(0) < obeyed {
            // One listing can miss an object that is being replaced.
            return Err(match self::series(&disk.names(layout::CATALOG_FOLDER)?).newest() {
                Some(newest) if newest >= obeyed => Error::Superseded("the catalog changed".into()),
                _ => format::damaged(&disk.describe(&series.name(obeyed)), "it is missing"),
            });
        } else if let Some(newest) = series.newest() {
            let catalog = read_version(disk, newest, None, None, |it| series.read(disk, it))?;
            return Ok((catalog, series));
        }
        if names.iter().any(|name| name == layout::RESTORE_MARK) {
            let root = disk.describe("");
            return Err(Error::Invalid(format!(
                "the restore to {root} has not finished; run minke restore again"
            )));
        }
        // With an empty catalog, every region here would be taken for garbage.
        let regions = disk.names(layout::REGIONS_FOLDER)?;
        if regions.iter().any(|name| layout::region_of(name).is_some()) {
            let folder = disk.describe(layout::CATALOG_FOLDER);
            return Err(format::damaged(&folder, "it holds no catalog, although regions exist"));
        }
        Ok((Catalog::default(), series))
    }

    /// Reads the catalog and, on shared storage, adds a version that fences every earlier master.
    /// The lease is checked between the two, so a master that was paused fences no successor.
    pub fn claim(disk: &dyn Disk, master: ServerId, lease: Arc<Lease>) -> Result<(Catalog, Self)> {
        let (mut catalog, series) = Self::read(disk)?;
        lease.check()?;
        let mut history = Self { series, master, lease, weight: None };
        if disk.settings().has_other_writers || catalog.version == 0 {
            history.commit(disk, &Catalog::default(), &mut catalog)?;
        }
        Ok((catalog, history))
    }

    /// Stores `new` and gives it its version. `old` is the last that was committed. After an error
    /// either may be the newest in storage, until a later commit succeeds.
    pub fn commit(&mut self, disk: &dyn Disk, old: &Catalog, new: &mut Catalog) -> Result<()> {
        let writer = Writer { id: self.master, lease: &self.lease };
        let whole = weight_of(new.tables.values().chain(new.frozen_tables()));
        let weight = self.weight.take().filter(|_| self.series.count() <= MOST_DELTAS);
        let delta = weight.map(|weight| (weight, Delta::between(old, new)));
        match delta.map(|(weight, it)| (weight + it.weight(), it)).filter(|it| it.0 < whole) {
            Some((weight, delta)) => {
                self.series.append(disk, writer, &delta, DELTA)?;
                self.weight = Some(weight);
            }
            None => {
                self.series.append(disk, writer, new, &[])?;
                self.series.prune(disk);
                self.weight = Some(0);
            }
        }
        (new.version, new.master) = (self.series.newest().unwrap_or_default(), self.master);
        Ok(())
    }
}

/// Fails with `Superseded` if another master has claimed the catalog since this version.
pub fn check_held(Engine { disk, lease, .. }: &Engine, catalog: &Catalog) -> Result<()> {
    let disk = &**disk;
    let (folder, name) = (layout::CATALOG_FOLDER, series(&[]).name(catalog.version));
    let later = series(&disk.list_after(folder, &name).map_err(|e| disk.failure(folder, &e))?);
    match later.newest().map(|newest| later.read(disk, newest)).transpose()? {
        Some(newest) if newest.writer != catalog.master => {
            Err(Error::Superseded("another master has claimed the catalog".into()))
        }
        _ => lease.check(),
    }
}
