//! Sizes past which a request is refused.

use std::time::Duration;

use super::{Error, Result, Timestamp};

/// Bytes in a row key.
pub const MAX_ROW_KEY: usize = 64 << 10;
/// Bytes in a column qualifier.
pub const MAX_QUALIFIER: usize = 64 << 10;
/// Bytes in the families and columns that one get or scan names.
pub const MAX_COLUMN_LIST: usize = 4 << 20;
/// Bytes in a filter.
pub const MAX_FILTER: usize = 2 << 20;
/// Levels of filters within filters.
pub const MAX_FILTER_DEPTH: usize = 100;
/// Filters within one filter, itself included.
pub const MAX_FILTER_NODES: usize = 10_000;
/// Bytes in the regular expressions of one filter.
pub const MAX_REGEX: usize = 16 << 10;
/// Regular expressions in one filter.
pub const MAX_REGEXES: usize = 64;
/// Custom filters in one filter.
pub const MAX_CUSTOM_FILTERS: usize = 4;
/// Bytes in the name of a namespace, a table within it, or a family.
pub const MAX_NAME: usize = 127;
/// Families in a table.
pub const MAX_FAMILIES: usize = 256;
/// Changes in one alteration of a table.
pub const MAX_TABLE_CHANGES: usize = 4 * MAX_FAMILIES;
/// Properties of a namespace.
pub const MAX_PROPERTIES: usize = 256;
/// Bytes in the properties of a namespace.
pub const MAX_PROPERTY_BYTES: usize = 64 << 10;
/// The longest lease of a row lock.
pub const MAX_LEASE: Duration = Duration::from_secs(3600);
/// Regions that a table is created with.
pub const MAX_INITIAL_REGIONS: usize = 10_000;
/// The least `MAX_FILESIZE`.
pub const MIN_REGION_SIZE: u64 = 64 << 10;
/// The least `MEMSTORE_FLUSHSIZE`.
pub const MIN_FLUSH_SIZE: u64 = 4 << 10;
/// Coprocessors of a table. The same limit applies to its indexes.
pub const MAX_COPROCESSORS: usize = 16;
/// Bytes in a WebAssembly module.
pub const MAX_MODULE: usize = 16 << 20;
/// Bytes in the argument of an endpoint, and in each part of its answer.
pub const MAX_ARGUMENT: usize = 16 << 20;
/// Bytes in a row that a coprocessor is shown.
pub const MAX_WHOLE_ROW: usize = 48 << 20;
/// Bytes in the qualifier of an indexed column.
pub const MAX_INDEXED_QUALIFIER: usize = 256;
/// Levels of coprocessors whose requests run further coprocessors.
pub const MAX_NESTING: u8 = 4;
/// Regions in one merge.
pub const MAX_MERGED_REGIONS: usize = 16;
/// Servers or namespaces that one call puts in a server group.
pub const MAX_GROUP_CHANGES: usize = 1024;
/// Bytes in one request or response.
pub const MAX_FRAME: usize = 64 << 20;
/// Bytes in one action, which leaves room in a frame for what surrounds it.
pub const MAX_ACTION: usize = MAX_FRAME - (256 << 10);
/// Actions in one request. The client cuts larger batches to fit.
pub const MAX_ACTIONS: usize = 10_000;
/// The greatest timestamp. HBase reserves the next one to mean "now".
pub const MAX_TIMESTAMP: Timestamp = i64::MAX as u64 - 1;

pub(crate) fn check_size(what: &str, size: usize, limit: usize) -> Result<()> {
    if size > limit {
        return Err(Error::TooLarge { what: what.into(), size: size as u64, limit: limit as u64 });
    }
    Ok(())
}

pub(crate) fn check_row_key(key: &[u8]) -> Result<()> {
    if key.is_empty() {
        return Err(Error::Invalid("a row key cannot be empty".into()));
    }
    check_size("the row key", key.len(), MAX_ROW_KEY)
}

pub(crate) fn check_lease(lease: Duration) -> Result<Duration> {
    if !(Duration::from_millis(1)..=MAX_LEASE).contains(&lease) {
        let most = MAX_LEASE.as_secs();
        return Err(Error::Invalid(format!("the lease of a lock must be from 1 ms to {most} s")));
    }
    Ok(lease)
}

/// Backups and restores send files in parts of this size.
#[doc(hidden)]
pub const FILE_PART: usize = 4 << 20;

/// A get reads a row that is larger than this in pieces.
#[doc(hidden)]
pub const WIDE_ROW: usize = 2 << 20;
