//! `minke export`: writes a table to standard output.

mod csv;
mod jsonl;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use anyhow::Result;

use super::target::Target;
use crate::{Error, Get, Scan, Table, TableSchema};

/// Cells of a wide row that are handled at a time.
const PIECE_CELLS: usize = 10_000;

#[derive(clap::Args)]
pub struct Export {
    /// The table to read
    table: String,
    #[arg(long, value_enum)]
    format: Format,
    /// Only rows whose key begins with this
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    prefix: Option<OsString>,
    /// Only rows from this key on
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    start: Option<OsString>,
    /// Only rows before this key
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    stop: Option<OsString>,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For spreadsheets: the newest value of each column
    Csv,
    /// Lossless: every version, with timestamps, TTLs and exact bytes
    Jsonl,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let key = |key: Option<OsString>| key.unwrap_or_default().into_encoded_bytes();
        let scan = Scan::new().prefix(key(self.prefix)).start(key(self.start)).stop(key(self.stop));
        let scan = scan.pieces(PIECE_CELLS);

        self.target.with_database(|database| {
            let table = database.connection.table(&self.table);
            let mut out = BufWriter::with_capacity(256 << 10, io::stdout().lock());
            let written: Result<()> = database.runtime.block_on(async {
                // A scan of an empty range asks the server nothing, and would hide a wrong name.
                let schema = database.connection.admin().describe_table(&self.table).await?.schema;
                if database.connection.admin().whoami().await?.is_some() {
                    name_unreadable_families(&table, &schema).await?;
                }
                match self.format {
                    Format::Csv => csv::write(&table, scan, &mut out).await?,
                    Format::Jsonl => jsonl::write(&table, &schema, scan, &mut out).await?,
                }
                Ok(out.flush()?)
            });
            written.or_else(|error| match error.downcast_ref().map(io::Error::kind) {
                // The reader, such as `head`, has all that it wants.
                Some(io::ErrorKind::BrokenPipe) => Ok(()),
                Some(_) => Err(error.context("cannot write to standard output")),
                None => Err(error),
            })
        })
    }
}

/// A scan passes over the families that its user may not read, and does not say so.
async fn name_unreadable_families(table: &Table, schema: &TableSchema) -> Result<()> {
    for family in &schema.families {
        let probe = Get::new([0u8]).family(&family.name);
        if let Err(Error::Denied(cause)) = table.exists(probe).await {
            writeln!(io::stderr(), "WARNING: family '{}' is left out: {cause}", family.name)?;
        }
    }
    Ok(())
}
