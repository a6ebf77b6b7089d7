//! `minke import`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;

use super::target::Target;
use crate::transfer::import::{
    self, BulkOptions, ColumnList, CsvOptions, Format, LoadOptions, Mapping, Source, SourceOptions,
    Summary,
};

const MIN_SORT_MEMORY: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Import {
    /// The table to load
    table: String,
    /// CSV, TSV or JSON Lines, in UTF-8, gzipped or not; Parquet, or a directory of it; - for
    /// standard input; or with --query a postgresql:// URL, for which the PG* variables stand in
    #[arg(required = false, required_unless_present = "query")]
    #[arg(default_value_if("query", clap::builder::ArgPredicate::IsPresent, "postgresql://"))]
    file: PathBuf,
    /// Load the rows that this query gives in PostgreSQL
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    query: Option<String>,
    /// The columns of the header whose values, joined with '|', are the row key
    #[arg(long, value_name = "COL[,COL…]", value_delimiter = ',', requires = "family")]
    key: Vec<String>,
    /// The column family that takes the cells of a file with a header
    #[arg(long, value_name = "F", requires = "key")]
    family: Option<String>,
    /// For a file without a header, as in ImportTsv: HBASE_ROW_KEY,f:a,f:b, and perhaps HBASE_TS_KEY
    #[arg(long, value_name = "LIST", value_parser = ColumnList::parse, conflicts_with_all = ["key", "family"])]
    columns: Option<ColumnList>,
    /// What the file holds [default: parquet if it is that, jsonl if it is named *.jsonl or
    /// *.ndjson, or else csv]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Create the table if it does not exist
    #[arg(long)]
    create: bool,
    /// Store nothing for a field with this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    #[command(flatten)]
    csv: CsvArgs,
    #[command(flatten)]
    bulk: BulkArgs,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct CsvArgs {
    /// One ASCII character, or 'tab' [default: the comma, tab, ';' or '|' of the first line]
    #[arg(long, value_name = "CHAR", value_parser = parse_separator)]
    separator: Option<u8>,
    /// Take quotes as plain text
    #[arg(long)]
    no_quotes: bool,
    /// The line that names the columns [default: the first that has the key columns]. With
    /// --columns, the last line to skip
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,
}

fn parse_separator(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => bail!("give 'tab' or one ASCII character other than a quote or a line break"),
    }
}

#[derive(clap::Args)]
struct BulkArgs {
    /// Sort the rows and attach them as store files, without the log. After an interruption,
    /// running it again loads only what is missing
    #[arg(long)]
    bulk: bool,
    /// The memory in which --bulk sorts. What does not fit goes to TMPDIR
    #[arg(long, value_name = "SIZE", default_value = "256MiB", requires = "bulk")]
    #[arg(value_parser = parse_memory)]
    sort_memory: usize,
    /// Makes --bulk resume only an unfinished load that had this name
    #[arg(long, value_name = "NAME", requires = "bulk")]
    load_name: Option<String>,
}

fn parse_memory(text: &str) -> Result<usize> {
    let bytes = text.parse::<ByteSize>().map_err(|_| anyhow!("give a size such as 1GiB"))?.as_u64();
    ensure!(bytes >= MIN_SORT_MEMORY, "give at least 64KiB");
    Ok(bytes.try_into()?)
}

impl Import {
    pub fn run(self) -> Result<()> {
        let Self {
            table,
            file,
            query,
            key,
            family,
            columns,
            format,
            create,
            null,
            csv,
            bulk,
            target,
        } = self;
        ensure!(!import::is_url(&table), "give the table to load, and then the URL");
        let by_name = family.map(|family| Mapping::ByName { key, family });
        let mapping = columns.map(Mapping::ByPosition).or(by_name);
        let CsvArgs { separator, no_quotes, header_line } = csv;
        let csv = CsvOptions { separator, no_quotes, header_line };
        let source_options = SourceOptions { path: file, query, format, mapping, null, csv };
        let BulkArgs { bulk, sort_memory, load_name } = bulk;
        let bulk = bulk.then_some(BulkOptions { sort_memory, load_name });
        let options = LoadOptions { table, create, bulk };

        let mut source = Source::open(&source_options)?;
        target.with_database(|database| {
            let summary =
                import::load(&mut source, &options, &database.connection, &database.runtime)?;
            print_summary(summary, &source.name, &options.table)
        })
    }
}

/// The summary of an import that has failed becomes part of its error.
fn print_summary(summary: Summary, source: &str, table: &str) -> Result<()> {
    let Summary { rows, cells, notes, error } = summary;
    let mut report = format!("Loaded {rows} row(s) and {cells} cell(s) into '{table}'");
    report += if error.is_none() { "." } else { " before stopping." };
    for note in notes {
        report += &format!("\n{note}");
    }
    match error {
        None => writeln!(std::io::stdout(), "{report}").context(report),
        Some(error) => Err(anyhow!("{source}: {error:#}\n{report}")),
    }
}
