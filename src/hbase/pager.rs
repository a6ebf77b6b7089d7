//! Reads the rows of one region, page by page.

use bytes::Bytes;

use super::exchange::Exchange;
use super::{Exception, Result};
use crate::model::ids::RegionId;
use crate::model::packed::Packed;
use crate::model::{Error, Escaped, KeyRange, Query, Row};
use crate::rpc::message::{Next, Origin, Page, Request, Response, Rest, ScanRequest};

pub struct Pager {
    request: ScanRequest,
    region_keys: KeyRange,
    /// The key of a row that the region has cut, and those of its cells that are held back.
    cut_row: Option<(Bytes, Vec<u8>)>,
    /// Passed or not.
    pub rows_read: u64,
}

impl Pager {
    pub fn new(region: (RegionId, KeyRange), keys: KeyRange, reverse: bool, query: Query) -> Self {
        let request = ScanRequest {
            region: region.0,
            rest: Rest { range: keys, progress: Vec::new() },
            reverse,
            query,
            max_rows: 0,
            pages: 0,
            piece: None,
            origin: Origin::Client,
        };
        Self { request, region_keys: region.1, cut_row: None, rows_read: 0 }
    }

    /// Never before the first page, which checks the families and the rights.
    pub fn is_done(&self) -> bool {
        self.request.pages > 0 && self.request.rest.range.intersect(&self.region_keys).is_empty()
    }

    /// Whether no other region has anything either.
    pub fn has_ended_scan(&self) -> bool {
        self.request.rest.range.is_empty()
    }

    /// A key from which a new scan would miss nothing.
    pub fn position(&self) -> Bytes {
        let range = &self.request.rest.range;
        if self.request.reverse {
            range.end.clone().unwrap_or_default()
        } else {
            range.start.clone()
        }
    }

    pub fn memory(&self) -> usize {
        self.request.query.size() + self.joined_bytes()
    }

    fn joined_bytes(&self) -> usize {
        self.cut_row.as_ref().map_or(0, |(_, held)| held.len())
    }

    /// There may be none although more follow. A wide row comes whole unless it may be `in_pieces`.
    pub async fn next_rows(
        &mut self,
        exchange: &Exchange,
        most: u32,
        in_pieces: bool,
    ) -> Result<Vec<Row>> {
        let mut joined = exchange.gateway.joined_rows.begin();
        loop {
            joined.has_grown_to(self.joined_bytes()).await;
            let rows = self.next_page(exchange, most, in_pieces).await?;
            if !rows.is_empty() || self.joined_bytes() == 0 {
                return Ok(rows);
            }
        }
    }

    async fn next_page(
        &mut self,
        exchange: &Exchange,
        most: u32,
        in_pieces: bool,
    ) -> Result<Vec<Row>> {
        let request = Request::Scan(ScanRequest { max_rows: most, ..self.request.clone() });
        let Response::Scan(Page { mut rows, next, rows_read, .. }) = exchange.call(request).await?
        else {
            return Err(super::unfitting().into());
        };
        self.rows_read += rows_read;
        (self.request.pages, self.request.piece) = (self.request.pages.saturating_add(1), None);
        match next {
            Next::Piece(piece, rest) => {
                (self.request.piece, self.request.rest) = (Some(piece), rest)
            }
            Next::Rows(rest) => self.request.rest = rest,
            Next::RestartRow => {
                if let Some((key, _)) = self.cut_row.take().filter(|_| in_pieces) {
                    return Err(Error::RowInterrupted(Escaped(&key).to_string()).into());
                }
            }
        }
        if let Some(first) = rows.first_mut().filter(|row| !row.partial)
            && let Some((_, mut held)) = self.cut_row.take()
        {
            held.extend_from_slice(first.cells.as_bytes());
            first.cells = Packed::from_written(held);
        }
        if let Some(piece) = rows.last().filter(|row| row.partial) {
            let (_, held) = self.cut_row.get_or_insert_with(|| (piece.key.clone(), Vec::new()));
            if !in_pieces {
                held.extend_from_slice(piece.cells.as_bytes());
                exchange
                    .gateway
                    .joined_rows
                    .check_size(held.len())
                    .map_err(|error| Exception::new("client.RowTooBigException", error))?;
                rows.pop();
            }
        }
        Ok(rows)
    }
}
