//! The numbers that name tables, families, regions, servers and writes.
//!
//! Tables, families and regions draw their ids from one counter, and no id is ever used twice.

/// Names a table until it is dropped or truncated.
pub type TableId = u64;
/// Names a column family until it is dropped.
pub type FamilyId = u64;
/// Names a region for as long as its storage root exists.
pub type RegionId = u64;

/// Names one run of a node, from joining the cluster to leaving it, and the log of that run.
pub type ServerId = u64;

/// The id of every standalone server. In a cluster, it stands for no server.
pub const STANDALONE: ServerId = 0;

/// Names one part of a bulk load. It is random, and only the region that began the part knows it.
pub type PartId = u64;

/// The client id under which HBase's clients write. Each of its write numbers is a random
/// nonce, or [`NO_NONCE`].
pub const HBASE_CLIENT_ID: u128 = u128::MAX;

/// The write number of a write without a nonce, which is applied again if it is sent again.
pub const NO_NONCE: u64 = 0;
