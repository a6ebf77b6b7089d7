//! Lets a region open again whose manifest is damaged, or whose log has lost records that it needs.

use super::{NewestManifest, StoredManifest};
use crate::model::ids::{RegionId, STANDALONE, ServerId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::storage::Engine;
use crate::storage::disk::document::{Committer, Series};
use crate::storage::disk::{Disk, format, layout};
use crate::storage::repair::keep_copy;

/// A repair can lose the race for a number, since the region's owner adds a manifest each time that
/// it tries to open the region.
const ATTEMPTS: usize = 8;

fn list(disk: &dyn Disk, region: RegionId) -> Result<(Series, Vec<String>)> {
    Series::list(disk, layout::region_folder(region), layout::MANIFEST, &format::MANIFEST)
}

/// Whether the region's newest manifest has a sound copy within it, so that a repair loses nothing.
pub fn is_salvageable(disk: &dyn Disk, region: RegionId) -> Result<bool> {
    let (series, _) = list(disk, region)?;
    series.newest().map_or(Ok(false), |newest| Ok(series.salvage(disk, newest)?.is_some()))
}

/// Has the region's owner replay what is left of its logs, and do without the rest.
pub fn accept_loss(engine: &Engine, region: RegionId) -> Result<()> {
    for _ in 0..ATTEMPTS {
        let NewestManifest { mut series, document, mut stored, .. } =
            NewestManifest::read(&*engine.disk, region)?;
        stored.accepts_loss = true;
        let writer = Committer { id: document.writer, lease: &engine.lease };
        if series.try_append(&*engine.disk, writer, &stored, &document.attached)?.is_some() {
            return Ok(());
        }
    }
    Err(Error::Busy(format!("the manifest of region {region} keeps changing")))
}

/// Puts a sound manifest after a damaged or missing one. A manifest holds its state twice, so the
/// new one is the damaged one's other copy if that is sound. Failing that it is an earlier manifest
/// or an empty one, and names the logs of dead servers that `find_logs` gives. The store files that
/// this leaves out are copied to the folder of damaged files.
pub fn rewrite(
    engine: &Engine,
    region: &RegionSpec,
    find_logs: impl FnOnce() -> Result<Vec<ServerId>>,
) -> Result<()> {
    let disk = &*engine.disk;
    let (mut series, present) = list(disk, region.id)?;
    let mut salvaged = None;
    for &number in series.numbers().iter().rev() {
        keep_copy(disk, &series.name(number))?;
        if let Some(document) = series.salvage(disk, number)? {
            salvaged = Some((document, Some(number) == series.newest()));
            break;
        }
    }
    let (mut stored, outcomes, mut writer, is_current) = match salvaged {
        Some((it, is_current)) => {
            (it.parse::<StoredManifest>()?, it.attached, it.writer, is_current)
        }
        None => Default::default(),
    };
    if !is_current {
        let is_left_out = |name: &&String| {
            layout::number_of(name, layout::STORE_FILE).is_some()
                && stored.files.values().flatten().all(|file| file.name != **name)
        };
        present.iter().filter(is_left_out).try_for_each(|name| keep_copy(disk, name))?;
        (stored.accepts_loss, stored.logs, writer) = (true, find_logs()?, region.epoch);
        stored.logs.extend((region.owner != STANDALONE).then_some(region.owner));
        stored.timestamp_floor = stored.timestamp_floor.max(engine.clock.now());
    }
    let writer = Committer { id: writer, lease: &engine.lease };
    let written = series.try_append(disk, writer, &stored, &outcomes)?;
    written.map(drop).ok_or_else(|| Error::Busy("the manifest is being repaired already".into()))
}
