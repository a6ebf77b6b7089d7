//! A table's heat map. Every server is asked, since any may have had its regions earlier.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use crate::actors::node::{BlockingReads, Membership};
use crate::actors::{Node, Peers};
use crate::meters::traffic::{SLICE_KEYS, map};
use crate::model::Result;
use crate::model::heat::{HeatKind, HeatMap, HeatWindow, TrafficQuery};
use crate::model::ids::TableId;
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::runtime::clock::Clock;
use crate::runtime::time::timeout;

/// The keys that all servers together send for one column of the map.
const COLUMN_KEYS: usize = 4096;
/// Each server sends at least this many, however many servers there are.
const FEWEST_KEYS: usize = 32;
/// A server that takes longer is left out, since a partial map is better than none.
const TIMEOUT: Duration = Duration::from_secs(3);

pub struct HeatMapHandler {
    membership: Arc<Membership>,
    blocking_reads: Arc<BlockingReads>,
    clock: Arc<dyn Clock>,
    peers: Peers,
}

impl HeatMapHandler {
    pub fn new(node: &Node, peers: Peers) -> Self {
        Self {
            membership: node.membership.clone(),
            blocking_reads: node.blocking_reads.clone(),
            clock: node.engine.clock.clone(),
            peers,
        }
    }

    pub async fn handle(
        &self,
        table_id: TableId,
        window: HeatWindow,
        kind: HeatKind,
    ) -> Result<HeatMap> {
        let members = self.membership.members.borrow().clone();
        let keys = (COLUMN_KEYS / members.len().max(1)).clamp(FEWEST_KEYS, 2 * SLICE_KEYS) as u16;
        let end = self.clock.now() / 1000;
        let query = TrafficQuery { table_id, window, kind, end, keys };
        let ask = |id| timeout(TIMEOUT, self.peers.call(id, PeerRequest::Traffic(query)));
        let answers = join_all(members.iter().map(|member| ask(member.id))).await;
        let (mut reports, mut silent) = (Vec::new(), Vec::new());
        for (member, answer) in members.iter().zip(answers) {
            match answer {
                Ok(Ok(PeerResponse::Traffic(report))) => reports.push(report),
                _ => silent.push(member.address.clone()),
            }
        }
        self.blocking_reads.run(move || Ok(map::draw(&query, &reports, silent))).await
    }
}
