//! What clients ask and servers answer. The order of variants and fields is the wire format.

mod access;
mod admin;
mod limits;
mod load;
mod storage;

use std::sync::Arc;
use std::time::Duration;

pub use access::*;
pub use admin::*;
use bytes::Bytes;
pub use load::*;
use serde::{Deserialize, Serialize};
pub use storage::*;

use super::peer::{PeerRequest, PeerResponse};
use crate::model::heat::HeatMap;
use crate::model::ids::RegionId;
use crate::model::ids::ServerId;
use crate::model::limits::{MAX_ACTIONS, MAX_FILTER_NODES};
use crate::model::lock::LockId;
use crate::model::server_group::ServerGroup;
use crate::model::verification::Verification;
use crate::model::{
    Action, ActionResult, Grant, KeyRange, Namespace, NumberFormat, Query, QuotaUse, Result, Row,
    TokenInfo, at_most,
};

/// How long after its first attempt a write may still be retried.
pub const RETRY_WINDOW: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Batch(Batch),
    Scan(ScanRequest),
    /// Asks for the regions of an enabled table that have keys of this range.
    Locate {
        table: String,
        range: KeyRange,
    },
    /// The random `id` lets the master recognize a retry.
    Admin {
        id: u128,
        request: AdminRequest,
    },
    Lock(LockRequest),
    /// A request from another node. A server whose id is not `to`, as after a restart, refuses it.
    Peer {
        to: ServerId,
        request: PeerRequest,
    },
    Call(CallRequest),
    LogIn(Credential),
    Load(LoadRequest),
    /// Shows that the connection still works, while a long call waits on it.
    Ping,
}

impl Request {
    /// The protocol version that a server needs in order to understand this. Only a request that is newer
    /// than the oldest version spoken has to be named here, in the way that `FinalizeUpgrade` is.
    pub fn needed_version(&self) -> u32 {
        match self {
            Self::Admin { request, .. }
            | Self::Peer { request: PeerRequest::Change { request, .. }, .. }
                if matches!(request, AdminRequest::FinalizeUpgrade) =>
            {
                3
            }
            _ => 1,
        }
    }

    pub fn origin(&self) -> Origin {
        match self {
            Self::Batch(batch) => batch.sender.origin,
            Self::Scan(scan) | Self::Call(CallRequest { scan, .. }) => scan.origin,
            _ => Origin::Client,
        }
    }
}

/// On whose behalf data is read or written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    #[default]
    Client,
    /// A coprocessor, this many levels below a client's request.
    Coprocessor(u8),
    /// The upkeep of an index, which alone writes to one. Its reads run no hook, see what has only
    /// just expired, and wait for the writes that hold their rows.
    Index,
}

impl Origin {
    pub fn nested(self) -> Self {
        Self::Coprocessor(if let Self::Coprocessor(depth) = self {
            depth.saturating_add(1)
        } else {
            1
        })
    }
}

/// Runs an endpoint on the rows that a scan finds in one region, or on the first of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallRequest {
    pub endpoint: String,
    pub method: String,
    pub argument: Bytes,
    pub scan: ScanRequest,
    /// Lets the server answer with keys at which to cut the range for its cores, if that is large.
    pub may_cut: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub answer: Bytes,
    /// The number of rows that the endpoint was given.
    pub rows: u64,
    /// What is left of the scan.
    pub rest: Rest,
}

/// The name of the endpoint that every table has.
pub const AGGREGATION: &str = "aggregation";

/// The argument of the aggregation endpoint. Each part of its answer is a count, or an `Aggregate`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Aggregation {
    Rows,
    Column { family: String, qualifier: Bytes, format: NumberFormat },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Response {
    /// One per action, in their order.
    Batch(Vec<Answer>),
    Scan(Page),
    Locate(Locations),
    Tables(Vec<TableInfo>),
    Status(Status),
    Done,
    Namespaces(Vec<Namespace>),
    Available(bool),
    Regions(Vec<RegionInfo>),
    /// The count or the former setting, for the changes that report one.
    Changed(u64),
    Groups(Vec<ServerGroup>),
    Peer(PeerResponse),
    Part(Part),
    Cuts(Vec<Bytes>),
    Proof(Proof),
    User(Option<String>),
    Grants(Vec<Grant>),
    Tokens(Vec<TokenInfo>),
    Quotas(Vec<QuotaUse>),
    Snapshots(Vec<SnapshotInfo>),
    Stored(Bytes),
    Verified(Verification),
    Heat(HeatMap),
    Load(LoadResponse),
}

