//! Calls from one node to another. [`Peers`] makes them, and `handler.rs` answers them. A node's
//! call to itself goes straight to its own handler.

mod handler;

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use handler::PeerHandler;

use super::Node;
use super::master::Master;
use super::node::Membership;
use super::region_server::RegionServer;
use crate::catalog::Catalog;
use crate::cluster::Member;
use crate::model::ids::ServerId;
use crate::model::{Error, Result};
use crate::rpc::links::{Limits, Links};
use crate::rpc::message::{Request, Response};
use crate::rpc::peer::{Obeyed, Orders, PeerRequest, PeerResponse, Report};
use crate::rpc::unexpected_response;
use crate::runtime::time::Instant;

/// The timeouts of calls: those that need no storage, most others, and those that may rewrite or
/// read a whole table.
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
const USUAL_TIMEOUT: Duration = Duration::from_secs(120);
const LONG_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a node may take to greet a new connection.
const GREETING_TIMEOUT: Duration = Duration::from_millis(1500);

/// The client for calls to the members of this cluster, this node included.
#[derive(Clone)]
pub struct Peers {
    /// This node's own region server.
    pub server: Addr<RegionServer>,
    membership: Arc<Membership>,
    links: Arc<Links>,
    handler: Arc<PeerHandler>,
}

/// Calls a node that need not be a member of this cluster.
pub async fn call_at(
    links: &Links,
    (to, address): (ServerId, &str),
    request: PeerRequest,
) -> Result<PeerResponse> {
    use PeerRequest::*;
    let timeout = match request {
        Report | Roots | Ping | FilesInUse(_) => SHORT_TIMEOUT,
        Compact { .. } => LONG_TIMEOUT,
        Change { ref request, .. } if request.is_unhurried() => LONG_TIMEOUT,
        _ => USUAL_TIMEOUT,
    };
    let limits = Limits {
        deadline: Instant::now() + timeout,
        greeting: Some(GREETING_TIMEOUT),
        ping_after: (timeout > SHORT_TIMEOUT).then_some(SHORT_TIMEOUT),
    };
    match links.call(address, &Request::Peer { to, request }, 0, limits).await? {
        Response::Peer(response) => Ok(response),
        _ => Err(unexpected_response()),
    }
}

impl Peers {
    pub(super) fn new(node: &Node, server: Addr<RegionServer>, master: Addr<Master>) -> Self {
        Self {
            membership: node.membership.clone(),
            links: Links::new(node.security.dialer(None)).into(),
            handler: PeerHandler::new(node, server.clone(), master).into(),
            server,
        }
    }

    /// Calls a member. The call fails as soon as that stops being one, without waiting for a
    /// timeout.
    pub async fn call(&self, to: ServerId, request: PeerRequest) -> Result<PeerResponse> {
        if to == self.membership.member.id {
            return Box::pin(self.answer(request)).await;
        }
        let mut members = self.membership.members.subscribe();
        let member = members.borrow().iter().find(|member| member.id == to).cloned();
        let absent = || Error::Unavailable("the server that is needed has left the cluster".into());
        let Member { address, .. } = member.ok_or_else(absent)?;
        tokio::select! {
            response = call_at(&self.links, (to, &address), request) => response,
            _ = members.wait_for(|members| members.iter().all(|member| member.id != to)) => {
                Err(Error::Interrupted(format!("{address} has left the cluster")))
            }
        }
    }

    /// Calls the oldest member, or this node while it knows of none.
    pub async fn call_master(&self, request: PeerRequest) -> Result<PeerResponse> {
        let master = self.membership.members.borrow().first().map(|member| member.id);
        self.call(master.unwrap_or(self.membership.member.id), request).await
    }

    /// Has this node answer a request, whichever node it comes from.
    pub async fn answer(&self, request: PeerRequest) -> Result<PeerResponse> {
        self.handler.answer(request).await
    }

    /// Sends orders. This node is given the catalog that they name, and others read it from
    /// storage.
    pub async fn order(
        &self,
        to: ServerId,
        orders: Orders,
        catalog: Arc<Catalog>,
    ) -> Result<Obeyed> {
        if to == self.membership.member.id {
            return self.handler.obey(orders, catalog).await;
        }
        match self.call(to, PeerRequest::Orders(orders)).await? {
            PeerResponse::Obeyed(obeyed) => Ok(obeyed),
            _ => Err(unexpected_response()),
        }
    }

    pub async fn report(&self, of: ServerId) -> Result<Report> {
        match self.call(of, PeerRequest::Report).await? {
            PeerResponse::Report(report) => Ok(report),
            _ => Err(unexpected_response()),
        }
    }
}
