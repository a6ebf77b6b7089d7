//! Scans. HBase's clients leave their position with the server, under a lease.

use std::collections::VecDeque;
use std::time::Duration;

use dashmap::DashMap;

use super::exchange::Exchange;
use super::meta::MetaScan;
use super::pager::Pager;
use super::proto::{self, Count, ScanRequest, ScanResponse};
use super::reads::{Selection, Trim};
use super::{Exception, Result, cells};
use crate::model::{Row, limits};
use crate::rpc::Identity;
use crate::runtime::memory::Charge;
use crate::runtime::random;
use crate::runtime::time::Instant;

pub const LEASE: Duration = Duration::from_secs(60);
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// What a response holds, unless the client asks for less.
const RESPONSE_BYTES: usize = 2 << 20;
const SCANNER_OVERHEAD: usize = 1024;

enum Source {
    Region(Pager),
    Meta(MetaScan),
}

pub struct Scanner {
    owner: Identity,
    source: Source,
    trim: Option<Box<Trim>>,
    /// Read, and not yet sent.
    pending: VecDeque<Row>,
    cells_per_result: usize,
    most_bytes: usize,
    /// Whether its client would take a short response for the end of the region.
    must_fill: bool,
    wants_cursor: bool,
    next_call: u64,
    /// The uptime at which its lease ends.
    expires_at: Duration,
    opening_bytes: usize,
    charge: Charge,
}

/// One is taken out while a call uses it.
#[derive(Default)]
pub struct Scanners(DashMap<u64, Box<Scanner>>);

impl Scanners {
    pub fn sweep(&self, uptime: Duration) {
        self.0.retain(|_, scanner| uptime < scanner.expires_at);
    }
}

/// What a response still has room for.
struct Room {
    results: u64,
    rows: u64,
    bytes: usize,
}

impl Scanner {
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

