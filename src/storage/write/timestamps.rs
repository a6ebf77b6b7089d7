//! The timestamps that a region gives out.
//!
//! They never go backwards, and a put that follows an acknowledged write to the same cell never
//! shares its millisecond, in a family that keeps several versions. The *timestamp floor* is the
//! greatest one that has been given out.

use std::collections::HashMap;
use std::hash::BuildHasher;

use crate::model::spec::TableSpec;
use crate::model::{EditKind, Mutation, Timestamp};

const MOST_CELLS: usize = 64 << 10;

pub struct Timestamps {
    /// The timestamp that writes get now. No later write gets a lower one.
    floor: Timestamp,
    /// Hashes of the cells written at `floor`, each with the first group that did so.
    at_floor: HashMap<u64, u64>,
}

impl Timestamps {
    /// Goes on from a stored floor. Which cells have that timestamp is not known, so none gets it.
    pub fn after(floor: Timestamp) -> Self {
        Self { floor: floor + 1, at_floor: HashMap::new() }
    }

    pub fn floor(&self) -> Timestamp {
        self.floor
    }

    /// The timestamp for a mutation, or `None` if it should wait for the next millisecond. If it
    /// `has_waited` already, or the clock is behind the floor, the floor moves on instead.
    pub fn choose(
        &mut self,
        mutation: &Mutation,
        table: &TableSpec,
        now: Timestamp,
        acknowledged_group: u64,
        has_waited: bool,
    ) -> Option<Timestamp> {
        let was_acknowledged =
            |cell| self.at_floor.get(&cell).is_some_and(|group| *group <= acknowledged_group);
        if now > self.floor {
            self.raise(now);
        } else if !self.at_floor.is_empty()
            && self.cells(mutation, table, &[EditKind::Put]).any(was_acknowledged)
        {
            if now == self.floor && !has_waited {
                return None;
            }
            self.raise(self.floor + 1);
        }
        Some(self.floor)
    }

    /// A timestamp that no write has had or will have.
    pub fn reserve(&mut self, now: Timestamp) -> Timestamp {
        let reserved = now.max(self.floor + 1);
        self.raise(reserved + 1);
        reserved
    }

    /// Takes note that `group` applies the mutation at `timestamp`.
    pub fn note(
        &mut self,
        mutation: &Mutation,
        table: &TableSpec,
        timestamp: Timestamp,
        group: u64,
    ) {
        let keeps_versions = table.families.iter().any(|family| family.schema.max_versions() > 1);
        if keeps_versions && timestamp == self.floor {
            let kinds = [EditKind::Put, EditKind::Increment, EditKind::Append];
            for cell in self.cells(mutation, table, &kinds).collect::<Vec<_>>() {
                self.at_floor.entry(cell).or_insert(group);
            }
        }
        // A clock that is far behind would otherwise let the map grow for as long as it is.
        if self.at_floor.len() > MOST_CELLS {
            self.raise(self.floor + 1);
        }
    }

    fn raise(&mut self, floor: Timestamp) {
        self.floor = floor;
        self.at_floor.clear();
        self.at_floor.shrink_to(256);
    }

    /// Hashes the cells to which these kinds of edit give the server's timestamp, in families that
    /// keep several versions.
    fn cells(
        &self,
        mutation: &Mutation,
        table: &TableSpec,
        kinds: &[EditKind],
    ) -> impl Iterator<Item = u64> {
        let keeps_versions = |name| {
            table.family_index(name).is_ok_and(|at| table.families[at].schema.max_versions() > 1)
        };
        mutation
            .edits()
            .filter(move |edit| kinds.contains(&edit.kind) && edit.timestamp.is_none())
            .filter(move |edit| keeps_versions(edit.family))
            .map(|edit| {
                self.at_floor.hasher().hash_one((mutation.row(), edit.family, edit.qualifier))
            })
    }
}
