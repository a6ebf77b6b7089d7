//! Keeps a bounded number of a directory's store files open, and opens the others when they are
//! read.
//!
//! A view may still read a file that has been deleted, and cannot rely on its descriptor staying
//! open. So a file that has readers is renamed instead, and its last reader removes it. The new
//! name is that of an unfinished object, which no listing shows and the next start removes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::ReadAt;
use super::local_file::LocalFile;

/// A deleted file is renamed to `NAME#ID`. `object_store` numbers its unfinished objects of one
/// name in the same way from 1, and never gets this far.
const FIRST_ID: u64 = 1 << 20;

pub struct FileCache {
    root: PathBuf,
    open: Cache<u64, Arc<LocalFile>>,
    /// The files that have readers and have not been deleted.
    by_name: Mutex<HashMap<Arc<str>, Weak<FileHandle>>>,
    last_id: AtomicU64,
}

/// A store file that has readers. Its descriptor may be closed and opened again at any time.
pub struct FileHandle {
    cache: Arc<FileCache>,
    id: u64,
    name: Arc<str>,
    size: u64,
    /// Locked while the file is opened or renamed.
    is_deleted: Mutex<bool>,
}

impl FileCache {
    pub fn new(root: &Path, most_open: usize) -> Arc<Self> {
        let (root, open) = (root.into(), Cache::new(most_open));
        Arc::new(Self { root, open, by_name: Mutex::default(), last_id: FIRST_ID.into() })
    }

    pub fn open(self: &Arc<Self>, name: &str) -> io::Result<Arc<FileHandle>> {
        let file = LocalFile::new(File::open(self.root.join(name))?)?;
        let mut by_name = self.by_name.lock();
        // An operator may have put a sound copy in the place of a file that has readers.
        let known = by_name.get(name).and_then(Weak::upgrade);
        let handle = known.clone().filter(|it| it.size == file.size()).unwrap_or_else(|| {
            let (id, size) = (self.last_id.fetch_add(1, Ordering::Relaxed), file.size());
            let (cache, is_deleted) = (self.clone(), Mutex::new(false));
            Arc::new(FileHandle { cache, id, name: name.into(), size, is_deleted })
        });
        by_name.insert(handle.name.clone(), Arc::downgrade(&handle));
        drop(by_name);
        self.open.insert(handle.id, file.into());
        Ok(handle)
    }

    /// Renames a file that has readers, so that the last of them deletes it. False if the caller
    /// must delete it now.
    pub fn delete_later(&self, name: &str) -> bool {
        let Some(file) = self.by_name.lock().remove(name).and_then(|it| it.upgrade()) else {
            return false;
        };
        let mut is_deleted = file.is_deleted.lock();
        // A disk may be too full even for this. Its space then matters more than the readers.
        *is_deleted = fs::rename(file.path(false), file.path(true)).is_ok();
        *is_deleted
    }
}

impl FileHandle {
    fn path(&self, is_deleted: bool) -> PathBuf {
        match is_deleted {
            true => self.cache.root.join(format!("{}#{}", self.name, self.id)),
            false => self.cache.root.join(&*self.name),
        }
    }

    fn reopen(&self) -> io::Result<Arc<LocalFile>> {
        let is_deleted = self.is_deleted.lock();
        match File::open(self.path(*is_deleted)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "it is missing"))
            }
            opened => LocalFile::new(opened?).map(Arc::new),
        }
    }
}

impl ReadAt for FileHandle {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.cache.open.get_or_insert_with(&self.id, || self.reopen())?.read_at(buffer, offset)
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.cache.open.get(&self.id).is_some_and(|file| file.try_read_at(buffer, offset))
    }
}

impl Drop for FileHandle {
    fn drop(&mut self) {
        self.cache.open.remove(&self.id);
        let mut by_name = self.cache.by_name.lock();
        if by_name.get(&self.name).is_some_and(|known| known.strong_count() == 0) {
            by_name.remove(&self.name);
        }
        drop(by_name);
        if *self.is_deleted.get_mut() {
            // The folder goes only if it is empty. What stays is removed at the next start.
            let path = self.path(true);
            drop(
                fs::remove_file(&path).and_then(|()| path.parent().map_or(Ok(()), fs::remove_dir)),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deleted_files_stay_readable_however_few_are_open() {
        let root = tempfile::tempdir().unwrap();
        let (cache, folder) = (FileCache::new(root.path(), 4), root.path().join("region"));
        fs::create_dir(&folder).unwrap();
        let open = |number: u8| {
            let name = format!("region/{number}");
            fs::write(root.path().join(&name), [number]).unwrap();
            let file = cache.open(&name).unwrap();
            assert!(cache.delete_later(&name) && !root.path().join(&name).exists());
            file
        };
        let files: Vec<_> = (0..100).map(open).collect();
        for (number, file) in (0..).zip(&files) {
            let mut byte = [0];
            file.read_at(&mut byte, 0).unwrap();
            assert_eq!(byte, [number]);
            assert!(cache.open.len() <= 4);
        }
        drop(files);
        assert!(!folder.exists() && cache.open.is_empty());
    }
}
