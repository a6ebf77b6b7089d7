//! A region's flushes.
//!
//! One flush runs at a time. It takes a frozen memstore, has the flushers write a file for each
//! family, and ends when one commit has put them all in the manifest. A step that fails is repeated
//! at the next tick and never undone, since a commit that reports failure may have happened.

use std::sync::Arc;

use actix::Context;
use futures::FutureExt;
use futures::future::join_all;

use super::Region;
use super::commits::Commits;
use super::messages::{Event, spawn};
use crate::actors::coprocessor_host::{BRIEF_HOOK_WAIT, Hooks};
use crate::actors::flusher::Flushers;
use crate::actors::life::Life;
use crate::actors::{Reply, answer_all};
use crate::coprocessor::chain::log_hook_failure;
use crate::model::ids::ServerId;
use crate::model::{Durability, Error, Result};
use crate::runtime::time;
use crate::storage::compaction::rewrite::RewriteOutput;
use crate::storage::manifest::FileNames;
use crate::storage::read::View;
use crate::storage::write::flush::Flush;
use crate::storage::write::pipeline::Frozen;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// The "before flush" hooks are running.
    Observing,
    /// Files are to be written, for the first time or after a failure.
    Due,
    Writing,
    /// The files are in the manifest, which has yet to be committed.
    Committing,
}

struct RunningFlush {
    flush: Flush,
    step: Step,
    /// Whether its manifest names no log, and so releases the region.
    is_release: bool,
    /// The weakest durability among the writes in the frozen memstore.
    weakest: Durability,
    replies: Vec<Reply<()>>,
}

/// The requests for a flush that has yet to start.
#[derive(Default)]
struct NextFlush {
    replies: Vec<Reply<()>>,
    /// Whether its "before" hooks have run already.
    was_observed: bool,
}

pub struct FinishedFlush {
    pub is_release: bool,
    pub replies: Vec<Reply<()>>,
}

pub struct Flushes {
    running: Option<RunningFlush>,
    next: NextFlush,
    flushers: Arc<Flushers>,
    life: Arc<Life>,
}

impl Flushes {
    pub fn new(flushers: Arc<Flushers>, life: Arc<Life>) -> Self {
        Self { running: None, next: NextFlush::default(), flushers, life }
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn is_requested(&self) -> bool {
        !self.next.replies.is_empty()
    }

    pub fn is_due_to_write(&self) -> bool {
        self.running.as_ref().is_some_and(|it| it.step == Step::Due)
    }

    /// The weakest durability among the writes in the frozen memstore, if there is one.
    pub fn weakest_durability(&self) -> Option<Durability> {
        self.running.as_ref().map(|it| it.weakest)
    }

    /// The reply waits for the next flush to start, since the running one may lack recent writes.
    pub fn request(&mut self, reply: Reply<()>) {
        self.next.replies.push(reply);
    }

    pub fn note_next_observed(&mut self) {
        self.next.was_observed = true;
    }

    /// Answers the requests when there is nothing to flush.
    pub fn skip(&mut self) {
        answer_all(std::mem::take(&mut self.next).replies, &Ok(()));
    }

    /// Starts the next flush, and its "before" hooks if they are to run.
    pub fn start(
        &mut self,
        Frozen { flush, weakest }: Frozen,
        is_release: bool,
        hooks: Option<&Hooks>,
        context: &mut Context<Region>,
    ) {
        let NextFlush { replies, was_observed } = std::mem::take(&mut self.next);
        let hooks = hooks.filter(|it| it.chain.observes_regions && !was_observed);
        let step = if hooks.is_some() { Step::Observing } else { Step::Due };
        self.running = Some(RunningFlush { flush, step, is_release, weakest, replies });
        if let Some(hooks) = hooks {
            let observing = hooks.run(async |chain, at| chain.before_flush(&at, false).await);
            // The hooks get only a moment, since other tables may be waiting for the memory.
            let observing = time::timeout(BRIEF_HOOK_WAIT, observing);
            spawn(context, async {
                observing.await.into_iter().for_each(log_hook_failure);
                Event::BeforeFlushReturned
            });
        }
    }

    pub fn before_flush_returned(&mut self) {
        self.running.iter_mut().for_each(|running| running.step = Step::Due);
    }

    /// Has the flushers write the files that are still missing, if that step is due.
    pub fn write_if_due(&mut self, view: &View, names: &FileNames, context: &mut Context<Region>) {
        let Some(running) = self.running.as_mut().filter(|it| it.step == Step::Due) else { return };
        running.step = Step::Writing;
        let rewrites = running.flush.remaining_rewrites(&view.region.table, &view.files, names);
        let writing = rewrites.into_iter().map(|(family, rewrite)| {
            let writing = self.flushers.clone().flush(rewrite, self.life.clone());
            writing.map(move |output| (family, output))
        });
        spawn(context, join_all(writing).map(Event::FlushWritten));
    }

    /// Commits the flush if every family has been written. Otherwise it keeps the files of those that
    /// have, and gives the first error.
    pub fn files_written(
        &mut self,
        results: Vec<(usize, Result<RewriteOutput>)>,
        commits: &mut Commits,
        context: &mut Context<Region>,
    ) -> Result<()> {
        let Some(running) = &mut self.running else { return Ok(()) };
        let mut outcome = Ok(());
        for (family, result) in results {
            let noted = result.map(|output| running.flush.note_written(family, output));
            outcome = outcome.and(noted);
        }
        if outcome.is_ok() {
            running.step = Step::Committing;
            commits.add_flush(&running.flush, context);
        } else {
            running.step = Step::Due;
        }
        outcome
    }

    /// Ends the running flush, whose manifest has been committed.
    pub fn finish(&mut self) -> Option<FinishedFlush> {
        let RunningFlush { is_release, replies, .. } = self.running.take()?;
        Some(FinishedFlush { is_release, replies })
    }

    /// Tells all who wait that a step has failed. The flush itself goes on.
    pub fn fail_requests(&mut self, error: Error) {
        let running = self.running.iter_mut().flat_map(|running| running.replies.drain(..));
        answer_all(running.chain(self.next.replies.drain(..)), &Err(error));
    }

    /// Turns a last flush that has failed into an ordinary one, which names these logs.
    pub fn withdraw_release(&mut self, logs: &[ServerId]) {
        if let Some(running) = &mut self.running {
            running.is_release = false;
            running.flush.set_logs(logs.to_vec());
        }
    }
}
