//! Tables, families and namespaces.

use super::{Nonce, PROCEDURE, ask};
use crate::hbase::exchange::{Exchange, reply};
use crate::hbase::proto::{self, OneFlag, OneText, Property, TableName};
use crate::hbase::regions::META_TABLE;
use crate::hbase::{Exception, Result, meta, schemas, unfitting};
use crate::model::{Error, Escaped, Namespace, TableChange, TableSchema};
use crate::rpc::message::{AdminRequest, Request, Response, TableInfo};

pub fn schemas(tables: Vec<TableSchema>) -> proto::TableSchemas {
    proto::TableSchemas { schemas: tables.iter().map(schemas::describe).collect() }
}

pub fn names(tables: Vec<TableSchema>) -> proto::TableNames {
    proto::TableNames { names: tables.iter().map(|table| TableName::of(&table.name)).collect() }
}

fn meta_schema() -> TableSchema {
    TableSchema::new(META_TABLE).family("info").family("table").read_only(true)
}

impl Exchange {
    async fn table(&self, name: &str) -> Result<Option<TableInfo>> {
        match self
            .call(Request::Admin { id: 0, request: AdminRequest::Describe(name.into()) })
            .await
        {
            Ok(Response::Tables(mut tables)) => Ok(tables.pop()),
            Err(Error::TableNotFound(_)) => Ok(None),
            failed => Err(Exception::of_admin(failed.err().unwrap_or_else(unfitting))),
        }
    }

    async fn existing_table(&self, name: &str) -> Result<TableInfo> {
        self.table(name).await?.ok_or_else(|| Error::TableNotFound(name.into()).into())
    }

    pub(super) async fn all_tables(&self) -> Result<Vec<TableInfo>> {
        Ok(ask!(self, AdminRequest::List { namespace: None, pattern: None } => Tables))
    }

    pub(super) async fn create_table(&self, request: proto::CreateTableRequest) -> Result<Vec<u8>> {
        let (schema, split_keys) = (schemas::table(request.schema)?, request.split_keys);
        self.change(
            (request.nonce_group, request.nonce),
            AdminRequest::Create { schema, split_keys },
        )
        .await
    }

    /// The table keeps its coprocessors, of which the client knows nothing.
    pub(super) async fn modify_table(&self, request: proto::ModifyTableRequest) -> Result<Vec<u8>> {
        let mut schema = schemas::table(request.schema)?;
        schema.coprocessors = self.existing_table(&schema.name).await?.schema.coprocessors;
        self.change((request.nonce_group, request.nonce), AdminRequest::Modify(schema)).await
    }

    pub(super) async fn change_table(
        &self,
        request: proto::TableRequest,
        change: fn(String) -> AdminRequest,
    ) -> Result<Vec<u8>> {
        self.change((request.nonce_group, request.nonce), change(request.table.joined())).await
    }

    /// HBase's programs count on it to refuse a table that is enabled.
    pub(super) async fn truncate(&self, request: proto::TruncateRequest) -> Result<Vec<u8>> {
        let (table, preserve_splits) = (request.table.joined(), request.preserves_splits);
        if self.existing_table(&table).await?.enabled {
            return Err(Error::TableNotDisabled(table).into());
        }
        self.change(
            (request.nonce_group, request.nonce),
            AdminRequest::Truncate { table, preserve_splits },
        )
        .await
    }

    pub(super) async fn set_family(
        &self,
        request: proto::FamilyRequest,
        is_new: bool,
    ) -> Result<Vec<u8>> {
        let change = if is_new { TableChange::AddFamily } else { TableChange::ModifyFamily };
        let changes = vec![change(request.family.translate()?)];
        self.alter((request.nonce_group, request.nonce), &request.table, changes).await
    }

    pub(super) async fn delete_family(&self, request: proto::FamiliesRequest) -> Result<Vec<u8>> {
        let changes = request.families.into_iter().map(TableChange::DropFamily).collect();
        self.alter((request.nonce_group, request.nonce), &request.table, changes).await
    }

    async fn alter(
        &self,
        nonce: Nonce,
        table: &TableName,
        changes: Vec<TableChange>,
    ) -> Result<Vec<u8>> {
        let request = AdminRequest::Alter { table: table.joined(), changes };
        self.change(nonce, request).await.map_err(Exception::of_family_change)
    }

    /// A region flushes all its families together.
    pub(super) async fn flush_table(&self, request: proto::FamiliesRequest) -> Result<Vec<u8>> {
        let schema = self.existing_table(&request.table.joined()).await?.schema;
        request.families.iter().try_for_each(|family| schema.check_family(family))?;
        self.change((0, 0), AdminRequest::Flush { table: schema.name, family: None }).await
    }

