//! The place that holds the backups of one database.

use std::collections::HashSet;
use std::sync::Arc;

use super::claim::Purpose;
use super::{FILES_FOLDER, Record, digest_of, file_object, file_prefix, module_object};
use crate::catalog::verify::{Subject, Verifier};
use crate::model::verification::Verification;
use crate::model::{Error, Result};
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
    /// Those of its backups, oldest first.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        let names = self.disk.names(RECORDS_FOLDER)?;
        let mut numbers: Vec<_> =
            names.iter().filter_map(|it| layout::number_of(it, RECORD)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// The number that is wanted, if there is such a backup, or else the newest.
    pub fn choose(&self, wanted: Option<u64>) -> Result<u64> {
        let (numbers, place) = (self.numbers()?, self.disk.describe(""));
        match (wanted, numbers.last()) {
            (_, None) => Err(Error::Invalid(format!("{place} holds no backup"))),
            (None, Some(newest)) => Ok(*newest),
            (Some(wanted), _) if numbers.contains(&wanted) => Ok(wanted),
            (Some(wanted), Some(newest)) => Err(Error::Invalid(format!(
                "{place} has no backup {wanted}; the oldest is {}, and the newest {newest}",
                numbers[0]
            ))),
        }
    }

    pub fn record(&self, number: u64) -> Result<Record> {
        records().read(&*self.disk, number)?.parse()
    }

    /// Makes the backup exist, and gives its number once it has been read back.
    pub(super) fn add(&self, record: &Record) -> Result<u64> {
        let bytes = Document::encode(&format::BACKUP, 0, record, &[]);
        let mut number = self.numbers()?.last().map_or(1, |newest| newest + 1);
        while !self.disk.create_if_absent(&records().name(number), bytes.clone())? {
            number += 1;
        }
        let read_back = self.record(number);
        if matches!(read_back, Err(Error::Damaged { .. })) {
            // A restore would choose it, as the newest.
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

    /// Deletes all but the newest backups and gives their number. Their files go too, unless a backup
    /// is under way: those are then left to the next pruning.
    pub fn prune(&self, keep: usize) -> Result<usize> {
        let failure = |error| self.disk.failure("", &error);
        self.claimed(
            Purpose::Prune,
            || {},
            || {
                // In this order, so that a backup which ends meanwhile is seen one way or the other.
                let (is_busy, mut unneeded) =
                    (self.is_claimed_for(Purpose::Backup)?, self.objects()?);
                let numbers = self.numbers()?;
                let (old, kept) = numbers.split_at(numbers.len().saturating_sub(keep.max(1)));
                for number in kept {
                    self.record(*number)?.objects()?.iter().for_each(|it| _ = unneeded.remove(it));
                }
                let old: Vec<_> = old.iter().map(|number| records().name(*number)).collect();
                self.disk.delete_all(&old).map_err(failure)?;
                // A listing makes that durable, so that no record comes back without its files.
                self.numbers()?;
                let is_ours = |name: &String| {
                    let stem = name.strip_suffix(".store").or(name.strip_suffix(".module"));
                    stem.and_then(|it| it.rsplit_once('-')).is_some_and(|it| it.1.len() == 32)
                };
                let unneeded: Vec<_> =
                    unneeded.into_iter().filter(|it| !is_busy && is_ours(it)).collect();
                self.disk.delete_all(&unneeded).map_err(failure)?;
                Ok(old.len())
            },
        )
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
