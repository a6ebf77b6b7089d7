//! The messages about tables, regions and servers. Requests of one layout share a message.

use bytes::Bytes;

use super::{OneNumber, OneText, Pair, RegionSpecifier};

messages! {
    pub struct TableName {
        #[prost(tag = 1, string, required)] pub namespace: String,
        #[prost(tag = 2, string, required)] pub name: String,
    }

    pub struct FamilySchema {
        #[prost(tag = 1, bytes = "bytes", required)] pub name: Bytes,
        #[prost(tag = 2, message, repeated)] pub attributes: Vec<Pair>,
    }

    pub struct TableSchema {
        #[prost(tag = 1, message, required)] pub name: TableName,
        #[prost(tag = 2, message, repeated)] pub attributes: Vec<Pair>,
        #[prost(tag = 3, message, repeated)] pub families: Vec<FamilySchema>,
    }

    pub struct Property {
        #[prost(tag = 1, string, required)] pub name: String,
        #[prost(tag = 2, string, required)] pub value: String,
    }

    pub struct Namespace {
        #[prost(tag = 1, string, required)] pub name: String,
        #[prost(tag = 2, message, repeated)] pub properties: Vec<Property>,
    }

    pub struct Snapshot {
        #[prost(tag = 1, string, required)] pub name: String,
        #[prost(tag = 2, string, required)] pub table: String,
        #[prost(tag = 3, uint64, required)] pub taken_at: u64,
        #[prost(tag = 8, uint64, optional)] pub ttl_seconds: Option<u64>,
    }

    pub struct Procedure {
        #[prost(tag = 1, string, required)] pub signature: String,
        #[prost(tag = 2, string, required)] pub table: String,
    }

    pub struct ServerName {
        #[prost(tag = 1, string, required)] pub host: String,
        #[prost(tag = 2, uint64, required)] pub port: u64,
        #[prost(tag = 3, uint64, required)] pub start_code: u64,
    }

    pub struct RegionInfo {
        #[prost(tag = 1, uint64, required)] pub id: u64,
        #[prost(tag = 2, message, required)] pub table: TableName,
        #[prost(tag = 3, bytes = "bytes", required)] pub start: Bytes,
        #[prost(tag = 4, bytes = "bytes", required)] pub end: Bytes,
        #[prost(tag = 5, bool, required)] pub is_offline: bool,
        #[prost(tag = 6, bool, required)] pub is_split: bool,
    }

    pub struct CreateTableRequest {
        #[prost(tag = 1, message, required)] pub schema: TableSchema,
        #[prost(tag = 2, bytes = "bytes", repeated)] pub split_keys: Vec<Bytes>,
        #[prost(tag = 3, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 4, uint64, required)] pub nonce: u64,
    }

    pub struct ModifyTableRequest {
        #[prost(tag = 2, message, required)] pub schema: TableSchema,
        #[prost(tag = 3, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 4, uint64, required)] pub nonce: u64,
    }

    pub struct TableRequest {
        #[prost(tag = 1, message, required)] pub table: TableName,
        #[prost(tag = 2, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 3, uint64, required)] pub nonce: u64,
    }

    pub struct TruncateRequest {
        #[prost(tag = 1, message, required)] pub table: TableName,
        #[prost(tag = 2, bool, required)] pub preserves_splits: bool,
        #[prost(tag = 3, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 4, uint64, required)] pub nonce: u64,
    }

    pub struct FamilyRequest {
        #[prost(tag = 1, message, required)] pub table: TableName,
        #[prost(tag = 2, message, required)] pub family: FamilySchema,
        #[prost(tag = 3, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 4, uint64, required)] pub nonce: u64,
    }

    pub struct FamiliesRequest {
        #[prost(tag = 1, message, required)] pub table: TableName,
        #[prost(tag = 2, string, repeated)] pub families: Vec<String>,
        #[prost(tag = 3, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 4, uint64, required)] pub nonce: u64,
    }

    pub struct NamespaceRequest {
        #[prost(tag = 1, message, required)] pub namespace: Namespace,
        #[prost(tag = 2, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 3, uint64, required)] pub nonce: u64,
    }

    pub struct DeleteNamespaceRequest {
        #[prost(tag = 1, string, required)] pub name: String,
        #[prost(tag = 2, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 3, uint64, required)] pub nonce: u64,
    }

    pub struct SnapshotRequest {
        #[prost(tag = 1, message, required)] pub snapshot: Snapshot,
        #[prost(tag = 2, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 3, uint64, required)] pub nonce: u64,
    }

    pub struct SplitRequest {
        #[prost(tag = 1, message, required)] pub region: RegionInfo,
        #[prost(tag = 2, bytes = "bytes", required)] pub key: Bytes,
        #[prost(tag = 3, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 4, uint64, required)] pub nonce: u64,
    }

    pub struct MergeRequest {
        #[prost(tag = 1, message, repeated)] pub regions: Vec<RegionSpecifier>,
        #[prost(tag = 4, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 5, uint64, required)] pub nonce: u64,
    }

    pub struct MoveRequest {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
        #[prost(tag = 2, message, optional)] pub server: Option<ServerName>,
    }

    pub struct ProcedureRequest {
        #[prost(tag = 1, message, required)] pub procedure: Procedure,
    }

    pub struct BalanceRequest {
        #[prost(tag = 2, bool, required)] pub is_dry_run: bool,
    }

    pub struct DescriptorsRequest {
        #[prost(tag = 1, message, repeated)] pub tables: Vec<TableName>,
        #[prost(tag = 2, string, required)] pub pattern: String,
        #[prost(tag = 3, bool, required)] pub includes_system: bool,
        #[prost(tag = 4, string, required)] pub namespace: String,
    }

    pub struct TableNamesRequest {
        #[prost(tag = 1, string, required)] pub pattern: String,
        #[prost(tag = 2, bool, required)] pub includes_system: bool,
        #[prost(tag = 3, string, required)] pub namespace: String,
    }

    pub struct RegionRequest {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
    }

    pub struct CompactRequest {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
        #[prost(tag = 2, bool, required)] pub is_major: bool,
        #[prost(tag = 3, string, optional)] pub family: Option<String>,
    }

    pub struct RegionLoadRequest {
        #[prost(tag = 1, message, optional)] pub table: Option<TableName>,
    }

    pub struct StatusRequest {
        #[prost(tag = 1, uint64, repeated, packed = false)] pub parts: Vec<u64>,
    }

    pub struct TableSchemas {
        #[prost(tag = 1, message, repeated)] pub schemas: Vec<TableSchema>,
    }

    pub struct TableNames {
        #[prost(tag = 1, message, repeated)] pub names: Vec<TableName>,
    }

    pub struct TableStateResponse {
        #[prost(tag = 1, message, required)] pub state: OneNumber,
    }

    pub struct AlterStatus {
        #[prost(tag = 1, uint64, required)] pub regions_left: u64,
        #[prost(tag = 2, uint64, required)] pub regions: u64,
    }

    pub struct Namespaces {
        #[prost(tag = 1, message, repeated)] pub namespaces: Vec<Namespace>,
    }

    pub struct NamespaceNames {
        #[prost(tag = 1, string, repeated)] pub names: Vec<String>,
    }

    pub struct Snapshots {
        #[prost(tag = 1, message, repeated)] pub snapshots: Vec<Snapshot>,
    }

    pub struct SnapshotResponse {
        #[prost(tag = 1, uint64, required)] pub timeout_ms: u64,
        #[prost(tag = 2, uint64, required)] pub procedure: u64,
    }

    pub struct BalanceResponse {
        #[prost(tag = 1, bool, required)] pub has_run: bool,
        #[prost(tag = 2, uint64, required)] pub moves_planned: u64,
        #[prost(tag = 3, uint64, required)] pub moves_made: u64,
    }

    pub struct FlushResponse {
        #[prost(tag = 1, uint64, required)] pub flushed_at: u64,
        #[prost(tag = 2, bool, required)] pub has_flushed: bool,
    }

    pub struct RegionInfoResponse {
        #[prost(tag = 1, message, required)] pub region: RegionInfo,
        #[prost(tag = 2, uint64, required)] pub compaction: u64,
    }

    pub struct RegionInfos {
        #[prost(tag = 1, message, repeated)] pub regions: Vec<RegionInfo>,
    }

    pub struct RegionLoad {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
        #[prost(tag = 2, uint64, required)] pub families: u64,
        #[prost(tag = 3, uint64, required)] pub files: u64,
        #[prost(tag = 5, uint64, required)] pub file_mib: u64,
        #[prost(tag = 6, uint64, required)] pub memstore_mib: u64,
    }

    pub struct RegionLoads {
        #[prost(tag = 1, message, repeated)] pub loads: Vec<RegionLoad>,
    }

    pub struct ServerLoad {
        #[prost(tag = 1, uint64, required)] pub requests_per_second: u64,
        #[prost(tag = 5, message, repeated)] pub regions: Vec<RegionLoad>,
    }

    pub struct LiveServer {
        #[prost(tag = 1, message, required)] pub server: ServerName,
        #[prost(tag = 2, message, required)] pub load: ServerLoad,
    }

    pub struct Status {
        #[prost(tag = 1, message, required)] pub version: OneText,
        #[prost(tag = 2, message, repeated)] pub live_servers: Vec<LiveServer>,
        #[prost(tag = 5, message, required)] pub cluster_id: OneText,
        #[prost(tag = 7, message, optional)] pub master: Option<ServerName>,
        #[prost(tag = 8, message, repeated)] pub backup_masters: Vec<ServerName>,
        #[prost(tag = 9, bool, required)] pub is_balancing: bool,
        #[prost(tag = 11, message, repeated)] pub servers: Vec<ServerName>,
    }

    pub struct StatusResponse {
        #[prost(tag = 1, message, required)] pub status: Status,
    }

    pub struct ServerNames {
        #[prost(tag = 1, message, repeated)] pub servers: Vec<ServerName>,
    }

    pub struct MasterEntry {
        #[prost(tag = 1, message, required)] pub server: ServerName,
        #[prost(tag = 2, bool, required)] pub is_active: bool,
    }

    pub struct Masters {
        #[prost(tag = 1, message, repeated)] pub masters: Vec<MasterEntry>,
    }

    pub struct RegionLocation {
        #[prost(tag = 1, message, required)] pub region: RegionInfo,
        #[prost(tag = 2, message, required)] pub server: ServerName,
        #[prost(tag = 3, uint64, required)] pub sequence: u64,
    }

    pub struct RegionLocations {
        #[prost(tag = 1, message, repeated)] pub locations: Vec<RegionLocation>,
    }

    pub struct MetaServer {
        #[prost(tag = 1, message, required)] pub server: ServerName,
        #[prost(tag = 2, uint64, required)] pub protocol_version: u64,
        #[prost(tag = 3, uint64, required)] pub state: u64,
    }
}
