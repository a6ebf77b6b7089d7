//! Gets and scans of a table that has observers or custom filters.
//!
//! Observers are shown the cells of a row even if the client wants only its key.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::whole_rows::{whole_page, whole_row};
use crate::actors::coprocessor_host::Hooks;
use crate::coprocessor::Verdict;
use crate::coprocessor::chain::is_overrun;
use crate::model::ids::RegionId;
use crate::model::{ActionResult, Get, Result, Row, Scan};
use crate::rpc::message::{Answer, Next, Origin, Page, Rest, ScanRequest};
use crate::runtime::time::Instant;
use crate::service::handlers::{BatchGet, RESPONSE_BYTES};
use crate::service::read::{RegionReader, keys_beyond};

/// Answers gets in order, until the response is full or `timeout` has passed.
pub async fn read_rows(
    reader: &Arc<RegionReader>,
    gets: Vec<(BatchGet, Hooks)>,
    origin: Origin,
    mut response_bytes: usize,
    timeout: Duration,
) -> Vec<(usize, Answer)> {
    let (started, mut answers, mut gets) = (Instant::now(), Vec::new(), gets.into_iter());
    let mut prefetched = 0;
    while response_bytes < RESPONSE_BYTES {
        if answers.len() >= prefetched {
            prefetched += reader.prefetch(gets.as_slice().iter().map(|(get, _)| get)).await;
        }
        let Some((BatchGet { index, region, get }, hooks)) = gets.next() else { break };
        let read = read_row(reader, &hooks, origin, region, get).await;
        response_bytes += read.iter().flatten().map(Row::size).sum::<usize>();
        answers.push((index, Answer::Done(read.clone().map(ActionResult::Read))));
        if started.elapsed() >= timeout {
            // A hook that has timed out would do so for every other get, so those get its error.
            if let Some(error) = read.err().filter(is_overrun) {
                answers.extend(gets.map(|(it, _)| (it.index, Answer::Done(Err(error.clone())))));
            }
            break;
        }
    }
    answers
}

async fn read_row(
    reader: &Arc<RegionReader>,
    hooks: &Hooks,
    origin: Origin,
    region: RegionId,
    mut get: Get,
) -> Result<Option<Row>> {
    let (chain, at) = (&hooks.chain, &hooks.environment(origin));
    let wants_keys_only = chain.observes_reads && std::mem::take(&mut get.query.keys_only);
    let row = match chain.before_get(at, &mut get).await? {
        Verdict::Answer(row) => row,
        Verdict::Proceed => {
            let mut row = whole_row(reader, region, get.clone()).await?;
            let ttls = StoredTtls::of(row.as_slice());
            chain.after_get(at, &get, &mut row).await?;
            ttls.restore(row.as_mut_slice());
            row
        }
    };
    Ok(if wants_keys_only { row.map(without_cells) } else { row })
}

/// Reads one page of whole rows, through the hooks if there are any. Returns it with what is left
/// of the scan.
pub async fn read_page(
    reader: &Arc<RegionReader>,
    hooks: Option<&Hooks>,
    mut request: ScanRequest,
) -> Result<(Page, Rest)> {
    let Some(hooks) = hooks.filter(|hooks| hooks.chain.observes_reads) else {
        return whole_page(reader, request).await;
    };
    let (chain, at) = (&hooks.chain, hooks.environment(request.origin));
    let wants_keys_only = std::mem::take(&mut request.query.keys_only);
    let mut scan = Scan::new().within(request.rest.range.clone()).with_query(request.query.clone());
    scan.reverse = request.reverse;
    let (mut page, rest) = match chain.before_scan(&at, &mut scan).await? {
        Verdict::Answer(rows) => {
            let region = at.region().map(|(_, keys)| keys.clone()).unwrap_or_default();
            let range = request.rest.range.intersect(&keys_beyond(&region, request.reverse));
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
            let (mut page, rest) = whole_page(reader, request).await?;
            let ttls = StoredTtls::of(&page.rows);
            chain.after_scan(&at, &scan, &mut page.rows).await?;
            ttls.restore(&mut page.rows);
            (page, rest)
        }
    };
    page.rows.truncate(request.max_rows as usize);
    for row in &mut page.rows {
        *row = if wants_keys_only {
            without_cells(row.clone())
        } else {
            Row { partial: false, ..row.clone() }
        };
    }
    Ok((page, rest))
}

/// Remembers the TTLs of the cells that observers are shown. An observer that builds a row anew
/// cannot set them, and an export of that row would otherwise never expire.
struct StoredTtls(HashMap<Bytes, Row>);

impl StoredTtls {
    fn of(rows: &[Row]) -> Self {
        Self(
            rows.iter().filter(|it| it.has_ttls()).map(|it| (it.key.clone(), it.clone())).collect(),
        )
    }

    fn restore(&self, rows: &mut [Row]) {
        for row in rows {
            self.0.get(&row.key).inspect(|stored| row.take_ttls_of(stored));
        }
    }
}

fn without_cells(row: Row) -> Row {
    Row::new(row.key(), [])
}
