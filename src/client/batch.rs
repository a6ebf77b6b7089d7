//! Sends actions to their servers, and retries those that are left until each has a result.

use futures::future::join_all;
use futures::{StreamExt, TryFutureExt};

use super::Table;
use super::retry::{Doubt, Retry};
use super::write_numbers::Reservation;
use crate::model::limits::{MAX_ACTION, MAX_ACTIONS};
use crate::model::{Action, ActionResult, Error, Get, KeyRange, Result, Scan};
use crate::rpc::message::{Answer, Batch, Locations, Request, Response, RoutedAction, Sender};
use crate::rpc::unexpected_response;

/// Bytes per request when a batch is cut. Larger ones would only hold more memory at both ends.
const REQUEST_BYTES: usize = 8 << 20;
const _: () = assert!(REQUEST_BYTES <= MAX_ACTION);

struct Slot {
    action: Action,
    doubt: Doubt,
    state: State,
}

enum State {
    /// To be sent, with the error of its last attempt.
    Waiting(Option<Error>),
    TooWide,
    Done(Result<ActionResult>),
}

impl Slot {
    fn new(action: Action) -> Self {
        let state = match action.validate() {
            Ok(()) => State::Waiting(None),
            Err(error) => State::Done(Err(error)),
        };
        Self { action, doubt: Doubt::default(), state }
    }

    #[cfg(feature = "server")]
    fn row_bytes(&self) -> usize {
        match &self.state {
            State::Done(Ok(ActionResult::Read(Some(row)))) => row.size(),
            _ => 0,
        }
    }

    async fn finish(self, table: &Table) -> Result<ActionResult> {
        let Self { action, doubt, state } = self;
        let result = match (state, &action) {
            (State::Done(result), _) => result,
            (State::Waiting(Some(error)), _) => Err(error),
            (State::TooWide, Action::Get(get)) => Box::pin(read_wide_row(table, get)).await,
            _ => Err(unexpected_response()),
        };
        result.map_err(|error| if action.is_write() { doubt.final_error(error) } else { error })
    }

    fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting(_))
    }

    fn fail(&mut self, error: Error) {
        self.state = if error.is_transient() {
            State::Waiting(Some(error))
        } else {
            State::Done(Err(error))
        };
    }

    fn answer(&mut self, answer: Answer) {
        match answer {
            Answer::Done(Ok(result)) => self.state = State::Done(Ok(result)),
            Answer::Done(Err(error)) => {
                self.doubt.note(&error);
                self.fail(error);
            }
            Answer::Deferred => {
                // The write may have been applied, with no room in the response for its outcome.
                self.doubt = Doubt::RAISED;
                self.state = State::Waiting(None);
            }
            Answer::TooWide => self.state = State::TooWide,
        }
    }
}

pub async fn run(table: &Table, actions: Vec<Action>) -> Vec<Result<ActionResult>> {
    let mut slots: Vec<_> = actions.into_iter().map(Slot::new).collect();

    // One part after another, so that the writes to a row keep their order.
    let mut rest = &mut slots[..];
    while !rest.is_empty() {
        let mut bytes = 0;
        let fitting = rest.iter().take(MAX_ACTIONS).take_while(|slot| {
            bytes += slot.action.size();
            bytes <= REQUEST_BYTES
        });
        let count = fitting.count().max(1);
        let (part, later) = rest.split_at_mut(count);
        run_part(table, part, |_| false).await;
        rest = later;
    }

    let mut results = Vec::with_capacity(slots.len());
    for slot in slots {
        results.push(slot.finish(table).await);
    }
    results
}

/// Reads any number of rows in order, many to a request. Unlike a batch, it holds only a few
/// responses' worth of them at a time.
#[cfg(feature = "server")]
pub struct RowsOfGets<'a, G> {
    table: &'a Table,
    gets: G,
    slots: std::collections::VecDeque<Slot>,
}

#[cfg(feature = "server")]
impl<'a, G: Iterator<Item = Result<Get>>> RowsOfGets<'a, G> {
    const MOST_GETS: usize = 256;
    /// The bytes of gets, or of rows, at which no more are asked for.
    const ENOUGH_BYTES: usize = 1 << 20;

    pub fn new(table: &'a Table, gets: G) -> Self {
        Self { table, gets, slots: Default::default() }
    }

    /// The result of the next get, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<ActionResult>> {
        if self.slots.is_empty() {
            let mut bytes = 0;
            while self.slots.len() < Self::MOST_GETS
                && bytes < Self::ENOUGH_BYTES
                && let Some(get) = self.gets.next()
            {
                bytes += self.slots.push_back_mut(Slot::new(get?.into())).action.size();
            }
        }
        let has_enough =
            |slots: &[Slot]| slots.iter().map(Slot::row_bytes).sum::<usize>() >= Self::ENOUGH_BYTES;
        let mut slots = self.slots.make_contiguous();
        while slots.first().is_some_and(Slot::is_waiting) {
            run_part(self.table, slots, has_enough).await;
            if !has_enough(slots) {
                break;
            }
            // Servers may answer later gets first, and then those before them are asked for again.
            let waiting = slots.iter().take_while(|slot| slot.is_waiting()).count();
            slots = &mut slots[..waiting];
        }
        let Some(slot) = self.slots.pop_front() else { return Ok(None) };
        slot.finish(self.table).await.map(Some)
    }
}

