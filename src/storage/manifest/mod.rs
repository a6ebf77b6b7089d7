//! A region's manifest, which says which store files make up the region, and which logs hold the
//! rest.
//!
//! A flush, compaction or bulk load takes effect when a new manifest is committed. A store file
//! that no manifest names is garbage. The manifests of a region are a [`Series`] in its folder.

mod claim;
mod lineage;
mod listing;
mod loads;
pub mod repair;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use lineage::{ParentManifests, stored_bytes};
pub use listing::{Inheritance, Listing};
pub use loads::{LoadId, Loads, Stretch};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::Engine;
use super::disk::document::{Committer, Document, Series};
use super::disk::parallel::overlapped;
use super::disk::{Disk, format, layout};
use super::file::{FileInfo, StoreFile, open_or_stand_in};
use super::log::Seals;
use crate::model::ids::{FamilyId, RegionId, ServerId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result, Timestamp};
use crate::runtime::{random, threads};

/// The number of a file begins with its writer's epoch, so that an owner that has been replaced
/// can neither overwrite nor delete a file of its successor.
const FILES_PER_EPOCH: u64 = 10_000_000_000;
const MISSING: &str = "its manifest is missing";

/// The JSON of a manifest.
#[derive(Clone, Default, Serialize, Deserialize)]
struct StoredManifest {
    sequence: u64,
    timestamp_floor: Timestamp,
    last_file: u64,
    #[serde(default)]
    logs: Vec<ServerId>,
    /// Each family's files, newest first.
    files: BTreeMap<FamilyId, Vec<FileInfo>>,
    #[serde(default, skip_serializing_if = "Loads::is_empty")]
    loads: Loads,
    /// Set by a repair: the region opens without the records that its logs have lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    accepts_loss: bool,
}

/// The newest manifest of a region, and the names in its folder.
struct NewestManifest {
    series: Series,
    document: Document,
    stored: StoredManifest,
    present: Vec<String>,
}

impl NewestManifest {
    /// Every region has a manifest before the catalog names it, so a missing one is damage. But the
    /// reader's catalog may be old, so that alert is left to [`alert_if_missing`].
    fn read(disk: &dyn Disk, region: RegionId) -> Result<Self> {
        let folder = layout::region_folder(region);
        let (series, present) =
            Series::list(disk, folder.clone(), layout::MANIFEST, &format::MANIFEST)?;
        let missing = || Error::Damaged { file: disk.describe(&folder), detail: MISSING.into() };
        let document = series.read(disk, series.newest().ok_or_else(missing)?)?;
        Ok(Self { series, stored: document.parse()?, document, present })
    }
}

/// Raises the alert if this error is that a region has no manifest. `check_current` must fail if the
/// region may have been split, merged or dropped without the caller's knowledge, and its error is
/// then returned instead.
pub fn alert_if_missing(error: Error, check_current: impl FnOnce() -> Result<()>) -> Error {
    match error {
        Error::Damaged { file, detail } if detail == MISSING => {
            check_current().err().unwrap_or_else(|| format::damaged(&file, detail))
        }
        error => error,
    }
}

/// The state of a region as of one flush, for all its families.
#[derive(Clone, Default)]
pub struct FlushPoint {
    /// The last log record that the files hold.
    pub sequence: u64,
    pub timestamp_floor: Timestamp,
    /// The region's encoded ledger, which has the outcomes of recent writes for their retries.
    pub outcomes: Arc<[u8]>,
    /// The logs on shared storage that may hold later records, oldest first. A region that names
    /// none is *released*: another server can open it without sealing anybody's log.
    pub logs: Vec<ServerId>,
}

/// Gives each new file of a region its name.
#[derive(Clone)]
pub struct FileNames {
    folder: String,
    last: Arc<AtomicU64>,
}

impl FileNames {
    pub fn fresh(&self) -> String {
        let number = self.last.fetch_add(1, Ordering::Relaxed) + 1;
        layout::numbered(&self.folder, number, layout::STORE_FILE)
    }
}

#[derive(Clone)]
pub struct Manifest {
    pub flush_point: FlushPoint,
    /// For each family of the table, newest first.
    pub files: Vec<Vec<Arc<StoreFile>>>,
    pub names: FileNames,
    pub loads: Loads,
    /// Whether the stored manifest refers to files of other regions that this one does not need.
    /// They cannot be deleted until it commits again.
    pub has_idle_references: bool,
    /// Whether a repair has let the region open without the records that its logs have lost.
    pub accepts_loss: bool,
    /// Whether earlier manifests were there when the region opened.
    has_predecessors: bool,
    /// Clones share the series, so that a clone can be committed while the original takes more
    /// changes. The lock is held across calls to storage, so it is one that a simulated thread can
    /// wait for.
    series: Arc<Mutex<Series>>,
}

