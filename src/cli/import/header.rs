//! Finds the header of a delimited file, and its separator: the first line that, split one way or
//! another, names every key column.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::iter;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::input::read_up_to;
use super::records::{Dialect, Record, Records, later_line_starts, not_utf8};
use crate::limits::MAX_QUALIFIER;

const SEPARATORS: [u8; 4] = *b",\t;|";
pub const SEARCHED_BYTES: usize = 1 << 20;
const SEARCHED_LINES: usize = 100;

#[derive(clap::Args)]
pub struct Layout {
    /// One ASCII character, or 'tab' [default: the comma, tab, ';' or '|' of the first line]
    #[arg(long, value_name = "CHAR", value_parser = parse_separator)]
    separator: Option<u8>,
    /// Take quotes as plain text
    #[arg(long)]
    no_quotes: bool,
    /// The line that names the columns [default: the first that has the key columns]. With
    /// --columns, the last line to skip
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub header_line: Option<u64>,
}

impl Layout {
    pub fn is_default(&self) -> bool {
        self.separator.is_none() && !self.no_quotes && self.header_line.is_none()
    }

    /// Those that the file may have, the commonest first.
    pub fn dialects(&self) -> Vec<Dialect> {
        let separators = self.separator.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
        let dialect = |&separator: &u8| Dialect {
            separator,
            quotes: !self.no_quotes,
            padded: separator != b' ',
        };
        separators.iter().map(dialect).collect()
    }
}

fn parse_separator(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => bail!("give 'tab' or one ASCII character other than a quote or a line break"),
    }
}

pub struct Header {
    pub line: u64,
    /// Empty for a column without a name.
    pub names: Vec<String>,
    /// Indexes into `names`.
    pub key_columns: Vec<usize>,
    /// Lines above it that are not blank.
    pub title_lines: usize,
}

/// A line near the start of the file, and what follows it.
#[derive(Clone, Copy)]
struct Line<'a> {
    number: u64,
    offset: usize,
    onward: &'a [u8],
}

impl Line<'_> {
    fn split(self, dialect: Dialect) -> Result<Record> {
        let mut record = Record::default();
        Records::new(self.onward, dialect, self.number).read(&mut record)?;
        Ok(record)
    }
}

/// Gives the header and the records below it.
pub fn find(
    mut text: Box<dyn Read>,
    key: &[&str],
    layout: &Layout,
) -> Result<(Header, Records<impl BufRead + use<>>)> {
    let start = read_up_to(&mut text, SEARCHED_BYTES).context("cannot read the file")?;
    let lines: Vec<_> = iter::once(0)
        .chain(later_line_starts(&start))
        .zip(1..)
        .map(|(offset, number)| Line { number, offset, onward: &start[offset..] })
        .filter(|line| layout.header_line.is_none_or(|wanted| line.number == wanted))
        .take(SEARCHED_LINES)
        .collect();
    let dialects = layout.dialects();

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

    let mut start = Cursor::new(start);
    start.set_position(offset as u64);
    let input = BufReader::with_capacity(64 << 10, start.chain(text));
    let mut records = Records::new(input, dialect, number);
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

fn filled(record: &Record) -> usize {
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

/// Refuses a line that looks like part of the table. It may be the true header, with a key
/// column's name turning up as a value further down.
fn count_titles(above: &[Line], dialect: Dialect, names: &Record, key: &[&str]) -> Result<usize> {
    let mut titles = 0;
    for line in above {
        let record = line.split(Dialect { quotes: false, ..dialect })?;
        let record = line.split(dialect).unwrap_or(record);
        if record.is_blank() {
            continue;
        }
        let is_tabular = record.width() == names.width() && filled(&record) > 1;
        if is_tabular || filled(&record) >= filled(names) {
            let error = lacks_key(&record, missing_key(&record, key).unwrap_or(key[0]));
            bail!("{error}. If line {0} is the header, pass --header-line {0}", names.line);
        }
        titles += 1;
    }
    Ok(titles)
}

/// Blames the line that looks most like a header: the first of several fields, or else the first.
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
            candidates.push((line, dialect, filled(&record)));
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
    const SHOWN: usize = 30;
    let mut columns: Vec<_> =
        record.fields().take(SHOWN).map(|field| format!("{:?}", excerpt(field))).collect();
    if record.width() > SHOWN {
        columns.push("…".into());
    }
    let advice = if record.width() == 1 { "; is the separator right? See --separator" } else { "" };
    anyhow!(
        "line {}: the header has no key column {name:?}; it has {}{advice}",
        record.line,
        columns.join(", ")
    )
}

/// The start of a field, short enough for a message.
pub fn excerpt(field: &str) -> String {
    match field.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &field[..end]),
        None => field.into(),
    }
}
