//! `minke bench`.

use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::target::Target;
use crate::Durability;
use crate::bench::ycsb::{Benchmark, Distribution, Format, Limit, Workload};
use crate::limits::MAX_ACTIONS;

#[derive(clap::Args)]
pub struct Bench {
    /// The phases to run, in order
    #[arg(long, value_enum, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    #[arg(default_value = "load,a,b,c,f,d,e")]
    workload: Vec<Workload>,
    /// Rows to load, or to use of those loaded [default: 100000, or all that are loaded]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 40))]
    records: Option<u64>,
    /// Operations in each workload other than the load
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    operations: u64,
    /// Run each workload other than the load for this long instead
    #[arg(long, value_name = "S", conflicts_with = "operations", value_parser = parse_seconds)]
    seconds: Option<Duration>,
    /// Connections to the server
    #[arg(long, value_name = "N", default_value_t = 32)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    connections: u16,
    /// Operations in flight on each connection
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=4096))]
    in_flight: u16,
    /// Columns in a row [default: 10, or as loaded]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=100_000))]
    fields: Option<u64>,
    /// Bytes in a value [default: 100, or as loaded]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u64).range(1..))]
    field_length: Option<u64>,
    /// Rows in each request of the load
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_ACTIONS as u64))]
    batch: u64,
    /// How rows are chosen [default: latest for d, zipfian for the others]
    #[arg(long, value_enum)]
    distribution: Option<Distribution>,
    /// FSYNC_WAL, SYNC_WAL, ASYNC_WAL or SKIP_WAL
    #[arg(long, value_name = "LEVEL", default_value_t)]
    durability: Durability,
    /// The load creates this table, or replaces it if an earlier load made it
    #[arg(long, default_value = "usertable")]
    table: String,
    /// The load adds its rows to those of an earlier load, and keeps the table
    #[arg(long)]
    extend: bool,
    /// Fixes the sequence of operations, rows and values
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    target: Target,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!duration.is_zero(), "it must be more than 0");
    Ok(duration)
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let benchmark = Benchmark {
            workloads: self.workload,
            records: self.records,
            limit: self.seconds.map_or(Limit::Operations(self.operations), Limit::Time),
            connections: self.connections,
            in_flight: self.in_flight,
            fields: self.fields,
            field_length: self.field_length,
            batch: self.batch,
            distribution: self.distribution,
            durability: self.durability,
            table: self.table,
            extend: self.extend,
            seed: self.seed,
            format: self.format,
        };
        self.target.with_address(|address| {
            // With every socket and task on this thread, no operation pays for waking another.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(benchmark.run(address, &self.target.options()?, &mut io::stdout()))
        })
    }
}
