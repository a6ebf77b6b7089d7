//! Calls of endpoints. One call reads rows of one region for up to a quarter of the coprocessor
//! timeout, and tells the client what is left of its scan.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::aggregate::aggregate;
use crate::actors::Node;
use crate::actors::coprocessor_host::{Coprocessors, Hooks};
use crate::coprocessor::chain::Chain;
use crate::coprocessor::{Call, Environment, RowSource};
use crate::model::limits::{self, MAX_ARGUMENT};
use crate::model::spec::RegionSpec;
use crate::model::{Error, KeyRange, Result, Row};
use crate::rpc::message::{AGGREGATION, CallRequest, Origin, Part, Response, ScanRequest};
use crate::runtime::threads;
use crate::runtime::time::Instant;
use crate::service::authorize::{DataRights, Permit};
use crate::service::hooks::{self, OwnRegion, read_hooks};
use crate::service::read::{RegionReader, keys_beyond};
use crate::storage::read::midpoint::cuts;

/// A region is cut into ranges for parallel calls only if each gets this many bytes of files.
const LEAST_PART: u64 = 2 << 20;
static CORES: LazyLock<u64> = LazyLock::new(|| threads::cores() as u64);

pub struct EndpointHandler {
    reader: Arc<RegionReader>,
    coprocessors: Arc<Coprocessors>,
    /// How long one call is given rows.
    reading_time: Duration,
}

impl EndpointHandler {
    pub fn new(node: &Node, reader: Arc<RegionReader>) -> Self {
        let reading_time = node.config.coprocessors.timeout / 4;
        Self { reader, coprocessors: node.coprocessors.clone(), reading_time }
    }

    /// Answers with a part of the result, or else with keys at which the client should cut its
    /// range, so that several cores can work on a large region.
    pub async fn handle(
        &self,
        mut request: CallRequest,
        permit: Option<Permit>,
    ) -> Result<Response> {
        let region = self.reader.regions.get(request.scan.region)?;
        let has_read_hooks = read_hooks(&region, request.scan.origin).is_some();
        // The keys come from the files of every family, so the caller must be able to read them
        // all.
        let may_cut = request.may_cut
            && permit.as_ref().is_none_or(|it| DataRights::new(it, &region).can_read_all());
        if may_cut && region.store_file_bytes() >= 2 * LEAST_PART {
            let (range, cores) = (request.scan.rest.range.clone(), *CORES);
            let cutting = move || Ok(cuts(&region.view, &range, cores, LEAST_PART)?);
            let keys = self.reader.blocking_reads.run_scan(cutting).await?;
            if !keys.is_empty() {
                return Ok(Response::Cuts(keys));
            }
        } else {
            drop(region);
        }
        request.scan.pages = 0;
        let deadline = Instant::now() + self.reading_time;
        let part = match !has_read_hooks && request.endpoint == AGGREGATION {
            true => aggregate(&self.reader, request, deadline).await,
            false => self.call(request, permit, deadline).await,
        };
        part.map(Response::Part)
    }

    async fn call(
        &self,
        CallRequest { endpoint, method, argument, scan, .. }: CallRequest,
        permit: Option<Permit>,
        deadline: Instant,
    ) -> Result<Part> {
        let (spec, hooks) = self
            .reader
            .regions
            .get(scan.region)
            .map(|it| (it.view.region.clone(), it.hooks.clone()))?;
        let environment = self.environment(&spec, scan.origin, permit)?;
        let progress = Progress { request: scan, rows: 0, state: ScanState::Open };
        let progress = Arc::new(Mutex::new(progress));
        let rows = Box::new(EndpointRows {
            reader: self.reader.clone(),
            hooks: hooks.clone(),
            region: spec.range.clone(),
            deadline,
            progress: progress.clone(),
        });
        let calling = async move || {
            let chain = hooks.as_ref().map(|it| &*it.chain);
            Chain::call(chain, &endpoint, &environment, &mut Call { method, argument, rows }).await
        };
        let answer = self.coprocessors.run(calling).await;

        let Progress { request, rows, state } = &*progress.lock();
        let mut rest = request.rest.clone();
        match state {
            // The endpoint may have ignored the error, and its answer would then lack rows.
            ScanState::Failed(error) => return Err(error.clone()),
            ScanState::Ended if request.pages > 0 => {}
            // An endpoint that returns before its rows have ended has finished with the region.
            _ => rest.range = rest.range.intersect(&keys_beyond(&spec.range, request.reverse)),
        }
        let answer = answer?;
        limits::check_size("the endpoint's answer", answer.len(), MAX_ARGUMENT)?;
        Ok(Part { answer: answer.into(), rows: *rows, rest })
    }

    /// An endpoint can do only what its caller may.
    fn environment(
        &self,
        region: &RegionSpec,
        origin: Origin,
        permit: Option<Permit>,
    ) -> Result<Environment> {
        let environment = match &permit {
            Some(permit) => self.coprocessors.environment_as(&permit.user, &region.table.name)?,
            None => self.coprocessors.environment(Some(&region.table.name)),
        };
        let region = Arc::new(OwnRegion::new(&self.reader, region, permit));
        Ok(Environment { origin, region: Some(region), ..environment })
    }
}

/// How far an endpoint has read. The handler looks at it once the endpoint has returned.
struct Progress {
    /// The request for the next page.
    request: ScanRequest,
    rows: u64,
    state: ScanState,
}

enum ScanState {
    Open,
    /// The endpoint has been told that this call has no more rows.
    Ended,
    Failed(Error),
}

/// Feeds an endpoint the rows of its client's scan.
struct EndpointRows {
    reader: Arc<RegionReader>,
    hooks: Option<Hooks>,
    region: KeyRange,
    deadline: Instant,
    progress: Arc<Mutex<Progress>>,
}

#[async_trait::async_trait]
impl RowSource for EndpointRows {
    async fn next_rows(&mut self) -> Result<Option<Vec<Row>>> {
        let request = self.progress.lock().request.clone();
        let is_late = request.pages > 0 && Instant::now() >= self.deadline;
        if is_late || request.max_rows == 0 || request.rest.range.intersect(&self.region).is_empty()
        {
            let state = &mut self.progress.lock().state;
            if let ScanState::Failed(error) = state {
                return Err(error.clone());
            }
            *state = ScanState::Ended;
            return Ok(None);
        }
        let page = hooks::read_page(&self.reader, self.hooks.as_ref(), request).await;
        let progress = &mut *self.progress.lock();
        let (page, rest) =
            page.inspect_err(|error| progress.state = ScanState::Failed(error.clone()))?;
        let request = &mut progress.request;
        (request.rest, request.pages) = (rest, request.pages + 1);
        request.max_rows = request.max_rows.saturating_sub(page.rows.len() as u32);
        progress.rows += page.rows.len() as u64;
        Ok(Some(page.rows))
    }
}
