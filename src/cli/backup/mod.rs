//! `minke backup` and `minke restore`.

mod damage;
mod place;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
pub use damage::{Repair, Verify};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use place::Storage;

use super::local_time;
use super::target::Target;
use crate::backup::{Archive, Record, Source, Taken};
use crate::storage::disk::{Disk, Remote};
use crate::{Config, Error};

#[derive(clap::Args)]
pub struct Backup {
    /// A directory, s3://BUCKET/PATH or hdfs://HOST/PATH, which keeps one database's backups
    destination: String,
    /// Afterwards, delete all but this many of the newest backups there
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// Take no backup, and list those that are there
    #[arg(long, conflicts_with = "keep")]
    list: bool,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("to").required(true)))]
pub struct Restore {
    /// Where the backups are
    source: String,
    /// Which of them, as `minke backup --list` numbers them [default: the newest]
    #[arg(long, value_name = "N")]
    backup: Option<u64>,
    /// Restore to this directory, for a standalone server
    #[arg(long, value_name = "DIR", group = "to")]
    data: Option<PathBuf>,
    /// Restore to the data directory, or the cluster's root, that these settings of a server name
    #[arg(long, value_name = "FILE", group = "to")]
    config: Option<PathBuf>,
    /// Restore damaged files as they are, and go on without missing ones, for `minke repair` to set
    /// aside
    #[arg(long)]
    with_damage: bool,
    #[command(flatten)]
    storage: Storage,
}

fn say(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

fn with_source(target: &Target, work: impl FnOnce(&Source) -> Result<()>) -> Result<()> {
    target.with_database(|database| {
        work(&Source {
            admin: database.connection.admin(),
            runtime: database.runtime.handle().clone(),
            description: database.description.clone(),
        })
    })
}

/// It shows only on a terminal.
fn progress() -> impl Fn(u64, u64) + Sync {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let bar = bar.with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

fn summary(record: &Record) -> Result<String> {
    let catalog = &record.catalog;
    Ok(format!(
        "{}, {} table(s), {} snapshot(s), {}, from {}",
        local_time(record.began_at),
        catalog.tables.values().filter(|table| table.spec.index_state.is_none()).count(),
        catalog.snapshots().count(),
        ByteSize(record.bytes()?),
        record.source.escape_debug()
    ))
}

impl Backup {
    pub fn run(self) -> Result<()> {
        if self.list {
            return list(&self.storage.existing(&self.destination)?);
        }
        self.target.check_exists()?;
        let archive = self.storage.open(&self.destination)?;
        with_source(&self.target, |source| {
            let Taken { number, files, bytes, sent_files, sent_bytes } =
                archive.take(source, &progress())?;
            let (bytes, sent_bytes) = (ByteSize(bytes), ByteSize(sent_bytes));
            say(format_args!(
                "Backup {number} has {files} file(s), {bytes}; sent {sent_files} file(s), {sent_bytes}"
            ))
        })?;
        match self.keep {
            Some(keep) => say(format_args!("Deleted {} old backup(s)", archive.prune(keep.get())?)),
            None => Ok(()),
        }
    }
}

fn list(archive: &Archive) -> Result<()> {
    archive.choose(None)?;
    let mut is_sound = true;
    for number in archive.numbers()? {
        match archive.record(number) {
            Err(error @ Error::Damaged { .. }) => {
                is_sound = false;
                say(format_args!("{number}: {error}"))?;
            }
            record => say(format_args!("{number}: {}", summary(&record?)?))?,
        }
    }
    ensure!(is_sound, "a backup is damaged");
    Ok(())
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let archive = self.storage.existing(&self.source)?;
        let number = archive.choose(self.backup)?;
        let mut config =
            self.config.as_deref().map(Config::from_file).transpose()?.unwrap_or_default();
        config.data = self.data.unwrap_or(config.data);
        config.validate()?;
        let root = match &config.cluster {
            Some(cluster) => Remote::open(&cluster.root, &cluster.storage)?,
            None => place::directory(&config.data)?,
        };
        let on_damage = |error| {
            if !self.with_damage {
                let advice = "try an older backup, or add --with-damage to restore all else";
                return Err(Error::Invalid(format!("{error}\n{advice}")));
            }
            eprintln!("WARNING: {error}");
            Ok(())
        };
        let record = archive.restore(number, &root, &progress(), &on_damage)?;
        say(format_args!(
            "Restored backup {number} to {}: {}",
            root.describe(""),
            summary(&record)?
        ))
    }
}
