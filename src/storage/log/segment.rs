//! The bytes of a segment, which is one file of an appended log.
//!
//! A segment has the frames of a standalone server's log file. Each append ends with
//! a mark, which states the log's floor and pads the append to whole [chunks](CHUNK).

use std::collections::BTreeMap;
use std::io::ErrorKind;

use super::Record;
use super::audit::Audit;
use super::frame::{self, Place, Tag};
use super::scan::{Expected, LogFileName, audit_file};
use crate::model::Result;
use crate::model::ids::ServerId;
use crate::storage::disk::append::CHUNK;
use crate::storage::disk::{Disk, DiskExt, format, layout};

pub const HEAD_LEN: u64 = CHUNK as u64;

pub fn name(log: ServerId, number: u64) -> String {
    layout::numbered(&layout::log_folder(log), number, layout::LOG_SEGMENT)
}

/// The checksums cover the log and the number, so a segment under another's name fails them.
fn id(log: ServerId, number: u64) -> u64 {
    log ^ number
}

/// What a segment is created with: the format stamp and a mark.
pub fn head(log: ServerId, number: u64) -> Vec<u8> {
    let mut bytes = format::LOG.stamp();
    end_append(&mut bytes, Place { file: id(log, number), start: 0, synced: 0 }, 0);
    bytes
}

#[derive(Clone, Copy)]
pub struct Offsets {
    /// Where the append begins.
    pub start: u64,
    /// How much of the segment is known to be synced.
    pub synced: u64,
}

/// The bytes of one append.
pub fn encode(
    (log, number): (ServerId, u64),
    Offsets { start, synced }: Offsets,
    records: &[Record<'_>],
    floor: u64,
) -> Vec<u8> {
    let size: usize = records.iter().map(|it| frame::HEADER_LEN + 8 + it.payload.len()).sum();
    let (mut bytes, file) = (Vec::with_capacity(size + 2 * CHUNK), id(log, number));
    let place = Place { file, start, synced };
    records.iter().for_each(|record| frame::write(&mut bytes, place, Tag::Record, *record));
    end_append(&mut bytes, place, floor);
    bytes
}

fn end_append(bytes: &mut Vec<u8>, place: Place, floor: u64) {
    let unpadded = bytes.len() + frame::HEADER_LEN;
    let payload = &[0; CHUNK][..unpadded.next_multiple_of(CHUNK) - unpadded];
    frame::write(bytes, place, Tag::Synced, Record { region: 0, sequence: floor, payload });
}

/// What is known of a segment from outside it.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// Its records reach at least this far. It is 0 if nothing says that the segment must exist.
    pub end: u64,
    /// Whether the last records that are known of its log account for all that counts in it.
    pub is_covered: bool,
    /// Whether it may still be written to, so that it can be read only up to `end`.
    pub may_be_open: bool,
}

impl Bounds {
    /// The bounds of a segment of this server's own log.
    pub fn own(end: u64) -> Self {
        Self { end, is_covered: true, may_be_open: true }
    }
}

/// Visits the records of these segments.
pub fn read_all(
    disk: &dyn Disk,
    log: ServerId,
    segments: &BTreeMap<u64, Bounds>,
    audit: &mut Audit,
    mut visit: impl FnMut(Record<'_>, &str),
) -> Result<()> {
    let mut floor = 0;
    for (&number, &Bounds { end, is_covered, may_be_open }) in segments {
        let name = name(log, number);
        let read = match disk.appendable().filter(|_| may_be_open) {
            Some(appendable) => appendable.read_start(&name, end),
            None => disk.get(&name),
        };
        let bytes = match read {
            // Its writer has deleted it since the listing.
            Err(error) if error.kind() == ErrorKind::NotFound && end == 0 => continue,
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(read.map_err(|error| disk.failure(&name, &error))?),
        };
        let expected = Expected {
            synced: end,
            covered: if is_covered { u64::MAX } else { end },
            // A segment that is missing may have gone on past what is known.
            must_be_closed: bytes.is_none() && !is_covered,
        };
        let file = LogFileName { number, id: id(log, number), name };
        floor =
            floor.max(audit_file(disk, file, bytes.as_deref(), expected, audit, &mut visit)?.floor);
    }
    // The watermark may be older than the deletion of these.
    audit.ignore_trimmed(|number| number >= floor);
    Ok(())
}
