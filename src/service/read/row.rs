//! Reads the row of one get.

use crate::actors::node::{OnlineRegion, not_serving};
use crate::model::packed::Packed;
use crate::model::{Get, Row, Timestamp};
use crate::storage::read::{Access, FilteredReader, Step};

/// How much of a row a get may hold in memory.
pub struct RowLimit {
    pub bytes: usize,
    /// Whether one cell that alone is over the limit may come on top of it. A scan could not cut
    /// such a cell either.
    pub allows_large_cell: bool,
    /// The bytes of earlier rows that the caller still holds. Memory is reserved for those too.
    pub already_held: usize,
}

pub enum RowRead {
    /// `None` if the get matches no cell.
    Whole(Option<Row>),
    /// The row is over the limit, and has at least this many bytes.
    TooWide(usize),
}

pub fn read_row(
    OnlineRegion { view, heat, usage, .. }: &OnlineRegion,
    get: &Get,
    now: Timestamp,
    RowLimit { bytes: mut most_bytes, mut allows_large_cell, already_held }: RowLimit,
    access: &mut Access,
) -> Step<RowRead> {
    if !view.region.range.contains(get.row()) {
        return Err(not_serving(view.region.id).into());
    }
    let mut reader = FilteredReader::row(view, get.row(), &[], &get.query, now, *access)?;
    let mut cells = Vec::new();
    let mut found =
        !get.query.keys_only && reader.copy_row(&mut cells, most_bytes)? && !cells.is_empty();
    while let Some((cell, ttl)) = reader.next_cell_with_ttl()? {
        found = true;
        if get.query.keys_only {
            break;
        }
        if cell.value.len() > most_bytes && std::mem::take(&mut allows_large_cell) {
            most_bytes += cell.value.len();
        }
        if cells.len() + cell.value.len() > most_bytes {
            return Ok(RowRead::TooWide(cells.len() + cell.value.len()));
        }
        access.reserve(2 * (already_held + cells.len() + cell.value.len()))?;
        cell.write_with_ttl(ttl, &mut cells);
    }
    access.reserve(2 * (already_held + cells.len()))?;
    // A read that halts is run again, so only one that finishes is counted.
    heat.note_read(get.row());
    heat.note_tombstones(reader.reader.access().take_tombstones());
    usage.note_get(reader.reader.families());
    *access = *reader.reader.access();
    Ok(RowRead::Whole(found.then(|| Row {
        key: get.row.clone(),
        cells: Packed::from_written(cells),
        partial: false,
    })))
}
