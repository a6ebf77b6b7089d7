//! Checks every file that a catalog leads to, and says who needs each bad one.
//!
//! The database may be running, so what seems to be wrong counts only if it is still needed after
//! it has been looked at.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Catalog, modules};
use crate::model::ids::FamilyId;
use crate::model::spec::RegionSpec;
use crate::model::verification::{Fault, Holder, Verification};
use crate::model::{Error, KeyRange, Result};
use crate::storage::disk::document::read_beside_writer;
use crate::storage::disk::{Disk, format};
use crate::storage::file::{FileInfo, Flaw, check};
use crate::storage::log::{Hole, LogCheck};
use crate::storage::manifest::{self, Listing};
use crate::storage::repair::Damaged;

/// A region to check. `within` describes its snapshot, if it belongs to one.
pub struct Subject {
    pub region: RegionSpec,
    pub within: Option<String>,
}

impl Subject {
    pub fn all(catalog: &Catalog) -> Vec<Self> {
        let live = catalog.tables.values().map(|table| (table, None));
        let of_snapshots = catalog.snapshots().flat_map(|(name, snapshot)| {
            snapshot.tables.iter().map(move |table| (table, Some(format!("snapshot '{name}'"))))
        });
        let subjects = live.chain(of_snapshots).flat_map(|(table, within)| {
            table.regions().map(move |region| Self { region, within: within.clone() })
        });
        subjects.collect()
    }

    fn holder(&self, family: Option<FamilyId>, keys: Vec<KeyRange>) -> Holder {
        let table = &self.region.table;
        let family = family.and_then(|id| table.family_by_id(id)).map(|it| it.schema.name.clone());
        Holder { table: table.name.clone(), within: self.within.clone(), family, keys }
    }
}

/// Gathers the faults. It reads each file once, however many regions have it.
pub struct Verifier<'a> {
    disk: &'a dyn Disk,
    flaws: HashMap<String, Option<Flaw>>,
    faults: BTreeMap<String, Fault>,
    totals: Verification,
}

impl<'a> Verifier<'a> {
    pub fn new(disk: &'a dyn Disk) -> Self {
        let (flaws, faults, totals) = Default::default();
        Self { disk, flaws, faults, totals }
    }

    /// Whether the object `name` has the content that `info` describes.
    pub fn is_sound(&mut self, name: &str, info: &FileInfo) -> Result<bool> {
        if !self.flaws.contains_key(name) {
            let flaw = match check(self.disk, name, info) {
                Err(Error::Storage(cause)) => Some(Flaw::total(cause)),
                checked => checked?.err(),
            };
            self.count(info.bytes);
            self.flaws.insert(name.into(), flaw);
        }
        Ok(self.flaws[name].is_none())
    }

    /// Takes note that a region needs this file, if it has been found bad.
    pub fn blame(&mut self, name: &str, info: &FileInfo, subject: &Subject, family: FamilyId) {
        let Some(Flaw { detail, lost }) = self.flaws.get(name).cloned().flatten() else { return };
        let held = info.keys.intersect(info.range.as_ref().unwrap_or(&subject.region.range));
        let keys = KeyRange::union(lost.iter().map(|lost| lost.intersect(&held)));
        let holder = subject.holder(Some(family), keys);
        self.add(self.disk.describe(name), detail, Some(holder)).digest = info.digest.clone();
    }

    /// Counts a file of this size, or takes note of its damage. Any other error ends the check.
    pub fn note(&mut self, checked: Result<u64>, subject: Option<&Subject>) -> Result<()> {
        self.count(*checked.as_ref().unwrap_or(&0));
        let Err(Error::Damaged { file, detail }) = checked else { return checked.map(drop) };
        self.add(file, detail, subject.map(|it| it.holder(None, vec![it.region.range.clone()])));
        Ok(())
    }

    fn count(&mut self, bytes: u64) {
        self.totals.files += 1;
        self.totals.bytes += bytes;
    }

    fn add(&mut self, file: String, detail: String, holder: Option<Holder>) -> &mut Fault {
        let fault = self.faults.entry(file.clone()).or_insert_with(|| {
            // Making this error raises the alert for damage.
            drop(format::damaged(&file, &detail));
            Fault { file, detail, digest: None, holders: Vec::new() }
        });
        let Some(holder) = holder else { return fault };
        let is_same = |it: &&mut Holder| {
            (&it.table, &it.within, &it.family) == (&holder.table, &holder.within, &holder.family)
        };
        match fault.holders.iter_mut().find(is_same) {
            Some(known) => known.keys = KeyRange::union(known.keys.drain(..).chain(holder.keys)),
            None => fault.holders.push(holder),
        }
        fault
    }

    pub fn finish(self) -> Verification {
        Verification { faults: self.faults.into_values().collect(), ..self.totals }
    }
}

/// A storage root, and what to check of it.
pub struct Root<'a> {
    pub disk: &'a dyn Disk,
    pub log_disk: &'a dyn Disk,
    /// Whether a standalone server is writing to its log, whose last second then cannot be checked.
    pub is_log_in_use: bool,
    /// Limits the check to one store file, manifest or log, by a name that [`Damaged::named`]
    /// takes.
    pub only: Option<&'a str>,
    pub cancelled: &'a AtomicBool,
}

