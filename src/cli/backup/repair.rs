//! `minke repair`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::storage::Storage;
use super::verify::{check_data_directory, print_fault};
use super::{print_line, with_source};
use crate::Config;
use crate::backup::repair::{self, CheckedFile, Outcome};
use crate::cli::target::Target;
use crate::storage::disk::layout::DAMAGED_FOLDER;
use crate::storage::repair::Damaged;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("remedy").required(true)))]
pub struct Repair {
    /// The damaged store file, manifest, log or catalog, as an error or `minke verify` names it
    file: String,
    /// Replace a store file with its copy among the backups in this place. Nothing is lost
    #[arg(long, value_name = "PLACE", group = "remedy")]
    from: Option<String>,
    /// Go on without what is damaged in it, and keep the file under damaged/
    #[arg(long, group = "remedy")]
    set_aside: bool,
    /// For a catalog, the settings of a server that name its directory or root
    #[arg(long, value_name = "FILE", conflicts_with_all = ["connect", "data"])]
    config: Option<PathBuf>,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    target: Target,
}

impl Repair {
    pub fn run(self) -> Result<()> {
        let (file, kind) = repair::identify(&self.file)?;
        ensure!(
            self.from.is_none() || kind == Damaged::StoreFile,
            "only a store file can be replaced from a backup; use --set-aside, or minke restore"
        );
        ensure!(
            self.config.is_none() || kind == Damaged::Catalog,
            "--config is only for the catalog; use --connect or --data"
        );
        self.target.check_exists()?;
        if kind == Damaged::Catalog {
            return print_line(describe(repair::repair_catalog(&self.server_config()?)?, file));
        }
        let archive = self.from.as_ref().map(|it| self.storage.open_existing(it)).transpose()?;
        with_source(&self.target, |database| {
            let checked = CheckedFile::check(database, file, kind)?;
            checked.faults.iter().try_for_each(print_fault)?;
            let outcome = match &archive {
                Some(archive) => checked.replace_from(archive)?,
                None => checked.set_aside()?,
            };
            print_line(describe(outcome, file))
        })
    }

    fn server_config(&self) -> Result<Config> {
        let config = match (&self.config, self.target.directory()) {
            (Some(path), _) => crate::cli::load_config(Some(path))?,
            (None, Some(data)) => Config::embedded(data),
            (None, None) => bail!("the catalog is repaired with --data DIR or --config FILE"),
        };
        check_data_directory(&config).map(|()| config)
    }
}

fn describe(outcome: Outcome, file: &str) -> String {
    let set_aside = |kept: &str, loss: &str| {
        format!(
            "It has been set aside, and what there is of it is kept {kept}.\n{loss}\n\
             Indexes that depend on it are being built again."
        )
    };
    let in_its_root = format!("under {DAMAGED_FOLDER}/ in its root");
    match outcome {
        Outcome::Replaced => "It has been replaced with its copy, and nothing is lost".into(),
        Outcome::Reopened => format!("{file} is sound, and has been opened again"),
        Outcome::Rewritten => {
            "It has been written again from the sound copy within it, and nothing is lost".into()
        }
        Outcome::NotNeeded => {
            "The running database had all that it needs, and nothing is lost".into()
        }
        Outcome::StoreFileSetAside { is_in_snapshots } => {
            let mut text = set_aside(
                &format!("as {DAMAGED_FOLDER}/{file} in the storage root"),
                "What it had of those rows is lost, and cells that it overwrote or deleted there \
                 may show again.",
            );
            if is_in_snapshots {
                text += "\nThe snapshots above still have the damaged file.";
            }
            text
        }
        Outcome::LogSetAside => set_aside(
            &in_its_root,
            "The writes to those rows that were in the damaged part are lost. Earlier and later \
             writes are kept.",
        ),
        Outcome::ManifestSetAside => set_aside(
            &in_its_root,
            "Those rows are lost, but for the writes that were still in a log.",
        ),
        Outcome::CatalogRolledBack { changes, store_files } => format!(
            "The catalog has been set back, and its last {changes} change(s) are lost: tables, \
             alterations, snapshots or rights.\n\
             So is all that was written to regions and families which they made. {store_files} \
             store file(s) of those are kept under {DAMAGED_FOLDER}/ in the storage root."
        ),
    }
}
