//! Commits changes to tables, namespaces, rights and the cluster's settings, and deletes what they
//! leave unused.

use std::collections::HashSet;
use std::rc::Rc;

use bytes::Bytes;
use futures::future::try_join_all;

use super::active::{Core, Dependencies};
use super::balancer::Balancer;
use super::catalog_writer::{CatalogWriter, Effects};
use super::failover::Failover;
use super::garbage::FileCollector;
use super::modules::{Modules, check_modules_present};
use super::new_regions::NewRegions;
use super::orders::OrderSender;
use super::servers::ServerManager;
use super::transitions::Renumberer;
use crate::actors::off_thread;
use crate::actors::peers::Peers;
use crate::catalog::{Catalog, by_owner};
use crate::cluster::upgrade;
use crate::model::ids::RegionId;
use crate::model::spec::{IndexState, RegionSpec};
use crate::model::{Error, Result};
use crate::rpc::message::{AdminRequest, StorageRequest};
use crate::rpc::peer::PeerRequest;
use crate::storage::Engine;
use crate::storage::disk::reserve;
use crate::storage::manifest::Inheritance;

pub struct SchemaChanges {
    catalog: Rc<CatalogWriter>,
    orders: Rc<OrderSender>,
    servers: Rc<ServerManager>,
    renumberer: Rc<Renumberer>,
    failover: Rc<Failover>,
    balancer: Rc<Balancer>,
    files: Rc<FileCollector>,
    modules: Rc<Modules>,
    engine: Engine,
    peers: Peers,
    default_versions: u32,
}

/// What a change has left unused.
#[derive(Default)]
struct Unused {
    regions: Vec<RegionId>,
    has_modules: bool,
}

/// The table whose regions a request closes while keeping their rows.
fn table_closed_by(request: &AdminRequest) -> Option<&str> {
    match request {
        AdminRequest::Disable(table) | AdminRequest::Alter { table, .. } => Some(table),
        AdminRequest::Modify(schema) => Some(&schema.name),
        AdminRequest::CreateIndex(column) => Some(&column.table),
        _ => None,
    }
}

/// Whether a request must work on a full disk too, and so may use the disk's reserve.
fn may_use_reserve(request: &AdminRequest) -> bool {
    use AdminRequest::*;
    matches!(
        request,
        Disable(_)
            | Drop(_)
            | Truncate { .. }
            | Alter { .. }
            | Modify(_)
            | DropIndex(_)
            | ChangeAccess(_)
            | DeleteSnapshot(_)
            | Storage(StorageRequest::Unpin(_) | StorageRequest::FinishBackup(_))
    )
}

