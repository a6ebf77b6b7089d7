//! Get, Mutate and Multi, each of which becomes one batch, or several if it is long.

use bytes::Bytes;

use super::cells::{self, claim};
use super::exchange::Exchange;
use super::pager::Pager;
use super::proto::{self, ActionOutcome, RegionOutcomes, RowResult};
use super::reads::{Selection, Trim};
use super::{Exception, Result};
use crate::model::ids::{NO_NONCE, NONCES, RegionId};
use crate::model::limits::MAX_ACTIONS;
use crate::model::spec::RegionSpec;
use crate::model::{
    Action, ActionResult, Edit, EditKind, Error, Get, KeyRange, Mutation, Outcome, Row,
};
use crate::rpc::message::{Answer, Batch, Request, Response, RoutedAction, Sender};
use crate::runtime::random;

/// Bytes of rows after which the client is told to ask for the rest again.
const RESPONSE_BYTES: usize = 16 << 20;

/// An action, and what of its result the client wants.
struct Step {
    routed: RoutedAction,
    trim: Option<Box<Trim>>,
    wants_cells: bool,
    /// Whether a retry by the client would apply it again, or give another answer.
    must_not_repeat: bool,
}

struct Done {
    result: RowResult,
    is_applied: bool,
}

impl Step {
    fn get(region: RegionId, get: &proto::Get) -> Result<Self> {
        let Selection { query, trim } = get.selection()?;
        let action = Get { row: get.row.clone(), query }.into();
        let routed = RoutedAction { region, sequence: NO_NONCE, action, lock: None };
        Ok(Self { routed, trim, wants_cells: !get.is_existence_only, must_not_repeat: false })
    }

    /// Each part comes with its cells.
    fn write(
        region: &RegionSpec,
        parts: &[(&proto::Mutation, Bytes)],
        condition: Option<&proto::Condition>,
        nonce_group: u64,
    ) -> Result<Self> {
        let mut mutation = match parts {
            [(only, cells)] => only.translate(cells, region.table.durability)?,
            _ => {
                let parts = parts
                    .iter()
                    .map(|(part, cells)| part.translate(cells, region.table.durability));
                Mutation::all(parts.collect::<Result<Vec<_>>>()?)?
            }
        };
        if let Some(condition) = condition {
            mutation = condition.guard(mutation)?;
        }
        let nonce = parts.iter().map(|(part, _)| part.nonce).find(|nonce| *nonce != 0);
        let accumulates = parts.iter().any(|(part, _)| part.accumulates());
        let takes_newest =
            |edit: Edit| edit.kind == EditKind::DeleteVersion && edit.timestamp.is_none();
        let must_not_repeat = nonce.is_none()
            && (accumulates || condition.is_some() || mutation.edits().any(takes_newest));
        let sequence = match nonce {
            Some(nonce) => xxhash_rust::xxh3::xxh3_64_with_seed(&nonce.to_le_bytes(), nonce_group),
            // Its result may be deferred, and is then asked for again.
            None if accumulates => random::rng().u64(1..),
            None => NO_NONCE,
        };
        let routed =
            RoutedAction { region: region.id, sequence, action: mutation.into(), lock: None };
        let wants_cells = parts.iter().any(|(part, _)| part.wants_result());
        Ok(Self { routed, trim: None, wants_cells, must_not_repeat })
    }

    /// What to tell a client of an attempt that may have applied.
    fn doubt(&self, passing: Exception, cause: &str) -> Exception {
        if self.must_not_repeat { Error::OutcomeUnknown(cause.into()).into() } else { passing }
    }
}

/// The actions for one region. The results of their steps come in the same order.
enum Group {
    Refused(Exception),
    /// One step for so many actions, which go by their position.
    Atomic(u64),
    /// A step for each index that has no exception yet.
    Separate(Vec<(u64, Option<Exception>)>),
}

impl Exchange {
    pub async fn get(&mut self, request: proto::GetRequest) -> Result<proto::GetResponse> {
        if request.region.is_meta() {
            let row = self.meta_row(&request.get).await?;
            let result = self.read_result(row, !request.get.is_existence_only)?;
            return Ok(proto::GetResponse { result });
        }
        let step = Step::get(self.gateway.open_region(&request.region)?.id, &request.get)?;
        Ok(proto::GetResponse { result: self.run(vec![step]).await.remove(0)?.result })
    }