    async fn fetch(&mut self, exchange: &Exchange, most: u64, in_pieces: bool) -> Result<()> {
        let most = most.try_into().unwrap_or(u32::MAX);
        let rows = match &mut self.source {
            Source::Region(pager) => pager.next_rows(exchange, most, in_pieces).await?,
            Source::Meta(scan) => Box::pin(scan.next_rows(exchange, most)).await?,
        };
        self.pending = match &mut self.trim {
            Some(trim) => rows.into_iter().filter_map(|row| trim.apply(row)).collect(),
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
}

impl Exchange {
    pub async fn scan(&mut self, mut request: ScanRequest) -> Result<ScanResponse> {
        let gateway = self.gateway.clone();
        let (id, mut scanner) = match request.scanner {
            None => (random::rng().u64(1..1 << 63), self.open_scanner(&request)?),
            Some(id) => {
                match gateway.scanners.0.remove_if(&id, |_, it| it.owner == self.caller.identity) {
                    Some(found) => found,
                    None if request.closes => return Ok(ScanResponse::default()),
                    None => {
                        return Err(Exception::new(
                            Exception::UNKNOWN_SCANNER,
                            "the scanner has ended",
                        ));
                    }
                }
            }
        };
        // A "small" scan closes at once, and goes on after its last row in a new call. Its client
        // claims to take partial rows and heartbeats, but would lose the rest of the row, or stall.
        if request.closes {
            (request.takes_heartbeats, request.takes_partials) = (false, false);
        }
        let call_number = request.call_number.filter(|_| request.scanner.is_some());
        if call_number.is_some_and(|number| number != scanner.next_call) {
            let cause = format!("the scanner expects call {}", scanner.next_call);
            return Err(Exception::new("exceptions.OutOfOrderScannerNextException", cause));
        }
        let lease_ms = Some(LEASE.as_millis() as u64);
        let mut response = ScanResponse { scanner: Some(id), lease_ms, ..ScanResponse::default() };
        let filled = match request.only_renews {
            true => Ok(()),
            false => self.fill(&mut scanner, &request, &mut response).await,
        };
        scanner.next_call += u64::from(call_number.is_some() && filled.is_ok());
        let goes_on = match &filled {
            Ok(()) if response.has_more == Some(false) => false,
            Ok(()) if !self.version.expects_scanner_to_close_itself() => true,
            Ok(()) => response.has_more_in_region != Some(false),
            Err(exception) => exception.is_busy() && request.scanner.is_some(),
        };
        // Clients must always find their regions. They open such a scanner again if they need more.
        let is_spare = scanner.pager().is_none() && gateway.results.is_full();
        if goes_on && !request.closes && !is_spare {
            scanner.charge.set(
                SCANNER_OVERHEAD
                    + scanner.opening_bytes
                    + scanner.pending_bytes()
                    + scanner.pager().map_or(0, Pager::memory),
            );
            scanner.expires_at = gateway.node.engine.clock.uptime() + LEASE;
            gateway.scanners.0.insert(id, scanner);
        }
        filled.map(|()| response)
    }

    fn open_scanner(&self, request: &ScanRequest) -> Result<Box<Scanner>> {
        let ScanRequest { region, scan, .. } = request;
        let pool = &self.gateway.results;
        if pool.is_full() && !region.is_meta() {
            return Err(Exception::new(Exception::BUSY, "too many scanners are open"));
        }
        for key in [&scan.start, &scan.stop] {
            limits::check_size("a bound of the scan", key.len(), limits::MAX_ROW_KEY)?;
        }
        let Selection { query, trim } = scan.selection()?;
        let source = match region.is_meta() {
            true => Source::Meta(MetaScan::new(self, scan.bounds(), scan.is_reversed, query)?),
            false => {
                let region = self.gateway.open_region(region)?;
                Source::Region(Pager::new(
                    (region.id, region.range),
                    scan.keys(),
                    scan.is_reversed,
                    query,
                ))
            }
        };
        let or_any = |limit: u64| if limit == 0 { usize::MAX } else { limit as usize };
        // Only a client that gives its version, or takes partial rows, is known to read the flag
        // that a region has more.
        let must_fill = !self.version.is_java() && !request.takes_partials;
        Ok(Box::new(Scanner {
            owner: self.caller.identity.clone(),
            source,
            trim,
            pending: VecDeque::new(),
            cells_per_result: or_any(scan.cells_per_result),
            most_bytes: or_any(scan.most_bytes).min(if must_fill {
                usize::MAX
            } else {
                RESPONSE_BYTES
            }),
            must_fill,
            wants_cursor: scan.wants_cursor,
            next_call: 0,
            expires_at: Duration::ZERO,
            opening_bytes: self.request_bytes,
            charge: pool.charge(0),
        }))
    }

    async fn fill(
        &mut self,
        scanner: &mut Scanner,
        request: &ScanRequest,
        response: &mut ScanResponse,
    ) -> Result<()> {
        let mut room = Room {
            results: request.results.unwrap_or((!request.closes).into()),
            rows: if request.rows_left == 0 { u64::MAX } else { request.rows_left },
            bytes: scanner.most_bytes,
        };
        let deadline = Instant::now() + LONGEST_SILENCE.min(self.timeout / 2);
        let rows_read = |scanner: &Scanner| scanner.pager().map_or(0, |pager| pager.rows_read);
        let (read_before, rows_wanted) = (rows_read(scanner), room.rows);
        let (mut is_empty, mut has_fetched) = (true, false);
        while room.results > 0 && room.rows > 0 && room.bytes > 0 && !scanner.is_done() {
            if let Some((row, bytes)) = scanner.next_result(request.takes_partials) {
                self.add_result(&row, response)?;
                (room.results, room.rows) = (room.results - 1, room.rows - u64::from(!row.partial));
                (room.bytes, is_empty) = (room.bytes.saturating_sub(bytes), false);
                if scanner.must_fill && scanner.most_bytes - room.bytes > limits::MAX_WHOLE_ROW {
                    let cause = "the rows are too large for one response; ask for fewer at a time";
                    return Err(Exception::new(Exception::FINAL, cause));
                }
                // Unless it asked for batches, Java joins only a piece that ends its response.
                if row.partial && scanner.cells_per_result == usize::MAX {
                    break;
                }
            } else if has_fetched && request.takes_heartbeats && Instant::now() >= deadline {
                response.is_heartbeat = Some(true);
                let pager = scanner.pager().filter(|_| scanner.wants_cursor);
                response.cursor = pager.map(|pager| proto::OneBytes { value: pager.position() });
                break;
            } else if !is_empty && !scanner.must_fill && room.bytes < scanner.most_bytes / 2 {
                // Most of another page would have to be held until the next call.
                break;
            } else {
                if std::mem::replace(&mut has_fetched, true) {
                    tokio::task::yield_now().await;
                }
                match scanner.fetch(self, room.results.min(room.rows), request.takes_partials).await
                {
                    Err(exception) if exception.is_busy() && !is_empty && scanner.must_fill => {
                        // The client opens another scanner after the last row that it has.
                        return Err(Exception::new(
                            Exception::UNKNOWN_SCANNER,
                            "the server is busy",
                        ));
                    }
                    Err(exception) if exception.is_busy() && !is_empty => break,
                    fetched => fetched?,
                }
                self.results.make_room_for(scanner.pending_bytes().min(room.bytes));
            }
        }
        // As in HBase, a filter that has had enough ends the scan only in a call that gives nothing.
        let has_ended =
            is_empty && scanner.is_done() && scanner.pager().is_none_or(Pager::has_ended_scan);
        response.has_more = Some(room.rows > 0 && !has_ended);
        // Java goes on after a small scan with a new one. gohbase's `CloseScanner` means that one
        // response is enough, and it would call the closed scanner if it were told of more.
        let has_enough = request.closes && !self.version.is_java();
        response.has_more_in_region = Some(!scanner.is_done() && !has_enough);
        if request.wants_metrics {
            let read = rows_read(scanner) - read_before;
            let counts = [
                ("ROWS_SCANNED", read),
                ("ROWS_FILTERED", read.saturating_sub(rows_wanted - room.rows)),
            ];
            let counts = counts.map(|(name, value)| Count { name: name.into(), value }).into();
            response.metrics = Some(proto::Metrics { counts });
        }
        Ok(())
    }

    fn add_result(&mut self, row: &Row, response: &mut ScanResponse) -> Result<()> {
        let result = self.results.add(Some(row))?;
        match result.cells_in_block {
            Some(count) => {
                response.cells_in_block.push(count);
                response.are_partial.push(row.partial);
            }
            None => {
                response.results.push(proto::RowResult { is_partial: Some(row.partial), ..result })
            }
        }
        Ok(())
    }
}
