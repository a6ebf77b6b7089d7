//! The changes that clients ask for.

use std::collections::HashSet;
use std::rc::Rc;

use bytes::Bytes;
use futures::future::{join_all, try_join_all};

use super::Office;
use super::commit::Effects;
use super::observed::check_modules;
use crate::actors::off_thread;
use crate::catalog::{Catalog, TableEntry, by_owner};
use crate::meters::log_limit::AUDIT;
use crate::model::ids::RegionId;
use crate::model::spec::{IndexState, RegionSpec};
use crate::model::{Error, Result};
use crate::rpc::message::{AdminRequest, StorageRequest};
use crate::rpc::peer::PeerRequest;
use crate::storage::disk::reserve;
use crate::storage::manifest::Heritage;

/// The table whose regions a change closes, and whose rows it keeps.
fn closed_by(request: &AdminRequest) -> Option<&str> {
    match request {
        AdminRequest::Disable(table) | AdminRequest::Alter { table, .. } => Some(table),
        AdminRequest::Modify(schema) => Some(&schema.name),
        AdminRequest::CreateIndex(column) => Some(&column.table),
        _ => None,
    }
}

impl Office {
    pub async fn change_for(
        self: Rc<Self>,
        user: Option<String>,
        id: u128,
        request: AdminRequest,
    ) -> Result<u64> {
        let author = (id, user);
        let logged =
            if let AdminRequest::ChangeAccess(it) = &request { Some(it.to_string()) } else { None };
        self.state.borrow_mut().authors.push(author.clone());
        let before = self.catalog();
        let changed = self.clone().change(id, request).await;
        if let Some(change) = logged.filter(|_| self.catalog().has_change(id)) {
            tracing::info!(target: AUDIT, by = author.1, change, "access has changed");
        }
        if changed.is_ok() {
            self.await_opening(&before).await;
        }
        let authors = &mut self.state.borrow_mut().authors;
        authors.iter().position(|it| *it == author).map(|at| authors.swap_remove(at));
        changed
    }

    /// Orders are answered before coprocessors have let a region open, since a hook may itself ask
    /// for a change. So a change waits here, and only for the tables that differ from `before`.
    async fn await_opening(&self, before: &Catalog) {
        let catalog = self.catalog();
        let opening = catalog.tables.iter().filter(|(name, table)| {
            let is_same = |it: &TableEntry| {
                it.enabled
                    && it.spec.revision == table.spec.revision
                    && it.entries() == table.entries()
            };
            table.enabled
                && self.node.coprocessors.are_needed(&table.spec)
                && !before.tables.get(*name).is_some_and(is_same)
        });
        let owned =
            by_owner(opening.flat_map(|(_, table)| table.entries()).map(|it| (it.owner, it.id)));
        // The change stands whatever they answer.
        let ask = |(owner, regions)| self.peers.call(owner, PeerRequest::AwaitOpening(regions));
        join_all(owned.into_iter().map(ask)).await;
    }

    async fn change(self: Rc<Self>, id: u128, request: AdminRequest) -> Result<u64> {
        use AdminRequest::*;
        self.node.engine.lease.check()?;
        let servers = self.catalog().servers.clone();
        let replaced = match request {
            SetCompaction(_) => (!servers.compaction.is_off).into(),
            SetCompactionThrottle(_) => servers.compaction.bytes_per_second,
            _ => (!servers.is_balancer_off).into(),
        };
        match request {
            Balance => return self.balance(true).await,
            SplitTable { table, key } => self.split_table(id, &table, key).await?,
            SplitRegion { region, key } => self.split(Some(id), region, key).await?,
            Merge(regions) => self.merge(id, &regions).await?,
            Move { region, server } => self.move_region(id, region, server).await?,
            Storage(StorageRequest::Pin(pin)) => self.pin(pin).await?,
            Storage(StorageRequest::RenewPin(pin)) => self.renew_pin(pin),
            Storage(StorageRequest::Replace(file)) => self.replace_file(file).await?,
            Storage(StorageRequest::SetAside(file)) => {
                return self.set_aside(id, file).await.map(u64::from);
            }
            request => self.change_observed(id, request).await?,
        }
        Ok(replaced)
    }

