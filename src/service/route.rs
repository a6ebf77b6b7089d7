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
use crate::meters::damage;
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
        let on_lapse = OnLapse::of(&request);
        let outcome = match request {
            Request::Batch(batch) => {
                Ok(Response::Batch(self.batches.handle(batch, permit.as_ref()).await))
            }
            Request::Scan(scan) => Box::pin(self.scans.handle(scan)).await.map(Response::Scan),
            Request::Call(call) => Box::pin(self.endpoints.handle(call, permit)).await,
            Request::Lock(request) => {
                Box::pin(self.locks.handle(request)).await.map(|()| Response::Done)
            }
            Request::Load(request) => {
                Box::pin(self.bulk_loads.handle(request)).await.map(Response::Load)
            }
            Request::Locate { table, range } => {
                self.admin.locate(&table, &range).map(Response::Locate)
            }
            Request::Admin { id, request } => {
                Box::pin(self.admin.handle(caller, id, request)).await.map(|mut response| {
                    permit.inspect(|permit| AdminRights::new(permit).redact(&mut response));
                    response
                })
            }
            Request::Peer { to, request } => {
                Box::pin(self.peers.handle(to, request)).await.map(Response::Peer)
            }
            Request::LogIn(_) => Err(Error::Invalid("only a connection can log in".into())),
            Request::Ping => Ok(Response::Done),
        };
        match self.lease.check() {
            Ok(()) => outcome,
            Err(lapsed) => on_lapse.apply(outcome, lapsed),
        }
    }
}

/// What becomes of a request that has outlasted the lease.
enum OnLapse {
    /// It changed nothing that lasts, and what it read may be stale.
    Refuse,
    /// What it read may be stale, and some of its writes may have been applied.
    Interrupt,
    /// Fencing makes its success hold. But it may have failed only because a successor was at work,
    /// so the caller asks again, under the same id.
    InterruptIfFailed,
}

impl OnLapse {
    fn of(request: &Request) -> Self {
        use Request::*;
        match request {
            Scan(_) | Call(_) | Lock(_) | Locate { .. } | LogIn(_) | Ping => Self::Refuse,
            Batch(_) => Self::Interrupt,
            Load(_) | Admin { .. } | Peer { .. } => Self::InterruptIfFailed,
        }
    }

    fn apply(self, outcome: Result<Response>, lapsed: Error) -> Result<Response> {
        // A file that a successor has deleted looks like damage. The retry finds any that is real.
        if let Err(Error::Damaged { file, .. }) = &outcome {
            damage::withdraw(
                file,
                "this server was out of touch, so it may just have been deleted",
            );
        }
        let is_failed_for_good = outcome.as_ref().is_err_and(|error| !error.is_transient());
        match self {
            Self::Refuse => Err(lapsed),
            Self::InterruptIfFailed if !is_failed_for_good => outcome,
            Self::Interrupt | Self::InterruptIfFailed => {
                Err(Error::Interrupted(lapsed.to_string()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::disk::format;

    #[test]
    fn damage_that_is_met_after_a_lapse_raises_no_alert_unless_a_region_lists_the_file() {
        let lapsed = || Error::Unavailable("lapsed".into());
        for (file, is_listed) in [("lapse/collected", false), ("lapse/listed", true)] {
            let error = format::damaged(file, "it is missing");
            let _stand_in = is_listed.then(|| damage::hold(file));
            let outcome = OnLapse::InterruptIfFailed.apply(Err(error), lapsed());
            assert!(matches!(outcome, Err(Error::Interrupted(_))), "{outcome:?}");
            assert_eq!(damage::hold(file).is_some(), is_listed);
        }
    }
}
