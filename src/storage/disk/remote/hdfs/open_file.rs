//! A file that is being written, as the name node sees it: its creation, its blocks and its closing.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;

use super::CHUNK;
use super::block_writer::{BlockWriter, Spawn, Then};
use super::client::Client;
use super::messages::{
    AbandonBlock, AddBlock, AddBlockResponse, CRC32C, CREATE, Checksum, Complete, Create,
    DatanodeInfo, Empty, ExtendedBlock, Fsync, LocatedBlock, OpWriteBlock, PIPELINE_SETUP_CREATE,
    Permission, SHOULD_REPLICATE, StatusResponse, Verdict, WRITE_BLOCK,
};
use super::name_nodes::is_exception;
use super::replica::{Patience, Replica};
use crate::runtime::time::{Instant, sleep, timeout};
use crate::storage::disk::private::FILE_MODE;

/// How long a data node may take to accept a block at the first attempt. Later ones wait longer, in
/// case all data nodes are slow.
const SETUP_TIME: Duration = Duration::from_millis(1500);
const PLACEMENT_ATTEMPTS: u32 = 4;
/// A block gets fewer replicas than this only if no other data node works, or the file asks for
/// fewer.
const SAFE_REPLICAS: usize = 2;

/// The block that is being written.
pub struct OpenBlock {
    id: ExtendedBlock,
    pub writer: BlockWriter,
    /// How many replicas it began with.
    pub replicas: usize,
}

pub struct OpenFile {
    client: Arc<Client>,
    pub path: String,
    id: u64,
    pub replication: usize,
    pub block_size: u64,
    /// The last block that has ended.
    previous: Option<ExtendedBlock>,
    _lease: Arc<()>,
}

impl OpenFile {
    /// Creates a file and its folders. Its blocks have the configured size, or `least_block_size` if
    /// that is more.
    pub async fn create(
        client: Arc<Client>,
        path: String,
        least_block_size: u64,
    ) -> io::Result<Self> {
        let (settings, defaults) = (&client.settings, client.defaults().await?);
        let replication = settings.replication.unwrap_or(defaults.replication);
        let block_size = settings.block_size.unwrap_or(defaults.block_size).max(least_block_size);
        let block_size = block_size.max(1).next_multiple_of(CHUNK as u64);
        let request = Create {
            src: path.clone(),
            permission: Permission { mode: FILE_MODE },
            client_name: client.name.clone(),
            flags: CREATE | SHOULD_REPLICATE,
            create_parent: true,
            replication,
            block_size,
        };
        let StatusResponse { status } = client.name_nodes.call("create", request).await?;
        let (id, _lease) = (status.map_or(0, |status| status.file_id), client.keep_lease());
        let replication = replication as usize;
        Ok(Self { client, path, id, replication, block_size, previous: None, _lease })
    }

    /// Adds a block, on data nodes that all accept it.
    pub async fn add_block(&self, patience: Patience, spawn: Spawn) -> io::Result<OpenBlock> {
        let (suspects, mut failed) = (&self.client.suspects, Vec::new());
        for attempt in 1.. {
            let block = self.place_block(&failed).await?;
            let (mut replicas, mut failure) = (Vec::new(), None);
            let set_up = self.set_up(&block, SETUP_TIME * attempt).await?;
            // If all fail, the cause is more likely here: a pause, or a key that has expired.
            let are_blamed = attempt > 1 || set_up.iter().any(Result::is_ok);
            for (node, replica) in block.nodes.iter().zip(set_up) {
                match replica {
                    Ok(replica) => {
                        suspects.remove(node);
                        replicas.push(replica);
                    }
                    Err(error) => {
                        if are_blamed {
                            suspects.add(node, &error);
                            failed.push(node.clone());
                        }
                        failure = Some(format!("the data node {}: {error}", node.id.ip_addr));
                    }
                }
            }
            let Some(failure) = failure else {
                let (id, count) = (block.block, replicas.len());
                let writer = BlockWriter::start(replicas, suspects.clone(), patience, spawn);
                return Ok(OpenBlock { id, writer, replicas: count });
            };
            // The name node would expect a replica on the failed node, and wait for it in a recovery.
            self.abandon(block).await?;
            if attempt == PLACEMENT_ATTEMPTS {
                return Err(io::Error::other(failure));
            }
        }
        unreachable!("the last attempt returns")
    }