    pub async fn change_schema(self: &Rc<Self>, id: u128, mut request: AdminRequest) -> Result<()> {
        if let AdminRequest::Snapshot { table, snapshot } = &request {
            return self.snapshot(id, table, snapshot).await;
        }
        let is_retry = self.catalog().has_change(id);
        let modules =
            if is_retry { Vec::new() } else { self.admit_coprocessors(&mut request).await? };
        match request {
            AdminRequest::Storage(StorageRequest::BeginRestore(restore)) => {
                return self.begin_restore(id, restore, modules).await;
            }
            AdminRequest::Storage(StorageRequest::FinishRestore { pin, .. }) => {
                self.check_restore_is_whole(pin).await?;
            }
            _ => {}
        }
        let index = match &request {
            AdminRequest::CreateIndex(column) | AdminRequest::DropIndex(column) => {
                Some(column.clone())
            }
            _ => None,
        };
        if !is_retry {
            self.prepare_closing(&request).await?;
        }
        self.commit_schema(id, request, modules).await?;
        match index {
            // The index exists by now, so a failure must not say that nothing has changed.
            Some(column) => {
                self.finish_index(&column).await.map_err(|error| match error.is_transient() {
                    true => Error::Interrupted(error.to_string()),
                    false => Error::OutcomeUnknown(format!("the master goes on trying: {error}")),
                })
            }
            None => Ok(()),
        }
    }

    /// Refuses a change that closes regions, while one of them could not close without a loss.
    async fn prepare_closing(&self, request: &AdminRequest) -> Result<()> {
        let Some(table) = closed_by(request) else { return Ok(()) };
        // The change itself will say what is wrong with the name.
        let Ok(table) = self.catalog().enabled_table(table).cloned() else { return Ok(()) };
        let reopens = !matches!(request, AdminRequest::Disable(_));
        let owned = by_owner(table.entries().iter().map(|it| (it.owner, it.id)));
        let ask = |(owner, regions)| {
            self.peers.call(owner, PeerRequest::PrepareClose { regions, reopens })
        };
        try_join_all(owned.into_iter().map(ask)).await.map(drop)
    }

    /// The table whose `VERSIONS`, `MIN_VERSIONS` or `TTL` a request changes so that its files must
    /// remember the old ones.
    fn retention_changed_by(&self, request: &AdminRequest) -> Option<String> {
        let (AdminRequest::Alter { .. } | AdminRequest::Modify(_)) = request else { return None };
        let mut catalog = Catalog::clone(&self.catalog());
        let old = catalog.table(closed_by(request)?).ok()?.spec.clone();
        self.apply(&mut catalog, request.clone()).ok()?;
        (!catalog.former_retention(&old, 0).is_empty()).then(|| old.name.clone())
    }

