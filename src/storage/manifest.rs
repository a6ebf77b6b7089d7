//! Which files make up a region, and how much of the log they replace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::catalog::{FamilyId, RegionId, RegionSpec};
use super::disk::{Disk, DiskExt};
use super::document::Series;
use super::file::{FileInfo, StoreFile};
use super::{Engine, format, layout};
use crate::model::{Result, Timestamp};

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    sequence: u64,
    timestamp_floor: Timestamp,
    last_file: u64,
    /// Newest first.
    files: BTreeMap<FamilyId, Vec<FileInfo>>,
}

/// The state of a region as of one flush, for all its families.
#[derive(Clone, Default)]
pub struct Checkpoint {
    /// The last log record that the files hold.
    pub sequence: u64,
    pub timestamp_floor: Timestamp,
    /// The encoded ledger.
    pub outcomes: Arc<[u8]>,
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
    pub checkpoint: Checkpoint,
    /// For each family of the table, newest first.
    pub files: Vec<Vec<Arc<StoreFile>>>,
    pub names: FileNames,
    /// Clones share it, so that a clone can be committed while the original takes more changes.
    series: Arc<Mutex<Series>>,
}

fn series(names: &[String], region: RegionId) -> Series {
    Series::among(names, layout::region_folder(region), layout::MANIFEST, &format::MANIFEST)
}

impl Manifest {
    /// Every region has a manifest before the catalog names it, so a missing one is damage.
    pub fn create(disk: &dyn Disk, region: RegionId) -> Result<()> {
        let names = disk.names(&layout::region_folder(region))?;
        series(&names, region).commit(disk, &Stored::default(), &[])
    }

    /// Opens a region's files, and deletes those of dropped families and those that an interrupted
    /// flush or compaction left.
    pub fn load(engine: &Engine, region: &RegionSpec) -> Result<Self> {
        let (disk, folder) = (&*engine.disk, layout::region_folder(region.id));
        let present = disk.names(&folder)?;
        let series = series(&present, region.id);
        let (mut stored, outcomes): (Stored, _) = series
            .read(disk)?
            .ok_or_else(|| format::damaged(&disk.describe(&folder), "its manifest is missing"))?;

        let mut files = Vec::new();
        for family in &region.table.families {
            let infos = stored.files.remove(&family.id).unwrap_or_default().into_iter();
            files.push(
                infos.map(|it| StoreFile::open(engine, it, family)).collect::<Result<Vec<_>>>()?,
            );
        }
        for name in &present {
            let Some(number) = layout::number_of(name, layout::STORE_FILE) else { continue };
            stored.last_file = stored.last_file.max(number);
            if !files.iter().flatten().any(|file| file.info.name == *name) {
                disk.discard(name);
            }
        }
        let Stored { sequence, timestamp_floor, last_file, .. } = stored;
        let checkpoint = Checkpoint { sequence, timestamp_floor, outcomes: outcomes.into() };
        let names = FileNames { folder, last: Arc::new(last_file.into()) };
        Ok(Self { checkpoint, files, names, series: Arc::new(series.into()) })
    }

    /// Puts the files of a flush on top, one or none for each family.
    pub fn add_flush(&mut self, checkpoint: Checkpoint, flushed: Vec<Option<Arc<StoreFile>>>) {
        self.checkpoint = checkpoint;
        for (files, new) in self.files.iter_mut().zip(flushed) {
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

    pub fn commit(&self, disk: &dyn Disk, region: &RegionSpec) -> Result<()> {
        let ids = region.table.families.iter().map(|family| family.id);
        let infos = self.files.iter().map(|files| files.iter().map(|it| it.info.clone()).collect());
        let stored = Stored {
            sequence: self.checkpoint.sequence,
            timestamp_floor: self.checkpoint.timestamp_floor,
            last_file: self.names.last.load(Ordering::Relaxed),
            files: ids.zip(infos).collect(),
        };
        self.series.lock().commit(disk, &stored, &self.checkpoint.outcomes)
    }
}
