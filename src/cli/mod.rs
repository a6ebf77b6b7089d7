//! The `minke` command.

mod backup;
mod bench;
mod credentials;
mod export;
mod import;
mod json;
mod logging;
mod serve;
mod shell;
mod target;

use std::io::Write;
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::Parser;
use rustix::fs::Mode;

pub use self::shell::check_syntax as parse_shell;
use crate::Config;
use crate::coprocessor::Registry;

static REGISTRY: OnceLock<Registry> = OnceLock::new();

/// Gives the settings of a server in this process the coprocessors of this binary.
fn with_registry(mut config: Config) -> Config {
    config.coprocessors.registry = REGISTRY.get().cloned().unwrap_or_default();
    config
}

/// As Ruby shows a time, and so HBase's shell.
fn local_time(timestamp: crate::Timestamp) -> String {
    let instant = jiff::Timestamp::from_millisecond(timestamp as i64).unwrap_or_default();
    instant.to_zoned(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %z").to_string()
}

/// A wide-column database with HBase's data model.
#[derive(Parser)]
#[command(name = "minke", version)]
enum Command {
    /// Run a server
    Serve(serve::Serve),
    /// Run HBase shell commands from a terminal, a file or a pipe
    Shell(shell::Shell),
    /// Load CSV, TSV, JSON Lines, Parquet or a query from PostgreSQL into a table
    Import(import::Import),
    /// Write a table to standard output
    Export(export::Export),
    /// Copy a running database to a directory or bucket, sending only new files
    Backup(backup::Backup),
    /// Restore a backup to an empty directory or cluster root, or one table to a running database
    Restore(backup::Restore),
    /// Check every checksum and reference of a database or of its backups
    Verify(backup::Verify),
    /// Replace a damaged store file from a backup, or set it aside
    Repair(backup::Repair),
    /// Measure throughput and latency with YCSB's workloads
    Bench(bench::Bench),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    run_with(Registry::default())
}

/// The whole `minke` command, for a binary of one's own that has these coprocessors.
pub fn run_with(registry: Registry) -> ExitCode {
    REGISTRY.get_or_init(|| registry);
    // Whatever a command creates holds users' data.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let result = match Command::parse() {
        Command::Serve(serve) => serve.run(),
        Command::Shell(shell) => shell.run(),
        Command::Import(import) => import.run(),
        Command::Export(export) => export.run(),
        Command::Backup(backup) => backup.run(),
        Command::Restore(restore) => restore.run(),
        Command::Verify(verify) => verify.run(),
        Command::Repair(repair) => repair.run(),
        Command::Bench(bench) => bench.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Standard error may be the same closed pipe that caused the error.
            let _ = writeln!(std::io::stderr(), "ERROR: {error:#}");
            ExitCode::FAILURE
        }
    }
}
