use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{BufferOptions, Connection, Rows, WriteBuffer, batch};
use crate::model::lock::LockId;
use crate::model::{
    Action, ActionResult, Append, Condition, Delete, Error, Get, Increment, Mutation, Outcome, Put,
    Result, Row, Scan, ToBytes, limits,
};
use crate::rpc::message::Origin;
use crate::rpc::unexpected_response;

/// Reads and writes one table. It is cheap to make and to clone, and any number of tasks can use
/// one at once.
#[derive(Clone, Debug)]
pub struct Table {
    pub(super) connection: Connection,
    pub(super) name: Arc<str>,
    /// The locks under which it writes, by row.
    pub(super) locks: Option<Arc<HashMap<Bytes, LockId>>>,
    pub(super) origin: Origin,
    /// If set, the handle refuses any table with another id, even under the same name.
    pub(super) id: Option<u64>,
}

impl Table {
    pub(crate) fn on_behalf_of(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    #[cfg(feature = "server")]
    pub(crate) fn pinned_to(self, id: u64) -> Self {
        Self { id: Some(id), ..self }
    }

    #[cfg(feature = "server")]
    pub(crate) fn rows_of<G: Iterator<Item = Result<Get>>>(
        &self,
        gets: G,
    ) -> batch::RowsOfGets<'_, G> {
        batch::RowsOfGets::new(self, gets)
    }

    /// The table's name, without `default:`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Reads a row. `None` if no cell matches.
    pub async fn get(&self, get: Get) -> Result<Option<Row>> {
        Ok(self.one(get.into()).await?.into_row())
    }

    /// Whether any cell matches. No value is sent.
    pub async fn exists(&self, get: Get) -> Result<bool> {
        Ok(self.get(get.keys_only()).await?.is_some())
    }

    /// Reads rows in order. Each is whole, and comes once.
    pub fn scan(&self, scan: Scan) -> Rows {
        Rows::new(self.clone(), scan)
    }

    /// Reads the get's row or, if no cell of it matches, the nearest one before it that has one.
    pub async fn row_at_or_before(&self, get: Get) -> Result<Option<Row>> {
        limits::check_row_key(get.row())?;
        let scan = Scan::new().start(get.row()).reverse().limit(1).with_query(get.query);
        self.scan(scan).next_row().await
    }

    /// Writes cells.
    pub async fn put(&self, put: Put) -> Result<()> {
        self.mutate(put).await.map(drop)
    }

    /// Removes cells.
    pub async fn delete(&self, delete: Delete) -> Result<()> {
        self.mutate(delete).await.map(drop)
    }

    /// Adds to counters, and gives their new values.
    pub async fn increment(&self, increment: Increment) -> Result<Row> {
        self.mutate(increment).await?.row.ok_or_else(unexpected_response)
    }

    /// Adds to one counter, and gives its new value.
    pub async fn increment_column(
        &self,
        row: impl ToBytes,
        family: &str,
        qualifier: impl ToBytes,
        amount: i64,
    ) -> Result<i64> {
        let row = self.increment(Increment::new(row).column(family, qualifier, amount)).await?;
        row.cells().next().ok_or_else(unexpected_response)?.get()
    }

    /// Extends values, and gives the new ones.
    pub async fn append(&self, append: Append) -> Result<Row> {
        self.mutate(append).await?.row.ok_or_else(unexpected_response)
    }

    /// Puts if the condition holds of the put's row, and says whether it did.
    pub async fn check_and_put(&self, condition: Condition, put: Put) -> Result<bool> {
        Ok(self.check_and_mutate(condition, put).await?.applied)
    }

    /// Deletes if the condition holds of the delete's row, and says whether it did.
    pub async fn check_and_delete(&self, condition: Condition, delete: Delete) -> Result<bool> {
        Ok(self.check_and_mutate(condition, delete).await?.applied)
    }

    /// Applies any write if the condition holds of its row.
    pub async fn check_and_mutate(
        &self,
        condition: Condition,
        mutation: impl Into<Mutation>,
    ) -> Result<Outcome> {
        let mutation = mutation.into();
        if mutation.condition.is_some() {
            return Err(Error::Invalid("the mutation has a condition already".into()));
        }
        self.mutate(mutation.when(condition)).await
    }

    /// Applies any write, such as several joined by [`Mutation::all`].
    pub async fn mutate(&self, mutation: impl Into<Mutation>) -> Result<Outcome> {
        match self.one(Action::Mutate(mutation.into())).await? {
            ActionResult::Written(outcome) => Ok(outcome),
            ActionResult::Read(_) => Err(unexpected_response()),
        }
    }

    /// Runs many actions with one request per server, and gives a result for each, in order.
    ///
    /// Each action is atomic and the batch is not. Writes to one row are applied in order. A get
    /// sees the writes that come before it in the batch, and may see those after it.
    pub fn batch<A: Into<Action>>(
        &self,
        actions: impl IntoIterator<Item = A>,
    ) -> impl Future<Output = Vec<Result<ActionResult>>> + Send {
        batch::run(self, actions.into_iter().map(Into::into).collect())
    }

    /// A buffer that gathers writes into batches, with default options.
    pub fn write_buffer(&self) -> WriteBuffer {
        self.write_buffer_with(BufferOptions::default())
    }

    /// A buffer that gathers writes into batches.
    pub fn write_buffer_with(&self, options: BufferOptions) -> WriteBuffer {
        WriteBuffer::start(self.clone(), options)
    }

    async fn one(&self, action: Action) -> Result<ActionResult> {
        batch::run(self, vec![action]).await.pop().ok_or_else(unexpected_response)?
    }
}
