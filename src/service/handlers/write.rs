//! The writes of a batch. One message takes all of a region's writes to its actor.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use actix::Addr;
use futures::future::join_all;
use tokio::sync::mpsc::unbounded_channel;

use crate::actors::coprocessor_host::Hooks;
use crate::actors::node::not_serving;
use crate::actors::region::{Region, ToRegion, WriteBatch};
use crate::actors::{Node, Peers, ask};
use crate::model::ids::RegionId;
use crate::model::lock::LockId;
use crate::model::{Mutation, Result};
use crate::rpc::message::{Answer, Sender};
use crate::runtime::time::Instant;
use crate::service::admit::Backpressure;
use crate::service::hooks::HookRunner;

/// A mutation, with its client's write number for it and the row lock that it is made under.
type Write = (u64, Mutation, Option<LockId>);

/// The writes for one region, and their indexes in the batch.
#[derive(Default)]
pub struct RegionWrites {
    indexes: Vec<usize>,
    writes: Vec<Write>,
}

impl RegionWrites {
    #[inline]
    pub fn push(&mut self, index: usize, write: Write) {
        self.indexes.push(index);
        self.writes.push(write);
    }
}

pub struct WriteHandler {
    backpressure: Backpressure,
    hooks: HookRunner,
    regions_at_once: usize,
}

impl WriteHandler {
    pub fn new(node: &Node, peers: &Peers, hooks: HookRunner) -> Self {
        Self {
            backpressure: Backpressure::new(node, peers.server.clone()),
            hooks,
            regions_at_once: node.config.regions_at_once(),
        }
    }

    /// Returns each write's answer, with its index in the batch.
    pub async fn handle(
        &self,
        sender: Sender,
        writes: BTreeMap<RegionId, RegionWrites>,
    ) -> impl Iterator<Item = (usize, Answer)> + use<> {
        let stalled_since = &OnceLock::new();
        let mut writing =
            writes.into_iter().map(|(region, RegionWrites { indexes, writes })| async move {
                let count = writes.len();
                let answers = self.write(region, sender, writes, stalled_since).await;
                let answers = answers.unwrap_or_else(|error| vec![Answer::Done(Err(error)); count]);
                indexes.into_iter().zip(answers)
            });
        let mut written = Vec::new();
        while writing.len() > 0 {
            written.append(&mut join_all(writing.by_ref().take(self.regions_at_once)).await);
        }
        written.into_iter().flatten()
    }

    async fn write(
        &self,
        region: RegionId,
        sender: Sender,
        writes: Vec<Write>,
        stalled_since: &OnceLock<Instant>,
    ) -> Result<Vec<Answer>> {
        let online = self.backpressure.wait_for_room(region, &sender, stalled_since).await?;
        if !writes.iter().all(|(_, mutation, _)| online.view.region.range.contains(mutation.row()))
        {
            return Err(not_serving(region));
        }
        let (region, hooks) = (online.address.clone(), online.hooks.clone());
        drop(online);
        match hooks.filter(|it| it.chain.observes_writes || it.chain.observes_log) {
            None => {
                ask(&region, |reply| {
                    ToRegion::Write(WriteBatch { sender, writes, tracer: None, reply })
                })
                .await
            }
            Some(hooks) => Box::pin(self.write_observed(region, hooks, sender, writes)).await,
        }
    }

    /// The region sends back each write as its "before" hooks left it, for the "after" hooks.
    async fn write_observed(
        &self,
        region: Addr<Region>,
        hooks: Hooks,
        sender: Sender,
        writes: Vec<Write>,
    ) -> Result<Vec<Answer>> {
        let (tracer, mut traces) = unbounded_channel();
        let write =
            |reply| ToRegion::Write(WriteBatch { sender, writes, tracer: Some(tracer), reply });
        let answers = ask(&region, write).await?;
        let writes =
            std::iter::from_fn(|| traces.try_recv().ok()).map(|it| (it.index, it)).collect();
        self.hooks.after_writes(hooks, sender.origin, writes, answers).await
    }
}
