//! Puts the cells of one row in the order of a store file. Of several with the same column and
//! timestamp, the last stays.

use std::cmp::Reverse;
use std::io;

use anyhow::Result;

use super::sort::{Batch, Sorter};
use super::temporary;
use crate::model::packed::Item;
use crate::{KeyRange, Timestamp};

/// A row of more bytes goes through a sorter of its own, and is given out in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

pub struct RowCells {
    /// Packed puts, in the order of the input.
    pub unsorted: Vec<u8>,
    /// Has those that came before them.
    wide: Option<(Sorter, Batch)>,
    /// Of the cells that bring none.
    timestamp: Timestamp,
    memory: usize,
}

fn items(mut packed: &[u8]) -> impl Iterator<Item = Item<'_>> {
    std::iter::from_fn(move || Item::take(&mut packed))
}

fn position<'a>(cell: &Item<'a>, stamp: Timestamp) -> (&'a str, &'a [u8], Reverse<Timestamp>) {
    (cell.family, cell.qualifier, Reverse(cell.timestamp.unwrap_or(stamp)))
}

/// Bytes that sort as the position does.
fn write_position(cell: &Item<'_>, stamp: Timestamp, out: &mut Vec<u8>) {
    let (family, qualifier, Reverse(timestamp)) = position(cell, stamp);
    for name in [family.as_bytes(), qualifier] {
        name.iter().for_each(|&byte| if byte == 0 { out.extend([0, 1]) } else { out.push(byte) });
        out.extend([0, 0]);
    }
    out.extend((!timestamp).to_be_bytes());
}

impl RowCells {
    pub fn new(timestamp: Timestamp, memory: usize) -> Self {
        Self { unsorted: Vec::new(), wide: None, timestamp, memory }
    }

    /// To be called whenever `unsorted` has grown.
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

    /// Gives out the cells, packed, and is then ready for the next row.
    pub fn drain(&mut self, mut give: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if let Some((mut sorter, batch)) = self.wide.take() {
            sorter.add(batch).map_err(temporary)?;
            return drain_wide(&sorter, give);
        }
        let position = |cell: &_| position(cell, self.timestamp);
        if items(&self.unsorted).map(|it| position(&it)).is_sorted_by(|one, next| one < next) {
            give(&self.unsorted)?;
        } else {
            let mut cells: Vec<_> = items(&self.unsorted).collect();
            cells.reverse();
            cells.sort_by_key(position);
            cells.dedup_by_key(|cell| position(cell));
            let mut sorted = Vec::with_capacity(self.unsorted.len());
            cells.iter().for_each(|cell| cell.write(&mut sorted));
            give(&sorted)?;
        }
        self.unsorted.clear();
        Ok(())
    }
}

fn drain_wide(sorter: &Sorter, mut give: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut cells = sorter.read(KeyRange::default()).map_err(temporary)?;
    let (mut position, mut piece) = (Vec::new(), Vec::new());
    while let Some(next) = cells.key() {
        next.clone_into(&mut position);
        let before = piece.len();
        cells.take(&mut piece).map_err(temporary)?;
        if cells.key() == Some(&position) {
            piece.truncate(before);
        } else if piece.len() >= PIECE_BYTES || cells.key().is_none() {
            give(&piece)?;
            piece.clear();
        }
    }
    Ok(())
}
