//! The calls that HBase's master and registry answer, and those that manage a server's regions.
//!
//! A change is finished or has failed when its call returns, so any procedure that a client then
//! asks about has succeeded.

mod servers;
mod snapshots;
mod tables;

use bytes::Bytes;

use super::exchange::{Exchange, reply};
use super::proto::{AlterStatus, Message, OneFlag, OneNumber};
use super::{Exception, Result, discovery};
use crate::client::retry::{Doubt, Retry};
use crate::model::Escaped;
use crate::rpc::message::{AdminRequest, Request, Response};
use crate::runtime::{random, time};

const PROCEDURE: OneNumber = OneNumber { value: 1 };
const FINISHED: OneNumber = OneNumber { value: 2 };
const YES: OneFlag = OneFlag { value: true };

/// A group and a nonce, or zeros from a client that sends none.
type Nonce = (u64, u64);

fn decode<M: Message>(parameter: &Bytes) -> Result<M> {
    Ok(M::decode(parameter)?)
}

/// A message with no fields.
fn nothing() -> Result<Vec<u8>> {
    Ok(vec![0])
}

/// Asks the service, and gives what is in the one kind of response that fits.
macro_rules! ask {
    ($exchange:expr, $request:expr => $variant:ident) => {
        match $exchange.admin((0, 0), $request).await? {
            crate::rpc::message::Response::$variant(answer) => answer,
            _ => return Err(crate::hbase::unfitting().into()),
        }
    };
}
use ask;

impl Exchange {
    async fn admin(&self, (group, nonce): Nonce, request: AdminRequest) -> Result<Response> {
        let id = if nonce == 0 {
            random::rng().u128(..)
        } else {
            u128::from(group) << 64 | u128::from(nonce)
        };
        let (mut retry, mut doubt) = (Retry::within(self.timeout, self.timeout), Doubt::default());
        let guard = self.gateway.drain.guard();
        loop {
            let error = match self.call(Request::Admin { id, request: request.clone() }).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            // A change that may have been made is retried here, under the same id. HBase 1.2's
            // client would take a new nonce, and be told that the table it created already exists.
            doubt.note(&error);
            let should_retry = doubt.exists() && error.is_transient() && !guard.is_draining();
            if !should_retry || !retry.pause().await {
                return Err(Exception::of_admin(error));
            }
        }
    }

    async fn change(&self, nonce: Nonce, request: AdminRequest) -> Result<Vec<u8>> {
        self.admin(nonce, request).await?;
        if self.version.reads_table_state_from_zookeeper() {
            let mirrored = self.gateway.table_states.caught_up(&self.gateway.node);
            let late = "the change is made, but ZooKeeper does not show it yet";
            let waited = time::timeout(self.timeout, mirrored).await;
            waited.map_err(|_| Exception::new(Exception::FINAL, late))?;
        }
        reply(PROCEDURE)
    }

    pub async fn administer(&self, method: &[u8], parameter: &Bytes) -> Result<Vec<u8>> {
        let (p, node) = (parameter, &self.gateway.node);
        match str::from_utf8(method).unwrap_or_default() {
            "IsMasterRunning" | "IsProcedureDone" | "IsRestoreSnapshotDone" => reply(YES),
            "getProcedureResult" => reply(FINISHED),
            "GetSchemaAlterStatus" => reply(AlterStatus::default()),

            "CreateTable" => self.create_table(decode(p)?).await,
            "ModifyTable" => self.modify_table(decode(p)?).await,
            "DeleteTable" => self.change_table(decode(p)?, AdminRequest::Drop).await,
            "EnableTable" => self.change_table(decode(p)?, AdminRequest::Enable).await,
            "DisableTable" => self.change_table(decode(p)?, AdminRequest::Disable).await,
            "truncateTable" => self.truncate(decode(p)?).await,
            "AddColumn" => self.set_family(decode(p)?, true).await,
            "ModifyColumn" => self.set_family(decode(p)?, false).await,
            "DeleteColumn" => self.delete_family(decode(p)?).await,
            "FlushTable" => self.flush_table(decode(p)?).await,
            "ExecProcedure" => self.exec_procedure(decode(p)?).await,
            "GetTableState" => self.table_state(decode(p)?).await,
            "GetTableDescriptors" => reply(tables::schemas(self.described(decode(p)?).await?)),
            "GetTableNames" => reply(tables::names(self.listed(decode(p)?).await?)),
            "ListTableDescriptorsByNamespace" => {
                reply(tables::schemas(self.in_namespace(decode(p)?).await?))
            }
            "ListTableNamesByNamespace" => {
                reply(tables::names(self.in_namespace(decode(p)?).await?))
            }
            "ListTableDescriptorsByState" => {
                reply(tables::schemas(self.in_state(decode(p)?).await?))
            }
            "ListTableNamesByState" => reply(tables::names(self.in_state(decode(p)?).await?)),

            "CreateNamespace" => self.create_namespace(decode(p)?).await,
            "ModifyNamespace" => self.modify_namespace(decode(p)?).await,
            "DeleteNamespace" => self.delete_namespace(decode(p)?).await,
            "GetNamespaceDescriptor" => self.describe_namespace(decode(p)?).await,
            "ListNamespaceDescriptors" => {
                reply(self.namespaces(AdminRequest::ListNamespaces).await?)
            }
            "ListNamespaces" => self.namespace_names().await,

            "Snapshot" => self.snapshot(decode(p)?).await,
            "IsSnapshotDone" => self.find_snapshot(&decode(p)?).await.and(reply(YES)),
            "GetCompletedSnapshots" => reply(self.snapshots().await?),
            "DeleteSnapshot" => self.delete_snapshot(decode(p)?).await,
            "RestoreSnapshot" => self.restore_snapshot(decode(p)?).await,

            "SplitRegion" => self.split(decode(p)?).await,
            "MergeTableRegions" => self.merge(decode(p)?).await,
            "MoveRegion" => self.move_region(decode(p)?).await,
            "Balance" => self.balance(decode(p)?).await,
            "SetBalancerRunning" => self.set_balancer(decode(p)?).await,
            "IsBalancerEnabled" => {
                reply(OneFlag { value: ask!(self, AdminRequest::Status => Status).is_balancing })
            }
            "GetClusterStatus" => self.cluster_status(decode(p)?).await,
            "FlushRegion" => self.flush_region(decode(p)?).await,
            "CompactRegion" => self.compact_region(decode(p)?).await,
            "GetRegionInfo" => self.region_info(decode(p)?).await,
            "GetOnlineRegion" => self.online_regions().await,
            "GetRegionLoad" => self.own_loads(decode(p)?).await,

            name => discovery::answer_as_registry(name, node).unwrap_or_else(|| {
                Err(Exception::unsupported(format_args!("the call {}", Escaped::brief(method))))
            }),
        }
    }
}
