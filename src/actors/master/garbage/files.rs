//! Runs the passes that delete what former regions have left. [`crate::catalog::garbage`] finds the
//! files that no manifest refers to, and this adds what only the running servers know.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;

use futures::future::try_join_all;
use tokio::sync::{Mutex, MutexGuard};

use super::{FULL_SCAN_TICKS, GarbageQueue};
use crate::actors::master::active::{Core, Dependencies};
use crate::actors::master::catalog_writer::CatalogWriter;
use crate::actors::master::chore::Chore;
use crate::actors::master::modules::Modules;
use crate::actors::master::servers::ServerManager;
use crate::actors::off_thread;
use crate::actors::peers::Peers;
use crate::catalog::check_not_fenced;
use crate::catalog::garbage::{Garbage, unknown_folders};
use crate::model::ids::RegionId;
use crate::model::{Error, Result};
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::rpc::unexpected_response;
use crate::storage::Engine;
use crate::storage::disk::{Disk, DiskExt, layout};
use crate::storage::manifest::alert_if_missing;

const MOST_BACKOFF_TICKS: u64 = 60;

pub struct FileCollector {
    catalog: Rc<CatalogWriter>,
    servers: Rc<ServerManager>,
    queue: Rc<GarbageQueue>,
    modules: Rc<Modules>,
    engine: Engine,
    peers: Peers,
    /// Locked for the length of a pass.
    garbage: Mutex<Garbage>,
    is_full_scan_due: Cell<bool>,
    /// The wait after a failed pass, in ticks. It doubles with each failure that may last.
    backoff: Cell<u64>,
    /// What is left of that wait.
    ticks_to_skip: Cell<u64>,
    chore: Chore,
}

impl FileCollector {
    pub fn new(node: &Dependencies, core: &Core, modules: &Rc<Modules>) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            servers: core.servers.clone(),
            queue: core.garbage.clone(),
            modules: modules.clone(),
            engine: node.engine.clone(),
            peers: node.peers.clone(),
            garbage: Mutex::default(),
            is_full_scan_due: Cell::new(true),
            backoff: Cell::new(0),
            ticks_to_skip: Cell::new(0),
            chore: Chore::default(),
        })
    }

    pub fn tick(self: &Rc<Self>, ticks: u64) {
        if ticks.is_multiple_of(FULL_SCAN_TICKS) {
            self.is_full_scan_due.set(true);
        }
        if self.ticks_to_skip.get() > 0 {
            return self.ticks_to_skip.update(|ticks| ticks - 1);
        }
        if self.queue.is_pass_requested.get() || self.is_full_scan_due.get() {
            let this = self.clone();
            self.chore.start(async move {
                this.collect().await;
                Ok(())
            });
        }
    }

    /// Waits for the pass that is under way, and keeps others from starting.
    pub async fn pause(&self) -> MutexGuard<'_, Garbage> {
        self.garbage.lock().await
    }

    /// Makes a pass now, which covers these regions too.
    pub async fn collect_regions(&self, dropped: Vec<RegionId>) {
        self.queue.add_regions(dropped);
        self.collect().await;
    }

    /// Makes a pass now. One that is overtaken or fails is made again at a later tick.
    pub async fn collect(&self) {
        let mut garbage = self.garbage.lock().await;
        let scanned = match self.is_full_scan_due.get() {
            true => self.scan_all_folders(&mut garbage).await,
            false => Ok(()),
        };
        // A scan that keeps failing must not keep a dropped table from freeing its space.
        match scanned.and(self.make_pass(&mut garbage).await) {
            Ok(()) => self.backoff.set(0),
            Err(error) => {
                self.queue.request_pass();
                if !error.is_transient() {
                    tracing::error!("unused files cannot be deleted: {error}");
                    self.backoff.update(|ticks| (2 * ticks).clamp(1, MOST_BACKOFF_TICKS));
                }
            }
        }
        self.ticks_to_skip.set(self.backoff.get());
    }

    async fn make_pass(&self, garbage: &mut Garbage) -> Result<()> {
        self.queue.is_pass_requested.set(false);
        garbage.add_candidates(self.queue.regions.take());
        garbage.note_empty(self.queue.empty_regions.take());
        let (catalog, spent_id) = (self.catalog.current(), self.catalog.spent_id());

        let known = catalog.clone();
        let list = move |it: &mut Garbage, disk: &dyn Disk| it.list_dead_folders(disk, &known);
        let folders = self.run_blocking(garbage, list).await?;
        if folders.is_empty() {
            return Ok(());
        }
        let (in_use, known) = (self.files_in_use(&folders).await?, catalog.clone());
        let engine = self.engine.clone();
        let unreferenced = move |it: &mut Garbage, disk: &dyn Disk| {
            it.unreferenced(disk, &known, &in_use)
                .map_err(|error| alert_if_missing(error, || check_not_fenced(&engine, &known)))
        };
        let mut names = self.run_blocking(garbage, unreferenced).await?;
        if names.is_empty() {
            return Ok(());
        }

        // A region that was on the move may have opened a file and compacted it away meanwhile.
        let in_use = self.files_in_use(&folders).await?;
        names.retain(|name| !in_use.contains(name));
        // The manifests of regions that are newer than `catalog` have not been read.
        if self.catalog.spent_id() != spent_id {
            return Err(Error::Busy("regions were made meanwhile".into()));
        }
        let engine = self.engine.clone();
        self.run_blocking(garbage, move |it, disk| {
            if disk.settings().has_other_writers {
                check_not_fenced(&engine, &catalog)?;
            }
            it.delete(disk, names)
        })
        .await
    }

    async fn scan_all_folders(&self, garbage: &mut Garbage) -> Result<()> {
        let names =
            self.run_blocking(garbage, |_, disk| disk.names(layout::REGIONS_FOLDER)).await?;
        // The catalog must be no older than the listing.
        garbage.add_full_scan(unknown_folders(&*self.engine.disk, names, &self.catalog.current())?);
        self.modules.delete_unused().await?;
        self.is_full_scan_due.set(false);
        Ok(())
    }

    /// Lends `garbage` to a thread that may block.
    async fn run_blocking<T: Send + 'static>(
        &self,
        garbage: &mut Garbage,
        work: impl FnOnce(&mut Garbage, &dyn Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut lent, disk) = (std::mem::take(garbage), self.engine.disk.clone());
        let result;
        (result, *garbage) = off_thread(move || Ok((work(&mut lent, &*disk), lent))).await?;
        result
    }

    /// The files in these folders that any server has open.
    async fn files_in_use(&self, folders: &[RegionId]) -> Result<HashSet<String>> {
        let members = self.servers.members();
        let asked = members.iter().map(async |member| {
            match self.peers.call(member.id, PeerRequest::FilesInUse(folders.into())).await? {
                PeerResponse::Files(names) => Ok(names),
                _ => Err(unexpected_response()),
            }
        });
        Ok(try_join_all(asked).await?.into_iter().flatten().collect())
    }
}
