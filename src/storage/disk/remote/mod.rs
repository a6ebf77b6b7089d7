//! A storage root that the nodes of a cluster share: S3, HDFS or a directory.
//!
//! Every call ends in bounded time, and repeats only what failed quickly: riding out an outage is
//! up to the caller, who knows how long it can wait.

mod calls;
mod file;
mod folder;
mod hdfs;
mod root;
mod s3;
#[cfg(test)]
mod tests;
mod upload;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use calls::{Attempts, Runner, retry, within};
use file::{RemoteFile, object_size, read};
use object_store::{GetOptions, GetResult, PutPayload};
use root::Root;
use upload::{RemoteUpload, UploadSession};

use super::RootSettings;
use super::append::Appendable;
use super::{Disk, LogFile, ReadAt, Upload};
use crate::meters::s3::Bill;
use crate::model::{Error, Result};

type Options = BTreeMap<String, String>;

/// The folders of a root that holds backups.
const BACKUP_FOLDERS: [&str; 3] = ["backups", "claims", "files"];

/// What differs between kinds of storage. Names are relative to the root. Errors are `NotFound`
/// and `AlreadyExists` only where that is known of the object.
#[async_trait]
trait Backend: Send + Sync + 'static {
    async fn create(&self, name: &str, payload: PutPayload) -> io::Result<()>;
    async fn start_upload(&self, name: &str) -> io::Result<Arc<dyn UploadSession>>;
    async fn get(&self, name: &str, options: GetOptions) -> io::Result<GetResult>;
    /// Lists a folder in any order. It applies its own timeout to each step, since only it knows
    /// how many there are.
    async fn list(&self, folder: &str, after: &str) -> io::Result<Vec<String>>;
    /// Deletes the names that exist. It applies its own timeouts too.
    async fn delete(&self, names: &[String]) -> io::Result<()>;
    /// Called when a call has timed out, since a connection that is kept open may be dead.
    fn reconnect(&self) {}
    fn release(&self) {}
    fn appendable(&self) -> Option<Arc<dyn Appendable>> {
        None
    }
    fn bill(&self) -> Option<Arc<Bill>> {
        None
    }
}

/// Whether a temporary file is so old that its writer must have been killed.
#[expect(clippy::disallowed_methods, reason = "a simulation replaces this whole back end")]
fn is_abandoned(modified: SystemTime) -> bool {
    modified.elapsed().is_ok_and(|age| age > Duration::from_secs(24 * 3600))
}

fn join(folder: &str, name: &str) -> String {
    let slash = if folder.is_empty() || name.is_empty() { "" } else { "/" };
    format!("{folder}{slash}{name}")
}

/// A shared root. Its clones share their connections.
#[derive(Clone)]
pub struct Remote {
    url: Arc<str>,
    backend: Arc<dyn Backend>,
    runner: Arc<Runner>,
}

impl Remote {
    /// Takes `s3://bucket/prefix`, `hdfs://host:port/path`, or a directory as a path or `file://`.
    /// No server is contacted yet.
    pub fn open(root: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        let root = Root::parse(root)?;
        let url = root.to_string();
        let runner = Runner::start().map_err(|error| Error::Storage(format!("{url}: {error}")))?;
        let runner = Arc::new(runner);
        let backend: Arc<dyn Backend> = match root {
            Root::S3 { bucket, prefix } => Arc::new(s3::S3::open(&bucket, prefix, options)?),
            Root::Hdfs { namenode, path } => {
                Arc::new(hdfs::Hdfs::open(&namenode, path, options, runner.clone())?)
            }
            Root::Folder(path) => Arc::new(folder::Folder::open(path, options)?),
        };
        Ok(Self { url: url.into(), backend, runner })
    }

    fn call<T: Send + 'static, F: Future<Output = io::Result<T>> + Send + 'static>(
        &self,
        name: &str,
        call: impl FnOnce(Arc<dyn Backend>, String) -> F,
    ) -> io::Result<T> {
        let result = self.runner.spawn(call(self.backend.clone(), name.into())).wait();
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
            self.backend.reconnect();
        }
        result
    }

    fn put(&self, name: &str, payload: PutPayload) -> io::Result<()> {
        self.call(name, |backend, name| async move { create(&*backend, &name, payload).await })
    }
}

async fn create(backend: &dyn Backend, name: &str, payload: PutPayload) -> io::Result<()> {
    let size = payload.content_length() as u64;
    let mut attempts = Attempts::new(size);
    loop {
        match within(size, backend.create(name, payload.clone())).await {
            // An attempt whose answer was lost may be what took the name.
            Err(error) if error.kind() == ErrorKind::AlreadyExists && attempts.have_failed() => {
                return match read(backend, name, None).await {
                    Ok((found, _)) if found == Bytes::from(payload) => Ok(()),
                    Ok(_) => Err(error),
                    Err(error) => Err(io::Error::other(error)),
                };
            }
            Err(error) => attempts.pause_after(error).await?,
            Ok(()) => return Ok(()),
        }
    }
}

impl Disk for Remote {
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.put(name, bytes.into())
    }

    fn upload(&self, name: &str) -> io::Result<Box<dyn Upload>> {
        Ok(Box::new(RemoteUpload::new(self.clone(), name)))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn ReadAt>> {
        let size = self.call(name, |backend, name| async move {
            retry(0, || object_size(&*backend, &name)).await
        })?;
        self.open_sized(name, size)
    }

    fn open_sized(&self, name: &str, size: u64) -> io::Result<Arc<dyn ReadAt>> {
        Ok(Arc::new(RemoteFile { remote: self.clone(), name: name.into(), size }))
    }

    fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        self.call(name, |backend, name| async move { Ok(read(&*backend, &name, None).await?.0) })
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.list_after(folder, "")
    }

    fn list_after(&self, folder: &str, name: &str) -> io::Result<Vec<String>> {
        let after = name.to_owned();
        let mut names = self.call(folder, |backend, folder| async move {
            retry(0, || backend.list(&folder, &after)).await
        })?;
        names.retain(|it| it.as_str() > name);
        names.sort_unstable();
        Ok(names)
    }

    fn delete_all(&self, names: &[String]) -> io::Result<()> {
        // S3 deletes up to 1,000 objects in one request.
        names.chunks(1000).map(<[_]>::to_vec).try_for_each(|names| {
            self.call("", |backend, _| async move { retry(0, || backend.delete(&names)).await })
        })
    }

    /// Succeeds if the object is missing, since S3 does not tell.
    fn delete(&self, name: &str) -> io::Result<()> {
        self.delete_all(&[name.into()])
    }

    fn open_log(&self, _: &str) -> io::Result<Box<dyn LogFile>> {
        Err(io::Error::new(ErrorKind::Unsupported, "shared storage has no log files"))
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::Error::new(ErrorKind::Unsupported, "shared storage renames nothing"))
    }

    fn appendable(&self) -> Option<Arc<dyn Appendable>> {
        self.backend.appendable()
    }

    fn bill(&self) -> Option<Arc<Bill>> {
        self.backend.bill()
    }

    fn describe(&self, name: &str) -> String {
        join(&self.url, name)
    }

    fn settings(&self) -> &'static RootSettings {
        &RootSettings::SHARED
    }

    fn release(&self) {
        self.backend.release();
    }
}
