use super::Admin;
use crate::model::Result;
use crate::rpc::message::{AdminRequest, Response, SnapshotInfo, StorageRequest};
use crate::rpc::unexpected_response;

impl Admin {
    /// Keeps a table as it is, with its schema and indexes and every write acknowledged so far. It
    /// copies no data. The table may be in use: its readers and writers then pause for a moment.
    pub async fn snapshot(&self, table: &str, snapshot: &str) -> Result<()> {
        self.run(AdminRequest::Snapshot { table: table.into(), snapshot: snapshot.into() }).await
    }

    /// Every snapshot, in order of name.
    pub async fn list_snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        self.list_snapshots_matching(None, None).await
    }

    /// The snapshots whose table, and whose own name, wholly match these regular expressions.
    pub async fn list_snapshots_matching(
        &self,
        tables: Option<&str>,
        names: Option<&str>,
    ) -> Result<Vec<SnapshotInfo>> {
        let (tables, names) = (tables.map(Into::into), names.map(Into::into));
        match self.call(AdminRequest::ListSnapshots { tables, names }).await? {
            Response::Snapshots(snapshots) => Ok(snapshots),
            _ => Err(unexpected_response()),
        }
    }

    /// Creates a table with the schema, indexes and data of a snapshot. It copies no data.
    pub async fn clone_snapshot(&self, snapshot: &str, table: &str) -> Result<()> {
        self.run(AdminRequest::CloneSnapshot { snapshot: snapshot.into(), table: table.into() })
            .await
    }

    /// Takes the snapshot's table back to it. That must be disabled, and stays so. If it has been
    /// dropped, it is created again.
    pub async fn restore_snapshot(&self, snapshot: &str) -> Result<()> {
        self.run(AdminRequest::RestoreSnapshot(snapshot.into())).await
    }

    /// Removes a snapshot, and the files that nothing else needs.
    pub async fn delete_snapshot(&self, snapshot: &str) -> Result<()> {
        self.run(AdminRequest::DeleteSnapshot(snapshot.into())).await
    }

    #[doc(hidden)]
    pub async fn storage(&self, request: StorageRequest) -> Result<Response> {
        self.call(AdminRequest::Storage(request)).await
    }
}
