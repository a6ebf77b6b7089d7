//! Writes the catalog again after damage. No server may be running.

use std::collections::HashSet;

use super::Catalog;
use super::garbage::unknown_folders;
use super::history::{read_version, series};
use crate::model::{Error, Result};
use crate::storage::disk::document::Document;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::log::watermark;
use crate::storage::manifest::Listing;
use crate::storage::repair::keep_copy;

/// More ids and epochs than any lost changes can have used.
const LOST_IDS: u64 = 1 << 20;
const LOST_EPOCHS: u64 = 1 << 10;

/// What a repair of the catalog could not bring back.
pub struct LostChanges {
    pub count: u64,
    /// How many store files belong to regions and families that the lost changes created. Copies of
    /// them are kept with the damaged files.
    pub files: usize,
}

/// Stores the newest version that can be read, from the sound copies within its objects, as a
/// checkpoint after all others.
pub fn repair(disk: &dyn Disk) -> Result<Option<LostChanges>> {
    let (names, series) =
        (disk.names(layout::REGIONS_FOLDER)?, series(&disk.names(layout::CATALOG_FOLDER)?));
    let mut newest = watermark::newest_catalog(disk)?.max(series.newest().unwrap_or(0));
    match Catalog::read(disk) {
        Err(Error::Damaged { .. }) => {}
        Err(error) => return Err(error),
        // The catalog is readable, but regions that it lacks show that a newer one has been lost.
        Ok(catalog) if unknown_folders(disk, names.clone(), &catalog).is_err() => newest += 1,
        Ok(_) => return Err(Error::Invalid("the catalog is not damaged".into())),
    }
    let salvage = |number| {
        let unreadable = || Error::Damaged { file: series.name(number), detail: String::new() };
        series.salvage(disk, number)?.ok_or_else(unreadable)
    };
    let mut versions =
        series.numbers().iter().rev().map(|it| read_version(disk, *it, None, None, salvage));
    let beyond_repair = |cause: &str| Error::Invalid(format!("{cause}; restore a backup"));
    let mut catalog = versions
        .find(|read| !matches!(read, Err(Error::Damaged { .. } | Error::Superseded(_))))
        .ok_or_else(|| beyond_repair("no version of the catalog can be read"))??;

    let mut lost = None;
    if catalog.version < newest {
        let known = catalog.region_ids();
        let manifests = names.iter().filter(|it| layout::number_of(it, layout::MANIFEST).is_some());
        let present: HashSet<_> = manifests.filter_map(|name| layout::region_of(name)).collect();
        if !known.is_subset(&present) {
            return Err(beyond_repair("the last readable catalog names regions that are gone"));
        }
        let orphans = orphans(disk, &catalog, &names)?;
        orphans.iter().try_for_each(|name| keep_copy(disk, name))?;
        catalog.last_id += LOST_IDS;
        catalog.last_epoch += if catalog.last_epoch > 0 { LOST_EPOCHS } else { 0 };
        lost = Some(LostChanges { count: newest - catalog.version, files: orphans.len() });
    }
    series.numbers().iter().try_for_each(|number| keep_copy(disk, &series.name(*number)))?;
    let checkpoint = Document::encode(&format::CATALOG, 0, &catalog, &[]);
    match disk.create_if_absent(&series.name(newest + 1), checkpoint)? {
        true => Ok(lost),
        false => Err(Error::Busy("a master is writing the catalog".into())),
    }
}

/// The store files of the regions and families that are newer than the catalog.
fn orphans(disk: &dyn Disk, catalog: &Catalog, names: &[String]) -> Result<Vec<String>> {
    let is_new = |name: &&String| {
        layout::parse_store_file_name(name).is_some_and(|(region, _)| region > catalog.last_id)
    };
    let mut orphans: Vec<_> = names.iter().filter(is_new).cloned().collect();
    for region in catalog.entries() {
        let listing = match Listing::read(disk, region.id) {
            Err(Error::Damaged { .. }) => continue,
            listing => listing?,
        };
        let new = listing.files().filter(|(family, _)| *family > catalog.last_id);
        orphans.extend(new.map(|(_, file)| file.name.clone()));
    }
    Ok(orphans)
}