    async fn commit_schema(
        self: &Rc<Self>,
        id: u128,
        request: AdminRequest,
        modules: Vec<(u64, Bytes)>,
    ) -> Result<()> {
        use AdminRequest::*;
        // A disable may be the first half of a drop, which needs what room there is.
        let is_disabling = matches!(request, Disable(_));
        let (closed, renewed) =
            (closed_by(&request).map(String::from), self.retention_changed_by(&request));
        let frees_space = matches!(
            request,
            Disable(_)
                | Drop(_)
                | Truncate { .. }
                | Alter { .. }
                | Modify(_)
                | DropIndex(_)
                | ChangeAccess(_)
                | DeleteSnapshot(_)
                | Storage(StorageRequest::Unpin(_))
        );
        let (mut dropped, mut frees_modules) = (Vec::new(), false);
        let edit = |catalog: &mut Catalog| {
            let before = catalog.region_ids();
            let old = closed.as_ref().and_then(|name| Some(catalog.table(name).ok()?.spec.clone()));
            let mut present = catalog.modules();
            present.extend(modules.iter().map(|(id, _)| id));
            let mut heritage = match request {
                CloneSnapshot { snapshot, table } => catalog.clone_snapshot(&snapshot, &table)?,
                RestoreSnapshot(snapshot) => catalog.restore_snapshot(&snapshot)?,
                Storage(StorageRequest::FinishRestore { pin, table, replace }) => {
                    catalog.finish_restore(pin, &table, replace)?
                }
                request => self.apply(catalog, request).map(|()| Heritage::default())?,
            };
            if let Some(old) = old {
                // The regions are closed, so no read or compaction goes by the old TTL after this.
                heritage.former_retention =
                    catalog.former_retention(&old, self.node.engine.clock.now());
                if renewed.is_some() {
                    catalog.renew(&old.name, |_| true, &mut heritage);
                } else if !heritage.former_retention.is_empty() {
                    return Err(Error::Unavailable("the table has been altered meanwhile".into()));
                }
            }
            check_modules(catalog, &present)?;
            frees_modules = catalog.modules() != present;
            let after = catalog.region_ids();
            dropped.extend(before.difference(&after));
            let newborn = self.place_newborn(catalog, after.difference(&before).copied().collect());
            Ok(Effects { newborn, heritage, modules, frees_space, ..Effects::default() })
        };
        match &renewed {
            None => drop(self.commit(Some(id), edit).await?),
            Some(table) => {
                let choose = |catalog: &Catalog| Ok(catalog.table(table)?.regions().collect());
                self.renew_with_effects(Some(id), choose, edit).await?;
            }
        }

        let obeyed = self.order_all_to_close(closed.as_deref()).await;
        self.state.borrow_mut().duties.wants_balance = true;
        if !dropped.is_empty() {
            self.state.borrow_mut().collection.suspect(dropped);
            self.collect_files().await;
        }
        if frees_modules && let Err(error) = self.delete_unused_modules().await {
            tracing::warn!("unused modules cannot be deleted: {error}");
        }
        let disk = self.node.engine.disk.clone();
        match obeyed {
            Err(error @ Error::OutcomeUnknown(_)) => return Err(error),
            // A server that has yet to hear of it could acknowledge a write to a dropped region.
            Err(error) if disk.settings().has_other_writers => {
                return Err(Error::Interrupted(error.to_string()));
            }
            // The change stands, and the region server keeps trying.
            Err(error) => tracing::error!("regions cannot be opened: {error}"),
            Ok(()) => {}
        }
        off_thread(move || Ok((!is_disabling).then(|| reserve::replenish(&*disk)))).await.map(drop)
    }

    fn place_newborn(&self, catalog: &mut Catalog, ids: HashSet<RegionId>) -> Vec<RegionSpec> {
        if ids.is_empty() {
            return Vec::new();
        }
        self.adopt_orphans(catalog);
        let regions = catalog.tables.values().flat_map(|table| table.regions());
        regions.filter(|region| ids.contains(&region.id)).collect()
    }

    fn apply(&self, catalog: &mut Catalog, request: AdminRequest) -> Result<()> {
        use AdminRequest::*;
        let versions = self.node.config.default_versions;
        match request {
            Create { schema, split_keys } => catalog.create_table(schema, split_keys, versions),
            Disable(table) => catalog.set_enabled(&table, false),
            Enable(table) => catalog.set_enabled(&table, true),
            Drop(table) => catalog.drop_table(&table),
            Alter { table, changes } => catalog.alter_table(&table, changes, versions),
            Modify(schema) => catalog.modify_table(schema, versions),
            Truncate { table, preserve_splits } => catalog.truncate_table(&table, preserve_splits),
            CreateNamespace { name, properties } => catalog.create_namespace(name, properties),
            AlterNamespace { name, changes } => catalog.alter_namespace(&name, changes),
            DropNamespace(name) => catalog.drop_namespace(&name),
            CreateIndex(column) => catalog.create_index(&column),
            DropIndex(column) => {
                let name = catalog.index(&column).map(|(table, index)| table.index_table(index))?;
                catalog.set_index_state(&name, IndexState::Dropping);
                Ok(())
            }
            ChangeAccess(change) => catalog.change_access(change, self.node.engine.clock.now()),
            DeleteSnapshot(snapshot) => catalog.delete_snapshot(&snapshot),
            Storage(StorageRequest::Unpin(pin)) => {
                catalog.unpin(pin);
                Ok(())
            }
            SetBalancer(is_on) => {
                catalog.servers_mut().is_balancer_off = !is_on;
                Ok(())
            }
            SetCompaction(is_on) => {
                catalog.servers_mut().compaction.is_off = !is_on;
                Ok(())
            }
            SetCompactionThrottle(rate) => catalog.throttle_compactions(rate),
            ChangeGroup { group, change } => {
                let members = self.members();
                let live: Vec<_> = members.iter().map(|member| &member.address[..]).collect();
                catalog.change_group(&group, change, &live)
            }
            _ => Err(Error::Invalid("the request does not change the catalog".into())),
        }
    }
}
