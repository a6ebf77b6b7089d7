//! Turns the records of a file without a header into puts, as `--columns` says.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::header::{Layout, SEARCHED_BYTES};
use super::input::read_up_to;
use super::load::{Source, SourceRow};
use super::records::{Dialect, Record, Records, later_line_starts, not_utf8};
use super::spec::{Column, Spec};
use super::tally::Tally;
use super::timestamp;
use crate::Put;

pub struct Headless<'a> {
    spec: &'a Spec,
    null: Option<&'a str>,
    records: Records<Box<dyn BufRead>>,
    record: Record,
    /// The bytes of a put beyond those of its values.
    cell_overhead: usize,
    skipped_lines: u64,
    likely_headers: Tally,
    likely_titles: Tally,
    empty_rows: Tally,
    spaced_fields: Tally,
}

impl<'a> Headless<'a> {
    pub fn new(
        mut text: Box<dyn Read>,
        spec: &'a Spec,
        layout: &Layout,
        null: Option<&'a str>,
    ) -> Result<Self> {
        let start = read_up_to(&mut text, SEARCHED_BYTES).context("cannot read the file")?;
        let skipped_lines = layout.header_line.unwrap_or(0);
        let offset = [0].into_iter().chain(later_line_starts(&start)).nth(skipped_lines as usize);
        let offset = offset.with_context(|| format!("nothing follows line {skipped_lines}"))?;
        let dialect = find_dialect(&start[offset..], skipped_lines + 1, spec, layout)?;
        let mut start = Cursor::new(start);
        start.set_position(offset as u64);
        let input: Box<dyn BufRead> =
            Box::new(BufReader::with_capacity(64 << 10, start.chain(text)));
        Ok(Self {
            spec,
            null,
            records: Records::new(input, dialect, skipped_lines + 1),
            record: Record::default(),
            cell_overhead: spec
                .columns
                .iter()
                .map(|it| it.family.len() + it.qualifier.len() + 12)
                .sum(),
            skipped_lines,
            likely_headers: Tally::default(),
            likely_titles: Tally::default(),
            empty_rows: Tally::default(),
            spaced_fields: Tally::default(),
        })
    }

    fn build_row(&mut self) -> Result<Option<SourceRow>> {
        let (record, spec, line) = (&self.record, self.spec, self.record.line);
        if !fits(record, spec) {
            return Err(misfit(record, self.records.dialect, spec));
        }
        // Files joined with `cat` keep their byte-order marks.
        let field = |index| match index {
            0 => record.field(0).trim_start_matches('\u{FEFF}'),
            _ => record.field(index),
        };
        let key = field(spec.key);
        let has_key = !key.trim().is_empty() && self.null != Some(key);
        ensure!(has_key, "line {line}: the row key has no value");
        let milliseconds = |index: Option<usize>, what| {
            let parsed = index.map(|index| timestamp::parse(field(index), what));
            parsed.transpose().with_context(|| format!("line {line}"))
        };
        let timestamp = milliseconds(spec.timestamp, "the timestamp")?;
        let (mut put, mut cells) =
            (Put::with_capacity(key, record.bytes() + self.cell_overhead), 0);
        // An empty TTL is none, and as in ImportTsv so is 0.
        let ttl = spec.ttl.filter(|&index| !field(index).trim().is_empty());
        if let Some(ttl @ 1..) = milliseconds(ttl, "the TTL")? {
            put = put.ttl(Duration::from_millis(ttl));
        }
        for Column { field: index, family, qualifier } in &spec.columns {
            let value = field(*index);
            if self.null != Some(value) {
                cells += 1;
                put.add(family, qualifier, timestamp, value);
            }
        }
        for _ in record.fields().take(spec.width).filter(|field| field.trim() != *field) {
            self.spaced_fields.add(line);
        }
        if spec.columns.iter().all(|column| is_name(field(column.field), column)) {
            self.likely_headers.add(line);
        }
        if cells == 0 {
            self.empty_rows.add(line);
            return Ok(None);
        }
        if spec.columns.iter().all(|column| field(column.field).is_empty()) {
            self.likely_titles.add(line);
        }
        Ok(Some(SourceRow { line, put, cells, continues: false }))
    }
}

