//! Calls of endpoints. Each covers as much of one region as it can in a part of its time.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::authorize::Permit;
use super::scan::{beyond, walk};
use super::{OwnRegion, Router, guarding, observed};
use crate::actors::Node;
use crate::actors::host::Hooks;
use crate::actors::node::not_serving;
use crate::coprocessor::aggregation::Tally;
use crate::coprocessor::chain::Chain;
use crate::coprocessor::{Call, Environment, RowSource};
use crate::model::limits::{self, MAX_ARGUMENT};
use crate::model::{Error, KeyRange, Result, Row};
use crate::rpc::message::{AGGREGATION, CallRequest, Part, Response, ScanRequest};
use crate::runtime::threads;
use crate::runtime::time::Instant;
use crate::storage::read::Access;
use crate::storage::read::midpoint::cuts;

/// Bytes of files that are worth a core of their own.
const LEAST_PART: u64 = 2 << 20;
static CORES: LazyLock<u64> = LazyLock::new(|| threads::cores() as u64);

struct Progress {
    /// For the next page.
    request: ScanRequest,
    rows: u64,
    /// Set once the endpoint has been told that there are no more, or why it cannot have them.
    ending: Option<Result<()>>,
}

struct Source {
    node: Arc<Node>,
    hooks: Option<Hooks>,
    region: KeyRange,
    deadline: Instant,
    progress: Arc<Mutex<Progress>>,
}

#[async_trait::async_trait]
impl RowSource for Source {
    async fn next_rows(&mut self) -> Result<Option<Vec<Row>>> {
        let request = self.progress.lock().request.clone();
        let is_late = request.pages > 0 && Instant::now() >= self.deadline;
        if is_late || request.max_rows == 0 || request.rest.range.intersect(&self.region).is_empty()
        {
            return self.progress.lock().ending.get_or_insert(Ok(())).clone().map(|()| None);
        }
        let page = observed::page(&self.node, self.hooks.as_ref(), request).await;
        let progress = &mut *self.progress.lock();
        let (page, rest) = page.inspect_err(|error| progress.ending = Some(Err(error.clone())))?;
        let request = &mut progress.request;
        (request.rest, request.pages) = (rest, request.pages + 1);
        request.max_rows = request.max_rows.saturating_sub(page.rows.len() as u32);
        progress.rows += page.rows.len() as u64;
        Ok(Some(page.rows))
    }
}

/// Moves the scan on, and says whether it has had all that it wants of the region.
fn tally_page(node: &Node, scan: &mut ScanRequest, tally: &mut Tally) -> Result<bool> {
    let region = node.regions.get(scan.region)?;
    if guarding(&region, scan.origin).is_some() {
        return Err(not_serving(scan.region));
    }
    let most_rows = u64::from(scan.max_rows);
    let walked = walk(node, &region, scan, Access::BLOCKING, |rows| {
        let mut is_shown = false;
        while let Some(cell) = rows.next_cell()? {
            is_shown = true;
            match tally.offer(&cell) {
                Ok(false) => {}
                Ok(true) => break,
                Err(value) => return Err(tally.refusal(rows.reader.key(), &value).into()),
            }
        }
        tally.rows += u64::from(is_shown);
        if scan.query.filter.is_none() {
            rows.reader.skim(|cell| {
                let is_taken = tally.rows < most_rows && tally.offer(&cell) == Ok(true);
                tally.rows += u64::from(is_taken);
                is_taken
            })?;
        }
        Ok(tally.rows >= most_rows)
    })?;
    (scan.rest, scan.pages) = (walked.after, scan.pages + 1);
    Ok(tally.rows >= most_rows || scan.rest.range.intersect(&region.view.region.range).is_empty())
}

impl Router {
    pub(super) async fn call_endpoint(
        &self,
        request: CallRequest,
        permit: Option<Permit>,
    ) -> Result<Response> {
        let region = self.node.regions.get(request.scan.region)?;
        let is_unguarded = guarding(&region, request.scan.origin).is_none();
        // The keys to cut at come from the files of every family.
        let may_cut = request.may_cut && permit.as_ref().is_none_or(|it| it.reads_all(&region));
        if may_cut && region.store_file_bytes() >= 2 * LEAST_PART {
            let (range, cores) = (request.scan.rest.range.clone(), *CORES);
            let keys = self
                .node
                .blocking_reads
                .run(move || Ok(cuts(&region.view, &range, cores, LEAST_PART)?))
                .await?;
            if !keys.is_empty() {
                return Ok(Response::Cuts(keys));
            }
        } else {
            drop(region);
        }
        let part = match is_unguarded && request.endpoint == AGGREGATION {
            true => self.aggregate(request).await,
            false => self.run_endpoint(request, permit).await,
        };
        part.map(Response::Part)
    }

    /// With no observer to show rows to, none need be put together.
    async fn aggregate(&self, CallRequest { argument, mut scan, .. }: CallRequest) -> Result<Part> {
        let (mut tally, deadline) = (Tally::new(&argument)?, self.deadline());
        scan.pages = 0;
        loop {
            let node = self.node.clone();
            let is_over;
            (scan, tally, is_over) = self
                .node
                .blocking_reads
                .run(move || {
                    let is_over = tally_page(&node, &mut scan, &mut tally)?;
                    Ok((scan, tally, is_over))
                })
                .await?;
            if is_over || Instant::now() >= deadline {
                return Ok(Part { answer: tally.part().into(), rows: tally.rows, rest: scan.rest });
            }
        }
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.node.config.coprocessors.timeout / 4
    }

    async fn run_endpoint(&self, request: CallRequest, permit: Option<Permit>) -> Result<Part> {
        let CallRequest { endpoint, method, argument, mut scan, .. } = request;
        scan.pages = 0;
        let (spec, hooks) = self
            .node
            .regions
            .get(scan.region)
            .map(|it| (it.view.region.clone(), it.hooks.clone()))?;
        let environment = Environment {
            origin: scan.origin,
            ..OwnRegion::callers_environment(&self.node, &spec, permit)?
        };
        let progress = Arc::new(Mutex::new(Progress { request: scan, rows: 0, ending: None }));
        let source = Source {
            node: self.node.clone(),
            hooks: hooks.clone(),
            region: spec.range.clone(),
            deadline: self.deadline(),
            progress: progress.clone(),
        };
        let calling = async move || {
            let (chain, mut call) = (
                hooks.as_ref().map(|it| &*it.chain),
                Call { method, argument, rows: Box::new(source) },
            );
            Chain::call(chain, &endpoint, &environment, &mut call).await
        };
        let answer = self.node.coprocessors.run(calling).await;

        let Progress { request, rows, ending } = &*progress.lock();
        let mut rest = request.rest.clone();
        match ending.clone() {
            // The endpoint may have made light of it.
            Some(Err::<(), Error>(error)) => return Err(error),
            Some(Ok(())) if request.pages > 0 => {}
            _ => rest.range = rest.range.intersect(&beyond(&spec.range, request.reverse)),
        }
        let answer = answer?;
        limits::check_size("the endpoint's answer", answer.len(), MAX_ARGUMENT)?;
        Ok(Part { answer: answer.into(), rows: *rows, rest })
    }
}
