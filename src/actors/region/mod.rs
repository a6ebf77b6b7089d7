//! One key range of one table. It orders the writes, and it alone publishes the view that reads
//! use. If it panics, its server opens it again from storage.

mod closing;
mod files;
mod groups;
mod hooked;
mod loads;
mod locks;
mod purge;
mod queue;
mod stager;
mod writes;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message};
use bytes::Bytes;
pub use closing::{Closed, Purpose};
use files::Files;
pub use files::Replacement;
use futures::future::try_join_all;
use groups::Groups;
use hooked::Hooked;
pub use hooked::Traced;
use loads::Parts;
pub use locks::Locks;
use queue::Queue;
pub use queue::WriteBatch;

use super::host::Hooks;
use super::life::Life;
use super::log::LogAddress;
use super::mailbox::{Post, counted};
use super::node::OnlineRegion;
use super::store::{Parent, Store, ToStore};
use super::workers::Workers;
use super::{Node, Reply, answer, ask};
use crate::meters::heat::Heat;
use crate::model::ids::FamilyId;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Timestamp};
use crate::rpc::message::{Answer, LoadResponse, LoadStep, LockId};
use crate::runtime::memory::Charge;
use crate::runtime::{self, threads};
use crate::storage::read::View;
use crate::storage::recovery::Recovered;
use crate::storage::write::ledger::Ledger;
use crate::storage::write::timestamps::Stamps;

pub enum ToRegion {
    Write(WriteBatch),
    /// Takes its turn among the writes to its row, and is answered as one of them.
    Lock {
        row: Bytes,
        id: LockId,
        lease: Duration,
        reply: Reply<Vec<Answer>>,
    },
    RenewLock {
        row: Bytes,
        id: LockId,
        lease: Duration,
        reply: Reply<()>,
    },
    Unlock {
        row: Bytes,
        id: LockId,
        reply: Reply<()>,
    },
    /// Replies once the earlier writes to these rows are visible or have failed.
    Barrier(Vec<Bytes>, Reply<Vec<Answer>>),
    Load(LoadStep, Reply<LoadResponse>),
    Advance,
    Logged(u64),
    LogStopped(Error),
    Flush(Reply<()>),
    /// The same, for a client whose request the observers have seen.
    FlushAsked(Reply<()>),
    /// Flushes unless a flush is under way.
    FlushIfIdle,
    Compact {
        /// `None` is every family.
        family: Option<FamilyId>,
        major: bool,
        reply: Reply<()>,
    },
    Replace(Replacement, Reply<()>),
    /// Commits the manifest although nothing has changed, since the stored one is damaged.
    StoreManifest(Reply<()>),
    /// Whether a family has too many files.
    Stalled(usize, bool),
    /// Replies once it is serving.
    Ping(Reply<()>),
    Tick,
    /// Reads have been passing many tombstones or expired cells.
    PurgeIfDue,
    /// Fails if closing for this purpose would fail now.
    PrepareClose(Purpose, Reply<()>),
    /// Finishes the writes under way, flushes and stops.
    Close(Purpose, Reply<Closed>),
    /// Stops at once. What it has not flushed is in the log.
    Abandon,
}

impl Message for ToRegion {
    type Result = ();
}

/// What all the regions of a server share.
pub struct RegionServices {
    node: Arc<Node>,
    workers: Arc<Workers>,
}

impl RegionServices {
    /// Starts the flushers and the compactor.
    pub fn start(node: &Arc<Node>) -> Arc<Self> {
        Arc::new(Self { node: node.clone(), workers: Workers::start(node) })
    }
}

pub struct Region {
    spec: RegionSpec,
    node: Arc<Node>,
    log: LogAddress,
    workers: Arc<Workers>,
    stores: Vec<Addr<Store>>,
    published: Arc<OnlineRegion>,
    stalled_families: BTreeSet<usize>,

    queue: Queue,
    locks: Locks,
    /// Whether a call of `advance` is on its way.
    is_scheduled: bool,
    groups: Groups,
    stamps: Stamps,
    /// The greatest timestamp of any put here that has a TTL of its own.
    newest_with_ttl: Option<Timestamp>,
    ledger: Ledger,
    ledger_charge: Charge,
    nonce_charges: [Charge; 2],
    /// The last log record whose writes are in the memstore.
    read_point: u64,
    /// The uptime of the first change that a flush has yet to store.
    dirty_since: Option<Duration>,
    /// The size of the memstore when the stores last heard of it.
    reviewed_at: usize,

