//! Changes to the schema of a table.
//!
//! A family that stays keeps its id, and any other gets a new one. Logs and manifests name families
//! by id, so nothing of a dropped family can be read into a later one of the same name.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Catalog, TableEntry};
use crate::model::ids::FamilyId;
use crate::model::spec::{TableSpec, shortened};
use crate::model::{Error, Result, TableChange, TableSchema, Timestamp};
use crate::storage::read::Retention;

impl Catalog {
    /// Applies all of the changes, in order, or none.
    pub fn alter_table(
        &mut self,
        name: &str,
        changes: Vec<TableChange>,
        default_versions: u32,
    ) -> Result<()> {
        let table = self.user_table(name)?.clone();
        let (mut schema, mut kept) = (table.spec.schema(), family_ids(&table));
        let position = |schema: &TableSchema, family: &str| {
            schema.families.iter().position(|it| it.name == family).ok_or_else(|| {
                Error::NoSuchFamily { table: schema.name.clone(), family: shortened(family) }
            })
        };
        for change in changes {
            match change {
                TableChange::AddFamily(family) if position(&schema, &family.name).is_ok() => {
                    let (table, family) = (schema.name, shortened(&family.name));
                    let cause = format!("table '{table}' already has column family '{family}'");
                    return Err(Error::Invalid(cause));
                }
                TableChange::AddFamily(family) => schema.families.push(family),
                TableChange::ModifyFamily(family) => {
                    let index = position(&schema, &family.name)?;
                    schema.families[index] = family;
                }
                TableChange::DropFamily(family) => {
                    schema.families.remove(position(&schema, &family)?);
                    kept.remove(&family);
                }
                TableChange::Durability(durability) => schema.durability = durability,
                TableChange::ReadOnly(read_only) => schema.read_only = read_only,
                TableChange::MaxFileSize(bytes) => schema.max_file_size = bytes,
                TableChange::MemstoreFlushSize(bytes) => schema.memstore_flush_size = bytes,
                TableChange::SplitEnabled(enabled) => schema.split_enabled = enabled,
                TableChange::AddCoprocessor(spec) => schema.coprocessors.push(spec),
                TableChange::DropCoprocessor(name) => {
                    let Some(at) = schema.coprocessors.iter().position(|spec| spec.name == name)
                    else {
                        let cause = format!(
                            "table '{}' has no coprocessor '{}'",
                            schema.name,
                            shortened(&name)
                        );
                        return Err(Error::Invalid(cause));
                    };
                    schema.coprocessors.remove(at);
                }
            }
        }
        if schema.families.is_empty() {
            let cause = format!("table '{}' cannot lose its last column family", schema.name);
            return Err(Error::Invalid(cause));
        }
        self.revise(table, schema, &kept, default_versions)
    }

    /// Gives a table this schema. The families that it leaves out are dropped.
    pub fn modify_table(&mut self, schema: TableSchema, default_versions: u32) -> Result<()> {
        let table = self.user_table(&schema.name)?.clone();
        let kept = family_ids(&table);
        self.revise(table, schema, &kept, default_versions)
    }

    /// The retention that families had in `old`, for those whose retention has changed since. Their
    /// files must remember it, so that what was evicted or had expired never returns.
    pub fn former_retention(
        &self,
        old: &TableSpec,
        now: Timestamp,
    ) -> HashMap<FamilyId, Retention> {
        let new = |id| self.tables.get(&old.name)?.spec.family_by_id(id);
        let changed = old.families.iter().filter(|family| {
            new(family.id).is_some_and(|new| Retention::is_changed(&family.schema, &new.schema))
        });
        changed.map(|family| (family.id, Retention::of(family, now))).collect()
    }

    /// Gives a table a schema. If that differs, the revision rises, which reopens the regions.
    fn revise(
        &mut self,
        table: TableEntry,
        schema: TableSchema,
        kept: &HashMap<String, FamilyId>,
        default_versions: u32,
    ) -> Result<()> {
        let schema = super::normalized(schema, default_versions)?;
        let mut spec = self.spec_of(table.spec.id, schema, kept);
        (spec.revision, spec.indexes) = (table.spec.revision, table.spec.indexes.clone());
        if spec != *table.spec {
            spec.revision += 1;
            let (old, spec) = (table.spec.clone(), Arc::new(spec));
            self.tables.insert(spec.name.clone(), TableEntry { spec: spec.clone(), ..table });
            self.drop_orphaned_indexes(&old, &spec);
        }
        Ok(())
    }
}

fn family_ids(table: &TableEntry) -> HashMap<String, FamilyId> {
    table.spec.families.iter().map(|family| (family.schema.name.clone(), family.id)).collect()
}
