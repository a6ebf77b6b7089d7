//! The names and the contents of the znodes that HBase's clients read.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::Registry;
use crate::actors::node::{CatalogCache, Membership};
use crate::catalog::Catalog;
use crate::config::Config;
use crate::hbase::meta::{self, with_pb_magic};
use crate::hbase::proto::{self, Message, OneText, ServerNames};

pub const ID_ZNODE: &str = "hbaseid";
pub const MASTER_ZNODE: &str = "master";
/// The child of HBase's znode that has a znode for each table.
pub const TABLES_ZNODE: &str = "table";
/// HBase's number for the state of a region that is open.
const OPEN: u64 = 3;

pub struct Znodes {
    config: Arc<Config>,
    pub(super) registry: Registry,
    pub(super) catalog: Arc<CatalogCache>,
}

impl Znodes {
    pub fn new(
        config: Arc<Config>,
        membership: Arc<Membership>,
        catalog: Arc<CatalogCache>,
    ) -> Self {
        Self { config, registry: Registry::new(membership), catalog }
    }

    /// The path of HBase's znode, which the others are under. `None` without `[hbase]`.
    pub fn parent(&self) -> Option<&str> {
        self.config.hbase.as_ref().map(|config| &config.znode[..])
    }

    /// The start of every znode of this cluster, which names its writer. Clients skip it.
    pub fn header(&self) -> Vec<u8> {
        let writer = format!("minke:{}", self.registry.cluster_id());
        [&[0xFF][..], &(writer.len() as u32).to_be_bytes(), writer.as_bytes()].concat()
    }

    /// The name and content of each znode that leads clients to this node.
    pub fn of_server(&self) -> [(&'static str, Bytes); 3] {
        let own_name = || self.registry.own_name();
        let meta = proto::MetaServer { server: own_name(), protocol_version: 0, state: OPEN };
        [
            (ID_ZNODE, self.content(OneText { value: self.registry.cluster_id() })),
            (MASTER_ZNODE, self.content(ServerNames { servers: vec![own_name()] })),
            ("meta-region-server", self.content(meta)),
        ]
    }

    /// The znode of each table, by its name, which says whether it is enabled. Under access control
    /// there are none: they would show every table's name, and the clients that read them cannot
    /// log in.
    pub fn of_tables(&self, catalog: &Catalog) -> BTreeMap<String, Bytes> {
        let tables = catalog.tables.values();
        tables
            .filter(|table| table.spec.index_state.is_none() && self.config.access.is_none())
            .map(|table| (table.spec.name.clone(), self.content(meta::state(table.enabled))))
            .collect()
    }

    fn content(&self, message: impl Message) -> Bytes {
        [&self.header()[..], &with_pb_magic(&message)].concat().into()
    }
}