    files: Files,
    parts: Parts,
    hooked: Option<Box<Hooked>>,
    /// Set once the region serves.
    store_hooks: Arc<OnceLock<Option<Hooks>>>,
    /// Set once it is closing. The reply is taken when the last flush starts.
    closing: Option<(Purpose, Option<Reply<Closed>>)>,
    life: Arc<Life>,
}

impl Region {
    pub fn new(
        recovered: Recovered,
        services: Arc<RegionServices>,
        log: LogAddress,
        life: Arc<Life>,
        context: &mut Context<Self>,
    ) -> Self {
        let Recovered {
            spec,
            manifest,
            memstore,
            ledger,
            sequence,
            timestamp_floor,
            newest_with_ttl,
            ..
        } = recovered;
        let (node, workers) = (services.node.clone(), services.workers.clone());
        let hooked = node.coprocessors.attach(&spec).map(|it| Box::new(Hooked::new(it)));
        let store_hooks =
            Arc::new(if hooked.is_some() { OnceLock::new() } else { OnceLock::from(None) });
        let parent = Parent {
            hooks: store_hooks.clone(),
            node: node.clone(),
            workers: workers.clone(),
            region: context.address(),
            region_id: spec.id,
            table: spec.table.name[..].into(),
            names: manifest.names.clone(),
            life: life.clone(),
            flush_size: node.config.flush_size_of(&spec.table),
        };
        let families = spec.table.families.iter().zip(&manifest.files).enumerate();
        let stores = families.map(|(index, (family, files))| {
            Store::new(parent.clone(), index, family.clone(), files.clone()).start()
        });
        let inherited_logs = manifest.inherited_logs(&node.engine);
        let is_untidy = !inherited_logs.is_empty() || manifest.has_idle_references;
        let is_dirty = is_untidy || sequence > manifest.checkpoint.sequence;
        // A region that its coprocessors keep closed is never asked to flush.
        if is_untidy || (is_dirty && hooked.is_some()) {
            context.notify(ToRegion::FlushIfIdle);
        }
        let view = View {
            region: spec.clone(),
            memstores: vec![memstore],
            files: manifest.files.clone(),
            filters: None,
        };
        Self {
            stores: stores.collect(),
            published: Arc::new(OnlineRegion {
                view,
                address: parent.region,
                is_stalled: false,
                cannot_flush: false,
                heat: Heat::new(node.traffic.of(spec.table.id)).into(),
                usage: node.engine.usage.of_region(&spec.table),
                hooks: None,
                inherited_logs,
            }),
            stalled_families: BTreeSet::new(),
            queue: Queue::default(),
            locks: node
                .regions
                .kept_locks
                .remove(&spec.id)
                .map(|(_, locks)| locks)
                .unwrap_or_default(),
            is_scheduled: false,
            groups: Groups::after(sequence, &node.engine),
            stamps: Stamps::after(timestamp_floor),
            newest_with_ttl,
            ledger_charge: node.memory.ledgers.charge(ledger.memory()),
            nonce_charges: [&node.memory.nonces, &node.engine.memstores]
                .map(|pool| pool.charge(ledger.spent_memory())),
            ledger,
            read_point: sequence,
            dirty_since: is_dirty.then(|| node.engine.clock.uptime()),
            reviewed_at: 0,
            files: Files::new(manifest, &node.engine),
            parts: Parts::default(),
            closing: None,
            hooked,
            store_hooks,
            spec,
            node,
            log,
            workers,
            life,
        }
    }

    fn publish(&mut self, change: impl FnOnce(&mut View)) {
        let mut view = self.published.view.clone();
        change(&mut view);
        let stored = view.files.iter().flatten().map(|it| it.info.lifetimes.newest_with_ttl());
        self.newest_with_ttl = stored.fold(self.newest_with_ttl, Ord::max);
        self.published = Arc::new(OnlineRegion {
            view,
            address: self.published.address.clone(),
            is_stalled: !self.stalled_families.is_empty(),
            cannot_flush: self.files.is_disk_failing,
            heat: self.published.heat.clone(),
            usage: self.published.usage.clone(),
            hooks: self.hooks().cloned(),
            inherited_logs: self.files.inherited_logs.clone(),
        });
        if self.store_hooks.get().is_some() {
            self.node.regions.states.insert(self.spec.id, Ok(self.published.clone()));
        }
    }

    /// Tells the stores how the memstore stands.
    fn review(&mut self) {
        let bytes = self.published.view.memstores[0].memory();
        let uptime = self.node.engine.clock.uptime();
        let age = self.dirty_since.map_or(Duration::ZERO, |since| uptime - since);
        self.reviewed_at = bytes;
        self.stores.iter().for_each(|store| store.post(ToStore::Review { bytes, age }));
    }

