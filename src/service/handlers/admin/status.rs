//! The present state of regions, servers and quotas, gathered from the reports of the servers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::join_all;

use crate::actors::Peers;
use crate::actors::node::Membership;
use crate::catalog::Catalog;
use crate::model::spec::RegionSpec;
use crate::model::version::RELEASE;
use crate::model::{Quota, QuotaUse};
use crate::rpc::message::{RegionInfo, Response, ServerStatus, Status};
use crate::rpc::peer::{RegionLoad, Report};

pub struct StatusHandler {
    membership: Arc<Membership>,
    peers: Peers,
}

impl StatusHandler {
    pub fn new(membership: Arc<Membership>, peers: Peers) -> Self {
        Self { membership, peers }
    }

    pub async fn region_infos(&self, catalog: &Catalog, specs: Vec<RegionSpec>) -> Vec<RegionInfo> {
        let owners: BTreeSet<_> = specs.iter().map(|spec| spec.owner).collect();
        let reports = join_all(owners.iter().map(|owner| self.peers.report(*owner))).await;
        let mut loads = HashMap::new();
        for (owner, report) in owners.into_iter().zip(reports) {
            loads.extend(
                report.into_iter().flat_map(|it| it.regions).map(|it| ((owner, it.id), it)),
            );
        }
        let own = &self.membership.member;
        let info = |RegionSpec { id, range, table, owner, .. }| {
            let load = loads.remove(&(owner, id));
            let available = load.as_ref().is_some_and(|load| load.revision >= table.revision);
            let RegionLoad {
                store_files,
                store_file_bytes,
                memstore_bytes,
                requests_per_second,
                ..
            } = load.unwrap_or_default();
            let enrolled = catalog.servers.enrolled.get(&owner).map(ToString::to_string);
            let server = enrolled.or_else(|| (owner == own.id).then(|| own.address.clone()));
            RegionInfo {
                id,
                range,
                available,
                store_files,
                store_file_bytes,
                server,
                memstore_bytes,
                requests_per_second,
            }
        };
        specs.into_iter().map(info).collect()
    }

    pub async fn status(&self, catalog: &Catalog) -> Status {
        let members = self.membership.members.borrow().clone();
        let reports = join_all(members.iter().map(|member| self.peers.report(member.id))).await;
        let dead = catalog
            .servers
            .enrolled
            .iter()
            .filter(|it| members.iter().all(|member| member.id != *it.0));
        let mut status = Status {
            version: RELEASE.into(),
            cluster_version: self.membership.cluster_version.get(),
            servers: members.len() as u64,
            tables: catalog.tables.values().filter(|it| it.spec.index_state.is_none()).count()
                as u64,
            dead_servers: dead.map(|(_, address)| address.to_string()).collect(),
            is_balancing: !catalog.servers.is_balancer_off,
            is_compacting: !catalog.servers.compaction.is_off,
            compaction_throttle: catalog.servers.compaction.bytes_per_second,
            ..Status::default()
        };
        for (member, report) in members.iter().zip(reports) {
            let is_reachable = report.is_ok();
            let Report { regions, memstore_bytes, cache_bytes, blocks_read, tasks, .. } =
                report.unwrap_or_default();
            let sum = |figure: fn(&RegionLoad) -> u64| regions.iter().map(figure).sum::<u64>();
            let server = ServerStatus {
                address: member.address.clone(),
                version: member.release.clone(),
                protocol_version: member.versions.newest,
                // The oldest member, which comes first, is the master.
                is_master: status.members.is_empty(),
                is_reachable,
                group: catalog.group_of_server(&member.address).into(),
                regions: regions.len() as u64,
                store_file_bytes: sum(|it| it.store_file_bytes),
                memstore_bytes,
                requests_per_second: sum(|it| it.requests_per_second),
            };
            status.regions += server.regions;
            status.store_files += sum(|it| it.store_files);
            status.store_file_bytes += server.store_file_bytes;
            status.memstore_bytes += memstore_bytes;
            status.cache_bytes += cache_bytes;
            status.blocks_read += blocks_read;
            status.tasks.extend(tasks);
            status.members.push(server);
        }
        status.tasks.sort_by_key(|task| std::cmp::Reverse(task.running_ms));
        status
    }

    pub fn server_groups(&self, catalog: &Catalog) -> Response {
        let members = self.membership.members.borrow().clone();
        let live: Vec<_> = members.iter().map(|member| &member.address[..]).collect();
        Response::Groups(catalog.groups(&live))
    }

    pub async fn quotas(&self, catalog: &Catalog) -> Vec<QuotaUse> {
        let mut all = Vec::new();
        for quota in Quota::ALL {
            for (namespace, limit) in catalog.quotas(quota) {
                let used = self.quota_used(catalog, namespace, quota).await;
                all.push(QuotaUse { namespace: namespace.into(), quota, limit, used });
            }
        }
        all.sort_by(|one, other| one.namespace.cmp(&other.namespace));
        all
    }

    async fn quota_used(&self, catalog: &Catalog, namespace: &str, quota: Quota) -> u64 {
        if matches!(quota, Quota::Tables | Quota::Regions) {
            return catalog.count_in(namespace, quota);
        }
        let regions = catalog.tables_charged_to(namespace).flat_map(|table| table.regions());
        let regions = self.region_infos(catalog, regions.collect()).await;
        if quota == Quota::Space {
            let noted = catalog.overfull.get(namespace).copied().unwrap_or(0);
            return noted.max(regions.iter().map(|region| region.store_file_bytes).sum());
        }
        // Each server enforces the rate on its own, so the busiest one is what counts.
        let mut rates = HashMap::<_, u64>::new();
        regions
            .into_iter()
            .for_each(|it| *rates.entry(it.server).or_default() += it.requests_per_second);
        rates.into_values().max().unwrap_or(0)
    }
}
