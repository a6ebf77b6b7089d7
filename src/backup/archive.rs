//! The directory or bucket that holds the backups of one database.

use std::collections::HashSet;
use std::sync::Arc;

use super::claim::{Claims, Purpose};
use super::record::{FILES_FOLDER, Record, digest_of, file_object, file_prefix, module_object};
use super::restore::{self, OnDamage};
use super::{BackupSummary, Progress, Source, TableToRestore, restore_table, take};
use crate::catalog::verify::{Subject, Verifier};
use crate::model::verification::Verification;
use crate::model::{Error, Result};
use crate::rpc::message::StorageRequest;
use crate::runtime::clock::Clock;
use crate::storage::disk::document::{Document, Series};
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::file::{self, FileInfo, Flaw};

pub(super) const RECORDS_FOLDER: &str = "backups";
const RECORD: &str = "backup";

pub struct Archive {
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
}

fn records() -> Series {
    Series::among(&[], RECORDS_FOLDER.into(), RECORD, &format::BACKUP)
}

impl Archive {
    /// Takes a backup. If it fails, the next one reuses the files that it has sent.
    pub fn take(&self, source: &Source, progress: Progress) -> Result<BackupSummary> {
        take::take(self, source, progress)
    }

    /// Restores a backup to an empty root. A second attempt keeps the files that the first copied.
    ///
    /// `on_damage` is told of each store file or module that is damaged or missing. Unless it
    /// fails, the restore goes on with what there is of that file.
    pub fn restore(
        &self,
        number: u64,
        root: &dyn Disk,
        progress: Progress,
        on_damage: OnDamage,
    ) -> Result<Record> {
        restore::restore(self, number, root, progress, on_damage)
    }

    /// Restores one table into a running database. The table appears whole, as the last step, and
    /// until then the database shows no change.
    pub fn restore_table(
        &self,
        choice: &TableToRestore,
        database: &Source,
        progress: Progress,
    ) -> Result<Record> {
        restore_table::restore_table(self, choice, database, progress)
    }

    /// Replaces a store file of a running database with its copy in the archive.
    pub fn repair_file(&self, source: &Source, file: &str, digest: Option<&str>) -> Result<()> {
        let object = self.copy_of(file, digest)?;
        let failure = |error| self.disk.read_failure(&object, &error);
        let copy = self.disk.open(&object).map_err(failure)?;
        for (part, bytes) in (0..).zip(file::parts(&*copy)) {
            let bytes = bytes.map_err(failure)?.into();
            source.ask(StorageRequest::Stage { file: file.into(), part, bytes })?;
        }
        source.ask(StorageRequest::Replace(file.into())).map(drop)
    }

