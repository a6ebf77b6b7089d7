//! Pages of a scan. Each takes the region's latest view and ends between rows, so the server
//! keeps nothing for a scan unless one row is too large for a page.

use std::sync::Arc;

use bytes::Bytes;

use super::pins::{CutRow, Pins};
use super::{Router, guarding, now_for, observed};
use crate::actors::Node;
use crate::actors::mailbox::Post;
use crate::actors::node::OnlineRegion;
use crate::actors::region::ToRegion;
use crate::model::limits::MAX_WHOLE_ROW;
use crate::model::packed::Packed;
use crate::model::spec::{IndexState, TableSpec};
use crate::model::{Error, KeyRange, Result, Row};
use crate::rpc::message::{Next, Origin, Page, Rest, ScanRequest};
use crate::storage::read::{Access, FilteredReader, Halt, Step};

/// A page ends with the row that takes it past this size, and a row is cut into pieces of it.
pub const PAGE_BYTES: usize = 1 << 20;
/// Bytes gone through after which a page ends even if it is empty: little on a connection's
/// thread, and elsewhere few enough that the client hears back many times a second.
const INLINE_WORK: usize = 384 << 10;
const BLOCKING_WORK: usize = 16 << 20;
/// From this page on, a scan's blocks displace no others in the cache.
const SWEEPING_PAGE: u32 = 2;
/// A later page of more rows than this is not tried on the connection's thread.
const FEW_ROWS: u32 = 256;
/// A page that gets this far is taken to go on with rows like these.
const SAMPLED_ROWS: usize = 4;

impl Router {
    pub(super) async fn scan(&self, request: ScanRequest) -> Result<Page> {
        let (node, pins) = (self.node.clone(), self.pins.clone());
        let hooks = guarding(&*node.regions.get(request.region)?, request.origin).cloned();
        if hooks.is_some() && request.piece.is_some() {
            // The row was cut before the table had its observers.
            return Ok(Page {
                rows: Vec::new(),
                next: Next::RestartRow,
                rows_read: 0,
                blocks_read: 0,
            });
        } else if hooks.is_some() {
            let observing = self
                .node
                .coprocessors
                .run(async move || observed::page(&node, hooks.as_ref(), request).await);
            return observing.await.map(|(page, _)| page);
        } else if let Some(piece) = request.piece {
            return self.node.blocking_reads.run(move || pins.piece(piece)).await;
        }
        if request.pages == 0 || request.max_rows <= FEW_ROWS {
            match read_page(&node, Some(&pins), &request, node.blocking_reads.inline_access()) {
                Err(Halt::WouldBlock) => {}
                page => return Ok(page?),
            }
        }
        self.node
            .blocking_reads
            .run(move || Ok(read_page(&node, Some(&pins), &request, Access::BLOCKING)?))
            .await
    }
}

/// With no pins to keep the rest of a row, it cuts none.
pub fn read_page(
    node: &Node,
    pins: Option<&Pins>,
    request: &ScanRequest,
    access: Access,
) -> Step<Page> {
    let published = node.regions.get(request.region)?;
    let view = &published.view;
    let ScanRequest { reverse, query, max_rows, .. } = request;
    let piece_bytes = if pins.is_some() { PAGE_BYTES } else { MAX_WHOLE_ROW };
    let (mut page, mut overflow) = (PageBuffer::default(), None);
    let Walked { mut rows, range, after, rows_read } =
        walk(node, &published, request, access, |rows| {
            let start = page.bytes.len();
            let is_shown = if query.keys_only {
                rows.next_cell()?.is_some()
            } else {
                overflow = read_piece(rows, &mut page.bytes, start, piece_bytes)?;
                page.bytes.len() > start
            };
            if is_shown {
                page.end_row(rows.reader.key());
                access.reserve(2 * page.bytes.len())?;
                if page.ends.len() == SAMPLED_ROWS {
                    page.make_room_for(*max_rows as usize);
                }
            }
            Ok(overflow.is_some()
                || page.ends.len() >= *max_rows as usize
                || page.bytes.len() + page.ends.len() * size_of::<Row>() >= PAGE_BYTES)
        })?;
    let (mut found, blocks_read) = (page.into_rows(), rows.reader.access().take_blocks());
    let next = match (overflow, found.last_mut()) {
        (Some(overflow), Some(last)) => {
            let pins = pins.ok_or_else(|| observed::too_wide(last.size() + overflow.len()))?;
            last.partial = true;
            let (row, none) = ((last.key(), true), (&[][..], true));
            let from_row =
                if *reverse { KeyRange::between(none, row) } else { KeyRange::between(row, none) };
            let again =
                Rest { range: range.intersect(&from_row), progress: rows.progress_before_row() };
            let memstores = view.memstores.iter().map(Arc::downgrade).collect();
            let cut = CutRow { rows, overflow, again: again.clone(), after };
            Next::Piece(pins.pin(cut, memstores)?, again)
        }
        _ => Next::Rows(after),
    };
    Ok(Page { rows: found, next, rows_read, blocks_read })
}

pub struct Walked {
    /// At the last row.
    rows: FilteredReader,
    /// The request's range, less what the filter has ruled out.
    range: KeyRange,
    pub after: Rest,
    rows_read: u64,
}