/// Actions for any regions of one server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub sender: Sender,
    #[serde(deserialize_with = "at_most::<MAX_ACTIONS, _, _>")]
    pub actions: Vec<RoutedAction>,
}

/// What a region needs in order to apply each write of a client at most once. A batch of gets
/// leaves it zero.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sender {
    /// Random, and new for each `Connection`.
    pub client: u128,
    /// The client will never again ask about a write number below this.
    pub lowest_unanswered: u64,
    /// Milliseconds since these actions were first sent.
    pub age_ms: u64,
    /// Milliseconds that the client will wait, within which a "busy" is worth more than silence.
    pub patience_ms: u64,
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoutedAction {
    pub region: RegionId,
    /// With the client's id, names a write across its retries. Unused in a get.
    pub write_number: u64,
    pub action: Action,
    /// The lock on its row under which a write is made.
    pub lock: Option<LockId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockRequest {
    pub region: RegionId,
    pub row: Bytes,
    pub id: LockId,
    pub step: LockStep,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LockStep {
    Take { lease_ms: u64 },
    Renew { lease_ms: u64 },
    Release,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Done(Result<ActionResult>),
    /// Send the action again: the response is full, or it is a get behind an unfinished write. A write
    /// may have been applied already, so it must keep its write number.
    Deferred,
    /// The row of this get must be read in pieces, by a scan.
    TooWide,
}

impl Answer {
    /// The cells that it carries.
    pub fn row(&self) -> Option<&Row> {
        match self {
            Self::Done(Ok(ActionResult::Read(row))) => row.as_ref(),
            Self::Done(Ok(ActionResult::Written(outcome))) => outcome.row.as_ref(),
            _ => None,
        }
    }

    /// Whether the client will not send the action again.
    pub fn is_final(&self) -> bool {
        match self {
            Self::Done(result) => !result.as_ref().is_err_and(|error| error.is_transient()),
            Self::Deferred => false,
            Self::TooWide => true,
        }
    }
}

/// Asks for the next rows of a scan. The server keeps nothing between requests, except the rest
/// of a row that it has cut.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanRequest {
    pub region: RegionId,
    pub rest: Rest,
    pub reverse: bool,
    pub query: Query,
    pub max_rows: u32,
    /// Pages that this scan has had, by which the server knows a big scan.
    pub pages: u32,
    /// Asks for a piece of a cut row instead.
    pub piece: Option<PieceId>,
    pub origin: Origin,
}

/// What is left of a scan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rest {
    pub range: KeyRange,
    /// What its filter remembers of the rows before, such as how many a Page has passed.
    #[serde(deserialize_with = "at_most::<MAX_FILTER_NODES, _, _>")]
    pub progress: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PieceId {
    /// Random, and the same for every piece of one reading of a row.
    pub pin: u64,
    pub number: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    /// Only the last row can be partial. There may be none although the scan goes on.
    pub rows: Vec<Row>,
    pub next: Next,
    /// Rows that the region went through, passed or not.
    pub rows_read: u64,
    /// Blocks of data that it went through, cached or not.
    pub blocks_read: u64,
}

/// How a scan goes on after a [`Page`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Next {
    /// With these rows, in whichever region has the first of them.
    Rows(Rest),
    /// With this piece of the last row, or else from the start of that row.
    Piece(PieceId, Rest),
    /// From the start of the cut row, whose rest the server no longer holds.
    RestartRow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Locations {
    /// Differs between two tables that have had the same name.
    pub table_id: u64,
    /// In order of key, and covering every key that was asked about.
    pub regions: Vec<Location>,
    /// The live members of a cluster, any of which can be asked the next time.
    pub servers: Vec<String>,
}

impl Locations {
    /// The region in which a scan of these keys begins.
    pub fn first_of(&self, keys: &KeyRange, reverse: bool) -> &Location {
        let after = self.regions.partition_point(|location| match &keys.end {
            _ if !reverse => location.range.start <= keys.start,
            Some(end) => location.range.start < end,
            None => true,
        });
        &self.regions[after.saturating_sub(1)]
    }

    /// The region that holds a row.
    pub fn of(&self, row: &[u8]) -> &Location {
        let after = self.regions.partition_point(|it| it.range.start <= *row);
        &self.regions[after.saturating_sub(1)]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub region: RegionId,
    pub range: KeyRange,
    /// The address of the region's server. `None` stands for the server that gave the answer.
    pub server: Option<Arc<str>>,
}
