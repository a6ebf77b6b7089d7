//! A batch: its writes go to their regions, then its gets are read.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::Router;
use crate::actors::ask;
use crate::actors::node::not_serving;
use crate::actors::region::{ToRegion, WriteBatch};
use crate::model::{Action, Mutation, Result, Row};
use crate::rpc::message::{Answer, Batch, LockId, RoutedAction, Sender};
use crate::storage::catalog::RegionId;

/// Bytes of rows after which the rest of a response is deferred.
pub const RESPONSE_BYTES: usize = 4 << 20;

/// The writes for one region, and their places in the batch.
#[derive(Default)]
struct Share {
    places: Vec<usize>,
    writes: Vec<(u64, Mutation, Option<LockId>)>,
}

impl Router {
    pub(super) async fn batch(&self, Batch { sender, actions }: Batch) -> Vec<Answer> {
        let mut answers = vec![Answer::Deferred; actions.len()];
        let mut shares = BTreeMap::<RegionId, Share>::new();
        let mut gets = Vec::new();
        for (place, routed) in actions.into_iter().enumerate() {
            let RoutedAction { region, sequence, action, lock } = routed;
            match (action.validate(), action) {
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
            let writing = shares.into_iter().map(|(region, Share { places, writes })| async move {
                let count = writes.len();
                let answers = self.write(region, sender, writes).await;
                places
                    .into_iter()
                    .zip(answers.unwrap_or_else(|e| vec![Answer::Done(Err(e)); count]))
            });
            let mut are_finished = true;
            for (place, answer) in join_all(writing).await.into_iter().flatten() {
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
        self.read_rows(gets, bytes, &mut answers).await;
        answers
    }

    async fn write(
        &self,
        region: RegionId,
        sender: Sender,
        writes: Vec<(u64, Mutation, Option<LockId>)>,
    ) -> Result<Vec<Answer>> {
        let published = self.admit(region, &sender).await?;
        if !writes
            .iter()
            .all(|(_, mutation, _)| published.view.region.range.contains(mutation.row()))
        {
            return Err(not_serving(region));
        }
        let written =
            ask(&published.address, |reply| ToRegion::Write(WriteBatch { sender, writes, reply }));
        drop(published);
        written.await
    }
}
