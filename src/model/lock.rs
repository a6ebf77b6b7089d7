//! Row locks, as clients, regions and masters name them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ids::RegionId;

/// Names one grant of a row lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockId {
    /// Random, and the same in every attempt to take the lock.
    pub owner: u64,
    /// Keeps an attempt that was delayed from reviving a lock that has ended.
    pub attempt: u32,
}

/// A lock on its way from a region that has closed to whichever region takes its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandedLock {
    pub region: RegionId,
    pub row: Bytes,
    pub id: LockId,
    pub remaining_ms: u64,
}
