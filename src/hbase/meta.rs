//! `hbase:meta`, as a view of the catalog: a row for each table, followed by one for each region.

use std::cmp::Ordering;
use std::sync::Arc;

use bytes::Bytes;

use super::call::RpcCall;
use super::proto::{self, Message, OneNumber, RegionInfo, ServerName};
use super::reads::Bound;
use super::region_finder::RegionFinder;
use super::regions::{name, parts};
use super::{Exception, Result};
use crate::actors::node::Membership;
use crate::catalog::{Catalog, RegionEntry, TableEntry};
use crate::model::spec::RegionSpec;
use crate::model::{Cell, Comparator, CompareOp, Comparison, Error, Filter, Query, Row};

const MOST_ROWS: u32 = 1000;
/// The timestamp of every cell. Clients ask for cells that are older than their own clock.
const TIMESTAMP: u64 = 1;

/// Opens scans of `hbase:meta`, and answers gets of it.
#[derive(Clone)]
pub struct MetaTable {
    finder: Arc<RegionFinder>,
    membership: Arc<Membership>,
}

impl MetaTable {
    pub fn new(finder: Arc<RegionFinder>, membership: Arc<Membership>) -> Self {
        Self { finder, membership }
    }

    pub async fn get(&self, call: &RpcCall<'_>, get: &proto::Get) -> Result<Option<Row>> {
        crate::model::limits::check_row_key(&get.row)?;
        let bounds = [(get.row.clone(), true), (get.row.clone(), true)];
        let mut scan = self.scan(bounds, false, get.selection()?.query)?;
        Ok(Box::pin(scan.next_rows(call, 1)).await?.pop())
    }

    pub fn scan(&self, [low, high]: [Bound; 2], reverse: bool, query: Query) -> Result<MetaScan> {
        let substring = match query.filter.as_ref().map(|filter| filter.decode()).transpose()? {
            None => Vec::new(),
            Some(Filter::Row(Comparison {
                op: CompareOp::Equal,
                comparator: Comparator::Substring(text),
            })) => text.into_bytes(),
            Some(_) => return Err(Exception::unsupported("this filter on hbase:meta")),
        };
        let (catalog, membership) = (self.finder.current_catalog()?, self.membership.clone());
        Ok(MetaScan { catalog, membership, low, high, reverse, query, substring, is_done: false })
    }
}

pub struct MetaScan {
    /// All pages use one catalog, or a split or merge between two would repeat or skip keys.
    catalog: Arc<Catalog>,
    membership: Arc<Membership>,
    low: Bound,
    high: Bound,
    reverse: bool,
    query: Query,
    /// The text that a key must contain. It is how clients find a region by its hash.
    substring: Vec<u8>,
    pub is_done: bool,
}

impl MetaScan {
    /// Whether a key is before the bounds, within them or after them.
    fn compare_to_bounds(&self, key: &[u8]) -> Ordering {
        let is_beyond = |(bound, is_inside): &Bound, side| {
            let order = parts(key).cmp(&parts(bound));
            !bound.is_empty() && (order == side || (order.is_eq() && !is_inside))
        };
        let sides = [(&self.low, Ordering::Less), (&self.high, Ordering::Greater)];
        sides
            .into_iter()
            .find(|(bound, side)| is_beyond(bound, *side))
            .map_or(Ordering::Equal, |it| it.1)
    }

    /// The rows of a table that are within the bounds: `None` for its own, or the index of a
    /// region.
    fn rows_of(
        &self,
        table: &TableEntry,
    ) -> impl DoubleEndedIterator<Item = Option<usize>> + use<> {
        let order =
            |it: &RegionEntry| self.compare_to_bounds(&name(&table.spec.name, &it.start, it.id));
        let first = table.entries().partition_point(|it| order(it).is_lt());
        let end = table.entries().partition_point(|it| order(it).is_le());
        let own = self.compare_to_bounds(table.spec.name.as_bytes()).is_eq().then_some(None);
        own.into_iter().chain((first..end).map(Some))
    }

