//! Takes messages from a socket, and pays for the bytes that have really arrived.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::decode::{Fault, Header};
use crate::memory::Charge;
use crate::model::{Error, Result};
use crate::rpc::session::Pools;
use crate::rpc::socket::Reader;

/// How long a client may take over one part of a message, in either direction.
const PATIENCE: Duration = Duration::from_secs(30);
pub const PART: usize = 256 << 10;
/// How long a large message waits for memory before it is answered with "busy".
pub const ADMISSION_WAIT: Duration = Duration::from_secs(1);
/// A message up to this size is let in however short memory is.
const SMALL: usize = 16 << 10;

pub struct Inbox {
    socket: Reader,
    /// What has been read and not yet walked.
    buffer: BytesMut,
    pools: Pools,
}

pub struct Message {
    pub header: Header,
    /// An error if there was no memory for them.
    pub arguments: Result<(Vec<u8>, Charge)>,
}

impl Inbox {
    pub fn new(socket: Reader, pools: Pools) -> Self {
        Self { socket, buffer: BytesMut::new(), pools }
    }

    pub fn into_socket(self) -> Reader {
        self.socket
    }

    /// Waits until a message begins, or says that none will. Dropping the future loses nothing.
    pub async fn has_more(&mut self) -> io::Result<bool> {
        Ok(!self.buffer.is_empty() || self.read().await? > 0)
    }

    pub async fn receive(&mut self) -> io::Result<Message> {
        let mut deadline = Instant::now() + PATIENCE;
        let (header, len, mut walk) = loop {
            match Header::parse(&self.buffer) {
                Err(Fault::Short) => timeout_at(deadline, self.read_more()).await??,
                parsed => break parsed.map_err(malformed)?,
            }
        };
        self.buffer.advance(len);

        let pool = self.pools.requests.clone();
        let busy = || Err(Error::Busy("too many requests are under way".into()));
        let mut arguments = Ok((Vec::new(), pool.charge(0)));
        let (mut in_part, mut part_began) = (0, Instant::now());
        loop {
            let len = walk.advance(&self.buffer).map_err(malformed)?;
            let mut held = 0;
            if let Ok((bytes, charge)) = &mut arguments {
                bytes.extend_from_slice(&self.buffer[..len]);
                held = bytes.len();
                charge.set(held);
            }
            self.buffer.advance(len);
            if let Err(error) = self.pools.check_request(held) {
                (arguments, held) = (Err(error), 0);
            }
            // Waiting for ever could deadlock two messages that each hold half of the pool.
            if held > SMALL && timeout(ADMISSION_WAIT, pool.room(held)).await.is_err() {
                arguments = busy();
            }
            if walk.is_done() {
                return Ok(Message { header, arguments });
            }
            in_part += len;
            if in_part >= PART {
                (in_part, part_began) = (0, Instant::now());
                deadline = part_began + PATIENCE;
            }
            loop {
                let read = timeout(ADMISSION_WAIT, self.read_more()).await;
                if Instant::now() >= deadline {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                // A message that dawdles gives way to those that are waiting.
                if held > SMALL && part_began.elapsed() >= ADMISSION_WAIT && pool.is_full() {
                    arguments = busy();
                }
                if let Ok(read) = read {
                    break read?;
                }
            }
        }
    }

    async fn read(&mut self) -> io::Result<usize> {
        self.buffer.reserve(SMALL);
        self.socket.read_buf(&mut self.buffer).await
    }

    async fn read_more(&mut self) -> io::Result<()> {
        if self.read().await? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}

fn malformed(fault: Fault) -> io::Error {
    io::Error::other(Error::from(fault))
}
