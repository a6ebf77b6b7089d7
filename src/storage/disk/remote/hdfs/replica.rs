//! One data node's copy of a block that is being written: its packets, and whether it keeps up.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

use super::data_node::Connection;
use super::messages::{DatanodeInfo, PipelineAck, SUCCESS};

/// A replica is dropped once it has lagged at this many more checks than it has kept up.
const MOST_STRIKES: u32 = 15;

/// How long a writer bears with a replica, counted in its checks.
#[derive(Clone, Copy)]
pub struct Patience {
    /// A replica *lags* if it lacks what all others had so long ago.
    pub lag: usize,
    /// It is dropped if it acknowledges nothing for so long, whatever the others do.
    pub silence: u32,
}

pub struct Replica {
    pub node: DatanodeInfo,
    connection: Connection,
    unsent: VecDeque<Bytes>,
    /// How many packets it has acknowledged.
    pub acknowledged: u64,
    /// How many all other replicas had acknowledged at the latest checks, oldest first.
    others: VecDeque<u64>,
    strikes: u32,
    silent_checks: u32,
}

impl Replica {
    pub fn new(node: DatanodeInfo, connection: Connection) -> Self {
        let (unsent, acknowledged, others, strikes, silent_checks) = Default::default();
        Self { node, connection, unsent, acknowledged, others, strikes, silent_checks }
    }

    pub fn queue(&mut self, packets: Bytes) {
        self.unsent.push_back(packets);
    }

    /// Sends and receives as much as it can, and says whether anything was acknowledged. The writer
    /// has made `sent` packets, and the block ends with them if `is_ending`.
    pub fn exchange(
        &mut self,
        context: &mut Context<'_>,
        sent: u64,
        is_ending: bool,
    ) -> io::Result<bool> {
        while let Some(bytes) = self.unsent.front_mut()
            && let Poll::Ready(len) =
                Pin::new(&mut self.connection.writer).poll_write(context, bytes)?
        {
            bytes.advance(len);
            self.unsent.pop_front_if(|bytes| bytes.is_empty());
        }
        let before = self.acknowledged;
        // The data node hangs up once it has acknowledged the end.
        while !(is_ending && self.acknowledged == sent)
            && let Poll::Ready(ack) = self.connection.poll_receive::<PipelineAck>(context)?
        {
            let is_next = self.acknowledged < sent && ack.seqno as u64 == self.acknowledged;
            if !is_next || ack.replies != [SUCCESS] {
                let PipelineAck { seqno, replies } = ack;
                return Err(io::Error::other(format!("it answers {replies:?} to packet {seqno}")));
            }
            (self.acknowledged, self.silent_checks) = (self.acknowledged + 1, 0);
        }
        Ok(self.acknowledged > before)
    }

    /// Fails if the replica has been too slow for too long. `others` is the fewest packets that any
    /// other replica has acknowledged.
    ///
    /// Time is counted in checks, so a pause of this process is not blamed on a data node.
    pub fn check(&mut self, sent: u64, others: u64, patience: Patience) -> io::Result<()> {
        self.others.push_back(others);
        let earlier = (self.others.len() > patience.lag).then(|| self.others.pop_front());
        let lags = earlier.flatten().is_some_and(|others| self.acknowledged < others);
        self.strikes = if lags { self.strikes + 1 } else { self.strikes.saturating_sub(1) };
        self.silent_checks += u32::from(self.acknowledged < sent);
        if self.strikes >= MOST_STRIKES {
            return Err(io::Error::other("it is much slower than the others"));
        } else if self.silent_checks >= patience.silence {
            return Err(io::Error::other("it does not answer"));
        }
        Ok(())
    }
}
