//! A directory in HDFS.

mod draft;
mod read;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use draft::{Draft, TEMPORARY};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use object_store::{GetOptions, GetResult, PutPayload};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use super::calls::{brief, root_cause, within};
use super::{BACKUP_FOLDERS, Backend, Options, UploadSession, is_abandoned, join};
use crate::model::{Error, Result};
use crate::storage::disk::private::{FOLDER_MODE, OTHERS, names_to_close};

const CALLS_AT_ONCE: usize = 16;
/// Just enough retries to find the active name node. The client's own defaults keep trying for
/// minutes.
const DEFAULTS: [(&str, &str); 3] = [
    ("dfs.client.failover.max.attempts", "4"),
    ("dfs.client.failover.sleep.base.millis", "5"),
    ("dfs.client.failover.sleep.max.millis", "20"),
];

pub struct Hdfs {
    /// The path of the root, without a slash at either end.
    root: String,
    client: Mutex<Client>,
    new_client: Box<dyn Fn() -> hdfs_native::Result<Client> + Send + Sync>,
    /// Set once the root is closed to other users.
    is_private: OnceCell<()>,
}

impl Hdfs {
    pub fn open(namenode: &str, root: String, options: &Options, runtime: Handle) -> Result<Self> {
        let mut config = Options::from(DEFAULTS.map(|(key, value)| (key.into(), value.into())));
        config.extend(options.clone());
        let user = config.remove("user");
        let is_known = |key: &str| ["dfs.", "fs.", "hadoop."].iter().any(|it| key.starts_with(it));
        if let Some(key) = config.keys().find(|key| !is_known(key)) {
            return Err(Error::Invalid(format!(
                "HDFS has no option '{key}'; it takes 'user', 'dfs.*', 'fs.*' and 'hadoop.*'"
            )));
        }
        let url = format!("hdfs://{namenode}");
        let new_client = Box::new(move || {
            let builder = ClientBuilder::new().with_url(&url).with_config(config.clone());
            let builder = user.iter().fold(builder, ClientBuilder::with_user);
            builder.with_io_runtime(runtime.clone()).build()
        });
        let client = new_client()
            .map_err(|error| Error::Invalid(format!("hdfs://{namenode}: {}", explain(error))))?;
        Ok(Self { root, client: Mutex::new(client), new_client, is_private: OnceCell::new() })
    }

    fn client(&self) -> Client {
        self.client.lock().clone()
    }

    fn path(&self, name: &str) -> String {
        format!("/{}", join(&self.root, name))
    }

    async fn draft(&self, name: &str) -> io::Result<Draft> {
        self.is_private.get_or_try_init(|| self.close_to_others()).await?;
        Draft::start(self.client(), self.path(name)).await
    }

    /// Closes the root to other users. The folders that a create makes implicitly take the mode of
    /// their parent.
    async fn close_to_others(&self) -> io::Result<()> {
        let (client, root) = (self.client(), self.path(""));
        let mode_of = async |path: &str| client.get_file_info(path).await.map(|it| it.permission);
        let mode = match mode_of(&root).await {
            Err(HdfsError::FileNotFound(_)) => {
                return client.mkdirs(&root, FOLDER_MODE, true).await.map_err(explain);
            }
            mode => mode.map_err(explain)?,
        };
        let (_, entries) = self.entries(String::new()).await?;
        let names = entries.iter().filter_map(|it| it.path.rsplit('/').next().map(String::from));
        for name in names_to_close(mode.into(), names.collect(), &BACKUP_FOLDERS) {
            let path = self.path(&name);
            let mode = u32::from(mode_of(&path).await.map_err(explain)?);
            // The top of the file system is everyone's, and any folder may be another user's.
            if mode & OTHERS != 0
                && path != "/"
                && let Err(error) = client.set_permission(&path, mode & !OTHERS).await
            {
                tracing::warn!("cannot close {path} to other users: {}", explain(error));
            }
        }
        Ok(())
    }

