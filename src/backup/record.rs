//! The record of one backup, and the names that its files have in the archive.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::model::ids::RegionId;
use crate::model::{Error, Result, Timestamp};
use crate::storage::file::{Digest, FileInfo};
use crate::storage::manifest::Listing;
use crate::storage::repair;

pub const FILES_FOLDER: &str = "files";

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// The backup has every write that was acknowledged before this time.
    pub began_at: Timestamp,
    /// The address or directory that the database had, for messages.
    pub source: String,
    pub catalog: Catalog,
    /// The store files of each region.
    pub(super) regions: BTreeMap<RegionId, Listing>,
    /// The digest of each coprocessor module, by its id.
    pub(super) modules: BTreeMap<u64, String>,
}

impl Record {
    /// Each store file once, by its name in the archive, with one of the regions that refer to it.
    pub(super) fn files(&self) -> Result<BTreeMap<String, (RegionId, &FileInfo)>> {
        let files = self.regions.iter().flat_map(|(id, it)| it.files().map(move |it| (*id, it.1)));
        files.map(|(id, info)| Ok((file_object(info)?, (id, info)))).collect()
    }

    /// The names of all the store files and modules that the backup needs in the archive.
    pub(super) fn objects(&self) -> Result<Vec<String>> {
        let modules = self.modules.iter().map(|(id, digest)| module_object(*id, digest));
        Ok(self.files()?.into_keys().chain(modules).collect())
    }

    pub fn bytes(&self) -> Result<u64> {
        Ok(self.files()?.values().map(|(_, info)| info.bytes).sum())
    }

    pub(super) fn listing(&self, region: RegionId) -> Result<&Listing> {
        let lacking = || Error::Invalid(format!("the backup lacks region {region}"));
        self.regions.get(&region).ok_or_else(lacking)
    }
}

/// The prefix that every copy of a store file has in the archive. The digest follows it.
pub fn file_prefix(name: &str) -> Result<String> {
    let (region, number) = repair::region_and_number_of(name)?;
    Ok(format!("{FILES_FOLDER}/{region}-{number}-"))
}

pub fn file_object(info: &FileInfo) -> Result<String> {
    let digest = info.digest.as_ref().filter(|it| it.chars().all(|it| it.is_ascii_hexdigit()));
    let digest = digest.ok_or_else(|| Error::Invalid(format!("{} has no digest", info.name)))?;
    Ok(format!("{}{digest}.store", file_prefix(&info.name)?))
}

pub fn module_object(id: u64, digest: &str) -> String {
    format!("{FILES_FOLDER}/{id}-{digest}.module")
}

pub fn digest_of(bytes: &[u8]) -> String {
    let mut digest = Digest::default();
    digest.add(bytes);
    digest.finish()
}
