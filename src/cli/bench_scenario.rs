//! `minke bench-scenario`, a hidden command for the project's own benchmarks. It is part of the
//! binary so that they need no second release build.

use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::Connection;
use crate::bench::scenarios::{self, deletes, growth, soak, tables, wide};

const NAME: &str = "bench-scenario";

/// Runs one scenario of the project's benchmarks, and prints its figures as lines of JSON
#[derive(Parser)]
#[command(bin_name = "minke bench-scenario")]
pub struct BenchScenario {
    /// The server, for each scenario that does not start its own
    address: Option<String>,
    #[command(subcommand)]
    scenario: Scenario,
}

#[derive(Subcommand)]
enum Scenario {
    /// Increments one cell of a table from many tasks
    Count { table: String, tasks: usize, seconds: f64 },
    /// Reads every cell of a table that passes a filter
    Scan { table: String, filter: Option<String> },
    /// Writes a row of so many columns, and as many cells in small rows
    LoadWide { columns: u32 },
    /// Reads that row in pieces
    ScanWide { columns: u32 },
    /// Gets single columns of it, and of the small rows
    GetWide { columns: u32 },
    /// Deletes so many rows at the start of a table, and scans from there until that is fast again
    Deletes { rows: u32 },
    /// Times the delete of one version, and a scan past expired rows, at a size and at ten times that
    Growth { size: u32 },
    /// Overwrites rows at full speed, beside a time series with a TTL
    Soak { rows: u32, seconds: u64, ttl_seconds: u32 },
    /// Starts servers with so many tables and ten times as many, and compares the CPU time of backups
    Tables { tables: usize },
}

impl BenchScenario {
    /// Parses the process's arguments if they name this command. It is not among the other
    /// subcommands, since clap suggests even a hidden one for a mistyped name.
    pub fn parse_if_named() -> Option<Self> {
        (env::args_os().nth(1)? == NAME).then(|| Self::parse_from(env::args_os().skip(1)))
    }

    pub fn run(self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.run_scenario())
    }

    async fn run_scenario(self) -> Result<()> {
        let Self { address, scenario } = self;
        let out = &mut io::stdout();
        let connect = async || {
            let address =
                address.as_ref().context("this scenario needs the address of a server")?;
            anyhow::Ok(Connection::connect(address).await?)
        };
        match scenario {
            Scenario::Count { table, tasks, seconds } => {
                let table = connect().await?.table(&table);
                scenarios::count(&table, tasks, Duration::from_secs_f64(seconds), out).await
            }
            Scenario::Scan { table, filter } => {
                let filter = filter.map(|text| text.parse()).transpose()?;
                scenarios::full_scan(&connect().await?.table(&table), filter, out).await
            }
            Scenario::LoadWide { columns } => wide::load(&connect().await?, columns).await,
            Scenario::ScanWide { columns } => {
                wide::scan_in_pieces(&connect().await?, columns, out).await
            }
            Scenario::GetWide { columns } => {
                wide::get_columns(&connect().await?, columns, out).await
            }
            Scenario::Deletes { rows } => deletes::run(&connect().await?, rows, out).await,
            Scenario::Growth { size } => growth::run(size, out).await,
            Scenario::Soak { rows, seconds, ttl_seconds } => {
                let duration = Duration::from_secs(seconds);
                soak::run(&connect().await?, rows, duration, ttl_seconds, out).await
            }
            Scenario::Tables { tables } => tables::run(&env::current_exe()?, tables, out).await,
        }
    }
}
