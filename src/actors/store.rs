//! One family of one region: its frozen memstore and its files, when to flush and what to compact.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture,
};

use super::host::Hooks;
use super::life::Life;
use super::mailbox::{Post, counted};
use super::pace::switched_off;
use super::region::{Region, Replacement, ToRegion};
use super::workers::{Output, Workers};
use super::{Node, Reply, answer, answer_all, ask};
use crate::coprocessor::Verdict;
use crate::coprocessor::chain::report;
use crate::meters::actors::ActorKind;
use crate::model::ids::RegionId;
use crate::model::spec::Family;
use crate::model::{Error, Result};
use crate::storage::compaction::policy;
use crate::storage::compaction::rewrite::Rewrite;
use crate::storage::file::StoreFile;
use crate::storage::manifest::FileNames;
use crate::storage::memstore::Memstore;

/// How long a store waits after a compaction has failed or was not let through.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub enum ToStore {
    /// The size and age of the region's active memstore.
    Review {
        bytes: usize,
        age: Duration,
    },
    /// Writes this family's part of a frozen memstore. It is repeated if any family fails.
    Flush(Arc<Memstore>, Reply<Output>),
    /// The region has committed these files, and with them the last flush if so flagged.
    Committed {
        files: Vec<Arc<StoreFile>>,
        with_flush: bool,
    },
    Compact {
        major: bool,
        reply: Reply<()>,
    },
    /// Tombstones or expired cells are slowing reads.
    Purge,
    Stop,
}

impl Message for ToStore {
    type Result = ();
}

/// What a region gives each of its stores.
#[derive(Clone)]
pub struct Parent {
    pub node: Arc<Node>,
    pub workers: Arc<Workers>,
    pub region: Addr<Region>,
    pub region_id: RegionId,
    pub table: Arc<str>,
    pub names: FileNames,
    pub life: Arc<Life>,
    pub flush_size: usize,
    /// Set once the region serves. Nothing is compacted before.
    pub hooks: Arc<OnceLock<Option<Hooks>>>,
}

pub struct Store {
    parent: Parent,
    index: usize,
    family: Family,
    /// Newest first.
    files: Vec<Arc<StoreFile>>,
    /// The frozen memstore's file, from when it is written until it is committed.
    flushed: Option<Output>,
    /// The inputs of each compaction under way.
    compacting: Vec<Vec<Arc<StoreFile>>>,
    /// Compactions that clients asked for, and whether any is major.
    requested: (Vec<Reply<()>>, bool),
    /// Whether to compact everything at the next chance, if there are tombstones.
    wants_purge: bool,
    /// A file that a compaction found damaged. The files above it go on compacting without it.
    damaged: Option<String>,
    retry_at: Duration,
    is_stalled: bool,
}

impl Store {
    pub fn new(parent: Parent, index: usize, family: Family, files: Vec<Arc<StoreFile>>) -> Self {
        Self {
            parent,
            index,
            family,
            files,
            flushed: None,
            compacting: Vec::new(),
            requested: (Vec::new(), false),
            wants_purge: false,
            damaged: None,
            retry_at: Duration::ZERO,
            is_stalled: false,
        }
    }

    fn flush(
        &mut self,
        memstore: Arc<Memstore>,
        reply: Reply<Output>,
        context: &mut Context<Self>,
    ) {
        if let Some(output) = &self.flushed {
            return answer(reply, Ok(output.clone()));
        }
        let Parent { workers, names, life, .. } = &self.parent;
        let rewrite = Rewrite::flush(self.family.clone(), memstore, &self.files, names.fresh());
        let flushing = workers.clone().flush(rewrite, life.clone());
        context.spawn(flushing.into_actor(self).map(|result, store, _| {
            store.flushed = result.clone().ok();
            answer(reply, result);
        }));
    }

