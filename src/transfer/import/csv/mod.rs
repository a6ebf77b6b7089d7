//! Reads CSV, TSV and other delimited text, with or without a header.

mod header;
mod occurrences;
mod records;
mod with_header;
mod without_header;

use std::io::{BufReader, Chain, Cursor, Read};

use self::records::Dialect;
pub use self::with_header::RowsWithHeader;
pub use self::without_header::RowsWithoutHeader;

/// The separators that are detected, the commonest first.
const SEPARATORS: [u8; 4] = *b",\t;|";
/// The header and the separator are looked for in this many bytes at the start of the file.
const SEARCHED_BYTES: usize = 1 << 20;

pub struct CsvOptions {
    /// `None` detects the separator.
    pub separator: Option<u8>,
    /// Whether quotes are plain text.
    pub no_quotes: bool,
    /// The number of the header's line. In a file without a header, that of the last line to skip.
    pub header_line: Option<u64>,
}

impl CsvOptions {
    pub(super) fn is_default(&self) -> bool {
        self.separator.is_none() && !self.no_quotes && self.header_line.is_none()
    }

    /// The dialects that the file may have, the commonest first.
    fn dialects(&self) -> Vec<Dialect> {
        let separators = self.separator.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
        let dialect = |&separator: &u8| Dialect {
            separator,
            quotes: !self.no_quotes,
            padded: separator != b' ',
        };
        separators.iter().map(dialect).collect()
    }
}

type BufferedText = BufReader<Chain<Cursor<Vec<u8>>, Box<dyn Read>>>;

/// Reads on from an offset in `start`, the bytes that were searched, and then from the rest.
fn resume_at(offset: usize, start: Vec<u8>, rest: Box<dyn Read>) -> BufferedText {
    let mut start = Cursor::new(start);
    start.set_position(offset as u64);
    BufReader::with_capacity(64 << 10, start.chain(rest))
}
