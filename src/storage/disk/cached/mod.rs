//! Keeps parts of a shared root's store files on local disk.
//!
//! Objects never change and names are never used again, so a copy cannot be stale. The cache is
//! never needed: when its disk fails, reads go to the root.

mod downloads;
mod file;
mod read_ahead;
mod slots;
mod table;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::Arc;

use downloads::Downloads;
use file::CachedFile;
use slots::{Filled, Slots};
use table::Key;
use xxhash_rust::xxh3::xxh3_128;

use super::RootSettings;
use super::{Disk, LogFile, ReadAt, Upload};
use crate::meters::s3::Bill;
use crate::model::{Error, Result};

/// Files are cached in parts of this size.
const PART: usize = 128 << 10;

pub struct CachedDisk {
    inner: Arc<dyn Disk>,
    namespace: String,
    /// `None` if the directory is unusable.
    slots: Option<Arc<Slots>>,
    downloads: Arc<Downloads>,
}

impl CachedDisk {
    /// Uses at most `capacity` bytes of `directory`, and serves only what was cached there under
    /// the same `namespace`. Parts on their way there take at most `memory` bytes. Fails if another
    /// process is using the directory.
    pub fn open(
        inner: Arc<dyn Disk>,
        directory: &Path,
        capacity: usize,
        memory: usize,
        namespace: &str,
    ) -> Result<Self> {
        let path = directory.display();
        let slots = match Slots::open(directory, capacity) {
            Ok(slots) => Some(Arc::new(slots)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(Error::Invalid(format!("another Minke server is using {path}")));
            }
            Err(error) => {
                tracing::warn!("store files will not be cached in {path}: {error}");
                None
            }
        };
        Ok(Self { inner, namespace: namespace.into(), slots, downloads: Downloads::new(memory) })
    }

    fn slots(&self) -> Option<Arc<Slots>> {
        self.slots.clone().filter(|slots| slots.capacity() > 0)
    }

    fn id_of(&self, name: &str) -> u128 {
        xxh3_128(format!("{}\0{name}", self.namespace).as_bytes())
    }

    fn forget(&self, name: &str) {
        if let Some(slots) = &self.slots {
            let file = self.id_of(name);
            slots.forget(
                Key { file, size: 0, part: 0 }..=Key { file, size: u64::MAX, part: u64::MAX },
            );
        }
    }
}

impl Disk for CachedDisk {
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.inner.create(name, bytes)
    }

    fn upload(&self, name: &str) -> io::Result<Box<dyn Upload>> {
        let inner = self.inner.upload(name)?;
        let Some(slots) = self.slots() else { return Ok(inner) };
        let (size, tail, filled) = Default::default();
        Ok(Box::new(WriteThrough { inner, slots, file: self.id_of(name), size, tail, filled }))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn ReadAt>> {
        self.inner.open(name)
    }

    fn open_sized(&self, name: &str, size: u64) -> io::Result<Arc<dyn ReadAt>> {
        let Some(slots) = self.slots() else { return self.inner.open_sized(name, size) };
        let first = Key { file: self.id_of(name), size, part: 0 };
        Ok(Arc::new(CachedFile::open(
            self.inner.clone(),
            name,
            first,
            slots,
            self.downloads.clone(),
        )?))
    }

    fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        self.inner.get(name)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.inner.list(folder)
    }

    fn list_after(&self, folder: &str, name: &str) -> io::Result<Vec<String>> {
        self.inner.list_after(folder, name)
    }

    fn delete_all(&self, names: &[String]) -> io::Result<()> {
        names.iter().for_each(|name| self.forget(name));
        self.inner.delete_all(names)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.forget(name);
        self.inner.delete(name)
    }

    fn open_log(&self, name: &str) -> io::Result<Box<dyn LogFile>> {
        self.inner.open_log(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.inner.rename(from, to)
    }

    fn bill(&self) -> Option<Arc<Bill>> {
        self.inner.bill()
    }

    fn describe(&self, name: &str) -> String {
        self.inner.describe(name)
    }

    fn settings(&self) -> &'static RootSettings {
        self.inner.settings()
    }

    /// Gives up the cache's directory too. Files that are still open read from the root.
    fn release(&self) {
        self.slots.iter().for_each(|slots| slots.release());
        self.inner.release();
    }
}

/// Copies an upload into slots, which become readable once the object exists.
struct WriteThrough {
    inner: Box<dyn Upload>,
    slots: Arc<Slots>,
    file: u128,
    size: u64,
    /// What has been written of the last part.
    tail: Vec<u8>,
    filled: Vec<(u64, Filled)>,
}

impl WriteThrough {
    fn end_part(&mut self) {
        // One large compaction must not push out everything else.
        if !self.tail.is_empty() && self.filled.len() < self.slots.capacity().div_ceil(2) {
            let part = (self.size - 1) / PART as u64;
            self.filled.extend(self.slots.fill(&self.tail).map(|slot| (part, slot)));
        }
        self.tail.clear();
    }
}

impl Upload for WriteThrough {
    fn write(&mut self, part: Vec<u8>) -> io::Result<()> {
        let mut rest = part.as_slice();
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(PART - self.tail.len()));
            self.tail.extend_from_slice(piece);
            self.size += piece.len() as u64;
            if self.tail.len() == PART {
                self.end_part();
            }
        }
        self.inner.write(part)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.inner.finish()?;
        self.end_part();
        for (part, slot) in self.filled.drain(..) {
            slot.publish(Key { file: self.file, size: self.size, part });
        }
        Ok(())
    }
}
