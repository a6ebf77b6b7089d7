//! The active master's hold on the catalog, and the one way in which the catalog changes.
//!
//! A commit edits a copy of the catalog, stores the modules and manifests that the copy refers to,
//! and only then stores the copy. One lock covers all of that, so commits happen one at a time and
//! each edit sees the result of the one before.
//!
//! A write that fails may still have reached storage. The catalog is then *in doubt*, until the
//! version in use has been stored again on top of it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Mutex, MutexGuard, OwnedMutexGuard};

use super::active::Dependencies;
use super::chore::Chore;
use super::garbage::GarbageQueue;
use super::new_regions::NewRegions;
use crate::actors::node::Membership;
use crate::actors::off_thread;
use crate::catalog::garbage::{delete_uncommitted_regions, list_unknown_folders};
use crate::catalog::{Catalog, History, modules};
use crate::config::{Config, Footprint};
use crate::model::ids::RegionId;
use crate::model::{Error, Result};
use crate::storage::disk::{Disk, reserve};

/// What an edit needs of its commit, besides storing the catalog.
#[derive(Default)]
pub struct Effects {
    pub new_regions: NewRegions,
    /// WebAssembly modules, each to be stored under its id before the catalog is.
    pub modules: Vec<(u64, Bytes)>,
    /// The regions that the edit replaces or moves, and that their owners have released for it.
    pub released: Vec<RegionId>,
    /// Whether the commit may use the space that is set aside for getting out of a full disk.
    pub frees_space: bool,
}

pub struct CatalogWriter {
    config: Arc<Config>,
    disk: Arc<dyn Disk>,
    membership: Arc<Membership>,
    garbage: Rc<GarbageQueue>,
    /// Locked for the length of a commit.
    history: Arc<Mutex<History>>,
    state: RefCell<State>,
    /// The id and the user of each request that is under way, once for each attempt.
    authors: RefCell<Vec<Author>>,
    resolving_doubt: Chore,
}

type Author = (u128, Option<String>);
type LockedHistory = OwnedMutexGuard<History>;

#[derive(Default)]
struct State {
    /// The last version that is known to be committed.
    catalog: Arc<Catalog>,
    commits: u64,
    /// The highest id that has been given out, even by a change that failed.
    spent_id: u64,
    /// Set while storage may hold a change that was reported as failed. It has the regions that
    /// the change would replace or move, which must not serve meanwhile.
    doubt: Option<Vec<RegionId>>,
}

/// Attributes the commits of a request to its user, until this is dropped.
pub struct Attribution<'a> {
    writer: &'a CatalogWriter,
    author: Author,
}

impl Drop for Attribution<'_> {
    fn drop(&mut self) {
        let mut authors = self.writer.authors.borrow_mut();
        if let Some(at) = authors.iter().position(|author| *author == self.author) {
            authors.swap_remove(at);
        }
    }
}

/// Runs a write, which may use the disk's reserve if it is part of a change that frees space.
pub fn write<T>(
    disk: &dyn Disk,
    frees_space: bool,
    mut step: impl FnMut() -> Result<T>,
) -> Result<T> {
    if frees_space { reserve::spending(disk, step) } else { step() }
}

impl CatalogWriter {
    /// Reads the catalog, and fences every earlier master.
    pub async fn claim(node: &Dependencies, garbage: Rc<GarbageQueue>) -> Result<Rc<Self>> {
        let (disk, lease) = (node.engine.disk.clone(), node.engine.lease.clone());
        let (master, versions) = (node.membership.member.id, node.membership.member.versions);
        let (catalog, history) = off_thread(move || {
            let (catalog, history) = History::claim(&*disk, master, versions, lease)?;
            // On a shared root an earlier master may still be writing such regions, and the listing
            // would delay a failover. There a commit skips their ids when it meets them.
            if !disk.settings().has_other_writers {
                delete_uncommitted_regions(&*disk, &catalog)?;
            }
            Ok((Arc::new(catalog), history))
        })
        .await?;
        Ok(Rc::new(Self {
            config: node.config.clone(),
            disk: node.engine.disk.clone(),
            membership: node.membership.clone(),
            garbage,
            history: Arc::new(history.into()),
            state: RefCell::new(State { catalog, ..State::default() }),
            authors: RefCell::default(),
            resolving_doubt: Chore::default(),
        }))
    }

    /// The last version that is known to be committed.
    pub fn current(&self) -> Arc<Catalog> {
        self.state.borrow().catalog.clone()
    }

    /// How many versions this master has stored since its claim.
    pub fn commit_count(&self) -> u64 {
        self.state.borrow().commits
    }

    /// It rises before any new region's manifest is written.
    pub fn spent_id(&self) -> u64 {
        self.state.borrow().spent_id
    }

    /// Whether an earlier attempt at this request has been committed.
    pub fn has_committed(&self, request: u128) -> bool {
        self.current().has_change(request)
    }

    pub fn is_in_doubt(&self) -> bool {
        self.state.borrow().doubt.is_some()
    }

    pub fn regions_in_doubt(&self) -> Vec<RegionId> {
        self.state.borrow().doubt.clone().unwrap_or_default()
    }

