//! Turns the records of a file without a header into puts, as `--columns` says.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::occurrences::Occurrences;
use super::records::{Dialect, Record, Records, later_line_starts, not_utf8};
use super::{BufferedText, CsvOptions, SEARCHED_BYTES, resume_at};
use crate::Put;
use crate::transfer::import::column_list::{Column, ColumnList};
use crate::transfer::import::input::read_up_to;
use crate::transfer::import::row_reader::{RowReader, SourceRow};
use crate::transfer::import::timestamp;

pub struct RowsWithoutHeader<'a> {
    list: &'a ColumnList,
    null: Option<&'a str>,
    records: Records<BufferedText>,
    record: Record,
    /// The bytes of a put beyond those of its values.
    cell_overhead: usize,
    skipped_lines: u64,
    likely_headers: Occurrences,
    likely_titles: Occurrences,
    empty_rows: Occurrences,
    spaced_fields: Occurrences,
}

impl<'a> RowsWithoutHeader<'a> {
    pub fn new(
        mut text: Box<dyn Read>,
        list: &'a ColumnList,
        options: &CsvOptions,
        null: Option<&'a str>,
    ) -> Result<Self> {
        let start = read_up_to(&mut text, SEARCHED_BYTES).context("cannot read the file")?;
        let skipped_lines = options.header_line.unwrap_or(0);
        let offset = [0].into_iter().chain(later_line_starts(&start)).nth(skipped_lines as usize);
        let offset = offset.with_context(|| format!("nothing follows line {skipped_lines}"))?;
        let dialect = find_dialect(&start[offset..], skipped_lines + 1, list, options)?;
        Ok(Self {
            list,
            null,
            records: Records::new(resume_at(offset, start, text), dialect, skipped_lines + 1),
            record: Record::default(),
            cell_overhead: list
                .columns
                .iter()
                .map(|it| it.family.len() + it.qualifier.len() + 12)
                .sum(),
            skipped_lines,
            likely_headers: Occurrences::default(),
            likely_titles: Occurrences::default(),
            empty_rows: Occurrences::default(),
            spaced_fields: Occurrences::default(),
        })
    }

    fn build_row(&mut self) -> Result<Option<SourceRow>> {
        let (record, list, line) = (&self.record, self.list, self.record.line);
        if !has_listed_width(record, list) {
            return Err(wrong_width(record, self.records.dialect, list));
        }
        // Files joined with `cat` keep their byte-order marks.
        let field = |index| match index {
            0 => record.field(0).trim_start_matches('\u{FEFF}'),
            _ => record.field(index),
        };
        let key = field(list.key);
        let has_key = !key.trim().is_empty() && self.null != Some(key);
        ensure!(has_key, "line {line}: the row key has no value");
        let milliseconds = |index: Option<usize>, what| {
            let parsed = index.map(|index| timestamp::parse(field(index), what));
            parsed.transpose().with_context(|| format!("line {line}"))
        };
        let timestamp = milliseconds(list.timestamp, "the timestamp")?;
        let (mut put, mut cells) =
            (Put::with_capacity(key, record.bytes() + self.cell_overhead), 0);
        // An empty field means no TTL, and as in ImportTsv so does 0.
        let ttl = list.ttl.filter(|&index| !field(index).trim().is_empty());
        if let Some(ttl @ 1..) = milliseconds(ttl, "the TTL")? {
            put = put.ttl(Duration::from_millis(ttl));
        }
        for Column { field: index, family, qualifier } in &list.columns {
            let value = field(*index);
            if self.null != Some(value) {
                cells += 1;
                put.add(family, qualifier, timestamp, value);
            }
        }
        for _ in record.fields().take(list.width).filter(|field| field.trim() != *field) {
            self.spaced_fields.add(line);
        }
        if list.columns.iter().all(|column| is_column_name(field(column.field), column)) {
            self.likely_headers.add(line);
        }
        if cells == 0 {
            self.empty_rows.add(line);
            return Ok(None);
        }
        if list.columns.iter().all(|column| field(column.field).is_empty()) {
            self.likely_titles.add(line);
        }
        Ok(Some(SourceRow { line, put, cells, continues: false }))
    }
}

impl RowReader for RowsWithoutHeader<'_> {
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

/// Finds the dialect that cuts the first record into the listed columns. If several do, the tab
/// wins, since ImportTsv expects it.
fn find_dialect(
    text: &[u8],
    line: u64,
    list: &ColumnList,
    options: &CsvOptions,
) -> Result<Dialect> {
    // UTF-16 without a byte-order mark is valid UTF-8, with a zero beside each ASCII character.
    ensure!(text.iter().filter(|&&byte| byte == 0).count() * 3 <= text.len(), not_utf8(line));
    let (mut fitting, mut others, mut first_error) = (Vec::new(), Vec::new(), None);
    for dialect in options.dialects() {
        let dialect = Dialect { padded: false, ..dialect };
        match first_record(text, line, dialect) {
            Ok(None) => return Ok(dialect),
            Ok(Some(record)) if has_listed_width(&record, list) => {
                fitting.push((dialect, record.line))
            }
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
                list.width
            )
        }
        [] => match others.iter().rev().max_by_key(|(_, record)| record.width()) {
            Some((dialect, record)) if record.width() > 1 || first_error.is_none() => bail!(
                "{}. If the line is a title or a header, pass --header-line {}",
                wrong_width(record, *dialect, list),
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

/// Extra fields are allowed if they are empty, since spreadsheets add those to the ends of lines.
fn has_listed_width(record: &Record, list: &ColumnList) -> bool {
    record.width() >= list.width
        && record.fields().skip(list.width).all(|field| field.trim().is_empty())
}

fn wrong_width(record: &Record, dialect: Dialect, list: &ColumnList) -> anyhow::Error {
    let (line, width, separator) = (record.line, record.width(), char::from(dialect.separator));
    let advice = match width {
        1 => "; is the separator right? See --separator".into(),
        _ if width > list.width => format!("; put quotes around a value that holds {separator:?}"),
        _ => String::new(),
    };
    anyhow!(
        "line {line} has {width} field(s) separated by {separator:?}, but --columns has {}{advice}",
        list.width
    )
}

fn is_column_name(value: &str, Column { family, qualifier, .. }: &Column) -> bool {
    let value = value.trim();
    let name = value.strip_prefix(family).and_then(|rest| rest.strip_prefix(':')).unwrap_or(value);
    !value.is_empty() && name.eq_ignore_ascii_case(qualifier)
}
