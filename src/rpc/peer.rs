//! What the nodes of a cluster ask each other.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::message::{AdminRequest, Task};
use crate::model::Error;
use crate::model::heat::{TrafficQuery, TrafficReport};
use crate::model::ids::{RegionId, ServerId};
use crate::model::lock::HandedLock;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerRequest {
    /// The server answers once it has carried out as many of the orders as it can.
    Orders(Orders),
    Report,
    /// Asks for the roots of a member that holds its lease.
    Roots,
    /// Flushes those of the regions that are open, until closing them would take little time.
    Prepare(Vec<RegionId>),
    /// Asks where an open region is best split, if no key is given, and what its observers say.
    SplitKey(RegionId, Option<Bytes>),
    /// Tells the observers of a region that it has been split off.
    AfterSplit(RegionId),
    Flush(Vec<RegionId>),
    Compact {
        regions: Vec<RegionId>,
        family: Option<u64>,
        major: bool,
    },
    /// Asks which store files in the folders of these regions are being read.
    FilesInUse(Vec<RegionId>),
    /// Passes a client's request on to the master.
    Change {
        id: u128,
        request: AdminRequest,
        /// The user who asked. The node that passes the request on has checked the user's rights.
        user: Option<String>,
    },
    /// Asks the master to give this server's regions to others.
    HandOver(ServerId),
    Traffic(TrafficQuery),
    /// Is answered once coprocessors have let these regions open, refused, or had their time.
    AwaitOpening(Vec<RegionId>),
    /// Fails if one of these regions holds writes that it can neither flush nor leave to the log.
    PrepareClose {
        regions: Vec<RegionId>,
        /// Whether they are to open again at once.
        reopens: bool,
    },
    /// Has a region store its manifest again. The answer is 1 if it has, and 0 if it is not open.
    StoreManifest(RegionId),
    /// The failure detector's call, which is answered with [`PeerResponse::Pong`].
    Ping,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerResponse {
    Done,
    Obeyed(Obeyed),
    Report(Report),
    Roots([String; 2]),
    /// `None` if an observer has called the split off.
    SplitKey(Option<Bytes>),
    Files(Vec<String>),
    /// The count or the former setting, for the changes that report one.
    Changed(u64),
    Traffic(TrafficReport),
    Pong {
        /// How long ago the coordinator last confirmed the server's membership.
        lease_age: Duration,
        is_leaving: bool,
    },
}

/// All that the master wants of a server, so that repeating or losing some does no harm.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Orders {
    pub master: ServerId,
    /// The catalog version with which the master became active, then a count of its orders.
    /// Greater ones replace lesser.
    pub number: (u64, u64),
    /// The version of the catalog, which says who owns what.
    pub catalog: u64,
    /// Regions that their owner must release, since they are about to split, merge or move.
    pub withheld: Vec<RegionId>,
    /// The row locks for regions that have just been split, merged or moved.
    pub locks: Vec<HandedLock>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Obeyed {
    /// The withheld regions that are closed, with everything in their files.
    pub released: Vec<RegionId>,
    /// The row locks that the released regions had.
    pub locks: Vec<HandedLock>,
    /// The regions that could not be closed or released, and why. Those that were open still serve.
    pub refusals: Vec<(RegionId, Error)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The version of the catalog that the server is using.
    pub catalog: u64,
    pub is_leaving: bool,
    /// Whether its last call to storage failed.
    pub lacks_storage: bool,
    /// The logs of other servers that its regions still need. `None` while it cannot tell.
    pub needed_logs: Option<Vec<ServerId>>,
    /// Counts the times that one of its regions has let go of another's file.
    pub returned_files: u64,
    /// The regions that are open on the server.
    pub regions: Vec<RegionLoad>,
    pub memstore_bytes: u64,
    pub cache_bytes: u64,
    pub blocks_read: u64,
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RegionLoad {
    pub id: RegionId,
    /// The revision of its table under which it is open.
    pub revision: u64,
    pub store_files: u64,
    pub store_file_bytes: u64,
    pub memstore_bytes: u64,
    pub requests_per_second: u64,
    /// Whether the region is too large or too busy.
    pub wants_split: bool,
}
