//! The bytes of one object of a cluster's log. An object is there whole or not at all, so any bad
//! checksum is damage.

use super::audit::{Audit, Contents, Hole};
use super::{LastRecords, Record};
use crate::model::ids::ServerId;
use crate::model::{Error, Result, varint};
use crate::storage::disk::format::{self, STAMP_LEN};
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, layout};

/// About how many bytes recovery fetches at once, going by the sizes of the objects that it has
/// seen.
const READ_AHEAD: usize = 32 << 20;

/// What the log's writer knew when it made an object.
#[derive(Default)]
pub struct Header {
    /// Every object up to this one was durable.
    pub confirmed: u64,
    /// No object below this one held a record that was still needed.
    pub floor: u64,
    /// What the object before this one holds, in case that is lost. Version 1 does not say.
    pub previous: Option<LastRecords>,
}

/// The size of a seal. Any other object is larger.
pub const SEAL_LEN: usize = STAMP_LEN + 4;

pub fn name(log: ServerId, number: u64) -> String {
    layout::numbered(&layout::log_folder(log), number, layout::LOG_OBJECT)
}

/// The checksum covers the log and the number, so an object under another's name fails it.
fn seed(log: ServerId, number: u64) -> u32 {
    format::checksum(format::checksum(0, &log.to_le_bytes()), &number.to_le_bytes())
}

/// The bytes of an object. Without a header and records, it is a seal.
pub fn encode(
    log: ServerId,
    number: u64,
    header: Option<Header>,
    records: &[Record<'_>],
) -> Vec<u8> {
    let mut bytes = format::LOG_OBJECT.stamp();
    bytes.reserve(32 + records.iter().map(|it| 32 + it.payload.len()).sum::<usize>());
    if let Some(Header { confirmed, floor, previous }) = header {
        let previous = previous.unwrap_or_default();
        let listed = previous.iter().flat_map(|(region, sequence)| [*region, *sequence]);
        for number in [confirmed, floor, previous.len() as u64].into_iter().chain(listed) {
            varint::put(&mut bytes, number);
        }
    }
    for record in records {
        varint::put(&mut bytes, record.region);
        varint::put(&mut bytes, record.sequence);
        varint::put_bytes(&mut bytes, record.payload);
    }
    format::append_checksum(&mut bytes, STAMP_LEN, seed(log, number));
    bytes
}

/// Gives the header and the records of an object, unless it is a seal.
pub fn parse<'a>(
    bytes: &'a [u8],
    (log, number): (ServerId, u64),
    path: &str,
) -> Result<Option<(Header, Vec<Record<'a>>)>> {
    let (stamp, rest) = bytes.split_at(STAMP_LEN.min(bytes.len()));
    let version = format::LOG_OBJECT.check(stamp, path)?;
    let parse = |mut body: &'a [u8]| {
        if body.is_empty() {
            return Some(None);
        }
        let pair = |body: &mut &[u8]| Some((varint::take(body)?, varint::take(body)?));
        let ((confirmed, floor), mut previous, mut records) = (pair(&mut body)?, None, Vec::new());
        if version > 1 {
            let count = varint::take(&mut body)?;
            previous = Some((0..count).map(|_| pair(&mut body)).collect::<Option<_>>()?);
        }
        while !body.is_empty() {
            let (region, sequence) = pair(&mut body)?;
            records.push(Record { region, sequence, payload: varint::take_bytes(&mut body)? });
        }
        Some(Some((Header { confirmed, floor, previous }, records)))
    };
    let parsed = format::verified(rest, seed(log, number)).and_then(parse);
    parsed.ok_or_else(|| format::damaged(path, "its checksum does not match"))
}

/// Visits the records of these objects. The watermark accounts for those up to `covered`.
pub fn read_all(
    disk: &dyn Disk,
    log: ServerId,
    mut numbers: &[u64],
    covered: u64,
    audit: &mut Audit,
    mut visit: impl FnMut(Record<'_>, &str),
) -> Result<()> {
    let mut batch_size = 8;
    while let Some(batch @ [_, ..]) = numbers.split_off(..batch_size.min(numbers.len())) {
        let fetched = overlapped(disk, batch, |number| disk.read_if_present(&name(log, *number)));
        let mut largest = 1;
        for (&number, bytes) in batch.iter().zip(fetched) {
            let (bytes, path) = (bytes?, disk.describe(&name(log, number)));
            largest = largest.max(bytes.as_ref().map_or(0, Vec::len));
            let detail = match bytes.as_ref().map(|bytes| parse(bytes, (log, number), &path)) {
                Some(Ok(Some((header, records)))) => {
                    header.previous.into_iter().for_each(|it| audit.list_contents(number - 1, it));
                    for record in records {
                        audit.note_record(record);
                        visit(record, &path);
                    }
                    continue;
                }
                Some(Ok(None)) => "a seal is in its place".into(),
                Some(Err(Error::Damaged { detail, .. })) => detail,
                Some(Err(error)) => return Err(error),
                None => "it is missing".into(),
            };
            let contents = if number <= covered { Contents::Covered } else { Contents::Unknown };
            audit.note_hole(Hole { part: number, name: name(log, number), path, detail, contents });
        }
        batch_size = (READ_AHEAD / largest).clamp(2, 32);
    }
    Ok(())
}
