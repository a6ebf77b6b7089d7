//! `minke bench`: the core workloads of the Yahoo! Cloud Serving Benchmark (YCSB).

mod dataset;
mod keys;
mod phase;
mod report;
mod values;
mod workload;

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;

use self::dataset::Dataset;
use self::keys::Distribution;
use self::phase::{Limit, Plan};
use self::report::Format;
use self::workload::Workload;
use super::target::Target;
use crate::limits::{MAX_ACTION, MAX_ACTIONS};
use crate::{Connection, Durability, Table};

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
        self.target.with_address(|address| {
            // With every socket and task on this thread, no operation pays for waking another.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(self.run_phases(address))
        })
    }

    async fn run_phases(&self, address: &str) -> Result<()> {
        let options = self.target.options()?;
        let control = Connection::connect_with(address, options.clone()).await?;
        let mut tables = Vec::new();
        for number in 1..=self.connections {
            let connection = Connection::connect_with(address, options.clone()).await;
            let connection = connection.with_context(|| format!("connection {number}"))?;
            tables.push(connection.table(&self.table));
        }
        let mut seeds = fastrand::Rng::with_seed(self.seed);
        for &workload in &self.workload {
            self.run_phase(workload, seeds.u64(..), &control, &tables)
                .await
                .with_context(|| format!("workload {workload}"))?;
        }
        Ok(())
    }

    async fn run_phase(
        &self,
        workload: Workload,
        seed: u64,
        control: &Connection,
        tables: &[Table],
    ) -> Result<()> {
        let loading = Limit::Operations(self.records.unwrap_or(100_000));
        let (stored, limit) = if workload == Workload::Load && self.extend {
            let loaded = Dataset::open(control, &self.table).await?;
            self.check_options_against(loaded, None)?;
            (loaded, loading)
        } else if workload == Workload::Load {
            let empty = self.empty_dataset()?;
            empty.create(control, &self.table).await?;
            (empty, loading)
        } else {
            let loaded = Dataset::open(control, &self.table).await?;
            self.check_options_against(loaded, self.records)?;
            (loaded, self.seconds.map_or(Limit::Operations(self.operations), Limit::Time))
        };
        // New rows go after all that are stored, so a workload that inserts uses them all.
        let records = self.records.filter(|_| workload.insert_share() == 0.0);
        let plan = Plan {
            workload,
            dataset: Dataset { records: records.unwrap_or(stored.records), ..stored },
            limit,
            in_flight: self.in_flight.into(),
            batch: if workload == Workload::Load { self.batch } else { 1 },
            distribution: self.distribution.unwrap_or(workload.distribution()),
            durability: self.durability,
            seed,
        };

        let outcome = phase::run(plan, tables).await?;
        outcome.report.write(self.format, &mut io::stdout()).context("cannot write the report")?;
        if let Some(error) = outcome.first_error {
            return Err(error);
        }
        if outcome.records > stored.records {
            Dataset { records: outcome.records, ..stored }
                .save(&control.table(&self.table))
                .await?;
        }
        Ok(())
    }

    fn empty_dataset(&self) -> Result<Dataset> {
        let (fields, field_length) = (self.fields.unwrap_or(10), self.field_length.unwrap_or(100));
        ensure!(
            field_length.saturating_mul(fields * self.batch) <= MAX_ACTION as u64,
            "--fields times --field-length times --batch cannot exceed {MAX_ACTION} bytes"
        );
        Ok(Dataset { records: 0, fields, field_length })
    }

    fn check_options_against(&self, loaded: Dataset, records: Option<u64>) -> Result<()> {
        let options = [
            ("--records", records.filter(|&wanted| wanted > loaded.records), loaded.records),
            ("--fields", self.fields, loaded.fields),
            ("--field-length", self.field_length, loaded.field_length),
        ];
        for (option, wanted, loaded) in options {
            if let Some(wanted) = wanted.filter(|&wanted| wanted != loaded) {
                bail!(
                    "{option} is {wanted}, but table '{}' was loaded with {loaded}; leave the \
                     option out, or run --workload load",
                    self.table
                );
            }
        }
        Ok(())
    }
}
