//! A region's side of its stores: what it tells them, and what they have told it.

use std::collections::BTreeSet;
use std::sync::Arc;

use actix::Addr;
use futures::future::try_join_all;

use super::requests::RegionPipeline;
use crate::actors::mailbox::Post;
use crate::actors::store::{Store, ToStore};
use crate::actors::tick::TickGuard;
use crate::actors::{Reply, answer, ask};
use crate::model::ids::FamilyId;
use crate::model::spec::TableSpec;
use crate::runtime;
use crate::storage::file::StoreFile;

/// How many times the stores hear of a memstore while it grows to the size of a flush.
const REVIEWS_PER_FLUSH: usize = 16;

pub struct Stores {
    /// In the order of the table's families.
    addresses: Vec<Addr<Store>>,
    /// The indexes of the families that have too many files.
    stalled: BTreeSet<usize>,
    flush_size: usize,
    /// The size of the memstore when the stores last heard of it.
    reviewed_bytes: usize,
}

impl Stores {
    pub fn new(addresses: Vec<Addr<Store>>, flush_size: usize) -> Self {
        Self { addresses, stalled: BTreeSet::new(), flush_size, reviewed_bytes: 0 }
    }

    pub fn addresses(&self) -> &[Addr<Store>] {
        &self.addresses
    }

    pub fn tell_all(&self, message: impl Fn() -> ToStore) {
        self.addresses.iter().for_each(|store| store.post(message()));
    }

    /// Tells the stores the size and age of the active memstore.
    pub fn review(&mut self, pipeline: &RegionPipeline, guard: Option<TickGuard>) {
        let (bytes, age) = (pipeline.memstore().memory(), pipeline.dirty_for().unwrap_or_default());
        self.reviewed_bytes = bytes;
        self.tell_all(|| ToStore::Review { bytes, age, _guard: guard.clone() });
    }

    pub fn review_if_grown(&mut self, pipeline: &RegionPipeline) {
        let step = self.flush_size / REVIEWS_PER_FLUSH;
        if pipeline.memstore().memory() >= self.reviewed_bytes + step {
            self.review(pipeline, None);
        }
    }

    pub fn note_new_memstore(&mut self) {
        self.reviewed_bytes = 0;
    }

    pub fn note_committed(&self, files: &[Vec<Arc<StoreFile>>]) {
        for (store, files) in self.addresses.iter().zip(files) {
            store.post(ToStore::Committed(files.clone()));
        }
    }

    /// Takes note of whether one family is stalled, and says whether any is.
    pub fn note_stalled(&mut self, family: usize, is_stalled: bool) -> bool {
        self.stalled.remove(&family);
        self.stalled.extend(is_stalled.then_some(family));
        !self.stalled.is_empty()
    }

    /// Compacts one family, or all of them, and then replies.
    pub fn compact(
        &self,
        table: &TableSpec,
        family: Option<FamilyId>,
        major: bool,
        reply: Reply<()>,
    ) {
        let compact = |store| ask(store, |reply| ToStore::Compact { major, reply });
        let stores = self.addresses.iter().zip(&table.families);
        let chosen = stores.filter(|(_, it)| family.is_none_or(|id| id == it.id));
        let compacting = try_join_all(chosen.map(|(store, _)| compact(store)));
        runtime::spawn_local(async move { answer(reply, compacting.await.map(drop)) });
    }
}
