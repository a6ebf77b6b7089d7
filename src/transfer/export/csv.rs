//! CSV that is safe to open in a spreadsheet. One scan finds the columns, and a second writes
//! the rows.

use std::borrow::Cow;
use std::io::{self, Write};

use anyhow::{Result, anyhow, ensure};

use crate::{Cell, Escaped, Scan, Table};

/// A spreadsheet has 16,384 columns, and the row key takes one of them.
const MAX_COLUMNS: usize = 16_383;

pub async fn write(
    table: &Table,
    scan: Scan,
    out: &mut impl Write,
    warnings: &mut impl Write,
) -> Result<()> {
    let columns = Columns::find(table, scan.clone()).await?;
    let mut fields = FieldWriter::default();
    write_rows(table, scan, &columns, &mut fields, out).await?;
    let FieldWriter { formulas, binaries } = fields;
    let changes = [
        (formulas, "would run as formulas, and were given a leading '"),
        (binaries, "are not text, and were written with \\xNN escapes"),
    ];
    for (count, change) in changes.into_iter().filter(|&(count, _)| count > 0) {
        writeln!(warnings, "{count} field(s) {change}; --format jsonl changes nothing.")?;
    }
    Ok(())
}

/// The family and qualifier of each column, sorted as the cells of a row are.
#[derive(Default)]
struct Columns(Vec<(String, Vec<u8>)>);

impl Columns {
    async fn find(table: &Table, scan: Scan) -> Result<Self> {
        let mut columns = Self::default();
        let mut pieces = table.scan(scan);
        while let Some(piece) = pieces.next_row().await? {
            let mut next = 0;
            for cell in piece.cells() {
                next = 1 + columns.position(cell, next).unwrap_or_else(|index| {
                    columns.0.insert(index, (cell.family.into(), cell.qualifier.into()));
                    index
                });
                ensure!(
                    columns.0.len() <= MAX_COLUMNS,
                    "table '{}' has more than {MAX_COLUMNS} columns, too many for CSV; use \
                     --format jsonl",
                    table.name()
                );
            }
        }
        Ok(columns)
    }

    /// The index of the cell's column, or else where it belongs. `likely` is tried first.
    fn position(&self, cell: Cell, likely: usize) -> Result<usize, usize> {
        let compare = |(family, qualifier): &(String, Vec<u8>)| {
            (family.as_str(), qualifier.as_slice()).cmp(&(cell.family, cell.qualifier))
        };
        match self.0.get(likely) {
            Some(column) if compare(column).is_eq() => Ok(likely),
            _ => self.0.binary_search_by(compare),
        }
    }
}

async fn write_rows(
    table: &Table,
    scan: Scan,
    columns: &Columns,
    fields: &mut FieldWriter,
    out: &mut impl Write,
) -> Result<()> {
    out.write_all(b"row")?;
    for (family, qualifier) in &columns.0 {
        out.write_all(b",")?;
        fields.write(&[family.as_bytes(), b":", qualifier].concat(), out)?;
    }
    out.write_all(b"\n")?;

    let commas = vec![b','; columns.0.len()];
    let mut pieces = table.scan(scan);
    let (mut in_row, mut columns_done) = (false, 0);
    while let Some(piece) = pieces.next_row().await? {
        if !in_row {
            fields.write(piece.key(), out)?;
            columns_done = 0;
        }
        for cell in piece.cells() {
            let index = columns.position(cell, columns_done).map_err(|_| {
                anyhow!(
                    "column {}:{} appeared in row '{}' after the header was written, so the \
                     output is incomplete; export again, or use --format jsonl",
                    cell.family,
                    Escaped(cell.qualifier),
                    Escaped(piece.key())
                )
            })?;
            out.write_all(&commas[columns_done..=index])?;
            fields.write(cell.value, out)?;
            columns_done = index + 1;
        }
        in_row = piece.is_partial();
        if !in_row {
            out.write_all(&commas[columns_done..])?;
            out.write_all(b"\n")?;
        }
    }
    Ok(())
}

/// Writes fields, and counts those that it had to change to make them safe.
#[derive(Default)]
struct FieldWriter {
    formulas: u64,
    binaries: u64,
}

impl FieldWriter {
    fn write(&mut self, bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
        let is_binary = |c: char| c.is_control() && !matches!(c, '\t' | '\r' | '\n');
        let mut text = match str::from_utf8(bytes) {
            Ok(text) if !text.contains(is_binary) => Cow::Borrowed(text),
            _ => {
                self.binaries += 1;
                Escaped(bytes).to_string().into()
            }
        };
        if is_formula(&text) {
            self.formulas += 1;
            text.to_mut().insert(0, '\'');
        }
        // Spreadsheets may split at semicolons and tabs too, which would start a new cell.
        // Quotes tell an empty cell from a missing one.
        if text.is_empty() || text.contains([',', '"', '\r', '\n', ';', '\t']) {
            write!(out, "\"{}\"", text.replace('"', "\"\""))
        } else {
            out.write_all(text.as_bytes())
        }
    }
}

fn is_formula(text: &str) -> bool {
    // The parser also takes "-inf" and "-nan", which to a spreadsheet are names.
    let is_number = || text.ends_with(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok();
    let signs = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(signs) && !is_number()
}
