//! The `minke` command.

mod target;

use std::process::ExitCode;

use clap::Parser;

/// A wide-column database with HBase's data model.
#[derive(Parser)]
#[command(name = "minke", version)]
enum Command {}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let result: anyhow::Result<()> = match Command::parse() {};
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ERROR: {error:#}");
            ExitCode::FAILURE
        }
    }
}
