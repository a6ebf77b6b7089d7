//! The status of the cluster, and the load of its regions.

use std::collections::HashMap;

use super::client::{AdminClient, ask};
use crate::hbase::call::reply;
use crate::hbase::discovery::Registry;
use crate::hbase::proto::{self, OneText, RegionLoad, RegionSpecifier, ServerName};
use crate::hbase::{Exception, Result};
use crate::model::Error;
use crate::rpc::message::{AdminRequest, Request, Response, ServerStatus};
use crate::rpc::unexpected_response;

/// The part of a cluster's status that has the load of each region.
const LIVE_SERVERS: u64 = 2;

/// The loads of the regions of every table, or `only` of one, by the address of their server.
async fn loads_by_server(
    admin: &AdminClient<'_>,
    only: Option<String>,
) -> Result<HashMap<String, Vec<RegionLoad>>> {
    let mut loads = HashMap::<_, Vec<_>>::new();
    for table in admin.all_tables().await? {
        let name = &table.schema.name;
        if only.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        let request = AdminRequest::ListRegions { table: name.clone(), row: None };
        let regions = match admin.call.send(Request::Admin { id: 0, request }).await {
            Ok(Response::Regions(regions)) => regions,
            Err(Error::TableDisabled(_) | Error::TableNotFound(_)) => continue,
            failed => {
                return Err(Exception::of_admin(failed.err().unwrap_or_else(unexpected_response)));
            }
        };
        for region in regions {
            loads.entry(region.server.unwrap_or_default()).or_default().push(RegionLoad {
                region: RegionSpecifier::of(name, &region.range.start, region.id),
                families: table.schema.families.len() as u64,
                files: region.store_files,
                file_mib: region.store_file_bytes.div_ceil(1 << 20),
                memstore_mib: region.memstore_bytes.div_ceil(1 << 20),
            });
        }
    }
    Ok(loads)
}

pub async fn own_loads(
    admin: &AdminClient<'_>,
    registry: &Registry,
    request: proto::RegionLoadRequest,
) -> Result<Vec<u8>> {
    let mut loads = loads_by_server(admin, request.table.map(|table| table.joined())).await?;
    reply(proto::RegionLoads {
        loads: loads.remove(&registry.membership.member.address).unwrap_or_default(),
    })
}

pub async fn cluster_status(
    admin: &AdminClient<'_>,
    registry: &Registry,
    request: proto::StatusRequest,
) -> Result<Vec<u8>> {
    let status = ask!(admin, AdminRequest::Status => Status);
    let wants_loads = request.parts.is_empty() || request.parts.contains(&LIVE_SERVERS);
    let mut loads = if wants_loads { loads_by_server(admin, None).await? } else { HashMap::new() };
    let members = registry.membership.members.borrow().clone();
    let live = |ServerStatus { address, requests_per_second, .. }| {
        let server = ServerName::of(members.iter().find(|member| member.address == address)?)?;
        let regions = loads.remove(&address).unwrap_or_default();
        Some(proto::LiveServer { server, load: proto::ServerLoad { requests_per_second, regions } })
    };
    let mut masters = registry.servers().into_iter();
    let status = proto::Status {
        version: OneText { value: format!("2.6.0-minke-{}", status.version) },
        live_servers: status.members.into_iter().filter_map(live).collect(),
        cluster_id: OneText { value: registry.cluster_id() },
        master: masters.next(),
        backup_masters: masters.collect(),
        is_balancing: status.is_balancing,
        servers: registry.servers(),
    };
    reply(proto::StatusResponse { status })
}
