//! Reads by way of a secondary index: entries name rows, and each row is checked as it is read.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Admin, Rows, Table};
use crate::model::index::{self, IndexedColumn};
use crate::model::{Error, Escaped, Get, KeyRange, Query, Result, Row, Scan, ToBytes};
use crate::rpc::message::{AdminRequest, Response};
use crate::runtime;

/// Rows fetched at first, and at most, in one batch. The first is small in case they are large.
const FIRST_BATCH: usize = 128;
const LARGEST_BATCH: usize = 2048;
const BATCH_BYTES: usize = 4 << 20;
/// A lookup that meets this many stale entries has its part of the index cleaned.
const MANY_STALE: u64 = 32;

/// A read of the rows that have certain values in an indexed column.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Lookup {
    family: String,
    qualifier: Bytes,
    values: KeyRange,
    /// Holds the columns that are wanted.
    get: Get,
    limit: Option<u64>,
}

impl Lookup {
    /// The rows in which the newest version of the column has exactly this value, in order of key.
    pub fn value(family: &str, qualifier: impl ToBytes, value: impl ToBytes) -> Self {
        let start = Bytes::copy_from_slice(value.to_bytes().as_ref());
        Self::range(
            family,
            qualifier,
            KeyRange { end: Some(KeyRange::after(&start[..]).start), start },
        )
    }

    /// The rows in which it has a value of this range, in order of value and then of key. Values
    /// are compared as bytes, and for the order only by their first KiB.
    pub fn range(family: &str, qualifier: impl ToBytes, values: KeyRange) -> Self {
        let qualifier = Bytes::copy_from_slice(qualifier.to_bytes().as_ref());
        Self { family: family.into(), qualifier, values, get: Get::new(""), limit: None }
    }

    /// Reads a whole family. With no family or column named, everything is read.
    pub fn family(self, family: &str) -> Self {
        Self { get: self.get.family(family), ..self }
    }

    /// Reads one column.
    pub fn column(self, family: &str, qualifier: impl ToBytes) -> Self {
        Self { get: self.get.column(family, qualifier), ..self }
    }

    /// Stops after this many rows.
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }
}

impl Table {
    /// Reads rows by way of an index, and waits for one that is being built. It finds what a scan
    /// would. Only a row whose value changes during a lookup of a range may come twice, or not at
    /// all.
    pub fn lookup(&self, lookup: Lookup) -> Rows {
        let Lookup { family, qualifier, values, get, limit } = lookup;
        let is_indexed = |(it, column): (&str, Option<&[u8]>)| {
            it == family && column.is_none_or(|it| it == qualifier)
        };
        let is_extra = get.query.columns().next().is_some() && !get.query.columns().any(is_indexed);
        let query = if is_extra { get.column(&family, &qualifier[..]) } else { get }.query;
        let name = index::table_name(&self.name, &family, &qualifier);
        let keys = if values.is_empty() { KeyRange::empty() } else { index::keys_of(&values) };
        let scan = Scan::new()
            .within(keys.clone())
            .fetch_size(limit.unwrap_or(u64::MAX).clamp(128, 1 << 20) as u32);
        let looking = Looking {
            entries: self.connection.table(&name).on_behalf_of(self.origin).scan(scan),
            column: IndexedColumn { table: self.name.to_string(), family, qualifier },
            table: self.clone(),
            batch: FIRST_BATCH,
            rows_left: limit.unwrap_or(u64::MAX),
            stale: 0,
            keys,
            values,
            query,
            is_extra,
        };
        let batches = stream::try_unfold(looking, async |mut looking| {
            Ok::<_, Error>(
                looking.next_batch().await?.map(|rows| (stream::iter(rows).map(Ok), looking)),
            )
        });
        Rows::of(batches.try_flatten().boxed())
    }
}

struct Looking {
    table: Table,
    column: IndexedColumn,
    values: KeyRange,
    keys: KeyRange,
    entries: Rows,
    query: Query,
    /// Whether the indexed column is read only to be checked.
    is_extra: bool,
    batch: usize,
    rows_left: u64,
    stale: u64,
}

