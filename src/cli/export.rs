//! `minke export`.

use std::ffi::OsString;
use std::io::{self, BufWriter};

use anyhow::Result;

use super::target::Target;
use crate::transfer::export::{ExportOptions, Format, export};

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

impl Export {
    pub fn run(self) -> Result<()> {
        let [prefix, start, stop] = [self.prefix, self.start, self.stop]
            .map(|key| key.unwrap_or_default().into_encoded_bytes());
        let options = ExportOptions { table: self.table, format: self.format, prefix, start, stop };
        self.target.with_database(|database| {
            let mut out = BufWriter::with_capacity(256 << 10, io::stdout().lock());
            let warnings = &mut io::stderr();
            let exported = database.runtime.block_on(export(
                &database.connection,
                &options,
                &mut out,
                warnings,
            ));
            exported.or_else(|error| match error.downcast_ref().map(io::Error::kind) {
                // The reader, such as `head`, has all that it wants.
                Some(io::ErrorKind::BrokenPipe) => Ok(()),
                Some(_) => Err(error.context("cannot write to standard output")),
                None => Err(error),
            })
        })
    }
}
