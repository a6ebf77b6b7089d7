//! Requests from other nodes of the cluster.

use std::sync::Arc;

use crate::actors::node::Membership;
use crate::actors::{Node, Peers};
use crate::model::ids::{STANDALONE, ServerId};
use crate::model::{Error, Result};
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::runtime::clock::Clock;

pub struct PeerHandler {
    membership: Arc<Membership>,
    clock: Arc<dyn Clock>,
    peers: Peers,
}

impl PeerHandler {
    pub fn new(node: &Node, peers: Peers) -> Self {
        Self { membership: node.membership.clone(), clock: node.engine.clock.clone(), peers }
    }

    /// Refuses a request that is meant for an earlier node at this address. A standalone server
    /// has no peers, and refuses all.
    pub async fn handle(&self, to: ServerId, request: PeerRequest) -> Result<PeerResponse> {
        if to != self.membership.member.id || to == STANDALONE {
            // A ping learns that its member is gone for good. Any other call is worth repeating.
            let is_ping = matches!(request, PeerRequest::Ping);
            let error = if is_ping { Error::Superseded } else { Error::Unavailable };
            return Err(error("the server has started anew".into()));
        }
        *self.membership.called_at.lock() = self.clock.uptime();
        self.peers.answer(request).await
    }
}
