//! Filters that a coprocessor supplies.

use crate::model::{Cell, Result};

/// What [`Filter::Custom`](crate::Filter::Custom) runs.
pub trait CustomFilter: Send + Sync {
    /// Starts on one get, or one page of a scan.
    fn start(&self, argument: &[u8]) -> Result<Box<dyn Judge>>;
}

/// Judges the rows of one read. It may be asked twice about the same thing, and must give the same
/// answer. It runs on a thread where it may take its time.
pub trait Judge: Send {
    /// Whether any of a row can pass.
    fn passes_key(&mut self, _key: &[u8]) -> Result<bool> {
        Ok(true)
    }

    /// Whether a cell of the row last asked about passes.
    fn passes_cell(&mut self, _cell: &Cell<'_>) -> Result<bool> {
        Ok(true)
    }
}

/// The custom filters of a table.
#[doc(hidden)]
pub trait CustomFilters: Send + Sync {
    fn start(&self, name: &str, argument: &[u8]) -> Result<Box<dyn Judge>>;
}

#[cfg(feature = "server")]
pub(crate) fn no_such(kind: &str, name: &str) -> crate::Error {
    let name = crate::Escaped::brief(name.as_bytes());
    crate::Error::Invalid(format!("the table has no {kind} named '{name}'"))
}
