//! A znode for each table, which says whether it is enabled.
//!
//! HBase 1's clients read a table's state from ZooKeeper, and take a table that has no znode for
//! neither enabled nor disabled.

use std::collections::BTreeMap;

use bytes::Bytes;
use tokio::sync::watch;

use super::marked;
use crate::actors::Node;
use crate::catalog::Catalog;
use crate::cluster::Board;
use crate::hbase::meta;
use crate::model::Result;
use crate::runtime::time;

/// The child of HBase's znode that holds them.
pub const FOLDER: &str = "table";

/// By the name of the table. Under access control there are none: they would show every table's
/// name, and those clients cannot log in.
pub fn znodes(node: &Node, catalog: &Catalog) -> BTreeMap<String, Bytes> {
    let tables = catalog.tables.values();
    tables
        .filter(|table| table.spec.index_state.is_none() && node.config.access.is_none())
        .map(|table| (table.spec.name.clone(), marked(node, meta::state(table.enabled))))
        .collect()
}

/// Copies the states into a cluster's ZooKeeper.
#[derive(Default)]
pub struct TableStateMirror {
    /// The version of the catalog that ZooKeeper shows. `None` unless this node does the copying.
    version: watch::Sender<Option<u64>>,
}

impl TableStateMirror {
    /// Waits until ZooKeeper shows what this node knows now.
    pub async fn caught_up(&self, node: &Node) {
        let wanted = node.catalog.load().version;
        let _ = self.version.subscribe().wait_for(|it| it.is_none_or(|it| it >= wanted)).await;
    }

    pub(super) async fn run(&self, node: &Node, board: &dyn Board, parent: &str) {
        let (folder, mut shown) = (format!("{parent}/{FOLDER}"), BTreeMap::new());
        self.version.send_replace(Some(0));
        loop {
            let catalog = node.catalog.load_full();
            if *self.version.borrow() != Some(catalog.version) {
                match update(board, &folder, &mut shown, znodes(node, &catalog)).await {
                    Ok(()) => drop(self.version.send_replace(Some(catalog.version))),
                    Err(error) => tracing::warn!(%error, "cannot publish the states of tables"),
                }
            }
            time::sleep(node.config.tick / 10).await;
        }
    }
}

async fn update(
    board: &dyn Board,
    folder: &str,
    shown: &mut BTreeMap<String, Bytes>,
    wanted: BTreeMap<String, Bytes>,
) -> Result<()> {
    let dropped: Vec<_> = shown.keys().filter(|it| !wanted.contains_key(*it)).cloned().collect();
    for name in dropped {
        // Clients take an empty znode for a missing one.
        board.post(folder, &name, &[], false).await?;
        shown.remove(&name);
    }
    for (name, content) in wanted {
        if shown.get(&name) != Some(&content) {
            // What the znode holds is unknown if this fails.
            shown.insert(name.clone(), Bytes::new());
            board.post(folder, &name, &content, false).await?;
            shown.insert(name, content);
        }
    }
    Ok(())
}
