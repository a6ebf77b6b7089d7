//! Checks logs and changes nothing in them.

use std::collections::{BTreeMap, BTreeSet};

use super::{frame, object};
use crate::model::Result;
use crate::rpc::peer::ServerId;
use crate::storage::catalog::RegionId;
use crate::storage::disk::{Disk, DiskExt};
use crate::storage::layout;
use crate::storage::parallel::overlapped;

/// The numbers of each region's records.
pub type Sequences = BTreeMap<RegionId, BTreeSet<u64>>;

/// The size of each file of a standalone server's log, which must not be in use, or its fault.
pub fn check_files(disk: &dyn Disk, sequences: &mut Sequences) -> Result<Vec<Result<u64>>> {
    let names = disk.names(layout::LOG_FOLDER)?;
    let number = |name| Some((layout::number_of(name, layout::LOG_FILE)?, name));
    let files: BTreeMap<_, _> = names.iter().map(String::as_str).filter_map(number).collect();
    let check = |(number, name): (&u64, &&str)| {
        let (bytes, path) = (disk.read_all(name)?, disk.describe(name));
        let is_last = files.keys().next_back() == Some(number);
        if is_last && (bytes.len() as u64) < frame::START {
            return Ok(0);
        }
        let end = frame::parse(&bytes, *number, &path, |record| {
            sequences.entry(record.region).or_default().insert(record.sequence);
        })?;
        if is_last || end.is_closed {
            Ok(end.offset)
        } else {
            Err(frame::damaged_at(&path, end.offset))
        }
    };
    Ok(files.iter().map(check).collect())
}

/// The same of the objects of a cluster's logs, which may come and go meanwhile.
pub fn check_objects(disk: &dyn Disk) -> Result<Vec<Result<u64>>> {
    let names = disk.names(layout::LOGS_FOLDER)?;
    let place = |name| layout::log_of(name).zip(layout::number_of(name, layout::LOG_OBJECT));
    Ok(overlapped(disk, names.iter().map(String::as_str).filter_map(place), |(log, number)| {
        let name = object::name(log, number);
        let Some(bytes) = disk.read_if_present(&name)? else { return Ok(0) };
        object::parse(&bytes, (log, number), &disk.describe(&name), |_| {})?;
        Ok(bytes.len() as u64)
    }))
}

/// The name of an object that a recovery of this log would need, and not find.
pub fn missing_object(disk: &dyn Disk, log: ServerId) -> Result<Option<String>> {
    let names = disk.names(&layout::log_folder(log))?;
    let numbers: BTreeSet<_> =
        names.iter().filter_map(|name| layout::number_of(name, layout::LOG_OBJECT)).collect();
    for &newest in numbers.iter().rev() {
        let name = object::name(log, newest);
        // It has been trimmed, or is damaged and has been reported as that.
        let Some(bytes) = disk.read_if_present(&name)? else { break };
        let Ok(header) = object::parse(&bytes, (log, newest), &disk.describe(&name), |_| {}) else {
            break;
        };
        if let Some(header) = header {
            let missing = (header.floor..=header.confirmed).find(|it| !numbers.contains(it));
            return Ok(missing.map(|number| object::name(log, number)));
        }
    }
    Ok(None)
}