    /// How clients before 2.6 flush.
    pub(super) async fn exec_procedure(&self, request: proto::ProcedureRequest) -> Result<Vec<u8>> {
        let proto::Procedure { signature, table } = request.procedure;
        if signature != "flush-table-proc" {
            let name = Escaped::brief(signature.as_bytes());
            return Err(Exception::unsupported(format_args!("the procedure {name}")));
        }
        self.admin((0, 0), AdminRequest::Flush { table, family: None }).await?;
        reply(proto::OneNumber { value: self.timeout.as_millis() as u64 })
    }

    pub(super) async fn table_state(&self, request: proto::TableRequest) -> Result<Vec<u8>> {
        let is_enabled = self.existing_table(&request.table.joined()).await?.enabled;
        reply(proto::TableStateResponse { state: meta::state(is_enabled) })
    }

    pub(super) async fn described(
        &self,
        request: proto::DescriptorsRequest,
    ) -> Result<Vec<TableSchema>> {
        let proto::DescriptorsRequest { tables, pattern, includes_system, namespace } = request;
        if tables.is_empty() {
            return self
                .listed(proto::TableNamesRequest { pattern, includes_system, namespace })
                .await;
        }
        let mut schemas = Vec::new();
        for name in tables.iter().map(TableName::joined).collect::<std::collections::BTreeSet<_>>()
        {
            schemas.extend(match name == META_TABLE {
                true => Some(meta_schema()),
                false => self.table(&name).await?.map(|table| table.schema),
            });
        }
        Ok(schemas)
    }

    pub(super) async fn listed(
        &self,
        request: proto::TableNamesRequest,
    ) -> Result<Vec<TableSchema>> {
        let has_meta = request.includes_system
            && ["", ".*"].contains(&&request.pattern[..])
            && ["", Namespace::SYSTEM].contains(&&request.namespace[..]);
        let [namespace, pattern] =
            [request.namespace, request.pattern].map(|it| Some(it).filter(|it| !it.is_empty()));
        let tables = ask!(self, AdminRequest::List { namespace, pattern } => Tables);
        Ok(tables.into_iter().map(|table| table.schema).chain(has_meta.then(meta_schema)).collect())
    }

    pub(super) async fn in_namespace(
        &self,
        OneText { value: namespace }: OneText,
    ) -> Result<Vec<TableSchema>> {
        self.listed(proto::TableNamesRequest {
            namespace,
            includes_system: true,
            pattern: String::new(),
        })
        .await
    }

    pub(super) async fn in_state(
        &self,
        OneFlag { value: is_enabled }: OneFlag,
    ) -> Result<Vec<TableSchema>> {
        let tables = self.all_tables().await?.into_iter();
        Ok(tables.filter(|table| table.enabled == is_enabled).map(|table| table.schema).collect())
    }

    pub(super) async fn create_namespace(
        &self,
        request: proto::NamespaceRequest,
    ) -> Result<Vec<u8>> {
        let proto::Namespace { name, properties } = request.namespace;
        let properties = properties.into_iter().map(|it| (it.name, it.value)).collect();
        self.change(
            (request.nonce_group, request.nonce),
            AdminRequest::CreateNamespace { name, properties },
        )
        .await
    }

    /// The properties that it gives replace all others.
    pub(super) async fn modify_namespace(
        &self,
        request: proto::NamespaceRequest,
    ) -> Result<Vec<u8>> {
        let proto::Namespace { name, properties } = request.namespace;
        let old = ask!(self, AdminRequest::DescribeNamespace(name.clone()) => Namespaces);
        let removed = old.into_iter().flat_map(|it| it.properties).map(|(name, _)| (name, None));
        let changes = removed.chain(properties.into_iter().map(|it| (it.name, Some(it.value))));
        let changes = changes.collect::<std::collections::BTreeMap<_, _>>().into_iter().collect();
        self.admin(
            (request.nonce_group, request.nonce),
            AdminRequest::AlterNamespace { name, changes },
        )
        .await?;
        reply(PROCEDURE)
    }

    pub(super) async fn delete_namespace(
        &self,
        request: proto::DeleteNamespaceRequest,
    ) -> Result<Vec<u8>> {
        self.change((request.nonce_group, request.nonce), AdminRequest::DropNamespace(request.name))
            .await
    }

    pub(super) async fn describe_namespace(
        &self,
        OneText { value: name }: OneText,
    ) -> Result<Vec<u8>> {
        reply(self.namespaces(AdminRequest::DescribeNamespace(name)).await?)
    }

    pub(super) async fn namespaces(&self, request: AdminRequest) -> Result<proto::Namespaces> {
        let describe = |Namespace { name, properties }| proto::Namespace {
            name,
            properties: properties
                .into_iter()
                .map(|(name, value)| Property { name, value })
                .collect(),
        };
        let namespaces = ask!(self, request => Namespaces).into_iter().map(describe).collect();
        Ok(proto::Namespaces { namespaces })
    }

    pub(super) async fn namespace_names(&self) -> Result<Vec<u8>> {
        let namespaces = ask!(self, AdminRequest::ListNamespaces => Namespaces);
        reply(proto::NamespaceNames { names: namespaces.into_iter().map(|it| it.name).collect() })
    }
}
