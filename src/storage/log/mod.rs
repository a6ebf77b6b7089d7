//! The write-ahead log, which holds the recent writes of every region of a server.
//!
//! By default a write is acknowledged once its record is durable, long before a flush puts it in a
//! store file. After a crash, each region replays the records that follow its last flush.
//!
//! A log is a series of numbered *parts*, and has one of three forms. `actors::log` drives all.
//!
//! - On a standalone server the parts are local files, which are appended to and synced: [`FileLog`].
//! - In a cluster on HDFS the parts are files too, which are called segments: [`SegmentLog`].
//! - In any other cluster each group commit is a new object: [`ObjectLog`].
//!
//! Another server can stop the log of a cluster's node for good by *sealing* it. `seal.rs` explains
//! that, and all other fencing.
//!
//! # Invariants
//!
//! 1. Each region numbers its own records without gaps, and its manifest has the last number that
//!    it has flushed.
//! 2. A part is deleted only when every region has *discarded* its records there, by flushing them
//!    or by being dropped.
//! 3. A [watermark], stored outside the log, says how far the log has got. It never claims more
//!    than is durable.
//!
//! # Lost records
//!
//! The numbers show a loss in the middle of a log, and the watermark shows one at its end. Reading
//! a log yields an [`Audit`], which says of each region whether it needs anything that could not be
//! read, so damage closes only those regions. For example:
//!
//! ```text
//! part 7: A1 B1     part 8: lost     part 9: A2 B3     watermark: A2 B3
//! ```
//!
//! Region A has all its records, and opens. Region B lacks B2, and opens only if it has flushed
//! that.

mod appender;
mod audit;
mod check;
mod files;
mod frame;
pub mod leases;
mod object;
mod objects;
pub mod record;
mod scan;
mod seal;
pub mod segment;
mod segments;
pub mod watermark;

use std::collections::{BTreeMap, BTreeSet};

pub use audit::{Audit, Hole};
pub use check::LogCheck;
pub use files::FileLog;
pub use frame::Record;
pub use objects::{Creation, ObjectLog};
pub use seal::{Seals, check_unsealed, delete_log, used_logs};
pub use segments::{AppendId, SegmentAppend, SegmentLog};

use super::disk::{Disk, layout};
use crate::model::Result;
use crate::model::ids::{RegionId, STANDALONE, ServerId};

/// The number of each region's last durable record.
pub type LastRecords = BTreeMap<RegionId, u64>;

/// In [`LastRecords`], marks a region that may have had any number of records in a lost part.
const UNKNOWN: u64 = u64::MAX;

/// What a server knows of the records in its own log, whichever form that has.
pub trait LogContents {
    /// The regions that have records which they have not discarded.
    fn regions(&self) -> BTreeSet<RegionId>;

    /// Where the durable records of these regions are.
    fn extent(&self, regions: &BTreeSet<RegionId>) -> LogExtent;

    /// The size of the parts of the log that regions still need.
    fn bytes(&self) -> u64;

    /// The regions that must flush for the log to shrink to this size.
    fn regions_to_flush(&self, bytes: u64) -> BTreeSet<RegionId>;
}

/// The regions that need more of a log than its newest `bytes`. Each part of the log comes as its
/// size and the records in it that are needed.
fn regions_beyond<'a>(
    bytes: u64,
    newest_first: impl Iterator<Item = (u64, &'a LastRecords)>,
) -> BTreeSet<RegionId> {
    let mut newer = 0;
    let beyond = newest_first.skip_while(|(size, _)| {
        newer += size;
        newer <= bytes
    });
    beyond.flat_map(|(_, needed)| needed.keys().copied()).collect()
}

/// The parts of one log that must be read, and what is known of them without reading.
#[derive(Clone)]
pub struct LogExtent {
    parts: Parts,
    last_records: LastRecords,
}

#[derive(Clone)]
enum Parts {
    /// For each file, by its number, the offset at which its records end.
    Files(BTreeMap<u64, u64>),
    /// The numbers of the objects, in order. `last_records` accounts for those up to `covered`.
    Objects { log: ServerId, numbers: Vec<u64>, covered: u64 },
    /// The segments, by their numbers.
    Segments { log: ServerId, segments: BTreeMap<u64, segment::Bounds> },
}

impl LogExtent {
    pub fn is_empty(&self) -> bool {
        match &self.parts {
            Parts::Files(ends) => ends.is_empty(),
            Parts::Objects { numbers, .. } => numbers.is_empty(),
            Parts::Segments { segments, .. } => segments.is_empty(),
        }
    }

    fn contains(&self, part: u64) -> bool {
        match &self.parts {
            Parts::Files(ends) => ends.contains_key(&part),
            Parts::Objects { numbers, .. } => numbers.binary_search(&part).is_ok(),
            Parts::Segments { segments, .. } => segments.contains_key(&part),
        }
    }

    /// Visits the undamaged records in order, each with the path of its part. Damage does not make
    /// this fail: it is reported in the audit.
    pub fn read(&self, disk: &dyn Disk, mut visit: impl FnMut(Record<'_>, &str)) -> Result<Audit> {
        let log = match self.parts {
            Parts::Files(_) => STANDALONE,
            Parts::Objects { log, .. } | Parts::Segments { log, .. } => log,
        };
        let mut audit = Audit::new(disk.describe(&folder(log)), self.last_records.clone());
        match &self.parts {
            Parts::Files(ends) => {
                for (&number, &end) in ends {
                    scan::read_file(disk, number, end, &mut audit, &mut visit)?;
                }
            }
            Parts::Objects { numbers, covered, .. } => {
                object::read_all(disk, log, numbers, *covered, &mut audit, visit)?;
            }
            Parts::Segments { segments, .. } => {
                segment::read_all(disk, log, segments, &mut audit, visit)?;
            }
        }
        Ok(audit)
    }
}

fn folder(log: ServerId) -> String {
    if log == STANDALONE { layout::LOG_FOLDER.into() } else { layout::log_folder(log) }
}
