//! The server's one write-ahead log, shared by its regions. Two actors can write it.

mod file_writer;
mod inbox;
mod object_writer;

use std::collections::BTreeSet;

use actix::Message;
pub use file_writer::FileLogWriter;
pub use inbox::{Append, Inbox, LogAddress};
pub use object_writer::ObjectLogWriter;

use super::mailbox::Post;
use super::region::ToRegion;
use super::{Node, Reply};
use crate::model::ids::RegionId;
use crate::storage::log::LogExtent;

pub enum ToLog {
    /// The inbox has records.
    Appended,
    /// A region no longer needs its records up to this one.
    Release(RegionId, u64),
    /// Which regions have records that they have not released. It follows each new catalog.
    Regions(Reply<BTreeSet<RegionId>>),
    /// Makes what these regions have sent durable, and says where their records are.
    Drain(BTreeSet<RegionId>, Reply<LogExtent>),
    Close(Reply<()>),
    Commit,
}

impl Message for ToLog {
    type Result = ();
}

/// Has the regions flush that keep a log from shrinking.
fn flush_holders(node: &Node, holders: BTreeSet<RegionId>) {
    for region in holders.into_iter().filter_map(|id| node.regions.get(id).ok()) {
        region.address.post(ToRegion::FlushIfIdle);
    }
}
