//! What a region does differently if it has coprocessors or indexes.
//!
//! A write then leaves the region twice, holding its row each time: before it is judged, for the
//! observers; and after, for the log's observers and its index entries. Writes leave in batches,
//! and each comes back as soon as it is done: the hook of another may be waiting for its row.

use std::time::Duration;

use actix::fut::wrap_stream;
use actix::{ActorFutureExt, ActorStreamExt, AsyncContext, Context, SpawnHandle, WrapFuture};
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::stream::{self, FuturesUnordered};
use futures::{Stream, StreamExt};

use super::Region;
use super::queue::Write;
use crate::actors::host::{Attachment, Hooks};
use crate::actors::node::not_serving;
use crate::coprocessor::chain::{Lifecycle, Logging, report};
use crate::coprocessor::{LogEntry, Verdict};
use crate::model::spec::TableSpec;
use crate::model::{Edit, EditKind, Mutation, Result, Timestamp};
use crate::runtime;
use crate::storage::entry::{self, Kind};
use crate::storage::memstore::RowState;
use crate::storage::write::evaluate::Effect;

const BATCHES_AWAY: usize = 4;
/// Those of a batch share one timeout, unless only their index entries are to be made.
const OBSERVED_BATCH: usize = 256;
const INDEXED_BATCH: usize = 4096;
/// Effects are not counted as memstore yet, so no more writes are judged beyond this.
const MOST_EFFECT_BYTES: usize = 8 << 20;
const OPEN_AGAIN_AFTER: Duration = Duration::from_secs(10);

/// What has been done about a write, for the "after" hooks.
#[derive(Default)]
pub struct Trace {
    pub was_answered: bool,
    pub entry: Option<LogEntry>,
}

/// A write whose "after" hooks are due.
pub struct Traced {
    /// In its batch.
    pub index: usize,
    pub mutation: Mutation,
    pub entry: Option<LogEntry>,
}

struct Judged {
    write: Write,
    timestamp: Timestamp,
    effect: Effect,
    entry: LogEntry,
}

impl Judged {
    fn memory(&self) -> usize {
        self.effect.changes.memory() + self.entry.effect.size()
    }
}

/// A write that has come back leaves a gap.
enum Batch {
    Unjudged(Vec<Option<Write>>),
    Judged(Vec<Option<Judged>>),
}

/// What hooks have made of some writes of a batch, by their places in it.
type Returned<T> = Vec<(usize, T)>;

fn places<T>(writes: impl IntoIterator<Item = T>) -> Vec<Option<T>> {
    writes.into_iter().map(Some).collect()
}

async fn send_back<T>(runs: impl Stream<Item = T>, sender: UnboundedSender<T>) -> Result<()> {
    // The region may have called the batch back.
    runs.for_each(async |run| drop(sender.unbounded_send(run))).await;
    Ok(())
}

/// In runs of those that are ready together.
fn as_finished<F: Future>(
    calls: impl Iterator<Item = F>,
) -> impl Stream<Item = Returned<F::Output>> {
    let placed = calls.enumerate().map(async |(place, call)| (place, call.await));
    placed.collect::<FuturesUnordered<_>>().ready_chunks(INDEXED_BATCH)
}

pub struct Hooked {
    attachment: Attachment,
    /// `None` until the coprocessors have let the region open.
    pub hooks: Option<Hooks>,
    unjudged: Vec<Write>,
    judged: Vec<Judged>,
    away: Vec<(u64, SpawnHandle, Batch)>,
    last_batch: u64,
    effect_bytes: usize,
}

impl Hooked {
    pub fn new(attachment: Attachment) -> Self {
        let (unjudged, judged, away) = Default::default();
        Self { attachment, hooks: None, unjudged, judged, away, last_batch: 0, effect_bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.effect_bytes >= MOST_EFFECT_BYTES
    }

    fn batch(&mut self, id: u64) -> Option<&mut Batch> {
        self.away.iter_mut().find(|(batch, ..)| *batch == id).map(|(.., batch)| batch)
    }

    fn take_back(&mut self, id: u64) -> Option<Batch> {
        let at = self.away.iter().position(|(batch, ..)| *batch == id)?;
        Some(self.away.swap_remove(at).2)
    }
}

impl Region {
    pub(super) fn hooks(&self) -> Option<&Hooks> {
        self.hooked.as_ref()?.hooks.as_ref()
    }