    /// Has the name node choose data nodes other than those that have `failed` for this block. The
    /// other suspects are avoided too, unless that leaves too few.
    async fn place_block(&self, failed: &[DatanodeInfo]) -> io::Result<LocatedBlock> {
        let avoided = [failed.to_vec(), self.client.suspects.all()].concat();
        let has_failed = |node: &DatanodeInfo| failed.iter().any(|it| it.id.uuid == node.id.uuid);
        if !avoided.iter().all(has_failed) {
            match self.allocate(avoided).await {
                Ok(block) if block.nodes.len() >= SAFE_REPLICAS.min(self.replication) => {
                    return Ok(block);
                }
                Ok(block) => self.abandon(block).await?,
                // This is how a name node says that it has found no data node at all.
                Err(error) if is_exception(&error, "IOException") => {}
                Err(error) => return Err(error),
            }
        }
        self.allocate(failed.to_vec()).await
    }

    async fn allocate(&self, excluded: Vec<DatanodeInfo>) -> io::Result<LocatedBlock> {
        let request = AddBlock {
            src: self.path.clone(),
            client_name: self.client.name.clone(),
            previous: self.previous.clone(),
            excluded,
            file_id: self.id,
        };
        let started = Instant::now();
        loop {
            match self.client.name_nodes.call("addBlock", request.clone()).await {
                Err(error) if is_exception(&error, "NotReplicatedYetException") => {
                    await_block_reports(started).await
                }
                added => return added.map(|response: AddBlockResponse| response.block),
            }
        }
    }

    async fn abandon(&self, LocatedBlock { block, .. }: LocatedBlock) -> io::Result<()> {
        let (src, holder) = (self.path.clone(), self.client.name.clone());
        let request = AbandonBlock { block, src, holder, file_id: self.id };
        self.client.name_nodes.call::<Empty>("abandonBlock", request).await.map(drop)
    }

    /// Asks each of the block's data nodes to create a replica.
    async fn set_up(
        &self,
        block: &LocatedBlock,
        time: Duration,
    ) -> io::Result<Vec<io::Result<Replica>>> {
        let key = self.client.encryption_key().await?;
        let set_up = async |index: usize| {
            let request = OpWriteBlock {
                header: self.client.operation_header(block),
                stage: PIPELINE_SETUP_CREATE,
                pipeline_size: 1,
                checksum: Checksum { kind: CRC32C, bytes_per_checksum: CHUNK as u32 },
                storage_type: block.storage_types.get(index).copied(),
                storage_id: block.storage_ids.get(index).cloned(),
                ..OpWriteBlock::default()
            };
            let node = &block.nodes[index];
            let mut connection = self.client.connect(node, block, key.as_ref()).await?;
            connection.start(WRITE_BLOCK, &request).await??;
            Ok(Replica::new(node.clone(), connection))
        };
        let results = join_all((0..block.nodes.len()).map(|it| timeout(time, set_up(it)))).await;
        let late = |_| Err(io::Error::other("it does not answer"));
        Ok(results.into_iter().map(|result| result.unwrap_or_else(late)).collect())
    }

    /// Tells the name node the block's length so far. It fails if the file's lease has been taken.
    pub async fn record_length(&self, block: &OpenBlock) -> io::Result<()> {
        let request = Fsync {
            src: self.path.clone(),
            client_name: self.client.name.clone(),
            last_block_length: block.writer.len() as i64,
            file_id: self.id,
        };
        self.client.name_nodes.call::<Empty>("fsync", request).await.map(drop)
    }

    /// Writes the last data of a block, and makes all of it durable.
    pub async fn end_block(&mut self, mut block: OpenBlock, data: Bytes) -> io::Result<()> {
        block.write_to_most(data, Then::End).await?;
        self.previous = Some(ExtendedBlock { num_bytes: block.writer.len(), ..block.id });
        Ok(())
    }

    /// Closes the file, whose blocks must all have ended.
    pub async fn complete(&self) -> io::Result<()> {
        let request = Complete {
            src: self.path.clone(),
            client_name: self.client.name.clone(),
            last: self.previous.clone(),
            file_id: self.id,
        };
        let started = Instant::now();
        while !self.client.name_nodes.call::<Verdict>("complete", request.clone()).await?.result {
            await_block_reports(started).await;
        }
        Ok(())
    }
}

impl OpenBlock {
    /// Writes to the replicas that are left, and fails if those are too few. The name node replaces
    /// the others once the file is closed.
    pub async fn write_to_most(&mut self, data: Bytes, then: Then) -> io::Result<()> {
        match self.writer.write(data, then).await >= SAFE_REPLICAS.min(self.replicas).max(1) {
            true => Ok(()),
            false => Err(io::Error::other("too many of the block's data nodes have failed")),
        }
    }
}

/// A data node reports a block to the name node a moment after it has acknowledged its end.
async fn await_block_reports(since: Instant) {
    sleep(Duration::from_millis(1) + since.elapsed() / 4).await;
}
