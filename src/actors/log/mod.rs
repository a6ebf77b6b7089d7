//! The actor that writes a server's one write-ahead log, which all its regions share.
//! [`storage::log`](crate::storage::log) says what the log holds and how it is read back.
//!
//! A region appends a record through its [`LogAddress`] and goes on without waiting. The
//! [writer](writer) gathers the records that arrive together into a *group commit*, has its
//! [back end](backend) make them durable, and then tells each region. Once a region has
//! flushed its records to store files it *discards* them, and the log can shrink.
//!
//! | Back end | Records become durable by | If storage fails | If the writer panics |
//! |---|---|---|---|
//! | [`files`] | One sync of a local file | Writes are refused until a retry succeeds | It is restarted |
//! | [`objects`] | The creation of an object | Writes wait, then the node leaves its cluster | The node leaves |
//! | [`segments`] | An append to a file in HDFS | Writes wait, then the node leaves its cluster | The node leaves |
//!
//! The [`LogSupervisor`] chooses the back end. Regions and the region server never know which it
//! is.

mod backend;
mod files;
mod inbox;
mod object_watermarks;
mod objects;
mod pacing;
mod segments;
mod supervisor;
mod upkeep;
mod writer;

use std::collections::BTreeSet;

pub use inbox::{Append, LogAddress};
pub use supervisor::LogSupervisor;
pub use writer::WriterServices;

use super::Reply;
use crate::model::ids::RegionId;
use crate::storage::log::LogExtent;

pub enum ToLog {
    /// The inbox has records.
    Appended,
    /// A region no longer needs its records up to this one, since it has flushed them or is gone.
    DiscardUpTo(RegionId, u64),
    /// Asks which regions have records that they have not discarded. The region server asks after
    /// each new catalog, so the writer also takes note of the catalog's version.
    Regions(Reply<BTreeSet<RegionId>>),
    /// Makes what these regions have sent durable, and says where their records are.
    Drain(BTreeSet<RegionId>, Reply<LogExtent>),
    /// Makes everything durable, and stops the writer.
    Close(Reply<()>),
}
