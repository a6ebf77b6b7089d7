//! Claims: leases that keep a pruning from deleting files that a running backup has sent or will
//! reuse.
//!
//! A backup or a pruning first creates its own claim, an empty object, and then looks for a claim
//! of the other kind. So if they overlap, at least one sees the other. A claim's name holds the
//! time of its last renewal, so the claim of a process that has died soon expires.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crate::model::{Result, Timestamp};
use crate::runtime::clock::Clock;
use crate::runtime::random;
use crate::storage::disk::{Disk, DiskExt};

const FOLDER: &str = "claims";
const RENEWED_EVERY: Duration = Duration::from_secs(20);
/// A claim lasts far longer than the time between renewals, to allow for clocks that differ.
const LIFETIME_MS: u64 = 10 * 60 * 1000;

/// The name of a variant is part of a claim's stored name.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Backup,
    Prune,
}

fn time_of(name: &str) -> Option<Timestamp> {
    name.rsplit_once('-')?.1.parse().ok()
}

/// The claims in one archive.
pub struct Claims<'a> {
    pub disk: &'a dyn Disk,
    pub clock: &'a dyn Clock,
}

impl Claims<'_> {
    /// Runs `work` under a claim, and `renew` now and then while it lasts.
    pub fn hold<T>(
        &self,
        purpose: Purpose,
        renew: impl Fn() + Send,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let owner = random::rng().u64(..);
        let claim = || {
            let name = format!("{FOLDER}/{purpose:?}-{owner:x}-{}", self.clock.now());
            self.disk.create_if_absent(&name, Vec::new()).map(|_| name)
        };
        let (mut held, (working, has_ended)) = (claim()?, channel::<()>());
        #[expect(
            clippy::disallowed_methods,
            reason = "a backup is a tool, which no simulation runs"
        )]
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while has_ended.recv_timeout(RENEWED_EVERY) == Err(RecvTimeoutError::Timeout) {
                    renew();
                    if let Some(newer) = claim().ok().filter(|newer| *newer != held) {
                        self.disk.discard(&std::mem::replace(&mut held, newer));
                    }
                }
                self.disk.discard(&held);
            });
            let _working = working;
            work()
        })
    }

    pub fn is_held_for(&self, purpose: Purpose) -> Result<bool> {
        let (mut names, now) = (self.disk.names(FOLDER)?, self.clock.now());
        let is_stale = |name: &mut String| {
            time_of(name).is_some_and(|at| now.saturating_sub(at) > LIFETIME_MS)
        };
        self.disk.discard_all(&names.extract_if(.., is_stale).collect::<Vec<_>>());
        Ok(names.iter().any(|name| name.starts_with(&format!("{FOLDER}/{purpose:?}-"))))
    }
}
