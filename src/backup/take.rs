//! Takes a backup of a running database, by way of its protocol.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::claim::Purpose;
use super::{Archive, Progress, Record, counted, digest_of, for_each_file, module_object};
use crate::catalog::Catalog;
use crate::client::Admin;
use crate::model::limits::FILE_PART;
use crate::model::verification::Verification;
use crate::model::{Error, Result};
use crate::rpc::message::{Response, StorageRequest};
use crate::runtime::random;
use crate::storage::disk::{Disk, DiskExt, layout};
use crate::storage::file;
use crate::storage::file::checked_copy::CheckedCopy;

const MANIFESTS_AT_ONCE: usize = 16;

/// A running database, for threads that may block.
pub struct Source {
    pub admin: Admin,
    pub runtime: Handle,
    /// Where it is, in words.
    pub description: String,
}

#[derive(Debug)]
pub struct Taken {
    pub number: u64,
    pub files: usize,
    pub bytes: u64,
    pub sent_files: usize,
    pub sent_bytes: u64,
    /// The files that were damaged in the place, and have been sent again.
    pub replaced: Vec<String>,
}

/// The files that a place had when a backup began.
struct Stock<'a> {
    disk: &'a dyn Disk,
    present: HashSet<String>,
    replaced: Mutex<Vec<String>>,
}

