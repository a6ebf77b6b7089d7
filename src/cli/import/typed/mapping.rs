//! Turns typed records into puts, as `--key` and `--family` or `--columns` say.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use super::{Record, Records};
use crate::cli::import::header::excerpt;
use crate::cli::import::load::{Source, SourceRow};
use crate::cli::import::needs::Needs;
use crate::cli::import::spec::{Column, Spec};
use crate::cli::import::timestamp;
use crate::{Escaped, Put, Timestamp};

const KEY_JOINER: u8 = b'|';

pub enum Mapping<'a> {
    ByName { key: &'a [String], family: &'a str },
    ByPlace(&'a Spec),
}

impl Mapping<'_> {
    pub fn needs(&self) -> Needs {
        match self {
            Self::ByName { family, .. } => Needs::families([*family]),
            Self::ByPlace(spec) => Needs::families(spec.columns.iter().map(|it| &it.family[..])),
        }
    }

    fn plan(&self, names: &[String]) -> Result<Plan> {
        let (key, family) = match *self {
            Self::ByName { key, family } => (key, family),
            Self::ByPlace(Spec { width, key, timestamp, ttl, columns }) => {
                let (count, listed) = (names.len(), listed(names));
                ensure!(count == *width, "--columns has {width}, but there are {count}: {listed}");
                let (key, cells) = (vec![*key], columns.clone());
                return Ok(Plan { key, timestamp: *timestamp, ttl: *ttl, cells });
            }
        };
        let mut fields = HashMap::new();
        for (field, name) in names.iter().enumerate() {
            if let Some(earlier) = fields.insert(&name[..], field) {
                bail!("columns {} and {} are both named {name:?}", earlier + 1, field + 1);
            }
        }
        let find = |name: &String| {
            let missing = || format!("there is no key column {name:?}, only {}", listed(names));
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
        Ok(Plan { key: key.collect::<Result<_>>()?, timestamp: None, ttl: None, cells })
    }
}

fn listed(names: &[String]) -> String {
    const SHOWN: usize = 30;
    let shown = names.iter().take(SHOWN).map(|name| format!("{:?}", excerpt(name)));
    shown.chain((names.len() > SHOWN).then(|| "…".into())).collect::<Vec<_>>().join(", ")
}

/// What each field of a record is for.
struct Plan {
    key: Vec<usize>,
    timestamp: Option<usize>,
    ttl: Option<usize>,
    cells: Vec<Column>,
}

pub struct Rows<'a, R> {
    records: R,
    plan: Plan,
    null: Option<&'a [u8]>,
    progress: ProgressBar,
    /// Of the last record, counting from 1.
    number: u64,
    without_cells: u64,
}

impl<'a, R: Records> Rows<'a, R> {
    pub fn new(
        records: R,
        mapping: &Mapping,
        null: Option<&'a str>,
        progress: ProgressBar,
    ) -> Result<Self> {
        let (plan, null) = (mapping.plan(records.columns())?, null.map(str::as_bytes));
        Ok(Self { records, plan, null, progress, number: 0, without_cells: 0 })
    }

    fn build_row(&self, record: &Record) -> Result<SourceRow> {
        let value = |field: usize| record[field].as_deref().filter(|it| Some(*it) != self.null);
        let mut parts = Vec::new();
        for &field in &self.plan.key {
            let name = &self.records.columns()[field];
            let part = value(field).filter(|part| !part.is_empty());
            let part = part.with_context(|| format!("key column {name:?} has no value"))?;
            ensure!(
                self.plan.key.len() == 1 || !part.contains(&KEY_JOINER),
                "key column {name:?} holds {:?}, and '|' joins the parts of a key, so different \
                 rows could get the same one",
                Escaped::brief(part)
            );
            parts.push(part);
        }
        let (mut put, mut cells) = (Put::new(parts.join(&KEY_JOINER)), 0);
        let text = |field| String::from_utf8_lossy(value(field).unwrap_or_default());
        let timestamp = self.plan.timestamp.map(|field| moment(&text(field))).transpose()?;
        if let Some(ttl) = self.plan.ttl.map(text).filter(|ttl| !ttl.is_empty())
            && let ttl @ 1.. = timestamp::parse(&ttl, "the TTL")?
        {
            put = put.ttl(Duration::from_millis(ttl));
        }
        for Column { field, family, qualifier } in &self.plan.cells {
            let Some(value) = value(*field) else { continue };
            cells += 1;
            put = match timestamp {
                Some(timestamp) => put.cell_at(family, qualifier, timestamp, value),
                None => put.cell(family, qualifier, value),
            };
        }
        Ok(SourceRow { line: self.number, put, cells, continues: false })
    }
}

/// Milliseconds, or a timestamp with a zone.
fn moment(text: &str) -> Result<Timestamp> {
    let instant = text.parse::<jiff::Timestamp>().ok();
    match instant.and_then(|instant| instant.as_millisecond().try_into().ok()) {
        Some(milliseconds) => Ok(milliseconds),
        None => timestamp::parse(text, "a timestamp that has no time zone"),
    }
}

impl<R: Records> Source for Rows<'_, R> {
    fn next_row(&mut self) -> Result<Option<SourceRow>> {
        while let Some(record) = self.records.next_record()? {
            self.number += 1;
            self.progress.inc(1);
            let row = self.build_row(&record).with_context(|| format!("record {}", self.number))?;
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
