//! The quotas of namespaces. The catalog counts tables and regions itself. Space is measured by the
//! master, which notes here the namespaces that have too much.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Catalog, TableEntry};
use crate::model::{Error, Namespace, Quota, Result};

/// The bytes that each namespace had when it was found to be over its quota of space.
pub type OverQuota = BTreeMap<String, u64>;

impl Catalog {
    pub fn may_have_quotas(&self) -> bool {
        !self.namespaces.is_empty()
    }

    pub fn quota(&self, namespace: &str, quota: Quota) -> Option<u64> {
        quota.parse(self.namespaces.get(namespace)?.get(quota.property())?).ok()
    }

    /// Each namespace that has this kind of quota, and its limit.
    pub fn quotas(&self, quota: Quota) -> impl Iterator<Item = (&str, u64)> {
        self.namespaces.keys().filter_map(move |name| Some((&name[..], self.quota(name, quota)?)))
    }

    /// The tables of a namespace, with those of their indexes.
    pub fn tables_charged_to(&self, namespace: &str) -> impl Iterator<Item = &TableEntry> {
        self.tables.values().filter(move |table| Namespace::split(&table.spec.name).0 == namespace)
    }

    /// Counts a namespace's tables for [`Quota::Tables`], and otherwise its regions.
    pub fn count_in(&self, namespace: &str, quota: Quota) -> u64 {
        let count = |table: &TableEntry| match quota {
            Quota::Tables => table.spec.index_state.is_none().into(),
            _ => table.regions.len() as u64,
        };
        self.tables_charged_to(namespace).map(count).sum()
    }

    /// Runs in every commit. A namespace that is over a lowered quota may stay so, but not grow.
    pub fn check_growth(&self, before: &Self) -> Result<()> {
        for quota in [Quota::Tables, Quota::Regions] {
            for (namespace, _) in self.quotas(quota) {
                if self.count_in(namespace, quota) > before.count_in(namespace, quota) {
                    self.check_room(namespace, quota, 0)?;
                }
            }
        }
        Ok(())
    }

    /// Fails if `more` tables or regions would put the namespace over its quota.
    pub fn check_room(&self, namespace: &str, quota: Quota, more: u64) -> Result<()> {
        let Some(limit) = self.quota(namespace, quota) else { return Ok(()) };
        let (count, what) = (
            self.count_in(namespace, quota) + more,
            if quota == Quota::Tables { "tables" } else { "regions" },
        );
        if count > limit {
            let cause =
                format!("namespace '{namespace}' would have {count} {what}, and may have {limit}");
            return Err(Error::QuotaExceeded(cause));
        }
        Ok(())
    }

    /// Fails if the namespace may take no more data. Raising its quota has effect at once.
    pub fn check_space(&self, namespace: &str) -> Result<()> {
        match self
            .overfull
            .get(namespace)
            .and_then(|used| Some((*used, self.quota(namespace, Quota::Space)?)))
        {
            Some((used, limit)) if used > limit => Err(Error::QuotaExceeded(format!(
                "namespace '{namespace}' has over {limit} bytes of files, and takes only deletes"
            ))),
            _ => Ok(()),
        }
    }

    pub fn set_over_quota(&mut self, namespaces: OverQuota) {
        self.overfull = Arc::new(namespaces);
    }
}
