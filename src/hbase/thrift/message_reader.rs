//! Takes messages from a socket, and charges memory for the bytes that have really arrived.

use std::io;

use bytes::{Buf, BytesMut};
use tokio::io::AsyncReadExt;

use super::decode::{Fault, Header};
use crate::model::{Error, Result};
use crate::rpc::request_memory::{RequestMemory, busy};
use crate::rpc::session::{CONTENDED_PART_TIMEOUT, PART_TIMEOUT};
use crate::runtime::memory::Charge;
use crate::runtime::net::Reader;
use crate::runtime::time::{Instant, timeout, timeout_at};

pub const PART: usize = 256 << 10;
/// A message up to this size is let in however short memory is.
const SMALL: usize = 16 << 10;

pub struct MessageReader {
    socket: Reader,
    /// Bytes that have been read from the socket, and not yet added to a message.
    buffer: BytesMut,
    request_memory: RequestMemory,
}

pub struct Message {
    pub header: Header,
    /// An error if there was no memory for them.
    pub arguments: Result<(Vec<u8>, Charge)>,
}

impl MessageReader {
    pub fn new(socket: Reader, request_memory: RequestMemory) -> Self {
        Self { socket, buffer: BytesMut::new(), request_memory }
    }

    pub fn into_socket(self) -> Reader {
        self.socket
    }

    /// Waits until a message begins, or says that none will. Dropping the future loses nothing.
    pub async fn has_more(&mut self) -> io::Result<bool> {
        Ok(!self.buffer.is_empty() || self.read().await? > 0)
    }

    pub async fn receive(&mut self) -> io::Result<Message> {
        let mut deadline = Instant::now() + PART_TIMEOUT;
        let (header, len, mut walk) = loop {
            match Header::parse(&self.buffer) {
                Err(Fault::Short) => timeout_at(deadline, self.read_more()).await??,
                parsed => break parsed.map_err(malformed)?,
            }
        };
        self.buffer.advance(len);

        let mut arguments = Ok((Vec::new(), self.request_memory.requests.arrival()));
        let (mut in_part, mut part_began) = (0, Instant::now());
        loop {
            let len = walk.advance(&self.buffer).map_err(malformed)?;
            if let Ok((bytes, arrival)) = &mut arguments {
                bytes.extend_from_slice(&self.buffer[..len]);
                let began = Instant::now();
                let admitted = match self.request_memory.pools.check_request(bytes.len()) {
                    Ok(()) if bytes.len() > SMALL => arrival.admit(bytes.len()).await,
                    checked => checked,
                };
                // Time spent waiting for memory does not count as the client's slowness.
                part_began += began.elapsed();
                arguments = admitted.and(arguments);
            }
            self.buffer.advance(len);
            if walk.is_done() {
                let charged = |(bytes, _): (Vec<u8>, _)| {
                    let charge = self.request_memory.requests.under_way.charge(bytes.len());
                    (bytes, charge)
                };
                return Ok(Message { header, arguments: arguments.map(charged) });
            }
            in_part += len;
            if in_part >= PART {
                (in_part, part_began) = (0, Instant::now());
                deadline = part_began + PART_TIMEOUT;
            }
            loop {
                let read = timeout(CONTENDED_PART_TIMEOUT, self.read_more()).await;
                if Instant::now() >= deadline {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                // A message that arrives slowly gives up its memory to those that are waiting.
                if part_began.elapsed() >= CONTENDED_PART_TIMEOUT
                    && arguments.as_ref().is_ok_and(|it| it.0.len() > SMALL && it.1.blocks_others())
                {
                    arguments = Err(busy());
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
