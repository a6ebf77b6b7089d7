//! The parts of bulk loads that a region is being sent.
//!
//! A part is attached at one moment among the region's writes. The region flushes, turns writes
//! away, finishes those under way, flushes again and commits the part's files on top. So every
//! earlier write is in an older source, and every later one is judged with the part in view.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use bytes::Bytes;

use super::stager::Stager;
use super::{Region, ToRegion, locks};
use crate::actors::node::not_serving;
use crate::actors::{Reply, answer, ask, awaiting, off_thread};
use crate::model::bulk::PartTerms;
use crate::model::ids::PartId;
use crate::model::limits::{self, MAX_ROW_KEY};
use crate::model::{Edit, EditKind, Error, KeyRange, Mutation, Namespace, Quota, Result};
use crate::rpc::message::{BeginPart, LoadResponse, LoadStep};
use crate::runtime::memory::Charge;
use crate::runtime::{self, random};
use crate::storage::manifest::{LoadId, Stretch};
use crate::storage::read::Access;
use crate::storage::write::bulk::{PartFiles, Plan, mark_beneath_ttl};

/// How long a part outlasts the last word from its client.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long writes are turned away for the sake of those under way, which may wait for an index.
const LONGEST_DRAIN: Duration = Duration::from_secs(2);
/// The bytes of a part, in flushes. A larger one needs fewer compactions, and more is lost with it.
const PART_FLUSHES: usize = 4;
/// A quota counts a part only once it is attached, so one may be no more than this share of it.
const PARTS_IN_QUOTA: u64 = 16;

enum Phase {
    Open,
    /// Its files are being finished, and the memstore flushed.
    Preparing,
    /// Since this uptime, the writes under way are finishing.
    Draining(PartFiles, Duration),
    Flushing,
    /// It is in the manifest, and cannot be taken back. With why the last commit failed.
    Committing(Option<Error>),
}

struct Part {
    load: LoadId,
    terms: PartTerms,
    stager: Stager,
    phase: Phase,
    heard_at: Duration,
    /// Whether one of its keys may have got a version with its own TTL since the part was begun.
    is_beneath_ttl: bool,
    /// Of those who wait for it to be attached.
    replies: Vec<Reply<LoadResponse>>,
}

#[derive(Default)]
pub struct Parts(HashMap<PartId, Part>);

impl Parts {
    /// Whether the region may take writes.
    pub fn check_unpaused(&self) -> Result<()> {
        self.0.values().try_for_each(|part| match &part.phase {
            Phase::Open | Phase::Preparing => Ok(()),
            Phase::Committing(Some(cause)) => {
                Err(Error::Busy(format!("a bulk load cannot be attached: {cause}")))
            }
            _ => Err(attaching()),
        })
    }

    /// A part holds all its keys, so that an index keeps the entries of rows that are yet to show.
    pub fn check_unheld(&self, rows: &[Bytes]) -> Result<()> {
        match self.0.values().any(|part| rows.iter().any(|row| part.terms.keys.contains(row))) {
            true => Err(Error::Busy("a bulk load of these rows is under way".into())),
            false => Ok(()),
        }
    }

    /// Takes note of a write in a region that has versions with their own TTL. An increment or append
    /// passes such a TTL on.
    pub fn note_write(&mut self, mutation: &Mutation) {
        let may_have_ttl = |edit: Edit| {
            edit.ttl.is_some() || matches!(edit.kind, EditKind::Increment | EditKind::Append)
        };
        for part in self.0.values_mut().filter(|it| it.terms.keys.contains(mutation.row())) {
            part.is_beneath_ttl |= mutation.edits().any(may_have_ttl);
        }
    }

    pub fn note_failed_commit(&mut self, error: &Error) {
        for part in self.0.values_mut().filter(|it| matches!(it.phase, Phase::Committing(_))) {
            part.phase = Phase::Committing(Some(error.clone()));
            part.answer(&Err(error.clone()));
        }
    }

    /// Ends an attempt to attach, and the part too unless only waiting is called for.
    fn conclude(&mut self, id: PartId, result: Result<()>) {
        let Some(part) = self.0.get_mut(&id) else { return };
        part.phase = Phase::Open;
        part.answer(&result);
        if !matches!(result, Err(Error::Busy(_) | Error::RowLocked(_))) {
            self.0.remove(&id);
        }
    }

