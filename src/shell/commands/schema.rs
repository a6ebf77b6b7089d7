//! Schemas as `create` and `alter` take them and `describe` shows them.

use std::str::FromStr;

use anyhow::{Result, bail};

use super::attributes::{IGNORED_OF_FAMILY, IGNORED_OF_TABLE, Notes, Pairs};
use super::coprocessors;
use super::splits::{self, SPLIT_OPTIONS};
use crate::shell::arguments::Options;
use crate::shell::units;
use crate::shell::value::Value;
use crate::{Durability, Escaped, FamilySchema, TableChange, TableSchema};

pub const FAMILY_OPTIONS: &[&str] = &[
    "NAME",
    "VERSIONS",
    "MIN_VERSIONS",
    "TTL",
    "COMPRESSION",
    "BLOCKSIZE",
    "BLOOMFILTER",
    "IN_MEMORY",
];
pub const TABLE_OPTIONS: &[&str] = &[
    "DURABILITY",
    "READONLY",
    "MAX_FILESIZE",
    "MEMSTORE_FLUSHSIZE",
    "SPLIT_ENABLED",
    "COPROCESSOR",
];

/// A table's schema and split keys. A hash is a family if it has a `NAME`, and otherwise holds
/// options of the table.
pub fn read_table(
    name: String,
    arguments: &[Value],
    notes: &mut Notes,
) -> Result<(TableSchema, Vec<Vec<u8>>)> {
    let mut schema = TableSchema::new(name);
    let mut of_table = Vec::new();
    for argument in arguments.iter().flat_map(Value::flatten) {
        let Value::Hash(pairs) = argument else {
            schema.families.push(FamilySchema::new(argument.name("a column family")?));
            continue;
        };
        if let Some((_, name)) = pairs.iter().find(|(key, _)| key == b"NAME") {
            schema.families.push(read_family(FamilySchema::new(name.name("NAME")?), pairs, notes)?);
        } else {
            of_table.extend(table_pairs(pairs, notes)?);
        }
    }
    schema.coprocessors = coprocessors::take(&mut of_table, notes)?;
    let options = table_options(&of_table, SPLIT_OPTIONS)?;
    let settings = Settings::read(&options)?;
    let schema = TableSchema {
        durability: settings.durability.unwrap_or(schema.durability),
        read_only: settings.read_only.unwrap_or(schema.read_only),
        max_file_size: settings.max_file_size,
        memstore_flush_size: settings.memstore_flush_size,
        split_enabled: settings.split_enabled.unwrap_or(schema.split_enabled),
        ..schema
    };
    Ok((schema, splits::read(&options)?))
}

/// The pairs in a hash of a table's options that are settings of Minke's.
pub fn table_pairs(pairs: &[(Vec<u8>, Value)], notes: &mut Notes) -> Result<Pairs> {
    let mut left = Vec::new();
    for (key, value) in notes.remove_ignored(&lift_from_metadata(pairs), IGNORED_OF_TABLE)? {
        let mut of_family = FAMILY_OPTIONS.iter().chain(IGNORED_OF_FAMILY);
        if let Some(key) = of_family.find(|name| name.as_bytes() == key) {
            bail!("{key} belongs to a column family: write {{NAME => 'family', {key} => ...}}");
        }
        match (&key[..], &value) {
            // `describe` shows the options inside this key, and its output can be pasted back.
            (b"TABLE_ATTRIBUTES", Value::Hash(inner)) => left.extend(table_pairs(inner, notes)?),
            (b"METHOD", Value::Text(method)) if method == b"table_att" => {}
            _ => left.push((key, value)),
        }
    }
    Ok(left)
}

/// HBase reads `SPLIT_ENABLED` and coprocessors from `METADATA`, the rest of which is ignored.
fn lift_from_metadata(pairs: &[(Vec<u8>, Value)]) -> Pairs {
    let mut lifted = Vec::new();
    for (key, value) in pairs {
        match value {
            Value::Hash(inner) if key == b"METADATA" => {
                let (own, rest): (Pairs, Pairs) = inner
                    .iter()
                    .cloned()
                    .partition(|(key, _)| key == b"SPLIT_ENABLED" || coprocessors::is_key(key));
                lifted.extend(own);
                lifted.extend((!rest.is_empty()).then(|| (key.clone(), Value::Hash(rest))));
            }
            _ => lifted.push((key.clone(), value.clone())),
        }
    }
    lifted
}

