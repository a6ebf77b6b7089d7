//! The requests that the page makes, in its viewer's name.

use std::time::Duration;

use crate::model::heat::{HeatKind, HeatMap, HeatWindow};
use crate::model::{Error, Result};
use crate::rpc::message::{AdminRequest, RegionInfo, Request, Response, Status, TableInfo};
use crate::rpc::unexpected_response;
use crate::rpc::{Caller, Service};
use crate::runtime::time::timeout;

/// A page makes at most two slow requests in a row, and its connection is closed after 10 s.
const TIMEOUT: Duration = Duration::from_secs(4);

pub struct AdminClient<'a> {
    pub service: &'a dyn Service,
    pub caller: &'a Caller,
}

impl AdminClient<'_> {
    async fn ask(&self, request: AdminRequest) -> Result<Response> {
        let call = self.service.call(self.caller, Request::Admin { id: 0, request });
        let late = || Error::Timeout("not every server answers".into());
        timeout(TIMEOUT, call).await.map_err(|_| late())?
    }

    pub async fn status(&self) -> Result<Status> {
        match self.ask(AdminRequest::Status).await? {
            Response::Status(status) => Ok(status),
            _ => Err(unexpected_response()),
        }
    }

    pub async fn tables(&self) -> Result<Vec<TableInfo>> {
        match self.ask(AdminRequest::List { namespace: None, pattern: None }).await? {
            Response::Tables(tables) => Ok(tables),
            _ => Err(unexpected_response()),
        }
    }

    pub async fn table(&self, name: &str) -> Result<TableInfo> {
        match self.ask(AdminRequest::Describe(name.into())).await? {
            Response::Tables(mut tables) => tables.pop().ok_or_else(unexpected_response),
            _ => Err(unexpected_response()),
        }
    }

    pub async fn regions(&self, table: &str) -> Result<Vec<RegionInfo>> {
        match self.ask(AdminRequest::ListRegions { table: table.into(), row: None }).await? {
            Response::Regions(regions) => Ok(regions),
            _ => Err(unexpected_response()),
        }
    }

    pub async fn heat(&self, table: &str, window: HeatWindow, kind: HeatKind) -> Result<HeatMap> {
        match self.ask(AdminRequest::Heat { table: table.into(), window, kind }).await? {
            Response::Heat(map) => Ok(map),
            _ => Err(unexpected_response()),
        }
    }
}
