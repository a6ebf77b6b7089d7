//! Finds the files of regions that no longer exist, and that no region of a table or of a snapshot
//! has inherited.
//!
//! A region deletes its own files. What it leaves when it splits, merges or is dropped is deleted
//! from here. A new region has its manifest before the catalog drops its parents, and from then on
//! refers to ever fewer files of others, so an old reading of a manifest errs on the safe side. A
//! clone refers only to files that its snapshot did when the clone was committed.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Catalog, TableEntry};
use crate::model::Result;
use crate::model::ids::RegionId;
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::manifest::Listing;

/// Of a listing of all regions, the names in each folder that a later catalog does not have.
///
/// A region gets no data until the catalog has it, so data under an id that the catalog has yet to
/// give out shows that it is not the newest.
pub fn unknown_folders(
    disk: &dyn Disk,
    names: Vec<String>,
    catalog: &Catalog,
) -> Result<BTreeMap<RegionId, Vec<String>>> {
    let (known, mut folders) = (catalog.region_ids(), BTreeMap::<_, Vec<_>>::new());
    for name in names {
        let Some(region) = folder_of(&name).filter(|it| !known.contains(it)) else {
            continue;
        };
        if region > catalog.last_id && is_store_file(&name) {
            let detail = format!("it is older than {}", disk.describe(&name));
            return Err(format::damaged(&disk.describe(layout::CATALOG_FOLDER), detail));
        }
        folders.entry(region).or_default().push(name);
    }
    Ok(folders)
}

/// The region of a manifest or store file, or of a part that the restore of a table has left.
fn folder_of(name: &str) -> Option<RegionId> {
    let of_part =
        || layout::number_of(name, layout::PART).and(name.split('/').nth(1)?.parse().ok());
    layout::region_of(name).or_else(of_part)
}

fn is_store_file(name: &str) -> bool {
    layout::number_of(name, layout::STORE_FILE).is_some()
}

/// Among those with a store file.
fn oldest_folder(names: &[String]) -> Option<RegionId> {
    names.iter().filter(|name| is_store_file(name)).filter_map(|it| layout::region_of(it)).min()
}

#[derive(Default)]
pub struct Garbage {
    /// What is left in the folders of regions that are gone. `None` until one is listed.
    folders: BTreeMap<RegionId, Option<Vec<String>>>,
    /// What each living region had borrowed when its manifest was last read.
    borrowed: HashMap<RegionId, HashSet<String>>,
    /// The same of the regions of snapshots, which need not be read twice.
    frozen: HashMap<RegionId, HashSet<String>>,
    /// Released regions of disabled tables, whose manifests are not read again until the next
    /// survey, each with the revision of its table. After a backup, they all borrow for good.
    resting: HashMap<RegionId, u64>,
}

impl Garbage {
    /// Takes note of regions that are gone, or that a change which failed may have begun.
    pub fn suspect(&mut self, regions: impl IntoIterator<Item = RegionId>) {
        self.folders.extend(regions.into_iter().map(|region| (region, None)));
    }

    pub fn found(&mut self, folders: BTreeMap<RegionId, Vec<String>>) {
        self.resting.clear();
        self.folders.extend(folders.into_iter().map(|(region, names)| (region, Some(names))));
    }

    /// Spares reading the manifests of regions that were born empty.
    pub fn note_empty(&mut self, regions: impl IntoIterator<Item = RegionId>) {
        self.borrowed.extend(regions.into_iter().map(|region| (region, HashSet::new())));
    }

    /// The folders that no region of this catalog or a later one has as its own.
    pub fn retired(&mut self, disk: &dyn Disk, catalog: &Catalog) -> Result<Vec<RegionId>> {
        if self.folders.is_empty() {
            return Ok(Vec::new());
        }
        let known = catalog.region_ids();
        self.folders.retain(|region, _| !known.contains(region));
        self.borrowed.retain(|region, _| known.contains(region) || *region > catalog.last_id);
        self.frozen.retain(|region, _| known.contains(region));
        let unlisted = self.folders.range_mut(..=catalog.last_id).filter(|it| it.1.is_none());
        let list = |(region, names): (&RegionId, &mut Option<_>)| {
            let mut listed = disk.names(&layout::region_folder(*region))?;
            listed.retain(|name| folder_of(name).is_some());
            *names = Some(listed);
            Ok(())
        };
        overlapped(disk, unlisted, list).into_iter().collect::<Result<()>>()?;
        Ok(self.folders.range(..=catalog.last_id).map(|(region, _)| *region).collect())
    }

