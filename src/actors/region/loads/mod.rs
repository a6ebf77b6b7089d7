//! Takes the parts of bulk loads that a region is sent, and attaches them.
//!
//! A part is attached at one moment among the region's writes. The region flushes, turns writes
//! away, finishes those under way, flushes again and commits the part's files on top. So every
//! earlier write is in an older source, and every later one is evaluated with the part in view.

mod admission;
mod part_thread;
mod parts;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use actix::Context;
pub use admission::PartAdmission;
use bytes::Bytes;
use futures::FutureExt;
pub use part_thread::PartThreads;
pub use parts::Parts;
use parts::{Part, Phase, attaching};

use super::commits::Commits;
use super::messages::{Event, spawn};
use super::requests::{RegionPipeline, is_an_index};
use super::{Region, ToRegion};
use crate::actors::life::Life;
use crate::actors::node::{OnlineRegion, not_serving};
use crate::actors::{Reply, answer, ask, awaiting, off_thread};
use crate::model::bulk::PartTerms;
use crate::model::ids::PartId;
use crate::model::limits::{self, MAX_ROW_KEY};
use crate::model::spec::{RegionSpec, TableSpec};
use crate::model::{Error, KeyRange, Result};
use crate::rpc::message::{BeginPart, LoadResponse, LoadStep};
use crate::runtime::{self, random};
use crate::storage::Engine;
use crate::storage::manifest::{LoadId, Stretch};
use crate::storage::read::Access;
use crate::storage::write::bulk::{PartFiles, PartPlan, mark_beneath_ttl};
use crate::storage::write::locks::locked;

/// The end of a step that a part has waited for.
pub enum LoadEvent {
    Appended(PartId, Result<()>, Reply<LoadResponse>),
    /// The files are finished, and the first flush has ended.
    Prepared(PartId, Result<PartFiles>),
    /// The second flush has ended, so the region has no write outside its files.
    Flushed(PartId, Result<PartFiles>),
    Committed(PartId, Result<()>),
}

/// The region that is being loaded, for the time of one step.
pub struct LoadTarget<'a> {
    pub region: &'a OnlineRegion,
    pub pipeline: &'a mut RegionPipeline,
    pub commits: &'a mut Commits,
    pub is_closing: bool,
    pub context: &'a mut Context<Region>,
}

impl<'a> LoadTarget<'a> {
    fn spec(&self) -> &'a RegionSpec {
        &self.region.view.region
    }

    fn check_loadable(&self) -> Result<()> {
        let (table, hooks) = (&self.spec().table, self.region.hooks.as_ref());
        let name = &table.name;
        Err(if self.is_closing {
            not_serving(self.spec().id)
        } else if table.read_only {
            Error::Invalid(format!("table '{name}' is read-only"))
        } else if table.index_state.is_some() {
            is_an_index(table)
        } else if hooks.is_some_and(|it| it.chain.observes_writes || it.chain.observes_log) {
            Error::Invalid(format!(
                "a coprocessor observes the writes to table '{name}', and a bulk load would \
                 bypass it; import without --bulk"
            ))
        } else {
            return Ok(());
        })
    }

    fn check_holds(&self, row: &[u8]) -> Result<()> {
        limits::check_row_key(row)?;
        self.spec().range.contains(row).then_some(()).ok_or_else(|| not_serving(self.spec().id))
    }

    fn commit(&mut self) -> impl Future<Output = Result<()>> + 'static {
        awaiting(|reply| self.commits.request(reply, self.context))
    }

    fn answer_once_committed(
        &mut self,
        response: Result<LoadResponse>,
        reply: Reply<LoadResponse>,
    ) {
        if response.is_err() {
            return answer(reply, response);
        }
        let committing = self.commit();
        runtime::spawn_local(async move { answer(reply, committing.await.and(response)) });
    }

    fn spawn(&mut self, work: impl Future<Output = LoadEvent> + 'static) {
        spawn(self.context, work.map(Event::Load));
    }
}

pub struct BulkLoads {
    pub parts: Parts,
    admission: Arc<PartAdmission>,
    threads: Arc<PartThreads>,
    life: Arc<Life>,
}

impl BulkLoads {
    pub fn new(admission: Arc<PartAdmission>, threads: Arc<PartThreads>, life: Arc<Life>) -> Self {
        Self { parts: Parts::default(), admission, threads, life }
    }

