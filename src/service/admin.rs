//! Requests about tables, namespaces and servers. Only a change goes to the master; the rest is
//! answered from this node's copy of the catalog, and by asking the servers concerned.

use std::sync::Arc;

use futures::future::try_join_all;
use regex::Regex;

use super::Router;
use crate::actors::peers::unfitting;
use crate::catalog::{Catalog, Snapshot, TableEntry, by_owner};
use crate::coprocessor::chain::report;
use crate::model::access::AccessChange;
use crate::model::ids::RegionId;
use crate::model::index::IndexedColumn;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Escaped, KeyRange, Namespace, Result, limits};
use crate::rpc::Caller;
use crate::rpc::message::{AdminRequest, Location, Locations, Response, SnapshotInfo, TableInfo};
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::runtime;

impl Router {
    pub(super) fn locate(&self, table: &str, range: &KeyRange) -> Result<Locations> {
        let catalog = self.node.catalog.current()?;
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

    pub(super) async fn admin(
        &self,
        caller: &Caller,
        id: u128,
        request: AdminRequest,
    ) -> Result<Response> {
        let catalog = self.node.catalog.current()?;
        let family_id = |table: &str, family: Option<String>| -> Result<_> {
            let spec = &catalog.table(table)?.spec;
            family.map(|name| Ok(spec.families[spec.family_index(&name)?].id)).transpose()
        };
        let user = caller.identity.user().map(String::from);
        Ok(match request {
            AdminRequest::WhoAmI => Response::User(user),
            AdminRequest::ListGrants => Response::Grants(catalog.access.grants().collect()),
            AdminRequest::ListTokens => Response::Tokens(catalog.access.tokens()),
            AdminRequest::ListQuotas => Response::Quotas(self.list_quotas(&catalog).await),
            AdminRequest::ChangeAccess(AccessChange::Grant(_) | AccessChange::AddToken { .. })
                if self.node.config.access.is_none() =>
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
                    self.node.blocking_reads.run(move || list(&catalog, namespace, pattern));
                Response::Tables(listing.await?)
            }
            AdminRequest::IsAvailable(table) => {
                let table = catalog.table(&table)?;
                let regions = self.region_infos(&catalog, table.regions().collect()).await;
                Response::Available(table.enabled && regions.iter().all(|it| it.available))
            }
            AdminRequest::ListRegions { table, row } => {
                let table = catalog.enabled_table(&table)?;
                let specs = row
                    .map_or_else(|| table.regions().collect(), |row| vec![table.region_of(&row)]);
                Response::Regions(self.region_infos(&catalog, specs).await)
            }
            AdminRequest::DescribeNamespace(name) => {
                Response::Namespaces(vec![catalog.namespace(&name)?])
            }
            AdminRequest::ListNamespaces => Response::Namespaces(catalog.namespaces()),
            AdminRequest::ListGroups => {
                let members = self.node.membership.members.borrow().clone();
                let live: Vec<_> = members.iter().map(|member| &member.address[..]).collect();
                Response::Groups(catalog.groups(&live))
            }
            AdminRequest::CleanIndex { column, keys } => {
                self.clean_index(&catalog, &column, keys).await?
            }
            AdminRequest::ListSnapshots { tables, names } => {
                let listing =
                    self.node.blocking_reads.run(move || list_snapshots(&catalog, tables, names));
                Response::Snapshots(listing.await?)
            }
            AdminRequest::Storage(request) if !request.is_change() => {
                self.storage(catalog, request).await?
            }
            AdminRequest::Status => Response::Status(self.status(&catalog).await),
            AdminRequest::Heat { table, window, kind } => {
                Response::Heat(self.heat_map(catalog.table(&table)?.spec.id, window, kind).await?)
            }
            AdminRequest::Flush { table, family } => {
                // A region flushes all of its families together.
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
                    _ => return Err(unfitting()),
                }
            }
        })
    }

    async fn clean_index(
        &self,
        catalog: &Catalog,
        column: &IndexedColumn,
        hint: Option<KeyRange>,
    ) -> Result<Response> {
        let ((table, index), host) = (catalog.index(column)?, &self.node.coprocessors);
        catalog.enabled_table(&table.name)?;
        let (indexer, is_hint) = (host.indexer(table, index), hint.is_some());
        let clean = async move || indexer.clean(hint.unwrap_or_default()).await;
        if !is_hint {
            return host.run(clean).await.map(Response::Changed);
        }
        if self.cleaning.insert(index.table) {
            let (being_cleaned, id, cleaning) =
                (self.cleaning.clone(), index.table, host.run(clean));
            runtime::spawn(async move {
                report(cleaning.await);
                being_cleaned.remove(&id);
            });
        }
        Ok(Response::Done)
    }

    async fn ask_owners(
        &self,
        table: &TableEntry,
        request: impl Fn(Vec<RegionId>) -> PeerRequest,
    ) -> Result<Response> {
        let owned = by_owner(table.entries().iter().map(|it| (it.owner, it.id)));
        let request = &request;
        let asked = owned.into_iter().map(|(owner, ids)| async move {
            for part in ids.chunks(self.node.config.regions_at_once()) {
                self.peers.call(owner, request(part.into())).await?;
            }
            Ok::<_, Error>(())
        });
        try_join_all(asked).await.map(|_| Response::Done)
    }
}

