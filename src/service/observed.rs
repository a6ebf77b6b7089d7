//! Reads of a table that has observers or custom filters, and the hooks that follow its writes.
//! They run on the coprocessor host's thread, and take rows whole.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;

use super::authorize::Permit;
use super::batch::RESPONSE_BYTES;
use super::gets::{Placed, Room, read_cells};
use super::scan::{beyond, read_page};
use crate::actors::host::Hooks;
use crate::actors::region::Traced;
use crate::actors::{Node, interrupted};
use crate::coprocessor::chain::{Chain, is_overrun};
use crate::coprocessor::{Environment, RegionAccess, Verdict};
use crate::model::ids::RegionId;
use crate::model::limits::{self, MAX_WHOLE_ROW};
use crate::model::spec::RegionSpec;
use crate::model::{ActionResult, Error, Get, KeyRange, Query, Result, Row, Scan};
use crate::rpc::message::{Answer, Next, Origin, Page, Rest, ScanRequest};
use crate::runtime::time::Instant;
use crate::storage::read::{Access, Halt, Step};

async fn read<T: Send + 'static>(
    node: &Arc<Node>,
    region: RegionId,
    is_small: bool,
    read: impl Fn(&Node, Access) -> Step<T> + Send + 'static,
) -> Result<T> {
    match is_small.then(|| read(node, Access::INLINE)) {
        None | Some(Err(Halt::WouldBlock)) => {}
        Some(read) => return Ok(read?),
    }
    let (hooks, reader) = (node.regions.get(region)?.hooks.clone(), node.clone());
    let read = move || Ok(read(&reader, Access::BLOCKING)?);
    match hooks.filter(|hooks| hooks.chain.has_filters) {
        Some(hooks) => hooks.read_filtered(read).await,
        None => node.blocking_reads.run(read).await,
    }
}

async fn whole_row(node: &Arc<Node>, region: RegionId, get: Get) -> Result<Option<Row>> {
    read(node, region, true, move |node, mut access| {
        let (published, now) = (node.regions.get(region)?, node.engine.clock.now());
        let room = Room { bytes: MAX_WHOLE_ROW, for_large_cell: false, beside: 0 };
        let row = read_cells(&published, &get, now, room, &mut access)?;
        Ok(row.map_err(too_wide)?)
    })
    .await
}

pub fn too_wide(size: usize) -> Error {
    Error::TooLarge {
        what: "a row for a coprocessor".into(),
        size: size as u64,
        limit: MAX_WHOLE_ROW as u64,
    }
}

async fn whole_page(node: &Arc<Node>, request: ScanRequest) -> Result<(Page, Rest)> {
    let (region, is_small) = (request.region, request.pages == 0);
    let page =
        read(node, region, is_small, move |node, access| read_page(node, None, &request, access))
            .await?;
    match page.next.clone() {
        Next::Rows(rest) => Ok((page, rest)),
        _ => Err(interrupted()),
    }
}

/// The rows with TTLs among those that observers are shown. An observer that builds a row anew
/// cannot give its cells their TTLs, and an export of them would then never expire.
struct StoredTtls(HashMap<Bytes, Row>);

impl StoredTtls {
    fn of(rows: &[Row]) -> Self {
        Self(
            rows.iter().filter(|it| it.has_ttls()).map(|it| (it.key.clone(), it.clone())).collect(),
        )
    }

    fn put_back(&self, rows: &mut [Row]) {
        for row in rows {
            self.0.get(&row.key).inspect(|stored| row.take_ttls_of(stored));
        }
    }
}

fn key_alone(row: Row) -> Row {
    Row::new(row.key(), [])
}

/// Leaves out the gets that do not fit in the response, or in the time of one call.
pub async fn gets(
    node: Arc<Node>,
    gets: Vec<(Placed, Hooks)>,
    origin: Origin,
    mut bytes: usize,
) -> Vec<(usize, Answer)> {
    let (started, mut answers, mut gets) = (Instant::now(), Vec::new(), gets.into_iter());
    while bytes < RESPONSE_BYTES
        && let Some(((place, region, get), hooks)) = gets.next()
    {
        let read =
            observed_get(&node, (&hooks.chain, &hooks.environment(origin)), region, get).await;
        bytes += read.iter().flatten().map(Row::size).sum::<usize>();
        answers.push((place, Answer::Done(read.clone().map(ActionResult::Read))));
        if started.elapsed() >= node.config.coprocessors.timeout {
            // A hook that has run out of time would do so for each of the others.
            if let Some(error) = read.err().filter(is_overrun) {
                answers
                    .extend(gets.map(|((place, ..), _)| (place, Answer::Done(Err(error.clone())))));
            }
            break;
        }
    }
    answers
}

