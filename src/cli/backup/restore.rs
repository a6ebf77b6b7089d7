//! `minke restore`, of a whole database or of one table.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::storage::Storage;
use super::{print_line, progress, summary, with_source};
use crate::backup::{Archive, TableToRestore, roots};
use crate::cli::credentials::Credentials;
use crate::cli::target::Target;
use crate::shell::local_time;
use crate::storage::disk::Disk;
use crate::{Config, Error};

const ADVICE: &str = "try an older backup, or restore the whole database with --with-damage";

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("to").required(true).multiple(true)))]
pub struct Restore {
    /// Where the backups are
    source: String,
    /// Which of them, as `minke backup --list` numbers them [default: the newest]
    #[arg(long, value_name = "N")]
    backup: Option<u64>,
    /// Restore to this empty directory, for a standalone server. With --table, to the database there
    #[arg(long, value_name = "DIR", group = "to")]
    data: Option<PathBuf>,
    /// Restore to the data directory, or the cluster's root, that these settings of a server name
    #[arg(long, value_name = "FILE", group = "to", conflicts_with_all = ["data", "TableOptions"])]
    config: Option<PathBuf>,
    /// Restore damaged files as they are, and go on without missing ones, for `minke repair` to set
    /// aside
    #[arg(long, conflicts_with = "TableOptions")]
    with_damage: bool,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    one_table: TableOptions,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Restoring one table")]
#[group(requires = "table")]
struct TableOptions {
    /// Restore only this table, with its indexes, into a running database
    #[arg(long, value_name = "TABLE", group = "to")]
    table: Option<String>,
    /// Give it this name
    #[arg(long = "as", value_name = "NAME")]
    new_name: Option<String>,
    /// If a table has that name, delete it at the moment that the restored one is whole
    #[arg(long)]
    replace: bool,
    /// The server, or several nodes of a cluster with commas between them [default: 127.0.0.1:7440]
    #[arg(long, value_name = "ADDR[,ADDR...]", conflicts_with = "data")]
    connect: Option<String>,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let archive = self.storage.open_existing(&self.source)?;
        let backup = archive.choose(self.backup)?;
        let TableOptions { table: Some(table), new_name, replace, connect } = self.one_table else {
            let config =
                self.config.as_deref().map(|it| crate::cli::load_config(Some(it))).transpose()?;
            let mut config = config.unwrap_or_default();
            config.data = self.data.unwrap_or(config.data);
            return restore_database(&archive, backup, &config, self.with_damage);
        };
        let new_name = new_name.as_ref().unwrap_or(&table);
        let choice = TableToRestore { backup, table: &table, new_name, replace };
        restore_table(&archive, &choice, &Target::new(connect, self.data, self.credentials))
    }
}

fn restore_database(archive: &Archive, backup: u64, to: &Config, with_damage: bool) -> Result<()> {
    to.validate()?;
    let root = roots::open_root(to)?;
    let on_damage = |error| {
        if !with_damage {
            return Err(Error::Invalid(format!("{error}\n{ADVICE}")));
        }
        eprintln!("WARNING: {error}");
        Ok(())
    };
    let record = archive.restore(backup, &root, &progress(), &on_damage)?;
    print_line(format_args!(
        "Restored backup {backup} to {}: {}",
        root.describe(""),
        summary(&record)?
    ))
}

fn restore_table(archive: &Archive, choice: &TableToRestore, target: &Target) -> Result<()> {
    target.check_exists()?;
    with_source(target, |database| {
        let record = match archive.restore_table(choice, database, &progress()) {
            Err(error @ Error::TableExists(_)) => {
                bail!("{error}; give another name with --as, or add --replace to delete that table")
            }
            Err(error @ Error::Damaged { .. }) => bail!("{error}\n{ADVICE}"),
            record => record?,
        };
        let name = crate::model::namespace::canonical(choice.new_name);
        let (backup, began_at) = (choice.backup, local_time(record.began_at));
        print_line(format_args!("Restored table '{name}' from backup {backup}, of {began_at}"))
    })
}
