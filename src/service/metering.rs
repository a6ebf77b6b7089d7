//! The first stage: it counts and times each request, and logs the slow ones.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::Router;
use crate::meters::operations::{BATCH_LATENCY, ErrorKind, Operation, RequestKind};
use crate::model::ids::RegionId;
use crate::model::{Error, Escaped, Result};
use crate::rpc::Caller;
use crate::rpc::message::{AdminRequest, Answer, Request, Response, ScanRequest};
use crate::runtime::time::Instant;

/// A slow request is logged with this much of its row key.
const ROW_BYTES: usize = 128;

/// What is kept of a request while it runs. For a get or a write it needs no allocation.
struct Subject {
    kind: RequestKind,
    /// One for each answer.
    operations: SmallVec<[Operation; 16]>,
    place: Place,
    row: SmallVec<[u8; ROW_BYTES]>,
    /// Whether it takes as long as the data is large, and so is never slow.
    is_unhurried: bool,
}

enum Place {
    Region(RegionId),
    Table(String),
    Nowhere,
}

impl Place {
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
            Merge(regions) => regions.first().map_or(Self::Nowhere, |it| Self::Region(*it)),
            _ => Self::Nowhere,
        }
    }
}

impl Subject {
    /// `None` for logins, and the talk between nodes.
    fn of(request: &Request) -> Option<Self> {
        let single = |kind, operation, place, row: &[u8]| Self {
            kind,
            operations: smallvec![operation],
            place,
            row: SmallVec::from_slice(&row[..row.len().min(ROW_BYTES)]),
            is_unhurried: false,
        };
        let scanning = |operation, ScanRequest { region, rest, reverse, .. }: &ScanRequest| {
            let from = if *reverse { rest.range.end.as_deref() } else { Some(&*rest.range.start) };
            single(RequestKind::Scan, operation, Place::Region(*region), from.unwrap_or_default())
        };
        let other = |operation, place, row| single(RequestKind::Admin, operation, place, row);
        Some(match request {
            Request::Peer { .. } | Request::LogIn(_) => return None,
            Request::Batch(batch) => {
                let first = batch.actions.first()?;
                let (place, row) = (Place::Region(first.region), first.action.row());
                let operations = batch.actions.iter().map(|it| Operation::of(&it.action)).collect();
                Self { operations, ..single(RequestKind::Batch, Operation::Get, place, row) }
            }
            Request::Scan(scan) => scanning(Operation::Scan, scan),
            Request::Call(call) => scanning(Operation::Endpoint, &call.scan),
            Request::Lock(lock) => other(Operation::Lock, Place::Region(lock.region), &lock.row),
            Request::Load(load) => other(Operation::BulkLoad, Place::Region(load.region), &[]),
            Request::Locate { table, .. } => other(Operation::Locate, Place::named(table), &[]),
            Request::Admin { request, .. } => Self {
                is_unhurried: request.is_unhurried(),
                ..other(Operation::Admin, Place::of_admin(request), &[])
            },
        })
    }

    fn count(&self, response: &Result<Response>, taken: Duration) {
        self.kind.count().add(1);
        match &self.operations[..] {
            [only] => only.figures().latency.record_time(taken),
            _ => BATCH_LATENCY.record_time(taken),
        }
        let Ok(Response::Batch(answers)) = response else {
            return self.operations.iter().for_each(|it| it.note(response.as_ref().err()));
        };
        for (operation, answer) in self.operations.iter().zip(answers) {
            // One that is deferred counts when it is sent again.
            if !matches!(answer, Answer::Deferred) {
                operation.note(error_of(answer));
            }
        }
    }
}

fn error_of(answer: &Answer) -> Option<&Error> {
    if let Answer::Done(Err(error)) = answer { Some(error) } else { None }
}

impl Router {
    pub(super) async fn meter(&self, caller: &Caller, request: Request) -> Result<Response> {
        let slow = self.node.config.logging.slow_request;
        let is_wanted = crate::meters::is_on() || !slow.is_zero();
        let watched = is_wanted.then(|| Some((Subject::of(&request)?, Instant::now()))).flatten();
        let response = self.route(caller, request).await;
        if let Some((subject, started)) = &watched {
            let taken = started.elapsed();
            subject.count(&response, taken);
            if taken >= slow && !slow.is_zero() && !subject.is_unhurried {
                self.log_slow(caller, subject, &response, taken);
            }
        }
        response
    }

    #[cold]
    fn log_slow(
        &self,
        caller: &Caller,
        subject: &Subject,
        response: &Result<Response>,
        taken: Duration,
    ) {
        metrics::counter!("minke_slow_requests_total").increment(1);
        let (region, spec) = match subject.place {
            Place::Region(id) => (Some(id), self.node.catalog.load().region(id).ok()),
            _ => (None, None),
        };
        let table = match &subject.place {
            Place::Table(name) => Some(&name[..]),
            _ => spec.as_ref().map(|it| &it.table.name[..]),
        };
        // The keys of an index are made of values.
        let shows_row = spec.as_ref().is_some_and(|it| it.table.index_state.is_none());
        let row = (shows_row && !subject.row.is_empty()).then(|| Escaped(&subject.row));
        // Only its kind, since the text of an error may quote a value.
        let error = match response {
            Ok(Response::Batch(answers)) => answers.iter().find_map(error_of),
            other => other.as_ref().err(),
        };
        let (operation, actions) = match &subject.operations[..] {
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
            // Last, so that nothing in it can pass for another field.
            row = row.map(tracing::field::display),
            "slow request"
        );
    }
}
