//! Writes the first manifest of a new region. After a split or merge it refers to the files of the
//! parents, and copies none. Each reference is clipped to the keys that the new region takes from
//! that parent.

use super::{NewestManifest, StoredManifest};
use crate::model::ids::{RegionId, STANDALONE};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::storage::disk::document::Document;
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::file::FileInfo;
use crate::storage::write::ledger::Ledger;

/// The last manifests of the parents of a split or merge.
pub struct ParentManifests(Vec<NewestManifest>);

impl ParentManifests {
    /// Reads the parents, which must be released and stay so. Without any, new regions are empty.
    pub fn read(disk: &dyn Disk, parents: &[RegionId]) -> Result<Self> {
        let read = |&parent: &RegionId| match NewestManifest::read(disk, parent)? {
            found if found.stored.logs.is_empty() => Ok(found),
            _ => Err(Error::Busy(format!("region {parent} is still being written"))),
        };
        overlapped(disk, parents, read).into_iter().collect::<Result<_>>().map(Self)
    }

    /// Writes a region's first manifest, with the epoch and the log of its first owner. Gives false
    /// if a change that was never committed has used the region's id.
    pub fn write_child(&self, disk: &dyn Disk, region: &RegionSpec) -> Result<bool> {
        let logs = (region.owner != STANDALONE).then_some(region.owner).into_iter().collect();
        let (mut stored, mut ledger) =
            (StoredManifest { logs, ..StoredManifest::default() }, Ledger::default());
        for parent in &self.0 {
            stored.timestamp_floor = stored.timestamp_floor.max(parent.stored.timestamp_floor);
            stored.loads.inherit(&parent.stored.loads, &region.range);
            ledger.absorb(&parent.document.attached).ok_or_else(|| {
                let name = parent.series.name(parent.series.newest().unwrap_or_default());
                format::damaged(&disk.describe(&name), "its outcomes are unreadable")
            })?;
            // Parents share no key, so the order between their files does not matter.
            for (family, files) in &parent.stored.files {
                let clipped = files.iter().filter_map(|file| {
                    let range = file.range.as_ref().unwrap_or(&region.range);
                    let range = Some(range.intersect(&region.range)).filter(|it| !it.is_empty())?;
                    let (range, is_whole) = (Some(range), false);
                    Some(FileInfo { range, bytes_in_range: None, is_whole, ..file.clone() })
                });
                stored.files.entry(*family).or_default().extend(clipped);
            }
        }
        let outcomes = ledger.encode_range(&region.range);
        let bytes = Document::encode(&format::MANIFEST, region.epoch, &stored, &outcomes);
        let name = layout::numbered(&layout::region_folder(region.id), 1, layout::MANIFEST);
        Ok(disk.create_if_absent(&name, bytes.clone())?
            || disk.read_if_present(&name)? == Some(bytes))
    }
}

/// The bytes of a closed region's files, according to its manifest.
pub fn stored_bytes(disk: &dyn Disk, region: RegionId) -> Result<u64> {
    Ok(NewestManifest::read(disk, region)?
        .stored
        .files
        .values()
        .flatten()
        .map(FileInfo::share)
        .sum())
}
