//! What a file needs of its table, which is settled before anything is loaded.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::load::Source;
use crate::limits::MAX_FAMILIES;
use crate::{Admin, Error, FamilySchema, Mutation, TableSchema};

/// Each family, and the most versions that one of its columns has in one row.
pub struct Needs(BTreeMap<String, u32>);

impl Needs {
    pub fn families<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(|name| (name.into(), 1)).collect())
    }

    pub fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    /// Reads a whole source.
    pub fn survey(source: &mut dyn Source) -> Result<Self> {
        let mut families = BTreeMap::<String, u32>::new();
        // By the hash of a column, so that a wide row takes little memory.
        let mut versions = HashMap::<u64, u32>::new();
        while let Some(row) = source.next_row()? {
            let (line, mutation) = (row.line, Mutation::from(row.put));
            mutation.validate().with_context(|| format!("line {line}"))?;
            if !row.continues {
                versions = HashMap::with_capacity(row.cells);
            }
            for edit in mutation.edits() {
                let column = xxh3_64_with_seed(edit.qualifier, xxh3_64(edit.family.as_bytes()));
                let count = versions.entry(column).or_default();
                *count = count.saturating_add(1);
                match families.get_mut(edit.family) {
                    Some(most) => *most = (*most).max(*count),
                    None => drop(families.insert(edit.family.into(), *count)),
                }
            }
            ensure!(families.len() <= MAX_FAMILIES, "line {line}: over {MAX_FAMILIES} families");
        }
        Ok(Self(families))
    }

    /// Checks the table, or creates it. Gives warnings for the summary.
    pub async fn prepare(&self, admin: Admin, table: &str, create: bool) -> Result<Vec<String>> {
        let info = match admin.describe_table(table).await {
            Err(Error::TableNotFound(_)) if create => {
                ensure!(!self.0.is_empty(), "the file has no cells to take families from");
                match admin.create_table(self.schema(table)).await {
                    Ok(()) | Err(Error::TableExists(_)) => admin.describe_table(table).await?,
                    Err(error) => return Err(error.into()),
                }
            }
            Err(missing @ Error::TableNotFound(_)) => bail!("{missing}; --create makes it"),
            described => described?,
        };
        ensure!(info.enabled, Error::TableDisabled(table.into()));
        let (families, mut warnings) = (&info.schema.families, Vec::new());
        for (name, &versions) in &self.0 {
            let Some(family) = families.iter().find(|family| family.name == *name) else {
                let names: Vec<_> = families.iter().map(|family| family.name.as_str()).collect();
                let (name, names) = (name.escape_debug(), names.join(", "));
                bail!("table '{table}' has no column family '{name}'; it has: {names}");
            };
            let kept = family.max_versions();
            if kept < versions {
                warnings.push(format!(
                    "WARNING: family '{name}' keeps {kept} version(s), and the file has up to \
                     {versions} of a column; the older ones were dropped."
                ));
            }
        }
        Ok(warnings)
    }

    fn schema(&self, table: &str) -> TableSchema {
        self.0.iter().fold(TableSchema::new(table), |schema, (name, &versions)| {
            let family = FamilySchema::new(name.as_str());
            schema.family(if versions > 1 { family.versions(versions) } else { family })
        })
    }
}