    /// Publishes the region once its coprocessors agree. No other region waits for that.
    pub(super) fn open_hooked(&mut self, context: &mut Context<Self>) {
        let Some(hooked) = self.hooked.as_ref().filter(|_| self.closing.is_none()) else { return };
        context.spawn(hooked.attachment.open().into_actor(self).map(
            |opened, region, context| match (opened, &mut region.hooked) {
                (Ok(hooks), Some(hooked)) => {
                    let (filters, announcing) = (hooks.chain.clone(), hooks.clone());
                    region.store_hooks.get_or_init(|| Some(hooks.clone()));
                    hooked.hooks = Some(hooks);
                    region.publish(|view| view.filters = Some(filters));
                    runtime::spawn_local(async move {
                        report(announcing.announce(Lifecycle::AfterOpen).await)
                    });
                }
                (Ok(_), None) => {}
                (Err(error), _) => {
                    let (id, table) = (region.spec.id, &region.spec.table.name);
                    tracing::error!(table, region = id, %error, "a region cannot open");
                    let wait = if error.is_transient() { Duration::ZERO } else { OPEN_AGAIN_AFTER };
                    region.node.regions.states.insert(region.spec.id, Err(error));
                    region.open_hooked_at(region.node.engine.clock.uptime() + wait, context);
                }
            },
        ));
    }

    fn open_hooked_at(&mut self, uptime: Duration, context: &mut Context<Self>) {
        context.run_later(self.node.config.tick, move |region, context| {
            // The server sends ticks only to regions that serve.
            region.tick(context);
            match region.node.engine.clock.uptime() < uptime {
                true => region.open_hooked_at(uptime, context),
                false => region.open_hooked(context),
            }
        });
    }

    /// Gives the write back, unless the observers are to see it first.
    pub(super) fn observe_first(&mut self, write: Write) -> Option<Write> {
        let is_due =
            write.trace.is_none() && self.hooks().is_some_and(|it| it.chain.observes_writes);
        let Some(hooked) = self.hooked.as_mut().filter(|_| is_due) else { return Some(write) };
        self.queue.hold_row(&write.mutation.row);
        hooked.unjudged.push(write);
        None
    }

    /// Concludes a write, unless something must come between its judgement and the log.
    pub(super) fn conclude_hooked(
        &mut self,
        write: Write,
        timestamp: Timestamp,
        judged: Result<Effect>,
    ) {
        let (table, observes_log) =
            (&self.spec.table, self.hooks().is_some_and(|it| it.chain.observes_log));
        match (judged, &mut self.hooked) {
            (Ok(effect), Some(hooked)) if observes_log || !table.indexes.is_empty() => {
                let is_wanted = |edit: &Edit| {
                    observes_log
                        || (edit.kind == EditKind::Put
                            && table.index_on(edit.family, edit.qualifier).is_some())
                };
                let logged = as_mutation(&write.mutation, &effect.changes, table, is_wanted);
                if logged.edits().next().is_none() {
                    return self.conclude(write, timestamp, Ok(effect));
                }
                let entry = LogEntry {
                    effect: logged,
                    durability: write.mutation.durability.unwrap_or(table.durability),
                };
                self.queue.hold_row(&write.mutation.row);
                let judged = Judged { write, timestamp, effect, entry };
                hooked.effect_bytes += judged.memory();
                hooked.judged.push(judged);
            }
            (judged, _) => self.conclude(write, timestamp, judged),
        }
    }

