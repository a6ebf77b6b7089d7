//! `minke verify` and `minke repair`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;

use super::place::{self, Storage};
use super::{say, with_source};
use crate::backup::Source;
use crate::catalog::verify::Root;
use crate::cli::target::Target;
use crate::model::verification::{Fault, Holder, Verification};
use crate::rpc::message::{Response, StorageRequest};
use crate::storage::disk::{Disk, layout};
use crate::storage::repair::Damaged;
use crate::{Config, Escaped, KeyRange, Services, catalog};

#[derive(clap::Args)]
pub struct Verify {
    /// Backups, a stopped server's directory, or a cluster's root [default: the running database]
    #[arg(conflicts_with_all = ["connect", "data", "config"])]
    place: Option<String>,
    /// Check only this one of the backups there
    #[arg(long, value_name = "N", requires = "place")]
    backup: Option<u64>,
    /// Check the directory, or the root and the logs, that these settings of a server name
    #[arg(long, value_name = "FILE", conflicts_with_all = ["connect", "data"])]
    config: Option<PathBuf>,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    target: Target,
}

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

impl Verify {
    pub fn run(self) -> Result<()> {
        if let Some(place) = &self.place {
            let archive = self.storage.existing(place)?;
            let numbers = match self.backup {
                Some(number) => vec![archive.choose(Some(number))?],
                None => archive.numbers()?,
            };
            return match numbers.is_empty() {
                true => verify_root(&*archive.disk, &*archive.disk),
                false => report(archive.verify(&numbers)?),
            };
        }
        let Some(config) = self.config.as_deref().map(Config::from_file).transpose()? else {
            self.target.check_exists()?;
            return with_source(&self.target, |source| report(source.verify(None)?));
        };
        let [root, log_root] = roots(&config)?;
        verify_root(&*root, &*log_root)
    }
}

/// The root and the log's root that a server's settings name.
fn roots(config: &Config) -> Result<[Arc<dyn Disk>; 2]> {
    if config.cluster.is_some() {
        return Ok(Services::open(config).map(|it| [it.root, it.log_root])?);
    }
    ensure!(config.data.is_dir(), "{} is not a directory", config.data.display());
    let root = Arc::new(place::directory(&config.data)?);
    Ok([root.clone(), root])
}

fn verify_root(disk: &dyn Disk, log_disk: &dyn Disk) -> Result<()> {
    let cancelled = &AtomicBool::new(false);
    report(Root { disk, log_disk, is_log_in_use: false, only: None, cancelled }.verify()?)
}

fn report(Verification { files, bytes, faults }: Verification) -> Result<()> {
    faults.iter().try_for_each(show)?;
    say(format_args!("Checked {files} file(s), {}: {} damaged", ByteSize(bytes), faults.len()))?;
    ensure!(faults.is_empty(), "{} file(s) are damaged", faults.len());
    Ok(())
}

fn show(fault: &Fault) -> Result<()> {
    say(format_args!("{} is damaged: {}", fault.file, fault.detail))?;
    for Holder { table, within, family, keys } in &fault.holders {
        let within = within.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
        let family = family
            .as_ref()
            .map_or("every family".into(), |name| format!("family '{}'", Escaped(name.as_bytes())));
        let rows: Vec<_> = keys.iter().map(rows).collect();
        let rows = if rows.is_empty() { "no row is lost".into() } else { rows.join("; ") };
        say(format_args!("  table '{table}'{within}, {family}: {rows}"))?;
    }
    Ok(())
}

/// The key after a row is that row and a zero byte, which is better said in words.
fn rows(KeyRange { start, end }: &KeyRange) -> String {
    let start = match start.strip_suffix(&[0]) {
        _ if start.is_empty() => "from the first".into(),
        Some(row) => format!("after '{}'", Escaped(row)),
        None => format!("from '{}'", Escaped(start)),
    };
    match end.as_ref().map(|end| (end, end.strip_suffix(&[0]))) {
        None => format!("rows {start} to the last"),
        Some((_, Some(row))) => format!("rows {start} through '{}'", Escaped(row)),
        Some((end, None)) => format!("rows {start} and before '{}'", Escaped(end)),
    }
}

/// The name below the root that a path or URL ends with, and what that is.
fn locate(path: &str) -> Result<(&str, Damaged)> {
    let path = path.trim().trim_end_matches('/');
    let mut names = path.rmatch_indices('/').map(|(at, _)| &path[at + 1..]);
    match names.find_map(|name| Some((name, Damaged::named(name).ok()?))) {
        Some(found) => Ok(found),
        None => Ok((path, Damaged::named(path)?)),
    }
}

