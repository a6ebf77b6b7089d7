//! A directory that every node can reach, on one machine or a network file system.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use object_store::local::LocalFileSystem;
use object_store::{
    GetOptions, GetResult, MultipartUpload, ObjectStore, ObjectStoreExt, PutMode, PutPayload,
};

use super::calls::{root_cause, within};
use super::{BACKUP_FOLDERS, Backend, Options, UploadSession, is_abandoned, join};
use crate::model::{Error, Result};
use crate::runtime::threads;
use crate::storage::disk::private::{PrivateRoot, open_or_create};

const LOCK: &str = "LOCK";

pub struct Folder {
    root: PathBuf,
    private: PrivateRoot,
    objects: LocalFileSystem,
    /// A lock that the nodes share. It keeps out a standalone server, which locks the same file
    /// exclusively.
    lock: File,
}

impl Folder {
    pub fn open(root: PathBuf, options: &Options) -> Result<Self> {
        if let Some(key) = options.keys().next() {
            return Err(Error::Invalid(format!("a directory has no storage option '{key}'")));
        }
        let failure = |error: io::Error| Error::Storage(format!("{}: {error}", root.display()));
        let private = PrivateRoot::open(&root, &BACKUP_FOLDERS).map_err(failure)?;
        // Backups are often mounted read-only.
        let lock = File::open(root.join(LOCK)).or_else(|_| open_or_create(&root.join(LOCK)));
        let lock = lock.map_err(failure)?;
        lock.try_lock_shared().map_err(|error| match error {
            TryLockError::Error(error) => failure(error),
            TryLockError::WouldBlock => {
                Error::Invalid(format!("a standalone Minke server is using {}", root.display()))
            }
        })?;
        let objects = LocalFileSystem::new_with_prefix(&root).map_err(|e| failure(e.into()))?;
        let objects = objects.with_fsync(true).with_automatic_cleanup(true);
        Ok(Self { root, private, objects, lock })
    }

    async fn prepare_for(&self, name: &str) -> io::Result<()> {
        let (private, name) = (self.private.clone(), name.to_owned());
        blocking(move || private.prepare_for(&name)).await
    }

    /// Makes an object durable that its writer has linked and may have yet to sync.
    async fn sync_name(&self, name: &str) -> io::Result<()> {
        let path = self.root.join(name);
        blocking(move || path.parent().map_or(Ok(()), sync)).await
    }

    /// A file system that is no longer mounted must not look empty.
    async fn check_root(&self) -> io::Result<()> {
        let lock = self.root.join(LOCK);
        let gone = |error| io::Error::other(format!("the root's {LOCK} file is gone: {error}"));
        blocking(move || fs::metadata(lock).map(drop).map_err(gone)).await
    }
}

/// Runs a call on a thread that can be left behind if a network file system hangs.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    within(0, async { threads::spawn_blocking(work).await.ok_or(io::ErrorKind::Other)? }).await
}

fn sync(folder: &Path) -> io::Result<()> {
    match File::open(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        opened => opened?.sync_all(),
    }
}

fn explain(error: object_store::Error) -> io::Error {
    root_cause(&error)
}

/// The files and the folders in a folder. `object_store` writes `NAME#N` first.
fn entries(root: &Path, folder: &str) -> io::Result<(Vec<String>, Vec<String>)> {
    let (path, mut files, mut folders) = (root.join(folder), Vec::new(), Vec::new());
    let listing = match fs::read_dir(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok((files, folders));
        }
        listing => listing?,
    };
    for entry in listing {
        let entry = entry?;
        let Ok(file) = entry.file_name().into_string() else { continue };
        let name = join(folder, &file);
        if entry.file_type().is_ok_and(|it| it.is_dir() || it.is_symlink() && entry.path().is_dir())
        {
            folders.push(name);
        } else if file.rsplit_once('#').is_some_and(|(_, number)| number.parse::<u64>().is_ok()) {
            if entry.metadata().and_then(|it| it.modified()).is_ok_and(is_abandoned) {
                // The next listing tries again.
                drop(fs::remove_file(entry.path()));
            }
        } else if name != LOCK && !file.starts_with('.') {
            files.push(name);
        }
    }
    Ok((files, folders))
}

#[async_trait]
impl Backend for Folder {
    async fn create(&self, name: &str, payload: PutPayload) -> io::Result<()> {
        self.prepare_for(name).await?;
        match self.objects.put_opts(&name.into(), payload, PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => {
                self.sync_name(name).await.and(Err(ErrorKind::AlreadyExists.into()))
            }
            created => created.map(drop).map_err(explain),
        }
    }

    async fn start_upload(&self, name: &str) -> io::Result<Arc<dyn UploadSession>> {
        self.prepare_for(name).await?;
        let upload = self.objects.put_multipart(&name.into()).await.map_err(explain)?;
        Ok(Arc::new(FolderUpload(upload.into())))
    }

    async fn get(&self, name: &str, options: GetOptions) -> io::Result<GetResult> {
        let is_whole_read = options.range.is_none();
        match self.objects.get_opts(&name.into(), options).await {
            Err(object_store::Error::NotFound { .. }) => {
                self.check_root().await.and(Err(ErrorKind::NotFound.into()))
            }
            Ok(found) if is_whole_read => self.sync_name(name).await.and(Ok(found)),
            found => found.map_err(explain),
        }
    }

    async fn list(&self, folder: &str, _: &str) -> io::Result<Vec<String>> {
        let (mut folders, mut names) = (vec![folder.to_owned()], Vec::new());
        while let Some(folder) = folders.pop() {
            let root = self.root.clone();
            let (files, below) = blocking(move || entries(&root, &folder)).await?;
            names.extend(files);
            folders.extend(below);
        }
        let path = self.root.join(folder);
        blocking(move || sync(&path)).await?;
        self.check_root().await.and(Ok(names))
    }

    async fn delete(&self, names: &[String]) -> io::Result<()> {
        for name in names {
            match within(0, async { Ok(self.objects.delete(&name.as_str().into()).await) }).await? {
                Err(object_store::Error::NotFound { .. }) => {}
                deleted => deleted.map_err(explain)?,
            }
        }
        Ok(())
    }

    fn release(&self) {
        // If this fails, the lock is released when the folder is dropped.
        let _ = self.lock.unlock();
    }
}

struct FolderUpload(tokio::sync::Mutex<Box<dyn MultipartUpload>>);

#[async_trait]
impl UploadSession for FolderUpload {
    async fn put(&self, _: usize, payload: PutPayload) -> io::Result<()> {
        let size = payload.content_length() as u64;
        let put = self.0.lock().await.put_part(payload);
        within(size, async { put.await.map_err(explain) }).await
    }

    async fn complete(&self, _: u64) -> io::Result<()> {
        self.0.lock().await.complete().await.map(drop).map_err(explain)
    }

    async fn abort(&self) -> io::Result<()> {
        self.0.lock().await.abort().await.map_err(explain)
    }
}
