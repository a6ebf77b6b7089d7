//! Tables and their families.

use super::client::{AdminClient, NO_NONCE, Nonce, ask};
use crate::hbase::call::reply;
use crate::hbase::proto::{self, OneFlag, OneText, TableName};
use crate::hbase::regions::META_TABLE;
use crate::hbase::{Exception, Result, meta, schemas};
use crate::model::{Error, Escaped, Namespace, TableChange, TableSchema};
use crate::rpc::message::{AdminRequest, Request, Response, TableInfo};
use crate::rpc::unexpected_response;

pub fn schemas(tables: Vec<TableSchema>) -> proto::TableSchemas {
    proto::TableSchemas { schemas: tables.iter().map(schemas::describe).collect() }
}

pub fn names(tables: Vec<TableSchema>) -> proto::TableNames {
    proto::TableNames { names: tables.iter().map(|table| TableName::of(&table.name)).collect() }
}

fn meta_schema() -> TableSchema {
    TableSchema::new(META_TABLE).family("info").family("table").read_only(true)
}

async fn table(admin: &AdminClient<'_>, name: &str) -> Result<Option<TableInfo>> {
    match admin
        .call
        .send(Request::Admin { id: 0, request: AdminRequest::Describe(name.into()) })
        .await
    {
        Ok(Response::Tables(mut tables)) => Ok(tables.pop()),
        Err(Error::TableNotFound(_)) => Ok(None),
        failed => Err(Exception::of_admin(failed.err().unwrap_or_else(unexpected_response))),
    }
}

async fn existing_table(admin: &AdminClient<'_>, name: &str) -> Result<TableInfo> {
    table(admin, name).await?.ok_or_else(|| Error::TableNotFound(name.into()).into())
}

pub async fn create(
    admin: &AdminClient<'_>,
    request: proto::CreateTableRequest,
) -> Result<Vec<u8>> {
    let (schema, split_keys) = (schemas::table(request.schema)?, request.split_keys);
    let nonce = (request.nonce_group, request.nonce);
    admin.change(nonce, AdminRequest::Create { schema, split_keys }).await
}

/// The table keeps its coprocessors, of which the client knows nothing.
pub async fn modify(
    admin: &AdminClient<'_>,
    request: proto::ModifyTableRequest,
) -> Result<Vec<u8>> {
    let mut schema = schemas::table(request.schema)?;
    schema.coprocessors = existing_table(admin, &schema.name).await?.schema.coprocessors;
    let nonce = (request.nonce_group, request.nonce);
    admin.change(nonce, AdminRequest::Modify(schema)).await
}

pub async fn change(
    admin: &AdminClient<'_>,
    request: proto::TableRequest,
    request_for: fn(String) -> AdminRequest,
) -> Result<Vec<u8>> {
    let nonce = (request.nonce_group, request.nonce);
    admin.change(nonce, request_for(request.table.joined())).await
}

/// HBase's programs count on a truncation to refuse a table that is enabled.
pub async fn truncate(admin: &AdminClient<'_>, request: proto::TruncateRequest) -> Result<Vec<u8>> {
    let (table, preserve_splits) = (request.table.joined(), request.preserves_splits);
    if existing_table(admin, &table).await?.enabled {
        return Err(Error::TableNotDisabled(table).into());
    }
    let nonce = (request.nonce_group, request.nonce);
    admin.change(nonce, AdminRequest::Truncate { table, preserve_splits }).await
}

pub async fn set_family(
    admin: &AdminClient<'_>,
    request: proto::FamilyRequest,
    is_new: bool,
) -> Result<Vec<u8>> {
    let change = if is_new { TableChange::AddFamily } else { TableChange::ModifyFamily };
    let changes = vec![change(request.family.translate()?)];
    alter(admin, (request.nonce_group, request.nonce), &request.table, changes).await
}

