//! Namespaces, and the names of the tables in them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::limits::{self, MAX_NAME, MAX_PROPERTIES, MAX_PROPERTY_BYTES};
use super::{Error, Escaped, Quota, Result};

/// A group of tables, each named `namespace:table`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Namespace {
    /// The namespace's name.
    pub name: String,
    /// Properties, which are stored for users and their tools. The server acts only on
    /// [`Namespace::GROUP`] and on the property of each [`Quota`].
    pub properties: BTreeMap<String, String>,
}

impl Namespace {
    /// The namespace of the tables whose names give none.
    pub const DEFAULT: &str = "default";
    /// The system namespace, which is reserved as in HBase. It exists and holds no tables.
    pub const SYSTEM: &str = "hbase";

    /// The property that names the server group of a namespace, as in HBase.
    pub const GROUP: &str = "hbase.rsgroup.name";

    /// A namespace with no properties.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), properties: BTreeMap::new() }
    }

    /// Sets a property.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(key.into(), value.into());
        self
    }

    /// The namespace of a table, and the table's name within it.
    pub fn split(table: &str) -> (&str, &str) {
        table.split_once(':').unwrap_or((Self::DEFAULT, table))
    }

    /// Checks the name and properties as the server does.
    pub fn validate(&self) -> Result<()> {
        check_namespace_name(&self.name)?;
        if self.properties.len() > MAX_PROPERTIES {
            let limit = format!("a namespace has at most {MAX_PROPERTIES} properties");
            return Err(Error::Invalid(limit));
        }
        if self.properties.contains_key("") {
            return Err(Error::Invalid("the name of a property cannot be empty".into()));
        }
        for quota in Quota::ALL {
            self.properties.get(quota.property()).map(|limit| quota.parse(limit)).transpose()?;
        }
        let bytes = self.properties.iter().map(|(key, value)| key.len() + value.len()).sum();
        limits::check_size("the list of properties", bytes, MAX_PROPERTY_BYTES)
    }
}

impl From<&str> for Namespace {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

/// The one spelling of a table's name: `default:t` is `t`.
pub(crate) fn canonical(table: &str) -> &str {
    match Namespace::split(table) {
        (Namespace::DEFAULT, short) if !short.contains(':') => short,
        _ => table,
    }
}

pub(super) fn check_table_name(table: &str) -> Result<()> {
    let (namespace, name) = Namespace::split(table);
    check_namespace_name(namespace)?;
    check_name("table", name, table)
}

#[cfg(feature = "server")]
pub(crate) fn check_snapshot_name(name: &str) -> Result<()> {
    check_name("snapshot", name, name)
}

fn check_name(kind: &str, name: &str, given: &str) -> Result<()> {
    let legal = name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if !legal || name.is_empty() || name.len() > MAX_NAME || name.starts_with(['-', '.']) {
        return Err(Error::Invalid(format!(
            "'{}' is not a {kind} name: use 1 to {MAX_NAME} letters, digits, '_', '-' and '.', \
             and do not start with the last two",
            shown(given)
        )));
    }
    Ok(())
}

fn check_namespace_name(name: &str) -> Result<()> {
    let legal = name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if !legal || name.is_empty() || name.len() > MAX_NAME {
        return Err(Error::Invalid(format!(
            "'{}' is not a namespace name: use 1 to {MAX_NAME} letters, digits and '_'",
            shown(name)
        )));
    }
    Ok(())
}

fn shown(name: &str) -> Escaped<'_> {
    Escaped(&name.as_bytes()[..name.len().min(4 * MAX_NAME)])
}