impl Looking {
    async fn next_batch(&mut self) -> Result<Option<Vec<Row>>> {
        let (mut prefixes, mut gets) = (Vec::new(), Vec::new());
        while (gets.len() as u64) < self.rows_left.min(self.batch as u64)
            && let Some(entry) = self.next_entry().await?
        {
            for (prefix, row) in entry.cells().filter_map(|cell| index::parse(entry.key(), &cell)) {
                prefixes.push(prefix.to_vec());
                gets.push(Get::new(row).with_query(self.query.clone()));
            }
        }
        if gets.is_empty() {
            self.ask_for_cleaning();
            return Ok(None);
        }
        let (IndexedColumn { family, qualifier, .. }, mut rows, mut bytes) =
            (&self.column, Vec::new(), 0);
        for (prefix, read) in prefixes.iter().zip(self.table.batch(gets).await) {
            let row = read?.into_row();
            bytes += row.as_ref().map_or(0, Row::size);
            let value = row.as_ref().and_then(|row| row.value(family, &qualifier[..]));
            let value = value.filter(|value| index::prefix(value) == *prefix);
            self.stale += u64::from(value.is_none());
            let is_wanted = value.is_some_and(|value| self.values.contains(value));
            match row.filter(|_| is_wanted && self.rows_left > 0) {
                Some(row) if self.is_extra => {
                    let others =
                        row.cells().filter(|it| it.family != family || it.qualifier != qualifier);
                    rows.push(Row::new(row.key(), others));
                }
                Some(row) => rows.push(row),
                None => continue,
            }
            self.rows_left -= 1;
        }
        self.batch = (prefixes.len() * BATCH_BYTES / bytes.max(1)).clamp(1, LARGEST_BATCH);
        Ok(Some(rows))
    }

    async fn next_entry(&mut self) -> Result<Option<Row>> {
        let IndexedColumn { table, family, qualifier } = &self.column;
        match self.entries.next_row().await {
            Err(Error::TableNotFound(_)) => {
                self.table.connection.admin().describe_table(table).await?;
                let (family, qualifier) =
                    (Escaped::brief(family.as_bytes()), Escaped::brief(qualifier));
                Err(Error::Invalid(format!("table '{table}' has no index on {family}:{qualifier}")))
            }
            Err(Error::TableDisabled(_)) => Err(Error::TableDisabled(table.clone())),
            entry => entry,
        }
    }

    fn ask_for_cleaning(&self) {
        if self.stale >= MANY_STALE && self.rows_left > 0 {
            let request = AdminRequest::CleanIndex {
                column: self.column.clone(),
                keys: Some(self.keys.clone()),
            };
            let admin = self.table.connection.admin();
            // The lookup does not depend on the cleaning, so it does not wait.
            runtime::spawn(async move { admin.run(request).await });
        }
    }
}

fn column(table: &str, family: &str, qualifier: impl ToBytes) -> IndexedColumn {
    let qualifier = Bytes::copy_from_slice(qualifier.to_bytes().as_ref());
    IndexedColumn { table: table.into(), family: family.into(), qualifier }
}

impl Admin {
    /// Gives a column an index for [`Table::lookup`], while the table is in use, and returns when
    /// the rows that it has are in it. No timeout applies.
    pub async fn create_index(
        &self,
        table: &str,
        family: &str,
        qualifier: impl ToBytes,
    ) -> Result<()> {
        self.run(AdminRequest::CreateIndex(column(table, family, qualifier))).await
    }

    /// Removes the index of a column.
    pub async fn drop_index(
        &self,
        table: &str,
        family: &str,
        qualifier: impl ToBytes,
    ) -> Result<()> {
        self.run(AdminRequest::DropIndex(column(table, family, qualifier))).await
    }

    /// Removes the entries of an index that no longer hold, as the master does from time to time,
    /// and gives their number. No timeout applies.
    pub async fn clean_index(
        &self,
        table: &str,
        family: &str,
        qualifier: impl ToBytes,
    ) -> Result<u64> {
        match self
            .call(AdminRequest::CleanIndex { column: column(table, family, qualifier), keys: None })
            .await?
        {
            Response::Changed(count) => Ok(count),
            _ => Err(crate::rpc::unexpected_response()),
        }
    }
}
