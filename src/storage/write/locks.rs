//! Explicit row locks, as leases in memory.
//!
//! Nothing waits here. A write to a locked row is refused and its client sends it again, so a
//! waiter takes no memory and no place on its connection, and a region can close at any time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::model::ids::RegionId;
use crate::model::limits::MAX_LEASE;
use crate::model::lock::{HandedLock, LockId};
use crate::model::{Error, Escaped, Result};
use crate::runtime::memory::{Charge, Pool};

const LEASE_OVERHEAD: usize = 128;

struct Lease {
    id: LockId,
    /// An uptime, so that a jump of the date ends no lease.
    ends_at: Duration,
    _charge: Charge,
}

#[derive(Default)]
pub struct RowLocks(HashMap<Bytes, Lease>);

impl RowLocks {
    /// Whether a write may go ahead, given the lock that it claims to hold.
    pub fn check(&self, row: &[u8], claimed: Option<LockId>, uptime: Duration) -> Result<()> {
        match (self.holder(row, uptime), claimed) {
            (holder, claimed) if holder == claimed => Ok(()),
            (_, Some(_)) => Err(Error::LockLost(shown(row))),
            (_, None) => Err(locked(row)),
        }
    }

    /// Grants a lock. An owner's later attempt takes over from an earlier one, whose reply was lost.
    pub fn take(
        &mut self,
        row: &Bytes,
        id: LockId,
        uptime: Duration,
        lease: Duration,
        pool: &Arc<Pool>,
    ) -> Result<()> {
        match self.holder(row, uptime) {
            Some(holder) if holder.owner != id.owner || holder.attempt > id.attempt => {
                return Err(locked(row));
            }
            None if pool.is_full() => return Err(Error::Busy("too many rows are locked".into())),
            _ => {}
        }
        let _charge = pool.charge(LEASE_OVERHEAD + row.len());
        self.0.insert(row.clone(), Lease { id, ends_at: uptime + lease, _charge });
        Ok(())
    }

    pub fn renew(
        &mut self,
        row: &[u8],
        id: LockId,
        uptime: Duration,
        lease: Duration,
    ) -> Result<()> {
        self.check(row, Some(id), uptime)?;
        if let Some(held) = self.0.get_mut(row) {
            held.ends_at = uptime + lease;
        }
        Ok(())
    }

    pub fn release(&mut self, row: &[u8], id: LockId) {
        if self.0.get(row).is_some_and(|lease| lease.id.owner == id.owner) {
            self.0.remove(row);
        }
    }

    pub fn locked_rows(&self, uptime: Duration) -> Vec<Bytes> {
        self.0.keys().filter(|row| self.holder(row, uptime).is_some()).cloned().collect()
    }

    /// The locks of `region`, as they are sent to whichever regions take its place.
    pub fn hand_over(&self, region: RegionId, uptime: Duration) -> Vec<HandedLock> {
        let handed = |(row, lease): (&Bytes, &Lease)| {
            let remaining_ms = lease.ends_at.checked_sub(uptime)?.as_millis() as u64;
            Some(HandedLock { region, row: row.clone(), id: lease.id, remaining_ms })
        };
        self.0.iter().filter_map(handed).collect()
    }

    /// Adds a lock of an earlier region. One that finds no room is lost, as its holder will learn.
    pub fn take_over(&mut self, lock: &HandedLock, uptime: Duration, pool: &Arc<Pool>) {
        let lease = Duration::from_millis(lock.remaining_ms).min(MAX_LEASE);
        let _ = self.take(&lock.row, lock.id, uptime, lease, pool);
    }

    /// Frees the memory of leases that have ended.
    pub fn sweep(&mut self, uptime: Duration) {
        self.0.retain(|_, lease| uptime < lease.ends_at);
        self.0.shrink_to(2 * self.0.len());
    }

    fn holder(&self, row: &[u8], uptime: Duration) -> Option<LockId> {
        self.0.get(row).filter(|lease| uptime < lease.ends_at).map(|lease| lease.id)
    }
}

pub fn locked(row: &[u8]) -> Error {
    Error::RowLocked(shown(row))
}

fn shown(row: &[u8]) -> String {
    Escaped::brief(row).to_string()
}
