//! Runs the actions of one call as a batch of the service, or as several if they are many.
//!
//! A response holds only so many bytes of rows. The actions that are left then fail with
//! `RetryImmediatelyException`, and the client sends them again.

use std::sync::Arc;

use bytes::Bytes;

use super::call::RpcCall;
use super::pager::Pager;
use super::proto::{self, RowResult};
use super::reads::{FamilyLimits, Selection};
use super::{Exception, Result, cells};
use crate::client::joined_rows::JoinedRows;
use crate::model::ids::{HBASE_CLIENT_ID, NO_NONCE, RegionId};
use crate::model::limits::MAX_ACTIONS;
use crate::model::spec::RegionSpec;
use crate::model::{
    Action, ActionResult, Edit, EditKind, Error, Get, KeyRange, Mutation, Outcome, Row,
};
use crate::rpc::message::{Answer, Batch, Request, Response, RoutedAction, Sender};
use crate::runtime::memory::Pool;
use crate::runtime::random;

/// Bytes of rows after which the client is told to ask for the rest again.
const RESPONSE_BYTES: usize = 16 << 20;

/// One translated action, and the part of its result that the client wants.
pub struct Step {
    routed: RoutedAction,
    family_limits: Option<Box<FamilyLimits>>,
    wants_cells: bool,
    /// Whether a retry by the client would apply it again, or give another answer.
    must_not_repeat: bool,
}

/// The result of a step that has succeeded.
pub struct Done {
    pub result: RowResult,
    /// False if the condition of a write did not hold.
    pub is_applied: bool,
}

impl Step {
    pub fn get(region: RegionId, get: &proto::Get) -> Result<Self> {
        let Selection { query, family_limits } = get.selection()?;
        let action = Get { row: get.row.clone(), query }.into();
        let routed = RoutedAction { region, write_number: NO_NONCE, action, lock: None };
        Ok(Self {
            routed,
            family_limits,
            wants_cells: !get.is_existence_only,
            must_not_repeat: false,
        })
    }

    /// Makes one atomic write of the parts. Each part comes with its share of the cell block.
    pub fn write(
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
        let write_number = match nonce {
            Some(nonce) => xxhash_rust::xxh3::xxh3_64_with_seed(&nonce.to_le_bytes(), nonce_group),
            // The service may defer its result. Asking again must not apply it again, so it needs
            // an id.
            None if accumulates => random::rng().u64(1..),
            None => NO_NONCE,
        };
        let routed =
            RoutedAction { region: region.id, write_number, action: mutation.into(), lock: None };
        let wants_cells = parts.iter().any(|(part, _)| part.wants_result());
        Ok(Self { routed, family_limits: None, wants_cells, must_not_repeat })
    }

    /// The exception for an attempt that may have been applied: `retryable`, if a retry is
    /// harmless.
    fn exception_in_doubt(&self, retryable: Exception, cause: &str) -> Exception {
        if self.must_not_repeat { Error::OutcomeUnknown(cause.into()).into() } else { retryable }
    }
}

pub struct BatchRunner {
    /// Memory for the rows of responses that are not yet complete.
    results: Arc<Pool>,
    joined_rows: Arc<JoinedRows>,
}

impl BatchRunner {
    pub fn new(results: Arc<Pool>, joined_rows: Arc<JoinedRows>) -> Self {
        Self { results, joined_rows }
    }

    /// Gives a result for each step. The cells go into the response in the order of the steps.
    pub async fn run(&self, call: &mut RpcCall<'_>, mut steps: Vec<Step>) -> Vec<Result<Done>> {
        let (mut bytes, mut done) = (0, Vec::<Result<Done>>::new());
        let is_retried = |it: &Result<Done>| it.as_ref().is_err_and(Exception::is_transient);
        for batch in steps.chunks_mut(MAX_ACTIONS) {
            // No action may overtake one that the client will send again.
            if bytes >= RESPONSE_BYTES || done.iter().any(is_retried) {
                let again = Exception::new(Exception::RETRY_IMMEDIATELY, "it has not been tried");
                done.extend(batch.iter().map(|_| Err(again.clone())));
            } else {
                done.extend(self.run_batch(call, batch, &mut bytes).await);
            }
        }
        done
    }

