//! A manifest as it is read from outside its region, without opening any file: for a snapshot, a
//! backup, a check or the collection of garbage.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{NewestManifest, StoredManifest};
use crate::model::ids::{FamilyId, RegionId, STANDALONE, ServerId};
use crate::model::spec::{RegionSpec, TableSpec};
use crate::model::{Error, Result, Timestamp};
use crate::storage::disk::document::{Document, read_beside_writer};
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::file::FileInfo;
use crate::storage::read::Retention;

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Listing {
    stored: StoredManifest,
    #[serde(skip)]
    outcomes: Vec<u8>,
}

/// Where new regions get their files, each from one region with the same keys.
#[derive(Default)]
pub struct Inheritance {
    /// By the id of the new region.
    pub sources: HashMap<RegionId, RegionId>,
    /// The id that each family of the sources has now.
    pub families: HashMap<FamilyId, FamilyId>,
    /// Whether the new regions belong to another table than their sources. No retry of a write can
    /// reach them then, so they need no outcomes.
    pub is_clone: bool,
    /// The regions that the new ones replace. The new regions' timestamps must not fall behind
    /// theirs.
    pub replaced: Vec<RegionId>,
    /// The name of a damaged file that the new regions leave out, and a file with what could be
    /// saved of it.
    pub set_aside: Option<(String, Option<FileInfo>)>,
    /// The retention settings until now of the families that are being altered.
    pub former_retention: HashMap<FamilyId, Retention>,
}

impl Listing {
    pub fn read(disk: &dyn Disk, region: RegionId) -> Result<Self> {
        let found = read_beside_writer(|| NewestManifest::read(disk, region))?;
        Ok(Self { stored: found.stored, outcomes: found.document.attached })
    }

    /// The greatest timestamp that these regions have given out. A damaged manifest is passed over,
    /// since restoring a snapshot is the way to be rid of it.
    pub fn timestamp_floor(disk: &dyn Disk, regions: &[RegionId]) -> Result<Timestamp> {
        let read = |&region: &RegionId| match Self::read(disk, region) {
            Err(Error::Damaged { .. }) => Ok(0),
            listing => listing.map(|it| it.stored.timestamp_floor),
        };
        let floors = overlapped(disk, regions, read);
        floors.into_iter().try_fold(0, |greatest, floor| Ok(floor?.max(greatest)))
    }

    /// Leaves out the files of families that the table no longer has.
    pub fn of_table(mut self, table: &TableSpec) -> Self {
        self.stored.files.retain(|family, _| table.family_by_id(*family).is_some());
        self
    }

    pub fn sequence(&self) -> u64 {
        self.stored.sequence
    }

    pub fn logs(&self) -> &[ServerId] {
        &self.stored.logs
    }

    pub fn files(&self) -> impl Iterator<Item = (FamilyId, &FileInfo)> {
        self.stored.files.iter().flat_map(|(id, files)| files.iter().map(|file| (*id, file)))
    }

    /// The files that this region refers to in other regions' folders. A region gets such
    /// references only when it is created, and never gains one later.
    pub fn borrowed_by(&self, region: RegionId) -> HashSet<String> {
        let names = self.files().map(|(_, file)| file.name.clone());
        names.filter(|name| layout::region_of(name) != Some(region)).collect()
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut FileInfo> {
        self.stored.files.values_mut().flatten()
    }

    /// Writes the first manifest of a new region, which takes over the files of this released one.
    /// False if the new region's id has been used by a change that was never committed.
    pub fn write_successor(
        mut self,
        disk: &dyn Disk,
        new_region: &RegionSpec,
        inheritance: &Inheritance,
        timestamp_floor: Timestamp,
    ) -> Result<bool> {
        if !self.stored.logs.is_empty() {
            let source = inheritance.sources[&new_region.id];
            return Err(Error::Busy(format!("region {source} is still being written")));
        }
        let borrow = |file: FileInfo| match file.range {
            Some(_) => file,
            None => FileInfo {
                range: Some(new_region.range.clone()),
                bytes_in_range: Some(file.bytes),
                is_whole: true,
                ..file
            },
        };
        let substitute = |file: FileInfo| match &inheritance.set_aside {
            Some((name, saved)) if *name == file.name => {
                Some(FileInfo { range: file.range, is_whole: file.is_whole, ..saved.clone()? })
            }
            _ => Some(file),
        };
        let stored = &mut self.stored;
        for (family, files) in std::mem::take(&mut stored.files) {
            let mut files: Vec<_> = files.into_iter().map(borrow).filter_map(substitute).collect();
            let former = inheritance.former_retention.get(&family);
            files.iter_mut().for_each(|file| file.former_retention.extend(former));
            stored.files.extend(inheritance.families.get(&family).map(|id| (*id, files)));
        }
        stored.loads.renumber(&inheritance.families);
        (stored.sequence, stored.last_file, stored.accepts_loss) = (0, 0, false);
        stored.timestamp_floor = stored.timestamp_floor.max(timestamp_floor);
        stored.logs.extend((new_region.owner != STANDALONE).then_some(new_region.owner));
        if inheritance.is_clone {
            self.outcomes.clear();
        }
        self.store(disk, new_region.id, new_region.epoch)
    }

    /// Stores this as the first manifest of a region. False if the region already has a different
    /// one.
    pub fn store(&self, disk: &dyn Disk, region: RegionId, epoch: u64) -> Result<bool> {
        let bytes = Document::encode(&format::MANIFEST, epoch, &self.stored, &self.outcomes);
        let name = layout::numbered(&layout::region_folder(region), 1, layout::MANIFEST);
        Ok(disk.create_if_absent(&name, bytes.clone())?
            || disk.read_if_present(&name)? == Some(bytes))
    }
}
