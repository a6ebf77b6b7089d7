//! Snapshots, and the requests of backups, checks and repairs.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::ids::RegionId;
use crate::model::limits::MAX_COPROCESSORS;
use crate::model::{CoprocessorSpec, Timestamp, at_most};

/// How long a pin lasts after its backup was last heard of.
pub const PIN_LEASE: Duration = Duration::from_secs(5 * 60);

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

/// A request about the files of the whole database. A *pin* is a random number under which the
/// database is kept as it was, for one backup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StorageRequest {
    Pin(u64),
    RenewPin(u64),
    Unpin(u64),
    /// Asks for the pinned catalog, as JSON.
    PinnedCatalog(u64),
    /// Asks for a pinned manifest, as JSON, with a digest for every file.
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
    /// Checks everything, or one store file, manifest or log.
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
    /// Starts to restore a table, under a pin. `Unpin` gives it up.
    BeginRestore(TableRestore),
    /// One part of a store file of that table.
    RestorePart {
        pin: u64,
        file: u32,
        part: u32,
        bytes: Bytes,
    },
    /// Makes a store file of its parts, if they have this digest.
    RestoreFile {
        pin: u64,
        file: u32,
        parts: u32,
        digest: String,
    },
    /// Makes the table, once it has all its files, and ends the pin.
    FinishRestore {
        pin: u64,
        table: String,
        replace: bool,
    },
    /// Ends the pin of a backup that has succeeded, and notes the time.
    FinishBackup(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableRestore {
    pub pin: u64,
    /// The name for the new table. It is given at the start too, so that a bad one is refused
    /// early.
    pub table: String,
    pub replace: bool,
    /// The table's coprocessors, with the code of their modules.
    #[serde(deserialize_with = "at_most::<MAX_COPROCESSORS, _, _>")]
    pub coprocessors: Vec<CoprocessorSpec>,
    /// The schemas, regions and manifests of the table and its indexes, as JSON.
    pub image: Bytes,
}

impl StorageRequest {
    pub fn is_unhurried(&self) -> bool {
        use StorageRequest::*;
        matches!(self, Pin(_) | PinnedManifest { .. } | Verify(_) | Replace(_) | SetAside(_))
            || matches!(self, BeginRestore(_) | RestoreFile { .. } | FinishRestore { .. })
    }

    /// Whether it is the master's to carry out.
    pub fn is_change(&self) -> bool {
        use StorageRequest::*;
        matches!(self, Pin(_) | RenewPin(_) | Unpin(_) | Replace(_) | SetAside(_))
            || matches!(self, BeginRestore(_) | FinishRestore { .. } | FinishBackup(_))
    }
}
