//! The one error type of the client and the server.

use serde::{Deserialize, Serialize};

/// The result of any Minke call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// A write that fails with [`Error::OutcomeUnknown`] may have been applied, once. A write that
/// fails with any other variant changed nothing.
//
// That is what the client's caller sees. Within a server and on the wire, `Interrupted` and `Timeout`
// also mean that a write may have been applied, and the client turns them into `OutcomeUnknown` if it
// gives up. A server must never answer such a write with `Unavailable` or `Busy`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// No table has this name.
    #[error("table '{0}' does not exist")]
    TableNotFound(String),
    /// A table has this name already.
    #[error("table '{0}' already exists")]
    TableExists(String),
    /// The call needs an enabled table.
    #[error("table '{0}' is disabled")]
    TableDisabled(String),
    /// The call needs a disabled table.
    #[error("table '{0}' is enabled; disable it first")]
    TableNotDisabled(String),
    /// The table lacks a family that the call names.
    #[error("table '{table}' has no column family '{family}'")]
    NoSuchFamily { table: String, family: String },
    /// The request makes no sense as given.
    #[error("{0}")]
    Invalid(String),
    /// Something is past one of the [limits](super::limits), in bytes.
    #[error("{what} is too large: {size} bytes, and the limit is {limit}")]
    TooLarge { what: String, size: u64, limit: u64 },
    /// An increment met a value that is not 8 bytes long.
    #[error("cell {column} is not an 8-byte counter: it holds {len} byte(s)")]
    NotACounter { column: String, len: u64 },
    /// An increment would leave the range of `i64`.
    #[error("counter {column} would overflow: it holds {value}, and the amount is {amount}")]
    Overflow { column: String, value: i64, amount: i64 },
    /// A typed getter met bytes that are not of that type.
    #[error("{0}")]
    WrongType(String),
    /// Stored bytes fail their checksum or are missing.
    #[error("{file} is damaged: {detail}")]
    Damaged { file: String, detail: String },
    /// The server's storage failed, for instance because it is full.
    #[error("storage failed: {0}")]
    Storage(String),
    /// A peer or a stored file has a format version that this build does not know.
    #[error("{0}")]
    Incompatible(String),
    /// The server is overloaded. The client retries until its operation timeout.
    #[error("the server is busy: {0}")]
    Busy(String),
    /// The server or region cannot be reached. The client retries until its operation timeout.
    #[error("{0}")]
    Unavailable(String),
    /// The connection or the region was lost with the request under way. The client retries
    /// until its operation timeout.
    #[error("the request was interrupted: {0}")]
    Interrupted(String),
    /// No answer came in time.
    #[error("timed out: {0}")]
    Timeout(String),
    /// The client gave up on a write that may have been applied.
    #[error("the write may or may not have been applied: {0}")]
    OutcomeUnknown(String),
    /// A scan has handed over pieces of a row, and the server no longer holds the rest.
    #[error("the rest of row '{0}' is no longer held by the server; scan again from that row")]
    RowInterrupted(String),
    /// No namespace has this name.
    #[error("namespace '{0}' does not exist")]
    NamespaceNotFound(String),
    /// A namespace has this name already.
    #[error("namespace '{0}' already exists")]
    NamespaceExists(String),
    /// Only an empty namespace can be dropped.
    #[error("namespace '{namespace}' still has {tables} table(s); drop them first")]
    NamespaceNotEmpty { namespace: String, tables: u64 },
    /// Another holder has locked the row. The client retries until its operation timeout.
    #[error("row '{0}' is locked")]
    RowLocked(String),
    /// The call was made under a row lock that has expired, was released, or ended with its server.
    #[error("the lock on row '{0}' has expired or is no longer held")]
    LockLost(String),
    /// No region has this id. A split or merge replaces regions with new ones.
    #[error("region {0} does not exist")]
    RegionNotFound(u64),
    /// A region was to be split near its middle, and has fewer than two rows.
    #[error("region {0} has too few rows to be split without a key")]
    Unsplittable(u64),
    /// Another server has taken this one's place. The client retries until its operation timeout.
    //
    // Storage also gives it to a reader whose catalog or manifest was replaced as it read. Only a
    // failed commit means that the server has been fenced; see `document::read_beside_writer`.
    #[error("the server has been superseded: {0}")]
    Superseded(String),
    /// A coprocessor refused the request, failed, or could not be loaded.
    #[error("coprocessor '{name}': {cause}")]
    Coprocessor { name: String, cause: String },
    /// The server does not know who the client is, or the client cannot trust the server.
    #[error("not authenticated: {0}")]
    Unauthenticated(String),
    /// The user lacks a right.
    #[error("access denied: {0}")]
    Denied(String),
    /// A namespace may have no more tables, regions or data.
    #[error("over quota: {0}")]
    QuotaExceeded(String),
    /// No snapshot has this name.
    #[error("snapshot '{0}' does not exist")]
    SnapshotNotFound(String),
    /// A snapshot has this name already.
    #[error("snapshot '{0}' already exists")]
    SnapshotExists(String),
}

impl Error {
    /// Whether the same call may succeed if it is made again unchanged.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Busy(_)
                | Self::Unavailable(_)
                | Self::Interrupted(_)
                | Self::Timeout(_)
                | Self::RowLocked(_)
                | Self::Superseded(_)
        )
    }
}
