//! `minke verify` and `minke repair`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;

use super::place::{self, Storage};
use super::{say, with_source};
use crate::backup::Source;
use crate::cli::target::Target;
use crate::rpc::message::{Fault, Holder, StorageRequest, Verification};
use crate::storage::disk::Disk;
use crate::storage::layout;
use crate::storage::verify::Root;
use crate::{Config, Escaped, KeyRange, Services};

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
    /// The damaged store file, as an error or `minke verify` names it
    file: String,
    /// Replace it with its copy among the backups in this place. Nothing is lost
    #[arg(long, value_name = "PLACE", group = "remedy")]
    from: Option<String>,
    /// Go on without its damaged rows, and keep the file under damaged/
    #[arg(long, group = "remedy")]
    set_aside: bool,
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
        let [root, log_root]: [Arc<dyn Disk>; 2] = match config.cluster {
            Some(_) => Services::open(&config).map(|it| [it.root, it.log_root])?,
            None => {
                ensure!(config.data.is_dir(), "{} is not a directory", config.data.display());
                let root = Arc::new(place::directory(&config.data)?);
                [root.clone(), root]
            }
        };
        verify_root(&*root, &*log_root)
    }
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

impl Repair {
    pub fn run(self) -> Result<()> {
        let (file, folder) = (self.file.trim(), format!("{}/", layout::REGIONS_FOLDER));
        let file = file.rfind(&folder).map_or(file, |at| &file[at..]);
        let archive = self.from.as_ref().map(|place| self.storage.existing(place)).transpose()?;
        self.target.check_exists()?;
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
