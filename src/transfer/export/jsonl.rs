//! JSON Lines: an object per row, which loses nothing.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;

use crate::limits::MAX_TIMESTAMP;
use crate::transfer::json::{JsonBytes, Retention};
use crate::{Cell, Scan, Table, TableSchema};

/// A row's line is written piece by piece, so no row is ever held whole.
pub async fn write(
    table: &Table,
    schema: &TableSchema,
    scan: Scan,
    out: &mut impl Write,
) -> Result<()> {
    let mut families = Some(expiring_families(schema)).filter(|it| !it.is_empty());
    let mut pieces = table.scan(scan.all_versions());
    let (mut in_row, mut before_cell) = (false, "");
    while let Some(piece) = pieces.next_row().await? {
        if !in_row {
            out.write_all(br#"{"row":"#)?;
            write_bytes(piece.key(), out)?;
            if let Some(families) = families.take() {
                out.write_all(br#","families":"#)?;
                serde_json::to_writer(&mut *out, &families).map_err(io::Error::from)?;
            }
            out.write_all(br#","cells":["#)?;
            before_cell = "";
        }
        for (cell, ttl) in piece.cells_with_ttl() {
            out.write_all(std::mem::replace(&mut before_cell, ",").as_bytes())?;
            write_cell(cell, ttl, out)?;
        }
        in_row = piece.is_partial();
        if !in_row {
            out.write_all(b"]}\n")?;
        }
    }
    Ok(())
}

/// The settings of the families that have a TTL. They go in the first row and not in a line of
/// their own, so that every line is a row.
fn expiring_families(schema: &TableSchema) -> BTreeMap<&str, Retention> {
    let families = schema.families.iter().filter_map(|family| {
        let (versions, min_versions) = (family.max_versions(), family.min_versions);
        let retention = Retention { versions, min_versions, ttl_seconds: family.ttl_seconds? };
        Some((family.name.as_str(), retention))
    });
    families.collect()
}

fn write_cell(cell: Cell, ttl: Option<Duration>, out: &mut impl Write) -> io::Result<()> {
    out.write_all(br#"{"family":"#)?;
    serde_json::to_writer(&mut *out, cell.family)?;
    out.write_all(br#","qualifier":"#)?;
    write_bytes(cell.qualifier, out)?;
    out.write_all(br#","timestamp":"#)?;
    serde_json::to_writer(&mut *out, &cell.timestamp)?;
    if let Some(ttl) = ttl {
        // Import takes no more than this, which is 292 million years.
        write!(out, r#","ttl_ms":{}"#, ttl.as_millis().min(MAX_TIMESTAMP.into()))?;
    }
    out.write_all(br#","value":"#)?;
    write_bytes(cell.value, out)?;
    out.write_all(b"}")
}

fn write_bytes(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    Ok(serde_json::to_writer(out, &JsonBytes(bytes))?)
}