    pub async fn mutate(&mut self, request: proto::MutateRequest) -> Result<proto::MutateResponse> {
        let region = self.user_region(&request.region)?;
        let part = (&request.mutation, claim(&mut self.cells, request.mutation.cells_in_block)?);
        let step =
            Step::write(&region, &[part], request.condition.as_deref(), request.nonce_group)?;
        let Done { result, is_applied } = self.run(vec![step]).await.remove(0)?;
        let has_result = is_applied && request.mutation.accumulates();
        Ok(proto::MutateResponse { result: has_result.then_some(result), is_applied })
    }

    pub async fn multi(&mut self, request: proto::MultiRequest) -> Result<proto::MultiResponse> {
        if request.condition.is_some() && request.regions.len() > 1 {
            return Err(Exception::unsupported("one condition for several groups of actions"));
        }
        let (mut steps, mut groups) = (Vec::new(), Vec::new());
        for actions in &request.regions {
            let counts = actions
                .actions
                .iter()
                .map(|it| it.mutation.as_ref().map_or(0, |it| it.cells_in_block));
            let cells =
                counts.map(|count| claim(&mut self.cells, count)).collect::<Result<_, _>>()?;
            groups.push(
                self.group(&request, actions, cells, &mut steps).unwrap_or_else(Group::Refused),
            );
        }
        // Clients before 2.4 have one group, and its condition and verdict beside it.
        let is_conditional = request.condition.is_some();
        drop(request);
        let mut results = self.run(steps).await.into_iter();
        let mut next = || results.next().expect("each step has a result");
        let mut regions: Vec<_> =
            groups.into_iter().map(|group| group.outcomes(&mut next)).collect();
        let is_applied = regions.first().and_then(|it| it.is_applied).filter(|_| is_conditional);
        if is_applied.is_some() {
            // They look at the verdict only if the actions have no results.
            regions[0].outcomes.iter_mut().for_each(|outcome| outcome.result = None);
        }
        Ok(proto::MultiResponse { regions, is_applied })
    }

    fn user_region(&self, region: &proto::RegionSpecifier) -> Result<RegionSpec> {
        if region.is_meta() {
            let cause = "hbase:meta is read-only, and takes only single gets and scans";
            return Err(Exception::new(Exception::FINAL, cause));
        }
        Ok(self.gateway.open_region(region)?)
    }

    fn group(
        &self,
        request: &proto::MultiRequest,
        group: &proto::RegionActions,
        cells: Vec<Bytes>,
        steps: &mut Vec<Step>,
    ) -> Result<Group> {
        let (region, actions) = (self.user_region(&group.region)?, group.actions.iter().zip(cells));
        let condition = group.condition.as_deref().or(request.condition.as_deref());
        if group.is_atomic || condition.is_some() {
            let parts = actions.map(|(action, cells)| Some((action.mutation.as_deref()?, cells)));
            let parts: Vec<_> = parts
                .collect::<Option<_>>()
                .ok_or_else(|| Exception::unsupported("reads within an atomic mutation"))?;
            steps.push(Step::write(&region, &parts, condition, request.nonce_group)?);
            return Ok(Group::Atomic(parts.len() as u64));
        }
        let plan = |(action, cells): (&proto::Action, Bytes)| {
            let step = match (&action.get, &action.mutation) {
                (Some(get), _) => Step::get(region.id, get),
                (_, Some(it)) => Step::write(&region, &[(it, cells)], None, request.nonce_group),
                _ => Err(Exception::unsupported("calls of coprocessors within a batch")),
            };
            (action.index, step.map(|step| steps.push(step)).err())
        };
        Ok(Group::Separate(actions.map(plan).collect()))
    }

    /// The cells go into the response in the order of the steps.
    async fn run(&mut self, mut steps: Vec<Step>) -> Vec<Result<Done>> {
        let (mut bytes, mut done) = (0, Vec::<Result<Done>>::new());
        let is_retried = |it: &Result<Done>| it.as_ref().is_err_and(Exception::is_transient);
        for batch in steps.chunks_mut(MAX_ACTIONS) {
            // No action may overtake one that the client will send again.
            if bytes >= RESPONSE_BYTES || done.iter().any(is_retried) {
                let again = Exception::new(Exception::AGAIN_AT_ONCE, "it has not been tried");
                done.extend(batch.iter().map(|_| Err(again.clone())));
            } else {
                done.extend(self.run_batch(batch, &mut bytes).await);
            }
        }
        done
    }

