//! Puts the cells of one row in the order of a store file. Of several with the same column and
//! timestamp, the last stays.

use std::cmp::Reverse;
use std::io;

use anyhow::Result;

use super::sort_failed;
use crate::model::packed::Item;
use crate::transfer::import::sort::{Batch, Sorter};
use crate::{KeyRange, Timestamp};

/// A row of more bytes goes through a sorter of its own, and is given out in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

pub struct CellSorter {
    /// The row's packed cells, in the order of the source.
    pub unsorted: Vec<u8>,
    /// For a wide row, the sorter and its open batch, which have the cells that came before
    /// `unsorted`.
    wide: Option<(Sorter, Batch)>,
    /// The timestamp of the cells that have none of their own.
    timestamp: Timestamp,
    memory: usize,
}

fn items(mut packed: &[u8]) -> impl Iterator<Item = Item<'_>> {
    std::iter::from_fn(move || Item::take(&mut packed))
}

fn position<'a>(cell: &Item<'a>, stamp: Timestamp) -> (&'a str, &'a [u8], Reverse<Timestamp>) {
    (cell.family, cell.qualifier, Reverse(cell.timestamp.unwrap_or(stamp)))
}

/// Encodes a cell's position as bytes that sort in the same order.
fn write_position(cell: &Item<'_>, stamp: Timestamp, out: &mut Vec<u8>) {
    let (family, qualifier, Reverse(timestamp)) = position(cell, stamp);
    for name in [family.as_bytes(), qualifier] {
        name.iter().for_each(|&byte| if byte == 0 { out.extend([0, 1]) } else { out.push(byte) });
        out.extend([0, 0]);
    }
    out.extend((!timestamp).to_be_bytes());
}

impl CellSorter {
    pub fn new(timestamp: Timestamp, memory: usize) -> Self {
        Self { unsorted: Vec::new(), wide: None, timestamp, memory }
    }

    /// Moves the cells of a wide row to the external sort. Call this whenever `unsorted` has grown.
    pub fn bound_memory(&mut self) -> io::Result<()> {
        if self.wide.is_none() && self.unsorted.len() <= PIECE_BYTES {
            return Ok(());
        }
        let (sorter, batch) =
            self.wide.get_or_insert_with(|| (Sorter::new(self.memory), Batch::default()));
        let (mut key, mut rest) = (Vec::new(), &self.unsorted[..]);
        while let (packed, Some(cell)) = (rest, Item::take(&mut rest)) {
            key.clear();
            write_position(&cell, self.timestamp, &mut key);
            batch.push(&key, &[&packed[..packed.len() - rest.len()]]);
            if batch.bytes() >= sorter.batch_bytes() {
                sorter.add(std::mem::take(batch))?;
            }
        }
        self.unsorted.clear();
        Ok(())
    }

    /// Passes the sorted, packed cells to `emit`, and is then ready for the next row.
    pub fn drain(&mut self, mut emit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if let Some((mut sorter, batch)) = self.wide.take() {
            sorter.add(batch).map_err(sort_failed)?;
            return drain_wide(&sorter, emit);
        }
        let position = |cell: &_| position(cell, self.timestamp);
        if items(&self.unsorted).map(|it| position(&it)).is_sorted_by(|one, next| one < next) {
            emit(&self.unsorted)?;
        } else {
            let mut cells: Vec<_> = items(&self.unsorted).collect();
            cells.reverse();
            cells.sort_by_key(position);
            cells.dedup_by_key(|cell| position(cell));
            let mut sorted = Vec::with_capacity(self.unsorted.len());
            cells.iter().for_each(|cell| cell.write(&mut sorted));
            emit(&sorted)?;
        }
        self.unsorted.clear();
        Ok(())
    }
}

fn drain_wide(sorter: &Sorter, mut emit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut cells = sorter.read(KeyRange::default()).map_err(sort_failed)?;
    let (mut position, mut piece) = (Vec::new(), Vec::new());
    while let Some(next) = cells.key() {
        next.clone_into(&mut position);
        let before = piece.len();
        cells.take(&mut piece).map_err(sort_failed)?;
        if cells.key() == Some(&position) {
            piece.truncate(before);
        } else if piece.len() >= PIECE_BYTES || cells.key().is_none() {
            emit(&piece)?;
            piece.clear();
        }
    }
    Ok(())
}
