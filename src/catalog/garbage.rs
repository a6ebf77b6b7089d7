//! Finds the files that former regions have left, and that no region of a table or snapshot needs.
//!
//! A live region deletes its own files. When it is split, merged, renumbered or dropped, its folder
//! becomes *dead*, but its successors may still refer to the files there. A file in a dead folder
//! is garbage once no manifest names it and no server has it open. There are no reference counts
//! to keep right through crashes: each pass lists the dead folders, and reads the manifests that
//! may refer to them. The master runs the passes, in `actors/master/garbage/files.rs`.
//!
//! # Invariants
//!
//! - A region gets references to other regions' files only when it is created, by a split, merge,
//!   renumbering or clone. It never gains one later. So an old reading of its manifest errs on the
//!   safe side, and a file that nothing refers to is safe to delete.
//! - A new region has its manifest before the commit that drops its parents, so no file is without
//!   a reference in between. A clone refers only to files that its snapshot had at that commit.
//!   The master abandons a pass if regions were created during it.
//! - A region's id is higher than that of every folder that it refers to. So the manifests of
//!   regions older than all dead folders need not be read.
//! - A folder whose id is above the catalog's `last_id` may belong to a commit that is under way,
//!   and a pass leaves it alone.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Catalog, TableEntry};
use crate::model::Result;
use crate::model::ids::RegionId;
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::manifest::Listing;

/// Groups a listing of all regions by folder, and keeps the folders that the catalog does not have.
/// The catalog must be no older than the listing.
///
/// A region gets no data until the catalog has it, so data under an id that the catalog has yet to
/// give out shows that a newer catalog has been lost. That is reported as damage.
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

/// Lists all regions, and gives their [`unknown_folders`].
pub fn list_unknown_folders(
    disk: &dyn Disk,
    catalog: &Catalog,
) -> Result<BTreeMap<RegionId, Vec<String>>> {
    unknown_folders(disk, disk.names(layout::REGIONS_FOLDER)?, catalog)
}

/// Deletes the manifests that changes which were never committed have left, so that their ids can
/// be used. No other master may be writing to the root.
pub fn delete_uncommitted_regions(disk: &dyn Disk, catalog: &Catalog) -> Result<()> {
    let folders = list_unknown_folders(disk, catalog)?.into_iter();
    let uncommitted = folders.filter(|(region, _)| *region > catalog.last_id);
    disk.discard_all(&Vec::from_iter(uncommitted.flat_map(|(_, names)| names)));
    Ok(())
}

/// The region whose folder has this manifest, store file or part of an uploaded file.
fn folder_of(name: &str) -> Option<RegionId> {
    let of_part =
        || layout::number_of(name, layout::PART).and(name.split('/').nth(1)?.parse().ok());
    layout::region_of(name).or_else(of_part)
}

fn is_store_file(name: &str) -> bool {
    layout::number_of(name, layout::STORE_FILE).is_some()
}

/// The lowest id among the folders of the store files in `names`.
fn oldest_folder(names: &[String]) -> Option<RegionId> {
    names.iter().filter(|name| is_store_file(name)).filter_map(|it| layout::region_of(it)).min()
}

/// What the passes remember, so that each lists and reads as little as it can.
#[derive(Default)]
pub struct Garbage {
    /// The names in each folder that may be dead. `None` until the folder has been listed.
    folders: BTreeMap<RegionId, Option<Vec<String>>>,
    /// The files in other folders that each region of a table referred to when it was last read.
    references: HashMap<RegionId, HashSet<String>>,
    /// The same for the regions of snapshots. Those never change, so each is read only once.
    snapshot_references: HashMap<RegionId, HashSet<String>>,
    /// The released regions of disabled tables, each with the revision of its table. They never
    /// compact, so after a backup they keep their references. To spare every pass reading their
    /// manifests, those are read again only after a full scan.
    disabled: HashMap<RegionId, u64>,
}

impl Garbage {
    /// Takes note of regions that are gone, or that a change which failed may have begun.
    pub fn add_candidates(&mut self, regions: impl IntoIterator<Item = RegionId>) {
        self.folders.extend(regions.into_iter().map(|region| (region, None)));
    }

    /// Takes note of the [`unknown_folders`] of a listing of all regions.
    pub fn add_full_scan(&mut self, folders: BTreeMap<RegionId, Vec<String>>) {
        self.disabled.clear();
        self.folders.extend(folders.into_iter().map(|(region, names)| (region, Some(names))));
    }

    /// Takes note of regions that were created without files, whose manifests need not be read.
    pub fn note_empty(&mut self, regions: impl IntoIterator<Item = RegionId>) {
        self.references.extend(regions.into_iter().map(|region| (region, HashSet::new())));
    }

