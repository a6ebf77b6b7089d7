//! The server's file work in restoring one table from a backup into a running database.
//!
//! The store files are copied as they are, so the table has every version, tombstone and TTL. A
//! client sends each in parts, which wait in storage until they are joined, so any node can take
//! any request.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Catalog, Snapshot};
use crate::model::ids::RegionId;
use crate::model::limits::{self, FILE_PART};
use crate::model::{Error, Result};
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, layout};
use crate::storage::file::FileInfo;
use crate::storage::file::checked_copy::CheckedCopy;
use crate::storage::manifest::Listing;

/// A table and its indexes as a backup has them, without the content of their files.
#[derive(Serialize, Deserialize)]
pub struct TableImage {
    pub snapshot: Snapshot,
    pub manifests: BTreeMap<RegionId, Listing>,
}

impl TableImage {
    /// Lists each store file once. Requests name a file by its index in this list.
    pub fn files(&self) -> Vec<&FileInfo> {
        let files = self.manifests.values().flat_map(Listing::files);
        let files: BTreeMap<_, _> = files.map(|(_, info)| (&info.name, info)).collect();
        files.into_values().collect()
    }

    /// The manifests under the regions' new ids, with the names that the files get in `folder`.
    /// `ids` are pairs of old and new.
    pub fn manifests_in(
        mut self,
        folder: RestoreFolder,
        ids: Vec<(RegionId, RegionId)>,
    ) -> Result<HashMap<RegionId, Listing>> {
        let rename = |(file, info): (u32, &FileInfo)| (info.name.clone(), folder.file(file));
        let names: HashMap<_, _> = (0..).zip(self.files()).map(rename).collect();
        let moved = |(old, new)| {
            let lacking = || Error::Invalid(format!("the backup lacks region {old}"));
            let manifest = self.manifests.remove(&old).filter(|it| it.logs().is_empty());
            let mut manifest = manifest.ok_or_else(lacking)?;
            manifest.files_mut().for_each(|info| info.name = names[&info.name].clone());
            Ok((new, manifest))
        };
        ids.into_iter().map(moved).collect()
    }
}

/// The folder that takes the files of one restore.
#[derive(Clone, Copy)]
pub struct RestoreFolder {
    region: RegionId,
    pin: u64,
}

impl RestoreFolder {
    /// The folder of the restore's region with the lowest id, since the garbage collector counts on
    /// regions referring only to folders with lower ids.
    pub fn of(catalog: &Catalog, pin: u64) -> Result<Self> {
        Ok(Self { region: catalog.restoring(pin)?.tables[0].entries()[0].id, pin })
    }

    /// The name of a store file. Numbers start at random, since caches go by name and a root that
    /// is a copy of another uses the same region ids.
    fn file(self, file: u32) -> String {
        let number = u64::from(self.pin as u32) + u64::from(file);
        layout::numbered(&layout::region_folder(self.region), number, layout::STORE_FILE)
    }

    /// The name of a part. A part that is left behind is collected with the rest of the folder.
    fn part(self, file: u32, part: u32) -> String {
        let number = u64::from(file) << 32 | u64::from(part);
        layout::numbered(&layout::region_folder(self.region), number, layout::PART)
    }

    pub fn add_part(self, disk: &dyn Disk, file: u32, part: u32, bytes: Vec<u8>) -> Result<()> {
        limits::check_size("a part of a file", bytes.len(), FILE_PART)?;
        disk.create_if_absent(&self.part(file, part), bytes).map(drop)
    }

    /// Makes a store file of its parts, if they have this digest.
    pub fn join(self, disk: &dyn Disk, file: u32, parts: u32, digest: String) -> Result<()> {
        let (name, info) =
            (self.file(file), FileInfo { digest: Some(digest), ..Default::default() });
        let read = |part| {
            let lacking = || Error::Invalid(format!("part {part} of {name} has not been sent"));
            disk.read_if_present(&self.part(file, part))?.ok_or_else(lacking)
        };
        let origin = format!("the upload of {}", disk.describe(&name));
        match CheckedCopy::write((0..parts).map(read), (&info, &origin), (disk, &name)) {
            // An earlier attempt has joined the parts, and deleted them.
            Err(Error::Invalid(_)) if disk.open(&name).is_ok() => return Ok(()),
            copy => copy?.finish()?,
        }
        disk.discard_all(&Vec::from_iter((0..parts).map(|part| self.part(file, part))));
        Ok(())
    }

    /// Fails unless every file that the snapshot's manifests name has arrived.
    pub fn check_complete(self, disk: &dyn Disk, snapshot: &Snapshot) -> Result<()> {
        let present = HashSet::<_>::from_iter(disk.names(&layout::region_folder(self.region))?);
        let regions = snapshot.tables.iter().flat_map(|table| table.entries());
        for manifest in overlapped(disk, regions, |region| Listing::read(disk, region.id)) {
            if let Some((_, lacking)) = manifest?.files().find(|it| !present.contains(&it.1.name)) {
                return Err(Error::Invalid(format!("{} has not been sent", lacking.name)));
            }
        }
        Ok(())
    }
}
