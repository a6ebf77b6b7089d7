//! Maintains a secondary index: it adds entries for new writes, backfills those of existing rows,
//! and deletes stale ones.
//!
//! Every version that is kept has an entry, since deleting a newer one can make it visible. An
//! entry's value is random, and new each time that it is written. So the cleaner can delete just
//! the entry that it saw, and not one that a later write has put in its place.

use futures::{StreamExt, TryStreamExt, stream};

use crate::client::{Connection, Table};
use crate::model::index::{self, FAMILY};
use crate::model::spec::{Index, TableSpec};
use crate::model::{
    Cell, Condition, Delete, EditKind, Get, KeyRange, Mutation, Put, Result, Row, Scan,
};
use crate::rpc::message::Origin;
use crate::runtime::random;

const BATCH_ENTRIES: usize = 2000;
const BATCH_BYTES: usize = 1 << 20;
/// A backfill has this many batches under way at once.
const OVERLAP: usize = 4;

#[derive(Clone)]
pub struct Indexer {
    data: Table,
    entries: Table,
    family: String,
    qualifier: bytes::Bytes,
}

fn entry(value: &[u8], row: &[u8]) -> Put {
    let (key, qualifier) = index::entry_key(value, row);
    Put::new(key).cell(FAMILY, qualifier, random::rng().u64(..))
}

impl Indexer {
    /// The indexer refers to the table and its index by id, in case other tables take their names.
    pub fn new([data, entries]: [&Connection; 2], table: &TableSpec, index: &Index) -> Self {
        let pinned = |connection: &Connection, name, id| {
            connection.table(name).on_behalf_of(Origin::Index).pinned_to(id)
        };
        Self {
            data: pinned(data, &table.name, table.id),
            entries: pinned(entries, &table.index_table(index), index.table),
            family: index.family.clone(),
            qualifier: index.qualifier.clone(),
        }
    }

    /// Writes the entries for these mutations, which must not be logged until the entries are
    /// durable.
    pub async fn prepare(&self, effects: impl Iterator<Item = &Mutation>) -> Result<()> {
        let mut entries = Vec::new();
        for effect in effects {
            let puts = effect.edits().filter(|edit| edit.kind == EditKind::Put);
            let indexed =
                puts.filter(|it| it.family == self.family && it.qualifier == self.qualifier);
            entries.extend(indexed.map(|edit| entry(edit.value, effect.row())));
        }
        self.write(entries).await
    }

    async fn write(&self, writes: Vec<impl Into<Mutation>>) -> Result<()> {
        let writes: Vec<Mutation> = writes.into_iter().map(Into::into).collect();
        self.entries.batch(writes).await.into_iter().try_for_each(|result| result.map(drop))
    }

    /// Gives entries to the rows that were written before their regions knew of the index.
    pub async fn backfill(&self) -> Result<()> {
        let scan = Scan::new().column(&self.family, &self.qualifier[..]).all_versions();
        let entries =
            |row: &Row| row.cells().map(|it| entry(it.value, row.key())).collect::<Vec<_>>();
        let batches = batches(self.data.scan(scan.pieces(BATCH_ENTRIES)));
        let writing = batches.map_ok(|rows| self.write(rows.iter().flat_map(entries).collect()));
        writing.try_buffer_unordered(OVERLAP).try_collect().await
    }

    /// Deletes the entries in this range that match no version of their row, and counts them.
    ///
    /// A get of [`Origin::Index`] waits for the row's writes under way. So the write that made a
    /// scanned entry is either visible by then or has failed, and a later write makes a new entry.
    pub async fn clean(&self, keys: KeyRange) -> Result<u64> {
        let (mut batches, mut deleted) = (batches(self.entries.scan(Scan::new().within(keys))), 0);
        while let Some(seen) = batches.try_next().await? {
            let cells =
                seen.iter().flat_map(|entry| entry.cells().map(move |cell| (entry.key(), cell)));
            let parsed =
                cells.filter_map(|(key, cell)| Some((key, cell, index::parse(key, &cell)?)));
            let entries: Vec<_> = parsed.collect();
            let get =
                |row: &[u8]| Get::new(row).column(&self.family, &self.qualifier[..]).all_versions();
            let gets: Vec<_> = entries.iter().map(|(.., (_, row))| get(row)).collect();

            let mut deletes = Vec::new();
            for ((key, Cell { qualifier, value, .. }, (prefix, _)), row) in
                entries.iter().zip(self.data.batch(gets).await)
            {
                let row = row?.into_row();
                if !row.iter().flat_map(Row::cells).any(|it| index::prefix(it.value) == *prefix) {
                    let delete = Mutation::from(Delete::new(*key).column(FAMILY, *qualifier));
                    deletes.push(delete.when(Condition::equals(FAMILY, *qualifier, *value)));
                }
            }
            deleted += deletes.len() as u64;
            self.write(deletes).await?;
        }
        Ok(deleted)
    }
}

fn batches(rows: crate::client::Rows) -> stream::BoxStream<'static, Result<Vec<Row>>> {
    let next = async |mut rows: crate::client::Rows| {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_ENTRIES
            && bytes < BATCH_BYTES
            && let Some(row) = rows.next_row().await?
        {
            bytes += row.size();
            batch.push(row);
        }
        Ok((!batch.is_empty()).then_some((batch, rows)))
    };
    stream::try_unfold(rows, next).boxed()
}
