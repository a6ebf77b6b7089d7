//! What a coprocessor can reach.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::client::{Connection, Table};
use crate::model::ids::RegionId;
use crate::model::{Error, Get, KeyRange, Result, Row, Scan};
use crate::rpc::message::Origin;

/// A region as its coprocessors read it.
#[async_trait]
pub(crate) trait RegionAccess: Send + Sync {
    fn id(&self) -> RegionId;
    fn range(&self) -> &KeyRange;
    async fn get(&self, get: Get) -> Result<Option<Row>>;
    async fn scan(&self, scan: Scan) -> Result<Vec<Row>>;
}

/// The table and region that a call is about, and its access to data. Cloning it is cheap.
#[derive(Clone)]
pub struct Environment {
    pub(crate) connection: Connection,
    /// The origin of the request that caused the call.
    pub(crate) origin: Origin,
    pub(crate) table: Option<Arc<str>>,
    pub(crate) region: Option<Arc<dyn RegionAccess>>,
}

impl Environment {
    /// The table, unless the call is about the whole server.
    pub fn table_name(&self) -> Option<&str> {
        self.table.as_deref()
    }

    /// The id and keys of the region, if the call is about one.
    pub fn region(&self) -> Option<(RegionId, &KeyRange)> {
        self.region.as_ref().map(|region| (region.id(), region.range()))
    }

    /// Reads a row of the region, and runs no hook. It sees what has been acknowledged.
    pub async fn get(&self, get: Get) -> Result<Option<Row>> {
        self.own_region()?.get(get).await
    }

    /// Reads the rows of a scan that are in the region, up to 48 MiB, and runs no hook.
    pub async fn scan(&self, scan: Scan) -> Result<Vec<Row>> {
        self.own_region()?.scan(scan).await
    }

    /// A client's handle on any table. For an endpoint, it has only the rights of the caller.
    ///
    /// That table's hooks run too, nested up to four deep. A write to a row that this call holds
    /// waits until the call times out. In `start` and `stop`, the coprocessor's own table does not
    /// exist.
    pub fn table(&self, name: &str) -> Table {
        let table = self.connection.table(name).on_behalf_of(self.origin.nested());
        // The table's regions wait for `start`, so a request to them would hang. No table has id 0,
        // so the request fails instead.
        let is_too_early = self.region.is_none() && self.table_name() == Some(table.name());
        if is_too_early { table.pinned_to(0) } else { table }
    }

    fn own_region(&self) -> Result<&dyn RegionAccess> {
        self.region
            .as_deref()
            .ok_or_else(|| Error::Invalid("this call is not about a region".into()))
    }
}

/// Supplies the rows of an endpoint's call.
#[async_trait]
pub(crate) trait RowSource: Send {
    async fn next_rows(&mut self) -> Result<Option<Vec<Row>>>;
}

/// One call of an [`Endpoint`](super::Endpoint).
pub struct Call {
    /// The method that the client has named.
    pub method: String,
    /// The client's argument, in any encoding that the endpoint chooses.
    pub argument: Bytes,
    pub(crate) rows: Box<dyn RowSource>,
}

impl Call {
    /// The next rows that the client's scan finds in this region, or `None` when this call has no
    /// more. An endpoint that returns before that is not called for the rest of the region.
    pub async fn next_rows(&mut self) -> Result<Option<Vec<Row>>> {
        self.rows.next_rows().await
    }
}
