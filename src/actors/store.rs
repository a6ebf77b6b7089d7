//! The actor for one family of one region. It decides when to flush and which files to compact.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture,
};

use super::compactor::{CompactionQueue, switched_off};
use super::coprocessor_host::Hooks;
use super::life::Life;
use super::mailbox::{Post, counted};
use super::region::{Region, Replacement, ToRegion};
use super::tick::TickGuard;
use super::{Reply, answer_all, ask};
use crate::config::Config;
use crate::coprocessor::Verdict;
use crate::coprocessor::chain::log_hook_failure;
use crate::meters::actors::ActorKind;
use crate::model::spec::{Family, RegionSpec};
use crate::model::{Error, Result};
use crate::runtime::clock::Clock;
use crate::storage::compaction::policy;
use crate::storage::compaction::rewrite::Rewrite;
use crate::storage::file::StoreFile;
use crate::storage::manifest::FileNames;

/// How long a store waits after a compaction has failed, or an observer has stopped it.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const MOST_COMPACTIONS_AT_ONCE: usize = 2;

pub enum ToStore {
    /// The size and age of the region's active memstore.
    Review {
        bytes: usize,
        age: Duration,
        /// The region gets no further tick until the store has dropped this guard.
        _guard: Option<TickGuard>,
    },
    /// The region's coprocessors have let it open.
    HooksLoaded(Hooks),
    /// The family's files, newest first, as the region has just committed them.
    Committed(Vec<Arc<StoreFile>>),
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

/// What the stores of one region share.
pub struct OwningRegion {
    pub address: Addr<Region>,
    pub spec: RegionSpec,
    pub names: FileNames,
    pub config: Arc<Config>,
    pub clock: Arc<dyn Clock>,
    pub compactions: Arc<CompactionQueue>,
    pub life: Arc<Life>,
}

/// The coprocessors that observe a store's compactions.
pub enum HookState {
    NotNeeded,
    /// The region does not serve yet, and the store starts no compaction by itself.
    Loading,
    Loaded(Hooks),
}

/// The compactions that clients have asked for. One compaction serves them all.
#[derive(Default)]
struct Requested {
    replies: Vec<Reply<()>>,
    is_major: bool,
}

pub struct Store {
    /// The index of its family in the table.
    index: usize,
    /// Newest first.
    files: Vec<Arc<StoreFile>>,
    hooks: HookState,
    /// The inputs of each compaction under way.
    compacting: Vec<Vec<Arc<StoreFile>>>,
    requested: Requested,
    /// Whether to compact everything at the next chance, if there are tombstones.
    wants_purge: bool,
    /// A file that a compaction found damaged. The files above it go on compacting without it.
    damaged: Option<String>,
    /// The uptime before which it starts no compaction by itself.
    retry_at: Duration,
    is_stalled: bool,
    region: Arc<OwningRegion>,
}

impl Store {
    pub fn new(
        region: Arc<OwningRegion>,
        index: usize,
        files: Vec<Arc<StoreFile>>,
        hooks: HookState,
    ) -> Self {
        Self {
            index,
            files,
            hooks,
            compacting: Vec::new(),
            requested: Requested::default(),
            wants_purge: false,
            damaged: None,
            retry_at: Duration::ZERO,
            is_stalled: false,
            region,
        }
    }

    fn family(&self) -> &Family {
        &self.region.spec.table.families[self.index]
    }

    /// How many of the newest files can be compacted without a damaged one. Only those count towards
    /// a stall, since no compaction could end one that the others cause.
    fn usable_files(&self) -> usize {
        let is_sound = |file: &&Arc<StoreFile>| Some(&file.info.name) != self.damaged.as_ref();
        match self.files.iter().take_while(is_sound).count() {
            sound if sound == self.files.len() => sound,
            sound => {
                self.files[..sound].iter().take_while(|it| !it.info.is_tied_to_older()).count()
            }
        }
    }

    /// Tells the region whether writes must wait, and starts the compaction that is due, if any.
    fn review_files(&mut self, context: &mut Context<Self>) {
        let OwningRegion { address, spec, config, clock, compactions, .. } = &*self.region;
        let (usable, crowd) = (self.usable_files(), config.forced_compaction_files());
        // Writes would wait for ever for compactions that are off.
        let is_off = compactions.is_switched_off();
        let is_stalled = usable >= 2 * crowd && !is_off;
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            address.post(ToRegion::Stalled(self.index, is_stalled));
        }
        if is_off {
            return answer_all(std::mem::take(&mut self.requested).replies, &Err(switched_off()));
        }

