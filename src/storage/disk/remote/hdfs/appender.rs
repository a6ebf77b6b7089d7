//! A segment of the log in HDFS: a file of one block, which is appended to with no call to the name
//! node.
//!
//! An append counts only once *every* replica has acknowledged it. The recovery of a lease stops the
//! writing of at least one replica, and keeps what the shortest one has. So it fences the writer,
//! and loses nothing that has counted.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::block_writer::Then;
use super::client::Client;
use super::open_file::{OpenBlock, OpenFile};
use super::replica::Patience;
use super::within;
use crate::runtime;
use crate::storage::disk::append::{AppendFile, Health, MOST_FILE_BYTES};

/// Every write of the node waits for the slowest replica, so one may lag by only a tenth of a second.
const PATIENCE: Patience = Patience { lag: 1, silence: 30 };

pub struct Appender {
    file: OpenFile,
    block: OpenBlock,
}

impl Appender {
    pub async fn create(client: Arc<Client>, path: String, head: Vec<u8>) -> io::Result<Self> {
        let file = OpenFile::create(client, path, MOST_FILE_BYTES).await?;
        // A task that is not local costs a poll of the sockets each time that it wakes an actor.
        let block = file.add_block(PATIENCE, runtime::spawn_local).await?;
        let mut appender = Self { file, block };
        appender.append(head, true).await?;
        // This closes two ways to lose appends. A recovery that came before the replicas existed has
        // stopped nothing, and now shows as an error. And a name node that has just started, and has
        // yet to hear of the replicas, would take a block of no known length for an empty one.
        appender.file.record_length(&appender.block).await?;
        Ok(appender)
    }
}

impl AppendFile for Appender {
    fn append(&mut self, bytes: Vec<u8>, must_sync: bool) -> BoxFuture<'static, io::Result<()>> {
        let then = if must_sync { Then::Sync } else { Then::Flush };
        let (written, all) = (self.block.writer.write(bytes.into(), then), self.block.replicas);
        let check = move |replicas| match replicas == all && all > 0 {
            true => Ok(()),
            false => Err(io::Error::other("one of its data nodes has failed")),
        };
        written.map(check).boxed()
    }

    fn health(&self) -> Health {
        match self.block.writer.replicas() {
            left if left < self.block.replicas => Health::Broken,
            left if left < self.file.replication => Health::UnderReplicated,
            _ => Health::Sound,
        }
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, io::Result<()>> {
        let Self { mut file, block } = *self;
        let closing = async move {
            file.end_block(block, Bytes::new()).await?;
            file.complete().await
        };
        within(0, closing).boxed()
    }
}
