//! The write-ahead log, which holds the records of every region of a server: in local files on a
//! standalone server, and in numbered objects in a cluster. A file or object is a *part* of its log.
//!
//! Each region numbers its records without gaps, so a record that is lost from the middle of a log
//! shows when the next one is read. Nothing in a log can show that its end is lost. For that, each
//! log has a [watermark](watermark), stored outside it. Reading a log yields an [`Audit`], which
//! says of each region whether it needs anything that could not be read.

mod appender;
mod audit;
mod check;
mod files;
mod frame;
mod object;
mod objects;
pub mod record;
mod seal;
mod survey;
pub mod watermark;

use std::collections::BTreeMap;

pub use audit::{Audit, Hole};
pub use check::LogCheck;
pub use files::Log;
pub use frame::Record;
pub use objects::{Creation, ObjectLog};
pub use seal::{Seals, delete_log, used_logs};

use super::disk::{Disk, layout};
use crate::model::Result;
use crate::model::ids::{RegionId, STANDALONE, ServerId};

/// The number of each region's last durable record.
pub type LastRecords = BTreeMap<RegionId, u64>;

/// Stands for the last record of a region that may have had any number of them in a lost part.
const UNKNOWN: u64 = u64::MAX;

/// The parts of one log that must be read, and what is known of them without reading.
#[derive(Clone)]
pub struct LogExtent {
    parts: Parts,
    last_records: LastRecords,
}

#[derive(Clone)]
enum Parts {
    /// Where the records of each file end, by its number.
    Files(BTreeMap<u64, u64>),
    /// `last_records` accounts for the objects up to `covered`.
    Objects { log: ServerId, numbers: Vec<u64>, covered: u64 },
}

impl LogExtent {
    pub fn is_empty(&self) -> bool {
        match &self.parts {
            Parts::Files(ends) => ends.is_empty(),
            Parts::Objects { numbers, .. } => numbers.is_empty(),
        }
    }

    fn contains(&self, part: u64) -> bool {
        match &self.parts {
            Parts::Files(ends) => ends.contains_key(&part),
            Parts::Objects { numbers, .. } => numbers.binary_search(&part).is_ok(),
        }
    }

    /// Visits the records that are sound, in order, each with the path of its part. Damage is no
    /// error here: it goes into the audit.
    pub fn read(&self, disk: &dyn Disk, mut visit: impl FnMut(Record<'_>, &str)) -> Result<Audit> {
        let log = if let Parts::Objects { log, .. } = self.parts { log } else { STANDALONE };
        let mut audit = Audit::new(disk.describe(&folder(log)), self.last_records.clone());
        match &self.parts {
            Parts::Files(ends) => {
                for (&number, &end) in ends {
                    survey::read_file(disk, number, end, &mut audit, &mut visit)?;
                }
            }
            Parts::Objects { numbers, covered, .. } => {
                object::read_all(disk, log, numbers, *covered, &mut audit, visit)?;
            }
        }
        Ok(audit)
    }
}

fn folder(log: ServerId) -> String {
    if log == STANDALONE { layout::LOG_FOLDER.into() } else { layout::log_folder(log) }
}
