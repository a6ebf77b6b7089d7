//! Standard output, laid out as HBase's shell does.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, Stdout, Write};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use crate::{Cell, Escaped, Timestamp};

/// Below this many columns, a terminal gets the layout of a pipe.
const NARROWEST: usize = 20;
const WRITE_FAILED: &str = "cannot write to standard output";

pub struct Output {
    out: BufWriter<Stdout>,
    /// `None` unless the output is a terminal.
    width: Option<usize>,
    /// `None` shows timestamps as numbers.
    zone: Option<TimeZone>,
}

impl Output {
    pub fn new(epoch_timestamps: bool) -> Self {
        let zone = (!epoch_timestamps).then(TimeZone::system);
        Self { out: BufWriter::new(io::stdout()), width: None, zone }
    }

    /// Follows a window that has changed its size.
    pub fn measure_terminal(&mut self) {
        let size = rustix::termios::tcgetwinsize(self.out.get_ref()).ok();
        self.width = size.map(|size| size.ws_col.into()).filter(|&width| width >= NARROWEST);
    }

    pub fn line(&mut self, line: impl Display) -> Result<()> {
        writeln!(self.out, "{line}").context(WRITE_FAILED)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().context(WRITE_FAILED)
    }

    pub fn header(&mut self, left: &str, right: &str) -> Result<()> {
        let left_width = self.width.map_or(0, |width| width / 4);
        self.line(format_args!("{left:left_width$}  {right}"))
    }

    pub fn footer(&mut self, rows: impl Display) -> Result<()> {
        self.line(format_args!("{rows} row(s)"))
    }

    /// A cell as `get` shows it.
    pub fn cell(&mut self, cell: Cell) -> Result<()> {
        let (time, value) = (self.time(cell.timestamp), Escaped(cell.value));
        self.pair(column(cell), format_args!("timestamp={time}, value={value}"))
    }

    /// A cell as `scan` shows it.
    pub fn cell_of_row(&mut self, row: &[u8], cell: Cell) -> Result<()> {
        let (column, time, value) = (column(cell), self.time(cell.timestamp), Escaped(cell.value));
        self.pair(Escaped(row), format_args!("column={column}, timestamp={time}, value={value}"))
    }

    fn pair(&mut self, left: impl Display, right: impl Display) -> Result<()> {
        match self.width {
            None => self.line(format_args!(" {left} {right}")),
            Some(width) => {
                let (left, right) = (left.to_string(), right.to_string());
                side_by_side(&left, &right, width).try_for_each(|line| self.line(line))
            }
        }
    }

    fn time(&self, timestamp: Timestamp) -> Time {
        let instant = i64::try_from(timestamp).ok().map(jiff::Timestamp::from_millisecond);
        match (&self.zone, instant) {
            (Some(zone), Some(Ok(instant))) => Time::Local(zone.to_datetime(instant)),
            _ => Time::Number(timestamp),
        }
    }
}

fn column(cell: Cell) -> String {
    format!("{}:{}", Escaped(cell.family.as_bytes()), Escaped(cell.qualifier))
}

/// Wraps two escaped, and so ASCII, texts: the left in a quarter of the width, the right in the
/// rest.
fn side_by_side(mut left: &str, mut right: &str, width: usize) -> impl Iterator<Item = String> {
    let left_width = width / 4;
    let right_width = width - left_width - 2;
    std::iter::from_fn(move || {
        let (left_part, right_part);
        (left_part, left) = left.split_at(left_width.min(left.len()));
        (right_part, right) = right.split_at(right_width.min(right.len()));
        match (left_part, right_part) {
            ("", "") => None,
            (_, "") => Some(format!(" {left_part}")),
            _ => Some(format!(" {left_part:left_width$} {right_part}")),
        }
    })
}

enum Time {
    Local(jiff::civil::DateTime),
    /// Also for a timestamp past the year 9999.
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
    }
}
