//! Which server a region should be on.
//!
//! A region weighs its share of the count, of the bytes and of the requests of all regions, added
//! up. The servers of a group should carry equal weights.

use std::collections::HashMap;

use super::Member;
use crate::catalog::Catalog;
use crate::model::ids::{RegionId, ServerId, TableId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Namespace, Result};
use crate::rpc::peer::Report;

/// Fewer requests a second than this weigh less than their share, since they are mostly noise.
const NOTABLE_REQUESTS: f64 = 1000.0;
/// The gap between two servers that is left alone, as a part of the mean.
const SLACK: f64 = 0.1;
/// A region that is nearly as heavy as the gap would only turn it around.
const WORTHWHILE: f64 = 0.8;

pub type Moves = Vec<(RegionId, ServerId)>;

#[derive(Clone, Copy)]
struct Region<'a> {
    id: RegionId,
    table: TableId,
    group: &'a str,
    owner: ServerId,
    weight: f64,
}

struct Host<'a> {
    member: &'a Member,
    group: &'a str,
    regions: Vec<Region<'a>>,
    weight: f64,
    tables: HashMap<TableId, usize>,
}

impl<'a> Host<'a> {
    fn add(&mut self, region: Region<'a>) {
        self.weight += region.weight;
        *self.tables.entry(region.table).or_default() += 1;
        self.regions.push(region);
    }

    fn remove(&mut self, index: usize) -> Region<'a> {
        let region = self.regions.swap_remove(index);
        self.weight -= region.weight;
        *self.tables.entry(region.table).or_default() -= 1;
        region
    }
}

pub struct Placement<'a> {
    catalog: &'a Catalog,
    hosts: Vec<Host<'a>>,
    /// The regions that are not on a host that may have them.
    strays: Vec<Region<'a>>,
}

impl<'a> Placement<'a> {
    /// `hosts` are the servers that can take regions. Less data than `notable_bytes` weighs less
    /// than its share.
    pub fn new(
        catalog: &'a Catalog,
        hosts: &'a [Member],
        reports: &HashMap<ServerId, Report>,
        notable_bytes: u64,
    ) -> Self {
        let loads = reports.values().flat_map(|report| &report.regions);
        let loads: HashMap<_, _> = loads
            .map(|it| (it.id, (it.store_file_bytes + it.memstore_bytes, it.requests_per_second)))
            .collect();
        let count = catalog.entries().count() as f64;
        let all_bytes = loads.values().map(|it| it.0).sum::<u64>().max(notable_bytes) as f64;
        let all_requests = loads.values().map(|it| it.1 as f64).sum::<f64>().max(NOTABLE_REQUESTS);

        let hosts = hosts.iter().map(|member| {
            let (group, (regions, tables)) =
                (catalog.group_of_server(&member.address), <_>::default());
            Host { member, group, regions, weight: 0.0, tables }
        });
        let mut placement = Self { catalog, hosts: hosts.collect(), strays: Vec::new() };
        for table in catalog.tables.values() {
            let group = catalog.group_of_namespace(Namespace::split(&table.spec.name).0);
            let eligible = placement.eligible(group);
            for entry in table.entries() {
                let (bytes, requests) = loads.get(&entry.id).copied().unwrap_or_default();
                let weight =
                    1.0 / count + bytes as f64 / all_bytes + requests as f64 / all_requests;
                let weight = if table.enabled { weight } else { 0.0 };
                let region = Region {
                    id: entry.id,
                    table: table.spec.id,
                    group,
                    owner: entry.owner,
                    weight,
                };
                match eligible.iter().find(|at| placement.hosts[**at].member.id == entry.owner) {
                    Some(&at) => placement.hosts[at].add(region),
                    None => placement.strays.push(region),
                }
            }
        }
        placement
    }

    /// A namespace whose group has no server is better served elsewhere than not at all.
    fn eligible(&self, group: &str) -> Vec<usize> {
        let all = 0..self.hosts.len();
        let own: Vec<_> = all.clone().filter(|at| self.hosts[*at].group == group).collect();
        if own.is_empty() { all.collect() } else { own }
    }

