//! Answers the requests of other nodes, mostly by passing them to this node's master, region server
//! or regions.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use bytes::Bytes;
use futures::future::{join_all, try_join_all};

use crate::actors::master::{Master, ToMaster};
use crate::actors::node::{BlockingReads, CatalogCache, Membership, OnlineRegions};
use crate::actors::region::{Purpose, ToRegion};
use crate::actors::region_server::{RegionServer, ToServer};
use crate::actors::{Node, Reply, ask, off_thread};
use crate::catalog::Catalog;
use crate::config::Config;
use crate::coprocessor::Verdict;
use crate::coprocessor::chain::{Chain, log_hook_failure};
use crate::meters::traffic::Traffic;
use crate::model::heat::{TrafficQuery, TrafficReport};
use crate::model::ids::RegionId;
use crate::model::{Error, Result};
use crate::rpc::peer::{Obeyed, Orders, PeerRequest, PeerResponse};
use crate::runtime::time;
use crate::storage::Engine;
use crate::storage::disk::layout;
use crate::storage::read::key_sample;
use crate::storage::read::midpoint::midpoint;

/// A memstore of at most this many bytes is left to be flushed while its region is paused.
const SMALL_REMAINDER: u64 = 2 << 20;
const MOST_PREFLUSHES: usize = 5;
const OPENING_POLL: Duration = Duration::from_millis(2);

pub struct PeerHandler {
    server: Addr<RegionServer>,
    master: Addr<Master>,
    config: Arc<Config>,
    engine: Engine,
    membership: Arc<Membership>,
    catalog: Arc<CatalogCache>,
    regions: Arc<OnlineRegions>,
    blocking_reads: Arc<BlockingReads>,
    traffic: Arc<Traffic>,
}

impl PeerHandler {
    pub fn new(node: &Node, server: Addr<RegionServer>, master: Addr<Master>) -> Self {
        Self {
            server,
            master,
            config: node.config.clone(),
            engine: node.engine.clone(),
            membership: node.membership.clone(),
            catalog: node.catalog.clone(),
            regions: node.regions.clone(),
            blocking_reads: node.blocking_reads.clone(),
            traffic: node.traffic.clone(),
        }
    }

    pub async fn answer(&self, request: PeerRequest) -> Result<PeerResponse> {
        use PeerResponse::Done;
        Ok(match request {
            PeerRequest::Orders(orders) => {
                let catalog = self.catalog_for(&orders).await?;
                PeerResponse::Obeyed(self.obey(orders, catalog).await?)
            }
            PeerRequest::Report => PeerResponse::Report(ask(&self.server, ToServer::Report).await?),
            PeerRequest::Roots => {
                self.engine.lease.check()?;
                PeerResponse::Roots(self.membership.member.roots.clone())
            }
            PeerRequest::Ping => PeerResponse::Pong {
                lease_age: self.engine.lease.age(),
                is_leaving: self.membership.is_leaving(),
            },
            PeerRequest::Prepare(regions) => {
                join_all(regions.into_iter().map(|region| self.preflush(region))).await;
                Done
            }
            PeerRequest::PrepareClose { mut regions, reopens } => {
                let purpose = if reopens { Purpose::Reopen } else { Purpose::Disable };
                regions.retain(|id| self.regions.get(*id).is_ok());
                self.ask_regions(regions, |reply| ToRegion::PrepareClose(purpose, reply)).await?;
                Done
            }
            PeerRequest::StoreManifest(id) => match self.regions.get(id) {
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
                self.after_split(id).await?;
                Done
            }
            PeerRequest::Flush(regions) => {
                try_join_all(regions.into_iter().map(|region| self.flush(region))).await?;
                Done
            }
            PeerRequest::Compact { regions, family, major } => {
                let compact = |reply| ToRegion::Compact { family, major, reply };
                self.ask_regions(regions, compact).await?;
                Done
            }
            PeerRequest::FilesInUse(folders) => PeerResponse::Files(self.files_in_use(folders)),
            PeerRequest::Change { id, request, user } => {
                let change = |reply| ToMaster::Change { id, request, user, reply };
                PeerResponse::Changed(ask(&self.master, change).await?)
            }
            PeerRequest::HandOver(server) => {
                ask(&self.master, |reply| ToMaster::HandOver(server, reply)).await?;
                Done
            }
            PeerRequest::Traffic(query) => PeerResponse::Traffic(self.traffic(query).await?),
            PeerRequest::AwaitOpening(regions) => {
                self.await_opening(regions).await;
                Done
            }
        })
    }

    pub async fn obey(&self, orders: Orders, catalog: Arc<Catalog>) -> Result<Obeyed> {
        ask(&self.server, |reply| ToServer::Obey(orders, catalog, reply)).await
    }

