//! Blocking calls to the storage requests of a running database.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use crate::client::Admin;
use crate::model::Result;
use crate::model::verification::Verification;
use crate::rpc::message::{Response, StorageRequest};
use crate::rpc::unexpected_response;

/// A running database, for threads that may block.
pub struct Source {
    pub admin: Admin,
    pub runtime: Handle,
    /// The database's address or directory, for messages.
    pub description: String,
}

impl Source {
    pub(super) fn ask(&self, request: StorageRequest) -> Result<Response> {
        self.runtime.block_on(self.admin.storage(request))
    }

    pub(super) fn unpin(&self, pin: u64) {
        if let Err(error) = self.ask(StorageRequest::Unpin(pin)) {
            tracing::warn!("the server keeps this command's files for a few minutes: {error}");
        }
    }

    /// Has the database check all its files, or only the one named.
    pub fn verify(&self, only: Option<&str>) -> Result<Verification> {
        match self.ask(StorageRequest::Verify(only.map(Into::into)))? {
            Response::Verified(verification) => Ok(verification),
            _ => Err(unexpected_response()),
        }
    }

    pub(super) async fn fetch(&self, request: StorageRequest) -> Result<Bytes> {
        match self.admin.storage(request).await? {
            Response::Stored(bytes) => Ok(bytes),
            _ => Err(unexpected_response()),
        }
    }

    pub(super) async fn fetch_json<T: DeserializeOwned>(
        &self,
        request: StorageRequest,
    ) -> Result<T> {
        serde_json::from_slice(&self.fetch(request).await?).map_err(|_| unexpected_response())
    }
}
