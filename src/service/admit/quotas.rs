//! Enforces each namespace's quotas on request rate and on space.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::actors::Node;
use crate::actors::node::{CatalogCache, OnlineRegions};
use crate::model::ids::RegionId;
use crate::model::{Action, EditKind, Error, Namespace, Quota, Result};
use crate::rpc::message::Origin;
use crate::runtime::clock::Clock;
use crate::service::authorize::Permit;

pub struct Quotas {
    catalog: Arc<CatalogCache>,
    regions: Arc<OnlineRegions>,
    clock: Arc<dyn Clock>,
    /// The bucket of each namespace that has a quota on requests.
    buckets: Mutex<HashMap<String, TokenBucket>>,
}

/// A request takes one token. The bucket holds at most a second's worth.
struct TokenBucket {
    tokens: f64,
    /// The uptime at which `tokens` was last brought up to date.
    refilled_at: Duration,
}

impl TokenBucket {
    fn take(&mut self, rate: f64, uptime: Duration) -> bool {
        let elapsed = uptime.saturating_sub(self.refilled_at);
        self.tokens = (self.tokens + elapsed.as_secs_f64() * rate).min(rate);
        self.refilled_at = uptime.max(self.refilled_at);
        let is_allowed = self.tokens >= 1.0;
        self.tokens -= f64::from(is_allowed);
        is_allowed
    }
}

impl Quotas {
    pub fn new(node: &Node) -> Self {
        Self {
            catalog: node.catalog.clone(),
            regions: node.regions.clone(),
            clock: node.engine.clock.clone(),
            buckets: Mutex::default(),
        }
    }

    /// Counts one request against the quotas of its region's namespace.
    ///
    /// The requests that observers and indexes make are free, since their work must not fail
    /// halfway. A caller with a permit is charged anyway, because a user can claim any origin.
    pub fn charge(
        &self,
        region: RegionId,
        origin: Origin,
        permit: Option<&Permit>,
        adds_data: impl FnOnce() -> bool,
    ) -> Result<()> {
        let catalog = self.catalog.load();
        if !catalog.may_have_quotas() || (origin != Origin::Client && permit.is_none()) {
            return Ok(());
        }
        let region = self.regions.get(region)?;
        let namespace = Namespace::split(&region.view.region.table.name).0;
        if let Err(error) = catalog.check_space(namespace)
            && adds_data()
        {
            return Err(error);
        }
        match catalog.quota(namespace, Quota::Requests) {
            Some(rate) if !self.take_token(namespace, rate as f64) => Err(Error::Busy(format!(
                "namespace '{namespace}' may make {rate} requests a second"
            ))),
            _ => Ok(()),
        }
    }

    fn take_token(&self, namespace: &str, rate: f64) -> bool {
        let (uptime, mut buckets) = (self.clock.uptime(), self.buckets.lock());
        // Looking first spares allocating the name for every request.
        let bucket = match buckets.get_mut(namespace) {
            Some(bucket) => bucket,
            None => buckets
                .entry(namespace.into())
                .or_insert(TokenBucket { tokens: rate, refilled_at: uptime }),
        };
        bucket.take(rate, uptime)
    }
}

/// Whether an action is refused in a namespace that is over its quota on space.
pub fn adds_data(action: &Action) -> bool {
    use EditKind::{Append, Increment, Put};
    matches!(action, Action::Mutate(it) if it.edits().any(|it| matches!(it.kind, Put | Increment | Append)))
}