    async fn entries(&self, folder: String) -> io::Result<(String, Vec<FileStatus>)> {
        let (listing, mut entries) =
            (self.client().list_status_iter(&self.path(&folder), false), vec![]);
        loop {
            match within(0, async { Ok(listing.next().await) }).await? {
                Some(Ok(entry)) => entries.push(entry),
                // A folder goes only when it is empty.
                None | Some(Err(HdfsError::FileNotFound(_))) => return Ok((folder, entries)),
                Some(Err(error)) => return Err(explain(error)),
            }
        }
    }

    /// Removes a file or an empty folder. A create makes its folders in the same step as its file,
    /// so that is safe at any time.
    async fn remove(&self, name: String) -> io::Result<bool> {
        within(0, async { self.client().delete(&self.path(&name), false).await.map_err(explain) })
            .await
    }

    /// Takes away folders, and then their parents, for as long as they are empty.
    async fn prune(&self, mut folders: BTreeSet<String>) {
        while let Some(folder) = folders.pop_last() {
            match self.remove(folder.clone()).await {
                Ok(_) => folders.extend(parent(&folder)),
                Err(error) if error.kind() == ErrorKind::TimedOut => return,
                Err(_) => {}
            }
        }
    }
}

fn parent(name: &str) -> Option<String> {
    name.rsplit_once('/').map(|(folder, _)| folder.into())
}

fn explain(error: HdfsError) -> io::Error {
    match error {
        HdfsError::RPCError(class, message) | HdfsError::FatalRPCError(class, message) => {
            let class = class.rsplit('.').next().unwrap_or_default();
            io::Error::other(brief(&format!("{class}: {message}")))
        }
        error => root_cause(&error),
    }
}

#[async_trait]
impl Backend for Hdfs {
    async fn create(&self, name: &str, payload: PutPayload) -> io::Result<()> {
        let draft = self.draft(name).await?;
        let size = payload.content_length() as u64;
        let created = draft.append(payload).and_then(|()| draft.complete(size)).await;
        if created.is_err() {
            // If this fails, a listing removes the draft when it is old.
            drop(draft.abort().await);
        }
        created
    }

    async fn start_upload(&self, name: &str) -> io::Result<Arc<dyn UploadSession>> {
        Ok(Arc::new(self.draft(name).await?))
    }

    async fn get(&self, name: &str, options: GetOptions) -> io::Result<GetResult> {
        read::get(&self.client(), &self.path(name), options).await
    }

    async fn list(&self, folder: &str, _: &str) -> io::Result<Vec<String>> {
        let (mut folders, mut names, mut abandoned) = (vec![folder.to_owned()], vec![], vec![]);
        while !folders.is_empty() {
            let level = stream::iter(std::mem::take(&mut folders));
            let mut level = level.map(|it| self.entries(it)).buffer_unordered(CALLS_AT_ONCE);
            while let Some((folder, entries)) = level.try_next().await? {
                // A file lists as itself.
                let own_path = self.path(&folder);
                for entry in entries.iter().filter(|it| it.path.trim_end_matches('/') != own_path) {
                    let file = entry.path.rsplit('/').next().unwrap_or_default();
                    let modified = UNIX_EPOCH + Duration::from_millis(entry.modification_time);
                    if entry.isdir {
                        folders.push(join(&folder, file));
                    } else if !file.starts_with('.') {
                        names.push(join(&folder, file));
                    } else if file.ends_with(TEMPORARY) && is_abandoned(modified) {
                        abandoned.push(join(&folder, file));
                    }
                }
            }
        }
        // The next listing tries again.
        drop(self.delete(&abandoned).await);
        Ok(names)
    }

    async fn delete(&self, names: &[String]) -> io::Result<()> {
        let deletes = stream::iter(names.to_vec()).map(|name| self.remove(name));
        deletes.buffer_unordered(CALLS_AT_ONCE).try_collect::<Vec<_>>().await?;
        self.prune(names.iter().filter_map(|name| parent(name)).collect()).await;
        Ok(())
    }

    /// Replaces the client, which would otherwise wait on its one connection until TCP gives up.
    fn reconnect(&self) {
        if let Ok(client) = (self.new_client)() {
            *self.client.lock() = client;
        }
    }
}
