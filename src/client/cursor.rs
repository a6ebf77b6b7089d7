//! Where a scan has got to, and the joining of a wide row that the server has cut into pieces.

use bytes::Bytes;

use crate::model::packed::Packed;
use crate::model::{Error, Escaped, KeyRange, Result, Row};
use crate::rpc::message::{Next, PieceId, Rest};

pub struct ScanCursor {
    /// What is left of the scan. It starts with the cut row, if there is one.
    pub rest: Rest,
    /// The piece of the cut row to ask for next.
    pub piece: Option<PieceId>,
    cut_row: Option<CutRow>,
}

struct CutRow {
    key: Bytes,
    /// The cells that have arrived and have not been handed over.
    cells: Vec<u8>,
}

impl ScanCursor {
    pub fn new(range: KeyRange) -> Self {
        Self { rest: Rest { range, progress: Vec::new() }, piece: None, cut_row: None }
    }

    /// The size of the pieces that are held back until their row is whole.
    #[cfg(feature = "server")]
    pub fn joined_bytes(&self) -> usize {
        self.cut_row.as_ref().map_or(0, |row| row.cells.len())
    }

    /// Moves past a page, and gives those of its rows that can be handed over. The pieces of a cut
    /// row are held back and joined, unless rows may come `in_pieces`.
    pub fn advance(&mut self, mut rows: Vec<Row>, next: Next, in_pieces: bool) -> Result<Vec<Row>> {
        // Only the first row of a page can end a cut row, and only the last can be cut.
        if let Some(first) = rows.first_mut().filter(|row| !row.partial)
            && let Some(mut cut) = self.cut_row.take().filter(|cut| !cut.cells.is_empty())
        {
            cut.cells.extend_from_slice(first.cells.as_bytes());
            first.cells = Packed::from_written(cut.cells);
        }
        if let Some(last) = rows.last().filter(|row| row.partial) {
            let new = || CutRow { key: last.key.clone(), cells: Vec::new() };
            let cut = self.cut_row.get_or_insert_with(new);
            if !in_pieces {
                cut.cells.extend_from_slice(last.cells.as_bytes());
                rows.pop();
            }
        }

        self.piece = None;
        match next {
            Next::Piece(piece, rest) => (self.piece, self.rest) = (Some(piece), rest),
            Next::Rows(rest) => self.rest = rest,
            // Pieces that have been handed over cannot be taken back.
            Next::RestartRow => {
                if let Some(cut) = self.cut_row.take().filter(|_| in_pieces) {
                    return Err(Error::RowInterrupted(Escaped(&cut.key).to_string()));
                }
            }
        }
        Ok(rows)
    }
}
