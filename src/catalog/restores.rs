//! Tables that are being restored from a backup into this database.
//!
//! Until all its files have arrived, such a table is a snapshot under the hidden name `#PIN/r`. So
//! no client sees it, its files are not collected, and it is deleted like any pin if its client
//! falls silent. One commit then makes a table of it, as of any other snapshot.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{Catalog, Snapshot, TableEntry, pins};
use crate::model::ids::{RegionId, STANDALONE};
use crate::model::{CoprocessorSpec, Error, Result, Scope, TableSchema, limits};
use crate::storage::manifest::Inheritance;

fn hidden_name(pin: u64) -> String {
    format!("{}/r", pins::root(pin))
}

impl Catalog {
    /// Adds a snapshot from another database under a hidden name. Gives the old and the new id of
    /// each of its regions. `coprocessors` replace the table's own, whose modules are not stored
    /// here.
    pub fn begin_restore(
        &mut self,
        pin: u64,
        mut snapshot: Snapshot,
        coprocessors: Vec<CoprocessorSpec>,
    ) -> Result<Vec<(RegionId, RegionId)>> {
        if self.pins().contains(&pin) {
            return Err(Error::Invalid("the restore has begun already".into()));
        }
        let (mut ids, mut coprocessors) = (Vec::new(), Some(coprocessors));
        for table in &mut snapshot.tables {
            let own = coprocessors.take_if(|_| table.spec.name == snapshot.table);
            Arc::make_mut(&mut table.spec).coprocessors = own.unwrap_or_default();
            for region in Arc::make_mut(&mut table.regions) {
                ids.push((std::mem::replace(&mut region.id, self.new_id()), region.id));
                (region.owner, region.epoch) = (STANDALONE, 0);
            }
        }
        check_shape(&snapshot)?;
        snapshot.scope = Scope::Cluster;
        self.snapshots.insert(hidden_name(pin), Arc::new(snapshot));
        Ok(ids)
    }

    /// The hidden snapshot of a restore that is under way.
    pub fn restoring(&self, pin: u64) -> Result<&Arc<Snapshot>> {
        let cause = "the server no longer keeps the files of this restore; run it again";
        self.snapshots.get(&hidden_name(pin)).ok_or_else(|| Error::Invalid(cause.into()))
    }

    /// Turns the hidden snapshot into a table. If it replaces a disabled table, it is disabled too.
    pub fn finish_restore(&mut self, pin: u64, name: &str, replace: bool) -> Result<Inheritance> {
        let snapshot = self.restoring(pin)?.clone();
        self.unpin(pin);
        let Some(old) = self.table(name).ok().filter(|_| replace).cloned() else {
            return self.clone_as_new_table(&snapshot, name);
        };
        if old.enabled {
            self.set_enabled(name, false)?;
        }
        self.clone_in_place_of(&snapshot, &old.spec.name, old.enabled)
    }
}

/// Checks a snapshot that a client has sent for all that the rest of the catalog takes for granted.
fn check_shape(snapshot: &Snapshot) -> Result<()> {
    let malformed = |what: &str| Error::Invalid(format!("the table to restore has {what}"));
    let mut tables: HashMap<_, _> = snapshot.tables.iter().map(|it| (&it.spec.name, it)).collect();
    let table = tables.remove(&snapshot.table).filter(|it| it.spec.index_state.is_none());
    let table = &table.ok_or_else(|| malformed("no schema"))?.spec;
    let has_entries = |index| {
        let entries = tables.remove(&table.index_table(index));
        entries.is_some_and(|it| it.spec.index_state.is_some() && it.spec.indexes.is_empty())
    };
    if snapshot.tables.len() != 1 + table.indexes.len() || !table.indexes.iter().all(has_entries) {
        return Err(malformed("indexes that do not fit its schema"));
    }
    table.indexes.iter().try_for_each(|index| table.family_index(&index.family).map(drop))?;
    let mut family_ids = BTreeSet::new();
    for TableEntry { spec, regions, .. } in &snapshot.tables {
        TableSchema { name: snapshot.table.clone(), ..spec.schema() }.validate()?;
        if !spec.families.is_sorted_by_key(|family| &family.schema.name)
            || !spec.families.iter().all(|family| family_ids.insert(family.id))
        {
            return Err(malformed("families that are out of order, or share an id"));
        } else if !regions.first().is_some_and(|first| first.start.is_empty())
            || !regions.is_sorted_by(|one, next| one.start < next.start)
        {
            return Err(malformed("regions that do not cover the keys in order"));
        }
        regions[1..].iter().try_for_each(|region| limits::check_row_key(&region.start))?;
    }
    Ok(())
}
