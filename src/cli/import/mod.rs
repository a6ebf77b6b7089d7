//! `minke import`: loads a file into a table.

mod bulk;
mod header;
mod headless;
mod input;
mod jsonl;
mod load;
mod needs;
mod records;
mod repeats;
mod rows;
mod spec;
mod tally;
mod timestamp;
mod typed;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;

use self::bulk::Bulk;
use self::headless::Headless;
use self::input::{Input, Rereadable};
use self::jsonl::JsonLines;
use self::load::Source;
use self::needs::Needs;
use self::rows::{Mapping, Rows};
use self::spec::Spec;
use super::target::Target;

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
    #[arg(long, value_name = "LIST", value_parser = Spec::parse, conflicts_with_all = ["key", "family"])]
    columns: Option<Spec>,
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
    layout: header::Layout,
    #[command(flatten)]
    bulk: Bulk,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Fields with any separator
    #[value(alias = "tsv")]
    Csv,
    /// What export writes
    Jsonl,
    /// A file, or a directory of parts
    Parquet,
}

impl Import {
    pub fn run(self) -> Result<()> {
        if let Some(outcome) = self.typed() {
            return outcome;
        }
        let name = self.file.to_string_lossy().to_lowercase();
        let name = name.trim_end_matches(".gz");
        let named_jsonl = name.ends_with(".jsonl") || name.ends_with(".ndjson");
        if self.format.map_or(named_jsonl, |format| format == Format::Jsonl) {
            return self.json_lines();
        }
        match (&self.columns, &self.family) {
            (Some(spec), _) => self.without_header(spec),
            (None, Some(family)) => self.with_header(family),
            (None, None) => bail!(
                "give --key and --family for a file with a header, --columns for one without, or \
                 --format jsonl"
            ),
        }
    }

    fn with_header(&self, family: &str) -> Result<()> {
        let key: Vec<_> = self.key.iter().map(|name| name.trim()).collect();
        ensure!(!key.contains(&""), "--key has an empty column name");
        let Input { name, text, progress } = Input::open(&self.file)?;
        let (header, records) = header::find(text, &key, &self.layout).context(name.clone())?;
        let rows = Rows::new(header, records, Mapping { family, null: self.null.as_deref() });
        self.load(rows, Needs::families([family]), &name, progress)
    }

    fn without_header(&self, spec: &Spec) -> Result<()> {
        let Input { name, text, progress } = Input::open(&self.file)?;
        let rows = Headless::new(text, spec, &self.layout, self.null.as_deref());
        let needs = Needs::families(spec.columns.iter().map(|column| column.family.as_str()));
        self.load(rows.context(name.clone())?, needs, &name, progress)
    }

    /// The file is read twice, since its last line may name a new family.
    fn json_lines(&self) -> Result<()> {
        ensure!(
            self.family.is_none()
                && self.columns.is_none()
                && self.null.is_none()
                && self.layout.is_default(),
            "JSON Lines names its own keys and columns, so it takes no options for CSV"
        );
        let file = Rereadable::open(&self.file)?;
        let Input { name, text, progress } = file.input()?;
        let needs = Needs::survey(JsonLines::new(text)).context(name)?;
        progress.finish_and_clear();
        let Input { name, text, progress } = file.input()?;
        self.load(JsonLines::new(text), needs, &name, progress)
    }

    fn load(
        &self,
        mut rows: impl Source,
        needs: Needs,
        name: &str,
        progress: ProgressBar,
    ) -> Result<()> {
        self.target.with_database(|database| {
            let (table, admin) =
                (database.connection.table(&self.table), database.connection.admin());
            let warnings =
                database.runtime.block_on(needs.prepare(admin, &self.table, self.create))?;
            let (summary, outcome) = match self.bulk.bulk {
                true => {
                    self.bulk.load(&database.runtime, &table, needs.names(), &mut rows, &progress)
                }
                false => database.runtime.block_on(load::load(&table, &mut rows)),
            };
            progress.finish_and_clear();

            let mut report =
                format!("Loaded {} row(s) and {} cell(s)", summary.rows, summary.cells);
            report += &format!(" into '{}'", self.table);
            report += if outcome.is_ok() { "." } else { " before stopping." };
            for note in rows.notes().iter().chain(&warnings).chain(&summary.notes) {
                report += &format!("\n{note}");
            }
            match outcome {
                Ok(()) => writeln!(std::io::stdout(), "{report}").context(report),
                Err(error) => Err(anyhow!("{name}: {error:#}\n{report}")),
            }
        })
    }
}
