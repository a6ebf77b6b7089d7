//! Replaces a damaged store file, or sets aside a store file, a manifest or the damage in a log.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use super::active::{Core, Dependencies};
use super::catalog_writer::{CatalogWriter, Effects};
use super::garbage::{FileCollector, GarbageQueue};
use super::orders::OrderSender;
use super::transitions::Renumberer;
use crate::actors::off_thread;
use crate::actors::peers::Peers;
use crate::catalog::{Catalog, RegionEntry};
use crate::model::ids::{RegionId, ServerId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::runtime::time;
use crate::storage::Engine;
use crate::storage::disk::layout;
use crate::storage::log::{Seals, used_logs};
use crate::storage::manifest::{self, Inheritance, Listing};
use crate::storage::repair::{self, Damaged};

pub struct Repairs {
    catalog: Rc<CatalogWriter>,
    orders: Rc<OrderSender>,
    garbage: Rc<GarbageQueue>,
    renumberer: Rc<Renumberer>,
    files: Rc<FileCollector>,
    engine: Engine,
    peers: Peers,
    tick: Duration,
}

impl Repairs {
    pub fn new(
        node: &Dependencies,
        core: &Core,
        renumberer: &Rc<Renumberer>,
        files: &Rc<FileCollector>,
    ) -> Self {
        Self {
            catalog: core.catalog.clone(),
            orders: core.orders.clone(),
            garbage: core.garbage.clone(),
            renumberer: renumberer.clone(),
            files: files.clone(),
            engine: node.engine.clone(),
            peers: node.peers.clone(),
            tick: node.config.tick,
        }
    }

    /// Replaces a damaged store file with a sound copy. The file keeps its name, so every table and
    /// snapshot that shares it is whole again.
    pub async fn replace_file(&self, file: String) -> Result<()> {
        // This also holds back a retry, which would take the half-written file for damaged.
        let _paused = self.files.pause().await;
        let (disk, catalog) = (self.engine.disk.clone(), self.catalog.current());
        let uses = off_thread(move || {
            let tables = catalog.tables.values().chain(catalog.snapshot_tables());
            let uses = repair::uses(&*disk, tables.flat_map(|it| it.regions()).collect(), &file)?;
            repair::replace(&disk, &uses[0].info).map(|()| uses)
        });
        let uses = uses.await?;
        self.catalog
            .commit(None, |catalog| {
                let tables: BTreeSet<_> = uses.iter().map(|it| &it.region.table.name).collect();
                tables.into_iter().for_each(|table| catalog.reopen(table));
                Ok(Effects::default())
            })
            .await?;
        self.orders.announce_commit().await
    }

    /// Goes on without a damaged file. Gives true if it was a log or manifest and nothing is lost,
    /// because open regions still had its content in memory.
    pub async fn set_aside(&self, id: u128, file: String) -> Result<bool> {
        match Damaged::named(&file)? {
            Damaged::StoreFile => self.set_aside_store_file(id, file).await.map(|()| false),
            Damaged::Manifest(region) => self.set_aside_manifest(region).await,
            Damaged::Log(log) => self.set_aside_log(log).await,
            Damaged::Catalog => Err(Error::Invalid(
                "the catalog is repaired while no server runs, with --data or --config".into(),
            )),
        }
    }

    /// A region that is open has its writes in memory, and flushes them. A region that cannot open
    /// because it needs the damaged records is allowed to open without them.
    async fn set_aside_log(&self, log: ServerId) -> Result<bool> {
        let (engine, catalog) = (self.engine.clone(), self.catalog.current());
        let (concerned, is_damaged) = off_thread(move || {
            let mut check = catalog.log_check([&*engine.disk, &*engine.log_disk], true)?;
            let audit = check.audit(log)?;
            let holes: Vec<_> = audit.iter().flat_map(|audit| audit.holes()).collect();
            holes.iter().try_for_each(|hole| repair::keep_copy(&*engine.log_disk, &hole.name))?;
            let is_concerned =
                |it: &&RegionEntry| audit.map_or(it.owner == log, |audit| audit.concerns(it.id));
            let concerned: Vec<_> = catalog.entries().filter(is_concerned).cloned().collect();
            Ok((concerned, !holes.is_empty()))
        })
        .await?;
        let flush = async |region: &RegionEntry| {
            let flushed = self.peers.call(region.owner, PeerRequest::Flush(vec![region.id])).await;
            flushed.is_ok().then_some(region.id)
        };
        let flushed: HashSet<_> =
            join_all(concerned.iter().map(flush)).await.into_iter().flatten().collect();

        let (engine, catalog) = (self.engine.clone(), self.catalog.current());
        let mut lossy_regions =
            off_thread(move || regions_needing_lost_records(&engine, &catalog, log)).await?;
        lossy_regions.retain(|region| !flushed.contains(&region.id));
        let (engine, is_lossless) = (self.engine.clone(), is_damaged && lossy_regions.is_empty());
        self.rebuild_indexes_of(&lossy_regions).await?;
        let accept = move || {
            lossy_regions.iter().try_for_each(|it| manifest::repair::accept_loss(&engine, it.id))
        };
        off_thread(accept).await?;
        self.orders.announce_commit().await.map(|()| is_lossless)
    }

    async fn set_aside_manifest(&self, id: RegionId) -> Result<bool> {
        // The collector goes by manifests, and this one may be about to name fewer files.
        let _paused = self.files.pause().await;
        let (engine, catalog) = (self.engine.clone(), self.catalog.current());
        let tables = catalog.tables.values().chain(catalog.snapshot_tables());
        let region = tables.flat_map(|table| table.regions()).find(|region| region.id == id);
        let (region, disk) = (region.ok_or(Error::RegionNotFound(id))?, engine.disk.clone());
        let is_salvageable = off_thread(move || match Listing::read(&*disk, id) {
            Err(Error::Damaged { .. }) => manifest::repair::is_salvageable(&*disk, id).map(Some),
            read => read.map(|_| None),
        });
        // If the manifest is sound, an earlier attempt has repaired it.
        let Some(is_salvageable) = is_salvageable.await? else {
            return self.orders.announce_commit().await.map(|()| false);
        };
        self.garbage.request_pass();
        if catalog.region(id).is_ok() {
            // A region that is open has the whole manifest in memory.
            let stored = self.peers.call(region.owner, PeerRequest::StoreManifest(id)).await?;
            if matches!(stored, PeerResponse::Changed(1)) {
                return Ok(true);
            } else if !is_salvageable {
                self.rebuild_indexes_of(std::slice::from_ref(&region)).await?;
            }
        } else if !is_salvageable {
            return Err(Error::Invalid("only snapshots have the region; delete those".into()));
        }
        off_thread(move || {
            manifest::repair::rewrite(&engine, &region, || dead_logs_of(&engine, &catalog, id))
        })
        .await?;
        self.orders.announce_commit().await.map(|()| false)
    }

    /// Marks the indexes of these regions to be built again. It must come before the regions open,
    /// so that no index counts as ready in between. The build itself cannot finish until they have.
    async fn rebuild_indexes_of(&self, regions: &[RegionSpec]) -> Result<()> {
        let families = regions.iter().flat_map(|RegionSpec { table, .. }| {
            table.families.iter().map(|family| (&table.name, &family.schema.name))
        });
        let families: BTreeSet<_> = families.collect();
        let rebuild = |catalog: &mut Catalog| {
            families.into_iter().for_each(|(table, family)| catalog.rebuild_indexes(table, family));
            Ok(Effects { frees_space: true, ..Effects::default() })
        };
        self.catalog.commit(None, rebuild).await
    }

    /// Renumbers the regions that have the file. The new ones have a file of its sound rows in its
    /// place. Snapshots never change, and keep the damaged file.
    async fn set_aside_store_file(&self, id: u128, file: String) -> Result<()> {
        // Until the commit, the file of sound rows would be taken for garbage.
        let _paused = self.files.pause().await;
        if self.catalog.has_committed(id) {
            return self.orders.announce_commit().await;
        }
        // That file gets a folder of its own, whose id is lower than those of the new regions.
        let mut folder = 0;
        self.catalog
            .commit(None, |catalog| {
                folder = catalog.new_id();
                Ok(Effects::default())
            })
            .await?;
        let done = self.replace_with_sound_rows(id, file, folder).await;
        // A commit that is in doubt may refer to the new file, so the collector must not run yet.
        while self.catalog.resolve_doubt().await.is_err() {
            time::sleep(self.tick).await;
        }
        self.garbage.add_regions([folder]);
        done?;
        self.orders.announce_commit().await
    }

    async fn replace_with_sound_rows(
        &self,
        id: u128,
        file: String,
        folder: RegionId,
    ) -> Result<()> {
        let (disk, catalog, name) =
            (self.engine.disk.clone(), self.catalog.current(), file.clone());
        let (uses, saved) = off_thread(move || {
            let regions = catalog.tables.values().flat_map(|table| table.regions()).collect();
            let uses = repair::uses(&*disk, regions, &name)?;
            let new_name = layout::numbered(&layout::region_folder(folder), 1, layout::STORE_FILE);
            repair::set_aside(&*disk, &uses[0], new_name).map(|saved| (uses, saved))
        })
        .await?;
        let choose = |catalog: &Catalog| {
            let regions = uses.iter().map(|it| catalog.region(it.region.id));
            let changed = |_| Error::Unavailable("a region has changed meanwhile".into());
            regions.collect::<Result<_>>().map_err(changed)
        };
        let edit = |catalog: &mut Catalog| {
            let mut inheritance =
                Inheritance { set_aside: Some((file, saved)), ..Inheritance::default() };
            let ids: HashSet<_> = uses.iter().map(|it| it.region.id).collect();
            let stores = uses.iter().map(|it| (&it.region.table.name, &it.family.schema.name));
            for (table, family) in stores.collect::<BTreeSet<_>>() {
                catalog.renumber_regions(table, |id| ids.contains(&id), &mut inheritance);
                catalog.rebuild_indexes(table, family);
            }
            Ok(inheritance)
        };
        self.renumberer.run(Some(id), choose, edit).await
    }
}

fn regions_needing_lost_records(
    engine: &Engine,
    catalog: &Catalog,
    log: ServerId,
) -> Result<Vec<RegionSpec>> {
    let mut check = catalog.log_check([&*engine.disk, &*engine.log_disk], true)?;
    let mut regions = Vec::new();
    for region in catalog.tables.values().flat_map(|table| table.regions()) {
        let losses = match Listing::read(&*engine.disk, region.id) {
            Err(Error::Damaged { .. }) => continue,
            listing => check.losses(region.id, &listing?)?,
        };
        regions.extend(losses.iter().any(|(lossy, _)| *lossy == log).then_some(region));
    }
    Ok(regions)
}

/// The logs of dead servers that hold records of a region, oldest first.
fn dead_logs_of(engine: &Engine, catalog: &Catalog, region: RegionId) -> Result<Vec<ServerId>> {
    let mut check = catalog.log_check([&*engine.disk, &*engine.log_disk], true)?;
    let mut logs = BTreeSet::new();
    for log in used_logs(engine)?.into_iter().filter(|log| !catalog.is_enrolled(*log)) {
        // Until it is sealed, the end of an appended log cannot be read.
        match Seals::default().seal(engine, log) {
            Ok(_) | Err(Error::Damaged { .. }) => {}
            Err(error) => return Err(error),
        }
        let last = check.audit(log)?.map_or(0, |audit| audit.last_read(region));
        logs.extend((last > 0).then_some((last, log)));
    }
    Ok(logs.into_iter().map(|(_, log)| log).collect())
}
