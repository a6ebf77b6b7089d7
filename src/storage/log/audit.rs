//! Works out which regions need the parts of a log that could not be read.
//!
//! A region needs a hole if a record beyond its last flush is absent although a later record, or
//! the watermark, proves that it existed. If nothing says what a hole held, then every region
//! without a record after the hole may need it.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{LastRecords, Record, UNKNOWN};
use crate::model::Error;
use crate::model::ids::RegionId;
use crate::storage::disk::format;

/// A stretch of a log that is missing or damaged.
#[derive(Clone)]
pub struct Hole {
    /// The number of its file or object.
    pub(super) part: u64,
    /// The name of that part below the root. Empty if the hole is not in any one part.
    pub name: String,
    /// The path as an operator would look for it.
    pub path: String,
    pub detail: String,
    pub(super) contents: Contents,
}

/// What is known of the records that a hole held.
#[derive(Clone, PartialEq)]
pub(super) enum Contents {
    /// Only these regions had records in the hole, up to these sequence numbers.
    Listed(LastRecords),
    /// The hole held no record that is later than the watermark says.
    Covered,
    Unknown,
}

impl Hole {
    /// The error that names this hole. Making it also raises the alert for damage.
    pub fn error(&self) -> Error {
        format::damaged(&self.path, &self.detail)
    }
}

/// Records of one region that were read, and have consecutive sequence numbers.
struct RecordRange {
    sequences: RangeInclusive<u64>,
    /// How many holes come before its first record, and before its last.
    holes_before: (usize, usize),
}

/// What was read of a log, and what could not be.
pub struct Audit {
    /// The path of the log's folder.
    folder: String,
    /// The last record that each region is known to have had.
    last_records: LastRecords,
    holes: Vec<Hole>,
    ranges: HashMap<RegionId, Vec<RecordRange>>,
}

impl Audit {
    pub(super) fn new(folder: String, last_records: LastRecords) -> Self {
        Self { folder, last_records, holes: Vec::new(), ranges: HashMap::new() }
    }

    pub(super) fn note_record(&mut self, Record { region, sequence, .. }: Record<'_>) {
        let (ranges, holes) = (self.ranges.entry(region).or_default(), self.holes.len());
        match ranges.last_mut().filter(|it| it.sequences.end().checked_add(1) == Some(sequence)) {
            Some(range) => {
                range.sequences = *range.sequences.start()..=sequence;
                range.holes_before.1 = holes;
            }
            None => ranges
                .push(RecordRange { sequences: sequence..=sequence, holes_before: (holes, holes) }),
        }
    }

    pub(super) fn note_hole(&mut self, hole: Hole) {
        self.holes.push(hole);
    }

    /// Takes note of what this part held, if it is the latest hole.
    pub(super) fn list_contents(&mut self, part: u64, records: LastRecords) {
        let Some(hole) = self.holes.last_mut().filter(|hole| hole.part == part) else { return };
        for (&region, &sequence) in &records {
            let last = self.last_records.entry(region).or_default();
            *last = sequence.max(*last);
        }
        hole.contents = Contents::Listed(records);
    }

    /// Forgets the holes that a running server made by deleting parts while they were read.
    pub(super) fn ignore_trimmed(&mut self, is_still_needed: impl Fn(u64) -> bool) {
        for hole in self.holes.iter_mut().filter(|hole| !is_still_needed(hole.part)) {
            (hole.name, hole.contents) = (String::new(), Contents::Listed(LastRecords::new()));
        }
    }

    /// All damage, whether or not a region needs what it held.
    pub fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.holes.iter().filter(|hole| !hole.name.is_empty())
    }

    /// The last record of the region that was read, or 0.
    pub fn last_read(&self, region: RegionId) -> u64 {
        let ranges = self.ranges.get(&region).into_iter().flatten();
        ranges.map(|range| *range.sequences.end()).max().unwrap_or(0)
    }

    /// Whether the log has, or should have, any record of the region.
    pub fn concerns(&self, region: RegionId) -> bool {
        self.ranges.contains_key(&region) || self.last_records.contains_key(&region)
    }

    /// The last record of each region that was read or is known to have existed. It is `UNKNOWN`
    /// for those of these regions that may have had records in a hole.
    pub(super) fn last_records(&self, regions: impl Iterator<Item = RegionId>) -> LastRecords {
        let mut last_records = self.last_records.clone();
        if self.holes.is_empty() {
            // The lost part has been put back.
            last_records.retain(|_, last| *last != UNKNOWN);
        }
        for &region in self.ranges.keys() {
            let last = last_records.entry(region).or_default();
            *last = self.last_read(region).max(*last);
        }
        if let Some(unknown) = self.holes.iter().rposition(|it| it.contents == Contents::Unknown) {
            let has_later_record = |region: &RegionId| {
                let latest = self.ranges.get(region).and_then(|ranges| ranges.last());
                latest.is_some_and(|range| range.holes_before.1 > unknown)
            };
            last_records.extend(regions.filter(|it| !has_later_record(it)).map(|it| (it, UNKNOWN)));
        }
        last_records
    }

    /// The holes that a region needs, or may need, if it has its records up to `flushed` elsewhere.
    pub fn losses(&self, region: RegionId, flushed: u64) -> Vec<Hole> {
        let (mut losses, mut next, mut passed) = (Vec::new(), flushed + 1, 0);
        for range in self.ranges.get(&region).into_iter().flatten() {
            if *range.sequences.start() > next {
                let between = &self.holes[passed..range.holes_before.0];
                losses.extend(self.candidates(between, region, next));
            }
            (next, passed) = (next.max(range.sequences.end() + 1), range.holes_before.1);
        }
        let later = &self.holes[passed..];
        if self.last_records.get(&region).is_some_and(|last| *last >= next) {
            losses.extend(self.candidates(later, region, next));
        } else {
            losses.extend(later.iter().filter(|it| it.contents == Contents::Unknown).cloned());
        }
        losses
    }

    /// The holes among these that can have held the region's records from `missing` on. If none
    /// can, it gives one that stands for the whole log.
    fn candidates(&self, holes: &[Hole], region: RegionId, missing: u64) -> Vec<Hole> {
        let can_have_held = |hole: &&Hole| match &hole.contents {
            Contents::Listed(records) => records.get(&region).is_some_and(|last| *last >= missing),
            Contents::Covered | Contents::Unknown => true,
        };
        let candidates: Vec<_> = holes.iter().filter(can_have_held).cloned().collect();
        if !candidates.is_empty() {
            return candidates;
        }
        let detail = format!("record {missing} of region {region} is missing");
        vec![Hole::of_folder(self.folder.clone(), detail)]
    }
}

impl Hole {
    /// A hole for a loss that cannot be traced to one part.
    pub(super) fn of_folder(path: String, detail: String) -> Self {
        Self { part: 0, name: String::new(), path, detail, contents: Contents::Unknown }
    }
}
