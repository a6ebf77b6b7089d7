//! The shell's output, laid out as in HBase's shell, or as one JSON object per line.

use std::fmt::{self, Display};
use std::io::{BufWriter, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::json;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::formatter::{Formatter, Style, is_unsafe};
use crate::transfer::json::JsonBytes;
use crate::{Cell, Escaped, Timestamp};

/// Below this many columns, a terminal gets the layout of a pipe.
const NARROWEST: usize = 20;
const WRITE_FAILED: &str = "cannot write to standard output";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// As HBase's shell shows them
    Text,
    /// One object per line, with exact bytes
    Json,
}

/// A writer whose descriptor can be asked for the size of its terminal.
trait Stream: Write + AsFd {}

impl<T: Write + AsFd> Stream for T {}

pub struct Output {
    out: BufWriter<Box<dyn Stream>>,
    format: Format,
    /// The width of the terminal, or `None` if the output is not one.
    width: Option<usize>,
    /// `None` shows timestamps as numbers.
    zone: Option<TimeZone>,
}

impl Output {
    pub fn new(out: impl Write + AsFd + 'static, format: Format, epoch_timestamps: bool) -> Self {
        let zone = (!epoch_timestamps).then(TimeZone::system);
        Self { out: BufWriter::new(Box::new(out)), format, width: None, zone }
    }

    /// Reads the terminal's width again, since its window may have been resized.
    pub fn measure_terminal(&mut self) {
        let size = rustix::termios::tcgetwinsize(self.out.get_ref()).ok();
        self.width = size.map(|size| size.ws_col.into()).filter(|&width| width >= NARROWEST);
    }

    pub fn line(&mut self, line: impl Display) -> Result<()> {
        match self.format {
            Format::Text => self.write(line),
            Format::Json => match line.to_string().trim_matches('\n') {
                "" => Ok(()),
                message => self.object(json!({ "message": message })),
            },
        }
    }

    /// Writes a line that the JSON format leaves out, such as a title.
    pub fn caption(&mut self, line: impl Display) -> Result<()> {
        match self.format {
            Format::Text => self.write(line),
            Format::Json => Ok(()),
        }
    }

    /// Writes one name of a list. In JSON it is the value of `member`.
    pub fn name(&mut self, member: &str, name: &str) -> Result<()> {
        self.result(Escaped(name.as_bytes()), json!({ member: name }))
    }

    /// Writes `line`, or in the JSON format `object`.
    pub fn result(&mut self, line: impl Display, object: impl Serialize) -> Result<()> {
        match self.format {
            Format::Text => self.write(line),
            Format::Json => self.object(object),
        }
    }

    /// Writes a line of two columns under a [header](Self::header), or in the JSON format `object`.
    pub fn entry(
        &mut self,
        left: impl Display,
        right: impl Display,
        object: impl Serialize,
    ) -> Result<()> {
        match self.format {
            Format::Text => self.pair(left, right),
            Format::Json => self.object(object),
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().context(WRITE_FAILED)
    }

    pub fn header(&mut self, left: &str, right: &str) -> Result<()> {
        let left_width = self.width.map_or(0, |width| width / 4);
        match self.format {
            Format::Text => self.write(format_args!("{left:left_width$}  {right}")),
            Format::Json => Ok(()),
        }
    }

    pub fn footer(&mut self, rows: impl Display + Serialize) -> Result<()> {
        self.result(format_args!("{rows} row(s)"), json!({ "rows": rows }))
    }

    /// Ends the output of a command that succeeded. In JSON, every command ends with this object.
    pub fn finished(&mut self, command: &str, took: Option<Duration>) -> Result<()> {
        match (self.format, took.map(|took| took.as_secs_f64())) {
            (Format::Text, None) => Ok(()),
            (Format::Text, Some(seconds)) => self.write(format_args!("Took {seconds:.4} seconds")),
            (Format::Json, seconds) => self.object(json!({ "done": command, "seconds": seconds })),
        }
    }

    /// Tells a reader of JSON about an error, which also goes to standard error.
    pub fn failed(&mut self, error: &anyhow::Error) {
        if self.format == Format::Json {
            // The error may be that the output is closed.
            let _ = self.object(json!({ "error": format!("{error:#}") })).and(self.flush());
        }
    }

    /// Writes a cell as `get` shows it.
    pub fn cell(&mut self, row: &[u8], cell: Cell, style: &Style) -> Result<()> {
        if self.format == Format::Json {
            return self.object(JsonCell::new(row, cell, style)?);
        }
        self.pair(column(cell, style), self.contents(row, cell, style)?)
    }

    /// Writes a cell as `scan` shows it.
    pub fn cell_of_row(&mut self, row: &[u8], cell: Cell, style: &Style) -> Result<()> {
        if self.format == Format::Json {
            return self.cell(row, cell, style);
        }
        let (column, contents) = (column(cell, style), self.contents(row, cell, style)?);
        self.pair(style.formatter.show_name(row), format_args!("column={column}, {contents}"))
    }

    fn contents(&self, row: &[u8], cell: Cell, style: &Style) -> Result<String> {
        let (time, value) = (self.time(cell.timestamp), style.value(row, cell)?);
        let mut text = format!("timestamp={time}, value={value}");
        if let Some((end, _)) = style.max_length.and_then(|most| text.char_indices().nth(most)) {
            text.truncate(end);
        }
        Ok(text)
    }

    fn pair(&mut self, left: impl Display, right: impl Display) -> Result<()> {
        match self.width {
            None => self.write(format_args!(" {left} {right}")),
            Some(width) => {
                let (left, right) = (left.to_string(), right.to_string());
                side_by_side(&left, &right, width).try_for_each(|line| self.write(line))
            }
        }
    }

    fn object(&mut self, object: impl Serialize) -> Result<()> {
        let mut line = String::new();
        // JSON itself escapes only some of the characters that a terminal acts on.
        for c in serde_json::to_string(&object)?.chars() {
            if is_unsafe(c) {
                line += &format!("\\u{:04x}", u32::from(c));
            } else {
                line.push(c);
            }
        }
        self.write(line)
    }

    fn write(&mut self, line: impl Display) -> Result<()> {
        writeln!(self.out, "{line}").context(WRITE_FAILED)
    }

    fn time(&self, timestamp: Timestamp) -> Time {
        let instant = i64::try_from(timestamp).ok().map(jiff::Timestamp::from_millisecond);
        match (&self.zone, instant) {
            (Some(zone), Some(Ok(instant))) => Time::Local(zone.to_datetime(instant)),
            _ => Time::Number(timestamp),
        }
    }
}

#[derive(Serialize)]
struct JsonCell<'a> {
    row: JsonBytes<&'a [u8]>,
    family: &'a str,
    qualifier: JsonBytes<&'a [u8]>,
    timestamp: Timestamp,
    value: JsonBytes<&'a [u8]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    formatted: Option<String>,
}

