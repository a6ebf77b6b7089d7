//! The limits on the lengths of the lists in a request.
//!
//! The server checks every request here, whichever protocol it came by. The bincode decoder stops
//! at the same limits, but only so that a frame cannot make it allocate much.

use super::{AdminRequest, CallRequest, LoadRequest, LoadStep, Request, StorageRequest};
use crate::model::limits::{
    MAX_ACTIONS, MAX_COPROCESSORS, MAX_FAMILIES, MAX_FILTER_NODES, MAX_GROUP_CHANGES,
    MAX_INITIAL_REGIONS, MAX_MERGED_REGIONS, MAX_PROPERTIES, MAX_TABLE_CHANGES,
};
use crate::model::server_group::GroupChange;
use crate::model::{Error, Result};

fn check_count<T>(what: &str, list: &[T], limit: usize) -> Result<()> {
    if list.len() > limit {
        return Err(Error::Invalid(format!("one call takes at most {limit} {what}")));
    }
    Ok(())
}

impl Request {
    pub fn check_limits(&self) -> Result<()> {
        match self {
            Self::Batch(batch) => check_count("actions", &batch.actions, MAX_ACTIONS),
            Self::Scan(scan) | Self::Call(CallRequest { scan, .. }) => {
                check_count("counts of filters", &scan.rest.progress, MAX_FILTER_NODES)
            }
            Self::Load(LoadRequest { step: LoadStep::Begin(part), .. }) => {
                check_count("families", &part.families, MAX_FAMILIES)
            }
            Self::Load(LoadRequest { step: LoadStep::StartRun { families, .. }, .. }) => {
                check_count("families", families, MAX_FAMILIES)
            }
            Self::Admin { request, .. } => request.check_limits(),
            _ => Ok(()),
        }
    }
}

impl AdminRequest {
    pub fn check_limits(&self) -> Result<()> {
        match self {
            Self::Create { split_keys, .. } if split_keys.len() >= MAX_INITIAL_REGIONS => {
                Err(Error::Invalid(format!(
                    "a table starts with at most {MAX_INITIAL_REGIONS} regions"
                )))
            }
            Self::Create { schema, .. } | Self::Modify(schema) => schema.validate(),
            Self::Alter { changes, .. } => check_count("changes", changes, MAX_TABLE_CHANGES),
            Self::CreateNamespace { properties, .. } => {
                check_count("properties", properties, MAX_PROPERTIES)
            }
            Self::AlterNamespace { changes, .. } => check_count("changes", changes, MAX_PROPERTIES),
            Self::Storage(StorageRequest::BeginRestore(restore)) => {
                check_count("coprocessors", &restore.coprocessors, MAX_COPROCESSORS)
            }
            Self::Merge(regions) => check_count("regions", regions, MAX_MERGED_REGIONS),
            Self::ChangeGroup { change: GroupChange::TakeServers(servers), .. } => {
                check_count("servers", servers, MAX_GROUP_CHANGES)
            }
            Self::ChangeGroup { change: GroupChange::TakeNamespaces(namespaces), .. } => {
                check_count("namespaces", namespaces, MAX_GROUP_CHANGES)
            }
            _ => Ok(()),
        }
    }
}
