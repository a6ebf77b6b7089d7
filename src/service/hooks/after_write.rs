//! Runs the "after" hooks of writes, once they are durable and before they are acknowledged.

use std::cell::RefCell;
use std::collections::HashMap;

use futures::future::join_all;

use crate::actors::coprocessor_host::Hooks;
use crate::actors::region::Traced;
use crate::coprocessor::Environment;
use crate::coprocessor::chain::{Chain, is_overrun};
use crate::model::{ActionResult, Error, Outcome, Result};
use crate::rpc::message::{Answer, Origin};

/// The hooks of this many rows run concurrently. More would use up each other's timeouts.
const ROWS_AT_ONCE: usize = 256;

/// Runs the hooks of the writes that have succeeded, in order within each row. A write whose hook
/// fails has its answer replaced with an error.
pub async fn run(
    hooks: &Hooks,
    origin: Origin,
    mut writes: HashMap<usize, Traced>,
    answers: &mut [Answer],
) {
    let (chain, at) = (&hooks.chain, hooks.environment(origin));
    let mut rows = HashMap::<_, Vec<_>>::new();
    for (index, answer) in answers.iter_mut().enumerate() {
        let Some(write) = writes.remove(&index) else { continue };
        rows.entry(write.mutation.row.clone()).or_default().push((write, answer));
    }
    // A hook that has timed out would do so for every other write, so those get its error at once.
    let overrun = RefCell::new(None);
    let observe_row = async |writes: Vec<(Traced, &mut Answer)>| {
        for (write, answer) in writes {
            let Answer::Done(Ok(ActionResult::Written(outcome))) = answer else { continue };
            let (is_applied, earlier_overrun) = (outcome.applied, overrun.borrow().clone());
            let observed = match earlier_overrun {
                Some(error) => Err(error),
                None => observe(chain, &at, &write, outcome).await,
            };
            if let Err(error) = observed {
                if is_overrun(&error) {
                    overrun.replace(Some(error.clone()));
                }
                *answer = Answer::Done(Err(for_client(error, is_applied)));
            }
        }
    };
    let mut rows: Vec<_> = rows.into_values().collect();
    while !rows.is_empty() {
        join_all(rows.drain(rows.len().saturating_sub(ROWS_AT_ONCE)..).map(observe_row)).await;
    }
}

async fn observe(
    chain: &Chain,
    at: &Environment,
    Traced { mutation, entry, .. }: &Traced,
    outcome: &mut Outcome,
) -> Result<()> {
    if let Some(entry) = entry.as_ref().filter(|_| chain.observes_log) {
        // A retry logs nothing and so would skip this hook. Its failure must not invite one.
        let permanent = |error: Error| {
            if error.is_transient() { Error::Invalid(error.to_string()) } else { error }
        };
        chain.after_log_write(at, entry).await.map_err(permanent)?;
    }
    chain.after_write(at, mutation, outcome).await
}

/// What the client is told when a hook has failed after its write.
fn for_client(error: Error, is_applied: bool) -> Error {
    if error.is_transient() {
        // The client's retry is not applied again, but does run the hooks.
        Error::Interrupted(error.to_string())
    } else if is_applied {
        Error::OutcomeUnknown(format!("it was applied, but then {error}"))
    } else {
        error
    }
}
