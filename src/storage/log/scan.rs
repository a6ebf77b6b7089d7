//! Reads the files of a standalone server's log, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::audit::{Audit, Contents, Hole};
use super::frame::{self, End, Gap, Item};
use super::watermark::LocalWatermark;
use super::{LastRecords, LogExtent, Parts, Record};
use crate::model::Result;
use crate::model::ids::RegionId;
use crate::storage::disk::format::STAMP_LEN;
use crate::storage::disk::{Disk, DiskExt, layout};
use crate::storage::file::read_zero_filled;

pub fn file_name(number: u64) -> String {
    layout::numbered(layout::LOG_FOLDER, number, layout::LOG_FILE)
}

/// What is known of a log file that exists, or should.
#[derive(Default)]
pub struct FileState {
    /// The offset at which its records end, or should.
    pub end: u64,
    pub size: u64,
    /// Each region's last record in the file, until the region discards it. Any entry keeps the
    /// file from being deleted.
    pub needed: LastRecords,
}

/// The newest file, if it is undamaged. Its last frames may not have been synced.
pub struct Tail {
    pub number: u64,
    pub synced: u64,
    pub unsynced: Vec<u8>,
}

/// What a scan of all files has found in the log of a stopped server.
pub struct FileScan {
    pub files: BTreeMap<u64, FileState>,
    pub last_records: LastRecords,
    pub tail: Option<Tail>,
    /// The greatest number that a file has had.
    pub last_number: u64,
}

impl FileScan {
    /// `regions` are all that can have records in the log.
    pub fn run(
        disk: &dyn Disk,
        LocalWatermark { summary, position }: &LocalWatermark,
        regions: impl Iterator<Item = RegionId>,
    ) -> Result<Self> {
        let names = disk.names(layout::LOG_FOLDER)?;
        let mut numbers: BTreeSet<_> =
            names.iter().filter_map(|name| layout::number_of(name, layout::LOG_FILE)).collect();
        numbers.extend(summary.files.keys());
        numbers.extend((summary.next_part..=position.file).filter(|number| *number > 0));
        let newest = numbers.last().copied().unwrap_or(0);

        let mut audit = Audit::new(String::new(), summary.last_records.clone());
        let (mut files, mut tail, mut damaged) = (BTreeMap::new(), None, Vec::new());
        for number in numbers {
            let bytes = read_zero_filled(disk, &file_name(number))?;
            let covered = match summary.files.get(&number) {
                _ if number < summary.next_part => u64::MAX,
                listed => listed.copied().unwrap_or(0),
            };
            let mut synced = summary.files.get(&number).copied().unwrap_or(0);
            if number >= summary.next_part && number == position.file {
                synced = synced.max(position.end);
            }
            // A file is closed before the next is started, and gets its name only with its stamp.
            let must_be_closed = number >= summary.next_part
                && (number < newest
                    || (synced == 0 && bytes.as_ref().is_none_or(|it| it.len() < STAMP_LEN)));

            let (mut needed, holes) = (LastRecords::new(), audit.holes().count());
            let expected = Expected { synced, covered, must_be_closed };
            let file = LogFileName::standalone(number);
            let end = audit_file(disk, file, bytes.as_deref(), expected, &mut audit, |it, _| {
                needed.insert(it.region, it.sequence);
            })?;
            let size = bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
            files.insert(number, FileState { end: end.offset, size, needed });
            if audit.holes().count() > holes {
                damaged.push(number);
            } else if let Some(mut bytes) = bytes.filter(|_| number == newest) {
                bytes.resize(end.offset as usize, 0);
                let unsynced = bytes.split_off(end.synced as usize);
                tail = Some(Tail { number, synced: end.synced, unsynced });
            }
        }
        // Making the error raises the alert.
        audit.holes().for_each(|hole| drop(hole.error()));
        let last_records = audit.last_records(regions);
        for number in damaged {
            // A damaged file stays for as long as any region could need it, so that errors can name
            // it. A size of 0 keeps it from being reused.
            files.entry(number).and_modify(|it| (it.needed, it.size) = (last_records.clone(), 0));
        }
        let last_number = newest.max(summary.next_part.saturating_sub(1));
        Ok(Self { files, last_records, tail, last_number })
    }

    pub fn into_extent(self) -> LogExtent {
        let ends = self.files.into_iter().map(|(number, file)| (number, file.end));
        LogExtent { parts: Parts::Files(ends.collect()), last_records: self.last_records }
    }
}

/// Visits the records of a file up to `end`, all of which are synced and accounted for.
pub fn read_file(
    disk: &dyn Disk,
    number: u64,
    end: u64,
    audit: &mut Audit,
    visit: impl FnMut(Record<'_>, &str),
) -> Result<()> {
    let bytes = read_zero_filled(disk, &file_name(number))?;
    let bytes = bytes.as_ref().map(|bytes| &bytes[..bytes.len().min(end as usize)]);
    let expected = Expected { synced: end, covered: u64::MAX, must_be_closed: false };
    audit_file(disk, LogFileName::standalone(number), bytes, expected, audit, visit).map(drop)
}

/// How one file of frames is known to its log, to its checksums and to its root.
pub struct LogFileName {
    pub number: u64,
    pub id: u64,
    pub name: String,
}

impl LogFileName {
    fn standalone(number: u64) -> Self {
        Self { number, id: number, name: file_name(number) }
    }
}

/// What is known of a file from outside it.
pub struct Expected {
    /// Its synced records reach at least this far.
    pub synced: u64,
    /// The watermark accounts for its records up to here.
    pub covered: u64,
    pub must_be_closed: bool,
}

/// Visits the records of a file, and notes them and its holes in the audit. Gives where the records
/// end or, if that end is lost, the offset that they are known to have reached.
pub fn audit_file(
    disk: &dyn Disk,
    LogFileName { number, id, name }: LogFileName,
    bytes: Option<&[u8]>,
    Expected { synced, covered, must_be_closed }: Expected,
    audit: &mut Audit,
    mut visit: impl FnMut(Record<'_>, &str),
) -> Result<End> {
    let path = disk.describe(&name);
    let hole = |detail: String, reach: u64| {
        let contents = if reach <= covered { Contents::Covered } else { Contents::Unknown };
        Hole { part: number, name: name.clone(), path: path.clone(), detail, contents }
    };
    let size = bytes.map_or(0, <[u8]>::len) as u64;
    let describe = |at: u64, reach: u64| match bytes {
        None => "it is missing".to_owned(),
        Some(_) if size < reach => format!("it is cut short at byte {size}"),
        Some(_) if at == 0 => "its format stamp is unreadable".to_owned(),
        Some(_) => format!("the record at byte {at} was synced, but fails its checksum"),
    };
    let mut end = frame::parse(bytes.unwrap_or_default(), id, &path, synced, |item| match item {
        Item::Record(record) => {
            audit.note_record(record);
            visit(record, &path);
        }
        Item::Gap(Gap { bytes, records }) => {
            audit.note_hole(hole(describe(bytes.start, bytes.end), bytes.end));
            records.into_iter().for_each(|records| audit.list_contents(number, records));
        }
    })?;
    if !end.is_closed && (end.offset < synced || must_be_closed) {
        let reach = synced.max(end.offset + 1);
        audit.note_hole(hole(
            describe(end.offset, reach),
            if must_be_closed { u64::MAX } else { reach },
        ));
        end.offset = reach;
    }
    Ok(end)
}
