//! The messages about tables, regions and servers. Requests of one layout share a message.

use bytes::Bytes;

use super::{OneText, Pair, RegionSpecifier};

messages! {
    TableName { 1 namespace: String, 2 name: String }
    FamilySchema { 1 name: Bytes, 2 attributes: Vec<Pair> }
    TableSchema { 1 name: TableName, 2 attributes: Vec<Pair>, 3 families: Vec<FamilySchema> }
    Property { 1 name: String, 2 value: String }
    Namespace { 1 name: String, 2 properties: Vec<Property> }
    Snapshot { 1 name: String, 2 table: String, 3 taken_at: u64, 8 ttl_seconds: Option<u64> }
    Procedure { 1 signature: String, 2 table: String }
    ServerName { 1 host: String, 2 port: u64, 3 start_code: u64 }
    RegionInfo { 1 id: u64, 2 table: TableName, 3 start: Bytes, 4 end: Bytes, 5 is_offline: bool, 6 is_split: bool }

    CreateTableRequest { 1 schema: TableSchema, 2 split_keys: Vec<Bytes>, 3 nonce_group: u64, 4 nonce: u64 }
    ModifyTableRequest { 2 schema: TableSchema, 3 nonce_group: u64, 4 nonce: u64 }
    TableRequest { 1 table: TableName, 2 nonce_group: u64, 3 nonce: u64 }
    TruncateRequest { 1 table: TableName, 2 preserves_splits: bool, 3 nonce_group: u64, 4 nonce: u64 }
    FamilyRequest { 1 table: TableName, 2 family: FamilySchema, 3 nonce_group: u64, 4 nonce: u64 }
    FamiliesRequest { 1 table: TableName, 2 families: Vec<String>, 3 nonce_group: u64, 4 nonce: u64 }
    NamespaceRequest { 1 namespace: Namespace, 2 nonce_group: u64, 3 nonce: u64 }
    DeleteNamespaceRequest { 1 name: String, 2 nonce_group: u64, 3 nonce: u64 }
    SnapshotRequest { 1 snapshot: Snapshot, 2 nonce_group: u64, 3 nonce: u64 }
    SplitRequest { 1 region: RegionInfo, 2 key: Bytes, 3 nonce_group: u64, 4 nonce: u64 }
    MergeRequest { 1 regions: Vec<RegionSpecifier>, 4 nonce_group: u64, 5 nonce: u64 }
    MoveRequest { 1 region: RegionSpecifier, 2 server: Option<ServerName> }
    ProcedureRequest { 1 procedure: Procedure }
    BalanceRequest { 2 is_dry_run: bool }
    DescriptorsRequest { 1 tables: Vec<TableName>, 2 pattern: String, 3 includes_system: bool, 4 namespace: String }
    TableNamesRequest { 1 pattern: String, 2 includes_system: bool, 3 namespace: String }
    RegionRequest { 1 region: RegionSpecifier }
    CompactRequest { 1 region: RegionSpecifier, 2 is_major: bool, 3 family: Option<String> }
    RegionLoadRequest { 1 table: Option<TableName> }
    StatusRequest { 1 parts: Vec<u64> }

    TableSchemas { 1 schemas: Vec<TableSchema> }
    TableNames { 1 names: Vec<TableName> }
    TableStateResponse { 1 state: super::OneNumber }
    AlterStatus { 1 regions_left: u64, 2 regions: u64 }
    Namespaces { 1 namespaces: Vec<Namespace> }
    NamespaceNames { 1 names: Vec<String> }
    Snapshots { 1 snapshots: Vec<Snapshot> }
    SnapshotResponse { 1 timeout_ms: u64, 2 procedure: u64 }
    BalanceResponse { 1 has_run: bool, 2 moves_planned: u64, 3 moves_made: u64 }
    FlushResponse { 1 flushed_at: u64, 2 has_flushed: bool }
    RegionInfoResponse { 1 region: RegionInfo, 2 compaction: u64 }
    RegionInfos { 1 regions: Vec<RegionInfo> }
    RegionLoad { 1 region: RegionSpecifier, 2 families: u64, 3 files: u64, 5 file_mib: u64, 6 memstore_mib: u64 }
    RegionLoads { 1 loads: Vec<RegionLoad> }
    ServerLoad { 1 requests_per_second: u64, 5 regions: Vec<RegionLoad> }
    LiveServer { 1 server: ServerName, 2 load: ServerLoad }
    Status {
        1 version: OneText,
        2 live_servers: Vec<LiveServer>,
        5 cluster_id: OneText,
        7 master: Option<ServerName>,
        8 backup_masters: Vec<ServerName>,
        9 is_balancing: bool,
        11 servers: Vec<ServerName>,
    }
    StatusResponse { 1 status: Status }

    ServerNames { 1 servers: Vec<ServerName> }
    MasterEntry { 1 server: ServerName, 2 is_active: bool }
    Masters { 1 masters: Vec<MasterEntry> }
    RegionLocation { 1 region: RegionInfo, 2 server: ServerName, 3 sequence: u64 }
    RegionLocations { 1 locations: Vec<RegionLocation> }
    MetaServer { 1 server: ServerName, 2 protocol_version: u64, 3 state: u64 }
}
