//! A region's flushes, and the commits of its manifest.
//!
//! One flush runs at a time. It freezes the memstore at the read point, has every store write its
//! part, and commits all the files in one manifest. A step that fails is repeated at the next
//! tick and never undone, since a commit that reports failure may have happened.

use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures::future::join_all;

use super::Region;
use crate::actors::host::MOMENT;
use crate::actors::log::ToLog;
use crate::actors::mailbox::Post;
use crate::actors::store::ToStore;
use crate::actors::workers::Output;
use crate::actors::{Reply, answer_all, ask};
use crate::coprocessor::chain::{Lifecycle, report};
use crate::model::ids::ServerId;
use crate::model::{Durability, Error, Result};
use crate::runtime::{self, threads, time};
use crate::storage::Engine;
use crate::storage::file::StoreFile;
use crate::storage::manifest::{Checkpoint, Manifest};
use crate::storage::memstore::Memstore;

/// The result of a compaction.
pub struct Replacement {
    pub family: usize,
    pub inputs: Vec<Arc<StoreFile>>,
    pub output: Output,
}

/// What is to follow once the manifest, as it stands, is committed.
#[derive(Default)]
struct Sequel {
    has_flush: bool,
    obsolete: Vec<Arc<StoreFile>>,
    /// To compactions and bulk loads.
    replies: Vec<Reply<()>>,
}

struct Flush {
    /// Taken when the files join the manifest.
    checkpoint: Option<Checkpoint>,
    is_writing: bool,
    is_last: bool,
    /// Of the writes in the frozen memstore.
    weakest: Durability,
    replies: Vec<Reply<()>>,
}

pub struct Files {
    /// With changes that may not be committed yet.
    manifest: Manifest,
    /// As last committed.
    pub inherited_logs: Vec<ServerId>,
    uncommitted: Option<Sequel>,
    is_committing: bool,
    /// Once set, others may act on the manifest, and no commit may land after it.
    is_released: bool,
    /// Set while storage may hold a manifest that names no log, although the region goes on. A write
    /// that was logged meanwhile would not be replayed.
    pub is_release_in_doubt: bool,
    pub is_disk_failing: bool,
    /// Of the writes in the active memstore.
    pub weakest: Durability,
    flush: Option<Flush>,
    /// Those who wait for a flush that has yet to start.
    next_flush: Vec<Reply<()>>,
    /// Whether its "before" hooks have run.
    pub is_next_flush_observed: bool,
}

impl Files {
    pub fn new(manifest: Manifest, engine: &Engine) -> Self {
        Self {
            inherited_logs: manifest.inherited_logs(engine),
            manifest,
            uncommitted: None,
            is_committing: false,
            is_released: false,
            is_release_in_doubt: false,
            is_disk_failing: false,
            weakest: Durability::FsyncWal,
            flush: None,
            next_flush: Vec::new(),
            is_next_flush_observed: false,
        }
    }

    pub fn manifest(&mut self) -> &mut Manifest {
        &mut self.manifest
    }

    pub fn is_flushing(&self) -> bool {
        self.flush.is_some()
    }

    /// The weakest durability among the writes that are in no file.
    pub fn weakest_unflushed(&self) -> Durability {
        self.flush.as_ref().map_or(self.weakest, |flush| flush.weakest.min(self.weakest))
    }

    /// Turns a last flush that has failed into an ordinary one, which names these logs.
    pub fn withdraw_release(&mut self, logs: Vec<ServerId>) {
        self.is_released = false;
        if let Some(flush) = &mut self.flush {
            flush.is_last = false;
            flush.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.logs.clone_from(&logs));
        }
        if self.manifest.checkpoint.logs.is_empty() && !logs.is_empty() {
            (self.manifest.checkpoint.logs, self.is_release_in_doubt) = (logs, true);
            self.uncommitted.get_or_insert_default();
        }
    }
}

