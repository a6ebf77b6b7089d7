//! Finds the header of a delimited file, and its separator: the first line that, split one way or
//! another, names every key column.

use std::collections::HashMap;
use std::io::Read;
use std::iter;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::records::{Dialect, Record, Records, later_line_starts, not_utf8};
use super::{BufferedText, CsvOptions, SEARCHED_BYTES, resume_at};
use crate::limits::MAX_QUALIFIER;
use crate::transfer::import::input::read_up_to;
use crate::transfer::import::messages::list_columns;

/// The header must be among this many lines at the start of the file.
const SEARCHED_LINES: usize = 100;

pub struct Header {
    pub line: u64,
    /// The name of each column, which may be empty.
    pub names: Vec<String>,
    /// Indexes into `names`.
    pub key_columns: Vec<usize>,
    /// The number of lines above the header that are not blank.
    pub title_lines: usize,
}

/// A line near the start of the file, and what follows it.
#[derive(Clone, Copy)]
struct Line<'a> {
    number: u64,
    offset: usize,
    rest_of_text: &'a [u8],
}

impl Line<'_> {
    fn split(self, dialect: Dialect) -> Result<Record> {
        let mut record = Record::default();
        Records::new(self.rest_of_text, dialect, self.number).read(&mut record)?;
        Ok(record)
    }
}

/// Finds the header, and returns it with a reader of the records below it.
pub fn find(
    mut text: Box<dyn Read>,
    key: &[&str],
    options: &CsvOptions,
) -> Result<(Header, Records<BufferedText>)> {
    let start = read_up_to(&mut text, SEARCHED_BYTES).context("cannot read the file")?;
    let lines: Vec<_> = iter::once(0)
        .chain(later_line_starts(&start))
        .zip(1..)
        .map(|(offset, number)| Line { number, offset, rest_of_text: &start[offset..] })
        .filter(|line| options.header_line.is_none_or(|wanted| line.number == wanted))
        .take(SEARCHED_LINES)
        .collect();
    let dialects = options.dialects();

    let found = lines.iter().enumerate().find_map(|(index, line)| {
        let splits = dialects.iter().filter_map(|&it| Some((it, line.split(it).ok()?)));
        let with_key = splits.filter(|(_, record)| missing_key(record, key).is_none());
        // Reversed, so that a tie goes to the commonest separator.
        let (dialect, names) = with_key.rev().max_by_key(|(_, record)| record.width())?;
        Some((index, dialect, names))
    });
    let Some((index, dialect, names)) = found else {
        return Err(explain_absence(&lines, &dialects, key));
    };
    let title_lines = count_titles(&lines[..index], dialect, &names, key)?;
    let Line { number, offset, .. } = lines[index];
    let padded = dialect.padded && is_padded(lines[index], dialect);

    let mut records = Records::new(resume_at(offset, start, text), dialect, number);
    // Read again, as the search may have seen only the first part of a very long header.
    let mut names = Record::default();
    records.read(&mut names)?;
    records.dialect.padded = padded;
    Ok((Header::new(&names, key, title_lines)?, records))
}

impl Header {
    fn new(record: &Record, key: &[&str], title_lines: usize) -> Result<Self> {
        let line = record.line;
        let mut columns = HashMap::new();
        for (index, name) in record.fields().map(str::trim).enumerate() {
            let number = index + 1;
            ensure!(
                name.len() <= MAX_QUALIFIER,
                "line {line}: the name of column {number} is longer than {MAX_QUALIFIER} bytes"
            );
            if let Some(earlier) = columns.insert(name, index).filter(|_| !name.is_empty()) {
                bail!("line {line}: columns {} and {number} are both named {name:?}", earlier + 1);
            }
        }
        let key_columns = key
            .iter()
            .map(|name| columns.get(name).copied().ok_or_else(|| lacks_key(record, name)))
            .collect::<Result<_>>()?;
        let names = record.fields().map(|name| name.trim().into()).collect();
        Ok(Self { line, names, key_columns, title_lines })
    }
}

fn missing_key<'a>(record: &Record, key: &[&'a str]) -> Option<&'a str> {
    key.iter().copied().find(|&name| record.fields().all(|field| field.trim() != name))
}

fn filled_fields(record: &Record) -> usize {
    record.fields().filter(|field| !field.trim().is_empty()).count()
}

/// Whether a space stands beside every separator, as in `id, name, city`.
fn is_padded(line: Line, dialect: Dialect) -> bool {
    line.split(Dialect { padded: false, quotes: false, ..dialect }).is_ok_and(|record| {
        let mut neighbours = record.fields().zip(record.fields().skip(1));
        record.width() > 1
            && neighbours.all(|(left, right)| left.ends_with(' ') || right.starts_with(' '))
    })
}

/// Counts the lines above the header that are not blank. It refuses one that looks like part of the
/// table: that may be the true header, with a key column's name turning up as a value further down.
fn count_titles(above: &[Line], dialect: Dialect, names: &Record, key: &[&str]) -> Result<usize> {
    let mut titles = 0;
    for line in above {
        let record = line.split(Dialect { quotes: false, ..dialect })?;
        let record = line.split(dialect).unwrap_or(record);
        if record.is_blank() {
            continue;
        }
        let is_tabular = record.width() == names.width() && filled_fields(&record) > 1;
        if is_tabular || filled_fields(&record) >= filled_fields(names) {
            let error = lacks_key(&record, missing_key(&record, key).unwrap_or(key[0]));
            bail!("{error}. If line {0} is the header, pass --header-line {0}", names.line);
        }
        titles += 1;
    }
    Ok(titles)
}

/// The error for a file in which no header was found. It names the line that looks most like one:
/// the first that has several fields, or else the first that is not blank.
fn explain_absence(lines: &[Line], dialects: &[Dialect], key: &[&str]) -> anyhow::Error {
    let mut candidates = Vec::new();
    for &line in lines {
        // Without quotes, so that a header with broken quoting is a candidate too.
        let splits =
            dialects.iter().map(|&it| Ok((it, line.split(Dialect { quotes: false, ..it })?)));
        let splits = match splits.collect::<Result<Vec<_>>>() {
            Ok(splits) => splits,
            Err(error) if candidates.is_empty() => return error,
            Err(_) => break,
        };
        let widest = splits.into_iter().rev().max_by_key(|(_, record)| record.width());
        if let Some((dialect, record)) = widest.filter(|(_, record)| !record.is_blank()) {
            candidates.push((line, dialect, filled_fields(&record)));
        }
    }
    let likeliest = candidates.iter().find(|(.., filled)| *filled > 1).or(candidates.first());
    match likeliest.map(|&(line, dialect, _)| line.split(dialect)) {
        Some(Ok(record)) if record.fields().any(|name| name.contains('\0')) => {
            not_utf8(record.line)
        }
        Some(Ok(record)) => lacks_key(&record, missing_key(&record, key).unwrap_or(key[0])),
        Some(Err(error)) => error,
        None => anyhow!("there is no header that names the columns"),
    }
}

fn lacks_key(record: &Record, name: &str) -> anyhow::Error {
    let advice = if record.width() == 1 { "; is the separator right? See --separator" } else { "" };
    anyhow!(
        "line {}: the header has no key column {name:?}; it has {}{advice}",
        record.line,
        list_columns(record.fields())
    )
}