impl Source for Headless<'_> {
    fn next_row(&mut self) -> Result<Option<SourceRow>> {
        while self.records.read(&mut self.record)? {
            if !self.record.is_blank()
                && let Some(row) = self.build_row()?
            {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn notes(&self) -> Vec<String> {
        let notes = [
            (self.skipped_lines > 0)
                .then(|| format!("Skipped the first {} line(s).", self.skipped_lines)),
            self.likely_headers
                .note("WARNING: loaded", "row(s) that look like a header (see --header-line)"),
            self.likely_titles.note("WARNING: loaded", "row(s) of empty values, like a title"),
            self.empty_rows.note("Skipped", "row(s) with nothing but null values"),
            self.spaced_fields.note("Kept", "field(s) with white space at an end"),
        ];
        notes.into_iter().flatten().collect()
    }
}

/// The dialect that cuts the first record into the columns. A tab, as ImportTsv expects, wins.
fn find_dialect(text: &[u8], line: u64, spec: &Spec, layout: &Layout) -> Result<Dialect> {
    // UTF-16 without a byte-order mark is valid UTF-8, with a zero beside each ASCII character.
    ensure!(text.iter().filter(|&&byte| byte == 0).count() * 3 <= text.len(), not_utf8(line));
    let (mut fitting, mut others, mut first_error) = (Vec::new(), Vec::new(), None);
    for dialect in layout.dialects() {
        let dialect = Dialect { padded: false, ..dialect };
        match first_record(text, line, dialect) {
            Ok(None) => return Ok(dialect),
            Ok(Some(record)) if fits(&record, spec) => fitting.push((dialect, record.line)),
            Ok(Some(record)) => others.push((dialect, record)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    fitting.sort_by_key(|(dialect, _)| dialect.separator != b'\t');
    match fitting[..] {
        [(dialect, _)] | [(dialect @ Dialect { separator: b'\t', .. }, _), ..] => Ok(dialect),
        [(one, line), (other, _), ..] => {
            let [one, other] = [one, other].map(|dialect| char::from(dialect.separator));
            bail!(
                "line {line} has {} fields at {one:?} and at {other:?}; pass --separator",
                spec.width
            )
        }
        [] => match others.iter().rev().max_by_key(|(_, record)| record.width()) {
            Some((dialect, record)) if record.width() > 1 || first_error.is_none() => bail!(
                "{}. If the line is a title or a header, pass --header-line {}",
                misfit(record, *dialect, spec),
                record.line
            ),
            _ => Err(first_error.unwrap_or_else(|| anyhow!("no separator fits"))),
        },
    }
}

fn first_record(text: &[u8], line: u64, dialect: Dialect) -> Result<Option<Record>> {
    let (mut records, mut record) = (Records::new(text, dialect, line), Record::default());
    while records.read(&mut record)? {
        if !record.is_blank() {
            return Ok(Some(record));
        }
    }
    Ok(None)
}

/// Spreadsheets add empty fields to the ends of lines.
fn fits(record: &Record, spec: &Spec) -> bool {
    record.width() >= spec.width
        && record.fields().skip(spec.width).all(|field| field.trim().is_empty())
}

fn misfit(record: &Record, dialect: Dialect, spec: &Spec) -> anyhow::Error {
    let (line, width, separator) = (record.line, record.width(), char::from(dialect.separator));
    let advice = match width {
        1 => "; is the separator right? See --separator".into(),
        _ if width > spec.width => format!("; put quotes around a value that holds {separator:?}"),
        _ => String::new(),
    };
    anyhow!(
        "line {line} has {width} field(s) separated by {separator:?}, but --columns has {}{advice}",
        spec.width
    )
}

fn is_name(value: &str, Column { family, qualifier, .. }: &Column) -> bool {
    let value = value.trim();
    let name = value.strip_prefix(family).and_then(|rest| rest.strip_prefix(':')).unwrap_or(value);
    !value.is_empty() && name.eq_ignore_ascii_case(qualifier)
}
