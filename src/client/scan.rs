//! Scans. The client holds the position, so a scan outlives any pause, flush or restart.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::Table;
use super::connection::lock;
use super::cursor::ScanCursor;
use super::retry::Retry;
use crate::model::ids::RegionId;
use crate::model::{Error, KeyRange, Result, Row, Scan};
use crate::rpc::message::{Page, Request, Response, ScanRequest};
use crate::rpc::unexpected_response;

/// The rows of a [`Scan`], as a [`Stream`] that ends after its first error.
#[must_use = "a scan reads nothing until it is polled"]
pub struct Rows {
    stream: BoxStream<'static, Result<Row>>,
    metrics: Arc<Mutex<ScanMetrics>>,
}

/// The work that a scan has caused so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanMetrics {
    /// Rows that regions went through, whether or not they passed.
    pub rows_read: u64,
    /// Rows sent to the client.
    pub rows_returned: u64,
    /// Blocks of data that regions went through, cached or not.
    pub blocks_read: u64,
    /// Requests answered.
    pub requests: u64,
    /// Regions asked.
    pub regions: u64,
}

impl Rows {
    pub(super) fn new(table: Table, scan: Scan) -> Self {
        let metrics = Arc::default();
        if let Err(error) = scan.validate() {
            return Self { stream: stream::iter([Err(error)]).boxed(), metrics };
        }
        let scanner = Scanner {
            table,
            table_id: None,
            region: None,
            metrics: Arc::clone(&metrics),
            cursor: ScanCursor::new(scan.range()),
            rows_left: scan.limit.unwrap_or(u64::MAX),
            scan,
        };
        let pages = stream::try_unfold(scanner, |mut scanner| async move {
            if scanner.rows_left == 0 || scanner.cursor.rest.range.is_empty() {
                return Ok::<_, Error>(None);
            }
            let rows = scanner.fetch().await?;
            let piece_cells = scanner.scan.piece_cells;
            let pieces = rows.into_iter().flat_map(move |row| cut(row, piece_cells));
            Ok(Some((stream::iter(pieces.map(Ok)), scanner)))
        });
        Self { stream: pages.try_flatten().fuse().boxed(), metrics }
    }

    pub(super) fn of(stream: BoxStream<'static, Result<Row>>) -> Self {
        Self { stream: stream.fuse().boxed(), metrics: Arc::default() }
    }

    /// What the scan has cost so far. It may have fetched rows that it has yet to hand over.
    pub fn metrics(&self) -> ScanMetrics {
        *lock(&self.metrics)
    }

    /// The next row, or `None` at the end. If the future is dropped, no row is lost.
    pub async fn next_row(&mut self) -> Result<Option<Row>> {
        self.stream.try_next().await
    }

    /// All the rows that are left.
    pub async fn collect_rows(self) -> Result<Vec<Row>> {
        self.stream.try_collect().await
    }
}

impl Stream for Rows {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.stream.poll_next_unpin(context)
    }
}

fn cut(row: Row, piece_cells: Option<usize>) -> impl Iterator<Item = Row> {
    let mut rest = Some(row);
    std::iter::from_fn(move || {
        let mut row = rest.take()?;
        let Some(count) = piece_cells else { return Some(row) };
        let cells = row.cells.split_to(count);
        if row.cells.as_bytes().is_empty() {
            return Some(Row { cells, ..row });
        }
        let piece = Row { key: row.key.clone(), cells, partial: true };
        rest = Some(row);
        Some(piece)
    })
}

/// Fetches the pages of one scan, region after region.
struct Scanner {
    table: Table,
    table_id: Option<u64>,
    scan: Scan,
    region: Option<RegionId>,
    metrics: Arc<Mutex<ScanMetrics>>,
    cursor: ScanCursor,
    rows_left: u64,
}

impl Scanner {
    async fn fetch(&mut self) -> Result<Vec<Row>> {
        #[cfg(feature = "server")]
        if let Some(budget) = self.table.connection.0.joined_rows.clone() {
            let mut joined = budget.begin();
            while let held @ 1.. = self.cursor.joined_bytes() {
                budget.check_size(held)?;
                joined.has_grown_to(held).await;
                let rows = self.fetch_page().await?;
                if !rows.is_empty() || self.cursor.rest.range.is_empty() {
                    return Ok(rows);
                }
            }
        }
        self.fetch_page().await
    }

    async fn fetch_page(&mut self) -> Result<Vec<Row>> {
        let connection = self.table.connection.0.clone();
        let (mut retry, mut stale) = (Retry::new(&connection.options), None);
        loop {
            match self.attempt(&mut stale, &retry).await {
                Ok(page) => return self.advance(page),
                Err(error) if error.is_transient() && retry.pause().await => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Leaves in `stale` the keys of the region that it asked.
    async fn attempt(&mut self, stale: &mut Option<KeyRange>, retry: &Retry) -> Result<Page> {
        let connection = &self.table.connection.0;
        let locations = self.table.locate(stale.take(), retry).await?;
        if self.table_id.is_some_and(|id| id != locations.table_id) {
            // Going on would join the start of one table to the end of its namesake.
            return Err(Error::TableNotFound(self.table.name.to_string()));
        }
        let location = locations.first_of(&self.cursor.rest.range, self.scan.reverse);
        *stale = Some(location.range.clone());
        let pages = lock(&self.metrics).requests.try_into().unwrap_or(u32::MAX);
        let request = Request::Scan(ScanRequest {
            region: location.region,
            rest: self.cursor.rest.clone(),
            reverse: self.scan.reverse,
            query: self.scan.query.clone(),
            max_rows: self.rows_left.min(self.scan.fetch_size.unwrap_or(u32::MAX).into()) as u32,
            pages,
            piece: self.cursor.piece,
            origin: self.table.origin,
        });
        let Response::Scan(page) =
            connection.send(location.server.as_deref(), &request, 0, retry).await?
        else {
            return Err(unexpected_response());
        };
        self.table_id = Some(locations.table_id);
        let metrics = &mut *lock(&self.metrics);
        metrics.requests += 1;
        metrics.regions += u64::from(self.region.replace(location.region) != Some(location.region));
        metrics.rows_read += page.rows_read;
        metrics.blocks_read += page.blocks_read;
        metrics.rows_returned += page.rows.iter().filter(|row| !row.partial).count() as u64;
        Ok(page)
    }

    fn advance(&mut self, Page { rows, next, .. }: Page) -> Result<Vec<Row>> {
        let whole_rows = rows.iter().filter(|row| !row.partial).count();
        self.rows_left = self.rows_left.saturating_sub(whole_rows as u64);
        self.cursor.advance(rows, next, self.scan.piece_cells.is_some())
    }
}