    pub(super) fn claims(&self) -> Claims<'_> {
        Claims { disk: &*self.disk, clock: &*self.clock }
    }

    /// The numbers of the backups, oldest first.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        let names = self.disk.names(RECORDS_FOLDER)?;
        let mut numbers: Vec<_> =
            names.iter().filter_map(|it| layout::number_of(it, RECORD)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Checks that the wanted backup exists, and returns its number. `None` chooses the newest.
    pub fn choose(&self, wanted: Option<u64>) -> Result<u64> {
        let (numbers, location) = (self.numbers()?, self.disk.describe(""));
        match (wanted, numbers.last()) {
            (_, None) => Err(Error::Invalid(format!("{location} holds no backup"))),
            (None, Some(newest)) => Ok(*newest),
            (Some(wanted), _) if numbers.contains(&wanted) => Ok(wanted),
            (Some(wanted), Some(newest)) => Err(Error::Invalid(format!(
                "{location} has no backup {wanted}; the oldest is {}, and the newest {newest}",
                numbers[0]
            ))),
        }
    }

    pub fn record(&self, number: u64) -> Result<Record> {
        records().read(&*self.disk, number)?.parse()
    }

    /// Writes a record, which commits its backup. Returns its number once it has been read back.
    pub(super) fn add(&self, record: &Record) -> Result<u64> {
        let bytes = Document::encode(&format::BACKUP, 0, record, &[]);
        let mut number = self.numbers()?.last().map_or(1, |newest| newest + 1);
        while !self.disk.create_if_absent(&records().name(number), bytes.clone())? {
            number += 1;
        }
        let read_back = self.record(number);
        if matches!(read_back, Err(Error::Damaged { .. })) {
            // The damaged record is deleted, since a restore would choose it as the newest.
            self.disk.discard(&records().name(number));
        }
        read_back.map(|_| number)
    }

    pub(super) fn objects(&self) -> Result<HashSet<String>> {
        Ok(self.disk.names(FILES_FOLDER)?.into_iter().collect())
    }

    /// The copy of a store file that has this digest, or the only one if none is known.
    pub fn copy_of(&self, name: &str, digest: Option<&str>) -> Result<String> {
        let prefix = file_prefix(name)? + digest.unwrap_or_default();
        let mut copies = self.objects()?.into_iter().filter(|object| object.starts_with(&prefix));
        copies.next().filter(|_| copies.next().is_none()).ok_or_else(|| {
            Error::Invalid(format!("no backup in {} has {name}", self.disk.describe("")))
        })
    }

    pub(super) fn module(&self, id: u64, digest: &str) -> Result<Vec<u8>> {
        let name = module_object(id, digest);
        let code = Some(self.disk.read_all(&name)?).filter(|code| digest_of(code) == digest);
        code.ok_or_else(|| format::damaged(&self.disk.describe(&name), "it fails its checksum"))
    }

    /// Fails with `Damaged` unless the object is the store file that `info` describes.
    pub(super) fn check_file(&self, object: &str, info: &FileInfo) -> Result<()> {
        let damaged = |flaw: Flaw| format::damaged(&self.disk.describe(object), flaw.detail);
        file::check(&*self.disk, object, info)?.map(drop).map_err(damaged)
    }

    /// Deletes all but the newest `keep` backups, and returns how many it deleted. Files that no
    /// other backup needs go too, unless a backup is running: then they are left to the next
    /// pruning.
    pub fn prune(&self, keep: usize) -> Result<usize> {
        self.claims().hold(Purpose::Prune, || {}, || self.prune_under_claim(keep))
    }

    fn prune_under_claim(&self, keep: usize) -> Result<usize> {
        let failure = |error| self.disk.failure("", &error);
        // The claims are read before the records, so that a backup which ends meanwhile is seen in
        // one or the other.
        let is_backup_running = self.claims().is_held_for(Purpose::Backup)?;
        let mut unneeded = self.objects()?;
        let numbers = self.numbers()?;
        let (old, kept) = numbers.split_at(numbers.len().saturating_sub(keep.max(1)));
        for number in kept {
            self.record(*number)?.objects()?.iter().for_each(|it| _ = unneeded.remove(it));
        }
        let old: Vec<_> = old.iter().map(|number| records().name(*number)).collect();
        self.disk.delete_all(&old).map_err(failure)?;
        // Listing makes the deletions durable, so that no record comes back without its files.
        self.numbers()?;
        let is_ours = |name: &String| {
            let stem = name.strip_suffix(".store").or(name.strip_suffix(".module"));
            stem.and_then(|it| it.rsplit_once('-')).is_some_and(|it| it.1.len() == 32)
        };
        let unneeded: Vec<_> =
            unneeded.into_iter().filter(|it| !is_backup_running && is_ours(it)).collect();
        self.disk.delete_all(&unneeded).map_err(failure)?;
        Ok(old.len())
    }

    /// Checks these backups, and each file that they share only once.
    pub fn verify(&self, numbers: &[u64]) -> Result<Verification> {
        let mut verifier = Verifier::new(&*self.disk);
        for &number in numbers {
            let record = self.record(number);
            verifier.note(record.as_ref().map(|_| 0).map_err(Error::clone), None)?;
            let Ok(record) = record else { continue };
            for (id, digest) in &record.modules {
                verifier.note(self.module(*id, digest).map(|code| code.len() as u64), None)?;
            }
            for mut subject in Subject::all(&record.catalog) {
                let snapshot = subject.within.map(|it| it + " of ").unwrap_or_default();
                subject.within = Some(format!("{snapshot}backup {number}"));
                for (family, info) in record.listing(subject.region.id)?.files() {
                    let name = file_object(info)?;
                    verifier.is_sound(&name, info)?;
                    verifier.blame(&name, info, &subject, family);
                }
            }
        }
        Ok(verifier.finish())
    }
}
