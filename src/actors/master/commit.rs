//! The one way in which the catalog changes.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::OwnedMutexGuard;

use super::Office;
use crate::actors::off_thread;
use crate::catalog::garbage::unknown_folders;
use crate::catalog::{Catalog, History, modules};
use crate::config::Footprint;
use crate::model::ids::RegionId;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::storage::disk::parallel::overlapped;
use crate::storage::disk::{Disk, DiskExt, layout, reserve};
use crate::storage::manifest::{Birth, Heritage, Listing};

/// What an edit of the catalog entails.
#[derive(Default)]
pub struct Effects {
    /// Each gets its first manifest before the commit: the one in `manifests`, or one with the files
    /// of its source in `heritage`, or else of `parents`.
    pub newborn: Vec<RegionSpec>,
    pub manifests: HashMap<RegionId, Listing>,
    pub heritage: Heritage,
    pub parents: Vec<RegionId>,
    /// Each is stored under its id before the commit.
    pub modules: Vec<(u64, Bytes)>,
    /// The regions that the edit counts on being released.
    pub released: Vec<RegionId>,
    /// Whether it may use the space that is set aside for getting out of a full disk.
    pub frees_space: bool,
}

type Held = OwnedMutexGuard<History>;

fn write<T>(disk: &dyn Disk, frees_space: bool, mut step: impl FnMut() -> Result<T>) -> Result<T> {
    if frees_space { reserve::spending(disk, step) } else { step() }
}

impl Office {
    /// Does nothing, and gives false, if this request has been committed before.
    pub async fn commit(
        &self,
        request: Option<u128>,
        edit: impl FnOnce(&mut Catalog) -> Result<Effects>,
    ) -> Result<bool> {
        let history = self.history.clone().lock_owned().await;
        let mut catalog = self.draft();
        if request.is_some_and(|id| catalog.has_change(id)) {
            return Ok(false);
        }
        let Effects { newborn, manifests, heritage, parents, modules, released, frees_space } =
            edit(&mut catalog)?;
        if let Some(id) = request {
            let state = self.state.borrow();
            let author = state.authors.iter().find(|it| it.0 == id).and_then(|it| it.1.as_deref());
            author
                .map(|author| catalog.check_keeps_coprocessors(&state.catalog, author))
                .transpose()?;
            catalog.settle_grants(&state.catalog, author);
            catalog.settle_snapshots();
            catalog.note_change(id);
        }
        self.check_growth(&catalog)?;
        self.state.borrow_mut().spent_id = catalog.last_id;

        let ids: Vec<_> = newborn.iter().map(|region| region.id).collect();
        let is_empty = parents.is_empty() && heritage.sources.is_empty() && manifests.is_empty();
        let committed = async {
            for (id, code) in modules {
                let disk = self.node.engine.disk.clone();
                off_thread(move || modules::store(&*disk, id, &code)).await?;
            }
            self.beget(newborn, manifests, heritage, parents, frees_space).await?;
            let (history, stored) = self.store(history, catalog, frees_space).await?;
            let Err(error) = stored else { return Ok(true) };
            self.state.borrow_mut().doubt.get_or_insert_default().extend(released);
            // Otherwise a truncate that failed could take effect under the next master, and take
            // with it all that was written meanwhile.
            match self.store(history, self.draft(), false).await?.1 {
                Ok(()) => Err(error),
                Err(_) if error.is_transient() => Err(Error::Interrupted(error.to_string())),
                Err(_) => Err(Error::OutcomeUnknown(error.to_string())),
            }
        };
        let committed = committed.await;
        let collection = &mut self.state.borrow_mut().collection;
        match &committed {
            Ok(_) => collection.born_empty.extend(ids.into_iter().filter(|_| is_empty)),
            Err(_) => collection.suspect(ids),
        }
        committed
    }

    /// Refuses a catalog that grows past a quota, or past the budget that the next start checks.
    pub(super) fn check_growth(&self, next: &Catalog) -> Result<()> {
        let current = self.catalog();
        next.check_growth(&current)?;
        let open = Footprint::of(next);
        if open.bytes > Footprint::of(&current).bytes { self.check_room(open) } else { Ok(()) }
    }

    pub(super) fn check_room(&self, open: Footprint) -> Result<()> {
        self.node.config.check_room_for(open, self.members().len())
    }

    /// Stores the catalog in use again, if another may be newer.
    pub async fn end_doubt(&self) -> Result<()> {
        let history = self.history.clone().lock_owned().await;
        if self.state.borrow().doubt.is_none() {
            return Ok(());
        }
        self.store(history, self.draft(), false).await?.1
    }

    fn draft(&self) -> Catalog {
        let state = self.state.borrow();
        let mut catalog = Catalog::clone(&state.catalog);
        catalog.last_id = catalog.last_id.max(state.spent_id);
        catalog
    }

    async fn beget(
        &self,
        newborn: Vec<RegionSpec>,
        manifests: HashMap<RegionId, Listing>,
        heritage: Heritage,
        parents: Vec<RegionId>,
        frees_space: bool,
    ) -> Result<()> {
        if newborn.is_empty() {
            return Ok(());
        }
        let (node, catalog) = (self.node.clone(), self.catalog());
        let taken = off_thread(move || {
            let (disk, members) = (&*node.engine.disk, node.membership.members.borrow().clone());
            let birth = Birth::from(disk, &parents)?;
            let floor = Listing::timestamp_floor(disk, &heritage.replaced)?;
            let beget = |region: &RegionSpec| {
                // A failover must not wait for thousands of these.
                if members.iter().any(|member| !node.membership.members.borrow().contains(member)) {
                    return Err(Error::Unavailable("a server has left meanwhile".into()));
                }
                write(disk, frees_space, || match heritage.sources.get(&region.id) {
                    Some(&source) => {
                        Listing::read(disk, source)?.bequeath(disk, region, &heritage, floor)
                    }
                    None => match manifests.get(&region.id) {
                        Some(manifest) => manifest.store(disk, region.id, region.epoch),
                        None => birth.beget(disk, region),
                    },
                })
            };
            let born = overlapped(disk, &newborn, beget).into_iter().collect::<Result<Vec<_>>>()?;
            let survey = || unknown_folders(disk, disk.names(layout::REGIONS_FOLDER)?, &catalog);
            born.contains(&false).then(survey).transpose()
        });
        let Some(taken) = taken.await? else { return Ok(()) };
        let state = &mut *self.state.borrow_mut();
        state.spent_id = taken.keys().copied().fold(state.spent_id, u64::max);
        state.collection.suspect(taken.into_keys());
        Err(Error::Busy("an earlier master has used the same ids".into()))
    }

    async fn store(
        &self,
        mut history: Held,
        mut new: Catalog,
        frees_space: bool,
    ) -> Result<(Held, Result<()>)> {
        let (disk, old) = (self.node.engine.disk.clone(), self.catalog());
        let storing = off_thread(move || {
            let stored = write(&*disk, frees_space, || history.commit(&*disk, &old, &mut new));
            Ok((history, stored.map(|()| new)))
        });
        // After a panic, nothing is known of what storage holds.
        let (history, stored) =
            storing.await.inspect_err(|error| self.node.membership.fail(error.clone()))?;
        let state = &mut *self.state.borrow_mut();
        let stored = stored.map(|new| {
            (state.catalog, state.doubt) = (Arc::new(new), None);
            state.serial += 1;
        });
        if let Err(fenced @ Error::Superseded(_)) = &stored {
            self.node.membership.give_up(fenced.clone());
        }
        Ok((history, stored))
    }
}
