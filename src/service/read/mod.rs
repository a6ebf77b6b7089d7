//! Reads rows and pages from the views that regions publish, without a message to any actor.
//!
//! Each read takes an [`Access`](crate::storage::read::Access), which says how much it may do on
//! the calling thread. One that needs more stops with `Halt::WouldBlock`, and its caller runs it
//! again on a thread for blocking reads. One that lacks blocks from shared storage stops with
//! `Halt::Missing`, and is run again where it is once those have been fetched.

mod cold;
mod page;
mod partial_rows;
mod row;

use std::sync::Arc;

pub use page::{PageReader, keys_beyond};
pub use partial_rows::{PartialRows, restart_row};
pub use row::{RowLimit, RowRead, read_row};

use crate::actors::Node;
use crate::actors::node::{BlockingReads, CatalogCache, OnlineRegions};
use crate::model::limits::MAX_WHOLE_ROW;
use crate::model::spec::{IndexState, TableSpec};
use crate::model::{Error, Result, Timestamp};
use crate::rpc::message::Origin;
use crate::runtime::clock::Clock;
use crate::runtime::lease::Lease;
use crate::storage::file::Fetcher;

/// An index keeps the entries of expired cells for this long, because a server whose clock is
/// behind may show those cells again.
const CLOCK_MARGIN_MS: u64 = 3_600_000;

/// What a read needs of its node, in one value that can be sent to another thread.
pub struct RegionReader {
    pub(super) regions: Arc<OnlineRegions>,
    pub(super) blocking_reads: Arc<BlockingReads>,
    pub(super) lease: Arc<Lease>,
    /// How many gets of one batch may wait for shared storage at a time.
    pub(super) fetches_at_once: usize,
    fetcher: Arc<Fetcher>,
    catalog: Arc<CatalogCache>,
    clock: Arc<dyn Clock>,
}

impl RegionReader {
    pub fn new(node: &Node) -> Self {
        Self {
            regions: node.regions.clone(),
            blocking_reads: node.blocking_reads.clone(),
            lease: node.engine.lease.clone(),
            fetches_at_once: node.engine.disk.settings().fetches_at_once,
            fetcher: node.engine.fetcher.clone(),
            catalog: node.catalog.clone(),
            clock: node.engine.clock.clone(),
        }
    }

    /// The time against which a read of this origin checks TTLs.
    #[inline]
    pub(super) fn now(&self, origin: Origin) -> Timestamp {
        let margin = if origin == Origin::Index { CLOCK_MARGIN_MS } else { 0 };
        self.clock.now().saturating_sub(margin)
    }

    /// Refuses to scan an index that is not ready, since it may lack entries. This asks the
    /// catalog, because an index's regions do not reopen when its state changes.
    fn check_readable(&self, table: &TableSpec, origin: Origin) -> Result<()> {
        if table.index_state.is_none() || origin == Origin::Index {
            return Ok(());
        }
        let catalog = self.catalog.load();
        match catalog.tables.get(&table.name).map(|it| (it.spec.id, it.spec.index_state)) {
            Some((id, Some(IndexState::Ready))) if id == table.id => Ok(()),
            Some((_, Some(IndexState::Building(_)))) => {
                Err(Error::Busy(format!("index '{}' is being built", table.name)))
            }
            _ => Err(Error::Unavailable(format!("index '{}' is being dropped", table.name))),
        }
    }
}

/// Coprocessors are given rows whole, so a row over [`MAX_WHOLE_ROW`] cannot be read for them.
pub fn too_wide_for_coprocessor(size: usize) -> Error {
    Error::TooLarge {
        what: "a row for a coprocessor".into(),
        size: size as u64,
        limit: MAX_WHOLE_ROW as u64,
    }
}
