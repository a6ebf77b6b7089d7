//! The master's part in restoring one table from a backup into a running database.
//!
//! A restore begins with the commit of a hidden snapshot. The client then uploads the files, and a
//! schema change turns the snapshot into the table.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::active::{Core, Dependencies};
use super::catalog_writer::{CatalogWriter, Effects};
use super::new_regions::NewRegions;
use super::orders::OrderSender;
use crate::actors::off_thread;
use crate::catalog::Catalog;
use crate::catalog::table_upload::{RestoreFolder, TableImage};
use crate::model::{Error, Result};
use crate::rpc::message::TableRestore;
use crate::storage::disk::Disk;

pub struct TableRestores {
    catalog: Rc<CatalogWriter>,
    orders: Rc<OrderSender>,
    disk: Arc<dyn Disk>,
}

impl TableRestores {
    pub fn new(node: &Dependencies, core: &Core) -> Self {
        Self {
            catalog: core.catalog.clone(),
            orders: core.orders.clone(),
            disk: node.engine.disk.clone(),
        }
    }

    /// Commits the hidden snapshot, with manifests that name the files which are yet to come.
    pub async fn begin(
        &self,
        id: u128,
        restore: TableRestore,
        modules: Vec<(u64, Bytes)>,
    ) -> Result<()> {
        let TableRestore { pin, table, replace, coprocessors, image } = restore;
        let parse = move || {
            let malformed =
                |error| Error::Invalid(format!("the table to restore is malformed: {error}"));
            serde_json::from_slice::<TableImage>(&image).map_err(malformed)
        };
        let image = off_thread(parse).await?;
        let begin = |catalog: &mut Catalog| {
            let ids = catalog.begin_restore(pin, image.snapshot.clone(), coprocessors)?;
            // A trial of the last step refuses the table now, before any file is sent.
            let mut trial = catalog.clone();
            trial.finish_restore(pin, &table, replace)?;
            self.catalog.check_growth(&trial)?;

            let manifests = image.manifests_in(RestoreFolder::of(catalog, pin)?, ids)?;
            let tables = &catalog.restoring(pin)?.tables;
            let specs = tables.iter().flat_map(|table| table.regions()).collect();
            let new_regions = NewRegions { specs, manifests, ..NewRegions::default() };
            Ok(Effects { new_regions, modules, ..Effects::default() })
        };
        self.catalog.commit(Some(id), begin).await?;
        self.orders.announce_commit().await
    }

    /// Fails unless every file of the table has arrived.
    pub async fn check_files_arrived(&self, pin: u64) -> Result<()> {
        let (catalog, disk) = (self.catalog.current(), self.disk.clone());
        // Without the snapshot, this is a retry or the restore has expired. The commit tells which.
        let Ok(folder) = RestoreFolder::of(&catalog, pin) else { return Ok(()) };
        off_thread(move || folder.check_complete(&*disk, catalog.restoring(pin)?)).await
    }
}