pub async fn delete_family(
    admin: &AdminClient<'_>,
    request: proto::FamiliesRequest,
) -> Result<Vec<u8>> {
    let changes = request.families.into_iter().map(TableChange::DropFamily).collect();
    alter(admin, (request.nonce_group, request.nonce), &request.table, changes).await
}

async fn alter(
    admin: &AdminClient<'_>,
    nonce: Nonce,
    table: &TableName,
    changes: Vec<TableChange>,
) -> Result<Vec<u8>> {
    let request = AdminRequest::Alter { table: table.joined(), changes };
    admin.change(nonce, request).await.map_err(Exception::of_family_change)
}

/// A region flushes all its families together.
pub async fn flush(admin: &AdminClient<'_>, request: proto::FamiliesRequest) -> Result<Vec<u8>> {
    let schema = existing_table(admin, &request.table.joined()).await?.schema;
    request.families.iter().try_for_each(|family| schema.check_family(family))?;
    admin.change(NO_NONCE, AdminRequest::Flush { table: schema.name, family: None }).await
}

/// Clients before 2.6 flush a table by this call.
pub async fn exec_procedure(
    admin: &AdminClient<'_>,
    request: proto::ProcedureRequest,
) -> Result<Vec<u8>> {
    let proto::Procedure { signature, table } = request.procedure;
    if signature != "flush-table-proc" {
        let name = Escaped::brief(signature.as_bytes());
        return Err(Exception::unsupported(format_args!("the procedure {name}")));
    }
    admin.send(NO_NONCE, AdminRequest::Flush { table, family: None }).await?;
    reply(proto::OneNumber { value: admin.call.timeout.as_millis() as u64 })
}

pub async fn state(admin: &AdminClient<'_>, request: proto::TableRequest) -> Result<Vec<u8>> {
    let is_enabled = existing_table(admin, &request.table.joined()).await?.enabled;
    reply(proto::TableStateResponse { state: meta::state(is_enabled) })
}

pub async fn describe(
    admin: &AdminClient<'_>,
    request: proto::DescriptorsRequest,
) -> Result<Vec<TableSchema>> {
    let proto::DescriptorsRequest { tables, pattern, includes_system, namespace } = request;
    if tables.is_empty() {
        return list(admin, proto::TableNamesRequest { pattern, includes_system, namespace }).await;
    }
    let mut schemas = Vec::new();
    for name in tables.iter().map(TableName::joined).collect::<std::collections::BTreeSet<_>>() {
        schemas.extend(match name == META_TABLE {
            true => Some(meta_schema()),
            false => table(admin, &name).await?.map(|table| table.schema),
        });
    }
    Ok(schemas)
}

pub async fn list(
    admin: &AdminClient<'_>,
    request: proto::TableNamesRequest,
) -> Result<Vec<TableSchema>> {
    let has_meta = request.includes_system
        && ["", ".*"].contains(&&request.pattern[..])
        && ["", Namespace::SYSTEM].contains(&&request.namespace[..]);
    let [namespace, pattern] =
        [request.namespace, request.pattern].map(|it| Some(it).filter(|it| !it.is_empty()));
    let tables = ask!(admin, AdminRequest::List { namespace, pattern } => Tables);
    Ok(tables.into_iter().map(|table| table.schema).chain(has_meta.then(meta_schema)).collect())
}

pub async fn list_in_namespace(
    admin: &AdminClient<'_>,
    OneText { value: namespace }: OneText,
) -> Result<Vec<TableSchema>> {
    list(
        admin,
        proto::TableNamesRequest { namespace, includes_system: true, pattern: String::new() },
    )
    .await
}

pub async fn list_in_state(
    admin: &AdminClient<'_>,
    OneFlag { value: is_enabled }: OneFlag,
) -> Result<Vec<TableSchema>> {
    let tables = admin.all_tables().await?.into_iter();
    Ok(tables.filter(|table| table.enabled == is_enabled).map(|table| table.schema).collect())
}
