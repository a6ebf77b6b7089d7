//! Snapshots, and the requests of backups, checks and repairs.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::RegionId;
use crate::model::{KeyRange, Timestamp};

/// How long a pin lasts after its backup was last heard of.
pub const PIN_LEASE: Duration = Duration::from_secs(5 * 60);
/// Files travel in parts of this size.
pub const FILE_PART: usize = 4 << 20;

/// A table as it was at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// Its own name.
    pub name: String,
    /// The table that it was taken of, which need not exist any more.
    pub table: String,
    /// When that was.
    pub taken_at: Timestamp,
}

/// Each concerns the files of the whole database. A *pin* is a random number under which the
/// database is kept as it was, for one backup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StorageRequest {
    Pin(u64),
    RenewPin(u64),
    Unpin(u64),
    /// As JSON.
    PinnedCatalog(u64),
    /// As JSON, with a digest for every file.
    PinnedManifest {
        pin: u64,
        region: RegionId,
    },
    /// One part of a file that this manifest names.
    PinnedFile {
        pin: u64,
        region: RegionId,
        file: String,
        part: u64,
    },
    PinnedModule {
        pin: u64,
        module: u64,
    },
    /// Checks everything, or one store file.
    Verify(Option<String>),
    /// One part of a sound copy of a store file.
    Stage {
        file: String,
        part: u64,
        bytes: Bytes,
    },
    /// Puts that copy in the place of the file, if it has the content that the manifests expect.
    Replace(String),
    SetAside(String),
}

impl StorageRequest {
    pub fn is_unhurried(&self) -> bool {
        use StorageRequest::*;
        matches!(self, Pin(_) | PinnedManifest { .. } | Verify(_) | Replace(_) | SetAside(_))
    }

    /// Whether it is the master's to carry out.
    pub fn is_change(&self) -> bool {
        use StorageRequest::*;
        matches!(self, Pin(_) | RenewPin(_) | Unpin(_) | Replace(_) | SetAside(_))
    }
}

/// What a check has gone through, and what it has found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verification {
    pub files: u64,
    pub bytes: u64,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// As an operator would look for it.
    pub file: String,
    pub detail: String,
    /// Of a store file, what its content should have.
    pub digest: Option<String>,
    pub holders: Vec<Holder>,
}

/// Something that needs a damaged file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub table: String,
    /// The snapshot or backup that has the table, in words. `None` is the table itself.
    pub within: Option<String>,
    /// `None` is all of them.
    pub family: Option<String>,
    /// The rows that cannot be read.
    pub keys: Vec<KeyRange>,
}
