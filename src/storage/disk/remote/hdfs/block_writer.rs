//! Writes one block to all its data nodes at once.
//!
//! Hadoop's own client sends a block down a chain of data nodes, so their latencies add up, and a
//! failure means rebuilding the chain. Here each data node is a chain of its own, as in HBase's
//! asynchronous log. One that fails or lags is dropped, and the others go on.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use crc_fast::crc32_iscsi;
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::CHUNK;
use super::data_node::put_packet_header;
use super::messages::PacketHeader;
use super::replica::{Patience, Replica};
use super::suspects::Suspects;
use crate::runtime::time::{Instant, sleep};

const PACKET_BYTES: usize = 128 << 10;
/// The period at which replicas are checked, and the unit of [`Patience`].
const CHECK_PERIOD: Duration = Duration::from_millis(100);
/// An idle writer sends an empty packet after this many checks. That keeps the data nodes from
/// hanging up, and shows a frozen one before it matters.
const IDLE_CHECKS: u32 = 20;

/// Starts the task that owns a writer's connections.
pub type Spawn = fn(BoxFuture<'static, ()>) -> JoinHandle<()>;

/// What the data nodes do before they acknowledge a write.
#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    /// They give it to their operating systems, as in `hflush`.
    Flush,
    /// They sync the block to their disks, as in `hsync`.
    Sync,
    /// They sync the block and finalize it.
    End,
}

struct Write {
    data: Bytes,
    then: Then,
    done: oneshot::Sender<usize>,
}

/// Dropping this hangs up on the data nodes, whatever is under way.
pub struct BlockWriter {
    writes: mpsc::UnboundedSender<Write>,
    replicas: Arc<AtomicUsize>,
    len: u64,
}

impl BlockWriter {
    pub fn start(
        replicas: Vec<Replica>,
        suspects: Arc<Suspects>,
        patience: Patience,
        spawn: Spawn,
    ) -> Self {
        let (writes, receiver) = mpsc::unbounded_channel();
        let count = Arc::new(AtomicUsize::new(replicas.len()));
        let (sent, offset, waiting, is_ending) = Default::default();
        let task =
            FanOut { replicas, count: count.clone(), suspects, sent, offset, waiting, is_ending };
        spawn(Box::pin(task.run(receiver, patience)));
        Self { writes, replicas: count, len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// How many replicas have not been dropped.
    pub fn replicas(&self) -> usize {
        self.replicas.load(Ordering::Relaxed)
    }

    /// Sends data, which must fill whole chunks unless it ends the block. The future gives the number
    /// of replicas that have acknowledged it, which is all but those that have been dropped.
    pub fn write(&mut self, data: Bytes, then: Then) -> impl Future<Output = usize> + use<> {
        debug_assert!(then == Then::End || data.len().is_multiple_of(CHUNK));
        self.len += data.len() as u64;
        let (done, acknowledged) = oneshot::channel();
        drop(self.writes.send(Write { data, then, done }));
        async { acknowledged.await.unwrap_or(0) }
    }
}

/// The task that owns the connections.
struct FanOut {
    replicas: Vec<Replica>,
    count: Arc<AtomicUsize>,
    suspects: Arc<Suspects>,
    /// The number of packets so far, and of the bytes of data in them.
    sent: u64,
    offset: u64,
    /// The writes under way, each with the number of packets that must be acknowledged for it.
    waiting: VecDeque<(u64, oneshot::Sender<usize>)>,
    is_ending: bool,
}

impl FanOut {
    async fn run(mut self, mut writes: mpsc::UnboundedReceiver<Write>, patience: Patience) {
        let (mut next_check, mut idle_checks) = (pin!(sleep(CHECK_PERIOD)), 0);
        while !self.replicas.is_empty() {
            tokio::select! {
                biased;
                write = writes.recv() => {
                    let Some(Write { data, then, done }) = write else { return };
                    self.queue(&data, then);
                    self.waiting.push_back((self.sent, done));
                    idle_checks = 0;
                }
                () = poll_fn(|context| self.poll_exchange(context)) => {}
                () = &mut next_check => {
                    next_check.as_mut().reset(Instant::now() + CHECK_PERIOD);
                    self.check(patience);
                    idle_checks += 1;
                    if idle_checks % IDLE_CHECKS == 0 && !self.is_ending {
                        self.queue(&[], Then::Flush);
                    }
                }
            }
            let acknowledged = self.replicas.iter().map(|it| it.acknowledged).min().unwrap_or(0);
            while let Some((_, done)) = self.waiting.pop_front_if(|it| it.0 <= acknowledged) {
                let _ = done.send(self.replicas.len());
            }
        }
    }

    fn queue(&mut self, data: &[u8], then: Then) {
        let mut pieces: Vec<_> = data.chunks(PACKET_BYTES).collect();
        // The packet that ends a block has no data.
        pieces.extend((pieces.is_empty() || then == Then::End).then_some(&[][..]));
        let mut packets = Vec::with_capacity(data.len() + data.len() / 128 + 40 * pieces.len());
        for (index, piece) in pieces.iter().enumerate() {
            let is_last = index + 1 == pieces.len();
            let header = PacketHeader {
                offset_in_block: self.offset as i64,
                seqno: self.sent as i64,
                last_packet_in_block: is_last && then == Then::End,
                data_len: piece.len() as i32,
                sync_block: is_last && then != Then::Flush,
            };
            put_packet_header(&mut packets, &header, 4 * piece.len().div_ceil(CHUNK));
            piece.chunks(CHUNK).for_each(|chunk| packets.put_u32(crc32_iscsi(chunk)));
            packets.extend_from_slice(piece);
            (self.sent, self.offset) = (self.sent + 1, self.offset + piece.len() as u64);
        }
        self.is_ending |= then == Then::End;
        let packets = Bytes::from(packets);
        self.replicas.iter_mut().for_each(|replica| replica.queue(packets.clone()));
    }

    /// Ready once a replica has acknowledged something, or has been dropped.
    fn poll_exchange(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let (sent, is_ending, mut has_news) = (self.sent, self.is_ending, false);
        self.drop_failed(|replica| {
            let exchanged = replica.exchange(context, sent, is_ending);
            has_news |= !matches!(exchanged, Ok(false));
            exchanged.map(drop)
        });
        if has_news { Poll::Ready(()) } else { Poll::Pending }
    }

    fn check(&mut self, patience: Patience) {
        let mut counts: Vec<_> = self.replicas.iter().map(|it| it.acknowledged).collect();
        counts.sort_unstable();
        // Only the slowest replica can lack what all others have, and they have at least this.
        let (sent, others) = (self.sent, counts.get(1).copied().unwrap_or(0));
        self.drop_failed(|replica| replica.check(sent, others, patience));
    }

    fn drop_failed(&mut self, mut step: impl FnMut(&mut Replica) -> io::Result<()>) {
        self.replicas.retain_mut(|replica| {
            step(replica).inspect_err(|error| self.suspects.add(&replica.node, error)).is_ok()
        });
        self.count.store(self.replicas.len(), Ordering::Relaxed);
    }
}
