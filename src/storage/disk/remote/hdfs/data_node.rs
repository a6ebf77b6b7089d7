//! A connection to a data node, and the framing of what passes over it.

use std::io::{self, ErrorKind};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::FutureExt;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::messages::{BlockOpResponse, PacketHeader, SUCCESS};
use crate::runtime::net::{Reader, Writer};
use crate::storage::disk::remote::calls::brief;

const PROTOCOL_VERSION: u16 = 28;
/// Hadoop's own limit on a packet. No other message comes near it.
const LARGEST_MESSAGE: usize = 16 << 20;

pub fn malformed() -> io::Error {
    io::Error::other("its answer is malformed")
}

/// A part of a block, and a checksum for each chunk of it.
pub struct Packet {
    pub header: PacketHeader,
    pub checksums: Bytes,
    pub data: Bytes,
}

/// Appends all of a packet that comes before its checksums, which take `checksum_bytes`.
pub fn put_packet_header(out: &mut Vec<u8>, header: &PacketHeader, checksum_bytes: usize) {
    // The length counts itself, but not the header.
    out.put_u32(4 + checksum_bytes as u32 + header.data_len as u32);
    out.put_u16(header.encoded_len() as u16);
    header.encode(out).expect("a vector grows");
}

pub struct Connection {
    pub reader: Reader,
    pub writer: Writer,
    /// What has been read, and not yet taken.
    received: BytesMut,
}

impl Connection {
    pub fn new(reader: Reader, writer: Writer) -> Self {
        Self { reader, writer, received: BytesMut::new() }
    }

    /// Asks for an operation on a block. A refusal is the inner error.
    pub async fn start(
        &mut self,
        operation: u8,
        request: &impl Message,
    ) -> io::Result<io::Result<BlockOpResponse>> {
        let [high, low] = PROTOCOL_VERSION.to_be_bytes();
        self.send(&[high, low, operation], request).await?;
        let response: BlockOpResponse = self.receive().await?;
        Ok(match response.status {
            SUCCESS => Ok(response),
            status => {
                let cause = format!("it refuses with status {status}: {}", response.message);
                Err(io::Error::other(brief(&cause)))
            }
        })
    }

    pub async fn send(&mut self, prefix: &[u8], message: &impl Message) -> io::Result<()> {
        self.writer.write_all(&[prefix, &message.encode_length_delimited_to_vec()].concat()).await
    }

    pub async fn receive<M: Message + Default>(&mut self) -> io::Result<M> {
        std::future::poll_fn(|context| self.poll_receive(context)).await
    }

    /// Takes the next message, which follows its length.
    pub fn poll_receive<M: Message + Default>(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<M>> {
        loop {
            let mut rest = &self.received[..];
            let needed = match prost::decode_length_delimiter(&mut rest) {
                Ok(len) if len <= rest.len() => {
                    let message = M::decode_length_delimited(&mut self.received);
                    return Poll::Ready(message.map_err(|_| malformed()));
                }
                Ok(len) => len - rest.len(),
                Err(_) if self.received.len() < 10 => 1,
                Err(_) => return Poll::Ready(Err(malformed())),
            };
            ready!(std::pin::pin!(self.read_more(needed)).poll_unpin(context))?;
        }
    }

    pub async fn receive_packet(&mut self) -> io::Result<Packet> {
        let mut lengths = self.take(6).await?;
        let (len, header_len) = (lengths.get_u32() as usize, lengths.get_u16().into());
        let header = PacketHeader::decode(self.take(header_len).await?).map_err(|_| malformed())?;
        let mut checksums = self.take(len.checked_sub(4).ok_or_else(malformed)?).await?;
        let data_at = checksums.len().checked_sub(header.data_len as usize);
        let data = checksums.split_off(data_at.ok_or_else(malformed)?);
        Ok(Packet { header, checksums, data })
    }

    async fn take(&mut self, len: usize) -> io::Result<Bytes> {
        while self.received.len() < len {
            self.read_more(len - self.received.len()).await?;
        }
        Ok(self.received.split_to(len).freeze())
    }

    /// Reads once. It loses nothing if it is dropped.
    async fn read_more(&mut self, needed: usize) -> io::Result<()> {
        if needed > LARGEST_MESSAGE {
            return Err(malformed());
        }
        self.received.reserve(needed + 256);
        match self.reader.read_buf(&mut self.received).await? {
            0 => Err(io::Error::new(ErrorKind::ConnectionAborted, "it closed the connection")),
            _ => Ok(()),
        }
    }
}
