//! Describes tables and snapshots, and lists those whose names match a pattern.

use std::sync::Arc;

use regex::Regex;

use crate::catalog::{Catalog, Snapshot, TableEntry};
use crate::model::{Error, Escaped, Namespace, Result, limits};
use crate::rpc::message::{SnapshotInfo, TableInfo};

pub fn describe(catalog: &Catalog, table: &TableEntry) -> TableInfo {
    TableInfo {
        schema: table.spec.schema(),
        enabled: table.enabled,
        split_keys: table.split_keys(),
        indexes: catalog.index_infos(&table.spec),
    }
}

pub fn list_tables(
    catalog: &Catalog,
    namespace: Option<String>,
    pattern: Option<String>,
) -> Result<Vec<TableInfo>> {
    let mut tables = match namespace {
        Some(namespace) => catalog.tables_in(&namespace)?,
        None => catalog.tables.values().filter(|table| table.spec.index_state.is_none()).collect(),
    };
    if let Some(pattern) = pattern {
        let matches = table_pattern(pattern)?;
        tables.retain(|table| matches(&table.spec.name));
    }
    Ok(tables.into_iter().map(|table| describe(catalog, table)).collect())
}

pub fn list_snapshots(
    catalog: &Catalog,
    tables: Option<String>,
    names: Option<String>,
) -> Result<Vec<SnapshotInfo>> {
    let tables = tables.map(table_pattern).transpose()?;
    let names = names.as_deref().map(whole_name_pattern).transpose()?;
    let snapshots = catalog.snapshots().filter(|(name, snapshot)| {
        tables.as_ref().is_none_or(|matches| matches(&snapshot.table))
            && names.as_ref().is_none_or(|regex| regex.is_match(name))
    });
    let describe = |(name, snapshot): (&String, &Arc<Snapshot>)| SnapshotInfo {
        name: name.clone(),
        table: snapshot.table.clone(),
        taken_at: snapshot.taken_at,
    };
    Ok(snapshots.map(describe).collect())
}

fn table_pattern(pattern: String) -> Result<impl Fn(&str) -> bool> {
    let regex = whole_name_pattern(&pattern)?;
    Ok(move |table: &str| {
        let (namespace, short) = Namespace::split(table);
        // A table of the default namespace has two spellings, but a pattern that names no
        // namespace, such as `d.*`, must not match them all.
        regex.is_match(table)
            || (pattern.trim_start_matches('^').starts_with("default:")
                && regex.is_match(&format!("{namespace}:{short}")))
    })
}

fn whole_name_pattern(pattern: &str) -> Result<Regex> {
    limits::check_size("the pattern", pattern.len(), limits::MAX_REGEX)?;
    // The pattern is first compiled alone, so that an error shows only what the user wrote.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
        let pattern = Escaped(pattern.as_bytes());
        Error::Invalid(format!("'{pattern}' is not a regular expression: {error}"))
    })
}
