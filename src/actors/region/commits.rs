//! A region's manifest, and its commits.
//!
//! Flushes, compactions and bulk loads change the manifest in memory at once. One commit runs at a
//! time, and stores all the changes made before it started. A commit that fails is repeated and its
//! changes are never undone, since it may have taken effect.

use std::sync::Arc;

use actix::Context;
use tokio::sync::Semaphore;

use super::Region;
use super::messages::{Event, spawn};
use crate::actors::life::Life;
use crate::actors::node::OnlineRegion;
use crate::actors::{Reply, answer_all, off_thread};
use crate::model::Result;
use crate::model::ids::ServerId;
use crate::model::spec::RegionSpec;
use crate::runtime::{self, threads};
use crate::storage::Engine;
use crate::storage::compaction::rewrite::RewriteOutput;
use crate::storage::file::StoreFile;
use crate::storage::manifest::Manifest;
use crate::storage::write::flush::Flush;

/// The result of a compaction.
pub struct Replacement {
    pub family: usize,
    pub inputs: Vec<Arc<StoreFile>>,
    pub output: RewriteOutput,
}

/// Writes the manifests of all a server's regions. Thousands may flush at once, and each commit takes
/// a thread and descriptors, so they take turns.
pub struct ManifestWriter {
    engine: Engine,
    turns: Semaphore,
}

impl ManifestWriter {
    pub fn new(engine: Engine) -> Arc<Self> {
        Arc::new(Self { turns: Semaphore::new(engine.disk.settings().commits_at_once), engine })
    }

    /// Commits a manifest, and then retires the files that it no longer has.
    async fn commit(
        self: Arc<Self>,
        manifest: Manifest,
        region: RegionSpec,
        obsolete: Vec<String>,
        life: Arc<Life>,
    ) -> Result<Manifest> {
        let _turn = self.turns.acquire().await;
        let engine = self.engine.clone();
        off_thread(move || {
            let _life = life;
            manifest.commit(&engine, &region)?;
            engine.open_files.retire(&*engine.disk, obsolete);
            Ok(manifest)
        })
        .await
    }
}

/// What some changes to the manifest leave to do once they are committed.
#[derive(Default)]
pub struct Changes {
    pub has_flush: bool,
    /// The inputs of compactions.
    obsolete: Vec<Arc<StoreFile>>,
    pub replies: Vec<Reply<()>>,
}

impl Changes {
    /// Frees the view that the commit has replaced, runs `hooks`, and then replies.
    pub fn clean_up_and_reply(
        self,
        replaced: Arc<OnlineRegion>,
        hooks: Option<impl Future<Output = ()> + 'static>,
    ) {
        let Self { obsolete, replies, .. } = self;
        // Freeing a memstore, or the disk space of a large file, takes tens of milliseconds.
        let freeing = threads::spawn_blocking(move || {
            obsolete.iter().for_each(|file| file.uncache());
            drop((replaced, obsolete));
        });
        runtime::spawn_local(async move {
            let _ = freeing.await;
            if let Some(hooks) = hooks {
                hooks.await;
            }
            answer_all(replies, &Ok(()));
        });
    }
}

enum State {
    Idle,
    Committing(Changes),
    /// The last commit has released the region. Others may act on that manifest, so no commit may
    /// land after it.
    Released,
}

pub struct Commits {
    /// The manifest, with changes that may not be committed yet.
    manifest: Manifest,
    /// The changes that the next commit will store. `None` if no commit is due.
    uncommitted: Option<Changes>,
    state: State,
    is_release_in_doubt: bool,
    region: RegionSpec,
    writer: Arc<ManifestWriter>,
    life: Arc<Life>,
}

impl Commits {
    pub fn new(
        manifest: Manifest,
        region: RegionSpec,
        writer: Arc<ManifestWriter>,
        life: Arc<Life>,
    ) -> Self {
        let (uncommitted, state) = (None, State::Idle);
        Self { manifest, uncommitted, state, is_release_in_doubt: false, region, writer, life }
    }

