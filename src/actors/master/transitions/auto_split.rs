//! Splits the regions that their servers report as too large or too busy.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{SplitMerge, Transitions};
use crate::actors::master::active::{Core, Dependencies};
use crate::actors::master::chore::Chore;
use crate::actors::master::servers::ServerManager;
use crate::model::ids::RegionId;
use crate::model::{Error, Result};
use crate::runtime::clock::Clock;

const SPLITS_AT_ONCE: usize = 4;
/// How long a region that could not be split is left alone.
const BACKOFF: Duration = Duration::from_secs(60);

pub struct AutoSplitter {
    servers: Rc<ServerManager>,
    transitions: Rc<Transitions>,
    split_merge: Rc<SplitMerge>,
    clock: Arc<dyn Clock>,
    /// For each region that has been tried, the uptime until which it is not tried again.
    backoff_until: RefCell<HashMap<RegionId, Duration>>,
    splitting: Chore<RegionId>,
}

impl AutoSplitter {
    pub fn new(
        node: &Dependencies,
        core: &Core,
        transitions: &Rc<Transitions>,
        split_merge: &Rc<SplitMerge>,
    ) -> Rc<Self> {
        Rc::new(Self {
            servers: core.servers.clone(),
            transitions: transitions.clone(),
            split_merge: split_merge.clone(),
            clock: node.engine.clock.clone(),
            backoff_until: RefCell::default(),
            splitting: Chore::default(),
        })
    }

    pub fn tick(self: &Rc<Self>) {
        let uptime = self.clock.uptime();
        for id in self.due_regions(uptime) {
            self.splitting.start_for(id, self.clone().split(id, uptime));
        }
    }

    fn due_regions(&self, uptime: Duration) -> Vec<RegionId> {
        let (reports, mut backoff) = (self.servers.reports(), self.backoff_until.borrow_mut());
        backoff.retain(|_, until| uptime < *until);
        let regions = reports.values().flat_map(|report| &report.regions);
        let wanted = regions.filter(|region| region.wants_split).map(|region| region.id);
        let free =
            wanted.filter(|id| !self.transitions.is_reserved(*id) && !backoff.contains_key(id));
        free.take(SPLITS_AT_ONCE.saturating_sub(self.splitting.running_count())).collect()
    }

    async fn split(self: Rc<Self>, id: RegionId, started_at: Duration) -> Result<()> {
        let split = self.split_merge.split(None, id, None).await;
        if !split.as_ref().is_err_and(Error::is_transient) {
            self.backoff_until.borrow_mut().insert(id, started_at + BACKOFF);
        }
        match split {
            Err(Error::Unsplittable(_) | Error::RegionNotFound(_) | Error::TableDisabled(_)) => {
                Ok(())
            }
            Err(error @ Error::QuotaExceeded(_)) => {
                tracing::warn!("region {id} is not split: {error}");
                Ok(())
            }
            split => split,
        }
    }
}
