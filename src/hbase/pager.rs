//! Reads the rows of one region, page by page.

use bytes::Bytes;

use super::call::RpcCall;
use super::{Exception, Result};
use crate::client::cursor::ScanCursor;
use crate::client::joined_rows::JoinedRows;
use crate::model::ids::RegionId;
use crate::model::{KeyRange, Query, Row};
use crate::rpc::message::{Origin, Page, Request, Response, ScanRequest};

pub struct Pager {
    region: RegionId,
    region_keys: KeyRange,
    reverse: bool,
    query: Query,
    cursor: ScanCursor,
    pages: u32,
    /// The rows that the region went through, whether or not they passed the filter.
    pub rows_read: u64,
}

impl Pager {
    pub fn new(
        (region, region_keys): (RegionId, KeyRange),
        keys: KeyRange,
        reverse: bool,
        query: Query,
    ) -> Self {
        let cursor = ScanCursor::new(keys);
        Self { region, region_keys, reverse, query, cursor, pages: 0, rows_read: 0 }
    }

    /// Whether the region has no more rows. The first page is always read, because that checks the
    /// families and the caller's rights.
    pub fn is_done(&self) -> bool {
        self.pages > 0 && self.cursor.rest.range.intersect(&self.region_keys).is_empty()
    }

    /// Whether the whole scan has ended, so that no other region has rows for it either.
    pub fn has_ended_scan(&self) -> bool {
        self.cursor.rest.range.is_empty()
    }

    /// A key from which a new scan would miss nothing.
    pub fn position(&self) -> Bytes {
        let range = &self.cursor.rest.range;
        if self.reverse { range.end.clone().unwrap_or_default() } else { range.start.clone() }
    }

    pub fn memory(&self) -> usize {
        self.query.size() + self.cursor.joined_bytes()
    }

    /// Reads the next rows. There may be none although more follow. A wide row comes whole unless
    /// it may be `in_pieces`.
    pub async fn next_rows(
        &mut self,
        call: &RpcCall<'_>,
        joined_rows: &JoinedRows,
        most: u32,
        in_pieces: bool,
    ) -> Result<Vec<Row>> {
        let mut joined = joined_rows.begin();
        loop {
            joined.has_grown_to(self.cursor.joined_bytes()).await;
            let Page { rows, next, .. } = self.next_page(call, most).await?;
            let rows = self.cursor.advance(rows, next, in_pieces)?;
            let too_big = |error| Exception::new("client.RowTooBigException", error);
            joined_rows.check_size(self.cursor.joined_bytes()).map_err(too_big)?;
            if !rows.is_empty() || self.cursor.joined_bytes() == 0 {
                return Ok(rows);
            }
        }
    }

    async fn next_page(&mut self, call: &RpcCall<'_>, max_rows: u32) -> Result<Page> {
        let request = Request::Scan(ScanRequest {
            region: self.region,
            rest: self.cursor.rest.clone(),
            reverse: self.reverse,
            query: self.query.clone(),
            max_rows,
            pages: self.pages,
            piece: self.cursor.piece,
            origin: Origin::Client,
        });
        let Response::Scan(page) = call.send(request).await? else {
            return Err(crate::rpc::unexpected_response().into());
        };
        self.rows_read += page.rows_read;
        self.pages = self.pages.saturating_add(1);
        Ok(page)
    }
}
