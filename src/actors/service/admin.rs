//! Requests about tables. Only a change goes to the master; the rest is answered from the
//! published catalog and regions.

use futures::future::try_join_all;

use super::Router;
use crate::actors::master::Change;
use crate::actors::region::ToRegion;
use crate::actors::{Reply, ask};
use crate::model::Result;
use crate::rpc::message::{AdminRequest, Location, Locations, Response, Status, TableInfo};
use crate::storage::catalog::{RegionSpec, TableEntry};

impl Router {
    pub(super) fn locate(&self, table: &str) -> Result<Locations> {
        let catalog = self.node.catalog.load();
        let table = catalog.enabled_table(table)?;
        let location =
            |spec: RegionSpec| Location { region: spec.id, range: spec.range, server: None };
        Ok(Locations { table_id: table.spec.id, regions: table.regions().map(location).collect() })
    }

    pub(super) async fn admin(&self, id: u128, request: AdminRequest) -> Result<Response> {
        let catalog = self.node.catalog.load_full();
        match request {
            AdminRequest::Describe(table) => {
                return Ok(Response::Tables(vec![describe(catalog.table(&table)?)]));
            }
            AdminRequest::List => {
                return Ok(Response::Tables(catalog.tables.values().map(describe).collect()));
            }
            AdminRequest::Status => return Ok(Response::Status(self.status())),
            AdminRequest::Flush(table) => self.ask_regions(&table, ToRegion::Flush).await?,
            AdminRequest::Compact { table, major } => {
                self.ask_regions(&table, |reply| ToRegion::Compact { major, reply }).await?;
            }
            AdminRequest::Create { .. }
            | AdminRequest::Disable(_)
            | AdminRequest::Enable(_)
            | AdminRequest::Drop(_) => {
                ask(&self.master, |reply| Change { id, request, reply }).await?
            }
        }
        Ok(Response::Done)
    }

    async fn ask_regions(
        &self,
        table: &str,
        message: impl Fn(Reply<()>) -> ToRegion,
    ) -> Result<()> {
        let mut asked = Vec::new();
        for location in self.locate(table)?.regions {
            asked.push(ask(&self.node.region(location.region)?.address, &message));
        }
        try_join_all(asked).await.map(drop)
    }

    fn status(&self) -> Status {
        let (engine, regions) = (&self.node.engine, self.node.open_regions());
        let files = regions.iter().flat_map(|region| region.view.files.iter().flatten());
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            servers: 1,
            tables: self.node.catalog.load().tables.len() as u64,
            regions: regions.len() as u64,
            store_files: files.clone().count() as u64,
            store_file_bytes: files.map(|file| file.info.bytes).sum(),
            memstore_bytes: engine.memstores.used() as u64,
            cache_bytes: engine.cache.memory(),
            blocks_read: engine.cache.misses(),
        }
    }
}

fn describe(table: &TableEntry) -> TableInfo {
    let split_keys = table.regions().skip(1).map(|region| region.range.start).collect();
    TableInfo { schema: table.spec.schema(), enabled: table.enabled, split_keys }
}
