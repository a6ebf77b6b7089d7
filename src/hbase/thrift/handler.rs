//! Runs the calls of one connection, through the Rust client.

use std::sync::Arc;

use super::calls::{Batches, Call};
use super::decode::{Protocol, Value};
use super::replies::{List, Reply};
use super::scanners::Scanners;
use crate::model::{Error, Get, Query, Result, Row};
use crate::rpc::request_memory::LONGEST_WAIT;
use crate::runtime::memory::Pool;
use crate::runtime::time::timeout;
use crate::{Connection, Table};

/// A response may grow to this size however short memory is.
const SMALL_RESPONSE: usize = 1 << 20;
/// `mutateRows` writes its rows in parts of about this much memory.
const PART: usize = 4 << 20;
/// Memory that a mutation takes beyond its bytes.
const MUTATION_OVERHEAD: usize = 512;

pub struct Handler {
    connection: Connection,
    /// Memory for the mutations that are being written.
    requests: Arc<Pool>,
    results: Arc<Pool>,
    pub scanners: Scanners,
}

impl Handler {
    pub fn new(connection: Connection, requests: Arc<Pool>, results: Arc<Pool>) -> Self {
        Self { connection, scanners: Scanners::new(results.clone()), requests, results }
    }

    pub async fn run(&mut self, call: Call<'_>, protocol: Protocol) -> Result<Reply> {
        let (connection, admin) = (&self.connection, self.connection.admin());
        let mut list = List::new(protocol, self.results.charge(0));
        let done = |()| Reply::Done;
        match call {
            Call::TableNames => admin.list_tables().await.map(Reply::Tables),
            Call::Families(table) => {
                Ok(Reply::Families(admin.describe_table(table).await?.schema.families))
            }
            Call::Regions(table) => {
                let regions = match admin.list_regions(table).await {
                    Err(Error::TableNotFound(_)) => Vec::new(),
                    listed => listed?,
                };
                Ok(Reply::Regions { table: connection.table(table).name().into(), regions })
            }
            Call::Create(schema) => admin.create_table(schema).await.map(done),
            Call::Drop(table) => admin.drop_table(table).await.map(done),
            Call::Enable(table) => admin.enable_table(table).await.map(done),
            Call::Disable(table) => admin.disable_table(table).await.map(done),
            Call::IsEnabled(table) => admin.is_table_enabled(table).await.map(Reply::Bool),
            Call::Compact { table, major: false } => admin.compact(table).await.map(done),
            Call::Compact { table, major: true } => admin.major_compact(table).await.map(done),
            Call::Row(table, get) => {
                if let Some(row) = connection.table(table).get(get).await? {
                    list.push_row(&row, false)?;
                }
                Ok(Reply::List(list))
            }
            Call::Rows { table, keys, query } => {
                self.read(&connection.table(table), keys, query, &mut list).await?;
                Ok(Reply::List(list))
            }
            Call::Versions(table, get) => {
                let row = connection.table(table).get(get).await?;
                row.iter().flat_map(Row::cells).try_for_each(|cell| list.push_cell(cell))?;
                Ok(Reply::List(list))
            }
            Call::Mutate(table, batches) => {
                self.write(&connection.table(table), batches).await.map(done)
            }
            Call::Increment(table, increment) => {
                let row = connection.table(table).increment(increment).await?;
                let lost = || Error::OutcomeUnknown("the increment returned no value".into());
                row.cells().next().ok_or_else(lost)?.get().map(Reply::Counter)
            }
            Call::OpenScanner { table, scan, sorted } => {
                self.scanners.open(&connection.table(table), *scan, sorted).map(Reply::Scanner)
            }
            Call::Fetch { scanner, rows } => {
                self.scanners.fetch(scanner, rows, &mut list).await?;
                Ok(Reply::List(list))
            }
            Call::CloseScanner(scanner) => self.scanners.close(scanner).map(done),
        }
    }

    async fn read(
        &self,
        table: &Table,
        keys: Value<'_>,
        query: Query,
        list: &mut List,
    ) -> Result<()> {
        let gets = keys.items()?.map(|key| Ok(Get::new(key?.bytes()?).with_query(query.clone())));
        let mut rows = table.rows_of(gets);
        while let Some(read) = rows.next().await? {
            if let Some(row) = read.into_row() {
                if list.size() > SMALL_RESPONSE {
                    timeout(LONGEST_WAIT, self.results.room(list.size()))
                        .await
                        .map_err(|_| Error::Busy("too many responses are unread".into()))?;
                }
                list.push_row(&row, false)?;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn write(&self, table: &Table, batches: Batches<'_>) -> Result<()> {
        let mut mutations = batches.mutations()?;
        loop {
            let (mut part, mut size) = (Vec::new(), 0);
            while size < PART
                && let Some(mutation) = mutations.next().transpose()?
            {
                size += 2 * mutation.size() + MUTATION_OVERHEAD;
                part.push(mutation);
            }
            if part.is_empty() {
                return Ok(());
            }
            let _charge = self.requests.charge(size);
            table.batch(part).await.into_iter().try_for_each(|result| result.map(drop))?;
        }
    }
}
