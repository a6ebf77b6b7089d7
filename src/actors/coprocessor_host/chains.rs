//! Puts together the chain of a table: the system coprocessors, the table's own, and its indexes.

use std::sync::Arc;

use super::Connections;
use super::loader::{Loader, stop_all};
use crate::coprocessor::Environment;
use crate::coprocessor::chain::{Chain, Loaded, Role};
use crate::model::Result;
use crate::model::spec::TableSpec;

pub struct ChainBuilder {
    loader: Loader,
    connections: Arc<Connections>,
    /// The coprocessors of the config file, which every chain shares.
    system: Vec<Loaded>,
}

/// The running coprocessors of one table.
pub struct TableChain {
    pub chain: Arc<Chain>,
    environment: Environment,
}

impl ChainBuilder {
    pub fn new(loader: Loader, connections: Arc<Connections>, system: Vec<Loaded>) -> Self {
        Self { loader, connections, system }
    }

    pub async fn start_table(&self, table: &TableSpec) -> Result<TableChain> {
        let environment = self.connections.environment(Some(&table.name));
        let mut loaded = self.system.clone();
        loaded.extend(self.loader.start_for_table(&table.coprocessors, &environment).await?);
        let indexes = table.indexes.iter().map(|index| self.connections.indexer(table, index));
        Ok(TableChain { chain: Chain::new(loaded, indexes.collect()).into(), environment })
    }

    pub async fn stop_system(&self) {
        stop_all(self.system.clone(), &self.connections.environment(None)).await;
    }
}

impl TableChain {
    /// Stops the table's own coprocessors. The system coprocessors go on serving other tables.
    pub async fn stop(&self) {
        self.chain.stop(|role| role == Role::Table, &self.environment).await;
    }
}
