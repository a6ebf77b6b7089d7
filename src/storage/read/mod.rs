//! Reading: from the entries of single sources up to the cells that a query asks for.

mod access;
mod filtered;
pub mod key_sample;
mod lane;
mod merge;
pub mod midpoint;
mod plain;
mod reader;
mod retention;
mod rows;

use std::sync::Arc;

pub use access::{Access, Halt, Step};
pub use filtered::FilteredReader;
pub use merge::Merge;
pub use reader::{Reader, Selection};
pub use retention::Retention;
pub use rows::RowMerge;

use super::file::StoreFile;
use super::memstore::Memstore;
use crate::filter::CustomFilters;
use crate::model::spec::RegionSpec;

/// Everything needed to read a region. Only the first memstore still changes.
#[derive(Clone)]
pub struct View {
    pub region: RegionSpec,
    /// Newest first.
    pub memstores: Vec<Arc<Memstore>>,
    /// For each family of the table, newest first.
    pub files: Vec<Vec<Arc<StoreFile>>>,
    pub filters: Option<Arc<dyn CustomFilters>>,
}
