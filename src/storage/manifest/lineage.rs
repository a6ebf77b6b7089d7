//! The first manifest of a region. That of a half or a union refers to the files of its parents,
//! each clipped to the keys that came by way of that parent, and copies none.

use super::{Found, Stored};
use crate::model::ids::{RegionId, STANDALONE};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::storage::disk::document::Document;
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::file::FileInfo;
use crate::storage::write::ledger::Ledger;

/// What new regions start from.
pub struct Birth(Vec<Found>);

impl Birth {
    /// Of regions that are released, and stay so. With none, the new regions are empty.
    pub fn from(disk: &dyn Disk, parents: &[RegionId]) -> Result<Self> {
        let read = |&parent: &RegionId| match Found::read(disk, parent)? {
            found if found.stored.logs.is_empty() => Ok(found),
            _ => Err(Error::Busy(format!("region {parent} is still being written"))),
        };
        overlapped(disk, parents, read).into_iter().collect::<Result<_>>().map(Self)
    }

    /// Writes the manifest in the name of the region's first owner. False if the id has been used
    /// by a change that was never committed.
    pub fn beget(&self, disk: &dyn Disk, region: &RegionSpec) -> Result<bool> {
        let logs = (region.owner != STANDALONE).then_some(region.owner).into_iter().collect();
        let (mut stored, mut ledger) = (Stored { logs, ..Stored::default() }, Ledger::default());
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

/// The size of a region that is not open.
pub fn stored_bytes(disk: &dyn Disk, region: RegionId) -> Result<u64> {
    Ok(Found::read(disk, region)?.stored.files.values().flatten().map(FileInfo::share).sum())
}
