//! A cluster node's own log, in which each group commit is the next numbered object.
//!
//! [`ObjectLog`] only keeps the state, and touches no storage. It hands out [`Creation`]s, which
//! its caller runs, and is told which have succeeded.
//!
//! A creation takes milliseconds, so up to 32 overlap. An object is *confirmed* once it and all
//! before it exist. Each object's header states what was confirmed when it was built, and the
//! *floor*, below which no object held a record that was still needed:
//!
//! ```text
//! object:   4        5     6     7          8
//!           deleted  live  live  under way  created
//!                    floor confirmed
//! ```
//!
//! The records of object 8 wait for object 7. If a successor puts its seal at 7 first, they are
//! neither acknowledged nor replayed.
//!
//! # Invariants
//!
//! - Only the records of confirmed objects are acknowledged, so none past a seal ever is.
//! - An object is deleted only below the floor that a confirmed object states, and that object
//!   stays. So the newest object always tells a successor which others there must be.
//! - A creation that is repeated has the same number and bytes, so the writer can tell its own
//!   earlier attempt from a seal.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::object::{self, Header};
use super::watermark::Watermark;
use super::{LastRecords, LogContents, LogExtent, Parts, Record, regions_beyond};
use crate::model::ids::{RegionId, ServerId};
use crate::model::{Error, Result};
use crate::storage::disk::{Disk, DiskExt};

/// This many creations may overlap however small they are. More small ones would only cost more
/// requests.
const MOST_SMALL_CREATIONS: u64 = 2;
const MOST_CREATIONS: u64 = 32;
/// This many queued bytes are worth a further creation, up to `MOST_CREATIONS`.
const WORTHWHILE_BYTES: usize = 512 << 10;
/// An object takes no further record once it has this many bytes.
const OBJECT_BYTES: usize = 2 << 20;
/// At this many objects, the regions that hold all but the newest hundred flush. That leaves them
/// time to finish before there are 1,000 more, which bounds the requests of a recovery.
const MOST_OBJECTS: usize = 1000;
/// A flush takes about five requests, with its share of compactions. So a paced log keeps this many
/// objects for each region that would have to flush, from `MOST_OBJECTS` to `MOST_PACED_OBJECTS`.
const PACED_OBJECTS_PER_REGION: usize = 25;
const MOST_PACED_OBJECTS: usize = 4000;
const OBJECTS_LEFT_BY_FLUSH: usize = 100;

struct QueuedEntry<W> {
    /// The region, sequence number and payload. `None` if the record has been discarded, or if the
    /// waiter only waits for the records before it.
    record: Option<(RegionId, u64, Vec<u8>)>,
    waiter: W,
}

/// An object that has been handed out for creation, and is not yet confirmed.
struct PendingObject<W> {
    floor: u64,
    waiters: Vec<W>,
    is_created: bool,
}

/// An object at or above the floor.
struct LiveObject {
    number: u64,
    bytes: u64,
    /// Each region's last record in the object, until the region discards it.
    needed: LastRecords,
}

/// An object to create, as often as it takes.
#[derive(Clone)]
pub struct Creation {
    pub number: u64,
    pub records: usize,
    name: String,
    bytes: Arc<Vec<u8>>,
}

impl Creation {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Fails with `Superseded` if the log is sealed.
    pub fn attempt(&self, disk: &dyn Disk) -> Result<()> {
        // An attempt that reported failure may have made it after all.
        if disk.create_if_absent(&self.name, self.bytes.to_vec())?
            || disk.read_if_present(&self.name)?.as_ref() == Some(&self.bytes)
        {
            return Ok(());
        }
        Err(Error::Superseded(format!("its log is sealed at {}", disk.describe(&self.name))))
    }
}

/// `W` is whoever waits for a record. [`Self::created`] gives it back once the record is confirmed.
pub struct ObjectLog<W> {
    server: ServerId,
    queued: VecDeque<QueuedEntry<W>>,
    queued_bytes: usize,
    /// The objects after `confirmed`.
    pending: VecDeque<PendingObject<W>>,
    /// Every object up to this one exists.
    confirmed: u64,
    /// The objects from the floor on, pending ones included.
    live: VecDeque<LiveObject>,
    /// The floor that the newest object states.
    stated_floor: u64,
    /// What the newest object holds, for the header of the next.
    newest_records: LastRecords,
    /// The objects that can be deleted, and have not been given out as garbage yet.
    deletable: Range<u64>,
    is_paced: bool,
}

