//! Requests about tables, namespaces and servers. Only a change goes to the master; the rest is
//! answered from this node's copy of the catalog, and by asking the servers concerned.

mod heat_map;
mod index_cleaner;
mod listing;
mod status;
mod storage;

use std::sync::Arc;

use futures::future::try_join_all;
use heat_map::HeatMapHandler;
use index_cleaner::IndexCleaner;
use listing::{describe, list_snapshots, list_tables};
use status::StatusHandler;
use storage::StorageHandler;

use crate::actors::node::{BlockingReads, CatalogCache};
use crate::actors::{Node, Peers};
use crate::catalog::{TableEntry, by_owner};
use crate::config::Config;
use crate::model::access::AccessChange;
use crate::model::ids::RegionId;
use crate::model::spec::RegionSpec;
use crate::model::{Error, KeyRange, Result};
use crate::rpc::message::{AdminRequest, Location, Locations, Response};
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::rpc::{Caller, unexpected_response};

pub struct AdminHandler {
    config: Arc<Config>,
    catalog: Arc<CatalogCache>,
    blocking_reads: Arc<BlockingReads>,
    peers: Peers,
    status: StatusHandler,
    heat_maps: HeatMapHandler,
    storage: StorageHandler,
    index_cleaner: IndexCleaner,
}

impl AdminHandler {
    pub fn new(node: &Node, peers: &Peers) -> Self {
        Self {
            config: node.config.clone(),
            catalog: node.catalog.clone(),
            blocking_reads: node.blocking_reads.clone(),
            peers: peers.clone(),
            status: StatusHandler::new(node.membership.clone(), peers.clone()),
            heat_maps: HeatMapHandler::new(node, peers.clone()),
            storage: StorageHandler::new(node.engine.clone()),
            index_cleaner: IndexCleaner::new(node.coprocessors.clone()),
        }
    }

    /// The regions that hold a range of keys, and their servers.
    pub fn locate(&self, table: &str, range: &KeyRange) -> Result<Locations> {
        let catalog = self.catalog.current()?;
        let table = catalog.enabled_table(table)?;
        let enrolled = &catalog.servers.enrolled;
        let location = |RegionSpec { id, range, owner, .. }| Location {
            region: id,
            range,
            server: enrolled.get(&owner).cloned(),
        };
        Ok(Locations {
            table_id: table.spec.id,
            regions: table.regions_in(range).map(location).collect(),
            servers: enrolled.values().map(ToString::to_string).collect(),
        })
    }

    pub async fn handle(
        &self,
        caller: &Caller,
        id: u128,
        request: AdminRequest,
    ) -> Result<Response> {
        let catalog = self.catalog.current()?;
        let family_id = |table: &str, family: Option<String>| -> Result<_> {
            let spec = &catalog.table(table)?.spec;
            family.map(|name| Ok(spec.families[spec.family_index(&name)?].id)).transpose()
        };
        let user = caller.identity.user().map(String::from);
        Ok(match request {
            AdminRequest::WhoAmI => Response::User(user),
            AdminRequest::ListGrants => Response::Grants(catalog.access.grants().collect()),
            AdminRequest::ListTokens => Response::Tokens(catalog.access.tokens()),
            AdminRequest::ListQuotas => Response::Quotas(self.status.quotas(&catalog).await),
            AdminRequest::ChangeAccess(AccessChange::Grant(_) | AccessChange::AddToken { .. })
                if self.config.access.is_none() =>
            {
                let cause = "this server has no [access], so anyone may do anything";
                return Err(Error::Invalid(cause.into()));
            }
            AdminRequest::Describe(table) => {
                Response::Tables(vec![describe(&catalog, catalog.table(&table)?)])
            }
            AdminRequest::List { namespace, pattern } => {
                // Compiling a pattern can take long.
                let listing =
                    self.blocking_reads.run(move || list_tables(&catalog, namespace, pattern));
                Response::Tables(listing.await?)
            }
            AdminRequest::IsAvailable(table) => {
                let table = catalog.table(&table)?;
                let regions = self.status.region_infos(&catalog, table.regions().collect()).await;
                Response::Available(table.enabled && regions.iter().all(|it| it.available))
            }
            AdminRequest::ListRegions { table, row } => {
                let table = catalog.enabled_table(&table)?;
                let specs = row
                    .map_or_else(|| table.regions().collect(), |row| vec![table.region_of(&row)]);
                Response::Regions(self.status.region_infos(&catalog, specs).await)
            }
            AdminRequest::DescribeNamespace(name) => {
                Response::Namespaces(vec![catalog.namespace(&name)?])
            }
            AdminRequest::ListNamespaces => Response::Namespaces(catalog.namespaces()),
            AdminRequest::ListGroups => self.status.server_groups(&catalog),
            AdminRequest::CleanIndex { column, keys } => {
                self.index_cleaner.clean(&catalog, &column, keys).await?
            }
            AdminRequest::ListSnapshots { tables, names } => {
                let listing =
                    self.blocking_reads.run(move || list_snapshots(&catalog, tables, names));
                Response::Snapshots(listing.await?)
            }
            AdminRequest::Storage(request) if !request.is_change() => {
                self.storage.handle(catalog, request).await?
            }
            AdminRequest::Status => Response::Status(self.status.status(&catalog).await),
            AdminRequest::Heat { table, window, kind } => {
                let table = catalog.table(&table)?.spec.id;
                Response::Heat(self.heat_maps.handle(table, window, kind).await?)
            }
            AdminRequest::Flush { table, family } => {
                // The family is only checked, since a region flushes all of its families together.
                family_id(&table, family)?;
                self.ask_owners(catalog.enabled_table(&table)?, PeerRequest::Flush).await?
            }
            AdminRequest::Compact { table, family, major } => {
                let family = family_id(&table, family)?;
                let compact = |regions| PeerRequest::Compact { regions, family, major };
                self.ask_owners(catalog.enabled_table(&table)?, compact).await?
            }
            AdminRequest::FlushRegion(region) => {
                let owner = catalog.serving_region(region)?.owner;
                self.peers
                    .call(owner, PeerRequest::Flush(vec![region]))
                    .await
                    .map(|_| Response::Done)?
            }
            AdminRequest::CompactRegion { region, family, major } => {
                let RegionSpec { owner, table, .. } = catalog.serving_region(region)?;
                let (regions, family) = (vec![region], family_id(&table.name, family)?);
                let compact = PeerRequest::Compact { regions, family, major };
                self.peers.call(owner, compact).await.map(|_| Response::Done)?
            }
            request => {
                match self.peers.call_master(PeerRequest::Change { id, request, user }).await? {
                    PeerResponse::Changed(count) => Response::Changed(count),
                    _ => return Err(unexpected_response()),
                }
            }
        })
    }

    /// Sends each server a request for its regions of the table, a bounded number at a time.
    async fn ask_owners(
        &self,
        table: &TableEntry,
        request: impl Fn(Vec<RegionId>) -> PeerRequest,
    ) -> Result<Response> {
        let owned = by_owner(table.entries().iter().map(|it| (it.owner, it.id)));
        let request = &request;
        let asked = owned.into_iter().map(|(owner, ids)| async move {
            for part in ids.chunks(self.config.regions_at_once()) {
                self.peers.call(owner, request(part.into())).await?;
            }
            Ok::<_, Error>(())
        });
        try_join_all(asked).await.map(|_| Response::Done)
    }
}