impl Region {
    /// Replies once everything that is visible now is in files.
    pub(super) fn request_flush(&mut self, reply: Reply<()>, context: &mut Context<Self>) {
        self.files.next_flush.push(reply);
        self.start_flush(context);
    }

    pub(super) fn start_flush(&mut self, context: &mut Context<Self>) {
        if self.files.is_flushing() {
            return;
        }
        let replies = std::mem::take(&mut self.files.next_flush);
        let is_observed = std::mem::take(&mut self.files.is_next_flush_observed);
        if self.dirty_since.take().is_none() {
            return answer_all(replies, &Ok(()));
        }
        let is_last = self.is_releasing();
        let checkpoint = Some(Checkpoint {
            logs: if is_last { Vec::new() } else { self.node.engine.own_logs() },
            sequence: self.read_point,
            timestamp_floor: self.stamps.floor(),
            outcomes: self.ledger.encode(self.groups.completed_number()).into(),
        });
        let weakest = std::mem::replace(&mut self.files.weakest, Durability::FsyncWal);
        self.files.flush = Some(Flush { checkpoint, is_writing: false, is_last, weakest, replies });
        let hooks = self.hooks().filter(|it| it.chain.observes_regions && !is_observed).cloned();
        self.reviewed_at = 0;
        let active = Memstore::new(&self.node.engine.memstores);
        self.publish(|view| view.memstores.insert(0, active));
        let Some((hooks, flush)) = hooks.zip(self.files.flush.as_mut()) else {
            return self.advance_files(context);
        };
        flush.is_writing = true;
        let observing = hooks.run(async |chain, at| chain.before_flush(&at, false).await);
        // Other tables may be waiting for the memory.
        let observing = time::timeout(MOMENT, observing).into_actor(self);
        context.spawn(observing.map(|observed, region, context| {
            observed.into_iter().for_each(report);
            region.files.flush.iter_mut().for_each(|flush| flush.is_writing = false);
            region.advance_files(context);
        }));
    }

    pub(super) fn replace(
        &mut self,
        Replacement { family, inputs, output }: Replacement,
        reply: Reply<()>,
        context: &mut Context<Self>,
    ) {
        self.files.manifest.replace(family, &inputs, output);
        self.files.uncommitted.get_or_insert_default().obsolete.extend(inputs);
        self.request_commit(reply, context);
    }

    /// Replies once the manifest, as it stands, is durable and in the view.
    pub(super) fn request_commit(&mut self, reply: Reply<()>, context: &mut Context<Self>) {
        self.files.uncommitted.get_or_insert_default().replies.push(reply);
        self.commit(context);
    }

    /// Starts, or repeats, whichever steps are due.
    pub(super) fn advance_files(&mut self, context: &mut Context<Self>) {
        if let Some(flush) = &mut self.files.flush
            && flush.checkpoint.is_some()
            && !std::mem::replace(&mut flush.is_writing, true)
        {
            let frozen = &self.published.view.memstores[1];
            let flush_store = |store| ask(store, |reply| ToStore::Flush(frozen.clone(), reply));
            let writing = join_all(self.stores.iter().map(flush_store));
            context.spawn(writing.into_actor(self).map(|outputs, region, context| {
                region.flush_written(outputs.into_iter().collect(), context);
            }));
        }
        self.commit(context);
    }

    fn flush_written(&mut self, outputs: Result<Vec<Output>>, context: &mut Context<Self>) {
        let Some(flush) = &mut self.files.flush else { return };
        flush.is_writing = false;
        match outputs {
            Err(error) => self.report_failure(error),
            Ok(outputs) => {
                let checkpoint = flush.checkpoint.take().unwrap_or_default();
                self.files.manifest.add_flush(checkpoint, outputs);
                self.files.uncommitted.get_or_insert_default().has_flush = true;
                self.commit(context);
            }
        }
    }

