//! Regions, and the servers that they are on.

use std::collections::HashMap;
use std::time::Duration;

use super::{ask, nothing};
use crate::hbase::exchange::{Exchange, reply};
use crate::hbase::proto::{
    self, OneFlag, OneText, RegionInfo, RegionLoad, RegionSpecifier, ServerName,
};
use crate::hbase::{Exception, Result, discovery, unfitting};
use crate::model::{Error, Escaped};
use crate::rpc::message::{AdminRequest, Request, Response, ServerStatus};
use crate::runtime::{self, time};

/// A compaction goes on after its call, which waits only for a refusal.
const REFUSAL_TIME: Duration = Duration::from_millis(100);
/// The part of a cluster's status that has the load of each region.
const LIVE_SERVERS: u64 = 2;

impl Exchange {
    pub(super) async fn split(&self, request: proto::SplitRequest) -> Result<Vec<u8>> {
        let RegionInfo { id, table, start, .. } = request.region;
        let region =
            self.gateway.find_region(&RegionSpecifier::of(&table.joined(), &start, id))?.id;
        let key = Some(request.key).filter(|key| !key.is_empty());
        self.change((request.nonce_group, request.nonce), AdminRequest::SplitRegion { region, key })
            .await
    }

    pub(super) async fn merge(&self, request: proto::MergeRequest) -> Result<Vec<u8>> {
        // Finding a region takes long, so a list that is too long is refused first.
        AdminRequest::Merge(vec![0; request.regions.len()]).check_limits()?;
        let regions = request.regions.iter().map(|it| Ok(self.gateway.find_region(it)?.id));
        let regions = regions.collect::<Result<_>>()?;
        self.change((request.nonce_group, request.nonce), AdminRequest::Merge(regions)).await
    }

    pub(super) async fn move_region(&self, request: proto::MoveRequest) -> Result<Vec<u8>> {
        let members = self.gateway.node.membership.members.borrow().clone();
        let address = |ServerName { host, port, .. }| {
            let wanted = format!("{host}:{port}");
            let found = members.iter().find(|it| it.hbase.as_ref() == Some(&wanted));
            let absent = || {
                Error::Invalid(format!("{} is no live server", Escaped::brief(wanted.as_bytes())))
            };
            found.map(|member| member.address.clone()).ok_or_else(absent)
        };
        let (region, server) = (
            self.gateway.find_region(&request.region)?.id,
            request.server.map(address).transpose()?,
        );
        self.admin((0, 0), AdminRequest::Move { region, server }).await.and(nothing())
    }

    pub(super) async fn balance(&self, request: proto::BalanceRequest) -> Result<Vec<u8>> {
        if request.is_dry_run {
            return Err(Exception::unsupported("a dry run of the balancer"));
        }
        let moves = ask!(self, AdminRequest::Balance => Changed);
        reply(proto::BalanceResponse { has_run: true, moves_planned: moves, moves_made: moves })
    }

    pub(super) async fn set_balancer(&self, OneFlag { value: is_on }: OneFlag) -> Result<Vec<u8>> {
        reply(OneFlag { value: ask!(self, AdminRequest::SetBalancer(is_on) => Changed) > 0 })
    }

    pub(super) async fn flush_region(&self, request: proto::RegionRequest) -> Result<Vec<u8>> {
        self.admin(
            (0, 0),
            AdminRequest::FlushRegion(self.gateway.find_region(&request.region)?.id),
        )
        .await?;
        reply(proto::FlushResponse {
            flushed_at: self.gateway.node.engine.clock.now(),
            has_flushed: true,
        })
    }

    pub(super) async fn compact_region(&self, request: proto::CompactRequest) -> Result<Vec<u8>> {
        let (gateway, caller) = (self.gateway.clone(), self.caller.clone());
        let (region, major) = (gateway.find_region(&request.region)?.id, request.is_major);
        let request = AdminRequest::CompactRegion { region, family: request.family, major };
        let compacting = runtime::spawn_local(async move {
            gateway.compacting.insert(region, major);
            let compacted = gateway.service.call(&caller, Request::Admin { id: 0, request }).await;
            gateway.compacting.remove(&region);
            compacted
        });
        match time::timeout(REFUSAL_TIME, compacting).await {
            Ok(Ok(Err(error))) => Err(error.into()),
            _ => nothing(),
        }
    }

    pub(super) async fn region_info(&self, request: proto::RegionRequest) -> Result<Vec<u8>> {
        let region = self.gateway.find_region(&request.region)?;
        self.check_sight(&region.table.name).await?;
        let compaction =
            self.gateway.compacting.get(&region.id).map_or(0, |is_major| 1 + u64::from(*is_major));
        reply(proto::RegionInfoResponse { region: RegionInfo::of(&region), compaction })
    }

    pub(super) async fn online_regions(&self) -> Result<Vec<u8>> {
        let visible: std::collections::HashSet<_> =
            self.all_tables().await?.into_iter().map(|it| it.schema.name).collect();
        let mut open = self.gateway.node.regions.all();
        open.retain(|it| visible.contains(&it.view.region.table.name));
        reply(proto::RegionInfos {
            regions: open.iter().map(|it| RegionInfo::of(&it.view.region)).collect(),
        })
    }

    /// By the address of their server.
    async fn loads(&self, only: Option<String>) -> Result<HashMap<String, Vec<RegionLoad>>> {
        let mut loads = HashMap::<_, Vec<_>>::new();
        for table in self.all_tables().await? {
            let name = &table.schema.name;
            if only.as_ref().is_some_and(|only| only != name) {
                continue;
            }
            let request = AdminRequest::ListRegions { table: name.clone(), row: None };
            let regions = match self.call(Request::Admin { id: 0, request }).await {
                Ok(Response::Regions(regions)) => regions,
                Err(Error::TableDisabled(_) | Error::TableNotFound(_)) => continue,
                failed => return Err(Exception::of_admin(failed.err().unwrap_or_else(unfitting))),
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

    pub(super) async fn own_loads(&self, request: proto::RegionLoadRequest) -> Result<Vec<u8>> {
        let mut loads = self.loads(request.table.map(|table| table.joined())).await?;
        reply(proto::RegionLoads {
            loads: loads.remove(&self.gateway.node.membership.member.address).unwrap_or_default(),
        })
    }

    pub(super) async fn cluster_status(&self, request: proto::StatusRequest) -> Result<Vec<u8>> {
        let (node, status) = (&self.gateway.node, ask!(self, AdminRequest::Status => Status));
        let wants_loads = request.parts.is_empty() || request.parts.contains(&LIVE_SERVERS);
        let mut loads = if wants_loads { self.loads(None).await? } else { HashMap::new() };
        let members = node.membership.members.borrow().clone();
        let live = |ServerStatus { address, requests_per_second, .. }| {
            let server = ServerName::of(members.iter().find(|member| member.address == address)?)?;
            let regions = loads.remove(&address).unwrap_or_default();
            Some(proto::LiveServer {
                server,
                load: proto::ServerLoad { requests_per_second, regions },
            })
        };
        let mut masters = discovery::servers(node).into_iter();
        let status = proto::Status {
            version: OneText { value: format!("2.6.0-minke-{}", status.version) },
            live_servers: status.members.into_iter().filter_map(live).collect(),
            cluster_id: OneText { value: discovery::cluster_id(node) },
            master: masters.next(),
            backup_masters: masters.collect(),
            is_balancing: status.is_balancing,
            servers: discovery::servers(node),
        };
        reply(proto::StatusResponse { status })
    }
}
