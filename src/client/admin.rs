use bytes::Bytes;

use super::Connection;
use super::retry::{Doubt, Retry};
use crate::model::{Error, FamilySchema, Namespace, Result, TableChange, TableSchema, ToBytes};
use crate::rpc::message::{AdminRequest, Request, Response, Status, TableInfo};
use crate::rpc::unexpected_response;
use crate::runtime::random::unique_id;
use crate::runtime::time::Instant;

/// Creates and manages tables and namespaces. Each call returns when its work is done.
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
    /// [`SplitAlgorithm`](crate::SplitAlgorithm) gives evenly spaced ones.
    pub async fn create_split_table(
        &self,
        schema: TableSchema,
        split_keys: &[impl ToBytes],
    ) -> Result<()> {
        let split_keys =
            split_keys.iter().map(|key| Bytes::copy_from_slice(key.to_bytes().as_ref())).collect();
        self.run(AdminRequest::Create { schema, split_keys }).await
    }

    /// Creates an empty table with the schema of another and, if asked, its split keys.
    pub async fn clone_table_schema(
        &self,
        table: &str,
        new_table: &str,
        preserve_splits: bool,
    ) -> Result<()> {
        let TableInfo { schema, split_keys, .. } = self.describe_table(table).await?;
        let split_keys = if preserve_splits { &split_keys[..] } else { &[] };
        self.create_split_table(TableSchema { name: new_table.into(), ..schema }, split_keys).await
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
        self.tables(AdminRequest::List { namespace: None, pattern: None }).await
    }

    /// The tables whose whole name matches a regular expression. One that has a `:` also finds
    /// `t` as `default:t`.
    pub async fn list_tables_matching(&self, pattern: &str) -> Result<Vec<TableInfo>> {
        self.tables(AdminRequest::List { namespace: None, pattern: Some(pattern.into()) }).await
    }

    /// The tables of a namespace.
    pub async fn list_namespace_tables(&self, namespace: &str) -> Result<Vec<TableInfo>> {
        self.tables(AdminRequest::List { namespace: Some(namespace.into()), pattern: None }).await
    }

    /// Whether a table is meant to be in service.
    pub async fn is_table_enabled(&self, table: &str) -> Result<bool> {
        Ok(self.describe_table(table).await?.enabled)
    }

    /// Whether a table has been taken out of service.
    pub async fn is_table_disabled(&self, table: &str) -> Result<bool> {
        Ok(!self.is_table_enabled(table).await?)
    }

    /// Whether a table exists, is enabled, and has every region open under its current schema.
    pub async fn is_table_available(&self, table: &str) -> Result<bool> {
        match self.call(AdminRequest::IsAvailable(table.into())).await {
            Ok(Response::Available(available)) => Ok(available),
            Ok(_) => Err(unexpected_response()),
            Err(Error::TableNotFound(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Applies all of the changes, in order, or none. The table may be enabled: its readers and
    /// writers then pause for a moment.
    pub async fn alter_table(
        &self,
        table: &str,
        changes: impl IntoIterator<Item = TableChange>,
    ) -> Result<()> {
        let changes: Vec<_> = changes.into_iter().collect();
        self.run(AdminRequest::Alter { table: table.into(), changes }).await
    }

    /// Gives the table of this name this schema. Families that it leaves out lose their data.
    pub async fn modify_table(&self, schema: TableSchema) -> Result<()> {
        self.run(AdminRequest::Modify(schema)).await
    }

    /// Adds a family, which starts empty even if one of its name was dropped before.
    pub async fn add_family(&self, table: &str, family: impl Into<FamilySchema>) -> Result<()> {
        self.alter_table(table, [TableChange::AddFamily(family.into())]).await
    }

    /// Replaces all the settings of a family. Files take on new settings as they are compacted.
    pub async fn modify_family(&self, table: &str, family: FamilySchema) -> Result<()> {
        self.alter_table(table, [TableChange::ModifyFamily(family)]).await
    }

    /// Removes a family and its data.
    pub async fn drop_family(&self, table: &str, family: &str) -> Result<()> {
        self.alter_table(table, [TableChange::DropFamily(family.into())]).await
    }

    /// Removes all the data of a table, enabled or not, and leaves it enabled. Unless its splits
    /// are preserved, it then has one region.
    pub async fn truncate_table(&self, table: &str, preserve_splits: bool) -> Result<()> {
        self.run(AdminRequest::Truncate { table: table.into(), preserve_splits }).await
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
        self.run(AdminRequest::Flush { table: table.into(), family: None }).await
    }

    /// Writes what a family holds in memory to store files, and with it the table's other families.
    pub async fn flush_family(&self, table: &str, family: &str) -> Result<()> {
        self.run(AdminRequest::Flush { table: table.into(), family: Some(family.into()) }).await
    }

    /// Merges a table's smaller store files. No timeout applies.
    pub async fn compact(&self, table: &str) -> Result<()> {
        self.run(AdminRequest::Compact { table: table.into(), family: None, major: false }).await
    }

    /// Rewrites each family's store files as one, without deleted or expired data. No timeout
    /// applies.
    pub async fn major_compact(&self, table: &str) -> Result<()> {
        self.run(AdminRequest::Compact { table: table.into(), family: None, major: true }).await
    }

    /// As [`Admin::compact`], for one family.
    pub async fn compact_family(&self, table: &str, family: &str) -> Result<()> {
        let (table, family) = (table.into(), Some(family.into()));
        self.run(AdminRequest::Compact { table, family, major: false }).await
    }

    /// As [`Admin::major_compact`], for one family.
    pub async fn major_compact_family(&self, table: &str, family: &str) -> Result<()> {
        let (table, family) = (table.into(), Some(family.into()));
        self.run(AdminRequest::Compact { table, family, major: true }).await
    }

    /// Creates a namespace, given by its name alone or as a [`Namespace`].
    pub async fn create_namespace(&self, namespace: impl Into<Namespace>) -> Result<()> {
        let namespace = namespace.into();
        namespace.validate()?;
        let (name, properties) = (namespace.name, namespace.properties.into_iter().collect());
        self.run(AdminRequest::CreateNamespace { name, properties }).await
    }

    /// Sets properties of a namespace, and removes those given without a value, all at once.
    pub async fn alter_namespace(
        &self,
        namespace: &str,
        changes: &[(&str, Option<&str>)],
    ) -> Result<()> {
        let changes =
            changes.iter().map(|&(key, value)| (key.into(), value.map(Into::into))).collect();
        self.run(AdminRequest::AlterNamespace { name: namespace.into(), changes }).await
    }

    /// A namespace and its properties.
    pub async fn describe_namespace(&self, namespace: &str) -> Result<Namespace> {
        let request = AdminRequest::DescribeNamespace(namespace.into());
        self.namespaces(request).await?.pop().ok_or_else(unexpected_response)
    }

    /// Every namespace, in order of name.
    pub async fn list_namespaces(&self) -> Result<Vec<Namespace>> {
        self.namespaces(AdminRequest::ListNamespaces).await
    }

    /// Removes a namespace that has no tables.
    pub async fn drop_namespace(&self, namespace: &str) -> Result<()> {
        self.run(AdminRequest::DropNamespace(namespace.into())).await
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

    async fn namespaces(&self, request: AdminRequest) -> Result<Vec<Namespace>> {
        match self.call(request).await? {
            Response::Namespaces(namespaces) => Ok(namespaces),
            _ => Err(unexpected_response()),
        }
    }

    pub(super) async fn run(&self, request: AdminRequest) -> Result<()> {
        self.call(request).await.map(drop)
    }

    pub(super) async fn call(&self, request: AdminRequest) -> Result<Response> {
        request.check_limits()?;
        let connection = &self.connection.0;
        let is_change = request.is_change();
        let unhurried = request.is_unhurried().then(Retry::unhurried);
        let request = Request::Admin { id: unique_id(), request };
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
            // A long attempt at a call without a timeout does not use up the time for retries.
            if unhurried.is_some() && started.elapsed() >= connection.longest_silence() {
                retry = Retry::new(&connection.options);
            }
            if !error.is_transient() || !retry.pause().await {
                return Err(if is_change { doubt.final_error(error) } else { error });
            }
        }
    }
}
