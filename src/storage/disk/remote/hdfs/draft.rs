//! Writes an object to HDFS so that it appears whole or not at all.
//!
//! An object is written as a dot-file and then renamed, which fails if the name is taken. No
//! temporary name is used twice: were one cleaned up and used again, a paused writer could wake and
//! publish another's half-written file.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::PutPayload;
use tokio::sync::Mutex;

use super::block_writer::Then;
use super::client::Client;
use super::messages::{Delete, Empty, Rename2, Verdict};
use super::name_nodes::is_exception;
use super::open_file::{OpenBlock, OpenFile};
use super::replica::Patience;
use super::{CHUNK, UploadSession, within};
use crate::runtime;
use crate::runtime::random;

pub const TEMPORARY: &str = ".tmp";
/// A replica may be a second behind the others, since it has whole parts to write and sync.
const PATIENCE: Patience = Patience { lag: 10, silence: 100 };

pub struct Draft {
    client: Arc<Client>,
    temporary: String,
    path: String,
    blocks: Mutex<Blocks>,
}

/// Cuts a file into blocks.
struct Blocks {
    file: OpenFile,
    /// It is taken during each write, so a write that fails or is cancelled leaves none.
    open: Option<OpenBlock>,
    /// Where the file should end by now, and where it does.
    offered: u64,
    written: u64,
}

impl Blocks {
    /// Only the last data of a file may end within a chunk.
    async fn write(&mut self, mut data: Bytes, is_last: bool) -> io::Result<()> {
        if self.written != self.offered
            || !(data.is_empty() || self.written.is_multiple_of(CHUNK as u64))
        {
            return Err(io::Error::other("a part of the file is missing"));
        }
        self.offered += data.len() as u64;
        while !data.is_empty() || (is_last && self.open.is_some()) {
            let mut block = match self.open.take() {
                Some(block) => block,
                None => self.file.add_block(PATIENCE, runtime::spawn).await?,
            };
            let room = (self.file.block_size - block.writer.len()) as usize;
            let piece = data.split_to(room.min(data.len()));
            let len = piece.len();
            if is_last || len == room || !len.is_multiple_of(CHUNK) {
                self.file.end_block(block, piece).await?;
            } else {
                // A sync of each part keeps the last one short, and the log's too.
                block.write_to_most(piece, Then::Sync).await?;
                self.open = Some(block);
            }
            self.written += len as u64;
        }
        Ok(())
    }
}

impl Draft {
    pub async fn start(client: Arc<Client>, path: String) -> io::Result<Self> {
        let (folder, file) = path.rsplit_once('/').unwrap_or_default();
        let unique = random::unique_id() as u64;
        let temporary = format!("{folder}/.{file}.{unique:016x}{TEMPORARY}");
        let file = OpenFile::create(client.clone(), temporary.clone(), 0).await?;
        let blocks = Mutex::new(Blocks { file, open: None, offered: 0, written: 0 });
        Ok(Self { client, temporary, path, blocks })
    }

    /// Writes the rest of the object, and gives it its name.
    pub async fn finish(&self, rest: Bytes) -> io::Result<()> {
        let mut blocks = self.blocks.lock().await;
        blocks.write(rest, true).await?;
        blocks.file.complete().await?;
        let request =
            Rename2 { src: self.temporary.clone(), dst: self.path.clone(), overwrite: false };
        match self.client.name_nodes.call::<Empty>("rename2", request).await {
            Err(error) if is_exception(&error, "FileAlreadyExistsException") => {
                Err(ErrorKind::AlreadyExists.into())
            }
            renamed => renamed.map(drop),
        }
    }
}

#[async_trait]
impl UploadSession for Draft {
    async fn put(&self, _: usize, payload: PutPayload) -> io::Result<()> {
        let size = payload.content_length() as u64;
        within(size, async { self.blocks.lock().await.write(payload.into(), false).await }).await
    }

    async fn complete(&self, _: u64) -> io::Result<()> {
        self.finish(Bytes::new()).await
    }

    async fn abort(&self) -> io::Result<()> {
        let request = Delete { src: self.temporary.clone(), recursive: false };
        self.client.name_nodes.call::<Verdict>("delete", request).await.map(drop)
    }
}
