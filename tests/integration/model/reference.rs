//! The data model in a map, with no sources, tombstones or compactions.

use std::collections::BTreeMap;

use minke::{Cell, Condition, EditKind, FamilySchema, Mutation, Outcome, Row, TimeRange};

/// Each version has a value, and may have a TTL of its own.
type Column = BTreeMap<u64, (Vec<u8>, Option<u64>)>;
type Columns = BTreeMap<(String, Vec<u8>), Column>;

/// A condition, with the family and the qualifier that it looks at.
pub type Check = (String, Vec<u8>, Condition);

pub struct Reference {
    pub families: Vec<FamilySchema>,
    pub rows: BTreeMap<Vec<u8>, Columns>,
}

/// What a get or scan asks of each row.
#[derive(Debug)]
pub struct Wanted {
    pub columns: Vec<(String, Option<Vec<u8>>)>,
    pub time: TimeRange,
    pub versions: u32,
}

/// The versions whose own TTL has not passed, newest first.
fn visible(column: &Column, now: u64) -> impl Iterator<Item = (u64, &[u8], Option<u64>)> {
    let versions = column.iter().rev().map(|(at, (value, ttl))| (*at, &value[..], *ttl));
    versions.filter(move |(at, _, ttl)| ttl.is_none_or(|ttl| ttl > 0 && at + ttl >= now))
}

impl Reference {
    /// Gives a family new settings. What the old ones have dropped stays dropped.
    pub fn alter(&mut self, schema: FamilySchema, now: u64) {
        let mut rows = std::mem::take(&mut self.rows);
        let index = self.families.iter().position(|it| it.name == schema.name).unwrap();
        for schema in [self.families[index].clone(), schema] {
            self.families[index] = schema;
            let columns = rows.values_mut().flatten();
            columns.for_each(|((family, _), column)| self.trim(family, column, now));
        }
        self.rows = rows;
    }

    /// Drops the versions that `VERSIONS` has evicted or that have expired. One whose own TTL has
    /// passed stays, hidden, for as long as a live one is beneath it.
    fn trim(&self, family: &str, column: &mut Column, now: u64) {
        let schema = self.families.iter().find(|schema| schema.name == family).unwrap();
        let expiry = schema.ttl_seconds.map_or(0, |ttl| now - u64::from(ttl) * 1000);
        while column.len() > schema.max_versions() as usize
            || (column.len() > schema.min_versions as usize
                && column.first_key_value().is_some_and(|(oldest, _)| *oldest < expiry))
        {
            column.pop_first();
        }
        let oldest_live = visible(column, now).last().map(|version| version.0);
        column.retain(|at, _| oldest_live.is_some_and(|oldest| *at >= oldest));
    }

    /// `None` if it fails, which changes nothing.
    pub fn apply(
        &mut self,
        mutation: &Mutation,
        check: Option<&Check>,
        now: u64,
    ) -> Option<Outcome> {
        let mut row = self.rows.get(mutation.row()).cloned().unwrap_or_default();
        row.iter_mut().for_each(|((family, _), column)| self.trim(family, column, now));
        if let Some((family, qualifier, condition)) = check {
            let column = row.get(&(family.clone(), qualifier.clone()));
            if !condition.holds(column.and_then(|it| visible(it, now).next()).map(|it| it.1)) {
                return Some(Outcome { applied: false, row: None });
            }
        }
        let mut computed = BTreeMap::new();
        for edit in mutation.edits() {
            let at = edit.timestamp.unwrap_or(now);
            let name = (edit.family.to_owned(), edit.qualifier.to_vec());
            for ((family, _), column) in &mut row {
                match edit.kind {
                    EditKind::DeleteRow => column.retain(|version, _| *version > at),
                    _ if family != edit.family => {}
                    EditKind::DeleteFamily => column.retain(|version, _| *version > at),
                    EditKind::DeleteFamilyVersion => drop(column.remove(&at)),
                    _ => {}
                }
            }
            row.iter_mut().for_each(|((family, _), column)| self.trim(family, column, now));
            if edit.kind == EditKind::DeleteRow {
                continue;
            }
            let column = row.entry(name.clone()).or_default();
            match edit.kind {
                EditKind::Put => drop(column.insert(at, (edit.value.to_vec(), edit.ttl))),
                EditKind::DeleteColumn => column.retain(|version, _| *version > at),
                EditKind::DeleteVersion if edit.timestamp.is_some() => drop(column.remove(&at)),
                EditKind::DeleteVersion => {
                    let newest = visible(column, now).next().map(|it| it.0);
                    column.retain(|version, _| Some(*version) != newest);
                }
                EditKind::Increment | EditKind::Append => {
                    let number = |bytes: &[u8]| bytes.try_into().ok().map(i64::from_be_bytes);
                    let newest = visible(column, now).next();
                    let ttl = newest.and_then(|it| it.2);
                    let (at, value) = match newest {
                        None => (now, edit.value.to_vec()),
                        Some((at, old, _)) if edit.kind == EditKind::Append => {
                            (now.max(at), [old, edit.value].concat())
                        }
                        Some((at, old, _)) => {
                            let sum = number(old)?.checked_add(number(edit.value)?)?;
                            (now.max(at), sum.to_be_bytes().to_vec())
                        }
                    };
                    column.insert(at, (value.clone(), ttl));
                    computed.insert(name, (at, value));
                }
                _ => {}
            }
            self.trim(edit.family, column, now);
        }
        self.rows.insert(mutation.row().to_vec(), row);
        let cells = computed.iter().map(|((family, qualifier), (timestamp, value))| Cell {
            family,
            qualifier,
            timestamp: *timestamp,
            value,
        });
        let row = (!computed.is_empty()).then(|| Row::new(mutation.row(), cells));
        Some(Outcome { applied: true, row })
    }

    pub fn read(&self, key: &[u8], wanted: &Wanted, now: u64) -> Option<Row> {
        let mut row = self.rows.get(key)?.clone();
        row.retain(|(family, qualifier), column| {
            self.trim(family, column, now);
            let names_it = |(named, column): &(String, Option<Vec<u8>>)| {
                named == family && column.as_ref().is_none_or(|it| it == qualifier)
            };
            wanted.columns.is_empty() || wanted.columns.iter().any(names_it)
        });
        let cells = row.iter().flat_map(|((family, qualifier), column)| {
            let versions = visible(column, now)
                .filter(|it| (wanted.time.start..wanted.time.end).contains(&it.0));
            versions.take(wanted.versions as usize).map(|(timestamp, value, _)| Cell {
                family,
                qualifier,
                timestamp,
                value,
            })
        });
        Some(Row::new(key, cells)).filter(|row| row.cells().next().is_some())
    }
}
