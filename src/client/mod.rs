//! The Rust client. It needs a Tokio runtime and nothing else.
//!
//! Every future and stream here is `Send`, and can be dropped at any point: a write whose future
//! is dropped is applied whole or not at all.

mod access;
mod admin;
mod batch;
mod buffer;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod bulk;
mod compaction;
mod connection;
pub(crate) mod cursor;
mod endpoint;
#[cfg(feature = "server")]
pub(crate) mod joined_rows;
pub mod keys;
mod locations;
mod lock;
mod lookup;
mod range_delete;
mod regions;
pub(crate) mod retry;
mod scan;
mod seeds;
mod snapshots;
mod table;
mod upgrade;
mod write_numbers;

pub use admin::Admin;
pub use buffer::{BufferOptions, FailedWrites, WriteBuffer};
pub use connection::{ClientOptions, Connection};
pub use lock::RowLock;
pub use lookup::Lookup;
pub use scan::{Rows, ScanMetrics};
pub use table::Table;

pub use crate::model::ids::RegionId;
pub use crate::model::server_group::ServerGroup;
pub use crate::rpc::message::{RegionInfo, ServerStatus, SnapshotInfo, Status, TableInfo, Task};
