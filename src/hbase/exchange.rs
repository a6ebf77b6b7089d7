//! One call in HBase's RPC. The names of methods are unique across its services, so one port has all.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::cells::Results;
use super::client_version::ClientVersion;
use super::proto::Message;
use super::{Gateway, Result};
use crate::rpc::Caller;
use crate::rpc::message::{Request, Response};

pub struct Exchange {
    pub gateway: Arc<Gateway>,
    pub caller: Rc<Caller>,
    pub version: ClientVersion,
    /// How long the client will wait.
    pub timeout: Duration,
    /// Whatever keeps a part of the request keeps all of this in memory.
    pub request_bytes: usize,
    /// Those of the request that no mutation has claimed yet.
    pub cells: Bytes,
    pub results: Results,
}

/// Encodes a response.
pub fn reply(message: impl Message) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(32);
    message.write_delimited(&mut out);
    Ok(out)
}

impl Exchange {
    pub async fn call(&self, request: Request) -> crate::Result<Response> {
        self.gateway.service.call(&self.caller, request).await
    }

    pub async fn dispatch(&mut self, method: &[u8], parameter: &Bytes) -> Result<Vec<u8>> {
        match method {
            b"Get" => reply(self.get(Message::decode(parameter)?).await?),
            b"Mutate" => reply(self.mutate(Message::decode(parameter)?).await?),
            b"Multi" => reply(self.multi(Message::decode(parameter)?).await?),
            // Boxed, so that the common calls do not carry their state.
            b"Scan" => reply(Box::pin(self.scan(Message::decode(parameter)?)).await?),
            b"ExecService" => {
                let mut guard = self.gateway.drain.guard();
                let call = Box::pin(self.exec_service(Message::decode(parameter)?));
                reply(guard.unless_closed(call).await??)
            }
            _ => Box::pin(self.administer(method, parameter)).await,
        }
    }
}
