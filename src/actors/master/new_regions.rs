//! The regions that a commit adds. Each gets its first manifest before the catalog names it.

use std::collections::HashMap;

use super::catalog_writer::write;
use crate::actors::node::Membership;
use crate::model::ids::RegionId;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::storage::disk::Disk;
use crate::storage::disk::parallel::overlapped;
use crate::storage::manifest::{Inheritance, Listing, ParentManifests};

/// The regions, and where their files come from. A region that has none of these starts empty.
#[derive(Default)]
pub struct NewRegions {
    pub specs: Vec<RegionSpec>,
    /// For a snapshot, clone or renumbering: each region takes all the files of one other.
    pub inheritance: Inheritance,
    /// For a restore from a backup: each region's whole manifest.
    pub manifests: HashMap<RegionId, Listing>,
    /// For a split or merge: each region takes its part of the files of all of these.
    pub parents: Vec<RegionId>,
}

impl NewRegions {
    pub fn ids(&self) -> Vec<RegionId> {
        self.specs.iter().map(|region| region.id).collect()
    }

    pub fn have_no_files(&self) -> bool {
        self.parents.is_empty() && self.inheritance.sources.is_empty() && self.manifests.is_empty()
    }

    /// Gives false if a change that was never committed has used one of the ids.
    pub fn write_manifests(
        &self,
        disk: &dyn Disk,
        membership: &Membership,
        frees_space: bool,
    ) -> Result<bool> {
        let members = membership.members.borrow().clone();
        let parents = ParentManifests::read(disk, &self.parents)?;
        let timestamp_floor = Listing::timestamp_floor(disk, &self.inheritance.replaced)?;
        let write_manifest = |region: &RegionSpec| {
            // A failover needs a commit too, and must not wait for thousands of manifests.
            if members.iter().any(|member| !membership.members.borrow().contains(member)) {
                return Err(Error::Unavailable("a server has left meanwhile".into()));
            }
            write(disk, frees_space, || {
                if let Some(&source) = self.inheritance.sources.get(&region.id) {
                    Listing::read(disk, source)?.write_successor(
                        disk,
                        region,
                        &self.inheritance,
                        timestamp_floor,
                    )
                } else if let Some(manifest) = self.manifests.get(&region.id) {
                    manifest.store(disk, region.id, region.epoch)
                } else {
                    parents.write_child(disk, region)
                }
            })
        };
        let written = overlapped(disk, &self.specs, write_manifest);
        written.into_iter().try_fold(true, |all, was_free| Ok(was_free? && all))
    }
}
