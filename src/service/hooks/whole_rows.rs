//! Reads for coprocessors, which are given rows whole and never in pieces. These run no hook.

use std::sync::Arc;

use crate::actors::interrupted;
use crate::model::ids::RegionId;
use crate::model::limits::MAX_WHOLE_ROW;
use crate::model::{Get, Result, Row};
use crate::rpc::message::{Next, Origin, Page, Rest, ScanRequest};
use crate::service::read::{
    PageReader, RegionReader, RowLimit, RowRead, read_row, too_wide_for_coprocessor,
};
use crate::storage::disk::ReadPattern;
use crate::storage::read::{Access, Halt, Step};

pub async fn whole_row(
    reader: &Arc<RegionReader>,
    region: RegionId,
    get: Get,
) -> Result<Option<Row>> {
    read(reader, region, ReadPattern::Point, true, move |reader, mut access| {
        let (online, now) = (reader.regions.get(region)?, reader.now(Origin::Client));
        let limit = RowLimit { bytes: MAX_WHOLE_ROW, allows_large_cell: false, already_held: 0 };
        match read_row(&online, &get, now, limit, &mut access)? {
            RowRead::Whole(row) => Ok(row),
            RowRead::TooWide(size) => Err(too_wide_for_coprocessor(size).into()),
        }
    })
    .await
}

/// Returns a page, and what is left of the scan after it.
pub async fn whole_page(reader: &Arc<RegionReader>, request: ScanRequest) -> Result<(Page, Rest)> {
    let (region, is_first) = (request.region, request.pages == 0);
    let page = read(reader, region, ReadPattern::Scan, is_first, move |reader, access| {
        PageReader { reader, request: &request, access }.read(None)
    });
    let page = page.await?;
    match page.next.clone() {
        Next::Rows(rest) => Ok((page, rest)),
        _ => Err(interrupted()),
    }
}

/// Runs a read on a thread where it may block, after a try on this one if `tries_inline`.
async fn read<T: Send + 'static>(
    reader: &Arc<RegionReader>,
    region: RegionId,
    pattern: ReadPattern,
    tries_inline: bool,
    read: impl Fn(&RegionReader, Access) -> Step<T> + Send + Sync + 'static,
) -> Result<T> {
    if tries_inline {
        match reader.read_inline(pattern, |access| read(reader, access)).await {
            Err(Halt::WouldBlock) => {}
            read => return Ok(read?),
        }
    }
    let (hooks, sent) = (reader.regions.get(region)?.hooks.clone(), reader.clone());
    let read = move || Ok(read(&sent, Access::BLOCKING)?);
    match hooks.filter(|hooks| hooks.chain.has_filters) {
        Some(hooks) => hooks.read_filtered(read).await,
        None if pattern == ReadPattern::Scan => reader.blocking_reads.run_scan(read).await,
        None => reader.blocking_reads.run(read).await,
    }
}
