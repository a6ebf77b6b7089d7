//! This node's copy of the catalog.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

use crate::catalog::{Access, Catalog};
use crate::model::{Error, Result};
use crate::runtime::lease::Lease;

/// The catalog that the master's latest orders named. Its version is 0 until the first orders.
pub struct CatalogCache {
    catalog: ArcSwap<Catalog>,
    lease: Arc<Lease>,
    /// Stands in for the users and rights until the first orders.
    former_access: Arc<Access>,
}

impl CatalogCache {
    pub(super) fn new(lease: Arc<Lease>, former_access: Arc<Access>) -> Self {
        Self { catalog: ArcSwap::default(), lease, former_access }
    }

    /// The copy, however out of date, for a brief look.
    #[inline]
    pub fn load(&self) -> Guard<Arc<Catalog>> {
        self.catalog.load()
    }

    /// The copy, however out of date, to keep.
    pub fn load_full(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    pub fn store(&self, catalog: Arc<Catalog>) {
        self.catalog.store(catalog);
    }

    /// The copy, unless this node may have missed changes to the catalog.
    pub fn current(&self) -> Result<Arc<Catalog>> {
        let catalog = self.catalog.load_full();
        self.lease.check()?;
        match catalog.version {
            0 => Err(Error::Unavailable("the server has yet to hear from the master".into())),
            _ => Ok(catalog),
        }
    }

    /// Users and their rights, however out of date.
    pub fn last_known_access(&self) -> Arc<Access> {
        let catalog = self.catalog.load();
        if catalog.version == 0 { &self.former_access } else { &catalog.access }.clone()
    }
}