pub fn table_options<'a>(pairs: &'a Pairs, more: &[&'static str]) -> Result<Options<'a>> {
    let mut options = Options::default();
    options.add(pairs, "a table", &[TABLE_OPTIONS, more])?;
    Ok(options)
}

/// The values that a command gives for [`TABLE_OPTIONS`].
pub struct Settings {
    durability: Option<Durability>,
    read_only: Option<bool>,
    max_file_size: Option<u64>,
    memstore_flush_size: Option<u64>,
    split_enabled: Option<bool>,
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self> {
        Ok(Self {
            durability: options.get("DURABILITY", choice)?,
            read_only: options.get("READONLY", Value::boolean)?,
            max_file_size: options.get("MAX_FILESIZE", units::size)?,
            memstore_flush_size: options.get("MEMSTORE_FLUSHSIZE", units::size)?,
            split_enabled: options.get("SPLIT_ENABLED", Value::boolean)?,
        })
    }

    pub fn changes(self) -> impl Iterator<Item = TableChange> {
        let changes = [
            self.durability.map(TableChange::Durability),
            self.read_only.map(TableChange::ReadOnly),
            self.max_file_size.map(Some).map(TableChange::MaxFileSize),
            self.memstore_flush_size.map(Some).map(TableChange::MemstoreFlushSize),
            self.split_enabled.map(TableChange::SplitEnabled),
        ];
        changes.into_iter().flatten()
    }
}

/// `base`, with the settings that a hash gives.
pub fn read_family(
    base: FamilySchema,
    pairs: &[(Vec<u8>, Value)],
    notes: &mut Notes,
) -> Result<FamilySchema> {
    if let Some((key, _)) = pairs.iter().find(|(key, _)| coprocessors::is_key(key)) {
        bail!("{} belongs to the table, not to a family: give each its own braces", Escaped(key));
    }
    let pairs = notes.remove_ignored(pairs, IGNORED_OF_FAMILY)?;
    let mut options = Options::default();
    options.add(&pairs, "a column family", &[FAMILY_OPTIONS])?;
    let count = |value: &Value, what: &str| value.integer_in(0..=u32::MAX, what);
    Ok(FamilySchema {
        versions: options.get("VERSIONS", count)?.or(base.versions),
        min_versions: options.get("MIN_VERSIONS", count)?.unwrap_or(base.min_versions),
        ttl_seconds: options.get("TTL", units::ttl)?.unwrap_or(base.ttl_seconds),
        compression: options.get("COMPRESSION", choice)?.unwrap_or(base.compression),
        block_size: options.get("BLOCKSIZE", units::size)?.unwrap_or(base.block_size),
        bloom_filter: options.get("BLOOMFILTER", choice)?.unwrap_or(base.bloom_filter),
        in_memory: options.get("IN_MEMORY", Value::boolean)?.unwrap_or(base.in_memory),
        ..base
    })
}

fn choice<T: FromStr<Err = crate::Error>>(value: &Value, what: &str) -> Result<T> {
    Ok(value.setting(what)?.parse()?)
}

/// Leaves out what is at its default, except `DURABILITY`.
pub fn show_settings(table: &TableSchema) -> String {
    let settings = [
        ("DURABILITY", Some(table.durability.to_string())),
        ("MAX_FILESIZE", table.max_file_size.map(units::show_size)),
        ("MEMSTORE_FLUSHSIZE", table.memstore_flush_size.map(units::show_size)),
        ("READONLY", table.read_only.then(|| "true".into())),
        ("SPLIT_ENABLED", (!table.split_enabled).then(|| "false".into())),
    ];
    let shown =
        settings.into_iter().filter_map(|(key, value)| Some(format!("{key} => '{}'", value?)));
    format!("{{TABLE_ATTRIBUTES => {{{}}}}}", shown.collect::<Vec<_>>().join(", "))
}

/// The settings are in the order that HBase shows them.
pub fn show_family(family: &FamilySchema) -> String {
    format!(
        "{{NAME => '{}', VERSIONS => '{}', TTL => '{}', MIN_VERSIONS => '{}', \
         BLOOMFILTER => '{}', IN_MEMORY => '{}', COMPRESSION => '{}', BLOCKSIZE => '{}'}}",
        Escaped(family.name.as_bytes()),
        family.max_versions(),
        units::show_ttl(family.ttl_seconds),
        family.min_versions,
        family.bloom_filter,
        family.in_memory,
        family.compression,
        units::show_size(family.block_size.into()),
    )
}
