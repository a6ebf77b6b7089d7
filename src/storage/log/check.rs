//! Finds the damage in the logs of a root, whose servers may be running. It changes nothing.

use std::collections::HashMap;

use super::audit::{Audit, Hole};
use super::scan::FileScan;
use super::watermark::LocalWatermark;
use super::{LogExtent, Parts, folder, seal};
use crate::model::Result;
use crate::model::ids::{RegionId, STANDALONE, ServerId};
use crate::storage::disk::Disk;
use crate::storage::manifest::Listing;

/// Reads each log once, when a region first needs it.
pub struct LogCheck<'a> {
    disk: &'a dyn Disk,
    log_disk: &'a dyn Disk,
    /// The logs that have been read. `None` stands for one of which nothing is left.
    audits: HashMap<ServerId, Option<Audit>>,
}

impl<'a> LogCheck<'a> {
    /// Reads the standalone server's log. If that server `is_running`, it reads only as far as the
    /// last watermark. `regions` are those of every table.
    pub fn new(
        [disk, log_disk]: [&'a dyn Disk; 2],
        regions: &[RegionId],
        is_running: bool,
    ) -> Result<Self> {
        let audit = audit(log_disk, || {
            let watermark = LocalWatermark::load(disk)?;
            if !is_running {
                let regions = regions.iter().copied();
                return Ok(Some(FileScan::run(log_disk, &watermark, regions)?.into_extent()));
            }
            let (parts, last_records) =
                (Parts::Files(watermark.summary.files), watermark.summary.last_records);
            Ok(Some(LogExtent { parts, last_records }))
        })?;
        Ok(Self { disk, log_disk, audits: [(STANDALONE, audit)].into() })
    }

    /// Reads a log, unless it has already. `None` if nothing is left of the log.
    pub fn audit(&mut self, log: ServerId) -> Result<Option<&Audit>> {
        if !self.audits.contains_key(&log) {
            let audit = audit(self.log_disk, || seal::unsealed(self.disk, self.log_disk, log))?;
            self.audits.insert(log, audit);
        }
        Ok(self.audits[&log].as_ref())
    }

    /// The holes in the logs that have been read, each with its log.
    pub fn holes(&self) -> impl Iterator<Item = (ServerId, &Hole)> {
        let audits = self.audits.iter().filter_map(|(log, audit)| Some((*log, audit.as_ref()?)));
        audits.flat_map(|(log, audit)| audit.holes().map(move |hole| (log, hole)))
    }

    /// The holes that a region needs, each with its log. The region's manifest must have been read
    /// after this check was made, since a running server deletes what a later manifest has flushed.
    pub fn losses(&mut self, region: RegionId, listing: &Listing) -> Result<Vec<(ServerId, Hole)>> {
        if !listing.logs().iter().all(|log| self.audits.contains_key(log)) {
            listing.logs().iter().try_for_each(|log| self.audit(*log).map(drop))?;
            return self.losses(region, &Listing::read(self.disk, region)?);
        }
        let (mut losses, mut flushed) = (Vec::new(), listing.sequence());
        for &log in [STANDALONE].iter().chain(listing.logs()) {
            let Some(audit) = &self.audits[&log] else {
                let detail = "it is missing, unless the cluster has another log_root".into();
                losses.push((log, Hole::of_folder(self.log_disk.describe(&folder(log)), detail)));
                continue;
            };
            losses.extend(audit.losses(region, flushed).into_iter().map(|hole| (log, hole)));
            flushed = flushed.max(audit.last_read(region));
        }
        Ok(losses)
    }
}

/// Reads a log, whose server may delete parts meanwhile. So if there are holes, it asks for the
/// extent again, and ignores those that are no longer in it.
fn audit(disk: &dyn Disk, extent: impl Fn() -> Result<Option<LogExtent>>) -> Result<Option<Audit>> {
    let Some(before) = extent()? else { return Ok(None) };
    let mut audit = before.read(disk, |_, _| {})?;
    if audit.holes().next().is_some() {
        let Some(after) = extent()? else { return Ok(None) };
        audit.ignore_trimmed(|part| after.contains(part));
    }
    Ok(Some(audit))
}
