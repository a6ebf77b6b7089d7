//! Reads one page of a scan.

use std::sync::Arc;

use bytes::Bytes;

use super::partial_rows::{PartialRows, RowRemainder};
use super::{RegionReader, too_wide_for_coprocessor};
use crate::actors::mailbox::Post;
use crate::actors::node::OnlineRegion;
use crate::actors::region::ToRegion;
use crate::model::limits::MAX_WHOLE_ROW;
use crate::model::packed::Packed;
use crate::model::{KeyRange, Row};
use crate::rpc::message::{Next, Page, Rest, ScanRequest};
use crate::storage::read::{Access, FilteredReader, Step};

/// A page ends with the row that takes it past this size. A larger row is cut into pieces of it.
pub const PAGE_BYTES: usize = 1 << 20;
/// On a connection's thread, a page ends after going through this many bytes, even if it is empty.
const INLINE_WORK: usize = 384 << 10;
/// The same limit on other threads. It is low enough that the client hears back many times a
/// second.
const BLOCKING_WORK: usize = 16 << 20;
/// From this page on, a scan's blocks displace no others in the cache.
const SWEEPING_PAGE: u32 = 2;
/// A page's final size is estimated from this many of its first rows.
const SAMPLED_ROWS: usize = 4;

/// One attempt at the page that a request asks for.
#[derive(Clone, Copy)]
pub struct PageReader<'a> {
    pub reader: &'a RegionReader,
    pub request: &'a ScanRequest,
    pub access: Access,
}

/// Where a page has left its scan.
pub struct PageEnd {
    /// The cursor, which is still at the page's last row.
    rows: FilteredReader,
    /// The request's range, less what the filter has ruled out.
    range: KeyRange,
    /// What is left of the scan after the last row.
    pub after: Rest,
    rows_read: u64,
}

impl PageReader<'_> {
    /// Cuts a row that is too large for a page, and keeps its remainder in `partial_rows`. Without
    /// those, it returns every row whole, up to [`MAX_WHOLE_ROW`].
    pub fn read(self, partial_rows: Option<&PartialRows>) -> Step<Page> {
        let Self { reader, request, access } = self;
        let online = reader.regions.get(request.region)?;
        let view = &online.view;
        let ScanRequest { reverse, query, max_rows, .. } = request;
        let piece_bytes = if partial_rows.is_some() { PAGE_BYTES } else { MAX_WHOLE_ROW };
        let (mut page, mut overflow) = (PageBuffer::default(), None);
        let PageEnd { mut rows, range, after, rows_read } = self.visit_rows(&online, |rows| {
            let start = page.bytes.len();
            let is_shown = if query.keys_only {
                rows.next_cell()?.is_some()
            } else {
                overflow = append_piece(rows, &mut page.bytes, start, piece_bytes)?;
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
                let partial_rows = partial_rows
                    .ok_or_else(|| too_wide_for_coprocessor(last.size() + overflow.len()))?;
                last.partial = true;
                let (row, none) = ((last.key(), true), (&[][..], true));
                let from_row = if *reverse {
                    KeyRange::between(none, row)
                } else {
                    KeyRange::between(row, none)
                };
                let restart = Rest {
                    range: range.intersect(&from_row),
                    progress: rows.progress_before_row(),
                };
                let memstores = view.memstores.iter().map(Arc::downgrade).collect();
                let remainder = RowRemainder { rows, overflow, restart: restart.clone(), after };
                Next::Piece(partial_rows.insert(remainder, memstores)?, restart)
            }
            _ => Next::Rows(after),
        };
        Ok(Page { rows: found, next, rows_read, blocks_read })
    }

    /// Calls `visit` at each row, until it returns true or the work of one page is done.
    #[inline]
    pub fn visit_rows(
        self,
        OnlineRegion { view, address, heat, usage, .. }: &OnlineRegion,
        mut visit: impl FnMut(&mut FilteredReader) -> Step<bool>,
    ) -> Step<PageEnd> {
        let Self { reader, request, access } = self;
        let ScanRequest { rest, reverse, query, pages, origin, .. } = request;
        let most_work = if access.may_block() { BLOCKING_WORK } else { INLINE_WORK };
        let access = if *pages >= SWEEPING_PAGE { access.sweeping() } else { access };
        let (mut range, now) = (rest.range.clone(), reader.now(*origin));
        let mut rows =
            FilteredReader::scan(view, (&mut range, *reverse), query, &rest.progress, now, access)?;
        let mut rows_read = 0;
        let later = loop {
            if !rows.next_row(&mut range)? {
                break keys_beyond(&view.region.range, *reverse);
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
        reader.check_readable(&view.region.table, *origin)?;
        heat.note_read(rest.range.start.as_ref().max(&view.region.range.start));
        if heat.note_tombstones(rows.reader.access().take_tombstones()) {
            address.post(ToRegion::PurgeIfDue);
        }
        usage.note_page(rows.reader.families(), rows_read);
        Ok(PageEnd { rows, range, after, rows_read })
    }
}

/// The keys that a scan meets after those of a region.
pub fn keys_beyond(region: &KeyRange, reverse: bool) -> KeyRange {
    match region.end.clone() {
        _ if reverse => KeyRange { start: Bytes::new(), end: Some(region.start.clone()) },
        Some(start) => KeyRange { start, end: None },
        None => KeyRange::empty(),
    }
}

/// Appends cells of the current row to the piece that begins at `start`. If the row goes on,
/// returns the first cell that did not fit.
pub fn append_piece(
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

/// The rows of a page in one allocation: for each, its cells and then its key.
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

    /// Reserves memory for `rows` rows like those so far, to spare the copies of growing in steps.
    fn make_room_for(&mut self, rows: usize) {
        let each = self.bytes.len() / self.ends.len();
        let expected = each.saturating_mul(rows).min(PAGE_BYTES / 8);
        self.bytes.reserve(expected.saturating_sub(self.bytes.len()));
    }

    fn into_rows(mut self) -> Vec<Row> {
        // The rows keep the whole allocation alive, but are charged only for their own bytes.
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
