//! Fencing: how a cluster keeps a server that has been replaced from losing or changing data.
//!
//! ZooKeeper only says when to give a server's regions to others. That server may be paused rather
//! than dead, and wake at any moment believing that it still owns them. So safety rests on storage:
//! everything that a server commits is the next object of a numbered series, made with
//! put-if-absent, and whoever takes the next number first stops the other.
//!
//! | The old owner tries to | What stops it | Where |
//! |---|---|---|
//! | Acknowledge a write | The new owner has put a *seal* in the first gap of its log | Here |
//! | Acknowledge an append | The new owner has recovered the lease of each segment | `leases.rs` |
//! | Commit a flush or compaction | The new owner has added the region's next manifest | `manifest/claim.rs` |
//! | Commit under a number that a deletion has freed | It checks the neighbouring numbers and its lease afterwards | `disk/document.rs` |
//! | Overwrite or delete a new store file | The number of a file begins with its writer's epoch | `manifest/mod.rs` |
//! | Serve a stale read | The new owner waits until its lease has run out | `runtime/lease.rs` |
//!
//! An *epoch* is a number that the master raises whenever it gives a region an owner. A new master
//! fences the old one as a new owner does, by adding the next catalog.
//!
//! The new owner of a region first seals the logs that the region's manifest names, then adds its
//! own manifest, and only then replays the logs and serves.
//!
//! # Sealing
//!
//! A seal is an object with no header and no records, in the place of the log's next one:
//!
//! ```text
//! object:   5        6        7      8
//!           written  written  SEAL   written
//! ```
//!
//! The old owner's creation of 7 now fails. It acknowledges objects in order, so it has
//! acknowledged nothing in 8 and never will. Every acknowledged record is therefore before the
//! seal.
//!
//! - Any number of servers can seal a log at once, and all find the same end.
//! - The seal that ends a log is never deleted, not even with the log. Otherwise a paused writer could
//!   create that number, and go on to acknowledge writes that nobody replays.
//!
//! # Sealing an appended log
//!
//! Such a log has no object but its first, so its seal is always the second. The old owner looks for
//! that seal after it has created a segment, and before it uses it. The new owner lists the segments
//! after it has made the seal. So it finds every segment that can have an acknowledged record, and it
//! [takes](leases) each from the old owner before it reads any.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use tokio::sync::Mutex;

use super::object::{self, Header, SEAL_LEN};
use super::segment::Bounds;
use super::watermark::{self, Watermark};
use super::{LogExtent, Parts, leases};
use crate::model::ids::ServerId;
use crate::model::{Error, Result};
use crate::runtime::threads;
use crate::storage::Engine;
use crate::storage::disk::{Disk, DiskExt, format, layout};

const ATTEMPTS: u32 = 24;
/// How far ahead of a busy writer a seal is placed. It doubles with each attempt.
const SEAL_LEAD: u64 = 16;
/// The first object of a log holds no record.
const FIRST_WITH_RECORDS: u64 = 2;
/// Names sort by number only up to ten digits, so no listing may start close to that.
const LATEST_LISTING_START: u64 = 5_000_000_000;

/// The logs that one recovery has sealed, so that the regions which share a log seal it only once.
/// The lock is held across calls to storage, so it is one that a simulated thread can wait for.
#[derive(Default)]
pub struct Seals(Mutex<HashMap<ServerId, Result<LogExtent>>>);

impl Seals {
    /// Seals a log, and gives the objects that hold every record that is acknowledged and not
    /// flushed.
    pub fn seal(&self, engine: &Engine, log: ServerId) -> Result<LogExtent> {
        let disk = &*engine.log_disk;
        let missing = || format::damaged(&disk.describe(&layout::log_folder(log)), "it is missing");
        let seal =
            || fence(engine, log, &Watermark::load(&*engine.disk, log)?)?.ok_or_else(missing);
        threads::block_on(self.0.lock()).entry(log).or_insert_with(seal).clone()
    }
}

/// Makes sure that a log never acknowledges another record. `None` if it is empty, or has only seals.
fn fence(engine: &Engine, log: ServerId, watermark: &Watermark) -> Result<Option<LogExtent>> {
    let disk = &*engine.log_disk;
    let (mut objects, mut has_made_seal) = (None, false);
    if leases::segments(disk, log, watermark)?.is_empty() {
        objects = find_end(disk, log, watermark, true)?;
    } else {
        has_made_seal = create_seal(disk, log, FIRST_WITH_RECORDS)?;
    }
    // Only a listing after the seal has every segment that counts.
    let segments = leases::segments(disk, log, watermark)?;
    leases::recover(disk, log, &segments, has_made_seal)?;
    Ok(extent(log, objects, segments, watermark))
}

