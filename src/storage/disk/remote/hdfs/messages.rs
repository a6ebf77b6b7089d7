//! The protobuf messages of HDFS that Minke uses, with only the fields that it sets or reads. They
//! have the names of Hadoop's `hdfs.proto`, `ClientNamenodeProtocol.proto` and `datatransfer.proto`.

use bytes::Bytes;
use hadoop_native::proto::common::TokenProto;

/// Declares messages as `Name { field: Type = (prost's attributes), ... }`.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($attributes:tt)*),)* })*) => {$(
        #[derive(Clone, prost::Message)]
        pub struct $name { $(#[prost($($attributes)*)] pub $field: $type,)* }
    )*};
}

// What both kinds of node speak of.
messages! {
    Empty {}
    ExtendedBlock {
        pool_id: String = (string, required, tag = "1"),
        block_id: u64 = (uint64, required, tag = "2"),
        generation_stamp: u64 = (uint64, required, tag = "3"),
        num_bytes: u64 = (uint64, required, tag = "4"),
    }
    DatanodeId {
        ip_addr: String = (string, required, tag = "1"),
        host_name: String = (string, required, tag = "2"),
        uuid: String = (string, required, tag = "3"),
        xfer_port: u32 = (uint32, required, tag = "4"),
        info_port: u32 = (uint32, required, tag = "5"),
        ipc_port: u32 = (uint32, required, tag = "6"),
    }
    DatanodeInfo {
        id: DatanodeId = (message, required, tag = "1"),
        rack: Option<String> = (string, optional, tag = "8"),
    }
    LocatedBlock {
        block: ExtendedBlock = (message, required, tag = "1"),
        offset: u64 = (uint64, required, tag = "2"),
        nodes: Vec<DatanodeInfo> = (message, repeated, tag = "3"),
        corrupt: bool = (bool, required, tag = "4"),
        token: TokenProto = (message, required, tag = "5"),
        storage_types: Vec<i32> = (int32, repeated, packed = "false", tag = "7"),
        storage_ids: Vec<String> = (string, repeated, tag = "8"),
    }
    DataEncryptionKey {
        key_id: u32 = (uint32, required, tag = "1"),
        pool_id: String = (string, required, tag = "2"),
        nonce: Bytes = (bytes, required, tag = "3"),
        key: Bytes = (bytes, required, tag = "4"),
    }
}

pub const IS_DIR: i32 = 1;
pub const CREATE: u32 = 0x01;
/// Keeps a file from being erasure-coded, whatever the policy of its folder.
pub const SHOULD_REPLICATE: u32 = 0x80;

// The name node's requests and responses.
messages! {
    Source {
        src: String = (string, required, tag = "1"),
    }
    Verdict {
        result: bool = (bool, required, tag = "1"),
    }
    Permission {
        mode: u32 = (uint32, required, tag = "1"),
    }
    FileStatus {
        file_type: i32 = (int32, required, tag = "1"),
        name: Bytes = (bytes, required, tag = "2"),
        length: u64 = (uint64, required, tag = "3"),
        permission: Permission = (message, required, tag = "4"),
        modification_time: u64 = (uint64, required, tag = "7"),
        file_id: u64 = (uint64, required, tag = "13"),
    }
    StatusResponse {
        status: Option<FileStatus> = (message, optional, tag = "1"),
    }
    GetListing {
        src: String = (string, required, tag = "1"),
        start_after: Bytes = (bytes, required, tag = "2"),
        need_location: bool = (bool, required, tag = "3"),
    }
    DirectoryListing {
        entries: Vec<FileStatus> = (message, repeated, tag = "1"),
        remaining: u32 = (uint32, required, tag = "2"),
    }
    GetListingResponse {
        listing: Option<DirectoryListing> = (message, optional, tag = "1"),
    }
    GetBlockLocations {
        src: String = (string, required, tag = "1"),
        offset: u64 = (uint64, required, tag = "2"),
        length: u64 = (uint64, required, tag = "3"),
    }
    LocatedBlocks {
        file_length: u64 = (uint64, required, tag = "1"),
        blocks: Vec<LocatedBlock> = (message, repeated, tag = "2"),
        last_block: Option<LocatedBlock> = (message, optional, tag = "4"),
        encryption: Option<Empty> = (message, optional, tag = "6"),
        erasure_coding: Option<Empty> = (message, optional, tag = "7"),
    }
    GetBlockLocationsResponse {
        locations: Option<LocatedBlocks> = (message, optional, tag = "1"),
    }
    ReportBadBlocks {
        blocks: Vec<LocatedBlock> = (message, repeated, tag = "1"),
    }
    ServerDefaults {
        block_size: u64 = (uint64, required, tag = "1"),
        replication: u32 = (uint32, required, tag = "4"),
        encrypt_data_transfer: bool = (bool, required, tag = "6"),
    }
    GetServerDefaultsResponse {
        defaults: ServerDefaults = (message, required, tag = "1"),
    }
    GetDataEncryptionKeyResponse {
        key: Option<DataEncryptionKey> = (message, optional, tag = "1"),
    }
    Create {
        src: String = (string, required, tag = "1"),
        permission: Permission = (message, required, tag = "2"),
        client_name: String = (string, required, tag = "3"),
        flags: u32 = (uint32, required, tag = "4"),
        create_parent: bool = (bool, required, tag = "5"),
        replication: u32 = (uint32, required, tag = "6"),
        block_size: u64 = (uint64, required, tag = "7"),
    }
    AddBlock {
        src: String = (string, required, tag = "1"),
        client_name: String = (string, required, tag = "2"),
        previous: Option<ExtendedBlock> = (message, optional, tag = "3"),
        excluded: Vec<DatanodeInfo> = (message, repeated, tag = "4"),
        file_id: u64 = (uint64, required, tag = "5"),
    }
    AddBlockResponse {
        block: LocatedBlock = (message, required, tag = "1"),
    }
    AbandonBlock {
        block: ExtendedBlock = (message, required, tag = "1"),
        src: String = (string, required, tag = "2"),
        holder: String = (string, required, tag = "3"),
        file_id: u64 = (uint64, required, tag = "4"),
    }
    SetTimes {
        src: String = (string, required, tag = "1"),
        mtime: u64 = (uint64, required, tag = "2"),
        atime: u64 = (uint64, required, tag = "3"),
    }
    Fsync {
        src: String = (string, required, tag = "1"),
        client_name: String = (string, required, tag = "2"),
        last_block_length: i64 = (sint64, required, tag = "3"),
        file_id: u64 = (uint64, required, tag = "4"),
    }
    Complete {
        src: String = (string, required, tag = "1"),
        client_name: String = (string, required, tag = "2"),
        last: Option<ExtendedBlock> = (message, optional, tag = "3"),
        file_id: u64 = (uint64, required, tag = "4"),
    }
    Rename2 {
        src: String = (string, required, tag = "1"),
        dst: String = (string, required, tag = "2"),
        overwrite: bool = (bool, required, tag = "3"),
    }
    Delete {
        src: String = (string, required, tag = "1"),
        recursive: bool = (bool, required, tag = "2"),
    }
    Mkdirs {
        src: String = (string, required, tag = "1"),
        permission: Permission = (message, required, tag = "2"),
        create_parent: bool = (bool, required, tag = "3"),
    }
    SetPermission {
        src: String = (string, required, tag = "1"),
        permission: Permission = (message, required, tag = "2"),
    }
    RenewLease {
        client_name: String = (string, required, tag = "1"),
    }
    RecoverLease {
        src: String = (string, required, tag = "1"),
        client_name: String = (string, required, tag = "2"),
    }
}

