//! Schemas as `create` and `alter` take them and `describe` shows them.

use std::str::FromStr;

use anyhow::{Result, bail};

use super::attributes::{IGNORED_OF_FAMILY, IGNORED_OF_TABLE, Notes, Pairs};
use super::splits::{self, SPLIT_OPTIONS};
use crate::cli::shell::arguments::Options;
use crate::cli::shell::units;
use crate::cli::shell::value::Value;
use crate::{Durability, Escaped, FamilySchema, TableSchema};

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
pub const TABLE_OPTIONS: &[&str] = &["DURABILITY", "READONLY"];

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
    let options = table_options(&of_table, SPLIT_OPTIONS)?;
    let (durability, read_only) = read_options(&options)?;
    let schema =
        schema.durability(durability.unwrap_or_default()).read_only(read_only == Some(true));
    Ok((schema, splits::read(&options)?))
}

/// What a hash of a table's options holds for Minke.
pub fn table_pairs(pairs: &[(Vec<u8>, Value)], notes: &mut Notes) -> Result<Pairs> {
    let mut left = Vec::new();
    for (key, value) in notes.sift(pairs, IGNORED_OF_TABLE)? {
        let mut of_family = FAMILY_OPTIONS.iter().chain(IGNORED_OF_FAMILY);
        if let Some(key) = of_family.find(|name| name.as_bytes() == key) {
            bail!("{key} belongs to a column family: write {{NAME => 'family', {key} => ...}}");
        }
        match (&key[..], &value) {
            // As `describe` shows them.
            (b"TABLE_ATTRIBUTES", Value::Hash(inner)) => left.extend(table_pairs(inner, notes)?),
            (b"METHOD", Value::Text(method)) if method == b"table_att" => {}
            _ => left.push((key, value)),
        }
    }
    Ok(left)
}

pub fn table_options<'a>(pairs: &'a Pairs, more: &[&'static str]) -> Result<Options<'a>> {
    let mut options = Options::default();
    options.add(pairs, "a table", &[TABLE_OPTIONS, more])?;
    Ok(options)
}

/// `DURABILITY` and `READONLY`.
pub fn read_options(options: &Options) -> Result<(Option<Durability>, Option<bool>)> {
    Ok((options.get("DURABILITY", choice)?, options.get("READONLY", Value::boolean)?))
}

/// `base`, with the settings that a hash gives.
pub fn read_family(
    base: FamilySchema,
    pairs: &[(Vec<u8>, Value)],
    notes: &mut Notes,
) -> Result<FamilySchema> {
    let pairs = notes.sift(pairs, IGNORED_OF_FAMILY)?;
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