    /// What is in those folders, and is neither in use nor in any region's manifest.
    pub fn unreferenced(
        &mut self,
        disk: &dyn Disk,
        catalog: &Catalog,
        in_use: &HashSet<String>,
    ) -> Result<Vec<String>> {
        let names = self.folders.range(..=catalog.last_id).flat_map(|(_, names)| names).flatten();
        let mut names: Vec<_> = names.filter(|name| !in_use.contains(*name)).cloned().collect();
        // A region is younger than all that it inherits from.
        if let Some(oldest) = oldest_folder(&names) {
            let mut frozen: HashSet<_> = catalog.frozen_ids().filter(|id| *id > oldest).collect();
            frozen.retain(|id| !self.frozen.contains_key(id));
            for read in
                overlapped(disk, frozen, |id| Ok((id, Listing::read(disk, id)?.borrowed_by(id))))
            {
                self.frozen.extend([read?]);
            }
            let kept = catalog.frozen_ids().filter_map(|id| self.frozen.get(&id));
            let kept: HashSet<_> = kept.flatten().collect();
            names.retain(|name| !kept.contains(name));
        }
        let files: HashSet<_> = names.iter().filter(|name| is_store_file(name)).cloned().collect();
        let Some(oldest) = oldest_folder(&names) else { return Ok(names) };
        let may_borrow = |id: &RegionId| {
            *id > oldest && self.borrowed.get(id).is_none_or(|it| !it.is_disjoint(&files))
        };
        let (mut suspects, mut referenced, mut outcome) = (Vec::new(), HashSet::new(), Ok(()));
        let resting = std::mem::take(&mut self.resting);
        for table in catalog.tables.values() {
            for id in table.entries().iter().map(|region| region.id).filter(may_borrow) {
                let is_same = !table.enabled && resting.get(&id) == Some(&table.spec.revision);
                match self.borrowed.get(&id).filter(|_| is_same) {
                    Some(borrowed) => {
                        referenced.extend(borrowed.iter().cloned());
                        self.resting.insert(id, table.spec.revision);
                    }
                    None => suspects.push((id, table)),
                }
            }
        }
        for read in
            overlapped(disk, suspects, |(id, table)| Ok((id, table, Listing::read(disk, id)?)))
        {
            match read {
                Ok((region, TableEntry { spec, enabled, .. }, listing)) => {
                    let is_tidy = listing.files().all(|(id, _)| spec.family_by_id(id).is_some());
                    // The manifests of a standalone server name no log even while they are open.
                    let is_closed = match disk.settings().has_other_writers {
                        true => listing.logs().is_empty(),
                        false => listing.files().all(|(_, file)| !in_use.contains(&file.name)),
                    };
                    if !enabled && is_closed && is_tidy {
                        self.resting.insert(region, spec.revision);
                    }
                    let borrowed = listing.borrowed_by(region);
                    referenced.extend(borrowed.iter().cloned());
                    self.borrowed.insert(region, borrowed);
                }
                Err(error) => outcome = Err(error),
            }
        }
        names.retain(|name| !referenced.contains(name));
        outcome.map(|()| names)
    }

    pub fn delete(&mut self, disk: &dyn Disk, names: Vec<String>) -> Result<()> {
        disk.delete_all(&names).map_err(|error| disk.failure(layout::REGIONS_FOLDER, &error))?;
        let deleted: HashSet<_> = names.into_iter().collect();
        self.folders.retain(|_, names| {
            names.iter_mut().for_each(|names| names.retain(|name| !deleted.contains(name)));
            names.as_ref().is_none_or(|names| !names.is_empty())
        });
        Ok(())
    }
}
