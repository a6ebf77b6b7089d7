//! Splitting, merging, moving, flushing and compacting regions.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;

use super::client::{AdminClient, NO_NONCE, ask};
use super::empty_reply;
use crate::actors::node::Membership;
use crate::hbase::call::reply;
use crate::hbase::proto::{self, OneFlag, RegionInfo, RegionSpecifier, ServerName};
use crate::hbase::region_finder::RegionFinder;
use crate::hbase::{Exception, Result};
use crate::model::ids::RegionId;
use crate::model::{Error, Escaped};
use crate::rpc::message::{AdminRequest, Request};
use crate::runtime::clock::Clock;
use crate::runtime::{self, time};

/// A compaction goes on after its call, which waits only this long for a refusal.
const REFUSAL_TIME: Duration = Duration::from_millis(100);

pub struct RegionAdmin {
    finder: Arc<RegionFinder>,
    membership: Arc<Membership>,
    clock: Arc<dyn Clock>,
    /// The regions whose compaction a client has asked for, and whether that is major.
    compacting: Arc<DashMap<RegionId, bool>>,
}

impl RegionAdmin {
    pub fn new(
        finder: Arc<RegionFinder>,
        membership: Arc<Membership>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self { finder, membership, clock, compacting: Arc::default() }
    }

    pub async fn split(
        &self,
        admin: &AdminClient<'_>,
        request: proto::SplitRequest,
    ) -> Result<Vec<u8>> {
        let RegionInfo { id, table, start, .. } = request.region;
        let region = self.finder.find_region(&RegionSpecifier::of(&table.joined(), &start, id))?.id;
        let key = Some(request.key).filter(|key| !key.is_empty());
        let nonce = (request.nonce_group, request.nonce);
        admin.change(nonce, AdminRequest::SplitRegion { region, key }).await
    }

    pub async fn merge(
        &self,
        admin: &AdminClient<'_>,
        request: proto::MergeRequest,
    ) -> Result<Vec<u8>> {
        // Finding a region takes long, so a list that is too long is refused first.
        AdminRequest::Merge(vec![0; request.regions.len()]).check_limits()?;
        let regions = request.regions.iter().map(|it| Ok(self.finder.find_region(it)?.id));
        let regions = regions.collect::<Result<_>>()?;
        let nonce = (request.nonce_group, request.nonce);
        admin.change(nonce, AdminRequest::Merge(regions)).await
    }

    pub async fn move_region(
        &self,
        admin: &AdminClient<'_>,
        request: proto::MoveRequest,
    ) -> Result<Vec<u8>> {
        let members = self.membership.members.borrow().clone();
        let address = |ServerName { host, port, .. }| {
            let wanted = format!("{host}:{port}");
            let found = members.iter().find(|it| it.hbase.as_ref() == Some(&wanted));
            let absent = || {
                Error::Invalid(format!("{} is no live server", Escaped::brief(wanted.as_bytes())))
            };
            found.map(|member| member.address.clone()).ok_or_else(absent)
        };
        let (region, server) = (
            self.finder.find_region(&request.region)?.id,
            request.server.map(address).transpose()?,
        );
        admin.send(NO_NONCE, AdminRequest::Move { region, server }).await.and(empty_reply())
    }

    pub async fn flush_region(
        &self,
        admin: &AdminClient<'_>,
        request: proto::RegionRequest,
    ) -> Result<Vec<u8>> {
        admin
            .send(NO_NONCE, AdminRequest::FlushRegion(self.finder.find_region(&request.region)?.id))
            .await?;
        reply(proto::FlushResponse { flushed_at: self.clock.now(), has_flushed: true })
    }

    pub async fn compact_region(
        &self,
        admin: &AdminClient<'_>,
        request: proto::CompactRequest,
    ) -> Result<Vec<u8>> {
        let (service, caller) = (admin.call.service.clone(), admin.call.caller.clone());
        let (region, major) = (self.finder.find_region(&request.region)?.id, request.is_major);
        let request = AdminRequest::CompactRegion { region, family: request.family, major };
        let compacting = self.compacting.clone();
        let compaction = runtime::spawn_local(async move {
            compacting.insert(region, major);
            let compacted = service.call(&caller, Request::Admin { id: 0, request }).await;
            compacting.remove(&region);
            compacted
        });
        match time::timeout(REFUSAL_TIME, compaction).await {
            Ok(Ok(Err(error))) => Err(error.into()),
            _ => empty_reply(),
        }
    }

    pub async fn region_info(
        &self,
        admin: &AdminClient<'_>,
        request: proto::RegionRequest,
    ) -> Result<Vec<u8>> {
        let region = self.finder.find_region(&request.region)?;
        admin.call.check_can_locate(&region.table.name).await?;
        let compaction =
            self.compacting.get(&region.id).map_or(0, |is_major| 1 + u64::from(*is_major));
        reply(proto::RegionInfoResponse { region: RegionInfo::of(&region), compaction })
    }

    pub async fn online_regions(&self, admin: &AdminClient<'_>) -> Result<Vec<u8>> {
        let visible: std::collections::HashSet<_> =
            admin.all_tables().await?.into_iter().map(|it| it.schema.name).collect();
        let mut open = self.finder.online_regions();
        open.retain(|it| visible.contains(&it.view.region.table.name));
        reply(proto::RegionInfos {
            regions: open.iter().map(|it| RegionInfo::of(&it.view.region)).collect(),
        })
    }
}

pub async fn balance(admin: &AdminClient<'_>, request: proto::BalanceRequest) -> Result<Vec<u8>> {
    if request.is_dry_run {
        return Err(Exception::unsupported("a dry run of the balancer"));
    }
    let moves = ask!(admin, AdminRequest::Balance => Changed);
    reply(proto::BalanceResponse { has_run: true, moves_planned: moves, moves_made: moves })
}

pub async fn set_balancer(
    admin: &AdminClient<'_>,
    OneFlag { value: is_on }: OneFlag,
) -> Result<Vec<u8>> {
    reply(OneFlag { value: ask!(admin, AdminRequest::SetBalancer(is_on) => Changed) > 0 })
}
