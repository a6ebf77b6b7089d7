//! The catalog in storage: a series of numbered objects, of which the highest is the current
//! version.
//!
//! An object is either a *checkpoint*, which holds the whole catalog, or a *delta* from the version
//! before. A version is read by going back to a checkpoint and applying the deltas after it. A
//! server that has an earlier version by the same master reads only the deltas since. A commit
//! writes a checkpoint when the deltas would cost more to read than one, and then deletes all
//! earlier objects.
//!
//! # Invariants
//!
//! - Each object is created with put-if-absent. A new master *claims* the catalog by adding the
//!   next one, which makes the old master's next commit fail.
//! - A master's first object is a checkpoint, and so is its next after a commit that failed. So a
//!   delta is never applied to a version that its writer did not know.
//! - A checkpoint and its deltas therefore have one writer. Readers check that, since a fenced
//!   master can still create an object under a number that a deletion has freed.
//! - A catalog that is older than one which servers have obeyed is damage, and so is a root that
//!   has regions and no catalog. Going by either would delete live data as garbage.

use std::sync::Arc;

use super::Catalog;
use super::delta::{Delta, weight_of};
use crate::model::ids::ServerId;
use crate::model::version::Versions;
use crate::model::{Error, Result};
use crate::runtime::lease::Lease;
use crate::runtime::time::Instant;
use crate::storage::Engine;
use crate::storage::disk::document::{Committer, Document, Series};
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, format, layout};
use crate::storage::log::watermark;

/// The attachment that marks an object as a delta. A checkpoint has none.
const DELTA: &[u8] = b"delta";
const MOST_DELTAS: usize = 128;

/// Writes the versions of the catalog, for the master that has claimed it.
pub struct History {
    series: Series,
    master: ServerId,
    lease: Arc<Lease>,
    /// When the lease of an earlier master will have ended. Until then it could commit under a number
    /// that a deletion has freed.
    may_prune_at: Instant,
    /// The weight of the deltas since the last checkpoint. `None` if the next must be a checkpoint.
    weight: Option<usize>,
}

pub(super) fn series(names: &[String]) -> Series {
    Series::among(names, layout::CATALOG_FOLDER.into(), layout::CATALOG, &format::CATALOG)
}

/// Reads a version by going back to a checkpoint, or to the version that is `known` already. Every
/// object must be by `master`, or by one master if that is not given.
pub(super) fn read_version(
    disk: &dyn Disk,
    version: u64,
    mut master: Option<ServerId>,
    known: Option<&Catalog>,
    read: impl Fn(u64) -> Result<Document> + Sync,
) -> Result<Catalog> {
    let (series, mut deltas, mut next) = (series(&[]), Vec::<Delta>::new(), version);
    let known = known.filter(|it| Some(it.master) == master && it.version <= version);
    let stop = known.map_or(0, |it| it.version);
    let mut catalog = 'base: loop {
        if next == stop {
            let lost = || format::damaged(&disk.describe(&series.name(1)), "it is no checkpoint");
            break known.cloned().ok_or_else(lost)?;
        }
        // Where calls overlap, ever more objects are read ahead, some of them perhaps for nothing.
        let width = if disk.settings().calls_at_once > 1 { 1 + 4 * deltas.len() } else { 1 };
        for document in overlapped(disk, (stop + 1..=next).rev().take(width), &read) {
            let document = document?;
            if *master.get_or_insert(document.writer) != document.writer {
                return Err(Error::Superseded("the catalog has changed hands".into()));
            }
            if document.attached != DELTA {
                break 'base document.parse::<Catalog>()?;
            }
            deltas.push(document.parse()?);
            next -= 1;
        }
    };
    deltas.into_iter().rev().for_each(|delta| delta.apply(&mut catalog));
    Ok(Catalog { version, master: master.unwrap_or_default(), ..catalog })
}

impl Catalog {
    /// Reads the version that a master has announced, starting from this one if it can.
    pub fn follow(&self, disk: &dyn Disk, master: ServerId, version: u64) -> Result<Self> {
        read_version(disk, version, Some(master), Some(self), |it| series(&[]).read(disk, it))
    }

    /// The newest version in storage, or an empty catalog in a root that holds no data.
    pub fn read(disk: &dyn Disk) -> Result<Self> {
        History::read(disk).map(|(catalog, _)| catalog)
    }
}

