//! Requests about tables, regions and servers, and what describes those.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::StorageRequest;
use crate::model::access::AccessChange;
use crate::model::heat::{HeatKind, HeatWindow};
use crate::model::ids::RegionId;
use crate::model::index::IndexedColumn;
use crate::model::limits::{
    MAX_INITIAL_REGIONS, MAX_MERGED_REGIONS, MAX_PROPERTIES, MAX_TABLE_CHANGES,
};
use crate::model::server_group::GroupChange;
use crate::model::{IndexInfo, KeyRange, TableChange, TableSchema, at_most};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdminRequest {
    Create {
        schema: TableSchema,
        #[serde(deserialize_with = "at_most::<MAX_INITIAL_REGIONS, _, _>")]
        split_keys: Vec<Bytes>,
    },
    Describe(String),
    List {
        namespace: Option<String>,
        /// A regular expression for the whole name.
        pattern: Option<String>,
    },
    Disable(String),
    Enable(String),
    Drop(String),
    Flush {
        table: String,
        family: Option<String>,
    },
    Compact {
        table: String,
        family: Option<String>,
        major: bool,
    },
    Status,
    Alter {
        table: String,
        #[serde(deserialize_with = "at_most::<MAX_TABLE_CHANGES, _, _>")]
        changes: Vec<TableChange>,
    },
    Modify(TableSchema),
    Truncate {
        table: String,
        preserve_splits: bool,
    },
    IsAvailable(String),
    /// Lists all of a table's regions, or the one that holds a row.
    ListRegions {
        table: String,
        row: Option<Bytes>,
    },
    CreateNamespace {
        name: String,
        #[serde(deserialize_with = "at_most::<MAX_PROPERTIES, _, _>")]
        properties: Vec<(String, String)>,
    },
    AlterNamespace {
        name: String,
        /// A property without a value is removed.
        #[serde(deserialize_with = "at_most::<MAX_PROPERTIES, _, _>")]
        changes: Vec<(String, Option<String>)>,
    },
    DropNamespace(String),
    DescribeNamespace(String),
    ListNamespaces,
    SplitTable {
        table: String,
        key: Bytes,
    },
    SplitRegion {
        region: RegionId,
        key: Option<Bytes>,
    },
    Merge(#[serde(deserialize_with = "at_most::<MAX_MERGED_REGIONS, _, _>")] Vec<RegionId>),
    Move {
        region: RegionId,
        server: Option<String>,
    },
    Balance,
    SetBalancer(bool),
    ChangeGroup {
        group: String,
        change: GroupChange,
    },
    ListGroups,
    CreateIndex(IndexedColumn),
    DropIndex(IndexedColumn),
    /// With `keys`, it is only a hint that those entries need cleaning, and is answered at once.
    CleanIndex {
        column: IndexedColumn,
        keys: Option<KeyRange>,
    },
    WhoAmI,
    ChangeAccess(AccessChange),
    ListGrants,
    ListTokens,
    ListQuotas,
    Snapshot {
        table: String,
        snapshot: String,
    },
    /// Regular expressions for whole names.
    ListSnapshots {
        tables: Option<String>,
        names: Option<String>,
    },
    CloneSnapshot {
        snapshot: String,
        table: String,
    },
    RestoreSnapshot(String),
    DeleteSnapshot(String),
    Storage(StorageRequest),
    /// The answer holds row keys of every family.
    Heat {
        table: String,
        window: HeatWindow,
        kind: HeatKind,
    },
    SetCompaction(bool),
    /// Limits compactions to this many bytes a second. 0 is no limit.
    SetCompactionThrottle(u64),
    FlushRegion(RegionId),
    CompactRegion {
        region: RegionId,
        family: Option<String>,
        major: bool,
    },
    FinalizeUpgrade,
}

impl AdminRequest {
    /// Whether it takes as long as the data is large, so that no timeout fits it.
    pub fn is_unhurried(&self) -> bool {
        use AdminRequest::*;
        matches!(self, Storage(request) if request.is_unhurried())
            || matches!(self, Snapshot { .. } | CompactRegion { .. })
            || matches!(
                self,
                Compact { .. } | Balance | CreateIndex(_) | CleanIndex { keys: None, .. }
            )
    }

    /// Whether it changes the catalog.
    pub fn is_change(&self) -> bool {
        use AdminRequest::*;
        match self {
            Create { .. } | Disable(_) | Enable(_) | Drop(_) => true,
            Alter { .. } | Modify(_) | Truncate { .. } => true,
            CreateNamespace { .. } | AlterNamespace { .. } | DropNamespace(_) => true,
            SplitTable { .. } | SplitRegion { .. } | Merge(_) | Move { .. } => true,
            Balance | SetBalancer(_) | ChangeGroup { .. } => true,
            CreateIndex(_) | DropIndex(_) | ChangeAccess(_) => true,
            WhoAmI | ListGrants | ListTokens | ListQuotas => false,
            Snapshot { .. } | CloneSnapshot { .. } | RestoreSnapshot(_) | DeleteSnapshot(_) => true,
            Storage(request) => request.is_change(),
            ListSnapshots { .. } => false,
            SetCompaction(_) | SetCompactionThrottle(_) | FinalizeUpgrade => true,
            CleanIndex { .. } | FlushRegion(_) | CompactRegion { .. } => false,
            Describe(_) | List { .. } | Flush { .. } | Compact { .. } | Status => false,
            IsAvailable(_) | ListRegions { .. } | DescribeNamespace(_) => false,
            ListNamespaces | ListGroups | Heat { .. } => false,
        }
    }
}

/// A table as the catalog has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableInfo {
    /// Its name, families and settings.
    pub schema: TableSchema,
    /// Whether it serves reads and writes.
    pub enabled: bool,
    /// The keys at which its regions after the first begin.
    pub split_keys: Vec<Bytes>,
    /// Its indexed columns.
    pub indexes: Vec<IndexInfo>,
}

