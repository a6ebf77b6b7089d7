//! Reading: from the entries of single sources up to the cells that a query asks for.
//!
//! A family of a region is a stack of *sources*: memstores, then files, newest first. Each is
//! sorted, so a read merges them as it goes, in layers:
//!
//! | Layer | Job |
//! |---|---|
//! | `SourceCursor` | Steps through the entries that one source has for one row |
//! | [`Merge`] | Merges a family's sources within a row, and applies their tombstones |
//! | [`RowMerge`] | Finds the next row among the sources of all selected families |
//! | [`Reader`] | Applies `VERSIONS`, `TTL` and the query's columns, time range and count of versions |
//! | [`FilteredReader`] | Applies the query's filter |
//!
//! Flushes and compactions use the same [`RowMerge`] and [`Merge`], so they agree with reads.
//!
//! # Invariants
//!
//! 1. A tombstone hides only what is in older sources.
//! 2. Of two entries with the same column and timestamp, the one in the newer source counts.
//! 3. A family's `VERSIONS` are counted before the time range and the filter are applied. Otherwise
//!    a version that has been evicted, but not yet compacted away, could show.
//! 4. A row is taken from each memstore once, for all families, so a read sees a mutation whole.
//!
//! # Example
//!
//! One column of a family that keeps two versions:
//!
//! ```text
//! memstore:    put at 3
//! newer file:  put at 9, tombstone for the column up to 6
//! older file:  put at 8, put at 5
//! ```
//!
//! The tombstone hides the put at 5, but not the put at 3, which was written after it. The merge
//! gives 9, 8 and 3, and the reader shows 9 and 8. A query for times before 5 finds nothing, since
//! the put at 3 is the third version.
//!
//! Most rows hold only puts, and `fast_path.rs` copies those without the general merge.

mod access;
mod fast_path;
mod filtered;
pub mod key_sample;
mod merge;
pub mod midpoint;
mod reader;
mod retention;
mod rows;
mod source_cursor;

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
    /// The memstores, newest first.
    pub memstores: Vec<Arc<Memstore>>,
    /// The store files of each family of the table, newest first.
    pub files: Vec<Vec<Arc<StoreFile>>>,
    pub filters: Option<Arc<dyn CustomFilters>>,
}
