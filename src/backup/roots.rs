//! Opens and verifies storage that no running server is asked about: an archive, the directory of
//! a stopped server, or the root of a cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Archive;
use crate::catalog::verify::Root;
use crate::config::Config;
use crate::model::verification::Verification;
use crate::model::{Error, Result};
use crate::runtime::clock::SystemClock;
use crate::server::Services;
use crate::storage::disk::{Disk, Remote};

/// `location` is a directory or a URL, and `options` are those for S3 or HDFS.
pub fn open_archive(location: &str, options: &BTreeMap<String, String>) -> Result<Archive> {
    let disk = Arc::new(Remote::open(location, options)?);
    Ok(Archive { disk, clock: Arc::new(SystemClock::default()) })
}

/// Opens the storage root that a server's settings name, and creates its directory if need be.
pub fn open_root(config: &Config) -> Result<Remote> {
    match &config.cluster {
        Some(cluster) => Remote::open(&cluster.root, &cluster.storage),
        None => open_directory(&config.data),
    }
}

fn open_directory(path: &Path) -> Result<Remote> {
    let path = std::path::absolute(path).map_err(|error| Error::Invalid(error.to_string()))?;
    let not_utf8 = || Error::Invalid(format!("{} is not UTF-8", path.display()));
    Remote::open(path.to_str().ok_or_else(not_utf8)?, &BTreeMap::new())
}

/// Checks one backup, or all of them. A location with no backups is checked as a database's root.
pub fn verify_location(archive: &Archive, backup: Option<u64>) -> Result<Verification> {
    let numbers = match backup {
        Some(number) => vec![archive.choose(Some(number))?],
        None => archive.numbers()?,
    };
    match numbers.is_empty() {
        true => verify_root(&*archive.disk, &*archive.disk),
        false => archive.verify(&numbers),
    }
}

/// Checks the root and the logs that a server's settings name.
pub fn verify_configured(config: &Config) -> Result<Verification> {
    if config.cluster.is_some() {
        let Services { root, log_root, .. } = Services::open(config)?;
        return verify_root(&*root, &*log_root);
    }
    let root = open_directory(&config.data)?;
    verify_root(&root, &root)
}

fn verify_root(disk: &dyn Disk, log_disk: &dyn Disk) -> Result<Verification> {
    let cancelled = &AtomicBool::new(false);
    Root { disk, log_disk, is_log_in_use: false, only: None, cancelled }.verify()
}