/// Goes on until no action is left waiting, the time is up, or the caller `has_enough`.
async fn run_part(table: &Table, slots: &mut [Slot], has_enough: fn(&[Slot]) -> bool) {
    let connection = &table.connection.0;
    let has_writes = slots.iter().any(|slot| slot.action.is_write());
    let mut reservation: Option<Reservation> = None;
    let mut retry = Retry::new(&connection.options);
    let (mut table_id, mut stale) = (None, None);

    while let Some(first_waiting) = slots.iter().position(Slot::is_waiting)
        && !has_enough(slots)
    {
        match &mut reservation {
            Some(reservation) => reservation.release(first_waiting),
            None => reservation = has_writes.then(|| connection.write_numbers.reserve(slots.len())),
        }
        let waiting = slots.iter().filter(|slot| slot.is_waiting()).count();
        match table.locate(stale.take(), &retry).await {
            Ok(locations) => {
                if table_id.replace(locations.table_id).is_some_and(|id| id != locations.table_id) {
                    // Only the dropped table knew whether it had applied these.
                    let doubted = |slot: &&mut Slot| slot.is_waiting() && slot.doubt.exists();
                    for slot in slots.iter_mut().filter(doubted) {
                        slot.fail(Error::TableNotFound(table.name.to_string()));
                    }
                }
                attempt(table, slots, reservation.as_ref(), &locations, &retry).await;
            }
            Err(error) => {
                let waiting = slots.iter_mut().filter(|slot| slot.is_waiting());
                waiting.for_each(|slot| slot.fail(error.clone()));
            }
        }
        // A write that may have been applied keeps its write number, by which its region knows the
        // retry. If every attempt so far was certainly refused, the writes take new numbers, so that
        // regions need not keep the outcomes of later writes meanwhile.
        if !slots.iter().any(|slot| slot.is_waiting() && slot.doubt.exists()) {
            reservation = None;
            // A server that takes only so many at a time is not failing.
            if (1..waiting).contains(&slots.iter().filter(|slot| slot.is_waiting()).count()) {
                retry.extend(&connection.options);
            }
        }
        let failure = slots.iter().find_map(|slot| match &slot.state {
            State::Waiting(Some(error)) => Some(error.clone()),
            _ => None,
        });
        if let Some(error) = failure {
            let may_have_moved = |slot: &&Slot| matches!(&slot.state, State::Waiting(Some(it)) if !matches!(it, Error::RowLocked(_)));
            let rows = slots.iter().filter(may_have_moved).map(|slot| slot.action.row());
            stale = rows
                .clone()
                .min()
                .zip(rows.max())
                .map(|(low, high)| KeyRange::between((low, true), (high, true)));
            if !retry.pause_after(&error).await {
                let deferred = |slot: &&mut Slot| matches!(slot.state, State::Waiting(None));
                slots.iter_mut().filter(deferred).for_each(|slot| slot.fail(error.clone()));
                return;
            }
        }
    }
}

/// The waiting actions of one server, and the slots that they came from.
struct ServerBatch<'a> {
    server: Option<&'a str>,
    slots: Vec<usize>,
    actions: Vec<RoutedAction>,
}

async fn attempt(
    table: &Table,
    slots: &mut [Slot],
    reservation: Option<&Reservation<'_>>,
    locations: &Locations,
    retry: &Retry,
) {
    let mut batches: Vec<ServerBatch> = Vec::new();
    for (index, slot) in slots.iter().enumerate().filter(|(_, slot)| slot.is_waiting()) {
        let location = locations.of(slot.action.row());
        let server = location.server.as_deref();
        let batch = batches.iter().position(|batch| batch.server == server).unwrap_or_else(|| {
            batches.push(ServerBatch { server, slots: Vec::new(), actions: Vec::new() });
            batches.len() - 1
        });
        batches[batch].slots.push(index);
        batches[batch].actions.push(RoutedAction {
            region: location.region,
            write_number: reservation.map_or(0, |it| it.first + index as u64),
            action: slot.action.clone(),
            lock: table.locks.as_ref().and_then(|locks| locks.get(slot.action.row()).copied()),
        });
    }

    let connection = &table.connection.0;
    let sender = reservation.map(|it| it.sender(retry.patience())).unwrap_or_default();
    let sender = Sender { origin: table.origin, ..sender };
    let requests = batches.into_iter().map(|ServerBatch { server, slots, actions }| async move {
        let size = actions.iter().map(|routed| routed.action.size() + 24).sum();
        let request = Request::Batch(Batch { sender, actions });
        let answers =
            connection.send(server, &request, size, retry).and_then(
                async |response| match response {
                    Response::Batch(answers) if answers.len() == slots.len() => Ok(answers),
                    _ => Err(Error::Interrupted(unexpected_response().to_string())),
                },
            );
        let answers = answers.await;
        let answers = answers.unwrap_or_else(|error| vec![Answer::Done(Err(error)); slots.len()]);
        slots.into_iter().zip(answers)
    });
    for (index, answer) in join_all(requests).await.into_iter().flatten() {
        slots[index].answer(answer);
    }
}

async fn read_wide_row(table: &Table, get: &Get) -> Result<ActionResult> {
    let scan = Scan::new().start(get.row()).stop_inclusive(get.row()).with_query(get.query.clone());
    #[cfg(feature = "server")]
    let _turn = match &table.connection.0.joined_rows {
        Some(joined_rows) => Some(joined_rows.turn().await),
        None => None,
    };
    table.scan(scan).next().await.transpose().map(ActionResult::Read)
}
