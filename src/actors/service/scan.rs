//! Pages of a scan. Each takes the region's latest view and ends between rows, so the server
//! keeps nothing for a scan unless one row is too large for a page.

use std::sync::Arc;

use bytes::Bytes;

use super::Router;
use super::pins::{CutRow, Pins};
use crate::actors::Node;
use crate::model::packed::Packed;
use crate::model::{Result, Row};
use crate::rpc::message::{Next, Page, ScanRequest};
use crate::storage::read::{Access, Halt, Reader, Selection, Step};

/// A page ends with the row that takes it past this size, and a row is cut into pieces of it.
const PAGE_BYTES: usize = 1 << 20;
/// Bytes gone through after which a page ends even if it is empty: little on a connection's
/// thread, and elsewhere few enough that the client hears back many times a second.
const INLINE_WORK: usize = 384 << 10;
const BLOCKING_WORK: usize = 16 << 20;
/// From this page on, a scan's blocks displace no others in the cache.
const SWEEPING_PAGE: u32 = 2;
/// A later page of more rows than this is not tried on the connection's thread.
const FEW_ROWS: u32 = 256;

impl Router {
    pub(super) async fn scan(&self, request: ScanRequest) -> Result<Page> {
        let (node, pins) = (self.node.clone(), self.pins.clone());
        if let Some(piece) = request.piece {
            self.node.region(request.region)?;
            return self.node.read_slowly(move || pins.piece(piece)).await;
        }
        if request.pages == 0 || request.max_rows <= FEW_ROWS {
            match read_page(&node, &pins, &request, Access::INLINE) {
                Err(Halt::WouldBlock) => {}
                page => return Ok(page?),
            }
        }
        self.node
            .read_slowly(move || Ok(read_page(&node, &pins, &request, Access::BLOCKING)?))
            .await
    }
}

fn read_page(node: &Node, pins: &Pins, request: &ScanRequest, access: Access) -> Step<Page> {
    let ScanRequest { region, range, reverse, query, max_rows, pages, .. } = request;
    let view = &node.region(*region)?.view;
    let most_work = if access.may_block() { BLOCKING_WORK } else { INLINE_WORK };
    let access = if *pages >= SWEEPING_PAGE { access.sweeping() } else { access };
    let selection = Selection::new(query, &view.region.table)?;
    let mut reader =
        Reader::scan(view, range, *reverse, selection, node.engine.clock.now(), access)?;

    let mut page = PageBuffer::default();
    let next = loop {
        if !reader.next_row()? {
            break Next::RegionDone;
        }
        let start = page.bytes.len();
        if query.keys_only {
            if reader.next_cell()?.is_some() {
                page.end_row(reader.key());
            }
        } else if let Some(overflow) = read_piece(&mut reader, &mut page.bytes, start)? {
            page.end_row(reader.key());
            let memstores = view.memstores.iter().map(Arc::downgrade).collect();
            break Next::Piece(pins.pin(CutRow { reader, overflow }, memstores)?);
        } else if page.bytes.len() > start {
            page.end_row(reader.key());
        }
        if page.ends.len() >= *max_rows as usize
            || page.bytes.len() + page.ends.len() * size_of::<Row>() >= PAGE_BYTES
            || reader.access().spent() >= most_work
        {
            break Next::After(Bytes::copy_from_slice(reader.key()));
        }
    };
    let mut rows = page.into_rows();
    if let (Next::Piece(_), Some(last)) = (&next, rows.last_mut()) {
        last.partial = true;
    }
    Ok(Page { rows, next })
}

/// Appends cells of the current row to the piece that begins at `start`. If the row goes on, gives
/// the cell that did not fit.
pub fn read_piece(reader: &mut Reader, out: &mut Vec<u8>, start: usize) -> Step<Option<Vec<u8>>> {
    while let Some(cell) = reader.next_cell()? {
        if out.len() > start && out.len() - start + cell.value.len() > PAGE_BYTES {
            let mut overflow = Vec::new();
            cell.write(&mut overflow);
            return Ok(Some(overflow));
        }
        cell.write(out);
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

    fn into_rows(self) -> Vec<Row> {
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
