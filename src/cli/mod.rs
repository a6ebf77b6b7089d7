//! The `minke` command. Each subcommand parses its arguments, calls a tool or starts a server, and
//! prints the result.
//!
//! The doc comments on clap's types and fields are the text of `--help`.

mod backup;
mod bench;
mod bench_scenario;
mod credentials;
mod export;
mod import;
mod logging;
mod serve;
mod shell;
mod target;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::Parser;
use rustix::fs::Mode;

use crate::Config;
use crate::coprocessor::Registry;

static REGISTRY: OnceLock<Registry> = OnceLock::new();

/// Adds this binary's coprocessors to the settings of a server that will run in this process.
fn with_registry(mut config: Config) -> Config {
    config.coprocessors.registry = REGISTRY.get().cloned().unwrap_or_default();
    config
}

/// A server's settings: those of its config file, overridden by those of the environment.
fn load_config(file: Option<&Path>) -> crate::Result<Config> {
    Config::load(file, std::env::vars_os())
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

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(serve) => serve.run(),
            Self::Shell(shell) => shell.run(),
            Self::Import(import) => import.run(),
            Self::Export(export) => export.run(),
            Self::Backup(backup) => backup.run(),
            Self::Restore(restore) => restore.run(),
            Self::Verify(verify) => verify.run(),
            Self::Repair(repair) => repair.run(),
            Self::Bench(bench) => bench.run(),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    run_with(Registry::default())
}

/// Runs the whole `minke` command with these coprocessors, for a binary of one's own.
pub fn run_with(registry: Registry) -> ExitCode {
    REGISTRY.get_or_init(|| registry);
    // The files that a command creates hold users' data, so only their owner may open them.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let result = match bench_scenario::BenchScenario::parse_if_named() {
        Some(scenario) => scenario.run(),
        None => Command::parse().run(),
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
