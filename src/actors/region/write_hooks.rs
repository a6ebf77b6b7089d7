//! Takes writes from the pipeline to the coprocessor host, and their verdicts back.
//!
//! Writes leave in batches, and each comes back as soon as it is done, since the hook of another
//! may be waiting for its row.

use actix::fut::wrap_stream;
use actix::{ActorStreamExt, AsyncContext, Context, SpawnHandle};
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::stream::{self, FuturesUnordered};
use futures::{Stream, StreamExt};

use super::Region;
use super::messages::Event;
use super::requests::log_entry;
use crate::actors::coprocessor_host::Hooks;
use crate::coprocessor::Verdict;
use crate::coprocessor::chain::LoggedWrite;
use crate::model::{Error, Result};
use crate::rpc::message::Origin;
use crate::storage::write::pipeline::{
    EvaluatedWrite, HookReturn, LogVerdict, Write, WriteVerdict,
};

const MOST_BATCHES_AWAY: usize = 4;
/// The most writes in a batch that goes to observers. The writes of a batch share one timeout.
const OBSERVED_BATCH: usize = 256;
/// The most writes in a batch that needs only index entries.
const INDEXED_BATCH: usize = 4096;

pub type HookBatchId = u64;

pub enum HookVerdict {
    BeforeWrite(Result<WriteVerdict>),
    BeforeLog(Result<LogVerdict>),
}

/// The verdicts on some writes of a batch, each with the write's index in the batch.
pub type Verdicts = Vec<(usize, HookVerdict)>;

#[derive(Default)]
pub struct WriteHooks {
    before_write: Stage<Write>,
    before_log: Stage<EvaluatedWrite>,
    last_batch: HookBatchId,
}

impl WriteHooks {
    pub fn add_before_write(&mut self, write: Write, origin: Origin) {
        self.before_write.waiting.push((write, origin));
    }

    pub fn add_before_log(&mut self, write: EvaluatedWrite, origin: Origin) {
        self.before_log.waiting.push((write, origin));
    }

    /// Sends off the writes that wait, as far as there is room, or all of them if `is_urgent`.
    pub fn dispatch(&mut self, hooks: &Hooks, is_urgent: bool, context: &mut Context<Region>) {
        while (is_urgent || self.batches_away() < MOST_BATCHES_AWAY)
            && !(self.before_log.waiting.is_empty() && self.before_write.waiting.is_empty())
        {
            self.last_batch += 1;
            let id = self.last_batch;
            if self.before_log.waiting.is_empty() {
                let start = |writes: &[_]| start_before_write(hooks, id, writes, context);
                self.before_write.send(id, OBSERVED_BATCH, start);
            } else {
                let most = if hooks.chain.observes_log { OBSERVED_BATCH } else { INDEXED_BATCH };
                self.before_log.send(id, most, |it| start_before_log(hooks, id, it, context));
            }
        }
    }

    /// Joins a verdict with its write. `None` if the batch has been recalled.
    pub fn take_back(
        &mut self,
        batch: HookBatchId,
        index: usize,
        verdict: HookVerdict,
    ) -> Option<HookReturn> {
        Some(match verdict {
            HookVerdict::BeforeWrite(verdict) => {
                HookReturn::BeforeWrite(self.before_write.take(batch, index)?, verdict)
            }
            HookVerdict::BeforeLog(verdict) => {
                HookReturn::BeforeLog(self.before_log.take(batch, index)?, verdict)
            }
        })
    }

    /// Ends a batch, and fails those of its writes that never came back.
    pub fn end_batch(&mut self, batch: HookBatchId, error: &Error) -> Vec<HookReturn> {
        fail_all(self.before_write.end_batch(batch), self.before_log.end_batch(batch), error)
    }

    /// Fails every write that is waiting or away. An index entry that is left without its row does no
    /// harm.
    pub fn recall(&mut self, error: &Error, context: &mut Context<Region>) -> Vec<HookReturn> {
        fail_all(self.before_write.recall(context), self.before_log.recall(context), error)
    }

    fn batches_away(&self) -> usize {
        self.before_write.away.len() + self.before_log.away.len()
    }
}

fn fail_all(writes: Vec<Write>, evaluated: Vec<EvaluatedWrite>, error: &Error) -> Vec<HookReturn> {
    let writes = writes.into_iter().map(|it| HookReturn::BeforeWrite(it, Err(error.clone())));
    let evaluated = evaluated.into_iter().map(|it| HookReturn::BeforeLog(it, Err(error.clone())));
    writes.chain(evaluated).collect()
}

/// The writes at one of the two points where hooks run.
struct Stage<W> {
    waiting: Vec<(W, Origin)>,
    away: Vec<HookBatch<W>>,
}

struct HookBatch<W> {
    id: HookBatchId,
    task: SpawnHandle,
    /// A write that has come back leaves a gap.
    writes: Vec<Option<W>>,
}