/// What sealing the log would give now, as far as that can be read without stopping its writer.
/// `None` if the log is empty, or has only seals.
pub fn unsealed(disk: &dyn Disk, log_disk: &dyn Disk, log: ServerId) -> Result<Option<LogExtent>> {
    let watermark = Watermark::load(disk, log)?;
    let mut segments = leases::segments(log_disk, log, &watermark)?;
    leases::limit_to_readable(log_disk, log, &mut segments)?;
    Ok(extent(log, find_end(log_disk, log, &watermark, false)?, segments, &watermark))
}

/// Fails with `Superseded` if an appended log has been sealed.
pub fn check_unsealed(disk: &dyn Disk, log: ServerId) -> Result<()> {
    let name = object::name(log, FIRST_WITH_RECORDS);
    match disk.read_if_present(&name)? {
        Some(_) => Err(Error::Superseded(format!("its log is sealed at {}", disk.describe(&name)))),
        None => Ok(()),
    }
}

/// A log has its records in segments if it has any, and otherwise in objects.
fn extent(
    log: ServerId,
    objects: Option<Range<u64>>,
    segments: BTreeMap<u64, Bounds>,
    watermark: &Watermark,
) -> Option<LogExtent> {
    let covered = watermark.next_part.saturating_sub(1);
    let parts = match segments.is_empty() {
        true => Parts::Objects { log, numbers: objects?.collect(), covered },
        false => Parts::Segments { log, segments },
    };
    Some(LogExtent { parts, last_records: watermark.last_records.clone() })
}

/// False if the number is taken.
fn create_seal(disk: &dyn Disk, log: ServerId, number: u64) -> Result<bool> {
    disk.create_if_absent(&object::name(log, number), object::encode(log, number, None, &[]))
}

enum Object {
    /// An object of the log's own writer, with its header unless it is damaged.
    Written(Option<Header>),
    Seal,
    Absent,
}

fn inspect(disk: &dyn Disk, log: ServerId, number: u64) -> Result<Object> {
    let name = object::name(log, number);
    let Some(bytes) = disk.read_if_present(&name)? else { return Ok(Object::Absent) };
    match object::parse(&bytes, (log, number), &disk.describe(&name)) {
        Ok(Some((header, _))) => Ok(Object::Written(Some(header))),
        Ok(None) => Ok(Object::Seal),
        Err(Error::Damaged { .. }) if bytes.len() == SEAL_LEN => Ok(Object::Seal),
        Err(Error::Damaged { .. }) => Ok(Object::Written(None)),
        Err(error) => Err(error),
    }
}

/// The numbers of a log's objects that are greater than `after`.
fn numbers(disk: &dyn Disk, log: ServerId, after: u64) -> Result<BTreeSet<u64>> {
    let folder = layout::log_folder(log);
    let names = disk.list_after(&folder, &object::name(log, after));
    let names = names.map_err(|error| disk.failure(&folder, &error))?;
    Ok(names.iter().filter_map(|name| layout::number_of(name, layout::LOG_OBJECT)).collect())
}

/// What one look at a log has found.
enum End {
    /// The log is empty, or has only seals.
    NoLog,
    /// These objects hold its records, and a seal follows them.
    Sealed(Range<u64>),
    /// These objects hold its records, and the next number is free. `newest` may lie beyond that gap.
    Open { objects: Range<u64>, newest: u64 },
    /// An object was deleted during the look.
    Changed,
}