    /// Reads the catalog that orders name, unless this node has it already. Orders that name an
    /// older one were overtaken on their way, and the region server ignores them.
    async fn catalog_for(&self, orders: &Orders) -> Result<Arc<Catalog>> {
        let (known, master, version) = (self.catalog.load_full(), orders.master, orders.catalog);
        if known.master == master && known.version >= version {
            return Ok(known);
        }
        let disk = self.engine.disk.clone();
        let followed =
            off_thread(move || known.follow(&*disk, master, version).map(Arc::new)).await;
        if let Err(newer @ Error::Incompatible(_)) = &followed {
            self.membership.fail(newer.clone());
        }
        followed
    }

    /// Waits until each region has opened or failed to, but no longer than coprocessors may take.
    async fn await_opening(&self, regions: Vec<RegionId>) {
        let is_opening = |id: RegionId| {
            let own = self.membership.member.id;
            !self.regions.states.contains_key(&id)
                && self.catalog.load().serving_region(id).is_ok_and(|it| it.owner == own)
        };
        let waiting = async {
            for id in regions {
                while is_opening(id) {
                    time::sleep(OPENING_POLL).await;
                }
            }
        };
        let _ = time::timeout(self.config.coprocessors.timeout, waiting).await;
    }

    async fn traffic(&self, query: TrafficQuery) -> Result<TrafficReport> {
        let (regions, traffic) = (self.regions.clone(), self.traffic.clone());
        let report = move || {
            let regions = regions.all().into_iter();
            let regions = regions.filter(|it| it.view.region.table.id == query.table_id);
            let views: Vec<_> = regions.map(|it| it.view.clone()).collect();
            let rows = key_sample::sample(&views, query.keys.into());
            Ok(TrafficReport { columns: traffic.columns(&query), rows })
        };
        self.blocking_reads.run(report).await
    }

    /// Without a given key, a region that is only busy is split where that divides its requests,
    /// and any other in the middle of its data. Its observers may change the key or call the split
    /// off.
    async fn split_key(&self, id: RegionId, key: Option<Bytes>) -> Result<Option<Bytes>> {
        self.preflush(id).await;
        let region = self.regions.get(id)?;
        let hooks = region.hooks.clone();
        let hot_key = || region.hot_key().filter(|_| !region.is_too_large(&self.config));
        let mut key = match key.or_else(hot_key) {
            Some(key) => key,
            None => {
                let find = move || midpoint(&region.view)?.ok_or(Error::Unsplittable(id));
                self.blocking_reads.run(find).await?
            }
        };
        let Some(hooks) = hooks else { return Ok(Some(key)) };
        let observe = async |chain: Arc<Chain>, at| {
            Ok((chain.before_split(&at, &mut key).await? == Verdict::Proceed).then_some(key))
        };
        hooks.run(observe).await
    }

    async fn after_split(&self, id: RegionId) -> Result<()> {
        let (hooks, key) = self
            .regions
            .get(id)
            .map(|it| (it.hooks.clone(), it.view.region.range.start.clone()))?;
        if let Some(hooks) = hooks {
            log_hook_failure(
                hooks.run(async move |chain, at| chain.after_split(&at, &key).await).await,
            );
        }
        Ok(())
    }

    /// Flushes a region on request, unless one of its observers calls that off.
    async fn flush(&self, id: RegionId) -> Result<()> {
        let (region, hooks) =
            self.regions.get(id).map(|it| (it.address.clone(), it.hooks.clone()))?;
        if let Some(hooks) = hooks
            && hooks.run(async |chain, at| chain.before_flush(&at, true).await).await?
                != Verdict::Proceed
        {
            return Ok(());
        }
        ask(&region, ToRegion::FlushAsked).await
    }

    /// Flushes a region that is about to close, until little is left. Each flush leaves only what
    /// was written during it, which shrinks as long as flushing is faster than writing.
    async fn preflush(&self, id: RegionId) {
        for _ in 0..MOST_PREFLUSHES {
            let large =
                self.regions.get(id).ok().filter(|it| it.memstore_bytes() > SMALL_REMAINDER);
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
    ) -> Result<()> {
        let mut asked = Vec::new();
        for region in regions {
            asked.push(ask(&self.regions.get(region)?.address, &message));
        }
        try_join_all(asked).await.map(drop)
    }

    /// The store files in these regions' folders that must not be deleted for this node's sake.
    fn files_in_use(&self, folders: Vec<RegionId>) -> Vec<String> {
        let mut names = if self.engine.disk.settings().reads_deleted_files {
            // A read on an older view can go on in a deleted file, so only published views count.
            let regions = self.regions.all();
            let files = regions.iter().flat_map(|region| region.view.files.iter().flatten());
            files.map(|file| file.info.name.clone()).collect()
        } else {
            self.engine.open_files.names()
        };
        let folders: HashSet<_> = folders.into_iter().collect();
        names.retain(|name| layout::region_of(name).is_some_and(|it| folders.contains(&it)));
        names
    }
}
