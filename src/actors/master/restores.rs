//! The master's part in restoring one table from a backup. Its last step is a change of schema.

use bytes::Bytes;

use super::Office;
use super::commit::Effects;
use crate::actors::off_thread;
use crate::catalog::Catalog;
use crate::catalog::table_upload::{RestoreFolder, TableImage};
use crate::model::{Error, Result};
use crate::rpc::message::TableRestore;

impl Office {
    /// Commits the hidden snapshot, with manifests that name the files which are yet to come.
    pub async fn begin_restore(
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
            // What would refuse the table in the end does so now, before any file is sent.
            let mut trial = catalog.clone();
            trial.finish_restore(pin, &table, replace)?;
            self.check_growth(&trial)?;

            let manifests = image.manifests_in(RestoreFolder::of(catalog, pin)?, ids)?;
            let tables = &catalog.restoring(pin)?.tables;
            let newborn = tables.iter().flat_map(|table| table.regions()).collect();
            Ok(Effects { newborn, manifests, modules, ..Effects::default() })
        };
        self.commit(Some(id), begin).await?;
        self.announce().await
    }

    /// Fails unless every file of the table has arrived.
    pub async fn check_restore_is_whole(&self, pin: u64) -> Result<()> {
        let (catalog, disk) = (self.catalog(), self.node.engine.disk.clone());
        // The commit tells a retry from a restore that has lapsed.
        let Ok(folder) = RestoreFolder::of(&catalog, pin) else { return Ok(()) };
        off_thread(move || folder.check_whole(&*disk, catalog.restoring(pin)?)).await
    }
}