        let is_free = |file: &&Arc<StoreFile>| {
            !self.compacting.iter().flatten().any(|input| Arc::ptr_eq(input, file))
        };
        let mut free: Vec<_> =
            self.files[..usable].iter().take_while(is_free).map(|it| &it.info).collect();
        let (are_all_free, tied) = (free.len() == self.files.len(), policy::tied(&free));
        free.truncate(tied.as_ref().map_or(free.len(), |tied| tied.start));
        let is_idle = self.compacting.is_empty();
        if is_idle && !self.requested.replies.is_empty() {
            let Requested { replies, is_major } = std::mem::take(&mut self.requested);
            let all = Some(0..self.files.len()).filter(|all| !all.is_empty());
            return match if is_major { all } else { policy::minor(&free, 2) } {
                Some(range) => self.compact(range, replies, context),
                None => answer_all(replies, &Ok(())),
            };
        }
        // A request waits for the compactions under way, so another starts before it only if there
        // are very many files. A store that finds the queue full tries again at the next tick.
        let has_room = self.requested.replies.is_empty() && !compactions.is_full();
        let may_start =
            self.compacting.len() < MOST_COMPACTIONS_AT_ONCE && (has_room || usable >= crowd);
        if !may_start || matches!(self.hooks, HookState::Loading) || clock.uptime() < self.retry_at
        {
            return;
        }
        let (family, threshold) = (&spec.table.families[self.index], config.compaction_threshold);
        let (sees_all, now) = (are_all_free && is_idle, clock.now());
        let purges = sees_all && tied.is_none() && std::mem::take(&mut self.wants_purge);
        let due = tied
            .filter(|_| sees_all)
            .or_else(|| policy::purge(&free, family, now).filter(|_| purges))
            .or_else(|| policy::minor(&free, threshold))
            .or_else(|| policy::cheapest(&free, threshold).filter(|_| usable >= crowd))
            .or_else(|| {
                policy::reclaim(&free, family, now, config.reclaim_after).filter(|_| sees_all)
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
        let (is_major, name) = (range.len() == self.files.len(), self.region.names.fresh());
        let rewrite = Rewrite::compaction(self.family().clone(), &self.files, range, name);
        let first_input = rewrite.files[0].clone();
        self.compacting.push(rewrite.files.clone());
        let hooks = match &self.hooks {
            HookState::Loaded(hooks) => Some(hooks.clone()),
            HookState::NotNeeded | HookState::Loading => None,
        };
        let compacting = run_compaction(self.region.clone(), self.index, rewrite, is_major, hooks);
        context.spawn(compacting.into_actor(self).map(move |result, store, context| {
            store.compacting.retain(|inputs| !Arc::ptr_eq(&inputs[0], &first_input));
            if result != Ok(Verdict::Proceed) && result != Err(switched_off()) {
                store.retry_at = store.region.clock.uptime() + RETRY_AFTER;
                if let Err(error) = &result {
                    store.note_failure(error);
                }
            }
            answer_all(replies, &result.map(drop));
            store.review_files(context);
        }));
    }

    fn note_failure(&mut self, error: &Error) {
        let (table, region) = (&self.region.spec.table.name, self.region.spec.id);
        let (family, files) = (&self.family().schema.name, self.files.len());
        tracing::error!(table, region, family, files, %error, "a compaction failed");
        if let Error::Damaged { file, .. } = error {
            let mut names = self.files.iter().map(|it| &it.info.name);
            self.damaged = names.find(|name| file.ends_with(*name)).cloned();
        }
    }
}

/// Runs a compaction and has the region commit it, unless an observer answers in its place.
async fn run_compaction(
    region: Arc<OwningRegion>,
    family: usize,
    rewrite: Rewrite,
    is_major: bool,
    hooks: Option<Hooks>,
) -> Result<Verdict> {
    let family_name = || region.spec.table.families[family].schema.name.clone();
    if let Some(hooks) = &hooks {
        let name = family_name();
        let observing =
            hooks.run(async move |chain, at| chain.before_compaction(&at, &name, is_major).await);
        if observing.await? != Verdict::Proceed {
            return Ok(Verdict::Answer(()));
        }
    }
    let inputs = rewrite.files.clone();
    let output = region.compactions.compact(rewrite, region.life.clone()).await?;
    let replacement = Replacement { family, inputs, output };
    ask(&region.address, |reply| ToRegion::Replace(replacement, reply)).await?;
    if let Some(hooks) = &hooks {
        let name = family_name();
        let observing =
            hooks.run(async move |chain, at| chain.after_compaction(&at, &name, is_major).await);
        log_hook_failure(observing.await);
    }
    Ok(Verdict::Proceed)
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
        self.region.address.post(ToRegion::Abandon);
    }
}

counted!(Store, ToStore, Store);

impl Handler<ToStore> for Store {
    type Result = ();

    fn handle(&mut self, message: ToStore, context: &mut Context<Self>) {
        match message {
            ToStore::Review { bytes, age, .. } => {
                let OwningRegion { address, spec, config, .. } = &*self.region;
                if bytes >= config.flush_size_of(&spec.table) || age >= config.flush_age {
                    address.post(ToRegion::FlushIfIdle);
                }
            }
            ToStore::HooksLoaded(hooks) => {
                self.hooks = HookState::Loaded(hooks);
                return;
            }
            ToStore::Committed(files) => self.files = files,
            ToStore::Compact { major, reply } => {
                self.requested.replies.push(reply);
                self.requested.is_major |= major;
            }
            ToStore::Purge => self.wants_purge = true,
            ToStore::Stop => return context.stop(),
        }
        self.review_files(context);
    }
}
