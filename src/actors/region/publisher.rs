//! Publishes a region's view and state, for the threads that serve requests.

use std::sync::Arc;

use crate::actors::coprocessor_host::Hooks;
use crate::actors::node::{OnlineRegion, OnlineRegions};
use crate::model::Error;
use crate::model::spec::RegionSpec;
use crate::storage::write::locks::RowLocks;

pub struct Publisher {
    current: Arc<OnlineRegion>,
    regions: Arc<OnlineRegions>,
    /// Whether the region has coprocessors. Nothing is then published before their hooks are there.
    needs_hooks: bool,
}

impl Publisher {
    /// Publishes nothing yet.
    pub fn new(first: OnlineRegion, regions: Arc<OnlineRegions>, needs_hooks: bool) -> Self {
        Self { current: Arc::new(first), regions, needs_hooks }
    }

    pub fn current(&self) -> &Arc<OnlineRegion> {
        &self.current
    }

    pub fn spec(&self) -> &RegionSpec {
        &self.current.view.region
    }

    pub fn hooks(&self) -> Option<&Hooks> {
        self.current.hooks.as_ref()
    }

    /// Replaces what is published with a changed copy, and gives what it has replaced.
    pub fn publish(&mut self, change: impl FnOnce(&mut OnlineRegion)) -> Arc<OnlineRegion> {
        let mut next = OnlineRegion {
            view: self.current.view.clone(),
            address: self.current.address.clone(),
            heat: self.current.heat.clone(),
            usage: self.current.usage.clone(),
            hooks: self.current.hooks.clone(),
            inherited_logs: self.current.inherited_logs.clone(),
            ..*self.current
        };
        change(&mut next);
        let previous = std::mem::replace(&mut self.current, Arc::new(next));
        if !self.needs_hooks || self.hooks().is_some() {
            self.regions.states.insert(self.spec().id, Ok(self.current.clone()));
        }
        previous
    }

    /// Has requests for the region fail with the reason why it cannot open.
    pub fn publish_failure(&self, error: Error) {
        self.regions.states.insert(self.spec().id, Err(error));
    }

    /// Takes the region off line, and leaves its locks for when it opens again.
    pub fn withdraw(&self, locks: RowLocks) {
        self.regions.states.remove(&self.spec().id);
        self.regions.kept_locks.insert(self.spec().id, locks);
    }
}
