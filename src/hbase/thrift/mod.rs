//! HBase's Thrift 1 interface: the calls that happybase makes, answered one at a time.

mod calls;
mod decode;
mod encode;
mod handler;
mod message_reader;
mod replies;
mod scanners;

use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;

use self::decode::{Header, Value};
use self::handler::Handler;
use self::message_reader::{Message, MessageReader, PART};
use self::replies::Reply;
use super::local_clients::LocalClients;
use crate::model::Result;
use crate::rpc::Caller;
use crate::rpc::drain::{Drain, linger};
use crate::rpc::request_memory::RequestMemory;
use crate::rpc::socket::Socket;
use crate::runtime::memory::Pool;
use crate::runtime::time::timeout;

/// Serves the connections that speak Thrift.
pub struct ThriftServer {
    clients: LocalClients,
    request_memory: RequestMemory,
    /// Memory for scanners, and for the rows of responses that are not yet complete.
    results: Arc<Pool>,
}

impl ThriftServer {
    pub fn new(clients: LocalClients, request_memory: RequestMemory, results: Arc<Pool>) -> Self {
        Self { clients, request_memory, results }
    }

    /// Serves a connection until it closes, is drained, or sends what is not Thrift.
    pub async fn serve(&self, socket: Socket, caller: Caller, drain: &Drain) -> io::Result<()> {
        let Socket { reader, mut writer, .. } = socket;
        let pools = &self.request_memory.pools;
        let mut messages = MessageReader::new(reader, self.request_memory.clone());
        let connection = self.clients.connect(&caller).map_err(io::Error::other)?;
        let mut handler = Handler::new(connection, pools.requests.clone(), self.results.clone());
        let mut guard = drain.guard();
        loop {
            let message = tokio::select! {
                biased;
                () = guard.draining() => None,
                message = next_message(&mut messages, &mut handler) => message?,
            };
            let Some(Message { header, arguments }) = message else { return Ok(()) };
            let reply = match arguments {
                Ok((arguments, _charge)) => {
                    guard.unless_closed(answer(&mut handler, &header, &arguments)).await.flatten()
                }
                Err(error) => Err(error),
            };
            let response = replies::encode(&header, reply);
            let _charge = pools.responses.charge(response.len());
            for part in response.chunks(PART) {
                pools.while_read(writer.write_all(part)).await?;
            }
            pools.while_read(writer.flush()).await?;
            if guard.is_draining() {
                return linger(messages.into_socket(), writer).await;
            }
        }
    }
}

/// `None` once the client has closed the connection.
async fn next_message(
    messages: &mut MessageReader,
    handler: &mut Handler,
) -> io::Result<Option<Message>> {
    loop {
        handler.scanners.expire();
        if let Ok(has_more) = timeout(scanners::LEASE, messages.has_more()).await {
            return if has_more? { messages.receive().await.map(Some) } else { Ok(None) };
        }
    }
}

async fn answer(handler: &mut Handler, header: &Header, arguments: &[u8]) -> Result<Reply> {
    match calls::translate(&header.name, Value::arguments(header.protocol, arguments))? {
        Some(call) => handler.run(call, header.protocol).await,
        None => Ok(Reply::UnknownCall),
    }
}

/// Decodes one message, and translates it as far as needs no server.
pub fn fuzz(bytes: &[u8]) {
    let Ok((header, start, mut walk)) = Header::parse(bytes) else { return };
    let Ok(len) = walk.advance(&bytes[start..]) else { return };
    if walk.is_done() {
        let arguments = Value::arguments(header.protocol, &bytes[start..][..len]);
        let call = calls::translate(&header.name, arguments);
        replies::encode(&header, call.map(|_| Reply::UnknownCall));
    }
}
