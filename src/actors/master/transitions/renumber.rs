//! Replaces regions with new ones that have the same keys and owners, and refer to their files.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use super::runner::{Kind, Successors, Transitions};
use crate::actors::master::active::{Core, Dependencies};
use crate::actors::master::catalog_writer::{CatalogWriter, Effects};
use crate::actors::master::garbage::GarbageQueue;
use crate::actors::master::new_regions::NewRegions;
use crate::actors::off_thread;
use crate::catalog::Catalog;
use crate::model::ids::RegionId;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::storage::disk::Disk;
use crate::storage::manifest::{Inheritance, Listing};

pub struct Renumberer {
    catalog: Rc<CatalogWriter>,
    garbage: Rc<GarbageQueue>,
    transitions: Rc<Transitions>,
    disk: Arc<dyn Disk>,
}

fn ids(regions: &[RegionSpec]) -> Vec<RegionId> {
    regions.iter().map(|region| region.id).collect()
}

impl Renumberer {
    pub fn new(node: &Dependencies, core: &Core, transitions: &Rc<Transitions>) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            garbage: core.garbage.clone(),
            transitions: transitions.clone(),
            disk: node.engine.disk.clone(),
        })
    }

    /// Has the regions that `choose` gives released, and then has `edit` renumber them. `choose` is
    /// asked again on the catalog that `edit` gets, so no region is renumbered while it is open.
    pub async fn run(
        &self,
        request: Option<u128>,
        choose: impl Fn(&Catalog) -> Result<Vec<RegionSpec>>,
        edit: impl FnOnce(&mut Catalog) -> Result<Inheritance>,
    ) -> Result<()> {
        let edit = |catalog: &mut Catalog| {
            let new_regions = NewRegions { inheritance: edit(catalog)?, ..NewRegions::default() };
            Ok(Effects { new_regions, ..Effects::default() })
        };
        self.run_with_effects(request, choose, edit).await
    }

    /// As [`Self::run`], for an edit that needs more of its commit than the new regions.
    pub async fn run_with_effects(
        &self,
        request: Option<u128>,
        choose: impl Fn(&Catalog) -> Result<Vec<RegionSpec>>,
        edit: impl FnOnce(&mut Catalog) -> Result<Effects>,
    ) -> Result<()> {
        // The transitions that a reservation waits for may replace the chosen regions.
        let (reservation, regions) = loop {
            if request.is_some_and(|request| self.catalog.has_committed(request)) {
                return Ok(());
            }
            let chosen = ids(&choose(&self.catalog.current())?);
            let reservation = self.transitions.reserve(chosen).await;
            match choose(&self.catalog.current()) {
                Ok(regions) if ids(&regions) == reservation.ids => break (reservation, regions),
                _ => {}
            }
        };
        let mut unreleased = None;
        let edit = |catalog: &mut Catalog, released: &[RegionSpec]| {
            let released: HashSet<_> = released.iter().map(|region| region.id).collect();
            unreleased = ids(&choose(catalog)?).into_iter().find(|id| !released.contains(id));
            if let Some(id) = unreleased {
                return Err(Error::Unavailable(format!("region {id} cannot be closed")));
            }
            let effects = edit(catalog)?;
            let sources = &effects.new_regions.inheritance.sources;
            let regions = catalog.tables.values().flat_map(|table| table.regions());
            let regions = regions.filter(|region| sources.contains_key(&region.id)).collect();
            Ok(Successors { regions, kind: Kind::Renumbering(effects.into()) })
        };
        let outcome = self.transitions.run(request, reservation, &regions, edit).await;
        self.garbage.add_regions(ids(&regions));
        // If the cause is a damaged manifest, that is reported instead of an error that invites
        // retries. Each would pause the table again, and for nothing.
        if let Some(id) = unreleased.filter(|id| self.catalog.current().region(*id).is_ok()) {
            let disk = self.disk.clone();
            off_thread(move || Listing::read(&*disk, id)).await?;
        }
        outcome
    }
}