impl<W> Default for Stage<W> {
    fn default() -> Self {
        Self { waiting: Vec::new(), away: Vec::new() }
    }
}

impl<W> Stage<W> {
    fn send(
        &mut self,
        id: HookBatchId,
        most: usize,
        start: impl FnOnce(&[(W, Origin)]) -> SpawnHandle,
    ) {
        let count = self.waiting.len().min(most);
        let task = start(&self.waiting[..count]);
        let writes = self.waiting.drain(..count).map(|(write, _)| Some(write)).collect();
        self.away.push(HookBatch { id, task, writes });
    }

    fn take(&mut self, id: HookBatchId, index: usize) -> Option<W> {
        self.away.iter_mut().find(|batch| batch.id == id)?.writes[index].take()
    }

    fn end_batch(&mut self, id: HookBatchId) -> Vec<W> {
        let ended = self.away.extract_if(.., |batch| batch.id == id);
        ended.flat_map(|batch| batch.writes).flatten().collect()
    }

    fn recall(&mut self, context: &mut Context<Region>) -> Vec<W> {
        let mut writes: Vec<_> = self.waiting.drain(..).map(|(write, _)| write).collect();
        for batch in self.away.drain(..) {
            context.cancel_future(batch.task);
            writes.extend(batch.writes.into_iter().flatten());
        }
        writes
    }
}

fn start_before_write(
    hooks: &Hooks,
    id: HookBatchId,
    writes: &[(Write, Origin)],
    context: &mut Context<Region>,
) -> SpawnHandle {
    let calls =
        writes.iter().map(|(it, origin)| (hooks.environment(*origin), it.mutation().clone()));
    let (calls, (sender, verdicts)): (Vec<_>, _) = (calls.collect(), unbounded());
    let running = hooks.run(async move |chain, _| {
        let observe = async |(at, mut mutation)| {
            let verdict = chain.before_write(&at, &mut mutation).await;
            HookVerdict::BeforeWrite(verdict.map(|verdict| match verdict {
                Verdict::Proceed => WriteVerdict::Proceed(mutation),
                Verdict::Answer(outcome) => WriteVerdict::Answer(outcome),
            }))
        };
        send_back(as_finished(calls.into_iter().map(observe)), sender).await
    });
    deliver(id, running, verdicts, context)
}

fn start_before_log(
    hooks: &Hooks,
    id: HookBatchId,
    writes: &[(EvaluatedWrite, Origin)],
    context: &mut Context<Region>,
) -> SpawnHandle {
    let calls = writes.iter().map(|(write, origin)| LoggedWrite {
        environment: hooks.environment(*origin),
        entry: log_entry(write.logged.clone()),
        verdict: Ok(Verdict::Proceed),
    });
    let (calls, (sender, verdicts)): (Vec<_>, _) = (calls.collect(), unbounded());
    let running = hooks.run(async move |chain, _| {
        let observed = as_finished(calls.into_iter().map(|write| chain.before_log_write(write)));
        let indexed = observed.map(async |mut run| {
            chain.index(&mut run).await;
            run.into_iter().map(|(index, write)| (index, log_verdict(write))).collect::<Verdicts>()
        });
        send_back(indexed.buffer_unordered(OBSERVED_BATCH), sender).await
    });
    deliver(id, running, verdicts, context)
}

fn log_verdict(LoggedWrite { entry, verdict, .. }: LoggedWrite) -> HookVerdict {
    let durability = entry.durability;
    HookVerdict::BeforeLog(
        verdict.map(|it| LogVerdict { proceeds: it == Verdict::Proceed, durability }),
    )
}

/// Runs the calls at once. Gives their results, with their indexes, in runs that are ready together.
fn as_finished<F: Future>(
    calls: impl Iterator<Item = F>,
) -> impl Stream<Item = Vec<(usize, F::Output)>> {
    let numbered = calls.enumerate().map(async |(index, call)| (index, call.await));
    numbered.collect::<FuturesUnordered<_>>().ready_chunks(INDEXED_BATCH)
}

async fn send_back(
    runs: impl Stream<Item = Verdicts>,
    sender: UnboundedSender<Verdicts>,
) -> Result<()> {
    // The region may have recalled the batch.
    runs.for_each(async |run| drop(sender.unbounded_send(run))).await;
    Ok(())
}

/// Tells the region of a batch's verdicts as they come, and then of the batch's end.
fn deliver(
    id: HookBatchId,
    running: impl Future + 'static,
    verdicts: UnboundedReceiver<Verdicts>,
    context: &mut Context<Region>,
) -> SpawnHandle {
    let returned = verdicts.map(move |run| Event::WriteHooksReturned(id, run));
    let ended = stream::once(running).map(move |_| Event::WriteHooksEnded(id));
    let events = wrap_stream::<_, Region>(returned.chain(ended));
    context.spawn(events.map(|event, region, context| region.handle_event(event, context)).finish())
}