impl ObjectLog<()> {
    /// Makes the first object, which holds no record. No manifest names a log before that, so a
    /// log that is missing cannot pass for an empty one.
    pub fn begin(disk: &dyn Disk, server: ServerId) -> Result<()> {
        let header = Header { floor: 2, ..Header::default() };
        let bytes = object::encode(server, 1, Some(header), &[]).into();
        Creation { number: 1, records: 0, name: object::name(server, 1), bytes }.attempt(disk)
    }
}

impl<W> ObjectLog<W> {
    /// The state of a log just after [`ObjectLog::begin`].
    pub fn begun(server: ServerId) -> Self {
        let (queued, pending, live, newest_records) = Default::default();
        let (confirmed, stated_floor, deletable) = (1, 2, 1..1);
        Self {
            server,
            queued,
            queued_bytes: 0,
            pending,
            confirmed,
            live,
            stated_floor,
            newest_records,
            deletable,
            is_paced: false,
        }
    }

    /// Says whether requests are scarce. If so, the log saves flushes at the cost of a longer recovery.
    pub fn paced(self, is_paced: bool) -> Self {
        Self { is_paced, ..self }
    }

    pub fn append(&mut self, record: Option<(RegionId, u64, Vec<u8>)>, waiter: W) {
        self.queued_bytes += record.as_ref().map_or(0, |(.., payload)| payload.len());
        self.queued.push_back(QueuedEntry { record, waiter });
    }

