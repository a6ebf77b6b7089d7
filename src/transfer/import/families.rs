//! The families that a source needs in its table, which are checked before anything is loaded.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::jsonl::JsonLines;
use super::row_reader::RowReader;
use crate::limits::MAX_FAMILIES;
use crate::runtime::clock::{Clock, SystemClock};
use crate::transfer::json::Retention;
use crate::{Admin, Error, FamilySchema, Mutation, TableSchema, Timestamp};

/// The requirements of each family, by its name.
pub struct RequiredFamilies(BTreeMap<String, FamilyRequirements>);

#[derive(Default)]
struct FamilyRequirements {
    /// The most versions that the file has of any one column in a row.
    versions: u32,
    /// The least timestamp that the file gives.
    oldest: Option<Timestamp>,
    /// Set if the file is an export of a family with a TTL.
    exported: Option<Retention>,
}

impl FamilyRequirements {
    fn add_cell(&mut self, versions: u32, timestamp: Option<Timestamp>) {
        self.versions = self.versions.max(versions);
        self.oldest = self.oldest.into_iter().chain(timestamp).min();
    }

    fn schema(&self, name: &str) -> FamilySchema {
        let family = FamilySchema::new(name);
        match self.exported {
            Some(Retention { versions, min_versions, ttl_seconds }) => family
                .versions(versions.max(self.versions))
                .min_versions(min_versions)
                .ttl_seconds(ttl_seconds),
            None if self.versions > 1 => family.versions(self.versions),
            None => family,
        }
    }

    /// Warnings of the ways in which an existing family will not keep the cells as the file has
    /// them.
    fn warnings(&self, family: &FamilySchema) -> impl Iterator<Item = String> {
        let (name, kept, versions) = (&family.name, family.max_versions(), self.versions);
        let too_few = (kept < versions).then(|| {
            format!(
                "keeps {kept} version(s), and the file has up to {versions} of a column; the older \
                 ones were dropped."
            )
        });
        let now = SystemClock::default().now();
        let has_expired = |ttl| self.oldest.is_some_and(|it| it + u64::from(ttl) * 1000 < now);
        let other_ttl = match (family.ttl_seconds, self.exported.map(|it| it.ttl_seconds)) {
            (own, Some(exported)) if own != Some(exported) => {
                let own = own.map_or("no TTL".into(), |ttl| format!("a TTL of {ttl} s"));
                Some(format!("has {own}, and had a TTL of {exported} s in the export."))
            }
            (Some(ttl), None) if has_expired(ttl) => {
                Some(format!("has a TTL of {ttl} s, and the file has cells that are older."))
            }
            _ => None,
        };
        too_few.into_iter().chain(other_ttl).map(move |it| format!("WARNING: family '{name}' {it}"))
    }
}

impl RequiredFamilies {
    pub fn named<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(|name| (name.into(), FamilyRequirements::default())).collect())
    }

    pub fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    /// Reads a whole file to find its families, and refuses any row that is not valid.
    pub fn read_from(mut source: JsonLines) -> Result<Self> {
        let mut families = BTreeMap::<String, FamilyRequirements>::new();
        // Versions are counted by the hash of their column, so that a wide row takes little memory.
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
                    Some(family) => family,
                    None => families.entry(edit.family.into()).or_default(),
                }
                .add_cell(*count, edit.timestamp);
            }
            ensure!(families.len() <= MAX_FAMILIES, "line {line}: over {MAX_FAMILIES} families");
        }
        for (name, family) in &mut families {
            family.exported = source.families.remove(name);
        }
        Ok(Self(families))
    }

    /// Checks that the table has these families, or creates it. Returns warnings for the summary.
    pub async fn prepare_table(
        &self,
        admin: Admin,
        table: &str,
        create: bool,
    ) -> Result<Vec<String>> {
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
        for (name, required) in &self.0 {
            let Some(family) = families.iter().find(|family| family.name == *name) else {
                let names: Vec<_> = families.iter().map(|family| family.name.as_str()).collect();
                let (name, names) = (name.escape_debug(), names.join(", "));
                bail!("table '{table}' has no column family '{name}'; it has: {names}");
            };
            warnings.extend(required.warnings(family));
        }
        Ok(warnings)
    }

    fn schema(&self, table: &str) -> TableSchema {
        let families = self.0.iter().map(|(name, required)| required.schema(name));
        families.fold(TableSchema::new(table), TableSchema::family)
    }
}
