//! Calls from one node to another, and the answers to them. A call to itself takes no network.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use bytes::Bytes;
use futures::future::{join_all, try_join_all};

use super::master::{Master, ToMaster};
use super::region::{Purpose, ToRegion};
use super::region_server::{RegionServer, ToServer};
use super::{Node, Reply, ask, off_thread};
use crate::catalog::Catalog;
use crate::cluster::Member;
use crate::coprocessor::Verdict;
use crate::coprocessor::chain::{Chain, report};
use crate::model::heat::{TrafficQuery, TrafficReport};
use crate::model::ids::{RegionId, ServerId};
use crate::model::{Error, Result};
use crate::rpc::links::{Limits, Links};
use crate::rpc::message::{Request, Response};
use crate::rpc::peer::{Obeyed, Orders, PeerRequest, PeerResponse, Report};
use crate::runtime::time;
use crate::runtime::time::Instant;
use crate::storage::disk::layout;
use crate::storage::read::key_sample;
use crate::storage::read::midpoint::midpoint;

/// In seconds.
const WEEK: u64 = 7 * 24 * 3600;
const GREETING: Duration = Duration::from_millis(1500);
/// A memstore this small is flushed while its region is paused.
const SMALL_REMAINDER: u64 = 2 << 20;
const MOST_EARLY_FLUSHES: usize = 5;
const OPENING_POLL: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub struct Peers {
    pub node: Arc<Node>,
    pub server: Addr<RegionServer>,
    pub master: Addr<Master>,
    pub links: Arc<Links>,
}

pub fn unfitting() -> Error {
    Error::Incompatible("another node's response does not fit the request".into())
}

/// Calls a node that need not be a member of this cluster.
pub async fn call_at(
    links: &Links,
    (to, address): (ServerId, &str),
    request: PeerRequest,
) -> Result<PeerResponse> {
    use PeerRequest::*;
    let seconds = match request {
        Report | Roots | FilesInUse(_) => 10,
        Compact { .. } => WEEK,
        Change { ref request, .. } if request.is_unhurried() => WEEK,
        _ => 120,
    };
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let limits = Limits { deadline, greeting: Some(GREETING) };
    match links.call(address, &Request::Peer { to, request }, 0, limits).await? {
        Response::Peer(response) => Ok(response),
        _ => Err(unfitting()),
    }
}

impl Peers {
    /// Ends when the other stops being a member, if not before.
    pub async fn call(&self, to: ServerId, request: PeerRequest) -> Result<PeerResponse> {
        if to == self.node.membership.member.id {
            return Box::pin(self.answer(request)).await;
        }
        let mut members = self.node.membership.members.subscribe();
        let member = members.borrow().iter().find(|member| member.id == to).cloned();
        let absent = || Error::Unavailable("the server that is needed has left the cluster".into());
        let Member { address, .. } = member.ok_or_else(absent)?;
        tokio::select! {
            response = call_at(&self.links, (to, &address), request) => response,
            _ = members.wait_for(|members| members.iter().all(|member| member.id != to)) => {
                Err(Error::Interrupted(format!("{address} has left the cluster")))
            }
        }
    }

    pub async fn call_master(&self, request: PeerRequest) -> Result<PeerResponse> {
        let master = self.node.membership.members.borrow().first().map(|member| member.id);
        self.call(master.unwrap_or(self.node.membership.member.id), request).await
    }

    pub async fn order(
        &self,
        to: ServerId,
        orders: Orders,
        catalog: Arc<Catalog>,
    ) -> Result<Obeyed> {
        if to == self.node.membership.member.id {
            return ask(&self.server, |reply| ToServer::Obey(orders, catalog, reply)).await;
        }
        match self.call(to, PeerRequest::Orders(orders)).await? {
            PeerResponse::Obeyed(obeyed) => Ok(obeyed),
            _ => Err(unfitting()),
        }
    }

    pub async fn report(&self, of: ServerId) -> Result<Report> {
        match self.call(of, PeerRequest::Report).await? {
            PeerResponse::Report(report) => Ok(report),
            _ => Err(unfitting()),
        }
    }

