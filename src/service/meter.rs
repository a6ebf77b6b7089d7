//! The metering stage: it counts and times each request, and logs the slow ones.

use std::sync::Arc;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use crate::actors::Node;
use crate::actors::node::CatalogCache;
use crate::meters::operations::{BATCH_LATENCY, ErrorKind, Operation, RequestKind};
use crate::model::ids::RegionId;
use crate::model::{Error, Escaped, Result};
use crate::rpc::Caller;
use crate::rpc::message::{AdminRequest, Answer, Request, Response, ScanRequest};
use crate::runtime::time::Instant;

/// A slow request is logged with this much of its row key.
const ROW_BYTES: usize = 128;

pub struct Meter {
    /// A request that takes this long is logged. Zero turns that off.
    slow_request: Duration,
    catalog: Arc<CatalogCache>,
}

impl Meter {
    pub fn new(node: &Node) -> Self {
        Self { slow_request: node.config.logging.slow_request, catalog: node.catalog.clone() }
    }

    /// `None` if nothing is to be recorded of this request.
    #[inline]
    pub fn begin(&self, request: &Request) -> Option<Measurement> {
        let is_wanted = crate::meters::is_on() || !self.slow_request.is_zero();
        if is_wanted { Measurement::of(request) } else { None }
    }

    #[inline]
    pub fn finish(&self, measurement: &Measurement, caller: &Caller, response: &Result<Response>) {
        let taken = measurement.started.elapsed();
        measurement.count(response, taken);
        if taken >= self.slow_request && !self.slow_request.is_zero() && !measurement.is_unhurried {
            self.log_slow(caller, measurement, response, taken);
        }
    }

    #[cold]
    fn log_slow(
        &self,
        caller: &Caller,
        measurement: &Measurement,
        response: &Result<Response>,
        taken: Duration,
    ) {
        metrics::counter!("minke_slow_requests_total").increment(1);
        let (region, spec) = match measurement.target {
            Target::Region(id) => (Some(id), self.catalog.load().region(id).ok()),
            _ => (None, None),
        };
        let table = match &measurement.target {
            Target::Table(name) => Some(&name[..]),
            _ => spec.as_ref().map(|it| &it.table.name[..]),
        };
        // The keys of an index are made of cell values, which must stay out of the log.
        let shows_row = spec.as_ref().is_some_and(|it| it.table.index_state.is_none());
        let row = (shows_row && !measurement.row.is_empty()).then(|| Escaped(&measurement.row));
        // Only the error's kind is logged, since its text may quote a value.
        let error = match response {
            Ok(Response::Batch(answers)) => answers.iter().find_map(error_of),
            other => other.as_ref().err(),
        };
        let (operation, actions) = match &measurement.operations[..] {
            [only] => (only.label(), None),
            several => ("batch", Some(several.len())),
        };
        tracing::warn!(
            operation,
            actions,
            seconds = taken.as_micros() as f64 / 1e6,
            error = error.map(|it| ErrorKind::of(it).label()),
            client = caller.to_string(),
            table,
            region,
            // The row comes last, so that nothing in it can pass for another field.
            row = row.map(tracing::field::display),
            "slow request"
        );
    }
}

/// What is remembered of a request while it runs. For a get or a write it needs no allocation.
pub struct Measurement {
    started: Instant,
    kind: RequestKind,
    /// The operation of each of the request's answers.
    operations: SmallVec<[Operation; 16]>,
    target: Target,
    row: SmallVec<[u8; ROW_BYTES]>,
    /// Whether the request takes time in proportion to the data, and so is never logged as slow.
    is_unhurried: bool,
}

/// What a request is about, for the log of slow requests.
enum Target {
    Region(RegionId),
    Table(String),
    None,
}

impl Target {
    fn named(table: &str) -> Self {
        Self::Table(Escaped::brief(table.as_bytes()).to_string())
    }

    fn of_admin(request: &AdminRequest) -> Self {
        use AdminRequest::*;
        match request {
            Create { schema, .. } | Modify(schema) => Self::named(&schema.name),
            Describe(table) | Disable(table) | Enable(table) | Drop(table) | IsAvailable(table) => {
                Self::named(table)
            }
            Flush { table, .. } | Alter { table, .. } | Truncate { table, .. } => {
                Self::named(table)
            }
            ListRegions { table, .. } | SplitTable { table, .. } => Self::named(table),
            Snapshot { table, .. } | CloneSnapshot { table, .. } => Self::named(table),
            DropIndex(column) => Self::named(&column.table),
            SplitRegion { region, .. } | Move { region, .. } => Self::Region(*region),
            Merge(regions) => regions.first().map_or(Self::None, |it| Self::Region(*it)),
            _ => Self::None,
        }
    }
}

impl Measurement {
    /// `None` for logins, pings and requests between nodes, which are not measured.
    fn of(request: &Request) -> Option<Self> {
        let single = |kind, operation, target, row: &[u8]| Self {
            started: Instant::now(),
            kind,
            operations: smallvec![operation],
            target,
            row: SmallVec::from_slice(&row[..row.len().min(ROW_BYTES)]),
            is_unhurried: false,
        };
        let scanning = |operation, ScanRequest { region, rest, reverse, .. }: &ScanRequest| {
            let from = if *reverse { rest.range.end.as_deref() } else { Some(&*rest.range.start) };
            single(RequestKind::Scan, operation, Target::Region(*region), from.unwrap_or_default())
        };
        let other = |operation, target, row| single(RequestKind::Admin, operation, target, row);
        Some(match request {
            Request::Peer { .. } | Request::LogIn(_) | Request::Ping => return None,
            Request::Batch(batch) => {
                let first = batch.actions.first()?;
                let (target, row) = (Target::Region(first.region), first.action.row());
                let operations = batch.actions.iter().map(|it| Operation::of(&it.action)).collect();
                Self { operations, ..single(RequestKind::Batch, Operation::Get, target, row) }
            }
            Request::Scan(scan) => scanning(Operation::Scan, scan),
            Request::Call(call) => scanning(Operation::Endpoint, &call.scan),
            Request::Lock(lock) => other(Operation::Lock, Target::Region(lock.region), &lock.row),
            Request::Load(load) => other(Operation::BulkLoad, Target::Region(load.region), &[]),
            Request::Locate { table, .. } => other(Operation::Locate, Target::named(table), &[]),
            Request::Admin { request, .. } => Self {
                is_unhurried: request.is_unhurried(),
                ..other(Operation::Admin, Target::of_admin(request), &[])
            },
        })
    }

    fn count(&self, response: &Result<Response>, taken: Duration) {
        self.kind.count().add(1);
        match &self.operations[..] {
            [only] => only.meters().latency.record_time(taken),
            _ => BATCH_LATENCY.record_time(taken),
        }
        let Ok(Response::Batch(answers)) = response else {
            return self.operations.iter().for_each(|it| it.note(response.as_ref().err()));
        };
        for (operation, answer) in self.operations.iter().zip(answers) {
            // A deferred action counts when it is sent again.
            if !matches!(answer, Answer::Deferred) {
                operation.note(error_of(answer));
            }
        }
    }
}

fn error_of(answer: &Answer) -> Option<&Error> {
    if let Answer::Done(Err(error)) = answer { Some(error) } else { None }
}
