//! Finds the region that a request names.

use std::sync::Arc;

use bytes::Bytes;

use super::Exception;
use super::proto::RegionSpecifier;
use super::region_history::RegionHistory;
use super::regions::{encoded_name, name, parse};
use crate::actors::node::{CatalogCache, OnlineRegion, OnlineRegions};
use crate::catalog::Catalog;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Escaped, KeyRange, Result};

pub struct RegionFinder {
    online: Arc<OnlineRegions>,
    catalog: Arc<CatalogCache>,
    history: RegionHistory,
}

fn unknown(name: &Bytes) -> String {
    format!("region '{}' is not being served", Escaped::brief(name))
}

impl RegionFinder {
    /// `memory` is the server's whole budget, of which the history of regions takes a small part.
    pub fn new(online: Arc<OnlineRegions>, catalog: Arc<CatalogCache>, memory: usize) -> Self {
        Self { history: RegionHistory::new(catalog.load_full(), memory), online, catalog }
    }

    pub fn update_history(&self) {
        self.history.observe(&self.catalog.load());
    }

    /// The current catalog. Its regions go into the history, since a client may name them later.
    pub fn current_catalog(&self) -> Result<Arc<Catalog>> {
        self.catalog.current().inspect(|catalog| self.history.observe(catalog))
    }

    pub fn online_regions(&self) -> Vec<Arc<OnlineRegion>> {
        self.online.all()
    }

    /// Finds a region that is open here. The id alone will not do: the client may have it from
    /// another database that once had this address.
    pub fn online_region(&self, specifier: &RegionSpecifier) -> Result<RegionSpec> {
        let absent = || Error::Unavailable(unknown(&specifier.name));
        let (table, start, id) = parse(&specifier.name).ok_or_else(absent)?;
        let region = self.online.get(id)?.view.region.clone();
        let is_same = region.table.name.as_bytes() == table && region.range.start == start;
        is_same.then_some(region).ok_or_else(absent)
    }

    /// The table and the keys of a region, which may be on another server or exist no longer.
    pub fn keys_of_region(&self, specifier: &RegionSpecifier) -> super::Result<(String, KeyRange)> {
        let catalog = self.current_catalog()?;
        let forgotten = || {
            let name = Escaped::brief(&specifier.name);
            let cause = format!(
                "region '{name}' no longer exists, and its keys are not known; clear the \
                 connection's cache of region locations, and try again"
            );
            Exception::new(Exception::DO_NOT_RETRY, cause)
        };
        let (table, start, id) = parse(&specifier.name).ok_or_else(forgotten)?;
        if id > catalog.last_id {
            // The client has heard of it from another node before this one has.
            return Err(Error::Unavailable(unknown(&specifier.name)).into());
        }
        let table = String::from_utf8_lossy(table).into_owned();
        let keys = self.history.keys_of(&table, id).filter(|keys| keys.start == start);
        Ok((table, keys.ok_or_else(forgotten)?))
    }

    /// Finds any region of the database, by its whole name or its encoded name.
    pub fn find_region(&self, specifier: &RegionSpecifier) -> super::Result<RegionSpec> {
        let catalog = self.catalog.current().map_err(Exception::of_admin)?;
        let is_meant = |region: &RegionSpec| {
            let name = name(&region.table.name, &region.range.start, region.id);
            specifier.name == name || specifier.name == encoded_name(&name)
        };
        let found = match parse(&specifier.name) {
            Some((.., id)) => catalog.region(id).ok().filter(is_meant),
            None => catalog.tables.values().flat_map(|table| table.regions()).find(is_meant),
        };
        let absent = || Exception::new("UnknownRegionException", unknown(&specifier.name));
        found.ok_or_else(absent)
    }
}