    pub fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.pending.is_empty()
    }

    /// Whether entries are queued, and another creation may overlap those under way.
    pub fn is_creation_due(&self) -> bool {
        let is_worthwhile = self.queued_bytes >= WORTHWHILE_BYTES;
        let room = if is_worthwhile { MOST_CREATIONS } else { MOST_SMALL_CREATIONS };
        !self.queued.is_empty() && (self.pending.len() as u64) < room
    }

    /// Whether the next object could take no more records if it waited.
    pub fn is_next_full(&self) -> bool {
        self.queued_bytes >= OBJECT_BYTES
    }

    /// The next object, if it is time for one.
    pub fn next_creation(&mut self) -> Option<Creation> {
        self.is_creation_due().then(|| self.build_object())
    }

    /// An object with no records, which only states a higher floor so that flushed objects can be
    /// deleted. `None` unless the log is idle and the floor has risen.
    pub fn next_mark(&mut self) -> Option<Creation> {
        (self.is_idle() && self.floor() > self.stated_floor).then(|| self.build_object())
    }

    fn next_number(&self) -> u64 {
        self.confirmed + self.pending.len() as u64 + 1
    }

    fn floor(&self) -> u64 {
        self.live.front().map_or(self.next_number(), |oldest| oldest.number)
    }

    /// Builds the next object from the oldest queued entries.
    fn build_object(&mut self) -> Creation {
        let (mut taken, mut waiters, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < OBJECT_BYTES
            && let Some(QueuedEntry { record, waiter }) = self.queued.pop_front()
        {
            bytes += record.as_ref().map_or(0, |(.., payload)| payload.len());
            taken.extend(record);
            waiters.push(waiter);
        }
        self.queued_bytes -= bytes;
        let number = self.next_number();
        let needed: LastRecords = taken.iter().map(|it| (it.0, it.1)).collect();
        let previous = Some(std::mem::replace(&mut self.newest_records, needed.clone()));
        self.live.push_back(LiveObject { number, bytes: bytes as u64, needed });
        self.forget_unneeded();
        self.stated_floor = self.live.front().map_or(number + 1, |oldest| oldest.number);
        if !self.pending.is_empty() {
            // A sealer looks for the first gap after this header's `confirmed`, and must not take a
            // deleted object for that gap.
            self.stated_floor = self.stated_floor.min(self.confirmed + 1);
        }
        self.pending.push_back(PendingObject {
            floor: self.stated_floor,
            waiters,
            is_created: false,
        });

        let records: Vec<_> = taken
            .iter()
            .map(|(region, sequence, payload)| Record {
                region: *region,
                sequence: *sequence,
                payload,
            })
            .collect();
        let header = Header { confirmed: self.confirmed, floor: self.stated_floor, previous };
        let bytes = object::encode(self.server, number, Some(header), &records).into();
        Creation { number, records: records.len(), name: object::name(self.server, number), bytes }
    }

    /// Takes note that an object exists, and gives the waiters of all objects that this confirms.
    pub fn created(&mut self, number: u64) -> Vec<W> {
        self.pending[(number - self.confirmed - 1) as usize].is_created = true;
        let mut waiters = Vec::new();
        while let Some(object) = self.pending.pop_front_if(|object| object.is_created) {
            self.confirmed += 1;
            self.deletable.end = object.floor.min(self.confirmed);
            waiters.extend(object.waiters);
        }
        waiters
    }

    /// The objects that can be deleted, each given once.
    pub fn take_garbage(&mut self) -> Vec<String> {
        self.deletable.by_ref().map(|number| object::name(self.server, number)).collect()
    }

    /// Takes note that a region no longer needs its records up to `sequence`.
    pub fn discard_up_to(&mut self, region: RegionId, sequence: u64) {
        for queued in &mut self.queued {
            let discarded = queued.record.take_if(|it| it.0 == region && it.1 <= sequence);
            self.queued_bytes -= discarded.map_or(0, |(.., payload)| payload.len());
        }
        for object in &mut self.live {
            if object.needed.get(&region).is_some_and(|last| *last <= sequence) {
                object.needed.remove(&region);
            }
        }
        self.forget_unneeded();
    }

    fn forget_unneeded(&mut self) {
        while self.live.pop_front_if(|oldest| oldest.needed.is_empty()).is_some() {}
    }

    fn confirmed_objects(&self) -> impl Iterator<Item = &LiveObject> {
        self.live.iter().take_while(|object| object.number <= self.confirmed)
    }

    /// What a successor must find in the log, as of now.
    pub fn watermark(&self) -> Watermark {
        let needed = self.confirmed_objects().flat_map(|object| &object.needed);
        let mut last_records = LastRecords::new();
        last_records.extend(needed);
        let (next_part, floor) = (self.confirmed + 1, self.floor().min(self.confirmed + 1));
        Watermark { next_part, floor, last_records, ..Watermark::default() }
    }

    /// Whether regions should flush because of the number of objects, whatever their size.
    pub fn has_too_many_objects(&self) -> bool {
        let paced_limit =
            || MOST_PACED_OBJECTS.min(PACED_OBJECTS_PER_REGION * self.regions().len());
        self.live.len() >= MOST_OBJECTS && (!self.is_paced || self.live.len() >= paced_limit())
    }
}

impl<W> LogContents for ObjectLog<W> {
    fn regions(&self) -> BTreeSet<RegionId> {
        let written = self.live.iter().flat_map(|object| object.needed.keys().copied());
        written.chain(self.queued.iter().flat_map(|it| &it.record).map(|it| it.0)).collect()
    }

    fn extent(&self, regions: &BTreeSet<RegionId>) -> LogExtent {
        let is_needed = |object: &&LiveObject| object.needed.keys().any(|it| regions.contains(it));
        let numbers = self.confirmed_objects().filter(is_needed).map(|it| it.number).collect();
        let parts = Parts::Objects { log: self.server, numbers, covered: self.confirmed };
        LogExtent { parts, last_records: self.watermark().last_records }
    }

    fn bytes(&self) -> u64 {
        self.live.iter().map(|object| object.bytes).sum()
    }

    /// If the log has too many objects, this also names the regions that hold its oldest.
    fn regions_to_flush(&self, bytes: u64) -> BTreeSet<RegionId> {
        let newest_first = self.live.iter().rev().map(|object| (object.bytes, &object.needed));
        let mut regions = regions_beyond(bytes, newest_first.clone());
        if self.has_too_many_objects() {
            regions.extend(newest_first.skip(OBJECTS_LEFT_BY_FLUSH).flat_map(|it| it.1.keys()));
        }
        regions
    }
}
