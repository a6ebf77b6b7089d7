//! HBase's names for tables, regions and servers.

use md5::{Digest, Md5};

use super::proto::{RegionInfo, RegionSpecifier, ServerName, TableName};
use crate::cluster::Member;
use crate::model::Namespace;
use crate::model::ids::RegionId;
use crate::model::namespace::canonical;
use crate::model::spec::RegionSpec;

pub const META_TABLE: &str = "hbase:meta";
const META_REGION: &[u8] = b"hbase:meta,,1";
/// The kind of a specifier that has a whole name, and not only the hash.
const BY_NAME: u64 = 1;
/// The length of the end of a region's name: a dot, the hash, and a dot.
const SUFFIX: usize = 34;

pub fn hash(bytes: &[u8]) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}

pub fn name(table: &str, start: &[u8], id: RegionId) -> Vec<u8> {
    let mut name = [table.as_bytes(), b",", start, b",", id.to_string().as_bytes()].concat();
    name.extend(format!(".{}.", hash(&name)).bytes());
    name
}

/// The hash at the end of a whole region name, which HBase calls the encoded name.
pub fn encoded_name(name: &[u8]) -> &[u8] {
    &name[name.len() + 1 - SUFFIX..name.len() - 1]
}

/// The parts of a row key of `hbase:meta`: the table, and then the start key and the id if it has
/// them. Its rows sort by these parts.
pub type Parts<'a> = (&'a [u8], Option<(&'a [u8], Option<&'a [u8]>)>);

pub fn parts(name: &[u8]) -> Parts<'_> {
    let is_comma = |byte: &u8| *byte == b',';
    let Some(first) = name.iter().position(is_comma) else { return (name, None) };
    let rest = &name[first + 1..];
    let split = rest.iter().rposition(is_comma).map(|at| (&rest[..at], Some(&rest[at + 1..])));
    (&name[..first], Some(split.unwrap_or((rest, None))))
}

/// The table, the start key and the id in a whole region name.
pub fn parse(name: &[u8]) -> Option<(&[u8], &[u8], RegionId)> {
    let (table, rest) = parts(&name[..name.len().checked_sub(SUFFIX)?]);
    let (start, id) = rest?;
    Some((table, start, str::from_utf8(id?).ok()?.parse().ok()?))
}

impl TableName {
    pub fn of(table: &str) -> Self {
        let (namespace, name) = Namespace::split(table);
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn joined(&self) -> String {
        match self.namespace.is_empty() {
            true => self.name.clone(),
            false => canonical(&format!("{}:{}", self.namespace, self.name)).into(),
        }
    }
}

impl RegionSpecifier {
    pub fn of(table: &str, start: &[u8], id: RegionId) -> Self {
        Self { kind: BY_NAME, name: name(table, start, id).into() }
    }

    pub fn is_meta(&self) -> bool {
        self.name.starts_with(META_REGION)
    }
}

impl RegionInfo {
    pub fn of(region: &RegionSpec) -> Self {
        let (start, end) = (region.range.start.clone(), region.range.end.clone());
        let table = TableName::of(&region.table.name);
        Self { id: region.id, table, start, end: end.unwrap_or_default(), ..Self::default() }
    }

    pub fn of_meta() -> Self {
        Self { id: 1, table: TableName::of(META_TABLE), ..Self::default() }
    }
}

impl ServerName {
    /// `None` if the member does not speak HBase's protocol.
    pub fn of(member: &Member) -> Option<Self> {
        let (host, port) = member.hbase.as_ref()?.rsplit_once(':')?;
        // Java takes only a positive start code.
        Some(Self { host: host.into(), port: port.parse().ok()?, start_code: 1 + member.id / 4 })
    }
}
