//! Batches, which carry every get and write. The writes go to their regions first, and then the
//! gets are read.
//!
//! An action that is left [`Answer::Deferred`] is sent again by the client. No action may take
//! effect before an earlier one for the same row that the client will send again.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::get::{BatchGet, GetHandler};
use super::write::{RegionWrites, WriteHandler};
use crate::actors::node::OnlineRegions;
use crate::actors::{Node, Peers};
use crate::model::ids::RegionId;
use crate::model::{Action, Error, Result, Row};
use crate::rpc::message::{Answer, Batch, Origin, RoutedAction};
use crate::service::admit::{Quotas, adds_data};
use crate::service::authorize::{DataRights, Permit};
use crate::service::hooks::HookRunner;
use crate::service::read::RegionReader;

/// Once a response has this many bytes of rows, the rest of its batch is deferred.
pub const RESPONSE_BYTES: usize = 4 << 20;

pub struct BatchHandler {
    regions: Arc<OnlineRegions>,
    quotas: Arc<Quotas>,
    writes: WriteHandler,
    gets: GetHandler,
}

impl BatchHandler {
    pub fn new(
        node: &Node,
        peers: &Peers,
        reader: Arc<RegionReader>,
        hooks: HookRunner,
        quotas: Arc<Quotas>,
    ) -> Self {
        Self {
            regions: node.regions.clone(),
            quotas,
            writes: WriteHandler::new(node, peers, hooks.clone()),
            gets: GetHandler::new(reader, hooks),
        }
    }

    pub async fn handle(
        &self,
        Batch { sender, actions }: Batch,
        permit: Option<&Permit>,
    ) -> Vec<Answer> {
        let mut answers = vec![Answer::Deferred; actions.len()];
        let (writes, gets) = self.admit_actions(actions, sender.origin, permit, &mut answers);
        let mut response_bytes = 0;
        if !writes.is_empty() {
            let mut are_all_final = true;
            for (index, answer) in self.writes.handle(sender, writes).await {
                let size = answer.row().map_or(0, Row::size);
                // The region remembers an outcome that does not fit, and the retry gets it.
                if size == 0 || response_bytes == 0 || response_bytes + size <= RESPONSE_BYTES {
                    response_bytes += size;
                    answers[index] = answer;
                }
                are_all_final &= answers[index].is_final();
            }
            // A get must not be answered before a write that precedes it.
            if !are_all_final || response_bytes > RESPONSE_BYTES {
                return answers;
            }
        }
        self.gets.handle(gets, sender.origin, response_bytes, &mut answers).await;
        answers
    }

    /// Answers the actions that are refused, and sorts the others into writes and gets.
    #[inline]
    fn admit_actions(
        &self,
        actions: Vec<RoutedAction>,
        origin: Origin,
        permit: Option<&Permit>,
        answers: &mut [Answer],
    ) -> (BTreeMap<RegionId, RegionWrites>, Vec<BatchGet>) {
        let (mut writes, mut gets) = (BTreeMap::<_, RegionWrites>::new(), Vec::new());
        // After a refusal that the client will retry, the region's later actions get the same one.
        let mut transient_refusals = BTreeMap::new();
        for (index, routed) in actions.into_iter().enumerate() {
            let RoutedAction { region, write_number, mut action, lock } = routed;
            let admitted = match transient_refusals.get(&region) {
                Some(error) => Err(Error::clone(error)),
                None => self.admit_action(region, &mut action, origin, permit),
            };
            if let Some(error) = admitted.as_ref().err().filter(|error| error.is_transient()) {
                transient_refusals.insert(region, error.clone());
            }
            match (admitted, action) {
                (Err(error), _) => answers[index] = Answer::Done(Err(error)),
                (Ok(()), Action::Get(get)) => gets.push(BatchGet { index, region, get }),
                (Ok(()), Action::Mutate(mutation)) => {
                    writes.entry(region).or_default().push(index, (write_number, mutation, lock));
                }
            }
        }
        (writes, gets)
    }

    #[inline]
    fn admit_action(
        &self,
        region: RegionId,
        action: &mut Action,
        origin: Origin,
        permit: Option<&Permit>,
    ) -> Result<()> {
        action.validate()?;
        if let Some(permit) = permit {
            DataRights::new(permit, &*self.regions.get(region)?).check_action(action)?;
        }
        self.quotas.charge(region, origin, permit, || adds_data(action))
    }
}
