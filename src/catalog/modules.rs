//! The WebAssembly modules that tables have, kept where every node finds them.

use std::collections::HashSet;

use crate::model::Result;
use crate::storage::disk::format::{self, STAMP_LEN};
use crate::storage::disk::{Disk, DiskExt, layout};

fn name(id: u64) -> String {
    layout::numbered(layout::MODULES_FOLDER, id, layout::MODULE)
}

/// Stores a module. Its id is random, so an object that exists already is from an earlier attempt.
pub fn store(disk: &dyn Disk, id: u64, code: &[u8]) -> Result<()> {
    let mut bytes = [&format::MODULE.stamp(), code].concat();
    format::append_checksum(&mut bytes, STAMP_LEN, 0);
    disk.create_if_absent(&name(id), bytes).map(drop)
}

pub fn read(disk: &dyn Disk, id: u64) -> Result<Vec<u8>> {
    let (bytes, file) = (disk.read_all(&name(id))?, disk.describe(&name(id)));
    let (stamp, rest) = bytes.split_at(STAMP_LEN.min(bytes.len()));
    format::MODULE.check(stamp, &file)?;
    let code = format::verified(rest, 0);
    Ok(code.ok_or_else(|| format::damaged(&file, "its checksum does not match"))?.to_vec())
}

/// The names of the stored modules whose ids are not in `used`.
pub fn unused(disk: &dyn Disk, used: &HashSet<u64>) -> Result<Vec<String>> {
    let mut names = disk.names(layout::MODULES_FOLDER)?;
    names.retain(|name| {
        layout::number_of(name, layout::MODULE).is_some_and(|id| !used.contains(&id))
    });
    Ok(names)
}