fn describe(catalog: &Catalog, table: &TableEntry) -> TableInfo {
    TableInfo {
        schema: table.spec.schema(),
        enabled: table.enabled,
        split_keys: table.split_keys(),
        indexes: catalog.index_infos(&table.spec),
    }
}

fn list(
    catalog: &Catalog,
    namespace: Option<String>,
    pattern: Option<String>,
) -> Result<Vec<TableInfo>> {
    let mut tables = match namespace {
        Some(namespace) => catalog.tables_in(&namespace)?,
        None => catalog.tables.values().filter(|table| table.spec.index_state.is_none()).collect(),
    };
    if let Some(pattern) = pattern {
        let matches = table_pattern(pattern)?;
        tables.retain(|table| matches(&table.spec.name));
    }
    Ok(tables.into_iter().map(|table| describe(catalog, table)).collect())
}

fn list_snapshots(
    catalog: &Catalog,
    tables: Option<String>,
    names: Option<String>,
) -> Result<Vec<SnapshotInfo>> {
    let tables = tables.map(table_pattern).transpose()?;
    let names = names.as_deref().map(whole_name_pattern).transpose()?;
    let snapshots = catalog.snapshots().filter(|(name, snapshot)| {
        tables.as_ref().is_none_or(|matches| matches(&snapshot.table))
            && names.as_ref().is_none_or(|regex| regex.is_match(name))
    });
    let describe = |(name, snapshot): (&String, &Arc<Snapshot>)| SnapshotInfo {
        name: name.clone(),
        table: snapshot.table.clone(),
        taken_at: snapshot.taken_at,
    };
    Ok(snapshots.map(describe).collect())
}

fn table_pattern(pattern: String) -> Result<impl Fn(&str) -> bool> {
    let regex = whole_name_pattern(&pattern)?;
    Ok(move |table: &str| {
        let (namespace, short) = Namespace::split(table);
        // A table of the default namespace has two spellings, but a pattern that names no
        // namespace, such as `d.*`, must not match them all.
        regex.is_match(table)
            || (pattern.trim_start_matches('^').starts_with("default:")
                && regex.is_match(&format!("{namespace}:{short}")))
    })
}

fn whole_name_pattern(pattern: &str) -> Result<Regex> {
    limits::check_size("the pattern", pattern.len(), limits::MAX_REGEX)?;
    // Checked alone first, so that an error shows only what the user wrote.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
        let pattern = Escaped(pattern.as_bytes());
        Error::Invalid(format!("'{pattern}' is not a regular expression: {error}"))
    })
}
