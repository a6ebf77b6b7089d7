//! Turns the records below a header into puts.

use std::io::Read;

use anyhow::{Result, bail, ensure};

use super::header::{self, Header};
use super::occurrences::Occurrences;
use super::records::{Record, Records};
use super::{BufferedText, CsvOptions};
use crate::Put;
use crate::transfer::import::mapping::KEY_JOINER;
use crate::transfer::import::messages::excerpt;
use crate::transfer::import::row_reader::{RowReader, SourceRow};

pub struct RowsWithHeader<'a> {
    header: Header,
    records: Records<BufferedText>,
    family: &'a str,
    null: Option<&'a str>,
    /// The number of columns up to the last named one. A record may leave out the rest.
    named_width: usize,
    /// The indexes of the columns, sorted by name as in a store file. That spares sorting the cells
    /// of each row.
    order: Vec<usize>,
    /// How many bytes larger the last put was than its record, to size the next one.
    cell_overhead: usize,
    record: Record,
    key: String,
    repeated_headers: Occurrences,
    spaced_values: Occurrences,
}

impl<'a> RowsWithHeader<'a> {
    /// Finds the header, which is the first line that names every column of `key`.
    pub fn new(
        text: Box<dyn Read>,
        key: &[String],
        family: &'a str,
        options: &CsvOptions,
        null: Option<&'a str>,
    ) -> Result<Self> {
        let key: Vec<_> = key.iter().map(|name| name.trim()).collect();
        let (header, records) = header::find(text, &key, options)?;
        let last_named = header.names.iter().rposition(|name| !name.is_empty());
        let mut order: Vec<_> = (0..header.names.len()).collect();
        order.sort_by_key(|&index| &header.names[index]);
        Ok(Self {
            order,
            cell_overhead: 0,
            named_width: last_named.map_or(0, |index| index + 1),
            header,
            records,
            family,
            null,
            record: Record::default(),
            key: String::new(),
            repeated_headers: Occurrences::default(),
            spaced_values: Occurrences::default(),
        })
    }

    fn is_missing(&self, field: &str) -> bool {
        field.is_empty() || self.null == Some(field)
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
            ensure!(!self.is_missing(part.trim()), "line {line}: key column {name:?} has no value");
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
            if self.is_missing(value) {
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
            put.add(self.family, name, None, value);
            (cells, overhead) = (cells + 1, overhead + self.family.len() + name.len() + 4);
        }
        self.cell_overhead = overhead;
        Ok(SourceRow { line, put, cells, continues: false })
    }
}

impl RowReader for RowsWithHeader<'_> {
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
