//! The write-ahead log, which holds the records of every region of a server: in local files on a
//! standalone server, and in numbered objects in a cluster.

mod appender;
mod check;
mod files;
mod frame;
mod object;
mod objects;
mod seal;

pub use check::{Sequences, check_files, check_objects, missing_object};
pub use files::Log;
pub use frame::Record;
pub use objects::{Creation, ObjectLog};
pub use seal::{Seals, delete_log, used_logs};

use super::Engine;
use crate::model::Result;
use crate::rpc::peer::ServerId;

/// A part of a log that holds records.
#[derive(Clone)]
pub enum LogExtent {
    File { number: u64, end: u64 },
    Objects { log: ServerId, numbers: Vec<u64> },
}

/// Visits the records of an extent in order, each with the path of what holds it.
pub fn read(
    engine: &Engine,
    extent: &LogExtent,
    visit: impl FnMut(Record<'_>, &str),
) -> Result<()> {
    match extent {
        LogExtent::File { number, end } => files::read(&*engine.log_disk, *number, *end, visit),
        LogExtent::Objects { log, numbers } => {
            object::read_all(&*engine.log_disk, *log, numbers, visit)
        }
    }
}
