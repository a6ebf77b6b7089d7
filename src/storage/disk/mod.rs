//! A storage root, passed in so that tests can cut its power. Every call may block.

mod directory;
mod simulated;

use std::io;
use std::sync::Arc;

pub use directory::Directory;
pub use simulated::{Operation, SimulatedDisk};

use super::format;
use crate::model::{Error, Result};

/// Immutable objects, and the files of the log. Names are paths below the root.
pub trait Disk: Send + Sync + 'static {
    /// Durably creates an object, unless the name is taken.
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()>;
    /// Starts an object that is written in parts.
    fn upload(&self, name: &str) -> io::Result<Box<dyn Upload>>;
    /// Opens an object or log file, which stays readable after it is deleted.
    fn open(&self, name: &str) -> io::Result<Arc<dyn ReadAt>>;
    /// Every name below a folder. Those directly in it are durable.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// A power cut may undo this, until something is next created or renamed in the folder.
    fn delete(&self, name: &str) -> io::Result<()>;
    /// Opens a log file for writing, and creates it if it is missing.
    fn open_log(&self, name: &str) -> io::Result<Box<dyn LogFile>>;
    /// Durably renames a log file.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// The name as an operator would look for it.
    fn describe(&self, name: &str) -> String;
    /// Lets another server use the root. Nothing is written after this.
    fn release(&self) {}
}

/// An object in the making, which leaves nothing behind if it is dropped.
pub trait Upload: Send {
    fn write(&mut self, part: Vec<u8>) -> io::Result<()>;
    /// Makes the object visible and durable.
    fn finish(&mut self) -> io::Result<()>;
}

pub trait ReadAt: Send + Sync {
    fn size(&self) -> u64;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Reads only what takes no waiting, and says whether that filled the buffer.
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool;
}

pub trait LogFile: Send {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

/// Conveniences whose errors name the file.
pub trait DiskExt: Disk {
    fn failure(&self, name: &str, error: &io::Error) -> Error {
        Error::Storage(format!("{}: {error}", self.describe(name)))
    }

    fn names(&self, folder: &str) -> Result<Vec<String>> {
        self.list(folder).map_err(|error| self.failure(folder, &error))
    }

    /// Opens something that must exist.
    fn open_needed(&self, name: &str) -> Result<Arc<dyn ReadAt>> {
        self.open(name).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format::damaged(&self.describe(name), "it is missing"),
            _ => self.failure(name, &error),
        })
    }

    fn read_all(&self, name: &str) -> Result<Vec<u8>> {
        let file = self.open_needed(name)?;
        let mut bytes = vec![0; file.size() as usize];
        file.read_at(&mut bytes, 0).map_err(|error| self.failure(name, &error))?;
        Ok(bytes)
    }

    /// Deletes garbage. What cannot be deleted now is found again at the next start.
    fn discard(&self, name: &str) {
        if let Err(error) = self.delete(name)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot delete {}: {error}", self.describe(name));
        }
    }
}

impl<T: Disk + ?Sized> DiskExt for T {}
