//! Turns typed records into puts, as `--key` and `--family` or `--columns` say.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use super::{Record, RecordReader};
use crate::transfer::import::column_list::{Column, ColumnList};
use crate::transfer::import::mapping::{KEY_JOINER, Mapping};
use crate::transfer::import::messages::list_columns;
use crate::transfer::import::row_reader::{RowReader, SourceRow};
use crate::transfer::import::timestamp;
use crate::{Escaped, Put, Timestamp};

/// The indexes of a record's fields, by what each is for.
struct FieldRoles {
    key: Vec<usize>,
    timestamp: Option<usize>,
    ttl: Option<usize>,
    cells: Vec<Column>,
}

impl FieldRoles {
    fn new(mapping: &Mapping, names: &[String]) -> Result<Self> {
        let list_names = || list_columns(names.iter().map(String::as_str));
        let (key, family) = match mapping {
            Mapping::ByName { key, family } => (key, family),
            Mapping::ByPosition(ColumnList { width, key, timestamp, ttl, columns }) => {
                let (count, listed) = (names.len(), list_names());
                ensure!(count == *width, "--columns has {width}, but there are {count}: {listed}");
                let (key, cells) = (vec![*key], columns.clone());
                return Ok(Self { key, timestamp: *timestamp, ttl: *ttl, cells });
            }
        };
        let mut fields = HashMap::new();
        for (field, name) in names.iter().enumerate() {
            if let Some(earlier) = fields.insert(&name[..], field) {
                bail!("columns {} and {} are both named {name:?}", earlier + 1, field + 1);
            }
        }
        let find = |name: &String| {
            let missing = || format!("there is no key column {name:?}, only {}", list_names());
            fields.get(&name[..]).or(fields.get(name.trim())).copied().with_context(missing)
        };
        let cell = |(field, name): (_, &String)| Column {
            field,
            family: family.into(),
            qualifier: name.clone(),
        };
        let (key, mut cells) =
            (key.iter().map(find), Vec::from_iter(names.iter().enumerate().map(cell)));
        // In the order of a store file, which spares sorting the cells of each row.
        cells.sort_by(|one, other| one.qualifier.cmp(&other.qualifier));
        Ok(Self { key: key.collect::<Result<_>>()?, timestamp: None, ttl: None, cells })
    }
}

pub struct TypedRows<'a, R> {
    records: R,
    roles: FieldRoles,
    null: Option<&'a [u8]>,
    progress: ProgressBar,
    /// The number of the last record read, counting from 1.
    record_number: u64,
    without_cells: u64,
}

impl<'a, R: RecordReader> TypedRows<'a, R> {
    pub fn new(
        records: R,
        mapping: &Mapping,
        null: Option<&'a str>,
        progress: ProgressBar,
    ) -> Result<Self> {
        let (roles, null) = (FieldRoles::new(mapping, records.columns())?, null.map(str::as_bytes));
        Ok(Self { records, roles, null, progress, record_number: 0, without_cells: 0 })
    }

    fn build_row(&self, record: &Record) -> Result<SourceRow> {
        let value = |field: usize| record[field].as_deref().filter(|it| Some(*it) != self.null);
        let mut parts = Vec::new();
        for &field in &self.roles.key {
            let name = &self.records.columns()[field];
            let part = value(field).filter(|part| !part.is_empty());
            let part = part.with_context(|| format!("key column {name:?} has no value"))?;
            ensure!(
                self.roles.key.len() == 1 || !part.contains(&(KEY_JOINER as u8)),
                "key column {name:?} holds {:?}, and '|' joins the parts of a key, so different \
                 rows could get the same one",
                Escaped::brief(part)
            );
            parts.push(part);
        }
        let (mut put, mut cells) = (Put::new(parts.join(&(KEY_JOINER as u8))), 0);
        let text = |field| String::from_utf8_lossy(value(field).unwrap_or_default());
        let timestamp =
            self.roles.timestamp.map(|field| parse_timestamp(&text(field))).transpose()?;
        if let Some(ttl) = self.roles.ttl.map(text).filter(|ttl| !ttl.is_empty())
            && let ttl @ 1.. = timestamp::parse(&ttl, "the TTL")?
        {
            put = put.ttl(Duration::from_millis(ttl));
        }
        for Column { field, family, qualifier } in &self.roles.cells {
            let Some(value) = value(*field) else { continue };
            cells += 1;
            put = match timestamp {
                Some(timestamp) => put.cell_at(family, qualifier, timestamp, value),
                None => put.cell(family, qualifier, value),
            };
        }
        Ok(SourceRow { line: self.record_number, put, cells, continues: false })
    }
}

/// Accepts milliseconds, or a date and time with a zone.
fn parse_timestamp(text: &str) -> Result<Timestamp> {
    let instant = text.parse::<jiff::Timestamp>().ok();
    match instant.and_then(|instant| instant.as_millisecond().try_into().ok()) {
        Some(milliseconds) => Ok(milliseconds),
        None => timestamp::parse(text, "a timestamp that has no time zone"),
    }
}

impl<R: RecordReader> RowReader for TypedRows<'_, R> {
    fn next_row(&mut self) -> Result<Option<SourceRow>> {
        while let Some(record) = self.records.next_record()? {
            self.record_number += 1;
            self.progress.inc(1);
            let row = self
                .build_row(&record)
                .with_context(|| format!("record {}", self.record_number))?;
            if row.cells > 0 {
                return Ok(Some(row));
            }
            self.without_cells += 1;
        }
        Ok(None)
    }

    fn notes(&self) -> Vec<String> {
        let note = format!("Skipped {} row(s) with nothing but null values.", self.without_cells);
        (self.without_cells > 0).then_some(note).into_iter().collect()
    }
}
