//! The state of regions and servers, as they report it now.

use std::collections::{BTreeSet, HashMap};

use futures::future::join_all;

use super::Router;
use crate::catalog::Catalog;
use crate::model::spec::RegionSpec;
use crate::rpc::message::{RegionInfo, ServerStatus, Status};
use crate::rpc::peer::{RegionLoad, Report};

impl Router {
    pub(super) async fn region_infos(
        &self,
        catalog: &Catalog,
        specs: Vec<RegionSpec>,
    ) -> Vec<RegionInfo> {
        let owners: BTreeSet<_> = specs.iter().map(|spec| spec.owner).collect();
        let reports = join_all(owners.iter().map(|owner| self.peers.report(*owner))).await;
        let mut loads = HashMap::new();
        for (owner, report) in owners.into_iter().zip(reports) {
            loads.extend(
                report.into_iter().flat_map(|it| it.regions).map(|it| ((owner, it.id), it)),
            );
        }
        let own = &self.node.membership.member;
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

    pub(super) async fn status(&self, catalog: &Catalog) -> Status {
        let members = self.node.membership.members.borrow().clone();
        let reports = join_all(members.iter().map(|member| self.peers.report(member.id))).await;
        let dead = catalog
            .servers
            .enrolled
            .iter()
            .filter(|it| members.iter().all(|member| member.id != *it.0));
        let mut status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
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
}
