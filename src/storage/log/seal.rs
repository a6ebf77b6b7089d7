//! Fences another server's log, by creating the first object that it has not.
//!
//! Any number of servers can do so at once, and all find the same end. Seals are never deleted:
//! the server may only be paused, and would go on acknowledging writes that nobody replays.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use parking_lot::Mutex;

use super::object::{self, Header};
use crate::model::{Error, Result};
use crate::rpc::peer::ServerId;
use crate::storage::disk::{Disk, DiskExt};
use crate::storage::{Engine, format, layout};

const ATTEMPTS: u32 = 24;

/// The logs that one recovery has sealed.
#[derive(Default)]
pub struct Seals(Mutex<HashMap<ServerId, Result<Range<u64>>>>);

impl Seals {
    /// Gives the objects that hold every record that is acknowledged and not flushed.
    pub fn seal(&self, engine: &Engine, log: ServerId) -> Result<Range<u64>> {
        let disk = &*engine.log_disk;
        let missing = || format::damaged(&disk.describe(&layout::log_folder(log)), "it is missing");
        self.0.lock().entry(log).or_insert_with(|| seal(disk, log)?.ok_or_else(missing)).clone()
    }
}

enum Object {
    Written(Header),
    Seal,
    Absent,
}

fn look_at(disk: &dyn Disk, log: ServerId, number: u64) -> Result<Object> {
    let name = object::name(log, number);
    let Some(bytes) = disk.read_if_present(&name)? else { return Ok(Object::Absent) };
    let header = object::parse(&bytes, (log, number), &disk.describe(&name), |_| {})?;
    Ok(header.map_or(Object::Seal, Object::Written))
}

fn numbers(disk: &dyn Disk, log: ServerId) -> Result<BTreeSet<u64>> {
    let names = disk.names(&layout::log_folder(log))?;
    Ok(names.iter().filter_map(|name| layout::number_of(name, layout::LOG_OBJECT)).collect())
}

/// `None` if the log has nothing of its writer's.
///
/// A seal may land on a number that the writer has used and deleted. The newest object then says
/// that the writer is past it, so a seal counts only when a later look finds it to be the first gap.
fn seal(disk: &dyn Disk, log: ServerId) -> Result<Option<Range<u64>>> {
    let place = |number| {
        disk.create_if_absent(&object::name(log, number), object::encode(log, number, None, &[]))
    };
    'attempt: for attempt in 0..ATTEMPTS {
        let present = numbers(disk, log)?;
        let mut descending = present.iter().rev();
        let (newest, header @ Header { confirmed, floor }) = loop {
            let Some(&number) = descending.next() else { return Ok(None) };
            match look_at(disk, log, number)? {
                Object::Written(header) => break (number, header),
                Object::Seal => {}
                Object::Absent => continue 'attempt,
            }
        };
        let mut end = confirmed + 1;
        while present.contains(&end) {
            match if end == newest { Object::Written(header) } else { look_at(disk, log, end)? } {
                Object::Written(_) => end += 1,
                Object::Seal => return Ok(Some(floor.min(end)..end)),
                Object::Absent => continue 'attempt,
            }
        }
        if attempt > 0 {
            // A busy writer could stay ahead for ever, but cannot pass a seal that lies in its way.
            place(newest + (16 << attempt))?;
        }
        place(end)?;
    }
    Err(Error::Busy(format!("{} is still being written", disk.describe(&layout::log_folder(log)))))
}

/// The logs that have more than one object.
pub fn used_logs(disk: &dyn Disk) -> Result<BTreeSet<ServerId>> {
    let mut counts = BTreeMap::<_, usize>::new();
    for log in disk.names(layout::LOGS_FOLDER)?.iter().filter_map(|name| layout::log_of(name)) {
        *counts.entry(log).or_default() += 1;
    }
    Ok(counts.into_iter().filter(|(_, count)| *count > 1).map(|it| it.0).collect())
}

/// Deletes all but the seals of a log that no manifest names.
pub fn delete_log(disk: &dyn Disk, log: ServerId) -> Result<()> {
    let Some(Range { end, .. }) = seal(disk, log)? else { return Ok(()) };
    let mut garbage = Vec::new();
    for number in numbers(disk, log)? {
        // An earlier deletion that was cut short can make the end seem sooner than it is.
        if number < end || matches!(look_at(disk, log, number)?, Object::Written(_)) {
            garbage.push(object::name(log, number));
        }
    }
    disk.delete_all(&garbage).map_err(|error| disk.failure(&layout::log_folder(log), &error))
}