    /// `bytes` is the size of the rows in the response so far.
    async fn run_batch(
        &self,
        call: &mut RpcCall<'_>,
        steps: &mut [Step],
        bytes: &mut usize,
    ) -> Vec<Result<Done>> {
        let mut results: Vec<Option<Result<ActionResult>>> = steps.iter().map(|_| None).collect();
        let mut unanswered: Vec<_> = (0..steps.len()).collect();
        let mut held = self.results.charge(0);
        while !unanswered.is_empty() && *bytes < RESPONSE_BYTES {
            held.set(*bytes);
            let is_get = |at: &usize| !steps[*at].routed.action.is_write();
            // The client asks again for the gets that are left.
            if *bytes > 0 && self.results.is_overfull() && unanswered.iter().all(is_get) {
                break;
            }
            let answers =
                send(call, unanswered.iter().map(|&at| steps[at].routed.clone()).collect()).await;
            for (at, answer) in std::mem::take(&mut unanswered).into_iter().zip(answers) {
                let is_large = matches!(answer, Answer::TooWide) || answer.row().is_some();
                if matches!(answer, Answer::Deferred) || (is_large && *bytes >= RESPONSE_BYTES) {
                    unanswered.push(at);
                    continue;
                }
                let result = match answer {
                    Answer::TooWide | Answer::Deferred => {
                        Box::pin(self.read_wide(call, &steps[at].routed)).await
                    }
                    Answer::Done(Err(error @ Error::Interrupted(_))) => {
                        Err(steps[at].exception_in_doubt(error.clone().into(), &error.to_string()))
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
            let again = || {
                Err(step
                    .exception_in_doubt(Exception::new(Exception::RETRY_IMMEDIATELY, full), full))
            };
            let result = result.unwrap_or_else(again)?;
            finish(call, step, result)
        };
        steps.iter_mut().zip(results).map(finish).collect()
    }

    async fn read_wide(&self, call: &RpcCall<'_>, routed: &RoutedAction) -> Result<ActionResult> {
        let Action::Get(Get { row, query }) = &routed.action else {
            return Err(crate::rpc::unexpected_response().into());
        };
        let keys = KeyRange::between((row, true), (row, true));
        let mut pager = Pager::new((routed.region, keys.clone()), keys, false, query.clone());
        let _turn = self.joined_rows.turn().await;
        while !pager.is_done() {
            if let Some(row) = pager.next_rows(call, &self.joined_rows, 1, false).await?.pop() {
                return Ok(ActionResult::Read(Some(row)));
            }
        }
        Ok(ActionResult::Read(None))
    }
}

async fn send(call: &RpcCall<'_>, actions: Vec<RoutedAction>) -> Vec<Answer> {
    let (count, patience_ms) = (actions.len(), call.timeout.as_millis() as u64);
    let sender = Sender { client: HBASE_CLIENT_ID, patience_ms, ..Sender::default() };
    match call.send(Request::Batch(Batch { sender, actions })).await {
        Ok(Response::Batch(answers)) => answers,
        failed => {
            vec![
                Answer::Done(Err(failed.err().unwrap_or_else(crate::rpc::unexpected_response)));
                count
            ]
        }
    }
}

fn finish(call: &mut RpcCall<'_>, step: &mut Step, result: ActionResult) -> Result<Done> {
    Ok(match result {
        ActionResult::Read(mut row) => {
            if let Some(family_limits) = &mut step.family_limits {
                row = row.and_then(|row| family_limits.apply(row));
            }
            Done { result: read_result(call, row, step.wants_cells)?, is_applied: true }
        }
        ActionResult::Written(Outcome { applied, row }) => {
            let result = call.response_cells.add(row.as_ref().filter(|_| step.wants_cells))?;
            Done { result, is_applied: applied }
        }
    })
}

pub fn read_result(
    call: &mut RpcCall<'_>,
    row: Option<Row>,
    wants_cells: bool,
) -> Result<RowResult> {
    match wants_cells {
        true => Ok(call.response_cells.add(row.as_ref())?),
        false => Ok(RowResult { exists: Some(row.is_some()), ..RowResult::default() }),
    }
}
