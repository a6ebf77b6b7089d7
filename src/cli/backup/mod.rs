//! `minke backup`, and what the commands for backups share.

mod repair;
mod restore;
mod storage;
mod verify;

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub use repair::Repair;
pub use restore::Restore;
use storage::Storage;
pub use verify::Verify;

use super::target::Target;
use crate::Error;
use crate::backup::{Archive, BackupSummary, Record, Source};
use crate::shell::local_time;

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

fn print_line(line: impl std::fmt::Display) -> Result<()> {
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

/// A progress bar, which is drawn only on a terminal.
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
            return list(&self.storage.open_existing(&self.destination)?);
        }
        self.target.check_exists()?;
        let archive = self.storage.open(&self.destination)?;
        with_source(&self.target, |source| {
            let BackupSummary { number, files, bytes, sent_files, sent_bytes, replaced } =
                archive.take(source, &progress())?;
            for file in replaced {
                print_line(format_args!("WARNING: {file} was damaged, and has been sent again"))?;
            }
            let (bytes, sent_bytes) = (ByteSize(bytes), ByteSize(sent_bytes));
            print_line(format_args!(
                "Backup {number} has {files} file(s), {bytes}; sent {sent_files} file(s), {sent_bytes}"
            ))
        })?;
        match self.keep {
            Some(keep) => {
                print_line(format_args!("Deleted {} old backup(s)", archive.prune(keep.get())?))
            }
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
                print_line(format_args!("{number}: {error}"))?;
            }
            record => print_line(format_args!("{number}: {}", summary(&record?)?))?,
        }
    }
    ensure!(is_sound, "a backup is damaged");
    Ok(())
}
