//! The row locks of a region that is not running, which outlast its restart, split, merge or move.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::model::ids::RegionId;
use crate::model::limits::MAX_LEASE;
use crate::rpc::message::LockId;
use crate::rpc::peer::HandedLock;
use crate::runtime::memory::Pool;
use crate::storage::write::locks::{LockToken, RowLocks};

#[derive(Default)]
pub struct Locks(pub(super) RowLocks);

impl Locks {
    /// The locks as they are sent to whichever regions take this one's place.
    pub fn hand_over(&self, region: RegionId, uptime: Duration) -> Vec<HandedLock> {
        let handed = |(row, token, remaining): (&Bytes, LockToken, Duration)| HandedLock {
            region,
            row: row.clone(),
            id: LockId { owner: token.owner, attempt: token.attempt },
            remaining_ms: remaining.as_millis() as u64,
        };
        self.0.leases(uptime).map(handed).collect()
    }

    /// Adds a lock of an earlier region. One that finds no room is lost, as its holder will learn.
    pub fn take_over(&mut self, lock: &HandedLock, uptime: Duration, pool: &Arc<Pool>) {
        let lease = Duration::from_millis(lock.remaining_ms).min(MAX_LEASE);
        let _ = self.0.take(&lock.row, lock.id.into(), uptime, lease, pool);
    }
}

impl From<LockId> for LockToken {
    fn from(LockId { owner, attempt }: LockId) -> Self {
        Self { owner, attempt }
    }
}
