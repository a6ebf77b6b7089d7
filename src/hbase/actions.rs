//! HBase's Get, Mutate and Multi. Their actions are translated here, and a `BatchRunner` runs them.

use std::sync::Arc;

use bytes::Bytes;

use super::batch::{BatchRunner, Done, Step, read_result};
use super::call::RpcCall;
use super::cells::take_cells;
use super::meta::MetaTable;
use super::proto::{self, ActionOutcome, RegionOutcomes, RowResult};
use super::region_finder::RegionFinder;
use super::{Exception, Result};
use crate::client::joined_rows::JoinedRows;
use crate::model::spec::RegionSpec;
use crate::runtime::memory::Pool;

pub struct Actions {
    finder: Arc<RegionFinder>,
    meta: MetaTable,
    runner: BatchRunner,
}

/// The actions for one region. The results of their steps come in the same order.
enum Group {
    Refused(Exception),
    /// One step stands for this many actions, whose indexes are their positions.
    Atomic(u64),
    /// The index of each action, and why it is refused. Each that is not refused has a step.
    Separate(Vec<(u64, Option<Exception>)>),
}

impl Actions {
    pub fn new(
        finder: Arc<RegionFinder>,
        meta: MetaTable,
        results: Arc<Pool>,
        joined_rows: Arc<JoinedRows>,
    ) -> Self {
        Self { finder, meta, runner: BatchRunner::new(results, joined_rows) }
    }

    pub async fn get(
        &self,
        call: &mut RpcCall<'_>,
        request: proto::GetRequest,
    ) -> Result<proto::GetResponse> {
        if request.region.is_meta() {
            let row = self.meta.get(call, &request.get).await?;
            let result = read_result(call, row, !request.get.is_existence_only)?;
            return Ok(proto::GetResponse { result });
        }
        let step = Step::get(self.finder.online_region(&request.region)?.id, &request.get)?;
        Ok(proto::GetResponse { result: self.runner.run(call, vec![step]).await.remove(0)?.result })
    }

    pub async fn mutate(
        &self,
        call: &mut RpcCall<'_>,
        request: proto::MutateRequest,
    ) -> Result<proto::MutateResponse> {
        request.check_inline_edits()?;
        let region = self.user_region(&request.region)?;
        let part = (
            &request.mutation,
            take_cells(&mut call.request_cells, request.mutation.cells_in_block)?,
        );
        let step =
            Step::write(&region, &[part], request.condition.as_deref(), request.nonce_group)?;
        let Done { result, is_applied } = self.runner.run(call, vec![step]).await.remove(0)?;
        let has_result = is_applied && request.mutation.accumulates();
        Ok(proto::MutateResponse { result: has_result.then_some(result), is_applied })
    }

    pub async fn multi(
        &self,
        call: &mut RpcCall<'_>,
        request: proto::MultiRequest,
    ) -> Result<proto::MultiResponse> {
        if request.condition.is_some() && request.regions.len() > 1 {
            return Err(Exception::unsupported("one condition for several groups of actions"));
        }
        let (mut steps, mut groups) = (Vec::new(), Vec::new());
        for group in request.decode_groups() {
            groups.push(self.translate(&request, &group?, &mut call.request_cells, &mut steps)?);
        }
        // Clients before 2.4 have one group, and its condition and `is_applied` beside it.
        let is_conditional = request.condition.is_some();
        drop(request);
        let mut results = self.runner.run(call, steps).await.into_iter();
        let mut next = || results.next().expect("each step has a result");
        let mut regions: Vec<_> =
            groups.into_iter().map(|group| group.outcomes(&mut next)).collect();
        let is_applied = regions.first().and_then(|it| it.is_applied).filter(|_| is_conditional);
        if is_applied.is_some() {
            // They look at `is_applied` only if the actions have no results.
            regions[0].outcomes.iter_mut().for_each(|outcome| outcome.result = None);
        }
        Ok(proto::MultiResponse { regions, is_applied })
    }