impl SchemaChanges {
    pub fn new(
        node: &Dependencies,
        core: &Core,
        renumberer: &Rc<Renumberer>,
        failover: &Rc<Failover>,
        balancer: &Rc<Balancer>,
        files: &Rc<FileCollector>,
        modules: &Rc<Modules>,
    ) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            orders: core.orders.clone(),
            servers: core.servers.clone(),
            renumberer: renumberer.clone(),
            failover: failover.clone(),
            balancer: balancer.clone(),
            files: files.clone(),
            modules: modules.clone(),
            engine: node.engine.clone(),
            peers: node.peers.clone(),
            default_versions: node.config.default_versions,
        })
    }

    /// Refuses a request that closes regions, while one of them could not close without a loss.
    pub async fn check_regions_can_close(&self, request: &AdminRequest) -> Result<()> {
        let Some(table) = table_closed_by(request) else { return Ok(()) };
        // The commit will say what is wrong with the name.
        let Ok(table) = self.catalog.current().enabled_table(table).cloned() else { return Ok(()) };
        let reopens = !matches!(request, AdminRequest::Disable(_));
        let owned = by_owner(table.entries().iter().map(|it| (it.owner, it.id)));
        let ask = |(owner, regions)| {
            self.peers.call(owner, PeerRequest::PrepareClose { regions, reopens })
        };
        try_join_all(owned.into_iter().map(ask)).await.map(drop)
    }

    /// Commits a request, and has the servers act on it. `modules` are those that it attaches.
    pub async fn commit(
        &self,
        id: u128,
        request: AdminRequest,
        modules: Vec<(u64, Bytes)>,
    ) -> Result<()> {
        let is_disabling = matches!(request, AdminRequest::Disable(_));
        let closed = table_closed_by(&request).map(String::from);
        let renumbered = self.table_changing_retention(&request);
        let mut unused = Unused::default();
        let edit = |catalog: &mut Catalog| {
            self.edit(catalog, request, modules, renumbered.is_some(), &mut unused)
        };
        match &renumbered {
            None => self.catalog.commit(Some(id), edit).await?,
            Some(table) => {
                let choose = |catalog: &Catalog| Ok(catalog.table(table)?.regions().collect());
                self.renumberer.run_with_effects(Some(id), choose, edit).await?;
            }
        }

        let obeyed = self.orders.send_to_all_closing(closed.as_deref()).await;
        self.balancer.request_run();
        self.delete(unused).await;
        let disk = self.engine.disk.clone();
        match obeyed {
            Err(error @ Error::OutcomeUnknown(_)) => return Err(error),
            // Another server that has yet to hear of it could acknowledge a write to a dropped
            // region.
            Err(error) if disk.settings().has_other_writers => {
                return Err(Error::Interrupted(error.to_string()));
            }
            // The change stands, and the region server keeps trying.
            Err(error) => tracing::error!("regions cannot be opened: {error}"),
            Ok(()) => {}
        }
        // A disable may be the first half of a drop, which needs what room there is.
        off_thread(move || Ok((!is_disabling).then(|| reserve::replenish(&*disk)))).await.map(drop)
    }

    async fn delete(&self, unused: Unused) {
        if !unused.regions.is_empty() {
            self.files.collect_regions(unused.regions).await;
        }
        if unused.has_modules
            && let Err(error) = self.modules.delete_unused().await
        {
            tracing::warn!("unused modules cannot be deleted: {error}");
        }
    }

    /// The table whose `VERSIONS`, `MIN_VERSIONS` or `TTL` a request changes, if its files must
    /// remember the old settings. Its regions are renumbered, and their new manifests record them.
    fn table_changing_retention(&self, request: &AdminRequest) -> Option<String> {
        let (AdminRequest::Alter { .. } | AdminRequest::Modify(_)) = request else { return None };
        let mut trial = Catalog::clone(&self.catalog.current());
        let old = trial.table(table_closed_by(request)?).ok()?.spec.clone();
        self.apply(&mut trial, request.clone()).ok()?;
        (!trial.former_retention(&old, 0).is_empty()).then(|| old.name.clone())
    }

    /// Applies a request, and works out what its commit must store and what it leaves unused.
    /// `is_released` says whether the table's regions have been released to be renumbered.
    fn edit(
        &self,
        catalog: &mut Catalog,
        request: AdminRequest,
        modules: Vec<(u64, Bytes)>,
        is_released: bool,
        unused: &mut Unused,
    ) -> Result<Effects> {
        let (frees_space, regions_before) = (may_use_reserve(&request), catalog.region_ids());
        let old_table =
            table_closed_by(&request).and_then(|name| Some(catalog.table(name).ok()?.spec.clone()));
        let mut present_modules = catalog.modules();
        present_modules.extend(modules.iter().map(|(id, _)| id));

        let mut inheritance = self.apply(catalog, request)?;
        if let Some(old) = old_table {
            // The regions are closed, so no read or compaction goes by the old TTL after this.
            inheritance.former_retention = catalog.former_retention(&old, self.engine.clock.now());
            if is_released {
                catalog.renumber_regions(&old.name, |_| true, &mut inheritance);
            } else if !inheritance.former_retention.is_empty() {
                return Err(Error::Unavailable("the table has been altered meanwhile".into()));
            }
        }
        check_modules_present(catalog, &present_modules)?;

        let regions_after = catalog.region_ids();
        unused.has_modules = catalog.modules() != present_modules;
        unused.regions.extend(regions_before.difference(&regions_after));
        let specs = self.assign_new_regions(catalog, &regions_after - &regions_before);
        let new_regions = NewRegions { specs, inheritance, ..NewRegions::default() };
        Ok(Effects { new_regions, modules, frees_space, ..Effects::default() })
    }

    fn assign_new_regions(&self, catalog: &mut Catalog, ids: HashSet<RegionId>) -> Vec<RegionSpec> {
        if ids.is_empty() {
            return Vec::new();
        }
        self.failover.enrol_and_assign(catalog);
        let regions = catalog.tables.values().flat_map(|table| table.regions());
        regions.filter(|region| ids.contains(&region.id)).collect()
    }

    /// Changes the catalog as a request says. Gives where the files of any new regions come from.
    fn apply(&self, catalog: &mut Catalog, request: AdminRequest) -> Result<Inheritance> {
        use AdminRequest::*;
        let versions = self.default_versions;
        match request {
            CloneSnapshot { snapshot, table } => return catalog.clone_snapshot(&snapshot, &table),
            RestoreSnapshot(snapshot) => return catalog.restore_snapshot(&snapshot),
            Storage(StorageRequest::FinishRestore { pin, table, replace }) => {
                return catalog.finish_restore(pin, &table, replace);
            }
            Create { schema, split_keys } => catalog.create_table(schema, split_keys, versions)?,
            Disable(table) => catalog.set_enabled(&table, false)?,
            Enable(table) => catalog.set_enabled(&table, true)?,
            Drop(table) => catalog.drop_table(&table)?,
            Alter { table, changes } => catalog.alter_table(&table, changes, versions)?,
            Modify(schema) => catalog.modify_table(schema, versions)?,
            Truncate { table, preserve_splits } => {
                catalog.truncate_table(&table, preserve_splits)?
            }
            CreateNamespace { name, properties } => catalog.create_namespace(name, properties)?,
            AlterNamespace { name, changes } => catalog.alter_namespace(&name, changes)?,
            DropNamespace(name) => catalog.drop_namespace(&name)?,
            CreateIndex(column) => catalog.create_index(&column)?,
            DropIndex(column) => {
                let name = catalog.index(&column).map(|(table, index)| table.index_table(index))?;
                catalog.set_index_state(&name, IndexState::Dropping);
            }
            ChangeAccess(change) => catalog.change_access(change, self.engine.clock.now())?,
            DeleteSnapshot(snapshot) => catalog.delete_snapshot(&snapshot)?,
            Storage(StorageRequest::Unpin(pin)) => catalog.unpin(pin),
            Storage(StorageRequest::FinishBackup(pin)) => {
                catalog.unpin(pin);
                catalog.servers_mut().last_backup_at = Some(self.engine.clock.now());
            }
            SetBalancer(is_on) => catalog.servers_mut().is_balancer_off = !is_on,
            SetCompaction(is_on) => catalog.servers_mut().compaction.is_off = !is_on,
            SetCompactionThrottle(rate) => catalog.throttle_compactions(rate)?,
            FinalizeUpgrade => {
                let servers = catalog.servers_mut();
                servers.version = upgrade::final_version(servers.version, &self.servers.members())?;
            }
            ChangeGroup { group, change } => {
                let members = self.servers.members();
                let live: Vec<_> = members.iter().map(|member| &member.address[..]).collect();
                catalog.change_group(&group, change, &live)?;
            }
            _ => return Err(Error::Invalid("the request does not change the catalog".into())),
        }
        Ok(Inheritance::default())
    }
}