    /// `bytes` is the size of the rows in the response so far.
    async fn run_batch(&mut self, steps: &mut [Step], bytes: &mut usize) -> Vec<Result<Done>> {
        let mut results: Vec<Option<Result<ActionResult>>> = steps.iter().map(|_| None).collect();
        let mut open: Vec<_> = (0..steps.len()).collect();
        let mut held = self.gateway.results.charge(0);
        while !open.is_empty() && *bytes < RESPONSE_BYTES {
            held.set(*bytes);
            let is_get = |at: &usize| !steps[*at].routed.action.is_write();
            // The client asks again for the gets that are left.
            if *bytes > 0 && self.gateway.results.is_overfull() && open.iter().all(is_get) {
                break;
            }
            let answers =
                self.send(open.iter().map(|&at| steps[at].routed.clone()).collect()).await;
            for (at, answer) in std::mem::take(&mut open).into_iter().zip(answers) {
                let is_large = matches!(answer, Answer::TooWide) || answer.row().is_some();
                if matches!(answer, Answer::Deferred) || (is_large && *bytes >= RESPONSE_BYTES) {
                    open.push(at);
                    continue;
                }
                let result = match answer {
                    Answer::TooWide | Answer::Deferred => {
                        Box::pin(self.read_wide(&steps[at].routed)).await
                    }
                    Answer::Done(Err(error @ Error::Interrupted(_))) => {
                        Err(steps[at].doubt(error.clone().into(), &error.to_string()))
                    }
                    Answer::Done(result) => result.map_err(Exception::from),
                };
                if let Ok(
                    ActionResult::Read(Some(row))
                    | ActionResult::Written(Outcome { row: Some(row), .. }),
                ) = &result
                {
                    *bytes += if steps.len() > 1 { cells::size(row) } else { 0 };
                }
                results[at] = Some(result);
            }
        }
        let full = "the response is full";
        let finish = |(step, result): (&mut Step, Option<_>)| {
            let again = || Err(step.doubt(Exception::new(Exception::AGAIN_AT_ONCE, full), full));
            let result = result.unwrap_or_else(again)?;
            self.finish(step, result)
        };
        steps.iter_mut().zip(results).map(finish).collect()
    }

    async fn send(&self, actions: Vec<RoutedAction>) -> Vec<Answer> {
        let (count, patience_ms) = (actions.len(), self.timeout.as_millis() as u64);
        let sender = Sender { client: NONCES, patience_ms, ..Sender::default() };
        match self.call(Request::Batch(Batch { sender, actions })).await {
            Ok(Response::Batch(answers)) => answers,
            failed => vec![Answer::Done(Err(failed.err().unwrap_or_else(super::unfitting))); count],
        }
    }

    async fn read_wide(&self, routed: &RoutedAction) -> Result<ActionResult> {
        let Action::Get(Get { row, query }) = &routed.action else {
            return Err(super::unfitting().into());
        };
        let keys = KeyRange::between((row, true), (row, true));
        let mut pager = Pager::new((routed.region, keys.clone()), keys, false, query.clone());
        let _turn = self.gateway.joined_rows.turn().await;
        while !pager.is_done() {
            if let Some(row) = pager.next_rows(self, 1, false).await?.pop() {
                return Ok(ActionResult::Read(Some(row)));
            }
        }
        Ok(ActionResult::Read(None))
    }

    fn finish(&mut self, step: &mut Step, result: ActionResult) -> Result<Done> {
        Ok(match result {
            ActionResult::Read(mut row) => {
                if let Some(trim) = &mut step.trim {
                    row = row.and_then(|row| trim.apply(row));
                }
                Done { result: self.read_result(row, step.wants_cells)?, is_applied: true }
            }
            ActionResult::Written(Outcome { applied, row }) => {
                let result = self.results.add(row.as_ref().filter(|_| step.wants_cells))?;
                Done { result, is_applied: applied }
            }
        })
    }

    fn read_result(&mut self, row: Option<Row>, wants_cells: bool) -> Result<RowResult> {
        match wants_cells {
            true => Ok(self.results.add(row.as_ref())?),
            false => Ok(RowResult { exists: Some(row.is_some()), ..RowResult::default() }),
        }
    }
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
                // The first action has the cells of all.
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
