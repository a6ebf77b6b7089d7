//! Protocol versions, by which neighbouring releases work together.
//!
//! One number covers both the messages on the wire and the stored formats, and a release that
//! changes either raises it by one. A build also speaks the version before its own:
//!
//! - A connection keeps to the lower version of its two ends.
//! - A cluster's files keep to the *cluster version*, which is in the catalog. It never falls, and
//!   rises only to a version that every member has. A node that lacks it is refused.
//!
//! `CONTRIBUTING.md` says how a change to a message or a format uses them.

use std::fmt::Display;
use std::sync::atomic::{AtomicU32, Ordering};

use serde::{Deserialize, Serialize};

use super::{Error, Result};

/// The name of this release.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The protocol versions that a build speaks and can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub oldest: u32,
    pub newest: u32,
}

impl Versions {
    /// This build's. Version 2 had no way to agree on a version, so it is not among them.
    pub const CURRENT: Self = Self { oldest: 3, newest: 3 };

    /// The version to use with `peer`, whose newest is `theirs`.
    pub fn negotiate(self, theirs: u32, peer: impl Display) -> Result<u32> {
        let (oldest, own) = (self.oldest, self.newest);
        if (oldest..=own + 1).contains(&theirs) {
            return Ok(own.min(theirs));
        }
        let outdated = if theirs < own { "that one" } else { "this one" };
        Err(Error::Incompatible(format!(
            "{peer} has protocol version {theirs}, and this build has version {own}, which works \
             with versions {oldest} to {}: upgrade {outdated}",
            own + 1
        )))
    }

    /// Refuses a cluster whose files may have formats that this build does not know.
    pub fn check_cluster(self, cluster_version: u32) -> Result<()> {
        if cluster_version <= self.newest {
            return Ok(());
        }
        Err(Error::Incompatible(format!(
            "the cluster has been upgraded to protocol version {cluster_version}, and this build \
             has version {}: use a newer Minke",
            self.newest
        )))
    }
}

impl Default for Versions {
    fn default() -> Self {
        Self::CURRENT
    }
}

/// The cluster version, as far as one node has heard. Whatever the node writes to storage must be
/// readable under it. It may lag, which is safe since it only rises.
#[derive(Debug)]
pub struct ClusterVersion(AtomicU32);

impl ClusterVersion {
    pub fn new(version: u32) -> Self {
        Self(version.into())
    }

    pub fn get(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn raise_to(&self, version: u32) {
        self.0.fetch_max(version, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::Versions;

    #[test]
    fn only_neighbours_agree_and_they_take_the_lower_version() {
        let own = Versions { oldest: 6, newest: 7 };
        let agreed = [0, 5, 6, 7, 8, 9, u32::MAX].map(|it| own.negotiate(it, "it").ok());
        assert_eq!(agreed, [None, None, Some(6), Some(7), Some(7), None, None]);
    }
}
