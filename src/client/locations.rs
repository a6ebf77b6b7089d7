//! The cache of where regions are. It is updated where a call has failed, and nowhere else, so
//! neither the size of a table nor the trouble of one region slows calls to the others.

use std::sync::Arc;

use super::Table;
use super::connection::Inner;
use super::retry::Retry;
use crate::model::{Error, KeyRange, Result};
use crate::rpc::links::lock;
use crate::rpc::message::{Location, Locations, Request, Response};
use crate::rpc::unexpected_response;

impl Table {
    pub(super) async fn locate(
        &self,
        stale: Option<KeyRange>,
        retry: &Retry,
    ) -> Result<Arc<Locations>> {
        let locations = self.connection.0.locate(&self.name, stale, retry).await?;
        match self.id {
            // Ids only grow, so the table that is wanted is gone.
            Some(id) if locations.table_id > id => Err(Error::TableNotFound(self.name.to_string())),
            Some(id) if locations.table_id < id => {
                lock(&self.connection.0.locations).remove(&*self.name);
                Err(Error::Unavailable(format!("table '{}' has just been replaced", self.name)))
            }
            _ => Ok(locations),
        }
    }
}

impl Inner {
    /// The regions of a table, with one attempt to ask again about those that have `stale` keys.
    async fn locate(
        &self,
        table: &str,
        stale: Option<KeyRange>,
        retry: &Retry,
    ) -> Result<Arc<Locations>> {
        let cached = lock(&self.locations).get(table).cloned();
        let (cached, range) = match (cached, stale) {
            (Some(cached), None) => return Ok(cached),
            (Some(cached), Some(range)) => (cached, range),
            (None, _) => return Box::pin(self.locate_all(table, retry)).await,
        };
        lock(&self.seeds).rotate();
        match Box::pin(self.fetch_locations(table, range, retry)).await {
            Ok(found) if found.table_id == cached.table_id => {
                let mut tables = lock(&self.locations);
                let latest = tables.get_mut(table).filter(|it| it.table_id == found.table_id);
                let Some(latest) = latest else { return Ok(cached) };
                drop(cached);
                update_cache(latest, found.regions);
                Ok(latest.clone())
            }
            // What is cached may still be right.
            Err(error) if error.is_transient() && lock(&self.seeds).is_cluster() => Ok(cached),
            outdated => {
                lock(&self.locations).remove(table);
                outdated?;
                Box::pin(self.locate_all(table, retry)).await
            }
        }
    }

    async fn locate_all(&self, table: &str, retry: &Retry) -> Result<Arc<Locations>> {
        let locations = Arc::new(self.fetch_locations(table, KeyRange::default(), retry).await?);
        lock(&self.locations).insert(table.into(), locations.clone());
        Ok(locations)
    }

    async fn fetch_locations(
        &self,
        table: &str,
        range: KeyRange,
        retry: &Retry,
    ) -> Result<Locations> {
        match self.send(None, &Request::Locate { table: table.into(), range }, 0, retry).await? {
            Response::Locate(locations) if !locations.regions.is_empty() => {
                lock(&self.seeds).learn(&locations.servers);
                Ok(locations)
            }
            _ => Err(unexpected_response()),
        }
    }
}

/// Puts a run of regions into the cache. Cached regions that it partly covers keep the rest of
/// their keys, so that no key is ever sent to a region that does not hold it.
fn update_cache(locations: &mut Arc<Locations>, found: Vec<Location>) {
    let (start, end) = (found[0].range.start.clone(), found[found.len() - 1].range.end.clone());
    let (old, covered) = (&locations.regions, KeyRange { start, end });
    let first = old.partition_point(|it| it.range.start <= covered.start).saturating_sub(1);
    let last = first + old[first + 1..].partition_point(|it| covered.contains(&it.range.start));
    if old[first..=last] == found {
        return;
    }
    let part = |location: &Location, keys: KeyRange| {
        let range = location.range.intersect(&keys);
        (!range.is_empty()).then(|| Location { range, ..location.clone() })
    };
    let before =
        part(&old[first], KeyRange { start: Default::default(), end: Some(covered.start) });
    let after = covered.end.and_then(|start| part(&old[last], KeyRange { start, end: None }));
    let run = before.into_iter().chain(found).chain(after);
    Arc::make_mut(locations).regions.splice(first..=last, run);
}