    pub async fn next_rows(&mut self, call: &RpcCall<'_>, most: u32) -> Result<Vec<Row>> {
        let catalog = self.catalog.clone();
        let [first, last] =
            [&self.low, &self.high].map(|bound| bound.0.slice_ref(parts(&bound.0).0));
        let is_in_bounds = |name: &[u8]| *name >= first && (last.is_empty() || *name <= last);
        let mut tables: Vec<_> = catalog.tables.values().collect();
        tables.retain(|it| it.spec.index_state.is_none() && is_in_bounds(it.spec.name.as_bytes()));
        if self.reverse {
            tables.reverse();
        }
        // In a scan of one table by its name, a refusal must not tell whether the table exists.
        let is_of_one = first == last && !first.is_empty();
        if is_of_one {
            call.check_can_locate(&String::from_utf8_lossy(&first)).await?;
        }
        let mut rows = Vec::new();
        for table in tables {
            if !is_of_one {
                match call.check_can_locate(&table.spec.name).await {
                    Err(Error::Denied(_)) => continue,
                    checked => checked?,
                }
            }
            let mut indexes = self.rows_of(table);
            while let Some(index) = if self.reverse { indexes.next_back() } else { indexes.next() }
            {
                let row = match index {
                    None => self.row(
                        table.spec.name.as_bytes(),
                        "table",
                        &[("state", proto::encode(&state(table.enabled)))],
                    ),
                    Some(index) => self.region_row(table, table.spec_at(index))?,
                };
                rows.extend(Some(row).filter(|row| {
                    row.cells().next().is_some() && self.contains_substring(&row.key)
                }));
                if let Some(row) =
                    rows.last().filter(|_| rows.len() >= most.min(MOST_ROWS) as usize)
                {
                    *if self.reverse { &mut self.high } else { &mut self.low } =
                        (row.key.clone(), false);
                    return Ok(rows);
                }
            }
        }
        self.is_done = true;
        Ok(rows)
    }

    fn contains_substring(&self, key: &[u8]) -> bool {
        let substring = &self.substring;
        substring.is_empty()
            || key.windows(substring.len()).any(|part| part.eq_ignore_ascii_case(substring))
    }

    /// The columns must be in order.
    fn row(&self, key: &[u8], family: &str, columns: &[(&str, Bytes)]) -> Row {
        let cells = columns.iter().map(|(qualifier, value)| Cell {
            family,
            qualifier: qualifier.as_bytes(),
            timestamp: TIMESTAMP,
            value,
        });
        let is_asked = |cell: &Cell| {
            let mut asked = self.query.columns().peekable();
            asked.peek().is_none()
                || asked.any(|it| it.0 == family && it.1.is_none_or(|it| it == cell.qualifier))
        };
        Row::new(key, cells.filter(is_asked))
    }

    fn region_row(&self, table: &TableEntry, region: RegionSpec) -> Result<Row> {
        let members = self.membership.members.borrow().clone();
        // A client learns that a table is disabled only once a server has turned it away.
        let owner = match table.enabled {
            true => members.iter().find(|member| member.id == region.owner),
            false => Some(&self.membership.member),
        };
        let mut columns = vec![("regioninfo", with_pb_magic(&RegionInfo::of(&region)))];
        if let Some(owner) = owner {
            let lacking = || Error::Invalid(format!("node {} has no [hbase]", owner.address));
            let ServerName { host, port, start_code } =
                ServerName::of(owner).ok_or_else(lacking)?;
            let long = |number: u64| Bytes::copy_from_slice(&number.to_be_bytes());
            columns.push(("seqnumDuringOpen", long(self.catalog.version)));
            columns.push(("server", format!("{host}:{port}").into()));
            columns.push(("serverstartcode", long(start_code)));
        }
        let state = if !table.enabled { "CLOSED" } else { owner.map_or("OFFLINE", |_| "OPEN") };
        columns.push(("state", state.into()));
        Ok(self.row(&name(&table.spec.name, &region.range.start, region.id), "info", &columns))
    }
}

pub fn state(is_enabled: bool) -> OneNumber {
    OneNumber { value: (!is_enabled).into() }
}

/// Encodes a message as HBase stores it, after the magic bytes `PBUF`.
pub fn with_pb_magic(message: &impl Message) -> Bytes {
    [b"PBUF", &message.encode_to_vec()[..]].concat().into()
}
