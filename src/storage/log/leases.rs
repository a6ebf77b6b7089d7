//! Finds the segments of another server's appended log, and takes the open ones from their writer.
//!
//! A seal keeps the writer from using any new segment. It can still append to those that it has
//! open, until their leases are recovered. So a log is fenced only once all its segments are closed.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Duration;

use super::segment::{self, Bounds};
use super::watermark::Watermark;
use crate::model::ids::ServerId;
use crate::model::{Error, Result};
use crate::runtime::threads::sleep;
use crate::storage::disk::append::Appendable;
use crate::storage::disk::{Disk, DiskExt, layout};

const POLL_PERIOD: Duration = Duration::from_millis(50);
/// A recovery begins with a data node's next heartbeat, in up to 3 s, and Hadoop 2 starts over
/// whenever it is asked again. So only the server that has made the seal asks at once. Any other
/// asks after this many polls, in case that server has died, and gives up after twice as many.
const POLLS_TO_A_REQUEST: u32 = 80;

/// The segments that a log has, and those that its watermark says it must have, but for those that
/// the watermark no longer needs. It is empty for a log of objects.
pub fn segments(
    disk: &dyn Disk,
    log: ServerId,
    Watermark { files, .. }: &Watermark,
) -> Result<BTreeMap<u64, Bounds>> {
    if disk.appendable().is_none() && files.is_empty() {
        return Ok(BTreeMap::new());
    }
    let names = disk.names(&layout::log_folder(log))?;
    let present = names.iter().filter_map(|name| layout::number_of(name, layout::LOG_SEGMENT));
    let (oldest, newest) = (files.keys().next(), files.keys().next_back());
    let bounds = |number| {
        let (end, is_covered) = (files.get(&number).copied().unwrap_or(0), Some(&number) < newest);
        (number, Bounds { end, is_covered, may_be_open: false })
    };
    Ok(present.filter(|it| Some(it) >= oldest).chain(files.keys().copied()).map(bounds).collect())
}

/// A segment that is missing counts as closed, and reading says whether it is needed.
pub fn is_closed(disk: &dyn Disk, name: &str, answer: io::Result<bool>) -> Result<bool> {
    match answer {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        answer => answer.map_err(|error| disk.failure(name, &error)),
    }
}

/// Returns once these segments of a sealed log are closed. It never goes on without that, since
/// their writer could then acknowledge writes that nobody replays.
pub fn recover(
    disk: &dyn Disk,
    log: ServerId,
    segments: &BTreeMap<u64, Bounds>,
    has_made_seal: bool,
) -> Result<()> {
    let Some(appendable) = disk.appendable() else { return Ok(()) };
    let mut open: Vec<_> = segments.keys().map(|number| segment::name(log, *number)).collect();
    for poll in 0..2 * POLLS_TO_A_REQUEST {
        let must_request = poll == POLLS_TO_A_REQUEST || (poll == 0 && has_made_seal);
        let ask = if must_request { Appendable::recover_lease } else { Appendable::is_closed };
        for name in std::mem::take(&mut open) {
            if !is_closed(disk, &name, ask(&*appendable, &name))? {
                open.push(name);
            }
        }
        if open.is_empty() {
            return Ok(());
        }
        sleep(POLL_PERIOD);
    }
    Err(Error::Busy(format!("the lease of {} is still being recovered", disk.describe(&open[0]))))
}

/// Limits the segments of a log that is not sealed to what can be read without stopping its writer.
pub fn limit_to_readable(
    disk: &dyn Disk,
    log: ServerId,
    segments: &mut BTreeMap<u64, Bounds>,
) -> Result<()> {
    let Some(appendable) = disk.appendable() else { return Ok(()) };
    for (&number, bounds) in &mut *segments {
        let name = segment::name(log, number);
        bounds.may_be_open = !is_closed(disk, &name, appendable.is_closed(&name))?;
        if bounds.may_be_open && !bounds.is_covered {
            // Records in later segments would seem to follow a gap.
            segments.split_off(&(number + 1));
            break;
        }
    }
    Ok(())
}