    pub fn sweep(&mut self, uptime: Duration) {
        for part in self.0.values_mut() {
            if matches!(part.phase, Phase::Draining(_, since) if uptime > since + LONGEST_DRAIN) {
                part.phase = Phase::Open;
                part.answer(&Err(Error::Busy("earlier writes have yet to finish".into())));
            }
        }
        self.0.retain(|_, it| !matches!(it.phase, Phase::Open) || uptime < it.heard_at + PATIENCE);
    }
}

impl Part {
    fn answer(&mut self, result: &Result<()>) {
        let response = result.clone().map(|()| LoadResponse::Done);
        self.replies.drain(..).for_each(|reply| answer(reply, response.clone()));
    }
}

fn attaching() -> Error {
    Error::Busy("a bulk load is being attached".into())
}

impl Region {
    pub(super) fn accept_load(
        &mut self,
        step: LoadStep,
        reply: Reply<LoadResponse>,
        context: &mut Context<Self>,
    ) {
        if let Err(error) = self.check_loadable() {
            return answer(reply, Err(error));
        }
        match step {
            LoadStep::Check => {
                let max_cell_size = self.node.config.max_cell_size as u64;
                answer(reply, Ok(LoadResponse::Checked { max_cell_size }));
            }
            LoadStep::Begin(begin) => answer(reply, self.begin_part(begin)),
            LoadStep::Renew { part } => answer(reply, self.part(part).map(|_| LoadResponse::Done)),
            LoadStep::Append { part: id, chunk, rows } => {
                let appending = match self.part(id) {
                    Ok(Part { phase: Phase::Open, stager, .. }) => stager.append(chunk, rows),
                    Ok(_) => return answer(reply, Err(attaching())),
                    Err(error) => return answer(reply, Err(error)),
                };
                context.spawn(appending.into_actor(self).map(move |appended, region, _| {
                    // An attempt to attach that has begun meanwhile fails by itself.
                    let is_open = |part: &Part| matches!(part.phase, Phase::Open);
                    if appended.is_err() && region.parts.0.get(&id).is_some_and(is_open) {
                        region.parts.0.remove(&id);
                    }
                    answer(reply, appended.map(|()| LoadResponse::Done));
                }));
            }
            LoadStep::Attach { part: id, chunks, end } => match self.part(id) {
                Ok(part) => {
                    part.replies.push(reply);
                    self.prepare_part(id, chunks, end, context);
                }
                Err(error) => answer(reply, Err(error)),
            },
            LoadStep::StartRun { content, families, first_row } => {
                let started = self.start_run(content, &families, &first_row);
                self.answer_once_committed(started.map(LoadResponse::Run), reply, context);
            }
            LoadStep::FinishRun { run, first_row } => {
                let finished = self.check_holds(&first_row);
                let finished = finished.map(|()| self.files.manifest().loads.finish_run(run));
                self.answer_once_committed(finished.map(|()| LoadResponse::Done), reply, context);
            }
        }
    }

    fn answer_once_committed(
        &mut self,
        response: Result<LoadResponse>,
        reply: Reply<LoadResponse>,
        context: &mut Context<Self>,
    ) {
        if response.is_err() {
            return answer(reply, response);
        }
        let committing = awaiting(|reply| self.request_commit(reply, context));
        runtime::spawn_local(async move { answer(reply, committing.await.and(response)) });
    }

    fn check_holds(&self, row: &[u8]) -> Result<()> {
        limits::check_row_key(row)?;
        self.spec.range.contains(row).then_some(()).ok_or_else(|| not_serving(self.spec.id))
    }

    fn start_run(&mut self, content: u128, families: &[String], first_row: &[u8]) -> Result<u64> {
        self.check_holds(first_row)?;
        let load = self.load_id(content, families)?;
        let timestamp = self.stamps.floor().max(self.node.engine.clock.now());
        Ok(self.files.manifest().loads.start_run(load, first_row, timestamp))
    }

    fn load_id(&self, content: u128, families: &[String]) -> Result<LoadId> {
        let table = &self.spec.table;
        let places = families.iter().map(|name| table.family_index(name));
        let places: BTreeSet<_> = places.collect::<Result<_>>()?;
        let families = places.into_iter().map(|place| table.families[place].id).collect();
        Ok(LoadId { content: format!("{content:032x}"), families })
    }

