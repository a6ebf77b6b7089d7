//! HBase's Thrift 1 interface: the calls that happybase makes, answered one at a time.

mod calls;
mod decode;
mod encode;
mod handler;
mod inbox;
mod replies;
mod scanners;

use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;

use self::decode::{Header, Value};
use self::handler::Handler;
use self::inbox::{Inbox, Message, PART};
use self::replies::Reply;
use super::Gateway;
use crate::model::Result;
use crate::rpc::Caller;
use crate::rpc::drain::linger;
use crate::rpc::socket::Socket;
use crate::runtime::time::timeout;

/// Serves a connection until it closes, is drained, or sends what is not Thrift.
pub async fn serve(socket: Socket, caller: Caller, gateway: Arc<Gateway>) -> io::Result<()> {
    let Socket { reader, mut writer, .. } = socket;
    let pools = &gateway.node.memory.sessions;
    let mut inbox = Inbox::new(reader, gateway.intake.clone());
    let connection = gateway.connect(&caller).map_err(io::Error::other)?;
    let mut handler = Handler::new(connection, gateway.clone());
    let mut guard = gateway.drain.guard();
    loop {
        let message = tokio::select! {
            biased;
            () = guard.draining() => None,
            message = next_message(&mut inbox, &mut handler) => message?,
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
            return linger(inbox.into_socket(), writer).await;
        }
    }
}

/// `None` once the client has closed the connection.
async fn next_message(inbox: &mut Inbox, handler: &mut Handler) -> io::Result<Option<Message>> {
    loop {
        handler.scanners.expire();
        if let Ok(has_more) = timeout(scanners::LEASE, inbox.has_more()).await {
            return if has_more? { inbox.receive().await.map(Some) } else { Ok(None) };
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
