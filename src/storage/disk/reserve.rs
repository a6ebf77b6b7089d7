//! Disk space set aside for getting out of a full disk: dropping a table takes a new catalog, and
//! a start after a crash must close the log.

use super::{Disk, layout};
use crate::model::{Error, Result};
use crate::runtime::random;

/// The reserve is given up one piece at a time. Flushes use up whatever room one write leaves, so
/// the next write needs a piece of its own.
const PIECES: u64 = 4;
const PIECE_BYTES: usize = 256 << 10;

fn pieces() -> impl Iterator<Item = String> {
    (1..=PIECES).map(|number| layout::numbered(layout::CATALOG_FOLDER, number, layout::RESERVE))
}

/// Creates the pieces that are missing, as far as there is room.
pub fn replenish(disk: &dyn Disk) {
    for name in pieces().filter(|name| disk.settings().keeps_reserve && disk.open(name).is_err()) {
        // Zeros would take no room on a file system that compresses.
        let mut bytes = vec![0; PIECE_BYTES];
        random::rng().fill(&mut bytes);
        if disk.create(&name, bytes).is_err() {
            break;
        }
    }
}

/// Runs a write, and repeats it with more of the reserve given up for as long as storage fails.
pub fn spending<T>(disk: &dyn Disk, mut write: impl FnMut() -> Result<T>) -> Result<T> {
    let mut pieces = pieces();
    loop {
        match write() {
            Err(Error::Storage(_)) if pieces.any(|name| disk.delete(&name).is_ok()) => {}
            result => return result,
        }
    }
}