/// Observers are shown the cells even if the client wants only keys.
async fn observed_get(
    node: &Arc<Node>,
    (chain, at): (&Chain, &Environment),
    region: RegionId,
    mut get: Get,
) -> Result<Option<Row>> {
    let strips = chain.observes_reads && std::mem::take(&mut get.query.keys_only);
    let row = match chain.before_get(at, &mut get).await? {
        Verdict::Answer(row) => row,
        Verdict::Proceed => {
            let mut row = whole_row(node, region, get.clone()).await?;
            let ttls = StoredTtls::of(row.as_slice());
            chain.after_get(at, &get, &mut row).await?;
            ttls.put_back(row.as_mut_slice());
            row
        }
    };
    Ok(if strips { row.map(key_alone) } else { row })
}

/// One page of whole rows, through the hooks if there are any.
pub async fn page(
    node: &Arc<Node>,
    hooks: Option<&Hooks>,
    mut request: ScanRequest,
) -> Result<(Page, Rest)> {
    let Some(hooks) = hooks.filter(|hooks| hooks.chain.observes_reads) else {
        return whole_page(node, request).await;
    };
    let (chain, at) = (&hooks.chain, hooks.environment(request.origin));
    let strips = std::mem::take(&mut request.query.keys_only);
    let mut scan = Scan::new().within(request.rest.range.clone()).with_query(request.query.clone());
    scan.reverse = request.reverse;
    let (mut page, rest) = match chain.before_scan(&at, &mut scan).await? {
        Verdict::Answer(rows) => {
            let region = at.region().map(|(_, keys)| keys.clone()).unwrap_or_default();
            let range = request.rest.range.intersect(&beyond(&region, request.reverse));
            let rest = Rest { range, ..request.rest };
            (Page { rows, next: Next::Rows(rest.clone()), rows_read: 0, blocks_read: 0 }, rest)
        }
        Verdict::Proceed => {
            let range = request.rest.range.intersect(&scan.range());
            let request = ScanRequest {
                rest: Rest { range, ..request.rest },
                query: scan.query.clone(),
                ..request
            };
            let (mut page, rest) = whole_page(node, request).await?;
            let ttls = StoredTtls::of(&page.rows);
            chain.after_scan(&at, &scan, &mut page.rows).await?;
            ttls.put_back(&mut page.rows);
            (page, rest)
        }
    };
    page.rows.truncate(request.max_rows as usize);
    for row in &mut page.rows {
        *row = if strips { key_alone(row.clone()) } else { Row { partial: false, ..row.clone() } };
    }
    Ok((page, rest))
}

/// Runs the "after" hooks of the writes that have succeeded, in order within each row.
pub async fn after_writes(
    hooks: Hooks,
    origin: Origin,
    mut writes: HashMap<usize, Traced>,
    answers: &mut [Answer],
) {
    let (chain, at) = (&hooks.chain, hooks.environment(origin));
    let mut rows = HashMap::<_, Vec<_>>::new();
    for (index, answer) in answers.iter_mut().enumerate() {
        let Some(write) = writes.remove(&index) else { continue };
        rows.entry(write.mutation.row.clone()).or_default().push((write, answer));
    }
    // A hook that has run out of time would do so for each of the others.
    let overrun = RefCell::new(None);
    let observe = async |writes: Vec<(Traced, &mut Answer)>| {
        for (Traced { mutation, entry, .. }, answer) in writes {
            let Answer::Done(Ok(ActionResult::Written(outcome))) = answer else { continue };
            let is_applied = outcome.applied;
            let observing = async {
                overrun.borrow().clone().map_or(Ok(()), Err)?;
                if let Some(entry) = entry.as_ref().filter(|_| chain.observes_log) {
                    // A retry would not have the entry.
                    let for_good = |error: Error| {
                        if error.is_transient() { Error::Invalid(error.to_string()) } else { error }
                    };
                    chain.after_log_write(&at, entry).await.map_err(for_good)?;
                }
                chain.after_write(&at, &mutation, outcome).await
            };
            let observed = observing.await;
            if let Some(error) = observed.as_ref().err().filter(|error| is_overrun(error)) {
                overrun.replace(Some(error.clone()));
            }
            *answer = Answer::Done(Err(match observed {
                Ok(()) => continue,
                // The retry is not applied again, but does run the hooks.
                Err(error) if error.is_transient() => Error::Interrupted(error.to_string()),
                Err(error) if is_applied => {
                    Error::OutcomeUnknown(format!("it was applied, but then {error}"))
                }
                Err(error) => error,
            }));
        }
    };
    let mut rows: Vec<_> = rows.into_values().collect();
    while !rows.is_empty() {
        join_all(rows.drain(rows.len().saturating_sub(OBSERVED_ROWS)..).map(observe)).await;
    }
}

