//! `minke import`: loads a file into a table.

mod header;
mod input;
mod load;
mod records;
mod repeats;
mod rows;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::input::Input;
use self::rows::{Mapping, Rows};
use super::target::Target;
use crate::{Admin, Error, TableSchema};

#[derive(clap::Args)]
pub struct Import {
    /// The table to load
    table: String,
    /// CSV or TSV with a header, in UTF-8, gzipped or not; - is standard input
    file: PathBuf,
    /// The columns whose values, joined with '|', are the row key
    #[arg(long, value_name = "COL[,COL…]", value_delimiter = ',', required = true)]
    key: Vec<String>,
    /// The column family that takes the cells
    #[arg(long, value_name = "F")]
    family: String,
    /// Create the table if it does not exist
    #[arg(long)]
    create: bool,
    /// Store nothing for a field with this text, as for an empty one
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    #[command(flatten)]
    layout: header::Layout,
    #[command(flatten)]
    target: Target,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let key: Vec<_> = self.key.iter().map(|name| name.trim()).collect();
        ensure!(!key.contains(&""), "--key has an empty column name");
        let Input { name, text, progress } = Input::open(&self.file)?;
        let (header, records) = header::find(text, &key, &self.layout).context(name.clone())?;
        let mapping = Mapping { family: &self.family, null: self.null.as_deref() };
        let mut rows = Rows::new(header, records, mapping);

        self.target.with_database(|database| {
            let table = database.connection.table(&self.table);
            database.runtime.block_on(self.prepare_table(database.connection.admin()))?;
            let (summary, outcome) = database.runtime.block_on(load::load(&table, &mut rows));
            progress.finish_and_clear();

            let mut report =
                format!("Loaded {} row(s) and {} cell(s)", summary.rows, summary.cells);
            report += &format!(" into '{}'", self.table);
            report += if outcome.is_ok() { "." } else { " before stopping." };
            for note in rows.notes().iter().chain(&summary.notes) {
                report += &format!("\n{note}");
            }
            match outcome {
                Ok(()) => writeln!(std::io::stdout(), "{report}").context(report),
                Err(error) => Err(anyhow!("{name}: {error:#}\n{report}")),
            }
        })
    }

    async fn prepare_table(&self, admin: Admin) -> Result<()> {
        let Self { table, family, .. } = self;
        if self.create {
            match admin.create_table(TableSchema::new(table).family(family.as_str())).await {
                Err(Error::TableExists(_)) => {}
                created => return Ok(created?),
            }
        }
        let info = match admin.describe_table(table).await {
            Err(missing @ Error::TableNotFound(_)) => bail!("{missing}; --create makes it"),
            described => described?,
        };
        ensure!(info.enabled, Error::TableDisabled(table.clone()));
        let families: Vec<_> = info.schema.families.iter().map(|it| it.name.as_str()).collect();
        ensure!(
            families.contains(&family.as_str()),
            "table '{table}' has no column family '{family}'; it has: {}",
            families.join(", ")
        );
        Ok(())
    }
}