pub const WRITE_BLOCK: u8 = 80;
pub const READ_BLOCK: u8 = 81;
pub const PIPELINE_SETUP_CREATE: i32 = 6;
pub const SUCCESS: i32 = 0;
pub const CHECKSUM_OK: i32 = 6;
pub const CRC32: i32 = 1;
pub const CRC32C: i32 = 2;
pub const AES_CTR: i32 = 2;

// The data node's operations and packets.
messages! {
    BaseHeader {
        block: ExtendedBlock = (message, required, tag = "1"),
        token: TokenProto = (message, required, tag = "2"),
    }
    ClientOperationHeader {
        base: BaseHeader = (message, required, tag = "1"),
        client_name: String = (string, required, tag = "2"),
    }
    Checksum {
        kind: i32 = (int32, required, tag = "1"),
        bytes_per_checksum: u32 = (uint32, required, tag = "2"),
    }
    OpReadBlock {
        header: ClientOperationHeader = (message, required, tag = "1"),
        offset: u64 = (uint64, required, tag = "2"),
        len: u64 = (uint64, required, tag = "3"),
    }
    OpWriteBlock {
        header: ClientOperationHeader = (message, required, tag = "1"),
        stage: i32 = (int32, required, tag = "4"),
        pipeline_size: u32 = (uint32, required, tag = "5"),
        min_bytes_received: u64 = (uint64, required, tag = "6"),
        max_bytes_received: u64 = (uint64, required, tag = "7"),
        latest_generation_stamp: u64 = (uint64, required, tag = "8"),
        checksum: Checksum = (message, required, tag = "9"),
        storage_type: Option<i32> = (int32, optional, tag = "11"),
        storage_id: Option<String> = (string, optional, tag = "16"),
    }
    ReadOpChecksumInfo {
        checksum: Checksum = (message, required, tag = "1"),
    }
    BlockOpResponse {
        status: i32 = (int32, required, tag = "1"),
        checksum_info: Option<ReadOpChecksumInfo> = (message, optional, tag = "4"),
        message: String = (string, tag = "5"),
    }
    ClientReadStatus {
        status: i32 = (int32, required, tag = "1"),
    }
    PacketHeader {
        offset_in_block: i64 = (sfixed64, required, tag = "1"),
        seqno: i64 = (sfixed64, required, tag = "2"),
        last_packet_in_block: bool = (bool, required, tag = "3"),
        data_len: i32 = (sfixed32, required, tag = "4"),
        sync_block: bool = (bool, tag = "5"),
    }
    PipelineAck {
        seqno: i64 = (sint64, required, tag = "1"),
        replies: Vec<i32> = (int32, repeated, packed = "false", tag = "2"),
    }
    CipherOption {
        suite: i32 = (int32, required, tag = "1"),
        in_key: Bytes = (bytes, tag = "2"),
        in_iv: Bytes = (bytes, tag = "3"),
        out_key: Bytes = (bytes, tag = "4"),
        out_iv: Bytes = (bytes, tag = "5"),
    }
    SaslMessage {
        status: i32 = (int32, required, tag = "1"),
        payload: Option<Vec<u8>> = (bytes, optional, tag = "2"),
        message: String = (string, tag = "3"),
        ciphers: Vec<CipherOption> = (message, repeated, tag = "4"),
    }
}