    /// Lists the candidates that are new, and gives the dead folders: those that belong to no
    /// region of this catalog or of any later one.
    pub fn list_dead_folders(
        &mut self,
        disk: &dyn Disk,
        catalog: &Catalog,
    ) -> Result<Vec<RegionId>> {
        if self.folders.is_empty() {
            return Ok(Vec::new());
        }
        let known = catalog.region_ids();
        self.folders.retain(|region, _| !known.contains(region));
        self.references.retain(|region, _| known.contains(region) || *region > catalog.last_id);
        self.snapshot_references.retain(|region, _| known.contains(region));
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

    /// The names in the dead folders that are neither in use nor in any region's manifest.
    pub fn unreferenced(
        &mut self,
        disk: &dyn Disk,
        catalog: &Catalog,
        in_use: &HashSet<String>,
    ) -> Result<Vec<String>> {
        let names = self.folders.range(..=catalog.last_id).flat_map(|(_, names)| names).flatten();
        let mut names: Vec<_> = names.filter(|name| !in_use.contains(*name)).cloned().collect();
        self.spare_files_of_snapshots(disk, catalog, &mut names)?;
        self.spare_files_of_tables(disk, catalog, in_use, &mut names)?;
        Ok(names)
    }

    /// Removes from `names` the files that a snapshot refers to.
    fn spare_files_of_snapshots(
        &mut self,
        disk: &dyn Disk,
        catalog: &Catalog,
        names: &mut Vec<String>,
    ) -> Result<()> {
        let Some(oldest) = oldest_folder(names) else { return Ok(()) };
        let known = &mut self.snapshot_references;
        let unread: HashSet<_> = catalog
            .snapshot_region_ids()
            .filter(|id| *id > oldest && !known.contains_key(id))
            .collect();
        let read = |id| Ok((id, Listing::read(disk, id)?.borrowed_by(id)));
        for references in overlapped(disk, unread, read) {
            known.extend([references?]);
        }
        let referenced: HashSet<_> =
            catalog.snapshot_region_ids().filter_map(|id| known.get(&id)).flatten().collect();
        names.retain(|name| !referenced.contains(name));
        Ok(())
    }

    /// Removes from `names` the files that a region of a table refers to.
    fn spare_files_of_tables(
        &mut self,
        disk: &dyn Disk,
        catalog: &Catalog,
        in_use: &HashSet<String>,
        names: &mut Vec<String>,
    ) -> Result<()> {
        let Some(oldest) = oldest_folder(names) else { return Ok(()) };
        let files: HashSet<_> = names.iter().filter(|name| is_store_file(name)).cloned().collect();
        let may_refer = |id: &RegionId| {
            *id > oldest && self.references.get(id).is_none_or(|it| !it.is_disjoint(&files))
        };
        let (mut to_read, mut referenced) = (Vec::new(), HashSet::new());
        let disabled = std::mem::take(&mut self.disabled);
        for table in catalog.tables.values() {
            for id in table.entries().iter().map(|region| region.id).filter(may_refer) {
                let is_unchanged =
                    !table.enabled && disabled.get(&id) == Some(&table.spec.revision);
                match self.references.get(&id).filter(|_| is_unchanged) {
                    Some(references) => {
                        referenced.extend(references.iter().cloned());
                        self.disabled.insert(id, table.spec.revision);
                    }
                    None => to_read.push((id, table)),
                }
            }
        }
        // What has been read is remembered even if another manifest cannot be.
        let mut outcome = Ok(());
        for read in
            overlapped(disk, to_read, |(id, table)| Ok((id, table, Listing::read(disk, id)?)))
        {
            match read {
                Ok((region, table, listing)) => {
                    if is_final(disk, table, &listing, in_use) {
                        self.disabled.insert(region, table.spec.revision);
                    }
                    let references = listing.borrowed_by(region);
                    referenced.extend(references.iter().cloned());
                    self.references.insert(region, references);
                }
                Err(error) => outcome = Err(error),
            }
        }
        names.retain(|name| !referenced.contains(name));
        outcome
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

/// Whether a region's manifest will stay as it is until its table is enabled or altered.
fn is_final(
    disk: &dyn Disk,
    table: &TableEntry,
    listing: &Listing,
    in_use: &HashSet<String>,
) -> bool {
    let has_dropped_family = listing.files().any(|(id, _)| table.spec.family_by_id(id).is_none());
    // An open region's manifest names a log only where another server could take the region over.
    let is_closed = match disk.settings().has_other_writers {
        true => listing.logs().is_empty(),
        false => listing.files().all(|(_, file)| !in_use.contains(&file.name)),
    };
    !table.enabled && is_closed && !has_dropped_family
}
