//! The bytes of a log file, and how to tell a torn end from damage.
//!
//! Files are used again without being wiped, so each checksum covers the file's number and the
//! frame's offset. Each frame also says how much of the file was synced when it was written. A bad
//! frame is damage if a later one, or the watermark, says that it had been synced. Otherwise it is
//! where the log ends.

use std::ops::Range;

use super::LastRecords;
use crate::model::buffer::make_room;
use crate::model::ids::RegionId;
use crate::model::{Error, Result};
use crate::storage::disk::format::{self, STAMP_LEN};

/// The offset of the first frame, after the format stamp.
pub const START: u64 = STAMP_LEN as u64;
pub const HEADER_LEN: usize = 40;
const ALIGNMENT: usize = 8;

/// The tags are unlikely in other data, which makes a search for frames quick.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    Record = 0x4345_52A7,
    /// A mark without a record, which only says how much was synced. In a segment it also pads an
    /// append, and has the log's floor in the place of a sequence number.
    Synced = 0x4E59_53A7,
    /// A mark that ends the file.
    Closed = 0x444E_45A7,
}

#[derive(Clone, Copy, Default)]
pub struct Record<'a> {
    pub region: RegionId,
    /// The record's number among those of its region, which has no gaps.
    pub sequence: u64,
    pub payload: &'a [u8],
}

fn seed(file: u64, offset: u64) -> u32 {
    format::checksum(format::checksum(0, &file.to_le_bytes()), &offset.to_le_bytes())
}

/// Where in a log the bytes of a buffer belong.
#[derive(Clone, Copy)]
pub struct Place {
    /// What tells the file from all others in its checksums.
    pub file: u64,
    /// The offset of the buffer's first byte.
    pub start: u64,
    /// How much of the file is known to be synced.
    pub synced: u64,
}

/// Appends a frame to `tail`.
pub fn write(tail: &mut Vec<u8>, place: Place, tag: Tag, record: Record<'_>) {
    let start = tail.len();
    tail.extend((tag as u32).to_le_bytes());
    let len = u32::try_from(record.payload.len()).expect("a group is far smaller than 4 GiB");
    tail.extend(len.to_le_bytes());
    for number in [place.synced, record.region, record.sequence] {
        tail.extend(number.to_le_bytes());
    }
    tail.extend(format::checksum(0, record.payload).to_le_bytes());
    format::append_checksum(tail, start, seed(place.file, place.start + start as u64));
    make_room(tail, record.payload.len());
    tail.extend_from_slice(record.payload);
    tail.resize(tail.len().next_multiple_of(ALIGNMENT), 0);
}

struct Header {
    tag: Tag,
    len: usize,
    synced: u64,
    region: RegionId,
    sequence: u64,
    payload_checksum: u32,
}

fn header_at(bytes: &[u8], file: u64, offset: usize) -> Option<Header> {
    let header: &[u8; HEADER_LEN] = bytes.get(offset..)?.first_chunk()?;
    let narrow = |at: usize| u32::from_le_bytes(std::array::from_fn(|index| header[at + index]));
    let wide = |at: usize| u64::from(narrow(at)) | u64::from(narrow(at + 4)) << 32;
    let tag =
        [Tag::Record, Tag::Synced, Tag::Closed].into_iter().find(|it| *it as u32 == narrow(0))?;
    format::verified(header, seed(file, offset as u64))?;
    Some(Header {
        tag,
        len: narrow(4) as usize,
        synced: wide(8),
        region: wide(16),
        sequence: wide(24),
        payload_checksum: narrow(32),
    })
}

/// Where the good frames of a file end.
pub struct End {
    pub offset: u64,
    /// The greatest offset that a frame says was synced.
    pub synced: u64,
    /// The greatest floor that a mark states.
    pub floor: u64,
    pub is_closed: bool,
}

pub enum Item<'a> {
    Record(Record<'a>),
    Gap(Gap),
}

/// Damaged bytes among the frames that were synced.
pub struct Gap {
    pub bytes: Range<u64>,
    /// The records that those bytes held, if that is known.
    pub records: Option<LastRecords>,
}

/// Visits the records and gaps of the file that `file` stands for, in order. The watermark says that the file is
/// synced up to `known_synced`.
pub fn parse<'a>(
    bytes: &'a [u8],
    file: u64,
    path: &str,
    mut known_synced: u64,
    mut visit: impl FnMut(Item<'a>),
) -> Result<End> {
    let gap = |bytes: Range<usize>, records| {
        Item::Gap(Gap { bytes: bytes.start as u64..bytes.end as u64, records })
    };
    match bytes.get(..STAMP_LEN).map(|stamp| format::LOG.check(stamp, path)) {
        Some(Err(Error::Damaged { .. })) => visit(gap(0..STAMP_LEN, Some(LastRecords::new()))),
        checked => drop(checked.transpose()?),
    }
    let headers_from = |start| {
        let offsets = (start..bytes.len()).step_by(ALIGNMENT);
        offsets.filter_map(move |at| Some((at, header_at(bytes, file, at)?)))
    };
    let (mut at, mut synced, mut floor, mut has_looked_ahead) = (STAMP_LEN, START, 0, false);
    loop {
        let header = header_at(bytes, file, at);
        let end = header.as_ref().map(|header| at + HEADER_LEN + header.len);
        if let Some((header, end)) = header.as_ref().zip(end)
            && let Some(payload) = bytes.get(at + HEADER_LEN..end)
            && format::checksum(0, payload) == header.payload_checksum
        {
            synced = synced.max(header.synced);
            let Header { region, sequence, .. } = *header;
            match header.tag {
                Tag::Record => visit(Item::Record(Record { region, sequence, payload })),
                Tag::Synced => floor = floor.max(sequence),
                Tag::Closed => {
                    return Ok(End { offset: at as u64, synced, floor, is_closed: true });
                }
            }
            at = end.next_multiple_of(ALIGNMENT);
            continue;
        }
        if !std::mem::replace(&mut has_looked_ahead, true) {
            known_synced =
                headers_from(at).fold(known_synced, |most, (_, header)| most.max(header.synced));
        }
        let next = end.map(|end| end.next_multiple_of(ALIGNMENT));
        let next = next.or_else(|| Some(headers_from(at).next()?.0));
        let Some(next) = next.filter(|_| (at as u64) < known_synced) else {
            return Ok(End { offset: at as u64, synced, floor, is_closed: false });
        };
        let records = match header {
            Some(header) if header.tag != Tag::Record => Some(LastRecords::new()),
            Some(header) => Some([(header.region, header.sequence)].into()),
            // Only a mark is this short, and it holds no record.
            None => (next - at == HEADER_LEN).then(LastRecords::new),
        };
        visit(gap(at..next, records));
        at = next;
    }
}
