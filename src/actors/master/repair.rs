//! Replaces a damaged store file, or sets it aside.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use super::Office;
use super::commit::Effects;
use crate::actors::off_thread;
use crate::model::{Error, Result};
use crate::storage::catalog::{Catalog, Heritage, RegionId};
use crate::storage::{layout, repair};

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

    /// The regions that have it make way for new ones, which have its sound rows in its place.
    /// Snapshots never change, and keep the file.
    pub async fn set_aside(self: &Rc<Self>, id: u128, file: String) -> Result<()> {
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
            tokio::time::sleep(self.node.config.tick).await;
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
