//! The catalog's secondary indexes. Each has a table for its entries, which is enabled, disabled,
//! snapshotted and dropped with the table that it indexes.

use std::sync::Arc;

use bytes::Bytes;

use super::{Catalog, TableEntry};
use crate::model::index::{self, IndexedColumn};
use crate::model::limits::{self, MAX_COPROCESSORS, MAX_INDEXED_QUALIFIER};
use crate::model::spec::TableSpec;
use crate::model::spec::{Index, IndexState};
use crate::model::{Error, Escaped, FamilySchema, IndexInfo, Result, TableSchema};

fn refusal(table: &TableSpec, has: &str, column: &IndexedColumn) -> Error {
    let (family, qualifier) =
        (Escaped::brief(column.family.as_bytes()), Escaped::brief(&column.qualifier));
    Error::Invalid(format!("table '{}' {has} index on {family}:{qualifier}", table.name))
}

impl Catalog {
    /// Looks a table up, and refuses one that holds an index.
    pub fn user_table(&self, name: &str) -> Result<&TableEntry> {
        let table = self.table(name)?;
        let refusal = || {
            Error::Invalid(format!(
                "'{}' is an index, and changes only with its table",
                table.spec.name
            ))
        };
        table.spec.index_state.is_none().then_some(table).ok_or_else(refusal)
    }

    /// The table of an indexed column, and the index on it.
    pub fn index(&self, column: &IndexedColumn) -> Result<(&Arc<TableSpec>, &Index)> {
        let table = &self.table(&column.table)?.spec;
        let index = table.index_on(&column.family, &column.qualifier);
        Ok((table, index.ok_or_else(|| refusal(table, "has no", column))?))
    }

    pub fn index_state(&self, table: &TableSpec, index: &Index) -> Option<IndexState> {
        self.tables.get(&table.index_table(index))?.spec.index_state
    }

    pub fn index_infos(&self, table: &TableSpec) -> Vec<IndexInfo> {
        let info = |index: &Index| IndexInfo {
            family: index.family.clone(),
            qualifier: index.qualifier.clone(),
            table: table.index_table(index),
            is_ready: self.index_state(table, index) == Some(IndexState::Ready),
        };
        table.indexes.iter().map(info).collect()
    }

    pub fn create_index(&mut self, column: &IndexedColumn) -> Result<()> {
        self.user_table(&column.table)?;
        let table = self.enabled_table(&column.table)?.spec.clone();
        table.family_index(&column.family)?;
        self.check_space(crate::Namespace::split(&table.name).0)?;
        limits::check_size(
            "the qualifier of an indexed column",
            column.qualifier.len(),
            MAX_INDEXED_QUALIFIER,
        )?;
        if table.index_on(&column.family, &column.qualifier).is_some() {
            return Err(refusal(&table, "already has an", column));
        } else if table.indexes.len() == MAX_COPROCESSORS {
            return Err(Error::Invalid(format!("a table has at most {MAX_COPROCESSORS} indexes")));
        }
        self.add_index(
            &table.name,
            &column.family,
            &column.qualifier,
            IndexState::Building(table.revision + 1),
        );
        Ok(())
    }

    pub(super) fn add_index(
        &mut self,
        table: &str,
        family: &str,
        qualifier: &Bytes,
        state: IndexState,
    ) {
        let (name, indexed) =
            (index::table_name(table, family, qualifier), &self.tables[table].spec);
        let mut schema =
            TableSchema::new(&name).family(FamilySchema::new(index::FAMILY).versions(1));
        (schema.max_file_size, schema.memstore_flush_size) =
            (indexed.max_file_size, indexed.memstore_flush_size);
        self.put_new_table(schema, Vec::new());
        self.set_index_state(&name, state);
        let index = Index {
            family: family.into(),
            qualifier: qualifier.clone(),
            table: self.tables[&name].spec.id,
        };
        self.edit_spec(table, |spec| {
            spec.indexes.push(index);
            spec.revision += 1;
        });
    }

    /// No region needs to reopen for this, since lookups take the state from the catalog.
    pub fn set_index_state(&mut self, index_table: &str, state: IndexState) {
        self.edit_spec(index_table, |spec| spec.index_state = Some(state));
    }

    pub fn remove_index(&mut self, table: &TableSpec, index: &Index) {
        self.tables.remove(&table.index_table(index));
        self.edit_spec(&table.name, |spec| {
            spec.indexes.retain(|kept| kept != index);
            spec.revision += 1;
        });
    }

    /// Removes the indexes on the families that an alteration has dropped.
    pub(super) fn drop_orphaned_indexes(&mut self, old: &TableSpec, new: &TableSpec) {
        for index in &old.indexes {
            let family = old.families.iter().find(|family| family.schema.name == index.family);
            if family.is_none_or(|family| new.family_by_id(family.id).is_none()) {
                self.remove_index(new, index);
            }
        }
    }

    /// Marks indexes to be built again after a loss of data in `table`, which may be an indexed
    /// table or an index's own. In the first, older versions may show that have no entries. In the
    /// second, any row may lack its entry.
    pub fn rebuild_indexes(&mut self, table: &str, family: &str) {
        let is_due = |spec: &TableSpec, index: &Index| {
            (spec.index_table(index) == table || (spec.name == table && index.family == family))
                && self.index_state(spec, index) != Some(IndexState::Dropping)
        };
        let due = self.tables.values().flat_map(|TableEntry { spec, .. }| {
            let indexes = spec.indexes.iter().filter(|index| is_due(spec, index));
            indexes.map(|index| (spec.name.clone(), spec.index_table(index)))
        });
        for (table, index) in due.collect::<Vec<_>>() {
            self.reopen(&table);
            self.set_index_state(&index, IndexState::Building(self.tables[&table].spec.revision));
        }
    }

    /// Has the regions of a table, if there is one, closed and opened again.
    pub fn reopen(&mut self, table: &str) {
        self.edit_spec(table, |spec| spec.revision += 1);
    }

    fn edit_spec(&mut self, table: &str, edit: impl FnOnce(&mut TableSpec)) {
        if let Some(table) = self.tables.get_mut(table) {
            edit(Arc::make_mut(&mut table.spec));
        }
    }
}
