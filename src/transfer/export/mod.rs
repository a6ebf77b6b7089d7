//! Writes a table as CSV or as JSON Lines.

mod csv;
mod jsonl;

use std::io::Write;

use anyhow::Result;

use crate::{Connection, Error, Get, Scan, Table, TableSchema};

/// A wide row is read in pieces of this many cells.
const PIECE_CELLS: usize = 10_000;

pub struct ExportOptions {
    pub table: String,
    pub format: Format,
    /// With `start` and `stop`, this limits the row keys. An empty one sets no limit.
    pub prefix: Vec<u8>,
    pub start: Vec<u8>,
    pub stop: Vec<u8>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// For spreadsheets: the newest value of each column
    Csv,
    /// Lossless: every version, with timestamps, TTLs and exact bytes
    Jsonl,
}

/// Writes the rows to `out`, and flushes it. What the output lacks or alters is told to `warnings`.
pub async fn export(
    connection: &Connection,
    options: &ExportOptions,
    out: &mut impl Write,
    warnings: &mut impl Write,
) -> Result<()> {
    let ExportOptions { table: name, format, prefix, start, stop } = options;
    let (admin, table) = (connection.admin(), connection.table(name));
    let scan = Scan::new().prefix(prefix).start(start).stop(stop).pieces(PIECE_CELLS);
    // A scan of an empty range asks the server nothing, and would hide a wrong name.
    let schema = admin.describe_table(name).await?.schema;
    if admin.whoami().await?.is_some() {
        warn_of_unreadable_families(&table, &schema, warnings).await?;
    }
    match format {
        Format::Csv => csv::write(&table, scan, out, warnings).await?,
        Format::Jsonl => jsonl::write(&table, &schema, scan, out).await?,
    }
    Ok(out.flush()?)
}

/// A scan skips the families that its user may not read, and does not say so.
async fn warn_of_unreadable_families(
    table: &Table,
    schema: &TableSchema,
    warnings: &mut impl Write,
) -> Result<()> {
    for family in &schema.families {
        let probe = Get::new([0u8]).family(&family.name);
        if let Err(Error::Denied(cause)) = table.exists(probe).await {
            writeln!(warnings, "WARNING: family '{}' is left out: {cause}", family.name)?;
        }
    }
    Ok(())
}
