//! `hbase:meta`, as a view of the catalog: a row for each table, followed by one for each region.

use std::cmp::Ordering;
use std::sync::Arc;

use bytes::Bytes;

use super::exchange::Exchange;
use super::proto::{self, Message, OneNumber, RegionInfo, ServerName};
use super::reads::Bound;
use super::regions::{name, parts};
use super::{Exception, Result};
use crate::catalog::{Catalog, RegionEntry, TableEntry};
use crate::model::spec::RegionSpec;
use crate::model::{Cell, Comparator, CompareOp, Comparison, Error, Filter, KeyRange, Query, Row};
use crate::rpc::message::Request;

const MOST_ROWS: u32 = 1000;
/// Clients ask for what is older than their own clock.
const TIMESTAMP: u64 = 1;

pub struct MetaScan {
    /// One for all its pages, or a split or merge between two would repeat or skip keys.
    catalog: Arc<Catalog>,
    low: Bound,
    high: Bound,
    reverse: bool,
    query: Query,
    /// What a key must contain. It is how clients find a region by its hash.
    needle: Vec<u8>,
    pub is_done: bool,
}

impl MetaScan {
    pub fn new(
        exchange: &Exchange,
        [low, high]: [Bound; 2],
        reverse: bool,
        query: Query,
    ) -> Result<Self> {
        let needle = match query.filter.as_ref().map(|filter| filter.decode()).transpose()? {
            None => Vec::new(),
            Some(Filter::Row(Comparison {
                op: CompareOp::Equal,
                comparator: Comparator::Substring(text),
            })) => text.into_bytes(),
            Some(_) => return Err(Exception::unsupported("this filter on hbase:meta")),
        };
        let catalog = exchange.gateway.node.catalog.current()?;
        exchange.gateway.region_history.observe(&catalog);
        Ok(Self { catalog, low, high, reverse, query, needle, is_done: false })
    }

    /// Whether a key is before the bounds, within them or after them.
    fn place(&self, key: &[u8]) -> Ordering {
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

    /// Those that are within the bounds: `None` for the table's own row, or the place of a region.
    fn rows_of(
        &self,
        table: &TableEntry,
    ) -> impl DoubleEndedIterator<Item = Option<usize>> + use<> {
        let place = |it: &RegionEntry| self.place(&name(&table.spec.name, &it.start, it.id));
        let first = table.entries().partition_point(|it| place(it).is_lt());
        let end = table.entries().partition_point(|it| place(it).is_le());
        let own = self.place(table.spec.name.as_bytes()).is_eq().then_some(None);
        own.into_iter().chain((first..end).map(Some))
    }

    pub async fn next_rows(&mut self, exchange: &Exchange, most: u32) -> Result<Vec<Row>> {
        let catalog = self.catalog.clone();
        let [first, last] =
            [&self.low, &self.high].map(|bound| bound.0.slice_ref(parts(&bound.0).0));
        let is_in_bounds = |name: &[u8]| *name >= first && (last.is_empty() || *name <= last);
        let mut tables: Vec<_> = catalog.tables.values().collect();
        tables.retain(|it| it.spec.index_state.is_none() && is_in_bounds(it.spec.name.as_bytes()));
        if self.reverse {
            tables.reverse();
        }
        // Of one table by its name, a refusal must not tell whether that exists.
        let is_of_one = first == last && !first.is_empty();
        if is_of_one {
            exchange.check_sight(&String::from_utf8_lossy(&first)).await?;
        }
        let mut rows = Vec::new();
        for table in tables {
            if !is_of_one {
                match exchange.check_sight(&table.spec.name).await {
                    Err(Error::Denied(_)) => continue,
                    checked => checked?,
                }
            }
            let mut places = self.rows_of(table);
            while let Some(place) = if self.reverse { places.next_back() } else { places.next() } {
                let row = match place {
                    None => self.row(
                        table.spec.name.as_bytes(),
                        "table",
                        &[("state", state(table.enabled).encode())],
                    ),
                    Some(place) => {
                        self.region_row(exchange, &catalog, table, table.spec_at(place))?
                    }
                };
                rows.extend(
                    Some(row)
                        .filter(|row| row.cells().next().is_some() && self.has_needle(&row.key)),
                );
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

    fn has_needle(&self, key: &[u8]) -> bool {
        let needle = &self.needle;
        needle.is_empty() || key.windows(needle.len()).any(|part| part.eq_ignore_ascii_case(needle))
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

    fn region_row(
        &self,
        exchange: &Exchange,
        catalog: &Catalog,
        table: &TableEntry,
        region: RegionSpec,
    ) -> Result<Row> {
        let node = &exchange.gateway.node;
        let members = node.membership.members.borrow().clone();
        // A client learns that a table is disabled only once a server has turned it away.
        let owner = match table.enabled {
            true => members.iter().find(|member| member.id == region.owner),
            false => Some(&node.membership.member),
        };
        let mut columns = vec![("regioninfo", tagged(&RegionInfo::of(&region)))];
        if let Some(owner) = owner {
            let lacking = || Error::Invalid(format!("node {} has no [hbase]", owner.address));
            let ServerName { host, port, start_code } =
                ServerName::of(owner).ok_or_else(lacking)?;
            let long = |number: u64| Bytes::copy_from_slice(&number.to_be_bytes());
            columns.push(("seqnumDuringOpen", long(catalog.version)));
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

/// As HBase stores a message.
pub fn tagged(message: &impl Message) -> Bytes {
    [b"PBUF", &message.encode()[..]].concat().into()
}

impl Exchange {
    pub async fn meta_row(&self, get: &proto::Get) -> Result<Option<Row>> {
        crate::model::limits::check_row_key(&get.row)?;
        let bounds = [(get.row.clone(), true), (get.row.clone(), true)];
        let mut scan = MetaScan::new(self, bounds, false, get.selection()?.query)?;
        Ok(Box::pin(scan.next_rows(self, 1)).await?.pop())
    }

    /// That the caller may know the regions of a table.
    pub async fn check_sight(&self, table: &str) -> crate::Result<()> {
        match self.call(Request::Locate { table: table.into(), range: KeyRange::empty() }).await {
            Ok(_) | Err(Error::TableDisabled(_) | Error::TableNotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