impl Manifest {
    /// Makes a region this server's and opens its files. Deletes those of dropped families, and
    /// those that an interrupted flush or compaction left.
    pub fn claim_and_open(
        engine: &Engine,
        region: &RegionSpec,
        is_first_attempt: bool,
        seals: &Seals,
    ) -> Result<Self> {
        let disk = &*engine.disk;
        let newest = match disk.settings().has_other_writers {
            true => claim::claim(engine, region, is_first_attempt, seals),
            false => NewestManifest::read(disk, region.id),
        };
        let NewestManifest { series, document, mut stored, present } =
            newest.map_err(|error| alert_if_missing(error, || engine.lease.check()))?;
        let (mut files, mut has_idle_references) = (Vec::new(), false);
        for family in &region.table.families {
            let infos = stored.files.remove(&family.id).unwrap_or_default();
            let opened = overlapped(disk, infos, |info| open_or_stand_in(engine, info, family));
            let mut opened = opened.into_iter().collect::<Result<Vec<_>>>()?;
            has_idle_references |= opened.extract_if(.., |it| it.info.share() == 0).count() > 0;
            files.push(opened);
        }
        has_idle_references |= stored.files.values().flatten().any(|it| it.range.is_some());

        let numbers = present.iter().filter_map(|name| layout::number_of(name, layout::STORE_FILE));
        // A root that is restored from a copy uses its epochs again. A cache knows files by name,
        // so a new file must not get the name of one that was cached before.
        let random_offset = if disk.settings().may_be_cached {
            random::rng().u64(..FILES_PER_EPOCH / 2)
        } else {
            0
        };
        let least = stored.last_file.max(region.epoch * FILES_PER_EPOCH + random_offset);
        let last = Arc::new(numbers.fold(least, u64::max).into());
        let StoredManifest { sequence, timestamp_floor, logs, loads, accepts_loss, .. } = stored;
        let outcomes = document.attached.into();
        let manifest = Self {
            flush_point: FlushPoint { sequence, timestamp_floor, outcomes, logs },
            files,
            names: FileNames { folder: layout::region_folder(region.id), last },
            loads,
            has_idle_references,
            accepts_loss,
            has_predecessors: series.count() > 1,
            series: Arc::new(series.into()),
        };
        manifest.delete_orphans(engine, present, region.epoch + 1);
        Ok(manifest)
    }

    /// Deletes the store files among `names` that this manifest does not have, if they were written
    /// before this epoch.
    fn delete_orphans(&self, engine: &Engine, mut names: Vec<String>, epoch: u64) {
        names.retain(|name| {
            layout::number_of(name, layout::STORE_FILE)
                .is_some_and(|it| it / FILES_PER_EPOCH < epoch)
                && !self.files.iter().flatten().any(|file| file.info.name == *name)
        });
        engine.open_files.retire(&*engine.disk, names);
    }

    /// Gives, once, the work of deleting the manifests before the one that opened the region. They
    /// do not name this server's log. If the newest were lost, one of them would take its place,
    /// and this server's writes would vanish unnoticed.
    pub fn take_pruning(&mut self) -> Option<impl FnOnce(&dyn Disk) + Send + use<>> {
        let series = std::mem::take(&mut self.has_predecessors).then(|| self.series.clone())?;
        Some(move |disk: &dyn Disk| threads::block_on(series.lock()).prune(disk))
    }

    /// The logs of earlier owners that this manifest names.
    pub fn inherited_logs(&self, engine: &Engine) -> Vec<ServerId> {
        self.flush_point.logs.iter().copied().filter(|log| *log != engine.server).collect()
    }

    /// Puts the files of a flush on top, one or none for each family.
    pub fn add_flush(&mut self, flush_point: FlushPoint, flushed: Vec<Option<Arc<StoreFile>>>) {
        self.flush_point = flush_point;
        self.put_on_top(flushed);
    }

    /// Puts the files of a bulk load on top. The region must have nothing unflushed.
    pub fn add_load(&mut self, loaded: Vec<Option<Arc<StoreFile>>>, timestamp_floor: Timestamp) {
        self.flush_point.timestamp_floor = timestamp_floor;
        self.put_on_top(loaded);
    }

    fn put_on_top(&mut self, newest: Vec<Option<Arc<StoreFile>>>) {
        for (files, new) in self.files.iter_mut().zip(newest) {
            files.splice(..0, new);
        }
    }

    /// Puts the output of a compaction where its inputs were.
    pub fn replace(
        &mut self,
        family: usize,
        inputs: &[Arc<StoreFile>],
        output: Option<Arc<StoreFile>>,
    ) {
        let files = &mut self.files[family];
        let start = files.iter().position(|file| Arc::ptr_eq(file, &inputs[0]));
        let start = start.expect("only one compaction at a time has a file as input");
        files.splice(start..start + inputs.len(), output);
    }

    /// Stores this as the region's newest manifest. Fails with `Superseded` if another server has
    /// claimed the region.
    pub fn commit(&self, engine: &Engine, region: &RegionSpec) -> Result<()> {
        let ids = region.table.families.iter().map(|family| family.id);
        let infos = self.files.iter().map(|files| files.iter().map(|it| it.info.clone()).collect());
        let FlushPoint { sequence, timestamp_floor, ref outcomes, ref logs } = self.flush_point;
        let stored = StoredManifest {
            sequence,
            timestamp_floor,
            last_file: self.names.last.load(Ordering::Relaxed),
            logs: logs.clone(),
            files: ids.zip(infos).collect(),
            loads: self.loads.clone(),
            accepts_loss: self.accepts_loss,
        };
        let mut series = threads::block_on(self.series.lock());
        let seen = series.append(
            &*engine.disk,
            Committer { id: region.epoch, lease: &engine.lease },
            &stored,
            outcomes,
        )?;
        series.prune(&*engine.disk);
        if self.has_idle_references {
            engine.open_files.note_return();
        }
        // An earlier owner may have finished an upload since the region was opened.
        self.delete_orphans(engine, seen, region.epoch);
        Ok(())
    }
}