    fn after_writes(&mut self, context: &mut Context<Self>) {
        let bytes = self.published.view.memstores[0].memory();
        if bytes >= self.reviewed_at + self.node.config.flush_size_of(&self.spec.table) / 16 {
            self.review();
        }
        self.advance_parts(context);
        self.advance_closing(context);
    }

    fn mark_dirty(&mut self) {
        self.dirty_since.get_or_insert_with(|| self.node.engine.clock.uptime());
    }

    fn sweep_ledger(&mut self) {
        let clock = &self.node.engine.clock;
        let fullness =
            self.node.memory.ledgers.used() as f64 / self.node.memory.ledgers.capacity() as f64;
        if self.ledger.sweep(clock.uptime(), clock.now(), fullness) {
            self.mark_dirty();
        }
        self.ledger_charge.set(self.ledger.memory());
        self.nonce_charges.iter_mut().for_each(|charge| charge.set(self.ledger.spent_memory()));
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        self.sweep_ledger();
        let uptime = self.node.engine.clock.uptime();
        self.locks.sweep(uptime);
        self.parts.sweep(uptime);
        self.published.heat.measure(uptime, self.node.config.split_load);
        self.advance_files(context);
        if self.dirty_since.is_some()
            && let Some(prune) = self.files.manifest().take_pruning()
        {
            let (disk, life) = (self.node.engine.disk.clone(), self.life.clone());
            drop(threads::spawn_blocking(move || (prune(&*disk), life)));
        }
        self.purge_if_due(context);
        self.review();
    }
}

impl Actor for Region {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.sweep_ledger();
        self.open_hooked(context);
        self.publish(|_| {});
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.node.regions.states.remove(&self.spec.id);
        self.node.regions.kept_locks.insert(self.spec.id, std::mem::take(&mut self.locks));
        self.life.cancel();
        self.stores.iter().for_each(|store| store.post(ToStore::Stop));
    }
}

counted!(Region, ToRegion, Region);

impl Handler<ToRegion> for Region {
    type Result = ();

    fn handle(&mut self, message: ToRegion, context: &mut Context<Self>) {
        match message {
            ToRegion::Write(batch) => self.accept(batch, context),
            ToRegion::Lock { row, id, lease, reply } => {
                self.accept_lock(&row, id, lease, reply, context);
            }
            ToRegion::RenewLock { row, id, lease, reply } => {
                answer(reply, self.locks.renew(&row, id, self.node.engine.clock.uptime(), lease));
            }
            ToRegion::Unlock { row, id, reply } => {
                self.queue.cancel_lock(&row, id);
                self.locks.release(&row, id);
                answer(reply, Ok(()));
            }
            ToRegion::Barrier(rows, reply) => self.accept_barrier(rows, reply, context),
            ToRegion::Load(step, reply) => self.accept_load(step, reply, context),
            ToRegion::Advance => self.advance_scheduled(context),
            ToRegion::Logged(sequence) => {
                self.groups.confirm(sequence);
                self.advance(context);
            }
            ToRegion::LogStopped(error) => {
                self.queue.reply_unknown(&error);
                self.give_up_closing_without_log(context);
            }
            ToRegion::Flush(reply) => self.request_flush(reply, context),
            ToRegion::FlushAsked(reply) => {
                self.files.is_next_flush_observed = true;
                self.request_flush(reply, context);
            }
            ToRegion::FlushIfIdle => self.start_flush(context),
            ToRegion::Compact { family, major, reply } => {
                let compact = |store| ask(store, |reply| ToStore::Compact { major, reply });
                let stores = self.stores.iter().zip(&self.spec.table.families);
                let chosen = stores.filter(|(_, it)| family.is_none_or(|id| id == it.id));
                let compacting = try_join_all(chosen.map(|(store, _)| compact(store)));
                runtime::spawn_local(async move { answer(reply, compacting.await.map(drop)) });
            }
            ToRegion::Replace(replacement, reply) => self.replace(replacement, reply, context),
            ToRegion::StoreManifest(reply) => self.request_commit(reply, context),
            ToRegion::Stalled(family, is_stalled) => {
                self.stalled_families.remove(&family);
                self.stalled_families.extend(is_stalled.then_some(family));
                self.publish(|_| {});
            }
            ToRegion::Ping(reply) => answer(reply, Ok(())),
            ToRegion::Tick => self.tick(context),
            ToRegion::PurgeIfDue => self.purge_if_due(context),
            ToRegion::PrepareClose(purpose, reply) => self.prepare_close(purpose, reply, context),
            ToRegion::Close(purpose, reply) => self.close(purpose, reply, context),
            ToRegion::Abandon => context.stop(),
        }
    }
}
