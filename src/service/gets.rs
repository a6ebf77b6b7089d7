//! Gets. They run on the connection's own thread until one would block or they have run long.

use std::collections::VecDeque;

use super::batch::RESPONSE_BYTES;
use super::{Router, guarding, now_for, observed};
use crate::actors::Node;
use crate::actors::host::Hooks;
use crate::actors::node::{OnlineRegion, not_serving};
use crate::model::ids::RegionId;
use crate::model::limits::WIDE_ROW;
use crate::model::packed::Packed;
use crate::model::{ActionResult, Get, Result, Row, Timestamp};
use crate::rpc::message::{Answer, Origin};
use crate::storage::read::{Access, FilteredReader, Halt, Step};

/// A get, with its place in the batch and its region.
pub type Placed = (usize, RegionId, Get);

struct Gets {
    left: VecDeque<Placed>,
    /// Set aside for the coprocessor host.
    observed: Vec<(Placed, Hooks)>,
    origin: Origin,
    /// In the response so far.
    bytes: usize,
}

impl Router {
    /// Leaves the gets that do not fit deferred. The response has `bytes` already.
    pub(super) async fn read_rows(
        &self,
        gets: Vec<Placed>,
        origin: Origin,
        bytes: usize,
        answers: &mut [Answer],
    ) {
        let mut gets = Gets { left: gets.into(), observed: Vec::new(), origin, bytes };
        let access = self.node.blocking_reads.inline_access();
        let is_done = gets.read_some(&self.node, access, |place, answer| answers[place] = answer);
        let next =
            gets.left.front().filter(|_| !is_done).or(gets.observed.first().map(|(get, _)| get));
        let Some(first) = next.map(|(place, ..)| *place) else { return };
        match Box::pin(self.read_elsewhere(gets, is_done)).await {
            Ok(read) => read.into_iter().for_each(|(place, answer)| answers[place] = answer),
            Err(error) => answers[first] = Answer::Done(Err(error)),
        }
    }

    async fn read_elsewhere(&self, mut gets: Gets, is_done: bool) -> Result<Vec<(usize, Answer)>> {
        let (node, mut read) = (self.node.clone(), Vec::new());
        if !is_done {
            let slowly = self.node.blocking_reads.run(move || {
                gets.read_some(&node, Access::BLOCKING, |place, answer| read.push((place, answer)));
                Ok((gets, read))
            });
            (gets, read) = slowly.await?;
        }
        let (node, Gets { observed, origin, bytes, .. }) = (self.node.clone(), gets);
        if !observed.is_empty() {
            read.extend(
                self.node
                    .coprocessors
                    .run(async move || Ok(observed::gets(node, observed, origin, bytes).await))
                    .await?,
            );
        }
        Ok(read)
    }
}

impl Gets {
    /// False if it stopped at a get that would block.
    fn read_some(
        &mut self,
        node: &Node,
        mut access: Access,
        mut give: impl FnMut(usize, Answer),
    ) -> bool {
        while let Some((place, region, get)) =
            self.left.front().filter(|_| self.bytes < RESPONSE_BYTES)
        {
            if access.may_block() {
                // Each get may use the cache in full: many of them are not a big scan.
                access = Access::BLOCKING;
            }
            let published = node.regions.get(*region);
            if let Some(hooks) = published.as_ref().ok().and_then(|it| guarding(it, self.origin)) {
                self.observed.extend(self.left.pop_front().map(|get| (get, hooks.clone())));
                continue;
            }
            let now = now_for(node, self.origin);
            let room =
                Room { bytes: WIDE_ROW, for_large_cell: self.bytes == 0, beside: self.bytes };
            let answer = match published
                .map_err(Halt::from)
                .and_then(|it| read_cells(&it, get, now, room, &mut access))
            {
                Ok(Ok(row)) => Answer::Done(Ok(ActionResult::Read(row))),
                Ok(Err(_)) => Answer::TooWide,
                Err(Halt::WouldBlock) => return false,
                Err(Halt::Failed(error)) => Answer::Done(Err(*error)),
            };
            self.bytes += answer.row().map_or(0, Row::size);
            give(*place, answer);
            self.left.pop_front();
        }
        true
    }
}

/// How much of a row a get may hold.
pub struct Room {
    pub bytes: usize,
    /// Whether one cell that is larger than that may come on top. A scan would send it whole too.
    pub for_large_cell: bool,
    /// Bytes of earlier rows that its caller holds.
    pub beside: usize,
}

/// The inner error is a size past the room that the row has.
pub fn read_cells(
    OnlineRegion { view, heat, usage, .. }: &OnlineRegion,
    get: &Get,
    now: Timestamp,
    Room { bytes: mut most_bytes, mut for_large_cell, beside }: Room,
    access: &mut Access,
) -> Step<Result<Option<Row>, usize>> {
    if !view.region.range.contains(get.row()) {
        return Err(not_serving(view.region.id).into());
    }
    heat.note_read(get.row());
    let mut reader = FilteredReader::row(view, get.row(), &[], &get.query, now, *access)?;
    let mut cells = Vec::new();
    let mut found =
        !get.query.keys_only && reader.copy_row(&mut cells, most_bytes)? && !cells.is_empty();
    while let Some((cell, ttl)) = reader.next_cell_with_ttl()? {
        found = true;
        if get.query.keys_only {
            break;
        }
        if cell.value.len() > most_bytes && std::mem::take(&mut for_large_cell) {
            most_bytes += cell.value.len();
        }
        if cells.len() + cell.value.len() > most_bytes {
            return Ok(Err(cells.len() + cell.value.len()));
        }
        access.reserve(2 * (beside + cells.len() + cell.value.len()))?;
        cell.write_with_ttl(ttl, &mut cells);
    }
    access.reserve(2 * (beside + cells.len()))?;
    heat.note_tombstones(reader.reader.access().take_tombstones());
    usage.note_get(reader.reader.families());
    *access = *reader.reader.access();
    Ok(Ok(found.then(|| Row {
        key: get.row.clone(),
        cells: Packed::from_written(cells),
        partial: false,
    })))
}