    fn check_loadable(&self) -> Result<()> {
        let table = &self.spec.table;
        let name = &table.name;
        let cause = if self.closing.is_some() {
            return Err(not_serving(self.spec.id));
        } else if table.read_only {
            format!("table '{name}' is read-only")
        } else if table.index_state.is_some() {
            format!("'{name}' is an index, and changes only with its table")
        } else if self.hooks().is_some_and(|it| it.chain.observes_writes || it.chain.observes_log) {
            format!(
                "a coprocessor observes the writes to table '{name}', and a bulk load would \
                 bypass it; import without --bulk"
            )
        } else {
            return Ok(());
        };
        Err(Error::Invalid(cause))
    }

    /// Takes note that its client is alive.
    fn part(&mut self, id: PartId) -> Result<&mut Part> {
        let lost = || Error::Unavailable("the server no longer has this part of the load".into());
        let part = self.parts.0.get_mut(&id).ok_or_else(lost)?;
        part.heard_at = self.node.engine.clock.uptime();
        Ok(part)
    }

    fn begin_part(&mut self, begin: BeginPart) -> Result<LoadResponse> {
        let (table, keys) = (self.spec.table.clone(), begin.keys.intersect(&self.spec.range));
        check_bounds(&keys)?;
        if !begin.keys.contains(&begin.row) {
            return Err(Error::Invalid("the first row of the part is outside its keys".into()));
        } else if !keys.contains(&begin.row) {
            return Err(not_serving(self.spec.id));
        }
        let load = self.load_id(begin.load, &begin.families)?;

        // Until its commit is through, the manifest may say more than is durable.
        self.parts.check_unpaused()?;
        let keys = match self.files.manifest().loads.first_stretch(&load, &keys) {
            Stretch::Loaded(keys) => return Ok(LoadResponse::LoadedUpTo(keys.end)),
            Stretch::Missing(keys) => keys,
        };
        let (memory, most_bytes) = self.admit_part(begin.families.len())?;
        let (clock, names) = (&self.node.engine.clock, &self.files.manifest().names);
        let timestamp = self.stamps.reserve(clock.now());
        let terms = PartTerms { part: random::rng().u64(..), keys, timestamp, most_bytes };
        let is_named = table.families.iter().map(|family| load.families.contains(&family.id));
        let plan = Plan {
            names: is_named.map(|is_named| is_named.then(|| names.fresh())).collect(),
            table,
            terms: terms.clone(),
            max_cell_size: self.node.config.max_cell_size,
            region: self.spec.id,
            newest_with_ttl: self.newest_with_ttl,
        };
        let part = Part {
            load,
            terms: terms.clone(),
            stager: Stager::start(self.node.clone(), plan, memory, self.life.clone())?,
            phase: Phase::Open,
            heard_at: clock.uptime(),
            is_beneath_ttl: false,
            replies: Vec::new(),
        };
        self.parts.0.insert(terms.part, part);
        Ok(LoadResponse::Begun(terms))
    }

    /// Gives the memory for a part with this many families, and the bytes that it may have.
    fn admit_part(&self, families: usize) -> Result<([Charge; 2], u64)> {
        let (config, engine, pool) =
            (&self.node.config, &self.node.engine, &self.node.memory.bulk_loads);
        // Loads stop well before the writes of others would.
        let files = self.published.view.files.iter().map(Vec::len).max().unwrap_or(0);
        let catalog = self.node.catalog.load();
        let is_compacting = !catalog.servers.compaction.is_off;
        if is_compacting && files + self.parts.0.len() >= config.crowd_of_files() * 3 / 2 {
            return Err(Error::Busy("compactions are behind".into()));
        }
        let needed = families.max(1) * engine.disk.settings().bulk_file_bytes;
        let flush_size = config.flush_size_of(&self.spec.table).min(config.flush_size);
        let mut most_bytes = flush_size.saturating_mul(PART_FLUSHES);
        if let Some(space) = catalog.quota(Namespace::split(&self.spec.table.name).0, Quota::Space)
        {
            most_bytes = most_bytes.min(space.div_ceil(PARTS_IN_QUOTA).max(1) as usize);
        }
        // Files hold no more in memory than they have been sent.
        if needed > pool.capacity() {
            most_bytes = most_bytes.min(pool.capacity());
        }
        let charge = pool.charge(needed.min(pool.capacity()));
        if pool.used() > pool.capacity() || engine.memstores.is_full() {
            return Err(Error::Busy("there is no memory for another bulk load".into()));
        }
        Ok(([engine.memstores.charge(charge.bytes()), charge], most_bytes as u64))
    }

