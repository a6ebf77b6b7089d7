//! Writes an object to HDFS so that it appears whole or not at all.
//!
//! An object is written as a dot-file and then renamed, which fails if the name is taken. That is
//! done here and not by `hdfs-native-object-store`, whose temporary names are used again and left
//! behind: were one cleaned up, a paused writer could wake and publish another's half-written file.

use std::io::{self, ErrorKind};
use std::time::Duration;

use async_trait::async_trait;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, HdfsError, WriteOptions};
use object_store::PutPayload;

use super::{UploadSession, explain, within};
use crate::runtime::random;
use crate::runtime::time::{Instant, sleep, timeout};
use crate::storage::disk::private::FILE_MODE;

pub const TEMPORARY: &str = ".tmp";

pub struct Draft {
    client: Client,
    temporary: String,
    path: String,
    writer: tokio::sync::Mutex<FileWriter>,
}

impl Draft {
    pub async fn start(client: Client, path: String) -> io::Result<Self> {
        let (folder, file) = path.rsplit_once('/').unwrap_or_default();
        let unique = random::unique_id() as u64;
        let temporary = format!("{folder}/.{file}.{unique:016x}{TEMPORARY}");
        let options = WriteOptions::default().permission(FILE_MODE);
        let writer = client.create(&temporary, options).await.map_err(explain)?;
        Ok(Self { client, temporary, path, writer: writer.into() })
    }

    pub async fn append(&self, payload: PutPayload) -> io::Result<()> {
        let mut writer = self.writer.lock().await;
        for bytes in payload {
            writer.write_bytes(bytes).await.map_err(explain)?;
        }
        Ok(())
    }

    /// The name node refuses to close a file until a data node has reported its last block, which
    /// is usually a moment too late, and the client then sleeps for 500 ms. So ask again sooner.
    async fn close(&self, size: u64) -> hdfs_native::Result<()> {
        let mut writer = self.writer.lock().await;
        let start = Instant::now();
        let pause = || Duration::from_millis(2) + start.elapsed() / 4;
        // The length shows once the data is synced and the first request to close has arrived.
        let committed = async {
            loop {
                sleep(pause()).await;
                let status = self.client.get_file_info(&self.temporary).await;
                if status.is_ok_and(|it| it.length as u64 == size) {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            closed = writer.close() => return closed,
            () = committed => {}
        }
        loop {
            match timeout(pause(), writer.close()).await {
                Ok(Ok(())) => return Ok(()),
                // A request that was not waited for may have closed it.
                Ok(Err(error)) => {
                    let is_closed = self.client.recover_lease(&self.temporary).await?;
                    return is_closed.then_some(()).ok_or(error);
                }
                Err(_) => {}
            }
        }
    }
}

#[async_trait]
impl UploadSession for Draft {
    async fn put(&self, _: usize, payload: PutPayload) -> io::Result<()> {
        within(payload.content_length() as u64, self.append(payload)).await
    }

    async fn complete(&self, size: u64) -> io::Result<()> {
        self.close(size).await.map_err(explain)?;
        self.client.rename(&self.temporary, &self.path, false).await.map_err(|error| match error {
            HdfsError::AlreadyExists(_) => ErrorKind::AlreadyExists.into(),
            error => explain(error),
        })
    }

    async fn abort(&self) -> io::Result<()> {
        self.client.delete(&self.temporary, false).await.map(drop).map_err(explain)
    }
}