    fn commit(&mut self, context: &mut Context<Self>) {
        let is_free = !self.files.is_committing && !self.files.is_released;
        let Some(sequel) = self.files.uncommitted.take_if(|_| is_free) else { return };
        self.files.is_committing = true;
        let (manifest, engine) = (self.files.manifest.clone(), self.node.engine.clone());
        let (spec, life) = (self.spec.clone(), self.life.clone());
        // Inherited files are left to the master, since other regions may have them too.
        let own = sequel.obsolete.iter().filter(|file| file.info.range.is_none());
        let obsolete = own.map(|file| file.info.name.clone()).collect();
        let committing = self.workers.clone().commit_manifest(move || {
            let _life = life;
            manifest.commit(&engine, &spec)?;
            engine.open_files.retire(&*engine.disk, obsolete);
            Ok(manifest)
        });
        context.spawn(committing.into_actor(self).map(|result, region, context| {
            region.files.is_committing = false;
            match result {
                Ok(manifest) => region.committed(manifest, sequel, context),
                Err(error) => {
                    let pending = region.files.uncommitted.get_or_insert_default();
                    pending.has_flush |= sequel.has_flush;
                    pending.obsolete.extend(sequel.obsolete);
                    pending.replies.extend(sequel.replies);
                    region.parts.note_failed_commit(&error);
                    region.report_failure(error);
                }
            }
        }));
    }

    fn committed(&mut self, manifest: Manifest, sequel: Sequel, context: &mut Context<Self>) {
        let Sequel { has_flush, obsolete, replies } = sequel;
        for (store, files) in self.stores.iter().zip(&manifest.files) {
            store.post(ToStore::Committed { files: files.clone(), with_flush: has_flush });
        }
        let previous = self.published.clone();
        self.files.is_release_in_doubt &= manifest.checkpoint.logs.is_empty();
        self.files.is_disk_failing &= !has_flush && self.files.is_flushing();
        self.files.inherited_logs = manifest.inherited_logs(&self.node.engine);
        self.publish(|view| {
            view.files = manifest.files;
            view.memstores.truncate(if has_flush { 1 } else { 2 });
        });
        let flush = self.files.flush.take_if(|_| has_flush);
        self.files.is_released = flush.as_ref().is_some_and(|flush| flush.is_last);
        if has_flush {
            self.log.post(ToLog::Release(self.spec.id, manifest.checkpoint.sequence));
        }
        // Freeing a memstore, or the disk space of a large file, takes tens of milliseconds.
        let freeing = threads::spawn_blocking(move || {
            obsolete.iter().for_each(|file| file.uncache());
            drop((previous, obsolete));
        });
        let announcing =
            self.hooks().filter(|_| has_flush).map(|it| it.announce_briefly(Lifecycle::AfterFlush));
        runtime::spawn_local(async move {
            let _ = freeing.await;
            if let Some(announcing) = announcing {
                announcing.await;
            }
            let flushes = flush.into_iter().flat_map(|flush| flush.replies);
            answer_all(flushes.chain(replies), &Ok(()));
        });

        if self.files.next_flush.is_empty() {
            self.review();
        } else {
            self.start_flush(context);
        }
        self.commit(context);
    }

    fn report_failure(&mut self, error: Error) {
        // A region that is closing may have been dropped, and its manifests deleted.
        if matches!(error, Error::Superseded(_)) && self.closing.is_none() {
            self.node.membership.give_up(error.clone());
        }
        if matches!(error, Error::Storage(_))
            && !std::mem::replace(&mut self.files.is_disk_failing, true)
        {
            self.publish(|_| {});
        }
        let (table, region) = (&self.spec.table.name, self.spec.id);
        tracing::error!(table, region, %error, "a region cannot write its files");
        let current = self.files.flush.iter_mut().flat_map(|flush| flush.replies.drain(..));
        answer_all(current.chain(self.files.next_flush.drain(..)), &Err(error));
    }
}
