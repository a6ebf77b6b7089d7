//! Deletes the files of regions that no longer exist, and the logs of servers that have died.
//!
//! The other jobs only put hints in a [`GarbageQueue`]. The collectors check every hint before they
//! delete anything, and now and then list all of storage. So a wrong hint does no harm, and neither
//! does one that is lost with its master.

mod files;
mod logs;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

pub use files::FileCollector;
pub use logs::LogCollector;

use crate::model::ids::{RegionId, ServerId};

/// Ticks between two listings of everything, which find what a fenced server uploaded late.
const FULL_SCAN_TICKS: u64 = 3600;

#[derive(Default)]
pub struct GarbageQueue {
    is_pass_requested: Cell<bool>,
    regions: RefCell<Vec<RegionId>>,
    empty_regions: RefCell<Vec<RegionId>>,
    /// The servers that have been enrolled under this master, until their logs are deleted.
    logs: RefCell<HashSet<ServerId>>,
}

impl GarbageQueue {
    /// Has the file collector run at the next tick.
    pub fn request_pass(&self) {
        self.is_pass_requested.set(true);
    }

    /// Queues regions that may be gone, or that a failed change may have begun to create.
    pub fn add_regions(&self, regions: impl IntoIterator<Item = RegionId>) {
        self.regions.borrow_mut().extend(regions);
        self.request_pass();
    }

    /// Notes regions that were created without files, whose manifests the collector need not read.
    pub fn note_empty_regions(&self, regions: impl IntoIterator<Item = RegionId>) {
        self.empty_regions.borrow_mut().extend(regions);
    }

    /// Queues servers whose logs are to be deleted once they are no longer enrolled.
    pub fn add_logs(&self, servers: impl IntoIterator<Item = ServerId>) {
        self.logs.borrow_mut().extend(servers);
    }
}
