//! A batch: its writes go to their regions, then its gets are read.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use actix::Addr;
use futures::future::{join_all, try_join_all};
use tokio::sync::mpsc::unbounded_channel;

use super::authorize::Permit;
use super::gets::Placed;
use super::quotas::adds_data;
use super::{Router, observed};
use crate::actors::ask;
use crate::actors::host::Hooks;
use crate::actors::node::not_serving;
use crate::actors::region::{Region, ToRegion, WriteBatch};
use crate::model::ids::RegionId;
use crate::model::{Action, Error, Mutation, Result, Row};
use crate::rpc::message::{Answer, Batch, LockId, Origin, RoutedAction, Sender};
use crate::runtime::time::Instant;

/// Bytes of rows after which the rest of a response is deferred.
pub const RESPONSE_BYTES: usize = 4 << 20;

/// The writes for one region, and their places in the batch.
#[derive(Default)]
struct Share {
    places: Vec<usize>,
    writes: Vec<(u64, Mutation, Option<LockId>)>,
}

impl Router {
    pub(super) async fn batch(
        &self,
        Batch { sender, actions }: Batch,
        permit: Option<&Permit>,
    ) -> Vec<Answer> {
        let mut answers = vec![Answer::Deferred; actions.len()];
        let mut shares = BTreeMap::<RegionId, Share>::new();
        let mut gets = Vec::new();
        // No action may overtake one for the same row that will be sent again.
        let mut put_off = BTreeMap::new();
        for (place, routed) in actions.into_iter().enumerate() {
            let RoutedAction { region, sequence, mut action, lock } = routed;
            let allowed = match put_off.get(&region) {
                Some(error) => Err(Error::clone(error)),
                None => self.allow(region, &mut action, sender.origin, permit),
            };
            if let Some(error) = allowed.as_ref().err().filter(|error| error.is_transient()) {
                put_off.insert(region, error.clone());
            }
            match (allowed, action) {
                (Err(error), _) => answers[place] = Answer::Done(Err(error)),
                (Ok(()), Action::Get(get)) => gets.push((place, region, get)),
                (Ok(()), Action::Mutate(mutation)) => {
                    let share = shares.entry(region).or_default();
                    share.places.push(place);
                    share.writes.push((sequence, mutation, lock));
                }
            }
        }

        let mut bytes = 0;
        if !shares.is_empty() {
            let waits_since = &OnceLock::new();
            let mut writing =
                shares.into_iter().map(|(region, Share { places, writes })| async move {
                    let count = writes.len();
                    let answers = self.write(region, sender, writes, waits_since).await;
                    places
                        .into_iter()
                        .zip(answers.unwrap_or_else(|e| vec![Answer::Done(Err(e)); count]))
                });
            let mut are_finished = true;
            let mut written = Vec::new();
            while writing.len() > 0 {
                let some = writing.by_ref().take(self.node.config.regions_at_once());
                written.append(&mut join_all(some).await);
            }
            for (place, answer) in written.into_iter().flatten() {
                let size = answer.row().map_or(0, Row::size);
                // The region remembers an outcome that does not fit, and the retry gets it.
                if size == 0 || bytes == 0 || bytes + size <= RESPONSE_BYTES {
                    bytes += size;
                    answers[place] = answer;
                }
                are_finished &= answers[place].is_final();
            }
            // A get must not be answered before a write that precedes it.
            if !are_finished || bytes > RESPONSE_BYTES {
                return answers;
            }
        }
        if sender.origin == Origin::Index
            && let Err(error) = Box::pin(self.wait_for_writes(&gets)).await
        {
            gets.drain(..)
                .for_each(|(place, ..)| answers[place] = Answer::Done(Err(error.clone())));
        }
        self.read_rows(gets, sender.origin, bytes, &mut answers).await;
        answers
    }

    #[inline]
    fn allow(
        &self,
        region: RegionId,
        action: &mut Action,
        origin: Origin,
        permit: Option<&Permit>,
    ) -> Result<()> {
        action.validate()?;
        permit
            .iter()
            .try_for_each(|permit| permit.check_action(&*self.node.regions.get(region)?, action))?;
        self.charge(region, origin, permit, || adds_data(action))
    }

    async fn wait_for_writes(&self, gets: &[Placed]) -> Result<()> {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        gets.iter()
            .for_each(|(_, region, get)| rows.entry(*region).or_default().push(get.row.clone()));
        let wait = async |(region, rows)| {
            let region = self.node.regions.get(region)?.address.clone();
            ask(&region, |reply| ToRegion::Barrier(rows, reply)).await
        };
        try_join_all(rows.into_iter().map(wait)).await.map(drop)
    }

    async fn write(
        &self,
        region: RegionId,
        sender: Sender,
        writes: Vec<(u64, Mutation, Option<LockId>)>,
        waits_since: &OnceLock<Instant>,
    ) -> Result<Vec<Answer>> {
        let published = self.admit(region, &sender, waits_since).await?;
        if !writes
            .iter()
            .all(|(_, mutation, _)| published.view.region.range.contains(mutation.row()))
        {
            return Err(not_serving(region));
        }
        let (region, hooks) = (published.address.clone(), published.hooks.clone());
        drop(published);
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

    async fn write_observed(
        &self,
        region: Addr<Region>,
        hooks: Hooks,
        sender: Sender,
        writes: Vec<(u64, Mutation, Option<LockId>)>,
    ) -> Result<Vec<Answer>> {
        let (tracer, mut traces) = unbounded_channel();
        let write =
            |reply| ToRegion::Write(WriteBatch { sender, writes, tracer: Some(tracer), reply });
        let mut answers = ask(&region, write).await?;
        let writes =
            std::iter::from_fn(|| traces.try_recv().ok()).map(|it| (it.index, it)).collect();
        let observing = self.node.coprocessors.run(async move || {
            observed::after_writes(hooks, sender.origin, writes, &mut answers).await;
            Ok(answers)
        });
        observing.await
    }
}
