//! `minke verify`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::storage::Storage;
use super::{print_line, with_source};
use crate::backup::roots;
use crate::cli::target::Target;
use crate::model::verification::{Fault, Holder, Verification};
use crate::{Config, Escaped, KeyRange};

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

impl Verify {
    pub fn run(self) -> Result<()> {
        if let Some(location) = &self.place {
            let archive = self.storage.open_existing(location)?;
            return report(roots::verify_location(&archive, self.backup)?);
        }
        if let Some(path) = &self.config {
            let config = crate::cli::load_config(Some(path))?;
            check_data_directory(&config)?;
            return report(roots::verify_configured(&config)?);
        }
        self.target.check_exists()?;
        with_source(&self.target, |source| report(source.verify(None)?))
    }
}

/// Refuses a standalone server's directory that does not exist, which opening would create.
pub fn check_data_directory(config: &Config) -> Result<()> {
    let exists = config.cluster.is_some() || config.data.is_dir();
    ensure!(exists, "{} is not a directory", config.data.display());
    Ok(())
}

fn report(Verification { files, bytes, faults }: Verification) -> Result<()> {
    faults.iter().try_for_each(print_fault)?;
    print_line(format_args!(
        "Checked {files} file(s), {}: {} damaged",
        ByteSize(bytes),
        faults.len()
    ))?;
    ensure!(faults.is_empty(), "{} file(s) are damaged", faults.len());
    Ok(())
}

pub fn print_fault(fault: &Fault) -> Result<()> {
    print_line(format_args!("{} is damaged: {}", fault.file, fault.detail))?;
    for Holder { table, within, family, keys } in &fault.holders {
        let within = within.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
        let family = family
            .as_ref()
            .map_or("every family".into(), |name| format!("family '{}'", Escaped(name.as_bytes())));
        let rows: Vec<_> = keys.iter().map(describe_rows).collect();
        let rows = if rows.is_empty() { "no row is lost".into() } else { rows.join("; ") };
        print_line(format_args!("  table '{table}'{within}, {family}: {rows}"))?;
    }
    Ok(())
}

/// The key after a row is that row and a zero byte, which is better said in words.
fn describe_rows(KeyRange { start, end }: &KeyRange) -> String {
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