    fn user_region(&self, region: &proto::RegionSpecifier) -> Result<RegionSpec> {
        if region.is_meta() {
            let cause = "hbase:meta is read-only, and takes only single gets and scans";
            return Err(Exception::new(Exception::DO_NOT_RETRY, cause));
        }
        Ok(self.finder.online_region(region)?)
    }

    /// Adds the steps of a group. Only a malformed group is an error, which fails the whole request.
    fn translate(
        &self,
        request: &proto::MultiRequest,
        group: &proto::RegionActions,
        cell_block: &mut Bytes,
        steps: &mut Vec<Step>,
    ) -> Result<Group> {
        let mut actions = group.decode_actions().map(|action| -> Result<_> {
            let action = action?;
            let count = action.mutation.as_ref().map_or(0, |it| it.cells_in_block);
            Ok((action, take_cells(cell_block, count)?))
        });
        let region = match self.user_region(&group.region) {
            Ok(region) => region,
            // The cells of the next group come after those of this one.
            Err(refusal) => {
                actions.try_for_each(|action| action.map(drop))?;
                return Ok(Group::Refused(refusal));
            }
        };
        let condition = group.condition.as_deref().or(request.condition.as_deref());
        if group.is_atomic || condition.is_some() {
            let mutations: Vec<_> = actions
                .map(|it| it.map(|(action, cells)| (action.into_mutation(), cells)))
                .collect::<Result<_>>()?;
            return Ok(match atomic_step(&region, &mutations, condition, request.nonce_group) {
                Ok(step) => {
                    steps.push(step);
                    Group::Atomic(mutations.len() as u64)
                }
                Err(refusal) => Group::Refused(refusal),
            });
        }
        let mut refusals = Vec::with_capacity(group.actions.len());
        for action in actions {
            let (action, cells) = action?;
            let step = match (&action.get, &action.mutation) {
                (Some(get), _) => Step::get(region.id, get),
                (_, Some(it)) => Step::write(&region, &[(it, cells)], None, request.nonce_group),
                _ => Err(Exception::unsupported("calls of coprocessors within a batch")),
            };
            refusals.push((action.index, step.map(|step| steps.push(step)).err()));
        }
        Ok(Group::Separate(refusals))
    }
}

/// The one step that applies all of a group's actions. An action that is no mutation is `None`.
fn atomic_step(
    region: &RegionSpec,
    actions: &[(Option<proto::Mutation>, Bytes)],
    condition: Option<&proto::Condition>,
    nonce_group: u64,
) -> Result<Step> {
    let parts = actions.iter().map(|(mutation, cells)| Some((mutation.as_ref()?, cells.clone())));
    let parts: Option<Vec<_>> = parts.collect();
    let parts = parts.ok_or_else(|| Exception::unsupported("reads within an atomic mutation"))?;
    Step::write(region, &parts, condition, nonce_group)
}

impl Group {
    fn outcomes(self, next: &mut impl FnMut() -> Result<Done>) -> RegionOutcomes {
        let outcome = |index, result: Result<RowResult>| match result {
            Ok(result) => ActionOutcome { index, result: Some(result), exception: None },
            Err(exception) => {
                ActionOutcome { index, result: None, exception: Some(exception.pair()) }
            }
        };
        let mut outcomes = RegionOutcomes::default();
        match self {
            Self::Refused(exception) => outcomes.exception = Some(exception.pair()),
            Self::Atomic(count) => match next() {
                Err(exception) => outcomes.exception = Some(exception.pair()),
                // The first action's result has the cells of all the actions.
                Ok(Done { mut result, is_applied }) => {
                    let each = |index| outcome(index, Ok(std::mem::take(&mut result)));
                    outcomes.outcomes = (0..count).map(each).collect();
                    outcomes.is_applied = Some(is_applied);
                }
            },
            Self::Separate(actions) => {
                let each = |(index, refusal): (u64, Option<Exception>)| {
                    outcome(index, refusal.map_or_else(|| next().map(|it| it.result), Err))
                };
                outcomes.outcomes = actions.into_iter().map(each).collect();
            }
        }
        outcomes
    }
}
