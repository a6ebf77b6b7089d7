//! Replaces a damaged store file, or sets aside a store file, a manifest or the damage in a log.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use futures::future::join_all;

use super::Office;
use super::commit::Effects;
use crate::actors::off_thread;
use crate::catalog::{Catalog, RegionEntry};
use crate::model::ids::{RegionId, ServerId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::runtime::time;
use crate::storage::Engine;
use crate::storage::disk::layout;
use crate::storage::log::used_logs;
use crate::storage::manifest::{self, Heritage, Listing};
use crate::storage::repair::{self, Damaged};

impl Office {
    /// The file keeps its name, so every table and snapshot that shares it is whole again.
    pub async fn replace_file(&self, file: String) -> Result<()> {
        // A repetition must not take the file for damaged while this is writing it.
        let _turn = self.garbage.lock().await;
        let (disk, catalog) = (self.node.engine.disk.clone(), self.catalog());
        let uses = off_thread(move || {
            let tables = catalog.tables.values().chain(catalog.frozen_tables());
            let uses = repair::uses(&*disk, tables.flat_map(|it| it.regions()).collect(), &file)?;
            repair::replace(&disk, &uses[0].info).map(|()| uses)
        });
        let uses = uses.await?;
        self.commit(None, |catalog| {
            let tables: BTreeSet<_> = uses.iter().map(|it| &it.region.table.name).collect();
            tables.into_iter().for_each(|table| catalog.reopen(table));
            Ok(Effects::default())
        })
        .await?;
        self.announce().await
    }

    /// Says whether running regions still had all that the damaged log or manifest has lost.
    pub async fn set_aside(self: &Rc<Self>, id: u128, file: String) -> Result<bool> {
        match Damaged::named(&file)? {
            Damaged::StoreFile => self.set_aside_store_file(id, file).await.map(|()| false),
            Damaged::Manifest(region) => self.set_aside_manifest(region).await,
            Damaged::Log(log) => self.set_aside_log(log).await,
            Damaged::Catalog => Err(Error::Invalid(
                "the catalog is repaired while no server runs, with --data or --config".into(),
            )),
        }
    }

    /// A region that is open has its writes in memory, and flushes them. One that is closed because
    /// it needs the damaged parts of the log opens without them.
    async fn set_aside_log(&self, log: ServerId) -> Result<bool> {
        let (engine, catalog) = (self.node.engine.clone(), self.catalog());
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

        let (engine, catalog) = (self.node.engine.clone(), self.catalog());
        let mut losers =
            off_thread(move || regions_that_need_damage(&engine, &catalog, log)).await?;
        losers.retain(|region| !flushed.contains(&region.id));
        let (engine, is_lossless) = (self.node.engine.clone(), is_damaged && losers.is_empty());
        self.rebuild_indexes_of(&losers).await?;
        let accept =
            move || losers.iter().try_for_each(|it| manifest::repair::accept_loss(&engine, it.id));
        off_thread(accept).await?;
        self.announce().await.map(|()| is_lossless)
    }

    async fn set_aside_manifest(&self, id: RegionId) -> Result<bool> {
        // Garbage is judged by manifests, and this one may be about to name fewer files.
        let _turn = self.garbage.lock().await;
        let (engine, catalog) = (self.node.engine.clone(), self.catalog());
        let tables = catalog.tables.values().chain(catalog.frozen_tables());
        let region = tables.flat_map(|table| table.regions()).find(|region| region.id == id);
        let (region, disk) = (region.ok_or(Error::RegionNotFound(id))?, engine.disk.clone());
        let is_salvageable = off_thread(move || match Listing::read(&*disk, id) {
            Err(Error::Damaged { .. }) => manifest::repair::is_salvageable(&*disk, id).map(Some),
            read => read.map(|_| None),
        });
        // If it is sound, an earlier attempt has repaired it.
        let Some(is_salvageable) = is_salvageable.await? else {
            return self.announce().await.map(|()| false);
        };
        self.state.borrow_mut().collection.wants_files = true;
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
        self.announce().await.map(|()| false)
    }

    /// Comes before the regions open: an index cannot be built until they have, so it is never taken
    /// for ready in between.
    async fn rebuild_indexes_of(&self, regions: &[RegionSpec]) -> Result<()> {
        let families = regions.iter().flat_map(|RegionSpec { table, .. }| {
            table.families.iter().map(|family| (&table.name, &family.schema.name))
        });
        let families: BTreeSet<_> = families.collect();
        let rebuild = |catalog: &mut Catalog| {
            families.into_iter().for_each(|(table, family)| catalog.rebuild_indexes(table, family));
            Ok(Effects { frees_space: true, ..Effects::default() })
        };
        self.commit(None, rebuild).await.map(drop)
    }

    /// The regions that have it make way for new ones, which have its sound rows in its place.
    /// Snapshots never change, and keep the file.
    async fn set_aside_store_file(self: &Rc<Self>, id: u128, file: String) -> Result<()> {
        // Until the commit, the file of sound rows would be taken for garbage.
        let _turn = self.garbage.lock().await;
        if self.catalog().has_change(id) {
            return self.announce().await;
        }
        let mut folder = 0;
        self.commit(None, |catalog| {
            folder = catalog.new_id();
            Ok(Effects::default())
        })
        .await?;
        let done = self.do_without(id, file, folder).await;
        while self.end_doubt().await.is_err() {
            time::sleep(self.node.config.tick).await;
        }
        self.state.borrow_mut().collection.suspect([folder]);
        done?;
        self.announce().await
    }

    async fn do_without(self: &Rc<Self>, id: u128, file: String, folder: RegionId) -> Result<()> {
        let (disk, catalog, name) = (self.node.engine.disk.clone(), self.catalog(), file.clone());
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
            let mut heritage = Heritage { set_aside: Some((file, saved)), ..Heritage::default() };
            let ids: HashSet<_> = uses.iter().map(|it| it.region.id).collect();
            let stores = uses.iter().map(|it| (&it.region.table.name, &it.family.schema.name));
            for (table, family) in stores.collect::<BTreeSet<_>>() {
                catalog.renew(table, |id| ids.contains(&id), &mut heritage);
                catalog.rebuild_indexes(table, family);
            }
            Ok(heritage)
        };
        self.renew(Some(id), choose, edit).await
    }
}

fn regions_that_need_damage(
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

/// The logs of servers that have left which hold records of a region, oldest first.
fn dead_logs_of(engine: &Engine, catalog: &Catalog, region: RegionId) -> Result<Vec<ServerId>> {
    let mut check = catalog.log_check([&*engine.disk, &*engine.log_disk], true)?;
    let mut logs = BTreeSet::new();
    for log in used_logs(engine)?.into_iter().filter(|log| !catalog.is_enrolled(*log)) {
        let last = check.audit(log)?.map_or(0, |audit| audit.last_read(region));
        logs.extend((last > 0).then_some((last, log)));
    }
    Ok(logs.into_iter().map(|(_, log)| log).collect())
}
