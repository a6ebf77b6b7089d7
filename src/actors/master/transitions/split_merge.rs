//! Splits and merges.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::runner::{Kind, Reservation, Successors, Transitions};
use crate::actors::master::active::{Core, Dependencies};
use crate::actors::master::catalog_writer::CatalogWriter;
use crate::actors::master::garbage::GarbageQueue;
use crate::actors::peers::Peers;
use crate::catalog::Catalog;
use crate::config::{Config, Footprint};
use crate::model::ids::RegionId;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Namespace, Quota, Result};
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::rpc::unexpected_response;
use crate::runtime::time;

/// Attempts to reach a new region's observers, spread over the timeout of coprocessors.
const AFTER_SPLIT_ATTEMPTS: u32 = 200;

pub struct SplitMerge {
    catalog: Rc<CatalogWriter>,
    garbage: Rc<GarbageQueue>,
    transitions: Rc<Transitions>,
    config: Arc<Config>,
    peers: Peers,
}

impl SplitMerge {
    pub fn new(node: &Dependencies, core: &Core, transitions: &Rc<Transitions>) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            garbage: core.garbage.clone(),
            transitions: transitions.clone(),
            config: node.config.clone(),
            peers: node.peers.clone(),
        })
    }

    /// Splits whichever region of the table has the key, at that key.
    pub async fn split_table(&self, request: u128, table: &str, key: Bytes) -> Result<()> {
        loop {
            let region = self.catalog.current().enabled_table(table)?.region_of(&key).id;
            match self.split(Some(request), region, Some(key.clone())).await {
                // Another transition has replaced the region meanwhile.
                Err(Error::RegionNotFound(_)) => {}
                result => return result,
            }
        }
    }

    /// Without a key, the region's owner chooses one.
    pub async fn split(
        &self,
        request: Option<u128>,
        id: RegionId,
        key: Option<Bytes>,
    ) -> Result<()> {
        let reservation = self.transitions.reserve(vec![id]).await;
        if request.is_some_and(|request| self.catalog.has_committed(request)) {
            return Ok(());
        }
        let parent = self.catalog.current().serving_region(id)?;
        self.check_room_to_split(&parent)?;
        key.iter().try_for_each(|key| parent.check_split_key(key))?;
        let key = match self.peers.call(parent.owner, PeerRequest::SplitKey(id, key)).await? {
            PeerResponse::SplitKey(Some(key)) => key,
            // An observer has called the split off.
            PeerResponse::SplitKey(None) => return Ok(()),
            _ => return Err(unexpected_response()),
        };
        parent.check_split_key(&key)?;
        self.replace(request, reservation, vec![parent.clone()], vec![key.clone()]).await?;
        if !parent.table.coprocessors.is_empty() || !self.config.coprocessors.region.is_empty() {
            self.run_after_split_hooks(&parent.table.name, &key).await;
        }
        metrics::counter!("minke_splits_total").increment(1);
        Ok(())
    }

    pub async fn merge(&self, request: u128, ids: &[RegionId]) -> Result<()> {
        let reservation = self.transitions.reserve(ids.into()).await;
        if self.catalog.has_committed(request) {
            return Ok(());
        }
        let parents = self.catalog.current().mergeable(ids)?;
        self.replace(Some(request), reservation, parents, Vec::new()).await?;
        metrics::counter!("minke_merges_total").increment(1);
        Ok(())
    }

    /// The commit checks this too, but only after the region has been paused.
    fn check_room_to_split(&self, parent: &RegionSpec) -> Result<()> {
        let catalog = self.catalog.current();
        catalog.check_room(Namespace::split(&parent.table.name).0, Quota::Regions, 1)?;
        self.catalog.check_memory(Footprint::of(&catalog).with(1, parent.table.families.len()))
    }

    /// Replaces neighbouring regions with new ones that are divided at `keys`. These stay where the
    /// first parent is, since its files are cached there.
    async fn replace(
        &self,
        request: Option<u128>,
        reservation: Reservation<'_>,
        parents: Vec<RegionSpec>,
        keys: Vec<Bytes>,
    ) -> Result<()> {
        let edit = |catalog: &mut Catalog, released: &[RegionSpec]| {
            let is_open = |parent: &&RegionSpec| released.iter().all(|it| it.id != parent.id);
            if let Some(open) = parents.iter().find(is_open) {
                return Err(Error::Unavailable(format!("region {} cannot be closed", open.id)));
            }
            let regions = catalog.split_or_merge(&parents, &keys, parents[0].owner)?;
            Ok(Successors { regions, kind: Kind::SplitOrMerge })
        };
        self.transitions.run(request, reservation, &parents, edit).await?;
        self.garbage.add_regions(parents.iter().map(|parent| parent.id));
        Ok(())
    }

    /// Tells the observers of the upper half. That region is unavailable until its coprocessors
    /// have let it open, so the call is repeated.
    async fn run_after_split_hooks(&self, table: &str, key: &[u8]) {
        for _ in 0..AFTER_SPLIT_ATTEMPTS {
            let Ok(half) = self.catalog.current().table(table).map(|it| it.region_of(key)) else {
                return;
            };
            match self.peers.call(half.owner, PeerRequest::AfterSplit(half.id)).await {
                Err(Error::Unavailable(_)) => {
                    time::sleep(self.config.coprocessors.timeout / AFTER_SPLIT_ATTEMPTS).await
                }
                _ => return,
            }
        }
    }
}
