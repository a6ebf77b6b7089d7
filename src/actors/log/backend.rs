//! What the log writer needs of a way to store the log.
//!
//! The writer and its back end share one queue of *entries*. An entry is a record, or a
//! [barrier](Barrier) that only waits for what is before it. The writer knows who waits for each
//! entry, and the back end says how many of the oldest have become durable. So however many writes
//! a back end has in flight, records are acknowledged in the order of their arrival.
//!
//! A back end may block the writer's thread, which has no other work, and report its progress at
//! once. Or it may [spawn](WriterContext::spawn) its writes, and report when each has finished.

use std::collections::BTreeSet;

use super::writer::WriterContext;
use crate::model::ids::RegionId;
use crate::model::{Durability, Error, Result};
use crate::storage::log::LogContents;

pub trait LogBackend: Sized + Send + Unpin + 'static {
    /// Whether a new writer can take over the log after a panic. If not, the node gives up its
    /// membership, and its regions are recovered as those of a dead server are.
    const IS_RESTARTABLE: bool;

    /// Starts any timers of the back end's own.
    fn start(&mut self, _: &mut WriterContext<'_, Self>) {}

    /// Queues a record as the next entry. It must not block.
    fn append(&mut self, region: RegionId, sequence: u64, payload: Vec<u8>, durability: Durability);

    /// Makes the queued entries durable, or starts to. The writer calls it when its mailbox is
    /// empty and after each spawned write that succeeds, but never while the log is stopped.
    fn commit(&mut self, writer: &mut WriterContext<'_, Self>) -> Progress;

    /// Does periodic work, such as trimming the log or retrying one that has stopped.
    fn tick(&mut self, writer: &mut WriterContext<'_, Self>) -> Progress;

    /// Makes the records of these regions durable.
    fn drain(&mut self, regions: &BTreeSet<RegionId>) -> Barrier;

    /// Makes every record durable, for a shutdown.
    fn close(&mut self) -> Barrier;

    /// Cleans up once the barrier of [`Self::close`] has been reached.
    fn closed(&mut self) {}

    /// Takes note that a region no longer needs its records up to `sequence`.
    fn discard_up_to(&mut self, region: RegionId, sequence: u64);

    /// Takes note of a new version of the catalog, for a watermark that must have it at once.
    fn note_catalog(&mut self, _version: u64) {}

    fn contents(&self) -> &impl LogContents;
}

/// What a step of a back end has achieved.
#[must_use]
pub enum Progress {
    Unchanged,
    /// A write has succeeded, and this many more entries are as durable as they asked to be. A log
    /// that had stopped resumes.
    Durable(usize),
    /// The log refuses writes until it next reports `Durable`. Its entries stay queued.
    Stopped(Error),
    /// The log can never be written again, so the node must give up its membership.
    Lost(Error),
}

/// How a back end answers a request to wait for the records that it has.
#[must_use]
pub enum Barrier {
    /// There is nothing more to wait for, and `result` is the answer to the request.
    Reached { progress: Progress, result: Result<()> },
    /// The back end has queued an entry, and the request succeeds when that is durable.
    Queued,
}
