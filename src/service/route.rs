//! The routing stage: it passes each request to the handler for its kind.
//!
//! A read touches no log, so fencing would not stop a node that has lost its regions from answering
//! with stale data. The lease does: it is checked here, after the data has been read.

use std::sync::Arc;

use super::admit::Quotas;
use super::authorize::{AdminRights, Permit};
use super::handlers::{
    AdminHandler, BatchHandler, BulkLoadHandler, EndpointHandler, LockHandler, PeerHandler,
    ScanHandler,
};
use super::hooks::HookRunner;
use super::read::RegionReader;
use crate::actors::{Node, Peers};
use crate::model::{Error, Result};
use crate::rpc::Caller;
use crate::rpc::message::{Request, Response};
use crate::runtime::lease::Lease;

pub struct Router {
    lease: Arc<Lease>,
    batches: BatchHandler,
    scans: ScanHandler,
    endpoints: EndpointHandler,
    locks: LockHandler,
    bulk_loads: BulkLoadHandler,
    admin: AdminHandler,
    peers: PeerHandler,
}

impl Router {
    pub fn start(
        node: &Node,
        peers: &Peers,
        reader: &Arc<RegionReader>,
        quotas: Arc<Quotas>,
    ) -> Self {
        let hooks = HookRunner::new(node, reader.clone());
        Self {
            lease: node.engine.lease.clone(),
            batches: BatchHandler::new(node, peers, reader.clone(), hooks.clone(), quotas),
            scans: ScanHandler::start(node, reader.clone(), hooks),
            endpoints: EndpointHandler::new(node, reader.clone()),
            locks: LockHandler::new(node.regions.clone()),
            bulk_loads: BulkLoadHandler::new(node.regions.clone()),
            admin: AdminHandler::new(node, peers),
            peers: PeerHandler::new(node, peers.clone()),
        }
    }

    /// Every handler's future but a batch's is boxed, so that gets and puts do not pay for the size
    /// of the largest.
    pub async fn route(
        &self,
        caller: &Caller,
        request: Request,
        permit: Option<Permit>,
    ) -> Result<Response> {
        match request {
            Request::Batch(batch) => {
                let answers = self.batches.handle(batch, permit.as_ref()).await;
                // Some of its writes may have been applied, so it is interrupted, not refused.
                self.lease.check().map_err(|error| Error::Interrupted(error.to_string()))?;
                Ok(Response::Batch(answers))
            }
            Request::Scan(scan) => {
                let page = Box::pin(self.scans.handle(scan)).await;
                self.lease.check().and(page).map(Response::Scan)
            }
            Request::Call(call) => {
                let part = Box::pin(self.endpoints.handle(call, permit)).await;
                self.lease.check().and(part)
            }
            Request::Lock(request) => {
                let locked = Box::pin(self.locks.handle(request)).await;
                self.lease.check().and(locked).map(|()| Response::Done)
            }
            Request::Load(request) => {
                let loaded = Box::pin(self.bulk_loads.handle(request)).await;
                loaded.map(Response::Load).map_err(|error| self.doubt_without_lease(error))
            }
            Request::Locate { table, range } => {
                self.admin.locate(&table, &range).map(Response::Locate)
            }
            Request::Admin { id, request } => {
                let response = Box::pin(self.admin.handle(caller, id, request)).await;
                let mut response = response.map_err(|error| self.doubt_without_lease(error))?;
                permit.inspect(|permit| AdminRights::new(permit).redact(&mut response));
                Ok(response)
            }
            Request::Peer { to, request } => {
                let answer = Box::pin(self.peers.handle(to, request)).await;
                answer.map(Response::Peer).map_err(|error| self.doubt_without_lease(error))
            }
            Request::LogIn(_) => Err(Error::Invalid("only a connection can log in".into())),
        }
    }

    /// A server that lost its lease during a request may have misjudged it. For example, a file that
    /// its successor has deleted looks like damage. The caller then asks again, under the same id.
    fn doubt_without_lease(&self, error: Error) -> Error {
        match self.lease.check() {
            Err(lapsed) if !error.is_transient() => Error::Interrupted(lapsed.to_string()),
            _ => error,
        }
    }
}
