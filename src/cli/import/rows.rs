//! Turns the records below a header into puts.

use std::io::BufRead;

use anyhow::{Result, bail, ensure};

use super::header::{Header, excerpt};
use super::load::{Source, SourceRow};
use super::records::{Record, Records};
use super::tally::Tally;
use crate::Put;

const KEY_JOINER: char = '|';

pub struct Mapping<'a> {
    pub family: &'a str,
    pub null: Option<&'a str>,
}

impl Mapping<'_> {
    fn is_missing(&self, field: &str) -> bool {
        field.is_empty() || self.null == Some(field)
    }
}

pub struct Rows<'a, R> {
    header: Header,
    records: Records<R>,
    mapping: Mapping<'a>,
    /// The columns up to the last named one. A record may leave out the rest.
    named_width: usize,
    /// The columns by name, as in a store file, which spares sorting the cells of each row.
    order: Vec<usize>,
    /// The bytes that the last put had beyond those of its record.
    cell_overhead: usize,
    record: Record,
    key: String,
    repeated_headers: Tally,
    spaced_values: Tally,
}

impl<'a, R: BufRead> Rows<'a, R> {
    pub fn new(header: Header, records: Records<R>, mapping: Mapping<'a>) -> Self {
        let last_named = header.names.iter().rposition(|name| !name.is_empty());
        let mut order: Vec<_> = (0..header.names.len()).collect();
        order.sort_by_key(|&index| &header.names[index]);
        Self {
            order,
            cell_overhead: 0,
            named_width: last_named.map_or(0, |index| index + 1),
            header,
            records,
            mapping,
            record: Record::default(),
            key: String::new(),
            repeated_headers: Tally::default(),
            spaced_values: Tally::default(),
        }
    }

    fn repeats_header(&self) -> bool {
        // Files joined with `cat` keep their byte-order marks.
        let names = self.record.fields().map(|name| name.trim_start_matches('\u{FEFF}').trim());
        // With a single column, the name is as likely to be a value.
        self.named_width > 1 && names.eq(&self.header.names)
    }

    fn check_width(&self) -> Result<()> {
        let (line, width) = (self.record.line, self.record.width());
        let separator = char::from(self.records.dialect.separator);
        let advice = if width > self.header.names.len() {
            format!("; put quotes around a value that holds {separator:?}")
        } else if width == 1 && self.named_width > 1 {
            format!("; the header's separator is {separator:?}")
        } else if width < self.named_width {
            String::new()
        } else {
            return Ok(());
        };
        bail!(
            "line {line} has {width} field(s), but the header on line {} has {}{advice}",
            self.header.line,
            self.header.names.len()
        )
    }

    fn build_key(&mut self) -> Result<()> {
        let line = self.record.line;
        self.key.clear();
        for &column in &self.header.key_columns {
            let (name, part) = (&self.header.names[column], self.record.field(column));
            ensure!(
                !self.mapping.is_missing(part.trim()),
                "line {line}: key column {name:?} has no value"
            );
            ensure!(
                self.header.key_columns.len() == 1 || !part.contains(KEY_JOINER),
                "line {line}: key column {name:?} holds {:?}, and '{KEY_JOINER}' joins the parts \
                 of a key, so different rows could get the same one",
                excerpt(part)
            );
            self.key.push_str(part);
            self.key.push(KEY_JOINER);
        }
        self.key.pop();
        Ok(())
    }

    fn build_row(&mut self) -> Result<SourceRow> {
        let line = self.record.line;
        let mut put = Put::with_capacity(&self.key, self.record.bytes() + self.cell_overhead);
        let (mut cells, mut overhead) = (0, 0);
        for &index in self.order.iter().filter(|&&index| index < self.record.width()) {
            let (name, value) = (&self.header.names[index], self.record.field(index));
            if self.mapping.is_missing(value) {
                continue;
            }
            ensure!(
                !name.is_empty(),
                "line {line}: column {} holds {:?}, but has no name in the header on line {}",
                index + 1,
                excerpt(value),
                self.header.line
            );
            if value.starts_with(char::is_whitespace) || value.ends_with(char::is_whitespace) {
                self.spaced_values.add(line);
            }
            put.add(self.mapping.family, name, None, value);
            (cells, overhead) = (cells + 1, overhead + self.mapping.family.len() + name.len() + 4);
        }
        self.cell_overhead = overhead;
        Ok(SourceRow { line, put, cells, continues: false })
    }
}

impl<R: BufRead> Source for Rows<'_, R> {
    fn next_row(&mut self) -> Result<Option<SourceRow>> {
        while self.records.read(&mut self.record)? {
            if self.record.is_blank() {
                continue;
            }
            if self.repeats_header() {
                self.repeated_headers.add(self.record.line);
                continue;
            }
            self.check_width()?;
            self.build_key()?;
            return self.build_row().map(Some);
        }
        Ok(None)
    }

    fn notes(&self) -> Vec<String> {
        let Header { line, title_lines, .. } = self.header;
        let notes = [
            (title_lines > 0)
                .then(|| format!("Skipped {title_lines} line(s) above the header on line {line}.")),
            self.records.dialect.padded.then(|| {
                "Dropped the spaces around fields, since the header is padded with them.".into()
            }),
            self.repeated_headers.note("Skipped", "repeat(s) of the header"),
            self.spaced_values.note("Kept", "value(s) with white space at an end"),
        ];
        notes.into_iter().flatten().collect()
    }
}
