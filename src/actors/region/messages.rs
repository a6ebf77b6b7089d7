//! What a region is told: messages from other actors, and events from work that it has started.

use std::time::Duration;

use actix::fut::wrap_future;
use actix::{ActorFutureExt, AsyncContext, Context, Message};
use bytes::Bytes;

use super::Region;
use super::closing::{Closed, Purpose};
use super::commits::Replacement;
use super::loads::LoadEvent;
use super::requests::WriteBatch;
use super::write_hooks::{HookBatchId, Verdicts};
use crate::actors::Reply;
use crate::actors::coprocessor_host::Hooks;
use crate::actors::tick::TickGuard;
use crate::model::ids::FamilyId;
use crate::model::lock::LockId;
use crate::model::{Error, Result};
use crate::rpc::message::{Answer, LoadResponse, LoadStep};
use crate::storage::compaction::rewrite::RewriteOutput;
use crate::storage::manifest::Manifest;
use crate::storage::read::Step;
use crate::storage::write::evaluate::Effect;
use crate::storage::write::pipeline::Write;

pub enum ToRegion {
    Write(WriteBatch),
    /// Asks for a row's lock. It takes its turn among the writes to the row, and is answered as one.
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
    /// The region's note to itself that its write pipeline has work.
    Advance,
    /// The log has confirmed the region's records up to this one.
    Logged(u64),
    LogStopped(Error),
    /// Replies once everything that is visible now is in files.
    Flush(Reply<()>),
    /// A flush that a client has asked for, and whose "before" hooks have therefore run already.
    FlushAsked(Reply<()>),
    /// Flushes unless a flush is under way.
    FlushIfIdle,
    Compact {
        /// `None` is every family.
        family: Option<FamilyId>,
        major: bool,
        reply: Reply<()>,
    },
    /// Commits the result of a compaction.
    Replace(Replacement, Reply<()>),
    /// Commits the manifest although nothing has changed, since the stored one is damaged.
    StoreManifest(Reply<()>),
    /// Says whether the family with this index has so many files that writes must wait.
    Stalled(usize, bool),
    /// Replies once the region has started.
    Ping(Reply<()>),
    Tick(TickGuard),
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

/// The end of some work that a part of the region has started. It does not go through the mailbox.
pub(super) enum Event {
    /// Others have had the thread since the pipeline yielded it.
    NextTurn,
    MillisecondPassed(Bytes),
    FetchFinished(Write, Step<()>),
    ColdReadFinished(Write, Result<Effect>),
    WriteHooksReturned(HookBatchId, Verdicts),
    WriteHooksEnded(HookBatchId),
    HooksLoaded(Result<Hooks>),
    /// A tick for a region that its coprocessors keep closed, to which the server sends none.
    TickWhileClosed,
    BeforeFlushReturned,
    /// The result for each family that was to be written, by its index.
    FlushWritten(Vec<(usize, Result<RewriteOutput>)>),
    CommitEnded(Result<Manifest>),
    Load(LoadEvent),
    BeforeCloseReturned(Purpose, Reply<Closed>),
    LastFlushEnded(Result<()>, Reply<Closed>),
}

/// Runs work for as long as the region does, and then has the region handle the event that it gives.
pub(super) fn spawn(context: &mut Context<Region>, work: impl Future<Output = Event> + 'static) {
    let work = wrap_future::<_, Region>(work);
    context.spawn(work.map(|event, region, context| region.handle_event(event, context)));
}
