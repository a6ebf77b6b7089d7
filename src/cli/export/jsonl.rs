//! JSON Lines: an object per row, which loses nothing.

use std::io::{self, Write};

use anyhow::Result;

use crate::cli::json::JsonBytes;
use crate::{Cell, Scan, Table};

/// A row's line is written piece by piece, so no row is ever held whole.
pub async fn write(table: &Table, scan: Scan, out: &mut impl Write) -> Result<()> {
    let mut pieces = table.scan(scan.all_versions());
    let (mut in_row, mut before_cell) = (false, "");
    while let Some(piece) = pieces.next_row().await? {
        if !in_row {
            out.write_all(br#"{"row":"#)?;
            write_bytes(piece.key(), out)?;
            out.write_all(br#","cells":["#)?;
            before_cell = "";
        }
        for cell in piece.cells() {
            out.write_all(std::mem::replace(&mut before_cell, ",").as_bytes())?;
            write_cell(cell, out)?;
        }
        in_row = piece.is_partial();
        if !in_row {
            out.write_all(b"]}\n")?;
        }
    }
    Ok(())
}

fn write_cell(cell: Cell, out: &mut impl Write) -> io::Result<()> {
    out.write_all(br#"{"family":"#)?;
    serde_json::to_writer(&mut *out, cell.family)?;
    out.write_all(br#","qualifier":"#)?;
    write_bytes(cell.qualifier, out)?;
    out.write_all(br#","timestamp":"#)?;
    serde_json::to_writer(&mut *out, &cell.timestamp)?;
    out.write_all(br#","value":"#)?;
    write_bytes(cell.value, out)?;
    out.write_all(b"}")
}

fn write_bytes(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    Ok(serde_json::to_writer(out, &JsonBytes(bytes))?)
}