    pub fn handle_step(
        &mut self,
        step: LoadStep,
        reply: Reply<LoadResponse>,
        mut target: LoadTarget,
    ) {
        if let Err(error) = target.check_loadable() {
            return answer(reply, Err(error));
        }
        let uptime = self.uptime();
        match step {
            LoadStep::Check => {
                let max_cell_size = self.admission.config.max_cell_size as u64;
                answer(reply, Ok(LoadResponse::Checked { max_cell_size }));
            }
            LoadStep::Begin(begin) => answer(reply, self.begin(begin, &mut target)),
            LoadStep::Renew { part } => {
                answer(reply, self.parts.renew(part, uptime).map(|_| LoadResponse::Done));
            }
            LoadStep::Append { part: id, chunk, rows } => match self.parts.renew(id, uptime) {
                Ok(part) if part.is_open() => {
                    let appending = part.thread.append(chunk, rows);
                    target
                        .spawn(appending.map(move |result| LoadEvent::Appended(id, result, reply)));
                }
                Ok(_) => answer(reply, Err(attaching())),
                Err(error) => answer(reply, Err(error)),
            },
            LoadStep::Attach { part: id, chunks, end } => match self.parts.renew(id, uptime) {
                Ok(part) => {
                    part.replies.push(reply);
                    self.prepare(id, chunks, end, &mut target);
                }
                Err(error) => answer(reply, Err(error)),
            },
            LoadStep::StartRun { content, families, first_row } => {
                let started = self.start_run(content, &families, &first_row, &mut target);
                target.answer_once_committed(started.map(LoadResponse::Run), reply);
            }
            LoadStep::FinishRun { run, first_row } => {
                let finished = target.check_holds(&first_row).map(|()| {
                    target.commits.manifest().loads.finish_run(run);
                    LoadResponse::Done
                });
                target.answer_once_committed(finished, reply);
            }
        }
    }

    pub fn handle_event(&mut self, event: LoadEvent, mut target: LoadTarget) {
        match event {
            LoadEvent::Appended(id, result, reply) => {
                // An attempt to attach that has begun meanwhile fails by itself.
                if result.is_err() {
                    self.parts.remove_if_open(id);
                }
                answer(reply, result.map(|()| LoadResponse::Done));
            }
            LoadEvent::Prepared(id, Ok(files)) => {
                let uptime = self.uptime();
                let Some(part) = self.parts.get(id) else { return };
                part.phase = Phase::Draining(files, uptime);
                self.attach_if_drained(&mut target);
            }
            LoadEvent::Prepared(id, Err(error)) => self.parts.end_attempt(id, Err(error)),
            LoadEvent::Flushed(id, files) => {
                if let Err(error) = files.and_then(|files| self.commit(id, files, &mut target)) {
                    self.parts.end_attempt(id, Err(error));
                }
            }
            LoadEvent::Committed(id, result) => self.parts.end_attempt(id, result),
        }
    }

    /// Goes on with the parts that wait for the writes under way, if those are done.
    pub fn attach_if_drained(&mut self, target: &mut LoadTarget) {
        while target.pipeline.is_drained()
            && let Some((part, files)) = self.parts.end_a_drain()
        {
            let (id, files) = (part.terms.part, std::future::ready(Ok(files)));
            let flushing = check_and_flush(part, files, &self.threads.engine, target);
            target.spawn(flushing.map(move |files| LoadEvent::Flushed(id, files)));
        }
    }

    fn uptime(&self) -> Duration {
        self.threads.engine.clock.uptime()
    }

    fn start_run(
        &self,
        content: u128,
        families: &[String],
        first_row: &[u8],
        target: &mut LoadTarget,
    ) -> Result<u64> {
        target.check_holds(first_row)?;
        let load = load_id(&target.spec().table, content, families)?;
        let timestamp = target.pipeline.timestamp_floor().max(self.threads.engine.clock.now());
        Ok(target.commits.manifest().loads.start_run(load, first_row, timestamp))
    }

