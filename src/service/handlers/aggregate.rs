//! The fast path of the built-in `aggregation` endpoint. With no observer to show rows to, it takes
//! cells straight from storage and puts no row together.

use std::sync::Arc;

use crate::actors::node::not_serving;
use crate::coprocessor::aggregation::Accumulator;
use crate::model::Result;
use crate::rpc::message::{CallRequest, Part, ScanRequest};
use crate::runtime::time::Instant;
use crate::service::hooks::read_hooks;
use crate::service::read::{PageReader, RegionReader};
use crate::storage::read::Access;

/// Aggregates page after page, until the scan has finished with the region or `deadline` passes.
pub async fn aggregate(
    reader: &Arc<RegionReader>,
    CallRequest { argument, mut scan, .. }: CallRequest,
    deadline: Instant,
) -> Result<Part> {
    let mut total = Accumulator::new(&argument)?;
    loop {
        let sent = reader.clone();
        let reading = reader.blocking_reads.run_scan(move || {
            let is_finished = add_page(&sent, &mut scan, &mut total)?;
            Ok((scan, total, is_finished))
        });
        let is_finished;
        (scan, total, is_finished) = reading.await?;
        if is_finished || Instant::now() >= deadline {
            return Ok(Part { answer: total.encode().into(), rows: total.rows, rest: scan.rest });
        }
    }
}

/// Moves the scan on by a page, and returns whether it has finished with the region.
fn add_page(
    reader: &RegionReader,
    scan: &mut ScanRequest,
    total: &mut Accumulator,
) -> Result<bool> {
    let region = reader.regions.get(scan.region)?;
    if read_hooks(&region, scan.origin).is_some() {
        // The region has reopened with observers, which the client's retry will go through.
        return Err(not_serving(scan.region));
    }
    let most_rows = u64::from(scan.max_rows);
    let page = PageReader { reader, request: scan, access: Access::BLOCKING };
    let visited = page.visit_rows(&region, |rows| {
        let mut is_shown = false;
        while let Some(cell) = rows.next_cell()? {
            is_shown = true;
            match total.offer(&cell) {
                Ok(false) => {}
                Ok(true) => break,
                Err(value) => return Err(total.not_a_number(rows.reader.key(), &value).into()),
            }
        }
        total.rows += u64::from(is_shown);
        if scan.query.filter.is_none() {
            rows.reader.skim(|cell| {
                let is_taken = total.rows < most_rows && total.offer(&cell) == Ok(true);
                total.rows += u64::from(is_taken);
                is_taken
            })?;
        }
        Ok(total.rows >= most_rows)
    })?;
    (scan.rest, scan.pages) = (visited.after, scan.pages + 1);
    Ok(total.rows >= most_rows || scan.rest.range.intersect(&region.view.region.range).is_empty())
}
