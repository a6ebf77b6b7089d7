//! HBase's names for tables, regions and servers.

use bytes::Bytes;
use md5::{Digest, Md5};

use super::proto::{RegionInfo, RegionSpecifier, ServerName, TableName};
use super::{Exception, Gateway};
use crate::cluster::Member;
use crate::model::ids::RegionId;
use crate::model::namespace::canonical;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Escaped, KeyRange, Namespace, Result};

pub const META_TABLE: &str = "hbase:meta";
const META_REGION: &[u8] = b"hbase:meta,,1";
/// The kind of a specifier that has a whole name, and not only the hash.
const BY_NAME: u64 = 1;
/// A dot, the hash, and a dot.
const SUFFIX: usize = 34;

pub fn hash(bytes: &[u8]) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}

pub fn name(table: &str, start: &[u8], id: RegionId) -> Vec<u8> {
    let mut name = [table.as_bytes(), b",", start, b",", id.to_string().as_bytes()].concat();
    name.extend(format!(".{}.", hash(&name)).bytes());
    name
}

/// The table, and then the start key and the id if it has them. `hbase:meta` is in this order.
pub type Parts<'a> = (&'a [u8], Option<(&'a [u8], Option<&'a [u8]>)>);

pub fn parts(name: &[u8]) -> Parts<'_> {
    let is_comma = |byte: &u8| *byte == b',';
    let Some(first) = name.iter().position(is_comma) else { return (name, None) };
    let rest = &name[first + 1..];
    let split = rest.iter().rposition(is_comma).map(|at| (&rest[..at], Some(&rest[at + 1..])));
    (&name[..first], Some(split.unwrap_or((rest, None))))
}

fn parse(name: &[u8]) -> Option<(&[u8], &[u8], RegionId)> {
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
    /// `None` if it does not speak HBase's protocol.
    pub fn of(member: &Member) -> Option<Self> {
        let (host, port) = member.hbase.as_ref()?.rsplit_once(':')?;
        // Java takes only a positive one.
        Some(Self { host: host.into(), port: port.parse().ok()?, start_code: 1 + member.id / 4 })
    }
}

fn unknown(name: &Bytes) -> String {
    format!("region '{}' is not being served", Escaped::brief(name))
}

impl Gateway {
    /// A region that is open here. The id alone will not do: the client may have it from another
    /// database that once had this address.
    pub(super) fn open_region(&self, specifier: &RegionSpecifier) -> Result<RegionSpec> {
        let absent = || Error::Unavailable(unknown(&specifier.name));
        let (table, start, id) = parse(&specifier.name).ok_or_else(absent)?;
        let region = self.node.regions.get(id)?.view.region.clone();
        let is_same = region.table.name.as_bytes() == table && region.range.start == start;
        is_same.then_some(region).ok_or_else(absent)
    }

    /// The table and the keys of a region, which may be on another server or exist no longer.
    pub(super) fn keys_of_region(
        &self,
        specifier: &RegionSpecifier,
    ) -> super::Result<(String, KeyRange)> {
        let catalog = self.node.catalog.current()?;
        self.region_history.observe(&catalog);
        let forgotten = || {
            let name = Escaped::brief(&specifier.name);
            let cause = format!(
                "region '{name}' no longer exists, and its keys are not known; clear the \
                 connection's cache of region locations, and try again"
            );
            Exception::new(Exception::FINAL, cause)
        };
        let (table, start, id) = parse(&specifier.name).ok_or_else(forgotten)?;
        if id > catalog.last_id {
            // The client has heard of it from another node before this one has.
            return Err(Error::Unavailable(unknown(&specifier.name)).into());
        }
        let table = String::from_utf8_lossy(table).into_owned();
        let keys = self.region_history.keys_of(&table, id).filter(|keys| keys.start == start);
        Ok((table, keys.ok_or_else(forgotten)?))
    }

    /// Any region of the database, by its name or the hash in that.
    pub(super) fn find_region(&self, specifier: &RegionSpecifier) -> super::Result<RegionSpec> {
        let catalog = self.node.catalog.current().map_err(Exception::of_admin)?;
        let is_meant = |region: &RegionSpec| {
            let name = name(&region.table.name, &region.range.start, region.id);
            specifier.name == name || specifier.name == name[name.len() + 1 - SUFFIX..][..32]
        };
        let found = match parse(&specifier.name) {
            Some((.., id)) => catalog.region(id).ok().filter(is_meant),
            None => catalog.tables.values().flat_map(|table| table.regions()).find(is_meant),
        };
        let absent = || Exception::new("UnknownRegionException", unknown(&specifier.name));
        found.ok_or_else(absent)
    }
}
