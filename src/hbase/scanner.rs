//! One open scanner, and how it fills a response.
//!
//! HBase's clients differ in which of a response's flags they read, so much here depends on what a
//! client has said that it takes.

use std::collections::VecDeque;
use std::time::Duration;

use super::call::RpcCall;
use super::meta::MetaScan;
use super::pager::Pager;
use super::proto::{self, Count, ScanRequest, ScanResponse};
use super::reads::FamilyLimits;
use super::{Exception, Result, cells};
use crate::client::joined_rows::JoinedRows;
use crate::model::{Row, limits};
use crate::runtime::time::Instant;

/// A call that has found too few rows for this long is answered with a heartbeat.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// The bytes of rows that a response holds, unless the client asks for less.
const RESPONSE_BYTES: usize = 2 << 20;
/// The memory that a scanner takes besides its request and its rows.
const OVERHEAD: usize = 1024;

pub enum Source {
    Region(Pager),
    Meta(MetaScan),
}

pub struct Scanner {
    source: Source,
    family_limits: Option<Box<FamilyLimits>>,
    /// Rows that have been read and not yet sent.
    pending: VecDeque<Row>,
    cells_per_result: usize,
    most_bytes: usize,
    /// Whether its client would take a short response for the end of the region.
    must_fill: bool,
    wants_cursor: bool,
    /// The size of the request that opened it, which its query keeps in memory.
    opening_bytes: usize,
}

/// What a response still has room for.
struct Room {
    results: u64,
    rows: u64,
    bytes: usize,
}

impl Scanner {
    pub fn new(
        call: &RpcCall<'_>,
        request: &ScanRequest,
        source: Source,
        family_limits: Option<Box<FamilyLimits>>,
    ) -> Self {
        let or_any = |limit: u64| if limit == 0 { usize::MAX } else { limit as usize };
        // Only a client that gives its version, or takes partial rows, is known to read the flag
        // that a region has more.
        let must_fill = !call.version.is_java() && !request.takes_partials;
        let response_bytes = if must_fill { usize::MAX } else { RESPONSE_BYTES };
        Self {
            source,
            family_limits,
            pending: VecDeque::new(),
            cells_per_result: or_any(request.scan.cells_per_result),
            most_bytes: or_any(request.scan.most_bytes).min(response_bytes),
            must_fill,
            wants_cursor: request.scan.wants_cursor,
            opening_bytes: call.request_bytes,
        }
    }

    pub fn is_of_meta(&self) -> bool {
        matches!(self.source, Source::Meta(_))
    }

    pub fn memory(&self) -> usize {
        OVERHEAD + self.opening_bytes + self.pending_bytes() + self.pager().map_or(0, Pager::memory)
    }

    fn is_done(&self) -> bool {
        self.pending.is_empty()
            && match &self.source {
                Source::Region(pager) => pager.is_done(),
                Source::Meta(scan) => scan.is_done,
            }
    }

    fn pending_bytes(&self) -> usize {
        self.pending.iter().map(Row::size).sum()
    }

    fn pager(&self) -> Option<&Pager> {
        if let Source::Region(pager) = &self.source { Some(pager) } else { None }
    }

    async fn fetch(
        &mut self,
        call: &RpcCall<'_>,
        joined_rows: &JoinedRows,
        most: u64,
        in_pieces: bool,
    ) -> Result<()> {
        let most = most.try_into().unwrap_or(u32::MAX);
        let rows = match &mut self.source {
            Source::Region(pager) => pager.next_rows(call, joined_rows, most, in_pieces).await?,
            Source::Meta(scan) => Box::pin(scan.next_rows(call, most)).await?,
        };
        self.pending = match &mut self.family_limits {
            Some(family_limits) => {
                rows.into_iter().filter_map(|row| family_limits.apply(row)).collect()
            }
            None => rows.into(),
        };
        Ok(())
    }

    /// The next row, or as much of it as one result may have, and its size.
    fn next_result(&mut self, may_cut_by_size: bool) -> Option<(Row, usize)> {
        let row = self.pending.front_mut()?;
        let (mut count, mut bytes) = (0, 0);
        for item in row.cells.iter() {
            if count == self.cells_per_result || (may_cut_by_size && bytes >= self.most_bytes) {
                break;
            }
            count += 1;
            bytes += cells::size_of_cell(&row.key, &item);
        }
        if count == self.cells_per_result || bytes >= self.most_bytes {
            let cells = row.cells.split_to(count);
            if !row.cells.as_bytes().is_empty() {
                return Some((Row { key: row.key.clone(), cells, partial: true }, bytes));
            }
            row.cells = cells;
        }
        self.pending.pop_front().map(|row| (row, bytes))
    }

