//! Chooses the server that a region should be on.
//!
//! A region's *weight* is the sum of three shares: of the number of regions, of their bytes and of
//! their requests. The servers of a group should carry equal weights.

use std::collections::HashMap;

use super::Member;
use crate::catalog::Catalog;
use crate::model::ids::{RegionId, ServerId, TableId};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Namespace, Result};
use crate::rpc::peer::Report;

/// With fewer requests a second than this in all, they weigh less, since they are mostly noise.
const NOTABLE_REQUESTS: f64 = 1000.0;
/// The gap in weight between two servers that is tolerated, as a fraction of their group's mean.
const SLACK: f64 = 0.1;
/// The heaviest region worth moving, as a fraction of the gap. A heavier one would only reverse it.
const WORTHWHILE: f64 = 0.8;

/// Regions, each with the server that it is to go to.
pub type Moves = Vec<(RegionId, ServerId)>;

#[derive(Clone, Copy)]
struct Region<'a> {
    id: RegionId,
    table: TableId,
    group: &'a str,
    owner: ServerId,
    weight: f64,
}

struct Server<'a> {
    member: &'a Member,
    group: &'a str,
    regions: Vec<Region<'a>>,
    weight: f64,
    tables: HashMap<TableId, usize>,
}

impl<'a> Server<'a> {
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

/// A plan of where the regions are. Each move that it proposes is applied to it, so that later
/// proposals allow for earlier ones.
pub struct Placement<'a> {
    catalog: &'a Catalog,
    servers: Vec<Server<'a>>,
    /// The regions whose owner is not among the servers, or is in the wrong group.
    misplaced: Vec<Region<'a>>,
}

impl<'a> Placement<'a> {
    /// `servers` are those that can take regions. With less data than `notable_bytes` in all, sizes
    /// weigh less.
    pub fn new(
        catalog: &'a Catalog,
        servers: &'a [Member],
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

        let servers = servers.iter().map(|member| {
            let (group, (regions, tables)) =
                (catalog.group_of_server(&member.address), <_>::default());
            Server { member, group, regions, weight: 0.0, tables }
        });
        let mut placement = Self { catalog, servers: servers.collect(), misplaced: Vec::new() };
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
                match eligible.iter().find(|at| placement.servers[**at].member.id == entry.owner) {
                    Some(&at) => placement.servers[at].add(region),
                    None => placement.misplaced.push(region),
                }
            }
        }
        placement
    }

    /// The indexes of the servers in a group. If it has none, all are eligible, since its regions
    /// are better served elsewhere than not at all.
    fn eligible(&self, group: &str) -> Vec<usize> {
        let all = 0..self.servers.len();
        let own: Vec<_> = all.clone().filter(|at| self.servers[*at].group == group).collect();
        if own.is_empty() { all.collect() } else { own }
    }

    /// Finds servers for the misplaced regions of some owners, heaviest first.
    pub fn reassign_misplaced(&mut self, of_owner: impl Fn(ServerId) -> bool) -> Moves {
        let mut misplaced: Vec<_> =
            self.misplaced.extract_if(.., |it| of_owner(it.owner)).collect();
        misplaced.sort_by(|one, other| other.weight.total_cmp(&one.weight));
        misplaced.into_iter().filter_map(|region| self.place(region, None)).collect()
    }

    /// The best server for a region other than the one that it is on.
    pub fn best_other_server(&mut self, id: RegionId) -> Option<ServerId> {
        let mut regions =
            self.servers.iter().flat_map(|server| &server.regions).chain(&self.misplaced);
        let region = *regions.find(|region| region.id == id)?;
        self.place(region, Some(region.owner)).map(|(_, server)| server)
    }

    /// The server with this address, if it may have the region.
    pub fn server_at(&self, address: &str, region: &RegionSpec) -> Result<ServerId> {
        let group = self.catalog.group_of_namespace(Namespace::split(&region.table.name).0);
        // An earlier start at the same address may be a member still.
        match self.servers.iter().rposition(|server| server.member.address == address) {
            Some(at) if self.eligible(group).contains(&at) => Ok(self.servers[at].member.id),
            Some(_) => Err(Error::Invalid(format!(
                "region {} belongs in server group '{group}', and {address} is not in it",
                region.id
            ))),
            None => Err(Error::Unavailable(format!("{address} cannot take regions now"))),
        }
    }

    /// Chooses a server for a region. It prefers a restart of the last owner, which has the files
    /// cached, then the server with the fewest regions of that table, and then the lightest.
    fn place(&mut self, region: Region<'a>, not: Option<ServerId>) -> Option<(RegionId, ServerId)> {
        let home = self.catalog.servers.enrolled.get(&region.owner);
        let rank = |at: &usize| {
            let server = &self.servers[*at];
            let is_away = home.is_none_or(|address| **address != server.member.address);
            (
                is_away,
                server.tables.get(&region.table).copied().unwrap_or(0),
                server.weight.max(0.0).to_bits(),
            )
        };
        let eligible = self.eligible(region.group).into_iter();
        let best =
            eligible.filter(|at| Some(self.servers[*at].member.id) != not).min_by_key(rank)?;
        self.servers[best].add(region);
        Some((region.id, self.servers[best].member.id))
    }

    /// Proposes up to `most` moves, each from a heavy server to the lightest of its group.
    pub fn balance(&mut self, most: usize) -> Moves {
        let mut moves = Moves::new();
        while moves.len() < most
            && let Some((from, index, to)) = self.best_move(&moves)
        {
            let region = self.servers[from].remove(index);
            self.servers[to].add(region);
            moves.push((region.id, self.servers[to].member.id));
        }
        moves
    }

    /// Gives the index of a server, that of one of its regions, and that of the server to take it.
    /// The best region is the one that comes closest to half of the gap between the two.
    fn best_move(&self, made: &Moves) -> Option<(usize, usize, usize)> {
        let mut order: Vec<_> = self.servers.iter().enumerate().collect();
        order.sort_by(|one, other| other.1.weight.total_cmp(&one.1.weight));
        order.iter().find_map(|&(from, heavy)| {
            let group: Vec<_> =
                order.iter().filter(|(_, server)| server.group == heavy.group).collect();
            let mean =
                group.iter().map(|(_, server)| server.weight).sum::<f64>() / group.len() as f64;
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
