//! Explicit row locks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Table;
use super::retry::{Doubt, Retry};
use crate::model::lock::LockId;
use crate::model::{Error, KeyRange, Result, ToBytes, limits};
use crate::rpc::message::{LockRequest, LockStep, Request, Response};
use crate::rpc::unexpected_response;
use crate::runtime;
use crate::runtime::random::unique_id;

/// A lease on one row, from [`Table::lock_row`]. While it lasts, only writes made through
/// [`RowLock::table`] or [`Table::under`] reach the row. Reads never wait.
///
/// Dropping it inside a runtime releases it in the background.
#[derive(Debug)]
#[must_use = "dropping a lock releases it"]
pub struct RowLock {
    table: Table,
    row: Bytes,
    id: LockId,
    /// Whether the server may still hold the lock.
    needs_release: bool,
}

impl Table {
    /// Locks a row for the time of the lease, and waits first if another holder has it. Every
    /// write to the row that was accepted before the lock is visible once this returns.
    ///
    /// Other writers of the row wait, up to their operation timeout, and then fail with
    /// [`Error::RowLocked`]. So do writes through this handle: use [`RowLock::table`].
    pub async fn lock_row(&self, row: impl ToBytes, lease: Duration) -> Result<RowLock> {
        let row = Bytes::copy_from_slice(row.to_bytes().as_ref());
        limits::check_row_key(&row)?;
        let lease_ms = limits::check_lease(lease)?.as_millis() as u64;
        let id = LockId { owner: unique_id() as u64, attempt: 0 };
        // Made first, so that a call that is dropped or fails releases what it may have been
        // granted.
        let mut lock = RowLock { table: self.clone(), row, id, needs_release: true };
        lock.id = send(self, &lock.row, id, LockStep::Take { lease_ms }).await?;
        Ok(lock)
    }

    /// A handle whose writes to the locked row are made under the lock, and fail with
    /// [`Error::LockLost`] once it has ended. It also has the locks that this handle has. A lock on
    /// a row of another table makes no difference.
    pub fn under(&self, lock: &RowLock) -> Self {
        let mut table = self.clone();
        if lock.table.name == self.name {
            Arc::make_mut(table.locks.get_or_insert_default()).insert(lock.row.clone(), lock.id);
        }
        table
    }
}

impl RowLock {
    /// The key of the locked row.
    pub fn row(&self) -> &[u8] {
        &self.row
    }

    /// The handle that took the lock, [under](Table::under) it.
    pub fn table(&self) -> Table {
        self.table.under(self)
    }

    /// Makes the lease end this long from now. Fails with [`Error::LockLost`] if it has ended.
    pub async fn renew(&self, lease: Duration) -> Result<()> {
        let lease_ms = limits::check_lease(lease)?.as_millis() as u64;
        send(&self.table, &self.row, self.id, LockStep::Renew { lease_ms }).await.map(drop)
    }

    /// Releases the lock. That it has ended already is no error.
    pub async fn unlock(mut self) -> Result<()> {
        let released = send(&self.table, &self.row, self.id, LockStep::Release).await;
        self.needs_release = false;
        match released {
            // A table out of service has no locks.
            Ok(_) | Err(Error::TableDisabled(_) | Error::TableNotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl Drop for RowLock {
    fn drop(&mut self) {
        if self.needs_release && runtime::can_spawn() {
            let (table, row, id) = (self.table.clone(), self.row.clone(), self.id);
            runtime::spawn(async move { send(&table, &row, id, LockStep::Release).await });
        }
    }
}

/// Gives the id of the attempt that succeeded.
async fn send(table: &Table, row: &Bytes, mut id: LockId, step: LockStep) -> Result<LockId> {
    let connection = &table.connection.0;
    let (mut retry, mut stale) = (Retry::new(&connection.options), None);
    loop {
        id.attempt += u32::from(matches!(step, LockStep::Take { .. }));
        let attempt = async {
            let locations = table.locate(stale.take(), &retry).await?;
            let location = locations.of(row);
            let request = LockRequest { region: location.region, row: row.clone(), id, step };
            connection.send(location.server.as_deref(), &Request::Lock(request), 0, &retry).await
        };
        let error = match attempt.await {
            Ok(Response::Done) => return Ok(id),
            Ok(_) => return Err(unexpected_response()),
            Err(error) => error,
        };
        if !matches!(error, Error::RowLocked(_)) {
            stale = Some(KeyRange::between((&row[..], true), (&row[..], true)));
        }
        if !error.is_transient() || !retry.pause_after(&error).await {
            return Err(Doubt::default().final_error(error));
        }
    }
}
