//! How a node of a cluster makes a region its own. `log/seal.rs` gives the whole picture of
//! fencing.
//!
//! Sealing a log stops its server's writes, but not its flushes and compactions. So the new owner
//! also adds the next manifest, before it replays any log or opens any file. The old owner's next
//! commit then finds its number taken.
//!
//! That manifest names the new owner's epoch, and a server never claims a region from a higher
//! epoch. It also names the sealed logs that still hold records, and then the new owner's own. So
//! if the new owner dies before it flushes, the next one replays all of them in order.

use super::NewestManifest;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::storage::Engine;
use crate::storage::disk::document::Committer;
use crate::storage::disk::layout;
use crate::storage::log::Seals;

/// The old owner may win the race for the next manifest's number, so a claim is repeated. Once its
/// log is sealed, though, it has only a few flushes and compactions left to commit.
const ATTEMPTS: usize = 8;
/// A claim leaves the deletion of earlier manifests to the next commit, unless there are more than
/// this many.
const MOST_MANIFESTS: usize = 4;

/// Gives a manifest that names this server's epoch, and its log after any others that are needed.
pub(super) fn claim(
    engine: &Engine,
    region: &RegionSpec,
    is_first_attempt: bool,
    seals: &Seals,
) -> Result<NewestManifest> {
    let disk = &*engine.disk;
    for _ in 0..ATTEMPTS {
        let mut found = match NewestManifest::read(disk, region.id) {
            Err(Error::Superseded(_)) => continue,
            found => found?,
        };
        let stored_epoch = found.document.writer;
        if stored_epoch > region.epoch {
            return Err(Error::Superseded(format!("region {} has a newer owner", region.id)));
        }
        // A new region needs no claim, since the master wrote its first manifest with this owner's
        // epoch. But an earlier attempt to open it may have left a commit under way, which only a
        // claim can fence off.
        let is_new = found.series.newest() == Some(1) && found.present.len() == 1;
        if is_first_attempt && is_new && stored_epoch == region.epoch {
            return Ok(found);
        }

        let mut logs = Vec::new();
        for &log in found.stored.logs.iter().filter(|log| **log != engine.server) {
            engine.lease.note_predecessor(log);
            match seals.seal(engine, log) {
                // Nothing is left of the log, and a repair has accepted that.
                Err(Error::Damaged { .. }) if found.stored.accepts_loss => {}
                sealed => logs.extend((!sealed?.is_empty()).then_some(log)),
            }
        }
        logs.push(engine.server);
        found.stored.logs = logs;
        let writer = Committer { id: region.epoch, lease: &engine.lease };
        match found.series.try_append(disk, writer, &found.stored, &found.document.attached) {
            Ok(None) | Err(Error::Superseded(_)) => continue,
            appended => appended?,
        };
        if found.series.count() > MOST_MANIFESTS && !engine.lease.may_overlap() {
            found.series.prune(disk);
        }
        return Ok(found);
    }
    let folder = disk.describe(&layout::region_folder(region.id));
    Err(Error::Busy(format!("another server keeps writing to {folder}")))
}
