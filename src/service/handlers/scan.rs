//! The pages of a scan. Each takes the region's latest view and ends between rows, so the server
//! keeps nothing for a scan unless one row is too large for a page.

use std::sync::Arc;

use crate::actors::Node;
use crate::model::Result;
use crate::rpc::message::{Page, ScanRequest};
use crate::service::hooks::{HookRunner, read_hooks};
use crate::service::read::{PageReader, PartialRows, RegionReader, restart_row};
use crate::storage::disk::ReadPattern;
use crate::storage::read::{Access, Halt};

/// After a scan's first page, only pages of at most this many rows are tried on the connection's
/// thread.
const FEW_ROWS: u32 = 256;

pub struct ScanHandler {
    reader: Arc<RegionReader>,
    partial_rows: Arc<PartialRows>,
    hooks: HookRunner,
}

impl ScanHandler {
    pub fn start(node: &Node, reader: Arc<RegionReader>, hooks: HookRunner) -> Self {
        Self { reader, partial_rows: PartialRows::start(&node.config, &node.engine), hooks }
    }

    pub async fn handle(&self, request: ScanRequest) -> Result<Page> {
        let hooks = read_hooks(&*self.reader.regions.get(request.region)?, request.origin).cloned();
        match (hooks, request.piece) {
            (None, None) => {}
            (None, Some(piece)) => {
                return self.partial_rows.read_piece(piece, &self.reader.blocking_reads).await;
            }
            (Some(hooks), None) => return self.hooks.scan_page(hooks, request).await,
            // The row was cut before the table had observers, which must be shown all of it.
            (Some(_), Some(_)) => return Ok(restart_row()),
        }
        if request.pages == 0 || request.max_rows <= FEW_ROWS {
            let (reader, request) = (&*self.reader, &request);
            let read =
                |access| PageReader { reader, request, access }.read(Some(&self.partial_rows));
            match reader.read_inline(ReadPattern::Scan, read).await {
                Err(Halt::WouldBlock) => {}
                page => return Ok(page?),
            }
        }
        let (reader, partial_rows) = (self.reader.clone(), self.partial_rows.clone());
        let read = move || {
            let page = PageReader { reader: &reader, request: &request, access: Access::BLOCKING };
            Ok(page.read(Some(&partial_rows))?)
        };
        self.reader.blocking_reads.run_scan(read).await
    }
}
