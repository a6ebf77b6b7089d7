//! A local directory as a storage root.
//!
//! Objects are made and deleted through `object_store`. Store files are read through a cache of
//! open files, since a get cannot afford an `open` and a change of thread for each block.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutMode};

use super::file_cache::FileCache;
use super::local_file::LocalFile;
use super::private::{PrivateRoot, create_folder, open_or_create, sync_parent};
use super::{Disk, LogFile, ReadAt, Upload, layout};
use crate::model::{Error, Result};
use crate::runtime::descriptors;
use crate::runtime::threads;

pub struct Directory {
    root: PathBuf,
    private: PrivateRoot,
    objects: LocalFileSystem,
    store_files: Arc<FileCache>,
    /// The system releases the lock however the process ends.
    lock: File,
}

impl Directory {
    /// Creates the directory if need be, and claims it for this process.
    pub fn open(root: &Path) -> Result<Self> {
        let failure = |error: io::Error| Error::Storage(format!("{}: {error}", root.display()));
        let private = PrivateRoot::open(root, &[layout::LOG_FOLDER]).map_err(failure)?;
        let lock = open_or_create(&root.join("LOCK")).map_err(failure)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => failure(error),
            TryLockError::WouldBlock => {
                Error::Invalid(format!("another Minke server is using {}", root.display()))
            }
        })?;
        for folder in [
            layout::CATALOG_FOLDER,
            layout::MODULES_FOLDER,
            layout::REGIONS_FOLDER,
            layout::DAMAGED_FOLDER,
            layout::STAGING_FOLDER,
        ] {
            remove_unfinished_objects(&root.join(folder)).map_err(failure)?;
        }
        let objects = LocalFileSystem::new_with_prefix(root).map_err(|e| failure(e.into()))?;
        let objects = objects.with_fsync(true).with_automatic_cleanup(true);
        let root = std::path::absolute(root).map_err(failure)?;
        let store_files = FileCache::new(&root, descriptors::Shares::of_process().store_files);
        Ok(Self { root, private, objects, store_files, lock })
    }
}

/// Blocks this thread on a call of `object_store`, which needs no runtime for local files.
fn wait<T>(call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    Ok(threads::block_on(call)?)
}

/// `object_store` writes `NAME#N` first, and hides such files from its listings.
fn remove_unfinished_objects(folder: &Path) -> io::Result<()> {
    if !folder.is_dir() {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let is_ours = |name| {
            let extensions = [
                layout::CATALOG,
                layout::MANIFEST,
                layout::STORE_FILE,
                layout::RESERVE,
                layout::MODULE,
                layout::PART,
            ];
            extensions.iter().any(|extension| layout::number_of(name, extension).is_some())
        };
        if entry.file_type()?.is_dir() {
            remove_unfinished_objects(&path)?;
        } else if path.to_string_lossy().rsplit_once('#').is_some_and(|(name, _)| is_ours(name)) {
            fs::remove_file(&path)?;
        }
    }
    Ok(())
}

impl Disk for Directory {
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.private.prepare_for(name)?;
        wait(self.objects.put_opts(&name.into(), bytes.into(), PutMode::Create.into())).map(drop)
    }

    fn upload(&self, name: &str) -> io::Result<Box<dyn Upload>> {
        self.private.prepare_for(name)?;
        let parts = wait(self.objects.put_multipart(&name.into()))?;
        Ok(Box::new(LocalUpload { parts, staged: self.root.join(format!("{name}#1")) }))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn ReadAt>> {
        Ok(Arc::new(LocalFile::new(File::open(self.root.join(name))?)?))
    }

    fn open_sized(&self, name: &str, _: u64) -> io::Result<Arc<dyn ReadAt>> {
        Ok(self.store_files.open(name)?)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        // A process that was killed may have left a name that it had yet to sync.
        match File::open(self.root.join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            opened => opened?.sync_all()?,
        }
        let objects = self.objects.list(Some(&folder.into()));
        wait(objects.map_ok(|object| object.location.to_string()).try_collect())
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        if self.store_files.delete_later(name) {
            return Ok(());
        }
        wait(self.objects.delete(&name.into()))
    }

    fn open_log(&self, name: &str) -> io::Result<Box<dyn LogFile>> {
        let path = self.root.join(name);
        if !path.exists() {
            let folder = self.root.join(layout::LOG_FOLDER);
            create_folder(&folder)?;
            sync_parent(&folder)?;
        }
        Ok(Box::new(open_or_create(&path)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let to = self.root.join(to);
        fs::rename(self.root.join(from), &to)?;
        sync_parent(&to)
    }

    fn describe(&self, name: &str) -> String {
        self.root.join(name).display().to_string()
    }

    fn release(&self) {
        // If this fails, the lock is released when the directory is dropped.
        let _ = self.lock.unlock();
    }
}

struct LocalUpload {
    parts: Box<dyn MultipartUpload>,
    /// The temporary file that `object_store` writes. It leaves that behind if completing fails.
    staged: PathBuf,
}

impl Upload for LocalUpload {
    fn write(&mut self, part: Vec<u8>) -> io::Result<()> {
        wait(self.parts.put_part(part.into()))
    }

    fn finish(&mut self) -> io::Result<()> {
        wait(self.parts.complete()).map(drop).inspect_err(|_| drop(fs::remove_file(&self.staged)))
    }
}

impl LogFile for File {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