    /// Sends off the writes that wait, as far as there is room.
    pub(super) fn dispatch_hooked(&mut self, context: &mut Context<Self>) {
        let is_urgent = self.queue.has_nested();
        while let Some(hooked) =
            self.hooked.as_mut().filter(|it| is_urgent || it.away.len() < BATCHES_AWAY)
            && let Some(hooks) = hooked.hooks.clone()
            && !(hooked.judged.is_empty() && hooked.unjudged.is_empty())
        {
            hooked.last_batch += 1;
            let (id, most) = (
                hooked.last_batch,
                if hooks.chain.observes_log { OBSERVED_BATCH } else { INDEXED_BATCH },
            );
            let (task, batch) = if hooked.judged.is_empty() {
                let writes: Vec<_> =
                    hooked.unjudged.drain(..hooked.unjudged.len().min(OBSERVED_BATCH)).collect();
                (self.send_unjudged(&hooks, id, &writes, context), Batch::Unjudged(places(writes)))
            } else {
                let writes: Vec<_> = hooked.judged.drain(..hooked.judged.len().min(most)).collect();
                (self.send_judged(&hooks, id, &writes, context), Batch::Judged(places(writes)))
            };
            if let Some(hooked) = &mut self.hooked {
                hooked.away.push((id, task, batch));
            }
        }
    }

    fn send_unjudged(
        &mut self,
        hooks: &Hooks,
        id: u64,
        writes: &[Write],
        context: &mut Context<Self>,
    ) -> SpawnHandle {
        let asked =
            |it: &Write| (hooks.environment(self.queue.job(it.job).origin), it.mutation.clone());
        let asked: Vec<_> = writes.iter().map(asked).collect();
        let (sender, returned) = unbounded();
        let observing = hooks.run(async move |chain, _| {
            let observe =
                async |(at, mut mutation)| (chain.before_write(&at, &mut mutation).await, mutation);
            send_back(as_finished(asked.into_iter().map(observe)), sender).await
        });
        self.await_batch(
            id,
            (observing, returned),
            context,
            |region, id, place, (verdict, mutation)| {
                let Some(Batch::Unjudged(writes)) = region.hooked.as_mut()?.batch(id) else {
                    return None;
                };
                let write = writes[place].take()?;
                region.queue.release(&write.mutation.row);
                let was_answered = matches!(verdict, Ok(Verdict::Answer(_)));
                let write =
                    Write { trace: Some(Box::new(Trace { was_answered, entry: None })), ..write };
                match verdict {
                    Ok(Verdict::Proceed) => region.queue.resume(Write { mutation, ..write }),
                    Ok(Verdict::Answer(outcome)) => {
                        region.conclude(write, 0, Ok(Effect::without_changes(outcome)))
                    }
                    Err(error) => region.conclude(write, 0, Err(error)),
                }
                Some(())
            },
        )
    }

    /// Takes in the writes of a batch as they come back, and turns away any that never do.
    fn await_batch<T: 'static>(
        &mut self,
        id: u64,
        (running, returned): (impl Future + 'static, UnboundedReceiver<Returned<T>>),
        context: &mut Context<Self>,
        take_in: fn(&mut Self, u64, usize, T) -> Option<()>,
    ) -> SpawnHandle {
        let returned = returned.chain(stream::once(running).map(|_| Vec::new()));
        let taking = wrap_stream::<_, Self>(returned).map(move |run, region, context| {
            for (place, result) in run {
                take_in(region, id, place, result);
            }
            region.advance(context);
        });
        context.spawn(taking.finish().map(move |(), region, context| {
            if let Some(rest) = region.hooked.as_mut().and_then(|it| it.take_back(id)) {
                region.turn_away(rest, context);
                region.advance(context);
            }
        }))
    }