    /// Starts the compaction that is due, if any, and says whether writes must wait.
    fn review_files(&mut self, context: &mut Context<Self>) {
        let Node { config, engine, memory, .. } = &*self.parent.node;
        let compaction_queue = &memory.compaction_queue;
        let is_sound = |file: &&Arc<StoreFile>| Some(&file.info.name) != self.damaged.as_ref();
        let mut sound = self.files.iter().take_while(is_sound).count();
        if sound < self.files.len() {
            // Files that can be compacted only with the damaged one must not stall writes.
            sound = self.files[..sound].iter().take_while(|it| !it.info.is_tied_to_older()).count();
        }
        let crowd = config.crowd_of_files();
        // Writes would wait for ever for compactions that are off.
        let is_off = self.parent.node.catalog.load().servers.compaction.is_off;
        let is_stalled = sound >= 2 * crowd && !is_off;
        if std::mem::replace(&mut self.is_stalled, is_stalled) != self.is_stalled {
            self.parent.region.post(ToRegion::Stalled(self.index, self.is_stalled));
        }
        if is_off {
            return answer_all(std::mem::take(&mut self.requested).0, &Err(switched_off()));
        }

        let is_free = |file: &&Arc<StoreFile>| {
            !self.compacting.iter().flatten().any(|input| Arc::ptr_eq(input, file))
        };
        let mut free: Vec<_> =
            self.files[..sound].iter().take_while(is_free).map(|it| &it.info).collect();
        let (sees_all, tied) = (free.len() == self.files.len(), policy::tied(&free));
        free.truncate(tied.as_ref().map_or(free.len(), |tied| tied.start));
        let is_idle = self.compacting.is_empty();
        if is_idle && !self.requested.0.is_empty() {
            let (replies, major) = std::mem::take(&mut self.requested);
            let all = Some(0..self.files.len()).filter(|all| !all.is_empty());
            return match if major { all } else { policy::minor(&free, 2) } {
                Some(range) => self.compact(range, replies, context),
                None => answer_all(replies, &Ok(())),
            };
        }
        // A request waits for the compactions under way, so only a crowd starts another before it.
        // A store that finds the queue full tries again at the next tick.
        let has_room = self.requested.0.is_empty() && !compaction_queue.is_full();
        let may_start = self.compacting.len() < 2 && (has_room || sound >= crowd);
        if !may_start || self.parent.hooks.get().is_none() || engine.clock.uptime() < self.retry_at
        {
            return;
        }
        let threshold = config.compaction_threshold;
        let (sees_all, now) = (sees_all && is_idle, engine.clock.now());
        let purges = sees_all && tied.is_none() && std::mem::take(&mut self.wants_purge);
        let due = tied
            .filter(|_| sees_all)
            .or_else(|| policy::purge(&free, &self.family, now).filter(|_| purges))
            .or_else(|| policy::minor(&free, threshold))
            .or_else(|| policy::cheapest(&free, threshold).filter(|_| sound >= crowd))
            .or_else(|| {
                policy::reclaim(&free, &self.family, now, config.reclaim_after).filter(|_| sees_all)
            });
        if let Some(range) = due {
            self.compact(range, Vec::new(), context);
        }
    }

    fn compact(
        &mut self,
        range: Range<usize>,
        replies: Vec<Reply<()>>,
        context: &mut Context<Self>,
    ) {
        let Parent { workers, names, life, region, hooks, .. } = self.parent.clone();
        let (hooks, name, is_major) = (
            hooks.get().cloned().flatten(),
            self.family.schema.name.clone(),
            range.len() == self.files.len(),
        );
        let rewrite = Rewrite::compaction(self.family.clone(), &self.files, range, names.fresh());
        let inputs = rewrite.files.clone();
        self.compacting.push(inputs.clone());
        let (family, first) = (self.index, inputs[0].clone());
        let compacting = async move {
            if let Some((hooks, name)) = hooks.as_ref().map(|it| (it, name.clone())) {
                let observing = hooks.run(async move |chain, at| {
                    chain.before_compaction(&at, &name, is_major).await
                });
                if observing.await? != Verdict::Proceed {
                    return Ok(Verdict::Answer(()));
                }
            }
            let output = workers.compact(rewrite, life).await?;
            ask(&region, |reply| ToRegion::Replace(Replacement { family, inputs, output }, reply))
                .await?;
            if let Some(hooks) = hooks {
                report(
                    hooks
                        .run(async move |chain, at| {
                            chain.after_compaction(&at, &name, is_major).await
                        })
                        .await,
                );
            }
            Ok(Verdict::Proceed)
        };
        context.spawn(compacting.into_actor(self).map(
            move |result: Result<Verdict>, store, context| {
                store.compacting.retain(|inputs| !Arc::ptr_eq(&inputs[0], &first));
                let is_switched_off = result == Err(switched_off());
                if result != Ok(Verdict::Proceed) && !is_switched_off {
                    store.retry_at = store.parent.node.engine.clock.uptime() + RETRY_AFTER;
                    if let Err(error) = &result {
                        store.note_failure(error);
                    }
                }
                answer_all(replies, &result.map(drop));
                store.review_files(context);
            },
        ));
    }

    fn note_failure(&mut self, error: &Error) {
        let (family, files) = (&self.family.schema.name, self.files.len());
        let region = self.parent.region_id;
        tracing::error!(table = &*self.parent.table, region, family, files, %error, "a compaction failed");
        if let Error::Damaged { file, .. } = error {
            let mut names = self.files.iter().map(|it| &it.info.name);
            self.damaged = names.find(|name| file.ends_with(*name)).cloned();
        }
    }
}

impl Actor for Store {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.review_files(context);
    }
}

/// A region cannot go on without one of its stores.
impl Drop for Store {
    fn drop(&mut self) {
        if std::thread::panicking() {
            ActorKind::Store.restarts().increment(1);
        }
        self.parent.region.post(ToRegion::Abandon);
    }
}

counted!(Store, ToStore, Store);

impl Handler<ToStore> for Store {
    type Result = ();

    fn handle(&mut self, message: ToStore, context: &mut Context<Self>) {
        match message {
            ToStore::Review { bytes, age } => {
                if bytes >= self.parent.flush_size || age >= self.parent.node.config.flush_age {
                    self.parent.region.post(ToRegion::FlushIfIdle);
                }
            }
            ToStore::Flush(memstore, reply) => return self.flush(memstore, reply, context),
            ToStore::Committed { files, with_flush } => {
                self.files = files;
                self.flushed.take_if(|_| with_flush);
            }
            ToStore::Compact { major, reply } => {
                self.requested.0.push(reply);
                self.requested.1 |= major;
            }
            ToStore::Purge => self.wants_purge = true,
            ToStore::Stop => return context.stop(),
        }
        self.review_files(context);
    }
}
