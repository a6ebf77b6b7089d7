//! The folders below a root in HDFS: listing them, deleting from them and keeping them private.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::client::Client;
use super::draft::TEMPORARY;
use super::messages::{
    Delete, Empty, FileStatus, GetListing, GetListingResponse, IS_DIR, Mkdirs, Permission,
    SetPermission, Source, StatusResponse, Verdict,
};
use super::within;
use crate::storage::disk::private::{FOLDER_MODE, OTHERS, names_to_close};
use crate::storage::disk::remote::{BACKUP_FOLDERS, is_abandoned, join};

const CALLS_AT_ONCE: usize = 16;

pub struct Namespace {
    client: Arc<Client>,
    /// The path of the root, without a slash at either end.
    root: String,
    /// Set once the root is closed to other users.
    is_private: OnceCell<()>,
}

impl Namespace {
    pub fn new(client: Arc<Client>, root: String) -> Self {
        Self { client, root, is_private: OnceCell::new() }
    }

    pub fn path(&self, name: &str) -> String {
        format!("/{}", join(&self.root, name))
    }

    /// The path of a file that is to be created, once other users cannot reach it.
    pub async fn private_path(&self, name: &str) -> io::Result<String> {
        self.is_private.get_or_try_init(|| self.close_to_others()).await?;
        Ok(self.path(name))
    }

    /// The folders that a create makes implicitly take the mode of their parent.
    async fn close_to_others(&self) -> io::Result<()> {
        let name_nodes = &self.client.name_nodes;
        let Some(mode) = self.mode_of("").await? else {
            let permission = Permission { mode: FOLDER_MODE };
            let request = Mkdirs { src: self.path(""), permission, create_parent: true };
            return name_nodes.call::<Verdict>("mkdirs", request).await.map(drop);
        };
        let names = self.entries("").await?.iter().map(name_of).collect();
        for name in names_to_close(mode, names, &BACKUP_FOLDERS) {
            let (path, mode) = (self.path(&name), self.mode_of(&name).await?.unwrap_or(0));
            let permission = Permission { mode: mode & !OTHERS };
            let request = SetPermission { src: path.clone(), permission };
            // The top of the file system is everyone's, and any folder may be another user's.
            if mode & OTHERS != 0
                && path != "/"
                && let Err(error) = name_nodes.call::<Empty>("setPermission", request).await
            {
                tracing::warn!("cannot close {path} to other users: {error}");
            }
        }
        Ok(())
    }

    async fn mode_of(&self, name: &str) -> io::Result<Option<u32>> {
        let StatusResponse { status } =
            self.client.name_nodes.call("getFileInfo", Source { src: self.path(name) }).await?;
        Ok(status.map(|status| status.permission.mode))
    }

    async fn entries(&self, folder: &str) -> io::Result<Vec<FileStatus>> {
        let mut entries: Vec<FileStatus> = Vec::new();
        loop {
            let start_after = entries.last().map(|last| last.name.clone()).unwrap_or_default();
            let request = GetListing { src: self.path(folder), start_after, need_location: false };
            let GetListingResponse { listing } =
                within(0, self.client.name_nodes.call("getListing", request)).await?;
            // A folder goes only when it is empty.
            let Some(listing) = listing else { return Ok(entries) };
            let is_done = listing.remaining == 0 || listing.entries.is_empty();
            // A file lists as one entry without a name.
            entries.extend(listing.entries.into_iter().filter(|entry| !entry.name.is_empty()));
            if is_done {
                return Ok(entries);
            }
        }
    }

    pub async fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let (mut folders, mut names, mut abandoned) = (vec![folder.to_owned()], vec![], vec![]);
        while !folders.is_empty() {
            let level = stream::iter(std::mem::take(&mut folders));
            let list = |it: String| async { self.entries(&it).await.map(|entries| (it, entries)) };
            let mut level = level.map(list).buffer_unordered(CALLS_AT_ONCE);
            while let Some((folder, entries)) = level.try_next().await? {
                for entry in entries {
                    let file = name_of(&entry);
                    let modified = UNIX_EPOCH + Duration::from_millis(entry.modification_time);
                    if entry.file_type == IS_DIR {
                        folders.push(join(&folder, &file));
                    } else if !file.starts_with('.') {
                        names.push(join(&folder, &file));
                    } else if file.ends_with(TEMPORARY) && is_abandoned(modified) {
                        abandoned.push(join(&folder, &file));
                    }
                }
            }
        }
        // The next listing tries again.
        drop(self.delete(&abandoned).await);
        Ok(names)
    }

    pub async fn delete(&self, names: &[String]) -> io::Result<()> {
        let deletes = stream::iter(names.to_vec()).map(|name| self.remove(name));
        deletes.buffer_unordered(CALLS_AT_ONCE).try_collect::<Vec<_>>().await?;
        self.prune(names.iter().filter_map(|name| parent(name)).collect()).await;
        Ok(())
    }

    /// Removes a file or an empty folder. A create makes its folders in the same step as its file,
    /// so that is safe at any time.
    async fn remove(&self, name: String) -> io::Result<Verdict> {
        let request = Delete { src: self.path(&name), recursive: false };
        within(0, self.client.name_nodes.call("delete", request)).await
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

fn name_of(entry: &FileStatus) -> String {
    String::from_utf8_lossy(&entry.name).into()
}

fn parent(name: &str) -> Option<String> {
    name.rsplit_once('/').map(|(folder, _)| folder.into())
}