impl History {
    fn read(disk: &dyn Disk) -> Result<(Catalog, Series)> {
        // This is read before the listing, so a running master can only have made the listing
        // newer.
        let obeyed = watermark::newest_catalog(disk)?;
        let (series, names) =
            Series::list(disk, layout::CATALOG_FOLDER.into(), layout::CATALOG, &format::CATALOG)?;
        if series.newest().unwrap_or(0) < obeyed {
            // One listing can miss an object that is being replaced.
            return Err(match self::series(&disk.names(layout::CATALOG_FOLDER)?).newest() {
                Some(newest) if newest >= obeyed => Error::Superseded("the catalog changed".into()),
                _ => format::damaged(&disk.describe(&series.name(obeyed)), "it is missing"),
            });
        } else if let Some(newest) = series.newest() {
            let catalog = read_version(disk, newest, None, None, |it| series.read(disk, it))?;
            return Ok((catalog, series));
        }
        if names.iter().any(|name| name == layout::RESTORE_MARK) {
            let root = disk.describe("");
            return Err(Error::Invalid(format!(
                "the restore to {root} has not finished; run minke restore again"
            )));
        }
        // With an empty catalog, every region here would be taken for garbage.
        let regions = disk.names(layout::REGIONS_FOLDER)?;
        if regions.iter().any(|name| layout::region_of(name).is_some()) {
            let folder = disk.describe(layout::CATALOG_FOLDER);
            return Err(format::damaged(&folder, "it holds no catalog, although regions exist"));
        }
        Ok((Catalog::default(), series))
    }

    /// Reads the catalog and, if others can write to the root, adds a version that fences them.
    /// The lease is checked between the two, so a master that was paused fences no successor.
    pub fn claim(
        disk: &dyn Disk,
        master: ServerId,
        versions: Versions,
        lease: Arc<Lease>,
    ) -> Result<(Catalog, Self)> {
        let (mut catalog, series) = Self::read(disk)?;
        versions.check_cluster(catalog.servers.version)?;
        lease.check()?;
        let may_prune_at = lease.end_of_former_leases();
        let mut history = Self { series, master, lease, may_prune_at, weight: None };
        if disk.settings().has_other_writers || catalog.version == 0 {
            history.commit(disk, &Catalog::default(), &mut catalog)?;
        }
        Ok((catalog, history))
    }

    /// Stores `new` and gives it its version. `old` is the last that was committed. After an error
    /// either may be the newest in storage, until a later commit succeeds.
    pub fn commit(&mut self, disk: &dyn Disk, old: &Catalog, new: &mut Catalog) -> Result<()> {
        let writer = Committer { id: self.master, lease: &self.lease };
        let whole = weight_of(new.tables.values().chain(new.snapshot_tables()));
        let weight = self.weight.take().filter(|_| self.series.count() <= MOST_DELTAS);
        let delta = weight.map(|weight| (weight, Delta::between(old, new)));
        match delta.map(|(weight, it)| (weight + it.weight(), it)).filter(|it| it.0 < whole) {
            Some((weight, delta)) => {
                self.series.append(disk, writer, &delta, DELTA)?;
                self.weight = Some(weight);
            }
            None => {
                self.series.append(disk, writer, new, &[])?;
                if Instant::now() >= self.may_prune_at {
                    self.series.prune(disk);
                }
                self.weight = Some(0);
            }
        }
        (new.version, new.master) = (self.series.newest().unwrap_or_default(), self.master);
        Ok(())
    }
}

/// Fails with `Superseded` if another master has claimed the catalog since this version.
pub fn check_not_fenced(Engine { disk, lease, .. }: &Engine, catalog: &Catalog) -> Result<()> {
    let disk = &**disk;
    let (folder, name) = (layout::CATALOG_FOLDER, series(&[]).name(catalog.version));
    let later = series(&disk.list_after(folder, &name).map_err(|e| disk.failure(folder, &e))?);
    match later.newest().map(|newest| later.read(disk, newest)).transpose()? {
        Some(newest) if newest.writer != catalog.master => {
            Err(Error::Superseded("another master has claimed the catalog".into()))
        }
        _ => lease.check(),
    }
}