impl<'a> Stock<'a> {
    fn of(archive: &'a Archive) -> Result<Self> {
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

fn unfitting() -> Error {
    Error::Incompatible("the server's response does not fit the request".into())
}

impl Source {
    pub fn ask(&self, request: StorageRequest) -> Result<Response> {
        self.runtime.block_on(self.admin.storage(request))
    }

    pub(super) fn unpin(&self, pin: u64) {
        if let Err(error) = self.ask(StorageRequest::Unpin(pin)) {
            tracing::warn!("the server keeps this command's files for a few minutes: {error}");
        }
    }

    pub fn verify(&self, only: Option<&str>) -> Result<Verification> {
        match self.ask(StorageRequest::Verify(only.map(Into::into)))? {
            Response::Verified(verification) => Ok(verification),
            _ => Err(unfitting()),
        }
    }

    async fn fetch(&self, request: StorageRequest) -> Result<Bytes> {
        match self.admin.storage(request).await? {
            Response::Stored(bytes) => Ok(bytes),
            _ => Err(unfitting()),
        }
    }

    async fn fetch_json<T: DeserializeOwned>(&self, request: StorageRequest) -> Result<T> {
        serde_json::from_slice(&self.fetch(request).await?).map_err(|_| unfitting())
    }
}

impl Archive {
    /// After a failure, the next backup finds the files that this one has sent.
    pub fn take(&self, source: &Source, progress: Progress) -> Result<Taken> {
        let (pin, place) = (random::rng().u64(..), self.disk.describe(""));
        if !self.disk.names(layout::CATALOG_FOLDER)?.is_empty() {
            return Err(Error::Invalid(format!("{place} holds a database, and takes no backups")));
        }
        // A pin that has ended is noticed by the next request that needs it.
        let renew = || drop(source.ask(StorageRequest::RenewPin(pin)));
        self.claimed(Purpose::Backup, renew, || {
            if self.is_claimed_for(Purpose::Prune)? {
                return Err(Error::Invalid(format!(
                    "{place} is being pruned; try again when that has ended, or ten minutes after \
                     it was interrupted"
                )));
            }
            let taken = self.take_pinned(source, pin, progress);
            source.unpin(pin);
            taken
        })
    }

    fn take_pinned(&self, source: &Source, pin: u64, progress: Progress) -> Result<Taken> {
        let (began_at, runtime) = (self.clock.now(), &source.runtime);
        source.ask(StorageRequest::Pin(pin))?;
        let catalog: Catalog =
            runtime.block_on(source.fetch_json(StorageRequest::PinnedCatalog(pin)))?;
        self.check_belongs_to(&catalog)?;
        let manifests = stream::iter(catalog.region_ids()).map(async |region| {
            Ok::<_, Error>((
                region,
                source.fetch_json(StorageRequest::PinnedManifest { pin, region }).await?,
            ))
        });
        let regions =
            runtime.block_on(manifests.buffer_unordered(MANIFESTS_AT_ONCE).try_collect())?;

        let (stock, mut modules) = (Stock::of(self)?, BTreeMap::new());
        for module in catalog.modules() {
            let code =
                runtime.block_on(source.fetch(StorageRequest::PinnedModule { pin, module }))?;
            let digest = modules.entry(module).or_insert(digest_of(&code));
            let object = module_object(module, digest);
            let check = || self.module(module, digest).map(drop);
            stock.ensure(&object, check, |make_way| {
                make_way()?;
                self.disk.create_if_absent(&object, code.into()).map(drop)
            })?;
        }
        let record =
            Record { began_at, source: source.description.clone(), catalog, regions, modules };
        let (files, sent) = (Vec::from_iter(record.files()?), Mutex::new(Vec::new()));
        let count = files.len();
        for_each_file(files, progress, |object, region, info, advance| {
            let parts = (0..info.bytes.div_ceil(FILE_PART as u64)).map(|part| {
                let request =
                    StorageRequest::PinnedFile { pin, region, file: info.name.clone(), part };
                runtime.block_on(source.fetch(request)).map(Vec::from)
            });
            let check = || self.check_file(object, info);
            let is_sent = stock.ensure(object, check, |make_way| {
                let (parts, to) = (counted(parts, advance), (&*self.disk, object));
                let copy = CheckedCopy::write(parts, (info, &info.name), to)?;
                make_way().and_then(|()| copy.finish())
            })?;
            if is_sent {
                sent.lock().push(info.bytes)
            } else {
                advance(info.bytes)
            }
            Ok(())
        })?;

        // If this process was paused for long, its claim has lapsed.
        let present = self.objects()?;
        if let Some(lost) = record.objects()?.iter().find(|name| !present.contains(*name)) {
            let lost = self.disk.describe(lost);
            return Err(Error::Invalid(format!(
                "{lost} was deleted meanwhile; run the backup again"
            )));
        }
        self.check_belongs_to(&record.catalog)?;
        let (number, bytes) = (self.add(&record)?, record.bytes()?);
        let (sent, replaced) = (sent.into_inner(), stock.replaced.into_inner());
        let (sent_files, sent_bytes) = (sent.len(), sent.iter().sum());
        Ok(Taken { number, files: count, bytes, sent_files, sent_bytes, replaced })
    }

    /// Otherwise the newest backup would be now of one database and now of another.
    fn check_belongs_to(&self, catalog: &Catalog) -> Result<()> {
        for number in self.numbers()?.into_iter().rev() {
            match self.record(number) {
                Err(Error::Damaged { .. }) => {}
                Ok(Record { catalog: other, source, .. }) if other.identity != catalog.identity => {
                    return Err(Error::Invalid(format!(
                        "{} holds backups of another database, which was at {}; give each its own",
                        self.disk.describe(""),
                        source.escape_debug()
                    )));
                }
                record => return record.map(drop),
            }
        }
        Ok(())
    }

    /// Replaces a store file of a running database with a copy from here.
    pub fn mend(&self, source: &Source, file: &str, digest: Option<&str>) -> Result<()> {
        let object = self.copy_of(file, digest)?;
        let failure = |error| self.disk.read_failure(&object, &error);
        let copy = self.disk.open(&object).map_err(failure)?;
        for (part, bytes) in (0..).zip(file::parts(&*copy)) {
            let bytes = bytes.map_err(failure)?.into();
            source.ask(StorageRequest::Stage { file: file.into(), part, bytes })?;
        }
        source.ask(StorageRequest::Replace(file.into())).map(drop)
    }
}
