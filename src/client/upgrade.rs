//! The part of [`Admin`] that ends a rolling upgrade.

use super::Admin;
use crate::model::Result;
use crate::rpc::message::AdminRequest;

impl Admin {
    /// Raises the cluster version to the protocol version of the live nodes, and gives it. Nodes may
    /// then write newer formats, so the former release can no longer join. It fails if a live node
    /// still runs that release.
    pub async fn finalize_upgrade(&self) -> Result<u32> {
        Ok(self.count(AdminRequest::FinalizeUpgrade).await? as u32)
    }
}
