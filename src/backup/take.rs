//! Takes a backup of a running database, by way of its protocol.
//!
//! The database *pins* its catalog and files under an id that the backup chooses, and keeps them
//! until the pin is released or no longer renewed.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::claim::Purpose;
use super::copy::{Progress, counted, for_each_file};
use super::record::{Record, digest_of, module_object};
use super::{Archive, Source};
use crate::catalog::Catalog;
use crate::model::limits::FILE_PART;
use crate::model::{Error, Result};
use crate::rpc::message::StorageRequest;
use crate::runtime::random;
use crate::storage::disk::{Disk, DiskExt, layout};
use crate::storage::file::checked_copy::CheckedCopy;

const MANIFESTS_AT_ONCE: usize = 16;

/// What a new backup holds, and how much of that had to be sent.
#[derive(Debug)]
pub struct BackupSummary {
    pub number: u64,
    pub files: usize,
    pub bytes: u64,
    pub sent_files: usize,
    pub sent_bytes: u64,
    /// The files that were damaged in the archive, and have been sent again.
    pub replaced: Vec<String>,
}

/// Sends the objects of which the archive has no sound copy.
struct Uploader<'a> {
    disk: &'a dyn Disk,
    /// The files that the archive had when the backup began.
    present: HashSet<String>,
    replaced: Mutex<Vec<String>>,
}

impl<'a> Uploader<'a> {
    fn new(archive: &'a Archive) -> Result<Self> {
        Ok(Self { disk: &*archive.disk, present: archive.objects()?, replaced: Mutex::default() })
    }

    /// Sends an object unless it passes `check`, and says whether it did. What is sent must pass too.
    ///
    /// `send` is given a function that deletes the damaged object. It calls that only once it has
    /// sound content, since older backups may have no other copy of the undamaged blocks.
    fn ensure(
        &self,
        object: &str,
        check: impl Fn() -> Result<()>,
        send: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<bool> {
        match self.present.contains(object).then(&check) {
            None => send(&|| Ok(()))?,
            Some(Err(Error::Damaged { file, .. })) => {
                let failure = |error| self.disk.failure(object, &error);
                send(&|| self.disk.delete_all(&[object.into()]).map_err(failure))?;
                self.replaced.lock().push(file);
            }
            Some(checked) => return checked.map(|()| false),
        }
        check().map(|()| true)
    }
}

pub fn take(archive: &Archive, source: &Source, progress: Progress) -> Result<BackupSummary> {
    let (pin, location) = (random::rng().u64(..), archive.disk.describe(""));
    if !archive.disk.names(layout::CATALOG_FOLDER)?.is_empty() {
        return Err(Error::Invalid(format!("{location} holds a database, and takes no backups")));
    }
    // A pin that has ended is noticed by the next request that needs it.
    let renew = || drop(source.ask(StorageRequest::RenewPin(pin)));
    archive.claims().hold(Purpose::Backup, renew, || {
        if archive.claims().is_held_for(Purpose::Prune)? {
            return Err(Error::Invalid(format!(
                "{location} is being pruned; try again when that has ended, or ten minutes after \
                 it was interrupted"
            )));
        }
        let taken = take_pinned(archive, source, pin, progress);
        if taken.is_err() {
            source.unpin(pin);
        } else if let Err(error) = source.ask(StorageRequest::FinishBackup(pin)) {
            tracing::warn!("the backup is complete, but the server has not noted it: {error}");
        }
        taken
    })
}

fn take_pinned(
    archive: &Archive,
    source: &Source,
    pin: u64,
    progress: Progress,
) -> Result<BackupSummary> {
    let (began_at, runtime) = (archive.clock.now(), &source.runtime);
    source.ask(StorageRequest::Pin(pin))?;
    let catalog: Catalog =
        runtime.block_on(source.fetch_json(StorageRequest::PinnedCatalog(pin)))?;
    check_same_database(archive, &catalog)?;
    let manifests = stream::iter(catalog.region_ids()).map(async |region| {
        Ok::<_, Error>((
            region,
            source.fetch_json(StorageRequest::PinnedManifest { pin, region }).await?,
        ))
    });
    let regions = runtime.block_on(manifests.buffer_unordered(MANIFESTS_AT_ONCE).try_collect())?;

    let (uploader, mut modules) = (Uploader::new(archive)?, BTreeMap::new());
    for module in catalog.modules() {
        let code = runtime.block_on(source.fetch(StorageRequest::PinnedModule { pin, module }))?;
        let digest = modules.entry(module).or_insert(digest_of(&code));
        let object = module_object(module, digest);
        let check = || archive.module(module, digest).map(drop);
        uploader.ensure(&object, check, |delete_damaged| {
            delete_damaged()?;
            archive.disk.create_if_absent(&object, code.into()).map(drop)
        })?;
    }
    let record = Record { began_at, source: source.description.clone(), catalog, regions, modules };
    let (files, sent) = (Vec::from_iter(record.files()?), Mutex::new(Vec::new()));
    let count = files.len();
    for_each_file(files, progress, |object, region, info, advance| {
        let parts = (0..info.bytes.div_ceil(FILE_PART as u64)).map(|part| {
            let request = StorageRequest::PinnedFile { pin, region, file: info.name.clone(), part };
            runtime.block_on(source.fetch(request)).map(Vec::from)
        });
        let check = || archive.check_file(object, info);
        let is_sent = uploader.ensure(object, check, |delete_damaged| {
            let (parts, to) = (counted(parts, advance), (&*archive.disk, object));
            let copy = CheckedCopy::write(parts, (info, &info.name), to)?;
            delete_damaged().and_then(|()| copy.finish())
        })?;
        if is_sent {
            sent.lock().push(info.bytes)
        } else {
            advance(info.bytes)
        }
        Ok(())
    })?;

    // If this process was paused for long, its claim has lapsed.
    let present = archive.objects()?;
    if let Some(lost) = record.objects()?.iter().find(|name| !present.contains(*name)) {
        let lost = archive.disk.describe(lost);
        return Err(Error::Invalid(format!("{lost} was deleted meanwhile; run the backup again")));
    }
    check_same_database(archive, &record.catalog)?;
    let (number, bytes) = (archive.add(&record)?, record.bytes()?);
    let (sent, replaced) = (sent.into_inner(), uploader.replaced.into_inner());
    let (sent_files, sent_bytes) = (sent.len(), sent.iter().sum());
    Ok(BackupSummary { number, files: count, bytes, sent_files, sent_bytes, replaced })
}

/// Refuses an archive of another database, since a restore of the newest backup could then give
/// either.
fn check_same_database(archive: &Archive, catalog: &Catalog) -> Result<()> {
    for number in archive.numbers()?.into_iter().rev() {
        match archive.record(number) {
            Err(Error::Damaged { .. }) => {}
            Ok(Record { catalog: other, source, .. }) if other.identity != catalog.identity => {
                return Err(Error::Invalid(format!(
                    "{} holds backups of another database, which was at {}; give each its own",
                    archive.disk.describe(""),
                    source.escape_debug()
                )));
            }
            record => return record.map(drop),
        }
    }
    Ok(())
}