    /// Finds hosts for the strays of some owners.
    pub fn settle(&mut self, of_owner: impl Fn(ServerId) -> bool) -> Moves {
        let mut strays: Vec<_> = self.strays.extract_if(.., |it| of_owner(it.owner)).collect();
        strays.sort_by(|one, other| other.weight.total_cmp(&one.weight));
        strays.into_iter().filter_map(|region| self.place(region, None)).collect()
    }

    /// The best host for a region other than the one that it is on.
    pub fn elsewhere(&mut self, id: RegionId) -> Option<ServerId> {
        let mut regions = self.hosts.iter().flat_map(|host| &host.regions).chain(&self.strays);
        let region = *regions.find(|region| region.id == id)?;
        self.place(region, Some(region.owner)).map(|(_, host)| host)
    }

    /// The host with this address, if it may have the region.
    pub fn named(&self, region: &RegionSpec, address: &str) -> Result<ServerId> {
        let group = self.catalog.group_of_namespace(Namespace::split(&region.table.name).0);
        // An earlier start at the same address may be a member still.
        match self.hosts.iter().rposition(|host| host.member.address == address) {
            Some(at) if self.eligible(group).contains(&at) => Ok(self.hosts[at].member.id),
            Some(_) => Err(Error::Invalid(format!(
                "region {} belongs in server group '{group}', and {address} is not in it",
                region.id
            ))),
            None => Err(Error::Unavailable(format!("{address} cannot take regions now"))),
        }
    }

    /// Prefers a new start of its last owner, which has its files cached, and then spreads its table.
    fn place(&mut self, region: Region<'a>, not: Option<ServerId>) -> Option<(RegionId, ServerId)> {
        let home = self.catalog.servers.enrolled.get(&region.owner);
        let rank = |at: &usize| {
            let host = &self.hosts[*at];
            let is_away = home.is_none_or(|address| **address != host.member.address);
            (
                is_away,
                host.tables.get(&region.table).copied().unwrap_or(0),
                host.weight.max(0.0).to_bits(),
            )
        };
        let eligible = self.eligible(region.group).into_iter();
        let best = eligible.filter(|at| Some(self.hosts[*at].member.id) != not).min_by_key(rank)?;
        self.hosts[best].add(region);
        Some((region.id, self.hosts[best].member.id))
    }

    /// Up to this many moves, each from a heavy server to the lightest of its group.
    pub fn balance(&mut self, most: usize) -> Moves {
        let mut moves = Moves::new();
        while moves.len() < most
            && let Some((from, index, to)) = self.best_move(&moves)
        {
            let region = self.hosts[from].remove(index);
            self.hosts[to].add(region);
            moves.push((region.id, self.hosts[to].member.id));
        }
        moves
    }

    fn best_move(&self, made: &Moves) -> Option<(usize, usize, usize)> {
        let mut order: Vec<_> = self.hosts.iter().enumerate().collect();
        order.sort_by(|one, other| other.1.weight.total_cmp(&one.1.weight));
        order.iter().find_map(|&(from, heavy)| {
            let group: Vec<_> =
                order.iter().filter(|(_, host)| host.group == heavy.group).collect();
            let mean = group.iter().map(|(_, host)| host.weight).sum::<f64>() / group.len() as f64;
            let &&(to, light) = group.last()?;
            let gap = Some(heavy.weight - light.weight).filter(|gap| *gap > mean * SLACK)?;
            let movable = heavy.regions.iter().enumerate().filter(|(_, region)| {
                (f64::MIN_POSITIVE..gap * WORTHWHILE).contains(&region.weight)
                    && made.iter().all(|(moved, _)| *moved != region.id)
            });
            let misfit = |region: &Region| (region.weight - gap / 2.0).abs().to_bits();
            Some((from, movable.min_by_key(|(_, region)| misfit(region))?.0, to))
        })
    }
}
