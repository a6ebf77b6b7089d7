//! Filters that a coprocessor supplies.

use crate::model::{Cell, Result};

/// The code behind a [`Filter::Custom`](crate::Filter::Custom).
pub trait CustomFilter: Send + Sync {
    /// Makes the state for one get, or for one page of a scan.
    fn start(&self, argument: &[u8]) -> Result<Box<dyn Judge>>;
}

/// Decides which rows and cells of one read pass. It may be asked twice about the same key or cell,
/// and must give the same answer. It runs on a thread that may block.
pub trait Judge: Send {
    /// Whether any cell of the row with this key can pass.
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
