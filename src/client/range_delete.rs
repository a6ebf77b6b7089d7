//! Deleting many rows: a scan for their keys, and a batch of deletes for each part of it.

use super::Table;
use crate::model::{Delete, Error, KeyRange, Result, Scan, ToBytes};

/// A batch is sent at whichever of these it reaches first.
const BATCH_ROWS: usize = 2000;
const BATCH_BYTES: usize = 1 << 20;

impl Table {
    /// Removes the rows whose keys begin with these bytes, as [`Table::delete_rows`] does. An
    /// empty prefix is refused, as more likely a slip than a wish to remove everything.
    pub async fn delete_prefix(&self, prefix: impl ToBytes) -> Result<u64> {
        let range = KeyRange::prefix(prefix);
        if range.start.is_empty() {
            return Err(Error::Invalid(
                "the prefix is empty; to remove every row, truncate".into(),
            ));
        }
        self.delete_range(range).await
    }

    /// Removes the rows in a range, as [`Table::delete_rows`] does.
    pub async fn delete_range(&self, range: KeyRange) -> Result<u64> {
        // A scan would take an empty end for no end.
        if range.is_empty() {
            return Ok(0);
        }
        let scan = Scan::new().start(range.start).stop(range.end.unwrap_or_default());
        self.delete_rows(scan, |key| Delete::row(key)).await
    }

    /// Applies a delete to each row that a scan finds, and gives their number.
    ///
    /// Each delete is atomic and the whole is not: a row written meanwhile may stay, and after an
    /// error some rows may be gone. Calling it again finishes the work.
    pub async fn delete_rows(&self, scan: Scan, delete: impl Fn(&[u8]) -> Delete) -> Result<u64> {
        let mut rows = self.scan(scan.keys_only());
        let mut deleted = 0;
        loop {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(row) = rows.next_row().await?
            {
                bytes += row.key().len();
                batch.push(delete(row.key()));
            }
            if batch.is_empty() {
                return Ok(deleted);
            }
            for result in self.batch(batch).await {
                result?;
                deleted += 1;
            }
        }
    }
}
