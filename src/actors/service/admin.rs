//! Requests about tables and namespaces. Only a change goes to the master; the rest is answered from the
//! published catalog and regions.

use futures::future::try_join_all;
use regex::Regex;

use super::Router;
use crate::actors::master::Change;
use crate::actors::region::ToRegion;
use crate::actors::{Reply, ask};
use crate::model::{Error, Escaped, Namespace, Result, limits};
use crate::rpc::message::{
    AdminRequest, Location, Locations, RegionInfo, Response, Status, TableInfo, Task,
};
use crate::storage::catalog::{Catalog, RegionSpec, TableEntry};

impl Router {
    pub(super) fn locate(&self, table: &str) -> Result<Locations> {
        let catalog = self.node.catalog.load();
        let table = catalog.enabled_table(table)?;
        let location =
            |spec: RegionSpec| Location { region: spec.id, range: spec.range, server: None };
        Ok(Locations {
            table_id: table.spec.id,
            regions: table.regions().map(location).collect(),
            servers: Vec::new(),
        })
    }

    pub(super) async fn admin(&self, id: u128, request: AdminRequest) -> Result<Response> {
        let catalog = self.node.catalog.load_full();
        let family_id = |table: &str, family: Option<String>| -> Result<_> {
            let spec = &catalog.table(table)?.spec;
            family.map(|name| Ok(spec.families[spec.family_index(&name)?].id)).transpose()
        };
        Ok(match request {
            AdminRequest::Describe(table) => {
                Response::Tables(vec![describe(catalog.table(&table)?)])
            }
            AdminRequest::List { namespace, pattern } => {
                // Compiling a pattern can take long.
                let listing = self.node.read_slowly(move || list(&catalog, namespace, pattern));
                Response::Tables(listing.await?)
            }
            AdminRequest::IsAvailable(table) => {
                let table = catalog.table(&table)?;
                let are_open = table.regions().all(|spec| self.region_info(spec).available);
                Response::Available(table.enabled && are_open)
            }
            AdminRequest::ListRegions { table, .. } => {
                let regions = catalog.enabled_table(&table)?.regions();
                Response::Regions(regions.map(|spec| self.region_info(spec)).collect())
            }
            AdminRequest::DescribeNamespace(name) => {
                Response::Namespaces(vec![catalog.namespace(&name)?])
            }
            AdminRequest::ListNamespaces => Response::Namespaces(catalog.namespaces()),
            AdminRequest::Status => Response::Status(self.status()),
            AdminRequest::Flush { table, family } => {
                // A region flushes all of its families together.
                family_id(&table, family)?;
                self.ask_regions(&table, ToRegion::Flush).await?;
                Response::Done
            }
            AdminRequest::Compact { table, family, major } => {
                let family = family_id(&table, family)?;
                self.ask_regions(&table, |reply| ToRegion::Compact { family, major, reply })
                    .await?;
                Response::Done
            }
            request => {
                ask(&self.master, |reply| Change { id, request, reply }).await?;
                Response::Done
            }
        })
    }

    fn region_info(&self, RegionSpec { id, range, table }: RegionSpec) -> RegionInfo {
        let open = self.node.region(id).ok();
        let files = open.iter().flat_map(|region| region.view.files.iter().flatten());
        RegionInfo {
            id,
            server: None,
            memstore_bytes: 0,
            requests_per_second: 0,
            range,
            available: open
                .as_ref()
                .is_some_and(|it| it.view.region.table.revision >= table.revision),
            store_files: files.clone().count() as u64,
            store_file_bytes: files.map(|file| file.info.bytes).sum(),
        }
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
        let tasks = self.node.tasks.iter().map(|task| Task {
            description: task.key().clone(),
            running_ms: engine.clock.uptime().saturating_sub(*task.value()).as_millis() as u64,
        });
        let mut tasks: Vec<_> = tasks.collect();
        tasks.sort_by_key(|task| std::cmp::Reverse(task.running_ms));
        Status {
            tasks,
            version: env!("CARGO_PKG_VERSION").into(),
            servers: 1,
            tables: self.node.catalog.load().tables.len() as u64,
            regions: regions.len() as u64,
            store_files: files.clone().count() as u64,
            store_file_bytes: files.map(|file| file.info.bytes).sum(),
            memstore_bytes: engine.memstores.used() as u64,
            cache_bytes: engine.cache.memory(),
            blocks_read: engine.cache.misses(),
            ..Status::default()
        }
    }
}

fn describe(table: &TableEntry) -> TableInfo {
    TableInfo {
        schema: table.spec.schema(),
        enabled: table.enabled,
        split_keys: table.split_keys(),
    }
}

fn list(
    catalog: &Catalog,
    namespace: Option<String>,
    pattern: Option<String>,
) -> Result<Vec<TableInfo>> {
    let mut tables = match namespace {
        Some(namespace) => catalog.tables_in(&namespace)?,
        None => catalog.tables.values().collect(),
    };
    if let Some(pattern) = pattern {
        let regex = whole_name_pattern(&pattern)?;
        tables.retain(|table| {
            let (namespace, short) = Namespace::split(&table.spec.name);
            // A table of the default namespace has two spellings, but a pattern that names no
            // namespace, such as `d.*`, must not match them all.
            regex.is_match(&table.spec.name)
                || (pattern.trim_start_matches('^').starts_with("default:")
                    && regex.is_match(&format!("{namespace}:{short}")))
        });
    }
    Ok(tables.into_iter().map(describe).collect())
}

fn whole_name_pattern(pattern: &str) -> Result<Regex> {
    limits::check_size("the pattern", pattern.len(), limits::MAX_REGEX)?;
    // Checked alone first, so that an error shows only what the user wrote.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
        let pattern = Escaped(pattern.as_bytes());
        Error::Invalid(format!("'{pattern}' is not a regular expression: {error}"))
    })
}
