//! A table's heat map. Every server is asked, since any may have had its regions earlier.

use std::time::Duration;

use futures::future::join_all;

use super::Router;
use crate::meters::traffic::{SLICE_KEYS, map};
use crate::model::Result;
use crate::model::heat::{HeatKind, HeatMap, HeatWindow, TrafficQuery};
use crate::model::ids::TableId;
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::runtime::time::timeout;

/// The keys of one column that all servers send together, unless each would send too few.
const COLUMN_KEYS: usize = 4096;
const FEWEST_KEYS: usize = 32;
/// A map without one server is worth more than none.
const PATIENCE: Duration = Duration::from_secs(3);

impl Router {
    pub(super) async fn heat_map(
        &self,
        table_id: TableId,
        window: HeatWindow,
        kind: HeatKind,
    ) -> Result<HeatMap> {
        let members = self.node.membership.members.borrow().clone();
        let keys = (COLUMN_KEYS / members.len().max(1)).clamp(FEWEST_KEYS, 2 * SLICE_KEYS) as u16;
        let end = self.node.engine.clock.now() / 1000;
        let query = TrafficQuery { table_id, window, kind, end, keys };
        let ask = |id| timeout(PATIENCE, self.peers.call(id, PeerRequest::Traffic(query)));
        let answers = join_all(members.iter().map(|member| ask(member.id))).await;
        let (mut reports, mut silent) = (Vec::new(), Vec::new());
        for (member, answer) in members.iter().zip(answers) {
            match answer {
                Ok(Ok(PeerResponse::Traffic(report))) => reports.push(report),
                _ => silent.push(member.address.clone()),
            }
        }
        self.node.blocking_reads.run(move || Ok(map::draw(&query, &reports, silent))).await
    }
}