    fn prepare_part(
        &mut self,
        id: PartId,
        chunks: u64,
        end: Option<Bytes>,
        context: &mut Context<Self>,
    ) {
        let part = self.parts.0.get_mut(&id).filter(|it| matches!(it.phase, Phase::Open));
        let Some(part) = part else { return };
        let keys = part.terms.keys.intersect(&KeyRange { start: Bytes::new(), end });
        if let Err(error) = check_bounds(&keys) {
            return self.parts.conclude(id, Err(error));
        }
        (part.phase, part.terms.keys) = (Phase::Preparing, keys.clone());
        let finishing = part.stager.finish(chunks, keys);
        let clearing = self.clear_way(id, finishing, context);
        context.spawn(clearing.into_actor(self).map(move |cleared, region, context| {
            match (cleared, region.parts.0.get_mut(&id)) {
                (Ok(files), Some(part)) => {
                    part.phase = Phase::Draining(files, region.node.engine.clock.uptime());
                    region.advance_parts(context);
                }
                (cleared, _) => region.parts.conclude(id, cleared.map(drop)),
            }
        }));
    }

    /// Once the files are there, refuses them if they have a row that is locked now, and flushes.
    fn clear_way<F: Future<Output = Result<PartFiles>>>(
        &self,
        id: PartId,
        files: F,
        context: &Context<Self>,
    ) -> impl Future<Output = Result<PartFiles>> + use<F> {
        let mut locked = self.locks.rows(self.node.engine.clock.uptime());
        locked.retain(|row| self.parts.0.get(&id).is_some_and(|it| it.terms.keys.contains(row)));
        let (region, engine, table) =
            (context.address(), self.node.engine.clone(), self.spec.table.clone());
        let is_beneath_ttl = self.parts.0.get(&id).is_some_and(|part| part.is_beneath_ttl);
        async move {
            let mut files = files.await?;
            if is_beneath_ttl {
                files = off_thread(move || mark_beneath_ttl(&engine, &table, files)).await?;
            }
            if !locked.is_empty() {
                let files = files.clone();
                off_thread(move || check_unlocked(&files, &locked)).await?;
            }
            ask(&region, ToRegion::Flush).await.map(|()| files)
        }
    }

    /// Goes on with the parts that waited for the writes under way, if those are done.
    pub(super) fn advance_parts(&mut self, context: &mut Context<Self>) {
        while self.queue.is_empty()
            && let Some((&id, part)) =
                self.parts.0.iter_mut().find(|(_, it)| matches!(it.phase, Phase::Draining(..)))
            && let Phase::Draining(files, _) = std::mem::replace(&mut part.phase, Phase::Flushing)
        {
            let clearing = self.clear_way(id, std::future::ready(Ok(files)), context);
            context.spawn(clearing.into_actor(self).map(move |cleared, region, context| {
                if let Err(error) = cleared.and_then(|it| region.commit_part(id, it, context)) {
                    region.parts.conclude(id, Err(error));
                }
            }));
        }
    }

    fn commit_part(
        &mut self,
        id: PartId,
        files: PartFiles,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let part = self.parts.0.get_mut(&id).filter(|_| self.closing.is_none());
        let part = part.ok_or_else(|| not_serving(self.spec.id))?;
        let (manifest, terms) = (self.files.manifest(), &part.terms);
        manifest.loads.add(&part.load, terms.keys.clone(), terms.timestamp)?;
        manifest.add_load(files, self.stamps.floor());
        part.stager.keep();
        part.phase = Phase::Committing(None);
        let committing = awaiting(|reply| self.request_commit(reply, context)).into_actor(self);
        context.spawn(committing.map(move |result, region, _| region.parts.conclude(id, result)));
        Ok(())
    }
}

/// They go into the manifest.
fn check_bounds(keys: &KeyRange) -> Result<()> {
    let mut bounds = keys.end.iter().chain([&keys.start]);
    bounds.try_for_each(|key| limits::check_size("a bound of the part", key.len(), MAX_ROW_KEY))
}

fn check_unlocked(files: &PartFiles, locked: &[Bytes]) -> Result<()> {
    let (every_column, mut access): ([&[u8]; 0], _) = ([], Access::BLOCKING);
    for file in files.iter().flatten() {
        for row in locked {
            if file.find(row, &every_column, &mut access)?.is_some() {
                return Err(locks::locked(row));
            }
        }
    }
    Ok(())
}
