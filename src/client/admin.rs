use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Connection;
use super::connection::{random_id, unexpected_response};
use super::retry::{Doubt, Retry};
use crate::model::limits::MAX_INITIAL_REGIONS;
use crate::model::{Error, Result, TableSchema, ToBytes};
use crate::rpc::message::{AdminRequest, Request, Response, Status, TableInfo};

/// Creates and manages tables. Each call returns when its work is done.
#[derive(Clone, Debug)]
pub struct Admin {
    pub(super) connection: Connection,
}

impl Admin {
    /// Creates a table of one region.
    pub async fn create_table(&self, schema: TableSchema) -> Result<()> {
        self.create_split_table(schema, &[] as &[Bytes]).await
    }

    /// Creates a table in which a region begins at each of these keys.
    pub async fn create_split_table(
        &self,
        schema: TableSchema,
        split_keys: &[impl ToBytes],
    ) -> Result<()> {
        schema.validate()?;
        if split_keys.len() >= MAX_INITIAL_REGIONS {
            let limit = format!("a table starts with at most {MAX_INITIAL_REGIONS} regions");
            return Err(Error::Invalid(limit));
        }
        let split_keys =
            split_keys.iter().map(|key| Bytes::copy_from_slice(key.to_bytes().as_ref())).collect();
        self.run(AdminRequest::Create { schema, split_keys }).await
    }

    /// Whether a table has this name.
    pub async fn table_exists(&self, table: &str) -> Result<bool> {
        match self.describe_table(table).await {
            Err(Error::TableNotFound(_)) => Ok(false),
            described => described.map(|_| true),
        }
    }

    /// A table's schema, state and split keys.
    pub async fn describe_table(&self, table: &str) -> Result<TableInfo> {
        self.tables(AdminRequest::Describe(table.into()))
            .await?
            .pop()
            .ok_or_else(unexpected_response)
    }

    /// Every table, in order of name.
    pub async fn list_tables(&self) -> Result<Vec<TableInfo>> {
        self.tables(AdminRequest::List).await
    }

    /// Takes a table out of service and keeps its data.
    pub async fn disable_table(&self, table: &str) -> Result<()> {
        self.run(AdminRequest::Disable(table.into())).await
    }

    /// Puts a disabled table back in service.
    pub async fn enable_table(&self, table: &str) -> Result<()> {
        self.run(AdminRequest::Enable(table.into())).await
    }

    /// Removes a disabled table and its data.
    pub async fn drop_table(&self, table: &str) -> Result<()> {
        self.run(AdminRequest::Drop(table.into())).await
    }

    /// Writes what a table holds in memory to store files.
    pub async fn flush(&self, table: &str) -> Result<()> {
        self.run(AdminRequest::Flush(table.into())).await
    }

    /// Merges a table's smaller store files. No timeout applies.
    pub async fn compact(&self, table: &str) -> Result<()> {
        self.run(AdminRequest::Compact { table: table.into(), major: false }).await
    }

    /// Rewrites each family's store files as one, without deleted or expired data. No timeout
    /// applies.
    pub async fn major_compact(&self, table: &str) -> Result<()> {
        self.run(AdminRequest::Compact { table: table.into(), major: true }).await
    }

    /// Counts and sizes of the whole database.
    pub async fn status(&self) -> Result<Status> {
        match self.call(AdminRequest::Status).await? {
            Response::Status(status) => Ok(status),
            _ => Err(unexpected_response()),
        }
    }

    async fn tables(&self, request: AdminRequest) -> Result<Vec<TableInfo>> {
        match self.call(request).await? {
            Response::Tables(tables) => Ok(tables),
            _ => Err(unexpected_response()),
        }
    }

    async fn run(&self, request: AdminRequest) -> Result<()> {
        self.call(request).await.map(drop)
    }

    async fn call(&self, request: AdminRequest) -> Result<Response> {
        let connection = &self.connection.0;
        let is_change = request.is_change();
        // A compaction takes as long as its table is large.
        let unhurried = matches!(request, AdminRequest::Compact { .. })
            .then(|| Retry::within(Duration::MAX, Duration::MAX));
        let request = Request::Admin { id: random_id(), request };
        let mut retry = Retry::new(&connection.options);
        let mut doubt = Doubt::default();
        loop {
            let clock = unhurried.as_ref().unwrap_or(&retry);
            let started = Instant::now();
            let error = match connection.send(None, &request, 0, clock).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            doubt.note(&error);
            if unhurried.is_some() && started.elapsed() > connection.options.request_timeout {
                retry = Retry::new(&connection.options);
            }
            if !error.is_transient() || !retry.pause().await {
                return Err(if is_change { doubt.verdict(error) } else { error });
            }
        }
    }
}
