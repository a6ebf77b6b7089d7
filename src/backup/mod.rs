//! Backups of a whole database, in a directory or a bucket. Every call blocks.
//!
//! A file's name there ends with the digest of its content, so it never stands for another, and a
//! sound copy need not be sent again. A backup is a *record* that names files. It is written only
//! after each of them has been read from the place and found sound: until then it does not exist.

mod archive;
mod claim;
mod restore;
mod restore_table;
mod take;

use std::collections::BTreeMap;

pub use archive::Archive;
use parking_lot::Mutex;
pub use restore_table::TableChoice;
use serde::{Deserialize, Serialize};
pub use take::{Source, Taken};

use crate::catalog::Catalog;
use crate::model::ids::RegionId;
use crate::model::{Error, Result, Timestamp};
use crate::runtime::threads;
use crate::storage::file::{Digest, FileInfo};
use crate::storage::manifest::Listing;
use crate::storage::repair;

const FILES_FOLDER: &str = "files";
/// Files that are copied side by side. On S3, each has buffers of up to 36 MiB.
const COPIES_AT_ONCE: usize = 4;

/// Is told of the bytes that are done, and of how many there are in all.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// It has every write that was acknowledged before.
    pub began_at: Timestamp,
    /// Where the database was, in words.
    pub source: String,
    pub catalog: Catalog,
    regions: BTreeMap<RegionId, Listing>,
    /// The digest of each.
    modules: BTreeMap<u64, String>,
}

impl Record {
    /// Each store file once, by its name in a backup, with a region that has it.
    fn files(&self) -> Result<BTreeMap<String, (RegionId, &FileInfo)>> {
        let files = self.regions.iter().flat_map(|(id, it)| it.files().map(move |it| (*id, it.1)));
        files.map(|(id, info)| Ok((file_object(info)?, (id, info)))).collect()
    }

    /// Every name that it needs.
    fn objects(&self) -> Result<Vec<String>> {
        let modules = self.modules.iter().map(|(id, digest)| module_object(*id, digest));
        Ok(self.files()?.into_keys().chain(modules).collect())
    }

    pub fn bytes(&self) -> Result<u64> {
        Ok(self.files()?.values().map(|(_, info)| info.bytes).sum())
    }

    fn listing(&self, region: RegionId) -> Result<&Listing> {
        let lacking = || Error::Invalid(format!("the backup lacks region {region}"));
        self.regions.get(&region).ok_or_else(lacking)
    }
}

/// The start of the names that copies of a store file have.
fn file_prefix(name: &str) -> Result<String> {
    let (region, number) = repair::place_of(name)?;
    Ok(format!("{FILES_FOLDER}/{region}-{number}-"))
}

fn file_object(info: &FileInfo) -> Result<String> {
    let digest = info.digest.as_ref().filter(|it| it.chars().all(|it| it.is_ascii_hexdigit()));
    let digest = digest.ok_or_else(|| Error::Invalid(format!("{} has no digest", info.name)))?;
    Ok(format!("{}{digest}.store", file_prefix(&info.name)?))
}

fn module_object(id: u64, digest: &str) -> String {
    format!("{FILES_FOLDER}/{id}-{digest}.module")
}

fn digest_of(bytes: &[u8]) -> String {
    let mut digest = Digest::default();
    digest.add(bytes);
    digest.finish()
}

/// Tells `advance` of the bytes of each part.
fn counted(
    parts: impl Iterator<Item = Result<Vec<u8>>>,
    advance: &dyn Fn(u64),
) -> impl Iterator<Item = Result<Vec<u8>>> {
    parts.inspect(move |part| advance(part.as_ref().map_or(0, Vec::len) as u64))
}

/// Runs `work` on each file, a few at a time, until one fails. It counts the bytes that it has done.
/// A file comes with its name in the backup, and with what else `work` needs to know of it.
fn for_each_file<T: Send>(
    files: Vec<(String, (T, &FileInfo))>,
    progress: Progress,
    work: impl Fn(&str, T, &FileInfo, &dyn Fn(u64)) -> Result<()> + Sync,
) -> Result<()> {
    let total = files.iter().map(|(_, (_, info))| info.bytes).sum();
    let (queue, done, failure) = (Mutex::new(files), Mutex::new(0), Mutex::new(None));
    let advance = |bytes| {
        let done = &mut *done.lock();
        *done += bytes;
        progress(*done, total);
    };
    let take_turns = || {
        while let Some((object, (known, info))) = { queue.lock().pop() } {
            if let Err(error) = work(&object, known, info, &advance) {
                queue.lock().clear();
                failure.lock().get_or_insert(error);
            }
        }
    };
    threads::run_on_threads(COPIES_AT_ONCE, &take_turns);
    failure.into_inner().map_or(Ok(()), Err)
}
