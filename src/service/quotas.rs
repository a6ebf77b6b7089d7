//! Holds the requests of a namespace to its quotas of rate and space.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::Router;
use super::authorize::Permit;
use crate::catalog::Catalog;
use crate::model::ids::RegionId;
use crate::model::{Action, EditKind, Error, Namespace, Quota, QuotaUse, Result};
use crate::rpc::message::Origin;

/// Requests that each namespace may still make, as of an uptime. A second's worth can be saved up.
#[derive(Default)]
pub struct Allowances(Mutex<HashMap<String, (f64, Duration)>>);

impl Allowances {
    fn take(&self, namespace: &str, rate: u64, uptime: Duration) -> bool {
        let (mut all, rate) = (self.0.lock(), rate as f64);
        let (left, since) = match all.get_mut(namespace) {
            Some(allowance) => allowance,
            None => all.entry(namespace.into()).or_insert((rate, uptime)),
        };
        *left = (*left + uptime.saturating_sub(*since).as_secs_f64() * rate).min(rate);
        *since = uptime.max(*since);
        let is_allowed = *left >= 1.0;
        *left -= f64::from(is_allowed);
        is_allowed
    }
}

pub fn adds_data(action: &Action) -> bool {
    use EditKind::{Append, Increment, Put};
    matches!(action, Action::Mutate(it) if it.edits().any(|it| matches!(it.kind, Put | Increment | Append)))
}

impl Router {
    /// Counts one request. What an observer or an index does about it must not fail halfway, and is
    /// free. A user can claim any origin.
    pub(super) fn charge(
        &self,
        region: RegionId,
        origin: Origin,
        permit: Option<&Permit>,
        adds_data: impl FnOnce() -> bool,
    ) -> Result<()> {
        let catalog = self.node.catalog.load();
        if !catalog.may_have_quotas() || (origin != Origin::Client && permit.is_none()) {
            return Ok(());
        }
        let region = self.node.regions.get(region)?;
        let namespace = Namespace::split(&region.view.region.table.name).0;
        if let Err(error) = catalog.check_space(namespace)
            && adds_data()
        {
            return Err(error);
        }
        match catalog.quota(namespace, Quota::Requests) {
            Some(rate)
                if !self.allowances.take(namespace, rate, self.node.engine.clock.uptime()) =>
            {
                Err(Error::Busy(format!(
                    "namespace '{namespace}' may make {rate} requests a second"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn list_quotas(&self, catalog: &Catalog) -> Vec<QuotaUse> {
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
        let mut rates = HashMap::<_, u64>::new();
        regions
            .into_iter()
            .for_each(|it| *rates.entry(it.server).or_default() += it.requests_per_second);
        rates.into_values().max().unwrap_or(0)
    }
}
