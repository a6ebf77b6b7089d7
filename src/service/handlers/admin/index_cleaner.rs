//! Requests to delete the stale entries of an index.

use std::sync::Arc;

use dashmap::DashSet;

use crate::actors::coprocessor_host::Coprocessors;
use crate::catalog::Catalog;
use crate::coprocessor::chain::log_hook_failure;
use crate::model::ids::TableId;
use crate::model::index::IndexedColumn;
use crate::model::{KeyRange, Result};
use crate::rpc::message::Response;
use crate::runtime;

pub struct IndexCleaner {
    coprocessors: Arc<Coprocessors>,
    /// The indexes that are being cleaned in the background.
    running: Arc<DashSet<TableId>>,
}

impl IndexCleaner {
    pub fn new(coprocessors: Arc<Coprocessors>) -> Self {
        Self { coprocessors, running: Arc::default() }
    }

    /// Without `keys`, cleans the whole index and answers with the number of entries deleted.
    ///
    /// `keys` is a hint from a lookup that has met stale entries there. That range is cleaned in
    /// the background, unless an earlier hint for the same index is still being followed.
    pub async fn clean(
        &self,
        catalog: &Catalog,
        column: &IndexedColumn,
        keys: Option<KeyRange>,
    ) -> Result<Response> {
        let (table, index) = catalog.index(column)?;
        catalog.enabled_table(&table.name)?;
        let (indexer, is_hint) = (self.coprocessors.indexer(table, index), keys.is_some());
        let clean = async move || indexer.clean(keys.unwrap_or_default()).await;
        if !is_hint {
            return self.coprocessors.run(clean).await.map(Response::Changed);
        }
        if self.running.insert(index.table) {
            let (running, id) = (self.running.clone(), index.table);
            let cleaning = self.coprocessors.run(clean);
            runtime::spawn(async move {
                log_hook_failure(cleaning.await);
                running.remove(&id);
            });
        }
        Ok(Response::Done)
    }
}