    pub async fn answer(&self, request: PeerRequest) -> Result<PeerResponse> {
        let node = &self.node;
        Ok(match request {
            PeerRequest::Orders(orders) => {
                let (known, disk) = (node.catalog.load_full(), node.engine.disk.clone());
                let (master, version) = (orders.master, orders.catalog);
                // Orders that were overtaken on their way are ignored, and need no catalog.
                let catalog = match known.master == master && known.version >= version {
                    true => known,
                    false => {
                        off_thread(move || known.follow(&*disk, master, version)).await?.into()
                    }
                };
                let obeying = ask(&self.server, |reply| ToServer::Obey(orders, catalog, reply));
                PeerResponse::Obeyed(obeying.await?)
            }
            PeerRequest::Report => PeerResponse::Report(ask(&self.server, ToServer::Report).await?),
            PeerRequest::Roots => {
                node.engine.lease.check()?;
                PeerResponse::Roots(node.membership.member.roots.clone())
            }
            PeerRequest::Prepare(regions) => {
                join_all(regions.into_iter().map(|region| self.flush_early(region))).await;
                PeerResponse::Done
            }
            PeerRequest::PrepareClose { mut regions, reopens } => {
                let purpose = if reopens { Purpose::Reopen } else { Purpose::Disable };
                regions.retain(|id| node.regions.get(*id).is_ok());
                self.ask_regions(regions, |reply| ToRegion::PrepareClose(purpose, reply)).await?
            }
            PeerRequest::StoreManifest(id) => match node.regions.get(id) {
                Ok(region) => {
                    ask(&region.address, ToRegion::StoreManifest).await?;
                    PeerResponse::Changed(1)
                }
                Err(_) => PeerResponse::Changed(0),
            },
            PeerRequest::SplitKey(id, key) => {
                PeerResponse::SplitKey(self.split_key(id, key).await?)
            }
            PeerRequest::AfterSplit(id) => {
                let (hooks, key) = node
                    .regions
                    .get(id)
                    .map(|it| (it.hooks.clone(), it.view.region.range.start.clone()))?;
                if let Some(hooks) = hooks {
                    report(
                        hooks.run(async move |chain, at| chain.after_split(&at, &key).await).await,
                    );
                }
                PeerResponse::Done
            }
            PeerRequest::Flush(regions) => {
                try_join_all(regions.into_iter().map(|region| self.flush_asked(region))).await?;
                PeerResponse::Done
            }
            PeerRequest::Compact { regions, family, major } => {
                self.ask_regions(regions, |reply| ToRegion::Compact { family, major, reply })
                    .await?
            }
            PeerRequest::FilesInUse(folders) => PeerResponse::Files(self.files_in_use(folders)),
            PeerRequest::Change { id, request, user } => {
                let changing =
                    ask(&self.master, |reply| ToMaster::Change { id, request, user, reply });
                PeerResponse::Changed(changing.await?)
            }
            PeerRequest::HandOver(server) => {
                ask(&self.master, |reply| ToMaster::HandOver(server, reply)).await?;
                PeerResponse::Done
            }
            PeerRequest::Traffic(query) => PeerResponse::Traffic(self.traffic(query).await?),
            PeerRequest::AwaitOpening(regions) => {
                self.await_opening(regions).await;
                PeerResponse::Done
            }
        })
    }

    async fn await_opening(&self, regions: Vec<RegionId>) {
        let node = &self.node;
        let is_opening = |id: &RegionId| {
            !node.regions.states.contains_key(id)
                && node
                    .catalog
                    .load()
                    .serving_region(*id)
                    .is_ok_and(|it| it.owner == node.membership.member.id)
        };
        let waiting = async {
            for id in regions {
                while is_opening(&id) {
                    time::sleep(OPENING_POLL).await;
                }
            }
        };
        let _ = time::timeout(node.config.coprocessors.timeout, waiting).await;
    }

    async fn traffic(&self, query: TrafficQuery) -> Result<TrafficReport> {
        let node = self.node.clone();
        let report = move || {
            let regions = node.regions.all().into_iter();
            let regions = regions.filter(|it| it.view.region.table.id == query.table_id);
            let views: Vec<_> = regions.map(|it| it.view.clone()).collect();
            let rows = key_sample::sample(&views, query.keys.into());
            Ok(TrafficReport { columns: node.traffic.columns(&query), rows })
        };
        self.node.blocking_reads.run(report).await
    }

    async fn split_key(&self, id: RegionId, key: Option<Bytes>) -> Result<Option<Bytes>> {
        self.flush_early(id).await;
        let region = self.node.regions.get(id)?;
        let hooks = region.hooks.clone();
        let mut key = match key
            .or_else(|| region.hot_key().filter(|_| !region.is_too_large(&self.node.config)))
        {
            Some(key) => key,
            None => {
                self.node
                    .blocking_reads
                    .run(move || midpoint(&region.view)?.ok_or(Error::Unsplittable(id)))
                    .await?
            }
        };
        let Some(hooks) = hooks else { return Ok(Some(key)) };
        let observe = async |chain: Arc<Chain>, at| {
            Ok((chain.before_split(&at, &mut key).await? == Verdict::Proceed).then_some(key))
        };
        hooks.run(observe).await
    }

    async fn flush_asked(&self, id: RegionId) -> Result<()> {
        let (region, hooks) =
            self.node.regions.get(id).map(|it| (it.address.clone(), it.hooks.clone()))?;
        if let Some(hooks) = hooks
            && hooks.run(async |chain, at| chain.before_flush(&at, true).await).await?
                != Verdict::Proceed
        {
            return Ok(());
        }
        ask(&region, ToRegion::FlushAsked).await
    }

    /// Each flush leaves what was written during it, which is less as long as flushing is faster.
    async fn flush_early(&self, id: RegionId) {
        for _ in 0..MOST_EARLY_FLUSHES {
            let large =
                self.node.regions.get(id).ok().filter(|it| it.memstore_bytes() > SMALL_REMAINDER);
            let Some(region) = large.map(|it| it.address.clone()) else { return };
            if ask(&region, ToRegion::Flush).await.is_err() {
                return;
            }
        }
    }

    async fn ask_regions(
        &self,
        regions: Vec<RegionId>,
        message: impl Fn(Reply<()>) -> ToRegion,
    ) -> Result<PeerResponse> {
        let mut asked = Vec::new();
        for region in regions {
            asked.push(ask(&self.node.regions.get(region)?.address, &message));
        }
        try_join_all(asked).await.map(|_| PeerResponse::Done)
    }

    fn files_in_use(&self, folders: Vec<RegionId>) -> Vec<String> {
        let mut names = match !self.node.engine.disk.settings().reads_deleted_files {
            true => self.node.engine.open_files.names(),
            // A view that is no longer published reads on in a local file that is deleted.
            false => {
                let regions = self.node.regions.all();
                let files = regions.iter().flat_map(|region| region.view.files.iter().flatten());
                files.map(|file| file.info.name.clone()).collect()
            }
        };
        let folders: HashSet<_> = folders.into_iter().collect();
        names.retain(|name| layout::region_of(name).is_some_and(|it| folders.contains(&it)));
        names
    }
}
