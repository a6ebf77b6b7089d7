//! The `minke` command.

mod serve;
mod target;

use std::process::ExitCode;

use clap::Parser;

/// A wide-column database with HBase's data model.
#[derive(Parser)]
#[command(name = "minke", version)]
enum Command {
    /// Run a server
    Serve(serve::Serve),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(serve) => serve.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ERROR: {error:#}");
            ExitCode::FAILURE
        }
    }
}