impl Root<'_> {
    pub fn verify(&self) -> Result<Verification> {
        let mut verifier = Verifier::new(self.disk);
        let mut catalog = match self.catalog() {
            Ok(catalog) if catalog.version == 0 => {
                let root = self.disk.describe("");
                return Err(Error::Invalid(format!("{root} holds no database and no backup")));
            }
            Ok(catalog) => catalog,
            Err(error) => return verifier.note(Err(error), None).map(|()| verifier.finish()),
        };
        let only = self.only.map(Damaged::named).transpose()?;
        if only.is_none() {
            verifier.count(0);
            self.check_modules(&catalog, &mut verifier)?;
        }
        let mut logs = matches!(only, None | Some(Damaged::Log(_)))
            .then(|| catalog.log_check([self.disk, self.log_disk], self.is_log_in_use))
            .transpose()?;
        // A region that has been replaced meanwhile has left its files to new ones.
        let mut seen = HashSet::new();
        loop {
            let mut subjects = Subject::all(&catalog);
            subjects.retain(|subject| seen.insert(subject.region.id));
            if subjects.is_empty() {
                break;
            }
            for subject in &subjects {
                self.check_region(subject, only, logs.as_mut(), &mut verifier)?;
            }
            catalog = self.catalog()?;
        }
        for (log, Hole { path, detail, .. }) in logs.iter().flat_map(LogCheck::holes) {
            if only.is_none_or(|only| only == Damaged::Log(log)) {
                verifier.add(path.clone(), detail.clone(), None);
            }
        }
        Ok(verifier.finish())
    }

    fn catalog(&self) -> Result<Catalog> {
        read_beside_writer(|| Catalog::read(self.disk))
    }

    fn check_modules(&self, catalog: &Catalog, verifier: &mut Verifier) -> Result<()> {
        for id in catalog.modules() {
            let checked = modules::read(self.disk, id).map(|code| code.len() as u64);
            if checked.is_ok() {
                verifier.note(checked, None)?;
            } else if self.catalog()?.modules().contains(&id) {
                let mut users = Subject::all(catalog);
                users.retain(|it| it.region.table.modules().any(|module| module == id));
                verifier.note(checked.clone(), users.first())?;
                if let Err(Error::Damaged { file, detail }) = checked {
                    for user in users {
                        let holder = user.holder(None, vec![user.region.range.clone()]);
                        verifier.add(file.clone(), detail.clone(), Some(holder));
                    }
                }
            }
        }
        Ok(())
    }

    fn check_region(
        &self,
        subject: &Subject,
        only: Option<Damaged>,
        logs: Option<&mut LogCheck>,
        verifier: &mut Verifier,
    ) -> Result<()> {
        let RegionSpec { id, ref table, ref range, .. } = subject.region;
        let checks_manifest = only.is_none_or(|only| only == Damaged::Manifest(id));
        if !checks_manifest && matches!(only, Some(Damaged::Manifest(_) | Damaged::Catalog)) {
            return Ok(());
        }
        let exists = || Ok::<_, Error>(self.catalog()?.region_ids().contains(&id));
        let listing = Listing::read(self.disk, id);
        if listing.is_err() && (!checks_manifest || !exists()?) {
            return Ok(());
        }
        let listing = match listing.map_err(|error| manifest::alert_if_missing(error, || Ok(()))) {
            Ok(listing) => listing.of_table(table),
            Err(Error::Damaged { file, detail }) => {
                let loses_rows = !manifest::repair::is_salvageable(self.disk, id)?;
                let keys = loses_rows.then(|| range.clone()).into_iter().collect();
                verifier.count(0);
                verifier.add(file, detail, Some(subject.holder(None, keys)));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        if checks_manifest {
            verifier.count(0);
        }
        // A snapshot's regions need no log.
        if let Some(logs) = logs.filter(|_| subject.within.is_none()) {
            let losses = match logs.losses(id, &listing) {
                Err(_) if !exists()? => return Ok(()),
                losses => losses?,
            };
            for (log, Hole { path, detail, .. }) in losses {
                if only.is_none_or(|only| only == Damaged::Log(log)) {
                    verifier.add(path, detail, Some(subject.holder(None, vec![range.clone()])));
                }
            }
        }
        let is_wanted = |file: &FileInfo| self.only.is_none_or(|name| name == file.name);
        let mut is_sound = true;
        for (_, file) in listing.files().filter(|(_, file)| is_wanted(file)) {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Error::Unavailable("the check was given up".into()));
            }
            is_sound &= verifier.is_sound(&file.name, file)?;
        }
        if !is_sound {
            let (listing, catalog) = (Listing::read(self.disk, id), self.catalog()?);
            if catalog.region_ids().contains(&id) {
                let table = catalog.region(id).map_or(table.clone(), |region| region.table);
                for (family, file) in listing?.of_table(&table).files() {
                    verifier.blame(&file.name, file, subject, family);
                }
            }
        }
        Ok(())
    }
}
