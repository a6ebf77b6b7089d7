//! A znode for each table, which says whether it is enabled.
//!
//! HBase 1's clients read a table's state from ZooKeeper, and take a table that has no znode for
//! neither enabled nor disabled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;

use super::znodes::{TABLES_ZNODE, Znodes};
use crate::actors::node::CatalogCache;
use crate::cluster::ZnodeStore;
use crate::model::Result;
use crate::runtime::time;

/// Copies the states into a cluster's ZooKeeper.
pub struct TableStateMirror {
    catalog: Arc<CatalogCache>,
    /// The version of the catalog that ZooKeeper shows. `None` unless this node does the copying.
    version: watch::Sender<Option<u64>>,
}

impl TableStateMirror {
    pub fn new(catalog: Arc<CatalogCache>) -> Self {
        Self { catalog, version: watch::Sender::default() }
    }

    /// Waits until ZooKeeper shows what this node knows now.
    pub async fn caught_up(&self) {
        let wanted = self.catalog.load().version;
        let _ = self.version.subscribe().wait_for(|it| it.is_none_or(|it| it >= wanted)).await;
    }

    pub(super) async fn run(
        &self,
        znodes: &Znodes,
        store: &dyn ZnodeStore,
        parent: &str,
        tick: Duration,
    ) {
        let (folder, mut shown) = (format!("{parent}/{TABLES_ZNODE}"), BTreeMap::new());
        self.version.send_replace(Some(0));
        loop {
            let catalog = self.catalog.load_full();
            if *self.version.borrow() != Some(catalog.version) {
                match update(store, &folder, &mut shown, znodes.of_tables(&catalog)).await {
                    Ok(()) => drop(self.version.send_replace(Some(catalog.version))),
                    Err(error) => tracing::warn!(%error, "cannot publish the states of tables"),
                }
            }
            time::sleep(tick / 10).await;
        }
    }
}

async fn update(
    store: &dyn ZnodeStore,
    folder: &str,
    shown: &mut BTreeMap<String, Bytes>,
    wanted: BTreeMap<String, Bytes>,
) -> Result<()> {
    let dropped: Vec<_> = shown.keys().filter(|it| !wanted.contains_key(*it)).cloned().collect();
    for name in dropped {
        // Clients take an empty znode for a missing one.
        store.post(folder, &name, &[], false).await?;
        shown.remove(&name);
    }
    for (name, content) in wanted {
        if shown.get(&name) != Some(&content) {
            // What the znode holds is unknown if this fails.
            shown.insert(name.clone(), Bytes::new());
            store.post(folder, &name, &content, false).await?;
            shown.insert(name, content);
        }
    }
    Ok(())
}
