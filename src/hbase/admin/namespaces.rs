//! Namespaces.

use super::client::{AdminClient, PROCEDURE, ask};
use crate::hbase::Result;
use crate::hbase::call::reply;
use crate::hbase::proto::{self, OneText, Property};
use crate::model::Namespace;
use crate::rpc::message::AdminRequest;

pub async fn create(admin: &AdminClient<'_>, request: proto::NamespaceRequest) -> Result<Vec<u8>> {
    let proto::Namespace { name, properties } = request.namespace;
    let properties = properties.into_iter().map(|it| (it.name, it.value)).collect();
    let nonce = (request.nonce_group, request.nonce);
    admin.change(nonce, AdminRequest::CreateNamespace { name, properties }).await
}

/// The properties in the request replace all others.
pub async fn modify(admin: &AdminClient<'_>, request: proto::NamespaceRequest) -> Result<Vec<u8>> {
    let proto::Namespace { name, properties } = request.namespace;
    let old = ask!(admin, AdminRequest::DescribeNamespace(name.clone()) => Namespaces);
    let removed = old.into_iter().flat_map(|it| it.properties).map(|(name, _)| (name, None));
    let changes = removed.chain(properties.into_iter().map(|it| (it.name, Some(it.value))));
    let changes = changes.collect::<std::collections::BTreeMap<_, _>>().into_iter().collect();
    let nonce = (request.nonce_group, request.nonce);
    admin.send(nonce, AdminRequest::AlterNamespace { name, changes }).await?;
    reply(PROCEDURE)
}

pub async fn delete(
    admin: &AdminClient<'_>,
    request: proto::DeleteNamespaceRequest,
) -> Result<Vec<u8>> {
    let nonce = (request.nonce_group, request.nonce);
    admin.change(nonce, AdminRequest::DropNamespace(request.name)).await
}

pub async fn describe(
    admin: &AdminClient<'_>,
    OneText { value: name }: OneText,
) -> Result<Vec<u8>> {
    reply(descriptors(admin, AdminRequest::DescribeNamespace(name)).await?)
}

pub async fn descriptors(
    admin: &AdminClient<'_>,
    request: AdminRequest,
) -> Result<proto::Namespaces> {
    let describe = |Namespace { name, properties }| proto::Namespace {
        name,
        properties: properties.into_iter().map(|(name, value)| Property { name, value }).collect(),
    };
    let namespaces = ask!(admin, request => Namespaces).into_iter().map(describe).collect();
    Ok(proto::Namespaces { namespaces })
}

pub async fn names(admin: &AdminClient<'_>) -> Result<Vec<u8>> {
    let namespaces = ask!(admin, AdminRequest::ListNamespaces => Namespaces);
    reply(proto::NamespaceNames { names: namespaces.into_iter().map(|it| it.name).collect() })
}
