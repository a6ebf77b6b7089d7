//! Repairs one damaged file: replaces it from a backup, or sets it aside and goes on without it.

use super::{Archive, Source};
use crate::catalog;
use crate::config::Config;
use crate::model::verification::{Fault, Verification};
use crate::model::{Error, Result};
use crate::rpc::message::{Response, StorageRequest};
use crate::server::Services;
use crate::storage::repair::Damaged;

/// What a repair has done, and so what it has lost.
pub enum Outcome {
    /// The store file has been replaced with its copy in a backup.
    Replaced,
    /// The store file was sound already, and has only been opened again.
    Reopened,
    /// The manifest or catalog has been written again from the sound copy within it.
    Rewritten,
    /// The running database had all that it needs without the log or manifest.
    NotNeeded,
    StoreFileSetAside {
        is_in_snapshots: bool,
    },
    LogSetAside,
    ManifestSetAside,
    /// The catalog has lost its last `changes`, and with them this many store files.
    CatalogRolledBack {
        changes: u64,
        store_files: usize,
    },
}

/// Finds the name below the root with which a path or URL ends, and the kind of file that it is.
pub fn identify(path: &str) -> Result<(&str, Damaged)> {
    let path = path.trim().trim_end_matches('/');
    let mut names = path.rmatch_indices('/').map(|(at, _)| &path[at + 1..]);
    match names.find_map(|name| Some((name, Damaged::named(name).ok()?))) {
        Some(found) => Ok(found),
        None => Ok((path, Damaged::named(path)?)),
    }
}

/// No server starts on a damaged catalog, so this works on the root that the settings name.
pub fn repair_catalog(config: &Config) -> Result<Outcome> {
    Ok(match catalog::repair(&*Services::open(config)?.root)? {
        None => Outcome::Rewritten,
        Some(lost) => Outcome::CatalogRolledBack { changes: lost.count, store_files: lost.files },
    })
}

/// A store file, manifest or log that a running database has checked, and that can now be repaired.
pub struct CheckedFile<'a> {
    database: &'a Source,
    name: &'a str,
    kind: Damaged,
    /// What is wrong with the file. A store file has at most one fault.
    pub faults: Vec<Fault>,
}

impl<'a> CheckedFile<'a> {
    pub fn check(database: &'a Source, name: &'a str, kind: Damaged) -> Result<Self> {
        let Verification { files, mut faults, .. } = database.verify(Some(name))?;
        if kind == Damaged::StoreFile {
            if files == 0 {
                return Err(Error::Invalid(format!("no table or snapshot has the file {name}")));
            }
            faults = Vec::from_iter(faults.pop());
        }
        Ok(Self { database, name, kind, faults })
    }

    /// Replaces a store file with its copy in the archive.
    pub fn replace_from(&self, archive: &Archive) -> Result<Outcome> {
        let Some(fault) = self.faults.first() else {
            // An earlier attempt may have ended before the tables had opened the copy.
            self.database.ask(StorageRequest::Replace(self.name.into()))?;
            return Ok(Outcome::Reopened);
        };
        archive.repair_file(self.database, self.name, fault.digest.as_deref())?;
        Ok(Outcome::Replaced)
    }

    pub fn set_aside(&self) -> Result<Outcome> {
        match self.kind {
            Damaged::StoreFile => self.set_aside_store_file(),
            _ => self.set_aside_log_or_manifest(),
        }
    }

    fn set_aside_store_file(&self) -> Result<Outcome> {
        let Some(Fault { holders, .. }) = self.faults.first() else {
            return Err(Error::Invalid(format!("{} is not damaged", self.name)));
        };
        if holders.iter().all(|holder| holder.within.is_some()) {
            return Err(Error::Invalid(
                "only snapshots have it; delete those, or use --from".into(),
            ));
        }
        self.database.ask(StorageRequest::SetAside(self.name.into()))?;
        let is_in_snapshots = holders.iter().any(|holder| holder.within.is_some());
        Ok(Outcome::StoreFileSetAside { is_in_snapshots })
    }

    fn set_aside_log_or_manifest(&self) -> Result<Outcome> {
        let Self { database, name, kind, faults } = self;
        if faults.is_empty() {
            return Err(Error::Invalid(format!("{name} is not damaged, or no table needs it")));
        }
        let response = database.ask(StorageRequest::SetAside((*name).into()))?;
        let loses_rows = faults.iter().flat_map(|it| &it.holders).any(|it| !it.keys.is_empty());
        Ok(match (response, kind) {
            (Response::Changed(1), _) => Outcome::NotNeeded,
            (_, Damaged::Log(_)) => Outcome::LogSetAside,
            _ if loses_rows => Outcome::ManifestSetAside,
            _ => Outcome::Rewritten,
        })
    }
}
