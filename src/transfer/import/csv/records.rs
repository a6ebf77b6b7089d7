//! Splits delimited text into records, strictly.
//!
//! The usual CSV readers accept anything: an unclosed quote swallows the following rows into one
//! value. Here that is an error with its line.

use std::io::BufRead;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::limits::MAX_FRAME;

/// Keeps a record of nothing but separators from taking many times its size in memory.
const MAX_FIELDS: usize = 1 << 22;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: u8,
    /// Whether `"` at the start of a field quotes it.
    pub quotes: bool,
    /// Whether spaces around a field, outside any quotes, are dropped.
    pub padded: bool,
}

#[derive(Default)]
pub struct Record {
    /// The line on which the record starts, counting from 1.
    pub line: u64,
    text: String,
    fields: Vec<Range<usize>>,
}

impl Record {
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn field(&self, index: usize) -> &str {
        &self.text[self.fields[index].clone()]
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|range| &self.text[range.clone()])
    }

    pub fn is_blank(&self) -> bool {
        self.fields().all(|field| field.trim().is_empty())
    }
}

pub struct Records<R> {
    input: R,
    pub dialect: Dialect,
    /// The line of the next byte.
    line: u64,
}

impl<R: BufRead> Records<R> {
    /// `line` is the number of the input's first line.
    pub fn new(input: R, dialect: Dialect, line: u64) -> Self {
        Self { input, dialect, line }
    }

    /// Reads the next record, blank or not, into `record`. False at the end of the input.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        let line = self.line;
        let mut text = std::mem::take(&mut record.text).into_bytes();
        text.clear();
        record.fields.clear();
        record.line = line;
        if self.peek()?.is_none() {
            return Ok(false);
        }
        let mut is_read = self.read_plain(&mut text, &mut record.fields)?;
        while !is_read {
            let start = text.len();
            self.read_field(&mut text)?;
            record.fields.push(start..text.len());
            ensure!(record.width() <= MAX_FIELDS, "line {line} has over {MAX_FIELDS} fields");
            // With an ASCII byte after each field, every field is valid UTF-8 if the whole text is.
            text.push(b',');
            is_read = !self.skip(self.dialect.separator)?;
        }
        self.skip(b'\r')?;
        self.skip(b'\n')?;
        self.line += 1;
        record.text = String::from_utf8(text).map_err(|_| not_utf8(line))?;
        Ok(true)
    }

    /// The fast path, which copies a whole line at once. It reads nothing and returns false if the
    /// line ends beyond the buffer, or has quotes or padding.
    fn read_plain(&mut self, text: &mut Vec<u8>, fields: &mut Vec<Range<usize>>) -> Result<bool> {
        let Dialect { separator, quotes, padded } = self.dialect;
        let buffered = self.buffered()?;
        let mut start = 0;
        for (at, &byte) in buffered.iter().enumerate().take(if padded { 0 } else { MAX_FIELDS }) {
            if byte == separator {
                fields.push(start..at);
                start = at + 1;
            } else if byte > b'"' {
                continue;
            } else if byte == b'\n' || byte == b'\r' {
                fields.push(start..at);
                text.extend_from_slice(&buffered[..at]);
                self.input.consume(at);
                return Ok(true);
            } else if byte == b'"' && quotes {
                break;
            }
        }
        fields.clear();
        Ok(false)
    }

    /// Stops at the separator or line end after the field.
    fn read_field(&mut self, text: &mut Vec<u8>) -> Result<()> {
        let Dialect { separator, quotes, padded } = self.dialect;
        let ends_field = |byte| byte == separator || byte == b'\n' || byte == b'\r';
        let (start, opened) = (text.len(), self.line);
        while padded && self.skip(b' ')? {}
        if !(quotes && self.skip(b'"')?) {
            let fits = self.copy_until(text, ends_field)?;
            ensure!(fits, "line {opened} is longer than {} MiB", MAX_FRAME >> 20);
            while padded && text[start..].ends_with(b" ") {
                text.pop();
            }
            return Ok(());
        }

        loop {
            let closed = self.copy_until(text, |byte| byte == b'"')? && self.skip(b'"')?;
            ensure!(closed, "line {opened}: a quote opens here and is not closed{QUOTE_ADVICE}");
            if !self.skip(b'"')? {
                break;
            }
            text.push(b'"');
        }
        self.line += line_breaks(&text[start..]);
        while padded && self.skip(b' ')? {}
        if self.peek()?.is_none_or(ends_field) {
            return Ok(());
        }
        if self.line == opened {
            bail!("line {opened}: text follows a closing quote{QUOTE_ADVICE}");
        }
        bail!(
            "line {opened}: a quote opens here and is not closed: the next one, on line {}, does \
             not end a field{QUOTE_ADVICE}",
            self.line
        )
    }

    /// Copies up to the first byte that `stops` or the end. False if `text` gets too long first.
    fn copy_until(&mut self, text: &mut Vec<u8>, stops: impl Fn(u8) -> bool) -> Result<bool> {
        while text.len() <= MAX_FRAME {
            let buffered = self.buffered()?;
            let stop = buffered.iter().position(|&byte| stops(byte));
            let count = stop.unwrap_or(buffered.len());
            text.extend_from_slice(&buffered[..count]);
            self.input.consume(count);
            if stop.is_some() || count == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Consumes the next byte if it is this one.
    fn skip(&mut self, byte: u8) -> Result<bool> {
        let found = self.peek()? == Some(byte);
        self.input.consume(found.into());
        Ok(found)
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.buffered()?.first().copied())
    }

    fn buffered(&mut self) -> Result<&[u8]> {
        let line = self.line;
        self.input.fill_buf().with_context(|| format!("cannot read line {line}"))
    }
}

