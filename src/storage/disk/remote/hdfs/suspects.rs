//! The data nodes that have failed lately. A name node takes ten minutes to notice a dead one, and
//! goes on offering it meanwhile.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;

use super::messages::DatanodeInfo;
use crate::runtime::time::Instant;

/// A data node is avoided for the shortest time at first, since it may only be restarting. The time
/// doubles whenever it fails again soon after.
const SHORTEST: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(600);

struct Suspect {
    node: DatanodeInfo,
    since: Instant,
    avoided_for: Duration,
}

impl Suspect {
    fn is_avoided(&self) -> bool {
        self.since.elapsed() < self.avoided_for
    }
}

#[derive(Default)]
pub struct Suspects(Mutex<HashMap<String, Suspect>>);

impl Suspects {
    pub fn add(&self, node: &DatanodeInfo, cause: impl Display) {
        let mut suspects = self.0.lock();
        suspects.retain(|_, it| it.since.elapsed() < it.avoided_for + LONGEST);
        let avoided_for = match suspects.get(&node.id.uuid) {
            Some(known) if known.is_avoided() => return,
            Some(known) => LONGEST.min(2 * known.avoided_for),
            None => SHORTEST,
        };
        metrics::counter!("minke_hdfs_data_node_failures_total").increment(1);
        let (host, port, seconds) = (&node.id.ip_addr, node.id.xfer_port, avoided_for.as_secs());
        tracing::warn!("the data node {host}:{port} is avoided for {seconds} s: {cause}");
        let suspect = Suspect { node: node.clone(), since: Instant::now(), avoided_for };
        suspects.insert(node.id.uuid.clone(), suspect);
    }

    pub fn contains(&self, node: &DatanodeInfo) -> bool {
        self.0.lock().get(&node.id.uuid).is_some_and(Suspect::is_avoided)
    }

    pub fn all(&self) -> Vec<DatanodeInfo> {
        self.0.lock().values().filter(|it| it.is_avoided()).map(|it| it.node.clone()).collect()
    }

    /// Takes note that a data node works after all.
    pub fn remove(&self, node: &DatanodeInfo) {
        self.0.lock().extract_if(|id, it| *id == node.id.uuid && it.is_avoided()).for_each(drop);
    }
}
