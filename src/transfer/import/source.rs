//! Recognizes the format of an import's source, and opens the reader for it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use super::csv::{CsvOptions, RowsWithHeader, RowsWithoutHeader};
use super::families::RequiredFamilies;
use super::input::{self, Input, SeekableInput};
use super::jsonl::JsonLines;
use super::mapping::Mapping;
use super::messages::progress_bar;
use super::row_reader::RowReader;
use super::typed::{RecordReader, TypedRows, parquet, postgres};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Fields with any separator
    #[value(alias = "tsv")]
    Csv,
    /// What export writes
    Jsonl,
    /// A file, or a directory of parts
    Parquet,
}

pub struct SourceOptions {
    /// A file, a directory of Parquet files, `-` for standard input, or a PostgreSQL URL.
    pub path: PathBuf,
    /// The query to run in PostgreSQL.
    pub query: Option<String>,
    /// `None` goes by the file's name and first bytes.
    pub format: Option<Format>,
    /// Every format but JSON Lines needs one.
    pub mapping: Option<Mapping>,
    /// The text of a field that has no value.
    pub null: Option<String>,
    pub csv: CsvOptions,
}

impl SourceOptions {
    fn detect_format(&self) -> Format {
        if parquet::is_parquet(&self.path) {
            return Format::Parquet;
        }
        let name = self.path.to_string_lossy().to_lowercase();
        let name = name.trim_end_matches(".gz");
        if name.ends_with(".jsonl") || name.ends_with(".ndjson") {
            Format::Jsonl
        } else {
            Format::Csv
        }
    }

    /// The mapping for Parquet or a query, which take no options for CSV.
    fn typed_mapping(&self) -> Result<&Mapping> {
        ensure!(
            self.csv.is_default(),
            "--separator, --no-quotes and --header-line are only for files of text"
        );
        self.mapping.as_ref().context("give --key and --family, or --columns")
    }
}

/// No message may quote such an argument, since a URL can hold a password.
pub fn is_url(argument: &str) -> bool {
    argument.contains("://")
}

/// A file or a query, ready to give its first row.
pub struct Source<'a> {
    /// What messages call the source.
    pub name: String,
    pub(super) rows: Box<dyn RowReader + 'a>,
    pub(super) families: RequiredFamilies,
    /// Advances as the rows are read.
    pub(super) progress: ProgressBar,
}

impl<'a> Source<'a> {
    pub fn open(options: &'a SourceOptions) -> Result<Self> {
        let path = options.path.to_string_lossy();
        if options.query.is_some() || is_url(&path) {
            return Self::postgres(&path, options);
        }
        match options.format.unwrap_or_else(|| options.detect_format()) {
            Format::Csv => Self::csv(options),
            Format::Jsonl => Self::json_lines(options),
            Format::Parquet => Self::parquet(options),
        }
    }

    fn csv(options: &'a SourceOptions) -> Result<Self> {
        let Some(mapping) = &options.mapping else {
            bail!(
                "give --key and --family for a file with a header, --columns for one without, or \
                 --format jsonl"
            );
        };
        if let Mapping::ByName { key, .. } = mapping {
            ensure!(
                key.iter().all(|name| !name.trim().is_empty()),
                "--key has an empty column name"
            );
        }
        let Input { name, text, progress } = Input::open(&options.path)?;
        let (csv, null) = (&options.csv, options.null.as_deref());
        let rows: Box<dyn RowReader> = match mapping {
            Mapping::ByName { key, family } => {
                Box::new(RowsWithHeader::new(text, key, family, csv, null).context(name.clone())?)
            }
            Mapping::ByPosition(list) => {
                Box::new(RowsWithoutHeader::new(text, list, csv, null).context(name.clone())?)
            }
        };
        Ok(Self { name, rows, families: mapping.families(), progress })
    }

    /// The file is read twice, since its last line may name a new family.
    fn json_lines(options: &SourceOptions) -> Result<Self> {
        ensure!(
            options.mapping.is_none() && options.null.is_none() && options.csv.is_default(),
            "JSON Lines names its own keys and columns, so it takes no options for CSV"
        );
        let file = SeekableInput::open(&options.path)?;
        let Input { name, text, progress } = file.read_from_start()?;
        let families = RequiredFamilies::read_from(JsonLines::new(text)).context(name)?;
        progress.finish_and_clear();
        let Input { name, text, progress } = file.read_from_start()?;
        Ok(Self { name, rows: Box::new(JsonLines::new(text)), families, progress })
    }

    fn parquet(options: &'a SourceOptions) -> Result<Self> {
        let mapping = options.typed_mapping()?;
        let records = parquet::Dataset::open(&options.path)?;
        Self::typed(input::name_of(&options.path), records, mapping, options.null.as_deref())
    }

    fn postgres(url: &str, options: &'a SourceOptions) -> Result<Self> {
        let settings = postgres::Settings::read(url)?;
        ensure!(options.format.is_none(), "a query has no --format");
        let query = options.query.as_deref().context("give --query to import from PostgreSQL")?;
        let mapping = options.typed_mapping()?;
        let records = postgres::Query::start(&settings, query).context("PostgreSQL")?;
        Self::typed("PostgreSQL".into(), records, mapping, options.null.as_deref())
    }

    fn typed(
        name: String,
        records: impl RecordReader + 'a,
        mapping: &Mapping,
        null: Option<&'a str>,
    ) -> Result<Self> {
        let progress = match records.count() {
            count @ Some(_) => progress_bar(count, "{wide_bar} {pos}/{len} rows, {eta} left"),
            None => progress_bar(None, "{spinner} {pos} rows"),
        };
        let rows =
            TypedRows::new(records, mapping, null, progress.clone()).context(name.clone())?;
        Ok(Self { name, rows: Box::new(rows), families: mapping.families(), progress })
    }
}
