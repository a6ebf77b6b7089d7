//! Restores a whole backup to an empty storage root.
//!
//! A mark is written first and the catalog last. No server starts on a root that has the mark and
//! no catalog, so an unfinished restore is never taken for a database.

use std::collections::HashSet;

use super::archive::RECORDS_FOLDER;
use super::copy::{Progress, counted, for_each_file};
use super::{Archive, Record};
use crate::catalog::modules;
use crate::model::{Error, Result};
use crate::storage::disk::document::Document;
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::file::checked_copy::CheckedCopy;
use crate::storage::file::{self, ZeroFilling};
use crate::storage::repair;

pub type OnDamage<'a> = &'a (dyn Fn(Error) -> Result<()> + Sync);

pub fn restore(
    archive: &Archive,
    number: u64,
    root: &dyn Disk,
    progress: Progress,
    on_damage: OnDamage,
) -> Result<Record> {
    let record = archive.record(number)?;
    let mark = mark(root, number, &record)?;
    copy_store_files(&*archive.disk, &record, root, progress, on_damage)?;
    for (id, digest) in &record.modules {
        match archive.module(*id, digest) {
            Err(error @ Error::Damaged { .. }) => on_damage(error)?,
            code => modules::store(root, *id, &code?)?,
        }
    }
    write_manifests_and_catalog(&record, root)?;
    root.discard(&mark);
    Ok(record)
}

fn copy_store_files(
    archive: &dyn Disk,
    record: &Record,
    root: &dyn Disk,
    progress: Progress,
    on_damage: OnDamage,
) -> Result<()> {
    let present: HashSet<_> = root.names(layout::REGIONS_FOLDER)?.into_iter().collect();
    for_each_file(record.files()?.into_iter().collect(), progress, |object, _, info, advance| {
        if present.contains(&info.name) {
            if file::check(root, &info.name, info)?.is_ok() {
                advance(info.bytes);
                return Ok(());
            }
            root.delete(&info.name).map_err(|error| root.failure(&info.name, &error))?;
        }
        let failure = |error| archive.read_failure(object, &error);
        let stored = match archive.open(object).map_err(failure) {
            Err(error @ Error::Damaged { .. }) => return on_damage(error),
            stored => stored?,
        };
        let parts = counted(file::parts(&*stored).map(|it| it.map_err(failure)), advance);
        let origin = archive.describe(object);
        match CheckedCopy::write(parts, (info, &origin), (root, &info.name)) {
            Err(error @ Error::Damaged { .. }) => on_damage(error)?,
            copy => return copy?.finish(),
        }
        repair::copy(&ZeroFilling(&*stored), root, &info.name)
            .map_err(|error| root.failure(&info.name, &error))
    })
}

/// The regions of snapshots keep their ids. Those of tables get new ones, with manifests that refer
/// to the files of the old.
fn write_manifests_and_catalog(record: &Record, root: &dyn Disk) -> Result<()> {
    let mut catalog = record.catalog.clone();
    let lineage = catalog.adapt_to_new_root();
    let frozen: HashSet<_> = catalog.snapshot_region_ids().collect();
    let mut stored = overlapped(root, frozen, |id| record.listing(id)?.store(root, id, 0));
    let regions = catalog.tables.values().flat_map(|it| it.regions());
    stored.extend(overlapped(root, regions, |region| {
        record
            .listing(lineage.sources[&region.id])?
            .clone()
            .write_successor(root, &region, &lineage, 0)
    }));
    let name = layout::numbered(layout::CATALOG_FOLDER, 1, layout::CATALOG);
    if stored.into_iter().collect::<Result<Vec<_>>>()?.contains(&false)
        || !root.create_if_absent(&name, Document::encode(&format::CATALOG, 0, &catalog, &[]))?
    {
        let root = root.describe("");
        return Err(Error::Invalid(format!("something else has written to {root} meanwhile")));
    }
    Ok(())
}

/// Marks a root that is empty, or finds the mark of an earlier attempt. Returns the mark's name.
fn mark(root: &dyn Disk, number: u64, record: &Record) -> Result<String> {
    let (name, location) = (layout::RESTORE_MARK, root.describe(""));
    let text = format!(
        "backup {number} of database {:x}, begun at {}",
        record.catalog.identity, record.began_at
    );
    let found = root.read_if_present(name)?;
    let mut folders = vec![layout::CATALOG_FOLDER, layout::LOG_FOLDER, RECORDS_FOLDER];
    if found.is_none() {
        folders.extend([layout::REGIONS_FOLDER, layout::MODULES_FOLDER, layout::LOGS_FOLDER]);
    }
    for folder in folders {
        if let Some(other) = root.names(folder)?.into_iter().find(|other| other != name) {
            return Err(Error::Invalid(format!(
                "{location} holds data, such as {other}; restore to a place that is empty"
            )));
        }
    }
    root.create_if_absent(name, text.clone().into())?;
    match String::from_utf8_lossy(&root.read_all(name)?) {
        found if found == text => Ok(name.into()),
        found => Err(Error::Invalid(format!(
            "{location} holds an unfinished restore of {}; finish that one, or empty the place",
            found.escape_debug()
        ))),
    }
}
