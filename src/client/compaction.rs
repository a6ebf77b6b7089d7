//! The part of [`Admin`] that holds compactions back. Both settings are stored, and are for every
//! server of a cluster. [`Admin::status`] shows them.

use super::Admin;
use crate::model::Result;
use crate::rpc::message::AdminRequest;

impl Admin {
    /// Turns compactions on or off, and says whether they were on. Turning them off ends those that
    /// are running, and [`Admin::compact`] is then refused. Writes go on, and files pile up.
    pub async fn set_compaction(&self, is_on: bool) -> Result<bool> {
        Ok(self.count(AdminRequest::SetCompaction(is_on)).await? > 0)
    }

    /// Limits the bytes that each server's compactions read in a second, running ones too, and
    /// gives the limit before. 0 is no limit, and any other must be at least 64 KiB.
    pub async fn set_compaction_throttle(&self, bytes_per_second: u64) -> Result<u64> {
        self.count(AdminRequest::SetCompactionThrottle(bytes_per_second)).await
    }
}
