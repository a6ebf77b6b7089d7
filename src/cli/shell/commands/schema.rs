//! Schemas as `create` takes them and `describe` shows them.

use std::str::FromStr;

use anyhow::{Result, bail};

use crate::cli::shell::arguments::Options;
use crate::cli::shell::units;
use crate::cli::shell::value::Value;
use crate::{Escaped, FamilySchema, TableSchema};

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
pub const TABLE_OPTIONS: &[&str] = &["SPLITS", "DURABILITY"];

/// A table's schema and split keys. A hash is a family if it has a `NAME`, and otherwise holds
/// options of the table.
pub fn read_table(name: String, arguments: &[Value]) -> Result<(TableSchema, Vec<Vec<u8>>)> {
    let mut schema = TableSchema::new(name);
    let mut options = Options::default();
    for argument in arguments.iter().flat_map(Value::flatten) {
        let Value::Hash(pairs) = argument else {
            schema.families.push(FamilySchema::new(argument.name("a column family")?));
            continue;
        };
        let has = |wanted: &str| pairs.iter().find(|(key, _)| key == wanted.as_bytes());
        if let Some((_, name)) = has("NAME") {
            schema.families.push(read_family(name.name("NAME")?, pairs)?);
        } else if let Some(key) = FAMILY_OPTIONS.iter().find(|key| has(key).is_some()) {
            bail!("{key} belongs to a column family: write {{NAME => 'family', {key} => ...}}");
        } else {
            options.add(pairs, "a table", &[TABLE_OPTIONS])?;
        }
    }
    schema.durability = options.get("DURABILITY", choice)?.unwrap_or_default();
    let splits = options.value("SPLITS").map(Value::flatten).unwrap_or_default();
    let splits = splits.iter().map(|key| key.bytes("a split key")).collect::<Result<_>>()?;
    Ok((schema, splits))
}

fn read_family(name: String, pairs: &[(Vec<u8>, Value)]) -> Result<FamilySchema> {
    let mut options = Options::default();
    options.add(pairs, "a column family", &[FAMILY_OPTIONS])?;
    let count = |value: &Value, what: &str| value.integer_in(0..=u32::MAX, what);
    let default = FamilySchema::new(name);
    Ok(FamilySchema {
        versions: options.get("VERSIONS", count)?,
        min_versions: options.get("MIN_VERSIONS", count)?.unwrap_or(default.min_versions),
        ttl_seconds: options.get("TTL", units::ttl)?.unwrap_or(default.ttl_seconds),
        compression: options.get("COMPRESSION", choice)?.unwrap_or(default.compression),
        block_size: options.get("BLOCKSIZE", units::size)?.unwrap_or(default.block_size),
        bloom_filter: options.get("BLOOMFILTER", choice)?.unwrap_or(default.bloom_filter),
        in_memory: options.get("IN_MEMORY", Value::boolean)?.unwrap_or(default.in_memory),
        ..default
    })
}

fn choice<T: FromStr<Err = crate::Error>>(value: &Value, what: &str) -> Result<T> {
    Ok(value.setting(what)?.parse()?)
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
        units::show_size(family.block_size),
    )
}
