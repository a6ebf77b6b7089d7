//! Sources that name and type their own columns. Each gives its values as text or bytes, and one
//! mapping makes rows of those.

mod mapping;
mod parquet;
mod postgres;

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::mapping::{Mapping, Rows};
use self::parquet::Parquet;
use self::postgres::{Query, Settings};
use super::{Format, Import};

/// The value of each column in one record. `None` is NULL.
type Record = Vec<Option<Vec<u8>>>;

trait Records {
    fn columns(&self) -> &[String];

    /// How many there are, if that is known.
    fn count(&self) -> Option<u64>;

    /// `None` only if every record has been given.
    fn next_record(&mut self) -> Result<Option<Record>>;
}

impl Import {
    /// Runs the import, unless its source is a file of text.
    pub(super) fn typed(&self) -> Option<Result<()>> {
        let source = self.file.to_string_lossy();
        if self.query.is_some() || is_url(&source) || is_url(&self.table) {
            return Some(self.query_of(&source));
        }
        let is_parquet =
            self.format.map_or_else(|| self.seems_parquet(), |it| it == Format::Parquet);
        is_parquet.then(|| {
            let (mapping, name) = (self.mapping()?, super::input::name_of(&self.file));
            self.load_records(Parquet::open(&self.file)?, &mapping, &name)
        })
    }

    fn seems_parquet(&self) -> bool {
        // Text can begin with "PAR1" too, but then the next byte is not the first of a page.
        let begins_so = || {
            let mut start = [0; 5];
            let read = File::open(&self.file).and_then(|mut file| file.read_exact(&mut start));
            read.is_ok() && start == *b"PAR1\x15"
        };
        self.file.is_dir()
            || self.file.extension().is_some_and(|it| it.eq_ignore_ascii_case("parquet"))
            || (self.file.is_file() && begins_so())
    }

    /// No message may quote the URL, which can hold a password.
    fn query_of(&self, url: &str) -> Result<()> {
        ensure!(!is_url(&self.table), "give the table to load, and then the URL");
        let settings = Settings::read(url)?;
        ensure!(self.format.is_none(), "a query has no --format");
        let query = self.query.as_deref().context("give --query to import from PostgreSQL")?;
        let mapping = self.mapping()?;
        self.load_records(
            Query::start(&settings, query).context("PostgreSQL")?,
            &mapping,
            "PostgreSQL",
        )
    }

    fn mapping(&self) -> Result<Mapping<'_>> {
        ensure!(
            self.layout.is_default(),
            "--separator, --no-quotes and --header-line are only for files of text"
        );
        match (&self.columns, &self.family) {
            (Some(spec), _) => Ok(Mapping::ByPlace(spec)),
            (None, Some(family)) => Ok(Mapping::ByName { key: &self.key, family }),
            (None, None) => bail!("give --key and --family, or --columns"),
        }
    }

    fn load_records(&self, records: impl Records, mapping: &Mapping, name: &str) -> Result<()> {
        let (bar, template) = match records.count() {
            Some(count) => (ProgressBar::new(count), "{wide_bar} {pos}/{len} rows, {eta} left"),
            None => (ProgressBar::no_length(), "{spinner} {pos} rows"),
        };
        let style = ProgressStyle::with_template(template)?;
        let progress = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        let rows = Rows::new(records, mapping, self.null.as_deref(), progress.clone());
        self.load(rows.with_context(|| name.to_owned())?, mapping.needs(), name, progress)
    }
}

fn is_url(text: &str) -> bool {
    text.contains("://")
}

/// Undoes `%NN`, as URLs and the names of partitions have it.
fn percent_decoded(text: &str) -> String {
    // The decoder is for forms, in which these three mean more.
    let plain = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    form_urlencoded::parse(plain.as_bytes()).map(|(decoded, _)| decoded).collect()
}

fn push_json_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a string can be written to memory");
}
