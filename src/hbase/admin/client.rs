//! Sends the administrative requests of one call to the service.

use crate::client::retry::{Doubt, Retry};
use crate::hbase::call::{RpcCall, reply};
use crate::hbase::discovery::TableStateMirror;
use crate::hbase::proto::OneNumber;
use crate::hbase::{Exception, Result};
use crate::rpc::drain::Drain;
use crate::rpc::message::{AdminRequest, Request, Response, TableInfo};
use crate::runtime::{random, time};

/// The id that every procedure is given.
pub const PROCEDURE: OneNumber = OneNumber { value: 1 };

/// A nonce group and a nonce, by which HBase's clients mark the retries of a change.
pub type Nonce = (u64, u64);
pub const NO_NONCE: Nonce = (0, 0);

/// Sends a request, and gives what is in the one kind of response that fits it.
macro_rules! ask {
    ($admin:expr, $request:expr => $variant:ident) => {
        match $admin.send(crate::hbase::admin::client::NO_NONCE, $request).await? {
            crate::rpc::message::Response::$variant(answer) => answer,
            _ => return Err(crate::rpc::unexpected_response().into()),
        }
    };
}
pub(super) use ask;

pub struct AdminClient<'a> {
    pub call: &'a RpcCall<'a>,
    pub table_states: &'a TableStateMirror,
    pub drain: &'a Drain,
}

impl AdminClient<'_> {
    pub async fn send(&self, (group, nonce): Nonce, request: AdminRequest) -> Result<Response> {
        let id = if nonce == 0 {
            random::rng().u128(..)
        } else {
            u128::from(group) << 64 | u128::from(nonce)
        };
        let (mut retry, mut doubt) =
            (Retry::within(self.call.timeout, self.call.timeout), Doubt::default());
        let guard = self.drain.guard();
        loop {
            let error = match self.call.send(Request::Admin { id, request: request.clone() }).await
            {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            // A change that may have been made is retried here, under the same id. HBase 1.2's
            // client would take a new nonce, and be told that the table it created already exists.
            doubt.note(&error);
            let should_retry = doubt.exists() && error.is_transient() && !guard.is_draining();
            if !should_retry || !retry.pause().await {
                return Err(Exception::of_admin(error));
            }
        }
    }

    /// Makes a change, and replies with the id of its procedure once the client can see the change.
    pub async fn change(&self, nonce: Nonce, request: AdminRequest) -> Result<Vec<u8>> {
        self.send(nonce, request).await?;
        if self.call.version.reads_table_state_from_zookeeper() {
            let mirrored = self.table_states.caught_up();
            let late = "the change is made, but ZooKeeper does not show it yet";
            let waited = time::timeout(self.call.timeout, mirrored).await;
            waited.map_err(|_| Exception::new(Exception::DO_NOT_RETRY, late))?;
        }
        reply(PROCEDURE)
    }

    pub async fn all_tables(&self) -> Result<Vec<TableInfo>> {
        Ok(ask!(self, AdminRequest::List { namespace: None, pattern: None } => Tables))
    }
}
