//! The server's [`Service`]: it admits a request, then routes it to the actor or the view that can
//! answer. It runs on the thread of the request's connection.

mod admin;
mod admit;
mod authorize;
mod batch;
mod call;
mod gets;
mod heat;
mod load;
mod locks;
mod metering;
mod observed;
mod pins;
mod quotas;
mod scan;
mod status;
mod storage;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use dashmap::DashSet;
pub use observed::OwnRegion;

use crate::actors::host::Hooks;
use crate::actors::node::OnlineRegion;
use crate::actors::{Node, Peers};
use crate::model::ids::STANDALONE;
use crate::model::ids::TableId;
use crate::model::limits::MAX_NESTING;
use crate::model::{Error, Result, Timestamp};
use crate::rpc::message::{Credential, Origin, Proof, Request, Response};
use crate::rpc::{Binding, Caller, Service};

/// An index keeps the entries of what has expired for this long, since that may show again on a
/// server whose clock is behind.
const CLOCK_MARGIN_MS: u64 = 3_600_000;

pub struct Router {
    node: Arc<Node>,
    peers: Peers,
    pins: Arc<pins::Pins>,
    allowances: quotas::Allowances,
    /// Memstore use when the region server was last asked to flush.
    relieved_at: AtomicU64,
    /// The indexes that a lookup has had cleaned, while that lasts.
    cleaning: Arc<DashSet<TableId>>,
}

impl Router {
    pub fn start(node: Arc<Node>, peers: Peers) -> Arc<Self> {
        Arc::new(Self {
            pins: pins::Pins::start(&node),
            node,
            cleaning: Arc::default(),
            peers,
            allowances: Default::default(),
            relieved_at: AtomicU64::new(0),
        })
    }
}

#[async_trait::async_trait]
impl Service for Router {
    async fn call(&self, caller: &Caller, request: Request) -> Result<Response> {
        self.meter(caller, request).await
    }

    fn log_in(
        &self,
        caller: &Caller,
        credential: &Credential,
        binding: Option<&Binding>,
    ) -> Result<(Caller, Option<Proof>)> {
        self.identify(caller, credential, binding)
            .inspect_err(|error| self.note_refusal(caller, error))
    }
}

impl Router {
    async fn route(&self, caller: &Caller, mut request: Request) -> Result<Response> {
        let permit = self.authorize(caller, &mut request)?;
        request.check_limits()?;
        if matches!(request.origin(), Origin::Coprocessor(depth) if depth > MAX_NESTING) {
            let cause = format!("coprocessors are nested more than {MAX_NESTING} deep");
            return Err(Error::Invalid(cause));
        }
        match request {
            Request::Call(call) => {
                self.charge(call.scan.region, call.scan.origin, permit.as_ref(), || false)?;
                let part = Box::pin(self.call_endpoint(call, permit)).await;
                self.node.engine.lease.check().and(part)
            }
            Request::Batch(batch) => {
                self.node.engine.lease.check()?;
                let answers = self.batch(batch, permit.as_ref()).await;
                // Reads and failed checks touch no log, so no seal would have stopped them.
                self.node
                    .engine
                    .lease
                    .check()
                    .map_err(|error| Error::Interrupted(error.to_string()))?;
                Ok(Response::Batch(answers))
            }
            Request::Scan(scan) => {
                self.charge(scan.region, scan.origin, permit.as_ref(), || false)?;
                let page = Box::pin(self.scan(scan)).await;
                self.node.engine.lease.check().and(page).map(Response::Scan)
            }
            Request::Peer { to, request }
                if to == self.node.membership.member.id && to != STANDALONE =>
            {
                *self.node.membership.called_at.lock() = self.node.engine.clock.uptime();
                Box::pin(self.peers.answer(request)).await.map(Response::Peer)
            }
            Request::Peer { .. } => Err(Error::Unavailable("the server has started anew".into())),
            Request::Locate { table, range } => self.locate(&table, &range).map(Response::Locate),
            Request::Admin { id, request } => {
                let mut response = Box::pin(self.admin(caller, id, request)).await?;
                permit.inspect(|permit| permit.censor(&mut response));
                Ok(response)
            }
            Request::LogIn(_) => Err(Error::Invalid("only a connection can log in".into())),
            Request::Load(request) => Box::pin(self.load(request)).await.map(Response::Load),
            Request::Lock(request) => {
                let locked = Box::pin(self.lock(request)).await;
                self.node.engine.lease.check().and(locked).map(|()| Response::Done)
            }
        }
    }
}

/// The hooks that a read must go through, if any.
#[inline]
fn guarding(region: &OnlineRegion, origin: Origin) -> Option<&Hooks> {
    region.hooks.as_ref().filter(|hooks| hooks.guard_reads() && origin != Origin::Index)
}

/// The time by which cells expire for a read.
#[inline]
fn now_for(node: &Node, origin: Origin) -> Timestamp {
    let margin = if origin == Origin::Index { CLOCK_MARGIN_MS } else { 0 };
    node.engine.clock.now().saturating_sub(margin)
}
