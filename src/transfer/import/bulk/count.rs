//! How many rows and cells of the source a sorted record stands for.
//!
//! Each record's payload ends with its own count, so that the summary can count what was loaded
//! without decoding any cell.

use std::ops::AddAssign;

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub rows: u64,
    pub cells: u64,
}

impl Count {
    /// A record that continues a wide row counts as no row.
    pub fn encode(cells: usize, continues: bool) -> [u8; 4] {
        ((cells as u32) << 1 | u32::from(!continues)).to_ne_bytes()
    }

    /// Removes the count from the end of a payload.
    pub fn take(payload: &mut Vec<u8>) -> Self {
        let both = u32::from_ne_bytes(*payload.last_chunk().expect("a record ends with its count"));
        payload.truncate(payload.len() - 4);
        Self { rows: (both & 1).into(), cells: (both >> 1).into() }
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        (self.rows, self.cells) = (self.rows + other.rows, self.cells + other.cells);
    }
}
