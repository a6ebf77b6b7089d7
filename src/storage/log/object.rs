//! The bytes of one object of a cluster's log. An object is there whole or not at all, so any bad
//! checksum is damage.

use super::Record;
use crate::model::{Result, varint};
use crate::rpc::peer::ServerId;
use crate::storage::disk::{Disk, DiskExt};
use crate::storage::format::{self, STAMP_LEN};
use crate::storage::layout;
use crate::storage::parallel::overlapped;

/// Bytes that recovery fetches ahead, going by the objects that it has seen.
const READ_AHEAD: usize = 32 << 20;

/// What its writer knew when it made an object.
#[derive(Clone, Copy)]
pub struct Header {
    /// Every object up to this one was durable.
    pub confirmed: u64,
    /// No object below this one held a record that was still needed.
    pub floor: u64,
}

pub fn name(log: ServerId, number: u64) -> String {
    layout::numbered(&layout::log_folder(log), number, layout::LOG_OBJECT)
}

/// So that an object in another's place fails its checksum.
fn seed(log: ServerId, number: u64) -> u32 {
    format::checksum(format::checksum(0, &log.to_le_bytes()), &number.to_le_bytes())
}

/// With no header, a seal.
pub fn encode(
    log: ServerId,
    number: u64,
    header: Option<Header>,
    records: &[Record<'_>],
) -> Vec<u8> {
    let mut bytes = format::LOG_OBJECT.stamp();
    bytes.reserve(32 + records.iter().map(|it| 32 + it.payload.len()).sum::<usize>());
    for number in header.iter().flat_map(|header| [header.confirmed, header.floor]) {
        varint::put(&mut bytes, number);
    }
    for record in records {
        varint::put(&mut bytes, record.region);
        varint::put(&mut bytes, record.sequence);
        varint::put_bytes(&mut bytes, record.payload);
    }
    format::append_checksum(&mut bytes, STAMP_LEN, seed(log, number));
    bytes
}

/// Visits the records of an object, and gives its header unless it is a seal.
pub fn parse<'a>(
    bytes: &'a [u8],
    (log, number): (ServerId, u64),
    path: &str,
    mut visit: impl FnMut(Record<'a>),
) -> Result<Option<Header>> {
    let (stamp, rest) = bytes.split_at(STAMP_LEN.min(bytes.len()));
    format::LOG_OBJECT.check(stamp, path)?;
    let mut parse = |mut body: &'a [u8]| {
        if body.is_empty() {
            return Some(None);
        }
        let header =
            Header { confirmed: varint::take(&mut body)?, floor: varint::take(&mut body)? };
        while !body.is_empty() {
            let (region, sequence) = (varint::take(&mut body)?, varint::take(&mut body)?);
            visit(Record { region, sequence, payload: varint::take_bytes(&mut body)? });
        }
        Some(Some(header))
    };
    let parsed = format::verified(rest, seed(log, number)).and_then(&mut parse);
    parsed.ok_or_else(|| format::damaged(path, "its checksum does not match"))
}

pub fn read_all(
    disk: &dyn Disk,
    log: ServerId,
    mut numbers: &[u64],
    mut visit: impl FnMut(Record<'_>, &str),
) -> Result<()> {
    let mut width = 8;
    while let Some(wave @ [_, ..]) = numbers.split_off(..width.min(numbers.len())) {
        let fetched = overlapped(disk, wave, |number| disk.read_all(&name(log, *number)));
        let mut largest = 1;
        for (&number, bytes) in wave.iter().zip(fetched) {
            let (bytes, path) = (bytes?, disk.describe(&name(log, number)));
            largest = largest.max(bytes.len());
            parse(&bytes, (log, number), &path, |record| visit(record, &path))?
                .ok_or_else(|| format::damaged(&path, "a seal is in its place"))?;
        }
        width = (READ_AHEAD / largest).clamp(2, 32);
    }
    Ok(())
}
