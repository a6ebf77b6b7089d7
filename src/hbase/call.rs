//! The state of one call in HBase's RPC.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Result;
use super::cells::ResponseCells;
use super::client_version::ClientVersion;
use super::proto::Message;
use crate::model::{Error, KeyRange};
use crate::rpc::message::{Request, Response};
use crate::rpc::{Caller, Service};

pub struct RpcCall<'a> {
    pub service: &'a Arc<dyn Service>,
    pub caller: Rc<Caller>,
    pub version: ClientVersion,
    /// How long the client will wait.
    pub timeout: Duration,
    /// The size of the request's frame. Keeping any part of the request keeps all of it in memory.
    pub request_bytes: usize,
    /// The part of the request's cell block that no mutation has taken yet.
    pub request_cells: Bytes,
    pub response_cells: ResponseCells,
}

/// Encodes the message of a response, with its length before it.
pub fn reply(message: impl Message) -> Result<Vec<u8>> {
    Ok(message.encode_length_delimited_to_vec())
}

impl RpcCall<'_> {
    /// Sends a request to the service, with the rights of the caller.
    pub async fn send(&self, request: Request) -> crate::Result<Response> {
        self.service.call(&self.caller, request).await
    }

    /// Fails unless the caller has the right to know the regions of a table.
    pub async fn check_can_locate(&self, table: &str) -> crate::Result<()> {
        match self.send(Request::Locate { table: table.into(), range: KeyRange::empty() }).await {
            Ok(_) | Err(Error::TableDisabled(_) | Error::TableNotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
