//! Makes a storage root of a backup.
//!
//! A mark comes first and the catalog last, and no server starts on a root that has only the mark.

use std::collections::HashSet;

use super::archive::RECORDS_FOLDER;
use super::{Archive, Progress, Record, counted, for_each_file};
use crate::catalog::modules;
use crate::model::{Error, Result};
use crate::storage::disk::document::Document;
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::file::checked_copy::CheckedCopy;
use crate::storage::file::{self, Forgiving};
use crate::storage::repair;

impl Archive {
    /// A repetition keeps the files that an earlier attempt has copied.
    ///
    /// `on_damage` is told of each store file or module that is damaged or missing. Unless it
    /// fails, the restore goes on with what there is of that.
    pub fn restore(
        &self,
        number: u64,
        root: &dyn Disk,
        progress: Progress,
        on_damage: &(dyn Fn(Error) -> Result<()> + Sync),
    ) -> Result<Record> {
        let record = self.record(number)?;
        let mark = mark(root, number, &record)?;
        let present: HashSet<_> = root.names(layout::REGIONS_FOLDER)?.into_iter().collect();
        for_each_file(
            record.files()?.into_iter().collect(),
            progress,
            |object, _, info, advance| {
                if present.contains(&info.name) {
                    if file::check(root, &info.name, info)?.is_ok() {
                        advance(info.bytes);
                        return Ok(());
                    }
                    root.delete(&info.name).map_err(|error| root.failure(&info.name, &error))?;
                }
                let failure = |error| self.disk.read_failure(object, &error);
                let stored = match self.disk.open(object).map_err(failure) {
                    Err(error @ Error::Damaged { .. }) => return on_damage(error),
                    stored => stored?,
                };
                let parts = counted(file::parts(&*stored).map(|it| it.map_err(failure)), advance);
                let origin = self.disk.describe(object);
                match CheckedCopy::write(parts, (info, &origin), (root, &info.name)) {
                    Err(error @ Error::Damaged { .. }) => on_damage(error)?,
                    copy => return copy?.finish(),
                }
                repair::copy(&Forgiving(&*stored), root, &info.name)
                    .map_err(|error| root.failure(&info.name, &error))
            },
        )?;
        for (id, digest) in &record.modules {
            match self.module(*id, digest) {
                Err(error @ Error::Damaged { .. }) => on_damage(error)?,
                code => modules::store(root, *id, &code?)?,
            }
        }

        let mut catalog = record.catalog.clone();
        let heritage = catalog.transplant();
        let frozen: HashSet<_> = catalog.frozen_ids().collect();
        let mut stored = overlapped(root, frozen, |id| record.listing(id)?.store(root, id, 0));
        stored.extend(overlapped(
            root,
            catalog.tables.values().flat_map(|it| it.regions()),
            |heir| {
                record
                    .listing(heritage.sources[&heir.id])?
                    .clone()
                    .bequeath(root, &heir, &heritage, 0)
            },
        ));
        let name = layout::numbered(layout::CATALOG_FOLDER, 1, layout::CATALOG);
        if stored.into_iter().collect::<Result<Vec<_>>>()?.contains(&false)
            || !root
                .create_if_absent(&name, Document::encode(&format::CATALOG, 0, &catalog, &[]))?
        {
            let root = root.describe("");
            return Err(Error::Invalid(format!("something else has written to {root} meanwhile")));
        }
        root.discard(&mark);
        Ok(record)
    }
}

/// Marks a root that is empty, or finds the mark of an earlier attempt, and gives its name.
fn mark(root: &dyn Disk, number: u64, record: &Record) -> Result<String> {
    let (name, place) = (layout::RESTORE_MARK, root.describe(""));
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
                "{place} holds data, such as {other}; restore to a place that is empty"
            )));
        }
    }
    root.create_if_absent(name, text.clone().into())?;
    match String::from_utf8_lossy(&root.read_all(name)?) {
        found if found == text => Ok(name.into()),
        found => Err(Error::Invalid(format!(
            "{place} holds an unfinished restore of {}; finish that one, or empty the place",
            found.escape_debug()
        ))),
    }
}
