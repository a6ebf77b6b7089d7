//! The core workloads of the Yahoo! Cloud Serving Benchmark (YCSB).

mod dataset;
mod keys;
mod phase;
mod report;
mod values;
mod workload;

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};

use self::dataset::Dataset;
pub use self::keys::Distribution;
pub use self::phase::Limit;
use self::phase::Plan;
pub use self::report::Format;
pub use self::workload::Workload;
use crate::limits::MAX_ACTION;
use crate::{ClientOptions, Connection, Durability, Table};

/// The phases of a benchmark, and how to run them.
pub struct Benchmark {
    /// The phases, in order.
    pub workloads: Vec<Workload>,
    /// The rows to load, or to use of those that are loaded.
    pub records: Option<u64>,
    /// When each workload other than the load ends.
    pub limit: Limit,
    pub connections: u16,
    /// The operations in flight on each connection.
    pub in_flight: u16,
    /// The columns in a row, and the bytes in a value. They must agree with an earlier load.
    pub fields: Option<u64>,
    pub field_length: Option<u64>,
    /// The rows in each request of the load.
    pub batch: u64,
    /// `None` is each workload's own.
    pub distribution: Option<Distribution>,
    pub durability: Durability,
    pub table: String,
    /// Whether the load adds to an earlier load, instead of replacing its table.
    pub extend: bool,
    pub seed: u64,
    pub format: Format,
}

impl Benchmark {
    /// Runs the phases on connections of its own, and writes a report to `out` after each.
    pub async fn run(
        &self,
        address: &str,
        options: &ClientOptions,
        out: &mut impl Write,
    ) -> Result<()> {
        let control = Connection::connect_with(address, options.clone()).await?;
        let mut tables = Vec::new();
        for number in 1..=self.connections {
            let connection = Connection::connect_with(address, options.clone()).await;
            let connection = connection.with_context(|| format!("connection {number}"))?;
            tables.push(connection.table(&self.table));
        }
        let mut seeds = fastrand::Rng::with_seed(self.seed);
        for &workload in &self.workloads {
            self.run_phase(workload, seeds.u64(..), &control, &tables, out)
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
        out: &mut impl Write,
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
            (loaded, self.limit)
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
        outcome.report.write(self.format, out).context("cannot write the report")?;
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
