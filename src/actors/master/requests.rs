//! Takes each administrative request to the job that carries it out.
//!
//! A request has an id, which its commit records in the catalog. A retry finds it there, skips the
//! commit, and repeats only the steps that follow it.

use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;

use super::active::{Core, Dependencies};
use super::balancer::Balancer;
use super::catalog_writer::CatalogWriter;
use super::indexes::IndexBuilder;
use super::modules::Modules;
use super::observers::MasterObservers;
use super::repair::Repairs;
use super::restores::TableRestores;
use super::schema::SchemaChanges;
use super::snapshots::Snapshots;
use super::transitions::{RegionMover, SplitMerge};
use crate::actors::coprocessor_host::Coprocessors;
use crate::actors::peers::Peers;
use crate::catalog::{Catalog, TableEntry, by_owner};
use crate::meters::log_limit::AUDIT;
use crate::model::{Error, Result};
use crate::rpc::message::{AdminRequest, StorageRequest};
use crate::rpc::peer::PeerRequest;
use crate::runtime::lease::Lease;

/// The jobs that have a part in requests.
pub struct Jobs {
    pub balancer: Rc<Balancer>,
    pub split_merge: Rc<SplitMerge>,
    pub mover: Rc<RegionMover>,
    pub schema: Rc<SchemaChanges>,
    pub snapshots: Rc<Snapshots>,
    pub indexes: Rc<IndexBuilder>,
    pub modules: Rc<Modules>,
    pub observers: Rc<MasterObservers>,
    pub restores: TableRestores,
    pub repairs: Repairs,
}

pub struct AdminRequests {
    catalog: Rc<CatalogWriter>,
    lease: Arc<Lease>,
    coprocessors: Arc<Coprocessors>,
    peers: Peers,
    jobs: Jobs,
}

impl AdminRequests {
    pub fn new(node: &Dependencies, core: &Core, jobs: Jobs) -> Self {
        Self {
            catalog: core.catalog.clone(),
            lease: node.engine.lease.clone(),
            coprocessors: node.coprocessors.clone(),
            peers: node.peers.clone(),
            jobs,
        }
    }

    /// For the requests that have one, the result is a count or the setting that was replaced.
    pub async fn execute(
        &self,
        id: u128,
        user: Option<String>,
        request: AdminRequest,
    ) -> Result<u64> {
        let audited = match &request {
            AdminRequest::ChangeAccess(change) => Some(change.to_string()),
            _ => None,
        };
        let _attribution = self.catalog.attribute(id, user.clone());
        let before = self.catalog.current();
        let outcome = self.dispatch(id, request).await;
        if let Some(change) = audited.filter(|_| self.catalog.has_committed(id)) {
            tracing::info!(target: AUDIT, by = user, change, "access has changed");
        }
        if outcome.is_ok() {
            self.await_opening(&before).await;
        }
        outcome
    }

    async fn dispatch(&self, id: u128, request: AdminRequest) -> Result<u64> {
        use AdminRequest::*;
        self.lease.check()?;
        let (jobs, settings) = (&self.jobs, self.catalog.current().servers.clone());
        let former_setting = match request {
            SetCompaction(_) => (!settings.compaction.is_off).into(),
            SetCompactionThrottle(_) => settings.compaction.bytes_per_second,
            _ => (!settings.is_balancer_off).into(),
        };
        match request {
            Balance => return jobs.balancer.balance(true).await,
            SplitTable { table, key } => jobs.split_merge.split_table(id, &table, key).await?,
            SplitRegion { region, key } => jobs.split_merge.split(Some(id), region, key).await?,
            Merge(regions) => jobs.split_merge.merge(id, &regions).await?,
            Move { region, server } => jobs.mover.move_region(id, region, server).await?,
            Storage(StorageRequest::Pin(pin)) => jobs.snapshots.pin(pin).await?,
            Storage(StorageRequest::RenewPin(pin)) => jobs.snapshots.renew_pin(pin),
            Storage(StorageRequest::Replace(file)) => jobs.repairs.replace_file(file).await?,
            Storage(StorageRequest::SetAside(file)) => {
                return jobs.repairs.set_aside(id, file).await.map(u64::from);
            }
            FinalizeUpgrade => {
                jobs.schema.commit(id, FinalizeUpgrade, Vec::new()).await?;
                return Ok(self.catalog.current().servers.version.into());
            }
            request => {
                let change = async |request| self.change_schema(id, request).await;
                jobs.observers.around_change(id, request, change).await?;
            }
        }
        Ok(former_setting)
    }

    /// Carries out a change of schema that the master's observers have let through.
    async fn change_schema(&self, id: u128, mut request: AdminRequest) -> Result<()> {
        use AdminRequest::*;
        let jobs = &self.jobs;
        if let Snapshot { table, snapshot } = &request {
            return jobs.snapshots.take(id, table, snapshot).await;
        }
        let is_retry = self.catalog.has_committed(id);
        let modules = if is_retry { Vec::new() } else { jobs.modules.admit(&mut request).await? };
        let mut indexed_column = None;
        match request {
            Storage(StorageRequest::BeginRestore(restore)) => {
                return jobs.restores.begin(id, restore, modules).await;
            }
            Storage(StorageRequest::FinishRestore { pin, .. }) => {
                jobs.restores.check_files_arrived(pin).await?;
            }
            CreateIndex(ref column) | DropIndex(ref column) => {
                indexed_column = Some(column.clone());
            }
            _ => {}
        }
        if !is_retry {
            jobs.schema.check_regions_can_close(&request).await?;
        }
        jobs.schema.commit(id, request, modules).await?;

        let Some(column) = indexed_column else { return Ok(()) };
        // The change is committed by now, so a failure must not say that nothing has happened.
        jobs.indexes.finish_for_column(&column).await.map_err(|error| match error.is_transient() {
            true => Error::Interrupted(error.to_string()),
            false => Error::OutcomeUnknown(format!("the master goes on trying: {error}")),
        })
    }

    /// Waits until coprocessors have let the regions open, in the tables that differ from `before`.
    /// A server answers its orders without waiting for that, since a hook may itself make a
    /// request.
    async fn await_opening(&self, before: &Catalog) {
        let catalog = self.catalog.current();
        let opening = catalog.tables.iter().filter(|(name, table)| {
            let is_same = |it: &TableEntry| {
                it.enabled
                    && it.spec.revision == table.spec.revision
                    && it.entries() == table.entries()
            };
            table.enabled
                && self.coprocessors.are_needed(&table.spec)
                && !before.tables.get(*name).is_some_and(is_same)
        });
        let owned =
            by_owner(opening.flat_map(|(_, table)| table.entries()).map(|it| (it.owner, it.id)));
        // The change stands whatever the owners answer.
        let ask = |(owner, regions)| self.peers.call(owner, PeerRequest::AwaitOpening(regions));
        join_all(owned.into_iter().map(ask)).await;
    }
}
