//! Scans. The client holds the position, so a scan outlives any pause, flush or restart.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::Table;
use super::connection::unexpected_response;
use super::retry::Retry;
use crate::model::packed::Packed;
use crate::model::{Error, Escaped, KeyRange, Result, Row, Scan};
use crate::rpc::message::{Next, Page, PieceId, Request, Response, ScanRequest};

/// The rows of a [`Scan`], as a [`Stream`] that ends after its first error.
#[must_use = "a scan reads nothing until it is polled"]
pub struct Rows(BoxStream<'static, Result<Row>>);

impl Rows {
    pub(super) fn new(table: Table, scan: Scan) -> Self {
        if let Err(error) = scan.validate() {
            return Self(stream::iter([Err(error)]).boxed());
        }
        let position = Position {
            table,
            table_id: None,
            range: scan.range(),
            rows_left: scan.limit.unwrap_or(u64::MAX),
            scan,
            pages: 0,
            piece: None,
            cut_row: None,
        };
        let pages = stream::try_unfold(position, |mut position| async move {
            if position.rows_left == 0 || position.range.is_empty() {
                return Ok::<_, Error>(None);
            }
            let rows = position.fetch().await?;
            let piece_cells = position.scan.piece_cells;
            let pieces = rows.into_iter().flat_map(move |row| cut(row, piece_cells));
            Ok(Some((stream::iter(pieces.map(Ok)), position)))
        });
        Self(pages.try_flatten().fuse().boxed())
    }

    /// The next row, or `None` at the end. If the future is dropped, no row is lost.
    pub async fn next_row(&mut self) -> Result<Option<Row>> {
        self.0.try_next().await
    }

    /// All the rows that are left.
    pub async fn collect_rows(self) -> Result<Vec<Row>> {
        self.0.try_collect().await
    }
}

impl Stream for Rows {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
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

struct Position {
    table: Table,
    table_id: Option<u64>,
    scan: Scan,
    /// The keys not yet read, starting with the cut row if there is one.
    range: KeyRange,
    rows_left: u64,
    pages: u32,
    piece: Option<PieceId>,
    /// The key of a row that the server has cut, and those of its cells not yet handed over.
    cut_row: Option<(bytes::Bytes, Vec<u8>)>,
}

impl Position {
    async fn fetch(&mut self) -> Result<Vec<Row>> {
        let connection = self.table.connection.0.clone();
        let mut retry = Retry::new(&connection.options);
        loop {
            match self.attempt(&retry).await {
                Ok((page, region)) => return self.advance(page, region),
                Err(error) => {
                    connection.forget_locations(&self.table.name);
                    if !error.is_transient() || !retry.pause().await {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Gives a page, and the keys of the region that it came from.
    async fn attempt(&mut self, retry: &Retry) -> Result<(Page, KeyRange)> {
        let connection = &self.table.connection.0;
        let locations = connection.locate(&self.table.name, retry).await?;
        if self.table_id.is_some_and(|id| id != locations.table_id) {
            // Going on would join the start of one table to the end of its namesake.
            return Err(Error::TableNotFound(self.table.name.to_string()));
        }
        let after = locations.regions.partition_point(|location| match &self.range.end {
            _ if !self.scan.reverse => location.range.start <= self.range.start,
            Some(end) => location.range.start < end,
            None => true,
        });
        let location = &locations.regions[after.saturating_sub(1)];
        let request = Request::Scan(ScanRequest {
            region: location.region,
            range: self.range.clone(),
            reverse: self.scan.reverse,
            query: self.scan.query.clone(),
            max_rows: self.rows_left.min(self.scan.fetch_size.unwrap_or(u32::MAX).into()) as u32,
            pages: self.pages,
            piece: self.piece,
        });
        let Response::Scan(page) =
            connection.send(location.server.as_deref(), &request, 0, retry).await?
        else {
            return Err(unexpected_response());
        };
        self.table_id = Some(locations.table_id);
        Ok((page, location.range.clone()))
    }

    fn advance(&mut self, Page { rows, next }: Page, region: KeyRange) -> Result<Vec<Row>> {
        let reverse = self.scan.reverse;
        let in_pieces = self.scan.piece_cells.is_some();
        if let Some(last_whole) = rows.iter().rfind(|row| !row.partial) {
            self.range.skip_past(&last_whole.key, reverse);
        }
        let mut ready = Vec::with_capacity(rows.len());
        for mut row in rows {
            if row.partial {
                let (_, held) = self.cut_row.get_or_insert_with(|| (row.key.clone(), Vec::new()));
                if !in_pieces {
                    held.extend_from_slice(row.cells.as_bytes());
                    continue;
                }
            } else {
                self.rows_left = self.rows_left.saturating_sub(1);
                if let Some((_, mut held)) = self.cut_row.take().filter(|_| !in_pieces) {
                    held.extend_from_slice(row.cells.as_bytes());
                    row.cells = Packed::from_written(held);
                }
            }
            ready.push(row);
        }

        self.pages = self.pages.saturating_add(1);
        self.piece = None;
        match next {
            Next::Piece(piece) => self.piece = Some(piece),
            Next::After(key) => self.range.skip_past(&key, reverse),
            Next::RegionDone if reverse => self.range.end = Some(region.start),
            Next::RegionDone => match region.end {
                Some(end) => self.range.start = end,
                None => self.rows_left = 0,
            },
            Next::RestartRow => {
                if let Some((key, _)) = self.cut_row.take().filter(|_| in_pieces) {
                    return Err(Error::RowInterrupted(Escaped(&key).to_string()));
                }
            }
        }
        Ok(ready)
    }
}
