//! Snapshots.

use super::client::{AdminClient, NO_NONCE, PROCEDURE, ask};
use super::empty_reply;
use crate::hbase::call::reply;
use crate::hbase::proto::{self, Snapshot, SnapshotRequest};
use crate::hbase::{Exception, Result};
use crate::model::Error;
use crate::model::namespace::canonical;
use crate::rpc::message::{AdminRequest, SnapshotInfo};

pub async fn take(admin: &AdminClient<'_>, request: SnapshotRequest) -> Result<Vec<u8>> {
    let Snapshot { name: snapshot, table, ttl_seconds, .. } = request.snapshot;
    if ttl_seconds.is_some_and(|ttl| ttl as i64 > 0) {
        return Err(Exception::unsupported("a TTL on a snapshot"));
    }
    let nonce = (request.nonce_group, request.nonce);
    admin.send(nonce, AdminRequest::Snapshot { table, snapshot }).await?;
    reply(proto::SnapshotResponse {
        timeout_ms: admin.call.timeout.as_millis() as u64,
        procedure: PROCEDURE.value,
    })
}

pub async fn list(admin: &AdminClient<'_>) -> Result<proto::Snapshots> {
    let all = ask!(admin, AdminRequest::ListSnapshots { tables: None, names: None } => Snapshots);
    let describe = |SnapshotInfo { name, table, taken_at }| Snapshot {
        name,
        table,
        taken_at,
        ttl_seconds: None,
    };
    Ok(proto::Snapshots { snapshots: all.into_iter().map(describe).collect() })
}

pub async fn find(admin: &AdminClient<'_>, request: &SnapshotRequest) -> Result<Snapshot> {
    let name = &request.snapshot.name;
    let found = list(admin).await?.snapshots.into_iter().find(|it| it.name == *name);
    found.ok_or_else(|| Error::SnapshotNotFound(name.clone()).into())
}

pub async fn delete(admin: &AdminClient<'_>, request: SnapshotRequest) -> Result<Vec<u8>> {
    admin
        .send(NO_NONCE, AdminRequest::DeleteSnapshot(request.snapshot.name))
        .await
        .and(empty_reply())
}

/// Clones the snapshot instead if the request names another table than the snapshot's own.
pub async fn restore(admin: &AdminClient<'_>, request: SnapshotRequest) -> Result<Vec<u8>> {
    let Snapshot { name: snapshot, table: own, .. } = find(admin, &request).await?;
    let change = match canonical(&request.snapshot.table) {
        table if table == own => AdminRequest::RestoreSnapshot(snapshot),
        table => AdminRequest::CloneSnapshot { snapshot, table: table.into() },
    };
    let nonce = (request.nonce_group, request.nonce);
    admin.change(nonce, change).await
}
