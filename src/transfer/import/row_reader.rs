//! The interface between the formats that are read and the two ways of loading.

use anyhow::Result;

use crate::Put;

/// Reads the rows of a source in one format.
pub trait RowReader {
    /// Returns `None` at the end of the source. An error names the line on which it occurred.
    fn next_row(&mut self) -> Result<Option<SourceRow>>;

    /// What the user should know about how the file was read.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

pub struct SourceRow {
    pub line: u64,
    pub put: Put,
    pub cells: usize,
    /// Whether this continues the previous row, which is too wide for one put.
    pub continues: bool,
}
