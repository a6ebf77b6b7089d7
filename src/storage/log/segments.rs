//! A cluster node's own log on a root whose files can be [appended](crate::storage::disk::append)
//! to. Each group commit is one append to the newest of its files, which are called *segments*.
//!
//! [`SegmentLog`] only keeps the state, and touches no storage. It hands out [`SegmentAppend`]s,
//! which its caller sends, and is told which have succeeded. Several are under way at once.
//!
//! The log *rolls* to a new segment when the current one is full, old or broken. It keeps every
//! record until that is synced, and begins each segment with those that it still has:
//!
//! ```text
//! segment 7:  A1 B1 | A2 B2 | A3 (torn)
//!            synced | flushed | under way
//! segment 8:  A2 B2 A3 B3 ...
//! ```
//!
//! So a roll waits for nothing, and nothing depends on how much of segment 7 survives past its last
//! sync. Replay meets A2 and B2 twice, and skips them by their sequence numbers.
//!
//! # Invariants
//!
//! - Records are acknowledged in order, and only from the current segment.
//! - A segment becomes current only if the log had no seal after the segment was created. A
//!   successor lists the segments after it has sealed the log, so it finds every one that counts.
//! - Every append states the log's floor. A segment is deleted only below a floor that is synced, so
//!   the log itself tells a successor which segments it can do without.

use std::collections::{BTreeSet, VecDeque};

use super::segment::{self, Bounds};
use super::watermark::Watermark;
use super::{LastRecords, LogContents, LogExtent, Parts, Record, regions_beyond};
use crate::model::ids::{RegionId, ServerId};
use crate::storage::disk::append::MOST_FILE_BYTES;

/// This many appends may be under way however small they are. A data node takes them one by one, so
/// more small ones would only cost it more work.
const MOST_SMALL_APPENDS: usize = 2;
const MOST_APPENDS: usize = 16;
/// This many queued bytes are worth a further append, up to `MOST_APPENDS`.
const WORTHWHILE_BYTES: usize = 256 << 10;
/// An append takes no further record once it has this many bytes.
const APPEND_BYTES: usize = 1 << 20;
/// The log is synced after this many bytes even if no record asks for that, since the records are
/// in memory until then.
const MOST_UNSYNCED_BYTES: u64 = 8 << 20;

struct Entry {
    /// The region, sequence number and payload. `None` if the record has been discarded, or if the
    /// entry only waits for those before it.
    record: Option<(RegionId, u64, Vec<u8>)>,
    must_sync: bool,
}

impl Entry {
    fn size(&self) -> usize {
        self.record.as_ref().map_or(0, |(.., payload)| payload.len())
    }
}

/// A segment at or above the synced floor.
struct Segment {
    number: u64,
    /// The offsets up to which appends have succeeded, and have been synced.
    confirmed: u64,
    synced: u64,
    /// Each region's last record in the segment, until the region discards it.
    needed: LastRecords,
    has_had_records: bool,
}

/// What has been sent to the newest segment, while that takes appends.
struct Current {
    end: u64,
    /// Where the last append that asked for a sync ends.
    sync_end: u64,
    /// The floor that this append states.
    sync_floor: u64,
    /// How many of the log's entries have been sent.
    entries: usize,
    under_way: VecDeque<SentAppend>,
}

struct SentAppend {
    end: u64,
    /// How many of the log's entries are in it or before it.
    entries: usize,
    /// The floor that it states, if it asks for a sync.
    synced_floor: Option<u64>,
}

/// Bytes to append to the current segment.
pub struct SegmentAppend {
    pub id: AppendId,
    pub bytes: Vec<u8>,
    pub must_sync: bool,
    pub records: usize,
}

#[derive(Clone, Copy)]
pub struct AppendId {
    pub segment: u64,
    end: u64,
}

pub struct SegmentLog {
    server: ServerId,
    segment_bytes: u64,
    /// The entries that are not synced, oldest first.
    entries: VecDeque<Entry>,
    /// How many of them have been acknowledged.
    acknowledged: usize,
    segments: VecDeque<Segment>,
    current: Option<Current>,
    /// Each region's last synced record, until the region discards it.
    synced_records: LastRecords,
    is_sync_due: bool,
    /// The numbers of the segments below the synced floor, until they are taken for deletion.
    garbage: Vec<u64>,
}

