//! Reads a piece of a block from whichever of its data nodes answers.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crc_fast::{crc32_iscsi, crc32_iso_hdlc};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

use super::client::Client;
use super::data_node::{Connection, Packet, malformed};
use super::messages::{
    CHECKSUM_OK, CRC32, CRC32C, Checksum, ClientReadStatus, DataEncryptionKey, DatanodeInfo, Empty,
    LocatedBlock, OpReadBlock, READ_BLOCK, ReportBadBlocks,
};
use super::suspects::Suspects;
use crate::runtime::time::{Instant, timeout};

/// The most that one read asks for, so that a slow data node can be told from a long read.
pub const PIECE: u64 = 1 << 20;
/// How long a data node may take over a piece before the next is asked too. It is short, since a
/// scan would crawl through a data node that took a little less for every piece.
const PATIENCE: Duration = Duration::from_millis(300);
const REPORT_TIME: Duration = Duration::from_millis(1500);
/// A data node closes a connection that has been idle for 4 s.
const KEEP_IDLE: Duration = Duration::from_secs(3);
const MOST_IDLE_FOR_A_NODE: usize = 64;

/// What a data node that works has answered.
enum Answer {
    Sound(Vec<u8>),
    /// These bytes fail HDFS's checksums.
    Corrupt(Vec<u8>),
    /// It may lack the block, or want a newer token.
    Refused(io::Error),
}

pub struct BlockReader {
    client: Arc<Client>,
    /// The data nodes that are asked last. They still get new blocks, since a slow read is too little
    /// reason to write fewer replicas.
    slow: Suspects,
    /// For each data node, its idle connections and since when they have been so, newest last.
    idle: Mutex<HashMap<String, Vec<(Connection, Instant)>>>,
}

impl BlockReader {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, slow: Suspects::default(), idle: Mutex::default() }
    }

    /// If every replica is corrupt, it gives the bytes of one. Minke's own checksums then say what
    /// is damaged, as they do on any other storage.
    pub async fn read(&self, block: &LocatedBlock, range: Range<u64>) -> io::Result<Vec<u8>> {
        let key = self.client.encryption_key().await?;
        let mut nodes: Vec<_> = block.nodes.iter().collect();
        // The name node lists the nearest first.
        nodes.sort_by_cached_key(|it| self.slow.contains(it) || self.client.suspects.contains(it));
        let (mut corrupt, mut failure) = (None, None);
        let (mut unasked, mut answers) = (0..nodes.len(), FuturesUnordered::new());
        let mut silent = BTreeSet::new();
        loop {
            if let Some(index) = unasked.next() {
                let asking = self.ask(nodes[index], block, key.as_ref(), &range);
                answers.push(asking.map(move |answer| (index, answer)));
                silent.insert(index);
            }
            let Ok(next) = timeout(PATIENCE, answers.next()).await else { continue };
            let Some((index, answer)) = next else { break };
            silent.remove(&index);
            let node = nodes[index];
            let error = match answer {
                Ok(Answer::Sound(bytes)) => {
                    for &earlier in silent.range(..index) {
                        self.slow.add(nodes[earlier], "another has answered a read sooner");
                    }
                    return Ok(bytes);
                }
                Ok(Answer::Corrupt(bytes)) => {
                    self.report_corrupt(node, block).await;
                    corrupt = Some(bytes);
                    continue;
                }
                Ok(Answer::Refused(error)) => error,
                Err(error) => {
                    self.slow.add(node, &error);
                    error
                }
            };
            failure = Some(format!("the data node {}: {error}", node.id.ip_addr));
        }
        match (failure, corrupt) {
            (None, Some(bytes)) => Ok(bytes),
            (failure, _) => Err(io::Error::other(failure.unwrap_or("no data node has it".into()))),
        }
    }

    /// Has the name node replace a replica with a copy of a sound one.
    async fn report_corrupt(&self, node: &DatanodeInfo, block: &LocatedBlock) {
        let (id, host) = (block.block.block_id, &node.id.ip_addr);
        tracing::warn!("the replica of block {id} on the data node {host} is corrupt");
        let (nodes, storage_types, storage_ids) = (vec![node.clone()], Vec::new(), Vec::new());
        let blocks = vec![LocatedBlock { nodes, storage_types, storage_ids, ..block.clone() }];
        let call =
            self.client.name_nodes.call::<Empty>("reportBadBlocks", ReportBadBlocks { blocks });
        // The next read reports it again.
        drop(timeout(REPORT_TIME, call).await);
    }

    async fn ask(
        &self,
        node: &DatanodeInfo,
        block: &LocatedBlock,
        key: Option<&DataEncryptionKey>,
        range: &Range<u64>,
    ) -> io::Result<Answer> {
        let (header, len) = (self.client.operation_header(block), range.end - range.start);
        let request = OpReadBlock { header, offset: range.start, len };
        if let Some(connection) = self.take_idle(node)
            && let Ok(answer) = self.transfer(node, connection, &request).await
        {
            return Ok(answer);
        }
        self.transfer(node, self.client.connect(node, block, key).await?, &request).await
    }

    fn take_idle(&self, node: &DatanodeInfo) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|_, connections| {
            connections.drain(..connections.partition_point(|it| it.1.elapsed() > KEEP_IDLE));
            !connections.is_empty()
        });
        Some(idle.get_mut(&node.id.uuid)?.pop()?.0)
    }

    async fn transfer(
        &self,
        node: &DatanodeInfo,
        mut connection: Connection,
        request: &OpReadBlock,
    ) -> io::Result<Answer> {
        let checksum = match connection.start(READ_BLOCK, request).await? {
            Ok(response) => response.checksum_info.ok_or_else(malformed)?.checksum,
            Err(refusal) => return Ok(Answer::Refused(refusal)),
        };
        let len = request.len as usize;
        let (mut bytes, mut is_sound) = (Vec::with_capacity(len), true);
        loop {
            let packet = connection.receive_packet().await?;
            if packet.data.is_empty() {
                break;
            }
            is_sound &= has_sound_checksums(&packet, &checksum);
            // Packets hold whole chunks, so they may begin before the range and end after it.
            let next = request.offset + bytes.len() as u64;
            let skipped = next.checked_sub(packet.header.offset_in_block as u64);
            let data =
                skipped.and_then(|it| packet.data.get(it as usize..)).ok_or_else(malformed)?;
            bytes.extend_from_slice(&data[..data.len().min(len - bytes.len())]);
        }
        if bytes.len() < len {
            return Ok(Answer::Refused(io::Error::other("its replica is too short")));
        } else if !is_sound {
            return Ok(Answer::Corrupt(bytes));
        }
        connection.send(&[], &ClientReadStatus { status: CHECKSUM_OK }).await?;
        let mut idle = self.idle.lock();
        let connections = idle.entry(node.id.uuid.clone()).or_default();
        if connections.len() < MOST_IDLE_FOR_A_NODE {
            connections.push((connection, Instant::now()));
        }
        Ok(Answer::Sound(bytes))
    }
}

fn has_sound_checksums(Packet { checksums, data, .. }: &Packet, checksum: &Checksum) -> bool {
    let crc = match checksum.kind {
        CRC32 => crc32_iso_hdlc,
        CRC32C => crc32_iscsi,
        _ => return true,
    };
    let chunks = data.chunks(checksum.bytes_per_checksum.max(1) as usize);
    chunks.map(|chunk| crc(chunk).to_be_bytes()).eq(checksums.as_chunks().0.iter().copied())
}
