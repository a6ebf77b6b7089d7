//! How a region closes. It turns writes away, finishes those under way, flushes and stops.
//!
//! If that flush fails, stopping would drop the memstore. So the region goes back to serving unless
//! the log can stand in for the memstore, or nobody will read the region again.

use std::sync::Arc;

use actix::fut::wrap_future;
use actix::{ActorContext, ActorFutureExt, AsyncContext, Context};
use futures::FutureExt;

use super::messages::{Event, spawn};
use super::requests::RegionPipeline;
use super::{Region, ToRegion};
use crate::actors::coprocessor_host::Hooks;
use crate::actors::{Reply, answer, ask};
use crate::coprocessor::chain::RegionEvent;
use crate::model::{Durability, Error, Result};
use crate::storage::Engine;

/// Why a region is closed.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The server is stopping. For any other purpose the last flush also *releases* the region: its
    /// manifest names no log.
    Shutdown,
    /// The region no longer exists.
    Drop,
    Disable,
    /// The region is to open again at once, under a new schema.
    Reopen,
    /// Other regions, or another server, are to take its files.
    HandOver,
}

/// How closing has ended. An error instead says that the region has stopped without flushing, and
/// has left its writes to the log.
pub enum Closed {
    Flushed,
    /// The region could not flush, and goes on serving.
    Refused(Error),
}

/// How safe the writes are that a region has in no file.
pub struct Unflushed {
    /// The weakest durability among them.
    pub weakest: Durability,
    /// Whether the log has yet to confirm one of their records.
    pub awaits_log: bool,
    /// Why the log takes no writes, while that lasts.
    pub log_failure: Option<Arc<Error>>,
}

impl Unflushed {
    /// Whether the region may close for this purpose only if its last flush succeeds.
    fn needs_flush(&self, purpose: Purpose) -> bool {
        match purpose {
            Purpose::Shutdown | Purpose::Drop => false,
            Purpose::HandOver => true,
            _ if self.weakest == Durability::SkipWal => true,
            Purpose::Disable => false,
            // The region could not open again until the log had synced its records.
            Purpose::Reopen => {
                self.log_failure.is_some()
                    && (self.weakest < Durability::FsyncWal || self.awaits_log)
            }
        }
    }

    /// Whether closing for this purpose would succeed now. `None` if only a flush can tell.
    pub fn foresee_close(&self, purpose: Purpose) -> Option<Result<()>> {
        match self.log_failure.as_deref() {
            _ if !self.needs_flush(purpose) => Some(Ok(())),
            Some(error) if purpose == Purpose::Reopen && self.awaits_log => {
                Some(Err(error.clone()))
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub enum Closing {
    #[default]
    NotBegun,
    /// The writes under way are finishing.
    Draining(Purpose, Reply<Closed>),
    /// The last flush has been asked for, or given up. The reply travels with that work.
    Finishing(Purpose),
}

impl Closing {
    pub fn has_begun(&self) -> bool {
        !matches!(self, Self::NotBegun)
    }

    /// Whether the next flush is the last, and says that the region needs no log.
    pub fn is_releasing(&self) -> bool {
        matches!(self, Self::Finishing(purpose) if *purpose != Purpose::Shutdown)
    }

    /// Asks for the last flush once no write is under way.
    pub fn flush_if_drained(
        &mut self,
        pipeline: &mut RegionPipeline,
        engine: &Engine,
        context: &mut Context<Region>,
    ) {
        let Some(reply) = pipeline.is_drained().then(|| self.stop_draining()).flatten() else {
            return;
        };
        // On shared storage the manifest names this server's log, so a release needs a commit.
        if self.is_releasing() && engine.disk.settings().has_other_writers {
            pipeline.mark_dirty();
        }
        let flushing = ask(&context.address(), ToRegion::Flush);
        spawn(context, flushing.map(|flushed| Event::LastFlushEnded(flushed, reply)));
    }

    /// Stops waiting for the writes under way, and gives the reply if the region was waiting.
    pub fn stop_draining(&mut self) -> Option<Reply<Closed>> {
        match std::mem::take(self) {
            Self::Draining(purpose, reply) => {
                *self = Self::Finishing(purpose);
                Some(reply)
            }
            other => {
                *self = other;
                None
            }
        }
    }

    /// Whether the region must go back to serving, given that its last flush has failed.
    pub fn must_be_refused(&self, unflushed: &Unflushed) -> bool {
        match self {
            Self::NotBegun => false,
            Self::Draining(purpose, _) | Self::Finishing(purpose) => {
                unflushed.needs_flush(*purpose)
            }
        }
    }
}

/// Runs the "after close" hooks, replies and stops the region.
pub fn stop(
    flushed: Result<()>,
    reply: Reply<Closed>,
    hooks: Option<&Hooks>,
    context: &mut Context<Region>,
) {
    let stop = move |context: &mut Context<Region>| {
        answer(reply, flushed.map(|()| Closed::Flushed));
        context.stop();
    };
    let Some(hooks) = hooks else { return stop(context) };
    let announcing = wrap_future::<_, Region>(hooks.announce_briefly(RegionEvent::AfterClose));
    context.spawn(announcing.map(|(), _, context| stop(context)));
}
