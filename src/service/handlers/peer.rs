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
            return Err(Error::Unavailable("the server has started anew".into()));
        }
        *self.membership.called_at.lock() = self.clock.uptime();
        self.peers.answer(request).await
    }
}