    pub fn attribute(&self, request: u128, user: Option<String>) -> Attribution<'_> {
        self.authors.borrow_mut().push((request, user.clone()));
        Attribution { writer: self, author: (request, user) }
    }

    /// Waits for the commit that is under way, and keeps others from starting.
    pub async fn pause_commits(&self) -> MutexGuard<'_, History> {
        self.history.lock().await
    }

    /// Commits an edit. It does nothing if `request` has been committed before, so that a client's
    /// retry never applies twice. The master's own changes have no request.
    pub async fn commit(
        &self,
        request: Option<u128>,
        edit: impl FnOnce(&mut Catalog) -> Result<Effects>,
    ) -> Result<()> {
        let history = self.history.clone().lock_owned().await;
        let mut draft = self.draft();
        if request.is_some_and(|id| draft.has_change(id)) {
            return Ok(());
        }
        let effects = edit(&mut draft)?;
        if let Some(id) = request {
            self.finish_request(id, &mut draft)?;
        }
        self.check_growth(&draft)?;
        self.state.borrow_mut().spent_id = draft.last_id;

        let (ids, are_empty) = (effects.new_regions.ids(), effects.new_regions.have_no_files());
        let committed = self.store_with_effects(history, draft, effects).await;
        match &committed {
            Ok(()) if are_empty => self.garbage.note_empty_regions(ids),
            Ok(()) => {}
            Err(_) => self.garbage.add_regions(ids),
        }
        committed
    }

    /// Refuses a catalog that grows past a quota, or past the budget that the next start checks.
    pub fn check_growth(&self, next: &Catalog) -> Result<()> {
        let current = self.current();
        next.check_growth(&current)?;
        let open = Footprint::of(next);
        if open.bytes > Footprint::of(&current).bytes { self.check_memory(open) } else { Ok(()) }
    }

    /// Fails unless the members together have the memory to keep this much open.
    pub fn check_memory(&self, open: Footprint) -> Result<()> {
        self.config.check_room_for(open, self.membership.members.borrow().len())
    }

    pub fn tick(self: &Rc<Self>) {
        if self.is_in_doubt() {
            let this = self.clone();
            self.resolving_doubt.start(async move { this.resolve_doubt().await });
        }
    }

    /// Stores the current catalog again, if a failed change may be newer in storage.
    pub async fn resolve_doubt(&self) -> Result<()> {
        let history = self.history.clone().lock_owned().await;
        if !self.is_in_doubt() {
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

    /// Applies the rules that hold for every client's change, and records the request's id.
    fn finish_request(&self, id: u128, draft: &mut Catalog) -> Result<()> {
        let (before, authors) = (self.current(), self.authors.borrow());
        let author = authors.iter().find(|it| it.0 == id).and_then(|it| it.1.as_deref());
        if let Some(author) = author {
            draft.check_keeps_coprocessors(&before, author)?;
        }
        draft.update_grants(&before, author);
        draft.update_snapshot_scopes();
        draft.note_change(id);
        Ok(())
    }

    async fn store_with_effects(
        &self,
        history: LockedHistory,
        draft: Catalog,
        Effects { new_regions, modules, released, frees_space }: Effects,
    ) -> Result<()> {
        for (id, code) in modules {
            let disk = self.disk.clone();
            off_thread(move || modules::store(&*disk, id, &code)).await?;
        }
        self.store_manifests(new_regions, frees_space).await?;
        let (history, stored) = self.store(history, draft, frees_space).await?;
        let Err(error) = stored else { return Ok(()) };
        self.state.borrow_mut().doubt.get_or_insert_default().extend(released);
        // The change is reported as failed only once it has been overwritten. Otherwise a failed
        // truncate could take effect under the next master, and drop all that was written since.
        match self.store(history, self.draft(), false).await?.1 {
            Ok(()) => Err(error),
            Err(_) if error.is_transient() => Err(Error::Interrupted(error.to_string())),
            Err(_) => Err(Error::OutcomeUnknown(error.to_string())),
        }
    }

    /// If a change that was never committed has used one of the ids, this fails, and the next draft
    /// skips every id that has a folder.
    async fn store_manifests(&self, regions: NewRegions, frees_space: bool) -> Result<()> {
        if regions.specs.is_empty() {
            return Ok(());
        }
        let (disk, membership, catalog) =
            (self.disk.clone(), self.membership.clone(), self.current());
        let taken = off_thread(move || {
            let were_ids_free = regions.write_manifests(&*disk, &membership, frees_space)?;
            (!were_ids_free).then(|| list_unknown_folders(&*disk, &catalog)).transpose()
        });
        let Some(taken) = taken.await? else { return Ok(()) };
        let state = &mut *self.state.borrow_mut();
        state.spent_id = taken.keys().copied().fold(state.spent_id, u64::max);
        self.garbage.add_regions(taken.into_keys());
        Err(Error::Busy("an earlier master has used the same ids".into()))
    }

    /// Gives the lock back with the outcome of the write. The outer error is a panic, after which
    /// nothing is known of what storage holds, and the server stops.
    async fn store(
        &self,
        mut history: LockedHistory,
        mut new: Catalog,
        frees_space: bool,
    ) -> Result<(LockedHistory, Result<()>)> {
        let (disk, old) = (self.disk.clone(), self.current());
        let storing = off_thread(move || {
            let stored = write(&*disk, frees_space, || history.commit(&*disk, &old, &mut new));
            Ok((history, stored.map(|()| new)))
        });
        let (history, stored) =
            storing.await.inspect_err(|error| self.membership.fail(error.clone()))?;
        let stored = stored.map(|new| {
            let state = &mut *self.state.borrow_mut();
            (state.catalog, state.doubt) = (Arc::new(new), None);
            state.commits += 1;
        });
        if let Err(fenced @ Error::Superseded(_)) = &stored {
            self.membership.give_up(fenced.clone());
        }
        Ok((history, stored))
    }
}