/// Shows `visit` each row until that has had enough, or the work of one page is done.
#[inline]
pub fn walk(
    node: &Node,
    OnlineRegion { view, address, heat, usage, .. }: &OnlineRegion,
    request: &ScanRequest,
    access: Access,
    mut visit: impl FnMut(&mut FilteredReader) -> Step<bool>,
) -> Step<Walked> {
    let ScanRequest { rest, reverse, query, pages, origin, .. } = request;
    heat.note_read(rest.range.start.as_ref().max(&view.region.range.start));
    let most_work = if access.may_block() { BLOCKING_WORK } else { INLINE_WORK };
    let access = if *pages >= SWEEPING_PAGE { access.sweeping() } else { access };
    let (mut range, now) = (rest.range.clone(), now_for(node, *origin));
    let mut rows =
        FilteredReader::scan(view, (&mut range, *reverse), query, &rest.progress, now, access)?;
    let mut rows_read = 0;
    let later = loop {
        if !rows.next_row(&mut range)? {
            break beyond(&view.region.range, *reverse);
        }
        rows_read += 1;
        if visit(&mut rows)? || rows.reader.access().spent() >= most_work {
            let mut later = KeyRange::default();
            later.skip_past(rows.reader.key(), *reverse);
            break later;
        }
    };
    let unread = if rows.is_finished() { KeyRange::empty() } else { range.intersect(&later) };
    let after = Rest { range: unread, progress: rows.progress() };
    check_readable(node, &view.region.table, *origin)?;
    if heat.note_tombstones(rows.reader.access().take_tombstones()) {
        address.post(ToRegion::PurgeIfDue);
    }
    usage.note_page(rows.reader.families(), rows_read);
    Ok(Walked { rows, range, after, rows_read })
}

/// An index may lack entries unless it is ready. Its regions do not reopen when that changes.
fn check_readable(node: &Node, table: &TableSpec, origin: Origin) -> Result<()> {
    if table.index_state.is_none() || origin == Origin::Index {
        return Ok(());
    }
    match node.catalog.load().tables.get(&table.name).map(|it| (it.spec.id, it.spec.index_state)) {
        Some((id, Some(IndexState::Ready))) if id == table.id => Ok(()),
        Some((_, Some(IndexState::Building(_)))) => {
            Err(Error::Busy(format!("index '{}' is being built", table.name)))
        }
        _ => Err(Error::Unavailable(format!("index '{}' is being dropped", table.name))),
    }
}

/// The keys that a scan meets after those of a region.
pub fn beyond(region: &KeyRange, reverse: bool) -> KeyRange {
    match region.end.clone() {
        _ if reverse => KeyRange { start: Bytes::new(), end: Some(region.start.clone()) },
        Some(start) => KeyRange { start, end: None },
        None => KeyRange::empty(),
    }
}

/// Appends cells of the current row to the piece that begins at `start`. If the row goes on, gives
/// the cell that did not fit.
pub fn read_piece(
    reader: &mut FilteredReader,
    out: &mut Vec<u8>,
    start: usize,
    most_bytes: usize,
) -> Step<Option<Vec<u8>>> {
    if reader.copy_row(out, most_bytes)? {
        return Ok(None);
    }
    let access = *reader.reader.access();
    while let Some((cell, ttl)) = reader.next_cell_with_ttl()? {
        access.reserve(2 * (out.len() + cell.value.len()))?;
        if out.len() > start && out.len() - start + cell.value.len() > most_bytes {
            let mut overflow = Vec::new();
            cell.write_with_ttl(ttl, &mut overflow);
            return Ok(Some(overflow));
        }
        cell.write_with_ttl(ttl, out);
    }
    Ok(None)
}

/// The cells and then the key of each row, in one allocation.
#[derive(Default)]
struct PageBuffer {
    bytes: Vec<u8>,
    /// Where each row's cells and key end.
    ends: Vec<(usize, usize)>,
}

impl PageBuffer {
    fn end_row(&mut self, key: &[u8]) {
        self.ends.push((self.bytes.len(), self.bytes.len() + key.len()));
        self.bytes.extend_from_slice(key);
    }

    /// Spares the copies that growing step by step would make.
    fn make_room_for(&mut self, rows: usize) {
        let each = self.bytes.len() / self.ends.len();
        let expected = each.saturating_mul(rows).min(PAGE_BYTES / 8);
        self.bytes.reserve(expected.saturating_sub(self.bytes.len()));
    }

    fn into_rows(mut self) -> Vec<Row> {
        // Rows keep all of it, and are charged only for their own bytes.
        if self.bytes.len() < self.bytes.capacity() / 2 {
            self.bytes.shrink_to_fit();
        }
        let (bytes, mut start) = (Bytes::from(self.bytes), 0);
        let row = |(cells_end, key_end)| Row {
            cells: Packed::from_written(
                bytes.slice(std::mem::replace(&mut start, key_end)..cells_end),
            ),
            key: bytes.slice(cells_end..key_end),
            partial: false,
        };
        self.ends.into_iter().map(row).collect()
    }
}
