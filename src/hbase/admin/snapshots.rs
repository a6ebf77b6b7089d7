//! Snapshots.

use super::{PROCEDURE, ask, nothing};
use crate::hbase::exchange::{Exchange, reply};
use crate::hbase::proto::{self, Snapshot, SnapshotRequest};
use crate::hbase::{Exception, Result};
use crate::model::Error;
use crate::model::namespace::canonical;
use crate::rpc::message::{AdminRequest, SnapshotInfo};

impl Exchange {
    pub(super) async fn snapshot(&self, request: SnapshotRequest) -> Result<Vec<u8>> {
        let Snapshot { name: snapshot, table, ttl_seconds, .. } = request.snapshot;
        if ttl_seconds.is_some_and(|ttl| ttl as i64 > 0) {
            return Err(Exception::unsupported("a TTL on a snapshot"));
        }
        self.admin(
            (request.nonce_group, request.nonce),
            AdminRequest::Snapshot { table, snapshot },
        )
        .await?;
        reply(proto::SnapshotResponse {
            timeout_ms: self.timeout.as_millis() as u64,
            procedure: PROCEDURE.value,
        })
    }

    pub(super) async fn snapshots(&self) -> Result<proto::Snapshots> {
        let all =
            ask!(self, AdminRequest::ListSnapshots { tables: None, names: None } => Snapshots);
        let describe = |SnapshotInfo { name, table, taken_at }| Snapshot {
            name,
            table,
            taken_at,
            ttl_seconds: None,
        };
        Ok(proto::Snapshots { snapshots: all.into_iter().map(describe).collect() })
    }

    pub(super) async fn find_snapshot(&self, request: &SnapshotRequest) -> Result<Snapshot> {
        let name = &request.snapshot.name;
        let found = self.snapshots().await?.snapshots.into_iter().find(|it| it.name == *name);
        found.ok_or_else(|| Error::SnapshotNotFound(name.clone()).into())
    }

    pub(super) async fn delete_snapshot(&self, request: SnapshotRequest) -> Result<Vec<u8>> {
        self.admin((0, 0), AdminRequest::DeleteSnapshot(request.snapshot.name)).await.and(nothing())
    }

    /// Under the name of another table, it is a clone.
    pub(super) async fn restore_snapshot(&self, request: SnapshotRequest) -> Result<Vec<u8>> {
        let Snapshot { name: snapshot, table: own, .. } = self.find_snapshot(&request).await?;
        let change = match canonical(&request.snapshot.table) {
            table if table == own => AdminRequest::RestoreSnapshot(snapshot),
            table => AdminRequest::CloneSnapshot { snapshot, table: table.into() },
        };
        self.change((request.nonce_group, request.nonce), change).await
    }
}