    /// A change made here is stored by the next commit, for which [`request`](Self::request) asks.
    pub fn manifest(&mut self) -> &mut Manifest {
        &mut self.manifest
    }

    /// Whether storage may hold a manifest that names no log, although the region goes on. A write
    /// that was logged meanwhile would not be replayed.
    pub fn is_release_in_doubt(&self) -> bool {
        self.is_release_in_doubt
    }

    pub fn names_no_log(&self) -> bool {
        self.manifest.flush_point.logs.is_empty()
    }

    /// Replies once the manifest, as it stands, is durable and in the view.
    pub fn request(&mut self, reply: Reply<()>, context: &mut Context<Region>) {
        self.uncommitted.get_or_insert_default().replies.push(reply);
        self.start_if_due(context);
    }

    pub fn add_flush(&mut self, flush: &Flush, context: &mut Context<Region>) {
        flush.add_to(&mut self.manifest);
        self.uncommitted.get_or_insert_default().has_flush = true;
        self.start_if_due(context);
    }

    pub fn add_compaction(
        &mut self,
        Replacement { family, inputs, output }: Replacement,
        reply: Reply<()>,
        context: &mut Context<Region>,
    ) {
        self.manifest.replace(family, &inputs, output);
        self.uncommitted.get_or_insert_default().obsolete.extend(inputs);
        self.request(reply, context);
    }

    pub fn start_if_due(&mut self, context: &mut Context<Region>) {
        let is_idle = matches!(self.state, State::Idle);
        let Some(changes) = self.uncommitted.take_if(|_| is_idle) else { return };
        // Inherited files are left to the master, since other regions may have them too.
        let own = changes.obsolete.iter().filter(|file| file.info.range.is_none());
        let obsolete = own.map(|file| file.info.name.clone()).collect();
        self.state = State::Committing(changes);
        let (manifest, region) = (self.manifest.clone(), self.region.clone());
        let committing = self.writer.clone().commit(manifest, region, obsolete, self.life.clone());
        spawn(context, async { Event::CommitEnded(committing.await) });
    }

    /// Ends the running commit, which has stored this manifest, and gives its changes.
    pub fn succeeded(&mut self, stored: &Manifest) -> Changes {
        self.is_release_in_doubt &= stored.flush_point.logs.is_empty();
        self.end_commit()
    }

    /// Ends the running commit, and leaves its changes to the next.
    pub fn failed(&mut self) {
        let Changes { has_flush, obsolete, replies } = self.end_commit();
        let uncommitted = self.uncommitted.get_or_insert_default();
        uncommitted.has_flush |= has_flush;
        uncommitted.obsolete.extend(obsolete);
        uncommitted.replies.extend(replies);
    }

    fn end_commit(&mut self) -> Changes {
        match std::mem::replace(&mut self.state, State::Idle) {
            State::Committing(changes) => changes,
            State::Idle | State::Released => unreachable!("only a commit that has started ends"),
        }
    }

    /// Takes note that the commit that has just succeeded has released the region.
    pub fn note_released(&mut self) {
        self.state = State::Released;
    }

    /// Lets a region go on after it has failed to close, with a manifest that names these logs.
    pub fn withdraw_release(&mut self, logs: Vec<ServerId>) {
        if matches!(self.state, State::Released) {
            self.state = State::Idle;
        }
        if self.manifest.flush_point.logs.is_empty() && !logs.is_empty() {
            (self.manifest.flush_point.logs, self.is_release_in_doubt) = (logs, true);
            self.uncommitted.get_or_insert_default();
        }
    }

    /// Starts to delete the manifests from before the region was opened, unless that has been done.
    pub fn prune_predecessors(&mut self) {
        if let Some(prune) = self.manifest.take_pruning() {
            let (disk, life) = (self.writer.engine.disk.clone(), self.life.clone());
            drop(threads::spawn_blocking(move || (prune(&*disk), life)));
        }
    }
}