    /// Adds rows to the response until it is full, and says in it whether more will follow.
    pub async fn fill(
        &mut self,
        call: &mut RpcCall<'_>,
        joined_rows: &JoinedRows,
        request: &ScanRequest,
        response: &mut ScanResponse,
    ) -> Result<()> {
        let mut room = Room {
            results: request.results.unwrap_or((!request.closes).into()),
            rows: if request.rows_left == 0 { u64::MAX } else { request.rows_left },
            bytes: self.most_bytes,
        };
        let deadline = Instant::now() + LONGEST_SILENCE.min(call.timeout / 2);
        let rows_read = |scanner: &Self| scanner.pager().map_or(0, |pager| pager.rows_read);
        let (read_before, rows_wanted) = (rows_read(self), room.rows);
        let (mut is_empty, mut has_fetched) = (true, false);
        while room.results > 0 && room.rows > 0 && room.bytes > 0 && !self.is_done() {
            if let Some((row, bytes)) = self.next_result(request.takes_partials) {
                add_result(call, &row, response)?;
                (room.results, room.rows) = (room.results - 1, room.rows - u64::from(!row.partial));
                (room.bytes, is_empty) = (room.bytes.saturating_sub(bytes), false);
                if self.must_fill && self.most_bytes - room.bytes > limits::MAX_WHOLE_ROW {
                    let cause = "the rows are too large for one response; ask for fewer at a time";
                    return Err(Exception::new(Exception::DO_NOT_RETRY, cause));
                }
                // Unless it asked for batches, Java joins only a piece that ends its response.
                if row.partial && self.cells_per_result == usize::MAX {
                    break;
                }
            } else if has_fetched && request.takes_heartbeats && Instant::now() >= deadline {
                response.is_heartbeat = Some(true);
                let pager = self.pager().filter(|_| self.wants_cursor);
                response.cursor = pager.map(|pager| proto::OneBytes { value: pager.position() });
                break;
            } else if !is_empty && !self.must_fill && room.bytes < self.most_bytes / 2 {
                // Most of another page would have to be held until the next call.
                break;
            } else {
                if std::mem::replace(&mut has_fetched, true) {
                    tokio::task::yield_now().await;
                }
                match self
                    .fetch(call, joined_rows, room.results.min(room.rows), request.takes_partials)
                    .await
                {
                    Err(exception) if exception.is_busy() && !is_empty && self.must_fill => {
                        // The client opens another scanner after the last row that it has.
                        return Err(Exception::new(
                            Exception::UNKNOWN_SCANNER,
                            "the server is busy",
                        ));
                    }
                    Err(exception) if exception.is_busy() && !is_empty => break,
                    fetched => fetched?,
                }
                call.response_cells.make_room_for(self.pending_bytes().min(room.bytes));
            }
        }
        // As in HBase, a filter that has had enough ends the scan only in a call that gives
        // nothing.
        let has_ended =
            is_empty && self.is_done() && self.pager().is_none_or(Pager::has_ended_scan);
        response.has_more = Some(room.rows > 0 && !has_ended);
        // Java goes on after a small scan with a new one. gohbase's `CloseScanner` means that one
        // response is enough, and it would call the closed scanner if it were told of more.
        let has_enough = request.closes && !call.version.is_java();
        response.has_more_in_region = Some(!self.is_done() && !has_enough);
        if request.wants_metrics {
            let read = rows_read(self) - read_before;
            let counts = [
                ("ROWS_SCANNED", read),
                ("ROWS_FILTERED", read.saturating_sub(rows_wanted - room.rows)),
            ];
            let counts = counts.map(|(name, value)| Count { name: name.into(), value }).into();
            response.metrics = Some(proto::Metrics { counts });
        }
        Ok(())
    }
}

fn add_result(call: &mut RpcCall<'_>, row: &Row, response: &mut ScanResponse) -> Result<()> {
    let result = call.response_cells.add(Some(row))?;
    match result.cells_in_block {
        Some(count) => {
            response.cells_in_block.push(count);
            response.are_partial.push(row.partial);
        }
        None => response.results.push(proto::RowResult { is_partial: Some(row.partial), ..result }),
    }
    Ok(())
}
