//! `minke shell`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::target::{Database, Target};
use crate::shell::{self, Format, Output};

#[derive(clap::Args)]
pub struct Shell {
    /// A script to run, which stops at its first error [default: standard input]
    file: Option<PathBuf>,
    /// Show timestamps as the numbers that commands take, not as local times
    #[arg(long)]
    epoch: bool,
    /// How to show results
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl Shell {
    pub fn run(self) -> Result<()> {
        let Self { file, epoch, format, target } = self;
        // The script is opened first, so that a mistyped name creates no data directory.
        let script: Option<(String, Box<dyn BufRead>)> = match file {
            Some(path) => {
                let name = path.display().to_string();
                let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
                Some((name, Box::new(BufReader::new(file))))
            }
            None if io::stdin().is_terminal() => None,
            None => Some(("standard input".into(), Box::new(io::stdin().lock()))),
        };
        let status = target.with_database(|Database { connection, runtime, description }| {
            let out = Output::new(io::stdout(), format, epoch);
            match script {
                Some((name, script)) => shell::run_script(connection, runtime, out, name, script),
                None => shell::run_interactive(connection, runtime, out, description),
            }
        })?;
        match status {
            0 => Ok(()),
            status => std::process::exit(status.into()),
        }
    }
}
