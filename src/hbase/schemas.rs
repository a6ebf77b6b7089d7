//! HBase's descriptors of tables and families, whose settings are attributes in text.
//!
//! An attribute that only tunes HBase is dropped. One that would change what is read, or what is
//! safe, is refused.

use std::str::FromStr;

use bytes::Bytes;

use super::proto::{self, Pair, TableName};
use crate::model::{Error, Escaped, FamilySchema, Result, TableSchema};

/// A setting, those of HBase's values for it that Minke lacks, and what stands in for them.
const STAND_INS: &[(&str, &[&str], &str)] = &[
    ("COMPRESSION", &["BROTLI", "BZIP2", "GZ", "LZ4", "LZMA", "LZO", "ZSTD"], "SNAPPY"),
    ("BLOOMFILTER", &["ROWPREFIX_FIXED_LENGTH"], "ROW"),
    ("DURABILITY", &["USE_DEFAULT"], "FSYNC_WAL"),
];
/// This coprocessor is accepted, because every table has aggregates built in.
const AGGREGATION: &str = "org.apache.hadoop.hbase.coprocessor.AggregateImplementation";
const FOREVER: u32 = i32::MAX as u32;

pub fn stand_in(name: &str, value: &str) -> Option<&'static str> {
    let has_value = |all: &[&str]| all.iter().any(|it| it.eq_ignore_ascii_case(value));
    STAND_INS.iter().find(|(key, all, _)| *key == name && has_value(all)).map(|it| it.2)
}

/// Why an attribute is refused, unless it is false.
pub fn objection(name: &str) -> Option<&'static str> {
    match name {
        "KEEP_DELETED_CELLS" => Some("a deleted cell cannot be read again"),
        "ENCRYPTION" | "ENCRYPTION_KEY" => Some("files would be stored in the clear"),
        _ => None,
    }
}

struct Attribute {
    name: String,
    value: String,
}

impl Attribute {
    fn of(name: &[u8], value: &[u8]) -> Result<Self> {
        let [name, value] = [name, value].map(|it| String::from_utf8_lossy(it).trim().to_owned());
        let name = name.to_ascii_uppercase();
        if let Some(reason) = objection(&name).filter(|_| !value.eq_ignore_ascii_case("false")) {
            return Err(Error::Invalid(format!("{name} is not supported: {reason}")));
        } else if name.starts_with("COPROCESSOR$") && value.split('|').nth(1) != Some(AGGREGATION) {
            let value = Escaped::brief(value.as_bytes());
            return Err(Error::Invalid(format!("Minke runs no Java, and cannot load {value}")));
        }
        Ok(Self { value: stand_in(&name, &value).map_or(value, Into::into), name })
    }

    fn parse<T: FromStr>(&self) -> Result<T> {
        self.value.to_ascii_lowercase().parse().map_err(|_| {
            let value = Escaped::brief(self.value.as_bytes());
            Error::Invalid(format!("{} cannot be '{value}'", self.name))
        })
    }

    /// `None` for a negative size, which leaves the choice to the server.
    fn size(&self) -> Result<Option<u64>> {
        Ok(self.parse::<i64>()?.try_into().ok())
    }
}

pub fn family(
    name: &[u8],
    attributes: impl IntoIterator<Item = (Bytes, Bytes)>,
) -> Result<FamilySchema> {
    let not_text = |_| Error::Invalid("the name of a family must be UTF-8".into());
    let mut family = FamilySchema::new(str::from_utf8(name).map_err(not_text)?);
    for (name, value) in attributes {
        let it = Attribute::of(&name, &value)?;
        match &it.name[..] {
            "VERSIONS" => family.versions = Some(it.parse()?),
            "MIN_VERSIONS" => family.min_versions = it.parse()?,
            "TTL" if it.value.eq_ignore_ascii_case("FOREVER") => family.ttl_seconds = None,
            "TTL" => {
                family.ttl_seconds =
                    it.size()?.filter(|it| *it < FOREVER.into()).map(|it| it as u32)
            }
            "COMPRESSION" => family.compression = it.parse()?,
            "BLOCKSIZE" => family.block_size = it.parse()?,
            "BLOOMFILTER" => family.bloom_filter = it.parse()?,
            "IN_MEMORY" => family.in_memory = it.parse()?,
            _ => {}
        }
    }
    Ok(family)
}

impl proto::FamilySchema {
    pub fn translate(self) -> Result<FamilySchema> {
        family(&self.name, self.attributes.into_iter().map(|it| (it.name, it.value)))
    }
}

pub(super) fn table(schema: proto::TableSchema) -> Result<TableSchema> {
    let mut table = TableSchema::new(schema.name.joined());
    table.families = schema.families.into_iter().map(|it| it.translate()).collect::<Result<_>>()?;
    for Pair { name, value } in schema.attributes {
        let it = Attribute::of(&name, &value)?;
        match &it.name[..] {
            "DURABILITY" => table.durability = it.parse()?,
            "READONLY" => table.read_only = it.parse()?,
            "MAX_FILESIZE" => table.max_file_size = it.size()?,
            "MEMSTORE_FLUSHSIZE" => table.memstore_flush_size = it.size()?,
            "SPLIT_ENABLED" => table.split_enabled = it.parse()?,
            _ => {}
        }
    }
    Ok(table)
}

fn attribute(name: &'static str, value: impl ToString) -> Pair {
    Pair { name: name.into(), value: value.to_string().into() }
}

/// Leaves out the settings of the table that are at their defaults, as HBase does.
pub(super) fn describe(table: &TableSchema) -> proto::TableSchema {
    let family = |it: &FamilySchema| proto::FamilySchema {
        name: it.name.clone().into(),
        attributes: vec![
            attribute("VERSIONS", it.max_versions().min(FOREVER)),
            attribute("MIN_VERSIONS", it.min_versions.min(FOREVER)),
            attribute("TTL", it.ttl_seconds.unwrap_or(FOREVER).min(FOREVER)),
            attribute("COMPRESSION", it.compression),
            attribute("BLOCKSIZE", it.block_size),
            attribute("BLOOMFILTER", it.bloom_filter),
            attribute("IN_MEMORY", it.in_memory),
        ],
    };
    let attributes = [
        (table.durability != Default::default()).then(|| attribute("DURABILITY", table.durability)),
        table.read_only.then(|| attribute("READONLY", true)),
        table.max_file_size.map(|bytes| attribute("MAX_FILESIZE", bytes)),
        table.memstore_flush_size.map(|bytes| attribute("MEMSTORE_FLUSHSIZE", bytes)),
        (!table.split_enabled).then(|| attribute("SPLIT_ENABLED", false)),
    ];
    proto::TableSchema {
        name: TableName::of(&table.name),
        attributes: attributes.into_iter().flatten().collect(),
        families: table.families.iter().map(family).collect(),
    }
}