impl SegmentLog {
    /// A log with no segment yet, whose segments are full at `segment_bytes`.
    pub fn new(server: ServerId, segment_bytes: u64) -> Self {
        let (entries, acknowledged, segments, current, synced_records, is_sync_due, garbage) =
            Default::default();
        Self {
            server,
            segment_bytes,
            entries,
            acknowledged,
            segments,
            current,
            synced_records,
            is_sync_due,
            garbage,
        }
    }

    pub fn append(&mut self, record: Option<(RegionId, u64, Vec<u8>)>, must_sync: bool) {
        self.entries.push_back(Entry { record, must_sync });
    }

    /// Whether every entry has been acknowledged.
    pub fn is_idle(&self) -> bool {
        self.acknowledged == self.entries.len()
    }

    /// Makes a segment current, which has been created with [`segment::head`].
    pub fn roll_to(&mut self, number: u64) {
        let (end, needed) = (segment::HEAD_LEN, LastRecords::new());
        let segment =
            Segment { number, confirmed: end, synced: end, needed, has_had_records: false };
        self.segments.push_back(segment);
        let under_way = VecDeque::new();
        self.current = Some(Current { end, sync_end: end, sync_floor: 0, entries: 0, under_way });
    }

    /// The segment that takes appends.
    pub fn current(&self) -> Option<u64> {
        self.current.as_ref().and(self.segments.back()).map(|segment| segment.number)
    }

    /// Takes note that the current segment has failed. Entries wait for the next.
    pub fn stop(&mut self) {
        self.current = None;
    }

    /// Whether the log has no current segment, or a full one. Only synced bytes count, or the log
    /// could go on writing the same records to one segment after another.
    pub fn must_roll(&self) -> bool {
        let is_full = |newest: &Segment| newest.synced >= self.segment_bytes;
        self.current.is_none() || self.segments.back().is_some_and(is_full)
    }

    /// Whether the newest segment has records, and if so whether any is still needed.
    pub fn are_newest_records_needed(&self) -> Option<bool> {
        let newest = self.segments.back().filter(|newest| newest.has_had_records)?;
        Some(!newest.needed.is_empty())
    }

    /// Makes the next append a synced one, unless that would sync no record and free no segment.
    pub fn request_sync(&mut self) {
        let Some(current) = &self.current else { return };
        let frees = self.floor() > current.sync_floor.max(self.segments[0].number);
        self.is_sync_due = frees || current.end > current.sync_end;
    }

    fn floor(&self) -> u64 {
        let oldest_needed = self.segments.iter().find(|segment| !segment.needed.is_empty());
        oldest_needed.or(self.segments.back()).map_or(0, |segment| segment.number)
    }

    /// The next append, if it is time for one.
    pub fn next_append(&mut self) -> Option<SegmentAppend> {
        let floor = self.floor();
        let (current, segment) = (self.current.as_mut()?, self.segments.back_mut()?);
        let (mut count, mut size) = (0, 0);
        for entry in self.entries.range(current.entries..) {
            (count, size) = (count + 1, size + entry.size());
            if size >= APPEND_BYTES {
                break;
            }
        }
        let is_syncing = current.under_way.iter().any(|append| append.synced_floor.is_some());
        let room = match size >= WORTHWHILE_BYTES {
            true => MOST_APPENDS,
            // A data node reads nothing while it syncs, so a small append would gain nothing by leaving.
            false if is_syncing => 1,
            false => MOST_SMALL_APPENDS,
        };
        let has_room = current.under_way.len() < room && current.end < MOST_FILE_BYTES;
        if !has_room || (count == 0 && !self.is_sync_due) {
            return None;
        }

        let taken = self.entries.range(current.entries..current.entries + count);
        let records: Vec<_> = (taken.clone().flat_map(|entry| &entry.record))
            .map(|(region, sequence, payload)| Record {
                region: *region,
                sequence: *sequence,
                payload,
            })
            .collect();
        let offsets = segment::Offsets { start: current.end, synced: segment.synced };
        let bytes = segment::encode((self.server, segment.number), offsets, &records, floor);
        segment.needed.extend(records.iter().map(|record| (record.region, record.sequence)));
        segment.has_had_records |= !records.is_empty();

        (current.end, current.entries) =
            (current.end + bytes.len() as u64, current.entries + count);
        let must_sync = std::mem::take(&mut self.is_sync_due)
            || taken.clone().any(|entry| entry.must_sync)
            || current.end - current.sync_end >= MOST_UNSYNCED_BYTES
            || (current.sync_end..=current.end).contains(&self.segment_bytes);
        if must_sync {
            (current.sync_end, current.sync_floor) = (current.end, floor);
        }
        let (end, synced_floor) = (current.end, must_sync.then_some(floor));
        current.under_way.push_back(SentAppend { end, entries: current.entries, synced_floor });
        let id = AppendId { segment: segment.number, end };
        Some(SegmentAppend { id, bytes, must_sync, records: records.len() })
    }

