//! Gets. They run on the connection's own thread until one would block or they have run long.

use std::collections::VecDeque;

use super::Router;
use super::batch::RESPONSE_BYTES;
use crate::actors::Node;
use crate::actors::node::{Published, not_serving};
use crate::model::packed::Packed;
use crate::model::{ActionResult, Get, Row};
use crate::rpc::message::Answer;
use crate::storage::catalog::RegionId;
use crate::storage::read::{Access, FilteredReader, Halt, Step};

/// A larger row is left to a scan, which reads it in pieces.
const WIDE_ROW: usize = 2 << 20;

/// A get, with its place in the batch and its region.
type Placed = (usize, RegionId, Get);

impl Router {
    /// Leaves the gets that do not fit deferred. The response has `bytes` already.
    pub(super) async fn read_rows(
        &self,
        gets: Vec<Placed>,
        mut bytes: usize,
        answers: &mut [Answer],
    ) {
        let mut gets = VecDeque::from(gets);
        let give = |place: usize, answer| answers[place] = answer;
        if read_some(&self.node, &mut gets, &mut bytes, Access::INLINE, give) {
            return;
        }
        let (node, first) = (self.node.clone(), gets[0].0);
        let slowly = self.node.read_slowly(move || {
            let mut read = Vec::new();
            let give = |place, answer| read.push((place, answer));
            read_some(&node, &mut gets, &mut bytes, Access::BLOCKING, give);
            Ok(read)
        });
        match Box::pin(slowly).await {
            Ok(read) => read.into_iter().for_each(|(place, answer)| answers[place] = answer),
            Err(error) => answers[first] = Answer::Done(Err(error)),
        }
    }
}

/// False if it stopped at a get that would block.
fn read_some(
    node: &Node,
    gets: &mut VecDeque<Placed>,
    bytes: &mut usize,
    mut access: Access,
    mut give: impl FnMut(usize, Answer),
) -> bool {
    while let Some((place, region, get)) = gets.front().filter(|_| *bytes < RESPONSE_BYTES) {
        if access.may_block() {
            // Each get may use the cache in full: many of them are not a big scan.
            access = Access::BLOCKING;
        }
        let answer = match read_row(node, *region, get, &mut access) {
            Ok(answer) => answer,
            Err(Halt::WouldBlock) => return false,
            Err(Halt::Failed(error)) => Answer::Done(Err(*error)),
        };
        *bytes += answer.row().map_or(0, Row::size);
        give(*place, answer);
        gets.pop_front();
    }
    true
}

fn read_row(node: &Node, region: RegionId, get: &Get, access: &mut Access) -> Step<Answer> {
    let Published { view, heat, .. } = &*node.region(region)?;
    if !view.region.range.contains(get.row()) {
        return Err(not_serving(region).into());
    }
    heat.note(get.row());
    let now = node.engine.clock.now();
    let mut reader = FilteredReader::row(view, get.row(), &[], &get.query, now, *access)?;
    let (mut cells, mut found) = (Vec::new(), false);
    while let Some(cell) = reader.next_cell()? {
        found = true;
        if get.query.keys_only {
            break;
        }
        if cells.len() + cell.value.len() > WIDE_ROW {
            return Ok(Answer::TooWide);
        }
        if cells.is_empty() {
            cells.reserve(TYPICAL_ROW);
        }
        cell.write(&mut cells);
    }
    *access = *reader.reader.access();
    let row = found.then(|| Row {
        key: get.row.clone(),
        cells: Packed::from_written(cells),
        partial: false,
    });
    Ok(Answer::Done(Ok(ActionResult::Read(row))))
}

/// Room that most rows fit in without growing their buffer.
const TYPICAL_ROW: usize = 1536;