    fn begin(&mut self, begin: BeginPart, target: &mut LoadTarget) -> Result<LoadResponse> {
        let spec = target.spec();
        let (table, keys) = (spec.table.clone(), begin.keys.intersect(&spec.range));
        check_bounds(&keys)?;
        if !begin.keys.contains(&begin.row) {
            return Err(Error::Invalid("the first row of the part is outside its keys".into()));
        } else if !keys.contains(&begin.row) {
            return Err(not_serving(spec.id));
        }
        let load = load_id(&table, begin.load, &begin.families)?;

        // Until another part's commit is through, the manifest may say more than is durable.
        self.parts.check_unpaused()?;
        let manifest = target.commits.manifest();
        let keys = match manifest.loads.first_stretch(&load, &keys) {
            Stretch::Loaded(keys) => return Ok(LoadResponse::LoadedUpTo(keys.end)),
            Stretch::Missing(keys) => keys,
        };
        let admitted =
            self.admission.admit(&target.region.view, self.parts.count(), begin.families.len())?;
        let (timestamp, most_bytes) = (target.pipeline.reserve_timestamp(), admitted.most_bytes);
        let terms = PartTerms { part: random::rng().u64(..), keys, timestamp, most_bytes };
        let is_named = table.families.iter().map(|family| load.families.contains(&family.id));
        let plan = PartPlan {
            names: is_named.map(|is_named| is_named.then(|| manifest.names.fresh())).collect(),
            table,
            terms: terms.clone(),
            max_cell_size: self.admission.config.max_cell_size,
            region: spec.id,
            newest_with_ttl: target.pipeline.newest_with_ttl(),
        };
        let part = Part {
            load,
            terms: terms.clone(),
            thread: self.threads.clone().start(plan, admitted.memory, self.life.clone())?,
            phase: Phase::Open,
            heard_at: self.uptime(),
            is_beneath_ttl: false,
            replies: Vec::new(),
        };
        self.parts.insert(part);
        Ok(LoadResponse::Begun(terms))
    }

    /// Finishes a part's files, and flushes while the region still takes writes.
    fn prepare(&mut self, id: PartId, chunks: u64, end: Option<Bytes>, target: &mut LoadTarget) {
        let Some(part) = self.parts.get(id).filter(|part| part.is_open()) else { return };
        let keys = part.terms.keys.intersect(&KeyRange { start: Bytes::new(), end });
        if let Err(error) = check_bounds(&keys) {
            return self.parts.end_attempt(id, Err(error));
        }
        (part.phase, part.terms.keys) = (Phase::Preparing, keys.clone());
        let files = part.thread.finish(chunks, keys);
        let flushing = check_and_flush(part, files, &self.threads.engine, target);
        target.spawn(flushing.map(move |files| LoadEvent::Prepared(id, files)));
    }

    fn commit(&mut self, id: PartId, files: PartFiles, target: &mut LoadTarget) -> Result<()> {
        let part = self.parts.get(id).filter(|_| !target.is_closing);
        let part = part.ok_or_else(|| not_serving(target.spec().id))?;
        let (manifest, terms) = (target.commits.manifest(), &part.terms);
        manifest.loads.add(&part.load, terms.keys.clone(), terms.timestamp)?;
        manifest.add_load(files, target.pipeline.timestamp_floor());
        part.thread.keep_files();
        part.phase = Phase::Committing;
        let committing = target.commit();
        target.spawn(committing.map(move |result| LoadEvent::Committed(id, result)));
        Ok(())
    }
}

/// Once a part's files are there, refuses them if they have a row that is locked now, and flushes.
fn check_and_flush<F: Future<Output = Result<PartFiles>>>(
    part: &Part,
    files: F,
    engine: &Engine,
    target: &LoadTarget,
) -> impl Future<Output = Result<PartFiles>> + use<F> {
    let mut locked_rows = target.pipeline.locked_rows();
    locked_rows.retain(|row| part.terms.keys.contains(row));
    let (region, table) = (target.region.address.clone(), target.spec().table.clone());
    let (engine, is_beneath_ttl) = (engine.clone(), part.is_beneath_ttl);
    async move {
        let mut files = files.await?;
        if is_beneath_ttl {
            files = off_thread(move || mark_beneath_ttl(&engine, &table, files)).await?;
        }
        if !locked_rows.is_empty() {
            let files = files.clone();
            off_thread(move || check_unlocked(&files, &locked_rows)).await?;
        }
        ask(&region, ToRegion::Flush).await.map(|()| files)
    }
}

fn load_id(table: &TableSpec, content: u128, families: &[String]) -> Result<LoadId> {
    let indexes = families.iter().map(|name| table.family_index(name));
    let indexes: BTreeSet<_> = indexes.collect::<Result<_>>()?;
    let families = indexes.into_iter().map(|index| table.families[index].id).collect();
    Ok(LoadId { content: format!("{content:032x}"), families })
}

/// Limits the size of a part's bounds, since they go into the manifest.
fn check_bounds(keys: &KeyRange) -> Result<()> {
    let mut bounds = keys.end.iter().chain([&keys.start]);
    bounds.try_for_each(|key| limits::check_size("a bound of the part", key.len(), MAX_ROW_KEY))
}

fn check_unlocked(files: &PartFiles, locked_rows: &[Bytes]) -> Result<()> {
    let (every_column, mut access): ([&[u8]; 0], _) = ([], Access::BLOCKING);
    for file in files.iter().flatten() {
        for row in locked_rows {
            if file.find(row, &every_column, &mut access)?.is_some() {
                return Err(locked(row));
            }
        }
    }
    Ok(())
}