    /// Takes note that an append has succeeded, and so have all before it. Gives how many more
    /// entries are as durable as they asked to be.
    pub fn appended(&mut self, id: AppendId) -> usize {
        let mut newly_acknowledged = 0;
        while self.current() == Some(id.segment)
            && let (Some(current), Some(segment)) = (&mut self.current, self.segments.back_mut())
            && let Some(append) = current.under_way.pop_front_if(|append| append.end <= id.end)
        {
            newly_acknowledged += append.entries.saturating_sub(self.acknowledged);
            (self.acknowledged, segment.confirmed) =
                (self.acknowledged.max(append.entries), append.end);
            let Some(floor) = append.synced_floor else { continue };
            segment.synced = append.end;
            let synced = self.entries.drain(..append.entries).flat_map(|entry| entry.record);
            self.synced_records.extend(synced.map(|(region, sequence, _)| (region, sequence)));
            self.acknowledged -= append.entries;
            current.entries -= append.entries;
            current.under_way.iter_mut().for_each(|later| later.entries -= append.entries);
            while let Some(oldest) = self.segments.pop_front_if(|oldest| oldest.number < floor) {
                self.garbage.push(oldest.number);
            }
        }
        newly_acknowledged
    }

    /// The segments that can be deleted, each given once. Those that the `stored` watermark names
    /// must wait: a check of the running log cannot read the newest floor, and would report them lost.
    pub fn take_garbage(&mut self, stored: &Watermark) -> Vec<String> {
        let oldest_named = stored.files.keys().next();
        let free = self.garbage.extract_if(.., |number| Some(&*number) < oldest_named);
        free.map(|number| segment::name(self.server, number)).collect()
    }

    /// Takes note that a region no longer needs its records up to `sequence`.
    pub fn discard_up_to(&mut self, region: RegionId, sequence: u64) {
        for entry in &mut self.entries {
            entry.record.take_if(|it| it.0 == region && it.1 <= sequence);
        }
        let needed = self.segments.iter_mut().map(|segment| &mut segment.needed);
        for records in needed.chain([&mut self.synced_records]) {
            if records.get(&region).is_some_and(|last| *last <= sequence) {
                records.remove(&region);
            }
        }
    }

    fn live_segments(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        let floor = self.floor();
        self.segments.iter().filter(move |segment| segment.number >= floor)
    }

    /// What a successor must find in the log, as of now.
    pub fn watermark(&self) -> Watermark {
        let files = self.live_segments().map(|segment| (segment.number, segment.synced)).collect();
        Watermark { files, last_records: self.synced_records.clone(), ..Watermark::default() }
    }
}

impl LogContents for SegmentLog {
    fn regions(&self) -> BTreeSet<RegionId> {
        let sent = self.segments.iter().flat_map(|segment| segment.needed.keys().copied());
        sent.chain(self.entries.iter().flat_map(|it| &it.record).map(|it| it.0)).collect()
    }

    fn extent(&self, regions: &BTreeSet<RegionId>) -> LogExtent {
        let is_needed = |it: &&Segment| it.needed.keys().any(|region| regions.contains(region));
        let bounds = |it: &Segment| (it.number, Bounds::own(it.confirmed));
        let segments = self.segments.iter().filter(is_needed).map(bounds).collect();
        let parts = Parts::Segments { log: self.server, segments };
        LogExtent { parts, last_records: self.synced_records.clone() }
    }

    fn bytes(&self) -> u64 {
        let live = self.live_segments().filter(|segment| !segment.needed.is_empty());
        live.map(|segment| segment.confirmed).sum()
    }

    fn regions_to_flush(&self, bytes: u64) -> BTreeSet<RegionId> {
        regions_beyond(bytes, self.live_segments().rev().map(|it| (it.confirmed, &it.needed)))
    }
}
