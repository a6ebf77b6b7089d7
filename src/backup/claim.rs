//! Keeps a pruning from deleting files that a backup under way has sent, or counts on.
//!
//! Each makes an object that says so, and then looks for one of the other kind. Its name has the
//! time, so that of a process that has died soon stops counting.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::Archive;
use crate::model::{Result, Timestamp};
use crate::runtime::random;
use crate::storage::disk::DiskExt;

const FOLDER: &str = "claims";
const RENEWED_EVERY: Duration = Duration::from_secs(20);
/// It allows for clocks that differ.
const LASTS_MS: u64 = 10 * 60 * 1000;

#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Backup,
    Prune,
}

fn time_of(name: &str) -> Option<Timestamp> {
    name.rsplit_once('-')?.1.parse().ok()
}

impl Archive {
    /// Runs `work` under a claim, and `renew` now and then while it lasts.
    pub(super) fn claimed<T>(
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

    pub(super) fn is_claimed_for(&self, purpose: Purpose) -> Result<bool> {
        let (mut names, now) = (self.disk.names(FOLDER)?, self.clock.now());
        let is_stale =
            |name: &mut String| time_of(name).is_some_and(|at| now.saturating_sub(at) > LASTS_MS);
        self.disk.discard_all(&names.extract_if(.., is_stale).collect::<Vec<_>>());
        Ok(names.iter().any(|name| name.starts_with(&format!("{FOLDER}/{purpose:?}-"))))
    }
}
