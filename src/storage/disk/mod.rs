//! A storage root: a local directory, S3 or HDFS. It is a trait so that tests can fill it, break it
//! and cut its power. Every call may block.

pub mod append;
mod cached;
mod directory;
pub mod document;
mod file_cache;
pub mod format;
pub mod identity;
pub mod layout;
mod local_file;
pub mod parallel;
mod private;
mod read_at;
#[cfg(feature = "cluster")]
mod remote;
pub mod reserve;
mod settings;
mod simulated;

use std::io;
use std::sync::Arc;

pub use cached::CachedDisk;
pub use directory::Directory;
pub use read_at::*;
#[cfg(feature = "cluster")]
pub use remote::Remote;
pub use settings::{LogKind, RootSettings};
pub use simulated::{Operation, SimulatedDisk};

use crate::meters::s3::Bill;
use crate::model::{Error, Result};

/// Immutable objects, and the files of the log. Names are paths below the root.
pub trait Disk: Send + Sync + 'static {
    /// Durably creates an object, or fails with `AlreadyExists`. After any other error it may
    /// exist, now or later.
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()>;
    /// Starts an object that is written in parts.
    fn upload(&self, name: &str) -> io::Result<Box<dyn Upload>>;
    /// Opens an object or log file. [`RootSettings::reads_deleted_files`] says whether it can still
    /// be read once it is deleted.
    fn open(&self, name: &str) -> io::Result<Arc<dyn ReadAt>>;
    /// Opens a store file that should have this size. It may be read through a cache, and a missing
    /// file may not show until the first read.
    fn open_sized(&self, name: &str, _size: u64) -> io::Result<Arc<dyn ReadAt>> {
        self.open(name)
    }
    /// Reads a whole object, never from a cache.
    fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        let file = self.open(name)?;
        let mut bytes = vec![0; file.size() as usize];
        file.read_at(&mut bytes, 0).map(|()| bytes)
    }
    /// Every name below a folder. The names directly in the folder are durable once they have been
    /// listed.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// The names below a folder that sort after this one.
    fn list_after(&self, folder: &str, name: &str) -> io::Result<Vec<String>> {
        Ok(self.list(folder)?.into_iter().filter(|it| it.as_str() > name).collect())
    }
    /// Deletes those of the names that exist.
    fn delete_all(&self, names: &[String]) -> io::Result<()> {
        names.iter().try_for_each(|name| match self.delete(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            deleted => deleted,
        })
    }
    /// Deletes an object or log file. A power cut may undo this, until something is next created or
    /// renamed in the folder.
    fn delete(&self, name: &str) -> io::Result<()>;
    /// Opens a log file for writing, and creates it if it is missing.
    fn open_log(&self, name: &str) -> io::Result<Box<dyn LogFile>>;
    /// Durably renames a log file.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// The files that can be appended to, if this is a shared root that has such. Its logs are then
    /// made of those.
    fn appendable(&self) -> Option<Arc<dyn append::Appendable>> {
        None
    }
    /// What the calls to this root have cost, if it is of a kind that charges for each.
    fn bill(&self) -> Option<Arc<Bill>> {
        None
    }
    /// The name as an operator would look for it.
    fn describe(&self, name: &str) -> String;
    fn settings(&self) -> &'static RootSettings {
        &RootSettings::LOCAL
    }
    /// Lets another server use the root. Nothing is written after this.
    fn release(&self) {}
}

/// An object that is being written, which leaves nothing behind if it is dropped.
pub trait Upload: Send {
    fn write(&mut self, part: Vec<u8>) -> io::Result<()>;
    /// Makes the object visible and durable.
    fn finish(&mut self) -> io::Result<()>;
}

pub trait LogFile: Send {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

/// Counts a failure of storage and turns it into an error. Clients retry while shared storage is
/// away, but not when a local disk fails.
pub fn failure(path: &str, error: &io::Error, root: &RootSettings) -> Error {
    metrics::counter!("minke_storage_errors_total").increment(1);
    let error = Error::Storage(format!("{path}: {error}"));
    if root.failures_pass { Error::Unavailable(error.to_string()) } else { error }
}

/// Conveniences whose errors name the file.
pub trait DiskExt: Disk {
    fn failure(&self, name: &str, error: &io::Error) -> Error {
        failure(&self.describe(name), error, self.settings())
    }

    fn names(&self, folder: &str) -> Result<Vec<String>> {
        self.list(folder).map_err(|error| self.failure(folder, &error))
    }

    /// The error for a failed read of something that must exist, so that its absence is damage.
    fn read_failure(&self, name: &str, error: &io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::NotFound => format::damaged(&self.describe(name), "it is missing"),
            io::ErrorKind::InvalidData => format::damaged(&self.describe(name), error.to_string()),
            _ => self.failure(name, error),
        }
    }

    fn read_all(&self, name: &str) -> Result<Vec<u8>> {
        self.get(name).map_err(|error| self.read_failure(name, &error))
    }

    /// `None` if there is no such object.
    fn read_if_present(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self.get(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| self.failure(name, &error)),
        }
    }

    /// Creates an object. False if the name is taken.
    fn create_if_absent(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        match self.create(name, bytes) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|()| true).map_err(|error| self.failure(name, &error)),
        }
    }

    /// Deletes garbage, and says whether it is gone. A failure is only logged, since garbage is
    /// found again at the next start.
    fn discard_all(&self, names: &[String]) -> bool {
        let Some(first) = names.first() else { return true };
        let warn = |error: &_| tracing::warn!("cannot delete {}: {error}", self.describe(first));
        self.delete_all(names).inspect_err(warn).is_ok()
    }

    fn discard(&self, name: &str) {
        self.discard_all(&[name.into()]);
    }
}

impl<T: Disk + ?Sized> DiskExt for T {}