/// Gives the objects from the log's floor to its first gap, and seals that gap if `must_seal`.
/// `None` if the log is empty, or has only seals.
///
/// A seal may land on a number that the writer has used and deleted. The newest object then says
/// that the writer is past it. So creating a seal never ends the loop: the seal counts only when the
/// next look finds it to be the first gap.
fn find_end(
    disk: &dyn Disk,
    log: ServerId,
    watermark: &Watermark,
    must_seal: bool,
) -> Result<Option<Range<u64>>> {
    for attempt in 0..ATTEMPTS {
        // A versioned bucket keeps a marker for each deleted object, and a listing takes minutes to
        // pass millions of them. So it starts near the floor. The newest object can be just below.
        let after = watermark.floor.saturating_sub(2).min(LATEST_LISTING_START);
        match look_for_end(disk, log, watermark, after)? {
            End::NoLog => return Ok(None),
            End::Sealed(objects) => return Ok(Some(objects)),
            End::Open { objects, .. } if !must_seal => return Ok(Some(objects)),
            End::Open { objects, newest } => {
                if attempt > 0 {
                    // A busy writer could stay ahead for ever, but cannot pass a seal in its way.
                    create_seal(disk, log, newest.max(objects.end) + (SEAL_LEAD << attempt))?;
                }
                create_seal(disk, log, objects.end)?;
            }
            End::Changed => {}
        }
    }
    Err(Error::Busy(format!("{} is still being written", disk.describe(&layout::log_folder(log)))))
}

/// Lists a log from the object after `after`, and finds its first gap, changing nothing. An absent
/// object that the watermark accounts for is not a gap: it is lost, and reading will say so.
fn look_for_end(disk: &dyn Disk, log: ServerId, watermark: &Watermark, after: u64) -> Result<End> {
    let present = numbers(disk, log, after)?;
    // The newest sound header says which objects were confirmed, and from which on they are needed.
    // Without one, both numbers stay 0.
    let (mut newest, mut header) = (None, Header::default());
    for &number in present.iter().rev() {
        match inspect(disk, log, number)? {
            Object::Written(found) => {
                newest.get_or_insert(number);
                let Some(found) = found else { continue };
                header = found;
                break;
            }
            Object::Seal => {}
            Object::Absent => return Ok(End::Changed),
        }
    }
    if header.floor == 0 && after > 0 {
        // The end of the log is lost or damaged, and an earlier object may have a sound header.
        return look_for_end(disk, log, watermark, 0);
    }
    let Some(newest) = newest else { return Ok(End::NoLog) };
    let mut floor = header.floor.max(watermark.floor);
    if floor == 0 {
        floor = present.first().map_or(0, |first| *first).max(FIRST_WITH_RECORDS);
    }
    let mut end = (header.confirmed + 1).max(watermark.next_part).max(FIRST_WITH_RECORDS);
    if header.floor == 0 {
        // No header is sound, and the writer may have deleted any number of earlier objects.
        end = end.max(newest);
    }
    while present.contains(&end) {
        match if end == newest { Object::Written(None) } else { inspect(disk, log, end)? } {
            Object::Written(_) => end += 1,
            Object::Seal => return Ok(End::Sealed(floor.min(end)..end)),
            Object::Absent => return Ok(End::Changed),
        }
    }
    Ok(End::Open { objects: floor.min(end)..end, newest })
}

/// The logs that have more than one file, or a watermark. A server makes neither before it is
/// enrolled or shuts down, so none of these logs belongs to a server that is still joining.
pub fn used_logs(engine: &Engine) -> Result<BTreeSet<ServerId>> {
    let (names, mut counts) = (engine.log_disk.names(layout::LOGS_FOLDER)?, BTreeMap::new());
    for log in names.iter().filter_map(|name| layout::log_of(name)) {
        *counts.entry(log).or_insert(0) += 1;
    }
    let used = counts.into_iter().filter(|(_, count)| *count > 1).map(|it| it.0);
    Ok(used.chain(watermark::logs(&*engine.disk)?).collect())
}

/// Seals a log that no manifest names, and deletes all of it but the seals.
pub fn delete_log(engine: &Engine, log: ServerId) -> Result<()> {
    let (disk, watermark) = (&*engine.log_disk, Watermark::load(&*engine.disk, log)?);
    let mut garbage = Vec::new();
    if !leases::segments(disk, log, &watermark)?.is_empty() {
        fence(engine, log, &watermark)?;
        garbage = disk.names(&layout::log_folder(log))?;
        garbage.retain(|name| *name != object::name(log, FIRST_WITH_RECORDS));
    } else if let Some(Range { end, .. }) = find_end(disk, log, &watermark, true)? {
        for number in numbers(disk, log, 0)? {
            // An earlier deletion that was cut short can make the end seem sooner than it is.
            if number < end || matches!(inspect(disk, log, number)?, Object::Written(_)) {
                garbage.push(object::name(log, number));
            }
        }
    }
    disk.delete_all(&garbage).map_err(|error| disk.failure(&layout::log_folder(log), &error))?;
    watermark::delete(&*engine.disk, log)
}
