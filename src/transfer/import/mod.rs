//! Loads CSV, JSON Lines, Parquet or the result of a PostgreSQL query into a table.
//!
//! An import has two steps. [`Source::open`] recognizes the format and reads enough to know which
//! families the rows need. It uses no database, so a wrong file or option creates nothing. [`load`]
//! then checks or creates the table and writes the rows, as ordinary puts or as a bulk load.

mod bulk;
mod column_list;
mod csv;
mod families;
mod input;
mod jsonl;
mod mapping;
mod messages;
mod puts;
mod repeats;
mod row_reader;
mod sort;
mod source;
mod timestamp;
mod typed;

use anyhow::Result;
use tokio::runtime::Runtime;

pub use self::bulk::BulkOptions;
pub use self::column_list::ColumnList;
pub use self::csv::CsvOptions;
pub use self::mapping::Mapping;
pub use self::source::{Format, Source, SourceOptions, is_url};
use crate::Connection;

pub struct LoadOptions {
    pub table: String,
    /// Whether to create the table if it does not exist.
    pub create: bool,
    /// `None` writes ordinary puts.
    pub bulk: Option<BulkOptions>,
}

/// What an import has stored, whether or not it finished.
#[derive(Default)]
pub struct Summary {
    /// The rows and cells that the server has acknowledged.
    pub rows: u64,
    pub cells: u64,
    /// Remarks and warnings for the user, one to a line.
    pub notes: Vec<String>,
    /// The error at which the import stopped.
    pub error: Option<anyhow::Error>,
}

/// Loads the rows of `source`. It fails only if the table does not suit them: any later error is in
/// the summary, beside what had been stored by then.
pub fn load(
    source: &mut Source,
    options: &LoadOptions,
    connection: &Connection,
    runtime: &Runtime,
) -> Result<Summary> {
    let Source { rows, families, progress, .. } = source;
    let prepared = families.prepare_table(connection.admin(), &options.table, options.create);
    let warnings = runtime.block_on(prepared)?;
    let table = connection.table(&options.table);
    let mut summary = match &options.bulk {
        Some(bulk) => bulk::load(bulk, runtime, &table, families.names(), &mut **rows, progress)
            .unwrap_or_else(|error| Summary { error: Some(error), ..Summary::default() }),
        None => runtime.block_on(puts::load(&table, &mut **rows)),
    };
    progress.finish_and_clear();
    summary.notes = [rows.notes(), warnings, summary.notes].concat();
    Ok(summary)
}
