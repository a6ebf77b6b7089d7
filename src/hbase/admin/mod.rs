//! The calls that HBase's master and registry answer, and those that manage a server's regions.
//!
//! A change is finished or has failed when its call returns, so any procedure that a client then
//! asks about has succeeded.

mod client;
mod namespaces;
mod regions;
mod snapshots;
mod status;
mod tables;

use std::sync::Arc;

use bytes::Bytes;
use client::{AdminClient, ask};
pub use regions::RegionAdmin;

use super::call::{RpcCall, reply};
use super::discovery::{Registry, TableStateMirror};
use super::proto::{AlterStatus, OneFlag, OneNumber, decode};
use super::{Exception, Result};
use crate::model::Escaped;
use crate::rpc::drain::Drain;
use crate::rpc::message::AdminRequest;

/// HBase's number for the state of a procedure that has finished.
const FINISHED: OneNumber = OneNumber { value: 2 };
const YES: OneFlag = OneFlag { value: true };

/// Replies with a message that has no fields.
fn empty_reply() -> Result<Vec<u8>> {
    Ok(vec![0])
}

pub struct Admin {
    regions: RegionAdmin,
    registry: Registry,
    table_states: Arc<TableStateMirror>,
    drain: Drain,
}

impl Admin {
    pub fn new(
        regions: RegionAdmin,
        registry: Registry,
        table_states: Arc<TableStateMirror>,
        drain: Drain,
    ) -> Self {
        Self { regions, registry, table_states, drain }
    }

    pub async fn dispatch(
        &self,
        call: &RpcCall<'_>,
        method: &[u8],
        parameter: &Bytes,
    ) -> Result<Vec<u8>> {
        let admin = &AdminClient { call, table_states: &self.table_states, drain: &self.drain };
        let (p, registry) = (parameter, &self.registry);
        match str::from_utf8(method).unwrap_or_default() {
            "IsMasterRunning" | "IsProcedureDone" | "IsRestoreSnapshotDone" => reply(YES),
            "getProcedureResult" => reply(FINISHED),
            "GetSchemaAlterStatus" => reply(AlterStatus::default()),

            "CreateTable" => tables::create(admin, decode(p)?).await,
            "ModifyTable" => tables::modify(admin, decode(p)?).await,
            "DeleteTable" => tables::change(admin, decode(p)?, AdminRequest::Drop).await,
            "EnableTable" => tables::change(admin, decode(p)?, AdminRequest::Enable).await,
            "DisableTable" => tables::change(admin, decode(p)?, AdminRequest::Disable).await,
            "truncateTable" => tables::truncate(admin, decode(p)?).await,
            "AddColumn" => tables::set_family(admin, decode(p)?, true).await,
            "ModifyColumn" => tables::set_family(admin, decode(p)?, false).await,
            "DeleteColumn" => tables::delete_family(admin, decode(p)?).await,
            "FlushTable" => tables::flush(admin, decode(p)?).await,
            "ExecProcedure" => tables::exec_procedure(admin, decode(p)?).await,
            "GetTableState" => tables::state(admin, decode(p)?).await,
            "GetTableDescriptors" => {
                reply(tables::schemas(tables::describe(admin, decode(p)?).await?))
            }
            "GetTableNames" => reply(tables::names(tables::list(admin, decode(p)?).await?)),
            "ListTableDescriptorsByNamespace" => {
                reply(tables::schemas(tables::list_in_namespace(admin, decode(p)?).await?))
            }
            "ListTableNamesByNamespace" => {
                reply(tables::names(tables::list_in_namespace(admin, decode(p)?).await?))
            }
            "ListTableDescriptorsByState" => {
                reply(tables::schemas(tables::list_in_state(admin, decode(p)?).await?))
            }
            "ListTableNamesByState" => {
                reply(tables::names(tables::list_in_state(admin, decode(p)?).await?))
            }

            "CreateNamespace" => namespaces::create(admin, decode(p)?).await,
            "ModifyNamespace" => namespaces::modify(admin, decode(p)?).await,
            "DeleteNamespace" => namespaces::delete(admin, decode(p)?).await,
            "GetNamespaceDescriptor" => namespaces::describe(admin, decode(p)?).await,
            "ListNamespaceDescriptors" => {
                reply(namespaces::descriptors(admin, AdminRequest::ListNamespaces).await?)
            }
            "ListNamespaces" => namespaces::names(admin).await,

            "Snapshot" => snapshots::take(admin, decode(p)?).await,
            "IsSnapshotDone" => snapshots::find(admin, &decode(p)?).await.and(reply(YES)),
            "GetCompletedSnapshots" => reply(snapshots::list(admin).await?),
            "DeleteSnapshot" => snapshots::delete(admin, decode(p)?).await,
            "RestoreSnapshot" => snapshots::restore(admin, decode(p)?).await,

            "SplitRegion" => self.regions.split(admin, decode(p)?).await,
            "MergeTableRegions" => self.regions.merge(admin, decode(p)?).await,
            "MoveRegion" => self.regions.move_region(admin, decode(p)?).await,
            "Balance" => regions::balance(admin, decode(p)?).await,
            "SetBalancerRunning" => regions::set_balancer(admin, decode(p)?).await,
            "IsBalancerEnabled" => {
                reply(OneFlag { value: ask!(admin, AdminRequest::Status => Status).is_balancing })
            }
            "GetClusterStatus" => status::cluster_status(admin, registry, decode(p)?).await,
            "FlushRegion" => self.regions.flush_region(admin, decode(p)?).await,
            "CompactRegion" => self.regions.compact_region(admin, decode(p)?).await,
            "GetRegionInfo" => self.regions.region_info(admin, decode(p)?).await,
            "GetOnlineRegion" => self.regions.online_regions(admin).await,
            "GetRegionLoad" => status::own_loads(admin, registry, decode(p)?).await,

            name => registry.answer(name).unwrap_or_else(|| {
                Err(Exception::unsupported(format_args!("the call {}", Escaped::brief(method))))
            }),
        }
    }
}