/// Rows whose "after" hooks run at once, and so share their time.
const OBSERVED_ROWS: usize = 256;

/// A region as its own coprocessors read it.
pub struct OwnRegion {
    node: Arc<Node>,
    id: RegionId,
    range: KeyRange,
    /// That of the user who calls an endpoint.
    permit: Option<Permit>,
}

impl OwnRegion {
    pub fn environment(node: &Arc<Node>, region: &RegionSpec) -> Environment {
        Self::environment_with(node, region, None)
    }

    /// For an endpoint, which can do only what its caller may.
    pub(super) fn callers_environment(
        node: &Arc<Node>,
        region: &RegionSpec,
        permit: Option<Permit>,
    ) -> Result<Environment> {
        let connection = permit
            .as_ref()
            .map(|it| node.coprocessors.connection_for(node, &it.user))
            .transpose()?;
        let environment = Self::environment_with(node, region, permit);
        Ok(Environment { connection: connection.unwrap_or(environment.connection), ..environment })
    }

    fn environment_with(
        node: &Arc<Node>,
        region: &RegionSpec,
        permit: Option<Permit>,
    ) -> Environment {
        let own = Self { node: node.clone(), id: region.id, range: region.range.clone(), permit };
        Environment {
            region: Some(Arc::new(own)),
            ..node.coprocessors.environment(Some(&region.table.name))
        }
    }

    fn narrow(&self, query: &mut Query) -> Result<()> {
        self.permit
            .iter()
            .try_for_each(|permit| permit.narrow(&*self.node.regions.get(self.id)?, query))
    }
}

#[async_trait::async_trait]
impl RegionAccess for OwnRegion {
    fn id(&self) -> RegionId {
        self.id
    }

    fn range(&self) -> &KeyRange {
        &self.range
    }

    async fn get(&self, mut get: Get) -> Result<Option<Row>> {
        get.validate()?;
        self.narrow(&mut get.query)?;
        if !self.range.contains(get.row()) {
            return Err(Error::Invalid(format!(
                "'{}' is not a key of region {}",
                crate::Escaped::brief(get.row()),
                self.id
            )));
        }
        let row = whole_row(&self.node, self.id, get).await?;
        self.node.engine.lease.check().map(|()| row)
    }

    async fn scan(&self, mut scan: Scan) -> Result<Vec<Row>> {
        scan.validate()?;
        self.narrow(&mut scan.query)?;
        let (mut rows, mut bytes, limit) = (Vec::new(), 0, scan.limit.unwrap_or(u64::MAX));
        let mut rest = Rest { range: scan.range().intersect(&self.range), progress: Vec::new() };
        while !rest.range.is_empty() && (rows.len() as u64) < limit {
            let max_rows = (limit - rows.len() as u64).try_into().unwrap_or(u32::MAX);
            let (reverse, query, origin) = (scan.reverse, scan.query.clone(), Origin::Client);
            let request = ScanRequest {
                region: self.id,
                rest,
                reverse,
                query,
                max_rows,
                pages: 0,
                piece: None,
                origin,
            };
            let page;
            (page, rest) = whole_page(&self.node, request).await?;
            bytes += page.rows.iter().map(|row| row.size() + size_of::<Row>()).sum::<usize>();
            limits::check_size("the result of a coprocessor's scan", bytes, MAX_WHOLE_ROW)?;
            rows.extend(page.rows);
            tokio::task::yield_now().await;
        }
        self.node.engine.lease.check().map(|()| rows)
    }
}
