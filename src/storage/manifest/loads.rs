//! Which keys each recent bulk load has attached to a region, so that a rerun leaves them alone.
//!
//! Keys are attached under a random *run* id. The region that holds a load's first row keeps that
//! id for as long as the load is unfinished. So one commit there finishes the load for all regions:
//! the next load of the same rows gets a new id, under which no region has attached anything.

use std::collections::HashMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::ids::FamilyId;
use crate::model::{Error, KeyRange, Result, Timestamp};
use crate::runtime::random;

const MOST_LOADS: usize = 64;
const MOST_BYTES: usize = 2 << 20;
const RANGE_OVERHEAD: usize = 32;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LoadId {
    /// The id of a run, or the hash of a load's rows and name.
    pub content: String,
    /// The families that it loads. One that is dropped and added again has a new id, and has lost
    /// what an earlier run loaded.
    pub families: Vec<FamilyId>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Load {
    id: LoadId,
    /// The timestamp of the load's latest part.
    timestamp: Timestamp,
    /// The ranges of keys that are attached, sorted and disjoint.
    keys: Vec<KeyRange>,
    /// Set if the entry stands for an unfinished load. Its keys are then just the first row, so
    /// that it follows that row through splits and merges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run: Option<u64>,
}

impl Load {
    fn bytes(&self) -> usize {
        let ends = self.keys.iter().flat_map(|it| it.end.iter().chain([&it.start]));
        ends.map(Bytes::len).sum::<usize>() + RANGE_OVERHEAD * self.keys.len()
    }
}

/// A region's recent bulk loads, newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Loads(Vec<Load>);

/// The first part of a range of keys: one that a load has wholly attached, or one that it has not
/// touched.
#[derive(Debug, PartialEq)]
pub enum Stretch {
    Loaded(KeyRange),
    Missing(KeyRange),
}

impl Loads {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first_stretch(&self, id: &LoadId, keys: &KeyRange) -> Stretch {
        let loaded = self.0.iter().filter(|load| load.id == *id).flat_map(|load| &load.keys);
        match loaded.map(|it| it.intersect(keys)).find(|it| !it.is_empty()) {
            Some(loaded) if loaded.start == keys.start => Stretch::Loaded(loaded),
            Some(loaded) => Stretch::Missing(KeyRange { end: Some(loaded.start), ..keys.clone() }),
            None => Stretch::Missing(keys.clone()),
        }
    }

    /// Records that a load has attached these keys. Fails if it has attached any of them already.
    pub fn add(&mut self, id: &LoadId, keys: KeyRange, timestamp: Timestamp) -> Result<()> {
        if self.first_stretch(id, &keys) != Stretch::Missing(keys.clone()) {
            return Err(Error::Unavailable("another run has loaded these rows meanwhile".into()));
        } else if self.0.iter().any(|load| load.id == *id && load.bytes() > MOST_BYTES) {
            return Err(Error::Invalid("the load's parts leave too many gaps".into()));
        }
        self.absorb(Load { id: id.clone(), timestamp, keys: vec![keys], run: None });
        Ok(())
    }

    /// Gives the id of the load's unfinished run, which is new if it had none.
    pub fn start_run(&mut self, id: LoadId, first_row: &[u8], timestamp: Timestamp) -> u64 {
        let unfinished = self.0.iter().find(|load| load.id == id).and_then(|load| load.run);
        let run = unfinished.unwrap_or_else(|| random::rng().u64(..1 << 53));
        let keys = vec![KeyRange::between((first_row, true), (first_row, true))];
        self.absorb(Load { id, timestamp, keys, run: Some(run) });
        run
    }

    pub fn finish_run(&mut self, run: u64) {
        self.0.retain(|load| load.run != Some(run));
    }

    /// Copies what a parent region has recorded for this range of keys.
    pub fn inherit(&mut self, parent: &Self, range: &KeyRange) {
        for load in &parent.0 {
            let keys = KeyRange::union(load.keys.iter().map(|keys| keys.intersect(range)));
            if !keys.is_empty() {
                self.absorb(Load { keys, ..load.clone() });
            }
        }
    }

    /// Follows families to their new ids, and forgets the loads of those that have none.
    pub fn renumber(&mut self, new_ids: &HashMap<FamilyId, FamilyId>) {
        self.0.retain(|load| load.id.families.iter().all(|id| new_ids.contains_key(id)));
        for family in self.0.iter_mut().flat_map(|load| &mut load.id.families) {
            *family = new_ids[family];
        }
    }

    fn absorb(&mut self, mut load: Load) {
        if let Some(known) = self.0.extract_if(.., |it| it.id == load.id).next() {
            if load.run.is_none() {
                load.keys = KeyRange::union(known.keys.into_iter().chain(load.keys));
            }
            load.timestamp = load.timestamp.max(known.timestamp);
        }
        self.0.insert(self.0.partition_point(|it| it.timestamp > load.timestamp), load);
        self.0.truncate(MOST_LOADS);
        while self.0.len() > 1 && self.0.iter().map(Load::bytes).sum::<usize>() > MOST_BYTES {
            self.0.pop();
        }
    }
}