    fn send_judged(
        &mut self,
        hooks: &Hooks,
        id: u64,
        writes: &[Judged],
        context: &mut Context<Self>,
    ) -> SpawnHandle {
        let asked = writes.iter().map(|it| Logging {
            environment: hooks.environment(self.queue.job(it.write.job).origin),
            entry: it.entry.clone(),
            verdict: Ok(Verdict::Proceed),
        });
        let (asked, (sender, returned)): (Vec<_>, _) = (asked.collect(), unbounded());
        let preparing = hooks.run(async move |chain, _| {
            let observed =
                as_finished(asked.into_iter().map(|write| chain.before_log_write(write)));
            let indexed = observed.map(async |mut run| {
                chain.index(&mut run).await;
                run
            });
            send_back(indexed.buffer_unordered(OBSERVED_BATCH), sender).await
        });
        self.await_batch(id, (preparing, returned), context, |region, id, place, logging| {
            let (hooked, Logging { entry, verdict, .. }) = (region.hooked.as_mut()?, logging);
            let Some(Batch::Judged(writes)) = hooked.batch(id) else { return None };
            let judged = writes[place].take()?;
            hooked.effect_bytes -= judged.memory();
            let Judged { mut write, timestamp, effect, .. } = judged;
            region.queue.release(&write.mutation.row);
            write.mutation.durability = Some(entry.durability);
            write.trace.get_or_insert_default().entry =
                (verdict == Ok(Verdict::Proceed)).then_some(entry);
            let effect = verdict.map(|verdict| match verdict {
                Verdict::Proceed => effect,
                Verdict::Answer(()) => Effect::without_changes(effect.outcome),
            });
            region.conclude(write, timestamp, effect);
            Some(())
        })
    }

    /// A region that closes waits for no hook and no index, which may be waiting for it. An entry
    /// that is left without its row does no harm.
    pub(super) fn recall_hooked(&mut self, context: &mut Context<Self>) {
        let Some(hooked) = self.hooked.as_mut().filter(|_| self.closing.is_some()) else { return };
        let mut batches = vec![
            Batch::Unjudged(places(hooked.unjudged.drain(..))),
            Batch::Judged(places(hooked.judged.drain(..))),
        ];
        for (_, task, batch) in hooked.away.drain(..) {
            context.cancel_future(task);
            batches.push(batch);
        }
        batches.into_iter().for_each(|batch| self.turn_away(batch, context));
    }

    fn turn_away(&mut self, batch: Batch, context: &mut Context<Self>) {
        let writes: Vec<_> = match batch {
            Batch::Unjudged(writes) => writes.into_iter().flatten().collect(),
            Batch::Judged(judged) => {
                let bytes: usize = judged.iter().flatten().map(Judged::memory).sum();
                self.hooked.iter_mut().for_each(|hooked| hooked.effect_bytes -= bytes);
                judged.into_iter().flatten().map(|judged| judged.write).collect()
            }
        };
        for write in writes {
            self.queue.release(&write.mutation.row);
            self.conclude(write, 0, Err(not_serving(self.spec.id)));
            self.schedule(context);
        }
    }
}

/// The changes to a row, as edits that would make them.
fn as_mutation(
    write: &Mutation,
    changes: &RowState,
    table: &TableSpec,
    is_wanted: impl Fn(&Edit) -> bool,
) -> Mutation {
    let mut entries = Vec::new();
    for (family, tree) in changes.families() {
        let Some(family) = table.family_by_id(*family).map(|family| &family.schema.name[..]) else {
            continue;
        };
        tree.for_each_run(&mut |run| {
            entries.extend(entry::entries(run).map(|entry| (family, entry)))
        });
    }
    let edits = entries.into_iter().map(
        |(family, entry::Entry { kind, qualifier, timestamp, value, ttl })| {
            let kind = match kind {
                Kind::FamilyTombstone => EditKind::DeleteFamily,
                Kind::ColumnTombstone => EditKind::DeleteColumn,
                Kind::VersionTombstone => EditKind::DeleteVersion,
                Kind::Put => EditKind::Put,
            };
            Edit { kind, family, qualifier, timestamp: Some(timestamp), ttl, value }
        },
    );
    let mut mutation = write.with_edits(edits.filter(is_wanted));
    (mutation.condition, mutation.durability) = (None, None);
    mutation
}