const QUOTE_ADVICE: &str =
    "; write a quote inside a quoted field as \"\", or pass --no-quotes if quotes are plain text";

pub fn not_utf8(line: u64) -> anyhow::Error {
    anyhow!("line {line} is not UTF-8 text; save the file as UTF-8")
}

/// The offsets at which lines begin, after the first. A line ends with LF, CRLF or CR.
pub fn later_line_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    (1..=text.len()).filter(|&next| match text[next - 1] {
        b'\r' => text.get(next) != Some(&b'\n'),
        byte => byte == b'\n',
    })
}

fn line_breaks(text: &[u8]) -> u64 {
    later_line_starts(text).count() as u64
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufReader, Read};

    use super::*;

    const CSV: Dialect = Dialect { separator: b',', quotes: true, padded: false };

    #[test]
    fn records_and_their_lines_do_not_depend_on_where_the_buffer_ends() {
        let text = "a,\"b\"\"\r\nc\"\r\n\r\n5\" pipe,\"\"\rlast,é";
        for capacity in 1..=text.len() {
            let input = BufReader::with_capacity(capacity, text.as_bytes());
            let (mut records, mut record) = (Records::new(input, CSV, 1), Record::default());
            let mut read = Vec::new();
            while records.read(&mut record).unwrap() {
                read.push((record.line, record.fields().collect::<Vec<_>>().join("/")));
            }
            let expected = [(1, "a/b\"\r\nc"), (3, ""), (4, "5\" pipe/"), (5, "last/é")];
            assert_eq!(read, expected.map(|(line, fields)| (line, fields.to_string())));
        }
    }

    #[test]
    fn an_unclosed_quote_in_endless_input_is_an_error() {
        let input = BufReader::new(b"a,\"".chain(io::repeat(b'x')));
        let error = Records::new(input, CSV, 7).read(&mut Record::default()).unwrap_err();
        assert!(error.to_string().starts_with("line 7: a quote opens here"), "{error}");
    }

    #[test]
    fn a_character_split_by_a_separator_is_not_text() {
        let error = Records::new(&b"\xC3,\xA9"[..], CSV, 1).read(&mut Record::default());
        assert_eq!(error.unwrap_err().to_string(), not_utf8(1).to_string());
    }
}