/// A region of an enabled table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RegionInfo {
    /// Also the name of its folder.
    pub id: RegionId,
    /// The keys that it holds.
    pub range: KeyRange,
    /// Whether it is open, under the table's current schema.
    pub available: bool,
    /// Its store files.
    pub store_files: u64,
    /// Bytes in those files. Of a file that it shares with others, only its part counts.
    pub store_file_bytes: u64,
    /// The address of its server. `None` until a cluster has given it one.
    pub server: Option<String>,
    /// Memory taken by its writes that are not yet flushed.
    pub memstore_bytes: u64,
    /// Gets, writes and pages of scans, lately.
    pub requests_per_second: u64,
}

/// A live server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Where clients reach it.
    pub address: String,
    /// The release of Minke that it runs.
    pub version: String,
    /// The newest protocol version of that release.
    pub protocol_version: u32,
    /// Whether it is the active master. The others stand by.
    pub is_master: bool,
    /// Whether it answered. If not, its figures are zero.
    pub is_reachable: bool,
    /// Its server group.
    pub group: String,
    /// Its open regions.
    pub regions: u64,
    /// Bytes in their store files.
    pub store_file_bytes: u64,
    /// Memory taken by writes that are not yet flushed.
    pub memstore_bytes: u64,
    /// Gets, writes and pages of scans, lately.
    pub requests_per_second: u64,
}

/// The state of a database as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The release of Minke on the server that answered.
    pub version: String,
    /// The protocol version to which stored files keep. It is below that of a member while an
    /// upgrade is not finalized.
    pub cluster_version: u32,
    /// Live region servers.
    pub servers: u64,
    /// Tables, enabled or not.
    pub tables: u64,
    /// Open regions.
    pub regions: u64,
    /// Store files of open regions.
    pub store_files: u64,
    /// Bytes in those files.
    pub store_file_bytes: u64,
    /// Memory taken by writes that are not yet flushed.
    pub memstore_bytes: u64,
    /// Memory taken by cached blocks.
    pub cache_bytes: u64,
    /// Blocks read from files since the start, because the cache lacked them.
    pub blocks_read: u64,
    /// The flushes and compactions that are running, oldest first.
    pub tasks: Vec<Task>,
    /// The live servers, oldest first.
    pub members: Vec<ServerStatus>,
    /// The addresses of dead servers whose regions have yet to be given to others.
    pub dead_servers: Vec<String>,
    /// Whether the master balances by itself.
    pub is_balancing: bool,
    /// Whether compactions are switched on.
    pub is_compacting: bool,
    /// The bytes that each server's compactions may read in a second. 0 is no limit.
    pub compaction_throttle: u64,
}

impl Status {
    /// Whether a node has a newer protocol version than the cluster, so that an upgrade has yet to
    /// be finalized or rolled back.
    pub fn is_upgrading(&self) -> bool {
        self.members.iter().any(|member| member.protocol_version > self.cluster_version)
    }
}

/// A flush or compaction that is running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// What it does, in words.
    pub description: String,
    /// For how long it has been running.
    pub running_ms: u64,
}