impl Repair {
    pub fn run(self) -> Result<()> {
        let (file, damaged) = locate(&self.file)?;
        ensure!(
            self.from.is_none() || damaged == Damaged::StoreFile,
            "only a store file can be replaced from a backup; use --set-aside, or minke restore"
        );
        ensure!(
            self.config.is_none() || damaged == Damaged::Catalog,
            "--config is only for the catalog; use --connect or --data"
        );
        self.target.check_exists()?;
        match damaged {
            Damaged::StoreFile => self.repair_store_file(file),
            Damaged::Catalog => self.repair_catalog(),
            _ => {
                with_source(&self.target, |source| set_aside_log_or_manifest(source, file, damaged))
            }
        }
    }

    /// No server starts on a damaged catalog, so this works on the root itself.
    fn repair_catalog(&self) -> Result<()> {
        let config = match (&self.config, self.target.directory()) {
            (Some(path), _) => Config::from_file(path)?,
            (None, Some(data)) => Config::embedded(data),
            (None, None) => bail!("the catalog is repaired with --data DIR or --config FILE"),
        };
        ensure!(
            config.cluster.is_some() || config.data.is_dir(),
            "{} is not a directory",
            config.data.display()
        );
        let Some(lost) = catalog::repair(&*Services::open(&config)?.root)? else {
            return say(REWRITTEN);
        };
        say(format_args!(
            "The catalog has been set back, and its last {} change(s) are lost: tables, \
             alterations, snapshots or rights.\nSo is all that was written to regions and families which they \
             made. {} store file(s) of those are kept under {}/ in the storage root.",
            lost.count,
            lost.files,
            layout::DAMAGED_FOLDER
        ))
    }

    fn repair_store_file(&self, file: &str) -> Result<()> {
        let archive = self.from.as_ref().map(|place| self.storage.existing(place)).transpose()?;
        with_source(&self.target, |source| {
            let Verification { files, mut faults, .. } = source.verify(Some(file))?;
            ensure!(files > 0, "no table or snapshot has the file {file}");
            match (faults.pop(), archive) {
                (Some(fault), Some(archive)) => {
                    show(&fault)?;
                    archive.mend(source, file, fault.digest.as_deref())?;
                    say("It has been replaced with its copy, and nothing is lost")
                }
                (Some(fault), None) => set_aside(source, file, &fault),
                // An earlier attempt may have ended before the tables had opened the copy.
                (None, Some(_)) => {
                    source.ask(StorageRequest::Replace(file.into()))?;
                    say(format_args!("{file} is sound, and has been opened again"))
                }
                (None, None) => bail!("{file} is not damaged"),
            }
        })
    }
}

const REWRITTEN: &str =
    "It has been written again from the sound copy within it, and nothing is lost";

fn set_aside_log_or_manifest(source: &Source, file: &str, damaged: Damaged) -> Result<()> {
    let faults = source.verify(Some(file))?.faults;
    ensure!(!faults.is_empty(), "{file} is not damaged, or no table needs it");
    faults.iter().try_for_each(show)?;
    if matches!(source.ask(StorageRequest::SetAside(file.into()))?, Response::Changed(1)) {
        return say("The running database had all that it needs, and nothing is lost");
    }
    let loses_rows = faults.iter().flat_map(|it| &it.holders).any(|it| !it.keys.is_empty());
    let loss = match (damaged, loses_rows) {
        (Damaged::Log(_), _) => {
            "The writes to those rows that were in the damaged part are lost. Earlier and later \
             writes are kept."
        }
        (_, false) => return say(REWRITTEN),
        (_, true) => "Those rows are lost, but for the writes that were still in a log.",
    };
    say(format_args!(
        "It has been set aside, and what there is of it is kept under {}/ in its root.\n\
         {loss}\nIndexes that depend on it are being built again.",
        layout::DAMAGED_FOLDER
    ))
}

fn set_aside(source: &Source, file: &str, fault: &Fault) -> Result<()> {
    show(fault)?;
    let remedy = "delete those, or use --from";
    ensure!(fault.holders.iter().any(|it| it.within.is_none()), "only snapshots have it; {remedy}");
    source.ask(StorageRequest::SetAside(file.into()))?;
    say(format_args!(
        "It has been set aside, and what there is of it is kept as {}/{file} in the storage root.\n\
         What it had of those rows is lost, and cells that it overwrote or deleted there may show \
         again.\nIndexes that depend on it are being built again.",
        layout::DAMAGED_FOLDER
    ))?;
    if fault.holders.iter().any(|holder| holder.within.is_some()) {
        say("The snapshots above still have the damaged file.")?;
    }
    Ok(())
}
