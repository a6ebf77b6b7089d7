//! Cells as they travel: in a block after the message, or within it for a client that has no codec.

use bytes::Bytes;

use super::proto::{self, RowResult};
use crate::model::packed::Item;
use crate::model::{Error, Escaped, Result, Row, Timestamp, limits};

pub const PUT: u8 = 4;
const MOST_ROW_BYTES: usize = 128 << 20;
/// A row up to this size cannot reach `MOST_ROW_BYTES`, although each cell repeats its key.
const SMALL_ROW: usize = 64 << 10;
/// Java reads the length of a key as a signed 16-bit number.
const MOST_ROW_KEY: usize = i16::MAX as usize;
/// The lengths of the row key and the family, the timestamp and the kind.
const KEY_OVERHEAD: usize = 12;
/// The three lengths before a cell: its own, that of its key and that of its value.
const LENGTHS: usize = 12;

pub struct KeyValue<'a> {
    pub row: &'a [u8],
    pub family: &'a [u8],
    pub qualifier: &'a [u8],
    pub timestamp: Timestamp,
    pub kind: u8,
    pub value: &'a [u8],
}

fn take_length(input: &mut &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(*input.split_off(..4)?.first_chunk()?) as usize)
}

fn malformed() -> Error {
    Error::Invalid("the cell block is malformed".into())
}

impl<'a> KeyValue<'a> {
    pub fn take(input: &mut &'a [u8]) -> Result<Self> {
        let mut take = || {
            let length = take_length(input)?;
            let mut cell = input.split_off(..length)?;
            let (key_length, value_length) = (take_length(&mut cell)?, take_length(&mut cell)?);
            let mut key = cell.split_off(..key_length)?;
            let row_length = u16::from_be_bytes(*key.split_off(..2)?.first_chunk()?);
            let row = key.split_off(..usize::from(row_length))?;
            let family_length = *key.split_off_first()?;
            let family = key.split_off(..usize::from(family_length))?;
            let kind = *key.split_off_last()?;
            let (qualifier, timestamp) = key.split_last_chunk()?;
            let timestamp = u64::from_be_bytes(*timestamp);
            let value = Some(cell).filter(|value| value.len() == value_length)?;
            Some(Self { row, family, qualifier, timestamp, kind, value })
        };
        take().ok_or_else(malformed)
    }
}

/// Cuts the first `count` cells off a block.
pub fn take_cells(block: &mut Bytes, count: u64) -> Result<Bytes> {
    let mut rest = &block[..];
    for _ in 0..count {
        take_length(&mut rest).and_then(|length| rest.split_off(..length)).ok_or_else(malformed)?;
    }
    let length = block.len() - rest.len();
    Ok(block.split_to(length))
}

/// The cells of one response.
pub struct ResponseCells {
    /// `None` if the cells go within the message.
    pub block: Option<Vec<u8>>,
}

impl ResponseCells {
    /// Cells take about half as much again in a block, where each repeats its key.
    pub fn make_room_for(&mut self, row_bytes: usize) {
        self.block.iter_mut().for_each(|block| block.reserve(row_bytes + row_bytes / 2));
    }

    pub fn add(&mut self, row: Option<&Row>) -> Result<RowResult> {
        let Some(row) = row else { return Ok(RowResult::default()) };
        if row.key.len() > MOST_ROW_KEY {
            let key = Escaped::brief(&row.key);
            return Err(Error::Invalid(format!("the key of row '{key}' is too long for HBase")));
        }
        if row.size() > SMALL_ROW {
            limits::check_size("the row, with its key in each cell,", size(row), MOST_ROW_BYTES)?;
        }
        self.make_room_for(row.size());
        let Some(block) = &mut self.block else { return Ok(inline(row)) };
        let mut count = 0;
        for cell in row.cells() {
            let key = row.key.len() + cell.family.len() + cell.qualifier.len() + KEY_OVERHEAD;
            let mut head = [0; LENGTHS + 2];
            let lengths = [8 + key + cell.value.len(), key, cell.value.len()];
            head[..LENGTHS]
                .copy_from_slice(lengths.map(|it| (it as u32).to_be_bytes()).as_flattened());
            head[LENGTHS..].copy_from_slice(&(row.key.len() as u16).to_be_bytes());
            block.extend_from_slice(&head);
            block.extend_from_slice(&row.key);
            block.push(cell.family.len() as u8);
            block.extend_from_slice(cell.family.as_bytes());
            block.extend_from_slice(cell.qualifier);
            let mut stamp = [PUT; 9];
            stamp[..8].copy_from_slice(&cell.timestamp.to_be_bytes());
            block.extend_from_slice(&stamp);
            block.extend_from_slice(cell.value);
            count += 1;
        }
        Ok(RowResult { cells_in_block: Some(count), ..RowResult::default() })
    }
}

/// What a row takes in a response, where each cell repeats its key.
pub fn size(row: &Row) -> usize {
    row.cells.iter().map(|cell| size_of_cell(&row.key, &cell)).sum()
}

#[inline]
pub fn size_of_cell(row: &[u8], cell: &Item<'_>) -> usize {
    LENGTHS + KEY_OVERHEAD + row.len() + cell.family.len() + cell.qualifier.len() + cell.value.len()
}

fn inline(row: &Row) -> RowResult {
    let part = |bytes| row.cells.as_bytes().slice_ref(bytes);
    let cells = row.cells().map(|cell| proto::Cell {
        row: row.key.clone(),
        family: part(cell.family.as_bytes()),
        qualifier: part(cell.qualifier),
        timestamp: cell.timestamp,
        kind: PUT.into(),
        value: part(cell.value),
    });
    RowResult { cells: cells.collect(), ..RowResult::default() }
}
