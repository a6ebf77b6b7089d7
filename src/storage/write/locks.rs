//! Explicit row locks, as leases in memory.
//!
//! Nothing waits here. A write to a locked row is refused and its client sends it again, so a
//! waiter takes no memory and no place on its connection, and a region can close at any time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::model::{Error, Escaped, Result};
use crate::runtime::memory::{Charge, Pool};

const LEASE_OVERHEAD: usize = 128;

/// Names one grant of a row lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LockToken {
    /// Random, and the same in every attempt to take the lock.
    pub owner: u64,
    /// Keeps an attempt that was delayed from reviving a lock that has ended.
    pub attempt: u32,
}

struct Lease {
    token: LockToken,
    /// An uptime, so that a jump of the date ends no lease.
    ends_at: Duration,
    _charge: Charge,
}

#[derive(Default)]
pub struct RowLocks(HashMap<Bytes, Lease>);

impl RowLocks {
    /// Whether a write may go ahead, given the lock that it claims to hold.
    pub fn check(&self, row: &[u8], claimed: Option<LockToken>, uptime: Duration) -> Result<()> {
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
        token: LockToken,
        uptime: Duration,
        lease: Duration,
        pool: &Arc<Pool>,
    ) -> Result<()> {
        match self.holder(row, uptime) {
            Some(holder) if holder.owner != token.owner || holder.attempt > token.attempt => {
                return Err(locked(row));
            }
            None if pool.is_full() => return Err(Error::Busy("too many rows are locked".into())),
            _ => {}
        }
        let _charge = pool.charge(LEASE_OVERHEAD + row.len());
        self.0.insert(row.clone(), Lease { token, ends_at: uptime + lease, _charge });
        Ok(())
    }

    pub fn renew(
        &mut self,
        row: &[u8],
        token: LockToken,
        uptime: Duration,
        lease: Duration,
    ) -> Result<()> {
        self.check(row, Some(token), uptime)?;
        if let Some(held) = self.0.get_mut(row) {
            held.ends_at = uptime + lease;
        }
        Ok(())
    }

    pub fn release(&mut self, row: &[u8], token: LockToken) {
        if self.0.get(row).is_some_and(|lease| lease.token.owner == token.owner) {
            self.0.remove(row);
        }
    }

    pub fn locked_rows(&self, uptime: Duration) -> Vec<Bytes> {
        self.0.keys().filter(|row| self.holder(row, uptime).is_some()).cloned().collect()
    }

    /// Each lock's row and holder, and the time that its lease has left.
    pub fn leases(&self, uptime: Duration) -> impl Iterator<Item = (&Bytes, LockToken, Duration)> {
        let leases = self.0.iter();
        leases.filter_map(move |(row, it)| Some((row, it.token, it.ends_at.checked_sub(uptime)?)))
    }

    /// Frees the memory of leases that have ended.
    pub fn sweep(&mut self, uptime: Duration) {
        self.0.retain(|_, lease| uptime < lease.ends_at);
        self.0.shrink_to(2 * self.0.len());
    }

    fn holder(&self, row: &[u8], uptime: Duration) -> Option<LockToken> {
        self.0.get(row).filter(|lease| uptime < lease.ends_at).map(|lease| lease.token)
    }
}

pub fn locked(row: &[u8]) -> Error {
    Error::RowLocked(shown(row))
}

fn shown(row: &[u8]) -> String {
    Escaped::brief(row).to_string()
}