impl<'a> JsonCell<'a> {
    fn new(row: &'a [u8], cell: Cell<'a>, style: &Style) -> Result<Self> {
        let has_formatter = style.formatter_of(cell) != Formatter::default();
        Ok(Self {
            row: JsonBytes(row),
            family: cell.family,
            qualifier: JsonBytes(cell.qualifier),
            timestamp: cell.timestamp,
            value: JsonBytes(cell.value),
            formatted: has_formatter.then(|| style.value(row, cell)).transpose()?,
        })
    }
}

fn column(cell: Cell, style: &Style) -> String {
    let show = |name: &[u8]| style.formatter.show_name(name);
    format!("{}:{}", show(cell.family.as_bytes()), show(cell.qualifier))
}

/// Wraps two texts: the left in a quarter of the width, the right in the rest.
fn side_by_side(mut left: &str, mut right: &str, width: usize) -> impl Iterator<Item = String> {
    let left_width = width / 4;
    let right_width = width - left_width - 2;
    std::iter::from_fn(move || {
        let (left_part, right_part);
        (left_part, left) = split_at_width(left, left_width);
        (right_part, right) = split_at_width(right, right_width);
        let padding = left_width.saturating_sub(left_part.width());
        match (left_part, right_part) {
            ("", "") => None,
            (_, "") => Some(format!(" {left_part}")),
            _ => Some(format!(" {left_part}{:padding$} {right_part}", "")),
        }
    })
}

fn split_at_width(text: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let end = text.find(|c: char| {
        used += c.width().unwrap_or(0);
        used > width
    });
    text.split_at(end.unwrap_or(text.len()))
}

/// Formats a time in the local zone as Ruby does, and so HBase's shell.
pub fn local_time(timestamp: Timestamp) -> String {
    let instant = jiff::Timestamp::from_millisecond(timestamp as i64).unwrap_or_default();
    instant.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %z").to_string()
}

enum Time {
    Local(jiff::civil::DateTime),
    /// Used with `--epoch`, and for a timestamp past the year 9999.
    Number(Timestamp),
}

impl Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            // Java leaves out milliseconds that are zero, and then seconds that are.
            Self::Local(time) if time.millisecond() != 0 => write!(out, "{time:.3}"),
            Self::Local(time) if time.second() != 0 => write!(out, "{time:.0}"),
            Self::Local(time) => time.strftime("%Y-%m-%dT%H:%M").fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_wraps_in_its_own_column() {
        let lines: Vec<_> = side_by_side("a-long-row-key", "column=f:q, value=1", 20).collect();
        assert_eq!(lines, [" a-lon column=f:q, v", " g-row alue=1", " -key"]);
        let lines: Vec<_> = side_by_side("小须鲸", "value=小须鲸和座头鲸", 20).collect();
        assert_eq!(lines, [" 小须  value=小须鲸", " 鲸    和座头鲸"]);
    }
}
